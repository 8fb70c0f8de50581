"""Ragged histories with their covariates, for forecasters that take many at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conformalforecast.adapters.origins import Origins
from conformalforecast.core.arrays import Array, ranges, split_by
from conformalforecast.frames.columns import Column, factorize, numbers

# Batches are built one at a time, and each holds no more values than this, even when padded.
_MOST_VALUES = 4_000_000


@dataclass(frozen=True)
class Batch:
    """Histories of any lengths, one for each forecast. `ForecasterAdapter.predict_batch` takes it.

    Args:
        histories: Each is oldest first, with NaN for a missing value.
        past_covariates: By name, an array beside each history. Future covariates are among them.
        future_covariates: By name, the (row, step) values over the horizon. In both, a column of
            a numeric type gives floats, with NaN where they are unknown. Any other (text,
            categories, booleans) gives objects, with None.
        ids: The series of each row, or None where the histories came as an array.
        cutoffs: Likewise the time of each history's last value, as a pandas Index.

    Examples:
        >>> Batch([np.array([1.0]), np.array([2.0, 3.0])]).padded().tolist()
        [[nan, 1.0], [2.0, 3.0]]
    """

    histories: Sequence[Array]
    past_covariates: Mapping[str, Sequence[Array]] = field(default_factory=dict)
    future_covariates: Mapping[str, Array] = field(default_factory=dict)
    ids: Array | None = None
    cutoffs: Any = None

    def __len__(self) -> int:
        return len(self.histories)

    def padded(self) -> Array:
        """The histories as one array.

        Returns:
            (row, time) values, with NaN to the left of the shorter histories.

        Examples:
            >>> Batch([np.ones(2), np.ones(5)]).padded().shape
            (2, 5)
        """
        lengths = np.array([len(history) for history in self.histories])
        matrix = np.full((len(self), lengths.max()), np.nan)
        matrix[np.arange(lengths.max(), 0, -1) <= lengths[:, None]] = np.concatenate(self.histories)
        return matrix


@dataclass(frozen=True)
class Batcher:
    """Cuts histories into the batches that one forecaster takes."""

    past_columns: Sequence[str]
    future_columns: Sequence[str]
    context_length: int | None
    max_rows: int | None
    mixes_cutoffs: bool

    def of_matrix(self, matrix: Array) -> Iterator[tuple[Array, Batch]]:
        """The reverse of `Batch.padded`: each batch, with its rows of the matrix."""
        lengths = self._within_context(matrix.shape[1] - (~np.isnan(matrix)).argmax(axis=1))
        for rows in self._cut(np.arange(len(matrix)), lengths):
            yield rows, Batch([matrix[row, -lengths[row] :].astype(float) for row in rows])

    def of_origins(self, origins: Origins) -> Iterator[tuple[Array, Batch]]:
        """Each batch, with its positions among the origins."""
        panel = origins.panel.with_missing_values()
        seen = panel.rows_until(origins.series, origins.dates)
        stops, lengths = panel.by_row.offsets[origins.series] + seen, self._within_context(seen)
        has_row = origins.panel.has_row[panel.has_row]
        frame = origins.panel.frame
        columns = {name: _spread(frame[name], frame[name], has_row) for name in self.past_columns}
        for rows in self._groups(origins, lengths):
            cells, ends = ranges(stops[rows] - lengths[rows], lengths[rows]), lengths[rows].cumsum()
            part = origins.take(rows)
            histories = np.split(panel.by_row.values[cells], ends[:-1])
            past = {name: np.split(values[cells], ends[:-1]) for name, values in columns.items()}
            ids = panel.schema.ids[part.series]
            yield rows, Batch(histories, past, self._future(part), ids, part.times)

    def _within_context(self, lengths: Array) -> Array:
        return lengths if self.context_length is None else np.minimum(lengths, self.context_length)

    def _groups(self, origins: Origins, lengths: Array) -> Iterator[Array]:
        keys = np.zeros_like(lengths) if self.mixes_cutoffs else origins.times.factorize()[0]
        sizes = (lengths + origins.horizon) * (1 + len(self.past_columns))
        is_backtest = origins.given_future is None
        for _, rows in split_by(keys):
            # Like lengths need little padding. A forecast keeps its order, as a user's own call would.
            order = rows[np.argsort(lengths[rows], kind="stable")] if is_backtest else rows
            yield from map(np.sort, self._cut(order, sizes))

    def _cut(self, rows: Array, sizes: Array) -> Iterator[Array]:
        """Runs of these rows, each as long as the limits allow."""
        while len(rows):
            candidates = rows[: _MOST_VALUES // sizes[rows[0]]][: self.max_rows]
            padded = np.maximum.accumulate(sizes[candidates]) * np.arange(1, len(candidates) + 1)
            count = max(np.count_nonzero(padded <= _MOST_VALUES), 1)
            yield rows[:count]
            rows = rows[count:]

    def _future(self, origins: Origins) -> dict[str, Array]:
        if not self.future_columns:
            return {}
        frame, panel = origins.future(self.future_columns), origins.panel
        has_row = np.ones(len(frame), dtype=bool)
        if origins.given_future is None:
            series = np.repeat(origins.series, origins.horizon)
            dates = ranges(origins.dates + 1, np.full(len(origins), origins.horizon))
            has_row = panel.rows_until(series, dates) > panel.rows_until(series, dates - 1)
        frame = frame[np.flatnonzero(has_row)]
        return {
            name: _spread(frame[name], panel.frame[name], has_row).reshape(len(origins), -1)
            for name in self.future_columns
        }


def _spread(column: Column, past: Column, has_row: Array) -> Array:
    """A column as numbers or labels, whichever its past holds, and blank at dates with no row."""
    if past.dtype.is_numeric():
        values = np.full(len(has_row), np.nan)
        values[has_row] = numbers(column)
        return values
    codes, labels = factorize(column)
    values = np.full(len(has_row), None, dtype=object)
    values[has_row] = np.array([*labels, None], dtype=object)[codes]  # A null has the code -1.
    return values
