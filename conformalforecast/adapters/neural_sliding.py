"""The fastest backtest: a window slides along each series, as in `cross_validation`."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from conformalforecast.adapters import neural_frames as frames
from conformalforecast.adapters.origins import Origins
from conformalforecast.core.arrays import Array, ranges, run_starts
from conformalforecast.frames.columns import with_arrays


def slide(nf: Any, origins: Origins) -> Array | None:
    """(origin, step, output) values of the one model in `nf`, or None where it cannot slide."""
    (model,), panel = nf.models, origins.panel
    # A local scaler would see the whole of each series.
    if nf.local_scaler_type or origins.given_future is not None or not panel.has_row.all():
        return None
    stops = np.append(run_starts(origins.series)[1:], len(origins))
    newest = origins.take(stops - 1)
    try:
        dataset = _dataset(nf, newest)
    except ValueError:
        # A value is missing, perhaps only in a horizon, which `predict` would not be given.
        return None
    owner = np.searchsorted(newest.series, origins.series)
    back = newest.length[owner] - origins.length
    step = int(np.gcd.reduce(back)) or 1
    model.set_test_size(int(back.max()) + origins.horizon)
    values = model.predict(dataset, step_size=step)
    values = values.reshape(len(newest), -1, origins.horizon, values.shape[-1])
    return values[owner, -1 - back // step]


def _dataset(nf: Any, newest: Origins) -> Any:
    """Each series, up to the end of its newest window."""
    (model,), panel, names = nf.models, newest.panel, newest.panel.names
    spans = newest.length + newest.horizon
    series = np.repeat(newest.series, spans)
    dates = ranges(panel.history.first[newest.series], spans)
    frame = panel.rows_on(series, dates, frames.temporal_columns(model, panel))
    # Numbers in place of ids keep the series in our order.
    df, static_df = with_arrays(frame, {names.id: series}).to_native(), None
    if (static := frames.static(model, newest)) is not None:
        static_df = with_arrays(static, {names.id: newest.series}).to_native()
    # `cross_validation` would number the categories anew, and no public call keeps those of the fit.
    return copy.copy(nf)._prepare_fit(df, static_df, names.id, names.time, names.target)[0]
