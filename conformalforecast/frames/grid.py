"""The time grid: times as whole-number dates, one apart."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.records import Saved
from conformalforecast.frames.times import check_kind

HOUR = 3_600_000_000
DAY = 24 * HOUR
OFF_GRID = -1

Unit = Literal["integer", "microsecond", "day", "weekday", "month", "calendar"]


@dataclass(frozen=True)
class Grid(Saved):
    """A frequency, as a number of units.

    "day" is for zoned times, whose days last 23 to 25 hours. "calendar" counts the periods of
    any other pandas frequency, named by `alias`.
    """

    unit: Unit
    step: int = 1
    zoned: bool = False
    shift: int = 0
    """Microseconds that move a UTC time on the grid to the start of its local day."""
    month_end: bool = False
    weekmask: str = "1111100"
    holidays: tuple[str, ...] = ()
    alias: str = ""
    anchor: int = 0
    """A local time, in microseconds, from which "calendar" periods are counted."""

    def locate(self, index: Any, name: str) -> tuple[Array, Array]:
        """The date of each time, and its phase: what all times of one series have in common."""
        counts, phases = self.count(index, name)
        dates, remainder = np.divmod(counts, self.step)
        return dates, np.where(phases == OFF_GRID, OFF_GRID, phases * self.step + remainder)

    def count(self, index: Any, name: str) -> tuple[Array, Array]:
        """Whole units since a fixed start, and each time's place within its unit."""
        check_kind(index, name, 0 if self.unit == "integer" else 1 + self.zoned)
        zeros = np.zeros(len(index), dtype=np.int64)
        if self.unit == "integer":
            return index.to_numpy(), zeros
        if self.unit == "calendar":
            return self._count_periods(index.tz_localize(None))
        micros = microseconds(index)
        if self.unit == "microsecond":
            return micros, zeros
        # Rounding absorbs a clock change, whatever zone the times are shown in.
        days = (micros + self.shift + DAY // 2) // DAY
        if self.unit == "day":
            return days, np.where(np.abs(micros + self.shift - days * DAY) <= HOUR, 0, OFF_GRID)
        dates = days.astype("M8[D]")
        if self.unit == "weekday":
            counts = np.busday_count(np.datetime64(0, "D"), dates, busdaycal=self._weekdays())
            return counts, np.where(np.is_busday(dates, busdaycal=self._weekdays()), 0, OFF_GRID)
        months = dates.astype("M8[M]")
        return months.astype(np.int64), (dates - months).astype(np.int64).clip(max=27)

    def after(self, index: Any, steps: Array) -> Any:
        """Each time moved on by its number of steps."""
        import pandas as pd

        units = steps * self.step
        if self.unit == "integer":
            return index + units
        if self.unit == "microsecond":
            return index + units.astype("m8[us]")
        local = index.tz_localize(None).to_numpy()
        if self.unit == "calendar":
            offset, moved = pd.tseries.frequencies.to_offset(self.alias), local.copy()
            for count in np.unique(units[units != 0]).tolist():
                moved[units == count] = pd.DatetimeIndex(local[units == count]) + count * offset
        else:
            days = local.astype("M8[D]")
            moved = self._days_after(days, units) + (local - days)
        summer = np.ones(len(index), dtype=bool)
        return pd.DatetimeIndex(moved).tz_localize(index.tz, summer, nonexistent="shift_forward")

    def _days_after(self, days: Array, units: Array) -> Array:
        if self.unit == "day":
            return days + units.astype("m8[D]")
        if self.unit == "weekday":
            return np.busday_offset(days, units, busdaycal=self._weekdays())
        months = days.astype("M8[M]")
        later = months + units.astype("m8[M]")
        month_end = (later + np.timedelta64(1, "M")) - np.timedelta64(1, "D")
        same_day = later + (days - months)
        return month_end if self.month_end else np.minimum(same_day, month_end)

    def _weekdays(self) -> np.busdaycalendar:
        return np.busdaycalendar(self.weekmask, np.array(self.holidays, dtype="M8[D]"))

    def _count_periods(self, local: Any) -> tuple[Array, Array]:
        import pandas as pd

        anchor = pd.Timestamp(self.anchor, unit="us")
        periods = pd.date_range(min(local.min(), anchor), max(local.max(), anchor), freq=self.alias)
        position = periods.get_indexer(local)
        return position - periods.searchsorted(anchor), np.where(position < 0, OFF_GRID, 0)

    def season_length(self) -> int:
        """The usual cycle at this frequency: a day of hours, a week of days, a year of months."""
        if self.unit == "month":
            return max(12 // self.step, 1)
        if self.unit == "weekday":
            return self.weekmask.count("1")
        period = {"microsecond": 1, "day": DAY}.get(self.unit, 0) * self.step
        cycles = (HOUR, DAY, 7 * DAY, 364 * DAY)
        fitting = [c // period for c in cycles if period and c % period == 0 and c > period]
        # Hours make a cycle only for data so fine that a day would be unwieldy.
        return fitting[1 if 0 < period < HOUR and DAY // period <= 288 else 0] if fitting else 1


def microseconds(index: Any) -> Array:
    return index.as_unit("us").asi8
