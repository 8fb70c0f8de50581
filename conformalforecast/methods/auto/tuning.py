"""A small layer that corrects the pretrained network's output for one panel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.saved import Saved
from conformalforecast.methods.auto.network import model

_WIDTH = 64
_BATCH = 384
_RATE = 0.002
_DECAY = 7.0
# The number of updates grows with the root of the independent outcomes.
_UPDATES_PER_ROOT, _MOST_UPDATES = 6.0, 500
_FEWEST_OUTCOMES = 4
# The pinball loss is rounded over this share of a band, so that near data give near weights.
_SOFTNESS = 0.1

_PROBABILITIES = model.PROBABILITIES.astype(np.float32)
_LOSS_WEIGHTS = model.LOSS_WEIGHTS.astype(np.float32)


class Examples(NamedTuple):
    """One row for each cell, in the network's units."""

    inputs: Array
    """The network's last hidden layer, then the calendar, then the covariates."""
    output: Array
    anchors: Array
    target: Array
    floor: Array


@dataclass(frozen=True)
class Tuning(Saved):
    """One hidden layer. Covariates also act on the width directly, where decay cannot mute a rare one."""

    TAG = "tuning"
    KEYS = ("first", "first_bias", "second", "second_bias", "direct")

    first: Array
    first_bias: Array
    second: Array
    second_bias: Array
    direct: Array

    def corrected(self, inputs: Array, output: Array) -> tuple[Array, Array]:
        """The network's output with the correction, and the hidden layer."""
        hidden = np.maximum(inputs @ self.first + self.first_bias, 0)
        output = output + hidden @ self.second + self.second_bias
        output[:, :1] += self._covariates(inputs) @ self.direct
        return output, hidden

    def gradients(self, batch: Examples) -> list[Array]:
        """Of the mean pinball loss, in the order of the fields."""
        output, hidden = self.corrected(batch.inputs, batch.output)
        quantiles = model.quantiles_of(output, batch.anchors)
        width, gaps = model.width_and_gaps(output)
        unit = model.loss_unit(np.maximum(quantiles, batch.floor))
        above = (1 + np.tanh((quantiles - batch.target) / (_SOFTNESS * unit))) / 2
        slope = (above - _PROBABILITIES) * _LOSS_WEIGHTS / (unit * len(unit))
        slope *= (batch.target > batch.floor) | (quantiles > batch.floor)

        shift, spread = slope.sum(axis=1, keepdims=True), slope @ model.LADDER.T * gaps
        stretch = spread.sum(axis=1, keepdims=True) + 0.5 * shift * width * output[:, 1:2]
        by_output = [stretch, 0.5 * shift * width, 0.5 * spread, model.GATE * shift * batch.anchors]
        outer = np.concatenate(by_output, axis=1)
        inner = outer @ self.second.T * (hidden > 0)
        direct = self._covariates(batch.inputs).T @ stretch
        return [
            batch.inputs.T @ inner,
            inner.sum(axis=0),
            hidden.T @ outer,
            outer.sum(axis=0),
            direct,
        ]

    def _covariates(self, inputs: Array) -> Array:
        return inputs[:, inputs.shape[1] - len(self.direct) :]


def tune(examples: Examples, rows: Array, covariates: int, outcomes: float) -> Tuning | None:
    """AdamW on some rows, which are worth so many independent outcomes. None if they are too few.

    Training starts from no correction, and decay pulls back to it.
    """
    if outcomes < _FEWEST_OUTCOMES:
        return None
    rng = np.random.default_rng(0)
    sample = examples.inputs[rows[:: 1 + len(rows) // 4096]]
    mean, deviation = sample.mean(axis=0), sample.std(axis=0) + 0.1
    # The covariates are standard scores already.
    mean[len(mean) - covariates :], deviation[len(mean) - covariates :] = 0, 1
    inputs, outputs = len(mean), examples.output.shape[1]
    first = rng.standard_normal((inputs, _WIDTH), np.float32) / (3 * inputs) ** 0.5
    rest = [
        np.zeros(shape, np.float32)
        for shape in (_WIDTH, (_WIDTH, outputs), outputs, (covariates, 1))
    ]
    weights = [first, *rest]
    tuning = Tuning(*weights)

    means, squares = ([np.zeros_like(w) for w in weights] for _ in range(2))
    updates = int(min(_UPDATES_PER_ROOT * outcomes**0.5, _MOST_UPDATES))
    for t in range(1, updates + 1):
        drawn = rows[rng.integers(len(rows), size=min(_BATCH, len(rows)))]
        batch = Examples(*(array.take(drawn, axis=0) for array in examples))
        batch = batch._replace(inputs=(batch.inputs - mean) / deviation)
        rate = _RATE * min(t / 20, 1 - (t - 1) / updates)
        unbias = (1 - 0.99**t) ** 0.5 / (1 - 0.9**t)
        for weight, gradient, m, s in zip(
            weights, tuning.gradients(batch), means, squares, strict=True
        ):
            m += 0.1 * (gradient - m)
            s += 0.01 * (gradient**2 - s)
            is_direct = weight is tuning.direct
            weight *= 1 if is_direct else 1 - rate * _DECAY
            weight -= (3 if is_direct else 1) * rate * unbias * m / (np.sqrt(s) + 1e-7)

    # The first layer takes over the standardizing.
    first = first / deviation[:, None]
    return Tuning(first, tuning.first_bias - mean @ first, *weights[2:])
