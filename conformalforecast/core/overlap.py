"""How much less than their number the scores of overlapping windows say."""

from __future__ import annotations

import numpy as np

from conformalforecast.core.arrays import Array, ratio, run_starts, sample_rows
from conformalforecast.core.forecasts import ScaledForecasts
from conformalforecast.core.scores import Scorer

# The conformal rank allows for n scores. If they are worth only m, coverage falls by about half of
# 1 / m - 1 / n. A series keeps to its own scores while that difference is below this.
_TOLERANCE = 0.03
_STANDARD_ERRORS = 2
_MOST_CELLS = 100_000


def fewest_own_scores(
    scorer: Scorer, backtest: ScaledForecasts, *, is_start: bool = False
) -> tuple[int, ...]:
    """For each step, how many scores a series needs for their overlap not to matter.

    With a correlation r between successive scores, each is worth (1 - r) / (1 + r) independent ones,
    and at least the share of its dates that the one before did not span. A lone series has no pool
    to turn to, so it needs none, and the result is then empty.

    Where the backtest `is_start` of the one that is judged, its series may be too short to show r.
    Overlap is then taken to matter until they show that it does not.
    """
    present = backtest.series[run_starts(backtest.series)]
    if len(present) < 2:
        return ()
    chosen = sample_rows(present, max(len(present) * _MOST_CELLS // backtest.point.size, 2))
    sample = backtest.take(np.flatnonzero(np.isin(backtest.series, chosen)))
    followed = np.flatnonzero(np.diff(sample.series) == 0)
    if not len(followed):
        return ()
    apart = np.diff(sample.origin)[followed, None]
    fresh_share = np.minimum(apart / scorer.delays(sample.horizon), 1).mean(axis=0)

    scores = _standardized(scorer.scores(sample, sample.actual)[:, :, -1, -1], sample.series)
    margin = -_STANDARD_ERRORS
    if is_start:
        scores[np.bincount(sample.series)[sample.series] < scorer.needed] = np.nan
        margin = _STANDARD_ERRORS
    products = scores[followed] * scores[followed + 1]
    pairs = np.isfinite(products).sum(axis=0).clip(min=1)
    correlation = np.nansum(products, axis=0) / pairs + margin / np.sqrt(pairs)
    correlation = correlation.clip(0, 1)
    worth = np.maximum((1 - correlation) / (1 + correlation), fresh_share)
    fewest = np.ceil((1 / worth - 1) / _TOLERANCE).astype(int)
    return tuple(fewest.tolist()) if fewest.max() > scorer.needed else ()


def _standardized(scores: Array, series: Array) -> Array:
    """Within each series and step. NaN where those never differ by more than rounding."""
    starts, is_known = run_starts(series), ~np.isnan(scores)

    def means(values: Array) -> Array:
        sums = np.add.reduceat(np.where(is_known, values, 0), starts, dtype=float)
        found = ratio(sums, np.add.reduceat(is_known, starts, dtype=float))
        return np.repeat(found, np.diff(starts, append=len(series)), axis=0)

    mean = means(scores)
    deviation = np.sqrt(means((scores - mean) ** 2))
    return ratio(scores - mean, np.where(deviation > 1e-6 * np.abs(mean), deviation, 0))
