"""Intervals that were issued together, and what has come of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from conformalforecast.core.arrays import Array, Table, find, map_arrays, stack_tables
from conformalforecast.core.distribution import Issued
from conformalforecast.core.forecasts import Forecasts

# Batches of fewer cells are joined, so that forecasting one series at a time leaves few to search.
_SMALL_BATCH = 20_000


@dataclass(frozen=True)
class Batch(Table):
    """Intervals that were issued together, and the actual that each was judged by, or NaN."""

    issued: Issued
    actual: Array
    written: Array
    """For each row, the newest date of the whole panel when it was issued."""
    lesson: Array | None
    """For each (row, score), the lesson that taught it to the engine, or 0. None if nothing adapts."""

    @property
    def pending(self) -> int:
        return int(np.count_nonzero(np.isnan(self.actual) & ~np.isnan(self.issued.forecasts.point)))

    def hand_over(self, newer: Batch) -> Batch:
        """Move what `newer` must keep out of the rows that it repeats, and return the other rows."""
        old, new = self.issued.forecasts, newer.issued.forecasts
        source, target = repeated_rows(old, new)
        if not len(source):
            return self
        stands = ~np.isnan(self.actual[source]) | np.isnan(new.point[target])

        def carry(mine: Array, theirs: Array) -> Array:
            cells = stands if mine.ndim > 1 and mine.shape[1] > 1 else stands.any(axis=1)
            cells = cells.reshape(*cells.shape, *[1] * (mine.ndim - cells.ndim))
            mine[target] = np.where(cells, theirs[source], mine[target])
            return mine

        map_arrays(carry, newer, self)
        return self.take(np.setdiff1d(np.arange(len(old)), source))


def append(batches: list[Batch], batch: Batch) -> None:
    if batches and batches[-1].actual.size + batch.actual.size <= _SMALL_BATCH:
        batch = stack_tables([batches.pop(), batch])
    batches.append(batch)


def repeated_rows(old: Forecasts, new: Forecasts) -> tuple[Array, Array]:
    """The rows of each that have the same series and origin."""
    first, last = new.origin.min(), new.origin.max()
    candidates = np.flatnonzero((old.origin >= first) & (old.origin <= last))
    if not len(candidates):
        return candidates, candidates
    old_keys, new_keys = (f.series * (last - first + 1) + f.origin - first for f in (old, new))
    order = np.argsort(new_keys, kind="stable")
    match = find(new_keys[order], old_keys[candidates])
    return candidates[match >= 0], order[match[match >= 0]]
