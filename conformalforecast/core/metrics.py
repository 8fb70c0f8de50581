"""Scores of intervals, for forecasting and tabular regression alike."""

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.core.arrays import Array
from conformalforecast.core.checks import as_floats, check_between, check_shape, read_floats
from conformalforecast.core.errors import InvalidInput


def misses(y: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Whether each actual is below, and whether it is above, its closed interval."""
    return y < lower, y > upper


def winkler(y: Array, lower: Array, upper: Array, alpha: ArrayLike) -> Array:
    """Width plus 2 / alpha times the distance by which the actual falls outside."""
    outside = np.maximum(np.maximum(lower - y, y - upper), 0)
    return upper - lower + outside * np.divide(2, alpha)


def pinball(y: Array, quantile: Array, probability: ArrayLike) -> Array:
    error = y - quantile
    return np.maximum(error * probability, error * np.subtract(probability, 1))


def interval_width(intervals: ArrayLike) -> float:
    """The mean width of intervals.

    Args:
        intervals: (n, 2) lower and upper bounds.

    Returns:
        The mean of upper - lower. It is infinite if any interval is unbounded.

    Raises:
        InvalidInput: The shape is wrong, a bound is NaN, or a lower bound exceeds its upper.

    Examples:
        >>> interval_width([[0, 2], [1, 5]])
        3.0
    """
    lower, upper = _read_intervals(intervals).T
    return float(np.mean(upper - lower))


def coverage(y: ArrayLike, intervals: ArrayLike) -> float:
    """The share of actuals inside their intervals. An actual on a bound is inside.

    Args:
        y: (n,) actuals. NaN actuals are left out.
        intervals: (n, 2) lower and upper bounds.

    Returns:
        A share from 0 to 1.

    Raises:
        InvalidInput: A shape is wrong, an actual is infinite or all are NaN, a bound is NaN, or a
            lower bound exceeds its upper.

    Examples:
        >>> coverage([1, 6], [[0, 2], [1, 5]])
        0.5
    """
    below, above = misses(*_observed(y, intervals))
    return float(np.mean(~(below | above)))


def winkler_score(y: ArrayLike, intervals: ArrayLike, alpha: float = 0.1) -> float:
    """The mean Winkler score of intervals; lower is better.

    Args:
        y: (n,) actuals. NaN actuals are left out.
        intervals: (n, 2) lower and upper bounds.
        alpha: The miss rate that the intervals were made for: 0.1 for 90%.

    Returns:
        The mean of each interval's width plus 2 / alpha times any distance outside it.

    Raises:
        InvalidInput: `alpha` is not between 0 and 1, or the arrays are malformed as for `coverage`.

    Examples:
        The widths are 2 and 4, and the miss by 1 costs 20:

        >>> winkler_score([1, 6], [[0, 2], [1, 5]], alpha=0.1)
        13.0
    """
    return float(np.mean(winkler(*_observed(y, intervals), check_between(alpha, "alpha", 0, 1))))


def _read_intervals(intervals: ArrayLike, rows: int | None = None) -> Array:
    bounds = as_floats(intervals, "intervals")
    check_shape(bounds, "intervals", rows=rows, bound=2)
    bad = np.flatnonzero(~(bounds[:, 0] <= bounds[:, 1]))
    if len(bad):
        raise InvalidInput(f"Interval {bad[0]} is {bounds[bad[0]].tolist()}; need lower <= upper.")
    return bounds


def _observed(y: ArrayLike, intervals: ArrayLike) -> tuple[Array, Array, Array]:
    actual = read_floats(y, "y")
    check_shape(actual, "y", rows=None)
    seen = ~np.isnan(actual)
    if not seen.any():
        raise InvalidInput("y has no observed value.")
    lower, upper = _read_intervals(intervals, len(actual))[seen].T
    return actual[seen], lower, upper
