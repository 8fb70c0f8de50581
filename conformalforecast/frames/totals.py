"""Summing the rows of a hierarchy's totals that a frame of forecasts lacks."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from conformalforecast.core.arrays import Array, Arrays, find, stable_order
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
from conformalforecast.frames.hierarchy import ENOUGH, LEVEL, Hierarchy
from conformalforecast.frames.past_totals import with_total_actuals
from conformalforecast.frames.reader import read_forecast_rows
from conformalforecast.frames.rows import Rows


def with_totals(
    rows: Rows, origins: Array | None = None, calibrated: Calibrated | None = None
) -> Rows:
    """With any hierarchy's totals, their forecasts and actuals, and each row's level.

    A backtest's total is of the series that have a forecast. New forecasts, whose `origins` are
    given, need them all.
    """
    hierarchy, target, is_backtest = (
        rows.schema.hierarchy,
        rows.schema.names.target,
        origins is None,
    )
    if hierarchy is None:
        return rows
    if origins is None:
        require_columns(rows.frame, rows.name, [rows.schema.names.cutoff])
        assert rows.origins is not None
        origins = rows.origins
    nodes = hierarchy.nodes(rows.schema.ids)[rows.series]
    slots, origin_of = _slots(origins, rows.dates)
    columns = {name: rows.finite(name) for name in _summed_columns(rows)}
    point = next(iter(columns.values()))
    is_member = hierarchy.is_bottom[nodes]
    if is_backtest:
        is_member &= ~np.isnan(point)
        first, last = _backtested_span(nodes[is_member], origins[is_member], len(hierarchy.ids))
    else:
        is_member &= _require_every_item(rows, nodes, slots, origin_of)[slots]

    members = np.flatnonzero(is_member)
    values = {name: column[members] for name, column in columns.items()}
    actual = rows.finite(target) if target in rows.frame.columns else None
    if actual is not None:
        is_known = ~np.isnan(actual[members])
        columns[target], values[target] = (
            actual,
            np.where(is_known, actual[members], point[members]),
        )
    keys, sums = [np.empty(0, np.int64)], {name: [np.empty(0)] for name in columns}
    for group in hierarchy.groups(nodes[members], slots[members]):
        counts = np.bincount(group.cells)
        found = {name: group.sum(column) for name, column in values.items()}
        if actual is not None:
            found[target][group.sum(is_known) < (ENOUGH if is_backtest else 1) * counts] = np.nan
        kept: Any = slice(None)
        if is_backtest:
            kept = counts >= ENOUGH * group.alive(first, last, origin_of[group.slot])
        keys.append((group.total * len(origin_of) + group.slot)[kept])
        for name, column in found.items():
            sums[name].append(column[kept])
    totals = {name: np.concatenate(parts) for name, parts in sums.items()}
    frame = _completed(rows, nodes, slots, np.concatenate(keys), columns, totals)
    return read_forecast_rows(rows.schema, frame, rows.name, calibrated=calibrated)[0]


def with_levels_and_actuals(rows: Rows, known: History) -> Rows:
    """The same rows, to be scored: totals that lack an actual get the sum of their series'."""
    schema, hierarchy = rows.schema, rows.schema.hierarchy
    assert hierarchy is not None
    given = History.scatter(rows.series, rows.dates, rows.finite(schema.names.target))
    actuals = with_total_actuals(schema, known, given, is_exact=True).window(
        rows.series, rows.dates, 1
    )
    names = hierarchy.level_names[hierarchy.levels[hierarchy.nodes(schema.ids)]]
    columns = {schema.names.target: actuals[:, 0], LEVEL: names.astype(str)[rows.series]}
    return replace(rows, frame=with_arrays(rows.frame, columns))


def _summed_columns(rows: Rows) -> list[str]:
    """The point forecast first, then what the score reads."""
    schema, present = rows.schema, rows.frame.columns
    own = schema.own_quantiles(present)
    point = schema.model if schema.model in present else own.get(0.5)
    quantiles = [own[q] for q in schema.inputs.quantiles if q in own]
    further = [n for name in schema.inputs.columns for n in (f"{schema.model}-{name}", name)]
    first = [point] if point else quantiles or [schema.model]
    return list(dict.fromkeys([*first, *quantiles, *(name for name in further if name in present)]))


def _slots(origins: Array, dates: Array) -> tuple[Array, Array]:
    """A code for each row's origin and date, and each code's origin."""
    steps = dates - origins
    shortest, span = steps.min(), np.ptp(steps) + 1
    slots, distinct = compact(origins * span + steps - shortest)
    return slots, distinct // span


def _backtested_span(nodes: Array, origins: Array, size: int) -> tuple[Array, Array]:
    """The origins at which each series is expected. Those that start no later than most always were."""
    first, last = date_range(nodes, origins, size)
    usual = np.median(first[first < NEVER]) if len(nodes) else 0
    return np.where(first <= usual, -NEVER, first), last


def _require_every_item(rows: Rows, nodes: Array, slots: Array, origin_of: Array) -> Array:
    """Refuse forecasts that would understate a total. Returns the slots that have totals."""
    hierarchy = rows.schema.hierarchy
    assert hierarchy is not None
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
    rows: Rows, nodes: Array, slots: Array, keys: Array, columns: Arrays, totals: Arrays
) -> Any:
    """Totals fill the blanks of the rows that the frame has for them, or get rows after the user's."""
    schema, hierarchy, size = rows.schema, rows.schema.hierarchy, slots.max() + 1
    assert hierarchy is not None
    own = np.flatnonzero(~hierarchy.is_bottom[nodes])
    own = own[stable_order(nodes[own] * size + slots[own])] if len(own) else own
    place = find(nodes[own] * size + slots[own], keys)
    is_new, filled = place < 0, own[place[place >= 0]]
    example = np.empty(size, dtype=np.int64)
    example[slots] = np.arange(len(slots))

    frame, names = nw.maybe_reset_index(rows.frame), schema.names
    added = frame.select(name for name in (names.time, names.cutoff) if name in frame.columns)
    added = added[example[keys[is_new] % size]]
    if is_new.any():
        frame = nw.maybe_reset_index(nw.concat([frame, added], how="diagonal"))
    nodes = np.concatenate([nodes, keys[is_new] // size])
    for name, given in columns.items():
        column = np.concatenate([given, totals[name][is_new]])
        column[filled] = np.where(np.isnan(given[filled]), totals[name][~is_new], given[filled])
        frame = frame.with_columns(nw.new_series(name, column, backend=frame.implementation))
    is_coded = rows.frame[names.id].dtype in (nw.Categorical, nw.Enum)
    frame = frame.with_columns(_labels(frame, names.id, hierarchy.ids, nodes, is_coded=is_coded))
    return rows.shape.of_new_rows(_with_levels(frame, hierarchy, hierarchy.levels[nodes]))


def _with_levels(frame: Frame, hierarchy: Hierarchy, levels: Array) -> Frame:
    frame = frame.with_columns(_labels(frame, LEVEL, hierarchy.level_names, levels, is_coded=True))
    if hierarchy.by is None:
        return frame
    require_columns(
        frame, "With a hierarchy, every frame of forecasts needs `by`. This", [hierarchy.by]
    )
    codes, values = factorize(frame[hierarchy.by])
    pairs, distinct = compact(levels * (len(values) + 1) + codes + 1)
    level, value = np.divmod(distinct, len(values) + 1)
    names = (
        hierarchy.level_names[level] + np.array(["", *map(_suffix, values)], dtype=object)[value]
    )
    return frame.with_columns(_labels(frame, hierarchy.group_column, names, pairs, is_coded=True))


def _suffix(value: Any) -> str:
    """Blank rows turn a pandas column of whole numbers into floats, which must not rename groups."""
    return f"/{int(value) if isinstance(value, float) and value.is_integer() else value}"


def _labels(frame: Frame, name: str, labels: Array, codes: Array, *, is_coded: bool) -> Any:
    column = nw.new_series(name, labels.tolist(), backend=frame.implementation)
    return nw.maybe_reset_index((column.cast(nw.Categorical) if is_coded else column)[codes])
