"""Running coverage of the intervals that were issued."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from conformalforecast.calibration.ledger import Ledger
from conformalforecast.core.arrays import Array, grown, run_starts
from conformalforecast.core.records import Saved
from conformalforecast.core.scorer import Scorer


@dataclass
class Tally(Saved):
    """(series, step, 1 + level) counts since calibration: intervals judged, then misses."""

    counts: Array

    @classmethod
    def empty(cls, scorer: Scorer, horizon: int) -> Tally:
        return cls(np.zeros((0, len(scorer.delays(horizon)), 1 + len(scorer.alphas)), np.int32))

    def add(self, series: Array, steps: slice, change: Array) -> None:
        self.counts = grown(self.counts, series.max() + 1)
        if (series[1:] > series[:-1]).all():
            self.counts[series, steps] += change
        else:
            np.add.at(self.counts[:, steps], series, change)


def verdicts(scorer: Scorer, bounds: Array, actual: Array) -> Array:
    """(row, step, 1 + level) zeros and ones, in the layout of a tally."""
    judged = ~np.isnan(actual)
    judged = np.logical_and.reduce(judged, 1, keepdims=True) if scorer.joint else judged
    missed = scorer.outside(bounds, actual).any(axis=-1) & judged[..., None]
    return np.concatenate([judged[..., None], missed], axis=-1).astype(np.int32)


def recent_counts(scorer: Scorer, ledger: Ledger, series_count: int) -> Array:
    """(series, 1 + level) counts over the ledger, with one verdict a date: its newest forecast's.

    Misses of overlapping forecasts come in bursts, which a binomial test would take for drift.
    """
    counts = np.zeros((series_count, 1 + len(scorer.alphas)), dtype=np.int64)
    if not ledger.pages:
        return counts
    series = np.concatenate([page.series for page in ledger.pages])
    origin = np.concatenate([page.origin for page in ledger.pages])
    order = np.lexsort((origin, series))
    until_next = np.diff(origin[order], append=0)
    until_next[run_starts(series[order]) - 1] = ledger.horizon
    newest_steps = np.empty_like(until_next)
    newest_steps[order] = until_next
    start = 0
    for page in ledger.pages:
        verdict = verdicts(scorer, page.issued.bounds, page.actual)
        is_newest = np.arange(verdict.shape[1]) < newest_steps[start : start + len(page), None]
        if scorer.joint:
            is_newest &= (page.origin % ledger.horizon < newest_steps[start : start + len(page)])[
                :, None
            ]
        np.add.at(counts, page.series, (verdict * is_newest[..., None]).sum(axis=1))
        start += len(page)
    return counts


def binomial_p_value(misses: Array, judged: Array, alpha: Array) -> Array:
    """Twice the smaller tail of the miss count, if the true miss rate were alpha."""
    from scipy.stats import binom

    tail = np.minimum(binom.cdf(misses, judged, alpha), binom.sf(misses - 1, judged, alpha))
    return np.minimum(2 * tail, 1)
