"""Times, in whatever type the user holds them, as whole-number dates on a grid."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.columns import Column, factorize

HOUR = 3_600_000_000
DAY = 24 * HOUR
OFF_GRID = -1
_YEAR = 365.2425

Unit = Literal["integer", "microsecond", "day", "weekday", "month", "calendar"]

NUMBERS, NAIVE, ZONED = "whole numbers", "dates without a time zone", "dates with a time zone"
_ISO_DATE = r"\d{4}-\d{2}(?:-\d{2}(?:[T ].+)?)?"
_UTC_OFFSET = r"[T ].*(?:Z|[+-]\d{2}:?\d{2})$"


@dataclass(frozen=True)
class Times:
    """A time column as its few distinct values, which is where all calendar work is done."""

    name: str
    codes: Array
    distinct: Any
    """A pandas DatetimeIndex, or an Index of integers."""

    @classmethod
    def read(cls, column: Column) -> Times:
        codes, distinct = factorize(column, is_key=True)
        return cls(column.name, codes, _parse(distinct, column.name))

    def text(self, row: int) -> str:
        return time_text(self.distinct[self.codes[row]])


def time_text(time: Any) -> str:
    return str(time).removesuffix(" 00:00:00")


def kind_of(index: Any) -> str:
    if index.dtype.kind != "M":
        return NUMBERS
    return NAIVE if index.tz is None else ZONED


def check_kind(index: Any, name: str, expected: str) -> None:
    if (given := kind_of(index)) != expected:
        raise InvalidInput(
            f"Column {name!r} holds {given}, but `freq` and the other time columns call for "
            f"{expected}. Convert it to match."
        )


def _parse(distinct: Any, name: str) -> Any:
    import pandas as pd

    if isinstance(distinct, pd.PeriodIndex):
        distinct = distinct.to_timestamp()
    kind = distinct.inferred_type
    if kind == "integer" or (kind == "floating" and (distinct.to_numpy() % 1 == 0).all()):
        return distinct.astype(np.int64)
    try:
        if kind == "string":
            if not (is_iso := distinct.str.fullmatch(_ISO_DATE)).all():
                raise ValueError(f"{distinct[~is_iso][0]!r} is not an ISO date such as 2024-04-03")
            zoned = distinct.str.contains(_UTC_OFFSET)
            if zoned.any() != zoned.all():
                raise ValueError("only some values have a UTC offset")
            distinct = pd.to_datetime(distinct, format="ISO8601", utc=bool(zoned.any()))
        elif kind not in ("datetime64", "datetime", "date"):
            raise ValueError(f"it holds values such as {distinct[0]!r}")
        return pd.DatetimeIndex(distinct.to_list() if distinct.dtype == object else distinct)
    except ValueError as error:
        raise InvalidInput(
            f"Column {name!r} must hold dates or whole numbers, but {error}. Convert it with "
            "pd.to_datetime(..., format=...) or str.to_datetime(format)."
        ) from None


def time_column(index: Any, like: Column) -> Column:
    """Times as a column of the same name and type as `like`. Text gives way to datetimes."""
    typed = like.dtype.is_temporal() or like.dtype.is_integer()
    if like.implementation.is_pandas():
        native = index.to_series(index=range(len(index)), name=like.name)
        native = native.astype(like.to_native().dtype) if typed else native
        return nw.from_native(native, series_only=True)
    zone = getattr(index, "tz", None)
    if kind_of(index) != NUMBERS:
        index = (index if zone is None else index.tz_convert(None)).as_unit("us")
    column = nw.new_series(like.name, index.to_numpy(), backend=like.implementation)
    if zone is not None:
        column = column.dt.replace_time_zone("UTC")
    return column.cast(like.dtype) if typed else column


@dataclass(frozen=True)
class Grid:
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
        check_kind(
            index, name, NUMBERS if self.unit == "integer" else ZONED if self.zoned else NAIVE
        )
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

    def dates_in(self, days: float) -> float | None:
        return days * DAY / self.step if self.unit == "microsecond" else None

    def periods(self) -> tuple[float, ...] | None:
        """The lengths in dates of the day, week, month and year, where a date is much shorter."""
        if self.unit == "integer":
            return None
        days = {
            "microsecond": 1 / DAY,
            "day": 1,
            "month": _YEAR / 12,
            "weekday": 7 / self.weekmask.count("1"),
        }
        if self.unit not in days:
            return ()
        lengths = np.array([1, 7, _YEAR / 12, _YEAR]) / (days[self.unit] * self.step)
        return tuple(lengths[lengths >= 2].round(6).tolist())


def microseconds(index: Any) -> Array:
    return index.as_unit("us").asi8
