"""The arguments of the user's `MLForecast.fit`, and what its features ask of a history."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from conformalforecast.adapters import ml_transforms
from conformalforecast.adapters.isolation import isolated
from conformalforecast.adapters.origins import Origins
from conformalforecast.core.checks import check_count
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.columns import require_columns
from conformalforecast.frames.panel import Panel

KEY_OPTIONS = ("id_col", "time_col", "target_col")
FIT_OPTIONS = (
    *("static_features", "dropna", "keep_last_n", "max_horizon", "horizons", "horizon_features"),
    *("horizon_feature_templates", "as_numpy", "weight_col", "models_fit_kwargs"),
)
# These arguments of `fit` change no point forecast.
_WITHOUT_EFFECT = ("prediction_intervals", "fitted", "cache_train_df", "validate_data")


def read_fit_kwargs(given: Any, options: Sequence[str]) -> dict[str, Any]:
    """The arguments that matter, with `max_horizon` as `horizons`."""
    if given is not None and not isinstance(given, Mapping):
        raise InvalidInput(f"fit_kwargs must be a dict such as {{'dropna': False}}; got {given!r}.")
    known = [*options, *KEY_OPTIONS, *_WITHOUT_EFFECT]
    if unknown := [key for key in given or {} if key not in known]:
        raise InvalidInput(
            f"fit_kwargs has {unknown}, but the object's `fit` takes {list(options)}."
        )
    found = {key: value for key, value in (given or {}).items() if key not in _WITHOUT_EFFECT}
    for key in ("horizons", "static_features"):
        if isinstance(found.get(key), (str, int)):
            raise InvalidInput(f"{key} in fit_kwargs must be a list; got {found[key]!r}.")
    if (last := found.pop("max_horizon", None)) is not None:
        if found.get("horizons") is not None:
            raise InvalidInput("fit_kwargs has both max_horizon and horizons. Keep one.")
        found["horizons"] = range(1, check_count(last, "max_horizon") + 1)
    if found.get("horizons") is not None:
        found["horizons"] = sorted({check_count(h, "Each of horizons") for h in found["horizons"]})
    return found


def direct_steps(mlf: Any, fit_kwargs: Mapping[str, Any]) -> list[int] | None:
    """The steps, from 1, that have a model of their own, or None if one model forecasts them all."""
    stored = None
    if has_read_data(mlf.ts) and mlf.ts.max_horizon is not None:
        stored = [step + 1 for step in mlf.ts._horizons]
    given = fit_kwargs.get("horizons", stored)
    if hasattr(mlf, "models_") and given != stored:
        raise _contradiction("max_horizon or horizons", given, stored)
    return given


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to train a copy of the user's object, but for its estimators."""

    mlf: Any
    """A private copy of the object."""
    whole: Origins
    """The ends of `train_df`."""
    settings: dict[str, Any]
    """Arguments of both `fit` and `preprocess`. `dropna` is not among them if it has been lost."""
    model_settings: dict[str, Any]
    """The other arguments of `fit`, but for `models_fit_kwargs`."""
    columns: list[str]
    """The keys and covariates of a history, in the order of the fit."""
    ahead: list[str]
    """The covariates that `X_df` must hold."""

    @classmethod
    def read(cls, mlf: Any, whole: Origins, fit_kwargs: Mapping[str, Any]) -> Recipe:
        mlf, panel = private_copy(mlf), whole.panel
        keys = [panel.names.id, panel.names.time, panel.names.target]
        settings, model_settings = _remembered(mlf)
        if fit_kwargs.get("horizon_feature_templates"):
            model_settings["horizon_features"] = None
        for group in (settings, model_settings):
            group.update((key, fit_kwargs[key]) for key in list(group) if key in fit_kwargs)
        if "dropna" in fit_kwargs:
            settings["dropna"] = fit_kwargs["dropna"]
        model_settings["horizons"] = direct_steps(mlf, fit_kwargs)
        settings |= dict(zip(KEY_OPTIONS, keys, strict=True), validate_data=False)

        weights = [] if settings["weight_col"] is None else [settings["weight_col"]]
        inputs = [name for name in _inputs(mlf.ts, panel) if name not in weights]
        if not has_read_data(mlf.ts) and "static_features" not in fit_kwargs:
            settings["static_features"] = panel.static_among(inputs)
        declared, partitions = settings["static_features"], _pooled_by(mlf.ts, "partition_by")
        static = (
            [name for name in inputs if name not in partitions] if declared is None else declared
        )
        static = [name for name in static if name not in (*keys, *weights)]
        is_restated = hasattr(mlf, "models_") and "static_features" in fit_kwargs
        if is_restated and set(static) != set(_static(mlf.ts)):
            raise _contradiction("static_features", static, _static(mlf.ts))
        ahead = [name for name in inputs if name not in (*keys, *static, *mlf.ts.features)]
        columns = list(dict.fromkeys([*inputs, *static, *keys]))
        require_columns(panel.frame, "train_df", [*columns, *weights])
        ahead = list(dict.fromkeys([*ahead, *partitions]))
        return cls(mlf, whole, settings, model_settings, columns, ahead)

    @property
    def steps(self) -> list[int]:
        """The steps of a forecast, from 0, that the object fills."""
        trained = self.model_settings["horizons"]
        return [step for step in range(self.whole.horizon) if not trained or step + 1 in trained]

    @property
    def rows_after_warm_up(self) -> int:
        """Regressors want two samples, and a direct model wants them for its last step."""
        return max(self.model_settings["horizons"] or [1]) + 1

    @property
    def reads_id(self) -> bool:
        return self.whole.panel.names.id in (self.settings["static_features"] or ())

    @property
    def couples_series(self) -> bool:
        return self.is_pooled or not all(map(ml_transforms.is_local, self.target_transforms))

    @property
    def target_transforms(self) -> list[Any]:
        return self.mlf.ts.target_transforms or []

    @property
    def is_pooled(self) -> bool:
        """Whether a lag feature is computed by group or by partition, or over all series."""
        ts = self.mlf.ts
        is_global = any(getattr(each, "global_", False) for each in ts.transforms.values())
        return is_global or bool(_pooled_by(ts, "groupby") or _pooled_by(ts, "partition_by"))

    def unfitted(self) -> Any:
        """An object that may be fitted. Doing so replaces all that it has learned."""
        return private_copy(self.mlf)

    def training_frame(self, seen: Origins) -> Any:
        """A frame of its own, since mlforecast may write to it."""
        weight = self.settings["weight_col"]
        return seen.past([*self.columns, *([] if weight is None else [weight])]).to_native()

    def trainable(self, seen: Origins) -> Origins:
        """Without the series that differences would leave empty, on which mlforecast raises."""
        differenced = ml_transforms.rows_differenced(self.target_transforms)
        return seen.take(np.flatnonzero(seen.length > differenced))

    @cached_property
    def warm_up(self) -> int:
        """The rows before a series' first sample. Only trying tells, as any function may be a feature."""
        names, longest = self.whole.panel.names, self._longest
        tried = self.trainable(self.whole) if self.is_pooled else longest
        with isolated(quiet=True):
            samples = self.unfitted().preprocess(self.training_frame(tried), **self.settings)
        own_id = longest.past([names.id], 1)[names.id][0]
        kept = nw.from_native(samples).filter(nw.col(names.id) == own_id)
        times = longest.past([names.time])[names.time]
        dropped = (times < kept[names.time].min()).sum() if len(kept) else len(times)
        # Another series may get more differences than this one did.
        return int(dropped) + sum(map(ml_transforms.automatic_differences, self.target_transforms))

    @cached_property
    def rows_read(self) -> int | None:
        """How many of a history's last rows should decide a forecast, or None if all may."""
        features = self.mlf.ts.transforms.values()
        # A function is stored as a tuple with its lag.
        if any(isinstance(each, tuple) or not each._is_finite_window for each in features):
            return None
        if any(map(ml_transforms.learns, self.target_transforms)):
            return None
        differenced = ml_transforms.rows_differenced(self.target_transforms)
        return max((each.update_samples for each in features), default=1) + differenced

    @cached_property
    def can_keep_transforms(self) -> bool:
        """Whether the target transforms learn something that can be kept through later windows."""
        if not any(map(ml_transforms.can_be_kept, self.target_transforms)):
            return False
        target = self.whole.panel.names.target
        values = self._longest.past([target])[target].to_numpy()
        return ml_transforms.keeping_works(self.target_transforms, values)

    @property
    def _longest(self) -> Origins:
        return self.whole.take(np.array([self.whole.length.argmax()]))


def private_copy(mlf: Any) -> Any:
    """Estimators are shared, since mlforecast trains clones of them."""
    private = copy.copy(mlf)
    private.ts = copy.deepcopy(mlf.ts)
    if hasattr(mlf, "models_"):
        private.models_ = dict(mlf.models_)
    return private


def has_read_data(ts: Any) -> bool:
    """Whether it holds the settings of a fit. `MLForecast.from_cv` leaves only some of them."""
    return hasattr(ts, "max_horizon")


def _remembered(mlf: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The two groups of settings as the object has them. Without data, those are `fit`'s defaults."""
    ts = mlf.ts
    has_read = has_read_data(ts)
    settings = {
        key: getattr(ts, key) if has_read else None
        for key in ("static_features", "keep_last_n", "weight_col")
    }
    # predict(new_df=) leaves a state without `dropna`.
    if hasattr(ts, "dropna") or not has_read:
        settings["dropna"] = ts.dropna if has_read else True
    model_settings = {
        "as_numpy": has_read and ts.as_numpy,
        "horizon_features": ts.horizon_features_ or None,
        "horizon_feature_templates": None,
    }
    return settings, model_settings


def _inputs(ts: Any, panel: Panel) -> list[str]:
    """The columns that the features come from, in the order that the estimators expect."""
    if not has_read_data(ts):
        return panel.covariates
    # Those of the frame come first. One of them may have the name of a feature, and replace it.
    given = takewhile(
        lambda n: n in panel.frame.columns or n not in ts.features, ts.features_order_
    )
    pooled_by = [*_pooled_by(ts, "groupby"), *_pooled_by(ts, "partition_by")]
    return list(dict.fromkeys([*given, *_static(ts), *pooled_by]))


def _static(ts: Any) -> list[str]:
    return [name for name in ts.static_features_.columns if name != ts.id_col]


def _pooled_by(ts: Any, option: str) -> list[str]:
    """The columns that any lag transform has as this option. Not every kind has the option."""
    lists = (getattr(transform, option, None) or () for transform in ts.transforms.values())
    return sorted({name for names in lists for name in names})


def _contradiction(option: str, given: Any, stored: Any) -> InvalidInput:
    return InvalidInput(
        f"{option} in fit_kwargs amounts to {given}, but the fitted object forecasts with {stored}. "
        "Pass the arguments of its `fit`, or an unfitted object."
    )
