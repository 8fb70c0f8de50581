"""Exact conformal order statistics."""

import math

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.core.arrays import Array

# (n + 1)(1 - alpha) is often a whole number that floating point overshoots.
ROUNDING = 1e-12


def conformal_rank(count: ArrayLike, alpha: ArrayLike) -> Array:
    """ceil((n + 1)(1 - alpha)). A rank above n means that no finite threshold exists."""
    return np.ceil(np.add(count, 1) * np.subtract(1 - ROUNDING, alpha)).astype(np.int64)


def scores_needed(alpha: float) -> int:
    """The fewest scores that give a finite threshold."""
    return max(1, math.ceil(1 / (alpha + ROUNDING)) - 1)


def pick_sorted(ordered: Array, alpha: ArrayLike) -> Array:
    """Thresholds from scores sorted along the last axis, NaN last. NaN where there are too few.

    `alpha` broadcasts against the other axes.
    """
    size = ordered.shape[-1]
    gaps = np.isnan(ordered[..., -1]).any()
    count = size - np.isnan(ordered).sum(axis=-1) if gaps else size
    rank = conformal_rank(count, alpha)
    starts = np.arange(0, ordered.size, size).reshape(ordered.shape[:-1])
    picked = ordered.reshape(-1)[starts + np.minimum(rank, size) - 1]
    return np.where(rank > count, np.nan, picked).astype(ordered.dtype, copy=False)


def conformal_quantile(scores: Array, alpha: float) -> Array:
    """The threshold along the last axis, leaving NaN out. Infinite where there are too few."""
    threshold = pick_sorted(np.sort(scores, axis=-1), alpha)
    return np.where(np.isnan(threshold), np.inf, threshold)
