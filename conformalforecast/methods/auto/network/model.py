"""The network itself: residual layers for the origin, then for each step, and a quantile head.

Its functions take NumPy arrays, or in pretraining torch tensors, so both run the same code.
"""

from __future__ import annotations

import zlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Arrays

WEIGHTS = Path(__file__).with_name("weights.npz")
PROBABILITIES = np.array([0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99])
LOGITS = np.log(PROBABILITIES / (1 - PROBABILITIES))
MEDIAN = 4
ORIGIN_BLOCKS, STEP_BLOCKS = 2, 2

GAPS = slice(2, 1 + len(PROBABILITIES))
"""The outputs are a log width, a shift, the log gaps between quantiles, then the anchors' gates."""
GATE = 0.1
# Column q sums the gaps from the median to quantile q. Outputs of zero give a logistic distribution.
LADDER = np.tri(len(LOGITS), len(LOGITS) - 1, -1) - (np.arange(len(LOGITS) - 1) < MEDIAN)
LADDER = (0.6 * LADDER * np.diff(LOGITS)).T.astype(np.float32)
# Each quantile's pinball loss over its usual size, so that the tails count as much as the middle.
LOSS_WEIGHTS = (PROBABILITIES * (1 - PROBABILITIES)) ** -0.5
LOSS_WEIGHTS /= LOSS_WEIGHTS.sum()


@cache
def pretrained() -> Arrays:
    with np.load(WEIGHTS, allow_pickle=False) as file:
        return {name: file[name].astype(np.float32) for name in file}


@cache
def checksum() -> int:
    """Saved with each calibrator, whose tuning fits these weights alone."""
    return zlib.crc32(WEIGHTS.read_bytes())


def layer(weights: dict[str, Any], name: str, x: Any) -> Any:
    result = x @ weights[name]
    result += weights[f"{name} bias"]
    return result


def hidden(weights: dict[str, Any], origin: Any, cell: Any) -> Any:
    """The last hidden layer, with one row for each cell."""
    shared = _blocks(weights, "origin", ORIGIN_BLOCKS, layer(weights, "origin", origin))
    rows, steps, inputs = cell.shape
    x = (cell.reshape(-1, inputs) @ weights["step"]).reshape(rows, steps, -1)
    x += layer(weights, "shared", shared)[:, None]
    return _blocks(weights, "step", STEP_BLOCKS, x.reshape(rows * steps, -1))


def _blocks(weights: dict[str, Any], name: str, count: int, x: Any) -> Any:
    for block in range(count):
        # A maximum with the bias is a rectifier, up to a constant, in one pass.
        inner = (x @ weights[f"{name} {block} in"]).clip(min=weights[f"{name} {block} in bias"])
        change = inner @ weights[f"{name} {block} out"]
        change += x
        x = change
    return x


def width_and_gaps(output: Any, library: Any = np) -> tuple[Any, Any]:
    width = library.exp(output[:, :1].clip(-8, 8))
    return width, width * library.exp((0.5 * output[:, GAPS]).clip(-6, 6))


def quantiles_of(output: Any, anchors: Any, library: Any = np) -> Any:
    """(cell, quantile) values, which never cross, from (cell, output) outputs."""
    width, gaps = width_and_gaps(output, library)
    pull = library.einsum("ca,ca->c", output[:, GAPS.stop :], anchors)[:, None]
    return 0.5 * width * output[:, 1:2] + GATE * pull + gaps @ library.asarray(LADDER)


def loss_unit(quantiles: Any) -> Any:
    """What a cell's loss is divided by, so that the noisiest do not drown out the rest."""
    return (quantiles[:, -2:-1] - quantiles[:, 1:2]) / 3 + 0.15
