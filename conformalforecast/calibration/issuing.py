"""From a frame of forecasts to the same frame with intervals."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conformalforecast.calibration.engines.base import Issued
from conformalforecast.calibration.options import Options
from conformalforecast.calibration.pipeline import Pipeline
from conformalforecast.core.arrays import Array, check_between
from conformalforecast.core.errors import InsufficientCalibrationSamples, OverlapWarning
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import History, Past, later_of
from conformalforecast.core.ranks import scores_needed
from conformalforecast.frames import names
from conformalforecast.frames.columns import Frame, with_arrays
from conformalforecast.frames.keys import Rows
from conformalforecast.frames.layout import Layout
from conformalforecast.frames.pivot import Pivot, implied_origins


def read_probabilities(quantiles: Sequence[float]) -> Array:
    return np.unique([check_between(q, "A quantile", 0, 1) for q in np.atleast_1d(quantiles)])


def added_columns(method: Options, model: str, quantiles: Sequence[float] = ()) -> list[str]:
    """The columns that a frame gains: any total, the bounds from lowest to highest, quantiles."""
    return [
        *[names.total_column(model)] * method.cumulative,
        *(names.bound_column(model, "lo", level) for level in reversed(method.levels)),
        *(names.bound_column(model, "hi", level) for level in method.levels),
        *(names.calibrated_quantile_column(model, p) for p in read_probabilities(quantiles)),
    ]


def with_intervals(
    frame: Frame, pivot: Pivot, columns: list[str], issued: Issued, quantiles: Array | None = None
) -> Frame:
    """The frame with the `added_columns`."""
    by_level = np.moveaxis(issued.bounds, 2, 0)
    tables = [issued.forecasts.point, *by_level[::-1, ..., 0], *by_level[..., 1]]
    tables += [] if quantiles is None else list(np.moveaxis(quantiles, 2, 0))
    # The point leads the tables, and has a column only where it is a total.
    named = zip(columns, tables[-len(columns) :], strict=True)
    return with_arrays(frame, {name: pivot.gather(table) for name, table in named})


def read_forecasts(
    pipeline: Pipeline, layout: Layout, rows: Rows, history: Rows | None, past: Past
) -> tuple[Forecasts, Pivot, Past]:
    """The forecasts in a frame, their cells, and the past that they may draw on."""
    origins, count = rows.origins, len(layout.keys.ids)
    if origins is None:
        last_known = later_of(past.actuals.padded(count).last, pipeline.learned_until)
        origins = implied_origins(rows, last_known, pipeline.horizon)
    pivot = Pivot.of(rows, origins, pipeline.horizon)
    forecasts, target = layout.read_cells(rows, pivot, history), layout.keys.names.target
    if target in rows.frame.columns and (np.diff(pivot.series) == 0).any():
        # In a holdout with several cutoffs, earlier windows' actuals are the later ones' past.
        holdout = replace(forecasts, actual=pivot.spread(rows.finite(target)))
        revealed = Past(History.from_actuals(holdout), History.of_errors(holdout))
        past = revealed.merged(past.actuals, past.errors)
    return forecasts, pivot, past


def issue(pipeline: Pipeline, layout: Layout, forecasts: Forecasts, past: Past) -> Issued:
    engine = pipeline.engine
    issued = engine.issue(pipeline.prepare(forecasts, past))
    _refuse_unserved(layout, issued.forecasts, issued.bounds[:, :, -1, 0], engine.scorer.needed)
    return issued


def quantiles_of(
    pipeline: Pipeline, layout: Layout, forecasts: Forecasts, past: Past, probabilities: Array
) -> Array | None:
    if not len(probabilities):
        return None
    values = pipeline.quantiles(forecasts, past, probabilities)
    needed = scores_needed(min(probabilities[0], 1 - probabilities[-1]))
    _refuse_unserved(layout, forecasts, np.minimum(values[..., 0], values[..., -1]), needed)
    return values


def warn_of_overlap(pipeline: Pipeline, forecasts: Forecasts) -> None:
    if overlapping := int(pipeline.overlaps(forecasts).sum()):
        warnings.warn(
            f"{overlapping:,} of {len(forecasts):,} forecasts overlap actuals that the calibrator "
            "has already learned from, so their intervals are not out of sample.",
            OverlapWarning,
            stacklevel=4,
        )


def _refuse_unserved(layout: Layout, forecasts: Forecasts, values: Array, needed: int) -> None:
    unserved = np.isnan(values)
    if unserved.any() and (unserved := unserved & forecasts.is_forecast).any():
        row, step = np.argwhere(unserved)[0]
        raise InsufficientCalibrationSamples(
            f"Series {layout.keys.ids.name(forecasts.series[row])} has too few calibration scores "
            f"at step {step + 1}: {needed} are needed. Use more windows, or pool more series."
        )
