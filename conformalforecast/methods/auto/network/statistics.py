"""Statistics of (row, date) tables that end at the origin. NaN is unknown, and is left out."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from conformalforecast.core.arrays import Array

_SHARES = np.array([0, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 1])
_MOSTLY_KNOWN = 0.76


@lru_cache(maxsize=1024)
def _fading(length: int, memories: tuple[float, ...]) -> Array:
    weights = np.exp(-np.arange(length)[::-1, None] / np.array(memories))
    # Subnormal weights would make every product slow.
    return np.where(weights < 1e-12, 0, weights).astype(np.float32)


def averages(values: Array, *memories: float) -> Array:
    """(row, memory) means, with weights that fade over so many dates."""
    weights = _fading(values.shape[1], memories)
    means = values @ weights / weights.sum(axis=0)
    if len(rows := np.flatnonzero(np.isnan(means[:, 0]))):
        gappy = values[rows]
        means[rows] = or_zero(gappy) @ weights / (~np.isnan(gappy) @ weights)
    return means


def lines(values: Array, *memories: float) -> Array:
    """(row, memory) least-squares lines with fading weights.

    Returns their values at the origin, their slopes, and how far the values stray from them.
    """
    # The misfit is a small difference of large sums, which needs double precision.
    weights = _fading(values.shape[1], memories).astype(np.float64)
    dates = np.arange(1.0 - values.shape[1], 1)[:, None]
    known, y = (~np.isnan(values)).astype(np.float64), or_zero(values).astype(np.float64)
    total = known @ weights
    date, mean = known @ (weights * dates) / total, y @ weights / total
    covariance = y @ (weights * dates) / total - date * mean
    slope = covariance / (known @ (weights * dates**2) / total - date**2)
    misfit = y**2 @ weights / total - mean**2 - slope * covariance
    return np.array([mean - slope * date, slope, np.sqrt(misfit.clip(0))], np.float32)


def by_phase(values: Array, period: int, *memories: float) -> tuple[Array, Array]:
    """(memory, row, phase) means over past cycles, and their total weights.

    Phases start with the date after the origin.
    """
    cycles = padded(values, values.shape[1] + -values.shape[1] % period)
    cycles = cycles.reshape(len(values), -1, period)
    weights = _fading(cycles.shape[1], memories).T
    totals = weights @ (~np.isnan(cycles)).astype(np.float32)
    return (weights @ or_zero(cycles) / totals).swapaxes(0, 1), totals.swapaxes(0, 1)


def moving_mean(values: Array, span: int) -> Array:
    """Over the span that ends on each date. NaN unless most of it is known."""
    sums, counts = or_zero(values).cumsum(axis=1), (~np.isnan(values)).cumsum(axis=1, dtype="f4")
    for running in (sums, counts):
        running[:, span:] = changes(running, span)
    counts[counts <= _MOSTLY_KNOWN * span] = np.nan
    return sums / counts


def spans_most_of(values: Array, span: int) -> bool:
    """Whether `moving_mean` can know anything."""
    return bool(values.shape[1] > _MOSTLY_KNOWN * span)


def quantiles(values: Array) -> Array:
    """(row, 9) values from the lowest to the highest, with the median in the middle."""
    last = np.maximum(count_known(values) - 1, 0)
    return at(np.sort(values), np.rint(_SHARES * last).astype(int) - values.shape[1])


def count_known(values: Array) -> Array:
    return values.shape[1] - np.count_nonzero(np.isnan(values), axis=1, keepdims=True)


def changes(values: Array, lag: int = 1) -> Array:
    return values[:, lag:] - values[:, :-lag]


def at(values: Array, columns: Array | int) -> Array:
    """(row, n) values at negative columns, which count from the end. NaN before the start."""
    length = values.shape[1]
    found = values.take(np.arange(1, len(values) + 1)[:, None] * length + columns, mode="clip")
    np.copyto(found, np.nan, where=np.less(columns, -length))
    return found


def padded(values: Array, length: int) -> Array:
    """With unknown older dates added, up to `length`."""
    if values.shape[1] >= length:
        return values
    blank = np.full((len(values), length - values.shape[1]), np.nan, values.dtype)
    return np.concatenate([blank, values], axis=1)


def or_zero(values: Array) -> Array:
    # Several times as fast as `nan_to_num` or `where`.
    return np.fmax(values, 0) + np.fmin(values, 0)
