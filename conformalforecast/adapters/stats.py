"""statsforecast: one model for each series."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from conformalforecast.adapters import stats_models
from conformalforecast.adapters.backtest import Backtest
from conformalforecast.adapters.library import LibraryAdapter, column_names
from conformalforecast.adapters.origins import Origins, Prediction, Windows, progress
from conformalforecast.adapters.stats_data import StoredFits, matrix, readable
from conformalforecast.adapters.stats_fallbacks import Fallback, as_frame, warn_of
from conformalforecast.adapters.stats_fit import Fitter
from conformalforecast.adapters.stats_panel import PanelRun
from conformalforecast.adapters.stats_runner import Runner
from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.columns import Frame, require_columns
from conformalforecast.frames.panel import Panel

# Without X_df the library hands over no future values, whereas origins always hold the static ones.
_LACKS_X_DF = ContextVar("lacks_X_df", default=False)


class StatsForecastAdapter(LibraryAdapter):
    """A `StatsForecast` object, fitted or not. It is left exactly as it is.

    Args:
        sf: The object whose models, `fallback_model` and `n_jobs` are used. Its fits serve forecasts
            from the data that they were made on, and never a backtest.
        train_df: A long frame. The exogenous columns are those of the fit, or else all further
            ones that statsforecast can read.
        horizon: The number of steps in a forecast.
        freq: Defaults to `sf.freq`.
        model_name: A model's alias, or a list of them for their mean. By default each is served.
        **columns: `id_col`, `time_col` and `target_col`. They default to those of the fit.

    Attributes:
        model_name: The forecast column: the model's alias, or `"ensemble"` for a list.

    Raises:
        InvalidInput: `sf` is another kind of object, `model_name` does not pick its models,
            `horizon` is malformed, or `train_df` is malformed, does not fit `freq` or lacks a
            column that a model was fitted with.
        UnsupportedCapability: A model cannot be served. The message names it and says why.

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

    _QUANTILE_ADVICE = (
        "Choose a model with intervals of its own, or ConformalIntervals whose `h` is the horizon"
    )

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

    @property
    def fallbacks(self) -> Any:
        """The forecasts that `fallback_model` made in the latest backtest and the latest forecast.

        A frame of ids, cutoffs, `model`, `fallback`, the model's `error`, and the `call`, which is
        "backtest" or "forecast".
        """
        parts: Any = self._by_model().values()
        return as_frame([part._latest_fallbacks for part in parts], self._training_panel())

    @property
    def covariates(self) -> list[str]:
        """The exogenous columns, if a model is known to read them. `AutoConformal` learns from them."""
        return self._past_inputs()

    def _take_models(self, sf: Any) -> None:
        by_alias = {repr(model): model for model in sf.models}
        self._models = [stats_models.checked_copy(by_alias[name]) for name in self._members]
        fallback = sf.fallback_model
        self._fallback = None if fallback is None else stats_models.checked_copy(fallback)
        self._workers = (os.cpu_count() or 1) if sf.n_jobs in (-1, None) else sf.n_jobs
        self._stored = StoredFits(sf) if hasattr(sf, "fitted_") else None
        self._exogenous = self._find_exogenous(sf)
        for model in self._models:
            stats_models.check_can_forecast(model, fallback, bool(self._exogenous))
        self._backtest_fallbacks: dict[tuple[Windows, int], list[Fallback]] = {}
        self._latest_fallbacks: dict[str, list[Fallback]] = {"backtest": [], "forecast": []}

    def _find_exogenous(self, sf: Any) -> list[str]:
        panel = self._training_panel()
        if self._stored is None:
            return readable(panel.frame, panel.covariates)
        # No public attribute names the columns of the fit, or gives their order.
        found = readable(panel.frame, sf._exog)
        if found != sf._exog and self._reads_exogenous():
            raise InvalidInput(
                f"sf was fitted with the exogenous columns {sf._exog}, of which train_df has only "
                f"{found} as numbers or categories. Pass the frame that it was fitted on."
            )
        return found

    def _reads_exogenous(self) -> bool:
        return any(map(stats_models.reads_exogenous, self._models))

    def _past_inputs(self) -> list[str]:
        return list(self._exogenous) if self._reads_exogenous() else []

    def _future_inputs(self) -> list[str]:
        is_demanded = any(map(stats_models.demands_exogenous, self._models))
        return list(self._exogenous) if is_demanded else []

    def _has_quantiles(self) -> bool:
        return all(stats_models.has_intervals(model, self.horizon) for model in self._models)

    def _own_band(self) -> tuple[float, ...]:
        # A naive model's band says nothing that its history does not, and costs a call an origin.
        if all(map(stats_models.repeated_cycle, self._models)):
            return ()
        # A hint must never be the reason that a forecast fails, whichever model comes to make it.
        makers = [model for model in (*self._models, self._fallback) if model is not None]
        is_safe = all(stats_models.has_dependable_band(model, self.horizon) for model in makers)
        return super()._own_band() if is_safe else ()

    def _dated(self, history: ArrayLike) -> Origins:
        """Arrays get the exogenous columns as far as `train_df` has them on their dates."""
        origins, training = super()._dated(history), self._training_panel()
        panel, known = origins.panel, training.history
        varying = set(self._exogenous) - set(training.static_among(self._exogenous))
        if (panel.history.first < known.first).any() or (origins.dates > known.last).any():
            origins = replace(origins, panel=replace(panel, frame=panel.frame.drop(list(varying))))
        elif (origins.dates + self.horizon <= known.last).all():
            future = replace(origins, panel=training, given_future=None).future(self._exogenous)
            origins = replace(origins, given_future=future)
        return origins

    def _forecast_panel(
        self, df: Any, X_df: Any, quantiles: Sequence[float], columns: Sequence[str] | None
    ) -> tuple[Panel, Frame]:
        token = _LACKS_X_DF.set(X_df is None)
        try:
            wanted = None if columns is None else [*columns, *self._exogenous]
            return super()._forecast_panel(df, X_df, quantiles, wanted)
        finally:
            _LACKS_X_DF.reset(token)

    def _forecast(self, origins: Origins, quantiles: Sequence[float]) -> Prediction:
        run = self._prepare(origins)
        if self._stored is not None:
            run = replace(run, stored=self._stored, is_training=origins.panel is self._panel)
        prediction, fallbacks = run.of_all(self._runners(quantiles, None), None)
        self._report(fallbacks, "forecast", len(origins))
        return prediction

    def _backtest(
        self, origins: Origins, quantiles: Sequence[float], shared: Backtest
    ) -> Prediction:
        runners = self._runners(quantiles, shared.refit)
        prediction, fallbacks = self._prepare(origins).of_all(runners, shared.fits)
        self._backtest_fallbacks[shared.windows, shared.refit] = fallbacks
        return prediction

    def _backtested(
        self, windows: Windows, refit: int, quantiles: Sequence[float], partial: bool
    ) -> tuple[Origins, Prediction]:
        # Reported here, so that each method that shares a backtest hears of its own windows.
        origins, prediction = super()._backtested(windows, refit, quantiles, partial)
        if fallbacks := self._backtest_fallbacks[windows, refit]:
            asked = set(zip(self.ids[origins.series].tolist(), origins.times, strict=True))
            fallbacks = [each for each in fallbacks if (each.id, each.cutoff) in asked]
        self._report(fallbacks, "backtest", len(origins))
        return origins, prediction

    def _forecast_held_out(
        self, histories: Sequence[Array], quantiles: Sequence[float]
    ) -> list[Prediction]:
        if self._parts:
            return super()._forecast_held_out(histories, quantiles)
        runners, predictions, fallbacks = self._runners(self._read_quantiles(quantiles), 1), [], []
        for history in progress(histories, len(histories)):
            prediction, own = self._prepare(self._dated(history)).of_all(runners, None)
            predictions.append(prediction)
            fallbacks += own
        self._report(fallbacks, "backtest", len(histories) * len(self.ids))
        return predictions

    def _runners(self, quantiles: Sequence[float], refit: int | None) -> list[Runner]:
        """One for each member. A backtest's models hold nothing that the user's have learned."""
        models, fallback = self._models, self._fallback
        if refit is not None:
            models = [stats_models.untrained(model) for model in models]
            fallback = stats_models.untrained(fallback)
        fitters = [Fitter(model, fallback, self.horizon, tuple(quantiles)) for model in models]
        return [Runner(fitter, refit) for fitter in fitters]

    def _prepare(self, origins: Origins) -> PanelRun:
        """The library hands every exogenous column to every model, whatever its `uses_exog` says."""
        frame = origins.panel.frame
        columns = self._past_inputs() or readable(frame, self._exogenous)
        past = matrix(frame, [self._names.target, *columns])
        return PanelRun(origins, past, self._future_values(origins, columns), self._workers)

    def _future_values(self, origins: Origins, columns: list[str]) -> Array | None:
        if not columns or _LACKS_X_DF.get():
            return None
        given = origins.given_future
        if given is not None and (found := readable(given, columns)) != columns:
            if not self._reads_exogenous() or not set(columns) & set(given.columns):
                return None
            require_columns(given, "X_df", columns)
            raise InvalidInput(
                f"X_df's {[name for name in columns if name not in found]} hold neither numbers "
                "nor categories. Give them the types that they have in train_df."
            )
        return matrix(origins.future(columns), columns).reshape(len(origins), self.horizon, -1)

    def _report(self, fallbacks: list[Fallback], call: str, total: int) -> None:
        self._latest_fallbacks[call] = fallbacks
        warn_of(fallbacks, call, total)
