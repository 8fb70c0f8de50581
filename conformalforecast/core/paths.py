"""Whole paths of signed errors, which show how errors move together over steps and series."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from conformalforecast.core.arrays import Array, places_from_end
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import date_range

MOST_PATHS = 256
"""For each series. A large panel keeps fewer, so as to stay within `MOST_ERRORS`."""
MOST_ERRORS = 4_000_000
FEWEST_PATHS = 8


@dataclass(frozen=True)
class ErrorPaths:
    """The newest paths of each series, sorted by series and origin.

    Series that were forecast on the same dates keep the same origins, so paths can be drawn for
    all of them together.
    """

    series: Array
    origin: Array
    errors: Array
    """(row, step) actual minus forecast, of running totals if those are bounded. NaN if unknown.

    A learned method may give the actuals' ranks instead, since its band is not centred on the forecast.
    """

    @classmethod
    def of(cls, backtest: Forecasts, errors: Array | None = None) -> ErrorPaths:
        """From a backtest that is sorted by series and origin. Unfinished paths are left out."""
        assert backtest.actual is not None
        errors = backtest.actual - backtest.point if errors is None else errors
        known = ~np.isnan(errors)
        rows = np.flatnonzero(known.any(axis=1))
        series, origin = backtest.series[rows], backtest.origin[rows]
        last_step = backtest.horizon - known[rows, ::-1].argmax(axis=1)
        _, last_date = date_range(series, origin + last_step, series.max(initial=-1) + 1)
        rows = rows[origin + last_step.max(initial=0) <= last_date[series]]

        series = backtest.series[rows]
        cells = max(len(last_date), 1) * backtest.horizon
        kept = np.clip(MOST_ERRORS // cells, FEWEST_PATHS, MOST_PATHS)
        rows = rows[places_from_end(series) <= kept]
        return cls(backtest.series[rows], backtest.origin[rows], errors[rows])
