"""Frames that keep their keys in the index, or hold one series and no ids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import narwhals.stable.v2 as nw

from conformalforecast.core.arrays import Array, Arrays
from conformalforecast.frames.columns import (
    Frame,
    read_frame,
    require_columns,
    with_arrays,
    without_empty_rows,
)
from conformalforecast.frames.schema import LONE_ID, Schema


@dataclass(frozen=True)
class Shape:
    """The key columns that a user's frame lacked, and that were added to read it."""

    levels: dict[str, Any] = field(default_factory=dict)
    """The name of the index level that each came from."""
    missing_id: tuple[str, ...] = ()
    periods: dict[str, Any] = field(default_factory=dict)
    """The frequency of each level that held periods."""
    labels: dict[str, float] = field(default_factory=dict)
    """The columns that a number named, such as a quantile's probability."""

    def of_same_rows(self, frame: Frame) -> Any:
        """A result that has the user's rows, and so still their index."""
        added = [*self.levels, *self.missing_id]
        native = (frame.drop(added, strict=False) if added else frame).to_native()
        return native.rename(columns=self.labels) if self.labels else native

    def of_new_rows(self, frame: Frame) -> Any:
        """A result with rows of our own making."""
        native = frame.drop(self.missing_id).to_native()
        native = native.rename(columns=self.labels) if self.labels else native
        levels = {column: name for column, name in self.levels.items() if column in frame.columns}
        if not levels:
            return native
        periods = {column: native[column].dt.to_period(f) for column, f in self.periods.items()}
        return native.assign(**periods).set_index(list(levels)).rename_axis(list(levels.values()))

    def of_repeated_rows(self, frame: Frame, rows: Array, columns: Arrays) -> Any:
        """Like `of_new_rows`, for so many of them that no column must be copied twice."""
        native = self.of_new_rows(frame)
        if not frame.implementation.is_pandas():
            return with_arrays(read_frame(native, "The result")[rows], columns).to_native()
        import pandas as pd

        # `DataFrame.take` is several times slower than taking each column.
        keys = {name: native[name].array.take(rows) for name in native}
        index = native.index.take(rows) if self.levels else None
        return pd.DataFrame(keys | columns, index, copy=False)


def open_frame(
    schema: Schema, native: Any, name: str, required: Sequence[str]
) -> tuple[Frame, Shape]:
    """The user's frame with all its keys as columns, and without empty rows.

    A pandas Series stands for the last of the `required` columns of values, or else for the forecast.
    """
    names, levels, periods, labels = schema.names, {}, {}, {}
    if nw.dependencies.is_pandas_series(native):
        values = [column for column in required if column != names.cutoff]
        native = native.to_frame(values[-1] if values else schema.model)
    if nw.dependencies.is_pandas_dataframe(native):
        labels = {str(label): label for label in native.columns if isinstance(label, float)}
    if labels:
        native = native.rename(columns={label: text for text, label in labels.items()})
    if nw.dependencies.is_pandas_dataframe(native) and (positions := _key_levels(schema, native)):
        levels = {column: native.index.names[level] for column, level in positions.items()}
        native = native.copy(deep=False)
        for column, level in positions.items():
            native[column] = native.index.get_level_values(level).infer_objects()
            if column == names.time and hasattr(native[column].dtype, "freq"):
                periods[column] = native[column].dtype.freq
    frame = read_frame(native, name)
    require_columns(frame, name, [*required, names.time])
    frame = without_empty_rows(frame, names.time, [*names.keys, schema.model])
    if names.id in frame.columns:
        return frame, Shape(levels, (), periods, labels)
    only_id = schema.ids.tolist()[0] if len(schema.ids) == 1 else LONE_ID
    return frame.with_columns(nw.lit(only_id).alias(names.id)), Shape(
        levels, (names.id,), periods, labels
    )


def _key_levels(schema: Schema, native: Any) -> dict[str, int]:
    """The level of the index for each key that is no column, in the order of the levels."""
    names, index = schema.names, native.index
    absent = [key for key in (names.id, names.time, names.cutoff) if key not in native.columns]
    found = {name: level for level, name in enumerate(index.names) if name in absent}
    dated = [
        level
        for level, values in enumerate(getattr(index, "levels", [index]))
        if values.inferred_type in ("datetime64", "datetime", "date", "period")
        and index.names[level] not in names.keys
    ]
    if names.time in absent and names.time not in found and len(dated) == 1:
        found[names.time] = dated[0]
    return dict(sorted(found.items(), key=lambda pair: pair[1]))
