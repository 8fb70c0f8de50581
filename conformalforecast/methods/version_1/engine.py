"""A learned method's state: the strategies that give a band, and a tracker that stretches it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from conformalforecast.core.arrays import Array, Arrays, RowIndex, grown, take_or
from conformalforecast.core.distribution import Distribution, Issued, with_feedback
from conformalforecast.core.engine import THRESHOLD, Engine, LoadContext, Outcomes
from conformalforecast.core.forecasts import ScaledForecasts
from conformalforecast.core.history import Past
from conformalforecast.core.pooling import first_served
from conformalforecast.core.saved import State
from conformalforecast.core.scales import CHANGE
from conformalforecast.core.scores import AbsoluteResidual, QuantileScore
from conformalforecast.methods.version_1.strategies import LearnedBand, Strategy

# The tracker's steps in log width, for each series and for the panel as a whole.
OWN_RATE, SHARED_RATE = 0.05, 0.3
_LOG_LIMITS = -1.5, 6.0
# The panel's step is divided among its series and this many more, which steadies a small panel.
_PRIOR_SERIES = 10
# A band of no width could never be stretched, so each half is at least this share of the scale.
_SMALLEST_HALF = 0.1

Answer = tuple[Strategy, RowIndex, ScaledForecasts, Array]
"""A strategy, the rows that it was asked about, its view of them, and the edges that it gave."""


@dataclass
class LearnedEngine(Engine):
    """The strategies' calibrated band is scored as in CQR, and the thresholds stretch it."""

    TAG = "learned bands"
    ADAPTS: ClassVar[bool] = True
    _LEARNED = "own", "shared"

    strategies: list[Strategy]
    """A forecast gets the first that can serve it."""
    losses: dict[str, float]
    own: Array
    """(series, step, level, tail) logs of the stretch. `shared` is added for every series."""
    shared: Array

    def __post_init__(self) -> None:
        self.scorer = replace(self.scorer, score=QuantileScore())
        sources = [s.sources for s in self.strategies if isinstance(s, LearnedBand)]
        self._memory = max((source.memory for source in sources), default=0)
        self._reads_errors = any(source.errors for source in sources)

    def thresholds(self, forecasts: ScaledForecasts) -> Arrays:
        thresholds = self._stretch(forecasts.series) - 1
        if forecasts.constant is not None and (flat := ~np.isnan(forecasts.constant[:, 0])).any():
            thresholds[flat] = np.maximum(thresholds[flat], 0)
        return {THRESHOLD: thresholds}

    def learn(self, outcomes: Outcomes) -> None:
        self.own = grown(self.own, int(outcomes.series.max()) + 1)
        error = (outcomes.missed - self.scorer.alphas) * outcomes.damping
        cells = outcomes.series, outcomes.step
        self.own[cells] = np.clip(self.own[cells] + OWN_RATE * error, *_LOG_LIMITS)
        # The panel's signal is strong, so at long delays it must act slowly or it overshoots.
        error *= np.minimum(SHARED_RATE, 2 * outcomes.damping) / (len(self.own) + _PRIOR_SERIES)
        for level, tail in np.ndindex(self.scorer.alphas.shape):
            self.shared[:, level, tail] += np.bincount(
                outcomes.step, error[:, level, tail], len(self.shared)
            )
        np.clip(self.shared, *_LOG_LIMITS, out=self.shared)

    def details(self, series: int) -> dict[str, Any]:
        return {
            "strategy": self.strategies[0].name,
            "fallbacks": [strategy.name for strategy in self.strategies[1:]],
            "held_out_scores": dict(self.losses),
            "stretch": self._stretch(np.arange(series)),
        }

    def _stretch(self, series: Array) -> Array:
        own = take_or(self.own, series, 0)
        return np.exp(np.clip(own + self.shared, *_LOG_LIMITS))

    def _prepare(self, forecasts: ScaledForecasts, past: Past) -> ScaledForecasts:
        return self._with_band(forecasts, past)[0]

    def _distribution(self, forecasts: ScaledForecasts, past: Past) -> Distribution:
        prepared, answers = self._with_band(forecasts, past)
        issued = self._issue(prepared)
        return Distribution(self.scorer, issued, partial(self._stretched_edges, issued, answers))

    def _with_band(
        self, forecasts: ScaledForecasts, past: Past
    ) -> tuple[ScaledForecasts, list[Answer]]:
        """The forecasts with the calibrated band as their quantiles, and who gave it."""
        answers: list[Answer] = []

        def answer(number: int, part: ScaledForecasts, rows: RowIndex) -> Array:
            strategy = self.strategies[number]
            view = strategy._prepare(part, past)
            edges = strategy.scorer.edges(view, strategy.thresholds(view)[THRESHOLD])
            edges = edges.reshape(*part.point.shape, -1, 2)
            answers.append((strategy, rows, view, edges))
            centre = view.point.reshape(*part.point.shape, 1)
            return np.stack(np.broadcast_arrays(edges[..., 0], centre, edges[..., 1]), axis=-1)

        def applies(number: int) -> Array | bool:
            return self.strategies[number].serves(forecasts, past)

        low, centre, high = np.moveaxis(
            first_served(forecasts, len(self.strategies), applies, answer), -1, 0
        )
        low, high = self._reaching_constant(forecasts, low, high)
        floor = np.zeros((len(forecasts), 1, 1))
        if forecasts.scales is not None:
            floor = _SMALLEST_HALF * np.nan_to_num(forecasts.scales[..., CHANGE, None])
        halves = np.abs(np.stack([centre - low, high - centre], axis=-1))
        unit = np.maximum(halves, floor[..., None] + 1e-150)
        if (is_new := np.isnan(low) & forecasts.is_forecast[..., None]).any():
            # With no pool to borrow from, a series that has no scores gets the whole line.
            low[is_new], high[is_new], unit[is_new] = -np.inf, np.inf, 1
        band = np.concatenate([np.minimum(low, high)[..., ::-1], np.maximum(low, high)], axis=-1)
        return replace(forecasts, quantiles=band, unit=unit), answers

    def _stretched_edges(
        self, issued: Issued, answers: list[Answer], rates: Array, level: int
    ) -> Array:
        """Edges from the strategy that serves the calibrated level, moved as the tracker moved it."""
        shape = issued.forecasts.point.shape
        asked, before = np.full((*shape, len(rates), 2), np.nan), np.full((*shape, 1, 2), np.nan)
        for strategy, rows, view, calibrated in answers:
            edges = strategy._edges_at(replace(issued, forecasts=view), rates, level)
            is_open = np.isnan(before[rows])
            asked[rows] = np.where(is_open, edges.reshape(-1, *asked.shape[1:]), asked[rows])
            before[rows] = np.where(is_open, calibrated[:, :, level, None], before[rows])
        thresholds = issued.notes[THRESHOLD][:, :, level, None]
        after = self.scorer.edges(issued.forecasts.with_band_of(level), thresholds)
        edges = with_feedback(
            asked, before, np.where(np.isinf(after), np.nan, after), thresholds + 1
        )
        edges = np.where(np.isinf(after), after, edges)
        return np.stack(self._reaching_constant(issued.forecasts, edges[..., 0], edges[..., 1]), -1)

    def _reaching_constant(
        self, forecasts: ScaledForecasts, low: Array, high: Array
    ) -> tuple[Array, Array]:
        """A band around a history that never moved holds its value."""
        if forecasts.constant is None or np.isnan(forecasts.constant).all():
            return low, high
        constant = (forecasts.constant * self.scorer.step_counts(forecasts.horizon))[..., None]
        return np.where(constant < low, constant, low), np.where(constant > high, constant, high)

    @property
    def _kept_backtest(self) -> ScaledForecasts | None:
        return next(filter(None, (s._kept_backtest for s in self.strategies)), None)

    def _to_keep(self, issued: Issued) -> Issued:
        return issued.bare()

    def _scores(self, forecasts: ScaledForecasts, actual: Array | None) -> Array:
        # The tracker reads only misses, so any score will do that says which outcomes are known.
        plain = replace(self.scorer, score=AbsoluteResidual(), tails="both")
        return plain.scores(replace(forecasts, unit=None), actual)

    def _missed(self, issued: Issued, actual: Array, score: Array) -> Array:
        return self.scorer.outside(issued.bounds, self.scorer.clip(actual))

    def _saved_state(self) -> State:
        return {
            "strategies": self.strategies,
            "held_out_scores": [list(pair) for pair in self.losses.items()],
            "log_stretch": self.own,
            "shared_log_stretch": self.shared,
        }

    @classmethod
    def _from_saved_state(cls, state: State, context: LoadContext) -> Engine:
        tracker = state["log_stretch"], state["shared_log_stretch"]
        return cls(
            context.method.scorer, state["strategies"], dict(state["held_out_scores"]), *tracker
        )
