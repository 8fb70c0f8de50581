"""A frequency, as whole-number dates for the user's times."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from conformalforecast.core.arrays import Array, split_by
from conformalforecast.frames.closures import Closures
from conformalforecast.frames.offsets import from_text
from conformalforecast.frames.time import (
    DAY,
    HOUR,
    NAIVE,
    NUMBERS,
    YEAR,
    ZONED,
    Times,
    check_kind,
    microseconds,
)

OFF_GRID = -1
# A calendar's periods are listed one by one, so only this many on each side of its anchor.
_MOST_PERIODS = 100_000
_MOST_SLOTS_IN_A_WEEK = 7 * 86_400

Unit = Literal["integer", "microsecond", "clock", "day", "weekday", "month", "calendar"]


@dataclass(frozen=True)
class Grid:
    """Slots lie `step` units apart, and dates number those that are not closed.

    "clock" counts the microseconds of a zone's wall clock, and "day" its days, which last 23 to 25
    hours. "calendar" counts the periods of any other pandas offset, given by `alias`.
    """

    unit: Unit
    step: int = 1
    zoned: bool = False
    shift: int = 0
    """Microseconds that move a UTC time on the grid to the start of its local day, or to `anchor`."""
    month_end: bool = False
    weekmask: str = "1111100"
    holidays: tuple[str, ...] = ()
    alias: str = ""
    anchor: int = 0
    """A local time on the grid, in microseconds. "calendar" periods are counted from it."""
    zone: str = ""
    """Whose wall clock is read. Where it has no name, that of each column."""
    closures: Closures = field(default_factory=Closures)

    @property
    def is_linear(self) -> bool:
        """Whether a time's count says exactly where it lies."""
        return self.unit in ("integer", "microsecond", "clock")

    @property
    def has_days_off(self) -> bool:
        """Whether it is a calendar of work, in which a date that no series has is a holiday."""
        return bool(self.closures) or self.unit in ("weekday", "calendar")

    def locate(self, index: Any, name: str) -> tuple[Array, Array]:
        """The slot of each time, and its phase: what all times of one series have in common."""
        counts, phases = self.count(index, name)
        slots, remainder = np.divmod(counts, self.step)
        return slots, np.where(phases == OFF_GRID, OFF_GRID, phases * self.step + remainder)

    def slots_of(self, times: Times) -> Array:
        """The slot of each of a column's distinct times."""
        return self.locate(times.distinct, times.name)[0]

    def count(self, index: Any, name: str) -> tuple[Array, Array]:
        """Whole units since a fixed start, and each time's place within its unit."""
        check_kind(
            index, name, NUMBERS if self.unit == "integer" else ZONED if self.zoned else NAIVE
        )
        zeros = np.zeros(len(index), dtype=np.int64)
        if self.unit == "integer":
            return index.to_numpy(), zeros
        if self.unit == "calendar":
            return self._count_periods(self._wall_clock(index))
        micros = microseconds(self._wall_clock(index) if self.unit == "clock" else index)
        if self.unit == "microsecond" and self.zone:
            # A time that has kept its place on the wall clock counts as if that had not changed.
            local = microseconds(self._wall_clock(index))
            micros = np.where((local - self.anchor) % self.step, micros, local - self.shift)
        if self.is_linear:
            return micros, zeros
        # Rounding absorbs a clock change, whatever zone the times are shown in.
        days = (micros + self.shift + DAY // 2) // DAY
        if self.unit == "day":
            return days, np.where(np.abs(micros + self.shift - days * DAY) <= HOUR, 0, OFF_GRID)
        dates = days.astype("M8[D]")
        if self.unit == "weekday":
            calendar = self._offset.calendar
            counts = np.busday_count(np.datetime64(0, "D"), dates, busdaycal=calendar)
            return counts, np.where(np.is_busday(dates, busdaycal=calendar), 0, OFF_GRID)
        months = dates.astype("M8[M]")
        return months.astype(np.int64), (dates - months).astype(np.int64).clip(max=27)

    def after(self, index: Any, dates: Array) -> Any:
        """Each time moved on by its number of dates."""
        if not self.closures:
            return self.moved(index, dates)
        slots, _ = self.locate(index, "")
        return self.moved(index, self.closures.slots(self.closures.dates(slots) + dates) - slots)

    def moved(self, index: Any, slots: Array) -> Any:
        """Each time moved on by its number of slots."""
        import pandas as pd

        units = slots * self.step
        if self.unit == "integer":
            return index + units
        if self.unit == "microsecond":
            return index + units.astype("m8[us]")
        local = self._wall_clock(index)
        if self.unit == "clock":
            local = local + units.astype("m8[us]")
        else:
            local = pd.DatetimeIndex(self._by_offset(local, units))
        if index.tz is None:
            return local
        is_summer = np.ones(len(index), dtype=bool)
        local = local.tz_localize(self.zone or index.tz, is_summer, nonexistent="shift_forward")
        return local.tz_convert(index.tz)

    @cached_property
    def slot_length(self) -> float | None:
        """In microseconds, on average. None where dates are only numbers."""
        import pandas as pd

        if self.unit == "calendar":
            periods = pd.date_range(self._anchor, periods=101, freq=self._offset, unit="us")
            return float(np.ptp(microseconds(periods))) / 100 * self.step
        lengths = {
            "microsecond": 1,
            "clock": 1,
            "day": DAY,
            "weekday": 7 * DAY / self.weekmask.count("1"),
            "month": YEAR / 12 * DAY,
        }
        return lengths[self.unit] * self.step if self.unit in lengths else None

    def slots_in(self, days: int) -> int:
        """How many slots make up so many days exactly, or else 0."""
        if self.unit not in ("microsecond", "clock", "day") or self.slot_length is None:
            return 0
        slots, rest = divmod(days * DAY, int(self.slot_length))
        return 0 if rest or slots > _MOST_SLOTS_IN_A_WEEK else slots

    def dates_in(self, days: float) -> float | None:
        """How many dates so many days hold, on average."""
        if self.slot_length is None:
            return None
        week = self.closures.week
        return days * DAY / self.slot_length * week.count("1") / len(week)

    def overrun(self, horizon: int) -> int:
        """The steps by which a clock change can lengthen a forecast of whole days."""
        if self.unit not in ("microsecond", "clock") or horizon * self.step < DAY - HOUR:
            return 0
        return HOUR // self.step

    def season_length(self) -> int:
        """The usual cycle at this frequency: a day of hours, a week of days, a year of months."""
        if self.unit == "month":
            return max(12 // self.step, 1)
        if self.unit == "weekday":
            return self.weekmask.count("1")
        if "0" in self.closures.week or self.unit == "calendar":
            return round(next((p for p in self.periods() or () if abs(p - round(p)) < 0.1), 1))
        period = int(self.slot_length or 0)
        cycles = (HOUR, DAY, 7 * DAY, 364 * DAY)
        fitting = [c // period for c in cycles if period and c % period == 0 and c > period]
        # Hours make a cycle only for data so fine that a day would be unwieldy.
        return fitting[1 if 0 < period < HOUR and DAY // period <= 288 else 0] if fitting else 1

    def periods(self) -> tuple[float, ...] | None:
        """The lengths in dates of the day, week, month and year, where a date is much shorter."""
        if (dates_a_day := self.dates_in(1)) is None:
            return None
        lengths = np.array([1, 7, YEAR / 12, YEAR]) * dates_a_day
        lengths[0] = self._longest_day() or lengths[0]
        return tuple(lengths[lengths >= 2].round(6).tolist())

    def _longest_day(self) -> int:
        """The dates of a working day, where some hours are closed. Else 0."""
        import pandas as pd

        if self.unit == "calendar":
            periods = pd.date_range(self._anchor, periods=100, freq=self.step * self._offset)
            return int(periods.normalize().value_counts().max())
        if "0" not in self.closures.week or len(self.closures.week) % 7:
            return 0
        return int((np.array(list(self.closures.week)) == "1").reshape(7, -1).sum(axis=1).max())

    @cached_property
    def _offset(self) -> Any:
        """One unit, for those that are not linear."""
        import pandas as pd

        if self.unit == "weekday":
            return pd.offsets.CustomBusinessDay(weekmask=self.weekmask, holidays=self.holidays)
        if self.unit == "month":
            return pd.offsets.MonthEnd() if self.month_end else pd.DateOffset(months=1)
        return from_text(self.alias or "D")

    @property
    def _anchor(self) -> Any:
        import pandas as pd

        return pd.Timestamp(self.anchor, unit="us")

    def _wall_clock(self, index: Any) -> Any:
        return (index.tz_convert(self.zone) if self.zone else index).tz_localize(None)

    def _by_offset(self, local: Any, units: Array) -> Array:
        import pandas as pd

        moved = local.to_numpy(copy=True)
        with warnings.catch_warnings():
            # pandas adds custom offsets time by time, so it gets each distinct one only once.
            warnings.simplefilter("ignore", pd.errors.PerformanceWarning)
            for count, rows in split_by(units):
                if count:
                    codes, distinct = local[rows].factorize()
                    moved[rows] = (distinct + count * self._offset).to_numpy()[codes]
        return moved

    def _count_periods(self, local: Any) -> tuple[Array, Array]:
        import pandas as pd

        assert self.slot_length is not None
        micros, anchor = microseconds(local), self._anchor
        is_near = np.abs(micros - self.anchor) <= _MOST_PERIODS * self.slot_length / self.step
        near = local[is_near].insert(0, anchor)
        # Periods are listed forwards, since not every offset retraces its steps backwards.
        earlier = pd.date_range(near.min(), anchor, freq=self._offset)
        earlier = earlier[:-1] if anchor in earlier else earlier[:0]
        periods = microseconds(earlier.append(pd.date_range(anchor, near.max(), freq=self._offset)))
        position = np.searchsorted(periods, micros, side="right") - 1
        return position - len(earlier), np.where(np.isin(micros, periods), 0, OFF_GRID)
