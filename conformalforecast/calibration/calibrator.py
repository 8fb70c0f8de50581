"""The fitted object that every method returns."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.calibration import monitoring, reading, storage
from conformalforecast.calibration.engines.base import Issued
from conformalforecast.calibration.options import Options
from conformalforecast.calibration.pipeline import Pipeline, first_origins
from conformalforecast.core.alignment import locate
from conformalforecast.core.arrays import Array, check_between, grown
from conformalforecast.core.errors import (
    InsufficientCalibrationSamples,
    InvalidInput,
    OverlapWarning,
    UnreadableFile,
    UnsupportedOperation,
)
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import NEVER, History, Past
from conformalforecast.core.ranks import scores_needed
from conformalforecast.core.records import Saved
from conformalforecast.frames import names
from conformalforecast.frames.columns import Frame, with_arrays
from conformalforecast.frames.keys import Rows
from conformalforecast.frames.layout import Layout
from conformalforecast.frames.pivot import Pivot, implied_origins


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

    def interval_tables(self, forecasts: Forecasts, bounds: Array) -> dict[str, Array]:
        """The (row, step) tables that a frame of intervals gains, by column name."""
        totals = {names.total_column(self.layout.model): forecasts.point}
        return (totals if self.method.cumulative else {}) | self.layout.output_columns(
            self.method.levels, bounds
        )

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

    def _issue(self, layout: Layout, forecasts: Forecasts, past: Past) -> Issued:
        issued = self.pipeline.engine.issue(self.pipeline.prepare(forecasts, past))
        needed = self.pipeline.engine.scorer.needed
        _refuse_unserved(layout, issued.forecasts, issued.bounds[:, :, -1, 0], needed)
        return issued

    def _array_bounds(self, layout: Layout, forecasts: Forecasts, past: Past, series: int) -> Array:
        bounds = self._issue(layout, forecasts, past).bounds.astype(
            forecasts.point.dtype, copy=False
        )
        bounds = bounds.reshape(series, -1, *bounds.shape[1:])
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
        probabilities = np.unique([check_between(q, "A quantile", 0, 1) for q in quantiles])
        pipeline, count = self.pipeline, len(layout.keys.ids)
        past = pipeline.past.merged(history) if len(history) else pipeline.past
        origins = rows.origins
        if origins is None:
            last_known = np.maximum(
                past.actuals.padded(count).last, grown(pipeline.learned_until, count, -NEVER)
            )
            origins = implied_origins(rows, last_known, self.horizon)
        pivot = Pivot.of(rows, origins, self.horizon)
        forecasts = layout.read_cells(rows, pivot, history_rows)
        visible = past
        if (
            len(forecasts) > len(np.unique(pivot.series))
            and layout.keys.names.target in rows.frame.columns
        ):
            # In a holdout with several cutoffs, earlier windows' actuals are the later ones' past.
            holdout = replace(forecasts, actual=pivot.spread(rows.finite(layout.keys.names.target)))
            visible = Past(History.from_actuals(holdout), History.of_errors(holdout)).merged(
                past.actuals, past.errors
            )
        issued = self._issue(layout, forecasts, visible)

        tables = self.interval_tables(issued.forecasts, issued.bounds)
        if len(probabilities):
            values = pipeline.engine.quantiles(issued.forecasts, probabilities)
            needed = scores_needed(min(probabilities[0], 1 - probabilities[-1]))
            _refuse_unserved(
                layout, issued.forecasts, np.minimum(values[..., 0], values[..., -1]), needed
            )
            for position, probability in enumerate(probabilities):
                tables[names.calibrated_quantile_column(layout.model, probability)] = values[
                    ..., position
                ]
        result = with_arrays(shown, {name: pivot.gather(table) for name, table in tables.items()})
        if overlapping := int(pipeline.overlaps(forecasts).sum()):
            warnings.warn(
                f"{overlapping:,} of {len(forecasts):,} forecasts overlap actuals that the calibrator "
                "has already learned from, so their intervals are not out of sample.",
                OverlapWarning,
                stacklevel=3,
            )

        pipeline.record(issued)
        if len(history):
            pipeline.remember(past, first_origins(forecasts))
        self.layout = layout
        return result.to_native()


def _refuse_unserved(layout: Layout, forecasts: Forecasts, values: Array, needed: int) -> None:
    unserved = np.isnan(values)
    if unserved.any() and (unserved := unserved & forecasts.is_forecast).any():
        row, step = np.argwhere(unserved)[0]
        raise InsufficientCalibrationSamples(
            f"Series {layout.keys.ids.name(forecasts.series[row])} has too few calibration scores at "
            f"step {step + 1}: {needed} are needed. Use more windows, or pooling='auto' with more series."
        )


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
