"""The dates up to which a global model is trained, so that few fits serve all origins."""

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.cohorts import cohort_leaders
from conformalforecast.core.history import NEVER, History

# A fit of its own is not worth it for a cohort that would gain less than this share of a series.
_TOLERANCE = 0.05


def cohort_lags(anchors: Array, counted: Array, history: History) -> Array:
    """How far each series' fits move back, to be shared with series whose windows are earlier.

    Args:
        anchors: A date for each series that moves with its windows, such as its last.
        counted: Which series have a say. Any other joins the cohort before it, or gets `NEVER`.
        history: The training data.
    """
    dates = np.sort(anchors[counted])
    if not len(dates):
        return np.full(len(anchors), NEVER)
    leaders = dates[cohort_leaders(dates, _TOLERANCE * np.median(history.lengths))]
    cohort = np.searchsorted(leaders, anchors, side="right") - 1
    return np.where(cohort < 0, NEVER, anchors - leaders[cohort])


def fit_dates(due: Array, cutoffs: Array, history: History, rows_needed: int) -> Array:
    """The date of each origin's fit: when it is due, if there is enough data by then.

    Otherwise the first possible fit stands in, renewed whenever the data has doubled. An origin
    that no fit can precede gets `NEVER`.
    """
    starts = history.first[history.lengths >= rows_needed]
    if not len(starts):
        return np.full(len(due), NEVER)
    before = starts.min() - 1
    doublings = np.log2(np.maximum((cutoffs - before) / rows_needed, 1)).astype(np.int64)
    dates = np.where(due >= before + rows_needed, due, before + (rows_needed << doublings))
    return np.where(dates <= cutoffs, dates, NEVER)
