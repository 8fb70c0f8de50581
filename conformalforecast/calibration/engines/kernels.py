"""Compiled loops over windows of scores. NumPy has no batched insertion into sorted rows.

`values` is (cell, channel, slot). `stamps` holds the reading of a cell's clock when each score
came, and the clock counts the dates on which the cell received any.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.ranks import ROUNDING

F = TypeVar("F", bound=Callable[..., Any])
# Indices are checked because they can come from a file.
compiled: Callable[[F], F] = numba.njit(cache=True, boundscheck=True, error_model="numpy")

# Visits rows in a scattered order, so that a pool's sample favours no part of the panel.
_STRIDE = 2_147_483_647


@compiled
def _settle(values: Array, stamps: Array, count: int, hole: int, score: float, stamp: int) -> None:
    """Put a score in the vacant slot of a sorted window, and slide it to its place."""
    while hole > 0 and values[hole - 1] > score:
        values[hole], stamps[hole] = values[hole - 1], stamps[hole - 1]
        hole -= 1
    while hole < count - 1 and values[hole + 1] < score:
        values[hole], stamps[hole] = values[hole + 1], stamps[hole + 1]
        hole += 1
    values[hole], stamps[hole] = score, stamp


@compiled
def insert_sorted(values: Array, stamps: Array, clocks: Array, cells: Array, scores: Array) -> None:
    """Add each row of scores to its cell, in place of the oldest once the window is full."""
    size = values.shape[2]
    for row, cell in enumerate(cells):
        clock = clocks[cell]
        clocks[cell] += 1
        for channel in range(values.shape[1]):
            hole = clock
            if clock >= size:
                hole = 0
                while hole < size - 1 and stamps[cell, channel, hole] != clock - size:
                    hole += 1
            count = min(clock + 1, size)
            _settle(
                values[cell, channel],
                stamps[cell, channel],
                count,
                hole,
                scores[row, channel],
                clock,
            )


@compiled
def replace_scores(
    values: Array, stamps: Array, counts: Array, cells: Array, old: Array, new: Array, ordered: bool
) -> None:
    """Swap each old score that is still stored for the new one, which keeps its age."""
    for row, cell in enumerate(cells):
        count = min(counts[cell], values.shape[2])
        for channel in range(values.shape[1]):
            window, ages = values[cell, channel], stamps[cell, channel]
            hole = -1
            for slot in range(count):
                if window[slot] == old[row, channel] and (hole < 0 or ages[slot] > ages[hole]):
                    hole = slot
            if hole >= 0 and ordered:
                _settle(window, ages, count, hole, new[row, channel], ages[hole])
            elif hole >= 0:
                window[hole] = new[row, channel]


@compiled
def append_sample(
    values: Array,
    stamps: Array,
    clocks: Array,
    totals: Array,
    cells: Array,
    scores: Array,
    divisors: Array,
    quota: int,
) -> None:
    """Add one date's scaled scores to unsorted rings. A full ring takes `quota` and no more."""
    size, rows = values.shape[2], len(cells)
    taken = np.zeros(len(clocks), dtype=np.int64)
    row, stride = clocks.sum() * quota % rows, _STRIDE % rows
    for _ in range(rows):
        row = row + stride - rows if row + stride >= rows else row + stride
        cell = cells[row]
        if np.isnan(divisors[row]) or (taken[cell] >= quota and totals[cell] >= size):
            continue
        slot = totals[cell] % size
        for channel in range(values.shape[1]):
            values[cell, channel, slot] = scores[row, channel] / divisors[row]
            stamps[cell, channel, slot] = clocks[cell]
        taken[cell] += 1
        totals[cell] += 1
    clocks += taken > 0


@compiled
def pick(
    values: Array,
    stamps: Array,
    clocks: Array,
    counts: Array,
    cells: Array,
    alphas: Array,
    decay: Array,
) -> Array:
    """Thresholds of sorted windows at (row or 1, level, tail, variant) miss rates.

    `decay[age]` weighs the scores, against 1 for the forecast itself; if it is empty, all weigh 1.
    NaN means too little weight for that rate.
    """
    _, levels, tails, variants = alphas.shape
    found = np.empty((len(cells), levels, tails, variants))
    bands = values.shape[1] // tails
    for row, cell in enumerate(cells):
        count = min(counts[cell], values.shape[2])
        for level in range(levels):
            for tail in range(tails):
                channel = min(level, bands - 1) * tails + tail
                total = count + 1.0
                if len(decay):
                    total = 1.0
                    for slot in range(count):
                        total += decay[
                            min(clocks[cell] - stamps[cell, channel, slot], len(decay) - 1)
                        ]
                for variant in range(variants):
                    alpha = alphas[min(row, len(alphas) - 1), level, tail, variant]
                    rank = int(np.ceil(total * (1 - ROUNDING - alpha)))
                    if len(decay):
                        # Drop the largest scores for as long as the weight above stays within alpha.
                        rank, above = count + 1, 1.0
                        while rank > 0 and above <= total * (alpha + ROUNDING):
                            rank -= 1
                            age = clocks[cell] - stamps[cell, channel, rank - 1]
                            above += decay[min(age, len(decay) - 1)]
                    if alpha <= 0:
                        threshold = np.inf
                    elif rank > count or count == 0:
                        threshold = np.nan
                    else:
                        threshold = values[cell, channel, rank - 1] if rank > 0 else -np.inf
                    found[row, level, tail, variant] = threshold
    return found
