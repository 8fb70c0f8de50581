"""Sample paths: normal scores, read through each forecast's calibrated quantiles."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from conformalforecast.core.arrays import Array, ratio
from conformalforecast.core.distribution import Distribution
from conformalforecast.core.domain import Domain
from conformalforecast.core.scores import Scorer

# The normal scores at which the distribution is read. The outermost leave 0.2% beyond them.
_KNOTS = np.linspace(-2.88, 2.88, 33)
_MIDDLE = len(_KNOTS) // 2
# So many fit the processor's cache.
_VALUES_AT_ONCE = 50_000


def knot_values(distribution: Distribution) -> Array:
    """(row, step, knot) quantiles. Those that the scores cannot give continue as a normal tail.

    NaN is left where there are too few scores for that.
    """
    from scipy.special import ndtr

    # Rounded, the chances at an interval's two ends add up to exactly 1, and it is read only once.
    chances = np.round(ndtr(_KNOTS) * 2**24) / 2**24
    # Rounding inward keeps an interval's coverage, but would shrink the draws toward the middle.
    values = replace(distribution, domain=Domain()).quantiles(chances)
    values, is_served = np.ascontiguousarray(values), np.isfinite(values)
    if not (is_short := ~is_served.all(axis=-1)).any():
        return values
    short, served = values[is_short], is_served[is_short]
    short[~served] = np.nan
    cells, middle = np.arange(len(short)), short[:, _MIDDLE, None]
    for outermost, side in (
        (served.argmax(axis=1), slice(_MIDDLE)),
        (-1 - served[:, ::-1].argmax(axis=1), slice(_MIDDLE + 1, None)),
    ):
        slope = ratio(short[cells, outermost, None] - middle, np.abs(_KNOTS[outermost, None]))
        tail = middle + slope * np.abs(_KNOTS[side])
        short[:, side] = np.where(served[:, side], short[:, side], tail)
    values[is_short] = short
    return values


def values_at(knots: Array, scores: Array) -> Array:
    """(row, draw, step) values of normal scores: linear between knots, with a normal tail past the last."""
    values, size = np.empty(scores.shape), 1 + _VALUES_AT_ONCE // scores[0].size
    for start in range(0, len(scores), size):
        rows = slice(start, start + size)
        values[rows] = _between_knots(knots[rows], scores[rows])
    return values


def _between_knots(knots: Array, scores: Array) -> Array:
    rows, steps, count = knots.shape
    inside = scores.clip(_KNOTS[0], _KNOTS[-1])
    position = (inside - _KNOTS[0]) / (_KNOTS[1] - _KNOTS[0])
    below = position.astype(np.int64).clip(0, count - 2)
    cells = below + count * np.arange(rows * steps).reshape(rows, 1, steps)
    low, high = knots.take(cells), knots.take(cells + 1)
    values, middle = low + (position - below) * (high - low), knots[:, None, :, _MIDDLE]
    # The last gap may be one outlier's, so the tail's slope is taken from the middle.
    return values + (values - middle) * np.abs(scores - inside) / _KNOTS[-1]


def make_possible(values: Array, scorer: Scorer, is_whole: Array, rises: Array) -> None:
    """Change (row, draw, step) values to the nearest that each row can take."""
    if is_whole.any():
        np.rint(values, out=values, where=is_whole[:, None, None])
        values += 0.0  # Turns -0.0 into 0.0.
    if scorer.cumulative:
        values[rises] = np.maximum.accumulate(values[rises].clip(min=0), axis=-1)
    else:
        values.clip(*scorer.limits, out=values)


def as_steps(values: Array, scorer: Scorer) -> Array:
    """Totals become the steps that add up to them."""
    return np.diff(values, prepend=0).clip(*scorer.limits) if scorer.cumulative else values
