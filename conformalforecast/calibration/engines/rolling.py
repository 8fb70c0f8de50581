"""Online methods: windows of recent scores, and a state that an update rule moves."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.calibration.engines.base import (
    THRESHOLD,
    Arrays,
    Engine,
    Issued,
    Job,
    Outcomes,
    quantiles_by_rate,
)
from conformalforecast.calibration.engines.windows import POOL_TURNOVER, Pool, Rings, Slots, Window
from conformalforecast.core.arrays import Array, RowIndex, grown, run_starts, split_by, stable_order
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
        cells = outcomes.step
        # The one slot of a whole-panel pool is claimed when the engine is made.
        if self.tier.per_series or self.tier.per_group:
            cells = cells + steps * self.slots.claim(
                self.tier.keys(outcomes.series, outcomes.group)
            )
            self.scores.reserve(self.slots.cells_to_hold(len(self.scores.ring), steps))
        scores = outcomes.score.reshape(len(cells), -1).astype(np.float64, copy=False)
        if outcomes.scales is not None and self.tier.scale is not None:
            scores = scores / outcomes.scales[:, self.tier.scale, None]
        return cells, scores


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
            alpha: Miss rates, (level, tail) or (row, step, level, tail). At or below 0 the threshold
                is infinite; from 1 on, minus infinite. With one more axis, its last entry must be
                the level's own rate, and all are read from the scores that serve that one.
            rho: The weight of a score is `rho ** age`, and the newest has age 1.
        """
        engine, rates = self.engine, np.asarray(alpha, dtype=np.float64)
        shared = rates.ndim == 2
        trailing = rates.shape[0 if shared else 2 :]
        channel_of = _channels(trailing, engine.stores[0].scores.ring.shape[1])

        def look_up(number: int, part: Forecasts, rows: RowIndex) -> Array:
            store = engine.stores[number]
            cells = _cells(store.tier, store.slots, part, engine.steps)
            wanted = np.ascontiguousarray(rates if shared else rates[rows]).reshape(
                -1, len(channel_of)
            )
            decay = _NO_DECAY if rho == 1 else rho ** np.arange(store.scores.size + 1.0)
            found = store.scores.pick(cells.ravel(), wanted, channel_of, decay)
            found = found.reshape(*cells.shape, *trailing)
            if found.ndim == 5:
                is_served = ~np.isnan(found[..., -1:])
                found = np.where(is_served, np.fmin(found, np.inf), np.nan)
            return found

        tiers = [store.tier for store in engine.stores]
        found = fall_through(tiers, engine.scorer, self.forecasts, look_up)
        if rates.ndim == 4 and (unknown := np.isnan(found) & (rates < engine.scorer.alphas)).any():
            found[unknown & ~np.isnan(self.quantile(engine.scorer.alphas, rho))] = np.inf
        return found


@cache
def _channels(shape: tuple[int, ...], channels: int) -> Array:
    """The channel of each (level, tail, ...) rate. Levels share one unless each has its own band."""
    level, tail = np.indices(shape).reshape(len(shape), -1)[:2]
    return np.minimum(level, channels // shape[1] - 1) * shape[1] + tail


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
        stores, deepest = [], 1.5 * scorer.alphas.max() + 2 * rule.largest_step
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
        if state:
            engine.replay(backtest)
        else:
            engine._fill(backtest)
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

    def _fill(self, backtest: Forecasts) -> None:
        """What a replay would store, for a rule with no state and so no need of past intervals."""
        score = self.scorer.scores(backtest, backtest.actual).astype(np.float64, copy=False)
        pools = []
        for store in self.stores:
            cells = (
                _cells(store.tier, store.slots, backtest, self.steps)
                if store.tier.per_series
                else None
            )
            if isinstance(store.scores, Window) and cells is not None:
                store.scores.fill(cells, score.reshape(*cells.shape, -1))
            else:
                pools.append(store)
        if pools and backtest.group is None:
            # Older origins would have left the pools again by the end.
            count = pools[0].scores.size + len(self.slots) * (POOL_TURNOVER + backtest.horizon)
            backtest = backtest.take(np.sort(stable_order(backtest.origin)[-count:]))
        if pools:
            replace(self, stores=pools).replay(backtest, issuing=False)

    def _claim(self, series: Array, group: Array | None) -> Array:
        slots = self.slots.claim(self.owner.keys(series, group))
        for name, values in self.state.items():
            if (room := self.slots.cells_to_hold(len(values), self.steps)) > len(values):
                self.state[name] = grown(values, room, self.rule.initial_state()[name])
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

    def to_keep(self, issued: Issued) -> Issued:
        return replace(issued, forecasts=replace(issued.forecasts, columns={}, actual=None))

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
        any_unissued = unissued.any()
        for name, after in self.rule.adapt(before, outcomes).items():
            if any_unissued:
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
