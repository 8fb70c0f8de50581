"""What a learner is told about each forecast, all of it known at the origin."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from conformalforecast.core.arrays import Array, take_or
from conformalforecast.core.forecasts import BAND, COVARIATE, Forecasts
from conformalforecast.core.history import NEVER, History, Past
from conformalforecast.core.saved import State
from conformalforecast.methods.version_1.features import KnownAtOrigin, history_length

# Features bridge a missing actual or two, but not a history that was never brought up to date.
_MOST_STALE_DATES = 2
_ERROR_MEMORY = 128


@dataclass(frozen=True)
class Sources:
    """The sources that one learner reads, besides the forecast itself."""

    season: int
    history: bool = False
    errors: bool = False
    band: bool = False
    covariates: dict[str, list[int] | None] = field(default_factory=dict)
    """For each column, the codes of its commonest categories, or None if it holds numbers."""

    def __str__(self) -> str:
        flags = {"history": self.history, "errors": self.errors, "the model's band": self.band}
        names = [name.removeprefix(COVARIATE) for name in self.covariates]
        return ", ".join([*(label for label, used in flags.items() if used), *names])

    @property
    def memory(self) -> int:
        return history_length(self.season) if self.history else _ERROR_MEMORY

    def are_known(self, forecasts: Forecasts, past: Past) -> Array:
        """Which rows come with these inputs. A series with no past at all counts as new."""
        needed = [*self.covariates, *[BAND] * self.band]
        known = np.full(len(forecasts), all(name in forecasts.columns for name in needed))
        if self.history:
            known &= _is_fresh(past.actuals, forecasts, _MOST_STALE_DATES)
        if self.errors:
            known &= _is_fresh(past.errors, forecasts, 0)
        return known

    def read(self, forecasts: Forecasts, past: Past, steps: Array) -> KnownAtOrigin:
        """Totals are divided by their `steps`, so that they compare with a series' past values."""
        window = forecasts.series, forecasts.origin - self.memory + 1, self.memory
        age = np.maximum(forecasts.origin - _born(past.actuals, forecasts) + 1, 0)
        layers = [
            layer
            for name, codes in self.covariates.items()
            for layer in _layers(forecasts.columns[name], codes)
        ]
        return KnownAtOrigin(
            point=_without_holes(forecasts.point / steps),
            past=past.actuals.window(*window) if self.history else None,
            age=age if self.history else None,
            errors=past.errors.window(*window) if self.errors else None,
            band=forecasts.columns[BAND].astype(np.float64) if self.band else None,
            covariates=np.stack(layers, axis=-1, dtype=np.float64) if layers else None,
        )

    def saved_state(self) -> State:
        flags = {"history": self.history, "errors": self.errors, "band": self.band}
        covariates = [list(pair) for pair in self.covariates.items()]
        return {"season": self.season, **flags, "covariates": covariates}

    @classmethod
    def restored(cls, state: State) -> Sources:
        flags = state["history"], state["errors"], state["band"]
        return cls(state["season"], *flags, dict(state["covariates"]))


def _layers(values: Array, codes: list[int] | None) -> list[Array]:
    return [values] if codes is None else [values == code for code in codes]


def _born(history: History, forecasts: Forecasts) -> Array:
    return take_or(history.born, forecasts.series, NEVER)


def _is_fresh(history: History, forecasts: Forecasts, slack: int) -> Array:
    recent = history.window(forecasts.series, forecasts.origin - slack, slack + 1)
    born = _born(history, forecasts)
    return ~np.isnan(recent).all(axis=1) | (born == NEVER) | (born > forecasts.origin)


def _without_holes(point: Array) -> Array:
    """A step that was not forecast takes its neighbour's value, so the others keep their features."""
    absent = np.isnan(point)
    if not absent.any():
        return point
    source = np.where(absent, absent.argmin(axis=1)[:, None], np.arange(point.shape[1]))
    return np.take_along_axis(point, np.maximum.accumulate(source, axis=1), axis=1)
