"""Intervals and their actuals as flat arrays: what every diagnostic starts from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from conformalforecast.core import metrics
from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.history import NEVER, NO_HISTORY, History, date_range
from conformalforecast.diagnostics.paths import Paths, PathScores
from conformalforecast.frames.columns import numbers
from conformalforecast.frames.dating import Calibrated
from conformalforecast.frames.models import Models, QuantileCols, find_models
from conformalforecast.frames.naming import (
    SAMPLE_ID,
    calibrated_quantile_column,
    has_raw_columns,
    interval_columns,
    quantile_columns,
    rounded,
    total_column,
)
from conformalforecast.frames.past_totals import with_total_actuals
from conformalforecast.frames.pivot import Pivot
from conformalforecast.frames.reader import history_of, read_forecast_rows
from conformalforecast.frames.rows import Rows
from conformalforecast.frames.schema import Schema
from conformalforecast.frames.totals import with_levels_and_actuals

STEPS = "steps"
PATH_LEVELS = (50.0, 80.0, 90.0)
_DECILES = [tenths / 10 for tenths in range(1, 10)]


def no_intervals(model: str) -> InvalidInput:
    return InvalidInput(
        f"The quantiles of {model!r} make no interval, which takes them in pairs such as 0.1 and "
        "0.9. A report's `scores` and `pit` need none."
    )


def what_is_bounded(side: str, *, is_total: bool, is_joint: bool = False) -> str:
    what = "totals" if is_total else STEPS
    what = f"paths of {what}" if is_joint else what
    return what if side == "both" else f"{what}, {side}"


@dataclass(frozen=True)
class Intervals:
    """One entry for each series, origin and step. `lower` and `upper` have an array a level.

    Quantiles that do not pair up leave no level at all.
    """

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
    quantiles: Mapping[float, Array] = field(default_factory=dict)
    """Those that were given as quantiles and not as bounds, or the deciles of paths."""
    path_scores: PathScores | None = None

    @classmethod
    def of_model(
        cls, rows: Rows, model: str, quantile_cols: Mapping[float, str], side: str | None
    ) -> Intervals:
        present = rows.frame.columns
        pairs = interval_columns(present, model, quantile_cols)
        named = quantile_cols or _plain_quantile_columns(present, model, side)
        if not pairs and not named:
            raise InvalidInput(
                f"frame has no interval columns such as '{model}-lo-90' and '{model}-hi-90', no "
                f"quantiles such as '{model}-q-90', and no paths with a {SAMPLE_ID!r}. Name other "
                "columns with `quantile_cols`."
            )
        origin, actual = _origins_and_actuals(rows, model)
        read = cache(lambda column: numbers(rows.frame[column]).copy())
        lower, upper = ([read(pair[end]) for pair in pairs.values()] for end in (0, 1))
        quantiles = {p: read(name) for p, name in named.items()}

        middle = (quantile_cols or quantile_columns(present, model)).get(0.5)
        if centres := [c for c in (total_column(model), model, middle) if c and c in present]:
            point = read(centres[0])
        elif pairs:
            with np.errstate(invalid="ignore"):
                point = (lower[0] + upper[0]) / 2
        else:
            point = quantiles[min(quantiles, key=lambda p: abs(p - 0.5))]
        median_column = calibrated_quantile_column(model, 0.5)
        median = read(median_column) if median_column in present else None
        side = side or (_open_side(lower[0], upper[0]) if pairs else "both")
        filled = {p: values for p, values in quantiles.items() if not np.isnan(values).all()}
        return cls(
            model, rows.schema, list(pairs), side, rows.series, origin, rows.dates, actual, point,
            lower, upper, None, rows, None, median, total_column(model) in present,
            filled if pairs else filled or quantiles,
        )  # fmt: skip

    @classmethod
    def of_paths(
        cls, rows: Rows, model: str, paths: Paths, levels: Sequence[float], side: str
    ) -> Intervals:
        """`rows` has one row for each of the paths' forecasts."""
        origin, actual = _origins_and_actuals(rows, model)
        ends = [_ends(level, side) for level in levels]
        wanted = sorted({*_DECILES, *(p for pair in ends for p in pair)} - {0, 1})
        found, scores = paths.reduced(model, actual, wanted)
        found |= {0: np.full(len(actual), -np.inf), 1: np.full(len(actual), np.inf)}
        lower, upper = ([found[pair[end]] for pair in ends] for end in (0, 1))
        return cls(
            model, rows.schema, list(levels), side, rows.series, origin, rows.dates, actual,
            found[0.5], lower, upper, None, rows, None, found[0.5],
            total_column(model) in rows.frame.columns, {p: found[p] for p in _DECILES}, scores,
        )  # fmt: skip

    def __len__(self) -> int:
        return len(self.series)

    def at_levels(self, levels: list[float]) -> Intervals:
        if missing := set(levels) - set(self.levels):
            raise InvalidInput(f"frame has no interval columns for the levels {sorted(missing)}.")
        kept = [self.levels.index(level) for level in levels]
        lower, upper = ([bounds[i] for i in kept] for bounds in (self.lower, self.upper))
        return replace(self, levels=levels, lower=lower, upper=upper)

    def every_quantile(self) -> dict[float, Array]:
        """With the bounds and the median, by rising probability. Paths keep to their deciles."""
        if self.path_scores:
            return dict(self.quantiles)
        found = {} if self.median is None or self.quantiles else {0.5: self.median}
        for level, *bounds in zip(self.levels, self.lower, self.upper, strict=True):
            found |= dict(zip(_ends(level, self.side), bounds, strict=True))
        found |= self.quantiles
        return {p: found[p] for p in sorted(found) if 0 < p < 1}

    @property
    def kind(self) -> str:
        return what_is_bounded(self.side, is_total=self.is_total)

    @cached_property
    def step(self) -> Array:
        return self.date - self.origin

    @cached_property
    def is_scored(self) -> Array:
        """The entries that have an actual and every bound, or with no bounds every quantile."""
        absent = np.isnan(self.actual)
        for bound in (*self.lower, *self.upper) or self.quantiles.values():
            absent |= np.isnan(bound)
        return ~absent

    @cached_property
    def has_every_quantile(self) -> Array:
        """Those of the scored entries that do."""
        found = self.is_scored.copy()
        for values in self.quantiles.values():
            found &= ~np.isnan(values)
        return found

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
    path_levels: Sequence[float] = PATH_LEVELS,
    known: History = NO_HISTORY,
) -> list[Intervals]:
    """Those of the named models, or of all that have any. The `known` actuals help to sum a hierarchy's."""
    if side not in (None, "both", "lower", "upper"):
        raise InvalidInput(f"side must be 'both', 'lower' or 'upper'; got {side!r}.")
    required = [schema.names.target] if need_actuals else []
    paths = Paths.read(schema, frame)
    if paths and quantile_cols is not None:
        raise InvalidInput(f"frame holds paths, by {SAMPLE_ID!r}, so leave out `quantile_cols`.")
    frame = paths.one_row_each() if paths else frame
    rows, history_rows = read_forecast_rows(
        schema, frame, "frame", history=history, required=required, freq=freq, calibrated=calibrated
    )
    past = history_of(history_rows) if history_rows else None
    if schema.hierarchy is not None:
        past = past and with_total_actuals(rows.schema, known, past, is_exact=False)
        rows = with_levels_and_actuals(rows, known)
    if paths:
        names = paths.models(model, history_rows.frame.columns if history_rows else ())
        found = [Intervals.of_paths(rows, m, paths, path_levels, side or "both") for m in names]
    else:
        keys = schema.names.keys
        models = find_models(model, rows.frame, keys, quantile_cols, need_quantiles=True)
        found = [Intervals.of_model(rows, *each, side) for each in models.items()]
    return [replace(each, history=past, history_rows=history_rows) for each in found]


def _origins_and_actuals(rows: Rows, model: str) -> tuple[Array, Array]:
    """The actuals are running totals if the model's forecasts are."""
    schema, present, origin = rows.schema, rows.frame.columns, rows.origins
    if origin is None:
        origin = date_range(rows.series, rows.dates, len(schema.ids))[0][rows.series] - 1
    target, is_total = schema.names.target, total_column(model) in present
    actual = rows.finite(target).copy() if target in present else np.full(len(origin), np.nan)
    if is_total or rows.origins is not None:
        pivot = Pivot.of(rows, origin)
        actual = pivot.gather(pivot.spread(actual).cumsum(axis=1)) if is_total else actual
    return origin, actual


def _plain_quantile_columns(
    columns: Sequence[str], model: str, side: str | None
) -> dict[float, str]:
    """The model's quantile columns but for the bounds of intervals, whose meaning depends on `side`."""
    bounds = [c for c in columns if str(c).startswith((f"{model}-lo-", f"{model}-hi-"))]
    if side in (None, "both"):
        bounds = [name for pair in interval_columns(bounds, model).values() for name in pair]
    # In a result, `m-median` is still the model's own: not calibrated, and never a total.
    marks = total_column(model), calibrated_quantile_column(model, 0.5)
    is_result = has_raw_columns(columns, model) or any(name in columns for name in marks)
    left_out = [*bounds, f"{model}-median"] if is_result else bounds
    return quantile_columns([name for name in columns if name not in left_out], model)


def _ends(level: float, side: str) -> tuple[float, float]:
    """The probabilities at an interval's bounds."""
    alpha = 1 - level / 100
    below = {"both": alpha / 2, "lower": alpha, "upper": 0}[side]
    return rounded(below), rounded(below + 1 - alpha)


def _open_side(lower: Array, upper: Array) -> str:
    no_lower, no_upper = not np.isfinite(lower).any(), not np.isfinite(upper).any()
    return "both" if no_lower == no_upper else "upper" if no_lower else "lower"
