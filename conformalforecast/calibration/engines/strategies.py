"""The ways in which a learned method can get a calibrated band, from richest to simplest."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from conformalforecast.calibration.engines.base import THRESHOLD, Job
from conformalforecast.calibration.engines.fixed import FixedEngine
from conformalforecast.calibration.engines.hints import Hints
from conformalforecast.core.arrays import Array
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import Past
from conformalforecast.core.pooling import plan_tiers
from conformalforecast.core.profile import StepProfile
from conformalforecast.core.records import Saved
from conformalforecast.core.scorer import Scorer
from conformalforecast.core.scores import AbsoluteResidual
from conformalforecast.core.threads import in_threads
from conformalforecast.learning import QUANTILES, Learner, band, learn

_ROWS_AT_ONCE = 2_048
# The calibration rows that travel to every worker of a cluster, to serve quantile columns.
_CARRIED_ORIGINS = 2_000


@dataclass
class Strategy(Saved):
    """Split conformal prediction on some view of the forecasts."""

    engine: FixedEngine

    @property
    def name(self) -> str:
        raise NotImplementedError

    def serves(self, forecasts: Forecasts, past: Past) -> Array:
        return np.ones(len(forecasts), dtype=bool)

    def view(self, forecasts: Forecasts, past: Past) -> Forecasts:
        raise NotImplementedError

    def edges(self, forecasts: Forecasts, past: Past) -> Array:
        """(row, step, level, 3): lower edge, centre and upper edge. NaN if scores are too few."""
        view = self.view(forecasts, past)
        low, high = self.engine.scorer.edges(view, self.engine.thresholds(view)[THRESHOLD])
        edges = np.stack(np.broadcast_arrays(low, view.point[..., None], high), axis=-1)
        return edges.reshape(*forecasts.point.shape, -1, 3)

    def quantiles(self, forecasts: Forecasts, past: Past, probabilities: Array) -> Array:
        values = self.engine.quantiles(self.view(forecasts, past), past, probabilities)
        return values.reshape(*forecasts.point.shape, -1)


@dataclass
class Plain(Strategy):
    """What `SplitConformal` would give."""

    profile: StepProfile | None

    @classmethod
    def fit(cls, job: Job, shared: Plain | None) -> Plain:
        profile = None
        if job.scorer.joint:
            profile, backtest = StepProfile.fit(job.scorer, job.backtest, per_series=False)
            job = replace(job, backtest=backtest)
        return cls(
            FixedEngine.fit(replace(job, shared=shared.engine if shared else None), keep=True),
            profile,
        )

    @property
    def name(self) -> str:
        return "split conformal"

    def view(self, forecasts: Forecasts, past: Past) -> Forecasts:
        forecasts = replace(forecasts, unit=self.engine.scorer.score.unit(forecasts))
        return forecasts if self.profile is None else self.profile.apply(forecasts)


@dataclass
class AcrossSteps(Strategy):
    """All steps' errors together, taken to grow as a random walk's. For very few windows."""

    @classmethod
    def fit(cls, job: Job) -> AcrossSteps:
        scorer = replace(job.scorer, cumulative=False, limits=(-np.inf, np.inf))
        single = Job(scorer, job.tiers, _as_single_steps(scorer, job.backtest), job.past, None)
        return cls(FixedEngine.fit(single, keep=True))

    @property
    def name(self) -> str:
        return "split conformal across steps"

    def view(self, forecasts: Forecasts, past: Past) -> Forecasts:
        return _as_single_steps(self.engine.scorer, forecasts)


def _as_single_steps(scorer: Scorer, forecasts: Forecasts) -> Forecasts:
    unit, growth = scorer.score.unit(forecasts), np.sqrt(np.arange(1.0, forecasts.horizon + 1))
    unit = growth[:, None, None] * (np.ones((len(forecasts), 1, 1, 1)) if unit is None else unit)
    return replace(forecasts, unit=unit, columns={}).one_row_a_step(forecasts.horizon)


@dataclass
class Learned(Strategy):
    """A learned band, stretched by an order statistic of scores that its networks did not see."""

    hints: Hints
    learner: Learner

    @classmethod
    def fit(cls, job: Job, hints: Hints) -> tuple[Learned, Job] | None:
        """The strategy and the job of its out-of-fold bands, or None with too little to learn from."""
        backtest = job.backtest
        assert backtest.actual is not None
        inputs, actual = hints.read(backtest, job.past), backtest.actual / hints.steps(backtest)
        with _one_blas_thread():
            learned = learn(inputs, actual, backtest.series, backtest.origin, hints.season)
        if learned is None:
            return None
        banded = _banded_job(job, hints, learned[1])
        return cls(FixedEngine.fit(banded, keep=True), hints, learned[0]), banded

    def for_part(self, job: Job) -> Learned:
        """The same networks for other series. Only scores kept by series are worked out anew."""
        if not self.engine.tiers[0].per_series:
            kept = self.engine.backtest
            assert kept is not None
            rows = np.sort(np.random.default_rng(0).permutation(len(kept))[:_CARRIED_ORIGINS])
            return replace(self, engine=replace(self.engine, backtest=kept.take(rows)))
        banded = _banded_job(job, self.hints, self._predict(job.backtest, job.past))
        return replace(self, engine=FixedEngine.fit(banded, keep=True))

    @property
    def name(self) -> str:
        return f"learned from {self.hints}"

    def serves(self, forecasts: Forecasts, past: Past) -> Array:
        return self.hints.are_known(forecasts, past)

    def view(self, forecasts: Forecasts, past: Past) -> Forecasts:
        return _banded(self.engine.scorer, self.hints, forecasts, self._predict(forecasts, past))

    def _predict(self, forecasts: Forecasts, past: Past) -> Array:
        quantiles = np.empty((*forecasts.point.shape, len(QUANTILES)))

        def fill(start: int) -> None:
            rows = slice(start, start + _ROWS_AT_ONCE)
            quantiles[rows] = self.learner.predict(self.hints.read(forecasts.take(rows), past))

        with _one_blas_thread():
            in_threads(fill, range(0, len(forecasts), _ROWS_AT_ONCE))
        return quantiles


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _one_blas_thread() -> Any:
    """The networks' matrices are so small that BLAS's own threads only get in the way."""
    return _thread_pools().limit(limits=1, user_api="blas")


def _banded_job(job: Job, hints: Hints, quantiles: Array) -> Job:
    scorer = replace(job.scorer, score=AbsoluteResidual())
    pooling = "series" if job.tiers[-1].per_series else "global"
    tiers = plan_tiers(pooling, grouped=job.backtest.group is not None, unit_free=True)
    return Job(scorer, tiers, _banded(scorer, hints, job.backtest, quantiles), job.past, None)


def _banded(scorer: Scorer, hints: Hints, forecasts: Forecasts, quantiles: Array) -> Forecasts:
    """Forecasts whose point is the learned median, and whose units are the band's two halves."""
    quantiles = quantiles * hints.steps(forecasts)[:, None]
    halves = np.empty((*forecasts.point.shape, len(scorer.alphas), 2))
    for level, alpha in enumerate(scorer.alphas.sum(axis=1)):
        central = 1 - alpha * (2 if scorer.tails in ("lower", "upper") else 1)
        lower, centre, upper = band(quantiles, max(central, 0.5))
        halves[:, :, level, 0], halves[:, :, level, 1] = centre - lower, upper - centre
    centre = np.where(forecasts.is_forecast, centre, np.nan)
    np.maximum(halves, np.spacing(np.abs(centre))[..., None, None], out=halves)
    return replace(forecasts, point=centre, quantiles=None, unit=halves, columns={})
