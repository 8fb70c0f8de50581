"""The base class of methods: the ways to calibrate one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.adapters.origins import Windows
from conformalforecast.calibration.arrays import Columns, read_arrays, read_windows
from conformalforecast.calibration.calibrator import Calibrator
from conformalforecast.calibration.fitted import FittedModel
from conformalforecast.calibration.options import Options
from conformalforecast.core.arrays import Array, take_steps
from conformalforecast.core.checks import check_count
from conformalforecast.core.engine import CalibrationJob, Engine
from conformalforecast.core.errors import InvalidInput, UnsupportedCapability
from conformalforecast.core.forecasts import SPREAD, Forecasts
from conformalforecast.core.history import NO_HISTORY, History, Past
from conformalforecast.frames.covariates import with_covariates
from conformalforecast.frames.dating import Calibrated
from conformalforecast.frames.hierarchy import Hierarchy
from conformalforecast.frames.models import Models, QuantileCols, choose_models, find_models
from conformalforecast.frames.naming import Names, model_quantile_column
from conformalforecast.frames.panel import Panel
from conformalforecast.frames.past import past_of, past_of_panel
from conformalforecast.frames.past_totals import for_calibration
from conformalforecast.frames.pivot import read_backtest
from conformalforecast.frames.reader import read_forecast_rows
from conformalforecast.frames.rows import Rows
from conformalforecast.frames.schema import Schema
from conformalforecast.frames.totals import with_backtest_totals
from conformalforecast.methods import assembly
from conformalforecast.methods.season import find_season
from conformalforecast.methods.windows import choose_windows


@dataclass(frozen=True, kw_only=True)
class Method(Options):
    """Immutable configuration. Calibrating it returns a separate `Calibrator`.

    It takes the arguments of `Options`. A subclass is split conformal prediction with its `score`,
    unless it overrides `fit_engine`.

    Examples:
        >>> from conformalforecast import SignedResidual
        >>> @dataclass(frozen=True, kw_only=True)
        ... class Unbiased(Method):
        ...     score: SignedResidual = SignedResidual()
        >>> fitted = Unbiased().fit(np.zeros((1, 19, 1)), np.ones((1, 19, 1)))
        >>> fitted.interval([[[10.0]]]).ravel().tolist()
        [11.0, 11.0]
    """

    TAG = "method"

    def fit_engine(self, job: CalibrationJob) -> Engine:
        """Work out the fitted state. Override it to return an `Engine` of your own.

        Args:
            job: The backtest, its scorer and the histories.

        Returns:
            By default, the conformal order statistics of the scores.

        Examples:
            >>> class LastWindows(Method):
            ...     def fit_engine(self, job):
            ...         recent = job.backtest.take(np.flatnonzero(job.backtest.origin >= 10))
            ...         return super().fit_engine(replace(job, backtest=recent))
            >>> truths = np.arange(19.0, 0, -1).reshape(1, 19, 1)
            >>> LastWindows().fit(0 * truths, truths).interval([[[0.0]]]).ravel().tolist()
            [-9.0, 9.0]
        """
        # That module builds on this one.
        from conformalforecast.methods.split import SplitEngine

        return SplitEngine.fit(job)

    def fit(self, predictions: ArrayLike, truths: ArrayLike, **columns: ArrayLike) -> Calibrator:
        """Calibrate on arrays. Windows are taken to be oldest first and one date apart.

        Args:
            predictions: (series, window, step). With a quantile score, a last axis holds
                `quantile_levels`.
            truths: (series, window, step). NaN means not observed.
            **columns: Arrays for the columns that `by`, a score's `scale` or weights name.

        Returns:
            A calibrator for `interval` and `update`.

        Raises:
            InsufficientCalibrationSamples: The scores are too few for the level.
            InvalidInput: An array has the wrong shape, or an infinite value.

        Examples:
            >>> from conformalforecast import SplitConformal
            >>> fitted = SplitConformal().fit(np.zeros((3, 20, 7)), np.ones((3, 20, 7)))
            >>> fitted.interval(np.zeros((3, 1, 7))).shape
            (3, 1, 7, 2)
        """
        schema = Schema().for_method(self.inputs, "model", list(columns))
        backtest, is_scored, schema = read_arrays(schema, predictions, truths, columns)
        schema = replace(schema, ids=np.arange(backtest.series[-1] + 1))
        return self._calibrator([assembly.from_arrays(self, schema, backtest, is_scored)])

    def calibrate(
        self,
        forecaster: ForecasterAdapter,
        histories: Sequence[ArrayLike],
        truths: ArrayLike,
        **columns: ArrayLike,
    ) -> Calibrator:
        """Calibrate a forecaster on windows of your choosing.

        Args:
            forecaster: An adapter.
            histories: One (series, time) array for each window, oldest first.
            truths: (series, window, step): what followed each history.
            **columns: As for `fit`.

        Returns:
            A calibrator with the forecaster attached.

        Raises:
            InsufficientCalibrationSamples: The windows are too few for the level.
            InvalidInput: An array has the wrong shape, or an infinite value.
            UnsupportedCapability: The forecaster cannot serve the method.

        Examples:
            >>> from conformalforecast import SplitConformal
            >>> from conformalforecast.adapters import CallableAdapter
            >>> last_value, y = CallableAdapter(lambda y: y[:, -1:], horizon=1), np.arange(20.0)[None]
            >>> histories, truths = [y[:, :end] for end in range(5, 20)], y[:, 5:, None]
            >>> fitted = SplitConformal().calibrate(last_value, histories, truths)
            >>> fitted.predict(y).interval.ravel().tolist()
            [18.0, 20.0]
        """
        parts = self._checked_parts(forecaster, None)
        models = [self._on_windows(part, histories, truths, columns) for part in parts]
        return self._calibrator(models).using(forecaster)

    def calibrate_cv(
        self,
        forecaster: ForecasterAdapter,
        n_windows: int | None = None,
        *,
        step_size: int | None = None,
        refit: bool | int = False,
        model: Models = None,
        hierarchy: Any = None,
    ) -> Calibrator:
        """Backtest a forecaster on the end of its `train_df`, and calibrate on the errors.

        Args:
            forecaster: An adapter with a `train_df`.
            n_windows: Windows per series. A short series keeps as many as it has. By default 24
                or more, for whole seasons.
            step_size: Dates between one origin and the next. By default 1 if `n_windows` is given.
                Otherwise the origins lie up to a horizon apart, and meet each phase of the season.
            refit: Fit the model once (False), at every window (True), or every so many windows.
            model: Of an adapter that serves several models, one or a list. By default all.
            hierarchy: As for `calibrate_frame`.

        Returns:
            A calibrator with the forecaster attached.

        Raises:
            InsufficientCalibrationSamples: The windows are too few for the level.
            InvalidInput: `train_df` lacks a column that the method needs.
            UnsupportedCapability: The forecaster cannot serve the method, or has no `train_df`.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast import SplitConformal
            >>> from conformalforecast.adapters import CallableAdapter
            >>> df = pd.DataFrame({"unique_id": "a", "ds": range(30), "y": range(30)})
            >>> last_value = CallableAdapter(lambda y: y[:, -1:], horizon=1, train_df=df)
            >>> SplitConformal().calibrate_cv(last_value, n_windows=20).forecast()
              unique_id  ds  model  model-lo-90  model-hi-90
            0         a  30   29.0         28.0         30.0
        """
        parts = self._checked_parts(forecaster, model)
        method, levels = self._for_hierarchy(hierarchy, forecaster._names.id)
        models = [method._on_backtest(part, n_windows, step_size, refit, levels) for part in parts]
        return method._calibrator(models).using(forecaster)

    def calibrate_frame(
        self,
        cv_df: Any,
        model: Models = None,
        *,
        history: Any = None,
        quantile_cols: QuantileCols = None,
        hierarchy: Any = None,
        freq: Any = None,
        id_col: str = "unique_id",
        time_col: str = "ds",
        target_col: str = "y",
        cutoff_col: str = "cutoff",
    ) -> Calibrator:
        """Calibrate on a backtest from any library.

        Args:
            cv_df: Ids, dates, cutoffs, actuals and forecasts. A model's quantiles are read from columns
                such as `{model}-lo-90`, `{model}-q-10` or `0.1`.
            model: The forecast column, or a list of them. By default every column of numbers that
                is not in `history` and that the method does not read, or for a quantile score every
                model with quantiles.
            history: Ids, dates and actuals. It gives better scales to pooled and learned methods
                than the actuals of `cv_df` alone, and serves series that are not in `cv_df`. With it,
                `cv_df` needs no column of actuals.
            quantile_cols: For one model, its quantile columns by probability, here and in all later
                frames, such as `{0.1: "yhat_lower", 0.9: "yhat_upper"}`.
            hierarchy: hierarchicalforecast's `S_df`, as a frame or sparse: the ids of all series, then
                a column of ones and zeros for each bottom series. Each level is calibrated apart,
                and totals that frames lack are summed and added to results.
            freq: A pandas or polars frequency, or a whole number. Inferred if left out.
            id_col: The column of ids, here and in all later frames.
            time_col: The column of dates.
            target_col: The column of actuals.
            cutoff_col: The column of each forecast's last known date.

        Returns:
            A calibrator for `conformalize` and `observe`.

        Raises:
            InsufficientCalibrationSamples: The scores are too few for the level.
            InvalidInput: A frame is malformed. The message names the series and date.
            UnsupportedCapability: `cv_df` lacks the quantile columns that the score needs.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast import SplitConformal
            >>> cv_df = pd.DataFrame({"unique_id": "a", "cutoff": range(19), "ds": range(1, 20)})
            >>> SplitConformal(level=80).calibrate_frame(cv_df.assign(y=1.0, m=0.0), model="m")
            <Calibrator of SplitConformal(level=80): 1 series, 1 steps>
        """
        names = Names(id_col, time_col, target_col, cutoff_col)
        method, levels = self._for_hierarchy(hierarchy, id_col)
        rows, past = read_forecast_rows(
            Schema(names, hierarchy=levels),
            cv_df,
            "cv_df",
            history=history,
            required=(names.cutoff, names.target),
            freq=freq,
        )
        models = find_models(
            model,
            rows.frame,
            [*names.keys, *self.inputs._columns_read],
            quantile_cols,
            covariates=past.frame.columns if past else (),
            need_quantiles=bool(self.inputs.quantiles),
        )
        backtests = [method._read_model(rows, past, *found) for found in models.items()]
        del rows, past  # Their codes take as much memory as the frames.
        return method._calibrator([assembly.from_dated(method, *read) for read in backtests])

    def _for_hierarchy(self, S_df: Any, id_col: str) -> tuple[Method, Hierarchy | None]:
        """This method with each level as a group, and the hierarchy."""
        if S_df is None:
            return self, None
        if any(limit not in (0, -np.inf, np.inf) for limit in self.scorer.limits):
            raise InvalidInput(
                f"bounds={self.bounds} would limit a total as it does one series. With a hierarchy, a "
                "limit must be 0 or None."
            )
        hierarchy, grouped = Hierarchy.read(S_df, id_col, self.by), copy(self)
        grouped._set("by", hierarchy.group_column)
        return grouped, hierarchy

    def _calibrator(self, models: Sequence[FittedModel]) -> Calibrator:
        return Calibrator(self, {model.name: model for model in models})

    def _checked_parts(
        self, forecaster: ForecasterAdapter, model: Models
    ) -> list[ForecasterAdapter]:
        """The adapters of the chosen models. One that cannot serve is refused before any is run."""
        parts = self._parts_of(forecaster)
        chosen = [parts[name] for name in choose_models(model, list(parts))]
        for part in chosen:
            self._check_forecaster(part)
        return chosen

    def _on_windows(
        self,
        forecaster: ForecasterAdapter,
        histories: Sequence[ArrayLike],
        truths: ArrayLike,
        columns: Columns,
    ) -> FittedModel:
        schema = self._adapter_schema(forecaster, list(columns))
        if forecaster._panel is None and len(histories):
            schema = replace(schema, ids=np.arange(len(forecaster._read_history(histories[0]))))
        self._check_windows(len(histories), len(schema.ids), forecaster.horizon)
        if self.inputs.own_band:
            band = tuple(model_quantile_column(schema.model, q) for q in forecaster._own_band())
            schema = replace(schema, band=band)
        backtest, history, schema = read_windows(
            schema, forecaster, histories, truths, columns, NO_HISTORY, held_out=True
        )
        backtest = backtest.take(np.lexsort((backtest.origin, backtest.series)))
        return assembly.from_dated(self, schema, backtest, Past(history))

    def _on_backtest(
        self,
        forecaster: ForecasterAdapter,
        n_windows: int | None,
        step_size: int | None,
        refit: bool | int,
        hierarchy: Hierarchy | None,
    ) -> FittedModel:
        schema = replace(self._adapter_schema(forecaster, None), hierarchy=hierarchy)
        inputs, panel = schema.inputs, forecaster._training_panel()
        if hierarchy is not None:
            hierarchy.nodes(schema.ids)  # Refuses an unknown id before any model is run.
        for name in schema.columns_given:
            if name not in forecaster._available_columns():
                raise InvalidInput(f"train_df has no column {name!r} that is known in advance.")
        if n_windows is None:
            windows = self._default_windows(panel, forecaster.horizon, step_size)
        else:
            windows = Windows(
                check_count(n_windows, "n_windows"), 1 if step_size is None else step_size
            )
        self._check_windows(windows.number, len(panel), forecaster.horizon)
        quantiles = inputs.quantiles or (forecaster._own_band() if inputs.own_band else ())
        read_by_model = forecaster.covariates if inputs.covariates is None else []
        columns = [*schema.columns_given, *read_by_model]
        cv_df = forecaster._backtest_frame(windows, refit, quantiles, inputs.newest_errors, columns)
        rows, _ = read_forecast_rows(schema, cv_df.to_native(), "cv_df")
        rows = with_backtest_totals(rows)
        schema = rows.schema.for_backtest(rows.frame)
        schema = with_covariates(schema, rows.frame, panel.frame, read_by_model)
        backtest, _, schema = read_backtest(schema, rows, horizon=forecaster.horizon)
        schema, past = past_of_panel(schema, panel)
        return assembly.from_dated(self, *for_calibration(schema, backtest, past))

    def _read_model(
        self,
        rows: Rows,
        past: Rows | None,
        model: str,
        quantile_cols: Mapping[float, str],
        read_by_model: Sequence[str] = (),
    ) -> tuple[Schema, Forecasts, Past]:
        schema = rows.schema.for_method(self.inputs, model, rows.frame.columns)
        schema = replace(schema, quantile_cols=quantile_cols).for_backtest(rows.frame)
        rows = with_backtest_totals(replace(rows, schema=schema))
        schema = with_covariates(
            rows.schema, rows.frame, past.frame if past else None, read_by_model
        )
        return _read_frames(schema, rows, past)

    def _calibrate_part(self, sample: Calibrator, cv_df: Any, history: Any = None) -> Calibrator:
        """Calibrate some series of a panel, with the pools and learner fitted on a sample of it."""
        models, calibrated = [], Calibrated(sample.horizon)
        for shared in sample._models.values():
            schema = shared.schema.for_other_series()
            rows, past = read_forecast_rows(
                schema,
                cv_df,
                "cv_df",
                history=history,
                required=[schema.names.target],
                calibrated=calibrated,
            )
            read = _read_frames(rows.schema, rows, past, sample.horizon)
            models.append(assembly.from_dated(self, *read, shared))
        return self._calibrator(models)

    def _fit_part(self, job: CalibrationJob, sample: Engine) -> Engine:
        return self.fit_engine(job)._with_pools_of(sample)

    def _adapter_schema(self, forecaster: ForecasterAdapter, arrays: list[str] | None) -> Schema:
        """Further columns come from `arrays`, or if that is None from the forecaster's frame."""
        offered = forecaster._available_columns()
        available = offered if arrays is None else arrays
        if SPREAD in self.inputs.columns and SPREAD not in (*available, *offered):
            raise UnsupportedCapability("Only an ensemble has a spread. Pass a list as model_name.")
        schema = Schema()
        if (panel := forecaster._panel) is not None:
            schema = replace(panel.schema, backend=panel.frame.implementation.value)
        return schema.for_method(self.inputs, forecaster.model_name, available)

    def _default_windows(self, panel: Panel, horizon: int, step_size: int | None) -> Windows:
        season, periods = self._season(panel.schema, panel.history), panel.grid.periods()
        cycles = [season, *(int(p) for p in periods or () if p % 1 == 0 and p != season)]
        needed, is_pooled = self._scores_needed(horizon), self.pooling != "series"
        return choose_windows(panel.history.lengths, horizon, cycles, needed, is_pooled, step_size)

    def _season(self, schema: Schema, history: History) -> int:
        """The frequency's usual cycle, or where dates are only numbers the history's."""
        return find_season(history) if schema.dates_in(1) is None else schema.season_length

    def _scores_needed(self, horizon: int) -> int:
        """The fewest scores for each step that can be calibrated on."""
        return self.scorer.needed

    def _rarest_rate(self, scores: Array) -> Array:
        """The lowest miss rate that a pool of so many scores can serve."""
        return 1 / (scores + 1)

    def _check_windows(self, windows: int, series: int, horizon: int) -> None:
        """Refuse, before any forecasting, a backtest that is certain to be too small."""
        most = windows * (1 if self.pooling == "series" else series)
        if 0 < most < (needed := self._scores_needed(horizon)):
            raise self._too_few(needed, series, f"these windows give {most}")


def _read_frames(
    schema: Schema, rows: Rows, history: Rows | None, horizon: int | None = None
) -> tuple[Schema, Forecasts, Past]:
    known = past_of(schema, history)
    backtest, pivot, schema = read_backtest(schema, rows, history, horizon)
    return for_calibration(schema, take_steps(backtest, slice(pivot.usual)), known)
