"""The ways to slice a report."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput
from conformalforecast.diagnostics.intervals import Intervals, no_intervals
from conformalforecast.frames.columns import compact, factorize
from conformalforecast.frames.time import NUMBERS, kind_of

MOST_BINS = 1000
_CALENDAR = ("hour", "weekday", "month")


@dataclass(frozen=True)
class Groups:
    """A code for each scored entry, and each group's key columns."""

    codes: Array
    count: int
    labels: dict[str, Any]

    def total(self, values: Array) -> Array:
        if self.count == 1:
            return values.sum(dtype=float, keepdims=True)
        return np.bincount(self.codes, values, self.count)

    def split(self, series: Array) -> tuple[Array, Array, Array]:
        """A code for each entry's pair of group and series, and each pair's group and series."""
        span = int(series.max()) + 1
        codes, pairs = compact(self.codes * span + series if self.count > 1 else series)
        return codes, pairs // span, pairs % span

    def labels_beside(self, figures: Collection[str]) -> dict[str, Any]:
        """A user's column may share its name with one of the figures."""
        return {f"{name}_group" if name in figures else name: v for name, v in self.labels.items()}


def group_by(intervals: Intervals, by: str | Sequence[str] | None, bins: int) -> Groups:
    names = [] if by is None else [by] if isinstance(by, str) else list(by)
    entries = np.arange(len(intervals))[intervals.scored]
    codes, count, labellers = np.zeros(len(entries), dtype=np.int64), 1, {}
    for name in names:
        column, keys, labellers[column] = _key(intervals, name, bins)
        part, distinct = compact(keys[intervals.scored])
        codes, distinct = compact(codes * len(distinct) + part) if count > 1 else (part, distinct)
        count = len(distinct)
    example = np.empty(count, dtype=np.int64)
    example[codes] = entries
    return Groups(codes, count, {column: label(example) for column, label in labellers.items()})


def _key(intervals: Intervals, name: str, bins: int) -> tuple[str, Array, Any]:
    """A column name, an integer for each entry, and a function from entries to their labels."""
    names, ids = intervals.schema.names, intervals.schema.ids
    if name in ("series", names.id):
        return names.id, intervals.series, lambda entries: ids[intervals.series[entries]]
    if name == "step":
        return name, intervals.step, intervals.step.take
    if name in ("cutoff", names.cutoff):
        return (
            names.cutoff,
            intervals.origin,
            lambda entries: intervals.times(entries, origins=True),
        )
    if name in ("date", names.time):
        return names.time, intervals.date, intervals.times
    if intervals.rows and name in intervals.rows.frame.columns:
        codes, distinct = factorize(intervals.rows.frame[name])
        rank = np.append(distinct.argsort().argsort(), len(distinct))[codes]
        labels = distinct.insert(len(distinct), None) if codes.min() < 0 else distinct
        return name, rank, lambda entries: labels[codes[entries]]
    if name in _CALENDAR:
        field = _calendar_field(intervals, name)
        return name, field, field.take
    if name == "width" and not intervals.levels:
        raise no_intervals(intervals.model)
    if name in ("width", "forecast"):
        with np.errstate(invalid="ignore"):
            values = (
                intervals.point if name == "forecast" else intervals.upper[0] - intervals.lower[0]
            )
        return f"{name}_bin", *_binned(values, intervals.scored, bins)
    raise InvalidInput(
        "by must be 'step', 'series', 'cutoff', 'date', 'hour', 'weekday', 'month', 'width', "
        f"'forecast' or a column; got {name!r}."
    )


def _calendar_field(intervals: Intervals, name: str) -> Array:
    """Of each entry's date, on the clock of its time zone."""
    rows = intervals.rows
    if rows is None or kind_of(rows.times.distinct) == NUMBERS:
        raise InvalidInput(
            f"by={name!r} needs calendar dates, but these are whole numbers. Evaluate a frame whose "
            f"{intervals.schema.names.time!r} holds datetimes, or that has a column {name!r}."
        )
    return np.asarray(getattr(rows.times.distinct, name), dtype=np.int64)[rows.times.codes]


def _binned(values: Array, scored: Array | slice, bins: int) -> tuple[Array, Any]:
    """Bins with about equally many entries each."""
    sample = np.sort(np.nan_to_num(values[scored], nan=np.inf, posinf=np.inf, neginf=-np.inf))
    lows = np.unique(sample[np.arange(bins) * len(sample) // bins])
    highs = sample[np.append(np.searchsorted(sample, lows[1:]), len(sample)) - 1]
    labels = np.array([f"{low:.4g} to {high:.4g}" for low, high in zip(lows, highs, strict=True)])
    codes = np.searchsorted(lows[1:], values, side="right")
    return codes, lambda entries: labels[codes[entries]]
