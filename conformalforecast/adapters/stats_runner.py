"""Forecasting one series with one statsforecast model, in this process or a worker."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from conformalforecast.adapters.isolation import isolated
from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput, UnsupportedCapability
from conformalforecast.frames.naming import rounded

# No level means the median, so it is the middle of a very narrow band.
_MEDIAN_LEVEL = 0.001


@dataclass
class SeriesTask:
    """All the origins of one series."""

    name: str
    y: Array
    X: Array | None
    X_future: Array | None
    lengths: list[int]
    is_short: bool
    fits: dict[int, Any]


@dataclass
class _Result:
    values: Array
    fits: dict[int, Any]
    failure: Exception | None = None


@dataclass
class Runner:
    """Calls a model directly: `sf.cross_validation` refuses short series and alters its object."""

    model: Any
    fallback: Any
    horizon: int
    quantiles: tuple[float, ...]
    refit: int | None
    """Windows between fits in a backtest, 0 for one fit. None for a plain forecast."""

    def __call__(self, job: SeriesTask) -> _Result:
        shape = len(job.lengths), self.horizon, 1 + len(self.quantiles)
        result = _Result(np.full(shape, np.nan), job.fits)
        levels = sorted({_level(probability) for probability in self.quantiles})
        fitted, fitted_at = None, None
        with isolated(quiet=self.refit is not None):
            for window, length in enumerate(job.lengths):
                steps = slice(window * self.horizon, (window + 1) * self.horizon)
                data = {"y": job.y[:length], "X": None if job.X is None else job.X[:length]}
                ahead = {
                    "h": self.horizon,
                    "X_future": None if job.X_future is None else job.X_future[steps],
                }
                request = {**data, **ahead, **({"level": levels} if levels else {})}
                try:
                    if self.refit in (None, 1) or not self._carries_forward():
                        output = self._with_fallback("forecast", request)
                    else:
                        if fitted_at is None or self._is_due(job, fitted_at, window):
                            if window not in job.fits:
                                job.fits[window] = self._with_fallback("fit", data)
                            fitted, fitted_at = job.fits[window], window
                        output = getattr(fitted, "forward", fitted.forecast)(**request)  # type: ignore[union-attr]
                except Exception as error:
                    failure = InvalidInput(
                        f"{self.model!r} failed on series {job.name} with {length} values"
                        f"{', some of them missing' * bool(np.isnan(job.y[:length]).any())}: "
                        f"{error!r}. A `fallback_model` on the StatsForecast object would step in."
                    )
                    # A backtest's first windows may just be too short for the model.
                    if self.refit is None or not np.isnan(result.values).all():
                        raise failure from error
                    result.failure, fitted_at = failure, None
                else:
                    result.values[window] = self._read(output)
        return result

    def _carries_forward(self) -> bool:
        return hasattr(self.model, "forward")

    def _is_due(self, job: SeriesTask, fitted_at: int, window: int) -> bool:
        # A series too short for all windows starts from a handful of values, and outgrows that fit.
        outgrown = job.is_short and job.lengths[window] >= 2 * job.lengths[fitted_at]
        return outgrown or bool(self.refit and window - fitted_at >= self.refit)

    def _with_fallback(self, method: str, arguments: dict[str, Any]) -> Any:
        try:
            return getattr(self.model.new(), method)(**arguments)
        except Exception:
            if self.fallback is None:
                raise
            return getattr(self.fallback.new(), method)(**arguments)

    def _read(self, output: dict[str, Any]) -> Array:
        columns = [output["mean"]]
        for probability in self.quantiles:
            low, high = (output.get(f"{side}-{_level(probability)}") for side in ("lo", "hi"))
            if low is None or high is None:
                raise UnsupportedCapability(f"{self.model!r} returned no intervals.")
            columns.append(
                low if probability < 0.5 else high if probability > 0.5 else (low + high) / 2
            )
        return np.array(columns).T


def _level(probability: float) -> float:
    return rounded(abs(200 * probability - 100)) or _MEDIAN_LEVEL


def one_thread() -> None:
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)
