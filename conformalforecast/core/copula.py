"""Drawing normal scores that move together, over steps and series, as the backtest's errors did.

A draw is a sum of the backtest's standardised error paths, each times a standard normal number. All
series share those numbers, so the sums have the errors' correlations. Few paths give noisy
correlations, so each series is shrunk toward the panel: its mean path, and its pooled correlation
between steps. A new series has those alone.
"""

from __future__ import annotations

import numpy as np

from conformalforecast.core.arrays import Array, ratio, sample_rows
from conformalforecast.core.history import date_range
from conformalforecast.core.paths import ErrorPaths

# A series with this many independent paths gets half its variance from its own.
_HALF_TRUSTED = 4
# In root mean squares. One absurd actual must not decide every correlation.
_LARGEST_ERROR = 3.0
# Changes between steps count as at least this share of the errors themselves.
_SMOOTHEST = 0.2
_POOLED_ERRORS, _FEWEST_POOLED_PATHS = 1_000_000, 256


def normal_scores(
    paths: ErrorPaths, series: Array, count: int, rng: np.random.Generator, *, centred: bool
) -> Array:
    """(row, draw, step) standard normal numbers, for forecasts of these series.

    If `centred`, the distribution has corrected a bias, which is then no part of the dependence.
    """
    from scipy.sparse import csr_array

    horizon, size = paths.errors.shape[1], max(series.max(), paths.series.max()) + 1
    errors = _standardised(paths, size, centred=centred)
    _, origin = np.unique(paths.origin, return_inverse=True)

    own = _of_unit_length(errors, paths.series, size)
    common = _of_unit_length(_sums(errors, origin), np.zeros(origin.max() + 1, int), 1)
    own_weight = np.sqrt(_trust(paths, size))[:, None] * (_sums(own**2, paths.series, size) > 0)
    common_weight = (1 - own_weight) * np.sqrt(_mean_correlation(errors, origin))
    variance = own_weight**2 + common_weight**2 * (common**2).sum(axis=0)
    variance += 2 * own_weight * common_weight * _sums(own * common[origin], paths.series, size)

    multipliers = rng.standard_normal((len(common), count), np.float32)
    cells = paths.series[:, None] * horizon + np.arange(horizon)
    loadings = csr_array(
        ((own * own_weight[paths.series]).ravel(), (cells.ravel(), origin.repeat(horizon))),
        (size * horizon, len(common)),
        np.float32,
    )
    asked = (series[:, None] * horizon + np.arange(horizon)).ravel()
    own_part = (loadings[asked] @ multipliers).reshape(len(series), horizon, count)

    factors = _step_factors(errors)
    scores = rng.standard_normal((len(series) * count, len(factors)), np.float32) @ factors
    scores = scores.reshape(len(series), count, horizon)
    scores *= np.sqrt((1 - variance[series, None]).clip(min=0), dtype=np.float32)
    scores += (multipliers.T @ common).astype(np.float32) * common_weight[series, None].astype("f4")
    scores += own_part.swapaxes(1, 2)
    return scores


def _sums(values: Array, owner: Array, size: int = 0) -> Array:
    """The sum of each owner's (row, step) values."""
    return np.column_stack([np.bincount(owner, step, size) for step in values.T])


def _of_unit_length(values: Array, owner: Array, size: int) -> Array:
    return np.nan_to_num(ratio(values, np.sqrt(_sums(values**2, owner, size))[owner]))


def _root_mean_square(values: Array, owner: Array, size: int) -> Array:
    squares, counts = np.nansum(values**2, axis=1), (~np.isnan(values)).sum(axis=1)
    return np.sqrt(ratio(np.bincount(owner, squares, size), np.bincount(owner, counts, size)))


def _standardised(paths: ErrorPaths, size: int, *, centred: bool) -> Array:
    """The errors over their series' size and their step's. An unknown one is 0."""
    is_known, errors = ~np.isnan(paths.errors), np.nan_to_num(paths.errors)
    # A few paths that are off throughout would pass for a large series. Their changes tell better.
    changes = np.diff(paths.errors, prepend=np.nan)
    whole, rough = (_root_mean_square(v, paths.series, size) for v in (paths.errors, changes))
    sizes = np.sqrt(whole * np.fmax(rough, _SMOOTHEST * whole))
    errors = np.nan_to_num(ratio(errors, sizes[paths.series, None]))
    if centred:
        errors -= is_known * errors.sum(axis=0) / is_known.sum(axis=0).clip(min=1)
    by_step = np.sqrt(ratio((errors**2).sum(axis=0), is_known.sum(axis=0)))
    return np.nan_to_num(ratio(errors, by_step)).clip(-_LARGEST_ERROR, _LARGEST_ERROR)


def _trust(paths: ErrorPaths, size: int) -> Array:
    """The share of each series' variance that its own paths give. Those that overlap count less."""
    counts = np.bincount(paths.series, minlength=size)
    first, last = date_range(paths.series, paths.origin, size)
    disjoint = 1 + np.where(counts > 0, last - first, 0) / paths.errors.shape[1]
    worth = np.sqrt(counts * np.minimum(counts, disjoint))
    return worth / (worth + _HALF_TRUSTED)


def _mean_correlation(errors: Array, origin: Array) -> float:
    """Between the errors of two series at one origin and step."""
    squares, counts = (errors**2).sum(), np.bincount(origin)
    products = (_sums(errors, origin) ** 2).sum() - squares
    pairs = (counts * (counts - 1.0)).sum()
    return float(np.nan_to_num(ratio(products * len(errors), squares * pairs)).clip(0, 1))


def _step_factors(errors: Array) -> Array:
    """(factor, step) loadings that give the pooled correlation between steps."""
    horizon = errors.shape[1]
    most = max(_POOLED_ERRORS // horizon, _FEWEST_POOLED_PATHS)
    # A flat path joins them, so that a handful errs on the side of wide totals.
    pooled = np.vstack([errors[sample_rows(np.arange(len(errors)), most)], np.ones(horizon)])
    factors = np.linalg.qr(pooled, mode="r")
    return (factors / np.linalg.norm(factors, axis=0)).astype(np.float32)
