"""The two sources that read a series' history: the pretrained network, and the same tuned to the panel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conformalforecast.core.arrays import Array, take_or
from conformalforecast.core.forecasts import COVARIATE, Forecasts
from conformalforecast.core.history import NEVER, NO_HISTORY, History, Past
from conformalforecast.core.saved import Saved
from conformalforecast.methods.auto.effects import Effects, Regression
from conformalforecast.methods.auto.network import model
from conformalforecast.methods.auto.network.features import Features, features, history_length
from conformalforecast.methods.auto.network.statistics import at, count_known, or_zero
from conformalforecast.methods.auto.tuning import Examples, Tuning

_LONGEST_WAIT, _FEW_DATES = 24, 6
_HARMONICS = 3
_FARTHEST_SCORE = 8
# A block of about this many past values, or of a sixteenth as many cells, stays in the cache.
_BLOCK = 130_000


def staleness(past: Array) -> Array:
    """(row, 1): how many of the last (row, date) values are unknown, or 0 if all are."""
    return np.isnan(past[:, ::-1]).argmin(axis=1)[:, None]


class NetworkReading(NamedTuple):
    """The network's view of some rows, with one row for each cell after `features`."""

    features: Features
    anchors: Array
    hidden: Array
    output: Array

    @classmethod
    def of(cls, past: Array, steps: Array, season: int) -> NetworkReading:
        """From (row, date) values up to the origin. Unknown last values make the steps longer."""
        stale = staleness(past)
        if stale.any():
            past = at(past, np.arange(-past.shape[1], 0) - stale)
        found, weights = features(past, steps + stale, season), model.pretrained()
        hidden = model.hidden(weights, found.origin, found.cell)
        anchors = found.anchors.reshape(steps.size, -1)
        return cls(found, anchors, hidden, model.layer(weights, "output", hidden))

    def quantiles(self, output: Array) -> Array:
        """(row, step, 9) in the series' units."""
        found = model.quantiles_of(output, self.anchors)
        return self.features.from_network(found.reshape(*self.features.base.shape, -1))


@dataclass(frozen=True)
class Historian(Saved):
    TAG = "historian"
    KEYS = ("season", "periods", "reads_errors", "effects", "tuning")

    season: int
    periods: list[float]
    """The calendar's cycles that the history has been through, in dates."""
    reads_errors: bool
    """Whether the series that is read is the model's newest errors, and not the actuals."""
    effects: Effects | None = None
    tuning: Tuning | None = None

    @property
    def memory(self) -> int:
        return history_length(self.season)

    @property
    def columns(self) -> list[str]:
        return [] if self.effects is None else self.effects.columns

    @property
    def covariates(self) -> list[str]:
        return [name.removeprefix(COVARIATE) for name in self.columns]

    @property
    def knows_the_panel(self) -> bool:
        return self.effects is not None or self.tuning is not None

    def history(self, past: Past) -> History:
        return past.errors if self.reads_errors else past.actuals

    def maturity(self, values: Array) -> Array:
        """(row, 1) trust in (row, date) values. It is a half a few dates after the first cycle."""
        cycle = min(self.season, _LONGEST_WAIT)
        return 1 - 1 / (1 + (count_known(values) / (cycle + _FEW_DATES)) ** 4)

    def blocks(self, rows: int, steps: int, past: Past) -> list[slice]:
        # Tables by phase are a season long, however short the history is.
        dates = max(min(self.memory, self.history(past).lengths.max(initial=1)), self.season)
        terms = 1 if self.effects is None else len(self.effects.terms)
        size = max(1, _BLOCK // max(dates * terms, 16 * steps))
        return [slice(start, start + size) for start in range(0, rows, size)]

    def window(self, history: History, series: Array, origin: Array) -> Array:
        """(row, date) values up to each origin, no longer than the longest of the histories."""
        known = origin - take_or(history.first, series, NEVER) + 1
        length = int(np.clip(known.max(), 1, self.memory))
        return history.window(series, origin - length + 1, length)

    @np.errstate(all="ignore")
    def bands(self, forecasts: Forecasts, past: Past, values: Array) -> Array:
        """(2, row, step, 9) quantiles of the pretrained and the tuned network, from the rows' `window`.

        They are NaN where an input is missing.
        """
        steps = np.tile(np.arange(1, forecasts.horizon + 1), (len(forecasts), 1))
        reading = NetworkReading.of(values, steps, self.season)
        pretrained = reading.quantiles(reading.output)
        # A history of nothing but zeros has no units in which anything else could be given.
        size = np.fmax.reduce(np.abs(values), axis=1)
        pretrained *= np.sign(size)[:, None, None]
        if not self.knows_the_panel:
            return np.stack([pretrained, np.full_like(pretrained, np.nan)])

        scores = np.empty((*steps.shape, 0))
        if self.effects is not None:
            regression = self.regression(forecasts, past, values)
            adjusted, effects, scores = self._without_effects(regression)
            reading = NetworkReading.of(adjusted, steps, self.season)
        output = reading.output
        if self.tuning is not None:
            inputs = self._inputs(reading, forecasts.origin[:, None] + steps, scores)
            output, _ = self.tuning.corrected(inputs, output)
        tuned = reading.quantiles(output)
        if self.effects is not None:
            bent = regression.bend.apply(tuned.reshape(len(tuned), -1)).reshape(tuned.shape)
            tuned = regression.bend.undo(bent + effects[..., None])
            tuned[np.isnan(scores).any(axis=-1)] = np.nan
        return np.stack([pretrained, tuned * np.sign(size)[:, None, None]])

    @np.errstate(all="ignore")
    def examples(self, forecasts: Forecasts, past: Past, steps: Array) -> Examples:
        """For (row, step) steps of forecasts that hold only actuals and covariates."""
        assert forecasts.actual is not None
        values = self.window(self.history(past), forecasts.series, forecasts.origin)
        actual, scores = forecasts.actual, np.empty((*forecasts.point.shape, 0))
        if self.effects is not None:
            regression = self.regression(forecasts, past, values)
            values, effects, scores = self._without_effects(regression)
            actual = regression.bend.undo((regression.bend.apply(actual) - effects)[..., None])[
                ..., 0
            ]
        picked = np.arange(len(steps))[:, None], steps - 1
        reading = NetworkReading.of(values, steps, self.season)
        target, floor = reading.features.targets(actual[picked])
        target[~(np.fmax.reduce(np.abs(values), axis=1) > 0)] = np.nan
        inputs = self._inputs(reading, forecasts.origin[:, None] + steps, scores[picked])
        cells = target.reshape(-1, 1), floor.reshape(-1, 1)
        return Examples(inputs, reading.output, np.ascontiguousarray(reading.anchors), *cells)

    def regression(self, forecasts: Forecasts, past: Past, values: Array) -> Regression:
        assert self.effects is not None
        dates, covariates = values.shape[1], {}
        for name in self.columns:
            history = past.covariates.get(name, NO_HISTORY)
            before = history.window(forecasts.series, forecasts.origin - dates + 1, dates)
            ahead = forecasts.columns.get(name, np.full(forecasts.point.shape, np.nan))
            covariates[name] = np.concatenate([before, ahead], axis=1)
        return Regression.of(self.effects.terms, covariates, values, self.season)

    def _without_effects(self, regression: Regression) -> tuple[Array, Array, Array]:
        """The history as it would have been under usual covariates; the steps' effects and scores."""
        assert self.effects is not None
        effects, dates = regression.effects(self.effects.coefficients), regression.bent.shape[1]
        adjusted = regression.bend.undo((regression.bent - effects[:, :dates])[..., None])[..., 0]
        return adjusted, effects[:, dates:], regression.scores[:, dates:]

    def _inputs(self, reading: NetworkReading, dates: Array, scores: Array) -> Array:
        turns = [
            harmonic * (dates.ravel() / period % 1)
            for period in self.periods
            for harmonic in range(1, min(_HARMONICS, int(period // 2)) + 1)
        ]
        angles = 2 * np.pi * np.array(turns, np.float32).reshape(len(turns), dates.size).T
        scores = or_zero(scores.reshape(dates.size, -1)).clip(-_FARTHEST_SCORE, _FARTHEST_SCORE)
        parts = [reading.hidden, np.sin(angles), np.cos(angles), scores]
        return np.concatenate(parts, axis=1, dtype=np.float32)
