"""The fitted object that every method returns."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.calibration import issuing, monitoring, reading, storage
from conformalforecast.calibration.options import Options
from conformalforecast.calibration.pipeline import Pipeline, first_origins
from conformalforecast.core.alignment import locate
from conformalforecast.core.arrays import Array, check_between
from conformalforecast.core.errors import (
    InvalidInput,
    UnreadableFile,
    UnsupportedOperation,
)
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import NEVER, History, Past
from conformalforecast.core.records import Saved
from conformalforecast.frames.columns import Frame
from conformalforecast.frames.keys import Rows
from conformalforecast.frames.layout import Layout


@dataclass(frozen=True)
class PredictionResult:
    """A forecast on arrays: `point` is (series, 1, step), and `interval` is as from `interval`."""

    point: Array
    interval: Array
    levels: list[float]


@dataclass(repr=False, eq=False)
class Calibrator(Saved):
    """A calibrated method. `forecast`, `conformalize`, `observe` and `update` change it."""

    method: Options
    layout: Layout
    pipeline: Pipeline

    def __post_init__(self) -> None:
        self.forecaster: ForecasterAdapter | None = None

    def __repr__(self) -> str:
        return f"<Calibrator of {self.method!r}: {len(self.layout.keys.ids):,} series, {self.horizon} steps>"

    @property
    def horizon(self) -> int:
        return self.pipeline.horizon

    @property
    def ids(self) -> Array:
        """Every series met so far, in the order of the rows of `interval` and `update`."""
        return self.layout.keys.ids.values.copy()

    @property
    def borrowed_ids(self) -> list[Any]:
        """The series with too few scores of their own at some step, which borrow the pool."""
        return monitoring.borrowed_ids(self.layout, self.pipeline)

    @property
    def borrowed_groups(self) -> list[Any]:
        """The values of `by` that calibration saw too rarely or never, which borrow the pool."""
        return monitoring.borrowed_groups(self.layout, self.pipeline)

    @property
    def details(self) -> dict[str, Any]:
        """What is particular to the method, such as ACI's working `alpha` or a learner's `strategy`."""
        return self.pipeline.engine.details(len(self.layout.keys.ids))

    @property
    def pending(self) -> int:
        """How many issued intervals await their actual."""
        return self.pipeline.ledger.pending

    @property
    def expired(self) -> int:
        """How many issued intervals were dropped without an actual."""
        return self.pipeline.ledger.expired

    def interval(self, predictions: ArrayLike, **columns: ArrayLike) -> Array:
        """(series, window, step, 2) bounds. With several levels, (series, window, step, level, 2).

        Every window gets the thresholds as they stand now.
        """
        layout = self.layout.copy()
        forecasts, _ = reading.read_arrays(layout, predictions, None, columns, self.horizon)
        return self._array_bounds(
            layout, self._from_now(forecasts), self.pipeline.past, len(layout.keys.ids)
        )

    def update(self, prediction: ArrayLike, truth: ArrayLike, **columns: ArrayLike) -> None:
        """Adapt to (series, window, step) outcomes, window by window. NaN changes nothing.

        Each window is judged against the interval that `interval` gives just before it. Where
        actuals come with a delay, `conformalize` and `observe` keep track of what was issued.
        """
        if not self.method.IS_ONLINE:
            raise UnsupportedOperation(
                f"{type(self.method).__name__} is calibrated once and has no `update`. Calibrate "
                "again, or use an online method."
            )
        layout = self.layout.copy()
        forecasts, _ = reading.read_arrays(layout, prediction, truth, columns, self.horizon)
        self.pipeline.engine.scorer.score.unit(forecasts)  # Refuses a bad scale before any change.
        windows = len(forecasts) // len(layout.keys.ids)
        for window in range(windows):
            self.pipeline.update(self._from_now(forecasts.take(slice(window, None, windows))))
        self.layout = layout

    def predict(self, history: ArrayLike, **columns: ArrayLike) -> PredictionResult:
        """Forecast from a (series, time) array whose rows follow `forecaster.ids`."""
        forecaster, layout = self.require_forecaster(), self.layout.copy()
        matrix = forecaster.read_history(history)
        codes = reading.series_codes(layout, forecaster, len(matrix))
        origins = locate(forecaster.known_past(self.pipeline.past.actuals), matrix)
        prediction = forecaster.forecast_array(matrix, reading.wanted_quantiles(layout, forecaster))
        forecasts = reading.from_prediction(layout, prediction, codes, origins[:, None], columns)
        past = replace(
            self.pipeline.past, actuals=History.from_matrix(matrix, origins).recoded(codes)
        )
        point = forecasts.totals().point if self.method.cumulative else forecasts.point
        bounds = self._array_bounds(layout, forecasts, past, len(matrix))
        return PredictionResult(point[:, None], bounds, self.method.levels)

    def forecast(self, df: Any = None, X_df: Any = None, *, quantiles: Sequence[float] = ()) -> Any:
        """Forecast with intervals, as a long frame, and remember what was issued.

        Args:
            df: The history to forecast from; by default the forecaster's `train_df`. It may be
                newer, shorter, a subset of the series or hold new ones.
            X_df: Future covariates, by id and date.
            quantiles: Probabilities for calibrated quantile columns, such as `{model}-q-10`.
        """
        forecaster, layout = self.require_forecaster(), self.layout.copy()
        panel, raw = forecaster.forecast_panel(
            df, X_df, reading.wanted_quantiles(layout, forecaster)
        )
        rows = self.read_forecasts(layout, raw, "The forecast")
        codes, _ = layout.keys.ids.encode(panel.keys.ids.values, layout.keys.names.id)
        shown = rows.frame.select(layout.keys.names.id, layout.keys.names.time, layout.model)
        return self._conformalize(
            layout, rows, shown, None, panel.history.recoded(codes), quantiles
        )

    def conformalize(
        self, forecast_df: Any, *, history: Any = None, quantiles: Sequence[float] = ()
    ) -> Any:
        """The same rows with interval columns, and remember what was issued.

        Args:
            forecast_df: Ids, dates and the forecast column. Without a cutoff column, it holds one
                forecast a series.
            history: Ids, dates and actuals, for new series or where `observe` is not used.
            quantiles: As for `forecast`.
        """
        layout = self.layout.copy()
        rows = self.read_forecasts(layout, forecast_df, "forecast_df")
        history_rows, known = reading.read_history(layout, history)
        return self._conformalize(layout, rows, rows.frame, history_rows, known, quantiles)

    def observe(self, actuals_df: Any) -> None:
        """Judge actuals against the intervals issued for them, and adapt if the method is online.

        Any ids and dates may come, in any order. A repeated actual counts once, a changed one
        replaces the first, and NaN changes nothing.
        """
        layout = self._dated_layout(self.layout.copy())
        arrived = layout.keys.read_actuals(actuals_df, "actuals_df")
        if len(arrived.values):
            self.pipeline.observe(arrived)
            self.layout = layout

    def coverage(self, by: Literal["series", "step"] | None = None) -> Any:
        """A frame of the running coverage of issued intervals: `level`, `n`, `misses`, `coverage`."""
        return monitoring.coverage(self.method.levels, self.layout, self.pipeline, by)

    def drifted(self, p_value: float = 0.001) -> Any:
        """A frame of the series whose coverage is off the level, lately or since calibration.

        Args:
            p_value: How unlikely a series' misses must be under the level, by a binomial test.
        """
        threshold = check_between(p_value, "p_value", 0, 1)
        return monitoring.drifted(self.method.levels, self.layout, self.pipeline, threshold)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state, but not the forecaster, to one file. See `load`."""
        storage.write(self, path)

    def using(self, forecaster: ForecasterAdapter | None) -> Calibrator:
        """Attach the forecaster that `forecast` and `predict` call, and return this calibrator."""
        if forecaster is not None:
            self.method.check_forecaster(forecaster)
            expected, given = (
                (self.layout.model, self.horizon),
                (forecaster.model_name, forecaster.horizon),
            )
            if given != expected:
                raise InvalidInput(
                    f"Calibrated for (model, horizon) {expected}; the forecaster has {given}."
                )
        self.forecaster = forecaster
        return self

    def require_forecaster(self) -> ForecasterAdapter:
        if self.forecaster is None:
            raise UnsupportedOperation(
                "This calibrator has no forecaster. Pass one to `load`, or give your own forecasts "
                "to `conformalize` or `interval`."
            )
        return self.forecaster

    def added_columns(self, quantiles: Sequence[float] = ()) -> list[str]:
        """The names of the columns that `conformalize` adds."""
        return issuing.added_columns(self.method, self.layout.model, quantiles)

    def _dated_layout(self, layout: Layout) -> Layout:
        if layout.keys.grid is None:
            raise UnsupportedOperation(
                "This calibrator was fitted on arrays, so it knows no ids or dates. Use `interval` "
                "and `update`, or calibrate with `calibrate_frame` or `calibrate_cv`."
            )
        return layout

    def read_forecasts(self, layout: Layout, native: Any, name: str) -> Rows:
        return self._dated_layout(layout).keys.read(native, name, [], cutoffs=True)

    def _from_now(self, forecasts: Forecasts) -> Forecasts:
        last = self.pipeline.past.actuals.padded(len(self.layout.keys.ids)).last
        return replace(forecasts, origin=np.where(last == -NEVER, 0, last)[forecasts.series])

    def _array_bounds(self, layout: Layout, forecasts: Forecasts, past: Past, series: int) -> Array:
        bounds = issuing.issue(self.pipeline, layout, forecasts, past).bounds
        bounds = bounds.astype(forecasts.point.dtype, copy=False).reshape(
            series, -1, *bounds.shape[1:]
        )
        return bounds if len(self.method.levels) > 1 else bounds[..., 0, :]

    def _conformalize(
        self,
        layout: Layout,
        rows: Rows,
        shown: Frame,
        history_rows: Rows | None,
        history: History,
        quantiles: Sequence[float],
    ) -> Any:
        pipeline, probabilities = self.pipeline, issuing.read_probabilities(quantiles)
        past = pipeline.past.merged(history) if len(history) else pipeline.past
        forecasts, pivot, seen = issuing.read_forecasts(pipeline, layout, rows, history_rows, past)
        issued = issuing.issue(pipeline, layout, forecasts, seen)
        values = issuing.quantiles_of(pipeline, layout, forecasts, seen, probabilities)
        result = issuing.with_intervals(shown, pivot, self.added_columns(quantiles), issued, values)
        issuing.warn_of_overlap(pipeline, forecasts)

        # Nothing has changed up to here, and nothing below can fail.
        pipeline.record(issued)
        if len(history):
            pipeline.remember(past, first_origins(forecasts))
        self.layout = layout
        return result.to_native()


def load(path: str | os.PathLike[str], forecaster: ForecasterAdapter | None = None) -> Calibrator:
    """Read a file written by `Calibrator.save`. No code in it is run.

    Args:
        path: The file.
        forecaster: The adapter for `forecast` and `predict`. Files never hold the model.
    """
    calibrator = storage.read(path)
    if not isinstance(calibrator, Calibrator):
        raise UnreadableFile(f"{path} does not hold a calibrator.")
    return calibrator.using(forecaster)
