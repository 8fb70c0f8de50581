"""A user's series as a checked, sorted frame, for forecasters to work on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from conformalforecast.core.arrays import Array, ranges
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.history import History
from conformalforecast.frames.columns import (
    Frame,
    factorize,
    read_frame,
    require_columns,
    with_arrays,
)
from conformalforecast.frames.reader import Rows, read_history, read_rows
from conformalforecast.frames.schema import Names, Schema
from conformalforecast.frames.time import Grid, Times, time_column, time_text


@dataclass(frozen=True)
class Panel:
    """Rows sorted by id and date, with no gaps. Row i of `frame` is `history.values[i]`."""

    frame: Frame
    schema: Schema
    history: History
    starts: Any
    """Each series' first time, as a pandas Index."""

    @classmethod
    def read(
        cls, native: Any, name: str, names: Names, freq: Any, grid: Grid | None = None
    ) -> Panel:
        rows, history = read_history(Schema(names, grid), native, name, freq)
        cells = history.positions(rows.series, rows.dates)
        advice = (
            "Forecasters need every value: fill it in, or drop it if it starts or ends the series."
        )
        rows.refuse(np.isnan(history.values)[cells], f"no {names.target!r}", advice)
        order = np.empty_like(cells)
        order[cells] = np.arange(len(cells))
        frame, times = take_rows(rows.frame, order), rows.times.distinct[rows.times.codes[order]]
        frame = frame.with_columns(time_column(times, frame[names.time]))
        if not frame[names.target].dtype.is_numeric():
            frame = frame.with_columns(
                nw.new_series(names.target, history.values, backend=frame.implementation)
            )
        return cls(frame, rows.schema, history, times[history.offsets[:-1]])

    def __len__(self) -> int:
        return len(self.history)

    @property
    def names(self) -> Names:
        return self.schema.names

    @property
    def grid(self) -> Grid:
        assert self.schema.grid is not None
        return self.schema.grid

    @property
    def covariates(self) -> list[str]:
        return [name for name in self.frame.columns if name not in self.names.keys]

    @cached_property
    def static_covariates(self) -> list[str]:
        """The covariates that never change within a series."""
        first_rows = np.repeat(self.history.offsets[:-1], self.history.lengths)
        coded = {name: factorize(self.frame[name])[0] for name in self.covariates}
        return [name for name, codes in coded.items() if (codes == codes[first_rows]).all()]

    def rows(self, codes: Array) -> Rows:
        """The frame's rows, with series i numbered `codes[i]`."""
        series, dates = self.history.coordinates()
        times = Times.read(self.frame[self.names.time])
        return Rows(self.frame, "The history", self.schema, codes[series], times, dates)

    def times(self, series: Array, position: Array) -> Any:
        """The time at a position in a series, which may lie outside its rows."""
        return self.grid.after(self.starts[series], position)

    def lengths_at(self, date: int, series: int | None = None) -> Array:
        """How many rows each series has by the time that `series`, or any, reaches a date."""
        lengths = date - self.history.first + 1
        if np.ptp(self.schema.phases):
            # Weekly series, say, may fall on different days of one week.
            times = self.times(np.arange(len(self)), lengths - 1)
            lengths -= times > (times.min() if series is None else times[series])
        return lengths.clip(0, self.history.lengths)

    def rows_at(self, series: Array, position: Array, columns: Sequence[str]) -> Frame:
        """Id, time and `columns` at these positions. Outside a series, its nearest row repeats."""
        inside = position.clip(0, self.history.lengths[series] - 1)
        wanted = self.frame.select(self.names.id, self.names.time, *columns)
        frame = take_rows(wanted, self.history.offsets[series] + inside)
        if (inside == position).all():
            return frame
        return frame.with_columns(time_column(self.times(series, position), frame[self.names.time]))

    def future(
        self, horizon: int, X_df: Any, required: Sequence[str], static: Sequence[str]
    ) -> Frame:
        """The next rows of each series, with static covariates and those that `X_df` gives."""
        series = np.repeat(np.arange(len(self)), horizon)
        position = ranges(self.history.lengths, np.full(len(self), horizon))
        frame = self.rows_at(series, position, [name for name in static if name in self.covariates])
        if X_df is None:
            if required:
                raise InvalidInput(f"The model needs future values of {list(required)}. Pass X_df.")
            return frame
        rows = read_rows(self.schema, X_df, "X_df")
        require_columns(rows.frame, "X_df", required)
        step = rows.dates - self.history.last.take(rows.series, mode="clip") - 1
        used = np.flatnonzero((rows.series < len(self)) & (step >= 0) & (step < horizon))
        cells = np.arange(len(rows.series)) + len(series)
        cells[used] = rows.series[used] * horizon + step[used]
        filled = rows.refuse_duplicates(cells, len(series) + len(rows.series))[: len(series)]
        if not filled.all():
            cell = filled.argmin()
            raise InvalidInput(
                f"X_df has no row for series {self.schema.name_of(series[cell])} at "
                f"{time_text(frame[self.names.time][int(cell)])}. It must cover the whole horizon."
            )
        given = in_backend_of(take_rows(rows.frame, used[np.argsort(cells[used])]), frame)
        return frame.with_columns(
            given[name] for name in given.columns if name not in self.names.keys
        )

    def with_static(self, static_df: Any) -> Panel:
        """With the columns that it lacks from a frame of one row for each id."""
        id_col = self.names.id
        static = read_frame(static_df, "static_df", [], id_col)
        added = [name for name in static.columns if name not in self.frame.columns]
        if not added:
            return self
        codes, distinct = factorize(static[id_col], is_key=True)
        known, schema = self.schema.with_ids(distinct)
        series = known[codes]
        counts = np.bincount(series, minlength=len(self))[: len(self)]
        if (bad := counts != 1).any():
            raise InvalidInput(
                f"static_df has {counts[bad][0]} rows for series {schema.name_of(int(bad.argmax()))}. It "
                f"needs exactly one, unless the series' own frame has the columns {added}."
            )
        rows = np.repeat(np.argsort(series)[: len(self)], self.history.lengths)
        columns = in_backend_of(take_rows(static.select(added), rows), self.frame)
        return replace(self, frame=self.frame.with_columns(columns[name] for name in added))

    def with_values(self, history: History) -> Panel:
        """These series with other values, on any dates. Covariates come from the nearest row."""
        series, dates = history.coordinates()
        frame = self.rows_at(series, dates - self.history.first[series], self.covariates)
        frame = with_arrays(frame, {self.names.target: history.values}).select(
            name for name in self.frame.columns if name != self.names.cutoff
        )
        starts = self.times(np.arange(len(self)), history.first - self.history.first)
        return Panel(frame, self.schema, history, starts)


def in_backend_of(frame: Frame, like: Frame) -> Frame:
    """The frame as pandas or polars, whichever `like` is."""
    if frame.implementation is like.implementation:
        return frame
    native = frame.to_pandas() if like.implementation.is_pandas() else frame.to_polars()
    return nw.from_native(native, eager_only=True)


def take_rows(frame: Frame, rows: Array) -> Frame:
    """A copy of these rows. A pandas frame gets a fresh index."""
    return nw.maybe_reset_index(frame[rows])
