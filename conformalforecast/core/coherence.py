"""Making a hierarchy's sample paths add up, while each total keeps its own distribution."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from conformalforecast.core.arrays import Array, ratio

# Levels that cross disturb each other, so all are visited several times.
_SWEEPS = 3


def add_up(
    values: Array,
    parents: Sequence[Array],
    limits: tuple[float, float],
    is_whole: Array,
    rng: np.random.Generator,
) -> None:
    """Change (row, draw, step) values so that each total is the sum of its rows.

    `parents` has for each level, from the top, the row of each row's total or -1. From the bottom up,
    a total's own draws are put in the order of its members' sums. The members share what is
    lacking, in proportion to their spread.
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
        spread = np.nan_to_num(draws.std(axis=1)) + np.finfo(float).tiny ** 0.5
        wanted = np.sort(draws, axis=1)
        for totals, summing in levels * _SWEEPS:
            sums = summing @ draws
            ranks = sums.argsort(axis=1).argsort(axis=1)
            lacking = np.take_along_axis(wanted[totals], ranks, axis=1) - sums
            each = np.nan_to_num(ratio(lacking, (summing @ spread)[:, None]))
            draws += spread[:, None] * (summing.T @ each)
            draws.clip(*limits, out=draws)
        if len(counts := np.flatnonzero(is_whole & is_part)):
            # Rounding at random keeps the small shares, which add up in the totals.
            draws[counts] = np.floor(draws[counts] + rng.random((len(counts), draws.shape[1])))
        for totals, summing in levels:
            draws[totals] = summing @ draws
        values[:, :, step] = draws
