"""Making a hierarchy's sample paths add up, while each total keeps its own distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array, ratio

# Levels that cross disturb each other, so all are visited several times.
_SWEEPS = 3


def add_up(
    values: Array,
    parents: Sequence[Array],
    limits: tuple[float, float],
    is_whole: Array,
    rises: Array,
    rng: np.random.Generator,
) -> None:
    """Change (row, draw, step) values so that each total is the sum of its rows.

    `parents` has for each level, from the top, the row of each row's total or -1. From the bottom up,
    a total's own draws are put in the order of its members' sums. The members share what is
    lacking, in proportion to their spread. A row that `rises` never falls below its last step.
    """
    from scipy.sparse import csr_array

    levels = []
    for parent_of in parents[::-1]:
        members = np.flatnonzero(parent_of >= 0)
        totals, owner = np.unique(parent_of[members], return_inverse=True)
        summing = csr_array((np.ones(len(members)), (owner, members)), (len(totals), len(values)))
        levels.append((totals, summing))
    is_part = np.any([parent_of >= 0 for parent_of in parents], axis=0)

    for step in range(values.shape[2]):
        draws = values[:, :, step].copy()
        spread = np.nan_to_num(draws.std(axis=1, keepdims=True)) + np.finfo(float).tiny ** 0.5
        wanted, lowest = np.sort(draws, axis=1), np.array(limits[0])
        if rises.any():
            lowest = np.where(rises[:, None], values[:, :, step - 1] if step else 0, lowest)
        for totals, summing in levels * _SWEEPS:
            sums = summing @ draws
            ranks = sums.argsort(axis=1).argsort(axis=1)
            lacking = np.take_along_axis(wanted[totals], ranks, axis=1) - sums
            draws += _shared(lacking, spread, summing)
            if (below := np.fmax(lowest - draws, 0)).any():
                # What a row cannot give up comes from those that are above their floor.
                draws += below
                room = np.nan_to_num(draws - lowest, posinf=0)
                draws -= _shared(summing @ below, room, summing)
            draws.clip(lowest, limits[1], out=draws)
        if len(counts := np.flatnonzero(is_whole & is_part)):
            # Rounding at random keeps the small shares, which add up in the totals.
            draws[counts] = np.floor(draws[counts] + rng.random((len(counts), draws.shape[1])))
        for totals, summing in levels:
            draws[totals] = summing @ draws
        values[:, :, step] = draws


def _shared(amounts: Array, weights: Array, summing: Any) -> Array:
    """Each total's amount, split among its rows in proportion to their weights."""
    return weights * (summing.T @ np.nan_to_num(ratio(amounts, summing @ weights)))
