"""A frame whose rows each have a series and a date."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.columns import Frame, numbers, require_columns
from conformalforecast.frames.grid import Grid
from conformalforecast.frames.schema import Schema
from conformalforecast.frames.shape import Shape
from conformalforecast.frames.time import Times


@dataclass(frozen=True)
class Rows:
    frame: Frame
    name: str
    schema: Schema
    """The schema that it was read with, extended by its new series."""
    series: Array
    times: Times
    dates: Array
    """Until the rows are put on a grid, numbers that only have the order of the times."""
    cutoffs: Times | None = None
    origins: Array | None = None
    shape: Shape = field(default_factory=Shape)

    @property
    def grid(self) -> Grid:
        assert self.schema.grid is not None
        return self.schema.grid

    def where(self, is_kept: Array) -> Rows:
        """Some rows of a frame that has no cutoffs."""
        if is_kept.all():
            return self
        kept = np.flatnonzero(is_kept)
        times = replace(self.times, codes=self.times.codes[kept])
        series, dates = self.series[kept], self.dates[kept]
        return replace(self, frame=self.frame[kept], series=series, times=times, dates=dates)

    def describe(self, row: int) -> str:
        cutoff = "" if self.cutoffs is None else f" (cutoff {self.cutoffs.text(row)})"
        return f"series {self.schema.name_of(self.series[row])} at {self.times.text(row)}{cutoff}"

    def refuse(self, bad: Array, problem: str, advice: str) -> None:
        """Raise about the earliest bad row of the first series that has one, if any does."""
        if bad.any():
            rows = np.flatnonzero(bad)
            row = rows[np.lexsort((self.dates[rows], self.series[rows]))[0]]
            raise InvalidInput(f"{self.name} has {problem} for {self.describe(row)}. {advice}")

    def refuse_duplicates(self, cells: Array, size: int) -> Array:
        """Check that no two rows share a cell, and return which of the `size` cells have one."""
        filled = np.zeros(size, dtype=bool)
        filled[cells] = True
        if np.count_nonzero(filled) < len(cells):
            self.refuse(
                np.bincount(cells)[cells] > 1, "duplicate rows", self.advice_on_duplicates()
            )
        return filled

    def advice_on_duplicates(self) -> str:
        if self.shape.missing_id:
            return (
                f"It has no column {self.schema.names.id!r}, so it is read as one series. If it "
                "holds several, name their column with `id_col`."
            )
        advice = "Keep one row for each, or check `freq`."
        if self.cutoffs is not None:
            advice += " Cutoffs between the same two dates count as one."
        if self.grid.slots_in(1) >= 24 and not self.grid.zoned:
            advice += (
                " If a clock change repeats an hour, give the times their zone with tz_localize."
            )
        return advice

    def finite(self, column: str) -> Array:
        require_columns(self.frame, self.name, [column])
        values = numbers(self.frame[column])
        self.refuse(np.isinf(values), f"an infinite {column!r}", "Use NaN for a missing value.")
        return values
