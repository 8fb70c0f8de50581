"""Gathering a backtest's scores into the cells of a tier, one cell for each key and step."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from conformalforecast.core.arrays import (
    Array,
    RowIndex,
    find,
    in_threads,
    ranges,
    run_starts,
    split_by,
    stable_order,
)
from conformalforecast.core.forecasts import ScaledForecasts
from conformalforecast.core.pooling import Tier
from conformalforecast.core.scores import Scorer

# Scores are made and sorted in blocks of this many, which stay in the processor's cache.
_BLOCK = 250_000


@dataclass(frozen=True)
class CellTable:
    """What was worked out from each cell's scores: (key, step, level, tail), then a row of NaN."""

    keys: Array
    values: Array

    @classmethod
    def of(
        cls,
        tier: Tier,
        scorer: Scorer,
        backtest: ScaledForecasts,
        levels: int,
        statistic: Callable[[Array], Array],
    ) -> CellTable:
        """`statistic` takes (..., band, tail, n) sorted scores to (..., level, tail) values."""
        steps, tails = len(scorer.delays(backtest.horizon)), scorer.alphas.shape[1]
        if tier.per_group:
            # A group can change from step to step, so each score is a row with a key of its own.
            keys, steps = tier.step_keys(backtest, steps).ravel(), 1
            single_scores = tier.scores(scorer, backtest)
            single_scores = single_scores.reshape(len(keys), 1, *single_scores.shape[2:])
        else:
            keys = tier.keys(backtest.series, None)
        order = None if (keys[1:] >= keys[:-1]).all() else stable_order(keys)
        keys = keys if order is None else keys[order]
        starts = run_starts(keys)
        dtype = tier.scores(scorer, backtest.take(slice(0))).dtype
        values = np.full((len(starts) + 1, steps, levels, tails), np.nan, dtype)

        def fill(run: tuple[Array, RowIndex, int]) -> None:
            cells, rows, count = run
            rows = rows if order is None else order[rows]
            scores = (
                single_scores[rows] if tier.per_group else tier.scores(scorer, backtest.take(rows))
            )
            by_cell = scores.reshape(-1, count, *scores.shape[1:]).transpose(0, 2, 3, 4, 1).copy()
            by_cell.sort()
            found = statistic(by_cell)
            if tier.fewest:
                step = (
                    keys[starts[cells], None] % len(tier.fewest)
                    if tier.per_group
                    else np.arange(steps)
                )
                found[tier.is_thin(np.isfinite(by_cell[:, :, 0, 0]).sum(axis=-1), step)] = np.nan
            values[cells] = found

        in_threads(fill, list(equal_runs(starts, len(keys), steps * backtest.bands * tails)))
        return cls(keys[starts], values)

    def look_up(self, tier: Tier, scorer: Scorer, forecasts: ScaledForecasts) -> Array:
        """(row, step, level, tail) values. A key with no cell finds the row of NaN."""
        if tier.per_group:
            keys = tier.step_keys(forecasts, len(scorer.delays(forecasts.horizon)))
            return self.values[find(self.keys, keys), 0]
        return self.values[find(self.keys, tier.keys(forecasts.series, None))]


def equal_runs(starts: Array, total: int, width: int) -> Iterator[tuple[Array, RowIndex, int]]:
    """Runs of equally many rows, a block at a time: their numbers, their rows and that count."""
    for count, runs in split_by(np.diff(starts, append=total)):
        per_block = max(1, _BLOCK // (count * width))
        for first in range(0, len(runs), per_block):
            cells = runs[first : first + per_block]
            if cells[-1] - cells[0] == len(cells) - 1:
                yield cells, slice(starts[cells[0]], starts[cells[-1]] + count), count
            else:
                yield cells, ranges(starts[cells], np.full(len(cells), count)), count
