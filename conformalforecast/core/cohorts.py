"""Grouping series that end on different dates, so that few fits serve them all."""

from dataclasses import replace

import numpy as np

from conformalforecast.core.arrays import Array, stable_order
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.scores import Scorer

MAX_COHORTS = 4
# A further vintage must lower the relative error of its pools by this much.
_ERROR_TOLERANCE = 0.01


def cohort_leaders(ends: Array, tolerance: float) -> Array:
    """The positions in the sorted `ends` at which cohorts start, the first among them.

    Each series makes do with the fit of its cohort's leader, and loses what it lies ahead of that.
    A new cohort starts wherever that saves most, if its leader gains more than `tolerance`.
    """
    leaders = np.arange(len(ends))[:1]
    while len(leaders) < MAX_COHORTS:
        cohort = np.searchsorted(ends[leaders], ends, side="right") - 1
        lag = ends - ends[leaders][cohort]
        # A new leader gives its lag back to itself and to the later series of its cohort.
        followers = np.searchsorted(cohort, cohort, side="right") - np.searchsorted(ends, ends)
        gain = np.where(lag > tolerance, lag * followers.astype(float), 0)
        if not gain.any():
            break
        leaders = np.sort(np.append(leaders, gain.argmax()))
    return leaders


def vintage_leaders(scores: Array) -> Array:
    """From the rising counts of scores at the ends of series, the positions to calibrate as of."""
    # The error of a threshold falls with the root of the number of scores.
    return cohort_leaders(-(scores**-0.5), _ERROR_TOLERANCE)


def as_of(backtest: Forecasts, date: int) -> Forecasts:
    """The windows that had begun by a date, with the actuals that were known then."""
    begun = backtest.take(np.flatnonzero(backtest.origin < date))
    assert begun.actual is not None
    dates = begun.origin[:, None] + np.arange(1, begun.horizon + 1)
    return replace(begun, actual=np.where(dates <= date, begun.actual, np.nan))


def scores_until(scorer: Scorer, backtest: Forecasts, is_scored: Array, dates: Array) -> Array:
    """How many scores the thinnest step had by each date."""
    if scorer.cumulative:
        is_scored = np.logical_and.accumulate(is_scored, axis=1)
    order, delays = stable_order(backtest.origin), scorer.delays(backtest.horizon)
    origins, is_scored = backtest.origin[order], ~scorer.worst_of_path(~is_scored[order])
    counts = [
        np.searchsorted(origins[its_rows], dates - delay, side="right")
        for its_rows, delay in zip(is_scored.T, delays, strict=True)
        if its_rows.any()
    ]
    return np.min(counts, axis=0)
