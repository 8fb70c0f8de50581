"""Making reports, from a calibrator or from any frame of intervals."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.calibration.arrays import read_windows
from conformalforecast.calibration.calibrator import Calibrator
from conformalforecast.calibration.request import Request
from conformalforecast.core.arrays import grown
from conformalforecast.core.errors import OverlapWarning
from conformalforecast.core.history import NEVER, History
from conformalforecast.diagnostics.intervals import Intervals
from conformalforecast.diagnostics.report import Report
from conformalforecast.frames.columns import with_arrays
from conformalforecast.frames.pivot import read_backtest
from conformalforecast.frames.reader import read_rows
from conformalforecast.frames.schema import Names, Schema


def evaluate(
    fitted: Calibrator,
    histories: Sequence[ArrayLike],
    truths: ArrayLike,
    *,
    season_length: int | None = None,
    **columns: ArrayLike,
) -> Report:
    """Forecast from each history and score the intervals. `fitted` does not change.

    An online method is replayed on a copy, and learns each actual only once its date has come.

    Args:
        fitted: A calibrator with a forecaster.
        histories: One (series, time) array for each window, oldest first.
        truths: (series, window, step): what followed each history.
        season_length: The lag of MSIS's scale. By default it comes from the frequency.
        **columns: As for `fit`.
    """
    forecaster, known = fitted._require_forecaster(), fitted._past.actuals
    forecasts, history, schema = read_windows(
        fitted._schema, forecaster, histories, truths, columns, known, held_out=False
    )
    issued = fitted._replay(forecasts, history)
    prepared, bounds = issued.forecasts, issued.bounds
    assert prepared.actual is not None
    series, origin = (np.repeat(key, fitted.horizon) for key in (prepared.series, prepared.origin))
    date = origin + np.tile(np.arange(1, fitted.horizon + 1), len(prepared))
    lower, upper = (list(bounds[..., end].reshape(len(date), -1).T) for end in (0, 1))
    intervals = Intervals(
        schema.model, schema, fitted.method.levels, fitted.method.side, series, origin, date,
        prepared.actual.flatten(), prepared.point.ravel(), lower, upper, history,
    )  # fmt: skip
    overlapping = fitted._overlaps(forecasts).reshape(-1, len(histories)).any(axis=0)
    return _report(intervals, season_length, int(overlapping.sum()))


def evaluate_frame(
    frame: Any,
    model: str | None = None,
    *,
    history: Any = None,
    season_length: int | None = None,
    side: str | None = None,
    fitted: Calibrator | None = None,
    freq: Any = None,
    id_col: str = "unique_id",
    time_col: str = "ds",
    target_col: str = "y",
    cutoff_col: str = "cutoff",
) -> Report:
    """Score the intervals in a frame, from this library or any other.

    Args:
        frame: Ids, dates, actuals, and columns such as `{model}-lo-90` and `{model}-hi-90`. Without
            a cutoff column, each series' rows are one forecast. With a `{model}-total` column, the
            bounds are scored against running totals.
        model: The forecast column. Optional if only one model has intervals.
        history: Ids, dates and actuals, for MSIS and plots. The scale stops at the first cutoff.
        season_length: The lag of MSIS's scale. By default it comes from the frequency.
        side: `"upper"` or `"lower"` for a one-sided bound. Inferred if the other side is infinite.
        fitted: The calibrator that made the intervals. It supplies the names, levels and side,
            and windows that overlap its calibration data are counted.
    """
    schema = Schema(Names(id_col, time_col, target_col, cutoff_col))
    if fitted is not None:
        schema, model, side = fitted._schema, fitted._schema.model, fitted.method.side
    intervals = Intervals.read(frame, model, history, schema, freq, side)
    overlapping = 0
    if fitted is not None:
        intervals = intervals.at_levels(fitted.method.levels)
        last = grown(fitted._evidence.last_date, len(intervals.schema.ids), -NEVER)[
            intervals.series
        ]
        overlapping = len(np.unique(intervals.origin[intervals.origin < last]))
    return _report(intervals, season_length, overlapping)


def replay(fitted: Calibrator, cv_df: Any) -> Any:
    """A backtest frame with the intervals that `fitted` would have issued, day by day.

    It equals calling `observe` and `conformalize` at each cutoff, but changes nothing.
    """
    schema = fitted._dated_schema()
    rows = read_rows(schema, cv_df, "cv_df", required=schema.names.keys, cutoffs=True)
    forecasts, pivot, _ = read_backtest(rows.schema, rows, horizon=fitted.horizon)
    issued = fitted._replay(forecasts, History.from_actuals(forecasts).merged(fitted._past.actuals))
    tables = Request.read(fitted.method).tables(schema.model, issued.forecasts.point, issued.bounds)
    return with_arrays(
        rows.frame, {name: pivot.gather(t) for name, t in tables.items()}
    ).to_native()


def plot_fan(
    frame: Any,
    model: str | None = None,
    *,
    history: Any = None,
    series: Any = None,
    ax: Any = None,
    **columns: str,
) -> Any:
    """Draw one series' intervals, with or without actuals, and return the matplotlib axes.

    Args:
        frame: As for `evaluate_frame`; the output of `forecast` will do.
        series: An id. By default the first.
        **columns: `id_col`, `time_col`, `target_col` and `cutoff_col`.
    """
    from conformalforecast.diagnostics import plots

    schema = Schema(Names.from_keywords(columns))
    intervals = Intervals.read(frame, model, history, schema, None, None)
    first = intervals.schema.ids[intervals.series.min()]
    return plots.fan(intervals, first if series is None else series, ax)


def _report(intervals: Intervals, season_length: int | None, overlapping: int) -> Report:
    report = Report(intervals, season_length, overlapping)
    if overlapping:
        warnings.warn(
            f"{overlapping} holdout windows overlap the calibration windows, so the report is "
            "optimistic. Evaluate on origins at or after the end of the calibration data.",
            OverlapWarning,
            stacklevel=3,
        )
    return report
