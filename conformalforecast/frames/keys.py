"""Turning a frame's id and time columns into series codes and dates."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array, grown
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.history import NEVER, History
from conformalforecast.core.records import Saved
from conformalforecast.frames.columns import Frame, factorize_key, numbers, read_frame
from conformalforecast.frames.frequency import grid_of_series, grid_of_windows
from conformalforecast.frames.grid import OFF_GRID, Grid
from conformalforecast.frames.labels import Labels
from conformalforecast.frames.names import Names
from conformalforecast.frames.times import Times, time_text


@dataclass(frozen=True)
class Rows:
    """A frame with the series and date of each row."""

    frame: Frame
    name: str
    ids: Labels
    series: Array
    times: Times
    dates: Array
    cutoffs: Times | None = None
    origins: Array | None = None

    def __len__(self) -> int:
        return len(self.series)

    def describe(self, row: int) -> str:
        cutoff = "" if self.cutoffs is None else f" (cutoff {self.cutoffs.text(row)})"
        return f"series {self.ids.name(self.series[row])} at {self.times.text(row)}{cutoff}"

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
            repeated = np.bincount(cells)[cells] > 1
            self.refuse(repeated, "duplicate rows", "Keep one row for each, or check `freq`.")
        return filled

    def finite(self, column: str) -> Array:
        values = numbers(self.frame[column])
        self.refuse(np.isinf(values), f"an infinite {column!r}", "Use NaN for a missing value.")
        return values

    def history(self, values: Array) -> History:
        """One value for each row, by series and date. The last of equal keys counts."""
        return History.scatter(self.series, self.dates, values)


@dataclass
class Keys(Saved):
    """The ids and the time grid met so far. Reading a frame adds its new series."""

    names: Names = field(default_factory=Names)
    ids: Labels = field(default_factory=Labels)
    grid: Grid | None = None
    phases: Array = field(default_factory=lambda: np.empty(0, dtype=np.int64))

    def read(
        self,
        native: Any,
        name: str,
        required: list[str],
        *,
        cutoffs: bool = False,
        freq: Any = None,
    ) -> Rows:
        """Locate each row. With `cutoffs`, also read that column if the frame has it."""
        frame = read_frame(native, name, [self.names.id, *required], self.names.time)
        if frame.is_empty():
            raise InvalidInput(f"{name} has no rows.")
        codes, distinct = factorize_key(frame[self.names.id])
        known, self.ids = self.ids.encode(distinct, self.names.id)
        series, times = known[codes], Times.read(frame[self.names.time])
        has_cutoffs = cutoffs and self.names.cutoff in frame.columns
        cutoff_times = Times.read(frame[self.names.cutoff]) if has_cutoffs else None
        if self.grid is None:
            self.grid = (
                grid_of_series(freq, series, times)
                if cutoff_times is None
                else grid_of_windows(freq, times, cutoff_times)
            )
        # Until they have dates, rows are put in order by the rank of their times.
        rows = Rows(frame, name, self.ids, series, times, times.codes, cutoff_times)
        dates = self._dates(rows, times)
        origins = None if cutoff_times is None else self._dates(rows, cutoff_times)
        return replace(rows, dates=dates, origins=origins)

    def _dates(self, rows: Rows, times: Times) -> Array:
        assert self.grid is not None
        dates, phases = self.grid.locate(times.distinct, times.name)
        known = grown(self.phases, len(self.ids), OFF_GRID)
        phase = phases[0]
        if (
            phase != OFF_GRID
            and (phases == phase).all()
            and np.isin(known, (phase, OFF_GRID)).all()
        ):
            self.phases = known.copy()
            self.phases[rows.series] = phase
            return dates[times.codes]
        # A new series takes its phase from its earliest time.
        rank = times.distinct.argsort().argsort()[times.codes]
        earliest = np.full(len(known), NEVER)
        np.minimum.at(earliest, rows.series, rank)
        found = phases[times.distinct.argsort()].take(earliest, mode="clip")
        known = np.where((known == OFF_GRID) & (earliest < NEVER), found, known)
        off = (phases == OFF_GRID)[times.codes] | (phases[times.codes] != known[rows.series])
        problem = f"a {times.name!r} that is off the series' time grid"
        replace(rows, dates=rank).refuse(off, problem, "Check the dates and `freq`.")
        self.phases = known
        return dates[times.codes]

    def read_actuals(self, native: Any, name: str) -> History:
        """A frame of any actuals, possibly none. A row may repeat, but not with another value."""
        if read_frame(native, name, [self.names.id, self.names.target], self.names.time).is_empty():
            return History.empty()
        rows = self.read(native, name, [])
        values = rows.finite(self.names.target)
        history = rows.history(values).padded(len(self.ids))
        differs = history.window(rows.series, rows.dates, 1)[:, 0] != values
        rows.refuse(
            differs & ~np.isnan(values), "duplicate rows with different values", "Keep one."
        )
        return history

    def read_history(self, native: Any, name: str, freq: Any = None) -> tuple[Rows, History]:
        """A frame of actuals with one row for each date of each series, and no gaps."""
        rows = self.read(native, name, [self.names.target], freq=freq)
        history = History.spanning(rows.series, rows.dates).padded(len(self.ids))
        cells = history.positions(rows.series, rows.dates)
        filled = rows.refuse_duplicates(cells, len(history.values))
        if not filled.all():
            assert self.grid is not None
            row = np.flatnonzero(cells == filled.argmin() - 1)[0]
            before = rows.times.distinct[rows.times.codes[[row]]]
            missing = time_text(self.grid.after(before, np.ones(1, dtype=int))[0])
            raise InvalidInput(
                f"{name} has a gap after {rows.describe(row)}: no row for {missing}. "
                "Check `freq`, or add the missing rows, for example with utilsforecast's fill_gaps."
            )
        history.values[cells] = rows.finite(self.names.target)
        return rows, history
