"""Thresholds that are order statistics of the calibration scores, worked out once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from conformalforecast.calibration.engines.base import (
    THRESHOLD,
    Arrays,
    Engine,
    Job,
    as_quantiles,
    narrowest_band,
    tail_rates,
)
from conformalforecast.core.arrays import (
    Array,
    RowIndex,
    find,
    ranges,
    run_starts,
    split_by,
    stable_order,
)
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import Past
from conformalforecast.core.pooling import Tier, fall_through
from conformalforecast.core.ranks import pick_sorted
from conformalforecast.core.records import Saved
from conformalforecast.core.scorer import Scorer
from conformalforecast.core.threads import in_threads

# Scores are made and sorted in blocks that stay in the processor's cache.
_BLOCK = 150_000
# A pool that only stands in for other tiers is a seeded sample of at most this many origins.
_FALLBACK_ROWS = 50_000


@dataclass(frozen=True)
class Thresholds(Saved):
    """One tier's (cell, step, level, tail) thresholds. The last cell is for unknown keys."""

    keys: Array
    values: Array

    @classmethod
    def fit(
        cls, tier: Tier, scorer: Scorer, backtest: Forecasts, *, is_fallback: bool
    ) -> Thresholds:
        def scores(rows: RowIndex) -> Array:
            part = backtest.take(rows)
            values, divisor = scorer.scores(part, part.actual), tier.divisor(part)
            return values if divisor is None else np.divide(values, divisor, out=values)

        if (divisor := tier.divisor(backtest)) is not None:
            usable = np.flatnonzero(~np.isnan(divisor))
            if is_fallback and not tier.per_group and len(usable) > _FALLBACK_ROWS:
                usable = np.sort(
                    np.random.default_rng(0).choice(usable, _FALLBACK_ROWS, replace=False)
                )
            backtest = backtest.take(usable)
        if not tier.per_group:
            keys = tier.keys(backtest.series, None)
            return cls._of(keys, scores, scores(slice(0)), scorer.alphas)
        # A group can change from step to step, so each score is keyed on its own.
        flat = scores(slice(None))
        flat = flat.reshape(-1, 1, *flat.shape[2:])
        keys = step_keys(tier, scorer, backtest).ravel()
        return cls._of(keys, flat.__getitem__, flat[:0], scorer.alphas)

    @classmethod
    def _of(
        cls, keys: Array, scores: Callable[[RowIndex], Array], sample: Array, alphas: Array
    ) -> Thresholds:
        order = None if (keys[1:] >= keys[:-1]).all() else stable_order(keys)
        keys = keys if order is None else keys[order]
        starts = run_starts(keys)
        values = np.full((len(starts) + 1, sample.shape[1], *alphas.shape), np.nan, sample.dtype)

        def fill(run: tuple[Array, RowIndex, int]) -> None:
            cells, rows, count = run
            block = scores(rows if order is None else order[rows])
            block = block.reshape(-1, count, *block.shape[1:]).transpose(0, 2, 3, 4, 1).copy()
            block.sort()
            values[cells] = pick_sorted(block, alphas)

        in_threads(fill, list(equal_runs(starts, len(keys), int(np.prod(sample.shape[1:])))))
        return cls(keys[starts], values)

    def look_up(self, tier: Tier, scorer: Scorer, forecasts: Forecasts) -> Array:
        if tier.per_group:
            return self.values[find(self.keys, step_keys(tier, scorer, forecasts)), 0]
        return self.values[find(self.keys, tier.keys(forecasts.series, None))]


def step_keys(tier: Tier, scorer: Scorer, forecasts: Forecasts) -> Array:
    """The (row, step) cell of each score, the step included."""
    steps = len(scorer.delays(forecasts.horizon))
    group = None if forecasts.group is None else forecasts.group[:, :steps]
    keys = tier.keys(forecasts.series, group)
    return (keys if tier.per_group else keys[:, None]) * steps + np.arange(steps)


def equal_runs(starts: Array, total: int, width: int) -> Iterator[tuple[Array, RowIndex, int]]:
    """Runs of equally many rows, a few at a time: their numbers, their rows and that count."""
    for count, runs in split_by(np.diff(starts, append=total)):
        per_block = max(1, _BLOCK // (count * width))
        for first in range(0, len(runs), per_block):
            cells = runs[first : first + per_block]
            if cells[-1] - cells[0] == len(cells) - 1:
                yield cells, slice(starts[cells[0]], starts[cells[-1]] + count), count
            else:
                yield cells, ranges(starts[cells], np.full(len(cells), count)), count


@dataclass
class FixedEngine(Engine):
    """Split conformal prediction, with any score."""

    tiers: list[Tier]
    tables: list[Thresholds]
    backtest: Forecasts | None
    """Kept to answer for other quantiles later."""

    def __post_init__(self) -> None:
        self._quantile_engine: FixedEngine | None = None

    @classmethod
    def fit(cls, job: Job, *, keep: bool) -> FixedEngine:
        scorer, backtest = job.scorer, job.backtest
        tables = job.tables(
            lambda tier: Thresholds.fit(tier, scorer, backtest, is_fallback=tier != job.tiers[0])
        )
        kept = narrowest_band(replace(backtest, columns={})) if keep else None
        return cls(scorer, job.tiers, tables, kept)

    def thresholds(self, forecasts: Forecasts) -> Arrays:
        def look_up(number: int, part: Forecasts, _: RowIndex) -> Array:
            return self.tables[number].look_up(self.tiers[number], self.scorer, part)

        return {THRESHOLD: fall_through(self.tiers, self.scorer, forecasts, look_up)}

    def quantiles(self, forecasts: Forecasts, past: Past, probabilities: Array) -> Array:
        if self.backtest is None:
            return super().quantiles(forecasts, past, probabilities)
        signed = replace(self.scorer, tails="each")
        signed = replace(signed, alphas=tail_rates(signed, probabilities))
        engine = self._quantile_engine
        if engine is None or not np.array_equal(engine.scorer.alphas, signed.alphas):
            engine = FixedEngine.fit(Job(signed, self.tiers, self.backtest, past, None), keep=False)
            self._quantile_engine = engine
        forecasts = narrowest_band(forecasts)
        return as_quantiles(
            signed, forecasts, engine.thresholds(forecasts)[THRESHOLD], probabilities
        )
