"""Reading `Forecasts` from users' arrays, and from a forecaster's output on array histories."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.adapters.origins import Prediction
from conformalforecast.core.alignment import locate_windows
from conformalforecast.core.arrays import Array, stack_tables
from conformalforecast.core.checks import as_floats, check_shape, known_values, read_floats
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.forecasts import BAND, SPREAD, Forecasts, midpoint
from conformalforecast.core.history import History
from conformalforecast.frames.groups import read_groups, static_groups
from conformalforecast.frames.schema import Schema

Columns = Mapping[str, ArrayLike]


def read_arrays(
    schema: Schema,
    predictions: ArrayLike,
    truths: ArrayLike | None,
    columns: Columns,
    horizon: int | None = None,
) -> tuple[Forecasts, Array, Schema]:
    """(series, window, step) arrays, as windows one date apart.

    Also returns which (row, step) cells have a forecast and, if there are truths, an actual.
    """
    values = as_floats(predictions, "predictions")
    axes = {"series": len(schema.ids) or None, "window": None, "step": horizon}
    if schema.inputs.quantiles:
        axes["quantile"] = len(schema.inputs.quantiles)
    check_shape(values, "predictions", **axes)
    series, windows, steps = shape = values.shape[:3]
    is_known = known_values(values, "predictions")
    if schema.inputs.quantiles:
        is_known = is_known[..., 0] if is_known.all() else np.logical_and.reduce(is_known, -1)
    actual = None
    if truths is not None:
        actual = as_floats(truths, "truths")
        check_shape(actual, "truths", series=series, window=windows, step=steps)
        is_known = is_known & known_values(actual, "truths")
        actual = actual.reshape(-1, steps)

    rows = np.repeat(np.arange(series), windows), np.tile(np.arange(windows), series)
    values = values.reshape(series * windows, *values.shape[2:])
    point, quantiles = (midpoint(values), values) if schema.inputs.quantiles else (values, None)
    forecasts, schema = _with_columns(
        schema, Forecasts(*rows, point, actual, quantiles), shape, columns
    )
    return forecasts, is_known.reshape(-1, steps), schema


def read_windows(
    schema: Schema,
    forecaster: ForecasterAdapter,
    histories: Sequence[ArrayLike],
    truths: ArrayLike,
    columns: Columns,
    known: History,
    *,
    held_out: bool,
) -> tuple[Forecasts, History, Schema]:
    """A forecaster's output on successive histories, and the dated values that they hold."""
    matrices = [forecaster._read_history(history) for history in histories]
    if not matrices:
        raise InvalidInput(
            "histories is empty; expected a list of one or more (series, time) arrays."
        )
    count = len(matrices[0])
    for matrix in matrices:
        check_shape(matrix, "Each history", series=count, time=None)
    actual = read_floats(truths, "truths")
    check_shape(actual, "truths", series=count, window=len(matrices), step=forecaster.horizon)
    codes, schema = series_codes(schema, forecaster, count)
    origins, revealed = locate_windows(forecaster._known_past(known), matrices, actual)

    quantiles = wanted_quantiles(schema, forecaster)
    if held_out:
        predictions = forecaster._forecast_held_out(matrices, quantiles)
    else:
        predictions = [forecaster._forecast_array(matrix, quantiles) for matrix in matrices]
    by_series = np.arange(origins.size).reshape(len(matrices), count).T.ravel()
    prediction = stack_tables(predictions).take(by_series)
    forecasts, schema = read_prediction(schema, prediction, codes, origins, columns)
    forecasts = replace(forecasts, actual=actual.reshape(-1, forecaster.horizon))
    return forecasts, revealed.recoded(codes), schema


def read_prediction(
    schema: Schema, prediction: Prediction, codes: Array, origins: Array, columns: Columns
) -> tuple[Forecasts, Schema]:
    """A forecaster's output at (series, window) origins, one series after another."""
    own = {}
    if SPREAD in schema.inputs.columns and (spread := prediction.spread) is not None:
        own[SPREAD] = spread
    if not schema.inputs.quantiles and prediction.quantiles.size:
        own[BAND] = prediction.quantiles
    quantiles = prediction.quantiles if schema.inputs.quantiles else None
    series = np.repeat(codes, origins.shape[1])
    forecasts = Forecasts(series, origins.ravel(), prediction.point, None, quantiles, None, own)
    return _with_columns(schema, forecasts, (*origins.shape, forecasts.horizon), columns)


def series_codes(schema: Schema, forecaster: ForecasterAdapter, count: int) -> tuple[Array, Schema]:
    """The codes of the rows of a forecaster's arrays."""
    if forecaster._panel is not None:
        return schema.with_ids(forecaster.ids)
    if count != len(schema.ids):
        raise InvalidInput(
            f"history must have shape ({len(schema.ids)}, time); it has {count} series."
        )
    return np.arange(count), schema


def wanted_quantiles(schema: Schema, forecaster: ForecasterAdapter) -> tuple[float, ...]:
    """Those that the score needs, or else the model's own band if the method learns from it."""
    band = schema.band_levels
    return schema.inputs.quantiles or (band if band == forecaster._own_band() else ())


def _with_columns(
    schema: Schema, forecasts: Forecasts, shape: tuple[int, ...], given: Columns
) -> tuple[Forecasts, Schema]:
    """Add the columns that come as keyword arrays beside (series, window, step) predictions."""
    if schema.named_covariates:
        raise InvalidInput(
            f"Arrays cannot hold the covariates {list(schema.named_covariates)}. Use frames, or "
            "`calibrate_cv` and `forecast`."
        )
    by = schema.inputs.by
    wanted = [*schema.inputs.columns, *([] if by is None else [by])]
    if unknown := set(given) - set(wanted):
        is_request = unknown & {"level", "quantiles"}
        hint = " Other levels and quantiles come from `conformalize` and `forecast`."
        raise InvalidInput(
            f"Unexpected arrays {sorted(unknown)}; this method takes {wanted}."
            + (hint if is_request else "")
        )

    def table(name: str) -> Any:
        values = np.asanyarray(given[name]) if name in given else None
        if values is None or values.shape != shape[: max(values.ndim, 1)]:
            raise InvalidInput(
                f"Pass {name}= with shape {shape}, {shape[:2]} or {shape[:1]}, meaning (series, "
                f"window, step); got {None if values is None else values.shape}."
            )
        values = values.reshape(*values.shape, *[1] * (3 - values.ndim))
        return np.broadcast_to(values, shape, subok=True).reshape(-1, shape[2])

    columns = dict(forecasts.columns)
    for name in schema.inputs.columns:
        if name in given or name not in columns:
            columns[name] = read_floats(table(name), name)
            if (np.isnan(columns[name]) & ~np.isnan(forecasts.point)).any():
                raise InvalidInput(f"{name} has NaN, but every forecast needs a value.")
    group = None
    if by is not None and by not in given and schema.static_groups is not None:
        group = static_groups(schema, forecasts.series, shape[2])
    elif by is not None:
        codes, schema = read_groups(schema, nw.new_series(by, table(by).ravel(), backend="pandas"))
        group = codes.reshape(-1, shape[2])
    return replace(forecasts, group=group, columns=columns), schema
