"""Fitted quantile networks, and the bands that their quantiles give."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.saved import State
from conformalforecast.methods.version_1 import network
from conformalforecast.methods.version_1.features import (
    Features,
    KnownAtOrigin,
    features,
)
from conformalforecast.methods.version_1.network import QUANTILES


@dataclass
class Learner:
    """Fitted networks, one for each fold, and the constants that prepare their inputs."""

    season: int
    unit: float  # the panel's typical scale
    ratio: float  # its typical scale over size of forecast
    covariate_moments: Array  # (2, F): mean and deviation
    origin_moments: Array
    cell_moments: Array
    growth: Array  # (H,): typical scaled error at each step
    weights: list[Array]

    def predict(self, inputs: KnownAtOrigin) -> Array:
        """Uncalibrated `QUANTILES` of the actuals, (N, H, Q), averaged over the networks.

        `inputs` needs the parts and the H that were learned from.
        """
        total, steps = inputs.point.shape
        block = max(1, 1536 // steps)  # cells enough to fill the processor's cache, and no more
        result = np.empty((total, steps, len(QUANTILES)))
        for rows in _chunks(total, 8 * block):
            found = self._standardize(self._features(inputs.take(rows)))
            parts = []
            for part in _chunks(len(found.scale), block):
                each = network.evaluate(self.weights, *(x[..., part] for x in found[:3]))
                parts.append(each.mean(axis=0))
            scaled = np.concatenate(parts, axis=-1) * (self.growth[:, None] * found.scale)
            result[rows] = (scaled + inputs.point[rows].T).T
        return result

    def saved_state(self) -> State:
        return {
            "unit": self.unit,
            "ratio": self.ratio,
            "covariate_moments": self.covariate_moments,
            "origin_moments": self.origin_moments,
            "cell_moments": self.cell_moments,
            "growth": self.growth,
            "weights": self.weights,
        }

    @classmethod
    def restored(cls, state: State, season: int) -> Learner:
        moments = state["covariate_moments"], state["origin_moments"], state["cell_moments"]
        return cls(
            season, state["unit"], state["ratio"], *moments, state["growth"], state["weights"]
        )

    def _features(self, inputs: KnownAtOrigin) -> Features:
        if inputs.covariates is not None:
            mean, deviation = self.covariate_moments
            scores = (inputs.covariates - mean) / deviation
            inputs = inputs._replace(covariates=np.clip(scores, -5, 5))
        return features(inputs, self.season, self.unit, self.ratio)

    def _standardize(self, found: Features) -> Features:
        """In place. Whatever is unknown becomes typical."""
        for x, (mean, deviation), limit in (
            (found.origin, self.origin_moments[..., None], 5),
            (found.cell, self.cell_moments[..., None, None], 5),
            (found.anchors, (0, self.growth.astype("f4")[:, None]), 20),
        ):
            x -= mean
            x /= deviation
            np.clip(x, -limit, limit, out=x)
            x[np.isnan(x)] = 0
        return found


def _chunks(total: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, total, size))


def band(quantiles: Array, coverage: float) -> tuple[Array, Array, Array]:
    """Lower bound, centre and upper bound for a central `coverage` between 0 and 1.

    Interpolates between the learned quantiles, and holds at the nearest pair outside them: only
    the shape matters, since calibration sets the width.
    """
    middle, normal = len(QUANTILES) // 2, NormalDist().inv_cdf
    grid = [normal(q) for q in QUANTILES[middle + 1 :]]
    place = float(np.interp(normal(0.5 + coverage / 2), grid, range(1, middle + 1)))
    inner = min(int(place), middle - 1)
    lower, upper = (
        quantiles[..., i] + (place - inner) * (quantiles[..., i + side] - quantiles[..., i])
        for side, i in ((-1, middle - inner), (1, middle + inner))
    )
    return lower, quantiles[..., middle], upper
