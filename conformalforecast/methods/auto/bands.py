"""A band as nine quantiles, joined by straight lines on the scale of the logit."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.methods.auto.network.model import LOGITS, MEDIAN, PROBABILITIES

LOGISTIC = LOGITS.astype(np.float32)
"""The offsets from the median of a band whose width is 1."""
_TO_WIDTH = (np.sign(LOGITS) / np.abs(LOGITS).sum()).astype(np.float32)
# The share of the probability that lies nearest to each quantile.
_TO_MEAN = np.diff([0, *(PROBABILITIES[1:] + PROBABILITIES[:-1]) / 2, 1])
_NORMAL = np.array([NormalDist().inv_cdf(p) for p in PROBABILITIES])
# The assumed correlation between the errors at two steps. Calibration corrects it.
_PERSISTENCE = 0.25


def width_of(quantiles: Array) -> Array:
    """The scale of the logistic distribution that is as wide."""
    return (quantiles.reshape(-1, len(LOGITS)) @ _TO_WIDTH).reshape(quantiles.shape[:-1])


def value_at(shape: Array, rank: Array) -> Array:
    """The (..., n) values of (..., 9) quantiles at ranks, which are logits of probabilities."""
    left = np.searchsorted(LOGITS[1:-1], rank)
    low, high = (np.take_along_axis(shape, index, axis=-1) for index in (left, left + 1))
    return low + (high - low) * (rank - LOGITS[left]) / np.diff(LOGITS)[left]


def rank_of(shape: Array, value: Array) -> Array:
    """The reverse, for (cell, 9) quantiles that rise and one value each."""
    left = np.count_nonzero(shape[:, 1:-1] < value[:, None], axis=1)
    low, high = (shape[np.arange(len(left)), index] for index in (left, left + 1))
    return LOGITS[left] + np.diff(LOGITS)[left] * (value - low) / np.maximum(high - low, 1e-6)


def from_quantiles(values: Array, probabilities: Sequence[float], point: Array) -> Array:
    """A model's own (row, step, quantile) values as a band. Its point stands in for a median."""
    is_given = ~np.isnan(values).all(axis=(0, 1))
    given, values = np.array(probabilities)[is_given], values[..., is_given]
    if not (given.min(initial=1) < 0.5 < given.max(initial=0)):
        return np.full((*point.shape, len(LOGITS)), np.nan)
    if 0.5 not in given:
        given, values = np.append(given, 0.5), np.concatenate([values, point[..., None]], axis=-1)
    # Models' bands are mostly normal, so that is the scale on which they are extended.
    knots = np.array([NormalDist().inv_cdf(p) for p in np.sort(given)])
    left = np.searchsorted(knots[1:-1], _NORMAL)
    share = (_NORMAL - knots[left]) / np.diff(knots)[left]
    values = np.sort(values, axis=-1)
    return values[..., left] + share * (values[..., left + 1] - values[..., left])


def of_totals(quantiles: Array) -> Array:
    """The (row, step, 9) bands of running totals. As steps add up, their shape nears the normal."""
    mean = quantiles @ _TO_MEAN[:, None]
    deviation = np.sqrt((quantiles - mean) ** 2 @ _TO_MEAN[:, None])
    together, apart = deviation.cumsum(axis=1) ** 2, (deviation**2).cumsum(axis=1)
    spread = np.sqrt(_PERSISTENCE * together + (1 - _PERSISTENCE) * apart)
    shape = (quantiles - mean).cumsum(axis=1) / np.maximum(deviation.cumsum(axis=1), 1e-300)
    steps = np.arange(1, quantiles.shape[1] + 1)[:, None]
    return mean.cumsum(axis=1) + spread * (_NORMAL + (shape - _NORMAL) / np.sqrt(steps))


def centre_of(quantiles: Array) -> Array:
    return quantiles[..., MEDIAN]
