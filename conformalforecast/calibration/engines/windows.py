"""Bounded stores of recent scores, and the cells that they and adaptive state are kept in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from types import ModuleType

import numpy as np

from conformalforecast.core.arrays import Array, find, grown
from conformalforecast.core.forecasts import check_size
from conformalforecast.core.ranks import ROUNDING
from conformalforecast.core.records import Saved
from conformalforecast.core.threads import in_threads

# A date may replace at most this share of a full pool, so a pool spans several dates.
POOL_TURNOVER = 16
_SORT_BLOCK = 100_000


@dataclass
class Slots(Saved):
    """Gives each key a lasting slot number. Unknown keys get -1, a spare slot that stays blank."""

    keys: Array = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    slots: Array = field(default_factory=lambda: np.full(1, -1))

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, keys: Array) -> Array:
        # Where keys are just 0, 1, 2, ..., each is its own position.
        if len(self) and self.keys[-1] == len(self) - 1:
            return self.slots.take(keys, mode="clip")
        return self.slots[find(self.keys, keys)]

    def claim(self, keys: Array) -> Array:
        slots = self.find(keys)
        if slots.min(initial=0) >= 0:
            return slots
        joined = np.concatenate([self.keys, np.unique(keys[slots < 0])])
        order = np.argsort(joined, kind="stable")
        numbers = np.concatenate([self.slots[:-1], np.arange(len(self), len(joined))])
        self.keys, self.slots = joined[order], np.append(numbers[order], -1)
        return self.find(keys)

    def cells_to_hold(self, held: int, steps: int) -> int:
        """Room for every slot and the spare. Growing by a margin keeps new series cheap."""
        needed = (len(self) + 1) * steps
        return held if needed <= held else max(needed, (held // steps * 17 // 16) * steps)


def _kernels() -> ModuleType:
    """Importing Numba takes longer than importing all the rest, so it waits until it is needed."""
    from conformalforecast.calibration.engines import kernels

    return kernels


def _rows(table: Array) -> Array:
    """(cell, channel, ...) as a view with one row for each cell and channel."""
    return table.reshape(-1, *table.shape[2:])


@dataclass
class Rings(Saved, ABC):
    """The newest scores of each cell, (cell, channel, slot), and how many each has ever had."""

    ring: Array
    counts: Array

    @property
    def size(self) -> int:
        return int(self.ring.shape[2])

    def reserve(self, cells: int) -> None:
        if cells > len(self.ring):
            check_size(cells * self.ring.shape[1] * self.size, "The windows of recent scores")
            for name in (part.name for part in fields(self)):
                setattr(self, name, grown(getattr(self, name), cells))

    @abstractmethod
    def add(self, cells: Array, scores: Array) -> None:
        """Take one date's (row, channel) scores."""

    def replace(self, cells: Array, old: Array, new: Array) -> None:
        _kernels().swap(_rows(self.ring), self.counts, cells, old, new)

    def _negated(self, cells: Array) -> tuple[Array, Array]:
        """How many scores these cells store, and their rings such that a sort puts the largest first."""
        counts = np.minimum(self.counts[cells], self.size)
        negated = self.ring[cells, :, : max(1, counts.max())]
        np.negative(negated, out=negated)
        if counts.min() < negated.shape[2]:
            np.copyto(negated, np.inf, where=np.arange(negated.shape[2]) >= counts[:, None, None])
        return counts, negated

    @abstractmethod
    def _ages(self, cells: Array) -> Array:
        """(cell, slot) ages of the stored scores, from 1."""

    def pick(self, cells: Array, alphas: Array, channel_of: Array, decay: Array) -> Array:
        """(row, rate) thresholds, by sorting the cells' rings."""
        used = np.zeros(len(self.ring), dtype=bool)
        used[cells] = True
        distinct, position = np.flatnonzero(used), (np.cumsum(used) - 1)[cells]
        if (np.minimum(self.counts[distinct], self.size).max() + 1) * (alphas.max() + ROUNDING) < 1:
            return np.where(
                np.broadcast_to(alphas, (len(cells), alphas.shape[1])) > 0, np.nan, np.inf
            )
        counts, negated = self._negated(distinct)
        stamps, totals = np.zeros((0, 0, 1), dtype=np.int32), counts.astype(np.float64)
        if len(decay):
            filled = np.arange(negated.shape[2]) < counts[:, None]
            ages = self._ages(distinct)[:, : filled.shape[1]] * filled
            stamps = np.take_along_axis(-ages[:, None], negated.argsort(), axis=-1).astype(np.int32)
            totals = (decay[ages] * filled).sum(axis=1)
        negated.sort()
        held = np.repeat(counts, self.ring.shape[1]).astype(np.int32)
        tops = _rows(-negated), _rows(stamps), held, np.zeros_like(counts)
        # With the same rates for every row, each cell is asked once.
        asked = np.arange(len(distinct)) if len(alphas) == 1 else position
        found, _ = _kernels().pick(
            *tops, counts[asked], totals[asked], asked, alphas, channel_of, decay
        )
        return found[position] if len(alphas) == 1 else found


@dataclass
class Window(Rings):
    """One series' scores, one a date. The largest are also kept sorted, since thresholds lie there."""

    top: Array
    stamps: Array
    held: Array

    @classmethod
    def empty(cls, channels: int, size: int, deepest_rate: float) -> Window:
        depth = 0, channels, min(size, int(1.5 * deepest_rate * size) + 4)
        ring, counts = np.zeros((0, channels, size)), np.zeros(0, dtype=np.int64)
        return cls(
            ring, counts, np.zeros(depth), np.zeros(depth, np.int32), np.zeros(depth[:2], np.int32)
        )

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
        everything = np.arange(len(self.ring))
        in_threads(self._sort, np.array_split(everything, 1 + self.ring.size // _SORT_BLOCK))

    def _sort(self, cells: Array) -> None:
        counts, negated = self._negated(cells)
        slots = negated.argsort()[..., : self.top.shape[2]]
        depth, clocks = slots.shape[2], self.counts[cells, None, None]
        self.top[cells, :, :depth] = -np.take_along_axis(negated, slots, axis=2)
        newest_lap = clocks - 1 - (clocks - 1) % self.size + slots
        self.stamps[cells, :, :depth] = newest_lap - self.size * (newest_lap >= clocks)
        self.held[cells] = np.minimum(counts, depth)[:, None]

    def _ages(self, cells: Array) -> Array:
        return (self.counts[cells, None] - 1 - np.arange(self.size)) % self.size + 1

    def pick(self, cells: Array, alphas: Array, channel_of: Array, decay: Array) -> Array:
        counts = np.minimum(self.counts[cells], self.size)
        totals = (decay.cumsum() - 1)[counts] if len(decay) else counts.astype(np.float64)
        found, too_deep = _kernels().pick(
            *self._tops, counts, totals, cells, alphas, channel_of, decay
        )
        if too_deep.any():
            rates = alphas if len(alphas) == 1 else alphas[too_deep]
            found[too_deep] = super().pick(cells[too_deep], rates, channel_of, decay)
        return found


@dataclass
class Pool(Rings):
    """A rolling sample of many series' scores."""

    stamps: Array
    clocks: Array

    @classmethod
    def empty(cls, channels: int, size: int) -> Pool:
        counts, clocks = np.zeros((2, 0), dtype=np.int64)
        return cls(np.zeros((0, channels, size)), counts, np.zeros((0, size), np.int32), clocks)

    @property
    def quota(self) -> int:
        return max(1, self.size // POOL_TURNOVER)

    def add(self, cells: Array, scores: Array) -> None:
        state = _rows(self.ring), self.stamps, self.clocks, self.counts
        _kernels().sample(*state, cells, scores, self.quota)

    def _ages(self, cells: Array) -> Array:
        return self.clocks[cells, None] - self.stamps[cells]
