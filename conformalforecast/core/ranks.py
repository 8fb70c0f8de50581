"""Exact conformal order statistics."""

import math

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.core.arrays import Array

# (n + 1)(1 - alpha) is often a whole number that floating point overshoots.
ROUNDING = 1e-12
# A level and the quantile at its end have the same rate, but for floating-point dust.
RATE_DIGITS = 13


def conformal_rank(count: ArrayLike, alpha: ArrayLike) -> Array:
    """ceil((n + 1)(1 - alpha)). A rank above n means that no finite threshold exists."""
    return np.ceil(np.add(count, 1) * np.subtract(1 - ROUNDING, alpha)).astype(np.int64)


def scores_needed(alpha: float) -> int:
    """The fewest scores that give a finite threshold."""
    return max(1, math.ceil(1 / (alpha + ROUNDING)) - 1)


def conformal_quantile(ordered: Array, alpha: ArrayLike) -> Array:
    """The score at the conformal rank, among scores sorted along the last axis with NaN last.

    `alpha` broadcasts against the other axes. The result is NaN where the scores are too few, and
    minus infinity, which stands for the empty set, where alpha is 1.
    """
    size = ordered.shape[-1]
    has_gaps = np.isnan(ordered[..., -1]).any()
    count = size - np.isnan(ordered).sum(axis=-1) if has_gaps else size
    rank = conformal_rank(count, alpha)
    starts = np.arange(0, ordered.size, size).reshape(ordered.shape[:-1])
    threshold = ordered.reshape(-1)[starts + np.minimum(rank, size) - 1]
    np.copyto(threshold, np.nan, where=rank > count)
    np.copyto(threshold, -np.inf, where=rank < 1)
    return threshold
