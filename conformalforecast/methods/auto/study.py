"""Learning from a panel's whole history, in stages, so that the backtest stays held out in time."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from conformalforecast.core.arrays import Array, in_threads, ranges
from conformalforecast.core.forecasts import COVARIATE, Forecasts
from conformalforecast.core.history import NEVER, Past, date_range
from conformalforecast.methods.auto.effects import Effects, terms_of
from conformalforecast.methods.auto.historian import Historian
from conformalforecast.methods.auto.tuning import Examples, Tuning, tune

_MOST_ORIGINS = 8_000
_STEPS_PER_ORIGIN = 6
_MOST_REGRESSIONS = 1_000
_MOST_SCORES = 1_000_000
# The actuals of one horizon count as this power of it fewer, in choosing how long to tune.
_OVERLAP = 0.75
# A cycle that a history has been through less often would only tell its dates apart.
_FEWEST_CYCLES = 1.5


class Stage(NamedTuple):
    historian: Historian
    rows: Array
    """The rows of the backtest whose origins come after all that the historian learned from."""


def study(historian: Historian, backtest: Forecasts, past: Past) -> tuple[Historian, list[Stage]]:
    """What all of the history teaches; and for each half of the backtest, what came before it."""
    history = historian.history(past).padded(int(backtest.series.max()) + 1)
    first, last = date_range(backtest.series, backtest.origin, len(history))
    # A series with no backtest is cut where most are, since it shares their shocks.
    start = np.where(first < NEVER, first, np.median(first[first < NEVER])).astype(np.int64)
    middle = start + np.where(first < NEVER, last - start + 1, 0) // 2
    lengths = history.lengths[history.lengths > 0]
    periods = [
        p for p in historian.periods if len(lengths) and np.median(lengths) >= _FEWEST_CYCLES * p
    ]
    early = final = replace(historian, periods=periods)

    if terms := terms_of(_covariates(backtest, past)):
        blank = replace(early, effects=Effects(terms, np.empty(0)))
        early, final = (_with_effects(blank, past, until) for until in (start, history.last))
    examples, series, dates = _examples(early, past, backtest.horizon)

    def tuned_until(until: Array) -> Tuning | None:
        rows = np.flatnonzero((dates <= until[series]) & ~np.isnan(examples.target[:, 0]))
        actuals = len(np.unique(history.positions(series[rows], dates[rows])))
        return tune(examples, rows, len(terms), actuals / backtest.horizon**_OVERLAP)

    is_late = backtest.origin >= middle[backtest.series]
    stages = [
        Stage(replace(early, tuning=tuned_until(until)), np.flatnonzero(is_in))
        for until, is_in in ((start, ~is_late), (middle, is_late))
        if is_in.any()
    ]
    return replace(final, tuning=tuned_until(history.last)), stages


def _covariates(backtest: Forecasts, past: Past) -> dict[str, tuple[Array, bool]]:
    """A sample of each covariate's values, and whether they are labels."""
    found = {}
    for name, values in backtest.columns.items():
        if name.startswith(COVARIATE):
            known = past.covariates[name].values
            found[name] = known[:: 1 + len(known) // _MOST_SCORES], values.dtype.kind != "f"
    return found


def _with_future(
    historian: Historian, past: Past, series: Array, origin: Array, horizon: int
) -> Forecasts:
    """Rows of the history, with the actuals and covariates that followed them."""
    ahead = series, origin + 1, horizon
    actual = historian.history(past).window(*ahead)
    columns = {name: past.covariates[name].window(*ahead) for name in historian.columns}
    return Forecasts(series, origin, actual, actual, columns=columns)


@np.errstate(all="ignore")
def _with_effects(historian: Historian, past: Past, until: Array) -> Historian:
    """With the panel's coefficients, from windows that tile each history up to its date."""
    assert historian.effects is not None
    history = historian.history(past).padded(len(until))
    counts = np.maximum(-((history.first - until - 1) // historian.memory), 1)
    series = np.repeat(np.arange(len(until)), counts)
    windows_back = ranges(np.zeros_like(counts), counts)
    origin = until[series] - historian.memory * windows_back
    chosen = np.random.default_rng(0).permutation(len(series))[:_MOST_REGRESSIONS]
    rows = _with_future(historian, past, series[chosen], origin[chosen], 1)
    moments = []
    for block in historian.blocks(len(rows), 1, past):
        part = rows.take(block)
        values = historian.window(history, part.series, part.origin)
        moments.append(historian.regression(part, past, values).moments.sum(axis=0))
    return replace(historian, effects=historian.effects.fitted_to(np.sum(moments, axis=0)))


def _examples(historian: Historian, past: Past, horizon: int) -> tuple[Examples, Array, Array]:
    """Cells drawn from all of the history, with the series and the date of each."""
    history, rng = historian.history(past), np.random.default_rng(0)
    # The first dates of a history are left out: forecasts are not made with so little to go on.
    skipped = np.minimum(2 * historian.season + 4, history.lengths // 3)
    counts = np.maximum(history.lengths - skipped - 1, 0)
    counts[0] += not counts.any()
    chosen = np.sort(rng.choice(counts.sum(), min(counts.sum(), _MOST_ORIGINS), replace=False))
    series = np.searchsorted(counts.cumsum(), chosen, side="right")
    origin = (history.first + skipped - counts.cumsum() + counts)[series] + chosen

    each = min(horizon, _STEPS_PER_ORIGIN)
    steps = 1 + ((np.arange(each) + rng.random((len(series), each))) * horizon / each).astype(int)

    def read(block: slice) -> Examples:
        rows = _with_future(historian, past, series[block], origin[block], horizon)
        return historian.examples(rows, past, steps[block])

    parts = in_threads(read, historian.blocks(len(series), each, past))
    joined = map(np.concatenate, zip(*parts, strict=True))
    return Examples(*joined), np.repeat(series, each), (origin[:, None] + steps).ravel()
