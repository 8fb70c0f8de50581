"""Chronos-2 and Chronos-Bolt as a forecaster."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.adapters.batch import Batch
from conformalforecast.adapters.chronos_models import (
    evaluating,
    is_bolt,
    read_pipeline,
    sign_of_fine_tuning,
)
from conformalforecast.adapters.origins import Origins, Prediction, Windows
from conformalforecast.core.alignment import locate
from conformalforecast.core.arrays import Array
from conformalforecast.core.checks import check_count
from conformalforecast.core.errors import InvalidInput, OverlapWarning
from conformalforecast.frames.columns import Frame, read_frame
from conformalforecast.frames.naming import rounded
from conformalforecast.frames.panel import Panel
from conformalforecast.frames.time import time_text

# A backtest keeps all the model's quantiles for later methods, unless they are more values than this.
_MOST_KEPT = 20_000_000


class ChronosAdapter(ForecasterAdapter):
    """A pretrained Chronos-2 or Chronos-Bolt model. Its point forecast is the median.

    Nothing is trained, so `refit` has no effect. A date with no row is a missing value.

    Args:
        pipeline: A `Chronos2Pipeline` or `ChronosBoltPipeline`, or a model id or folder to load.
        train_df: A long frame of ids, dates, actuals and covariates.
        model_name: The name of the forecast column.
        future_covariates: For Chronos-2, the columns that are known in advance. Backtests get them
            over the horizon too, and `X_df` must hold them.
        past_covariates: For Chronos-2, the columns that it reads up to the origin. By default all
            the others, as in `predict_df`; a forecast then warns if `X_df` holds one, and reads it.
        context_length: The most values of a history that the model reads. By default its own limit.
        batch_size: The series in one pass of the model, where each covariate counts as one.
        trained_until: For fine-tuned weights, the last date of the data that they were tuned on. A
            backtest then warns only of windows that start before it.
        **options: `horizon`, `freq` and column names, as for `ForecasterAdapter`.

    Attributes:
        pipeline: The loaded pipeline.

    Raises:
        ImportError: The extra `chronos` is not installed.
        InvalidInput: The model cannot be loaded, an option or `train_df` is malformed, or
            covariates are named for Chronos-Bolt.
        UnsupportedCapability: The pipeline is of another kind, such as the sampling `ChronosPipeline`.

    Examples:
        >>> import pandas as pd
        >>> from conformalforecast import ConformalizedQuantileRegression
        >>> df = pd.DataFrame({"unique_id": "a", "ds": range(70), "y": np.arange(70.0) % 7})
        >>> forecaster = ChronosAdapter(pipeline="amazon/chronos-bolt-tiny", train_df=df, horizon=7)
        >>> forecaster.available_quantiles
        [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
        >>> fitted = ConformalizedQuantileRegression(level=80).calibrate_cv(forecaster, n_windows=20)
        >>> list(fitted.forecast())
        ['unique_id', 'ds', 'Chronos', 'Chronos-lo-80', 'Chronos-hi-80']
    """

    independent_rows = True

    def __init__(
        self,
        pipeline: Any,
        train_df: Any,
        *,
        model_name: str = "Chronos",
        future_covariates: Sequence[str] = (),
        past_covariates: Sequence[str] | None = None,
        context_length: int | None = None,
        batch_size: int = 256,
        trained_until: Any = None,
        **options: Any,
    ) -> None:
        if train_df is None:
            raise InvalidInput("ChronosAdapter needs train_df.")
        super().__init__(
            train_df=train_df,
            model_name=model_name,
            future_covariates=future_covariates,
            past_covariates=() if past_covariates is None else past_covariates,
            **options,
        )
        self.pipeline = read_pipeline(pipeline)
        self._undeclared: list[str] = []
        if is_bolt(self.pipeline):
            if named := self._past_inputs():
                raise InvalidInput(
                    f"Chronos-Bolt reads no covariates, but {named} are named. Use Chronos-2, or "
                    "leave out future_covariates and past_covariates."
                )
        elif past_covariates is None:
            columns = self._training_panel().covariates
            self._undeclared = [name for name in columns if name not in self._known_ahead]
            self._known_after = self._undeclared

        self._context: int = self.pipeline.model_context_length
        if context_length is not None:
            self._context = min(check_count(context_length, "context_length"), self._context)
        # Chronos-2 encodes labels by the whole history, and only then cuts it.
        self.context_length = None if self._past_inputs() else self._context
        self._batch_size = check_count(batch_size, "batch_size")
        self.max_rows = math.ceil(self._batch_size / (1 + len(self._past_inputs())))
        self._trained_until = None if trained_until is None else self._read_date(trained_until)

    @property
    def available_quantiles(self) -> list[float]:
        return sorted(map(rounded, self.pipeline.quantiles))

    def predict_batch(self, batch: Batch, quantiles: Sequence[float] = ()) -> tuple[Array, Array]:
        wanted = list(self._read_quantiles(quantiles))
        predict = self._predict_bolt if is_bolt(self.pipeline) else self._predict_chronos_2
        with evaluating(self.pipeline):
            points, values = predict(batch, wanted)
        return points, values.swapaxes(1, 2)

    def _predict_bolt(self, batch: Batch, quantiles: list[float]) -> tuple[Array, Array]:
        import torch

        contexts = torch.from_numpy(batch.padded()[:, -self._context :])
        values, points = self.pipeline.predict_quantiles(contexts, self.horizon, quantiles)
        return points.numpy(), values.numpy()

    def _predict_chronos_2(self, batch: Batch, quantiles: list[float]) -> tuple[Array, Array]:
        import torch

        _refuse_overflow(batch)
        values, points = self.pipeline.predict_quantiles(
            [_task(batch, row) for row in range(len(batch))],
            self.horizon,
            quantiles,
            batch_size=self._batch_size,
            context_length=self._context,
            cross_learning=False,  # One window's history holds another's future.
        )
        return torch.cat(points).numpy(), torch.cat(values).numpy()

    def _forecast_panel(
        self, df: Any, X_df: Any, quantiles: Sequence[float], columns: Sequence[str] | None
    ) -> tuple[Panel, Frame]:
        """Like `predict_df`, it takes an undeclared column of `X_df` to be known in advance."""
        brought = [] if X_df is None else read_frame(X_df, "X_df").columns
        undeclared = [name for name in self._undeclared if name in brought]
        live = copy.copy(self)
        live._known_ahead = [*self._known_ahead, *undeclared]
        result = ForecasterAdapter._forecast_panel(live, df, X_df, quantiles, columns)
        if undeclared:
            warnings.warn(
                f"This forecast reads the future of {undeclared} from X_df, but backtests lack it, so "
                "intervals are calibrated on other errors than this forecast makes. Pass "
                f"future_covariates={live._known_ahead} to ChronosAdapter, or list under "
                "past_covariates those that are not known in advance.",
                stacklevel=3,
            )
        return result

    def _backtested(
        self, windows: Windows, refit: int, quantiles: Sequence[float], partial: bool
    ) -> tuple[Origins, Prediction]:
        """One backtest serves every `refit`, and its one pass gives every quantile."""
        size = len(self._training_panel()) * windows.number * self.horizon
        kept = self.available_quantiles
        if size * len(kept) > _MOST_KEPT:
            kept = list(quantiles)
        origins, found = super()._backtested(windows, 0, kept, partial)
        self._warn_of_fine_tuning(origins.times)
        positions = [kept.index(probability) for probability in quantiles]
        return origins, Prediction(found.points, found.quantiles[..., positions])

    def _forecast_held_out(
        self, histories: Sequence[Array], quantiles: Sequence[float]
    ) -> list[Prediction]:
        panel = self._training_panel()
        dates = np.concatenate([locate(panel.history, history) for history in histories])
        series = np.tile(np.arange(len(panel)), len(histories))
        self._warn_of_fine_tuning(panel.times(series, dates))
        return super()._forecast_held_out(histories, quantiles)

    def _own_band(self) -> tuple[float, ...]:
        """Every quantile comes from the same pass, so a learned method gets the band's whole shape."""
        return tuple(q for q in self.available_quantiles if q != 0.5)

    def _warn_of_fine_tuning(self, cutoffs: Any) -> None:
        advice = f"Tune it on data up to {time_text(cutoffs.min())}"
        if self._trained_until is None:
            if sign := sign_of_fine_tuning(self.pipeline):
                warnings.warn(
                    f"The model looks fine-tuned: {sign}. If it was tuned on these windows, intervals "
                    "will be too narrow, and a backtest cannot undo that. "
                    f"{advice}, and pass that data's last date as trained_until.",
                    OverlapWarning,
                    stacklevel=5,
                )
        elif early := np.count_nonzero(cutoffs < self._trained_until):
            warnings.warn(
                f"{early} of {len(cutoffs)} windows start before trained_until, so the model has seen "
                f"their actuals and intervals will be too narrow. {advice}, or take fewer windows.",
                OverlapWarning,
                stacklevel=5,
            )

    def _read_date(self, given: Any) -> Any:
        """`trained_until`, as a value that the panel's times can be compared with."""
        import pandas as pd

        times = self._training_panel().row_times.distinct
        is_number = isinstance(given, int | np.integer)
        if isinstance(times, pd.DatetimeIndex) and not is_number:
            date = pd.to_datetime(given, errors="coerce")
            if isinstance(date, pd.Timestamp):
                return date.tz_convert(times.tz) if date.tz else date.tz_localize(times.tz)
        elif not isinstance(times, pd.DatetimeIndex) and is_number:
            return given
        raise InvalidInput(
            f"trained_until must be a time like those of train_df, such as {time_text(times[0])}; "
            f"got {given!r}."
        )


def _task(batch: Batch, row: int) -> dict[str, Any]:
    """One row, in the form that Chronos-2 takes."""
    return {
        "target": batch.histories[row],
        "past_covariates": {name: rows[row] for name, rows in batch.past_covariates.items()},
        "future_covariates": {name: rows[row] for name, rows in batch.future_covariates.items()},
    }


def _refuse_overflow(batch: Batch) -> None:
    """One value that is infinite in single precision would turn every row of its pass into NaN."""
    columns = [*batch.past_covariates.items(), *batch.future_covariates.items()]
    for name, rows in [("the target", batch.histories), *columns]:
        for row, values in enumerate(map(np.asarray, rows)):
            if values.dtype != object and (np.abs(values) > np.finfo(np.float32).max).any():
                where = f"row {row}" if batch.ids is None else f"series {batch.ids[row]}"
                raise InvalidInput(
                    f"In {where}, {name} is infinite or too large for Chronos-2. Use NaN for a "
                    "missing value."
                )
