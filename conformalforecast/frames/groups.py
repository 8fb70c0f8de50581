"""The values of the `by` column, as codes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from conformalforecast.core.arrays import Array, grown, take_or
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.forecasts import BLANK_LABEL
from conformalforecast.frames.columns import Column, factorize
from conformalforecast.frames.labels import encode, refuse_unrepeated
from conformalforecast.frames.schema import Schema


def read_groups(schema: Schema, column: Column) -> tuple[Array, Schema]:
    """The code of each row, and the schema that knows them all."""
    codes, distinct = factorize(column)
    is_first = schema.groups is None
    known, labels = encode(
        np.empty(0) if schema.groups is None else schema.groups, distinct, column.name
    )
    if is_first:
        refuse_unrepeated(f"by={column.name!r}", len(labels), len(column))
    if len(labels) > schema.most_groups:
        raise InvalidInput(
            f"by={column.name!r} would have {len(labels):,} values, such as {labels[-1]!r}, and this "
            f"calibrator has room for {schema.most_groups:,}. A group needs values that repeat, so "
            "bin the column. If these are real new groups, calibrate again."
        )
    return np.append(known + 1, BLANK_LABEL)[codes], replace(schema, groups=labels)


def static_groups(schema: Schema, series: Array, horizon: int) -> Array:
    """(row, step) groups, where each series has only ever had one."""
    assert schema.static_groups is not None
    groups = take_or(schema.static_groups, series, BLANK_LABEL)
    return np.repeat(groups[:, None], horizon, axis=1)


def with_static_groups(schema: Schema, series: Array, codes: Array, is_first: bool) -> Schema:
    before = np.empty(0, dtype=np.int64) if schema.static_groups is None else schema.static_groups
    groups = grown(before, len(schema.ids), BLANK_LABEL).copy()
    groups[series] = codes
    # One value everywhere shows nothing: a promotion may simply not have happened yet.
    is_static = (groups[series] == codes).all() and not (is_first and (codes == codes[0]).all())
    return replace(schema, static_groups=groups if is_static else None)
