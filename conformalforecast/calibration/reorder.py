"""Reorder points: each item's quantile of its total demand over its lead time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from conformalforecast.calibration.fitted import FittedModel
from conformalforecast.calibration.reading import Reading
from conformalforecast.calibration.request import Request
from conformalforecast.core.arrays import Array, find, stable_order
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.columns import with_arrays
from conformalforecast.frames.policy import Policy

# A distribution gives every row every quantile, so items with many service levels go in batches.
_VALUES_AT_ONCE = 4_000_000


def reorder_points(model: FittedModel, reading: Reading, policy_df: Any) -> Any:
    policy = Policy.read(policy_df, reading.schema, model.horizon)
    rows, step = _rows_of(policy, reading), policy.lead_times - 1
    expected = reading.forecasts.point.cumsum(axis=1)[rows, step]
    policy.refuse(np.isnan(expected), "lacks a forecast for a date of its lead time")

    points, chances = np.empty(len(rows)), policy.service_levels / 100
    for batch in _batches(chances, model.horizon):
        points[batch] = _quantiles(model, reading, rows[batch], step[batch], chances[batch])
    points = np.where(model.domain.rises(policy.series), np.maximum(points, 0), points)
    request = Request.read(model.method, [], [chances.min(), chances.max()])
    model.warn_about(reading.forecasts.take(np.unique(rows)), reading.schema, request)

    columns = {
        "expected_demand": expected,
        "reorder_point": points,
        "safety_stock": points - expected,
    }
    return with_arrays(policy.frame, columns).to_native()


def _rows_of(policy: Policy, reading: Reading) -> Array:
    """Each item's forecast."""
    if len(repeated := reading.pivot.repeated_series):
        name = reading.schema.name_of(repeated[0])
        raise InvalidInput(f"forecast_df has several cutoffs for series {name}. Keep the newest.")
    rows = find(reading.pivot.series, policy.series)
    policy.refuse(rows < 0, "has no forecast")
    return rows


def _batches(chances: Array, horizon: int) -> Iterator[Array]:
    _, number = np.unique(chances, return_inverse=True)
    left = stable_order(number)
    while len(left):
        values = (1.0 + number[left] - number[left[0]]) * np.arange(1, len(left) + 1) * horizon
        size = max(1, int(np.searchsorted(values, _VALUES_AT_ONCE)))
        yield left[:size]
        left = left[size:]


def _quantiles(
    model: FittedModel, reading: Reading, rows: Array, step: Array, chances: Array
) -> Array:
    """One quantile for each of these cells."""
    distinct, row = np.unique(rows, return_inverse=True)
    distribution = model.distribution(reading.forecasts.take(distinct), reading.seen)
    request = Request.read(model.method, [], np.unique(chances))
    return request.at_cells(distribution, (row, step, chances), reading.schema, model.series_scored)
