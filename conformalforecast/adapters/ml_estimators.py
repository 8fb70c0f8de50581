"""The estimators of an `MLForecast`, and the arguments of their `fit`, as a backtest can repeat them."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput, UnsupportedCapability

# Arguments of `fit` in LightGBM, XGBoost, CatBoost and scikit-learn.
_WARM_STARTS = {"init_model", "xgb_model"}
_BY_SAMPLE = {"sample_weight", "init_score", "base_margin", "baseline"}
_VALIDATION_TARGETS = {"eval_set", "eval_y", "y_val"}
_VALIDATION = _VALIDATION_TARGETS | {
    *("eval_X", "eval_names", "eval_sample_weight", "eval_init_score"),
    *("sample_weight_eval_set", "base_margin_eval_set", "X_val", "sample_weight_val"),
}
# What scikit-learn holds out to stop early.
_HELD_OUT_SHARE = 0.1


def model_names(mlf: Any) -> list[str]:
    """`models_` is what `predict` reads, and it may have been set by hand."""
    return list(mlf.models_ if hasattr(mlf, "models_") else mlf.models)


def untrained(mlf: Any, name: str) -> Any:
    """An estimator that is set up like the named model, and has learned nothing."""
    declared = mlf.models.get(name)
    first, *others = (blank_copy(each, name) for each in _trained(mlf, name) or [declared])
    if any(_setup(other) != _setup(first) for other in others):
        raise _refusal(name, "its steps have estimators that are set up differently")
    if type(declared) is not type(first):
        return first
    # Training leaves traces in some parameters, such as callbacks.
    pristine = blank_copy(declared, name)
    return pristine if _setup(pristine) == _setup(first) else first


def blank_copy(estimator: Any, name: str) -> Any:
    from sklearn.base import clone

    try:
        blank = clone(estimator)
        parts = [blank, *blank.get_params().values()]
    except Exception as error:
        raise _refusal(name, f"scikit-learn cannot clone a {type(estimator).__name__}") from error
    if not hasattr(blank, "fit"):
        raise _refusal(name, "it has no `fit`")
    for part in parts:
        if _survives_cloning(part):
            raise _refusal(name, f"a {type(part).__name__} keeps its training when it is cloned")
        if type(part).__module__.startswith("catboost."):
            # It would overwrite the logs of the user's training, or resume from its snapshot.
            part.set_params(allow_writing_files=False, save_snapshot=False)
    return blank


def stopped_early(mlf: Any, name: str) -> bool:
    """Whether a validation set chose the number of trees of a fitted model."""
    marks = ("best_iteration_", "best_iteration")
    return any(getattr(model, mark, None) for model in _trained(mlf, name) for mark in marks)


def _trained(mlf: Any, name: str) -> list[Any]:
    """The fitted estimators of a model. A direct one has one for each step."""
    if not hasattr(mlf, "models_"):
        return []
    model = mlf.models_[name]
    return list(model.values()) if isinstance(model, dict) else [model]


def _setup(estimator: Any) -> tuple[type, dict[str, Any]]:
    plain = (bool, int, float, str, np.generic)
    parameters = estimator.get_params().items()
    return type(estimator), {k: repr(v) if isinstance(v, plain) else type(v) for k, v in parameters}


def _survives_cloning(part: Any) -> bool:
    from sklearn.base import clone

    if isinstance(part, type) or not hasattr(part, "get_params"):
        return False
    return clone(part) is part or bool(getattr(part, "n_features_in_", None))


def _refusal(name: str, reason: str) -> UnsupportedCapability:
    return UnsupportedCapability(
        f"No copy of {name!r} can be trained without the backtest's windows: {reason}. Use a "
        "scikit-learn estimator, or give `calibrate_frame` forecasts of dates that it has not seen."
    )


class FitArguments:
    """One model's entry in `models_fit_kwargs`."""

    def __init__(self, name: str, given: Mapping[str, Any], *, has_weight_col: bool) -> None:
        self._given = {key: value for key, value in given.items() if value is not None}
        if has_weight_col:
            # mlforecast leaves the weights of its last fit in the user's dict.
            self._given.pop("sample_weight", None)
        if keys := self._among(_BY_SAMPLE):
            raise UnsupportedCapability(
                f"{keys[0]} of {name!r} has a value for each sample of one fit, and a backtest "
                "trains on fewer. Leave it out of fit_kwargs; weights can go in a `weight_col`."
            )

    @property
    def has_validation(self) -> bool:
        return bool(self._among(_VALIDATION_TARGETS))

    def as_given(self) -> dict[str, Any]:
        # Callbacks keep records of the fit that they were last used in.
        callbacks = {key: copy.deepcopy(self._given[key]) for key in self._among({"callbacks"})}
        return self._given | callbacks

    def from_scratch(self) -> dict[str, Any]:
        """Without a model to continue from, which may have seen anything."""
        dropped = self._among(_WARM_STARTS)
        return {key: value for key, value in self.as_given().items() if key not in dropped}

    def validates_on(self, actuals: Array) -> bool:
        """Whether a validation set has any of these values. It has no dates to go by."""
        targets = [y for key in self._among(_VALIDATION_TARGETS) for y in self._targets(key)]
        # mlforecast turns whole numbers into float32.
        values = np.concatenate([actuals, actuals.astype(np.float32)])
        return any(np.isin(np.asarray(y, dtype=np.float64), values).any() for y in targets)

    def validating_on(self, X: Any, y: Array) -> dict[str, Any]:
        """Like `from_scratch`, with these samples for the validation set."""
        forms = {
            "eval_set": {"eval_set": [(X, y)]},
            "eval_y": {"eval_X": X, "eval_y": y},
            "y_val": {"X_val": X, "y_val": y},
        }
        key, replaced = self._among(_VALIDATION_TARGETS)[0], self._among(_VALIDATION)
        if key not in forms:
            raise InvalidInput(
                f"{key} may cover the backtest's windows, and a step of a pipeline cannot be given "
                "other samples. Take the validation set from before the windows, or from other data."
            )
        return {k: v for k, v in self.from_scratch().items() if k not in replaced} | forms[key]

    def _among(self, known: set[str]) -> list[str]:
        # A pipeline takes `step__argument`.
        return [key for key in self._given if key.rpartition("__")[2] in known]

    def _targets(self, key: str) -> list[Any]:
        given = self._given[key]
        if not key.endswith("eval_set"):
            return list(given) if isinstance(given, tuple) else [given]
        pairs = given if isinstance(given, list) else [given]
        # CatBoost also takes a Pool.
        return [pair.get_label() if hasattr(pair, "get_label") else pair[1] for pair in pairs]


def held_out(samples: int) -> Array:
    """Which training samples stand in for a validation set."""
    return np.random.default_rng(0).permutation(samples) < _HELD_OUT_SHARE * samples
