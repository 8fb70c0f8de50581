"""Giving each row of a frame its series and date. A frame is validated here, once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.history import NO_HISTORY, History, date_range
from conformalforecast.frames.columns import Frame, factorize, with_arrays
from conformalforecast.frames.dating import (
    Calibrated,
    choose_grid,
    closures_for_forecasts,
    on_dates,
    on_slots,
)
from conformalforecast.frames.rows import Rows
from conformalforecast.frames.schema import Schema
from conformalforecast.frames.shape import Shape, open_frame
from conformalforecast.frames.strays import refuse_padded_ids, refuse_sparse, refuse_strays
from conformalforecast.frames.time import Times, check_kind, kind_of


def read_forecast_rows(
    schema: Schema,
    native: Any,
    name: str,
    *,
    history: Any = None,
    required: Sequence[str] = (),
    freq: Any = None,
    calibrated: Calibrated | None = None,
) -> tuple[Rows, Rows | None]:
    """A frame of forecasts, and any `history` that goes with it. Both have the same schema.

    Where actuals are `required` and the frame has none, it gets those of the history.
    """
    target = schema.names.target
    own = [column for column in required if column != target or history is None]
    rows, past = read_keys(schema, native, name, own, cutoffs=True), None
    if history is not None:
        past = read_keys(rows.schema, history, "history", [target])
    grid = schema.grid or choose_grid(rows, freq, past)
    rows = _all_dated(rows, replace((past or rows).schema, grid=grid), calibrated)
    if past is None:
        return rows, None
    past = _dated_actuals(replace(past, schema=rows.schema))
    rows = replace(rows, schema=past.schema)
    if target in required and target not in rows.frame.columns:
        rows = _with_actuals_of(past, rows)
    return rows, past


def read_series(
    schema: Schema, native: Any, name: str, required: Sequence[str], freq: Any = None
) -> Rows:
    """A frame that a forecaster works on. Every row counts, so its closed dates are opened."""
    rows = read_keys(schema, native, name, required)
    grid = schema.grid or choose_grid(rows, freq)
    return _all_dated(rows, replace(rows.schema, grid=grid), None)


def read_history(schema: Schema, native: Any, name: str, required: Sequence[str]) -> Rows:
    """A frame of values by id and date, on the schema's grid."""
    return _dated_actuals(read_keys(schema, native, name, required))


def history_of(rows: Rows) -> History:
    """The actuals of rows that do not repeat. An absent row is a missing value."""
    first, last = date_range(rows.series, rows.dates, len(rows.schema.ids))
    refuse_sparse(rows, first, last, len(rows.series))
    history = History.blank(first, last, born=first)
    cells = history.positions(rows.series, rows.dates)
    rows.refuse_duplicates(cells, len(history.values))
    history.values[cells] = rows.finite(rows.schema.names.target)
    return history


def read_actuals(
    schema: Schema, native: Any, name: str, known: Array
) -> tuple[Rows | None, History]:
    """A frame of any actuals, possibly none. A row may repeat, but not with another value.

    `known` holds a date that each series has had.
    """
    frame, shape = open_frame(schema, native, name, [schema.names.target])
    if frame.is_empty():
        return None, NO_HISTORY
    rows = _dated_actuals(_keyed(schema, frame, shape, name, cutoffs=False), known)
    values = rows.finite(schema.names.target)
    is_known = ~np.isnan(values)
    spans = date_range(rows.series[is_known], rows.dates[is_known], len(rows.schema.ids))
    refuse_sparse(rows, *spans, int(is_known.sum()))
    history = History.scatter(rows.series, rows.dates, values)
    differs = history.window(rows.series, rows.dates, 1)[:, 0] != values
    problem = "duplicate rows with different values"
    rows.refuse(differs & is_known, problem, rows.advice_on_duplicates())
    return rows, history.padded(len(rows.schema.ids))


def read_keys(
    schema: Schema, native: Any, name: str, required: Sequence[str], *, cutoffs: bool = False
) -> Rows:
    """The series and times of a frame's rows. With `cutoffs`, those too if it has them."""
    return _keyed(schema, *open_frame(schema, native, name, required), name, cutoffs=cutoffs)


def _keyed(schema: Schema, frame: Frame, shape: Shape, name: str, *, cutoffs: bool) -> Rows:
    if frame.is_empty():
        raise InvalidInput(f"{name} has no rows.")
    names = schema.names
    codes, distinct = factorize(frame[names.id], is_key=True)
    known, extended = schema.with_ids(distinct, name)
    times, cutoff_times = Times.read(frame[names.time]), None
    if cutoffs and names.cutoff in frame.columns:
        cutoff_times = Times.read(frame[names.cutoff])
        check_kind(cutoff_times.distinct, names.cutoff, kind_of(times.distinct))
    rows = Rows(frame, name, extended, known[codes], times, times.codes, cutoff_times, shape=shape)
    refuse_padded_ids(rows, len(schema.ids))
    return rows


def _with_actuals_of(past: Rows, rows: Rows) -> Rows:
    target = rows.schema.names.target
    actuals = history_of(past).window(rows.series, rows.dates, 1)[:, 0]
    if np.isnan(actuals).all():
        raise InvalidInput(
            f"{rows.name} has no column {target!r}, and history has none of its actuals, such as "
            f"that of {rows.describe(0)}."
        )
    return replace(rows, frame=with_arrays(rows.frame, {target: actuals}))


def _all_dated(rows: Rows, schema: Schema, calibrated: Calibrated | None) -> Rows:
    """On the schema's grid, whose closures give way so that every row has a date."""
    rows = on_slots(replace(rows, schema=schema))
    rows = on_dates(rows, closures_for_forecasts(rows, calibrated))
    refuse_strays(rows)
    return rows


def _dated_actuals(rows: Rows, known: Array | None = None) -> Rows:
    """Without the rows on closed dates, which are never forecast and have no place in a history."""
    rows = on_dates(on_slots(rows), rows.grid.closures)
    if closures := rows.grid.closures:
        slots = rows.grid.slots_of(rows.times)
        rows = rows.where(closures.are_open(slots)[rows.times.codes])
    if len(rows.series):
        refuse_strays(rows, known)
    return rows
