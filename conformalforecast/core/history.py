"""Past values of ragged series."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from conformalforecast.core.arrays import Array, grown, offsets_of, ranges, ratio
from conformalforecast.core.forecasts import Forecasts, check_size
from conformalforecast.core.records import Saved

NEVER = 2**61
"""Later than any date. `-NEVER` is earlier than any."""


@dataclass(frozen=True)
class History(Saved):
    """Each series' values on consecutive dates, laid end to end. NaN means not observed."""

    first: Array
    """The date of each series' first stored value."""
    offsets: Array
    values: Array
    born: Array
    """The first date that each series ever had. It outlasts trimming."""

    @classmethod
    def blank(cls, first: Array, last: Array, born: Array) -> History:
        offsets = offsets_of(np.maximum(last - first + 1, 0))
        check_size(int(offsets[-1]), "The series' histories")
        return cls(first, offsets, np.full(offsets[-1], np.nan), born)

    @classmethod
    def scatter(cls, series: Array, dates: Array, values: Array) -> History:
        """From single observations in any order. NaN values are left out."""
        seen = ~np.isnan(values)
        if not seen.all():
            series, dates, values = series[seen], dates[seen], values[seen]
        count = series.max(initial=-1) + 1
        first, last = np.full(count, NEVER), np.full(count, -NEVER)
        np.minimum.at(first, series, dates)
        np.maximum.at(last, series, dates)
        history = cls.blank(first, last, first)
        history.values[(history.offsets[:-1] - first)[series] + dates] = values
        return history

    @classmethod
    def from_matrix(cls, values: Array, last: Array) -> History:
        """From (series, time) values whose final column falls on the dates `last`."""
        series, time = np.nonzero(~np.isnan(values))
        return cls.scatter(series, last[series] + time + 1 - values.shape[1], values[series, time])

    @classmethod
    def from_actuals(cls, forecasts: Forecasts) -> History:
        """What the actuals of a backtest, sorted by series and origin, reveal of the past."""
        assert forecasts.actual is not None
        # A row gives only the dates before the next origin, so that each date is read once.
        steps = np.full(len(forecasts), forecasts.horizon)
        followed = np.flatnonzero(np.diff(forecasts.series) == 0)
        steps[followed] = np.diff(forecasts.origin)[followed].clip(0, forecasts.horizon)
        rows, step = np.repeat(np.arange(len(steps)), steps), ranges(np.zeros_like(steps), steps)
        dates = forecasts.origin[rows] + step + 1
        return cls.scatter(forecasts.series[rows], dates, forecasts.actual[rows, step])

    def __len__(self) -> int:
        return len(self.first)

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    @property
    def last(self) -> Array:
        lengths = self.lengths
        return np.where(lengths > 0, self.first + lengths - 1, -NEVER)

    def padded(self, count: int) -> History:
        """With empty series added, up to `count`."""
        offsets = grown(self.offsets, count + 1, self.offsets[-1])
        first, born = grown(self.first, count, NEVER), grown(self.born, count, NEVER)
        return History(first, offsets, self.values, born)

    def window(self, series: Array, start: Array, length: int) -> Array:
        """(row, length) values from each start date on."""
        if not len(self.values):
            return np.full((len(series), length), np.nan)
        begin, end = self.offsets[series], self.offsets[series + 1]
        position = (begin + start - self.first[series])[:, None] + np.arange(length)
        values = self.values.take(position, mode="clip")
        values[(position < begin[:, None]) | (position >= end[:, None])] = np.nan
        return values

    def merged(self, newer: History) -> History:
        """Both histories in one. Where both have a value, the newer one's counts."""
        count = max(len(self), len(newer))
        old, new = self.padded(count), newer.padded(count)
        first, last = np.minimum(old.first, new.first), np.maximum(old.last, new.last)
        both = History.blank(first, last, np.minimum(old.born, new.born))
        both.values[both._positions(old.first, old.lengths)] = old.values
        seen = ~np.isnan(new.values)
        both.values[both._positions(new.first, new.lengths)[seen]] = new.values[seen]
        return both

    def since(self, start: Array) -> History:
        """Without the values before each series' start date."""
        first = np.maximum(self.first, start)
        lengths = np.maximum(self.last - first + 1, 0)
        values = self.values[self._positions(first, lengths)]
        return History(np.where(lengths > 0, first, NEVER), offsets_of(lengths), values, self.born)

    def _positions(self, start: Array, lengths: Array) -> Array:
        return ranges(self.offsets[:-1] + start - self.first, lengths)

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
