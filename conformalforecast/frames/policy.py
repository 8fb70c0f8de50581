"""A frame of each item's lead time and service level."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.columns import (
    Frame,
    factorize,
    numbers,
    read_frame,
    require_columns,
    without_empty_rows,
)
from conformalforecast.frames.schema import Schema

_COLUMNS = "lead_time", "service_level"


@dataclass(frozen=True)
class Policy:
    frame: Frame
    schema: Schema
    series: Array
    lead_times: Array
    service_levels: Array
    """In percent."""

    @classmethod
    def read(cls, native: Any, schema: Schema, horizon: int) -> Policy:
        frame = read_frame(native, "policy_df")
        require_columns(frame, "policy_df", _COLUMNS)
        frame = without_empty_rows(frame, _COLUMNS[0], [schema.names.id, *_COLUMNS])
        if frame.is_empty():
            raise InvalidInput("policy_df has no rows.")
        if frame["lead_time"].dtype == nw.Duration:
            raise InvalidInput(
                "lead_time counts steps, so divide the durations by the length of one."
            )
        series, schema = _series(frame, schema)
        lead, service = (numbers(frame[name]) for name in _COLUMNS)
        policy = cls(
            frame, schema, series, np.nan_to_num(lead).clip(0, horizon).astype(int), service
        )
        policy.refuse(
            ~np.isin(lead, np.arange(1, horizon + 1)),
            f"needs a lead_time of whole steps from 1 to {horizon}, the calibrated horizon",
            lead,
        )
        policy.refuse(
            ~((service > 1) & (service < 100)),
            "needs a service_level in percent, between 1 and 100, such as 95",
            service,
        )
        return policy

    def refuse(self, bad: Array, problem: str, values: Array | None = None) -> None:
        if bad.any():
            row = bad.argmax()
            got = "" if values is None else f"; got {values[row]:g}"
            raise InvalidInput(
                f"In policy_df, {self.schema.name_of(self.series[row])} {problem}{got}."
            )


def _series(frame: Frame, schema: Schema) -> tuple[Array, Schema]:
    """From the column of ids, or the index. A calibrator of one series needs neither."""
    name, index = schema.names.id, nw.maybe_get_index(frame)
    if name not in frame.columns and index is not None and name in index.names:
        frame = read_frame(index.to_frame(index=False), "policy_df")
    if name not in frame.columns and len(schema.ids) == 1:
        return np.zeros(len(frame), dtype=np.int64), schema
    require_columns(frame, "policy_df", [name])
    codes, distinct = factorize(frame[name], is_key=True)
    known, schema = schema.with_ids(distinct, "policy_df")
    return known[codes], schema
