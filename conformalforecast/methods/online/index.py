"""Where each series, group and step lies in arrays that grow as new ones come."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.core.arrays import Array, find
from conformalforecast.core.pooling import Tier

# Arrays grow by at least this share, which keeps a trickle of new series cheap.
_GROWTH = 1 / 16


@dataclass
class CellIndex:
    """Gives each key of a tier a lasting run of cells, one for each step.

    An unknown key finds the spare run at the end of the arrays, which stays blank.
    """

    tier: Tier
    steps: int
    keys: Array = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    """Sorted."""
    runs: Array = field(default_factory=lambda: np.full(1, -1))
    """The number of each key's run, and then -1 for the spare one."""

    def find(self, series: Array, group: Array | None) -> Array:
        """The (row, step) cells of forecasts."""
        keys = self.tier.keys(series, None if group is None else group[:, : self.steps])
        return self._runs_of(keys).reshape(len(series), -1) * self.steps + np.arange(self.steps)

    def claim(self, series: Array, group: Array | None) -> Array:
        """The first cell of each key, which is added if it is new."""
        keys = self.tier.keys(series, group)
        runs = self._runs_of(keys)
        if runs.min(initial=0) < 0:
            self.add(np.unique(keys[runs < 0]))
            runs = self._runs_of(keys)
        return runs * self.steps

    def add(self, keys: Array) -> None:
        """Give the next runs to these new keys."""
        joined = np.concatenate([self.keys, keys])
        runs = np.concatenate([self.runs[:-1], np.arange(len(self.keys), len(joined))])
        order = np.argsort(joined, kind="stable")
        self.keys, self.runs = joined[order], np.append(runs[order], -1)

    def room(self, held: int) -> int:
        """The cells that an array of `held` cells must have, to hold every run and the spare."""
        needed = (len(self.keys) + 1) * self.steps
        grown = int(held // self.steps * (1 + _GROWTH)) * self.steps
        return held if needed <= held else max(needed, grown)

    def by_key(self, cells: Array) -> Array:
        """A (cell, ...) array as (key, step, ...), without the spare cells."""
        by_run = cells.reshape(len(cells) // self.steps, self.steps, *cells.shape[1:])
        in_order = (np.diff(self.runs[:-1]) > 0).all()
        return by_run[: len(self.keys)] if in_order else by_run[self.runs[:-1]]

    def by_cell(self, keys: Array, by_key: Array, fill: ArrayLike, held: int = 0) -> Array:
        """The reverse of `by_key`, from when there were these keys. It has at least `held` cells."""
        by_run = np.full((self.room(held) // self.steps, *by_key.shape[1:]), fill, by_key.dtype)
        by_run[self._runs_of(keys)] = by_key
        return by_run.reshape(-1, *by_key.shape[2:])

    def _runs_of(self, keys: Array) -> Array:
        # Where the keys are just 0, 1, 2, ..., each is its own position.
        if len(self.keys) and self.keys[-1] == len(self.keys) - 1:
            return self.runs.take(keys, mode="clip")
        return self.runs[find(self.keys, keys)]
