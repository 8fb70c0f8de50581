"""Tables that tell a user how the issued intervals are doing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from conformalforecast.calibration.ledger import Ledger, verdicts
from conformalforecast.calibration.options import Options
from conformalforecast.core.arrays import Array, Arrays, grown, ratio, run_starts
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.schema import Schema


def coverage(levels: Sequence[float], schema: Schema, ledger: Ledger, by: str | None) -> Any:
    counts = grown(ledger.tally, len(schema.ids))
    if by is None:
        keys, counts = {}, counts.sum(axis=(0, 1))[None]
    elif by == "series":
        keys, counts = {schema.names.id: schema.ids}, counts.sum(axis=1)
    elif by == "step":
        keys, counts = {"step": ledger.scorer.delays(ledger.horizon)}, counts.sum(axis=0)
    else:
        raise InvalidInput(f"by must be None, 'series' or 'step'; got {by!r}.")
    return _frame(_table(levels, keys, counts))


def drifted(levels: Sequence[float], schema: Schema, ledger: Ledger, p_value: float) -> Any:
    periods = {"recent": _recent_counts(ledger, len(schema.ids))}
    if not (ledger.scorer.joint or ledger.scorer.cumulative):
        periods["all"] = grown(ledger.tally, len(schema.ids))[:, 0]
    tables = [_table(levels, {schema.names.id: schema.ids}, counts) for counts in periods.values()]
    chances = np.array([_p_value(t["misses"], t["n"], 1 - t["level"] / 100) for t in tables])
    clearest, chance = chances.argmin(axis=0), chances.min(axis=0)
    rows = np.flatnonzero(chance < p_value)
    rows = rows[np.argsort(chance[rows], kind="stable")]
    table = {name: np.stack([t[name] for t in tables])[clearest[rows], rows] for name in tables[0]}
    table |= {"period": np.array(list(periods))[clearest[rows]], "p_value": chance[rows]}
    return _frame(table)


def _recent_counts(ledger: Ledger, series_count: int) -> Array:
    """(series, 1 + level) counts over the ledger, with one verdict a date: its newest forecast's.

    Misses of overlapping forecasts come in bursts, which a binomial test would take for drift.
    """
    counts = np.zeros((series_count, ledger.tally.shape[2]), dtype=np.int64)
    if not ledger.batches:
        return counts
    issued = [batch.issued.forecasts for batch in ledger.batches]
    series = np.concatenate([forecasts.series for forecasts in issued])
    origin = np.concatenate([forecasts.origin for forecasts in issued])
    order = np.lexsort((origin, series))
    until_next = np.diff(origin[order], append=0)
    until_next[run_starts(series[order]) - 1] = ledger.horizon
    newest_steps = np.empty_like(until_next)
    newest_steps[order] = until_next

    by_batch = np.split(
        newest_steps, np.cumsum([len(forecasts) for forecasts in issued[:-1]], dtype=int)
    )
    for batch, forecasts, steps in zip(ledger.batches, issued, by_batch, strict=True):
        verdict = verdicts(ledger.scorer, batch.issued.bounds, batch.actual)
        is_newest = np.arange(verdict.shape[1]) < steps[:, None]
        if ledger.scorer.joint:
            # One path in each horizon's length of dates.
            is_newest &= (forecasts.origin % ledger.horizon < steps)[:, None]
        np.add.at(counts, forecasts.series, (verdict * is_newest[..., None]).sum(axis=1))
    return counts


def _p_value(misses: Array, judged: Array, alpha: Array) -> Array:
    """Twice the smaller binomial tail of the miss count, if the true miss rate were alpha."""
    from scipy.stats import binom

    tail = np.minimum(binom.cdf(misses, judged, alpha), binom.sf(misses - 1, judged, alpha))
    return np.minimum(2 * tail, 1)


def _table(levels: Sequence[float], keys: Arrays, counts: Array) -> Arrays:
    """(key, 1 + level) counts with one row for each key and level."""
    judged, misses = np.repeat(counts[:, 0], len(levels)), counts[:, 1:].ravel()
    return {
        **{name: np.repeat(values, len(levels)) for name, values in keys.items()},
        "level": np.tile(levels, len(counts)),
        "n": judged.astype(np.int64),
        "misses": misses.astype(np.int64),
        "coverage": 1 - ratio(misses, judged),
    }


def _frame(table: Arrays) -> Any:
    import pandas as pd

    return pd.DataFrame(table)


def plain_reasons(method: Options, is_short_of_scores: Array, horizon: int) -> Array:
    """(row, step) sentences on whose errors set a band, for engines that have no more to say."""
    own, pool = "this series' own past errors", "the past errors of all series, at this one's scale"
    borrowed = f"{pool}, since it has too few of its own"
    wordings = {"series": (own, own), "global": (pool, pool), "auto": (own, borrowed)}[
        method.pooling
    ]
    grouped = (
        "" if method.by is None else f" Each value of {method.by!r} with enough errors has its own."
    )
    sentences = [
        f"{type(method).__name__} set the band from {errors}.{grouped}" for errors in wordings
    ]
    return np.repeat(
        np.array(sentences, object)[is_short_of_scores.astype(int), None], horizon, axis=1
    )
