"""The engine contract, and the replay of a stream through any engine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from conformalforecast.core.arrays import Array, find, ranges, run_starts, split_by, stable_order
from conformalforecast.core.errors import UnsupportedOperation
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import Past
from conformalforecast.core.pooling import Tier
from conformalforecast.core.records import Saved, Table
from conformalforecast.core.scorer import Scorer

THRESHOLD = "threshold"
Arrays = dict[str, Array]
T = TypeVar("T")


@dataclass(frozen=True)
class Issued(Table):
    """Forecasts with the intervals that were given for them."""

    forecasts: Forecasts
    bounds: Array
    notes: Arrays
    """The (row, step, level, tail) `THRESHOLD`, and whatever else an update rule wants back."""


@dataclass(frozen=True)
class Outcomes(Table):
    """Scores that have just become known, one for each row."""

    date: Array
    delay: Array
    """Dates from the origin to the outcome."""
    series: Array
    step: Array
    """From 0."""
    group: Array | None
    scales: Array | None
    score: Array
    """(row, band, tail)"""
    missed: Array
    """(row, level, tail): whether the actual fell outside what was issued."""
    notes: Arrays

    @property
    def damping(self) -> Array:
        """1 / sqrt(delay), for step sizes: misses keep arriving after they have been acted on."""
        return 1 / np.sqrt(self.delay[:, None, None])

    def next_unit(self, unit: Array, count: Array, reference: Array) -> Array:
        """A running mean of |score - reference| over about 50 outcomes: a unit for step sizes."""
        return unit + (np.abs(self.score - reference) - unit) / np.minimum(count + 1, 50)

    @classmethod
    def at(
        cls, rows: Array, step: Array, scorer: Scorer, issued: Issued, score: Array, missed: Array
    ) -> Outcomes:
        """From positions in the (row, step) tables of scores and misses."""
        forecasts = issued.forecasts
        cells = rows * score.shape[1] + step
        delay = scorer.delays(forecasts.horizon)[step]

        def pick(table: Array) -> Array:
            return table.reshape(-1, *table.shape[2:]).take(cells, axis=0)

        return cls(
            date=forecasts.origin[rows] + delay,
            delay=delay,
            series=forecasts.series[rows],
            step=step,
            group=None if forecasts.group is None else forecasts.group[rows, step],
            scales=None if forecasts.scales is None else forecasts.scales[:, 0].take(rows, axis=0),
            score=pick(score),
            missed=pick(missed),
            notes={name: pick(values) for name, values in issued.notes.items()},
        )


@dataclass(frozen=True)
class Job:
    """What a method fits its engine on."""

    scorer: Scorer
    tiers: list[Tier]
    backtest: Forecasts
    past: Past
    season_length: int | None
    """From the frequency. None for plain arrays, whose rows need not be a time series."""
    shared: Engine | None = None
    """For one part of a panel: an engine fitted on a sample of it, to take the pools from."""

    def tables(self, fit: Callable[[Tier], T]) -> list[T]:
        """One table for each tier, for engines that keep them in `tables`."""
        shared = getattr(self.shared, "tables", None)
        return [
            fit(tier) if tier.per_series or not shared else shared[i]
            for i, tier in enumerate(self.tiers)
        ]


@dataclass
class Engine(Saved, ABC):
    """The fitted state of a method."""

    ADAPTS: ClassVar[bool] = False

    scorer: Scorer

    @property
    def memory(self) -> int:
        """How many past dates of each series `prepare` reads."""
        return 0

    @property
    def reads_errors(self) -> bool:
        return False

    def prepare(self, forecasts: Forecasts, past: Past) -> Forecasts:
        """Add whatever depends on the past but not on the state that `learn` changes."""
        return forecasts

    @abstractmethod
    def thresholds(self, forecasts: Forecasts) -> Arrays:
        """`THRESHOLD`, NaN where scores are too few, and any notes. Changes nothing."""

    def learn(self, outcomes: Outcomes) -> None:
        """Take in the outcomes of one date."""

    def learn_all(self, outcomes: Outcomes) -> None:
        """Take in outcomes of any dates, oldest first."""
        for _, rows in split_by(outcomes.date):
            self.learn(outcomes.take(rows))

    def revise(self, old: Outcomes, new: Outcomes) -> None:
        """Replace stored scores whose actuals were corrected, without adapting again."""

    def quantiles(self, forecasts: Forecasts, past: Past, probabilities: Array) -> Array:
        """(row, step, quantile) values at rising probabilities, for forecasts before `prepare`."""
        raise UnsupportedOperation(
            "This method keeps no distribution of scores to take quantiles of."
        )

    def details(self, series: int) -> dict[str, Any]:
        """What users may want to see of the state, for the first so many series."""
        return {}

    def issue(self, forecasts: Forecasts) -> Issued:
        notes = self.thresholds(forecasts)
        thresholds = notes[THRESHOLD]
        if self.ADAPTS and (unknown := np.isnan(thresholds)).any():
            thresholds = np.where(unknown, np.inf, thresholds)
        return Issued(forecasts, self.scorer.bounds(forecasts, thresholds), notes)

    def to_keep(self, issued: Issued) -> Issued:
        """As little of what was issued as `learn` will need. The ledger holds weeks of it."""
        forecasts = issued.forecasts
        return Issued(
            Forecasts(forecasts.series, forecasts.origin, forecasts.point), issued.bounds, {}
        )

    def scores(self, forecasts: Forecasts, actual: Array | None) -> Array:
        """The scores that `learn` takes."""
        return self.scorer.scores(forecasts, actual)

    def missed(self, issued: Issued, actual: Array, score: Array) -> Array:
        """Whether each issued interval missed, for the update rule.

        The empty set always misses and the whole line never does, whatever bounds stood for them.
        """
        thresholds = issued.notes[THRESHOLD]
        outside = self.scorer.outside(issued.bounds, actual)
        return (score > thresholds) & (outside | (thresholds == -np.inf))

    def replay(self, forecasts: Forecasts, *, issuing: bool = True) -> Array:
        """Issue each row at its origin, and learn each actual on its date. Returns the bounds.

        Without `issuing`, only the scores are learned, and the bounds are left blank.
        """
        # In order of time, what one date needs lies close together in memory.
        order = stable_order(forecasts.origin)
        forecasts = forecasts.take(order)
        assert forecasts.actual is not None
        score = self.scores(forecasts, forecasts.actual)
        known = ~np.isnan(score[:, :, 0, 0])
        has_gaps, delays = not known.all(), self.scorer.delays(forecasts.horizon)
        starts = run_starts(forecasts.origin)
        origins, sizes = forecasts.origin[starts], np.append(np.diff(starts, append=len(order)), 0)
        starts = np.append(starts, 0)

        def room_for(values: Array) -> Array:
            return np.empty((len(order), *values.shape[1:]), dtype=values.dtype)

        sample = self.thresholds(forecasts.take(slice(1))) if issuing else {}
        notes = {name: room_for(values) for name, values in sample.items()}
        record = Issued(
            forecasts, np.empty((*forecasts.point.shape, len(self.scorer.alphas), 2)), notes
        )
        missed = np.zeros((*known.shape, *self.scorer.alphas.shape), dtype=bool)
        lags = np.append(delays, 0)
        for date in np.unique(origins[:, None] + lags):
            *due, today = find(origins, date - lags)
            rows, step = ranges(starts[due], sizes[due]), np.repeat(np.arange(len(due)), sizes[due])
            if has_gaps:
                rows, step = rows[scored := known[rows, step]], step[scored]
            if len(rows):
                self.learn(Outcomes.at(rows, step, self.scorer, record, score, missed))
            if issuing and today >= 0:
                made = slice(starts[today], starts[today] + sizes[today])
                issued = self.issue(forecasts.take(made))
                record.bounds[order[made]] = issued.bounds
                missed[made] = self.missed(issued, forecasts.actual[made], score[made])
                for name, values in issued.notes.items():
                    notes[name][made] = values
        return record.bounds


def tail_rates(scorer: Scorer, probabilities: Array) -> Array:
    """The (quantile, tail) miss rates at which a scorer's bounds fall on these probabilities."""
    if scorer.joint or scorer.tails in ("lower", "upper"):
        raise UnsupportedOperation(
            "Quantiles need both tails of each step, which this calibrator does not keep. "
            "Calibrate without `joint` and `side`."
        )
    rates = np.minimum(probabilities, 1 - probabilities)[:, None]
    return 2 * rates if scorer.tails == "both" else np.repeat(rates, 2, axis=1)


def as_quantiles(
    scorer: Scorer, forecasts: Forecasts, thresholds: Array, probabilities: Array
) -> Array:
    """Thresholds at `tail_rates` as quantiles that never cross."""
    low, high = scorer.edges(forecasts, thresholds)
    values = np.where(probabilities < 0.5, low, high)
    return scorer.clip(np.where(np.isnan(values), np.nan, np.maximum.accumulate(values, axis=-1)))


def narrowest_band(forecasts: Forecasts) -> Forecasts:
    """With only the lowest level's band, so that any number of thresholds can be put around it."""
    quantiles, unit = forecasts.quantiles, forecasts.unit
    if quantiles is not None:
        inner = quantiles.shape[-1] // 2
        quantiles = quantiles[..., inner - 1 : inner + 1]
    return replace(forecasts, quantiles=quantiles, unit=None if unit is None else unit[:, :, :1])


def quantiles_by_rate(
    scorer: Scorer,
    forecasts: Forecasts,
    probabilities: Array,
    thresholds_at: Callable[[Forecasts, Array], Array],
) -> Array:
    """Quantiles from a store that has a channel for each level's band, by asking the first."""
    forecasts = narrowest_band(forecasts)
    parts = [thresholds_at(forecasts, rate[None]) for rate in tail_rates(scorer, probabilities)]
    return as_quantiles(scorer, forecasts, np.concatenate(parts, axis=2), probabilities)
