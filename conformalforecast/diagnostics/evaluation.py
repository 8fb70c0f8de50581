"""Making reports, from a calibrator or from any frame of intervals."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.calibration.arrays import Columns, read_windows
from conformalforecast.calibration.calibrator import Calibrator
from conformalforecast.calibration.fitted import FittedModel
from conformalforecast.calibration.own_columns import renamed
from conformalforecast.calibration.reading import calibrated, on_grid_of
from conformalforecast.calibration.request import Request
from conformalforecast.core.arrays import take_or
from conformalforecast.core.errors import OverlapWarning
from conformalforecast.core.history import NEVER, History
from conformalforecast.diagnostics.intervals import Intervals, no_intervals, read_intervals
from conformalforecast.diagnostics.report import Report
from conformalforecast.frames.columns import with_arrays
from conformalforecast.frames.dating import Calibrated
from conformalforecast.frames.models import Models, QuantileCols, choose_models
from conformalforecast.frames.naming import Names, choose_model
from conformalforecast.frames.pivot import read_backtest
from conformalforecast.frames.reader import read_forecast_rows
from conformalforecast.frames.schema import Schema
from conformalforecast.frames.totals import with_backtest_totals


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
        **columns: As for `Method.fit`.

    Returns:
        The report on the calibrated levels.

    Raises:
        InvalidInput: An array has the wrong shape or an infinite value, or no actual is observed.
        UnsupportedOperation: The calibrator has no forecaster.

    Warns:
        OverlapWarning: A window starts before the end of the calibration data.

    Examples:
        >>> from conformalforecast import SplitConformal
        >>> from conformalforecast.adapters import CallableAdapter
        >>> last_value, y = CallableAdapter(lambda y: y[:, -1:], horizon=1), np.arange(30.0)[None]
        >>> histories, truths = [y[:, :end] for end in range(5, 30)], y[:, 5:, None]
        >>> fitted = SplitConformal().calibrate(last_value, histories[:15], truths[:, :15])
        >>> report = evaluate(fitted, histories[15:], truths[:, 15:])
        >>> report.marginal_coverage, report.mean_interval_width
        (1.0, 2.0)
    """
    found = [
        _replayed(model, fitted._forecaster_of(name), histories, truths, columns)
        for name, model in fitted._models.items()
    ]
    intervals, overlapping = zip(*found, strict=True)
    return _report(intervals, season_length, max(overlapping))


def evaluate_frame(
    frame: Any,
    model: Models = None,
    *,
    history: Any = None,
    quantile_cols: QuantileCols = None,
    season_length: int | None = None,
    side: str | None = None,
    fitted: Calibrator | None = None,
    freq: Any = None,
    id_col: str = "unique_id",
    time_col: str = "ds",
    target_col: str = "y",
    cutoff_col: str = "cutoff",
) -> Report:
    """Score the intervals, quantiles or sample paths in a frame, from this library or any other.

    Args:
        frame: Ids, dates, actuals, and intervals such as `{model}-lo-90` and `{model}-hi-90`,
            quantiles such as `{model}-q-5` or `0.05`, or paths with a `sample_id`. Quantiles with
            equal tails make intervals too, and paths make them at levels 50, 80 and 90. Without a
            cutoff column, each series' rows are one forecast. With a `{model}-total` column, the
            forecasts are scored against running totals.
        model: The forecast column, or a list of them. By default every model that has intervals,
            quantiles or paths.
        history: Ids, dates and actuals, for MSIS and plots. The scale stops at the first cutoff.
            If `frame` has no column of actuals, they are taken from here.
        quantile_cols: For one model, other quantile columns by probability, as for `calibrate_frame`.
        season_length: The lag of MSIS's scale. By default it comes from the frequency.
        side: `"upper"` or `"lower"` for a one-sided bound. Inferred if the other side is infinite.
        fitted: The calibrator that made the intervals. It supplies the model, names, levels and
            side in place of those arguments, and windows that overlap its calibration data are
            counted. With a hierarchy, the totals' actuals are summed.
        freq: A pandas or polars frequency, or a whole number. Inferred if left out.
        id_col: The column of ids.
        time_col: The column of dates.
        target_col: The column of actuals.
        cutoff_col: The column of each forecast's last known date.

    Returns:
        The report on every level of the frame, or on those of `fitted`.

    Raises:
        InvalidInput: A frame or an option is malformed, there are no intervals, quantiles or paths,
            or no row has both those and an actual.

    Warns:
        OverlapWarning: A window starts before the end of the calibration data of `fitted`.

    Examples:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"unique_id": "a", "ds": range(4), "y": [1, 2, 3, 9]})
        >>> report = evaluate_frame(frame.assign(**{"m-lo-80": 0, "m-hi-80": 4}))
        >>> report.marginal_coverage, report.mean_interval_width
        (0.75, 4.0)
    """
    if fitted is None:
        schema = Schema(Names(id_col, time_col, target_col, cutoff_col))
        intervals = read_intervals(
            schema, frame, model, history=history, quantile_cols=quantile_cols, freq=freq, side=side
        )
        return _report(intervals, season_length, 0)
    first, method = fitted._first, fitted.method
    intervals = read_intervals(
        first.schema,
        frame,
        choose_models(model, fitted.models) if len(fitted.models) > 1 else fitted.models,
        history=history,
        side=method.side,
        calibrated=Calibrated(fitted.horizon),
        path_levels=method.levels,
        known=first.past.actuals,
    )
    series, origin = intervals[0].series, intervals[0].origin
    overlapping = np.unique(origin[origin < take_or(first.evidence.last_date, series, -NEVER)])
    return _report(
        [each.at_levels(method.levels) for each in intervals], season_length, len(overlapping)
    )


def replay(fitted: Calibrator, cv_df: Any) -> Any:
    """Add to a backtest the intervals that `fitted` would have issued, day by day.

    It equals calling `observe` and `conformalize` at each cutoff, but changes nothing.

    Args:
        fitted: A calibrator with ids and dates, as from `calibrate_frame` or `calibrate_cv`.
        cv_df: Ids, dates, cutoffs, actuals and the forecast column.

    Returns:
        The same rows in the same kind of frame, with bounds at the calibrated levels. They are NaN
        for a series with too few scores, where `conformalize` would raise.

    Raises:
        InvalidInput: The frame is malformed, or reaches past the calibrated horizon.
        UnsupportedCapability: It lacks the quantile columns that the score needs.
        UnsupportedOperation: The calibrator was fitted on arrays.

    Examples:
        An online method widens its interval once it has seen the error of 5:

        >>> import pandas as pd
        >>> from conformalforecast import NonexchangeableConformalPrediction as NexCP
        >>> cv_df = pd.DataFrame({"unique_id": "a", "cutoff": range(14), "ds": range(1, 15)})
        >>> cv_df = cv_df.assign(y=[1.0] * 12 + [5.0] * 2, m=0.0)
        >>> replay(NexCP().calibrate_frame(cv_df[:12]), cv_df[12:])
           unique_id  cutoff  ds    y    m  m-lo-90  m-hi-90
        12         a      12  13  5.0  0.0     -1.0      1.0
        13         a      13  14  5.0  0.0     -5.0      5.0
    """
    for model in fitted._models.values():
        cv_df = replay_model(model, cv_df)
    return cv_df


def plot_fan(
    frame: Any,
    model: str | None = None,
    *,
    history: Any = None,
    quantile_cols: QuantileCols = None,
    series: Any = None,
    ax: Any = None,
    **columns: str,
) -> Any:
    """Draw one series' intervals, with or without actuals.

    Args:
        frame: As for `evaluate_frame`; the output of `forecast` will do.
        model: The forecast column. Optional if only one model has intervals.
        history: Ids, dates and actuals, whose latest values are drawn before the intervals.
        quantile_cols: As for `evaluate_frame`.
        series: An id. By default the first.
        ax: The matplotlib axes to draw on. By default those of a new figure.
        **columns: `id_col`, `time_col`, `target_col` and `cutoff_col`.

    Returns:
        The matplotlib axes.

    Raises:
        InvalidInput: A frame is malformed, or there are no intervals for the series.

    Examples:
        >>> import matplotlib.pyplot as plt
        >>> import pandas as pd
        >>> history = pd.DataFrame({"unique_id": "a", "ds": [1, 2, 3], "y": [1, 3, 2]})
        >>> frame = pd.DataFrame({"unique_id": "a", "ds": [4, 5], "m-lo-80": 0, "m-hi-80": 4})
        >>> ax = plot_fan(frame, history=history)
        >>> ax.get_legend_handles_labels()[1]
        ['history', '80%', 'forecast']
        >>> plt.close(ax.figure)
    """
    from conformalforecast.diagnostics import plots

    schema = Schema(Names.from_keywords(columns))
    found = read_intervals(
        schema, frame, model, history=history, quantile_cols=quantile_cols, need_actuals=False
    )
    by_name = {each.model: each for each in found if each.levels}
    if not by_name:
        raise no_intervals(found[0].model)
    intervals = by_name[choose_model(None, list(by_name), "model")]
    first = intervals.schema.ids[intervals.series.min()]
    return plots.fan(intervals, first if series is None else series, ax)


def replay_model(model: FittedModel, cv_df: Any) -> Any:
    schema, names = model.dated_schema(), model.schema.names
    rows, _ = read_forecast_rows(
        schema,
        cv_df,
        "cv_df",
        required=[names.cutoff, names.target],
        calibrated=calibrated(model.ledger),
    )
    rows = with_backtest_totals(rows, calibrated=calibrated(model.ledger))
    forecasts, pivot, _ = read_backtest(rows.schema, rows, horizon=model.horizon)
    past = on_grid_of(rows, model.past, schema)
    past = replace(past, actuals=History.from_actuals(forecasts).merged(past.actuals))
    issued, overrun = model.replay(forecasts, past)
    tables = Request.read(model.method).tables(schema.model, issued.forecasts.point, issued.bounds)
    columns = {name: pivot.gather(table) for name, table in overrun.unfold(tables).items()}
    return rows.shape.of_same_rows(with_arrays(renamed(rows.frame, schema, columns), columns))


def _replayed(
    model: FittedModel,
    forecaster: ForecasterAdapter,
    histories: Sequence[ArrayLike],
    truths: ArrayLike,
    columns: Columns,
) -> tuple[Intervals, int]:
    """One model's intervals on array windows, and how many of those overlap its calibration."""
    forecasts, history, schema = read_windows(
        model.schema, forecaster, histories, truths, columns, model.past.actuals, held_out=False
    )
    issued, _ = model.replay(forecasts, replace(model.past, actuals=history))
    prepared, bounds = issued.forecasts, issued.bounds
    assert prepared.actual is not None
    series, origin = (np.repeat(key, model.horizon) for key in (prepared.series, prepared.origin))
    date = origin + np.tile(np.arange(1, model.horizon + 1), len(prepared))
    lower, upper = (list(bounds[..., end].reshape(len(date), -1).T) for end in (0, 1))
    intervals = Intervals(
        schema.model, schema, model.method.levels, model.method.side, series, origin, date,
        prepared.actual.flatten(), prepared.point.ravel(), lower, upper, history,
        median=None if issued.median is None else issued.median.ravel(),
    )  # fmt: skip
    return intervals, int(model.overlaps(forecasts).reshape(-1, len(histories)).any(axis=0).sum())


def _report(intervals: Sequence[Intervals], season_length: int | None, overlapping: int) -> Report:
    report = Report(intervals, season_length, overlapping)
    if overlapping:
        warnings.warn(
            f"{overlapping} holdout windows overlap the calibration windows, so the report is "
            "optimistic. Evaluate on origins at or after the end of the calibration data.",
            OverlapWarning,
            stacklevel=3,
        )
    return report
