"""The slots of a regular grid that are closed, such as nights, weekends and holidays.

Dates number the open slots, so a forecast's steps are the same whether or not it spans a closure.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conformalforecast.core.arrays import Array, offsets_of


@dataclass(frozen=True)
class Closures:
    week: str = "1"
    """One character for each slot of a week, from slot 0 on: 1 where it is open."""
    closed: tuple[tuple[int, int], ...] = ()
    """Rising runs of slots that are closed besides: the first, and the one after the last."""
    opened: tuple[int, ...] = ()
    """Rising slots that are open all the same."""

    def __bool__(self) -> bool:
        return bool(self.closed) or "0" in self.week

    def dates(self, slots: Array) -> Array:
        """The last date at or before each slot."""
        return self._open_before(slots + 1) - 1 if self else slots

    def are_open(self, slots: Array) -> Array:
        return self.dates(slots) > self.dates(slots - 1)

    def slots(self, dates: Array) -> Array:
        """The slot of each date."""
        if not self:
            return dates
        distinct, position = np.unique(dates, return_inverse=True)
        week, open_slots = len(self.week), int(self._weekly[-1])
        exceptions = sum(stop - start for start, stop in self.closed) + week * len(self.opened)
        low = distinct // open_slots * week - exceptions - week
        high = low + 2 * exceptions + (len(self.closed) + 3) * week
        while (low < high).any():
            middle = (low + high) // 2
            is_reached = self.dates(middle) >= distinct
            low, high = np.where(is_reached, low, middle + 1), np.where(is_reached, middle, high)
        return low[position]

    def closing(self, starts: Array, stops: Array) -> Closures:
        """With these runs of dates closed too."""
        runs = zip(self.slots(starts).tolist(), (self.slots(stops - 1) + 1).tolist(), strict=True)
        joined: list[tuple[int, int]] = []
        for start, stop in sorted([*self.closed, *runs]):
            if joined and start <= joined[-1][1]:
                start, stop = joined[-1][0], max(stop, joined.pop()[1])
            joined.append((start, stop))
        return replace(self, closed=tuple(joined))

    def opening(self, slots: Array) -> Closures:
        """With these slots open."""
        new = np.unique(slots[~self.are_open(slots)]).tolist()
        return replace(self, opened=tuple(sorted([*self.opened, *new]))) if new else self

    @cached_property
    def _weekly(self) -> Array:
        """How many slots of the week are open before each."""
        return offsets_of(np.array(list(self.week)) == "1")

    def _by_week(self, slots: Array) -> Array:
        weeks, within = np.divmod(slots, len(self.week))
        return weeks * self._weekly[-1] + self._weekly[within]

    def _open_before(self, slots: Array) -> Array:
        count = self._by_week(slots) + np.searchsorted(self.opened, slots)
        if not self.closed:
            return count
        starts, stops = np.array(self.closed).T
        lost = offsets_of(self._by_week(stops) - self._by_week(starts))
        passed = np.searchsorted(stops, slots, side="right")
        next_start = np.append(starts, slots.max(initial=0))[passed]
        return (
            count - lost[passed] - np.maximum(self._by_week(slots) - self._by_week(next_start), 0)
        )
