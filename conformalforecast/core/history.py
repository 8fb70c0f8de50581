"""Past values of ragged series."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from conformalforecast.core.arrays import Array, grown, offsets_of, ranges, ratio
from conformalforecast.core.checks import check_size
from conformalforecast.core.forecasts import COVARIATE, Forecasts

NEVER = 2**61
"""Later than any date. `-NEVER` is earlier than any."""


# Histories are stored date by date. Past a small size, they may have this many dates for each value.
_SPARSEST, _SMALL = 20, 10_000_000


def is_too_sparse(dates: float, values: int) -> bool:
    return dates > max(_SPARSEST * values, _SMALL)


def date_range(series: Array, dates: Array, count: int) -> tuple[Array, Array]:
    """The first and last date of each of `count` series, or `NEVER` and `-NEVER`."""
    first, last = np.full(count, NEVER), np.full(count, -NEVER)
    np.minimum.at(first, series, dates)
    np.maximum.at(last, series, dates)
    return first, last


def later_of(*dates: Array) -> Array:
    """The latest date of each series, from arrays that may leave out the last series."""
    count = max(map(len, dates))
    return np.max([grown(some, count, -NEVER) for some in dates], axis=0)


@dataclass(eq=False)
class History:
    """Each series' values on consecutive dates, laid end to end. NaN means not observed."""

    first: Array
    """The date of each series' first stored value."""
    offsets: Array
    values: Array
    born: Array
    """The first date that each series ever had. It outlasts trimming."""
    lengths: Array = field(init=False)
    last: Array = field(init=False)
    """The date of each series' last stored value, or `-NEVER`."""

    def __post_init__(self) -> None:
        self.lengths = np.diff(self.offsets)
        self.last = np.where(self.lengths > 0, self.first + self.lengths - 1, -NEVER)

    @classmethod
    def blank(cls, first: Array, last: Array, born: Array) -> History:
        offsets = offsets_of(np.maximum(last - first + 1, 0))
        check_size(int(offsets[-1]), "The series' histories")
        return cls(first, offsets, np.full(offsets[-1], np.nan), born)

    @classmethod
    def scatter(cls, series: Array, dates: Array, values: Array) -> History:
        """From single observations in any order. NaN values are left out.

        Where that would leave nearly all dates blank, each series keeps only its newest stretch.
        """
        seen = ~np.isnan(values)
        if not seen.all():
            series, dates, values = series[seen], dates[seen], values[seen]
        first, last = date_range(series, dates, series.max(initial=-1) + 1)
        born = first
        if is_too_sparse(_span(first, last), len(values)):
            first = np.maximum(first, last - _SPARSEST * np.bincount(series) + 1)
            kept = dates >= first[series]
            series, dates, values = series[kept], dates[kept], values[kept]
        history = cls.blank(first, last, born)
        history.values[history.positions(series, dates)] = values
        return history

    @classmethod
    def of_errors(cls, forecasts: Forecasts) -> History:
        """For each date, the error of the newest forecast, as far as the windows are evenly spaced."""
        assert forecasts.actual is not None
        errors = replace(forecasts, actual=forecasts.actual - forecasts.point)
        return cls.from_actuals(errors, whole_last=False)

    @classmethod
    def from_matrix(cls, values: Array, last: Array) -> History:
        """From (series, time) values whose final column falls on the dates `last`."""
        series, time = np.nonzero(~np.isnan(values))
        dates = last[series] + time + 1 - values.shape[1]
        return cls.scatter(series, dates, values[series, time]).padded(len(values))

    @classmethod
    def from_actuals(cls, forecasts: Forecasts, *, whole_last: bool = True) -> History:
        """What the actuals of a backtest, sorted by series and origin, reveal of the past.

        Without `whole_last`, a series' last window gives no more steps than the one before. Then
        the history stays uniform even if the windows are not cuts of one series.
        """
        assert forecasts.actual is not None
        # A row gives only the dates before the next origin, so that each date is read once.
        steps = np.full(len(forecasts), forecasts.horizon)
        followed = np.flatnonzero(np.diff(forecasts.series) == 0)
        steps[followed] = np.diff(forecasts.origin)[followed].clip(0, forecasts.horizon)
        if not whole_last:
            last = np.setdiff1d(followed + 1, followed, assume_unique=True)
            steps[last] = steps[last - 1]
        rows, step = np.repeat(np.arange(len(steps)), steps), ranges(np.zeros_like(steps), steps)
        dates = forecasts.origin[rows] + step + 1
        return cls.scatter(forecasts.series[rows], dates, forecasts.actual[rows, step])

    def __len__(self) -> int:
        return len(self.first)

    def coordinates(self) -> tuple[Array, Array]:
        """The series and the date of each stored value."""
        return np.repeat(np.arange(len(self)), self.lengths), ranges(self.first, self.lengths)

    def positions(self, series: Array, dates: Array) -> Array:
        """Where in `values` these stored dates are."""
        return (self.offsets[:-1] - self.first)[series] + dates

    def recoded(self, codes: Array) -> History:
        """With series i renumbered as `codes[i]`."""
        if np.array_equal(codes, np.arange(len(self))):
            return self
        series, dates = self.coordinates()
        return History.scatter(codes[series], dates, self.values)

    def padded(self, count: int) -> History:
        """With empty series added, up to `count`."""
        if count <= len(self):
            return self
        offsets = grown(self.offsets, count + 1, self.offsets[-1])
        first, born = grown(self.first, count, NEVER), grown(self.born, count, NEVER)
        return History(first, offsets, self.values, born)

    def window(self, series: Array, start: Array, length: int) -> Array:
        """(row, length) values from each start date on. A series with no history has NaN."""
        if not len(self.values):
            return np.full((len(series), length), np.nan)
        if series.max(initial=0) >= len(self):
            return self.padded(series.max() + 1).window(series, start, length)
        begin, end = self.offsets[series], self.offsets[series + 1]
        position = (begin + start - self.first[series])[:, None] + np.arange(length)
        values = self.values.take(position, mode="clip")
        values[(position < begin[:, None]) | (position >= end[:, None])] = np.nan
        return values

    def merged(self, newer: History) -> History:
        """Both histories in one. Where both have a value, the newer one's counts."""
        count = max(len(self), len(newer))
        old, new = self.padded(count), newer.padded(count)
        if (old.born == NEVER).all():
            return new
        if (new.born == NEVER).all():
            return old
        first, last = np.minimum(old.first, new.first), np.maximum(old.last, new.last)
        if is_too_sparse(_span(first, last), len(old.values) + len(new.values)):
            first = np.maximum(first, last - _SPARSEST * (old.lengths + new.lengths) + 1)
            old, new = old.between(first), new.between(first)
        both = History.blank(first, last, np.minimum(old.born, new.born))
        both.values[both._runs(old.first, old.lengths)] = old.values
        renewed = both._runs(new.first, new.lengths)
        both.values[renewed] = np.where(np.isnan(new.values), both.values[renewed], new.values)
        return both

    def between(self, start: Array | int, stop: Array | int = NEVER) -> History:
        """The values from each series' start date to its stop date."""
        first = np.maximum(self.first, start)
        lengths = np.maximum(np.minimum(self.last, stop) - first + 1, 0)
        values = self.values[self._runs(first, lengths)]
        return History(np.where(lengths > 0, first, NEVER), offsets_of(lengths), values, self.born)

    def _runs(self, start: Array, lengths: Array) -> Array:
        """Which of `values` lie in a run of stored dates, one run for each series."""
        before = np.where(lengths > 0, start - self.first, 0)
        parts = np.column_stack([before, lengths, self.lengths - before - lengths])
        return np.repeat(np.tile([False, True, False], len(lengths)), parts.ravel())

    def mean_change(
        self, series: Array, until: Array, span: int, lag: int = 1
    ) -> tuple[Array, Array]:
        """The mean of |y(t) - y(t - lag)|, and its count, over the last `span` stored dates."""
        known = np.clip(until - self.first[series] + 1, 0, self.lengths[series])
        stop = self.offsets[series] + known
        start = stop - np.clip(known - lag, 0, span)
        change = np.zeros(len(self.values) + 1)
        np.subtract(self.values[lag:], self.values[:-lag], out=change[lag:-1])
        np.abs(change, out=change)

        # Sums of slices, not differences of a running total, in which large series swamp small.
        def total(values: Array) -> Array:
            edges = np.column_stack([start, stop]).ravel()
            return np.where(stop > start, np.add.reduceat(values, edges, dtype=float)[::2], 0)

        count = (stop - start).astype(float)
        if (gaps := np.isnan(change)).any():
            change[gaps] = 0
            count -= total(gaps)
        return ratio(total(change), count), count


def _span(first: Array, last: Array) -> float:
    return float(np.maximum(last - first + 1, 0).sum(dtype=float))


NO_HISTORY = History.blank(*np.zeros((3, 0), dtype=np.int64))


@dataclass(frozen=True)
class Past:
    """What is known of each series apart from its forecasts."""

    actuals: History = NO_HISTORY
    errors: History = NO_HISTORY
    """Errors of the newest forecast of each date. Only engines that read them keep them."""
    covariates: dict[str, History] = field(default_factory=dict)
    """By their keys in `Forecasts.columns`. They may run ahead of the actuals."""

    @classmethod
    def of_covariates(cls, forecasts: Forecasts) -> Past:
        """The covariates of forecasts that are sorted by series and origin, from the newest of each date."""
        covariates = {}
        for name, values in forecasts.columns.items():
            if name.startswith(COVARIATE):
                known = np.where(forecasts.is_forecast, values, np.nan)
                covariates[name] = History.from_actuals(replace(forecasts, actual=known))
        return cls(covariates=covariates)

    def merged(self, newer: Past) -> Past:
        """Where both have a value, the newer one's counts."""
        covariates = dict(self.covariates)
        for name, history in newer.covariates.items():
            covariates[name] = covariates.get(name, NO_HISTORY).merged(history)
        actuals, errors = self.actuals.merged(newer.actuals), self.errors.merged(newer.errors)
        return Past(actuals, errors, covariates)

    def between(self, start: Array, stop: Array | int = NEVER) -> Past:
        """The values from each series' start date to its stop date."""

        def cut(history: History) -> History:
            return history.padded(len(start)).between(start, stop) if len(history) else history

        covariates = {name: cut(history) for name, history in self.covariates.items()}
        return Past(cut(self.actuals), cut(self.errors), covariates)
