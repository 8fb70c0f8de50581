"""Reading a frame of forecasts for a calibrator, with all that is known at their origins."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.calibration.arrays import wanted_quantiles
from conformalforecast.calibration.clock import next_date
from conformalforecast.calibration.ledger import Ledger
from conformalforecast.core.arrays import Array, Arrays
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import History, Past, later_of
from conformalforecast.core.overrun import Overrun
from conformalforecast.frames.columns import Frame, holds, with_arrays
from conformalforecast.frames.dating import Calibrated
from conformalforecast.frames.hierarchy import LEVEL
from conformalforecast.frames.naming import interval_columns
from conformalforecast.frames.past import past_of, past_of_panel
from conformalforecast.frames.past_totals import with_total_actuals
from conformalforecast.frames.pivot import Pivot, find_origins, read_forecasts
from conformalforecast.frames.reader import read_forecast_rows
from conformalforecast.frames.rows import Rows
from conformalforecast.frames.schema import Schema
from conformalforecast.frames.shape import Shape
from conformalforecast.frames.strays import refuse_strays
from conformalforecast.frames.totals import with_forecast_totals


@dataclass(frozen=True)
class Reading:
    """It changes nothing: a calibrator adopts the schema and the past once its call has succeeded."""

    schema: Schema
    forecasts: Forecasts
    overrun: Overrun
    pivot: Pivot
    shown: Frame
    """The columns that a result starts with."""
    shape: Shape
    has_own_rows: bool
    """Whether the rows are the user's, and not a forecaster's."""
    past: Past | None
    """The calibrator's with what the call brought, or None if that changes nothing."""
    seen: Past
    """With the actuals of the frame's own earlier windows too, which are not to be kept."""
    now: int
    """The date that the forecasts move the panel's clock to."""

    @classmethod
    def of_frame(
        cls, schema: Schema, past: Past, ledger: Ledger, forecast_df: Any, history: Any
    ) -> Reading:
        rows, history_rows = read_forecast_rows(
            schema, forecast_df, "forecast_df", history=history, calibrated=calibrated(ledger)
        )
        return cls._of(schema, past, ledger, rows, history_rows, past_of(rows.schema, history_rows))

    @classmethod
    def of_forecaster(
        cls,
        schema: Schema,
        past: Past,
        ledger: Ledger,
        forecaster: ForecasterAdapter,
        df: Any,
        X_df: Any,
    ) -> Reading:
        quantiles = wanted_quantiles(schema, forecaster)
        panel, raw = forecaster._forecast_panel(df, X_df, quantiles, schema.columns_given)
        rows, _ = read_forecast_rows(
            schema, raw.to_native(), "The forecast", calibrated=calibrated(ledger)
        )
        extended, brought = past_of_panel(rows.schema, panel)
        reading = cls._of(schema, past, ledger, replace(rows, schema=extended), None, brought)
        level = [] if schema.hierarchy is None else [LEVEL]
        shown = reading.shown.select(schema.names.id, schema.names.time, *level, schema.model)
        return replace(reading, shown=shown, shape=panel.shape, has_own_rows=False)

    @classmethod
    def _of(
        cls,
        before: Schema,
        stored: Past,
        ledger: Ledger,
        rows: Rows,
        history_rows: Rows | None,
        brought: Past,
    ) -> Reading:
        past = on_grid_of(rows, stored, before)
        last_known = later_of(past.actuals.last, brought.actuals.last, ledger.learned_until)
        refuse_strays(rows, last_known)
        origins_of = partial(find_origins, last_known=last_known, horizon=ledger.horizon)
        if before.hierarchy is not None:
            rows = with_forecast_totals(rows, origins_of(rows), calibrated(ledger))
            actuals = with_total_actuals(rows.schema, past.actuals, brought.actuals, is_exact=False)
            brought = replace(brought, actuals=actuals)
        origins = origins_of(rows)
        pivot = Pivot.of(rows, origins, ledger.horizon)
        now = next_date(ledger, rows, origins, [past.actuals, brought.actuals], are_actuals=False)
        forecasts, schema = read_forecasts(rows.schema, rows, pivot, history_rows)
        # The covariates of these steps are the past of later forecasts.
        brought = Past.of_covariates(forecasts).merged(brought)
        is_news = len(brought.actuals.values) or brought.covariates or past is not stored
        past = seen = past.merged(brought)
        if schema.names.target in rows.frame.columns and len(pivot.repeated_series):
            # In a holdout with several cutoffs, earlier windows' actuals are the later ones' past.
            holdout = replace(forecasts, actual=pivot.spread(rows.finite(schema.names.target)))
            seen = Past(History.from_actuals(holdout), History.of_errors(holdout)).merged(past)
        folded = Overrun.fold(forecasts, ledger.horizon, ledger.scorer.cumulative)
        kept = past if is_news else None
        return cls(schema, *folded, pivot, rows.frame, rows.shape, True, kept, seen, now)

    def shows(self, level: float, bounds: Array) -> bool:
        """Whether the frame's columns of this level hold these (row, step, 2) bounds."""
        names = interval_columns(self.shown.columns, self.schema.model).get(level)
        if names is None:
            return False
        tables = dict(zip(names, np.moveaxis(bounds, -1, 0), strict=True))
        return all(holds(self.shown[name], values) for name, values in self.columns(tables).items())

    def columns(self, tables: Arrays, values: tuple[str, ...] | None = None) -> Arrays:
        """(row, step) tables as columns of the frame. See `Overrun.unfold` for `values`."""
        whole = self.overrun.unfold(tables, values)
        return {name: self.pivot.gather(table) for name, table in whole.items()}

    def result(self, shown: Frame, columns: Arrays) -> Any:
        """The user's kind and shape of frame."""
        frame = with_arrays(shown, columns)
        return (
            self.shape.of_same_rows(frame) if self.has_own_rows else self.shape.of_new_rows(frame)
        )


def calibrated(ledger: Ledger) -> Calibrated:
    return Calibrated(ledger.horizon, ledger.newest_date)


def on_grid_of(rows: Rows, past: Past, schema: Schema) -> Past:
    """A history that ran ahead has other dates once rows have closed or opened some."""
    assert schema.grid is not None
    old, new = schema.grid.closures, rows.grid.closures
    if old == new:
        return past

    def redated(history: History) -> History:
        series, dates = history.coordinates()
        slots = old.slots(dates)
        values = np.where(new.are_open(slots), history.values, np.nan)
        moved = History.scatter(series, new.dates(slots), values).padded(len(history))
        return replace(moved, born=history.born)

    covariates = {name: redated(history) for name, history in past.covariates.items()}
    return Past(redated(past.actuals), redated(past.errors), covariates)
