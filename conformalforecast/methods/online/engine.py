"""The fitted state of an online method: its recent scores, and the state that its rule moves."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.core.arrays import (
    Array,
    Arrays,
    RowIndex,
    grown,
    run_starts,
    split_by,
    stable_order,
)
from conformalforecast.core.distribution import Issued, with_feedback
from conformalforecast.core.engine import THRESHOLD, CalibrationJob, Engine, LoadContext, Outcomes
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.forecasts import ScaledForecasts
from conformalforecast.core.pooling import Tier, pooled_thresholds
from conformalforecast.core.replay import replay
from conformalforecast.core.saved import State
from conformalforecast.core.scores import Scorer
from conformalforecast.methods.online.buffers import POOL_TURNOVER, Buffer, PoolBuffer, SeriesBuffer
from conformalforecast.methods.online.index import CellIndex

if TYPE_CHECKING:
    from conformalforecast.methods.online.base import OnlineMethod

# Scores that a pool keeps for each step: as the first tier, as a fallback, and for each group.
_POOL_SIZE, _FALLBACK_POOL_SIZE, _GROUP_POOL_SIZE = 4_000, 2_000, 1_000
# At a very high level, a pool keeps this many times the scores that the level needs.
_POOL_MARGIN = 20


@dataclass(frozen=True)
class RecentScores:
    """The recent scores of some forecasts. `OnlineMethod.propose` receives them.

    Each forecast sees the scores of its own series and step, or the pool's where those are too few.

    Examples:
        >>> from conformalforecast import OnlineMethod
        >>> class Median(OnlineMethod):
        ...     def propose(self, state, recent):
        ...         return {"threshold": recent.quantile(0.5)}
        >>> truths = np.arange(1.0, 10.0).reshape(1, 9, 1)
        >>> Median().fit(0 * truths, truths).interval([[[0.0]]]).ravel().tolist()
        [-5.0, 5.0]
    """

    _engine: OnlineEngine
    _forecasts: ScaledForecasts

    def quantile(self, alpha: ArrayLike, rho: float = 1.0) -> Array:
        """Conformal thresholds: the k-th smallest of n scores, with k = ceil((n + 1)(1 - alpha)).

        Args:
            alpha: Miss rates: a number, (level, tail) or (row, step, level, tail). At or below 0 the
                threshold is infinite; from 1 on, minus infinite. With one more axis, its last entry
                must be the level's own rate, and all are read from the scores that serve that one.
            rho: The weight of a score is `rho ** age`, and the newest has age 1.

        Returns:
            (row, step, level, tail) thresholds, in each series' own units wherever the scores came
            from. They are infinite if the scores are too few for `alpha`, and NaN if for the level.

        Examples:
            >>> from conformalforecast import OnlineMethod
            >>> class Forgetful(OnlineMethod):
            ...     def propose(self, state, recent):
            ...         return {"threshold": recent.quantile(self.scorer.alphas, rho=0.9)}
            >>> truths = np.arange(60.0, 0, -1).reshape(1, 60, 1)
            >>> Forgetful(level=50).fit(0 * truths, truths).interval([[[0.0]]]).ravel().tolist()
            [-8.0, 8.0]
        """
        engine, rates = self._engine, np.asarray(alpha, dtype=np.float64)
        if rates.ndim == 0:
            rates = np.full_like(engine.scorer.alphas, rates)
        found = engine.quantile(self._forecasts, rates, rho)
        if rates.ndim == 4 and (unknown := np.isnan(found) & (rates < engine.scorer.alphas)).any():
            found[unknown & ~np.isnan(self.quantile(engine.scorer.alphas, rho))] = np.inf
        return found


@dataclass
class OnlineEngine(Engine):
    """A buffer of scores for each tier, and the rule's state for each series, group and step."""

    TAG = "recent scores"
    ADAPTS: ClassVar[bool] = True

    rule: OnlineMethod
    buffers: list[Buffer]
    index: CellIndex
    state: Arrays
    """(cell, level, tail, ...) arrays."""

    @classmethod
    def fit(cls, rule: OnlineMethod, job: CalibrationJob, window: int) -> OnlineEngine:
        backtest, series = job.backtest, int(job.backtest.series[-1]) + 1
        capacities = []
        for tier in job.tiers:
            size = _POOL_SIZE if tier == job.tiers[0] else _FALLBACK_POOL_SIZE
            size = max(
                _GROUP_POOL_SIZE if tier.per_group else size, _POOL_MARGIN * job.scorer.needed
            )
            capacities.append(window if tier.per_series else min(size, window * series))
        _, steps, bands, tails = job.scorer.scores(
            backtest.take(slice(1)), backtest.point[:1]
        ).shape
        engine = cls.empty(rule, job.scorer, job.tiers, capacities, steps, bands * tails)

        # Room is made once for all the series of the backtest.
        owners = backtest if rule.by is not None else backtest.take(run_starts(backtest.series))
        for buffer in engine.buffers:
            buffer.claim(owners.series, owners.group)
        engine._claim(owners.series, owners.group)
        if engine.state:
            replay(engine, backtest)
        else:
            engine._fill(backtest)
        return engine

    @classmethod
    def empty(
        cls,
        rule: OnlineMethod,
        scorer: Scorer,
        tiers: list[Tier],
        capacities: list[int],
        steps: int,
        channels: int,
    ) -> OnlineEngine:
        deepest_rate = 1.5 * scorer.alphas.max() + 2 * rule._largest_step
        buffers = [
            SeriesBuffer.empty(CellIndex(tier, steps), channels, capacity, deepest_rate)
            if tier.per_series
            else PoolBuffer.empty(CellIndex(tier, steps), channels, capacity)
            for tier, capacity in zip(tiers, capacities, strict=True)
        ]
        state = {name: start[None][:0] for name, start in rule.initial_state().items()}
        index = CellIndex(Tier(per_series=True, per_group=rule.by is not None), steps)
        return cls(scorer, rule, buffers, index, state)

    @property
    def tiers(self) -> list[Tier]:
        return [buffer.index.tier for buffer in self.buffers]

    def thresholds(self, forecasts: ScaledForecasts) -> Arrays:
        cells = self.index.find(forecasts.series, forecasts.group)
        state = {name: values.take(cells, axis=0) for name, values in self.state.items()}
        notes = self.rule.propose(state, RecentScores(self, forecasts))
        shape = cells.shape + self.scorer.alphas.shape
        if not isinstance(notes, dict) or np.ndim(notes.get(THRESHOLD, 0)) != len(shape):
            raise InvalidInput(
                f"propose must return a dict whose {THRESHOLD!r} has the shape {shape}, meaning "
                "(row, step, level, tail)."
            )
        return notes

    def thresholds_at(self, forecasts: ScaledForecasts, rates: Array, level: int) -> Array:
        """As the recent scores give them, before any feedback."""
        return self.quantile(forecasts, rates, self.rule._decay, level, nested=True)

    def quantile(
        self,
        forecasts: ScaledForecasts,
        rates: Array,
        rho: float,
        level: int | None = None,
        *,
        nested: bool = False,
    ) -> Array:
        """See `RecentScores.quantile`. With `level`, all rates use the scores of that level's band."""
        is_shared = rates.ndim == 2
        trailing = rates.shape[0 if is_shared else 2 :]
        channel_of = _channels(trailing, self.buffers[0].channels, level)

        def look_up(number: int, part: ScaledForecasts, rows: RowIndex) -> Array:
            buffer = self.buffers[number]
            cells = buffer.index.find(part.series, part.group)
            wanted = np.ascontiguousarray(rates if is_shared else rates[rows])
            found = buffer.pick(cells.ravel(), wanted.reshape(-1, len(channel_of)), channel_of, rho)
            found = found.reshape(*cells.shape, *trailing)
            if found.ndim == 5:
                is_served = ~np.isnan(found[..., -1:])
                found = np.where(is_served, np.fmin(found, np.inf), np.nan)
            return buffer.unless_thin(found, cells)

        nominal = rates if is_shared else self.scorer.alphas
        widest = partial(self._largest, level=level or 0) if nested else None
        return pooled_thresholds(self.tiers, self.scorer, forecasts, look_up, nominal, widest)

    def _largest(self, number: int, forecasts: ScaledForecasts, _: RowIndex, level: int) -> Array:
        """The (row, step, 1, tail) largest score that a tier holds for one level's band."""
        buffer = self.buffers[number]
        channels = _channels((1, self.scorer.alphas.shape[1]), buffer.channels, level)
        cells = buffer.index.find(forecasts.series, forecasts.group)
        return buffer.unless_thin(buffer.largest(cells)[:, :, None, channels], cells)

    def _edges_at(self, issued: Issued, rates: Array, level: int) -> Array:
        """The recent scores' edges, moved as the rule has moved those of the calibrated level."""
        forecasts, rho = issued.forecasts.with_band_of(level), self.rule._decay
        asked = self.thresholds_at(forecasts, rates, level)
        before = self.quantile(forecasts, self.scorer.alphas[level, None], rho, level)
        after = issued.notes[THRESHOLD][:, :, level, None]
        if (is_infinite := after == np.inf).any():
            # The lower levels widen too, as far as they would if this one stopped at its largest score.
            largest = partial(self._largest, level=level)
            own_rates = self.scorer.alphas[level, None]
            largest_score = pooled_thresholds(
                self.tiers, self.scorer, forecasts, largest, own_rates
            )
            after = np.where(is_infinite, np.fmax(largest_score, before), after)
        edges = with_feedback(*(self.scorer.edges(forecasts, t) for t in (asked, before, after)))
        if (is_new := np.isnan(before + after).any(axis=-1, keepdims=True)).any():
            # Like the calibrated level, the others are infinite until they have enough scores.
            edges = np.where(is_new, self.scorer.edges(forecasts, np.fmin(asked, np.inf)), edges)
        return edges

    def learn(self, outcomes: Outcomes) -> None:
        self._adapt(outcomes)
        self._store(outcomes)

    def details(self, series: int) -> Arrays:
        if self.rule.by is not None:
            return {}
        cells = self.index.find(np.arange(series), None)
        return {name: values[cells] for name, values in self.state.items()}

    def _learn_all(self, outcomes: Outcomes) -> None:
        # A rule is the one part that could raise, so it runs first, on a copy.
        by_date = [outcomes.take(rows) for _, rows in split_by(outcomes.date)]
        state = {name: values.copy() for name, values in self.state.items()}
        trial = replace(self, index=replace(self.index), state=state)
        for one_date in by_date:
            trial._adapt(one_date)
        self.index, self.state = trial.index, trial.state
        for one_date in by_date:
            self._store(one_date)

    def _checkpoint(self) -> State:
        state = {name: self.index.by_key(values).copy() for name, values in self.state.items()}
        tiers = [buffer.checkpoint() for buffer in self.buffers]
        return {"tiers": tiers, "keys": self.index.keys, "state": state}

    def _rewind(self, checkpoint: State) -> None:
        for buffer, earlier in zip(self.buffers, checkpoint["tiers"], strict=True):
            buffer.rewind(earlier)
        self._restore_state(checkpoint)

    def _restore_state(self, saved: State) -> None:
        for name, start in self.rule.initial_state().items():
            self.state[name] = self.index.by_cell(saved["keys"], saved["state"][name], start)

    def _revise(self, old: Outcomes, new: Outcomes) -> None:
        for buffer in self.buffers if len(old.date) else ():
            buffer.replace(*buffer.read(old), buffer.read(new)[1])

    def _claim(self, series: Array, group: Array | None) -> Array:
        first_cells = self.index.claim(series, group)
        for name, values in self.state.items():
            if (room := self.index.room(len(values))) > len(values):
                self.state[name] = grown(values, room, self.rule.initial_state()[name])
        return first_cells

    def _adapt(self, outcomes: Outcomes) -> None:
        if not self.state:
            return
        cells = self._claim(outcomes.series, outcomes.group) + outcomes.step
        before = {name: values.take(cells, axis=0) for name, values in self.state.items()}
        # Where no interval could be issued for want of scores, there is nothing to judge.
        unissued = np.isnan(outcomes.notes[THRESHOLD])
        any_unissued = unissued.any()
        for name, after in self.rule.adapt(before, outcomes).items():
            if any_unissued:
                further_axes = (..., *[None] * (after.ndim - unissued.ndim))
                after = np.where(unissued[further_axes], before[name], after)
            # A state that starts as whole numbers need not stay whole.
            stored = self.state[name]
            self.state[name] = stored = stored.astype(np.result_type(stored, after), copy=False)
            stored[cells] = after

    def _store(self, outcomes: Outcomes) -> None:
        sample = None
        for buffer in self.buffers:
            if isinstance(buffer, PoolBuffer) and not buffer.index.tier.per_group:
                sample = sample or buffer.sample(outcomes)
                buffer.add(*buffer.read(sample))
            else:
                buffer.add(*buffer.read(outcomes))

    def _fill(self, backtest: ScaledForecasts) -> None:
        """What a replay would store, for a rule with no state and so no need of past intervals."""
        score = self.scorer.scores(backtest, backtest.actual).astype(np.float64, copy=False)
        pools = []
        for buffer in self.buffers:
            if isinstance(buffer, SeriesBuffer):
                cells = buffer.index.find(backtest.series, backtest.group)
                buffer.fill(cells, score.reshape(*cells.shape, -1))
            else:
                pools.append(buffer)
        if pools and backtest.group is None:
            # Older origins would have left the pools again by the end.
            count = pools[0].capacity + len(self.index.keys) * (POOL_TURNOVER + backtest.horizon)
            backtest = backtest.take(np.sort(stable_order(backtest.origin)[-count:]))
        if pools:
            replay(replace(self, buffers=pools), backtest, issuing=False)

    @property
    def _is_shared(self) -> bool:
        return not self.tiers[-1].per_series

    def _with_pools_of(self, sample: OnlineEngine) -> Engine:
        choices = zip(self.tiers, self.buffers, sample.buffers, strict=True)
        return replace(
            self, buffers=[own if tier.per_series else pool for tier, own, pool in choices]
        )

    def _saved_state(self) -> State:
        state = {name: self.index.by_key(values) for name, values in self.state.items()}
        tiers = [buffer.saved_state() for buffer in self.buffers]
        return {"tiers": tiers, "keys": self.index.keys, "state": state}

    @classmethod
    def _from_saved_state(cls, state: State, context: LoadContext) -> Engine:
        _, steps, channels, _ = state["tiers"][0]["scores"].shape
        capacities = [saved["capacity"] for saved in state["tiers"]]
        engine = cls.empty(
            context.method, context.scorer, context.tiers, capacities, steps, channels
        )
        for buffer, saved in zip(engine.buffers, state["tiers"], strict=True):
            buffer.restore(saved)
        engine.index.add(state["keys"])
        engine._restore_state(state)
        return engine


@cache
def _channels(shape: tuple[int, ...], channels: int, level: int | None) -> Array:
    """The channel of each (level, tail, ...) rate. Levels share one unless each has its own band."""
    levels, tail = np.indices(shape).reshape(len(shape), -1)[:2]
    band = np.minimum(levels if level is None else level, channels // shape[1] - 1)
    return band * shape[1] + tail
