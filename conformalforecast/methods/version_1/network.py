"""A small quantile network.

It outputs a log width, gaps between quantiles (so they never cross) and a median. The median is a
weighted sum of simple forecasts, the anchors, with weights that the network chooses for each cell.
Arrays are (network, feature, cell): there is one network for each fold of the backtest.
`weights` holds a matrix and a bias for each of three layers, then the covariates' direct effect on the width.
"""

from __future__ import annotations

import numpy as np

from conformalforecast.core.arrays import Array

QUANTILES = np.array([0.02, 0.1, 0.5, 0.9, 0.98])

_GATE = 0.3
_GAPS = len(QUANTILES) - 1
# Row q sums the gaps between the median and quantile q.
_LADDER = 2 * (np.tri(_GAPS + 1, _GAPS, -1) - (np.arange(_GAPS) < _GAPS // 2)).astype("f4")


def _head(out: Array, anchors: Array) -> Array:
    width = np.exp(np.clip(out[:, :1], -7, 7))
    gaps = width * np.exp(np.clip(0.5 * out[:, 2 : 2 + _GAPS], -5, 5))
    pull = (out[:, 2 + _GAPS :] * anchors).sum(axis=1, keepdims=True)
    return width * out[:, 1:2] + _GATE * pull + _LADDER @ gaps


def _covariates(weights: list[Array], x: Array) -> Array:
    return x[..., x.shape[-2] - weights[6].shape[2] :, :]


def _layers(weights: list[Array], first: Array, x: Array) -> Array:
    """The output. Rectifies `first` in place."""
    second = weights[2] @ np.maximum(first, 0, out=first)
    second += weights[3]
    out = weights[4] @ np.maximum(second, 0, out=second) + weights[5]
    # Covariates also act on the log width directly.
    out[:, :1] += weights[6] @ _covariates(weights, x)
    return out


def evaluate(weights: list[Array], origin: Array, cell: Array, anchors: Array) -> Array:
    """Each network's quantiles, (network, quantile, H, N)."""
    count, (_, steps, n) = len(weights[0]), cell.shape
    cell = cell.reshape(len(cell), -1)
    first = weights[0][..., len(origin) :] @ cell
    # What all steps of an origin share is multiplied once.
    shared = weights[0][..., : len(origin)] @ origin + weights[1]
    first.reshape(count, -1, steps, n)[...] += shared[:, :, None]
    out = _layers(weights, first, cell)
    return _head(out, anchors.reshape(len(anchors), steps * n)).reshape(count, -1, steps, n)
