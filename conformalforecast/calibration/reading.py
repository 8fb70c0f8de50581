"""The three ways in: arrays, a forecaster's windows and frames, each read into `Forecasts`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.adapters.origins import Prediction
from conformalforecast.core.alignment import locate_windows
from conformalforecast.core.arrays import Array, as_floats, check_finite, check_shape, read_floats
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.forecasts import BAND, SPREAD, Forecasts
from conformalforecast.core.history import History
from conformalforecast.frames.keys import Rows
from conformalforecast.frames.layout import Layout, midpoint
from conformalforecast.frames.names import quantile_columns
from conformalforecast.frames.pivot import Pivot

Columns = Mapping[str, ArrayLike]


def read_arrays(
    layout: Layout,
    predictions: ArrayLike,
    truths: ArrayLike | None,
    columns: Columns,
    horizon: int | None = None,
) -> tuple[Forecasts, bool]:
    """(series, window, step) arrays, as windows one date apart, and whether they hold no NaN."""
    values = as_floats(predictions, "predictions")
    axes = {"series": len(layout.keys.ids) or None, "window": None, "step": horizon}
    check_shape(
        values,
        "predictions",
        **axes,
        **({"quantile": len(layout.quantiles)} if layout.quantiles else {}),
    )
    gapless = check_finite(values, "predictions")
    series, windows, steps = shape = values.shape[:3]
    values = values.reshape(series * windows, *values.shape[2:])
    actual = None
    if truths is not None:
        actual = as_floats(truths, "truths")
        check_shape(actual, "truths", series=series, window=windows, step=steps)
        gapless &= check_finite(actual, "truths")
        actual = actual.reshape(-1, steps)
    rows = np.repeat(np.arange(series), windows), np.tile(np.arange(windows), series)
    if layout.quantiles:
        # Other methods read only a point's size, so a view of one quantile serves and is free.
        point = midpoint(values) if layout.learns else values[..., 0]
        forecasts = Forecasts(*rows, point, actual, values)
    else:
        forecasts = Forecasts(*rows, values, actual)
    return layout.attach_arrays(forecasts, shape, columns), gapless


def read_windows(
    layout: Layout,
    forecaster: ForecasterAdapter,
    histories: Sequence[ArrayLike],
    truths: ArrayLike,
    columns: Columns,
    known: History,
    *,
    held_out: bool,
) -> tuple[Forecasts, History]:
    """A forecaster's output on successive histories, and the dated values that they hold."""
    matrices = [forecaster.read_history(history) for history in histories]
    if not matrices:
        raise InvalidInput(
            "histories is empty; expected a list of one or more (series, time) arrays."
        )
    count = len(matrices[0])
    for matrix in matrices:
        check_shape(matrix, "Each history", series=count, time=None)
    actual = read_floats(truths, "truths")
    check_shape(actual, "truths", series=count, window=len(matrices), step=forecaster.horizon)
    codes = series_codes(layout, forecaster, count)
    origins, revealed = locate_windows(forecaster.known_past(known), matrices, actual)

    quantiles = wanted_quantiles(layout, forecaster)
    if held_out:
        predictions = forecaster.forecast_held_out(matrices, quantiles)
    else:
        predictions = [forecaster.forecast_array(matrix, quantiles) for matrix in matrices]
    by_series = np.arange(origins.size).reshape(len(matrices), count).T.ravel()
    forecasts = from_prediction(
        layout, Prediction.stack(predictions).take(by_series), codes, origins, columns
    )
    return replace(forecasts, actual=actual.reshape(-1, forecaster.horizon)), revealed.recoded(
        codes
    )


def from_prediction(
    layout: Layout, prediction: Prediction, codes: Array, origins: Array, columns: Columns
) -> Forecasts:
    """A forecaster's output at (series, window) origins, one series after another."""
    own = {}
    if SPREAD in layout.columns and (spread := prediction.spread) is not None:
        own[SPREAD] = spread
    if not layout.quantiles and prediction.quantiles.size:
        own[BAND] = prediction.quantiles
    quantiles = prediction.quantiles if layout.quantiles else None
    series = np.repeat(codes, origins.shape[1])
    forecasts = Forecasts(series, origins.ravel(), prediction.point, None, quantiles, None, own)
    return layout.attach_arrays(forecasts, (*origins.shape, forecasts.horizon), columns)


def series_codes(layout: Layout, forecaster: ForecasterAdapter, count: int) -> Array:
    """The codes of the rows of a forecaster's arrays."""
    keys = layout.keys
    if forecaster.panel is not None:
        codes, keys.ids = keys.ids.encode(forecaster.ids, keys.names.id)
        return codes
    if count != len(keys.ids):
        raise InvalidInput(
            f"history must have shape ({len(keys.ids)}, time); it has {count} series."
        )
    return np.arange(count)


def wanted_quantiles(layout: Layout, forecaster: ForecasterAdapter) -> tuple[float, ...]:
    """Those that the score needs, or else the model's own band if the method learns from it."""
    band = tuple(quantile_columns(layout.band, layout.model))
    return layout.quantiles or (band if band == forecaster.own_band() else ())


def read_backtest(
    layout: Layout, rows: Rows, history: Rows | None, horizon: int | None = None
) -> tuple[Forecasts, Pivot]:
    """A frame of forecasts with their cutoffs and actuals."""
    assert rows.origins is not None
    pivot = Pivot.of(rows, rows.origins, horizon)
    actual = pivot.spread(rows.finite(layout.keys.names.target))
    return replace(layout.read_cells(rows, pivot, history), actual=actual), pivot


def read_history(layout: Layout, history: Any) -> tuple[Rows | None, History]:
    return (
        (None, History.empty()) if history is None else layout.keys.read_history(history, "history")
    )
