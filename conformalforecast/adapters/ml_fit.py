"""A trained `MLForecast`, and the calls that forecast with it and leave it as it is."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from conformalforecast.adapters import ml_transforms
from conformalforecast.adapters.ml_memory import Memory
from conformalforecast.adapters.ml_recipe import Recipe
from conformalforecast.adapters.origins import Origins
from conformalforecast.core.arrays import Array
from conformalforecast.frames.columns import Frame
from conformalforecast.frames.panel import in_backend_of, take_rows


@dataclass(frozen=True, eq=False)
class Fit:
    mlf: Any
    recipe: Recipe
    is_final: bool
    """Whether it forecasts as the user's object does, or else serves the windows after its fit."""
    rows: int | None = None
    """How many of a history's last rows it is given, or None for all."""

    @cached_property
    def memory(self) -> Memory:
        return Memory(self.mlf, self.recipe.whole)

    def continues(self, origins: Origins) -> bool:
        """Whether these origins are where the history that the object holds ends."""
        whole = self.recipe.whole
        at_ends = origins.panel is whole.panel and np.array_equal(origins.length, whole.length)
        return self.is_final and at_ends and self.memory.is_current

    def predict(self, origins: Origins, models: list[str]) -> Any:
        """The frame that `predict(new_df=)` gives for these histories."""
        names = origins.panel.names
        # The call replaces the history of the object that it is made on.
        caller = copy.copy(self.mlf)
        caller.models_ = {name: caller.models_[name] for name in models}
        ts = caller.ts = copy.copy(caller.ts)
        ts.id_col, ts.time_col, ts.target_col = names.id, names.time, names.target
        # A model knows only the scale that it was trained on. mlforecast's backtest moves the
        # scale at each window, which adds errors that a forecast just after a fit never has.
        if not self.is_final and self.recipe.can_keep_transforms:
            ts.target_transforms = ml_transforms.kept(ts, self._positions(origins))
        history = self._like_train_df(origins.past(self.recipe.columns, self.rows))
        X_df = self._future(origins).to_native() if self.recipe.ahead else None
        return caller.predict(origins.horizon, new_df=history.to_native(), X_df=X_df)

    def _positions(self, origins: Origins) -> Array:
        """Where the fit holds each series of a call, in mlforecast's order, or -1 if it gave no sample."""
        import pandas as pd
        from utilsforecast.processing import process_df

        ts, names = self.mlf.ts, origins.panel.names
        ids = origins.panel.schema.ids[origins.series]
        if not origins.stacked:
            ends = self._like_train_df(origins.past([names.id, names.time, names.target], 1))
            ids = process_df(ends.to_native(), names.id, names.time, names.target).uids.to_numpy()
        positions: Array = pd.Index(ts.uids.to_numpy()).get_indexer(ids)
        if ts._dropped_series is not None:
            positions[np.isin(positions, ts._dropped_series)] = -1
        return positions

    def _future(self, origins: Origins) -> Frame:
        from utilsforecast.processing import offset_times

        time = origins.panel.names.time
        frame = self._like_train_df(origins.ahead(self.recipe.ahead))
        dtype = frame.schema[time]
        if frame.implementation.is_polars() and isinstance(dtype, nw.Datetime) and dtype.time_zone:
            # mlforecast turns the zoned times of polars into bare UTC, and steps on from those.
            rows = np.repeat(origins.last_rows, origins.horizon)
            cutoffs = self._like_train_df(take_rows(origins.panel.frame.select(time), rows))[time]
            bare = cutoffs.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_native()
            steps = np.tile(np.arange(1, origins.horizon + 1), len(origins))
            times = offset_times(bare, self.mlf.freq, type(bare)(steps))
            frame = frame.with_columns(nw.from_native(times, series_only=True).alias(time))
        return frame

    def _like_train_df(self, frame: Frame) -> Frame:
        """In the library of `train_df`, which the frequency is written for."""
        return in_backend_of(frame, self.recipe.whole.panel.frame)
