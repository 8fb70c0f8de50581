"""The engine contract, and the replay of a stream through any engine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from conformalforecast.core.arrays import Array, split_by
from conformalforecast.core.errors import UnsupportedOperation
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import Past
from conformalforecast.core.pooling import SCALE_SPAN
from conformalforecast.core.records import Saved, Table
from conformalforecast.core.scorer import Scorer

THRESHOLD = "threshold"
Arrays = dict[str, Array]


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

    @classmethod
    def at(
        cls, cells: Array, scorer: Scorer, issued: Issued, score: Array, missed: Array
    ) -> Outcomes:
        """From flat positions in the (row, step) tables of scores and misses."""
        forecasts = issued.forecasts
        rows, step = np.divmod(cells, score.shape[1])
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


@dataclass
class Engine(Saved, ABC):
    """The fitted state of a method."""

    ADAPTS: ClassVar[bool] = False
    READS_ERRORS: ClassVar[bool] = False

    scorer: Scorer

    @property
    def memory(self) -> int:
        """How many past dates of each series a forecast needs."""
        return SCALE_SPAN + 1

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

    def quantiles(self, forecasts: Forecasts, probabilities: Array) -> Array:
        """(row, step, quantile) values at rising probabilities."""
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

    def missed(self, issued: Issued, actual: Array, score: Array) -> Array:
        """Whether each issued interval missed, for the update rule.

        The empty set always misses and the whole line never does, whatever bounds stood for them.
        """
        thresholds = issued.notes[THRESHOLD]
        outside = self.scorer.outside(issued.bounds, actual)
        return (score > thresholds) & (outside | (thresholds == -np.inf))

    def replay(self, forecasts: Forecasts) -> Array:
        """Issue each row at its origin, and learn each actual on its date. Returns the bounds."""
        actual = forecasts.actual
        assert actual is not None
        score = self.scorer.scores(forecasts, actual)
        known = np.flatnonzero(~np.isnan(score[:, :, 0, 0]))
        dates = forecasts.origin[:, None] + self.scorer.delays(forecasts.horizon)
        due, made = dict(split_by(dates.ravel()[known])), dict(split_by(forecasts.origin))

        def room_for(values: Array) -> Array:
            return np.empty((len(forecasts), *values.shape[1:]), dtype=values.dtype)

        sample = self.issue(forecasts.take(slice(1)))
        notes = {name: room_for(values) for name, values in sample.notes.items()}
        record = replace(sample, forecasts=forecasts, bounds=room_for(sample.bounds), notes=notes)
        missed = np.empty(notes[THRESHOLD].shape, dtype=bool)
        for date in sorted({*due, *made}):
            if date in due:
                self.learn(Outcomes.at(known[due[date]], self.scorer, record, score, missed))
            if date in made:
                rows = made[date]
                issued = self.issue(forecasts.take(rows))
                record.bounds[rows] = issued.bounds
                missed[rows] = self.missed(
                    issued, actual.take(rows, axis=0), score.take(rows, axis=0)
                )
                for name, values in issued.notes.items():
                    notes[name][rows] = values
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
