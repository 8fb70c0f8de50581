"""What a calibrator reads from users' frames and arrays, beyond the keys."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.core.arrays import Array, grown, read_floats
from conformalforecast.core.errors import InvalidInput, UnsupportedCapability
from conformalforecast.core.forecasts import BAND, COVARIATE, Forecasts
from conformalforecast.core.pooling import MAX_GROUPS
from conformalforecast.core.records import Saved
from conformalforecast.frames import names
from conformalforecast.frames.columns import Column, factorize, is_numeric, require_columns
from conformalforecast.frames.keys import Keys, Rows
from conformalforecast.frames.labels import Labels
from conformalforecast.frames.pivot import Pivot

NO_GROUP = 0
"""The code of a null in the `by` column. Labels are coded from 1."""


@dataclass
class Layout(Saved):
    """The columns that a method needs, and the labels met in them so far."""

    keys: Keys = field(default_factory=Keys)
    model: str = "model"
    backend: str = "pandas"
    quantiles: tuple[float, ...] = ()
    by: str | None = None
    learns: bool = False
    columns: tuple[str, ...] = ()
    """Numeric columns that every forecast must come with."""
    covariates: tuple[str, ...] = ()
    band: tuple[str, ...] = ()
    """The model's own interval columns. Like covariates, they are read where present."""
    categories: dict[str, Labels] = field(default_factory=dict)
    static_groups: Array | None = None
    """Each series' group, if the `by` column never varied within a series."""

    def copy(self) -> Layout:
        """A layout that can read new labels while this one stays as it is."""
        return replace(self, keys=replace(self.keys), categories=dict(self.categories))

    def for_other_series(self) -> Layout:
        """The same columns, categories and time grid, with no ids yet."""
        groups = None if self.static_groups is None else self.static_groups[:0]
        keys = Keys(self.keys.names, grid=self.keys.grid)
        return replace(self.copy(), keys=keys, static_groups=groups)

    def choose_extras(self, rows: Rows, covariates: Sequence[str] | None) -> None:
        """Settle on the model's own band and on covariates: those named, or all that could be."""
        frame = rows.frame
        self.band = next(iter(names.interval_columns(frame.columns, self.model).values()), ())
        if covariates is None:
            covariates = [
                name
                for name in frame.columns
                if isinstance(name, str)
                and name not in (*self.keys.names.keys, self.model)
                and not (names.is_quantile_column(name) or frame[name].dtype.is_temporal())
            ]
        require_columns(frame, rows.name, covariates)
        self.covariates = tuple(sorted(covariates))

    def read_cells(self, rows: Rows, pivot: Pivot, history: Rows | None) -> Forecasts:
        """The forecasts in a frame. `history` can supply a `by` column that the frame lacks."""

        def table(name: str) -> Array:
            require_columns(rows.frame, rows.name, [name])
            return pivot.spread(rows.finite(name))

        present = rows.frame.columns
        quantiles = [table(name) for name in self._quantile_columns(rows)]
        stacked = np.stack(quantiles, axis=-1) if quantiles else None
        point_column = self.model if self.model in present else f"{self.model}-median"
        if point_column in present or stacked is None:
            point = table(point_column if point_column in present else self.model)
        else:
            point = midpoint(stacked)

        columns = {}
        for name in self.columns:
            columns[name] = table(own if (own := f"{self.model}-{name}") in present else name)
            absent = np.isnan(pivot.gather(columns[name])) & ~np.isnan(pivot.gather(point))
            rows.refuse(absent, f"no {name!r}", "Every forecast needs one.")
        if self.band and set(self.band) <= set(present):
            columns[BAND] = np.stack([table(name) for name in self.band], axis=-1)
        for name in self.covariates:
            if name in present and is_numeric(rows.frame[name]) and name not in self.categories:
                columns[COVARIATE + name] = table(name)
            elif name in present:
                columns[COVARIATE + name] = pivot.spread(self._encode(rows.frame[name]), NO_GROUP)
        group = self._read_groups(rows, pivot, history)
        return Forecasts(pivot.series, pivot.origin, point, None, stacked, group, columns)

    def _quantile_columns(self, rows: Rows) -> list[str]:
        found = names.quantile_columns(rows.frame.columns, self.model) if self.quantiles else {}
        missing = [
            names.model_quantile_column(self.model, q) for q in self.quantiles if q not in found
        ]
        if missing:
            raise UnsupportedCapability(
                f"{rows.name} lacks the quantile columns {missing}; it has {list(found.values())}. "
                "Forecast with those levels, or use SplitConformal or AutoConformal."
            )
        return [found[probability] for probability in self.quantiles]

    def _encode(self, column: Column) -> Array:
        codes, distinct = factorize(column)
        labels = self.categories.get(column.name, Labels())
        known, labels = labels.encode(distinct, column.name)
        if column.name == self.by and len(labels) >= MAX_GROUPS:
            raise InvalidInput(f"by={self.by!r} has over {MAX_GROUPS:,} values. Bin it first.")
        self.categories[column.name] = labels
        return np.append(known + 1, NO_GROUP)[codes]

    def _read_groups(self, rows: Rows, pivot: Pivot, history: Rows | None) -> Array | None:
        if self.by is None:
            return None
        is_first = self.by not in self.categories
        source = history if history and self.by in history.frame.columns else None
        if self.by in rows.frame.columns or (source is None and self.static_groups is None):
            require_columns(rows.frame, rows.name, [self.by])
            codes = self._encode(rows.frame[self.by])
            self._note_static(rows.series, codes, is_first)
            return pivot.spread(codes, NO_GROUP)
        if source is not None:
            codes = self._encode(source.frame[self.by])
            self._note_static(source.series, codes, is_first)
            if self.static_groups is None:
                known = source.history(codes.astype(float)).padded(len(self.keys.ids))
                table = known.window(pivot.series, pivot.origin + 1, pivot.horizon)
                advice = "It varies over time, so add that column to the frame."
                rows.refuse(np.isnan(pivot.gather(table)), f"no {self.by!r}", advice)
                return np.nan_to_num(table, nan=NO_GROUP).astype(np.int64)
        return self._static_groups(pivot.series, pivot.horizon)

    def _note_static(self, series: Array, codes: Array, is_first: bool) -> None:
        if not is_first and self.static_groups is None:
            return
        before = np.empty(0, dtype=np.int64) if self.static_groups is None else self.static_groups
        groups = grown(before, len(self.keys.ids), NO_GROUP).copy()
        groups[series] = codes
        # One value everywhere shows nothing: a promotion may simply not have happened yet.
        is_static = (groups[series] == codes).all() and not (is_first and (codes == codes[0]).all())
        self.static_groups = groups if is_static else None

    def _static_groups(self, series: Array, horizon: int) -> Array:
        assert self.static_groups is not None
        groups = grown(self.static_groups, series.max() + 1, NO_GROUP)
        return np.repeat(groups[series, None], horizon, axis=1)

    def attach_arrays(
        self, forecasts: Forecasts, shape: tuple[int, ...], given: Mapping[str, ArrayLike]
    ) -> Forecasts:
        """Add columns that come as keyword arrays beside (series, window, step) predictions."""
        wanted = [*self.columns, *([] if self.by is None else [self.by])]
        if unknown := set(given) - set(wanted):
            raise InvalidInput(f"Unexpected arrays {sorted(unknown)}; this method takes {wanted}.")

        def table(name: str) -> Any:
            values = np.asanyarray(given[name]) if name in given else None
            if values is None or values.shape != shape[: max(values.ndim, 1)]:
                raise InvalidInput(
                    f"Pass {name}= with shape {shape}, {shape[:2]} or {shape[:1]}, meaning (series, "
                    f"window, step); got {None if values is None else values.shape}."
                )
            values = values.reshape(*values.shape, *[1] * (3 - values.ndim))
            return np.broadcast_to(values, shape, subok=True).reshape(-1, shape[2])

        columns = dict(forecasts.columns)
        for name in self.columns:
            if name in given or name not in columns:
                columns[name] = read_floats(table(name), name)
                if (np.isnan(columns[name]) & ~np.isnan(forecasts.point)).any():
                    raise InvalidInput(f"{name} has NaN, but every forecast needs a value.")
        group = None
        if self.by is not None and self.by not in given and self.static_groups is not None:
            group = self._static_groups(forecasts.series, shape[2])
        elif self.by is not None:
            column = nw.new_series(self.by, table(self.by).ravel(), backend="pandas")
            group = self._encode(column).reshape(-1, shape[2])
        return replace(forecasts, group=group, columns=columns)


def midpoint(quantiles: Array) -> Array:
    """The middle of the narrowest band, for models that give no point forecast."""
    inner = quantiles.shape[-1] // 2
    return (quantiles[..., inner - 1] + quantiles[..., inner]) / 2
