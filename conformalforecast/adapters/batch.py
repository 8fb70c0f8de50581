"""Ragged histories with their covariates, for forecasters that take many at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conformalforecast.adapters.origins import Origins
from conformalforecast.core.arrays import Array, ranges, split_by
from conformalforecast.frames.columns import Column, is_numeric, numbers

# Batches are built one at a time, and each holds about this many values at most.
_MOST_VALUES = 4_000_000


@dataclass(frozen=True)
class Batch:
    """Histories of any lengths, one for each forecast. `ForecasterAdapter.predict_batch` takes it.

    Args:
        histories: Each is oldest first, with NaN for a missing value.
        past_covariates: By name, an array beside each history. Future covariates are among them.
        future_covariates: By name, the (row, step) values over the horizon. In both, numbers are
            floats with NaN where they are unknown, and labels are objects with None.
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


def batch_of(matrix: Array) -> Batch:
    """The reverse of `Batch.padded`."""
    starts = (~np.isnan(matrix)).argmax(axis=1)
    return Batch([row[start:].copy() for row, start in zip(matrix, starts, strict=True)])


@dataclass(frozen=True)
class Batcher:
    """Cuts the origins of a panel into batches."""

    origins: Origins
    past_columns: Sequence[str]
    future_columns: Sequence[str]
    context_length: int | None
    mixes_cutoffs: bool

    def __iter__(self) -> Iterator[tuple[Array, Batch]]:
        """Each batch, with its positions among the origins."""
        origins = self.origins
        panel = origins.panel.with_missing_values()
        seen = panel.rows_until(origins.series, origins.dates)
        stops, lengths = panel.by_row.offsets[origins.series] + seen, seen
        if self.context_length is not None:
            lengths = np.minimum(seen, self.context_length)
        has_row = origins.panel.has_row[panel.has_row]
        columns = {name: _spread(origins.panel.frame[name], has_row) for name in self.past_columns}
        for rows in self._groups(lengths):
            cells, ends = ranges(stops[rows] - lengths[rows], lengths[rows]), lengths[rows].cumsum()
            part = origins.take(rows)
            histories = np.split(panel.by_row.values[cells], ends[:-1])
            past = {name: np.split(values[cells], ends[:-1]) for name, values in columns.items()}
            ids = panel.schema.ids[part.series]
            yield rows, Batch(histories, past, self._future(part), ids, part.times)

    def _groups(self, lengths: Array) -> Iterator[Array]:
        """Histories of like lengths go together, so that a model pads little."""
        origins = self.origins
        keys = np.zeros_like(lengths) if self.mixes_cutoffs else origins.times.factorize()[0]
        sizes = (lengths + origins.horizon) * (1 + len(self.past_columns))
        for _, rows in split_by(keys):
            by_length = rows[np.argsort(lengths[rows], kind="stable")]
            for _, chosen in split_by(sizes[by_length].cumsum() // _MOST_VALUES):
                yield np.sort(by_length[chosen])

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
            name: _spread(frame[name], has_row).reshape(len(origins), -1)
            for name in self.future_columns
        }


def _spread(column: Column, has_row: Array) -> Array:
    """A column's values, with blanks at the dates that have no row."""
    if is_numeric(column):
        values = np.full(len(has_row), np.nan)
        values[has_row] = numbers(column)
        return values
    values = np.full(len(has_row), None, dtype=object)
    values[has_row] = np.where(column.is_null().to_numpy(), None, column.to_numpy())  # type: ignore[call-overload]
    return values
