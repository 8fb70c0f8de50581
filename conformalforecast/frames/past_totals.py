"""Summing the actuals of a hierarchy's totals."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import NEVER, History, Past, later_of
from conformalforecast.frames.hierarchy import ENOUGH
from conformalforecast.frames.schema import Schema


def with_total_actuals(
    schema: Schema, known: History, arrived: History, *, is_exact: bool
) -> History:
    """The arrived actuals, with the totals on their dates that those and the known ones give."""
    if schema.hierarchy is None or not len(arrived.values):
        return arrived
    count, start = len(schema.ids), arrived.first[arrived.lengths > 0].min()
    recent = known.merged(arrived).padded(count).between(np.full(count, start), arrived.last.max())
    return _total_actuals(schema, recent, is_exact=is_exact).merged(arrived).padded(count)


def for_calibration(
    schema: Schema, backtest: Forecasts, past: Past
) -> tuple[Schema, Forecasts, Past]:
    """The schema that knows which series have stopped, and the past with its totals."""
    hierarchy, actual = schema.hierarchy, backtest.actual
    if hierarchy is None:
        return schema, backtest, past
    assert actual is not None
    nodes, ends = hierarchy.nodes(schema.ids), hierarchy.ends.copy()
    # The history may lack series that the backtest has.
    revealed = History.from_actuals(backtest).padded(len(nodes))
    last = later_of(revealed.last, past.actuals.last)
    has_stopped = (last > -NEVER) & (last <= last.max() - backtest.horizon)
    ends[nodes[has_stopped]] = last[has_stopped]
    schema = replace(schema, hierarchy=replace(hierarchy, ends=ends))
    actuals = with_total_actuals(schema, revealed, past.actuals, is_exact=False)

    # Items too young to backtest are in a total's history. They join its windows with no error.
    whole = actuals.window(backtest.series, backtest.origin + 1, backtest.horizon)
    young = np.nan_to_num(whole - actual) * ~hierarchy.is_bottom[nodes[backtest.series], None]
    quantiles = None if backtest.quantiles is None else backtest.quantiles + young[..., None]
    backtest = replace(
        backtest, point=backtest.point + young, actual=actual + young, quantiles=quantiles
    )
    return schema, backtest, replace(past, actuals=actuals)


def _total_actuals(schema: Schema, actuals: History, *, is_exact: bool) -> History:
    """The totals of the bottom series' actuals, on the dates that they are known.

    Unless `is_exact`, a series' last value stands in for a missing one, where most are known.
    """
    hierarchy = schema.hierarchy
    assert hierarchy is not None
    node_of = hierarchy.nodes(schema.ids)
    series, dates = actuals.coordinates()
    is_known = ~np.isnan(actuals.values)
    newest_known = np.maximum.accumulate(np.where(is_known, np.arange(len(dates)), 0))
    is_member = hierarchy.is_bottom[node_of[series]] & (series[newest_known] == series)
    is_member &= is_known if is_exact else is_known[newest_known]
    values, nodes = actuals.values[newest_known[is_member]], node_of[series[is_member]]
    is_known, dates = is_known[is_member], dates[is_member]

    code_of, first = np.full(len(hierarchy.ids), -1), np.full(len(hierarchy.ids), NEVER)
    code_of[node_of], first[node_of] = np.arange(len(node_of)), actuals.born
    last = hierarchy.ends.copy()
    last[node_of] = np.maximum(last[node_of], actuals.last)
    start, parts = dates.min(initial=NEVER), [(series[:0], dates[:0], values[:0])]
    for group in hierarchy.groups(nodes, dates - start):
        code, date = code_of[group.total], group.slot + start
        alive = group.alive(first, last, date)
        kept = (group.counts >= alive) & (group.sum(is_known) >= ENOUGH * alive)
        kept &= code >= 0
        parts.append((code[kept], date[kept], group.sum(values)[kept]))
    return History.scatter(*map(np.concatenate, zip(*parts, strict=True)))
