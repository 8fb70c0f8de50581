"""From the rows of a forecast frame to a table of `Forecasts`, and back."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from conformalforecast.core.arrays import Array, Arrays, grown, offsets_of, run_starts, take_or
from conformalforecast.core.checks import MAX_HORIZON, check_size
from conformalforecast.core.errors import InvalidInput, UnsupportedCapability
from conformalforecast.core.forecasts import BAND, COVARIATE, Forecasts, midpoint
from conformalforecast.core.history import NEVER, History, date_range
from conformalforecast.core.pooling import MAX_GROUPS
from conformalforecast.frames.columns import Column, compact, factorize, is_numeric, require_columns
from conformalforecast.frames.reader import Rows
from conformalforecast.frames.schema import Schema, encode, model_quantile_column, quantile_columns

NO_GROUP = 0
"""The code of a null in a column of labels. The labels themselves are coded from 1."""


@dataclass(frozen=True)
class Pivot:
    """The cell of each row, in a table that is sorted by series and origin."""

    series: Array
    origin: Array
    horizon: int
    cells: Array | slice

    @classmethod
    def of(cls, rows: Rows, origins: Array, horizon: int | None = None) -> Pivot:
        """Steps come from the dates, so a missing row leaves a hole and moves nothing."""
        cells = rows.dates - origins
        longest, limit = int(cells.max()), horizon or MAX_HORIZON
        if cells.min() < 1 or longest > limit:
            rows.refuse(
                cells < 1, "a date that is not after its cutoff", "Check the dates and `freq`."
            )
            rows.refuse(
                cells > limit,
                f"a forecast more than {limit:,} steps ahead",
                "Calibrate on a horizon that long, add a cutoff column if the frame holds several "
                "origins, or check `freq`.",
            )
        horizon = horizon or longest

        # Origins count from each series' first, so that series of any era make dense keys.
        starts = run_starts(rows.series, origins)
        in_runs = 2 * len(starts) < len(cells)
        series, origins = (
            (rows.series[starts], origins[starts]) if in_runs else (rows.series, origins)
        )
        first, last = date_range(series, origins, len(rows.schema.ids))
        spans = np.maximum(last - first + 1, 0)
        if spans.sum(dtype=float) > NEVER:
            check_size(NEVER, "The range of cutoffs")
        offsets = offsets_of(spans)
        codes, distinct = compact((offsets[:-1] - first)[series] + origins)
        size = len(distinct) * horizon
        check_size(size, f"{len(distinct):,} origins of {horizon:,} steps")
        codes = codes * horizon - 1
        cells += np.repeat(codes, np.diff(starts, append=len(cells))) if in_runs else codes

        series = np.searchsorted(offsets, distinct, side="right") - 1
        origin = distinct - (offsets[:-1] - first)[series]
        if len(cells) == size and (cells[1:] > cells[:-1]).all():
            return cls(series, origin, horizon, slice(None))
        rows.refuse_duplicates(cells, size)
        return cls(series, origin, horizon, cells)

    def spread(self, values: Array, fill: float = np.nan) -> Array:
        """One value for each row, as an (origin, step) table of its own memory."""
        table = np.empty(len(self.series) * self.horizon, dtype=values.dtype)
        if len(values) < len(table):
            table.fill(fill)
        table[self.cells] = values
        return table.reshape(-1, self.horizon)

    def gather(self, table: Array) -> Array:
        """An (origin, step) table as one value for each row."""
        return table.flatten()[self.cells]


def implied_origins(rows: Rows, last_known: Array, horizon: int) -> Array:
    """The origin of each row of a frame that has no cutoff column, and so one origin a series."""
    last_known = grown(last_known, len(rows.schema.ids), -NEVER)
    first, last = date_range(rows.series, rows.dates, len(last_known))
    # A short forecast that starts soon after the last actual, though not straight after, may be
    # a later forecast or one whose first rows were dropped. Its last step can settle which.
    in_reach = (first > last_known + 1) & (last <= last_known + horizon)
    rows.refuse(
        (in_reach & (last < last_known + horizon))[rows.series],
        "forecasts whose origin is ambiguous",
        "They do not start straight after the last known actual, so add a cutoff column.",
    )
    return np.where(in_reach, last_known, first - 1)[rows.series]


def read_backtest(
    schema: Schema, rows: Rows, history: Rows | None = None, horizon: int | None = None
) -> tuple[Forecasts, Pivot, Schema]:
    """The forecasts and actuals in a frame that has cutoffs."""
    require_columns(rows.frame, rows.name, [schema.names.cutoff])
    assert rows.origins is not None
    pivot = Pivot.of(rows, rows.origins, horizon)
    forecasts, schema = read_forecasts(schema, rows, pivot, history)
    return replace(forecasts, actual=pivot.spread(rows.finite(schema.names.target))), pivot, schema


def read_forecasts(
    schema: Schema, rows: Rows, pivot: Pivot, history: Rows | None
) -> tuple[Forecasts, Schema]:
    """The forecasts in a frame. `history` can supply a `by` column that the frame lacks."""
    model, inputs, present = schema.model, schema.inputs, rows.frame.columns
    quantiles = _read_quantiles(schema, rows, pivot) if inputs.quantiles else None
    points = [name for name in (model, f"{model}-median") if name in present]
    if points or quantiles is None:
        point = pivot.spread(rows.finite(points[0] if points else model))
    else:
        point = midpoint(quantiles)

    columns = {}
    for name in inputs.columns:
        values = rows.finite(f"{model}-{name}" if f"{model}-{name}" in present else name)
        absent = np.isnan(values) & ~np.isnan(pivot.gather(point))
        rows.refuse(absent, f"no {name!r}", "Every forecast needs one.")
        columns[name] = pivot.spread(values)
    if set(schema.band) & set(present):
        absent = np.full_like(point, np.nan)
        band = [
            pivot.spread(rows.finite(name)) if name in present else absent for name in schema.band
        ]
        columns[BAND] = np.stack(band, axis=-1)
    covariates, schema = read_covariates(schema, rows)
    for name, values in covariates.items():
        columns[name] = pivot.spread(values, np.nan if values.dtype.kind == "f" else NO_GROUP)

    group = None
    if inputs.by is not None:
        group, schema = _read_groups(schema, inputs.by, rows, pivot, history)
    return Forecasts(pivot.series, pivot.origin, point, None, quantiles, group, columns), schema


def read_covariates(schema: Schema, rows: Rows) -> tuple[Arrays, Schema]:
    """Those that the frame has, as numbers or as the whole-number codes of labels."""
    found = {}
    for name in schema.inputs.covariates or ():
        if name not in rows.frame.columns:
            continue
        if is_numeric(rows.frame[name]) and name not in schema.categories:
            found[COVARIATE + name] = rows.finite(name)
        else:
            found[COVARIATE + name], schema = read_labels(schema, rows.frame[name])
    return found, schema


def _read_quantiles(schema: Schema, rows: Rows, pivot: Pivot) -> Array:
    found, wanted = quantile_columns(rows.frame.columns, schema.model), schema.inputs.quantiles
    if missing := [model_quantile_column(schema.model, q) for q in wanted if q not in found]:
        raise UnsupportedCapability(
            f"{rows.name} lacks the quantile columns {missing}; it has {list(found.values())}. "
            "Forecast with those levels, or use SplitConformal or AutoConformal."
        )
    return np.stack([pivot.spread(rows.finite(found[q])) for q in wanted], axis=-1)


def read_labels(schema: Schema, column: Column) -> tuple[Array, Schema]:
    """The code of each row of a column of labels, and the schema that knows them all."""
    codes, distinct = factorize(column)
    known, labels = encode(schema.categories.get(column.name, np.empty(0)), distinct, column.name)
    if column.name == schema.inputs.by and len(labels) >= MAX_GROUPS:
        raise InvalidInput(f"by={column.name!r} has over {MAX_GROUPS:,} values. Bin it first.")
    schema = replace(schema, categories={**schema.categories, column.name: labels})
    return np.append(known + 1, NO_GROUP)[codes], schema


def static_groups(schema: Schema, series: Array, horizon: int) -> Array:
    """(row, step) groups, where each series has only ever had one."""
    assert schema.static_groups is not None
    groups = take_or(schema.static_groups, series, NO_GROUP)
    return np.repeat(groups[:, None], horizon, axis=1)


def _read_groups(
    schema: Schema, by: str, rows: Rows, pivot: Pivot, history: Rows | None
) -> tuple[Array, Schema]:
    """From the frame, else from the history, else from what each series had before."""
    source = next((r for r in (rows, history) if r and by in r.frame.columns), None)
    if source is None and schema.static_groups is None:
        require_columns(rows.frame, rows.name, [by])
    if source is not None:
        is_first = by not in schema.categories
        codes, schema = read_labels(schema, source.frame[by])
        if is_first or schema.static_groups is not None:
            schema = _with_static_groups(schema, source.series, codes, is_first)
        if source is rows:
            return pivot.spread(codes, NO_GROUP), schema
        if schema.static_groups is None:
            dated = History.scatter(source.series, source.dates, codes.astype(float))
            table = dated.window(pivot.series, pivot.origin + 1, pivot.horizon)
            advice = "It varies over time, so add that column to the frame."
            rows.refuse(np.isnan(pivot.gather(table)), f"no {by!r}", advice)
            return np.nan_to_num(table, nan=NO_GROUP).astype(np.int64), schema
    return static_groups(schema, pivot.series, pivot.horizon), schema


def _with_static_groups(schema: Schema, series: Array, codes: Array, is_first: bool) -> Schema:
    before = np.empty(0, dtype=np.int64) if schema.static_groups is None else schema.static_groups
    groups = grown(before, len(schema.ids), NO_GROUP).copy()
    groups[series] = codes
    # One value everywhere shows nothing: a promotion may simply not have happened yet.
    is_static = (groups[series] == codes).all() and not (is_first and (codes == codes[0]).all())
    return replace(schema, static_groups=groups if is_static else None)
