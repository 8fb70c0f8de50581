"""Split conformal prediction under covariate shift."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformalforecast.calibration.engines.base import (
    THRESHOLD,
    Arrays,
    Engine,
    Job,
    quantiles_by_rate,
)
from conformalforecast.calibration.engines.fixed import equal_runs, step_keys
from conformalforecast.calibration.method import Method
from conformalforecast.core.arrays import Array, RowIndex, find, ratio, run_starts, stable_order
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import Past
from conformalforecast.core.pooling import Tier, fall_through
from conformalforecast.core.ranks import ROUNDING, conformal_rank
from conformalforecast.core.records import Saved
from conformalforecast.core.scorer import Scorer

DEFAULT_COLUMN = "weights"


@dataclass(frozen=True, kw_only=True)
class WeightedSplit(Method):
    """Split conformal or CQR in which each score has a weight, and so has each forecast.

    With weights proportional to target density over source density, and an unchanged law of y given
    the features, coverage is at least 1 - alpha on the target (Tibshirani et al., 2019). A forecast
    whose own weight is more than alpha of the total gets an infinite interval.

    Pass `weights=` to `fit` and `interval`, or put a column in the frames. `DensityRatio` estimates
    them. `details["effective_sample_size"]` of the calibrator is (sum w)^2 / sum(w^2) in each cell.

    Args:
        weight_col: The column of weights. By default `"weights"`, or equal weights without one.
    """

    weight_col: str | None = None

    def numeric_columns(self, available: Sequence[str]) -> tuple[str, ...]:
        weighted = self.weight_col is not None or DEFAULT_COLUMN in available
        return super().numeric_columns(available) + (self.weight_col or DEFAULT_COLUMN,) * weighted

    def fit_engine(self, job: Job) -> Engine:
        column = self.weight_col or DEFAULT_COLUMN
        weights = _weights(job.scorer, job.backtest, column)
        tables = job.tables(
            lambda tier: WeightedScores.fit(tier, job.scorer, job.backtest, weights)
        )
        return WeightedEngine(job.scorer, column, job.tiers, tables)


def _weights(scorer: Scorer, forecasts: Forecasts, column: str) -> Array:
    weights = forecasts.columns.get(column, np.ones(forecasts.point.shape))
    if (weights < 0).any():
        raise InvalidInput(f"Weights cannot be negative, but {column!r} has {np.nanmin(weights)}.")
    if scorer.joint and (np.ptp(weights, axis=1) > 0).any():
        raise InvalidInput(f"joint=True needs one weight for a whole path, but {column!r} varies.")
    return (weights[:, :1] if scorer.joint else weights).astype(np.float64, copy=False)


@dataclass(frozen=True)
class WeightedScores(Saved):
    """One tier's cells, end to end: (channel, score) sorted scores and their running weights."""

    keys: Array
    offsets: Array
    scores: Array
    running_weights: Array
    totals: Array
    effective_sizes: Array

    @classmethod
    def fit(cls, tier: Tier, scorer: Scorer, backtest: Forecasts, weights: Array) -> WeightedScores:
        scores = scorer.scores(backtest, backtest.actual)
        if (divisor := tier.divisor(backtest)) is not None:
            scores = scores / divisor
        known = ~np.isnan(scores[:, :, 0, 0])
        channels = scores.reshape(*known.shape, -1)[known].T
        keys, weights = step_keys(tier, scorer, backtest)[known], weights[known]
        order = stable_order(keys)
        keys, weights, channels = keys[order], weights[order], channels[:, order]
        starts = run_starts(keys)
        offsets = np.append(starts, len(keys))
        running_weights = np.empty(channels.shape)
        totals, squares = np.zeros((2, len(starts)))
        for cells, rows, count in equal_runs(starts, len(keys), len(channels)):
            block, mass = (
                channels[:, rows].reshape(len(channels), -1, count),
                weights[rows].reshape(-1, count),
            )
            ranks = block.argsort(axis=-1)
            running = np.take_along_axis(mass[None], ranks, axis=-1).cumsum(axis=-1)
            channels[:, rows] = np.take_along_axis(block, ranks, axis=-1).reshape(len(channels), -1)
            running_weights[:, rows] = running.reshape(len(channels), -1)
            totals[cells], squares[cells] = mass.sum(axis=1), (mass**2).sum(axis=1)
        return cls(
            keys[starts], offsets, channels, running_weights, totals, ratio(totals**2, squares)
        )

    def look_up(self, keys: Array, weights: Array, alphas: Array) -> Array:
        """(row, step, level, tail) thresholds: NaN for too few scores, infinite for too little weight."""
        thresholds = np.full((*keys.shape, *alphas.shape), np.nan)
        cell = find(self.keys, keys)
        known = cell >= 0
        cell, weights = cell[known], weights[known]
        start, stop = self.offsets[cell], self.offsets[cell + 1]
        bands = len(self.scores) // alphas.shape[1]
        for (level, tail), alpha in np.ndenumerate(alphas):
            channel = min(level, bands - 1) * alphas.shape[1] + tail
            needed = (self.totals[cell] + weights) * (1 - ROUNDING - alpha)
            position = _first_reaching(self.running_weights[channel], start, stop, needed)
            reached = (position < stop) & (self.totals[cell] > 0)
            found = np.where(reached, self.scores[channel].take(position, mode="clip"), np.inf)
            found = found if alpha < 1 else np.full_like(found, -np.inf)
            enough = conformal_rank(stop - start, alpha) <= stop - start
            thresholds[known, level, tail] = np.where(enough, found, np.nan)
        return thresholds


def _first_reaching(rising: Array, start: Array, stop: Array, targets: Array) -> Array:
    """A binary search of each target in its own slice, which `np.searchsorted` cannot do."""
    low, high = start, stop
    while (searching := low < high).any():
        middle = (low + high) // 2
        short = searching & (rising.take(middle, mode="clip") < targets)
        low, high = np.where(short, middle + 1, low), np.where(short, high, middle)
    return low


@dataclass
class WeightedEngine(Engine):
    column: str
    tiers: list[Tier]
    tables: list[WeightedScores]

    def thresholds(self, forecasts: Forecasts) -> Arrays:
        return {THRESHOLD: self._at(forecasts, self.scorer.alphas)}

    def _at(self, forecasts: Forecasts, alphas: Array) -> Array:
        def look_up(number: int, part: Forecasts, _: RowIndex) -> Array:
            keys = step_keys(self.tiers[number], self.scorer, part)
            return self.tables[number].look_up(
                keys, _weights(self.scorer, part, self.column), alphas
            )

        return fall_through(self.tiers, self.scorer, forecasts, look_up)

    def quantiles(self, forecasts: Forecasts, past: Past, probabilities: Array) -> Array:
        return quantiles_by_rate(self.scorer, forecasts, probabilities, self._at)

    def details(self, series: int) -> dict[str, Any]:
        return {"effective_sample_size": self.tables[0].effective_sizes.copy()}
