"""A panel's values as statsforecast hands them to a model, and the fits that an object has stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.frames.columns import Frame, is_numeric, numbers, with_arrays


def matrix(frame: Frame, columns: Sequence[str]) -> Array:
    """The columns as the library converts them: to one type of float, with codes for categories."""
    try:
        return _converted(frame.select(columns))
    except (TypeError, ValueError):
        # The library refuses pd.NA, which is NaN here. For text, `numbers` gives the error.
        others = [name for name in columns if frame[name].dtype not in (nw.Categorical, nw.Enum)]
        floats = with_arrays(frame, {name: numbers(frame[name]) for name in others})
        return _converted(floats.select(columns))


def readable(frame: Frame, columns: Sequence[str]) -> list[str]:
    """Those of the columns that the frame has, and that are not text or the like."""
    return [name for name in columns if name in frame.columns and _is_readable(frame, name)]


def _is_readable(frame: Frame, name: str) -> bool:
    if is_numeric(frame[name]):
        return True
    try:
        # Beside a target, since pandas turns a lone column of dates into numbers.
        _converted(frame.select(nw.col(name).alias("x"), y=nw.lit(0.0)))
    except Exception:  # pandas and polars each have errors of their own.
        return False
    return True


def _converted(frame: Frame) -> Array:
    from utilsforecast.processing import value_cols_to_numpy

    native = frame.to_native() if frame.implementation.is_polars() else frame.to_pandas()
    return value_cols_to_numpy(native, id_col=None, time_col=None, target_col=None)


@dataclass(frozen=True)
class StoredFit:
    """One of the user's fitted models, which must not be altered, and the object's rows for it."""

    model: Any
    rows: Array


class StoredFits:
    """The `fitted_` of a StatsForecast object. A later `fit` replaces these arrays and edits none."""

    def __init__(self, sf: Any) -> None:
        self._models, self._series = sf.fitted_, sf.ga
        self._ids, self._ends = sf.uids, sf.last_dates

    def find(self, alias: str, series_id: Any, rows: Array, end: Any = None) -> StoredFit | None:
        """The fit to these rows. Given their last time, also one that starts earlier or later."""
        row, column = self._row_of_id.get(series_id), self._column_of_alias.get(alias)
        if row is None or column is None:
            return None
        known = self._series[row]
        if len(known) != len(rows) and (end is None or end != self._last_times[row]):
            return None
        length = min(len(known), len(rows))
        width = rows.shape[1] if rows.shape[1] == known.shape[1] else 1
        ours, theirs = rows[-length:, :width].astype(known.dtype), known[-length:, :width]
        if not np.array_equal(ours, theirs, equal_nan=True):
            return None
        return StoredFit(self._models[row, column], known)

    @cached_property
    def _row_of_id(self) -> dict[Any, int]:
        # `forecast` and `cross_validation` replace the ids and the data, but keep the fits.
        if len(self._ids) != len(self._models):
            return {}
        return {series_id: row for row, series_id in enumerate(self._ids.to_list())}

    @cached_property
    def _column_of_alias(self) -> dict[str, int]:
        return {repr(model): column for column, model in enumerate(self._models[0])}

    @cached_property
    def _last_times(self) -> Array:
        import pandas as pd

        ends = pd.Series(self._ends) if isinstance(self._ends, pd.Index) else self._ends
        return nw.from_native(ends, series_only=True).to_numpy()
