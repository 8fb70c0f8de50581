"""From a series' own units to the network's, and back."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from conformalforecast.core.arrays import Array, Table
from conformalforecast.methods.auto.network.statistics import at, count_known, or_zero

# A value this many ranges beyond all the others is taken for a typing error.
_WILD = 30
_FEWEST_TO_JUDGE = 8


@dataclass(frozen=True)
class Bend(Table):
    """log(1 + k y) / k, which evens out growth and multiplicative seasons, and keeps zero at zero."""

    k: Array
    """(row, 1). It falls towards 0, a straight line, as a series has zeros or negative values."""

    @classmethod
    def of(cls, past: Array, strength: float) -> Bend:
        """With k = `strength` over the size of the (row, date) values."""
        zeros = np.count_nonzero(past == 0, axis=1, keepdims=True) / count_known(past).clip(1)
        depth = np.fmax(-np.fmin.reduce(past, axis=1, keepdims=True), 0)
        k = strength * (1e-6 + (1 - zeros) ** 4)
        return cls(k / (size_of(past) + 20 * strength * depth))

    def apply(self, values: Array) -> Array:
        return np.log1p(np.maximum(values * self.k, -0.999)) / self.k

    def undo(self, values: Array) -> Array:
        """For (row, step, quantile) values."""
        k = self.k[..., None]
        return np.expm1(np.minimum(values * k, 30)) / k


def size_of(past: Array) -> Array:
    """(row, 1): the mean of the |values| that are not zero, or 1 if none is."""
    total = np.abs(or_zero(past)).sum(axis=1, keepdims=True)
    count = np.count_nonzero(np.abs(past) > 0, axis=1, keepdims=True)
    return np.where(count > 0, total / count.clip(1), 1)


def tamed(past: Array) -> Array:
    """Without a lone wild value. The newest is only reined in, since it may begin a new level."""
    ordered, count = np.sort(past), count_known(past)
    low, high = at(ordered, 1 - past.shape[1]), at(ordered, count - 2 - past.shape[1])
    reach = _WILD * np.where(high > low, high - low, np.abs(high))
    reach[(count < _FEWEST_TO_JUDGE) | (reach == 0)] = np.nan
    is_wild = (past < low - reach) | (past > high + reach)
    if not is_wild.any():
        return past
    result = np.where(is_wild, np.nan, past)
    result[:, -1:] = np.where(
        is_wild[:, -1:], past[:, -1:].clip(low - reach, high + reach), past[:, -1:]
    )
    return result
