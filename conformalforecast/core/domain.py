"""Fitting bounds to the values that a series can take: whole numbers, and totals that never fall."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from conformalforecast.core.arrays import Array, take_or
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.saved import Saved
from conformalforecast.core.scores import Scorer

# A bound this close to a whole number, for its size, missed it by floating-point error alone.
_DUST, _MOST_DUST = 1e-6, 0.01
_OUTWARD = np.array([-1.0, 1.0])


def _no_series() -> Array:
    return np.empty(0, dtype=bool)


@dataclass(frozen=True)
class Domain(Saved):
    """No value that a series can take is ever moved out of an interval, so coverage holds."""

    TAG = "domain"
    KEYS = ("whole", "counts", "rising")

    is_whole: bool = False
    """Whether bounds are to be whole numbers."""
    has_counts: Array = field(default_factory=_no_series)
    """For each series, whether all its actuals were."""
    is_rising: Array = field(default_factory=_no_series)
    """For each series, whether its running totals never fell. Empty unless those are bounded."""

    @classmethod
    def of(cls, scorer: Scorer, backtest: Forecasts, series: int, *, is_whole: bool) -> Domain:
        actual = backtest.actual
        assert actual is not None

        def never(happens: Array) -> Array:
            return np.bincount(backtest.series, happens.any(axis=1), series) == 0

        has_counts = never(actual % 1 > 0) if is_whole else _no_series()
        is_rising = _no_series()
        if scorer.cumulative:
            is_rising = never(actual < 0) | (scorer.limits[0] >= 0)
        return cls(is_whole, has_counts, is_rising)

    @property
    def is_plain(self) -> bool:
        """Whether it leaves all bounds as they are."""
        return not (self.is_whole or self.is_rising.any())

    def rises(self, series: Array) -> Array:
        return _as_most(self.is_rising, series)

    def intervals(self, bounds: Array, series: Array) -> Array:
        """From nested (row, step, level, 2) intervals."""
        if self.is_whole:
            whole = self.rounded(bounds, series)
            # An interval that holds no whole number gets the nearest, and so do those around it.
            is_empty = whole[..., 0] > whole[..., 1]
            whole[is_empty] = np.rint(bounds[is_empty].mean(axis=-1, keepdims=True))
            bounds = _OUTWARD * np.maximum.accumulate(_OUTWARD * whole, axis=2) + 0.0
        return self.never_falling(bounds, series)

    def rounded(self, edges: Array, series: Array) -> Array:
        """(row, step, level, 2) edges, moved inward: they still hold the same whole numbers.

        A series that has shown fractions would lose those, so its edges move outward.
        """
        if not self.is_whole:
            return edges
        reach, dust = _OUTWARD * edges, (_DUST * np.abs(edges)).clip(_DUST, _MOST_DUST)
        has_counts = _as_most(self.has_counts, series)[:, None, None, None]
        # Adding zero turns -0.0 into 0.0.
        return _OUTWARD * np.where(has_counts, np.floor(reach + dust), np.ceil(reach)) + 0.0

    def never_falling(self, bounds: Array, series: Array) -> Array:
        """(row, step, level, 2) bounds on totals, widened so that a later step's are never lower."""
        if not (rises := self.rises(series)).any():
            return bounds
        low, high = bounds[..., 0], bounds[..., 1]
        lowest_to_come = np.fmin.accumulate(low[:, ::-1], axis=1)[:, ::-1]
        # Below zero, a lower bound would only get wider, and hold nothing more.
        low = np.minimum(low, np.maximum(lowest_to_come, 0))
        high = np.maximum(high, np.fmax.accumulate(high, axis=1))
        return np.where(rises[:, None, None, None], np.stack([low, high], axis=-1), bounds)


def _as_most(flags: Array, series: Array) -> Array:
    """Each series' flag. A new series has that of the majority."""
    return take_or(flags, series, 2 * np.count_nonzero(flags) > len(flags))
