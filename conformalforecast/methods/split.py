"""Split conformal prediction."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from conformalforecast.core.arrays import Array, Arrays, RowIndex, sample_rows
from conformalforecast.core.cells import CellTable
from conformalforecast.core.distribution import Issued
from conformalforecast.core.engine import THRESHOLD, CalibrationJob, Engine, LoadContext
from conformalforecast.core.forecasts import ScaledForecasts
from conformalforecast.core.pooling import Tier, pooled_thresholds
from conformalforecast.core.ranks import conformal_quantile
from conformalforecast.core.saved import State
from conformalforecast.core.scores import Scorer
from conformalforecast.methods.base import Method

E = TypeVar("E", bound="SplitEngine")

# A pool that only stands in for other tiers is a sample of about this many origins.
_FALLBACK_ORIGINS = 50_000
# About how many of the pooled scores travel to each worker of a cluster, to serve other levels.
_CARRIED_SCORES = 100_000
_FEWEST_CARRIED_ORIGINS = 2_000


@dataclass(frozen=True, kw_only=True)
class SplitConformal(Method):
    """The forecast plus or minus an order statistic of past errors.

    For each series and step, Q is the k-th smallest of the n scores |y - f|, with
    k = ceil((n + 1)(1 - alpha)), and the interval is f ± Q. With `symmetric=False` it is
    [f - Q_lo, f + Q_hi], from the scores f - y at `alpha_lo` and y - f at `alpha_hi`. If the new
    score is exchangeable with the n, coverage is at least 1 - alpha (Lei et al., 2018).

    It takes the arguments of `Options`.

    Raises:
        InvalidInput: An option is malformed, or contradicts another.

    Examples:
        >>> truths = np.arange(1.0, 20.0).reshape(1, 19, 1)
        >>> fitted = SplitConformal(level=90).fit(np.zeros_like(truths), truths)
        >>> fitted.interval([[[100.0]]]).ravel().tolist()
        [82.0, 118.0]
    """

    TAG = "split"


def _thresholds(
    tier: Tier, scorer: Scorer, backtest: ScaledForecasts, rates: Array | None
) -> CellTable:
    """Q of each cell's scores at (level, tail) miss rates, or without rates its largest score."""
    if rates is None:
        return CellTable.of(tier, scorer, backtest, 1, partial(np.fmax.reduce, axis=-1))
    return CellTable.of(
        tier, scorer, backtest, len(rates), partial(conformal_quantile, alpha=rates)
    )


@dataclass
class SplitEngine(Engine):
    """The threshold of each cell is the conformal quantile of its scores."""

    TAG = "order statistics"

    tiers: list[Tier]
    backtest: ScaledForecasts | None
    given: dict[int, CellTable] = field(default_factory=dict)
    """By tier, the calibrated thresholds that cannot be worked out from the backtest."""
    pooled: ScaledForecasts | None = None
    """For one part of a panel: the rows of other series, which fill the pools."""
    tables: dict[int, CellTable] = field(default_factory=dict, init=False)

    @classmethod
    def fit(cls: type[E], job: CalibrationJob, **fields: Any) -> E:
        columns = {name: job.backtest.columns[name] for name in job.scorer.score.columns}
        engine = cls(job.scorer, job.tiers, replace(job.backtest, columns=columns), **fields)
        if not job.from_arrays:
            # Every forecast asks the first tier. The others wait until one needs them.
            engine._calibrated(0)
            return engine
        # The arrays are the user's, so only the thresholds are kept.
        given = {number: engine._calibrated(number) for number in range(len(job.tiers))}
        return replace(engine, backtest=None, given=given)

    def thresholds(self, forecasts: ScaledForecasts) -> Arrays:
        def look_up(number: int, part: ScaledForecasts, _: RowIndex) -> Array:
            return self._calibrated(number).look_up(self.tiers[number], self.scorer, part)

        rates = self.scorer.alphas
        return {THRESHOLD: pooled_thresholds(self.tiers, self.scorer, forecasts, look_up, rates)}

    def thresholds_at(self, forecasts: ScaledForecasts, rates: Array, level: int) -> Array:
        scorer = self.scorer.at_other_levels

        def look_up(number: int, part: ScaledForecasts, _: RowIndex, rates: Array | None) -> Array:
            backtest = self._rows_of(number, part.series).with_band_of(level)
            tier = self.tiers[number]
            return _thresholds(tier, scorer, backtest, rates).look_up(tier, scorer, part)

        at_rates, widest = partial(look_up, rates=rates), partial(look_up, rates=None)
        return pooled_thresholds(self.tiers, scorer, forecasts, at_rates, rates, widest)

    def _calibrated(self, number: int) -> CellTable:
        """A tier's thresholds at the calibrated levels, worked out when a forecast first needs them."""
        if number in self.given:
            return self.given[number]
        if number not in self.tables:
            tier, backtest = self.tiers[number], self._rows_of(number)
            self.tables[number] = _thresholds(tier, self.scorer, backtest, self.scorer.alphas)
        return self.tables[number]

    def _rows_of(self, number: int, series: Array | None = None) -> ScaledForecasts:
        """The rows whose scores a tier holds, as far as they bear on these series."""
        tier = self.tiers[number]
        backtest = self.backtest if tier.per_series or self.pooled is None else self.pooled
        assert backtest is not None
        if tier.per_series and series is not None:
            is_asked = np.isin(backtest.series, series)
            return backtest if is_asked.all() else backtest.take(np.flatnonzero(is_asked))
        if (divisor := tier.divisor(backtest)) is None:
            return backtest
        rows = np.flatnonzero(~np.isnan(divisor))
        is_fallback = number > 0 and not tier.per_group
        return backtest.take(sample_rows(rows, _FALLBACK_ORIGINS) if is_fallback else rows)

    @property
    def _kept_backtest(self) -> ScaledForecasts | None:
        return self.backtest

    def _edges_at(self, issued: Issued, rates: Array, level: int) -> Array:
        assert self.backtest is not None
        # A file may hold the backtest with the lowest level's band alone.
        return super()._edges_at(issued, rates, min(level, self.backtest.bands - 1))

    @property
    def _is_shared(self) -> bool:
        return not self.tiers[-1].per_series

    def _with_pools_of(self: E, sample: SplitEngine) -> E:
        pooled, backtest = sample.pooled, sample.backtest
        if pooled is None and backtest is not None:
            origins = max(_CARRIED_SCORES // backtest.horizon, _FEWEST_CARRIED_ORIGINS)
            pooled = backtest.take(sample_rows(np.arange(len(backtest)), origins))
        pools = [number for number, tier in enumerate(self.tiers) if not tier.per_series]
        part = replace(self, given={n: sample._calibrated(n) for n in pools}, pooled=pooled)
        # The series' own thresholds do not depend on the pools.
        part.tables = {n: table for n, table in self.tables.items() if n not in pools}
        return part

    def _saved_state(self) -> State:
        given = [{"tier": n, "keys": t.keys, "values": t.values} for n, t in self.given.items()]
        return {"backtest": self.backtest, "thresholds": given, "pooled": self.pooled}

    @classmethod
    def _from_saved_state(cls, state: State, context: LoadContext) -> SplitEngine:
        return cls._restored(state, context.scorer, context.tiers)

    @classmethod
    def _restored(
        cls: type[E], state: State, scorer: Scorer, tiers: list[Tier], **fields: Any
    ) -> E:
        given = {t["tier"]: CellTable(t["keys"], t["values"]) for t in state["thresholds"]}
        return cls(scorer, tiers, state["backtest"], given, state["pooled"], **fields)
