"""Bounded buffers of recent scores. A channel is one tail of one band."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from types import ModuleType

import numpy as np

from conformalforecast.core.arrays import Array, grown, in_threads
from conformalforecast.core.checks import check_size
from conformalforecast.core.engine import Outcomes
from conformalforecast.core.ranks import ROUNDING
from conformalforecast.core.saved import State
from conformalforecast.methods.online.index import CellIndex

# A date may replace at most one in this many scores of a full pool, so a pool spans several dates.
POOL_TURNOVER = 16
_SORT_BLOCK = 100_000
_NO_DECAY = np.empty(0)


def _kernels() -> ModuleType:
    """Importing Numba takes longer than importing all the rest, so it waits until it is needed."""
    from conformalforecast.methods.online import kernels

    return kernels


def _rows(table: Array) -> Array:
    """(cell, channel, ...) as a view with one row for each cell and channel."""
    return table.reshape(-1, *table.shape[2:])


@dataclass
class Buffer(ABC):
    """The newest scores of each cell of one tier."""

    index: CellIndex
    ring: Array
    """(cell, channel, slot). Arrival number n lies in slot n modulo the capacity."""
    counts: Array
    """How many scores each cell has ever had."""

    @property
    def channels(self) -> int:
        return int(self.ring.shape[1])

    @property
    def capacity(self) -> int:
        return int(self.ring.shape[2])

    def claim(self, series: Array, group: Array | None) -> Array:
        """The first cell of each key, with room made for new ones."""
        first_cells = self.index.claim(series, group)
        self._make_room()
        return first_cells

    def _make_room(self) -> None:
        if (cells := self.index.room(len(self.ring))) > len(self.ring):
            check_size(cells * self.channels * self.capacity, "The windows of recent scores")
            for name, values in vars(self).items():
                if isinstance(values, np.ndarray):
                    setattr(self, name, grown(values, cells))

    def read(self, outcomes: Outcomes) -> tuple[Array, Array]:
        """The cells of outcomes, and their (row, channel) scores on this tier's scale."""
        tier, cells = self.index.tier, outcomes.step
        # The one key of a whole-panel pool is claimed when the engine is made.
        if tier.per_series or tier.per_group:
            cells = cells + self.claim(outcomes.series, outcomes.group)
        scores = outcomes.score.reshape(len(cells), -1).astype(np.float64, copy=False)
        if outcomes.scales is not None and tier.scale is not None:
            scores = scores / outcomes.scales[:, tier.scale, None]
        return cells, scores

    @abstractmethod
    def add(self, cells: Array, scores: Array) -> None:
        """Take one date's (row, channel) scores."""

    def replace(self, cells: Array, old: Array, new: Array) -> None:
        _kernels().swap(_rows(self.ring), self.counts, cells, old, new)

    def unless_thin(self, found: Array, cells: Array) -> Array:
        """What was found in (row, step) cells, with NaN where their scores overlap too much."""
        if (tier := self.index.tier).fewest:
            counts = np.minimum(self.counts[cells], self.capacity)
            found[tier.is_thin(counts, np.arange(cells.shape[1]))] = np.nan
        return found

    def largest(self, cells: Array) -> Array:
        """The largest score in each channel of these cells, or NaN where there is none."""
        distinct, position = np.unique(cells, return_inverse=True)
        counts, negated = self._negated(distinct)
        largest = np.where(counts[:, None] > 0, -negated.min(axis=2), np.nan)
        return largest[position.reshape(cells.shape)]

    def pick(self, cells: Array, alphas: Array, channel_of: Array, rho: float) -> Array:
        """(row, rate) thresholds at (row or 1, rate) miss rates, by sorting the cells' rings."""
        used = np.zeros(len(self.ring), dtype=bool)
        used[cells] = True
        distinct, position = np.flatnonzero(used), (np.cumsum(used) - 1)[cells]
        most_scores = min(self.counts[distinct].max(), self.capacity)
        if (most_scores + 1) * (alphas.max() + ROUNDING) < 1:
            return np.where(
                np.broadcast_to(alphas, (len(cells), len(channel_of))) > 0, np.nan, np.inf
            )
        counts, negated = self._negated(distinct)
        stamps, totals = np.zeros((0, 0, 1), dtype=np.int32), counts.astype(np.float64)
        if len(decay := self._decay(rho)):
            filled = np.arange(negated.shape[2]) < counts[:, None]
            ages = self._ages(distinct)[:, : filled.shape[1]] * filled
            stamps = np.take_along_axis(-ages[:, None], negated.argsort(), axis=-1).astype(np.int32)
            totals = (decay[ages] * filled).sum(axis=1)
        negated.sort()
        held = np.repeat(counts, self.channels).astype(np.int32)
        tops = _rows(-negated), _rows(stamps), held, np.zeros_like(counts)
        # With the same rates for every row, each cell is asked once.
        asked = np.arange(len(distinct)) if len(alphas) == 1 else position
        found, _ = _kernels().pick(
            *tops, counts[asked], totals[asked], asked, alphas, channel_of, decay
        )
        return found[position] if len(alphas) == 1 else found

    def _decay(self, rho: float) -> Array:
        """The weight of a score by its age, or nothing if all weigh 1."""
        return _NO_DECAY if rho == 1 else rho ** np.arange(self.capacity + 1.0)

    def _negated(self, cells: Array) -> tuple[Array, Array]:
        """How many scores these cells store, and their rings such that a sort puts the largest first."""
        counts = np.minimum(self.counts[cells], self.capacity)
        negated = self.ring[cells, :, : max(1, counts.max())]
        np.negative(negated, out=negated)
        if counts.min() < negated.shape[2]:
            np.copyto(negated, np.inf, where=np.arange(negated.shape[2]) >= counts[:, None, None])
        return counts, negated

    @abstractmethod
    def _ages(self, cells: Array) -> Array:
        """(cell, slot) ages of the stored scores, from 1."""

    def checkpoint(self) -> State:
        """It needs no scores: when the same outcomes come again, they overwrite the same slots."""
        return {"keys": self.index.keys, "arrivals": self.index.by_key(self.counts).copy()}

    def rewind(self, state: State) -> None:
        self.counts = self.index.by_cell(state["keys"], state["arrivals"], 0, len(self.ring))

    def saved_state(self) -> State:
        scores = self.index.by_key(self.ring[..., : self.counts.max(initial=0)])
        return self.checkpoint() | {"capacity": self.capacity, "scores": scores}

    def restore(self, state: State) -> None:
        """Fill an empty buffer from its `saved_state`."""
        self.index.add(state["keys"])
        self._make_room()
        cells, filled = state["arrivals"].size, state["scores"].shape[3]
        self.ring[:cells, :, :filled] = state["scores"].reshape(cells, self.channels, filled)
        self.rewind(state)


@dataclass
class SeriesBuffer(Buffer):
    """One series' scores, one a date. The largest are also kept sorted, since thresholds lie there."""

    top: Array
    stamps: Array
    held: Array

    @classmethod
    def empty(cls, index: CellIndex, channels: int, capacity: int, deepest_rate: float) -> Buffer:
        # Half as deep again as the deepest rate reaches, so that the top seldom needs a refill.
        depth = 0, channels, min(capacity, int(1.5 * deepest_rate * capacity) + 4)
        ring, counts = np.zeros((0, channels, capacity)), np.zeros(0, dtype=np.int64)
        top, stamps, held = (
            np.zeros(depth),
            np.zeros(depth, np.int32),
            np.zeros(depth[:2], np.int32),
        )
        return cls(index, ring, counts, top, stamps, held)

    @property
    def _tops(self) -> tuple[Array, ...]:
        return _rows(self.top), _rows(self.stamps), _rows(self.held), self.counts

    def add(self, cells: Array, scores: Array) -> None:
        _kernels().push(_rows(self.ring), *self._tops, cells, scores)

    def replace(self, cells: Array, old: Array, new: Array) -> None:
        super().replace(cells, old, new)
        self._sort(np.unique(cells))

    def fill(self, cells: Array, scores: Array) -> None:
        """Take a whole backtest's (row, step, channel) scores, oldest first within each cell."""
        _kernels().write(_rows(self.ring), self.counts, cells, scores)
        self._sort_all()

    def rewind(self, state: State) -> None:
        super().rewind(state)
        self._sort_all()

    def pick(self, cells: Array, alphas: Array, channel_of: Array, rho: float) -> Array:
        counts, decay = np.minimum(self.counts[cells], self.capacity), self._decay(rho)
        totals = (decay.cumsum() - 1)[counts] if len(decay) else counts.astype(np.float64)
        found, too_deep = _kernels().pick(
            *self._tops, counts, totals, cells, alphas, channel_of, decay
        )
        if too_deep.any():
            rates = alphas if len(alphas) == 1 else alphas[too_deep]
            found[too_deep] = super().pick(cells[too_deep], rates, channel_of, rho)
        return found

    def _sort_all(self) -> None:
        blocks = min(1 + self.ring.size // _SORT_BLOCK, len(self.ring))
        in_threads(self._sort, np.array_split(np.arange(len(self.ring)), blocks))

    def _sort(self, cells: Array) -> None:
        counts, negated = self._negated(cells)
        slots = negated.argsort()[..., : self.top.shape[2]]
        depth, clocks = slots.shape[2], self.counts[cells, None, None]
        self.top[cells, :, :depth] = -np.take_along_axis(negated, slots, axis=2)
        newest_lap = clocks - 1 - (clocks - 1) % self.capacity + slots
        self.stamps[cells, :, :depth] = newest_lap - self.capacity * (newest_lap >= clocks)
        self.held[cells] = np.minimum(counts, depth)[:, None]

    def _ages(self, cells: Array) -> Array:
        return (self.counts[cells, None] - 1 - np.arange(self.capacity)) % self.capacity + 1


@dataclass
class PoolBuffer(Buffer):
    """A rolling sample of many series' scores."""

    stamps: Array
    """(cell, slot): the reading of the cell's clock when each score came."""
    clocks: Array
    """The number of dates on which each cell took any score."""

    @classmethod
    def empty(cls, index: CellIndex, channels: int, capacity: int) -> Buffer:
        ring, stamps = np.zeros((0, channels, capacity)), np.zeros((0, capacity), np.int32)
        counts, clocks = np.zeros((2, 0), dtype=np.int64)
        return cls(index, ring, counts, stamps, clocks)

    @property
    def quota(self) -> int:
        return max(1, self.capacity // POOL_TURNOVER)

    def sample(self, outcomes: Outcomes) -> Outcomes:
        """About as many of a large panel's outcomes as the pool can take, of other series each date."""
        steps = self.index.steps
        is_full = self.counts[:steps].min() >= self.capacity
        stride = len(outcomes.date) // ((self.quota if is_full else self.capacity) * steps)
        if stride < 2:
            return outcomes
        chosen = np.flatnonzero((outcomes.series + outcomes.date[0]) % stride == 0)
        return replace(outcomes, notes={}).take(chosen) if len(chosen) else outcomes

    def add(self, cells: Array, scores: Array) -> None:
        state = _rows(self.ring), self.stamps, self.clocks, self.counts
        _kernels().sample(*state, cells, scores, self.quota)

    def checkpoint(self) -> State:
        return super().checkpoint() | {"clocks": self.index.by_key(self.clocks).copy()}

    def rewind(self, state: State) -> None:
        super().rewind(state)
        self.clocks = self.index.by_cell(state["keys"], state["clocks"], 0, len(self.ring))

    def saved_state(self) -> State:
        stamps = self.index.by_key(self.stamps[:, : self.counts.max(initial=0)])
        return super().saved_state() | {"stamps": stamps}

    def restore(self, state: State) -> None:
        super().restore(state)
        cells, filled = state["clocks"].size, state["stamps"].shape[2]
        self.stamps[:cells, :filled] = state["stamps"].reshape(cells, filled)

    def _ages(self, cells: Array) -> Array:
        return self.clocks[cells, None] - self.stamps[cells]
