"""Compiled loops over windows of scores. NumPy has no batched insertion into sorted rows.

`ring` is (cell, channel, slot), in order of arrival. A stamp is the reading of a cell's clock when
a score came, and the clock counts the dates on which the cell received any. `top` holds the `held`
largest scores of each ring, falling, with their `stamps`.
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
inlined: Callable[[F], F] = numba.njit(inline="always")

# Visits rows in a scattered order, so that a pool's sample favours no part of the panel.
_STRIDE = 2_147_483_647


@inlined
def _offer(
    top: Array, stamps: Array, row: int, held: int, room: int, score: float, stamp: int
) -> int:
    """Insert a score in a sorted row, dropping the smallest if it is full. Returns its length."""
    hole = min(held, room - 1)
    if hole < held and score <= top[row, hole]:
        return held
    while hole > 0 and top[row, hole - 1] < score:
        top[row, hole], stamps[row, hole] = top[row, hole - 1], stamps[row, hole - 1]
        hole -= 1
    top[row, hole], stamps[row, hole] = score, stamp
    return min(held + 1, room)


@compiled
def _refill(ring: Array, top: Array, stamps: Array, row: int, room: int, clock: int) -> int:
    held = 0
    for stamp in range(max(clock - ring.shape[1], 0), clock):
        held = _offer(top, stamps, row, held, room, ring[row, stamp % ring.shape[1]], stamp)
    return held


@compiled
def push(
    ring: Array, top: Array, stamps: Array, held: Array, clocks: Array, cells: Array, scores: Array
) -> None:
    """Add each row of scores to its cell, in place of the oldest once the ring is full."""
    size, channels, share = ring.shape[1], scores.shape[1], top.shape[1] / ring.shape[1]
    for event in range(len(cells)):
        clock = clocks[cells[event]]
        clocks[cells[event]] = clock + 1
        slot = clock if clock < size else clock % size
        # A ring that is still filling needs only its share of the top.
        wanted = min(int(share * (clock + 1)) + 1, top.shape[1])
        for channel in range(channels):
            row, score = cells[event] * channels + channel, scores[event, channel]
            length = held[row]
            room = min(max(wanted + 4, length), top.shape[1])
            if clock >= size and ring[row, slot] >= top[row, length - 1]:
                kept = 0
                for place in range(length):
                    top[row, kept], stamps[row, kept] = top[row, place], stamps[row, place]
                    kept += stamps[row, place] != clock - size
                length = kept
            ring[row, slot] = score
            # A score below the smallest held may also be below some that are not held.
            if length == min(clock, size - 1) or (length and score > top[row, length - 1]):
                length = _offer(top, stamps, row, length, room, score, clock)
            if length < min(clock + 1, (2 * wanted + 2) // 3):
                length = _refill(ring, top, stamps, row, room, clock + 1)
            held[row] = length


@compiled
def write(ring: Array, counts: Array, cells: Array, scores: Array) -> None:
    """Add the (row, step, channel) scores of (row, step) cells to rings alone, leaving out NaN."""
    size, channels = ring.shape[1], scores.shape[2]
    for row in range(len(cells)):
        for step in range(cells.shape[1]):
            if not np.isnan(scores[row, step, 0]):
                cell = cells[row, step]
                slot = counts[cell] if counts[cell] < size else counts[cell] % size
                for channel in range(channels):
                    ring[cell * channels + channel, slot] = scores[row, step, channel]
                counts[cell] += 1


@compiled
def swap(ring: Array, counts: Array, cells: Array, old: Array, new: Array) -> None:
    """Replace the newest copy of each old score that is still stored."""
    size, channels = ring.shape[1], old.shape[1]
    for event, cell in enumerate(cells):
        for channel in range(channels):
            row = cell * channels + channel
            for arrival in range(counts[cell] - 1, max(counts[cell] - size, 0) - 1, -1):
                if ring[row, arrival % size] == old[event, channel]:
                    ring[row, arrival % size] = new[event, channel]
                    break


@compiled
def sample(
    ring: Array,
    stamps: Array,
    clocks: Array,
    counts: Array,
    cells: Array,
    scores: Array,
    quota: int,
) -> None:
    """Add one date's scores, leaving out NaN. A full ring takes `quota` of them and no more."""
    size, (events, channels) = ring.shape[1], scores.shape
    taken = np.zeros(len(clocks), dtype=np.int64)
    event, stride = clocks.sum() * quota % events, _STRIDE % events
    for _ in range(events):
        event = event + stride - events if event + stride >= events else event + stride
        cell = cells[event]
        if np.isnan(scores[event, 0]) or (taken[cell] >= quota and counts[cell] >= size):
            continue
        slot = counts[cell] % size
        for channel in range(channels):
            ring[cell * channels + channel, slot] = scores[event, channel]
        stamps[cell, slot] = clocks[cell]
        taken[cell] += 1
        counts[cell] += 1
    clocks += taken > 0


@compiled
def pick(
    top: Array,
    stamps: Array,
    held: Array,
    clocks: Array,
    counts: Array,
    totals: Array,
    cells: Array,
    alphas: Array,
    channel_of: Array,
    decay: Array,
) -> tuple[Array, Array]:
    """Thresholds at (query or 1, rate) miss rates, and which queries reach below the scores held.

    A score weighs `decay[age]`, or 1 if that is empty, and a cell's weigh `totals` together. The
    forecast itself weighs 1. NaN means too little weight for that rate.
    """
    found = np.empty((len(cells), alphas.shape[1]))
    too_deep = np.zeros(len(cells), dtype=np.bool_)
    channels = len(top) // len(clocks)
    for query in range(len(cells)):
        cell = cells[query]
        for rate in range(alphas.shape[1]):
            alpha, row = (
                alphas[min(query, len(alphas) - 1), rate],
                cell * channels + channel_of[rate],
            )
            # The threshold is the lowest score that leaves at most alpha of the weight above it.
            allowance = (totals[query] + 1) * (min(alpha, 2.0) + ROUNDING) - 1
            depth = int(allowance)
            if len(decay):
                depth = 0
                while depth < held[row]:
                    allowance -= decay[clocks[cell] - stamps[row, depth]]
                    if allowance < 0:
                        break
                    depth += 1
            if alpha <= 0:
                found[query, rate] = np.inf
            elif (totals[query] + 1) * (alpha + ROUNDING) < 1 or counts[query] == 0:
                found[query, rate] = np.nan
            elif depth >= counts[query]:
                found[query, rate] = -np.inf
            elif depth >= held[row]:
                too_deep[query] = True
            else:
                found[query, rate] = top[row, depth]
    return found, too_deep
