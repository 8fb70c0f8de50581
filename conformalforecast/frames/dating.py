"""Putting rows on a time grid: choosing it, following its closures, and placing cutoffs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from conformalforecast.core.arrays import Array, grown
from conformalforecast.core.history import NEVER, date_range
from conformalforecast.frames.closures import Closures
from conformalforecast.frames.columns import compact
from conformalforecast.frames.frequency import (
    Spacing,
    grid_of_series,
    grid_of_windows,
    on_the_wall_clock,
    sample_of,
)
from conformalforecast.frames.grid import OFF_GRID, Grid
from conformalforecast.frames.rows import Rows
from conformalforecast.frames.skips import (
    Reaches,
    closures_of_series,
    closures_of_windows,
    with_holidays,
)
from conformalforecast.frames.time import HOUR, check_kind, kind_of, microseconds

# A history's closed hours and weekdays count unless more than a few special openings are forecast.
_MOSTLY_OPEN = 0.95


class Calibrated(NamedTuple):
    """What later forecasts are read against."""

    horizon: int
    settled: Callable[[], int] = lambda: -NEVER
    """Finds the newest date that is in use. Only later slots can be closed or opened."""


def choose_grid(rows: Rows, freq: Any, history: Rows | None = None) -> Grid:
    """From the rows' times, with a history's where they say too little. Never from cutoffs alone."""
    if isinstance(freq, Grid):
        return freq
    if history is not None:
        check_kind(history.times.distinct, history.times.name, kind_of(rows.times.distinct))
    if rows.cutoffs is not None:
        spacing = Spacing.of(history.series, history.times) if history else None
        grid = grid_of_windows(freq, rows.series, rows.times, rows.cutoffs, spacing)
    else:
        longest = history or rows
        grid = grid_of_series(freq, Spacing.of(longest.series, longest.times))

    # Opening hours follow the wall clock.
    local = on_the_wall_clock(grid, rows.times.distinct)
    if local is not None and HOUR % grid.step == 0:
        local = _with_closures(local, rows, history, is_inferred=freq is None)
        if "0" in local.closures.week:
            return local
    return _with_closures(grid, rows, history, is_inferred=freq is None)


def on_slots(rows: Rows) -> Rows:
    """With the slots of its times as dates, and those of its cutoffs as origins."""
    slots, phases = _slots(rows)
    rows = replace(rows, schema=replace(rows.schema, phases=phases), dates=slots)
    return rows if rows.cutoffs is None else replace(rows, origins=_origin_slots(rows))


def on_dates(rows: Rows, closures: Closures) -> Rows:
    """From `on_slots`. A closed slot gets the date before it."""
    if not closures:
        return rows

    def dated(slots: Array) -> Array:
        codes, distinct = compact(slots)
        return closures.dates(distinct)[codes]

    schema = replace(rows.schema, grid=replace(rows.grid, closures=closures))
    origins = None if rows.origins is None else dated(rows.origins)
    return replace(rows, schema=schema, dates=dated(rows.dates), origins=origins)


def closures_for_forecasts(rows: Rows, calibrated: Calibrated | None) -> Closures:
    """The grid's, with the holidays and special openings that rows from `on_slots` show."""
    closures, (horizon, settled) = rows.grid.closures, calibrated or Calibrated(NEVER)
    if closures:
        slots = rows.grid.slots_of(rows.times)
        is_closed = ~closures.are_open(slots)
        is_too_late = is_closed & (is_closed.any() and closures.dates(slots) < settled())
        rows.refuse(
            is_too_late[rows.times.codes],
            "a forecast of a closed date",
            "Earlier forecasts skipped that date, and later ones are in use. Drop the row, or "
            "calibrate on a backtest that has such dates.",
        )
        closures = closures.opening(slots)
    if calibrated is None:
        return closures
    origins = rows.origins
    if origins is None:
        origins = date_range(rows.series, rows.dates, len(rows.schema.ids))[0][rows.series] - 1
    if (rows.dates - origins).max() <= horizon:
        return closures
    windows = _windows(replace(rows, origins=origins))
    return with_holidays(rows.grid, closures, windows, horizon, settled())


def _with_closures(grid: Grid, rows: Rows, history: Rows | None, *, is_inferred: bool) -> Grid:
    slots = grid.slots_of(rows.times)
    past = history or (rows if rows.cutoffs is None else None)
    if past is not None:
        pattern = closures_of_series(grid, grid.slots_of(past.times))
        if pattern.are_open(slots).mean() >= _MOSTLY_OPEN:
            grid = replace(grid, closures=pattern)
    if rows.cutoffs is not None:
        cutoffs = grid.slots_of(rows.cutoffs)
        if cutoffs.min() < slots.min() - 1 or (np.diff(np.unique(slots)) > 1).any():
            located = on_slots(replace(rows, schema=replace(rows.schema, grid=grid)))
            closures = closures_of_windows(grid, _windows(located), is_inferred=is_inferred)
            if not _merges_windows(located, closures):
                return replace(grid, closures=closures)
    return replace(grid, closures=grid.closures.opening(slots))


def _windows(rows: Rows) -> Reaches:
    assert rows.origins is not None
    (origin_codes, origins), (codes, slots) = compact(rows.origins), compact(rows.dates)
    pair_codes, pairs = compact(origin_codes * len(slots) + codes)
    return Reaches(origins[pairs // len(slots)], slots[pairs % len(slots)], np.bincount(pair_codes))


def _merges_windows(rows: Rows, closures: Closures) -> bool:
    """Whether a series was forecast from a slot and from the closed one after it, so that is open."""
    assert rows.origins is not None
    sample = sample_of(rows.series)
    codes, origins = compact(rows.origins[sample])
    series, codes = np.divmod(np.unique(rows.series[sample] * len(origins) + codes), len(origins))
    return bool(((np.diff(series) == 0) & (np.diff(closures.dates(origins)[codes]) == 0)).any())


def _slots(rows: Rows) -> tuple[Array, Array]:
    """The slot of each row, and the known phases of the series with those of the new ones."""
    times = rows.times
    slots, phases = rows.grid.locate(times.distinct, times.name)
    known, phase = grown(rows.schema.phases, len(rows.schema.ids), OFF_GRID).copy(), phases[0]
    if phase != OFF_GRID and (phases == phase).all() and np.isin(known, (phase, OFF_GRID)).all():
        known[rows.series] = phase
        return slots[times.codes], known

    # A new series takes the phase that is commonest in the frame, among those that it has.
    phase_codes, distinct = compact(phases)
    by_frequency = np.argsort(-np.bincount(phase_codes[times.codes]), kind="stable")
    best = np.full(len(known), len(distinct))
    np.minimum.at(best, rows.series, by_frequency.argsort()[phase_codes][times.codes])
    found = np.append(distinct[by_frequency], OFF_GRID)[best]
    known = np.where(known == OFF_GRID, found, known)
    off = (phases == OFF_GRID)[times.codes] | (phases[times.codes] != known[rows.series])
    replace(rows, dates=slots[times.codes]).refuse(
        off,
        f"a {times.name!r} that is off the series' time grid",
        "Check the dates and `freq`. Round times that are only roughly regular, as with dt.round or "
        "dt.to_period.",
    )
    return slots[times.codes], known


def _origin_slots(rows: Rows) -> Array:
    """For each row, the last slot of its series at or before its cutoff."""
    grid, cutoffs = rows.grid, rows.cutoffs
    assert cutoffs is not None
    rough, phases = grid.locate(cutoffs.distinct, cutoffs.name)
    phase_codes, own_phases = compact(rows.schema.phases)
    if grid.is_linear and len(own_phases) == 1:
        return (rough - (phases < own_phases[0]))[cutoffs.codes]
    if grid.is_linear:
        return rough[cutoffs.codes] - (phases[cutoffs.codes] < rows.schema.phases[rows.series])

    # Months and local days differ in length, so slots are counted back from a row's own time.
    codes, _ = compact(cutoffs.codes * len(own_phases) + phase_codes[rows.series])
    examples, first = np.empty(codes.max() + 1, dtype=np.int64), np.full(codes.max() + 1, NEVER)
    examples[codes] = np.arange(len(codes))
    np.minimum.at(first, codes, rows.dates)
    times = rows.times.distinct[rows.times.codes[examples]]
    issued = microseconds(cutoffs.distinct)[cutoffs.codes[examples]]
    origins = (around := rough[cutoffs.codes[examples]]) - 2
    for slots in (around - 1, around, around + 1):
        later_by = microseconds(grid.moved(times, slots - rows.dates[examples])) - issued
        # Local days that are shown in another zone move by an hour when the clocks change.
        is_same_day = grid.zoned & (later_by == HOUR) & (slots < first)
        origins = np.where((later_by <= 0) | is_same_day, slots, origins)
    return origins[codes]
