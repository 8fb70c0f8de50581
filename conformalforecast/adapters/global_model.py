"""Backtests of a global model: one that is trained on all series at once."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from conformalforecast.adapters.backtest import Backtest
from conformalforecast.adapters.isolation import isolated
from conformalforecast.adapters.library import LibraryAdapter
from conformalforecast.adapters.origins import Origins, Prediction, progress
from conformalforecast.adapters.schedule import cohort_lags, fit_dates
from conformalforecast.core.alignment import misplaced
from conformalforecast.core.arrays import Array, run_starts, split_by
from conformalforecast.core.errors import InsufficientCalibrationSamples, InvalidInput
from conformalforecast.core.history import NEVER
from conformalforecast.frames.columns import Frame, factorize
from conformalforecast.frames.panel import Panel, in_backend_of
from conformalforecast.frames.time import Times

# The rows of history and horizon in one call. Larger calls are no faster.
_ROWS_PER_CALL = 1_000_000
MAX_KEPT_FITS = 64
# Stands in for the date of a fit where the user's own model has seen nothing of the windows.
_AS_IT_IS = -NEVER


def zoned_like(times: Any, panel: Panel) -> Any:
    """A pandas Index of a library's stored times. It turns the zoned times of polars into bare UTC."""
    import pandas as pd

    own = panel.row_times.distinct
    is_bare = isinstance(times, pd.DatetimeIndex) and times.tz is None
    is_zoned = isinstance(own, pd.DatetimeIndex) and own.tz is not None
    return times.tz_localize("UTC") if is_bare and is_zoned else times


class GlobalAdapter(LibraryAdapter):
    """Decides what each fit may see and which origins share a call. A subclass makes the calls."""

    _fitted: Any = None
    """A private copy of the user's fitted object, or None until one is needed."""
    _trained_until: Any = None
    """The last time that `_fitted` has seen, or will see. None if that is unknown."""
    _reads_id = False
    """Whether forecasts depend on a series' id, so that origins cannot pose as series."""
    _couples_series = False
    """Whether forecasts depend on the other series in the call."""
    _needs_every_series = False
    """Whether a call must hold all series, even those that have not begun."""
    _TRAINING_ADVICE = ""

    @abstractmethod
    def _fit(self, seen: Origins) -> Any:
        """A new model, trained on the rows that these origins see."""

    @abstractmethod
    def _predict(self, fitted: Any, origins: Origins, quantiles: Sequence[float]) -> Prediction:
        """One call to the library."""

    @abstractmethod
    def _rows_to_fit(self) -> int:
        """The rows that some series must have before the model can be trained."""

    def _rows_to_forecast(self) -> int:
        return 1

    def _rows_read(self) -> int | None:
        """How many of a history's last rows decide the forecast, or None if all may."""
        return None

    def _can_score(self, origins: Origins) -> Array:
        return origins.length >= self._rows_to_forecast()

    def _isolated(self, *, quiet: bool) -> AbstractContextManager[None]:
        return isolated(quiet=quiet)

    def _adopt(self, fitted: Any, last_times: Any) -> None:
        """Take the user's model, or None if it is unfitted, and the ends of its training data."""
        import pandas as pd

        self._fitted = fitted
        if fitted is None:
            self._trained_until = self._whole.times.max()
        elif last_times is not None:
            native = pd.Series(last_times) if isinstance(last_times, pd.Index) else last_times
            column = nw.from_native(native, series_only=True).alias(self._names.time)
            self._trained_until = zoned_like(
                Times.read(column).distinct, self._training_panel()
            ).max()

    @cached_property
    def _whole(self) -> Origins:
        return Origins.of_all(self._training_panel(), self.horizon)

    def _final_model(self) -> Any:
        if self._fitted is None:
            self._fitted = self._checked_fit(self._whole)
        return self._fitted

    def _older_model(self) -> Any:
        """The fit that serves the origins for which `_is_unseen` holds."""
        return self._final_model()

    def _forecast(self, origins: Origins, quantiles: Sequence[float]) -> Prediction:
        with self._isolated(quiet=False):
            return self._checked_predict(self._final_model(), origins, quantiles)

    def _backtest(
        self, origins: Origins, quantiles: Sequence[float], shared: Backtest
    ) -> Prediction:
        history = origins.panel.history
        since_fit = origins.window % shared.refit if shared.refit else origins.window
        with self._isolated(quiet=True):
            unseen = np.zeros(len(history), dtype=bool)
            if not shared.refit:
                oldest = origins.take(run_starts(origins.series))
                unseen[oldest.series] = self._is_unseen(oldest)
            has_window = history.lengths >= self.horizon + self._rows_to_forecast()
            lags = cohort_lags(history.last, has_window & ~unseen, history)[origins.series]
            due = origins.dates - since_fit * shared.step_size - lags
            dates = self._plan(origins, due, unseen[origins.series])
            return self._run([(origins, dates)], quantiles, shared.fits)[0]

    def _forecast_held_out(
        self, histories: Sequence[Array], quantiles: Sequence[float]
    ) -> list[Prediction]:
        """Forecasts from several histories. A model that has seen what follows is trained anew."""
        wanted, history = self._read_quantiles(quantiles), self._training_panel().history
        windows = [self._dated(matrix) for matrix in histories]
        if (swapped := misplaced(history, histories[0])).any():
            raise InvalidInput(
                f"Row {swapped.argmax()} of the histories holds another series' training data. "
                "Rows must follow `forecaster.ids`."
            )
        unseen = np.all([self._is_unseen(window) for window in windows], axis=0)
        oldest = np.min([window.dates for window in windows], axis=0)
        due = oldest - cohort_lags(oldest, ~unseen, history)
        with self._isolated(quiet=True):
            plans = [(window, self._plan(window, due, unseen)) for window in windows]
            return self._run(plans, wanted, {})

    def _is_unseen(self, origins: Origins) -> Array:
        if self._trained_until is None:
            return np.zeros(len(origins), dtype=bool)
        return np.asarray(origins.times >= self._trained_until)

    def _plan(self, origins: Origins, due: Array, unseen: Array) -> Array:
        """The date of the fit that serves each origin, or `NEVER`."""
        dates = fit_dates(due, origins.dates, self._training_panel().history, self._rows_to_fit())
        # Too early a series would get fits of its own for a few partial windows.
        dates[due < -NEVER // 2] = NEVER
        return np.where(self._can_score(origins), np.where(unseen, _AS_IT_IS, dates), NEVER)

    def _run(
        self,
        plans: Sequence[tuple[Origins, Array]],
        quantiles: Sequence[float],
        fits: dict[Any, Any],
    ) -> list[Prediction]:
        """Forecast each set of origins with the fits of the dates beside it, oldest fit first."""
        results = [self._blank(origins, quantiles) for origins, _ in plans]
        groups: dict[int, list[tuple[Origins, Array, Prediction]]] = {}
        for (origins, dates), result in zip(plans, results, strict=True):
            for date, rows in split_by(dates):
                groups.setdefault(date, []).append((origins, rows, result))
        groups.pop(NEVER, None)
        if not groups:
            raise InsufficientCalibrationSamples(
                f"No window is left to {self.model_name}. It must be trained without the windows, "
                f"which takes {self._rows_to_fit()} earlier rows of some series, and it forecasts "
                f"from {self._rows_to_forecast()} or more. Use longer series or later windows."
            )
        has_trained = False
        for date in progress(sorted(groups), len(groups)):
            try:
                fitted = self._model_at(date, fits)
            except InvalidInput:
                # The oldest fits may just have too little data.
                if has_trained or date in (_AS_IT_IS, max(groups)):
                    raise
                continue
            has_trained = date != _AS_IT_IS
            for origins, rows, result in groups[date]:
                result.put(rows, self._predict_windows(fitted, origins.take(rows), quantiles))
        return results

    def _model_at(self, date: int, fits: dict[Any, Any]) -> Any:
        if date == _AS_IT_IS:
            return self._older_model()
        if date in fits:
            return fits[date]
        panel = self._training_panel()
        seen = Origins.of_all(panel, self.horizon, panel.dates_at(date))
        fitted = self._checked_fit(seen)
        if len(fits) < MAX_KEPT_FITS:
            fits[date] = fitted
        return fitted

    def _predict_windows(
        self, fitted: Any, origins: Origins, quantiles: Sequence[float]
    ) -> Prediction:
        """Forecast from any number of origins a series, as if each had a call to itself."""
        result = self._blank(origins, quantiles)
        for rows in self._calls(origins):
            own = origins.take(rows)
            call = self._in_company(own) if self._couples_series else own
            part = self._checked_predict(fitted, call, quantiles)
            if call is not own:
                part = part.take(np.searchsorted(call.series, own.series))
            result.put(rows, part)
        # A transform may overflow on a handful of values.
        for values in (result.points, result.quantiles):
            values[np.isinf(values)] = np.nan
        return result

    def _calls(self, origins: Origins) -> Iterator[Array]:
        if self._couples_series:
            keys = origins.times.factorize()[0]
        elif self._reads_id:
            keys = origins.window
        else:
            rows = origins.rows_within(self._rows_read()) + self.horizon
            keys = np.cumsum(rows) // _ROWS_PER_CALL
        return (rows for _, rows in split_by(keys))

    def _in_company(self, own: Origins) -> Origins:
        """Origins of one time, joined by the other series as they stood at that time."""
        until = own.panel.dates_at(own.dates[0], own.series[0])
        everyone = Origins.of_all(own.panel, self.horizon, until)
        if not self._needs_every_series:
            everyone = everyone.take(np.flatnonzero(everyone.length >= self._rows_to_forecast()))
        return everyone if own.given_future is None else self._with_training_future(everyone)

    def _checked_fit(self, seen: Origins) -> Any:
        try:
            return self._fit(seen)
        except Exception as error:
            raise InvalidInput(
                f"Training a copy of {self.model_name} on series of up to {seen.length.max()} rows "
                f"failed: {error!r}.{self._hint_at_nan()}{self._TRAINING_ADVICE}"
            ) from error

    def _checked_predict(
        self, fitted: Any, origins: Origins, quantiles: Sequence[float]
    ) -> Prediction:
        try:
            return self._predict(fitted, origins, quantiles)
        except InvalidInput:
            raise
        except Exception as error:
            shortest, hint = origins.length.argmin(), ""
            if origins.length[shortest] < self._rows_to_forecast():
                hint = (
                    f" Series {origins.panel.schema.name_of(origins.series[shortest])} has "
                    f"{origins.length[shortest]} rows, and its features need "
                    f"{self._rows_to_forecast()}. Leave it out, or give it a longer history."
                )
            raise InvalidInput(f"{self.model_name} failed to forecast: {error!r}.{hint}") from error

    def _blank(self, origins: Origins, quantiles: Sequence[float]) -> Prediction:
        return Prediction.blank(len(origins), self.horizon, len(self._members), len(quantiles))

    def _native(self, frame: Frame) -> Any:
        """The frame in the library of `train_df`, which the model's frequency is written for."""
        return in_backend_of(frame, self._training_panel().frame).to_native()

    def _by_origin(self, output: Any, origins: Origins, columns: Sequence[str]) -> Array:
        """(origin, step, column) values of a library's forecast, which orders ids its own way."""
        frame = nw.from_native(output, eager_only=True)
        values = np.column_stack([frame[name].to_numpy() for name in columns]).astype(np.float64)
        values = values.reshape(len(origins), -1, len(columns))
        codes, ids = factorize(frame[self._names.id][:: values.shape[1]])
        ranks = ids if origins.stacked else origins.panel.schema.with_ids(ids)[0]
        return values[np.argsort(np.asarray(ranks)[codes])]
