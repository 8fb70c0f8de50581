"""Sample paths for a frame of forecasts."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformalforecast.calibration.fitted import FittedModel
from conformalforecast.calibration.reading import Reading
from conformalforecast.calibration.request import Request
from conformalforecast.core.arrays import Array, find_unsorted
from conformalforecast.core.checks import check_size
from conformalforecast.core.coherence import add_up
from conformalforecast.core.copula import normal_scores
from conformalforecast.core.errors import InsufficientCalibrationSamples, UnsupportedOperation
from conformalforecast.core.sampling import as_steps, knot_values, make_possible, values_at
from conformalforecast.frames.hierarchy import Hierarchy
from conformalforecast.frames.naming import SAMPLE_ID


def simulate(model: FittedModel, reading: Reading, count: int, seed: int) -> Any:
    """A frame of paths, sorted by series, origin, path and date."""
    check_size(reading.forecasts.point.size * count, "The result")
    paths = model.error_paths
    if paths is None or not len(paths.series):
        raise UnsupportedOperation(
            "Sample paths take their dependence from whole windows of the backtest, and this "
            "calibrator holds none. Calibrate again, with a window that has its last step's actual."
        )
    knots, scorer = _knots(model, reading), model.method.scorer
    series = reading.pivot.series
    # A learned method's paths are about its own centre already.
    is_centred = scorer.at_other_levels.tails != "both" and not model.method.inputs.newest_errors
    rng = np.random.default_rng(seed)
    scores = normal_scores(paths, series, count, rng, centred=is_centred)
    if reading.overrun.extra:
        scores = np.concatenate([scores, scores[..., -reading.overrun.extra :]], axis=-1)
    is_whole = np.logical_or(model.domain.is_whole, ~(knots % 1 > 0).any(axis=(1, 2)))
    values, rises = values_at(knots, scores), model.domain.rises(series)
    make_possible(values, scorer, is_whole, rises)
    if (hierarchy := reading.schema.hierarchy) is not None:
        add_up(values, _parent_rows(reading, hierarchy), scorer.limits, is_whole, rises, rng)
    return _frame(reading, as_steps(values, scorer))


def _parent_rows(reading: Reading, hierarchy: Hierarchy) -> list[Array]:
    """For each level, the row of the total that each row is part of, or -1."""
    nodes = hierarchy.nodes(reading.schema.ids)[reading.pivot.series]
    _, origin = np.unique(reading.pivot.origin, return_inverse=True)
    first_key, parents = origin * len(hierarchy.ids), hierarchy.parents[:, nodes]
    found = find_unsorted(first_key + nodes, first_key + parents)
    return list(np.where(parents >= 0, found, -1))


def _knots(model: FittedModel, reading: Reading) -> Array:
    distribution = model.distribution(reading.forecasts, reading.seen)
    knots, forecasts = knot_values(distribution), distribution.issued.forecasts
    if (is_unserved := np.isnan(knots).any(axis=-1) & forecasts.is_forecast).any():
        row, step = np.argwhere(is_unserved)[0]
        raise InsufficientCalibrationSamples(
            f"Series {reading.schema.name_of(forecasts.series[row])} has too few scores at step "
            f"{step + 1} to draw paths from. Calibrate on more windows, or use pooling='auto'."
        )
    model.warn_about(forecasts, reading.schema, Request.read(model.method))
    return reading.overrun.whole(knots)


def _frame(reading: Reading, values: Array) -> Any:
    """(row, path, step) values as a long frame, with the keys as the user wrote them."""
    names, pivot = reading.schema.names, reading.pivot
    keys = [names.id, names.time]
    if len(pivot.repeated_series):
        keys.append(names.cutoff)
    source = pivot.spread(np.arange(len(reading.shown)), -1)[:, None]
    source = np.broadcast_to(source, values.shape).ravel()
    sample = np.broadcast_to(np.arange(values.shape[1])[:, None], values.shape).ravel()
    kept = slice(None) if source.min() >= 0 else source >= 0
    columns = {SAMPLE_ID: sample[kept], reading.schema.model: values.ravel()[kept]}
    return reading.shape.of_repeated_rows(reading.shown.select(keys), source[kept], columns)
