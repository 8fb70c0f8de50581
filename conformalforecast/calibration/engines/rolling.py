"""Online methods: windows of recent scores, and a state that an update rule moves."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.calibration.engines.base import (
    THRESHOLD,
    Arrays,
    Engine,
    Job,
    Outcomes,
    quantiles_by_rate,
)
from conformalforecast.calibration.engines.windows import Pool, Rings, Slots, Window
from conformalforecast.core.arrays import Array, RowIndex, grown, run_starts, split_by
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import Past
from conformalforecast.core.pooling import Tier, fall_through
from conformalforecast.core.records import Saved

POOL_SIZE = 4_000
FALLBACK_POOL_SIZE = 2_000
GROUP_POOL_SIZE = 1_000
_NO_DECAY = np.empty(0)


class Rule(Protocol):
    """An update rule. See `OnlineMethod`."""

    @property
    def decay(self) -> float: ...
    @property
    def largest_step(self) -> float: ...
    def initial_state(self) -> Arrays: ...
    def propose(self, state: Arrays, recent: RecentScores) -> Arrays: ...
    def adapt(self, state: Arrays, outcomes: Outcomes) -> Arrays: ...


@dataclass
class Store(Saved):
    """One tier's windows."""

    tier: Tier
    slots: Slots
    scores: Rings

    def read(self, outcomes: Outcomes, steps: int) -> tuple[Array, Array]:
        """The cells of outcomes, with room made for them, and their (row, channel) scores."""
        slots = self.slots.claim(self.tier.keys(outcomes.series, outcomes.group))
        self.scores.reserve(self.slots.cells_to_hold(len(self.scores.ring), steps))
        scores = outcomes.score.reshape(len(slots), -1).astype(np.float64, copy=False)
        if outcomes.scales is not None and self.tier.scale is not None:
            scores = scores / outcomes.scales[:, self.tier.scale, None]
        return slots * steps + outcomes.step, scores


def _cells(tier: Tier, slots: Slots, forecasts: Forecasts, steps: int) -> Array:
    group = None if forecasts.group is None else forecasts.group[:, :steps]
    found = slots.find(tier.keys(forecasts.series, group))
    return found.reshape(len(forecasts), -1) * steps + np.arange(steps)


@dataclass(frozen=True)
class RecentScores:
    """The recent scores of some forecasts, as an update rule sees them.

    Results are (row, step, level, tail), in each series' own units wherever the scores came from.
    """

    engine: RollingEngine
    forecasts: Forecasts

    def quantile(self, alpha: ArrayLike, rho: float = 1.0) -> Array:
        """Conformal thresholds: infinite if scores are too few for `alpha`, NaN if for the level.

        Args:
            alpha: Miss rates, (level, tail) or (row, step, level, tail), and the latter may have
                one more axis. At or below 0 the threshold is infinite; from 1 on, minus infinite.
            rho: The weight of a score is `rho ** age`, and the newest has age 1.
        """
        engine, rates = self.engine, np.asarray(alpha, dtype=np.float64)
        shared = rates.ndim == 2
        trailing = rates.shape[0 if shared else 2 :]
        bands = engine.stores[0].scores.ring.shape[1] // trailing[1]
        level, tail = np.indices(trailing).reshape(len(trailing), -1)[:2]
        channel_of = np.minimum(level, bands - 1) * trailing[1] + tail

        def look_up(number: int, part: Forecasts, rows: RowIndex) -> Array:
            store = engine.stores[number]
            cells = _cells(store.tier, store.slots, part, engine.steps)
            wanted = np.ascontiguousarray(rates if shared else rates[rows]).reshape(
                -1, len(channel_of)
            )
            decay = _NO_DECAY if rho == 1 else rho ** np.arange(store.scores.size + 1.0)
            found = store.scores.pick(cells.ravel(), wanted, channel_of, decay)
            return found.reshape(*cells.shape, *trailing)

        tiers = [store.tier for store in engine.stores]
        found = fall_through(tiers, engine.scorer, self.forecasts, look_up)
        if not shared and (unknown := np.isnan(found)).any():
            has_started = ~np.isnan(self.quantile(engine.scorer.alphas, rho))
            found[unknown & _aligned(has_started, found)] = np.inf
        return found


def _aligned(mask: Array, values: Array) -> Array:
    return mask.reshape(*mask.shape, *[1] * (values.ndim - mask.ndim))


@dataclass
class RollingEngine(Engine):
    """State and scores for each series, group and step."""

    ADAPTS: ClassVar[bool] = True

    rule: Rule
    steps: int
    stores: list[Store]
    owner: Tier
    slots: Slots
    state: Arrays

    @classmethod
    def fit(cls, rule: Rule, job: Job, window: int) -> RollingEngine:
        scorer, tiers, backtest = job.scorer, job.tiers, job.backtest
        sample = scorer.scores(backtest.take(slice(1)), backtest.point[:1])
        steps, channels = sample.shape[1], sample[0, 0].size
        stores, deepest = [], 2 * (scorer.alphas.max() + rule.largest_step)
        for tier in tiers:
            size = POOL_SIZE if tier == tiers[0] else FALLBACK_POOL_SIZE
            size = max(GROUP_POOL_SIZE if tier.per_group else size, 20 * scorer.needed)
            size = min(size, window * (int(backtest.series[-1]) + 1))
            kept = (
                Window.empty(channels, window, deepest)
                if tier.per_series
                else Pool.empty(channels, size)
            )
            stores.append(Store(tier, Slots(), kept))
        state = {name: start[None][:0] for name, start in rule.initial_state().items()}
        owner = Tier(True, backtest.group is not None)
        engine = cls(scorer, rule, steps, stores, owner, Slots(), state)
        engine._make_room(
            backtest if owner.per_group else backtest.take(run_starts(backtest.series))
        )
        engine.replay(backtest, issuing=bool(state))
        if isinstance(job.shared, RollingEngine):
            pairs = zip(engine.stores, job.shared.stores, strict=True)
            engine.stores = [own if own.tier.per_series else shared for own, shared in pairs]
        return engine

    def _make_room(self, backtest: Forecasts) -> None:
        """Allocate once for all the series of a backtest."""
        for store in self.stores:
            store.slots.claim(store.tier.keys(backtest.series, backtest.group))
            store.scores.reserve(store.slots.cells_to_hold(0, self.steps))
        self._claim(backtest.series, backtest.group)

    def _claim(self, series: Array, group: Array | None) -> Array:
        slots = self.slots.claim(self.owner.keys(series, group))
        for name, start in self.rule.initial_state().items():
            room = self.slots.cells_to_hold(len(self.state[name]), self.steps)
            self.state[name] = grown(self.state[name], room, start)
        return slots

    def state_of(self, forecasts: Forecasts) -> Arrays:
        """The rule's (row, step, ...) state for these forecasts."""
        cells = _cells(self.owner, self.slots, forecasts, self.steps)
        return {name: values.take(cells, axis=0) for name, values in self.state.items()}

    def details(self, series: int) -> Arrays:
        if self.owner.per_group:
            return {}
        return self.state_of(Forecasts(np.arange(series), np.zeros(series), np.empty((series, 0))))

    def thresholds(self, forecasts: Forecasts) -> Arrays:
        return self.rule.propose(self.state_of(forecasts), RecentScores(self, forecasts))

    def learn(self, outcomes: Outcomes) -> None:
        self._adapt(outcomes)
        self._remember(outcomes)

    def learn_all(self, outcomes: Outcomes) -> None:
        # A rule is the one part that could raise, so it runs first, on a copy.
        by_date = [outcomes.take(rows) for _, rows in split_by(outcomes.date)]
        state = {name: values.copy() for name, values in self.state.items()}
        trial = replace(self, slots=replace(self.slots), state=state)
        for one_date in by_date:
            trial._adapt(one_date)
        self.slots, self.state = trial.slots, trial.state
        for one_date in by_date:
            self._remember(one_date)

    def _adapt(self, outcomes: Outcomes) -> None:
        if not self.state:
            return
        cells = self._claim(outcomes.series, outcomes.group) * self.steps + outcomes.step
        before = {name: values.take(cells, axis=0) for name, values in self.state.items()}
        # Where no interval could be issued for want of scores, there is nothing to judge.
        unissued = np.isnan(outcomes.notes[THRESHOLD])
        for name, after in self.rule.adapt(before, outcomes).items():
            if unissued.any():
                after = np.where(_aligned(unissued, after), before[name], after)
            self.state[name][cells] = after

    def _remember(self, outcomes: Outcomes) -> None:
        sample = None
        for store in self.stores:
            if isinstance(store.scores, Pool) and not store.tier.per_group:
                sample = sample or self._sample(outcomes, store.scores)
            taken = sample if sample and not store.tier.per_group else outcomes
            store.scores.add(*store.read(taken, self.steps))

    def _sample(self, outcomes: Outcomes, pool: Pool) -> Outcomes:
        """About as many of a large panel's outcomes as its pools can take, of other series each date."""
        is_full = pool.counts[: self.steps].min() >= pool.size
        stride = len(outcomes.date) // ((pool.quota if is_full else pool.size) * self.steps)
        if stride < 2:
            return outcomes
        chosen = np.flatnonzero((outcomes.series + outcomes.date[0]) % stride == 0)
        return replace(outcomes, notes={}).take(chosen) if len(chosen) else outcomes

    def revise(self, old: Outcomes, new: Outcomes) -> None:
        for store in self.stores if len(old.date) else ():
            store.scores.replace(*store.read(old, self.steps), store.read(new, self.steps)[1])

    def quantiles(self, forecasts: Forecasts, past: Past, probabilities: Array) -> Array:
        def thresholds_at(part: Forecasts, rates: Array) -> Array:
            return RecentScores(self, part).quantile(rates, self.rule.decay)

        return quantiles_by_rate(self.scorer, forecasts, probabilities, thresholds_at)
