"""The source that knows only the model's past errors: their size and their bias."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conformalforecast.core.arrays import Array, grown, ratio, split_by, take_or
from conformalforecast.core.forecasts import ScaledForecasts
from conformalforecast.core.saved import Saved

_MEMORY = 16
# An error counts as at most this many usual ones, so that a typing error is soon forgotten.
_LARGEST = 30
_FEWEST_TO_JUDGE = 3
# One step's errors are blended with this many of the series' other steps, and those with the panel's.
_FROM_SERIES, _FROM_PANEL = 12, 1
_MEAN_OVER_WIDTH = 2 * np.log(2)

# Errors are the same if their variance is this small a share of their mean square.
_SAME = 1e-4

COUNT, SIZE, BIAS, SQUARE = _SUMS = range(4)


class ErrorBand(NamedTuple):
    """(row, step) statistics of past errors."""

    centre: Array
    width: Array
    root_mean_square: Array
    only: Array
    """The error, where several have been seen and all were the same. Else NaN."""
    usual_width: float
    """On the whole backtest, over the pretrained band's."""

    def times(self, scale: Array) -> ErrorBand:
        centre, width, root_mean_square, only = (table * scale for table in self[:4])
        return ErrorBand(centre, width, root_mean_square, only, self.usual_width)


@dataclass
class PastErrors(Saved):
    TAG = "past errors"
    KEYS = ("sums", "growth", "over_unit")

    sums: Array
    """(series, step, 4) fading sums of 1, |error|, error and its square."""
    growth: Array
    """(step,) usual sizes, relative to each other."""
    over_unit: float = 1.0
    """The usual size over the width of the pretrained band, for series with few errors."""

    @classmethod
    def of(cls, backtest: ScaledForecasts, errors: Array, rows: Array) -> tuple[PastErrors, Array]:
        """From a backtest's (row, step) errors. Also the `sums` as they stood at the origins of `rows`."""
        series, horizon = backtest.series, backtest.horizon
        past = cls(
            np.zeros((series.max() + 1, horizon, len(_SUMS))), _growth(series[rows], errors[rows])
        )
        # Windows are taken in turn, all series at once.
        windows = np.arange(len(series)) - np.searchsorted(series, series)
        due = windows[:, None] + _waits(backtest)
        arriving, asked = dict(split_by(due.ravel())), dict(split_by(windows[rows]))
        before = np.empty((len(rows), horizon, len(_SUMS)))
        for window in sorted(arriving.keys() | asked.keys()):
            if window in arriving:
                row, step = np.divmod(arriving[window], horizon)
                past.add(series[row], step, errors[row, step])
            if window in asked:
                before[asked[window]] = past.sums[series[rows[asked[window]]]]
        return past, before

    def add(self, series: Array, step: Array, errors: Array) -> None:
        """At most one error for each series and step. NaN changes nothing."""
        known = ~np.isnan(errors)
        series, step, errors = series[known], step[known], errors[known]
        self.sums = grown(self.sums, int(series.max(initial=0)) + 1)
        sums, cells = self.sums.reshape(-1, len(_SUMS)), series * len(self.growth) + step
        old = sums.take(cells, axis=0)
        can_judge = (old[:, COUNT] > _FEWEST_TO_JUDGE) & (old[:, SIZE] > 0)
        limit = np.where(can_judge, _LARGEST * ratio(old[:, SIZE], old[:, COUNT]), np.inf)
        errors = np.minimum(np.maximum(errors, -limit), limit)
        new = np.column_stack([np.ones(len(errors)), np.abs(errors), errors, errors**2])
        sums[cells] = (1 - 1 / _MEMORY) * old + new

    def of_series(self, series: Array) -> Array:
        return take_or(self.sums, series, 0)

    def band(self, sums: Array, unit: Array, maturity: Array) -> ErrorBand:
        """From `sums` and the rows' (row, 1) units, which for young series are sizes of errors already."""
        expected = self.over_unit**maturity * unit
        counts, sizes, biases = (
            sums[..., COUNT],
            sums[..., SIZE] / self.growth,
            sums[..., BIAS] / self.growth,
        )
        count = counts.mean(axis=1, keepdims=True) + _FROM_PANEL
        size = (sizes.mean(axis=1, keepdims=True) + _FROM_PANEL * expected) / count
        bias = biases.mean(axis=1, keepdims=True) / count
        share = self.growth / (counts + _FROM_SERIES)
        width = (sizes + _FROM_SERIES * size) * share / _MEAN_OVER_WIDTH
        mean, square = (sums[..., kind] / counts.clip(1) for kind in (BIAS, SQUARE))
        only = np.where((counts > 1.5) & (mean**2 >= (1 - _SAME) * square), mean, np.nan)
        centre = (biases + _FROM_SERIES * bias) * share
        return ErrorBand(centre, width, np.sqrt(square), only, self.over_unit / _MEAN_OVER_WIDTH)


def _waits(backtest: ScaledForecasts) -> Array:
    """For each (row, step) error, how many windows later its series first knows it.

    The waits never shorten, so no two errors of one series and step arrive together.
    """
    series, steps = backtest.series, np.arange(1, backtest.horizon + 1)
    since = backtest.origin - backtest.origin[np.searchsorted(series, series)]
    keys = series * (since.max() + len(steps) + 1) + since
    waits = np.searchsorted(keys, keys[:, None] + steps) - np.arange(len(keys))[:, None]
    apart = (series * len(steps))[:, None]
    return np.maximum.accumulate(waits + apart) - apart


def _growth(series: Array, errors: Array) -> Array:
    """A power of the step through the errors' sizes, which is steadier than a value for each step."""
    known, steps = ~np.isnan(errors), np.log(np.arange(1, errors.shape[1] + 1))
    sizes = np.abs(np.nan_to_num(errors))
    typical = ratio(np.bincount(series, sizes.sum(axis=1)), np.bincount(series, known.sum(axis=1)))
    relative = np.nan_to_num(ratio(sizes, typical[series, None])).clip(max=_LARGEST)
    means = ratio(relative.sum(axis=0), known.sum(axis=0))
    seen = means > 0
    slope = np.polyfit(steps[seen], np.log(means[seen]), 1)[0] if seen.sum() > 1 else 0
    growth = np.exp(np.clip(slope, 0, 1.5) * steps)
    return growth / growth.mean()
