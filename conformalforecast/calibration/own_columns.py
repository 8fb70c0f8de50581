"""Keeping the model's own interval columns apart from the calibrated ones in a result."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from conformalforecast.calibration.ledger import Ledger
from conformalforecast.calibration.options import Options
from conformalforecast.calibration.reading import Reading
from conformalforecast.core.arrays import Array, Arrays
from conformalforecast.core.distribution import Issued
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.columns import Frame, holds, is_numeric, with_arrays
from conformalforecast.frames.naming import (
    has_raw_columns,
    quantile_columns,
    raw_name,
    raw_names,
)
from conformalforecast.frames.schema import Schema


def stands_as_it_is(
    reading: Reading, method: Options, ledger: Ledger, issued: Issued, added: Arrays
) -> bool:
    """Whether the frame is a result of `forecast`, which has these columns but not the model's band."""
    frame, schema = reading.shown, reading.schema
    present = raw_names(frame.columns, schema.model)
    if not (present and (schema.band or schema.inputs.quantiles)):
        return False
    if has_raw_columns(frame.columns, schema.model) or _has_named_quantiles(frame, schema):
        return False
    if not has_lost_inputs(reading, method, ledger, issued.bounds[:, :, -1]):
        return False
    points, _ = ledger.look_up(reading.forecasts)
    is_unchanged = np.array_equal(points, issued.forecasts.point, equal_nan=True)
    if is_unchanged and present == raw_names(added, schema.model):
        return True
    if _are_read(present, schema):
        raise InvalidInput(
            "forecast_df holds intervals that this calibrator issued, and not the model's own, "
            "which they came from. Give it the model's forecast, or call `forecast` again."
        )
    return False


def set_apart(reading: Reading, method: Options, ledger: Ledger, added: Arrays) -> Frame:
    """The frame that calibrated columns are added to.

    An earlier result with no raw columns is known by its values: they are those that it gets now,
    or those that the ledger holds.
    """
    frame, schema = reading.shown, reading.schema
    present = raw_names(frame.columns, schema.model)
    if (
        present
        and not has_raw_columns(frame.columns, schema.model)
        and (_has_named_quantiles(frame, schema) or not _are_read(present, schema))
    ):
        is_same = all(
            name in added and is_numeric(frame[name]) and holds(frame[name], added[name])
            for name in present
        )
        if is_same or _was_issued(reading, method, ledger):
            frame = frame.drop(present)
    return renamed(frame, schema, added) if reading.has_own_rows else frame


def renamed(frame: Frame, schema: Schema, added: Collection[str]) -> Frame:
    """With the model's own interval columns named as raw, or without those of an earlier result."""
    model = schema.model
    present = raw_names(frame.columns, model)
    if has_raw_columns(frame.columns, model):
        return frame.drop(present)
    # Empty raw columns keep a later call from taking ours for the band that this frame lacked.
    is_mistakable = not (present or _has_named_quantiles(frame, schema))
    lacking = [name for name in added if is_mistakable and _are_read([name], schema)]
    blank = {raw_name(name, model): np.full(len(frame), np.nan) for name in lacking}
    return with_arrays(frame.rename(present), blank)


def has_lost_inputs(reading: Reading, method: Options, ledger: Ledger, widest: Array) -> bool:
    """Whether the frame shows what was issued, and no longer leads to those (row, step, 2) bounds."""
    return _was_issued(reading, method, ledger) and not reading.shows(method.levels[-1], widest)


def _was_issued(reading: Reading, method: Options, ledger: Ledger) -> bool:
    return reading.shows(method.levels[-1], ledger.look_up(reading.forecasts)[1])


def _has_named_quantiles(frame: Frame, schema: Schema) -> bool:
    return any(name in frame.columns for name in schema.quantile_cols.values())


def _are_read(columns: Collection[str], schema: Schema) -> bool:
    read = {*schema.inputs.quantiles, *schema.band_levels}
    return bool(quantile_columns(columns, schema.model).keys() & read)
