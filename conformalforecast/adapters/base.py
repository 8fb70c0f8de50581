"""The adapter contract, and the forecasts and backtests that every adapter gets from it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.adapters.backtest import Backtest, forecast_frame
from conformalforecast.adapters.batch import Batch, Batcher
from conformalforecast.adapters.origins import Origins, Prediction, Windows, progress
from conformalforecast.core.arrays import Array, split_by
from conformalforecast.core.capabilities import Capability, SupportsQuantiles
from conformalforecast.core.checks import (
    MAX_HORIZON,
    check_between,
    check_count,
    check_shape,
    read_floats,
)
from conformalforecast.core.errors import (
    InsufficientCalibrationSamples,
    InvalidInput,
    UnsupportedCapability,
)
from conformalforecast.core.history import History
from conformalforecast.frames.columns import Frame, require_columns, with_arrays
from conformalforecast.frames.naming import Names, rounded
from conformalforecast.frames.panel import Panel
from conformalforecast.frames.time import time_text


class ForecasterAdapter:
    """A forecaster, as the methods see it.

    Subclass it and write `predict`, and `predict_quantiles` if the model has quantiles. A model that
    takes histories of different lengths together, or reads covariates, writes `predict_batch` instead.

    Args:
        horizon: The number of steps in a forecast.
        train_df: A long frame of ids, dates, actuals and covariates. `calibrate_cv` and
            `forecast` need it; the array methods do not.
        freq: A pandas or polars frequency, or a whole number. Inferred if left out.
        model_name: The name of the forecast column.
        future_covariates: The columns of `train_df` that `predict_batch` reads, and that are known in
            advance. A forecast takes their future values from `X_df`.
        past_covariates: Those that it reads up to the origin only.
        id_col: The column of ids, here and in all later frames.
        time_col: The column of dates.
        target_col: The column of actuals.

    Attributes:
        horizon: The number of steps in a forecast.
        freq: The frequency as it was given, so None where it is inferred.
        model_name: The name of the forecast column.
        independent_rows: Set it to True if no row of a call affects the forecast of another. Only then
            does a call mix windows, as one window's history may hold another's future.
        context_length: Set it to give `predict_batch` no more than so many of the newest values.
        max_rows: Set it to give `predict_batch` no more than so many histories at once. Batches are
            also cut to four million values, padding included.

    Raises:
        InvalidInput: `horizon` is not a whole number from 1 to 100,000, or `train_df` is malformed
            or does not fit `freq`.

    Examples:
        >>> import pandas as pd
        >>> class Mean(ForecasterAdapter):
        ...     def predict(self, history):
        ...         return history.mean(axis=1, keepdims=True).repeat(self.horizon, axis=1)
        >>> df = pd.DataFrame({"unique_id": "a", "ds": [1, 2, 3], "y": [1.0, 2.0, 6.0]})
        >>> Mean(horizon=2, train_df=df, model_name="mean").forecast()
          unique_id  ds  cutoff  mean
        0         a   4       3   3.0
        1         a   5       3   3.0
    """

    independent_rows: bool = False
    context_length: int | None = None
    max_rows: int | None = None
    _QUANTILE_ADVICE = "Give it a `predict_quantiles` method"

    def __init__(
        self,
        *,
        horizon: int,
        train_df: Any = None,
        freq: Any = None,
        model_name: str = "model",
        future_covariates: Sequence[str] = (),
        past_covariates: Sequence[str] = (),
        id_col: str = "unique_id",
        time_col: str = "ds",
        target_col: str = "y",
    ) -> None:
        if not (self._writes("predict") or self._writes("predict_batch")):
            raise TypeError(f"{type(self).__name__} must write `predict` or `predict_batch`.")
        self.horizon = check_count(horizon, "horizon", most=MAX_HORIZON)
        self.freq, self.model_name = freq, model_name
        self._names = Names(id_col, time_col, target_col)
        self._panel = None if train_df is None else self._read_panel(train_df, "train_df", None)
        self._backtests: dict[tuple[Windows, int], Backtest] = {}
        self._parts: dict[str, ForecasterAdapter] = {}
        """Where several models are served side by side, an adapter for each."""
        self._known_ahead = self._read_covariates(future_covariates, "future_covariates")
        self._known_after = self._read_covariates(past_covariates, "past_covariates")

    def predict(self, history: Array) -> Array:
        """Forecast from an array of histories.

        Args:
            history: (series, time), oldest first, with NaN for a missing value. For the adapters of
                libraries, rows follow `ids`, and NaN only pads a short series on the left.

        Returns:
            (series, step) forecasts.

        Raises:
            InvalidInput: In the adapters of libraries, the history is malformed, the model fails on
                it, or it needs covariates on dates that `train_df` does not hold.

        Examples:
            >>> class LastValue(ForecasterAdapter):
            ...     def predict(self, history):
            ...         return history[:, -1:].repeat(self.horizon, axis=1)
            >>> LastValue(horizon=2).predict(np.array([[1.0, 2.0], [7.0, 5.0]])).tolist()
            [[2.0, 2.0], [5.0, 5.0]]
        """
        return self._forecast_array(history).point

    def predict_quantiles(self, history: Array, quantiles: Sequence[float]) -> Array:
        """Forecast quantiles from an array of histories. Override it if the model has them.

        Args:
            history: As for `predict`.
            quantiles: Probabilities between 0 and 1.

        Returns:
            (series, quantile, step) forecasts, in the order of `quantiles`.

        Raises:
            InvalidInput: In the adapters of libraries, as for `predict`, or a probability is not
                between 0 and 1.
            UnsupportedCapability: The model has no quantiles, or not these.

        Examples:
            >>> class Empirical(ForecasterAdapter):
            ...     def predict(self, history):
            ...         return self.predict_quantiles(history, [0.5])[:, 0]
            ...     def predict_quantiles(self, history, quantiles):
            ...         values = np.quantile(history, quantiles, axis=1).T
            ...         return values[:, :, None].repeat(self.horizon, axis=2)
            >>> Empirical(horizon=2).predict_quantiles(np.arange(11.0)[None], [0.1, 0.9]).tolist()
            [[[1.0, 1.0], [9.0, 9.0]]]
        """
        if not (self._writes("predict_batch") and self.supports(SupportsQuantiles)):
            raise self._no_quantiles()
        return self._forecast_array(history, quantiles).quantiles.swapaxes(1, 2)

    def predict_batch(
        self, batch: Batch, quantiles: Sequence[float] = ()
    ) -> tuple[Array, Array | None]:
        """Forecast points and quantiles from ragged histories in one call.

        By default it calls `predict` and `predict_quantiles` for each length of history. An adapter
        that overrides it is taken to have quantiles, unless `available_quantiles` is empty.

        Args:
            batch: The histories and their covariates. In a backtest, a series can be there several
                times if `independent_rows` is set. For the adapters of Nixtla's libraries, rows follow `ids`.
            quantiles: Probabilities between 0 and 1. There may be none.

        Returns:
            (row, step) forecasts, and (row, quantile, step) quantiles, which may be None if none were
            asked for.

        Raises:
            InvalidInput: As for `predict`.
            UnsupportedCapability: As for `predict_quantiles`.

        Examples:
            >>> import pandas as pd
            >>> class Empirical(ForecasterAdapter):
            ...     independent_rows = True
            ...     def predict_batch(self, batch, quantiles=()):
            ...         values = np.nanquantile(batch.padded(), [0.5, *quantiles], axis=1).T
            ...         values = values[:, :, None].repeat(self.horizon, axis=2)
            ...         return values[:, 0], values[:, 1:]
            >>> df = pd.DataFrame({"unique_id": list("aaab"), "ds": [1, 2, 3, 3], "y": range(4)})
            >>> Empirical(horizon=1, train_df=df).forecast(quantiles=[0.25])
              unique_id  ds  cutoff  model  model-lo-50
            0         a   4       3    1.0          0.5
            1         b   4       3    3.0          3.0
        """
        wanted = self._read_quantiles(quantiles)
        result = Prediction.blank(len(batch), self.horizon, 1, len(wanted))
        for _, rows in split_by(np.array([len(history) for history in batch.histories])):
            result.put(rows, self._call(np.array([batch.histories[row] for row in rows]), wanted))
        return result.point, result.quantiles.swapaxes(1, 2)

    def supports(self, capability: type[Capability]) -> bool:
        """Whether this forecaster, as configured, has a capability.

        Args:
            capability: A subclass of `Capability`, such as `SupportsQuantiles`.

        Returns:
            True if it has. Override this method to claim a capability of your own.

        Examples:
            >>> from conformalforecast.adapters import CallableAdapter
            >>> CallableAdapter(lambda y: y[:, -1:], horizon=1).supports(SupportsQuantiles)
            False
        """
        return capability is SupportsQuantiles and self._has_quantiles()

    @property
    def available_quantiles(self) -> Sequence[float] | None:
        """The only quantiles that the model serves, or None if it serves any."""
        return None

    @property
    def model_names(self) -> list[str]:
        """The forecast columns: one, or each of the models that an object holds if none was named."""
        return list(self._by_model())

    @property
    def ids(self) -> Array:
        """The ids of `train_df`, sorted. The rows of every array follow this order."""
        return self._training_panel().schema.ids.copy()

    @property
    def covariates(self) -> list[str]:
        """The columns of `train_df` that the model reads in advance. `AutoConformal` learns from them."""
        static = self._panel.static_among(self._past_inputs()) if self._panel else []
        return [
            name for name in self._carried_columns() if name in (*self._future_inputs(), *static)
        ]

    def _by_model(self) -> dict[str, ForecasterAdapter]:
        return self._parts or {self.model_name: self}

    def _available_columns(self) -> list[str]:
        """What a backtest offers to `by` and to a score's `scale`."""
        return self._carried_columns()

    def _known_past(self, otherwise: History) -> History:
        """The dated values that array histories are matched against."""
        return otherwise if self._panel is None else self._panel.history

    def _own_band(self) -> tuple[float, ...]:
        """Two quantiles for a learned method to use as a hint, or none."""
        if not self.supports(SupportsQuantiles):
            return ()
        available = self.available_quantiles or (0.1, 0.9)
        lower = [q for q in available if q < 0.5 and rounded(1 - q) in available]
        return (min(lower), rounded(1 - min(lower))) if lower else ()

    def _training_panel(self) -> Panel:
        if self._panel is None:
            raise UnsupportedCapability(
                f"This {type(self).__name__} has no train_df. Give it one, or use `calibrate` "
                "and `predict`, which work on arrays."
            )
        return self._panel

    def _require(
        self, capabilities: Sequence[type[Capability]], quantiles: Sequence[float]
    ) -> None:
        """Raise `UnsupportedCapability` unless all of these can be served."""
        for part in self._parts.values():
            part._require(capabilities, quantiles)
        for capability in capabilities:
            if capability is not SupportsQuantiles and not self.supports(capability):
                raise UnsupportedCapability(f"{type(self).__name__} lacks {capability.__name__}.")
        if (quantiles or SupportsQuantiles in capabilities) and not self.supports(
            SupportsQuantiles
        ):
            raise self._no_quantiles()
        available = self.available_quantiles
        if available is not None and not set(quantiles) <= set(available):
            levels = [
                rounded(100 - 200 * q) for q in available if q < 0.5 and rounded(1 - q) in available
            ]
            raise UnsupportedCapability(
                f"{self.model_name} serves the quantiles {list(available)} (levels {levels}), not "
                f"{list(quantiles)}. Choose from those, train it for the ones you need, or use "
                "AutoConformal, which serves any level."
            )

    def backtest(
        self,
        n_windows: int,
        *,
        step_size: int = 1,
        refit: bool | int = False,
        quantiles: Sequence[float] = (),
        partial: bool = False,
    ) -> Any:
        """Forecast the last windows of `train_df`, each from the data before it.

        Calls with the same `n_windows`, `step_size` and `refit` share their forecasts.

        Args:
            n_windows: Windows per series. A short series keeps as many as it has.
            step_size: Dates between one origin and the next.
            refit: Fit once (False), at every window (True), or every so many windows.
            quantiles: Probabilities for quantile columns to add, such as `{model}-lo-80` for 0.1.
            partial: Add the newest origins, whose later steps have no actual yet.

        Returns:
            A long frame of ids, dates, cutoffs, actuals, forecasts and covariates.

        Raises:
            InsufficientCalibrationSamples: The series are too short for any window.
            InvalidInput: An argument or the model's output is malformed, or a library's model
                fails. Errors of your own `predict` pass through as they are.
            UnsupportedCapability: There is no `train_df`, or the model lacks these quantiles.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast.adapters import CallableAdapter
            >>> df = pd.DataFrame({"unique_id": "a", "ds": [1, 2, 3, 4], "y": [1.0, 2.0, 4.0, 8.0]})
            >>> CallableAdapter(lambda y: y[:, -1:], horizon=1, train_df=df).backtest(n_windows=2)
              unique_id  ds  cutoff    y  model
            0         a   3       2  4.0    2.0
            1         a   4       3  8.0    4.0
        """
        frame = self._backtest_frame(Windows(n_windows, step_size), refit, quantiles, partial, None)
        return self._training_panel().shape.of_new_rows(frame)

    def _backtest_frame(
        self,
        windows: Windows,
        refit: bool | int,
        quantiles: Sequence[float],
        partial: bool,
        columns: Sequence[str] | None,
    ) -> Frame:
        """Like `backtest`, with all keys as columns, and these covariates or else all."""
        wanted, predictions = self._read_quantiles(quantiles), {}
        every = int(refit) if isinstance(refit, bool) else check_count(refit, "refit", least=0)
        check_count(windows.number, "n_windows")
        check_count(windows.step_size, "step_size")
        for name, part in self._by_model().items():
            origins, predictions[name] = part._backtested(windows, every, wanted, partial)
        kept = np.flatnonzero(np.any([found.is_served for found in predictions.values()], axis=0))
        origins = origins.take(kept)
        carried = [name for name in self._carried_columns() if columns is None or name in columns]
        actual = {self._names.target: self._actuals(origins).ravel()}
        frame = with_arrays(origins.future(carried), actual)
        served = {name: found.take(kept) for name, found in predictions.items()}
        return forecast_frame(frame, origins, served, wanted)

    def _backtested(
        self, windows: Windows, refit: int, quantiles: Sequence[float], partial: bool
    ) -> tuple[Origins, Prediction]:
        panel = self._training_panel()
        shared = self._backtests.setdefault((windows, refit), Backtest(refit, windows))
        origins, prediction = shared.run(self._backtest, panel, self.horizon, quantiles, partial)
        if not prediction.is_served.any():
            raise InsufficientCalibrationSamples(
                f"{self.model_name} gave no forecast for any window. The series may be too short "
                f"for it: the longest has {panel.by_row.lengths.max()} rows.{self._hint_at_nan()}"
            )
        return origins, prediction

    def forecast(self, df: Any = None, X_df: Any = None, *, quantiles: Sequence[float] = ()) -> Any:
        """The model's own forecast, with no calibration.

        Args:
            df: The history to forecast from the end of; by default `train_df`.
            X_df: Future covariates, by id and date.
            quantiles: As for `backtest`.

        Returns:
            A long frame of ids, dates, cutoffs, forecasts and covariates.

        Raises:
            InvalidInput: A frame, a probability or the model's output is malformed, a covariate
                that the model reads is missing, or a library's model fails.
            UnsupportedCapability: There is neither `df` nor `train_df`, or the model lacks these
                quantiles.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast.adapters import CallableAdapter
            >>> df = pd.DataFrame({"unique_id": "a", "ds": [1, 2, 3], "y": [1.0, 2.0, 4.0]})
            >>> CallableAdapter(lambda y: y[:, -1:], horizon=1).forecast(df)
              unique_id  ds  cutoff  model
            0         a   4       3    4.0
        """
        panel, frame = self._forecast_panel(df, X_df, quantiles, None)
        return panel.shape.of_new_rows(frame)

    def _forecast_panel(
        self, df: Any, X_df: Any, quantiles: Sequence[float], columns: Sequence[str] | None
    ) -> tuple[Panel, Frame]:
        """Like `forecast`, with the checked history that it started from, and these covariates or all."""
        wanted, training = self._read_quantiles(quantiles), self._panel
        if df is None:
            panel = self._training_panel()
        else:
            panel = self._read_panel(df, "df", training)
            require_columns(panel.frame, "df", self._past_inputs())
        read = None if columns is None else [*columns, *self._past_inputs(), *self._future_inputs()]
        static = (
            training.static_among(panel.covariates if read is None else read) if training else []
        )
        future = panel.future(self.horizon, X_df, self._future_inputs(), static, read)
        origins = Origins.of_all(panel, self.horizon, future=future)
        found = {name: part._forecast(origins, wanted) for name, part in self._by_model().items()}
        return panel, forecast_frame(future, origins, found, wanted)

    def _forecast_array(self, history: ArrayLike, quantiles: Sequence[float] = ()) -> Prediction:
        """The checked output of `predict` and `predict_quantiles`."""
        matrix, wanted = self._read_history(history), self._read_quantiles(quantiles)
        if not self._takes_batches():
            return self._call(matrix, wanted)
        if covariates := self._past_inputs():
            raise InvalidInput(
                f"The model reads {covariates}, which arrays do not hold. Use `calibrate_cv` and "
                "`forecast`, which take covariates."
            )
        return self._call_batches(self._batcher().of_matrix(matrix), len(matrix), wanted)

    def _forecast_held_out(
        self, histories: Sequence[Array], quantiles: Sequence[float]
    ) -> list[Prediction]:
        """Forecasts from several histories, by a model that has not seen what follows them."""
        return [self._forecast_array(h, quantiles) for h in progress(histories, len(histories))]

    def _read_history(self, history: ArrayLike) -> Array:
        matrix = read_floats(history, "history")
        check_shape(matrix, "history", series=len(self._panel or ()), time=None)
        return matrix

    def _read_quantiles(self, quantiles: Sequence[float]) -> tuple[float, ...]:
        wanted = tuple(rounded(check_between(q, "A quantile", 0, 1)) for q in quantiles)
        if wanted:
            self._require((), wanted)
        return wanted

    def _read_panel(self, native: Any, name: str, like: Panel | None) -> Panel:
        return Panel.read(native, name, self._names, self.freq, like)

    def _carried_columns(self) -> list[str]:
        """The columns of `train_df` that a backtest repeats beside its forecasts."""
        if self._panel is None:
            return []
        past_only = set(self._known_after) - set(self._known_ahead)
        unknown = past_only - set(self._panel.static_among(past_only))
        return [name for name in self._panel.covariates if name not in unknown]

    def _read_covariates(self, names: Sequence[str], option: str) -> list[str]:
        if isinstance(names, str):
            raise InvalidInput(f"{option} must be a list of columns; got {names!r}.")
        if len(names) and not self._writes("predict_batch"):
            raise InvalidInput(f"{option} only reach a `predict_batch` method or a batch_fn.")
        offered = self._training_panel().covariates if len(names) else []
        if missing := [name for name in names if name not in offered]:
            raise InvalidInput(
                f"{option} names {missing}, but train_df's covariates are {offered}."
            )
        return list(dict.fromkeys(names))

    def _writes(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(ForecasterAdapter, method)

    def _takes_batches(self) -> bool:
        """With independent rows, even the default `predict_batch` saves calls."""
        return self._writes("predict_batch") or self.independent_rows

    def _actuals(self, origins: Origins) -> Array:
        return origins.panel.history.window(origins.series, origins.dates + 1, self.horizon)

    def _hint_at_nan(self) -> str:
        """For errors that a missing value may have caused."""
        panel = self._training_panel()
        if not np.isnan(panel.history.values).any():
            return ""
        series, dates = (
            each[np.isnan(panel.history.values)][:1] for each in panel.history.coordinates()
        )
        return (
            f" train_df has missing values, first for series {panel.schema.name_of(series[0])} at "
            f"{time_text(panel.times(series, dates)[0])}. Fill them in if the model cannot take them."
        )

    def _has_quantiles(self) -> bool:
        if self._writes("predict_batch"):
            return self.available_quantiles is None or len(self.available_quantiles) > 0
        return self._writes("predict_quantiles")

    def _no_quantiles(self) -> UnsupportedCapability:
        return UnsupportedCapability(
            f"{type(self).__name__} for {self.model_name!r} lacks SupportsQuantiles. "
            f"{self._QUANTILE_ADVICE}, or use SplitConformal or AutoConformal, which need none."
        )

    def _past_inputs(self) -> list[str]:
        """The covariates that the model reads from a history."""
        return list(dict.fromkeys([*self._known_ahead, *self._known_after]))

    def _future_inputs(self) -> list[str]:
        """The covariates that the model reads from `X_df`."""
        return self._known_ahead

    def _forecast(self, origins: Origins, quantiles: Sequence[float]) -> Prediction:
        """Forecast with the user's model as it stands."""
        if self._takes_batches():
            return self._call_in_batches(origins, quantiles)
        return self._call_by_length(origins, quantiles, None)

    def _backtest(
        self, origins: Origins, quantiles: Sequence[float], shared: Backtest
    ) -> Prediction:
        """Forecast with a model that has seen nothing after each origin."""
        if self._takes_batches():
            return self._backtest_in_batches(origins, quantiles, shared)
        earlier = shared.prediction
        same_origins = earlier is not None and len(earlier.points) == len(origins)
        return self._call_by_length(origins, quantiles, earlier if same_origins else None)

    def _backtest_in_batches(
        self, origins: Origins, quantiles: Sequence[float], shared: Backtest
    ) -> Prediction:
        earlier = shared.prediction
        if earlier is None or tuple(quantiles) != shared.quantiles or not self.independent_rows:
            return self._call_in_batches(origins, quantiles)
        # Only the newest origins are lacking, whose horizons reach past the data.
        is_new = origins.window >= shared.windows.number
        result = Prediction.blank(len(origins), self.horizon, 1, len(quantiles))
        result.put(~is_new, earlier)
        result.put(is_new, self._call_in_batches(origins.take(np.flatnonzero(is_new)), quantiles))
        return result

    def _batcher(self) -> Batcher:
        limits = {"context_length": self.context_length, "max_rows": self.max_rows}
        context_length, max_rows = (
            None if limit is None else check_count(limit, name) for name, limit in limits.items()
        )
        past, future = self._past_inputs(), self._future_inputs()
        return Batcher(past, future, context_length, max_rows, self.independent_rows)

    def _call_in_batches(self, origins: Origins, quantiles: Sequence[float]) -> Prediction:
        return self._call_batches(self._batcher().of_origins(origins), len(origins), quantiles)

    def _call_batches(
        self, batches: Iterable[tuple[Array, Batch]], count: int, quantiles: Sequence[float]
    ) -> Prediction:
        result = Prediction.blank(count, self.horizon, 1, len(quantiles))
        for rows, batch in progress(batches, None):
            result.put(rows, self._call_batch(batch, quantiles))
        return result

    def _call_batch(self, batch: Batch, quantiles: Sequence[float]) -> Prediction:
        answer = self.predict_batch(batch, list(quantiles))
        if not (isinstance(answer, tuple) and len(answer) == 2):
            raise InvalidInput("A batched call must return a tuple of points and quantiles.")
        if quantiles and answer[1] is None:
            raise UnsupportedCapability(
                f"The batched call of {type(self).__name__} gave no quantiles. If the model has none, "
                "set `available_quantiles=()`."
            )
        return self._with_quantiles(
            self._checked_points(answer[0], len(batch)), answer[1], quantiles
        )

    def _call_by_length(
        self, origins: Origins, quantiles: Sequence[float], earlier: Prediction | None
    ) -> Prediction:
        # A call holds series of one length and cutoff: no padding, and no row knows another's future.
        result = Prediction.blank(len(origins), self.horizon, 1, len(quantiles))
        panel = origins.panel.with_missing_values()
        lengths = panel.rows_until(origins.series, origins.dates)
        keys = np.column_stack([origins.window, origins.times.factorize()[0], lengths])
        calls = list(split_by(np.ravel_multi_index(keys.T, keys.max(axis=0) + 1)))
        for _, rows in progress(calls, len(calls)):
            matrix = panel.by_row.window(
                origins.series[rows], np.zeros_like(rows), lengths[rows[0]]
            )
            points = earlier.points[rows] if earlier else None
            result.put(rows, self._call(matrix, quantiles, points))
        return result

    def _call(
        self, matrix: Array, quantiles: Sequence[float], points: Array | None = None
    ) -> Prediction:
        # Copies both ways: a model may edit its input or reuse its output buffer.
        if points is None:
            name = f"The forecast from histories of {matrix.shape[1]} dates"
            points = self._checked_points(self.predict(matrix.copy()), len(matrix), name)
        values = self.predict_quantiles(matrix.copy(), list(quantiles)) if quantiles else None
        return self._with_quantiles(points, values, quantiles)

    def _checked_points(self, given: Any, rows: int, name: str = "The forecast") -> Array:
        point = read_floats(given, "The forecast")
        check_shape(point, name, series=rows, step=self.horizon)
        return point[..., None].copy()

    def _with_quantiles(self, points: Array, given: Any, quantiles: Sequence[float]) -> Prediction:
        if not quantiles:
            return Prediction(points, points[..., :0])
        name = "The quantile forecast"
        values = read_floats(given, name)
        check_shape(values, name, series=len(points), quantile=len(quantiles), step=self.horizon)
        return Prediction(points, values.swapaxes(1, 2).copy())
