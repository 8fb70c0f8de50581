"""The calibrated distribution of each forecast, from which intervals and quantiles are both read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from conformalforecast.core.arrays import Array, Arrays, Table, split_by
from conformalforecast.core.domain import Domain
from conformalforecast.core.errors import UnsupportedOperation
from conformalforecast.core.forecasts import ScaledForecasts
from conformalforecast.core.scores import Scorer

# Levels are given to ten decimals of a percent, so miss rates closer than this are the same.
_SAME_RATE = 2e-12


@dataclass(frozen=True)
class Issued(Table):
    """Forecasts with their (row, step, level, 2) intervals at the calibrated levels."""

    forecasts: ScaledForecasts
    bounds: Array
    notes: Arrays
    """The (row, step, level, tail) thresholds, and whatever else an update rule wants back."""
    median: Array | None = None
    """(row, step), from engines whose bands are not centred on the forecast."""

    def within(self, domain: Domain) -> Issued:
        return replace(self, bounds=domain.intervals(self.bounds, self.forecasts.series))

    def bare(self) -> Issued:
        """With only what it takes to judge the intervals."""
        given = self.forecasts
        return Issued(ScaledForecasts(given.series, given.origin, given.point), self.bounds, {})


@dataclass(frozen=True)
class Distribution:
    """A distribution for each forecast, as one nested interval for each miss rate alpha.

    The calibrated levels are fixed points. Any other interval is held between the two fixed points
    beside it, so it depends on its own alpha alone and still nests. At alpha = 1 the intervals
    close on the centre. A quantile is one bound of one of them.

    NaN marks what the scores are too few for.
    """

    scorer: Scorer
    issued: Issued
    edges_at: Callable[[Array, int], Array]
    """From (level, tail) miss rates, and the number of the calibrated level whose band and feedback
    they borrow, to (row, step, level, 2) edges. They must never narrow as the rates fall."""
    domain: Domain = field(default_factory=Domain)
    """What the other intervals are fitted to, as the issued ones have been."""

    def intervals(self, alphas: Array) -> Array:
        """(row, step, level, 2) bounds at any miss rates."""
        calibrated, fixed = self.scorer.alphas.sum(axis=1), self.issued.bounds
        is_calibrated = np.abs(alphas[:, None] - calibrated) < _SAME_RATE
        bounds = fixed.take(is_calibrated.argmax(axis=1), axis=2)
        others = np.flatnonzero(~is_calibrated.any(axis=1))
        narrower_levels = (calibrated > alphas[others, None]).sum(axis=1)
        if len(others):
            for count, chosen in split_by(narrower_levels):
                bounds[:, :, others[chosen]] = self._between(alphas[others[chosen]], count)
        return bounds

    def quantiles(self, probabilities: Array) -> Array:
        """(row, step, quantile) values at any probabilities."""
        if self.scorer.joint:
            raise UnsupportedOperation(
                "A joint band bounds whole paths, so it has no quantiles of single steps. "
                "Calibrate without `joint`."
            )
        alphas, is_upper = interval_ending_at(self.scorer, probabilities)
        distinct, interval = np.unique(alphas, return_inverse=True)
        values = self.intervals(distinct)[:, :, interval, is_upper.astype(int)]
        if self.scorer.is_one_sided:
            needed = self.intervals(alphas_needed_for(self.scorer, probabilities))
            values[np.isnan(needed[..., 0])] = np.nan
        return values

    def _between(self, alphas: Array, narrower_levels: int) -> Array:
        """Intervals that lie outside so many of the calibrated levels, and inside the rest."""
        fixed, scorer = self.issued.bounds, self.scorer.at_other_levels
        # The next level up lends its band, so that holding an interval inside it costs no coverage.
        lender = min(narrower_levels, fixed.shape[2] - 1)
        series = self.issued.forecasts.series
        edges = self.domain.rounded(self.edges_at(scorer.rates(alphas), lender), series)
        inner = fixed[:, :, narrower_levels - 1, None] if narrower_levels else self._centre()
        is_widest = narrower_levels == fixed.shape[2]
        outer = np.array([-np.inf, np.inf]) if is_widest else fixed[:, :, lender, None]
        low = edges[..., 0].clip(outer[..., 0], inner[..., 0])
        high = edges[..., 1].clip(inner[..., -1], outer[..., 1])
        bounds = np.stack([low, high], axis=-1)
        if not narrower_levels:
            bounds[:, :, alphas > 1 - _SAME_RATE] = inner
        return self.domain.never_falling(scorer.clip(bounds), series)

    def _centre(self) -> Array:
        """(row, step, 1, 1): where the intervals close. A one-sided one closes at its open end."""
        scorer, narrowest = self.scorer.at_other_levels, self.issued.bounds[:, :, :1]
        if scorer.is_one_sided:
            return narrowest[..., :1] if scorer.tails == "upper" else narrowest[..., 1:]
        edges = scorer.ordered(self.edges_at(scorer.rates(np.ones(1)), 0))
        point = self.issued.forecasts.point[..., None, None]
        edges = np.where(np.isinf(edges), point, edges)
        centre = edges[..., 1] if scorer.tails == "each" else edges.mean(axis=-1)
        centre = np.rint(centre) + 0.0 if self.domain.is_whole else centre
        return centre.clip(narrowest[..., 0], narrowest[..., 1])[..., None]


def interval_ending_at(scorer: Scorer, probabilities: Array) -> tuple[Array, Array]:
    """For each probability, the alpha of the interval that ends there, and whether it is its top."""
    centre = scorer.share_below
    is_upper = probabilities >= centre
    outside = np.where(is_upper, 1 - probabilities, probabilities)
    return outside / np.where(is_upper, 1 - centre, centre), is_upper


def alphas_needed_for(scorer: Scorer, probabilities: Array) -> Array:
    """For each probability, the alpha that the scores must be enough for."""
    alphas, _ = interval_ending_at(scorer, probabilities)
    # The smallest score gives a valid one-sided bound at any low level, but not that quantile.
    return np.minimum(alphas, 1 - alphas) if scorer.is_one_sided else alphas


def with_feedback(edges: Array, before: Array, after: Array, growth: Array | float = 1) -> Array:
    """Edges moved as feedback moved one level's interval, from `before` to `after`.

    All are (row, step, level, 2). Inside that interval the move is interpolated between its two
    ends. Outside, edges move with the nearer end, and their distance from it grows by `growth`.
    """
    low, high = before[..., :1], before[..., 1:]
    has_width = high > low
    inside = np.where(has_width, edges.clip(low, high), before)
    position = np.where(has_width, (inside - low) / np.where(has_width, high - low, 1), [0, 1])
    width = after[..., 1:] - after[..., :1]
    # An interval that feedback has turned inside out would put the edges in reverse order.
    is_reversed = has_width & (width < 0)
    moved = (
        after[..., :1] + np.where(is_reversed, 0.5, position) * width + (edges - inside) * growth
    )
    return np.where((after == before).all(axis=-1, keepdims=True), edges, moved)
