"""Which cells each network may learn from, so that every row has one that never saw it."""

from __future__ import annotations

import numpy as np

from conformalforecast.core.arrays import Array

_ENOUGH_SERIES = 8
_ENOUGH_CELLS = 30


def _by_series(series: Array, count: int) -> tuple[Array, Array]:
    ids, index = np.unique(series, return_inverse=True)
    # Shuffled, because sorted ids often cycle through stores or products.
    fold = np.random.default_rng(0).permutation(len(ids))[index] % count
    return fold, (fold != np.arange(min(count, len(ids)))[:, None])[..., None]


def _by_time(origin: Array, steps: int, count: int) -> tuple[Array, Array]:
    dates = np.unique(origin)
    blocks = np.array_split(dates, min(count, len(dates)))
    target = origin[:, None] + np.arange(1, steps + 1)
    # A cell whose span of dates overlaps the block's shares its shocks.
    allowed = [(target <= b[0]) | (origin[:, None] >= b[-1] + steps) for b in blocks]
    return np.searchsorted([b[-1] for b in blocks], origin), np.array(allowed)


def split(series: Array, origin: Array, seen: Array, count: int) -> tuple[Array, Array] | None:
    """Each row's fold, (N,), and each fold's training cells, (fold, N, H); None if too few."""
    options = [_by_series(series, count)]
    if len(np.unique(series)) < _ENOUGH_SERIES:
        options.insert(0, _by_time(origin, seen.shape[1], count))
    for fold, allowed in options:
        if (allowed & seen).sum(axis=(1, 2)).min() >= _ENOUGH_CELLS:
            return fold, allowed & seen
    return None
