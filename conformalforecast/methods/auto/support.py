"""The values that a series can take: whole numbers, and nothing below a floor."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.saved import Saved

NEAR_FLOOR = 0.25
"""A bound within this many widths of a floor is put on it, since that is where the mass lies."""


@dataclass(frozen=True)
class Support(Saved):
    """What the panel's actuals had in common. A series that shows otherwise is excused."""

    TAG = "support"
    KEYS = ("whole", "always_whole", "zero_floor")

    is_whole: bool
    is_always_whole: bool
    has_zero_floor: bool

    @classmethod
    def of(cls, actuals: Array, integer: bool | None) -> Support:
        is_whole = bool(_are_whole(actuals[None])[0]) if integer is None else integer
        has_zero_floor = np.count_nonzero(actuals == 0) > 1 and not (actuals < 0).any()
        return cls(is_whole, bool(integer), bool(has_zero_floor))

    def of_rows(self, past: Array) -> tuple[Array, Array]:
        """From (row, date) actuals, (row, 1) flags: whole numbers, and a floor at zero."""
        is_whole = np.full(len(past), self.is_whole)
        if self.is_whole and not self.is_always_whole:
            is_whole = _are_whole(past)
        is_negative = np.count_nonzero(past < 0, axis=1, keepdims=True) > 0
        return is_whole[:, None], self.has_zero_floor & ~is_negative


def evenly_spread(series: Array, date: Array) -> Array:
    """A number between 0 and 1 for each actual, which breaks its tie with other equal ones.

    Multiples of two irrational numbers do for random ones, and are the same on every run.
    """
    return (
        0.7548776662466927 * (date % 2**30) + 0.5698402909980532 * series + 0.5
    ) % 1 * 0.998 + 0.001


def _are_whole(values: Array) -> Array:
    return ~(np.abs(values - np.rint(values)) > 0).any(axis=1)
