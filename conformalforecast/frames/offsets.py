"""A `freq` as a pandas offset, and an offset as text that a file can hold."""

from __future__ import annotations

import datetime
import json
import re
from functools import lru_cache
from typing import Any

from conformalforecast.core.errors import InvalidInput

_POLARS_UNITS = {
    "us": ("microseconds", 1),
    "ms": ("microseconds", 1000),
    "s": ("seconds", 1),
    "mo": ("months", 1),
    "m": ("minutes", 1),
    "h": ("hours", 1),
    "d": ("days", 1),
    "w": ("days", 7),
    "q": ("months", 3),
    "y": ("months", 12),
}
_POLARS_PART = re.compile(rf"(\d+)({'|'.join(_POLARS_UNITS)})")
_FIXED_LENGTHS = {"weeks", "days", "hours", "minutes", "seconds", "milliseconds", "microseconds"}


def pandas_offset(freq: Any) -> Any:
    """Any frequency of pandas or polars. A `DateOffset` of a fixed length becomes a plain one."""
    import pandas as pd

    offset = freq
    if isinstance(freq, str) and re.fullmatch(f"(?:{_POLARS_PART.pattern})+", freq):
        lengths: dict[str, int] = {}
        for count, unit in _POLARS_PART.findall(freq):
            name, size = _POLARS_UNITS[unit]
            lengths[name] = lengths.get(name, 0) + int(count) * size
        offset = pd.DateOffset(**lengths)
    try:
        if type(offset) is pd.DateOffset and set(offset.kwds) <= _FIXED_LENGTHS:
            length = offset.n * pd.Timedelta(**(offset.kwds or {"days": 1}))
            days, rest = divmod(length, pd.Timedelta(days=1))
            offset = length if rest else pd.offsets.Day(days)
        offset = pd.tseries.frequencies.to_offset(offset)
    except (TypeError, ValueError):
        offset = None
    if offset is None or offset.n < 1 or not _moves_forward(offset):
        raise InvalidInput(f"freq must be a frequency such as 'D', 'MS' or '1mo'; got {freq!r}.")
    return offset


def months_in(offset: Any) -> int:
    """The whole months that an offset moves by, keeping the day of the month. Else 0."""
    import pandas as pd

    if type(offset) is pd.DateOffset:
        months = 12 * offset.kwds.get("years", 0) + offset.kwds.get("months", 0)
        return offset.n * months if set(offset.kwds) <= {"years", "months"} else 0
    months = {"MS": 1, "ME": 1, "QS": 3, "QE": 3, "YS": 12, "YE": 12}
    return offset.n * months.get(_name_of(offset).split("-")[0], 0)


def working_days(offset: Any) -> tuple[str, tuple[str, ...]]:
    """The week of a business offset, from Monday as ones and zeros, and its holidays."""
    if offset.calendar is None:
        return "1111100", ()
    weekmask = "".join(str(int(works)) for works in offset.calendar.weekmask)
    return weekmask, tuple(map(str, offset.calendar.holidays))


def as_text(offset: Any) -> str:
    """One period of the offset: its pandas name, or else its class and arguments as JSON."""
    import pandas as pd

    name = _name_of(offset)
    if name and pd.tseries.frequencies.to_offset(name) == offset.base:
        return name
    arguments = dict(offset.kwds)
    if arguments.pop("calendar", None) is not None:
        arguments["weekmask"], arguments["holidays"] = working_days(offset)
    if not arguments.get("offset"):
        arguments.pop("offset", None)
    try:
        text = json.dumps([type(offset).__name__, arguments], default=_clock_time)
        from_text(text)
    except (TypeError, ValueError):
        raise InvalidInput(f"freq {offset!r} cannot be saved. Number the dates instead.") from None
    return text


@lru_cache
def from_text(text: str) -> Any:
    import pandas as pd

    if not text.startswith("["):
        return pd.tseries.frequencies.to_offset(text)
    name, arguments = json.loads(text)
    if name not in pd.offsets.__all__:
        raise ValueError(f"{name!r} is no pandas offset")
    return getattr(pd.offsets, name)(**arguments)


def _name_of(offset: Any) -> str:
    try:
        return str(offset.rule_code)
    except NotImplementedError:
        return ""


def _moves_forward(offset: Any) -> bool:
    import pandas as pd

    start = pd.Timestamp("2000-01-03") + offset
    return bool(start + offset > start)


def _clock_time(value: Any) -> str:
    if not isinstance(value, datetime.time):
        raise TypeError(f"{value!r} is not plain data")
    return value.strftime("%H:%M")
