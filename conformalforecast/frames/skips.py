"""Finding the closed dates of a calendar from the dates that its frames skip."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.history import NEVER
from conformalforecast.frames.closures import Closures
from conformalforecast.frames.grid import Grid

# Slot 0 is a Thursday.
_WEEKEND = [2, 3]
_RARE = 4
# A sparse history lacks some weekday by chance, so a pattern must leave its open slots this full.
_LEAST_FILLED = 0.8
# A closure that is longer than a holiday needs two dates after it, since one may be mistyped.
_HOLIDAY_DAYS, _LONG_HOLIDAY_DAYS, _SEASON_DAYS = 4, 10, 300
# Forecasts that start later than this after their cutoff may be later steps, so they close nothing.
_LEADING_CLOSURE_DAYS = 2


@dataclass(frozen=True)
class Reaches:
    """The distinct pairs of a cutoff's slot and a row's, with how many rows have each."""

    origins: Array
    slots: Array
    rows: Array

    def steps(self, closures: Closures) -> Array:
        return closures.dates(self.slots) - closures.dates(self.origins)


def closures_of_series(grid: Grid, slots: Array) -> Closures:
    """The hours and weekdays that a history never has."""
    seen = np.unique(slots)
    gaps = np.flatnonzero(np.diff(seen) > 1)
    if not len(gaps):
        return Closures()
    closures = _weekly_pattern(grid, seen, seen[gaps] + 1, seen[gaps + 1])
    is_filled = np.mean(np.diff(closures.dates(seen)) == 1) >= _LEAST_FILLED
    return closures if is_filled else Closures()


def closures_of_windows(grid: Grid, windows: Reaches, *, is_inferred: bool) -> Closures:
    """Skipped slots are closed if that leaves the windows with fewer different steps.

    Otherwise they are rows that are missing, or steps that are never forecast.
    """

    def unevenness(closures: Closures) -> tuple[int, int]:
        _, rows = _rows_by_step(windows, windows.steps(closures))
        return len(rows), int(rows[is_rare(rows)].sum())

    known = grid.closures.opening(windows.slots)
    options = [known]
    if not known:
        runs = _skipped_runs(windows.origins, windows.slots)
        weekly = _weekly_pattern(grid, np.unique(windows.slots), *runs)
        is_working_week = is_inferred and weekly.week == "1100111"
        options = [weekly] if is_working_week else [known, weekly]
    options += [with_holidays(grid, option, windows) for option in reversed(options)]
    return min(options, key=unevenness)


def with_holidays(
    grid: Grid,
    closures: Closures,
    windows: Reaches,
    horizon: int | None = None,
    after: int = -NEVER,
) -> Closures:
    """With the skipped dates closed that make a window too long, as far as they come `after` a date.

    Without a `horizon`, it is the usual one once all skipped dates are closed.
    """
    origins, dates = closures.dates(windows.origins), closures.dates(windows.slots)
    starts, stops = _skipped_runs(origins, dates)
    short = _dates_in(grid, _LONG_HOLIDAY_DAYS if grid.has_days_off else _HOLIDAY_DAYS)
    longest = np.where(stops < dates.max(), _dates_in(grid, _SEASON_DAYS), short)
    is_possible = (starts > after) & (stops - starts <= longest)
    if horizon is not None:
        leading = _dates_in(grid, _LEADING_CLOSURE_DAYS) if grid.has_days_off else 0
        is_possible &= np.isin(starts - 1, dates) | (stops - starts <= leading)
    starts, stops = starts[is_possible], stops[is_possible]
    if not len(starts):
        return closures

    steps = windows.steps(closures.closing(starts, stops))
    if horizon is None:
        distinct, rows = _rows_by_step(windows, steps)
        horizon = int(distinct[~is_rare(rows)].max())
    # The largest step of any row that lies beyond each run, in a window from before its end.
    first_run, stop_run = (
        np.searchsorted(stops, ends, side="right") for ends in (origins + 1, dates)
    )
    largest = np.zeros(len(starts), dtype=np.int64)
    for run in range(int((stop_run - first_run).max())):
        spans = first_run + run < stop_run
        np.maximum.at(largest, first_run[spans] + run, steps[spans])
    is_needed = largest + stops - starts > horizon
    return closures.closing(starts[is_needed], stops[is_needed])


def is_rare(rows: Array) -> Array:
    """Which steps have few rows beside the commonest."""
    return _RARE * rows <= rows.max()


def _rows_by_step(windows: Reaches, steps: Array) -> tuple[Array, Array]:
    distinct, position = np.unique(steps, return_inverse=True)
    return distinct, np.bincount(position, windows.rows)


def _dates_in(grid: Grid, days: int) -> float:
    return max(days, days * grid.slots_in(1))


def _skipped_runs(origins: Array, dates: Array) -> tuple[Array, Array]:
    """The runs of dates that no row has, though they lie between some row and its cutoff."""
    seen, position = np.unique(dates, return_inverse=True)
    earliest = np.full(len(seen), NEVER)
    np.minimum.at(earliest, position, origins)
    earliest = np.minimum.accumulate(earliest[::-1])[::-1]
    starts = np.maximum(np.append(-NEVER, seen[:-1]), earliest) + 1
    return starts[starts < seen], seen[starts < seen]


def _weekly_pattern(grid: Grid, seen: Array, starts: Array, stops: Array) -> Closures:
    """The hours, weekdays and slots of the week that are skipped again and again, and never seen."""
    week, day = grid.slots_in(7), grid.slots_in(1)
    if not day or not week:
        return Closures()
    is_seen = np.bincount(seen % week, minlength=week).reshape(7, day) > 0
    first, length = starts % week, np.minimum(stops - starts, week)
    edges = np.bincount(first, minlength=2 * week) - np.bincount(first + length, minlength=2 * week)
    skips = edges.cumsum().reshape(2, 7, day).sum(axis=0)

    is_closed = ~is_seen & (skips > 1)
    if day > 1:
        is_closed |= ~is_seen.any(axis=0) & (skips.sum(axis=0) > 1)
    if not is_seen[_WEEKEND].any() and skips[_WEEKEND[-1]].any():
        is_closed[_WEEKEND] = True
    pattern = "".join(np.where(is_closed.ravel(), "0", "1"))
    return Closures(pattern) if "0" in pattern else Closures()
