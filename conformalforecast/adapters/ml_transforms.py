"""What mlforecast's target transforms need from a history, and keeping what they have learned."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conformalforecast.adapters.isolation import isolated
from conformalforecast.core.arrays import Array, offsets_of

_PROBE_STEPS = 2


def agree(ours: Array, theirs: Array, ts: Any) -> bool:
    """Whether two results differ by no more than rounding in the precision of a `TimeSeries`."""
    rounding = 1e-5 if ts.ga.data.dtype == np.float32 else 1e-9
    size = np.abs(theirs[np.isfinite(theirs)])
    near_zero = rounding * np.median(size) if len(size) else 0
    return np.allclose(ours, theirs, rtol=rounding, atol=near_zero, equal_nan=True)


def is_built_in(transform: Any) -> bool:
    from mlforecast import target_transforms as known

    return type(transform).__module__ == known.__name__


def is_local(transform: Any) -> bool:
    """Whether a transform is known to treat each series on its own."""
    from mlforecast.target_transforms import BaseTargetTransform

    return is_built_in(transform) and not isinstance(transform, BaseTargetTransform)


def hides_updates(transform: Any) -> bool:
    """Whether it is the user's own, with an `update` whose effect cannot be worked out later."""
    from mlforecast.target_transforms import BaseTargetTransform

    return not is_built_in(transform) and type(transform).update is not BaseTargetTransform.update


def can_be_kept(transform: Any) -> bool:
    """Whether `kept` holds on to what it has learned. The user's own transforms of frames learn anew."""
    from mlforecast.target_transforms import BaseTargetTransform

    is_known = is_built_in(transform) or not isinstance(transform, BaseTargetTransform)
    return is_known and learns(transform)


def learns(transform: Any) -> bool:
    """Whether a transform may estimate something from the data."""
    from mlforecast.target_transforms import Differences

    return type(transform) is not Differences


def automatic_differences(transform: Any) -> int:
    """The most rows that a transform which chooses its own differences can use up."""
    from mlforecast import target_transforms as known

    if isinstance(transform, known.AutoSeasonalityAndDifferences):
        return transform.scaler_.max_diffs * transform.scaler_.max_season_length
    if isinstance(transform, known.AutoSeasonalDifferences):
        return transform.scaler_.max_diffs * transform.scaler_.season_length
    return transform.scaler_.max_diffs if isinstance(transform, known.AutoDifferences) else 0


def rows_differenced(transforms: Sequence[Any]) -> int:
    """The most rows that differences can use up at the start of a series."""
    from mlforecast.target_transforms import Differences

    fixed = sum(sum(each.differences) for each in transforms if isinstance(each, Differences))
    return fixed + sum(map(automatic_differences, transforms))


def kept(ts: Any, positions: Array) -> list[Any]:
    """Copies of fitted transforms whose scales and differences `predict(new_df=)` cannot change.

    Args:
        ts: The `TimeSeries` that holds the transforms.
        positions: For each series of the call, its position in `ts`, or -1 to estimate it after all.
    """
    from mlforecast.target_transforms import GlobalSklearnTransformer

    copies = []
    for transform in ts.target_transforms:
        stand_in = copy.copy(transform)
        if type(transform) is GlobalSklearnTransformer:
            # On new rows, `update` is the transform without the fit.
            stand_in.fit_transform = stand_in.update
        elif can_be_kept(transform):
            keeper = _Keeper(transform, positions, ts.ga.data.dtype)
            stand_in.fit_transform, stand_in.inverse_transform = keeper.apply, keeper.undo
        copies.append(stand_in)
    return copies


@dataclass
class _Keeper:
    """Takes whole histories through the `update` of a transform that works series by series."""

    fitted: Any
    positions: Array
    dtype: Any
    used: list[tuple[Array, Any]] = field(default_factory=list)
    """Which series went through which copy of the transform."""

    def apply(self, histories: Any) -> Any:
        known, calls = self.positions >= 0, []
        if known.any():
            chosen = self.fitted.take(self.positions[known])
            if rows := automatic_differences(self.fitted):
                # Blanks push out the fit's last values, which these histories do not follow.
                blanks = np.full(known.sum() * rows, np.nan, self.dtype)
                chosen.update(_grouped(blanks, np.full(known.sum(), rows)))
            self.used.append((known, chosen))
            calls.append((known, chosen.update))
        if not known.all():
            fresh = copy.deepcopy(self.fitted)
            self.used.append((~known, fresh))
            calls.append((~known, fresh.fit_transform))
        return self._joined(histories, calls)

    def undo(self, forecasts: Any) -> Any:
        calls = [(series, transform.inverse_transform) for series, transform in self.used]
        return self._joined(forecasts, calls)

    def _joined(self, groups: Any, calls: Sequence[tuple[Array, Any]]) -> Any:
        values, lengths = groups.data.astype(self.dtype), np.diff(groups.indptr)
        for series, call in calls:
            cells = slice(None) if series.all() else np.repeat(series, lengths)
            values[cells] = call(_grouped(values[cells], lengths[series])).data
        return _grouped(values, lengths)


def _grouped(values: Array, lengths: Array) -> Any:
    from mlforecast.grouped_array import GroupedArray

    return GroupedArray(values, offsets_of(lengths).astype(np.int32))


def keeping_works(transforms: Sequence[Any], values: Array) -> bool:
    """Whether `kept` forecasts one series as mlforecast does after `update`."""
    import pandas as pd
    from mlforecast import MLForecast

    frame = pd.DataFrame({"unique_id": 0, "ds": np.arange(len(values)), "y": values})
    probed = [each for each in transforms if can_be_kept(each) or not learns(each)]
    updated = MLForecast([], freq=1, lags=[1], target_transforms=copy.deepcopy(probed))
    updated.models_ = {"probe": _Drift()}
    try:
        with isolated(quiet=True):
            updated.preprocess(frame[:-_PROBE_STEPS], as_numpy=True, validate_data=False)
            ours = copy.deepcopy(updated)
            ours.ts.target_transforms = kept(ours.ts, np.array([0]))
            updated.update(frame[-_PROBE_STEPS:])
            found, own = ours.predict(_PROBE_STEPS, new_df=frame), updated.predict(_PROBE_STEPS)
    except Exception:  # A transform of the user's need not have `update` or `take`.
        return False
    return agree(found["probe"].to_numpy(), own["probe"].to_numpy(), updated.ts)


class _Drift:
    """A model whose forecast shows both the transformed history and the way back from it."""

    def predict(self, features: Array) -> Array:
        return features[:, 0] + 0.1
