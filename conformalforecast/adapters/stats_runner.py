"""Forecasting all origins of each series with one statsforecast model, here or in workers."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from conformalforecast.adapters.stats_data import StoredFit
from conformalforecast.adapters.stats_fit import Fit, Fitter, MissingFuture, Window, agree
from conformalforecast.adapters.stats_models import is_standard, may_forward, may_skip_fit
from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput, UnsupportedCapability


@dataclass
class SeriesTask:
    """All the origins of one series."""

    name: str
    rows: Array
    """The target, then the exogenous columns."""
    X_future: Array | None
    """(origin, step, column)."""
    lengths: list[int]
    is_short: bool
    fits: dict[int, Fit]
    """By window, those that an earlier backtest made."""
    stored: StoredFit | None

    def window(self, number: int) -> Window:
        X_future = None if self.X_future is None else self.X_future[number]
        return Window.of(self.rows[: self.lengths[number]], X_future)


@dataclass
class SeriesResult:
    values: Array
    """(origin, step, output): the point, then each quantile."""
    fits: dict[int, Fit]
    fallbacks: dict[int, str] = field(default_factory=dict)
    """By window, the error that made the fallback step in."""
    failure: Exception | None = None
    """Why the last window has no forecast."""
    is_excused: bool = False
    """Whether, despite that failure, the model works on the whole series."""


@dataclass(frozen=True)
class _Shortcut:
    """A fit's `forward` or `forecast`, which gave the point of its `predict` on the same data."""

    method: Callable[..., Any]
    fit: Fit
    window: int
    keeps_parameters: bool
    keeps_band: bool


@dataclass(frozen=True)
class Runner:
    """Calls a model directly: `sf.cross_validation` refuses short series and alters its object."""

    fitter: Fitter
    refit: int | None
    """Windows between fits in a backtest, 0 for one fit. None for a plain forecast."""
    _confirmed: set[type] = field(default_factory=set, init=False)
    """The kinds of fit whose shortcut has passed its check on behalf of all series."""

    def map(self, tasks: Iterable[SeriesTask], count: int, workers: int) -> Iterator[SeriesResult]:
        if workers <= 1 or count == 1:
            yield from map(self, tasks)
            return
        from concurrent.futures import ProcessPoolExecutor

        with ProcessPoolExecutor(workers, initializer=self._start_worker) as pool:
            yield from pool.map(self, tasks, chunksize=1 + count // (20 * workers))

    def __call__(self, task: SeriesTask) -> SeriesResult:
        shape = len(task.lengths), self.fitter.horizon, 1 + len(self.fitter.quantiles)
        result = SeriesResult(np.full(shape, np.nan), task.fits)
        shortcut, is_checked = None, False
        for number in range(len(task.lengths)):
            window = task.window(number)
            try:
                if shortcut and not self._is_due(task, shortcut, number):
                    fit, values = self._follow(shortcut, window)
                else:
                    fit, values = self._fit(task, number, window)
                    if not is_checked and number + 1 < len(task.lengths):
                        shortcut = self._check(fit, number, window, values)
                        # One refusal stands for the series, unless it was the fallback's.
                        is_checked = shortcut is None and fit.error is None
                    if shortcut and shortcut.keeps_parameters:
                        result.fits[shortcut.window] = shortcut.fit
            except Exception as error:
                result.failure, shortcut = self._failure(task, window, error), None
                result.failure.__cause__ = error
            else:
                result.values[number], result.failure = values, None
                if fit.error is not None:
                    result.fallbacks[number] = fit.error
        if result.failure:
            # A backtest only loses the windows that fail, unless a forecast would fail too.
            whole = Window.of(task.rows, window.X_future)
            result.is_excused = self.is_backtest and self.fitter.works_on(whole)
            has_values = not np.isnan(result.values).all()
            if not self.is_backtest or (has_values and not result.is_excused):
                raise result.failure
        if self.refit != 0:
            result.fits = {}
        return result

    @property
    def is_backtest(self) -> bool:
        return self.refit is not None

    def _fit(self, task: SeriesTask, number: int, window: Window) -> tuple[Fit, Array]:
        if task.stored is not None:
            return self.fitter.as_stored(task.stored, window)
        if number in task.fits:
            return task.fits[number], self.fitter.predict(task.fits[number], window)
        return self.fitter.afresh(window)

    def _check(self, fit: Fit, number: int, window: Window, values: Array) -> _Shortcut | None:
        """A faster way to the next windows, if it reproduces the values of this one."""
        forwards = self._forwards and fit.is_fitted and may_forward(fit.model)
        if not forwards and not (self._skips_fits and fit.error is None):
            return None
        # A constant series turns AutoCES into Naive, whose `forecast` is not the model's.
        method = fit.model.forward if forwards else self.fitter.model.forecast
        if fit.error is None and type(fit.model) in self._confirmed:
            return _Shortcut(method, fit, number, forwards, keeps_band=True)
        try:
            theirs = self.fitter.call(method, window)
        except Exception:
            return None
        if not agree(theirs[:, 0], values[:, 0]):
            return None
        keeps_band = agree(theirs, values)
        if keeps_band and fit.error is None and is_standard(fit.model):
            self._confirmed.add(type(fit.model))
        return _Shortcut(method, fit, number, forwards, keeps_band)

    def _follow(self, shortcut: _Shortcut, window: Window) -> tuple[Fit, Array]:
        try:
            values = self.fitter.call(shortcut.method, window)
        except Exception:
            return self.fitter.afresh(window)
        if not shortcut.keeps_band:
            # The point must not depend on whether quantiles were asked for.
            refitted = self.fitter.afresh(window)[1]
            values[:, 1:] = values[:, :1] + refitted[:, 1:] - refitted[:, :1]
        return shortcut.fit, values

    def _is_due(self, task: SeriesTask, shortcut: _Shortcut, number: int) -> bool:
        if not shortcut.keeps_parameters:
            return False
        # A series too short for all windows starts from a handful of values, and outgrows that fit.
        outgrown = task.is_short and task.lengths[number] >= 2 * task.lengths[shortcut.window]
        return outgrown or bool(self.refit and number - shortcut.window >= self.refit)

    @cached_property
    def _forwards(self) -> bool:
        return self.refit != 1 and may_forward(self.fitter.model)

    @cached_property
    def _skips_fits(self) -> bool:
        return not self.fitter.quantiles and may_skip_fit(self.fitter.model)

    def _failure(self, task: SeriesTask, window: Window, error: Exception) -> Exception:
        gaps = ", some of them missing" * bool(np.isnan(window.y).any())
        where = f"on series {task.name} with {len(window.y)} values{gaps}"
        if isinstance(error, UnsupportedCapability):
            return UnsupportedCapability(
                f"{error} {where}. Choose a model and a fallback that have them, or use "
                "SplitConformal or AutoConformal, which need none."
            )
        if isinstance(error, MissingFuture):
            return InvalidInput(
                f"{self.fitter.model!r} failed {where}: {error.__cause__!r}. It was given exogenous "
                "columns, and may need future values of them all. Pass X_df."
            )
        advice = "A `fallback_model` on the StatsForecast object would step in."
        if self.fitter.fallback is not None:
            advice = f"So did its fallback, {self.fitter.fallback!r}."
        return InvalidInput(f"{self.fitter.model!r} failed {where}: {error!r}. {advice}")

    def _start_worker(self) -> None:
        from threadpoolctl import threadpool_limits

        threadpool_limits(1)
        if self.is_backtest:
            warnings.simplefilter("ignore")
