"""What the tabular regressors share."""

from __future__ import annotations

import inspect
import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from conformalforecast.core.arrays import Array
from conformalforecast.core.checks import check_between, check_shape, read_floats
from conformalforecast.core.errors import InsufficientCalibrationSamples, InvalidInput
from conformalforecast.core.ranks import scores_needed

_FRACTION = {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}
_ESTIMATOR = {"description": "An object with fit and predict."}
_SCHEMAS: dict[str, dict[str, Any]] = {
    "estimator": _ESTIMATOR,
    "lower_estimator": {"description": "An object with fit and predict, for the lower quantile."},
    "upper_estimator": {"description": "An object with fit and predict, for the upper quantile."},
    "alpha": {**_FRACTION, "description": "The miss rate."},
    "calibration_size": {**_FRACTION, "description": "The share of rows held out to calibrate."},
    "normalize": {"type": "boolean", "description": "Scale intervals by a learned difficulty."},
    "cv": {"type": "integer", "minimum": 2, "description": "The number of folds."},
    "random_state": {"type": ["integer", "null"], "description": "The seed of the split."},
}


class ConformalRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Features go to the wrapped estimators as they are, so pipelines on DataFrames work."""

    alpha: float
    scores_: Array

    @classmethod
    def get_parameter_schema(cls) -> dict[str, Any]:
        """The constructor's parameters, as JSON Schema.

        Returns:
            A draft 2020-12 schema, with each parameter's description and any default.

        Examples:
            >>> from conformalforecast.tabular import CVPlusRegressor
            >>> schema = CVPlusRegressor.get_parameter_schema()
            >>> schema["required"], schema["properties"]["cv"]["default"]
            (['estimator'], 5)
        """
        parameters = inspect.signature(cls).parameters
        defaults = {
            n: {"default": p.default} for n, p in parameters.items() if p.default is not p.empty
        }
        return {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "title": cls.__name__,
            "type": "object",
            "properties": {name: _SCHEMAS[name] | defaults.get(name, {}) for name in parameters},
            "required": [name for name in parameters if name not in defaults],
            "additionalProperties": False,
        }

    @property
    def fitted_(self) -> bool:
        """Whether the regressor has been fitted."""
        return hasattr(self, "scores_")

    def __sklearn_is_fitted__(self) -> bool:
        return self.fitted_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inner = [get_tags(e).input_tags for e in self._wrapped() if hasattr(e, "__sklearn_tags__")]
        tags.input_tags.sparse = all(accepts.sparse for accepts in inner)
        tags.input_tags.allow_nan = all(accepts.allow_nan for accepts in inner)
        return tags

    def _wrapped(self) -> list[Any]:
        return [
            value
            for name, value in self.get_params(deep=False).items()
            if name.endswith("estimator")
        ]

    def _read_training(self, X: Any, y: Any) -> tuple[Any, Array]:
        check_between(self.alpha, "alpha", 0, 1, " It is the miss rate: 0.1 for 90%.")
        for estimator in self._wrapped():
            if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
                raise InvalidInput(f"An estimator needs fit and predict; got {estimator!r}.")
        try:
            X, y = validate_data(self, X, y, skip_check_array=True)
            X, target = indexable(X, read_floats(column_or_1d(y, warn=True), "y"))
        except ValueError as error:
            raise InvalidInput(str(error)) from error
        if np.isnan(target).any():
            raise InvalidInput(f"y has NaN in row {np.isnan(target).argmax()}. Drop such rows.")
        if len(target) < 2:
            raise InvalidInput(f"Cannot both train and calibrate on n_samples={len(target)}.")
        return X, target

    def _read_features(self, X: Any) -> Any:
        check_is_fitted(self)
        # One-dimensional input, such as text, is for the wrapped estimator to judge.
        if getattr(X, "ndim", 2) != 1:
            validate_data(self, X, reset=False, skip_check_array=True)
        return X

    def _shortfall(self) -> str:
        """Why no finite interval exists, if none does. Point predictions work regardless."""
        if len(self.scores_) >= (needed := scores_needed(self.alpha)):
            return ""
        return (
            f"Intervals at alpha={self.alpha} need at least {needed} calibration rows, but there are "
            f"{len(self.scores_)}. Add rows, hold more of them out, or raise alpha."
        )

    def _warn_of_shortfall(self) -> None:
        if shortfall := self._shortfall():
            warnings.warn(shortfall, stacklevel=3)

    def _read_interval_features(self, X: Any) -> Any:
        X = self._read_features(X)
        if shortfall := self._shortfall():
            raise InsufficientCalibrationSamples(shortfall)
        return X


def subset(X: Any, rows: Array) -> Any:
    return X.take(rows, axis=0) if isinstance(X, np.ndarray) else _safe_indexing(X, rows)


def fit_copy(estimator: Any, X: Any, y: Array) -> Any:
    model = clone(estimator, safe=False)
    model.fit(X, y)
    return model


def predictions(model: Any, X: Any) -> Array:
    """A model's checked (n,) output."""
    values = read_floats(model.predict(X), "A prediction")
    values = values[:, 0] if values.shape[1:] == (1,) else values
    check_shape(values, "The estimator's predictions", rows=None)
    if np.isnan(values).any():
        raise InvalidInput(f"{type(model).__name__} predicted NaN.")
    return values
