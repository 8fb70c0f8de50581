"""Finding the season of a panel whose dates do not tell it."""

from __future__ import annotations

import numpy as np

from conformalforecast.core.arrays import ratio, sample_rows
from conformalforecast.core.history import History
from conformalforecast.methods.auto.network.statistics import changes, or_zero, quantiles

_MOST_SERIES = 200
_DATES = 1_000
_LONGEST = 288
_UNCUT = 0.95
_WEAKEST = 0.1
_STANDARD_ERRORS = 4


def find_season(history: History) -> int:
    """The shortest lag at which changes repeat about as well as at any, or 1 if they do at none."""
    series = sample_rows(np.flatnonzero(history.lengths > 8), _MOST_SERIES)
    if not len(series):
        return 1
    length = min(_DATES, history.lengths[series].max())
    moves = changes(history.window(series, history.last[series] - length + 1, length))
    moves = or_zero(moves - quantiles(moves)[:, 4:5])
    # Each series counts alike, and its largest moves are cut down to size.
    limit = np.quantile(np.abs(moves), _UNCUT, axis=1, keepdims=True)
    moves = or_zero(ratio(moves.clip(-limit, limit), limit))
    spectrum = np.abs(np.fft.rfft(moves, 2 * length)) ** 2
    products = np.fft.irfft(spectrum.sum(axis=0))[: min(length // 2, _LONGEST) + 2]
    correlation = products / max(products[0], 1)
    lags = np.arange(2, len(correlation) - 1)
    # A season is a peak after a trough. A smooth series' correlation only falls.
    height = np.minimum(
        correlation[lags], correlation[lags] - np.minimum.accumulate(correlation)[lags - 1]
    )
    is_peak = correlation[lags] >= np.maximum(correlation[lags - 1], correlation[lags + 1])
    bar = max(_WEAKEST, _STANDARD_ERRORS / np.sqrt(np.count_nonzero(moves) + 1), 0.7 * height.max())
    return int(next(iter(lags[is_peak & (height >= bar)]), 1))
