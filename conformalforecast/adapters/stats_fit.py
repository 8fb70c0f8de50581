"""One statsforecast model at one origin: `fit` and `predict` as the library calls them."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from conformalforecast.adapters.isolation import isolated
from conformalforecast.adapters.stats_data import StoredFit
from conformalforecast.adapters.stats_models import can_fit, copy_to_fit, has_dependable_band
from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import UnsupportedCapability
from conformalforecast.frames.naming import rounded

# No level means the median, so it is the middle of a very narrow band.
_MEDIAN_LEVEL = 0.001
# Two answers are the same up to rounding, which in single precision is coarse.
_TOLERANCE = 1e-6


class Window(NamedTuple):
    """What a model is given at one origin."""

    y: Array
    X: Array | None
    X_future: Array | None

    @classmethod
    def of(cls, rows: Array, X_future: Array | None) -> Window:
        """From rows of the target and the exogenous columns."""
        return cls(rows[:, 0], rows[:, 1:] if rows.shape[1] > 1 else None, X_future)


@dataclass(frozen=True)
class Fit:
    """A model that can forecast from one origin."""

    model: Any
    is_fitted: bool = True
    """If not, its `forecast` does the fitting."""
    error: str | None = None
    """If it is the fallback, why it had to step in."""


class MissingFuture(Exception):
    """A model was fitted with exogenous columns, and fails without their future values."""


@dataclass(frozen=True)
class Fitter:
    """Its forecasts are (step, output) arrays: the point, then each quantile."""

    model: Any
    fallback: Any
    horizon: int
    quantiles: tuple[float, ...]

    def afresh(self, window: Window) -> tuple[Fit, Array]:
        """Fit the model, or else its fallback, and forecast."""
        try:
            return self._attempt(self.model, window)
        except (UnsupportedCapability, MissingFuture):
            raise
        except Exception as error:
            if self.fallback is not None:
                return self._attempt(self.fallback, window, repr(error))
            # `sf.forecast` may work where `sf.fit` does not: it needs no conformal scores for a point.
            fit = Fit(copy.deepcopy(self.model), is_fitted=False)
            try:
                return fit, self.predict(fit, window)
            except Exception:
                raise error from None

    def works_on(self, window: Window) -> bool:
        return _works(partial(self.afresh, window))

    def as_stored(self, stored: StoredFit, window: Window) -> tuple[Fit, Array]:
        """Forecast with the user's own fit, unless it was made on other data."""
        own = Window.of(stored.rows.copy(), window.X_future)
        with isolated(quiet=True):
            is_stale = self._is_stale(stored.model, own)
            error = None if is_stale else self._why_it_fell_back(stored.model, own)
        if is_stale:
            return self.afresh(window)
        fit = Fit(copy.deepcopy(stored.model), error=error)
        return fit, self.predict(fit, own)

    def predict(self, fit: Fit, window: Window) -> Array:
        if fit.is_fitted:
            call = partial(fit.model.predict, h=self.horizon, X=window.X_future)
        else:
            call = partial(fit.model.forecast, h=self.horizon, **window._asdict())
        try:
            return self._read(call(**self._level))
        except Exception as error:
            if self.quantiles and _works(call):
                if not has_dependable_band(fit.model, self.horizon):
                    raise self._no_intervals(fit, error) from error
                # Too few values for a band. Most models say so with NaN, but AutoCES raises.
                values = np.full((self.horizon, 1 + len(self.quantiles)), np.nan)
                values[:, 0] = call()["mean"]
                return values
            if fit.is_fitted and window.X is not None and window.X_future is None:
                raise MissingFuture(*error.args) from error
            raise

    def call(self, method: Callable[..., Any], window: Window) -> Array:
        """Forecast by a model's `forward` or `forecast`."""
        y, X, X_future = window
        return self._read(method(y=y, h=self.horizon, X=X, X_future=X_future, **self._level))

    def _attempt(self, model: Any, window: Window, error: str | None = None) -> tuple[Fit, Array]:
        model = copy_to_fit(model)
        if can_fit(model):
            fit = Fit(model.fit(y=window.y, X=window.X), error=error)
        else:
            fit = Fit(model, is_fitted=False, error=error)
        return fit, self.predict(fit, window)

    def _is_stale(self, fitted: Any, window: Window) -> bool:
        """`sf.forecast` and `sf.cross_validation` replace an object's data but keep its fits.

        They leave no trace, so a fit counts as stale if fitting again gives another answer, and
        not by chance. Two random fits may well agree, so drawing random numbers counts as chance.
        """

        def point(model: Any) -> Array:
            return np.asarray(model.predict(h=self.horizon, X=window.X_future)["mean"])

        def refitted() -> Array:
            return point(copy.deepcopy(fitted).fit(y=window.y, X=window.X))

        try:
            again = refitted()
            if agree(point(copy.deepcopy(fitted)), again):
                return False
            state = _random_state()
            return agree(again, refitted()) and state == _random_state()
        except Exception:
            return False

    def _why_it_fell_back(self, fitted: Any, window: Window) -> str | None:
        """The library keeps no record, and gives the fallback the model's alias."""
        if self.fallback is None:
            return None
        if type(fitted) is type(self.model) and type(fitted) is not type(self.fallback):
            return None
        try:
            copy.deepcopy(self.model).fit(y=window.y, X=window.X)
        except Exception as error:
            return repr(error)
        return None

    def _no_intervals(self, fit: Fit, error: Exception) -> UnsupportedCapability:
        maker = f"The fallback {self.fallback!r} of " if fit.error else ""
        return UnsupportedCapability(f"{maker}{self.model!r} gave no intervals ({error!r})")

    @cached_property
    def _level(self) -> dict[str, list[float]]:
        levels = sorted({_level_of(probability) for probability in self.quantiles})
        return {"level": levels} if levels else {}

    def _read(self, output: dict[str, Any]) -> Array:
        values = np.empty((self.horizon, 1 + len(self.quantiles)))
        values[:, 0] = output["mean"]
        for position, probability in enumerate(self.quantiles, start=1):
            low, high = (output[f"{side}-{_level_of(probability)}"] for side in ("lo", "hi"))
            if probability == 0.5:
                values[:, position] = (low + high) / 2
            else:
                values[:, position] = low if probability < 0.5 else high
        return values


def agree(first: Array, second: Array) -> bool:
    if (first == second).all():  # The usual case, and far cheaper than what follows.
        return True
    return np.allclose(first, second, rtol=_TOLERANCE, atol=0, equal_nan=True)


def _random_state() -> bytes:
    return pickle.dumps(np.random.get_state())  # noqa: NPY002


def _works(call: Callable[[], Any]) -> bool:
    try:
        call()
    except Exception:
        return False
    return True


def _level_of(probability: float) -> float:
    return rounded(abs(200 * probability - 100)) or _MEDIAN_LEVEL
