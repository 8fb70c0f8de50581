"""What mlforecast's target transforms need from a history, and keeping their scales."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

from conformalforecast.core.arrays import Array


def is_local(transform: Any) -> bool:
    """Whether a transform is known to treat each series on its own."""
    from mlforecast import target_transforms as known

    is_built_in = type(transform).__module__ == known.__name__
    return is_built_in and not isinstance(transform, known.BaseTargetTransform)


def automatic_differences(transform: Any) -> int:
    """The most rows that a transform which chooses its own differences can use up."""
    scaler = getattr(transform, "scaler_", None)
    season = getattr(scaler, "season_length", None) or getattr(scaler, "max_season_length", 1)
    return int(getattr(scaler, "max_diffs", 0) * season)


def is_scaler(transform: Any) -> bool:
    from mlforecast.target_transforms import GlobalSklearnTransformer

    return hasattr(transform, "scaler_factory") or type(transform) is GlobalSklearnTransformer


def with_fitted_scale(transform: Any, rows: Array) -> Any:
    """A copy of a fitted scaler that `predict(new_df=)` cannot estimate anew.

    Args:
        transform: The scaler.
        rows: For each series of the call, its position in the fit, or -1 to estimate it after all.
    """
    kept = copy.copy(transform)
    if hasattr(transform, "scaler_factory"):
        kept.scaler_factory = lambda: _KeptScaler(
            transform.scaler_factory(), transform.scaler_.stats_, rows
        )
    else:
        # On new rows, `update` is the transform without the fit.
        kept.fit_transform = kept.update
    return kept


@dataclass
class _KeptScaler:
    scaler: Any
    statistics: Array
    rows: Array

    def fit_transform(self, values: Any) -> Array:
        known = self.rows >= 0
        if known.all():
            self.scaler.stats_ = self.statistics[self.rows].astype(values.data.dtype)
        else:
            self.scaler.fit(values).stats_[known] = self.statistics[self.rows[known]]
        return self.scaler.transform(values)

    def inverse_transform(self, values: Any) -> Array:
        return self.scaler.inverse_transform(values)
