"""Choosing the time grid, from `freq` or from the times themselves."""

import re
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.checks import check_count
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.time import (
    DAY,
    NUMBERS,
    OFF_GRID,
    Grid,
    Times,
    check_kind,
    kind_of,
    microseconds,
)

# The grid is inferred from this many rows. Every row is then checked against it.
_SAMPLE = 200_000
_MONTHS = {"MS": 1, "ME": 1, "QS": 3, "QE": 3, "YS": 12, "YE": 12}
_POLARS_UNITS = {"s": "s", "m": "min", "d": "D", "w": "W", "mo": "MS", "q": "QS", "y": "YS"}


def grid_of_series(freq: Any, series: Array, times: Times) -> Grid:
    """The grid of a frame with one row for each series and date."""
    # Whole series, so that shuffled rows still meet their neighbours.
    sample = np.flatnonzero(series <= series.max() * _SAMPLE // len(series) + 100)
    rank = times.distinct.argsort().argsort()
    sample = sample[np.lexsort((rank[times.codes[sample]], series[sample]))]
    codes = times.codes[sample]
    paired = (np.diff(series[sample]) == 0) & (np.diff(codes) != 0)
    return _choose(freq, times.distinct, codes[:-1][paired], codes[1:][paired], times.name)


def grid_of_windows(freq: Any, times: Times, cutoffs: Times) -> Grid:
    """The grid of a frame whose rows each have a date and a cutoff."""
    check_kind(cutoffs.distinct, cutoffs.name, kind_of(times.distinct))
    zone = getattr(times.distinct, "tz", None)
    both = times.distinct.append(cutoffs.distinct.tz_convert(zone) if zone else cutoffs.distinct)
    earlier, later = cutoffs.codes[:_SAMPLE] + len(times.distinct), times.codes[:_SAMPLE]
    grid = _choose(freq, both, earlier, later, times.name)
    if freq is None or grid.unit in ("weekday", "calendar"):
        return grid

    def steps(candidate: Grid) -> Array:
        dates, _ = candidate.locate(both, times.name)
        return dates[later] - dates[earlier]

    seen = _choose(None, both, earlier, later, times.name)
    if seen.unit != "weekday" and steps(seen).max() > 1 and (steps(grid) > steps(seen)).all():
        raise InvalidInput(
            f"freq={freq!r} is finer than the dates, which are {steps(grid).min()} or more such "
            f"periods apart, starting with {times.text(0)}. Correct `freq` or leave it out."
        )
    return grid


def _choose(freq: Any, times: Any, earlier: Array, later: Array, name: str) -> Grid:
    """The grid of distinct `times`, whose positions `earlier` and `later` pair up in a series."""
    if freq is None:
        return _inferred(times, earlier, later, name)
    if isinstance(freq, Integral):
        return Grid("integer", check_count(freq, "freq"))
    if kind_of(times) == NUMBERS:
        raise InvalidInput(
            f"Column {name!r} holds whole numbers, so freq must be one; got {freq!r}."
        )
    return _from_offset(pandas_offset(freq), times, name)


def pandas_offset(freq: Any) -> Any:
    """A pandas or polars frequency as a pandas offset."""
    import pandas as pd

    if isinstance(freq, str) and (match := re.fullmatch(r"(\d+)(s|m|d|w|mo|q|y)", freq)):
        freq = match[1] + _POLARS_UNITS[match[2]]
    try:
        offset = pd.tseries.frequencies.to_offset(freq)
    except (TypeError, ValueError):
        offset = None
    if offset is None or offset.n < 1:
        raise InvalidInput(f"freq must be a frequency such as 'D', 'MS' or '1mo'; got {freq!r}.")
    return offset


def _local_days(times: Any) -> Grid:
    first = times[[times.argmin()]]
    shift = microseconds(first.tz_localize(None).normalize())[0] - microseconds(first)[0]
    return Grid("day", zoned=times.tz is not None, shift=int(shift))


def _months(times: Any, step: int = 1) -> Grid:
    month_end = bool(times.is_month_end.all())
    return replace(_local_days(times), unit="month", step=step, month_end=month_end)


def _fits(grid: Grid, times: Any, name: str) -> bool:
    """Whether every time is on the grid and has a unit to itself."""
    counts, phases = grid.count(times, name)
    return bool((phases != OFF_GRID).all()) and len(np.unique(counts)) == len(times.unique())


def _from_offset(offset: Any, times: Any, name: str) -> Grid:
    from pandas.tseries import offsets

    days = _local_days(times)
    if isinstance(offset, (offsets.Day, offsets.Week)):
        step = offset.n * (7 if isinstance(offset, offsets.Week) else 1)
        if days.zoned and _fits(days, times, name):
            return replace(days, step=step)
        return Grid("microsecond", step * DAY, days.zoned)
    if isinstance(offset, offsets.Tick):
        return Grid(
            "microsecond", check_count(offset.nanos // 1000, "freq in microseconds"), days.zoned
        )
    if months := _MONTHS.get(offset.rule_code.split("-")[0]):
        return _months(times, months * offset.n)
    if isinstance(offset, offsets.BusinessDay):
        calendar = offset.calendar or np.busdaycalendar()
        weekmask = "".join(str(int(works)) for works in calendar.weekmask)
        holidays = tuple(map(str, calendar.holidays))
        return replace(days, unit="weekday", step=offset.n, weekmask=weekmask, holidays=holidays)
    if pandas_offset(offset.freqstr) != offset:
        raise InvalidInput(f"freq {offset!r} has no name to save it by. Number the dates instead.")
    anchor = int(microseconds(times.tz_localize(None)).min())
    return Grid("calendar", offset.n, days.zoned, alias=offset.rule_code, anchor=anchor)


def _inferred(times: Any, earlier: Array, later: Array, name: str) -> Grid:
    import pandas as pd

    def spaced(grid: Grid) -> Grid:
        counts, _ = grid.count(times, name)
        return replace(grid, step=max(int(np.gcd.reduce(counts[later] - counts[earlier])), 1))

    if kind_of(times) == NUMBERS:
        return spaced(Grid("integer"))
    days = _local_days(times)
    if not len(later):
        return Grid("microsecond", zoned=days.zoned)
    months, day_of_month = _months(times).count(times, name)
    if ((day_of_month[later] == day_of_month[earlier]) & (months[later] > months[earlier])).all():
        return spaced(_months(times))
    if _fits(days, times, name):
        weekdays = replace(days, unit="weekday")
        if spaced(days).step == 1 and _fits(weekdays, times, name):
            distinct = times.unique().sort_values()
            alias = pd.infer_freq(distinct) if len(distinct) > 2 else None
            if alias is not None and pandas_offset(alias).rule_code != "D":
                return _from_offset(pandas_offset(alias), times, name)
            if (times.day_of_week[later] < times.day_of_week[earlier]).any():
                return weekdays
        if days.zoned:
            return spaced(days)
    return spaced(Grid("microsecond", zoned=days.zoned))
