"""How much each source counts in the blend's centre and in its width.

The weights are the most probable ones under a normal prior and a logistic likelihood of the actuals'
ranks. Calibration finds them by Fisher scoring, and each date's outcomes then add one more step.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conformalforecast.core.arrays import Array, Table, map_arrays
from conformalforecast.core.saved import Saved
from conformalforecast.methods.auto.bands import rank_of
from conformalforecast.methods.auto.network.statistics import or_zero

SOURCES = ("model", "errors", "pretrained", "panel")
MODEL, ERRORS, PRETRAINED, PANEL = range(4)
MEMORY = 600.0
_SHARES_MEMORY = 30

# The parameters: logits of the centre's and the width's shares; a log factor on the width; how that
# and the trust in the model's centre change with the log of the step; and the logit of the model's
# share where its forecast is unheard of.
_CENTRE, _WIDTH = slice(0, 4), slice(4, 8)
_FACTOR, _FACTOR_SLOPE, _TRUST_SLOPE, _HEDGE = range(8, 12)
_PRIOR = np.array([*np.log([0.33, 0.03, 0.34, 0.3]), *np.log([0.3, 0.1, 0.3, 0.3]), -0.05, 0, 0, 0])
_PRIOR_PRECISION = np.diag(np.array([*[1.0] * 4, *[1.0] * 4, 0.15, 0.1, 0.5, 3]) ** -2.0)

# Sources that disagree widen the band by this share of their centres' deviation.
_DISAGREEMENT = 0.4
# A centre counts less the wider its source's band is, and hardly at all from this many times the narrowest.
_DISCREDITED = 5
# No source is taken to be more than this many times as wide as those that read the history.
_WIDEST = 5
# A gap of this many widths between the forecast and the history is no ordinary error.
_UNHEARD_OF = 4.0
_ITERATIONS, _SETTLED = 12, 0.003
_NUDGE = 1e-4
# A rank counts as at most this far out, where one actual in 200 falls. The logistic distribution's
# mean score and information for a log scale go with that limit.
_FARTHEST_RANK, _MEAN_SCORE, _SCALE_INFORMATION = 6.0, 0.995, 1.38


@dataclass(frozen=True)
class Opinions(Table):
    """What the sources say of each cell, in any one unit. NaN where a source drops out."""

    centres: Array
    """(cell, source)."""
    widths: Array
    credits: Array
    """1, or less where other sources are known to know more."""
    least: Array
    """(cell,): the width that a band has even where every source is certain."""
    reach: Array
    """(cell,): the log of the step, less its mean over the horizon."""

    def as_cells(self) -> Opinions:
        """From (row, step, ...) tables."""
        return map_arrays(lambda table: table.reshape(-1, *table.shape[2:]), self)


class Mixture(NamedTuple):
    """(source, cell) shares and (cell,) results, after any axis of parameter sets."""

    centre_shares: Array
    width_shares: Array
    multipliers: Array
    """What each source's offsets from its centre are multiplied by."""
    centre: Array
    factor: Array
    """What was learned of the width as a whole. The multipliers hold it."""
    disagreement: Array
    """The width that is added in quadrature, as the least one is, because the centres differ."""
    width: Array

    def as_tables(self, rows: int, steps: int) -> Mixture:
        """As (row, step, source) and (row, step) tables."""
        return Mixture(*(x.T.reshape(rows, steps, *x.shape[:-1]) for x in self))


@dataclass(frozen=True)
class Trial(Table):
    """Cells with their actuals, in the units of the opinions."""

    opinions: Opinions
    shape: Array
    """(cell, 9) quantiles of the blend, less its centre and over its width."""
    actual: Array
    share_below: Array
    """1, or for an actual on a floor the random share of the floor's mass that counts as below it."""

    def ranks(self, centre: Array, width: Array) -> Array:
        """The logit of the blend's probability below each actual."""
        rank = rank_of(self.shape, (self.actual - centre) / width)
        log_below = np.log(self.share_below) - np.logaddexp(0, -rank)
        below = np.exp(log_below).clip(max=1 - 1e-12)
        return np.where(self.share_below < 1, log_below - np.log1p(-below), rank)


@dataclass
class Weights(Saved):
    TAG = "blend weights"
    KEYS = ("parameters", "information", "shares")

    parameters: Array
    information: Array
    """What the outcomes have added to the prior's precision."""
    shares: Array
    """(2, source): the mean shares of the centre and of the width in the newest outcomes."""

    @classmethod
    def default(cls) -> Weights:
        return cls(_PRIOR, np.zeros_like(_PRIOR_PRECISION), np.zeros((2, len(SOURCES))))

    @classmethod
    def fit(cls, trial: Trial, worth: Array) -> Weights:
        weights = cls.default()
        for _ in range(_ITERATIONS):
            gradient, weights.information = weights._scored(trial, worth)
            before = weights.parameters
            weights._step(gradient, pull=1)
            if np.abs(weights.parameters - before).max() < _SETTLED:
                break
        weights._note_shares(trial, worth, kept=0)
        return weights

    def learn(self, trial: Trial, worth: Array) -> None:
        """What is forgotten of earlier outcomes goes back to the prior."""
        gradient, information = self._scored(trial, worth)
        kept = np.exp(-worth.sum() / MEMORY)
        self.information = kept * self.information + information
        self._step(gradient, pull=1 - kept)
        self._note_shares(trial, worth, kept=np.exp(-worth.sum() / _SHARES_MEMORY))

    def mix(self, opinions: Opinions) -> Mixture:
        return _mix(self.parameters.astype(opinions.centres.dtype), opinions)

    def factor(self, horizon: int) -> Array:
        """What the width is multiplied by at each step."""
        return np.exp(_log_factor(self.parameters, reach_of(horizon)))

    def _note_shares(self, trial: Trial, worth: Array, kept: float) -> None:
        mixed = self.mix(trial.opinions)
        newest = np.stack([mixed.centre_shares, mixed.width_shares]) @ worth / worth.sum()
        self.shares = kept * self.shares + (1 - kept) * newest

    def _step(self, gradient: Array, pull: float) -> None:
        gradient = gradient - pull * _PRIOR_PRECISION @ (self.parameters - _PRIOR)
        step = np.linalg.solve(_PRIOR_PRECISION + self.information, gradient)
        self.parameters = self.parameters + step / max(1, np.abs(step).max())

    def _scored(self, trial: Trial, worth: Array) -> tuple[Array, Array]:
        """The gradient of the log likelihood, and the Fisher information."""
        nudges = _NUDGE * np.eye(len(_PRIOR) + 1, len(_PRIOR), -1)
        mixed = _mix(self.parameters + nudges, trial.opinions)
        centre, width = mixed.centre[0], mixed.width[0]
        shift = (mixed.centre[1:] - centre) / (width * _NUDGE)
        stretch = (mixed.width[1:] - width) / (width * _NUDGE)
        rank = trial.ranks(centre, width).clip(-_FARTHEST_RANK, _FARTHEST_RANK)
        side = np.tanh(rank / 2)
        gradient = shift @ (worth * side) + stretch @ (worth * (rank * side - _MEAN_SCORE))
        information = (shift * worth) @ shift.T / 3 + _SCALE_INFORMATION * (
            stretch * worth
        ) @ stretch.T
        return gradient, information


def reach_of(horizon: int) -> Array:
    logs = np.log(np.arange(1, horizon + 1, dtype=np.float32))
    return logs - logs.mean()


def _log_factor(parameters: Array, reach: Array) -> Array:
    return parameters[..., _FACTOR, None] + parameters[..., _FACTOR_SLOPE, None] * reach


def _mix(parameters: Array, opinions: Opinions) -> Mixture:
    tables = opinions.centres, opinions.widths, opinions.credits
    centres, widths, credits = (np.ascontiguousarray(table.T) for table in tables)
    least, reach = opinions.least, opinions.reach
    credits = credits * ~np.isnan(centres)
    presence = credits[PRETRAINED:].max(axis=0)

    # A model is as uncertain as its own band or its errors show, whichever is worse.
    doubt = widths + least
    doubt[MODEL] = np.fmax(doubt[MODEL], doubt[ERRORS])
    doubt[MODEL] = np.where(np.isnan(doubt[MODEL]), doubt[PRETRAINED], doubt[MODEL])
    worse = (doubt / np.fmin.reduce(doubt)).clip(max=1e12)
    trust = or_zero(credits / np.sqrt(worse) / (1 + (worse / _DISCREDITED) ** 2))
    trust = trust * np.exp(parameters[..., _CENTRE, None])
    trust[..., :PRETRAINED, :] *= np.exp(parameters[..., _TRUST_SLOPE, None, None] * reach)
    centre_shares = _hedged(parameters, trust / trust.sum(axis=-2, keepdims=True), centres, doubt)
    centres = or_zero(centres)
    centre = (centre_shares * centres).sum(axis=-2)
    variance = (centre_shares * (centres - centre[..., None, :]) ** 2).sum(axis=-2)

    shares = np.exp(parameters[..., _WIDTH, None]) * (credits * ~np.isnan(widths))
    width_shares = shares / shares.sum(axis=-2, keepdims=True)
    usual = np.fmax(np.fmax.reduce(widths[PRETRAINED:]), (1 - presence) * widths[ERRORS])
    reined = np.fmin(_WIDEST * (usual + 10 * least) / np.maximum(widths, 1e-30), 1)
    # The factor was learned with the history, so a band that lacks one goes without it.
    factor = np.exp(presence * _log_factor(parameters, reach))
    multipliers = width_shares * reined * factor[..., None, :]
    disagreement = _DISAGREEMENT * np.sqrt(variance)
    width = np.sqrt((multipliers * or_zero(widths)).sum(axis=-2) ** 2 + disagreement**2 + least**2)
    return Mixture(centre_shares, width_shares, multipliers, centre, factor, disagreement, width)


def _hedged(parameters: Array, shares: Array, centres: Array, doubt: Array) -> Array:
    """A forecast far further from the history than the model usually errs may know of a plan.

    Until outcomes show who is right then, the model gets at least half, so that the band reaches it.
    """
    gaps = np.abs(centres[PRETRAINED:] - centres[MODEL]) / (doubt[PRETRAINED:] + doubt[MODEL])
    odds = or_zero(np.fmin.reduce(gaps) / _UNHEARD_OF).clip(max=100) ** 6
    own, hedge = shares[..., MODEL, :], 1 / (1 + np.exp(-parameters[..., _HEDGE, None]))
    moved = odds / (1 + odds) * np.maximum(hedge - own, 0)
    shares = shares * (1 - moved / np.maximum(1 - own, 1e-6))[..., None, :]
    shares[..., MODEL, :] = own + moved
    return shares
