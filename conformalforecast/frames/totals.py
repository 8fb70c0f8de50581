"""Summing the rows of a hierarchy's totals that a frame of forecasts lacks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from conformalforecast.core.arrays import Array, Arrays, find_unsorted
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.history import NEVER, History, date_range
from conformalforecast.frames.columns import (
    Frame,
    compact,
    factorize,
    require_columns,
    with_arrays,
)
from conformalforecast.frames.dating import Calibrated
from conformalforecast.frames.hierarchy import ENOUGH, LEVEL, Group, Hierarchy
from conformalforecast.frames.past_totals import with_total_actuals
from conformalforecast.frames.reader import read_forecast_rows
from conformalforecast.frames.rows import Rows


@dataclass(frozen=True)
class _Cells:
    """A frame's rows as cells: a node of the hierarchy, and a slot for the origin and date."""

    rows: Rows
    hierarchy: Hierarchy
    nodes: Array
    slots: Array
    origin_of: Array
    """Each slot's origin."""
    columns: Arrays
    """Those that are summed. The point forecast comes first."""

    @classmethod
    def of(cls, rows: Rows, origins: Array) -> _Cells:
        hierarchy, steps = rows.schema.hierarchy, rows.dates - origins
        assert hierarchy is not None
        span = np.ptp(steps) + 1
        slots, distinct = compact(origins * span + steps - steps.min())
        nodes = hierarchy.nodes(rows.schema.ids)[rows.series]
        columns = {name: rows.finite(name) for name in _summed_columns(rows)}
        return cls(rows, hierarchy, nodes, slots, distinct // span, columns)

    @property
    def point(self) -> Array:
        return next(iter(self.columns.values()))

    def key(self, nodes: Array, slots: Array) -> Array:
        return nodes * len(self.origin_of) + slots

    def sums(self, members: Array, share_known: float) -> Iterator[tuple[Group, Arrays]]:
        """Each level's totals of some rows. If enough have actuals, forecasts stand in for the rest."""
        values = {name: column[members] for name, column in self.columns.items()}
        target = self.rows.schema.names.target
        if target in values:
            is_known = ~np.isnan(values[target])
            values[target] = np.where(is_known, values[target], self.point[members])
        for group in self.hierarchy.groups(self.nodes[members], self.slots[members]):
            found = {name: group.sum(column) for name, column in values.items()}
            if target in found:
                found[target][group.sum(is_known) < share_known * group.counts] = np.nan
            yield group, found


def with_backtest_totals(rows: Rows, calibrated: Calibrated | None = None) -> Rows:
    """With any hierarchy's totals and levels. Each total is of its series that have a forecast."""
    if (hierarchy := rows.schema.hierarchy) is None:
        return rows
    require_columns(rows.frame, rows.name, [rows.schema.names.cutoff])
    assert rows.origins is not None
    cells, totals = _Cells.of(rows, rows.origins), []
    members = np.flatnonzero(hierarchy.is_bottom[cells.nodes] & ~np.isnan(cells.point))
    first, last = date_range(cells.nodes[members], rows.origins[members], len(hierarchy.ids))
    # Most series were always there, even if the windows of one that has stopped go further back.
    first[first <= np.median(first[first < NEVER] if len(members) else 0)] = -NEVER
    for group, values in cells.sums(members, ENOUGH):
        kept = group.counts >= ENOUGH * group.alive(first, last, cells.origin_of[group.slot])
        keys = cells.key(group.total, group.slot)
        totals.append((keys[kept], {name: column[kept] for name, column in values.items()}))
    return _completed(cells, totals, calibrated)


def with_forecast_totals(rows: Rows, origins: Array, calibrated: Calibrated) -> Rows:
    """With the hierarchy's totals and levels. A new forecast's total needs all its series."""
    cells = _Cells.of(rows, origins)
    is_member = cells.hierarchy.is_bottom[cells.nodes] & _whole_slots(cells)[cells.slots]
    sums = cells.sums(np.flatnonzero(is_member), 1)
    totals = [(cells.key(group.total, group.slot), values) for group, values in sums]
    return _completed(cells, totals, calibrated)


def with_levels_and_actuals(rows: Rows, known: History) -> Rows:
    """The same rows, to be scored: totals that lack an actual get the sum of their series'."""
    schema, hierarchy = rows.schema, rows.schema.hierarchy
    assert hierarchy is not None
    given = History.scatter(rows.series, rows.dates, rows.finite(schema.names.target))
    whole = with_total_actuals(schema, known, given, is_exact=True)
    actuals = whole.window(rows.series, rows.dates, 1)
    names = hierarchy.level_names[hierarchy.levels[hierarchy.nodes(schema.ids)]]
    columns = {schema.names.target: actuals[:, 0], LEVEL: names.astype(str)[rows.series]}
    return replace(rows, frame=with_arrays(rows.frame, columns))


def _summed_columns(rows: Rows) -> list[str]:
    """The point forecast first, then what the score reads, and any actuals."""
    schema, present = rows.schema, rows.frame.columns
    own = schema.own_quantiles(present)
    point = schema.model if schema.model in present else own.get(0.5)
    quantiles = [own[q] for q in schema.inputs.quantiles if q in own]
    further = [n for name in schema.inputs.columns for n in (f"{schema.model}-{name}", name)]
    further.append(schema.names.target)
    first = [point] if point else quantiles or [schema.model]
    return list(dict.fromkeys([*first, *quantiles, *(name for name in further if name in present)]))


def _whole_slots(cells: _Cells) -> Array:
    """Which slots have totals. Forecasts that would understate one are refused."""
    rows, hierarchy = cells.rows, cells.hierarchy
    nodes, slots, origin_of = cells.nodes, cells.slots, cells.origin_of
    is_active = hierarchy.is_bottom & (hierarchy.ends == NEVER)
    active = np.flatnonzero(is_active[nodes])
    first, _ = date_range(nodes[active], origin_of[slots[active]], len(is_active))
    first[first == NEVER] = -NEVER
    counts = np.bincount(slots[active], minlength=len(origin_of))
    expected = np.searchsorted(np.sort(first[is_active]), origin_of, side="right")
    if (is_short := (counts > 0) & (counts < expected)).any():
        slot = is_short.argmax()
        is_due = is_active & (first <= origin_of[slot])
        lacking = hierarchy.ids[np.setdiff1d(np.flatnonzero(is_due), nodes[slots == slot])].tolist()
        others = f" and {len(lacking) - 1:,} more" if len(lacking) > 1 else ""
        raise InvalidInput(
            f"{rows.name} has no forecast of {lacking[0]!r}{others} for "
            f"{rows.times.text((slots == slot).argmax())}, from the cutoff of the other series. The "
            "hierarchy's totals need one. For an item that is not on sale, forecast 0."
        )
    return counts > 0


def _completed(
    cells: _Cells, totals: list[tuple[Array, Arrays]], calibrated: Calibrated | None
) -> Rows:
    """Totals fill the blanks of the rows that the frame has for them, or get rows after the user's."""
    rows, hierarchy, names = cells.rows, cells.hierarchy, cells.rows.schema.names
    keys = np.concatenate([np.empty(0, np.int64), *(keys for keys, _ in totals)])
    own = np.flatnonzero(~hierarchy.is_bottom[cells.nodes])
    place = find_unsorted(cells.key(cells.nodes[own], cells.slots[own]), keys)
    is_new, filled = place < 0, own[place[place >= 0]]
    new_nodes, new_slots = np.divmod(keys[is_new], len(cells.origin_of))

    sums = {
        name: np.concatenate([np.empty(0), *(values[name] for _, values in totals)])
        for name in cells.columns
    }
    if calibrated is None:
        hierarchy = _noting_own(cells, filled, next(iter(sums.values()))[~is_new])
    else:
        blank = filled[np.isnan(cells.point[filled])]
        _refuse_sums_for_own(cells, np.append(new_nodes, cells.nodes[blank]))

    frame = _with_rows_at(cells, new_slots)
    for name, given in cells.columns.items():
        summed = sums[name]
        column = np.concatenate([given, summed[is_new]])
        column[filled] = np.where(np.isnan(given[filled]), summed[~is_new], given[filled])
        frame = frame.with_columns(nw.new_series(name, column, backend=frame.implementation))
    nodes = np.concatenate([cells.nodes, new_nodes])
    is_coded = rows.frame[names.id].dtype in (nw.Categorical, nw.Enum)
    frame = frame.with_columns(_labels(frame, names.id, hierarchy.ids, nodes, is_coded=is_coded))
    native = rows.shape.of_new_rows(_with_levels(frame, hierarchy, hierarchy.levels[nodes]))
    schema = replace(rows.schema, hierarchy=hierarchy)
    return read_forecast_rows(schema, native, rows.name, calibrated=calibrated)[0]


def _noting_own(cells: _Cells, rows: Array, sums: Array) -> Hierarchy:
    """From the sums that some rows of totals would have had."""
    is_own = ~np.isnan(cells.point) & ~cells.hierarchy.is_bottom[cells.nodes]
    is_own[rows] &= ~np.isclose(cells.point[rows], sums)
    counts = np.bincount(cells.nodes[is_own], minlength=len(cells.hierarchy.ids))
    return replace(cells.hierarchy, has_own=counts > 0)


def _refuse_sums_for_own(cells: _Cells, summed: Array) -> None:
    """A total that was calibrated on its own forecasts has other errors than a sum."""
    if len(lacking := summed[cells.hierarchy.has_own[summed]]):
        name = cells.hierarchy.ids[lacking[:1]].tolist()[0]
        raise InvalidInput(
            f"{cells.rows.name} lacks forecasts of the total {name!r}, which had its own in the "
            "backtest. Add them, or calibrate without them to have it summed."
        )


def _with_rows_at(cells: _Cells, slots: Array) -> Frame:
    """With blank rows that have these slots' dates and cutoffs, as the user wrote them."""
    frame, names = nw.maybe_reset_index(cells.rows.frame), cells.rows.schema.names
    if not len(slots):
        return frame
    example = np.empty(len(cells.origin_of), dtype=np.int64)
    example[cells.slots] = np.arange(len(frame))
    times = frame.select(name for name in (names.time, names.cutoff) if name in frame.columns)
    return nw.maybe_reset_index(nw.concat([frame, times[example[slots]]], how="diagonal"))


def _with_levels(frame: Frame, hierarchy: Hierarchy, levels: Array) -> Frame:
    frame = frame.with_columns(_labels(frame, LEVEL, hierarchy.level_names, levels, is_coded=True))
    if hierarchy.by is None:
        return frame
    require_columns(frame, "The frame", [hierarchy.by])
    codes, values = factorize(frame[hierarchy.by])
    pairs, distinct = compact(levels * (len(values) + 1) + codes + 1)
    level, value = np.divmod(distinct, len(values) + 1)
    suffixes = np.array(["", *map(_suffix, values)], dtype=object)
    names = hierarchy.level_names[level] + suffixes[value]
    return frame.with_columns(_labels(frame, hierarchy.group_column, names, pairs, is_coded=True))


def _suffix(value: Any) -> str:
    """Blank rows turn a pandas column of whole numbers into floats, which must not rename groups."""
    return f"/{int(value) if isinstance(value, float) and value.is_integer() else value}"


def _labels(frame: Frame, name: str, labels: Array, codes: Array, *, is_coded: bool) -> Any:
    column = nw.new_series(name, labels.tolist(), backend=frame.implementation)
    return nw.maybe_reset_index((column.cast(nw.Categorical) if is_coded else column)[codes])
