"""Giving each row of a frame its series and date. A frame is validated here, once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array, grown
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.history import NEVER, NO_HISTORY, History, date_range
from conformalforecast.frames.columns import Frame, factorize, numbers, read_frame, require_columns
from conformalforecast.frames.frequency import grid_of_series, grid_of_windows
from conformalforecast.frames.schema import Schema
from conformalforecast.frames.time import OFF_GRID, Times, time_text


@dataclass(frozen=True)
class Rows:
    """A frame with the series and date of each row."""

    frame: Frame
    name: str
    schema: Schema
    """The schema that it was read with, extended by its new series."""
    series: Array
    times: Times
    dates: Array
    cutoffs: Times | None = None
    origins: Array | None = None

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
            repeated = np.bincount(cells)[cells] > 1
            self.refuse(repeated, "duplicate rows", "Keep one row for each, or check `freq`.")
        return filled

    def finite(self, column: str) -> Array:
        require_columns(self.frame, self.name, [column])
        values = numbers(self.frame[column])
        self.refuse(np.isinf(values), f"an infinite {column!r}", "Use NaN for a missing value.")
        return values


def read_rows(
    schema: Schema,
    native: Any,
    name: str,
    *,
    required: Sequence[str] = (),
    cutoffs: bool = False,
    freq: Any = None,
) -> Rows:
    """Locate each row of a user's frame. With `cutoffs`, also read that column if it is there."""
    frame = read_frame(native, name, [schema.names.id, *required], schema.names.time)
    return _located(schema, frame, name, cutoffs, freq)


def read_history(
    schema: Schema, native: Any, name: str = "history", freq: Any = None
) -> tuple[Rows, History]:
    """A frame of actuals with one row for each date of each series, and no gaps."""
    rows = read_rows(schema, native, name, required=[schema.names.target], freq=freq)
    first, last = date_range(rows.series, rows.dates, len(rows.schema.ids))
    history = History.blank(first, last, born=first)
    cells = history.positions(rows.series, rows.dates)
    filled = rows.refuse_duplicates(cells, len(history.values))
    if not filled.all():
        assert rows.schema.grid is not None
        row = np.flatnonzero(cells == filled.argmin() - 1)[0]
        before = rows.times.distinct[rows.times.codes[[row]]]
        missing = time_text(rows.schema.grid.after(before, np.ones(1, dtype=int))[0])
        raise InvalidInput(
            f"{name} has a gap after {rows.describe(row)}: no row for {missing}. "
            "Check `freq`, or add the missing rows, for example with utilsforecast's fill_gaps."
        )
    history.values[cells] = rows.finite(schema.names.target)
    return rows, history


def read_actuals(schema: Schema, native: Any, name: str) -> tuple[Rows | None, History]:
    """A frame of any actuals, possibly none. A row may repeat, but not with another value."""
    frame = read_frame(native, name, [schema.names.id, schema.names.target], schema.names.time)
    if frame.is_empty():
        return None, NO_HISTORY
    rows = _located(schema, frame, name, cutoffs=False, freq=None)
    values = rows.finite(schema.names.target)
    history = History.scatter(rows.series, rows.dates, values).padded(len(rows.schema.ids))
    differs = history.window(rows.series, rows.dates, 1)[:, 0] != values
    rows.refuse(differs & ~np.isnan(values), "duplicate rows with different values", "Keep one.")
    return rows, history


def _located(schema: Schema, frame: Frame, name: str, cutoffs: bool, freq: Any) -> Rows:
    if frame.is_empty():
        raise InvalidInput(f"{name} has no rows.")
    names = schema.names
    codes, distinct = factorize(frame[names.id], is_key=True)
    known, schema = schema.with_ids(distinct)
    series, times = known[codes], Times.read(frame[names.time])
    has_cutoffs = cutoffs and names.cutoff in frame.columns
    cutoff_times = Times.read(frame[names.cutoff]) if has_cutoffs else None
    if schema.grid is None and cutoff_times is None:
        schema = replace(schema, grid=grid_of_series(freq, series, times))
    elif schema.grid is None and cutoff_times is not None:
        schema = replace(schema, grid=grid_of_windows(freq, times, cutoff_times))

    undated = Rows(frame, name, schema, series, times, times.codes, cutoff_times)
    dates, phases = _dates(undated, times, schema.phases)
    origins = None
    if cutoff_times is not None:
        origins, phases = _dates(undated, cutoff_times, phases)
    return replace(undated, schema=replace(schema, phases=phases), dates=dates, origins=origins)


def _dates(rows: Rows, times: Times, known: Array) -> tuple[Array, Array]:
    """The date of each row, and the known phases of the series with those of the new ones."""
    assert rows.schema.grid is not None
    dates, phases = rows.schema.grid.locate(times.distinct, times.name)
    known, phase = grown(known, len(rows.schema.ids), OFF_GRID).copy(), phases[0]
    if phase != OFF_GRID and (phases == phase).all() and np.isin(known, (phase, OFF_GRID)).all():
        known[rows.series] = phase
        return dates[times.codes], known

    # A new series takes its phase from its earliest time.
    rank = times.distinct.argsort().argsort()[times.codes]
    earliest = np.full(len(known), NEVER)
    np.minimum.at(earliest, rows.series, rank)
    found = phases[times.distinct.argsort()].take(earliest, mode="clip")
    known = np.where((known == OFF_GRID) & (earliest < NEVER), found, known)
    off = (phases == OFF_GRID)[times.codes] | (phases[times.codes] != known[rows.series])
    problem = f"a {times.name!r} that is off the series' time grid"
    replace(rows, dates=rank).refuse(off, problem, "Check the dates and `freq`.")
    return dates[times.codes], known
