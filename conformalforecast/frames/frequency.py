"""Choosing the regular grid, from `freq` or from the times themselves."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.checks import check_count
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.columns import compact
from conformalforecast.frames.grid import OFF_GRID, Grid
from conformalforecast.frames.offsets import as_text, months_in, pandas_offset, working_days
from conformalforecast.frames.time import (
    DAY,
    HOUR,
    NUMBERS,
    Times,
    kind_of,
    microseconds,
    time_text,
)

# The grid is inferred from 100 series and this many more rows. Every row is then checked against it.
_SAMPLE = 10_000
# A spacing that is this much rarer than the commonest one is a gap or a mistake, and has no say.
_RARE = 5
# Spacings with no larger common divisor than this share of them are jitter, and not a fine grid.
_JITTER = 1 / 7
_MOST_PAIRS = 0.8
# Calendars whose dates are neither evenly spaced nor on one day of the month.
_UNEVEN = ("BMS", "BME", "SMS", "SME")


@dataclass(frozen=True)
class Spacing:
    """Distinct times, and the positions of pairs of them that follow each other in a series."""

    times: Any
    earlier: Array
    later: Array
    name: str

    @classmethod
    def of(cls, series: Array, times: Times) -> Spacing:
        sample, order = sample_of(series), times.distinct.argsort()
        keys = np.unique(series[sample] * len(order) + order.argsort()[times.codes[sample]])
        owners, ranks = np.divmod(keys, len(order))
        codes, paired = order[ranks], np.diff(owners) == 0
        return cls(times.distinct, codes[:-1][paired], codes[1:][paired], times.name)

    def in_slots(self, grid: Grid) -> Array:
        slots, _ = grid.locate(self.times, self.name)
        return slots[self.later] - slots[self.earlier]

    def share_on(self, grid: Grid) -> float:
        """The share of the pairs that lie on different slots of the grid, at one phase."""
        slots, phases = grid.locate(self.times, self.name)
        is_on = (phases[self.later] == phases[self.earlier]) & (phases[self.later] != OFF_GRID)
        return float(np.mean(is_on & (slots[self.later] > slots[self.earlier])))

    def spaced(self, grid: Grid) -> Grid:
        """With the step that the common spacings share."""
        units = self.in_slots(grid)
        spacings, counts = np.unique(units[units > 0], return_counts=True)
        if not len(spacings):
            return grid
        common = spacings[_RARE * counts >= counts.max()]
        step = np.gcd.reduce(common)
        is_jitter = step < _JITTER * common[0] and len(common) > 1
        return replace(grid, step=grid.step * int(spacings[counts.argmax()] if is_jitter else step))


def sample_of(series: Array) -> Array:
    """The rows of whole series, so that shuffled rows still meet their neighbours."""
    return np.flatnonzero(series <= series.max() * _SAMPLE // len(series) + 100)


def grid_of_series(freq: Any, spacing: Spacing) -> Grid:
    """The grid of a frame with one row for each series and date."""
    if freq is None:
        return _inferred(spacing)
    grid = _declared(freq, spacing)
    given = spacing.in_slots(grid)
    if len(given) and given.min() > 1 and (given > spacing.in_slots(_inferred(spacing))).all():
        raise InvalidInput(
            f"freq={freq!r} is finer than the dates, which are {given.min()} or more such periods "
            f"apart, starting with {time_text(spacing.times.min())}. Correct `freq` or leave it out."
        )
    return grid


def grid_of_windows(
    freq: Any, series: Array, times: Times, cutoffs: Times, history: Spacing | None
) -> Grid:
    """The grid of a frame whose rows each have a date and a cutoff."""
    spacing, sample = Spacing.of(series, times), sample_of(series)
    windows = series[sample] * len(cutoffs.distinct) + cutoffs.codes[sample]
    within = Spacing.of(compact(windows)[0], replace(times, codes=times.codes[sample]))
    if len(within.later):
        # Jitter makes one date look like several close ones, but not within a window.
        is_uneven = freq is None and within.share_on(_inferred(within)) < _MOST_PAIRS
        return grid_of_series(freq, within if is_uneven else spacing)
    # With one row a window, the dates show how often forecasts were made and no more.
    if freq is not None:
        return _declared(freq, spacing)
    if history is not None and len(history.later):
        return _inferred(history)
    zone = getattr(times.distinct, "tz", None)
    both = times.distinct.append(cutoffs.distinct.tz_convert(zone) if zone else cutoffs.distinct)
    ahead = Spacing(
        both, cutoffs.codes[sample] + len(times.distinct), times.codes[sample], times.name
    )
    by_dates, by_lead = _inferred(spacing), _inferred(ahead)
    if not len(spacing.later):
        return by_lead
    is_one_step = (ahead.in_slots(by_lead) == 1).all() and spacing.share_on(by_lead) == 1
    return by_lead if is_one_step and _is_own_frequency(by_lead, by_dates) else by_dates


def on_the_wall_clock(grid: Grid, times: Any) -> Grid | None:
    """A grid of zoned hours or minutes as a wall clock shows them, unless that repeats a time."""
    if not grid.zoned or grid.unit != "microsecond" or grid.step >= DAY:
        return None
    if not times.tz_localize(None).is_unique:
        return None
    return replace(grid, unit="clock", zone=_zone_name(times))


def _is_own_frequency(lead: Grid, dates: Grid) -> bool:
    """Whether the way from a cutoff to its date is a frequency, and not the rest of a period."""
    if lead.slot_length is None or dates.slot_length is None or lead.unit == "month":
        return True
    is_days = lead.slot_length % DAY == 0 and dates.unit != "month"
    return is_days or lead.slot_length <= HOUR < dates.slot_length


def _declared(freq: Any, spacing: Spacing) -> Grid:
    if isinstance(freq, Integral):
        return Grid("integer", check_count(freq, "freq"))
    if kind_of(spacing.times) == NUMBERS:
        raise InvalidInput(
            f"Column {spacing.name!r} holds whole numbers, so freq must be one; got {freq!r}."
        )
    return _from_offset(pandas_offset(freq), spacing)


def _from_offset(offset: Any, spacing: Spacing) -> Grid:
    from pandas.tseries import offsets

    times, days = spacing.times, _local_days(spacing.times)
    if isinstance(offset, (offsets.Day, offsets.Week)):
        step = offset.n * (7 if isinstance(offset, offsets.Week) else 1)
        if days.zoned and _are_days(days, spacing):
            return replace(days, step=step)
        return Grid("microsecond", step * DAY, days.zoned)
    if isinstance(offset, offsets.Tick):
        step = check_count(offset.nanos // 1000, "freq in microseconds")
        return _through_clock_changes(Grid("microsecond", step, days.zoned), spacing)
    if months := months_in(offset):
        return replace(_months(times), step=months)
    if isinstance(offset, offsets.BusinessDay):
        weekmask, holidays = working_days(offset)
        return replace(days, unit="weekday", step=offset.n, weekmask=weekmask, holidays=holidays)
    # The middle time, since the first or the last may be a mistyped one.
    anchor = int(np.sort(microseconds(times.tz_localize(None)))[len(times) // 2])
    alias, zone = as_text(offset), _zone_name(times)
    return Grid("calendar", offset.n, days.zoned, alias=alias, anchor=anchor, zone=zone)


def _inferred(spacing: Spacing) -> Grid:
    import pandas as pd

    times = spacing.times
    if kind_of(times) == NUMBERS:
        return spacing.spaced(Grid("integer"))
    days = _local_days(times)
    plain = Grid("microsecond", zoned=days.zoned)
    if not len(spacing.later):
        return plain
    plain, months = spacing.spaced(plain), _months(times)
    is_daily = _are_days(days, spacing)
    if spacing.share_on(months) == 1:
        return spacing.spaced(months)
    if is_daily and len(times) > 2 and spacing.in_slots(days).min() >= 7:
        is_even = np.ptp(spacing.in_slots(days)) == 0
        names = [] if is_even else [*_UNEVEN, pd.infer_freq(times.unique().sort_values())]
        for offset in map(pandas_offset, filter(None, names)):
            if all(map(offset.is_on_offset, times)):
                return spacing.spaced(_from_offset(offset.base, spacing))
    if spacing.share_on(months) >= _MOST_PAIRS:
        return spacing.spaced(months)
    return (
        spacing.spaced(days) if days.zoned and is_daily else _through_clock_changes(plain, spacing)
    )


def _through_clock_changes(grid: Grid, spacing: Spacing) -> Grid:
    """Times every six hours, say, may follow the wall clock and not the hours that pass."""
    local = on_the_wall_clock(grid, spacing.times)
    if local is None or not len(spacing.later) or HOUR % grid.step == 0:
        return grid
    by_clock, by_hours = spacing.share_on(local), spacing.share_on(grid)
    if by_clock != by_hours:
        return local if by_clock > by_hours else grid
    # No clock change has shown which, so both are taken.
    first = spacing.times[:1]
    anchor = int(microseconds(first.tz_localize(None))[0])
    return replace(grid, zone=local.zone, anchor=anchor, shift=anchor - int(microseconds(first)[0]))


def _local_days(times: Any) -> Grid:
    first = times[[times.argmin()]]
    shift = microseconds(first.tz_localize(None).normalize())[0] - microseconds(first)[0]
    return Grid("day", zoned=times.tz is not None, shift=int(shift))


def _months(times: Any) -> Grid:
    return replace(_local_days(times), unit="month", month_end=bool(times.is_month_end.all()))


def _are_days(days: Grid, spacing: Spacing) -> bool:
    """Whether every time is at one time of day, and has a day to itself."""
    counts, phases = days.count(spacing.times, spacing.name)
    return bool((phases != OFF_GRID).all()) and len(np.unique(counts)) == spacing.times.nunique()


def _zone_name(times: Any) -> str:
    return getattr(times.tz, "key", None) or getattr(times.tz, "zone", None) or ""
