"""mlforecast: regressors on lag features."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from conformalforecast.adapters import ml_estimators, ml_recipe
from conformalforecast.adapters.global_model import GlobalAdapter
from conformalforecast.adapters.library import column_names
from conformalforecast.adapters.ml_fit import Fit
from conformalforecast.adapters.ml_search import SEARCH_OPTIONS, Search, is_auto
from conformalforecast.adapters.ml_training import Trainer
from conformalforecast.adapters.ml_transforms import agree
from conformalforecast.adapters.origins import Origins, Prediction, central_quantiles
from conformalforecast.core.arrays import Array
from conformalforecast.core.checks import check_between
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.naming import choose_model, rounded

_Holder = TypeVar("_Holder")
# The fit that holds each model. Those of an `AutoMLForecast` have one each.
_Fits = dict[str, Fit]
# About so many series are forecast again by mlforecast's plain call, to check the fast one.
_CHECKED_SERIES = 32
# The forecast column where the point is the middle of the quantile models' band.
_UNNAMED = "model"


class MLForecastAdapter(GlobalAdapter):
    """An `MLForecast` object, fitted or not, or a fitted `AutoMLForecast`. It is left as it is.

    Args:
        mlf: The object. Backtests train copies with the settings that it was fitted with.
        train_df: A long frame with the columns that it was fitted on.
        horizon: The number of steps in a forecast. Defaults to a direct model's `max_horizon`.
        freq: Defaults to `mlf.freq`.
        model_name: A model's name, or a list of them for their mean. By default, each model that
            `quantile_models` leaves. If there is none, the point is the median or the band's midpoint.
        quantile_models: The model that forecasts each quantile, such as `{0.05: "lo", 0.95: "hi"}`.
            A list of names stands for their mean.
        fit_kwargs: Arguments of the object's `fit` that it does not remember, such as
            `models_fit_kwargs`. An unfitted object is trained with them.
        **columns: `id_col`, `time_col` and `target_col`. They default to those of the fit.

    Attributes:
        model_name: The forecast column: the model's name, `"ensemble"` for several, or `"model"`
            for the band's midpoint.

    Raises:
        InvalidInput: `mlf` is another kind of object, `model_name` or `quantile_models` does not
            pick its models, `horizon` is missing or exceeds `max_horizon`, `fit_kwargs` does not
            fit the object, or `train_df` is malformed or lacks a column of the fit.
        UnsupportedCapability: No copy of a model can be trained without the backtest's windows.

    Examples:
        >>> import pandas as pd
        >>> from mlforecast import MLForecast
        >>> from sklearn.linear_model import LinearRegression
        >>> df = pd.DataFrame({"unique_id": "a", "ds": range(10), "y": 2.0 * np.arange(10)})
        >>> mlf = MLForecast({"linear": LinearRegression()}, freq=1, lags=[1])
        >>> MLForecastAdapter(mlf, df, horizon=2).forecast().round(3)
          unique_id  ds  cutoff  linear
        0         a  10       9    20.0
        1         a  11       9    22.0
    """

    _QUANTILE_ADVICE = (
        "Fit models with a quantile loss and name them, as in "
        "quantile_models={0.05: 'lo', 0.95: 'hi'}"
    )
    _TRAINING_ADVICE = " If your `fit` had arguments that mlforecast forgets, pass fit_kwargs."

    def __init__(
        self,
        mlf: Any,
        train_df: Any,
        *,
        horizon: int | None = None,
        freq: Any = None,
        model_name: str | Sequence[str] | None = None,
        quantile_models: Mapping[float, str | Sequence[str]] | None = None,
        fit_kwargs: Mapping[str, Any] | None = None,
        **columns: str,
    ) -> None:
        holders = _holders(mlf)
        options = SEARCH_OPTIONS if is_auto(mlf) else ml_recipe.FIT_OPTIONS
        self._fit_kwargs = given = ml_recipe.read_fit_kwargs(fit_kwargs, options)
        self._quantile_models = _read_quantile_models(quantile_models, list(holders))
        available = [name for name in holders if model_name or name not in self._tails]
        self._is_midpoint = not available and 0.5 not in self._quantile_models
        if not available:
            model_name = available = self._quantile_models.get(0.5, [_UNNAMED])
        steps = {name: ml_recipe.direct_steps(holder, given) for name, holder in holders.items()}
        max_horizons = {name: max(found) for name, found in steps.items() if found}
        keys = {key: given[key] for key in ml_recipe.KEY_OPTIONS if key in given}
        self._trainers: dict[str, Trainer | Search] = {}
        super().__init__(
            mlf,
            train_df=train_df,
            horizon=min(max_horizons.values(), default=None) if horizon is None else horizon,
            freq=mlf.freq if freq is None else freq,
            model_name=model_name,
            available=available,
            **column_names(next(iter(holders.values())).ts, keys | columns),
        )
        for name in self._trainers:
            if self.horizon > max_horizons.get(name, self.horizon):
                raise InvalidInput(
                    f"horizon={self.horizon} exceeds {name}'s max_horizon of {max_horizons[name]}."
                )
        for doubt in {doubt for trainer in _grouped(self._trainers) for doubt in trainer.doubts}:
            warnings.warn(doubt, stacklevel=2)

    def _take_models(self, mlf: Any) -> None:
        points = [] if self._is_midpoint else self._members
        names = list(dict.fromkeys([*points, *self._tails]))
        # A part takes its trainers from the adapter that it is a copy of.
        trainers = self._trainers or self._new_trainers(mlf, names)
        self._trainers = {name: trainers[name] for name in names}
        self._recipes = [trainer.recipe for trainer in _grouped(self._trainers)]
        self._reads_id = any(recipe.reads_id for recipe in self._recipes)
        # The features that a search will choose are not known.
        self._couples_series = is_auto(mlf) or any(r.couples_series for r in self._recipes)
        self._confirmed: set[tuple[bool, tuple[float, ...]]] = set()
        """The kinds of fast call that have given mlforecast's own answer."""
        self._is_given_fitted = hasattr(mlf, "models_")
        given = {name: trainer.given for name, trainer in self._trainers.items()}
        self._adopt(given if self._is_given_fitted else None, None)

    def _new_trainers(self, mlf: Any, names: list[str]) -> dict[str, Trainer | Search]:
        trainers: dict[str, Trainer | Search]
        if is_auto(mlf):
            trainers = {name: Search(mlf, name, self._whole, self._fit_kwargs) for name in names}
        else:
            trainers = dict.fromkeys(names, Trainer(mlf, names, self._whole, self._fit_kwargs))
        for trainer in _grouped(trainers):
            if ml_recipe.has_read_data(trainer.given.mlf.ts):
                trainer.given.memory.refuse_overwritten_target()
        return trainers

    @property
    def available_quantiles(self) -> Sequence[float]:
        return list(self._quantile_models)

    @property
    def _tails(self) -> list[str]:
        return [name for names in self._quantile_models.values() for name in names]

    def _has_quantiles(self) -> bool:
        return bool(self._quantile_models)

    def _past_inputs(self) -> list[str]:
        columns = dict.fromkeys(name for recipe in self._recipes for name in recipe.columns)
        return [name for name in columns if name not in self._names.keys]

    def _future_inputs(self) -> list[str]:
        return list(dict.fromkeys(name for recipe in self._recipes for name in recipe.ahead))

    def _rows_to_fit(self) -> int:
        beyond = max(trainer.rows_after_warm_up for trainer in self._trainers.values())
        return self._warm_up + beyond

    def _rows_to_forecast(self) -> int:
        return max(self._warm_up, 1)

    @property
    def _warm_up(self) -> int:
        try:
            return max(recipe.warm_up for recipe in self._recipes)
        except Exception as error:
            problem = f"mlforecast cannot prepare train_df: {error!r}.{self._hint_at_nan()}"
            raise InvalidInput(problem) from error

    def _rows_read(self) -> int | None:
        return None if self._couples_series else self._recipes[0].rows_read

    def _is_unseen(self, origins: Origins) -> Array:
        if not self._is_given_fitted:
            return super()._is_unseen(origins)
        ends = self._stored_ends
        if ends is not None and (later := np.asarray(origins.times >= ends.times.max())).any():
            return later & (self._reproduction is not None)
        return np.zeros(len(origins), dtype=bool)

    def _older_model(self) -> Any:
        return self._reproduction if self._is_given_fitted else self._final_model()

    @property
    def _stored_ends(self) -> Origins | None:
        """Where the user's training may have ended. `preprocess` moves that, so it proves nothing."""
        memory = next(iter(self._trainers.values())).given.memory
        return memory.ends if memory.is_within_train_df else None

    @cached_property
    def _reproduction(self) -> _Fits | None:
        """A copy that was trained up to the stored ends, if it forecasts as the user's object does."""
        ends, quantiles = self._stored_ends, self.available_quantiles
        assert ends is not None
        probe = self._whole.take(np.flatnonzero(self._can_score(self._whole)))
        with suppress(InvalidInput), self._isolated(quiet=True):
            copied = _changed(self._checked_fit(ends), is_final=True)
            theirs = self._checked_predict(self._fitted, probe, quantiles)
            if self._gives(copied, probe, theirs, quantiles):
                return copied
        return None

    def _fit(self, seen: Origins) -> _Fits:
        fits: _Fits = {}
        for trainer, names in _grouped(self._trainers).items():
            fits |= dict.fromkeys(names, trainer.train(seen, names, is_final=seen is self._whole))
        return fits

    def _predict_windows(
        self, fitted: _Fits, origins: Origins, quantiles: Sequence[float]
    ) -> Prediction:
        """Short histories of many cutoffs in one call, unless that changes mlforecast's answer."""
        if not self._couples_series:
            kind = origins.stacked, tuple(quantiles)
            with suppress(InvalidInput):
                trimmed = _changed(fitted, rows=self._rows_read())
                found = super()._predict_windows(trimmed, origins, quantiles)
                rows = _checked_rows(origins)
                if kind in self._confirmed or self._gives(
                    fitted, origins.take(rows), found.take(rows), quantiles
                ):
                    self._confirmed.add(kind)
                    return found
            self._couples_series = True
        return super()._predict_windows(fitted, origins, quantiles)

    def _gives(
        self, fitted: _Fits, origins: Origins, expected: Prediction, quantiles: Sequence[float]
    ) -> bool:
        """Whether one plain call to mlforecast has this result."""
        found = self._checked_predict(fitted, origins, quantiles)
        ts = next(iter(fitted.values())).mlf.ts
        same_points = agree(expected.points, found.points, ts)
        return same_points and agree(expected.quantiles, found.quantiles, ts)

    def _predict(self, fitted: _Fits, origins: Origins, quantiles: Sequence[float]) -> Prediction:
        members = [[name] for name in self._members]
        if self._is_midpoint:
            band = central_quantiles(self.available_quantiles)
            members = [[name for q in band for name in self._quantile_models[q]]]
        outputs = [*members, *(self._quantile_models[q] for q in quantiles)]
        needed = {name: fitted[name] for names in outputs for name in names}
        values: dict[str, Array] = {}
        for fit, names in _grouped(needed).items():
            values.update(zip(names, self._forecasts_of(fit, origins, names), strict=True))
        means = np.stack([np.mean([values[n] for n in names], axis=0) for names in outputs], -1)
        return Prediction(means[..., : len(members)], means[..., len(members) :])

    def _forecasts_of(self, fit: Fit, origins: Origins, names: list[str]) -> Array:
        """(model, origin, step) values."""
        values = np.full((len(origins), self.horizon, len(names)), np.nan)
        if fit.continues(origins):
            values[:, fit.recipe.steps] = fit.memory.forecast(origins, names, fit.recipe.ahead)
        else:
            # A search may have chosen features that need more rows than the user's do.
            rows = np.flatnonzero(origins.length >= (0 if fit.is_final else fit.recipe.warm_up))
            if len(rows):
                able = origins.take(rows)
                found = self._by_origin(fit.predict(able, names), able, names)
                values[rows[:, None], fit.recipe.steps] = found
        return np.moveaxis(values, -1, 0)


def _holders(source: Any) -> dict[str, Any]:
    """The `MLForecast` that holds each model."""
    if is_auto(source):
        if not hasattr(source, "models_"):
            raise InvalidInput("The AutoMLForecast has not searched yet. Call its `fit` first.")
        return dict(source.models_)
    if not (hasattr(source, "ts") and isinstance(getattr(source, "models", None), dict)):
        raise InvalidInput(
            f"mlf must be an MLForecast or AutoMLForecast object; got {type(source).__name__}."
        )
    if not (names := ml_estimators.model_names(source)):
        raise InvalidInput("The MLForecast object has no models.")
    return dict.fromkeys(names, source)


def _grouped(holders: Mapping[str, _Holder]) -> dict[_Holder, list[str]]:
    """The models that each holder has."""
    groups: dict[_Holder, list[str]] = {}
    for name, holder in holders.items():
        groups.setdefault(holder, []).append(name)
    return groups


def _changed(fits: _Fits, **fields: Any) -> _Fits:
    copies = {fit: replace(fit, **fields) for fit in _grouped(fits)}
    return {name: copies[fit] for name, fit in fits.items()}


def _checked_rows(origins: Origins) -> Array:
    """Some origins of a middle cutoff, which both earlier and later ones could disturb."""
    middle = np.sort(origins.dates)[(len(origins) - 1) // 2]
    rows = np.flatnonzero(origins.dates == middle)
    return rows[:: max(len(rows) // _CHECKED_SERIES, 1)]


def _read_quantile_models(given: Any, models: list[str]) -> dict[float, list[str]]:
    if not isinstance(given or {}, Mapping):
        raise InvalidInput(
            f"quantile_models must be a dict such as {{0.05: 'lo', 0.95: 'hi'}}; got {given!r}."
        )
    found = {}
    for probability, names in (given or {}).items():
        listed = names if isinstance(names, (list, tuple)) and names else [names]
        probability = rounded(check_between(probability, "A key of quantile_models", 0, 1))
        found[probability] = [
            choose_model(name, models, f"quantile_models[{probability}]") for name in listed
        ]
    return dict(sorted(found.items()))
