"""How much outcomes teach. Rows that share a date share its shocks, so dates are what is counted."""

from __future__ import annotations

import numpy as np

from conformalforecast.core.arrays import Array

# The assumed correlation between two series' scores on one date. However many series there are, a
# date is then worth no more than 50 independent outcomes.
_SHARED_SHOCK = 0.02
# The dates of one horizon share the error that the forecast started with. A date's worth falls by
# this power of the horizon, which would be 0 for white noise and nearly 1 for a random walk.
_OVERLAP = 0.8


def worth(
    series: Array, date: Array, pool: Array, horizon: int, memory: float
) -> tuple[Array, Array]:
    """Each outcome's weight in independent outcomes, and the total of each pool, numbered from 0.

    The weights fade by the factor e with every `memory` outcomes that their pool had later. The
    totals do not fade.
    """
    span, count = int(np.ptp(date)) + 1, int(series.max()) + 1
    days, day, outcomes = np.unique(
        pool * span + (date.max() - date), return_inverse=True, return_counts=True
    )
    members = np.bincount(np.unique(day * count + series) // count)
    each_day = members / (1 + _SHARED_SHOCK * (members - 1)) / horizon**_OVERLAP
    totals = np.bincount(days // span, each_day)
    later = each_day.cumsum() - each_day - (totals.cumsum() - totals)[days // span]
    return (each_day * np.exp(-later / memory) / outcomes)[day], totals
