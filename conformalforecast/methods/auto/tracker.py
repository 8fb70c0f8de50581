"""The conformal step: where held-out actuals ranked in the blend, with the newest counting most.

A threshold is a weighted quantile of those ranks. Nothing adds up while feedback is on its way, so it
cannot overshoot, and since outcomes are weighed by date it does not matter how often forecasts come.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from conformalforecast.core.arrays import Array, find, ratio
from conformalforecast.core.pooling import Tier
from conformalforecast.core.ranks import RATE_DIGITS
from conformalforecast.core.saved import Saved
from conformalforecast.core.scores import Scorer
from conformalforecast.methods.auto.evidence import worth

MEMORY = 300.0
PRIOR_OUTCOMES = 40.0
"""The blend's own distribution counts as this many independent outcomes."""
# As the conformal rank's n + 1 does, a threshold from n outcomes grows by this over n. At later steps
# it grows by more, since their outcomes overlap more.
MARGIN = 1.2
# A group or a series starts from this many outcomes of the pool that it is part of.
_INHERITED = 5.0
# Steps are gathered as 1, 2, 3 to 4, 5 to 8 and so on. Each stretch counts the others' ranks this much.
_OTHER_STEPS = 0.3

# Ranks are counted in bins that are even in their inverse hyperbolic sine, from -15 to 200.
_BIN = 0.1
_EDGES = np.arange(-34, 61) * _BIN
_BINS = len(_EDGES) - 1


@dataclass
class Histograms(Saved):
    """The ranks in each pool of one tier."""

    TAG = "histograms"
    KEYS = ("tier", "keys", "mass")

    tier: Tier
    keys: Array
    mass: Array
    """(key, stretch of steps, tail, bin) independent outcomes."""

    def add(
        self, keys: Array, stretch: Array, scores: Array, series: Array, date: Array, horizon: int
    ) -> None:
        present, pool = np.unique(keys, return_inverse=True)
        if len(new := np.setdiff1d(present, self.keys, assume_unique=True)):
            places = np.searchsorted(self.keys, new)
            self.keys = np.insert(self.keys, places, new)
            self.mass = np.insert(self.mass, places, 0, axis=0)
        weights, totals = worth(series, date, pool, horizon, MEMORY)
        rows = np.searchsorted(self.keys, present)
        self.mass[rows] *= np.exp(-totals / MEMORY)[:, None, None, None]
        # A rank is shared between the two nearest bins, so a small change of it makes a small one here.
        place = ((np.arcsinh(scores) - _EDGES[0]) / _BIN - 0.5).clip(0, _BINS - 1 - 1e-9)
        below, share = np.divmod(place, 1)
        cells = rows[pool, None], stretch[:, None], np.arange(scores.shape[1])
        for bins, part in ((below, 1 - share), (below + 1, share)):
            np.add.at(self.mass, (*cells, bins.astype(int)), weights[:, None] * part)

    def above(self, keys: Array) -> Array:
        """(key, stretch, tail, edge) mass above each edge."""
        rows = find(self.keys, keys)
        mass = np.zeros((len(keys), *self.mass.shape[1:-1], len(_EDGES)))
        mass[rows >= 0, ..., :-1] = self.mass[rows[rows >= 0]]
        mass = (1 - _OTHER_STEPS) * mass + _OTHER_STEPS * mass.sum(axis=1, keepdims=True)
        return mass[..., ::-1].cumsum(axis=-1)[..., ::-1]


@dataclass
class Tracker(Saved):
    TAG = "tracker"
    KEYS = ("horizon", "tiers")

    horizon: int
    tiers: list[Histograms]
    """From the widest pool to the narrowest."""

    @classmethod
    def empty(cls, scorer: Scorer, horizon: int, per_series: bool, per_group: bool) -> Tracker:
        shape = 0, _stretch_of(len(scorer.delays(horizon)) - 1) + 1, scorer.alphas.shape[1], _BINS
        tiers = [Tier(per_series, False), Tier(per_series, True)][: 1 + per_group]
        return cls(
            horizon, [Histograms(tier, np.empty(0, np.int64), np.zeros(shape)) for tier in tiers]
        )

    @property
    def has_one_pool(self) -> bool:
        return self.tiers[-1].tier == Tier(False, False)

    @property
    def evidence(self) -> float:
        """The independent outcomes that it holds, on average over its widest pools."""
        mass = self.tiers[0].mass[:, :, 0]
        return float(mass.sum() / max(len(mass), 1))

    def add(
        self, scores: Array, series: Array, group: Array | None, step: Array, date: Array
    ) -> None:
        """(outcome, tail) scores of any dates."""
        for pools in self.tiers:
            keys = pools.tier.keys(series, group)
            pools.add(keys, _stretch_of(step), scores, series, date, self.horizon)

    def thresholds(self, scorer: Scorer, series: Array, group: Array | None, rates: Array) -> Array:
        """The (row, step, rate, tail) scores that leave (rate, tail) shares of the mass above them."""
        steps = np.arange(len(scorer.delays(self.horizon)))
        shape = len(series), 1 if group is None else len(steps)
        series = np.repeat(series, shape[1])
        group = None if group is None else group[:, : len(steps)].ravel()
        keys = [pools.tier.keys(series, group) for pools in self.tiers]
        _, examples, pool = np.unique(keys[-1], return_index=True, return_inverse=True)
        masses = [pools.above(k[examples]) for pools, k in zip(self.tiers, keys, strict=True)]

        survival, prior = self._prior(scorer), PRIOR_OUTCOMES
        for above in masses:
            survival, prior = (above + prior * survival) / (above[..., :1] + prior), _INHERITED
        found = np.stack([_crossing(survival, rate) for rate in rates.round(RATE_DIGITS)], axis=2)
        margin = MARGIN * np.sqrt(1 + np.arange(found.shape[1]))[:, None, None]
        found *= 1 + margin / (masses[0][..., None, :, 0] + PRIOR_OUTCOMES)
        return found[pool.reshape(shape), _stretch_of(steps)]

    def nominal_thresholds(self, scorer: Scorer) -> Array:
        """The (level, tail) thresholds that would do if the blend were right."""
        prior = np.tile(self._prior(scorer), (scorer.alphas.shape[1], 1))
        return np.array([_crossing(prior, rates) for rates in scorer.alphas])

    def stretch(self, scorer: Scorer) -> Array:
        """(step, level, tail) thresholds over the nominal ones, on average over the widest pools."""
        widest = replace(self, tiers=self.tiers[:1])
        thresholds = widest.thresholds(scorer, self.tiers[0].keys, None, scorer.alphas)
        return ratio(thresholds.mean(axis=0), self.nominal_thresholds(scorer))

    def _prior(self, scorer: Scorer) -> Array:
        """The chance of a score above each edge, if the blend were right."""
        tail = np.exp(-np.logaddexp(0, np.sinh(_EDGES)))
        survival = np.minimum(2 * tail, 1 - 1e-16) if scorer.tails == "both" else tail
        # A path's steps miss together so often that they count as fewer than they are.
        steps = self.horizon**0.75 if scorer.joint else 1
        return -np.expm1(steps * np.log1p(-survival))


def _stretch_of(step: Array | int) -> Array:
    return np.ceil(np.log2(np.add(step, 1))).astype(int)


def _crossing(survival: Array, rate: Array) -> Array:
    """Where (..., tail, edge) chances fall to each tail's rate."""
    left = np.count_nonzero(survival[..., 1:-1] > rate[:, None], axis=-1)[..., None]
    high, low = (
        np.log(np.take_along_axis(survival, i, axis=-1)[..., 0] + 1e-300) for i in (left, left + 1)
    )
    share = ((high - np.log(rate)) / np.maximum(high - low, 1e-12)).clip(0, 1)
    return np.sinh(_EDGES[left[..., 0]] + _BIN * share)
