"""Repeating the search of an `AutoMLForecast`, whose choice has seen the backtest's windows."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from conformalforecast.adapters import ml_estimators
from conformalforecast.adapters.ml_fit import Fit
from conformalforecast.adapters.ml_recipe import KEY_OPTIONS, Recipe
from conformalforecast.adapters.origins import Origins
from conformalforecast.core.checks import check_count

_DEFAULT_WINDOWS = 2
SEARCH_OPTIONS = (
    *("n_windows", "h", "num_samples", "step_size", "input_size", "refit", "loss"),
    *("study_kwargs", "optimize_kwargs", "weight_col"),
)


def is_auto(source: Any) -> bool:
    """Without importing `AutoMLForecast`, which loads Optuna."""
    return hasattr(source, "init_config") and hasattr(source, "fit_config")


class Search:
    """Stands in for the `Trainer` of one tuned model. Each fit may choose other features."""

    def __init__(self, auto: Any, name: str, whole: Origins, fit_kwargs: Mapping[str, Any]) -> None:
        self.recipe = Recipe.read(auto.models_[name], whole, {})
        self.given = Fit(self.recipe.mlf, self.recipe, is_final=True)
        self._name, self._auto = name, _with_one_model(auto, name)
        self._options = {
            "n_windows": _DEFAULT_WINDOWS,
            "h": whole.horizon,
            "num_samples": len(auto.results_[name].trials),
            **{key: self.recipe.settings[key] for key in ("weight_col", *KEY_OPTIONS)},
            **fit_kwargs,
        }
        windows, h = (check_count(self._options[key], key) for key in ("n_windows", "h"))
        held_out = h + (windows - 1) * (self._options.get("step_size") or h)
        self.rows_after_warm_up: int = self.recipe.rows_after_warm_up + held_out
        self.doubts = []
        if not {"n_windows", "h"} <= set(fit_kwargs):
            self.doubts.append(
                "AutoMLForecast does not remember the arguments of its search, so a backtest "
                f"searches with n_windows={windows} and h={h}. Pass those of your `fit` as fit_kwargs."
            )

    def train(self, seen: Origins, names: Sequence[str], *, is_final: bool) -> Fit:
        """The winner of a search on the rows that are seen."""
        study = _own_study(self._options.get("study_kwargs") or {})
        is_long = seen.length >= self.recipe.warm_up + self.rows_after_warm_up
        frame = self.recipe.training_frame(seen.take(np.flatnonzero(is_long)))
        with _without_trial_logs():
            found = copy.copy(self._auto).fit(frame, **self._options | {"study_kwargs": study})
        winner = found.models_[self._name]
        return Fit(winner, Recipe.read(winner, self.recipe.whole, {}), is_final)


def _with_one_model(auto: Any, name: str) -> Any:
    """A copy whose search touches nothing of the user's."""
    alone, space = copy.copy(auto), copy.copy(auto.models[name])
    space.model = ml_estimators.blank_copy(space.model, name)
    alone.models = {name: space}
    return alone


def _own_study(study_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """In the user's storage, a search would read their trials and add its own."""
    # Optuna ties a sampler to the place of its first study in a storage.
    dropped = ("storage", "sampler") if study_kwargs.get("storage") else ()
    return copy.deepcopy({key: value for key, value in study_kwargs.items() if key not in dropped})


@contextmanager
def _without_trial_logs() -> Iterator[None]:
    import optuna

    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(level, optuna.logging.WARNING))
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
