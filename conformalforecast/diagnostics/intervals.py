"""Intervals and their actuals as flat arrays: what every diagnostic starts from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from conformalforecast.core import metrics
from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.history import NEVER, History, date_range
from conformalforecast.frames.columns import numbers
from conformalforecast.frames.dating import Calibrated
from conformalforecast.frames.models import Models, QuantileCols, find_models
from conformalforecast.frames.naming import (
    calibrated_quantile_column,
    interval_columns,
    quantile_columns,
    total_column,
)
from conformalforecast.frames.pivot import Pivot
from conformalforecast.frames.reader import history_of, read_forecast_rows
from conformalforecast.frames.rows import Rows
from conformalforecast.frames.schema import Schema

STEPS = "steps"


def what_is_bounded(side: str, *, is_total: bool, is_joint: bool = False) -> str:
    what = "totals" if is_total else STEPS
    what = f"paths of {what}" if is_joint else what
    return what if side == "both" else f"{what}, {side}"


@dataclass(frozen=True)
class Intervals:
    """One entry for each series, origin and step. `lower` and `upper` have an array a level."""

    model: str
    schema: Schema
    levels: list[float]
    side: str
    series: Array
    origin: Array
    date: Array
    actual: Array
    point: Array
    lower: list[Array]
    upper: list[Array]
    history: History | None
    rows: Rows | None = None
    """The frame that they came from, if any."""
    history_rows: Rows | None = None
    median: Array | None = None
    """The calibrated median, where it is known."""
    is_total: bool = False
    """Whether they bound running totals."""

    @classmethod
    def of_model(
        cls, rows: Rows, model: str, quantile_cols: Mapping[float, str], side: str | None
    ) -> Intervals:
        schema, present = rows.schema, rows.frame.columns
        pairs = interval_columns(present, model, quantile_cols)
        if not pairs:
            raise InvalidInput(
                f"frame has no interval columns such as '{model}-lo-90' and '{model}-hi-90'. Name "
                "others with `quantile_cols`, in pairs such as 0.1 and 0.9."
            )
        origin = rows.origins
        if origin is None:
            origin = date_range(rows.series, rows.dates, len(schema.ids))[0][rows.series] - 1
        has_actuals, is_total = schema.names.target in present, total_column(model) in present
        actual = (
            rows.finite(schema.names.target).copy()
            if has_actuals
            else np.full(len(rows.series), np.nan)
        )
        if is_total or rows.origins is not None:
            pivot = Pivot.of(rows, origin)
            actual = pivot.gather(pivot.spread(actual).cumsum(axis=1)) if is_total else actual

        lower, upper = (
            [numbers(rows.frame[pair[end]]).copy() for pair in pairs.values()] for end in (0, 1)
        )
        middle = (quantile_cols or quantile_columns(present, model)).get(0.5)
        centres = [c for c in (total_column(model), model, middle) if c and c in present]
        with np.errstate(invalid="ignore"):
            point = numbers(rows.frame[centres[0]]).copy() if centres else (lower[0] + upper[0]) / 2
        median_column = calibrated_quantile_column(model, 0.5)
        median = numbers(rows.frame[median_column]).copy() if median_column in present else None
        side = side or _open_side(lower[0], upper[0])
        return cls(
            model, schema, list(pairs), side, rows.series, origin, rows.dates, actual, point, lower,
            upper, None, rows, None, median, is_total,
        )  # fmt: skip

    def __len__(self) -> int:
        return len(self.series)

    def at_levels(self, levels: list[float]) -> Intervals:
        if missing := set(levels) - set(self.levels):
            raise InvalidInput(f"frame has no interval columns for the levels {sorted(missing)}.")
        kept = [self.levels.index(level) for level in levels]
        lower, upper = ([bounds[i] for i in kept] for bounds in (self.lower, self.upper))
        return replace(self, levels=levels, lower=lower, upper=upper)

    @property
    def kind(self) -> str:
        return what_is_bounded(self.side, is_total=self.is_total)

    @cached_property
    def step(self) -> Array:
        return self.date - self.origin

    @cached_property
    def is_scored(self) -> Array:
        """The entries that have an actual and every bound."""
        absent = np.isnan(self.actual)
        for bound in (*self.lower, *self.upper):
            absent |= np.isnan(bound)
        return ~absent

    @cached_property
    def scored(self) -> Array | slice:
        return slice(None) if self.is_scored.all() else np.flatnonzero(self.is_scored)

    def seasonal_scales(self, season_length: int) -> Array | None:
        """Each series' mean |y(t) - y(t - m)| up to its first origin; NaN if none, or 0."""
        if self.history is None:
            return None
        first, _ = date_range(self.series, self.origin, len(self.history))
        scale, _ = self.history.mean_change(np.arange(len(first)), first, NEVER, season_length)
        return np.where(scale > 0, scale, np.nan)

    def losses(self, level: int) -> dict[str, Array]:
        """For each scored entry: misses by tail, width, Winkler score and pinball loss."""
        alpha = 1 - self.levels[level] / 100
        y, low, high = (
            values[self.scored] for values in (self.actual, self.lower[level], self.upper[level])
        )
        below, above = metrics.misses(y, low, high)
        with np.errstate(invalid="ignore"):
            if self.side == "both":
                width, winkler = high - low, metrics.winkler(y, low, high, alpha)
                # The mean of the two bounds' pinball losses is exactly this.
                pinball = winkler * (alpha / 4)
            else:
                # One bound is measured from the point forecast, and carries all of alpha.
                sign, bound = (1, high) if self.side == "upper" else (-1, low)
                width = sign * (bound - self.point[self.scored])
                winkler = width + np.maximum(sign * (y - bound), 0) / alpha
                pinball = metrics.pinball(sign * y, sign * bound, 1 - alpha)
        return {
            "below": below,
            "above": above,
            "width": width,
            "winkler": winkler,
            "pinball": pinball,
        }

    def times(self, entries: Array, *, origins: bool = False) -> Any:
        """The dates or cutoffs of entries as the user wrote them, or else as numbers."""
        times = self.rows and (self.rows.cutoffs if origins else self.rows.times)
        if not times:
            return (self.origin if origins else self.date)[entries]
        return times.distinct[times.codes[entries]]


def read_intervals(
    schema: Schema,
    frame: Any,
    model: Models,
    *,
    history: Any,
    quantile_cols: QuantileCols = None,
    freq: Any = None,
    side: str | None = None,
    calibrated: Calibrated | None = None,
    need_actuals: bool = True,
) -> list[Intervals]:
    """Those of the named models, or of all that have any."""
    if side not in (None, "both", "lower", "upper"):
        raise InvalidInput(f"side must be 'both', 'lower' or 'upper'; got {side!r}.")
    required = [schema.names.target] if need_actuals else []
    rows, history_rows = read_forecast_rows(
        schema, frame, "frame", history=history, required=required, freq=freq, calibrated=calibrated
    )
    past = history_of(history_rows) if history_rows else None
    models = find_models(model, rows.frame, schema.names.keys, quantile_cols, need_quantiles=True)
    if model is None:
        columns = rows.frame.columns
        models = {m: q for m, q in models.items() if interval_columns(columns, m, q)} or models
    found = (Intervals.of_model(rows, *each, side) for each in models.items())
    return [replace(each, history=past, history_rows=history_rows) for each in found]


def _open_side(lower: Array, upper: Array) -> str:
    no_lower, no_upper = not np.isfinite(lower).any(), not np.isfinite(upper).any()
    return "both" if no_lower == no_upper else "upper" if no_lower else "lower"
