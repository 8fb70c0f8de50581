"""A small quantile network, trained by pinball loss.

It outputs a log width, gaps between quantiles (so they never cross) and a median. The median is a
weighted sum of simple forecasts, the anchors, with weights that the network chooses for each cell.
Arrays are (network, feature, cell): the networks of all folds train side by side. `weights`
holds a matrix and a bias for each of three layers, then the covariates' direct effect on the width.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from conformalforecast.core.arrays import Array

QUANTILES = np.array([0.02, 0.1, 0.5, 0.9, 0.98])

_HIDDEN = (48, 32)
_RATE = 0.01
_GATE = 0.3
_GAPS = len(QUANTILES) - 1
# Row q sums the gaps between the median and quantile q. They start at 2 typical errors each, close
# to those of a Student t with 4 degrees of freedom.
_LADDER = 2 * (np.tri(_GAPS + 1, _GAPS, -1) - (np.arange(_GAPS) < _GAPS // 2)).astype("f4")


def _head(out: Array, anchors: Array) -> tuple[Array, Array, Array]:
    width = np.exp(np.clip(out[:, :1], -7, 7))
    gaps = width * np.exp(np.clip(0.5 * out[:, 2 : 2 + _GAPS], -5, 5))
    pull = (out[:, 2 + _GAPS :] * anchors).sum(axis=1, keepdims=True)
    return width, gaps, width * out[:, 1:2] + _GATE * pull + _LADDER @ gaps


def _covariates(weights: list[Array], x: Array) -> Array:
    return x[..., x.shape[-2] - weights[6].shape[2] :, :]


def _layers(weights: list[Array], first: Array, x: Array) -> tuple[Array, Array]:
    """The second hidden layer and the output. Rectifies `first` in place."""
    second = weights[2] @ np.maximum(first, 0, out=first)
    second += weights[3]
    out = weights[4] @ np.maximum(second, 0, out=second) + weights[5]
    # Covariates also act on the log width directly, where decay cannot mute a rare promotion.
    out[:, :1] += weights[6] @ _covariates(weights, x)
    return second, out


def evaluate(weights: list[Array], origin: Array, cell: Array, anchors: Array) -> Array:
    """Each network's quantiles, (network, quantile, H, N)."""
    count, (_, steps, n) = len(weights[0]), cell.shape
    cell = cell.reshape(len(cell), -1)
    first = weights[0][..., len(origin) :] @ cell
    # What all steps of an origin share is multiplied once.
    shared = weights[0][..., : len(origin)] @ origin + weights[1]
    first.reshape(count, -1, steps, n)[...] += shared[:, :, None]
    out = _layers(weights, first, cell)[1]
    return _head(out, anchors.reshape(len(anchors), steps * n))[2].reshape(count, -1, steps, n)


def gradients(weights: list[Array], x: Array, anchors: Array, y: Array) -> list[Array]:
    """The gradient of the pinball loss, with each cell weighted by one over its band's width.

    The weight counts as a constant. It keeps the noisiest cells from drowning out the rest.
    """
    first = weights[0] @ x + weights[1]
    second, out = _layers(weights, first, x)
    width, gaps, quantiles = _head(out, anchors)
    slope = (quantiles > y) - QUANTILES.astype("f4")[:, None]
    slope /= gaps.mean(axis=1, keepdims=True) + 0.02
    shift = slope.sum(axis=1, keepdims=True)
    spread = _LADDER.T @ slope * gaps
    stretch = spread.sum(axis=1, keepdims=True) + shift * width * out[:, 1:2]
    delta = np.concatenate([stretch, shift * width, 0.5 * spread, _GATE * shift * anchors], axis=1)
    result = [stretch @ _covariates(weights, x).swapaxes(1, 2)]
    for layer, source in ((4, second), (2, first), (0, x)):
        result[:0] = [delta @ source.swapaxes(1, 2), delta @ np.ones((x.shape[2], 1), "f4")]
        if layer:
            delta = weights[layer].swapaxes(1, 2) @ delta * (source > 0)
    return result


def train(
    draw: Callable[[], tuple[Array, Array, Array]], covariates: int, updates: int, decay: float
) -> list[Array]:
    """AdamW on the batches of features, anchors and targets that `draw` gives."""
    rng = np.random.default_rng(0)
    x, anchors, _ = draw()
    sizes = [x.shape[1], *_HIDDEN, 2 + _GAPS + anchors.shape[1]]
    weights = []
    for inputs, outputs in pairwise(sizes):
        weights.append(rng.standard_normal((len(x), outputs, inputs), np.float32) / inputs**0.5)
        weights.append(np.zeros((len(x), outputs, 1), np.float32))
    # Training starts from a plain band around the point forecast, and decay pulls back to it.
    weights[4][:] = 0
    weights.append(np.zeros((len(x), 1, covariates), np.float32))
    means, squares = ([np.zeros_like(w) for w in weights] for _ in range(2))
    for t in range(1, updates + 1):
        rate = _RATE * min(20 * t / updates, 1 - (t - 1) / updates)
        unbias = (1 - 0.99**t) ** 0.5 / (1 - 0.9**t)
        for i, gradient in enumerate(gradients(weights, *draw())):
            means[i] += 0.1 * (gradient - means[i])
            squares[i] += 0.01 * (gradient * gradient - squares[i])
            if i in (0, 2, 4):
                weights[i] *= 1 - rate * decay
            weights[i] -= (
                (4 if i == 6 else 1) * rate * unbias * means[i] / (np.sqrt(squares[i]) + 1e-6)
            )
    # Decay leaves the weights of dead units subnormal, and those make every product slow.
    return [np.where(np.abs(w) < 1e-12, np.float32(0), w) for w in weights]
