"""Split conformal prediction under covariate shift."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from conformalforecast.core.arrays import (
    Array,
    Arrays,
    RowIndex,
    find,
    offsets_of,
    ratio,
    run_starts,
    stable_order,
)
from conformalforecast.core.cells import equal_runs
from conformalforecast.core.engine import THRESHOLD, CalibrationJob, Engine, LoadContext
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.forecasts import ScaledForecasts
from conformalforecast.core.pooling import Tier, pooled_thresholds
from conformalforecast.core.ranks import ROUNDING, conformal_rank
from conformalforecast.core.saved import State
from conformalforecast.core.scores import Scorer
from conformalforecast.frames.schema import Inputs
from conformalforecast.methods.base import Method

_DEFAULT_COLUMN = "weights"


@dataclass(frozen=True, kw_only=True)
class WeightedSplit(Method):
    """Split conformal or CQR in which each score has a weight, and so has each forecast.

    With weights proportional to target density over source density, and an unchanged law of y given
    the features, coverage is at least 1 - alpha on the target (Tibshirani et al., 2019). A forecast
    whose own weight is more than alpha of the total gets an infinite interval.

    Pass `weights=` to `fit` and `interval`, or put a column in the frames. `DensityRatio` estimates
    them. `details["effective_sample_size"]` of the calibrator is (sum w)^2 / sum(w^2) in each cell.

    It also takes the arguments of `Options`.

    Args:
        weight_col: The column of weights. By default `"weights"`, or equal weights without one.

    Raises:
        InvalidInput: An option is malformed, or contradicts another.

    Examples:
        >>> truths = np.array([1.0, 2.0, 3.0, 4.0]).reshape(1, 4, 1)
        >>> fitted = WeightedSplit(level=75).fit(0 * truths, truths, weights=[[4, 1, 1, 1]])
        >>> fitted.interval([[[0.0]]], weights=[1]).ravel().tolist()
        [-3.0, 3.0]
    """

    TAG = "weighted"

    weight_col: str | None = None

    @property
    def inputs(self) -> Inputs:
        inputs = super().inputs
        if self.weight_col is None:
            return replace(inputs, optional_columns=(_DEFAULT_COLUMN,))
        return replace(inputs, columns=(*inputs.columns, self.weight_col))

    def fit_engine(self, job: CalibrationJob) -> Engine:
        column = self.weight_col or _DEFAULT_COLUMN
        weights = _weights(job.scorer, job.backtest, column)
        tables = [_WeightedScores.of(tier, job, weights) for tier in job.tiers]
        return _WeightedEngine(job.scorer, column, job.tiers, tables)


def _weights(scorer: Scorer, forecasts: ScaledForecasts, column: str) -> Array:
    weights = forecasts.columns.get(column, np.ones(forecasts.point.shape))
    if (weights < 0).any():
        raise InvalidInput(f"Weights cannot be negative, but {column!r} has {np.nanmin(weights)}.")
    return scorer.one_per_score(weights, "weight", column).astype(np.float64, copy=False)


@dataclass(frozen=True)
class _WeightedScores:
    """One tier's cells, end to end. A channel is one tail of one band."""

    keys: Array
    offsets: Array
    scores: Array
    """(channel, score), sorted within each cell."""
    running_weights: Array

    @classmethod
    def of(cls, tier: Tier, job: CalibrationJob, weights: Array) -> _WeightedScores:
        scores = tier.scores(job.scorer, job.backtest)
        known = ~np.isnan(scores[:, :, 0, 0])
        keys = tier.step_keys(job.backtest, known.shape[1])[known]
        order = stable_order(keys)
        keys, weights = keys[order], weights[known][order]
        channels = scores.reshape(*known.shape, -1)[known].T[:, order]
        starts, running_weights = run_starts(keys), np.empty(channels.shape)
        for _, rows, count in equal_runs(starts, len(keys), len(channels)):
            by_cell = channels[:, rows].reshape(len(channels), -1, count)
            ranks = by_cell.argsort(axis=-1)
            running = np.take_along_axis(weights[rows].reshape(1, -1, count), ranks, -1).cumsum(-1)
            channels[:, rows] = np.take_along_axis(by_cell, ranks, -1).reshape(len(channels), -1)
            running_weights[:, rows] = running.reshape(len(channels), -1)
        return cls(keys[starts], np.append(starts, len(keys)), channels, running_weights)

    def quantile(self, keys: Array, weights: Array, channel: int, alpha: float | None) -> Array:
        """The first score at which the weights reach 1 - alpha of their total and the forecast's.

        It is NaN for too few scores, and infinite for too little weight. Without an alpha, it is
        the quantile at the lowest one that the cell has enough scores for.
        """
        thresholds, cell = np.full(keys.shape, np.nan), find(self.keys, keys)
        known = cell >= 0
        start, stop = self.offsets[cell[known]], self.offsets[cell[known] + 1]
        rate = 1 / (stop - start + 1) if alpha is None else alpha
        running = self.running_weights[channel]
        total = running[stop - 1]
        needed = (total + weights[known]) * (1 - ROUNDING - rate)
        position = _first_reaching(running, start, stop, needed)
        is_reached = (position < stop) & (total > 0)
        found = np.where(is_reached, self.scores[channel].take(position, mode="clip"), np.inf)
        rank = conformal_rank(stop - start, rate)
        thresholds[known] = np.select([rank < 1, rank > stop - start], [-np.inf, np.nan], found)
        return thresholds

    def effective_sizes(self) -> Array:
        """(sum w)^2 / sum(w^2) of each cell."""
        running, starts = self.running_weights[0], self.offsets[:-1]
        weights = np.diff(running, prepend=0)
        weights[starts] = running[starts]
        return ratio(running[self.offsets[1:] - 1] ** 2, np.add.reduceat(weights**2, starts))


def _first_reaching(rising: Array, start: Array, stop: Array, targets: Array) -> Array:
    """A binary search of each target in its own slice, which `np.searchsorted` cannot do."""
    low, high = start, stop
    while (searching := low < high).any():
        middle = (low + high) // 2
        short = searching & (rising.take(middle, mode="clip") < targets)
        low, high = np.where(short, middle + 1, low), np.where(short, high, middle)
    return low


@dataclass
class _WeightedEngine(Engine):
    TAG = "weighted scores"

    column: str
    tiers: list[Tier]
    tables: list[_WeightedScores]

    def thresholds(self, forecasts: ScaledForecasts) -> Arrays:
        rates = self.scorer.alphas
        look_up = partial(self._look_up, rates=rates, levels=range(len(rates)))
        return {THRESHOLD: pooled_thresholds(self.tiers, self.scorer, forecasts, look_up, rates)}

    def thresholds_at(self, forecasts: ScaledForecasts, rates: Array, level: int) -> Array:
        look_up = partial(self._look_up, rates=rates, levels=[level] * len(rates))
        widest = partial(self._look_up, rates=None, levels=[level])
        return pooled_thresholds(self.tiers, self.scorer, forecasts, look_up, rates, widest)

    def details(self, series: int) -> dict[str, Any]:
        return {"effective_sample_size": self.tables[0].effective_sizes()}

    def _look_up(
        self,
        number: int,
        forecasts: ScaledForecasts,
        _: RowIndex,
        rates: Array | None,
        levels: Sequence[int],
    ) -> Array:
        """A tier's thresholds at (rate, tail) miss rates, each around the band of its level."""
        table, tails = self.tables[number], self.scorer.alphas.shape[1]
        weights = _weights(self.scorer, forecasts, self.column)
        keys = self.tiers[number].step_keys(forecasts, weights.shape[1])
        thresholds = np.empty((*keys.shape, len(levels), tails))
        for position, tail in np.ndindex(len(levels), tails):
            channel = min(levels[position], len(table.scores) // tails - 1) * tails + tail
            alpha = None if rates is None else float(rates[position, tail])
            thresholds[..., position, tail] = table.quantile(keys, weights, channel, alpha)
        counts = np.append(np.diff(table.offsets), 0)[find(table.keys, keys)]
        thresholds[self.tiers[number].is_thin(counts, np.arange(keys.shape[1]))] = np.nan
        return thresholds

    @property
    def _is_shared(self) -> bool:
        return not self.tiers[-1].per_series

    def _with_pools_of(self, sample: _WeightedEngine) -> Engine:
        choices = zip(self.tiers, self.tables, sample.tables, strict=True)
        return replace(
            self, tables=[own if tier.per_series else pool for tier, own, pool in choices]
        )

    def _saved_state(self) -> State:
        tiers = [
            {
                "keys": table.keys,
                "counts": np.diff(table.offsets),
                "scores": table.scores,
                "running_weights": table.running_weights,
            }
            for table in self.tables
        ]
        return {"column": self.column, "tiers": tiers}

    @classmethod
    def _from_saved_state(cls, state: State, context: LoadContext) -> Engine:
        tables = [
            _WeightedScores(t["keys"], offsets_of(t["counts"]), t["scores"], t["running_weights"])
            for t in state["tiers"]
        ]
        return cls(context.scorer, state["column"], context.tiers, tables)
