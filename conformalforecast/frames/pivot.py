"""From the rows of a forecast frame to a table of `Forecasts`, and back."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from conformalforecast.core.arrays import Array, grown, offsets_of, run_starts
from conformalforecast.core.checks import MAX_HORIZON, check_size
from conformalforecast.core.errors import UnsupportedCapability
from conformalforecast.core.forecasts import BAND, BLANK_LABEL, UNKNOWN_LABEL, Forecasts, midpoint
from conformalforecast.core.history import NEVER, History, date_range
from conformalforecast.frames.columns import compact, require_columns
from conformalforecast.frames.covariates import read_covariates, require_covariates
from conformalforecast.frames.groups import read_groups, static_groups, with_static_groups
from conformalforecast.frames.naming import model_quantile_column
from conformalforecast.frames.rows import Rows
from conformalforecast.frames.schema import Schema
from conformalforecast.frames.strays import usual_horizon


@dataclass(frozen=True)
class Pivot:
    """The cell of each row, in a table that is sorted by series and origin."""

    series: Array
    origin: Array
    horizon: int
    cells: Array | slice
    usual: int
    """The horizon without the steps that only a clock change adds."""

    @classmethod
    def of(cls, rows: Rows, origins: Array, horizon: int | None = None) -> Pivot:
        """Steps come from the dates, so a missing row leaves a hole and moves nothing."""
        cells = rows.dates - origins
        longest = int(cells.max())
        limit = horizon + rows.grid.overrun(horizon) if horizon else MAX_HORIZON
        if cells.min() < 1 or longest > limit:
            rows.refuse(
                cells < 1,
                "a date that is not after its cutoff",
                "A cutoff must lie before the first date that is forecast, so set it to the last whole "
                "period that the model saw. Or check `freq`.",
            )
            rows.refuse(
                cells > limit,
                f"a forecast more than {horizon or limit:,} steps ahead",
                "Check the dates and `freq`, calibrate on a horizon that long, or add a cutoff column "
                "if the frame holds several origins.",
            )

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
        counts = np.diff(starts, append=len(cells)) if in_runs else 1
        usual = horizon or longest
        if horizon is None and len(distinct) * longest > len(cells):
            usual = usual_horizon(rows, cells, np.repeat(codes, counts))
        horizon = max(usual, longest)
        size = len(distinct) * horizon
        check_size(size, f"{len(distinct):,} origins of {horizon:,} steps")
        codes = codes * horizon - 1
        cells += np.repeat(codes, counts) if in_runs else codes

        series = np.searchsorted(offsets, distinct, side="right") - 1
        origin = distinct - (offsets[:-1] - first)[series]
        if len(cells) == size and (cells[1:] > cells[:-1]).all():
            return cls(series, origin, horizon, slice(None), usual)
        rows.refuse_duplicates(cells, size)
        return cls(series, origin, horizon, cells, usual)

    @property
    def repeated_series(self) -> Array:
        """Those that have several origins, once for each further one."""
        return self.series[1:][np.diff(self.series) == 0]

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


def find_origins(rows: Rows, last_known: Array, horizon: int) -> Array:
    """The origin of each row. A frame with no cutoff column has one for each series."""
    if rows.origins is not None:
        return rows.origins
    last_known = grown(last_known, len(rows.schema.ids), -NEVER)
    first, last = date_range(rows.series, rows.dates, len(last_known))
    is_whole = last - first + 1 >= horizon - rows.grid.overrun(horizon)
    # A short forecast may have lost its first rows or its last. The last actual can settle which.
    lost_first = (first > last_known) & (last == last_known + horizon)
    origins = np.where(lost_first, last_known, first - 1)
    is_certain = is_whole | (origins == last_known)
    if not is_certain[rows.series].all():
        rows.refuse(
            ~np.isin(origins, origins[is_certain])[rows.series],
            "forecasts whose origin is ambiguous",
            f"They have fewer than {horizon} steps, and do not start straight after the last known "
            f"actual. Add a {rows.schema.names.cutoff!r} column with the last date that the model saw.",
        )
    return origins[rows.series]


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
    centre = model if model in present else schema.own_quantiles(present).get(0.5)
    if centre is not None or quantiles is None:
        point = pivot.spread(rows.finite(model if centre is None else centre))
    else:
        point = midpoint(quantiles)

    columns = {}
    for name in inputs.columns:
        values = rows.finite(f"{model}-{name}" if f"{model}-{name}" in present else name)
        absent = np.isnan(values) & ~np.isnan(pivot.gather(point))
        rows.refuse(absent, f"no {name!r}", "Every forecast needs one.")
        columns[name] = pivot.spread(values)
    own = schema.own_quantiles(present) if schema.band else {}
    if own.keys() & schema.band_levels:
        absent = np.full_like(point, np.nan)
        band = [
            pivot.spread(rows.finite(own[q])) if q in own else absent for q in schema.band_levels
        ]
        columns[BAND] = np.stack(band, axis=-1)
    require_covariates(schema, rows)
    for name, values in read_covariates(schema, rows).items():
        columns[name] = pivot.spread(values, np.nan if values.dtype.kind == "f" else UNKNOWN_LABEL)

    group = None
    if inputs.by is not None:
        group, schema = _read_groups(schema, inputs.by, rows, pivot, history)
    return Forecasts(pivot.series, pivot.origin, point, None, quantiles, group, columns), schema


def _read_quantiles(schema: Schema, rows: Rows, pivot: Pivot) -> Array:
    found, wanted = schema.own_quantiles(rows.frame.columns), schema.inputs.quantiles
    if lacking := [q for q in wanted if q not in found]:
        missing = [
            schema.quantile_cols.get(q, model_quantile_column(schema.model, q)) for q in lacking
        ]
        raise UnsupportedCapability(
            f"{rows.name} lacks the quantile columns {missing}; it has {list(found.values())}. "
            "Forecast with those levels, name the columns with `quantile_cols`, or use SplitConformal or "
            "AutoConformal."
        )
    return np.stack([pivot.spread(rows.finite(found[q])) for q in wanted], axis=-1)


def _read_groups(
    schema: Schema, by: str, rows: Rows, pivot: Pivot, history: Rows | None
) -> tuple[Array, Schema]:
    """From the frame, else from the history, else from what each series had before."""
    source = next((r for r in (rows, history) if r and by in r.frame.columns), None)
    if source is None and schema.static_groups is None:
        require_columns(rows.frame, rows.name, [by])
    if source is not None:
        is_first = schema.groups is None
        codes, schema = read_groups(schema, source.frame[by])
        if is_first or schema.static_groups is not None:
            schema = with_static_groups(schema, source.series, codes, is_first)
        if source is rows:
            return pivot.spread(codes, BLANK_LABEL), schema
        if schema.static_groups is None:
            dated = History.scatter(source.series, source.dates, codes.astype(float))
            table = dated.window(pivot.series, pivot.origin + 1, pivot.horizon)
            advice = "It varies over time, so add that column to the frame."
            rows.refuse(np.isnan(pivot.gather(table)), f"no {by!r}", advice)
            return np.nan_to_num(table, nan=BLANK_LABEL).astype(np.int64), schema
    return static_groups(schema, pivot.series, pivot.horizon), schema
