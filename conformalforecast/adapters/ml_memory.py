"""The history that a fitted `MLForecast` holds, set against `train_df`."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from conformalforecast.adapters import ml_transforms
from conformalforecast.adapters.global_model import zoned_like
from conformalforecast.adapters.isolation import isolated
from conformalforecast.adapters.ml_recipe import private_copy
from conformalforecast.adapters.origins import Origins
from conformalforecast.core.arrays import Array, offsets_of, ranges
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.panel import in_backend_of, take_rows


@dataclass(frozen=True)
class Memory:
    """`fit`, `preprocess`, `update` and `predict(new_df=)` all write it, so it dates no training."""

    mlf: Any
    whole: Origins
    """The ends of `train_df`."""

    @cached_property
    def positions(self) -> Array:
        """Where the object holds each series of `train_df`, or -1."""
        import pandas as pd

        held = pd.Index(self.mlf.ts.uids.to_numpy())
        return held.get_indexer(self.whole.panel.schema.ids)

    @cached_property
    def ends(self) -> Origins:
        """The rows of `train_df` at which the object's series end."""
        import pandas as pd

        panel = self.whole.panel
        times, last = (
            panel.row_times,
            zoned_like(pd.Index(self.mlf.ts.last_dates.to_numpy()), panel),
        )
        codes = np.where(self.positions < 0, -1, times.distinct.get_indexer(last)[self.positions])
        rows = np.flatnonzero(times.codes == np.repeat(codes, panel.by_row.lengths))
        series = np.searchsorted(panel.by_row.offsets, rows, side="right") - 1
        until = self.whole.dates.copy()
        until[series] = panel.dates[rows]
        return Origins.of_all(panel, self.whole.horizon, until).take(series)

    @property
    def is_within_train_df(self) -> bool:
        return len(self.ends) == len(self.mlf.ts.uids)

    @cached_property
    def is_current(self) -> bool:
        """Whether the object's own `predict` continues every series of `train_df`."""
        if not np.array_equal(self.ends.length, self.whole.length):
            return False
        transforms = self.mlf.ts.target_transforms or ()
        return any(map(ml_transforms.hides_updates, transforms)) or self._has_same_actuals

    def refuse_overwritten_target(self) -> None:
        if not (self.mlf.ts.target_transforms and len(self.ends)):
            return
        if self._holds(self._actuals) and not self._has_same_actuals:
            target = self.whole.panel.names.target
            raise InvalidInput(
                f"{target!r} in train_df has been through the target transforms. mlforecast "
                "overwrites it in a pandas frame if a lag transform has `groupby` or `partition_by`. "
                "Load the data again, and give mlforecast `df.copy()`."
            )

    def forecast(self, origins: Origins, models: list[str], ahead: list[str]) -> Array:
        """(origin, step, model) values of the object's own `predict`, with these origins' covariates."""
        caller = private_copy(self.mlf)
        caller.models_ = {name: caller.models_[name] for name in models}
        count, positions = len(caller.ts.uids), self.positions[origins.series]
        X_df = self._future(origins, positions, ahead) if ahead else None
        forecast = caller.predict(origins.horizon, X_df=X_df)
        values = np.column_stack([forecast[name].to_numpy() for name in models])
        return values.astype(np.float64).reshape(count, -1, len(models))[positions]

    def _future(self, origins: Origins, positions: Array, ahead: list[str]) -> Any:
        # A series that is not asked for borrows the covariates of the first that is.
        lenders = np.zeros(len(self.mlf.ts.uids), dtype=np.int64)
        lenders[positions] = np.arange(len(origins))
        rows = ranges(lenders * origins.horizon, np.full(len(lenders), origins.horizon))
        keys = nw.from_native(self.mlf.make_future_dataframe(origins.horizon), eager_only=True)
        given = in_backend_of(take_rows(origins.future(ahead).select(ahead), rows), keys)
        return keys.with_columns(given[name] for name in ahead).to_native()

    @property
    def _actuals(self) -> Array:
        target = self.whole.panel.names.target
        return self.ends.past([target])[target].to_numpy()

    @cached_property
    def _has_same_actuals(self) -> bool:
        import pandas as pd
        from mlforecast import MLForecast

        ts, lengths = self.mlf.ts, self.ends.length
        if not ts.target_transforms:
            return self._holds(self._actuals)
        series, dates = np.repeat(np.arange(len(lengths)), lengths), ranges(0 * lengths, lengths)
        frame = pd.DataFrame({"unique_id": series, "ds": dates, "y": self._actuals})
        transforms = copy.deepcopy(ml_transforms.kept(ts, self.positions[self.ends.series]))
        bare = MLForecast([], freq=1, target_transforms=transforms)
        try:
            with isolated(quiet=True):
                bare.preprocess(frame, validate_data=False)
        except Exception:  # Then the object cannot have read these values.
            return False
        return self._holds(bare.ts.ga.data)

    def _holds(self, values: Array) -> bool:
        """Whether the stored series end like these, which have the rows of `ends`."""
        stored, positions = self.mlf.ts.ga, self.positions[self.ends.series]
        shared = np.minimum(np.diff(stored.indptr)[positions], self.ends.length)
        theirs = stored.data[ranges(stored.indptr[positions + 1] - shared, shared)]
        ours = values[ranges(offsets_of(self.ends.length)[1:] - shared, shared)].astype(np.float64)
        # Differences leave blanks at the start of a series.
        known = ~np.isnan(ours) & ~np.isnan(theirs)
        return bool(known.any()) and ml_transforms.agree(ours[known], theirs[known], self.mlf.ts)
