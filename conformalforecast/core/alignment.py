"""Giving dates to histories that arrive as bare arrays, by matching them to known values."""

from collections.abc import Sequence

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.history import NEVER, NO_HISTORY, History

_PROBES = 24
_EDITS = 2


def locate(known: History, matrix: Array) -> Array:
    """The date of the last column of each (series, time) row. NaN pads short rows on the left.

    A row that matches nothing is taken to reach the end of what is known, or further.
    """
    last = _match(known, matrix)
    return np.where(last == NEVER, np.maximum(_end_of_prefix(known, matrix), known.last), last)


def locate_windows(
    known: History, histories: Sequence[Array], truths: Array
) -> tuple[Array, History]:
    """The (series, window) origins of successive windows, and all that they reveal."""
    known, revealed = known.padded(len(truths)), NO_HISTORY
    origins = np.empty(truths.shape[:2], dtype=np.int64)
    for window, matrix in enumerate(histories):
        last = locate(known, matrix) if window == 0 else _match(known, matrix)
        # A later window that shares nothing with the earlier ones is new data, so it follows them.
        origins[:, window] = np.where(last == NEVER, known.last + _lengths(matrix), last)
        path = np.hstack([matrix, truths[:, window]])
        seen = History.from_matrix(path, origins[:, window] + truths.shape[2])
        known, revealed = known.merged(seen), revealed.merged(seen)
    return origins, revealed


def misplaced(known: History, matrix: Array) -> Array:
    """Which rows do not match their own series, but end on values that another series has."""
    span = min(_PROBES // 2, matrix.shape[1], len(known.values))
    weights = np.sqrt(np.arange(2, span + 2))
    tails, suspect = matrix[:, -span:], _match(known, matrix) == NEVER
    if suspect.any():
        seen = np.correlate(known.values, weights).astype(np.float32)
        suspect &= np.isin((tails @ weights).astype(np.float32), seen) & (np.ptp(tails, axis=1) > 0)
    return suspect


def _lengths(matrix: Array) -> Array:
    return matrix.shape[1] - np.isnan(matrix).argmin(axis=1)


def _end_of_prefix(known: History, matrix: Array) -> Array:
    return np.where(known.born == NEVER, 0, known.born) + _lengths(matrix) - 1


def _match(known: History, matrix: Array) -> Array:
    """Like `locate`, but `NEVER` where nothing matches."""
    series, width = np.arange(len(matrix)), matrix.shape[1]
    last = _end_of_prefix(known, matrix)
    stored = known.window(series, last - width + 1, width)
    agree, differ = (flags.sum(axis=1) for flags in _compare(stored, matrix))
    is_prefix = (differ == 0) | ((differ <= _EDITS) & (agree > 4 * differ))
    last[~is_prefix] = NEVER
    if not is_prefix.all():
        _search(known, matrix, last, width - _lengths(matrix), direction=1)
        _search(known, matrix, last, np.full(len(matrix), width - 1), direction=-1)
    return last


def _search(known: History, matrix: Array, last: Array, column: Array, direction: int) -> None:
    """Fill in `last` for sliding windows whose values from `column` on appear in `known`."""
    series, date = known.coordinates()
    unplaced = last[series] == NEVER
    series, date = series[unplaced], date[unplaced]
    agreed = np.zeros(len(series), dtype=np.int64)
    for probe in direction * np.arange(min(_PROBES, matrix.shape[1])):
        mine = matrix[series, (column[series] + probe) % matrix.shape[1]]
        agree, differ = _compare(known.window(series, date + probe, 1)[:, 0], mine)
        series, date, agreed = series[~differ], date[~differ], (agreed + agree)[~differ]
    convincing = agreed >= np.minimum(3, _lengths(matrix))[series]
    np.minimum.at(
        last, series[convincing], (date - column[series] + matrix.shape[1] - 1)[convincing]
    )


def _compare(left: Array, right: Array) -> tuple[Array, Array]:
    """Where two arrays agree, and where they differ, to float32's precision. NaN does neither."""
    gap = np.abs(left - right) - 1e-7 * np.abs(left)
    return gap <= 0, gap > 0
