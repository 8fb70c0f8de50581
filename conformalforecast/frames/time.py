"""Times, in whatever type the user holds them, read once for each distinct value."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.columns import Column, factorize

HOUR = 3_600_000_000
DAY = 24 * HOUR
YEAR = 365.2425
"""In days."""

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
            distinct = distinct.str.strip()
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


def microseconds(index: Any) -> Array:
    return index.as_unit("us").asi8
