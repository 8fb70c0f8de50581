"""The ways in which a learned method can get a calibrated band, from simplest to richest."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from conformalforecast.core.arrays import Array, in_threads, map_arrays
from conformalforecast.core.engine import LoadContext
from conformalforecast.core.errors import UnreadableFile
from conformalforecast.core.forecasts import ScaledForecasts
from conformalforecast.core.history import Past
from conformalforecast.core.pooling import Pooling, Tier
from conformalforecast.core.saved import State
from conformalforecast.core.scores import AbsoluteResidual, Scorer
from conformalforecast.methods.auto.sources import one_blas_thread
from conformalforecast.methods.split import SplitEngine
from conformalforecast.methods.version_1 import features
from conformalforecast.methods.version_1.learner import Learner, band
from conformalforecast.methods.version_1.network import QUANTILES
from conformalforecast.methods.version_1.sources import Sources

_ROWS_AT_ONCE = 2_048


@dataclass
class Strategy(SplitEngine):
    """Split conformal prediction, on the view of the forecasts that `_prepare` gives."""

    TAG = "plain"

    @property
    def name(self) -> str:
        return "split conformal"

    def serves(self, forecasts: ScaledForecasts, past: Past) -> Array | bool:
        """Which rows come with what it reads."""
        return True

    @classmethod
    def _from_saved_state(cls, state: State, context: LoadContext) -> Strategy:
        return cls._restored(state, context.method.scorer, context.tiers)


@dataclass
class AcrossSteps(Strategy):
    """All steps' errors together, taken to grow as a random walk's. For very few windows."""

    TAG = "across steps"

    @property
    def name(self) -> str:
        return "split conformal across steps"

    @property
    def _kept_backtest(self) -> None:
        """Its rows are single steps, not paths."""

    def _prepare(self, forecasts: ScaledForecasts, past: Past) -> ScaledForecasts:
        return _as_single_steps(forecasts)

    @classmethod
    def _from_saved_state(cls, state: State, context: LoadContext) -> AcrossSteps:
        return cls._restored(state, replace(context.method.scorer, cumulative=False), context.tiers)


def _as_single_steps(forecasts: ScaledForecasts) -> ScaledForecasts:
    """Each step as a row of its own, in units that grow with the root of the step."""
    unit = np.ones((len(forecasts), 1, 1, 1)) if forecasts.unit is None else forecasts.unit
    growth = np.sqrt(np.arange(1.0, forecasts.horizon + 1))[:, None, None]

    def split(array: Array) -> Array:
        if array.ndim == 1 or array.shape[1] == 1:
            return np.repeat(array, forecasts.horizon, axis=0)
        return array.reshape(-1, 1, *array.shape[2:])

    return map_arrays(split, replace(forecasts, unit=growth * unit))


@dataclass(kw_only=True)
class LearnedBand(Strategy):
    """A learned band, stretched by an order statistic of scores that its networks did not see."""

    TAG = "network"

    sources: Sources
    learner: Learner

    @property
    def name(self) -> str:
        return f"learned from {self.sources}"

    @property
    def _kept_backtest(self) -> None:
        """Its rows hold the learned median, not the model's forecast."""

    def serves(self, forecasts: ScaledForecasts, past: Past) -> Array:
        return self.sources.are_known(forecasts, past)

    def _prepare(self, forecasts: ScaledForecasts, past: Past) -> ScaledForecasts:
        quantiles = np.empty((*forecasts.point.shape, len(QUANTILES)))
        steps = self.scorer.step_counts(forecasts.horizon)

        def fill(start: int) -> None:
            rows = slice(start, start + _ROWS_AT_ONCE)
            quantiles[rows] = self.learner.predict(
                self.sources.read(forecasts.take(rows), past, steps)
            )

        with one_blas_thread():
            in_threads(fill, range(0, len(forecasts), _ROWS_AT_ONCE))
        return _banded(self.scorer, forecasts, quantiles)

    def _saved_state(self) -> State:
        return super()._saved_state() | {
            "features_version": features.VERSION,
            "sources": self.sources.saved_state(),
            "network": self.learner.saved_state(),
        }

    @classmethod
    def _from_saved_state(cls, state: State, context: LoadContext) -> LearnedBand:
        if state["features_version"] != features.VERSION:
            raise UnreadableFile(
                f"The file's networks read version {state['features_version']} of the features, and "
                f"this release has version {features.VERSION}. Upgrade to a newer release."
            )
        sources = Sources.restored(state["sources"])
        learner = Learner.restored(state["network"], sources.season)
        scorer, tiers = _on_learned_scale(context.method.scorer, context.tiers)
        return cls._restored(state, scorer, tiers, sources=sources, learner=learner)


def _on_learned_scale(scorer: Scorer, tiers: list[Tier]) -> tuple[Scorer, list[Tier]]:
    """A learned band makes scores unit-free, so all series share them unless pooling is off."""
    pooling = Pooling("series" if tiers[-1].per_series else "global", tiers[0].per_group, True)
    return replace(scorer, score=AbsoluteResidual()), pooling.tiers


def _banded(scorer: Scorer, forecasts: ScaledForecasts, quantiles: Array) -> ScaledForecasts:
    """Forecasts whose point is the learned median, and whose units are the band's two halves."""
    quantiles = quantiles * scorer.step_counts(forecasts.horizon)[:, None]
    halves = np.empty((*forecasts.point.shape, len(scorer.alphas), 2))
    for level, alpha in enumerate(scorer.alphas.sum(axis=1)):
        central = 1 - alpha * (2 if scorer.is_one_sided else 1)
        lower, centre, upper = band(quantiles, max(central, 0.5))
        halves[:, :, level, 0], halves[:, :, level, 1] = centre - lower, upper - centre
    centre = np.where(forecasts.is_forecast, centre, np.nan)
    np.maximum(halves, np.spacing(np.abs(centre))[..., None, None], out=halves)
    given = forecasts.series, forecasts.origin, centre, forecasts.actual
    return ScaledForecasts(*given, group=forecasts.group, unit=halves)
