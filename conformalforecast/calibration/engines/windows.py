"""Bounded stores of recent scores, and the cells that they and adaptive state are kept in."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from conformalforecast.core.arrays import Array, find, grown
from conformalforecast.core.forecasts import check_size
from conformalforecast.core.records import Saved

# A date may replace at most this share of a full pool, so a pool spans several dates.
_POOL_TURNOVER = 8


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


@dataclass
class Window(Saved):
    """The newest scores of each cell, kept sorted. A cell gets one score a date."""

    values: Array
    stamps: Array
    clocks: Array
    counts: Array

    @classmethod
    def empty(cls, channels: int, size: int) -> Window:
        shape = 0, channels, size
        counters = np.zeros((2, 0), dtype=np.int64)
        return cls(np.zeros(shape), np.zeros(shape, dtype=np.int32), *counters)

    def reserve(self, cells: int) -> None:
        if cells > len(self.values):
            check_size(cells * int(np.prod(self.values.shape[1:])), "The windows of recent scores")
            self.values, self.stamps, self.clocks, self.counts = (
                grown(array, cells)
                for array in (self.values, self.stamps, self.clocks, self.counts)
            )

    def add(self, cells: Array, scores: Array, divisors: Array | None) -> None:
        from conformalforecast.calibration.engines import kernels

        kernels.insert_sorted(self.values, self.stamps, self.clocks, cells, scores)
        self.counts = self.clocks

    def replace(self, cells: Array, old: Array, new: Array) -> None:
        from conformalforecast.calibration.engines import kernels

        ordered = type(self) is Window
        kernels.replace_scores(self.values, self.stamps, self.counts, cells, old, new, ordered)

    def pick(self, cells: Array, alphas: Array, decay: Array) -> Array:
        from conformalforecast.calibration.engines import kernels

        return kernels.pick(
            self.values, self.stamps, self.clocks, self.counts, cells, alphas, decay
        )


@dataclass
class Pool(Window):
    """A rolling sample of many series' scores. Most dates never read it, so it is sorted on demand."""

    def add(self, cells: Array, scores: Array, divisors: Array | None) -> None:
        from conformalforecast.calibration.engines import kernels

        quota = max(1, self.values.shape[2] // _POOL_TURNOVER)
        divisors = np.ones(len(cells)) if divisors is None else divisors
        state = self.values, self.stamps, self.clocks, self.counts
        kernels.append_sample(*state, cells, scores, divisors, quota)

    def pick(self, cells: Array, alphas: Array, decay: Array) -> Array:
        from conformalforecast.calibration.engines import kernels

        used = np.zeros(len(self.values), dtype=bool)
        used[cells] = True
        position, counts = (np.cumsum(used) - 1)[cells], self.counts[used]
        size = max(1, min(self.values.shape[2], counts.max()))
        vacant = np.arange(size) >= counts[:, None, None]
        values = np.where(vacant, np.inf, self.values[used, :, :size])
        stamps = self.stamps[:0]
        if len(decay):
            stamps = np.take_along_axis(self.stamps[used], values.argsort(), axis=-1)
        values.sort()
        state = values, stamps, self.clocks[used], counts
        if len(alphas) == 1:
            return kernels.pick(*state, np.arange(len(counts)), alphas, decay)[position]
        return kernels.pick(*state, position, alphas, decay)
