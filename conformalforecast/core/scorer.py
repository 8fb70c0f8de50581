"""From actuals to scores, and from thresholds back to bounds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.metrics import misses
from conformalforecast.core.ranks import scores_needed
from conformalforecast.core.records import Saved
from conformalforecast.core.scores import Score

Tails = Literal["both", "each", "lower", "upper"]


@dataclass(frozen=True)
class Scorer(Saved):
    """A score, with the options that shape an interval.

    Scores are (row, step, band, tail) and thresholds (row, step, level, tail). There are two
    tails only where each has its own threshold. A joint band has one step: the whole path.
    """

    score: Score
    alphas: Array
    """(level, tail) miss rates, by rising level."""
    tails: Tails
    joint: bool = False
    cumulative: bool = False
    limits: tuple[float, float] = (-np.inf, np.inf)

    @property
    def needed(self) -> int:
        """The fewest scores that serve every level."""
        return scores_needed(self.alphas.min())

    def delays(self, horizon: int) -> Array:
        """How long after the origin each score becomes known."""
        return np.arange(horizon if self.joint else 1, horizon + 1)

    def step_counts(self, horizon: int) -> Array:
        """How many dates each step's value adds up."""
        return np.arange(1, horizon + 1) if self.cumulative else np.ones(1)

    def scores(self, forecasts: Forecasts, actual: Array | None) -> Array:
        assert actual is not None
        y, unit = actual[..., None], forecasts.unit
        lower, upper = self.score.band(forecasts)
        if lower is upper and unit is None and self.tails == "both":
            distance = y - lower
            return self._over_path(np.abs(distance, out=distance)[..., None])
        below, above = lower - y, y - upper
        if unit is not None:
            below, above = below / unit[..., 0], above / unit[..., -1]
        return self._by_tail(below, above)

    def outside(self, bounds: Array, actual: Array) -> Array:
        """Whether the actuals miss the bounds, shaped like thresholds."""
        return self._by_tail(*misses(actual[..., None], bounds[..., 0], bounds[..., 1]))

    def _by_tail(self, below: Array, above: Array) -> Array:
        if self.tails == "each":
            return self._over_path(np.stack([below, above], axis=-1))
        if self.tails == "both":
            return self._over_path(np.maximum(below, above, out=below)[..., None])
        return self._over_path((below if self.tails == "lower" else above)[..., None])

    def _over_path(self, values: Array) -> Array:
        return values.max(axis=1, keepdims=True) if self.joint else values

    def edges(self, forecasts: Forecasts, thresholds: Array) -> tuple[Array, Array]:
        """The band moved out by the thresholds, (row, step, level). The edges may cross."""
        lower, upper = self.score.band(forecasts)
        shift = thresholds if forecasts.unit is None else thresholds * forecasts.unit
        low, high = lower - shift[..., 0], upper + shift[..., -1]
        if (thresholds == -np.inf).any():
            # The empty set has no bounds, so the band's middle stands for it.
            middle = (lower + upper) / 2
            low, high = (
                np.where(low == np.inf, middle, low),
                np.where(high == -np.inf, middle, high),
            )
        return low, high

    def bounds(self, forecasts: Forecasts, thresholds: Array) -> Array:
        """(row, step, level, 2) intervals: ordered, nested and within the limits."""
        low, high = self.edges(forecasts, thresholds)
        if self.tails == "upper":
            low = np.where(np.isnan(low), low, -np.inf)
        if self.tails == "lower":
            high = np.where(np.isnan(high), high, np.inf)
        if (crossed := low > high).any():
            low[crossed] = high[crossed] = (low[crossed] + high[crossed]) / 2
        for level in range(1, low.shape[-1]):
            np.minimum(low[..., level], low[..., level - 1], out=low[..., level])
            np.maximum(high[..., level], high[..., level - 1], out=high[..., level])
        return self.clip(np.stack([low, high], axis=-1))

    def clip(self, values: Array) -> Array:
        """(row, step, ...) values within the limits. A total over h steps has h times the limits."""
        if self.limits == (-np.inf, np.inf):
            return values
        steps = self.step_counts(values.shape[1]).reshape(-1, *[1] * (values.ndim - 2))
        return values.clip(self.limits[0] * steps, self.limits[1] * steps)
