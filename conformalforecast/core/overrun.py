"""Steps past the calibrated horizon, as on the day that the clocks go back."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from conformalforecast.core.arrays import Array, Arrays, stack_tables, take_steps
from conformalforecast.core.forecasts import Forecasts


@dataclass(frozen=True)
class Overrun:
    """A forecast that is too long is served twice: by its first steps, and by its last.

    So the extra steps borrow the calibration of the last ones, which on other days fall at the
    same local times.
    """

    count: int
    """The forecasts, whose rows come first."""
    rows: Array
    extra: int
    skipped: Array | float
    """For totals, the sum of the steps that the second rows leave out."""

    @classmethod
    def fold(cls, whole: Forecasts, horizon: int, cumulative: bool) -> tuple[Forecasts, Overrun]:
        """A table of `horizon` steps, with a further row for each forecast that has more."""
        extra = whole.horizon - horizon
        if not extra:
            return whole, cls(len(whole), np.empty(0, dtype=np.int64), 0, 0)
        rows = np.flatnonzero(whole.is_forecast[:, horizon:].any(axis=1))
        late = take_steps(whole.take(rows), slice(extra, None))
        # Steps before the first that is forecast may never have been calibrated.
        is_asked = np.logical_or.accumulate(whole.is_forecast[rows], axis=1)[:, :horizon]
        late = replace(late, point=np.where(is_asked, late.point, np.nan))
        if late.actual is not None:
            late = replace(late, actual=np.full_like(late.actual, np.nan))
        skipped = whole.point[rows, :extra].sum(axis=1, keepdims=True) if cumulative else 0
        folded = stack_tables([take_steps(whole, slice(horizon)), late])
        return folded, cls(len(whole), rows, extra, skipped)

    def unfold(self, tables: Arrays, values: tuple[str, ...] | None = None) -> Arrays:
        """(row, step) results for the whole forecasts. `values` names those in the target's units."""
        return {
            name: self.whole(table, is_value=values is None or name in values)
            for name, table in tables.items()
        }

    def whole(self, table: Array, *, is_value: bool = True) -> Array:
        """One (row, step, ...) table for the whole forecasts."""
        if not self.extra:
            return table
        late = table[self.count :, -self.extra :]
        steps = np.full((self.count, *late.shape[1:]), np.nan, table.dtype)
        steps[self.rows] = (late.T + np.transpose(self.skipped)).T if is_value else late
        return np.hstack([table[: self.count], steps])
