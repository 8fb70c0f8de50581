"""Learned methods: the best strategy on held-out scores, and a tracker that keeps it on its level."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from conformalforecast.calibration.engines.base import (
    THRESHOLD,
    Arrays,
    Engine,
    Issued,
    Job,
    Outcomes,
)
from conformalforecast.calibration.engines.fixed import FixedEngine
from conformalforecast.calibration.engines.hints import Hints
from conformalforecast.calibration.engines.strategies import AcrossSteps, Learned, Plain, Strategy
from conformalforecast.core.arrays import Array, grown, ratio
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import Past, date_range
from conformalforecast.core.metrics import pinball
from conformalforecast.core.pooling import CHANGE
from conformalforecast.core.scores import AbsoluteResidual, QuantileScore
from conformalforecast.learning import MAX_CELLS

_MAX_ORIGINS = 60_000
# The tracker's steps in log width, for each series and for the panel as a whole.
OWN_RATE, SHARED_RATE = 0.05, 0.3
_LOG_LIMITS = -1.5, 6.0
# Further inputs are kept unless they do harm, since a rare promotion hardly moves an average.
_HARM = 1.01


@dataclass
class LearnedEngine(Engine):
    """`prepare` puts a calibrated band in `quantiles`, and thresholds stretch it."""

    ADAPTS: ClassVar[bool] = True

    strategies: list[Strategy]
    """A row gets the first that can serve it."""
    losses: dict[str, float]
    own: Array
    """(series, step, level, tail) logs of the stretch. `shared` is added for every series."""
    shared: Array

    @classmethod
    def fit(cls, job: Job, candidates: Sequence[Hints]) -> LearnedEngine:
        """`candidates` run from the fewest inputs to the most."""
        if isinstance(job.shared, LearnedEngine):
            strategies, losses = _for_part(job, job.shared.strategies), job.shared.losses
        else:
            strategies, losses = _choose(job, candidates)
        shape = len(job.scorer.delays(job.backtest.horizon)), *job.scorer.alphas.shape
        own = np.zeros((len(job.past.actuals), *shape))
        return cls(
            replace(job.scorer, score=QuantileScore()), strategies, losses, own, np.zeros(shape)
        )

    @property
    def memory(self) -> int:
        learned = [s.hints.memory for s in self.strategies if isinstance(s, Learned)]
        return max([super().memory, *learned])

    @property
    def reads_errors(self) -> bool:
        return any(s.hints.errors for s in self.strategies if isinstance(s, Learned))

    def details(self, series: int) -> dict[str, Any]:
        return {
            "strategy": self.strategies[0].name,
            "fallbacks": [strategy.name for strategy in self.strategies[1:]],
            "held_out_scores": dict(self.losses),
            "stretch": self._stretch(np.arange(series)),
        }

    def prepare(self, forecasts: Forecasts, past: Past) -> Forecasts:
        edges = self._first_served(
            forecasts, past, lambda strategy, part: strategy.edges(part, past)
        )
        low, centre, high = np.moveaxis(edges, -1, 0)
        if forecasts.constant is not None and not np.isnan(forecasts.constant).all():
            constant = (forecasts.constant * self.scorer.step_counts(forecasts.horizon))[..., None]
            low, high = (
                np.where(constant < low, constant, low),
                np.where(constant > high, constant, high),
            )
        # A band of no width could never be stretched, so the series' own scale is a floor.
        floor = np.zeros((len(forecasts), 1, 1))
        if forecasts.scales is not None:
            floor = 0.1 * np.nan_to_num(forecasts.scales[..., CHANGE, None])
        halves = np.abs(np.stack([centre - low, high - centre], axis=-1))
        unit = np.maximum(halves, floor[..., None] + 1e-150)
        quantiles = np.concatenate(
            [np.minimum(low, high)[..., ::-1], np.maximum(low, high)], axis=-1
        )
        return replace(forecasts, quantiles=quantiles, unit=unit)

    def thresholds(self, forecasts: Forecasts) -> Arrays:
        thresholds = self._stretch(forecasts.series) - 1
        if forecasts.constant is not None and (flat := ~np.isnan(forecasts.constant[:, 0])).any():
            thresholds[flat] = np.maximum(thresholds[flat], 0)
        return {THRESHOLD: thresholds}

    def scores(self, forecasts: Forecasts, actual: Array | None) -> Array:
        # The tracker reads only misses, so any score will do that says which outcomes are known.
        plain = replace(self.scorer, score=AbsoluteResidual(), tails="both")
        return plain.scores(replace(forecasts, unit=None), actual)

    def missed(self, issued: Issued, actual: Array, score: Array) -> Array:
        return self.scorer.outside(issued.bounds, self.scorer.clip(actual))

    def learn(self, outcomes: Outcomes) -> None:
        self.own = grown(self.own, int(outcomes.series.max()) + 1)
        error = (outcomes.missed - self.scorer.alphas) * outcomes.damping
        cells = outcomes.series, outcomes.step
        self.own[cells] = np.clip(self.own[cells] + OWN_RATE * error, *_LOG_LIMITS)
        # The panel's signal is strong, so at long delays it must act slowly or it overshoots.
        error *= np.minimum(SHARED_RATE, 2 * outcomes.damping) / (len(self.own) + 10)
        for level, tail in np.ndindex(self.scorer.alphas.shape):
            self.shared[:, level, tail] += np.bincount(
                outcomes.step, error[:, level, tail], len(self.shared)
            )
        np.clip(self.shared, *_LOG_LIMITS, out=self.shared)

    def quantiles(self, forecasts: Forecasts, past: Past, probabilities: Array) -> Array:
        wanted, position = np.unique(np.append(probabilities, 0.5), return_inverse=True)
        values = self._first_served(
            forecasts, past, lambda s, part: s.quantiles(part, past, wanted)
        )
        median, stretch = (
            values[..., position[-1:]],
            self._stretch(forecasts.series)[:, :, 0].mean(-1),
        )
        return self.scorer.clip(median + (values[..., position[:-1]] - median) * stretch[..., None])

    def _stretch(self, series: Array) -> Array:
        own = grown(self.own, int(series.max()) + 1).take(series, axis=0)
        return np.exp(np.clip(own + self.shared, *_LOG_LIMITS))

    def _first_served(
        self, forecasts: Forecasts, past: Past, answer: Callable[[Strategy, Forecasts], Array]
    ) -> Array:
        """(row, step, ...) answers, each cell's from the first strategy that has one."""
        values, waiting = None, np.ones(len(forecasts), dtype=bool)
        for strategy in self.strategies:
            rows = np.flatnonzero(waiting & strategy.serves(forecasts, past))
            if len(rows) == len(forecasts) and values is None:
                values = answer(strategy, forecasts)
            elif len(rows):
                found = answer(strategy, forecasts.take(rows))
                values = (
                    np.full((len(forecasts), *found.shape[1:]), np.nan)
                    if values is None
                    else values
                )
                values[rows] = np.where(np.isnan(values[rows]), found, values[rows])
            if values is not None:
                if not (unknown := np.isnan(values)).any():
                    break
                cells = np.logical_or.reduce(unknown.reshape(*forecasts.point.shape, -1), axis=2)
                waiting = np.logical_or.reduce(cells & forecasts.is_forecast, axis=1)
        assert values is not None
        return values


def _choose(job: Job, candidates: Sequence[Hints]) -> tuple[list[Strategy], dict[str, float]]:
    """Keep each candidate that beats all simpler strategies."""
    plain = Plain.fit(job, None)
    strategies: list[Strategy] = [plain]
    assert job.backtest.actual is not None
    counts = (job.backtest.is_forecast & ~np.isnan(job.backtest.actual)).sum(axis=0)
    if counts.min() < job.scorer.needed and not job.scorer.joint:
        across = AcrossSteps.fit(job)
        strategies = [across] if counts.max() < job.scorer.needed else [plain, across]

    windows = np.bincount(job.backtest.series)
    count = min(_MAX_ORIGINS, max(1, MAX_CELLS // job.backtest.horizon))
    if len(job.backtest) > count:
        rows = np.random.default_rng(0).choice(len(job.backtest), count, replace=False)
        job = replace(job, backtest=job.backtest.take(np.sort(rows)))
    baseline = _later_losses(replace(job, backtest=plain.view(job.backtest, job.past)))
    losses, bar = {plain.name: 1.0}, _bar(windows, job.scorer.needed)
    for hints in candidates:
        if (fitted := Learned.fit(job, hints)) is not None:
            strategy, banded = fitted
            losses[strategy.name] = loss = _relative_loss(
                _later_losses(banded), baseline, job.backtest
            )
            # With nothing held out that split conformal can serve, the learner's pool is the safer.
            if not loss >= bar:
                strategies.insert(0, strategy)
                bar = loss * _HARM
    return strategies, losses


def _bar(windows: Array, needed: int) -> float:
    """The held-out loss, relative to split conformal's, below which a learner is used."""
    windows = windows[windows > 0]
    if len(windows) < 8:
        return 0.97  # So few series' scores are noisy, and the gain must be clear.
    # The holdout flatters split conformal on few windows: short of scores there, it borrows the
    # pool, but in use it would rest on each series' own handful.
    return 1.05 if np.median(windows) < 3 * needed else 1.0


def _for_part(job: Job, shared: list[Strategy]) -> list[Strategy]:
    return [
        Plain.fit(job, s)
        if isinstance(s, Plain)
        else s.for_part(job)
        if isinstance(s, Learned)
        else s
        for s in shared
    ]


def _later_losses(job: Job) -> Array:
    """(row, step) Winkler scores of each series' later origins, calibrated on what came before."""
    backtest, scorer = job.backtest, job.scorer
    assert backtest.actual is not None
    first, last = date_range(backtest.series, backtest.origin, int(backtest.series[-1]) + 1)
    split = (last - (last - first) // 3)[backtest.series]
    known = backtest.origin[:, None] + np.arange(1, backtest.horizon + 1) <= split[:, None]
    earlier = replace(backtest, actual=np.where(known, backtest.actual, np.nan))
    engine = FixedEngine.fit(replace(job, backtest=earlier, shared=None), keep=False)
    low, high = scorer.edges(backtest, engine.thresholds(backtest)[THRESHOLD])
    y, loss = backtest.actual[..., None], np.zeros(low.shape)
    rates = scorer.alphas / (2 if scorer.tails == "both" else 1)
    if scorer.tails != "upper":
        loss += pinball(y, low, rates[:, 0]) / rates[:, 0]
    if scorer.tails != "lower":
        loss += pinball(y, high, 1 - rates[:, -1]) / rates[:, -1]
    return np.where((backtest.origin >= split)[:, None], loss.mean(axis=-1), np.nan)


def _relative_loss(losses: Array, baseline: Array, backtest: Forecasts) -> float:
    """The ratio of two losses where both exist, with each series in units of its mean error."""
    assert backtest.actual is not None
    errors, series = np.abs(backtest.actual - backtest.point), backtest.series
    counts = np.bincount(series, (~np.isnan(errors)).sum(axis=1))
    weights = np.nan_to_num(ratio(counts, np.bincount(series, np.nansum(errors, axis=1))))[series]
    both = ~np.isnan(losses + baseline)
    mine, theirs = (weights @ np.where(both, loss, 0).sum(axis=1) for loss in (losses, baseline))
    return float(ratio(mine, theirs))
