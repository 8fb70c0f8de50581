"""Reading a frame of forecasts for a calibrator, with all that is known at their origins."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.calibration.arrays import wanted_quantiles
from conformalforecast.calibration.ledger import Ledger
from conformalforecast.core.arrays import Array, Arrays
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import History, Past, later_of
from conformalforecast.frames.columns import Frame, numbers, with_arrays
from conformalforecast.frames.past import past_of_panel, read_past
from conformalforecast.frames.pivot import Pivot, implied_origins, read_forecasts
from conformalforecast.frames.reader import Rows, read_rows
from conformalforecast.frames.schema import Schema, interval_columns


@dataclass(frozen=True)
class Reading:
    """It changes nothing: a calibrator adopts the schema and the past once its call has succeeded."""

    schema: Schema
    forecasts: Forecasts
    pivot: Pivot
    shown: Frame
    """The columns that a result starts with."""
    past: Past | None
    """The calibrator's with what the call brought, or None if it brought nothing."""
    seen: Past
    """With the actuals of the frame's own earlier windows too, which are not to be kept."""

    @classmethod
    def of_frame(
        cls, schema: Schema, past: Past, ledger: Ledger, forecast_df: Any, history: Any
    ) -> Reading:
        rows = read_rows(schema, forecast_df, "forecast_df", cutoffs=True)
        schema, history_rows, brought = read_past(rows.schema, history)
        return cls._of(schema, past, ledger, rows, history_rows, brought)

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
        panel, raw = forecaster._forecast_panel(df, X_df, wanted_quantiles(schema, forecaster))
        rows = read_rows(schema, raw, "The forecast", cutoffs=True)
        schema, brought = past_of_panel(rows.schema, panel)
        shown = rows.frame.select(schema.names.id, schema.names.time, schema.model)
        return replace(cls._of(schema, past, ledger, rows, None, brought), shown=shown)

    @classmethod
    def _of(
        cls,
        schema: Schema,
        past: Past,
        ledger: Ledger,
        rows: Rows,
        history_rows: Rows | None,
        brought: Past,
    ) -> Reading:
        origins = rows.origins
        if origins is None:
            last_known = later_of(past.actuals.last, brought.actuals.last, ledger.learned_until)
            origins = implied_origins(rows, last_known, ledger.horizon)
        pivot = Pivot.of(rows, origins, ledger.horizon)
        forecasts, schema = read_forecasts(schema, rows, pivot, history_rows)
        # The covariates of these steps are the past of later forecasts.
        brought = Past.of_covariates(forecasts).merged(brought)
        past = seen = past.merged(brought)
        if schema.names.target in rows.frame.columns and (np.diff(pivot.series) == 0).any():
            # In a holdout with several cutoffs, earlier windows' actuals are the later ones' past.
            holdout = replace(forecasts, actual=pivot.spread(rows.finite(schema.names.target)))
            seen = Past(History.from_actuals(holdout), History.of_errors(holdout)).merged(past)
        is_news = len(brought.actuals.values) or brought.covariates
        return cls(schema, forecasts, pivot, rows.frame, past if is_news else None, seen)

    def shows(self, level: float, bounds: Array) -> bool:
        """Whether the frame's columns of this level hold these (row, step, 2) bounds."""
        names = interval_columns(self.shown.columns, self.schema.model).get(level)
        return names is not None and all(
            np.allclose(numbers(self.shown[name]), self.pivot.gather(side), 1e-6, 0, equal_nan=True)
            for name, side in zip(names, np.moveaxis(bounds, -1, 0), strict=True)
        )

    def result(self, tables: Arrays, shown: Frame | None = None) -> Any:
        """The user's kind of frame, with (row, step) tables as further columns."""
        columns = {name: self.pivot.gather(table) for name, table in tables.items()}
        return with_arrays(self.shown if shown is None else shown, columns).to_native()
