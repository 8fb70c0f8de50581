"""statsforecast: one model for each series."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from conformalforecast.adapters.backtest import Backtest
from conformalforecast.adapters.library import LibraryAdapter, column_names
from conformalforecast.adapters.origins import Origins, Prediction, progress
from conformalforecast.adapters.stats_runner import Runner, SeriesTask, one_thread
from conformalforecast.core.arrays import Array, run_starts
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.columns import Column, Frame, is_numeric, numbers

# Fitted models are kept for later backtests of the same windows, up to this many series.
_MAX_KEPT_FITS = 10_000


class StatsForecastAdapter(LibraryAdapter):
    """A `StatsForecast` object, fitted or not. It is left exactly as it is.

    Args:
        sf: The object whose models, `fallback_model` and `n_jobs` are used.
        train_df: A long frame. Further numeric columns are exogenous, as in statsforecast.
        horizon: The number of steps in a forecast.
        freq: Defaults to `sf.freq`.
        model_name: A model's alias, or a list of them for their mean. Optional with one model.
        **columns: `id_col`, `time_col` and `target_col`. They default to those of the fit.

    Attributes:
        model_name: The forecast column: the model's alias, or `"ensemble"` for several.

    Raises:
        InvalidInput: `sf` is another kind of object, `model_name` does not pick its models,
            `horizon` is malformed, or `train_df` is malformed or does not fit `freq`.

    Examples:
        >>> import pandas as pd
        >>> from statsforecast import StatsForecast
        >>> from statsforecast.models import SeasonalNaive
        >>> df = pd.DataFrame({"unique_id": "a", "ds": range(6), "y": [1.0, 5.0] * 3})
        >>> sf = StatsForecast([SeasonalNaive(season_length=2)], freq=1)
        >>> StatsForecastAdapter(sf, df, horizon=2).forecast()
          unique_id  ds  cutoff  SeasonalNaive
        0         a   6       5            1.0
        1         a   7       5            5.0
    """

    _QUANTILE_ADVICE = "Choose a model with intervals of its own"

    def __init__(
        self,
        sf: Any,
        train_df: Any,
        *,
        horizon: int,
        freq: Any = None,
        model_name: str | Sequence[str] | None = None,
        **columns: str,
    ) -> None:
        if not hasattr(sf, "fallback_model"):
            raise InvalidInput(f"sf must be a StatsForecast object; got {type(sf).__name__}.")
        super().__init__(
            sf,
            train_df=train_df,
            horizon=horizon,
            freq=sf.freq if freq is None else freq,
            model_name=model_name,
            available=list(map(repr, sf.models)),
            **column_names(sf, columns),
        )

    def _take_models(self, sf: Any) -> None:
        by_alias = {repr(model): model for model in sf.models}
        self._models = [copy.deepcopy(by_alias[name]) for name in self._members]
        self._fallback = copy.deepcopy(sf.fallback_model)
        self._workers = (os.cpu_count() or 1) if sf.n_jobs in (-1, None) else sf.n_jobs

    def _own_band(self) -> tuple[float, ...]:
        # A naive model's band says nothing that its history does not, and costs a call an origin.
        return () if all(map(_repeated_cycle, self._models)) else super()._own_band()

    def _has_quantiles(self) -> bool:
        return all(map(_has_intervals, self._models))

    def _past_inputs(self) -> list[str]:
        parts = [getattr(model, "trend_forecaster", model) for model in self._models]
        if not any(getattr(model, "uses_exog", False) for model in (*parts, self._fallback)):
            return []
        panel = self._training_panel()
        return [name for name in panel.covariates if _is_exogenous(panel.frame[name])]

    def _future_inputs(self) -> list[str]:
        return self._past_inputs()

    def _forecast(self, origins: Origins, quantiles: Sequence[float]) -> Prediction:
        return self._run(origins, quantiles, None)

    def _backtest(
        self, origins: Origins, quantiles: Sequence[float], shared: Backtest
    ) -> Prediction:
        return self._run(origins, quantiles, shared)

    def _run(
        self, origins: Origins, quantiles: Sequence[float], shared: Backtest | None
    ) -> Prediction:
        members = [
            self._run_member(i, origins, quantiles, shared) for i in range(len(self._models))
        ]
        values = np.stack(members, axis=-1)
        return Prediction(values[:, :, 0], values[:, :, 1:].mean(axis=-1))

    def _run_member(
        self, member: int, origins: Origins, quantiles: Sequence[float], shared: Backtest | None
    ) -> Array:
        """(origin, step, output): the point, then each quantile."""
        model, history = self._models[member], origins.panel.by_row
        if (cycle := _repeated_cycle(model)) and not quantiles:
            last_cycle = history.window(
                origins.series, origins.length - cycle, min(cycle, self.horizon)
            )
            return last_cycle[:, np.arange(self.horizon) % cycle, None]

        runner = Runner(
            model, self._fallback, self.horizon, tuple(quantiles), shared.refit if shared else None
        )
        keeps_fits = shared is not None and not shared.refit and len(history) <= _MAX_KEPT_FITS
        fits = shared.fits if shared and keeps_fits else {}
        starts = run_starts(origins.series)
        jobs = self._jobs(
            origins, starts, [fits.get((member, s), {}) for s in origins.series[starts]]
        )
        values = np.empty((len(origins), self.horizon, 1 + len(quantiles)))
        with ExitStack() as stack:
            results = map(runner, jobs)
            if self._workers > 1 and len(starts) > 1:
                from concurrent.futures import ProcessPoolExecutor

                pool = stack.enter_context(
                    ProcessPoolExecutor(self._workers, initializer=one_thread)
                )
                results = pool.map(runner, jobs, chunksize=1 + len(starts) // (20 * self._workers))  # type: ignore[assignment]
            failures = []
            for start, result in zip(starts, progress(results, len(starts)), strict=True):
                values[start : start + len(result.values)] = result.values
                if result.failure and np.isnan(result.values).all():
                    failures.append(
                        (origins.length[start + len(result.values) - 1], result.failure)
                    )
                if keeps_fits:
                    fits[member, origins.series[start]] = result.fits
        if failures:
            # Only shortness excuses a series, and one as long as those that worked is not short.
            length, failure = max(failures, key=lambda pair: pair[0])
            worked = origins.length[~np.isnan(values).all(axis=(1, 2))]
            if not len(worked) or length >= np.median(worked):
                raise failure
        return values

    def _jobs(
        self, origins: Origins, starts: Array, fits: list[dict[int, Any]]
    ) -> Iterable[SeriesTask]:
        panel, exogenous = origins.panel, self._past_inputs()
        past = _matrix(panel.frame, exogenous)
        ahead = _matrix(origins.future(exogenous), exogenous) if exogenous else None
        for start, stop, known in zip(starts, [*starts[1:], len(origins)], fits, strict=True):
            series = origins.series[start]
            rows = slice(*panel.by_row.offsets[series : series + 2])
            yield SeriesTask(
                name=panel.schema.name_of(series),
                y=panel.by_row.values[rows].copy(),
                X=None if past is None else past[rows],
                X_future=None
                if ahead is None
                else ahead[start * self.horizon : stop * self.horizon],
                lengths=origins.length[start:stop].tolist(),
                is_short=bool(origins.window[start] > 0),
                fits=known,
            )


def _repeated_cycle(model: Any) -> int:
    """The length of the cycle that a naive model repeats, or 0 for any other model."""
    from statsforecast.models import Naive, SeasonalNaive

    return model.season_length if type(model) is SeasonalNaive else int(type(model) is Naive)


def _has_intervals(model: Any) -> bool:
    from statsforecast.models import MFLES, AutoMFLES, SklearnModel

    if getattr(model, "prediction_intervals", None) is not None:
        return True
    model = getattr(model, "trend_forecaster", model)
    unflagged = isinstance(model, (MFLES, AutoMFLES, SklearnModel))
    return not (unflagged or getattr(model, "only_conformal_intervals", False))


def _is_exogenous(column: Column) -> bool:
    return is_numeric(column) and column.dtype not in (nw.Categorical, nw.Enum)


def _matrix(frame: Frame, columns: list[str]) -> Array | None:
    return np.column_stack([numbers(frame[name]) for name in columns]) if columns else None
