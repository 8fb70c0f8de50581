"""A user's series as a checked, sorted frame, for forecasters to work on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from conformalforecast.core.arrays import Array, offsets_of, ranges
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.history import History
from conformalforecast.frames.columns import (
    Frame,
    factorize,
    read_frame,
    require_columns,
    with_arrays,
    without_empty_rows,
)
from conformalforecast.frames.grid import Grid
from conformalforecast.frames.naming import Names
from conformalforecast.frames.reader import history_of, read_history, read_series
from conformalforecast.frames.rows import Rows
from conformalforecast.frames.schema import Schema
from conformalforecast.frames.shape import Shape
from conformalforecast.frames.time import Times, time_column, time_text


@dataclass(frozen=True)
class Panel:
    """The user's rows, sorted by id and date. A series may lack some dates."""

    frame: Frame
    schema: Schema
    shape: Shape
    history: History
    """By date, with NaN where there is no row."""
    has_row: Array
    """For each of the history's values."""

    @classmethod
    def read(cls, native: Any, name: str, names: Names, freq: Any, like: Panel | None) -> Panel:
        schema = Schema(names, like.grid if like else None)
        rows = read_series(schema, native, name, [names.target], freq)
        history = history_of(rows)
        order = np.full(len(history.values), -1)
        order[history.positions(rows.series, rows.dates)] = np.arange(len(rows.series))
        has_row = order >= 0
        order = order[has_row]
        frame, times = take_rows(rows.frame, order), rows.times.distinct[rows.times.codes[order]]
        frame = frame.with_columns(time_column(times, frame[names.time]))
        if not frame[names.target].dtype.is_numeric():
            target = history.values[has_row]
            frame = frame.with_columns(
                nw.new_series(names.target, target, backend=frame.implementation)
            )
        return cls(frame, rows.schema, rows.shape, history, has_row)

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
    def by_row(self) -> History:
        """The actuals as a library sees them: one after another, with positions for dates."""
        values = self.history.values if self.has_row.all() else self.history.values[self.has_row]
        zeros = np.zeros(len(self), dtype=np.int64)
        return History(zeros, self._rows_before[self.history.offsets], values, zeros)

    @cached_property
    def dates(self) -> Array:
        """Of each row."""
        return self.history.coordinates()[1][self.has_row]

    @cached_property
    def row_times(self) -> Times:
        return Times.read(self.frame[self.names.time])

    def static_among(self, columns: Iterable[str]) -> list[str]:
        """The covariates among these that never change within a series."""
        wanted = set(columns)
        return [name for name in self.covariates if name in wanted and self._is_static(name)]

    def rows(self, codes: Array) -> Rows:
        """The frame's rows, with series i numbered `codes[i]`."""
        series = np.repeat(codes, self.by_row.lengths)
        return Rows(self.frame, "The history", self.schema, series, self.row_times, self.dates)

    def rows_until(self, series: Array, dates: Array) -> Array:
        """How many rows each series has up to a date."""
        history = self.history
        cells = history.offsets[series] + (dates - history.first[series] + 1).clip(
            0, history.lengths[series]
        )
        return self._rows_before[cells] - self.by_row.offsets[series]

    def times(self, series: Array, dates: Array) -> Any:
        """The times of some dates, which need not have rows."""
        rows = self._nearest_rows(series, dates)
        times = self.row_times.distinct[self.row_times.codes[rows]]
        away = np.flatnonzero(dates != self.dates[rows])
        if not len(away):
            return times
        moved = self.grid.after(times[away], (dates - self.dates[rows])[away])
        order = np.arange(len(rows))
        order[away] = len(rows) + np.arange(len(away))
        return times.append(moved)[order]

    def dates_at(self, date: int, series: int | None = None) -> Array:
        """How far each series has come by the time that `series`, or any, reaches a date."""
        dates = np.full(len(self), date)
        if np.ptp(self.schema.phases):
            # Weekly series, say, may fall on different days of one week.
            times = self.times(np.arange(len(self)), dates)
            dates -= times > (times.min() if series is None else times[series])
        return dates

    def rows_on(self, series: Array, dates: Array, columns: Sequence[str]) -> Frame:
        """Id, time and `columns` on these dates. Where a series has no row, its nearest repeats."""
        rows = self._nearest_rows(series, dates)
        frame = take_rows(self.frame.select(self.names.id, self.names.time, *columns), rows)
        if (self.dates[rows] == dates).all():
            return frame
        return frame.with_columns(time_column(self.times(series, dates), frame[self.names.time]))

    def with_missing_values(self) -> Panel:
        """With a row of NaN for each absent date, but for the holidays of a working calendar."""
        if self.has_row.all():
            return self
        series, dates = self.history.coordinates()
        has_row = np.isin(dates, self.dates) | (not self.grid.has_days_off)
        frame = self.rows_on(series[has_row], dates[has_row], [])
        frame = with_arrays(frame, {self.names.target: self.history.values[has_row]})
        return replace(self, frame=frame, has_row=has_row)

    def future(
        self,
        horizon: int,
        X_df: Any,
        required: Sequence[str],
        static: Sequence[str],
        wanted: Sequence[str] | None,
    ) -> Frame:
        """The next rows of each series, with static covariates and the `wanted` ones of `X_df`, or all."""
        series = np.repeat(np.arange(len(self)), horizon)
        dates = ranges(self.history.last + 1, np.full(len(self), horizon))
        frame = self.rows_on(series, dates, [name for name in static if name in self.covariates])
        if X_df is None:
            if required:
                raise InvalidInput(f"The model needs future values of {list(required)}. Pass X_df.")
            return frame
        rows = read_history(self.schema, X_df, "X_df", [])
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
        offered = [name for name in rows.frame.columns if name not in self.names.keys]
        added = [name for name in offered if wanted is None or name in wanted]
        given = take_rows(rows.frame.select(self.names.time, *added), used[np.argsort(cells[used])])
        given = in_backend_of(given, frame)
        return frame.with_columns(given[name] for name in added)

    def with_static(self, static_df: Any) -> Panel:
        """With the columns that it lacks from a frame of one row for each id."""
        id_col = self.names.id
        static = read_frame(static_df, "static_df")
        require_columns(static, "static_df", [id_col])
        static = without_empty_rows(static, id_col, static.columns)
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
        rows = np.repeat(np.argsort(series)[: len(self)], self.by_row.lengths)
        columns = in_backend_of(take_rows(static.select(added), rows), self.frame)
        return replace(self, frame=self.frame.with_columns(columns[name] for name in added))

    def with_values(self, history: History) -> Panel:
        """These series with other values, on any dates. Covariates come from the nearest row."""
        frame = self.rows_on(*history.coordinates(), self.covariates)
        frame = with_arrays(frame, {self.names.target: history.values}).select(
            name for name in self.frame.columns if name != self.names.cutoff
        )
        return replace(self, frame=frame, history=history, has_row=np.ones(len(frame), dtype=bool))

    @cached_property
    def _rows_before(self) -> Array:
        """For each of the history's values, and for its end."""
        return offsets_of(self.has_row)

    def _nearest_rows(self, series: Array, dates: Array) -> Array:
        """The last row at or before each date, or else the series' first."""
        return self.by_row.offsets[series] + (self.rows_until(series, dates) - 1).clip(min=0)

    def _is_static(self, name: str) -> bool:
        try:
            codes, _ = factorize(self.frame[name])
        except InvalidInput:  # Lists, say, which no model reads.
            return False
        return bool(
            (codes == np.repeat(codes[self.by_row.offsets[:-1]], self.by_row.lengths)).all()
        )


def in_backend_of(frame: Frame, like: Frame) -> Frame:
    """The frame as pandas or polars, whichever `like` is."""
    if frame.implementation is like.implementation:
        return frame
    native = frame.to_pandas() if like.implementation.is_pandas() else frame.to_polars()
    return nw.from_native(native, eager_only=True)


def take_rows(frame: Frame, rows: Array) -> Frame:
    """A copy of these rows. A pandas frame gets a fresh index."""
    return nw.maybe_reset_index(frame[rows])
