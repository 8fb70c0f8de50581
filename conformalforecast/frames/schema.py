"""The columns that a calibrator reads, and what it has met in them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.pooling import MAX_GROUPS
from conformalforecast.frames.columns import Frame
from conformalforecast.frames.grid import Grid
from conformalforecast.frames.hierarchy import Hierarchy
from conformalforecast.frames.labels import FEW_LABELS, encode
from conformalforecast.frames.naming import (
    Names,
    model_quantile_column,
    own_quantile_columns,
    quantile_columns,
)

LONE_ID = "(only)"
"""The id of the one series in frames that have no ids."""


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """What a method reads besides the point forecast and the actual. See `Method.inputs`.

    Args:
        quantiles: The probabilities of the model's quantiles that the score needs, rising.
        by: The column whose values are calibrated apart.
        columns: Numeric columns that every forecast must come with.
        optional_columns: The same, but only if the backtest has them.
        covariates: Columns to learn from, which may hold labels and NaN. None stands for those
            that an adapter's model reads in advance, and in frames for none.
        own_band: Whether the model's own interval is read where present.
        newest_errors: Whether the latest errors are read, those of unfinished windows included.

    Examples:
        >>> from conformalforecast import ConformalizedQuantileRegression
        >>> inputs = ConformalizedQuantileRegression(level=80, by="store").inputs
        >>> inputs.quantiles, inputs.by
        ((0.1, 0.9), 'store')
    """

    quantiles: tuple[float, ...] = ()
    by: str | None = None
    columns: tuple[str, ...] = ()
    optional_columns: tuple[str, ...] = ()
    covariates: tuple[str, ...] | None = ()
    own_band: bool = False
    newest_errors: bool = False

    @property
    def _columns_read(self) -> list[str]:
        groups = [] if self.by is None else [self.by]
        return [*groups, *self.columns, *self.optional_columns, *(self.covariates or ())]


@dataclass(frozen=True)
class Schema:
    """A label's position is its code, and codes never change.

    Reading a frame that has new labels gives a new schema, which a calibrator adopts only once its
    call has succeeded.
    """

    names: Names = field(default_factory=Names)
    grid: Grid | None = None
    """None until a frame has been read."""
    ids: Array = field(default_factory=lambda: np.empty(0))
    phases: Array = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    """What all times of one series have in common, such as the weekday of weekly data."""
    model: str = "model"
    backend: str = "pandas"
    inputs: Inputs = field(default_factory=Inputs)
    """The method's, with the optional columns and the covariates settled."""
    named_covariates: tuple[str, ...] = ()
    """Those that the user asked for, which every forecast must come with."""
    covariate_labels: Mapping[str, Array] = field(default_factory=dict)
    """What calibration saw in each covariate that does not hold numbers."""
    band: tuple[str, ...] = ()
    """The columns of the model's own quantiles, by rising probability."""
    quantile_cols: Mapping[float, str] = field(default_factory=dict)
    """The model's quantile columns that do not bear its name."""
    groups: Array | None = None
    """The values of the `by` column, once it has been read."""
    most_groups: int = MAX_GROUPS - 1
    static_groups: Array | None = None
    """Each series' group, if the `by` column never varied within a series."""
    hierarchy: Hierarchy | None = None

    @property
    def columns_given(self) -> list[str]:
        """The further columns that forecasts come with. A hierarchy's levels are added to them."""
        read = self.inputs._columns_read
        if self.hierarchy is None:
            return read
        return [name for name in (self.hierarchy.by, *read[1:]) if name is not None]

    @property
    def season_length(self) -> int:
        """The usual cycle at the data's frequency, or 1 where there are no dates."""
        return self.grid.season_length() if self.grid else 1

    def dates_in(self, days: float) -> float | None:
        """How many dates so many days hold, or None where dates are only numbers."""
        return self.grid.dates_in(days) if self.grid else None

    @property
    def band_levels(self) -> tuple[float, ...]:
        return tuple(quantile_columns(self.band, self.model))

    def own_quantiles(self, columns: Sequence[str]) -> dict[float, str]:
        """Which of a frame's columns hold the model's own quantiles, by rising probability."""
        named = {p: name for p, name in self.quantile_cols.items() if name in columns}
        return named or own_quantile_columns(columns, self.model)

    def name_of(self, series: int) -> str:
        """An id, as messages show it."""
        return repr(self.ids[series : series + 1].tolist()[0])

    def with_ids(self, distinct: Any, frame_name: str = "A frame") -> tuple[Array, Schema]:
        """The codes of distinct ids, and the schema that knows them all."""
        if len(self.ids) and (_is_lone(self.ids) or _is_lone(distinct)):
            if len(self.ids) == len(distinct):
                return np.zeros(1, dtype=np.int64), self
            raise InvalidInput(
                f"{frame_name} holds {len(distinct):,} series and earlier frames held "
                f"{len(self.ids):,}. Only a single series can go without the column {self.names.id!r}."
            )
        codes, ids = encode(self.ids, distinct, self.names.id)
        return codes, replace(self, ids=ids)

    def for_method(self, inputs: Inputs, model: str, available: Sequence[str]) -> Schema:
        """Reading these inputs, and the optional ones among the available columns."""
        if model in self.names.keys:
            raise InvalidInput(
                f"{model!r} names the actuals or a key, so it cannot name a forecast too. Rename the "
                "forecast column."
            )
        optional = tuple(name for name in inputs.optional_columns if name in available)
        inputs = replace(inputs, columns=inputs.columns + optional, optional_columns=())
        return replace(self, model=model, inputs=inputs, named_covariates=inputs.covariates or ())

    def for_backtest(self, frame: Frame) -> Schema:
        """With the kind of frame and the model's own band that a backtest has."""
        own = self.own_quantiles(frame.columns) if self.inputs.own_band else {}
        band = tuple(model_quantile_column(self.model, probability) for probability in own)
        return replace(self, backend=frame.implementation.value, band=band)

    def with_room_for_groups(self) -> Schema:
        """Each group takes memory, so those that come after calibration are limited."""
        count = 0 if self.groups is None else len(self.groups)
        return replace(self, most_groups=min(count + max(count, FEW_LABELS), MAX_GROUPS - 1))

    def for_other_series(self) -> Schema:
        """The same columns, labels and time grid, with no ids yet."""
        static = None if self.static_groups is None else self.static_groups[:0]
        empty = replace(self, ids=self.ids[:0], phases=self.phases[:0], static_groups=static)
        return replace(empty, most_groups=Schema.most_groups)


def _is_lone(ids: Any) -> bool:
    return len(ids) == 1 and ids.tolist() == [LONE_ID]
