"""Training copies of an `MLForecast`, so that one set of features serves all of its models."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conformalforecast.adapters import ml_estimators
from conformalforecast.adapters.global_model import MAX_KEPT_FITS
from conformalforecast.adapters.isolation import isolated
from conformalforecast.adapters.ml_estimators import FitArguments
from conformalforecast.adapters.ml_fit import Fit
from conformalforecast.adapters.ml_recipe import Recipe
from conformalforecast.adapters.origins import Origins
from conformalforecast.core.arrays import Array, ranges
from conformalforecast.core.errors import InvalidInput


@dataclass
class _SharedFit:
    mlf: Any
    waiting: set[str]
    """The models that have not been asked for yet."""
    failures: dict[str, Exception] = field(default_factory=dict)


class Trainer:
    """Trains all served models when the first is asked for. Each gets what it would get alone."""

    def __init__(
        self, mlf: Any, names: Sequence[str], whole: Origins, fit_kwargs: Mapping[str, Any]
    ) -> None:
        self.recipe = recipe = Recipe.read(mlf, whole, fit_kwargs)
        self.given = Fit(recipe.mlf, recipe, is_final=True)
        """The user's object, which may be unfitted."""
        by_model = _read_models_fit_kwargs(fit_kwargs.get("models_fit_kwargs"), mlf)
        has_weights = recipe.settings["weight_col"] is not None
        self._estimators = {name: ml_estimators.untrained(mlf, name) for name in names}
        self._arguments = {
            name: FitArguments(name, by_model.get(name) or {}, has_weight_col=has_weights)
            for name in names
        }
        self._fits: dict[Any, _SharedFit] = {}

    @property
    def rows_after_warm_up(self) -> int:
        return self.recipe.rows_after_warm_up

    @property
    def doubts(self) -> list[str]:
        """The signs that the user's `fit` had arguments that a backtest lacks."""
        found = [
            f"{name} was stopped early, but mlforecast does not remember the validation set, so a "
            "backtest trains without one. Pass fit_kwargs={'models_fit_kwargs': ...}."
            for name, arguments in self._arguments.items()
            if ml_estimators.stopped_early(self.recipe.mlf, name) and not arguments.has_validation
        ]
        if "dropna" not in self.recipe.settings:
            found.append(
                "mlforecast forgets `dropna` in predict(new_df=), so a backtest trains with "
                "dropna=True. Confirm or change that with fit_kwargs={'dropna': ...}."
            )
        return found

    def train(self, seen: Origins, names: Sequence[str], *, is_final: bool) -> Fit:
        """A fit that has these models, trained on the rows that are seen.

        Unless it `is_final`, the arguments of their `fit` bring in nothing of the other rows.
        """
        key = seen.series.tobytes(), seen.length.tobytes(), is_final
        if key not in self._fits:
            together = self._estimators if len(self._fits) < MAX_KEPT_FITS else names
            self._fits[key] = self._fit(seen, list(together), is_final)
        shared = self._fits[key]
        shared.waiting -= set(names)
        if not shared.waiting:
            del self._fits[key]
        for name in names:
            if name in shared.failures:
                raise shared.failures[name]
        return Fit(shared.mlf, self.recipe, is_final)

    def _fit(self, seen: Origins, names: list[str], is_final: bool) -> _SharedFit:
        recipe, mlf = self.recipe, self.recipe.unfitted()
        shared = _SharedFit(mlf, set(names))

        def fit_models(X: Any = None, y: Any = None, *_: Any, **options: Any) -> None:
            by_step, mlf.models_ = options.get("generator_factory"), {}
            for name in names:
                train = self._training(name, mlf, seen, is_final)
                try:
                    # No model sees what another did to the global generators or to the samples.
                    with isolated(quiet=False):
                        if by_step is not None:
                            mlf.models_[name] = {step: train(*rest) for step, *rest in by_step()}
                        else:
                            samples = (X, y) if name == names[-1] else copy.deepcopy((X, y))
                            mlf.models_[name] = train(*samples)
                except Exception as error:
                    shared.failures[name] = error

        # `fit` builds the features, and hands them to this method.
        mlf.fit_models = fit_models
        frame = recipe.training_frame(recipe.trainable(seen))
        mlf.fit(frame, **recipe.settings, **recipe.model_settings)
        del mlf.fit_models
        return shared

    def _training(
        self, name: str, mlf: Any, seen: Origins, is_final: bool
    ) -> Callable[[Any, Array], Any]:
        """The function that makes one of a model's estimators from its samples."""
        recipe, arguments, alone = self.recipe, self._arguments[name], copy.copy(mlf)
        del alone.fit_models
        alone.models = {name: self._estimators[name]}

        def train(X: Any, y: Array) -> Any:
            if is_final:
                options = arguments.as_given()
            elif arguments.has_validation and _may_hold_later_actuals(arguments, recipe, seen):
                X, y, validation = _split(X, y, recipe.settings["weight_col"])
                options = arguments.validating_on(*validation)
            else:
                options = arguments.from_scratch()
            alone.fit_models(X, y, {name: options})
            return alone.models_[name]

        return train


def _may_hold_later_actuals(arguments: FitArguments, recipe: Recipe, seen: Origins) -> bool:
    rows = seen.panel.by_row
    later = np.delete(rows.values, ranges(rows.offsets[seen.series], seen.length))
    # Transformed values cannot be recognized, nor can those of windows after train_df.
    return bool(recipe.target_transforms) or not len(later) or arguments.validates_on(later)


def _split(X: Any, y: Array, weight_col: str | None) -> tuple[Any, Array, tuple[Any, Array]]:
    """The samples to train on, and a validation set from the same ones."""
    from utilsforecast.processing import drop_columns, filter_with_mask

    held = ml_estimators.held_out(len(y))
    features = filter_with_mask(X, held)
    if weight_col is not None:
        is_array = isinstance(features, np.ndarray)
        features = features[:, 1:] if is_array else drop_columns(features, weight_col)
    return filter_with_mask(X, ~held), y[~held], (features, y[held])


def _read_models_fit_kwargs(given: Any, mlf: Any) -> Mapping[str, Any]:
    given, models = {} if given is None else given, ml_estimators.model_names(mlf)
    if not (
        isinstance(given, Mapping)
        and all(isinstance(entry or {}, Mapping) for entry in given.values())
    ):
        raise InvalidInput("models_fit_kwargs must be a dict that holds a dict for each model.")
    if unknown := [name for name in given if name not in models]:
        raise InvalidInput(f"models_fit_kwargs names {unknown}, but the models are {models}.")
    return given
