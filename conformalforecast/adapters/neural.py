"""neuralforecast: networks on windows of history."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from conformalforecast.adapters import neural_frames as frames
from conformalforecast.adapters import neural_models as models
from conformalforecast.adapters import neural_training as training
from conformalforecast.adapters.global_model import GlobalAdapter
from conformalforecast.adapters.library import column_names
from conformalforecast.adapters.neural_frames import MASK, WEIGHT
from conformalforecast.adapters.neural_mixing import MixingProbe
from conformalforecast.adapters.neural_sliding import slide
from conformalforecast.adapters.origins import Origins, Prediction, central_quantiles
from conformalforecast.core.arrays import Array, split_by
from conformalforecast.core.errors import InvalidInput, UnsupportedCapability
from conformalforecast.frames.columns import Frame, numbers, require_columns
from conformalforecast.frames.panel import Panel

# The default of 32 series a batch is meant for series that each hold many windows.
_STACKED_BATCH = 1024
# A fast path is compared with the library on so many series, at its first and its last cutoff.
_CHECKED_SERIES = 32
# Batches of different sizes round float32 differently. This is a share of a forecast's size.
_ROUNDING = 1e-4


class NeuralForecastAdapter(GlobalAdapter):
    """A `NeuralForecast` object, fitted or not. It is left exactly as it is.

    Args:
        nf: The object. Backtests train copies from fresh weights, unless it was provably
            trained only on data before the windows.
        train_df: A long frame with the future and historical covariates that the models read.
        freq: Defaults to `nf.freq`.
        model_name: A model's alias, or a list of them for their mean. By default, each model.
        static_df: One row for each id, including ids that will only come later.
        horizon: If given, it must equal `nf.h`.
        fit_kwargs: The arguments of `NeuralForecast.fit` that copies are trained with: `val_size`,
            `verbose` and `use_init_models=True`. A loaded object has forgotten its `val_size`.
        **columns: `id_col`, `time_col` and `target_col`. They default to those of the fit.

    Attributes:
        model_name: The forecast column: the model's alias, or `"ensemble"` for a list.

    Raises:
        InvalidInput: `nf` is another kind of object, `model_name` does not pick its models,
            `horizon` differs from `nf.h`, `fit_kwargs` cannot be used, or a frame is malformed or
            lacks a covariate that the models read.
        UnsupportedCapability: A model cannot be backtested, as HINT cannot.

    Examples:
        >>> import pandas as pd
        >>> from neuralforecast import NeuralForecast
        >>> from neuralforecast.losses.pytorch import MQLoss
        >>> from neuralforecast.models import MLP
        >>> df = pd.DataFrame({"unique_id": "a", "ds": range(12), "y": [1.0, 5.0] * 6})
        >>> model = MLP(h=2, input_size=4, hidden_size=4, loss=MQLoss(level=[80]), max_steps=1)
        >>> forecaster = NeuralForecastAdapter(NeuralForecast([model], freq=1), df)
        >>> forecaster.available_quantiles
        [0.1, 0.5, 0.9]
        >>> forecaster.forecast(quantiles=[0.1, 0.9]).columns.tolist()
        ['unique_id', 'ds', 'cutoff', 'MLP', 'MLP-lo-80', 'MLP-hi-80']
    """

    _QUANTILE_ADVICE = "Train it with MQLoss, HuberMQLoss, or a distribution or mixture loss"

    def __init__(
        self,
        nf: Any,
        train_df: Any,
        *,
        freq: Any = None,
        model_name: str | Sequence[str] | None = None,
        static_df: Any = None,
        horizon: int | None = None,
        fit_kwargs: Mapping[str, Any] | None = None,
        **columns: str,
    ) -> None:
        if not hasattr(nf, "models_init"):
            raise InvalidInput(f"nf must be a NeuralForecast object; got {type(nf).__name__}.")
        if horizon not in (None, nf.h):
            raise InvalidInput(f"horizon={horizon!r} differs from the models' h={nf.h}.")
        self._static_df = static_df
        self._fit_kwargs = training.read_fit_kwargs(fit_kwargs, nf.h)
        super().__init__(
            nf,
            train_df=train_df,
            horizon=nf.h,
            freq=nf.freq if freq is None else freq,
            model_name=model_name,
            available=list(models.by_name(nf.models)),
            **column_names(nf, columns),
        )
        for name in self._members:
            model = nf.models[models.by_name(nf.models)[name]]
            for caveat in training.caveats(model, self._fit_kwargs) if nf._fitted else ():
                warnings.warn(f"{name} {caveat}", stacklevel=2)

    def _take_models(self, nf: Any) -> None:
        picked = [models.by_name(nf.models)[name] for name in self._members]
        theirs = [nf.models[i] for i in picked]
        for name, model in zip(self._members, theirs, strict=True):
            models.require_servable(model, name)
        with models.silenced():
            self._initial = [training.untrained(training.as_built(nf, i)) for i in picked]
            standing = map(models.chosen, theirs) if nf._fitted else theirs
            self._models = list(map(models.private_copy, standing))
        given = self._fit_kwargs.get("val_size")
        self._val_sizes = [training.validation_size(model, given) for model in theirs]
        self._searched: tuple[Any, list[training.Recipe]] | None = None
        self._shells = [
            models.empty_copy(nf, self._names, versions)
            for versions in zip(self._initial, self._models, strict=True)
        ]

        # A new search may try covariates that the last one rejected.
        self._futr, self._hist, self._stat = (
            models.columns([*self._initial, *self._models], kind)
            for kind in ("futr", "hist", "stat")
        )
        frame = self._training_panel().frame
        if missing := [name for name in self._stat if name not in frame.columns]:
            raise InvalidInput(f"The model reads the static features {missing}. Pass static_df.")
        require_columns(frame, "train_df", self._past_inputs())
        self._needs_every_series = any(model.MULTIVARIATE for model in self._models)
        # Static features are scaled across whichever series a call holds.
        scales_static = bool(self._stat and nf.local_static_scaler_type)
        self._couples_series = self._needs_every_series or scales_static
        self._adopt_with_age(nf, theirs)

    def _adopt_with_age(self, nf: Any, theirs: list[Any]) -> None:
        """A fit is a list of `NeuralForecast` objects, each with one of the members."""
        pairs = list(zip(theirs, self._initial, strict=True))
        if not nf._fitted:
            self._adopt(None, None)
            if not all(training.has_same_weights(*pair) for pair in pairs):
                # The final fit goes on from pretrained weights, which may have seen anything.
                self._trained_until = None
            return
        with models.silenced():
            is_known = all(training.saw_only_stored_data(nf, *pair) for pair in pairs)
        fitted = list(map(models.holding, self._shells, self._models))
        self._adopt(fitted, nf.last_dates if is_known else None)

    @property
    def available_quantiles(self) -> Sequence[float] | None:
        served = [models.quantiles_of(model.loss) for model in self._models]
        fixed = [set(quantiles) for quantiles in served if quantiles is not None]
        return sorted(set.intersection(*fixed)) if fixed else None

    def _has_quantiles(self) -> bool:
        return self.available_quantiles != []

    def _no_quantiles(self) -> UnsupportedCapability:
        losses = ", ".join(dict.fromkeys(type(model.loss).__name__ for model in self._models))
        return UnsupportedCapability(f"{super()._no_quantiles()} Its loss is {losses}.")

    def _read_panel(self, native: Any, name: str, like: Panel | None) -> Panel:
        panel = super()._read_panel(native, name, like)
        return panel if self._static_df is None else panel.with_static(self._static_df)

    def _past_inputs(self) -> list[str]:
        return list(dict.fromkeys([*self._futr, *self._hist, *self._stat]))

    def _future_inputs(self) -> list[str]:
        return self._futr

    def _carried_columns(self) -> list[str]:
        past_only = {*self._hist, MASK, WEIGHT} - {*self._futr, *self._stat}
        return [name for name in super()._carried_columns() if name not in past_only]

    def _actuals(self, origins: Origins) -> Array:
        actuals = super()._actuals(origins)
        if MASK in origins.panel.frame.columns:
            actuals[numbers(origins.future([MASK])[MASK]).reshape(actuals.shape) == 0] = np.nan
        return actuals

    def _can_score(self, origins: Origins) -> Array:
        # Every step reads the covariates of the whole horizon, and past the data they are made up.
        inside = origins.dates + self.horizon <= origins.panel.history.last[origins.series]
        varying = set(self._futr) - set(self._training_panel().static_among(self._futr))
        return inside | (not varying or origins.given_future is not None)

    def _isolated(self, *, quiet: bool) -> AbstractContextManager[None]:
        return models.silenced()

    def _recipes(self, starts: list[Any]) -> list[training.Recipe]:
        return list(map(training.Recipe, starts, self._val_sizes))

    def _rows_to_fit(self) -> int:
        return 1 + max(models.input_size(r.model) + r.val_size for r in self._recipes(self._models))

    def _fit(self, seen: Origins) -> Any:
        if seen is self._whole:
            # The user's unfitted object is fitted as they would fit it, whatever it starts from.
            return self._train(self._recipes(self._models), seen)
        until = seen.take(np.flatnonzero(seen.length)).times.max()
        # An Auto model searches once. Its choice serves every fit that may see as much.
        if self._searched is not None and self._searched[0] <= until:
            return self._train(self._searched[1], seen)
        recipes = self._recipes(self._initial)
        fitted = self._train(recipes, seen)
        self._searched = until, list(map(training.after_search, recipes, fitted))
        return fitted

    def _train(self, recipes: list[training.Recipe], seen: Origins) -> list[Any]:
        fitted, names = [], self._names
        keys = {"id_col": names.id, "time_col": names.time, "target_col": names.target}
        for recipe, shell in zip(recipes, self._shells, strict=True):
            # A batch of series that hold no training window would raise.
            usable = recipe.model.MULTIVARIATE | (seen.length > recipe.val_size + 1)
            data = self._data(recipe.model, seen.take(np.flatnonzero(usable)))
            fitted.append(recipe.train(shell, **data, **keys, **self._fit_kwargs))
        return fitted

    def _predict(self, fitted: Any, origins: Origins, quantiles: Sequence[float]) -> Prediction:
        return _together([self._predict_member(nf, origins, quantiles) for nf in fitted])

    def _predict_member(self, nf: Any, origins: Origins, quantiles: Sequence[float]) -> Prediction:
        (model,) = nf.models
        if model.MULTIVARIATE and model.n_series != len(origins):
            raise InvalidInput(
                f"{model!r} is multivariate, so it needs all its {model.n_series} series; got "
                f"{len(origins)}."
            )
        data = self._data(model, origins, futr_df=frames.future(model, origins))
        usual = model.valid_batch_size
        model.valid_batch_size = _STACKED_BATCH if origins.stacked else usual
        try:
            forecast = nf.predict(**data, quantiles=_to_sample(model, quantiles))
        finally:
            model.valid_batch_size = usual
        values = self._by_origin(forecast, origins, list(forecast.columns)[2:])
        return _read_outputs(model, values, quantiles)

    def _predict_windows(
        self, fitted: Any, origins: Origins, quantiles: Sequence[float]
    ) -> Prediction:
        if self._couples_series:
            return super()._predict_windows(fitted, origins, quantiles)
        return _together([self._member_windows(nf, origins, quantiles) for nf in fitted])

    def _member_windows(self, nf: Any, origins: Origins, quantiles: Sequence[float]) -> Prediction:
        """The library's answer at each cutoff, by the fastest way that is shown to give it."""
        (model,), times = nf.models, origins.times
        if times.min() == times.max():
            return self._by_cutoff(nf, origins, quantiles, in_company=True)
        first, last = (_some(times == time) for time in (times.min(), times.max()))
        spare = models.private_copy(model)
        probe = MixingProbe(spare)
        at_first = self._checked_predict(
            [models.holding(nf, spare)], origins.take(first), quantiles
        )
        if not probe.rows_are_independent:
            return self._by_cutoff(nf, origins, quantiles, in_company=True)
        if model.loss.is_distribution_output:
            # The samples of a row depend on the rest of its batch, so no fast path can match them.
            return self._by_cutoff(nf, origins, quantiles, in_company=False)
        at_last = self._checked_predict([nf], origins.take(last), quantiles)
        for fast_path in (self._slide, self._stack):
            found = fast_path(nf, origins, quantiles)
            if found is None:
                continue
            if _agree(found.take(first), at_first) and _agree(found.take(last), at_last):
                return found
        return self._by_cutoff(nf, origins, quantiles, in_company=True)

    def _by_cutoff(
        self, nf: Any, origins: Origins, quantiles: Sequence[float], *, in_company: bool
    ) -> Prediction:
        """One call for each cutoff, if need be with the series that have no window there."""
        result = Prediction.blank(len(origins), self.horizon, 1, len(quantiles))
        for _, rows in split_by(origins.times.factorize(sort=True)[0]):
            own = origins.take(rows)
            call = self._in_company(own) if in_company else own
            found = self._checked_predict([nf], call, quantiles)
            result.put(rows, found.take(np.searchsorted(call.series, own.series)))
        return result

    def _stack(self, nf: Any, origins: Origins, quantiles: Sequence[float]) -> Prediction:
        """Each origin poses as a series of its own."""
        result = Prediction.blank(len(origins), self.horizon, 1, len(quantiles))
        for rows in self._calls(origins):
            result.put(rows, self._checked_predict([nf], origins.take(rows), quantiles))
        return result

    def _slide(self, nf: Any, origins: Origins, quantiles: Sequence[float]) -> Prediction | None:
        values = slide(nf, origins)
        return None if values is None else _read_outputs(nf.models[0], values, quantiles)

    def _data(self, model: Any, origins: Origins, **more: Frame | None) -> dict[str, Any]:
        """The frames that `fit` and `predict` take."""
        data = {"df": frames.history(model, origins), "static_df": frames.static(model, origins)}
        return {name: self._native(f) for name, f in (data | more).items() if f is not None}


def _to_sample(model: Any, quantiles: Sequence[float]) -> list[float] | None:
    return sorted(set(quantiles)) if quantiles and model.loss.is_distribution_output else None


def _read_outputs(model: Any, values: Array, quantiles: Sequence[float]) -> Prediction:
    """From (origin, step, output) values, in the order of the model's loss."""
    served, centre = models.quantiles_of(model.loss), [0]
    if served is None:
        columns = [1 + sorted(set(quantiles)).index(q) for q in quantiles]
    else:
        columns = list(map(served.index, quantiles))
        centre = list(map(served.index, central_quantiles(served))) or centre
    # A local scaler may overflow on a handful of values.
    values = np.where(np.isinf(values), np.nan, values).astype(np.float64)
    return Prediction(values[..., centre].mean(axis=-1, keepdims=True), values[..., columns])


def _together(members: list[Prediction]) -> Prediction:
    points = np.concatenate([member.points for member in members], axis=-1)
    return Prediction(points, np.stack([member.quantiles for member in members]).mean(axis=0))


def _some(chosen: Array) -> Array:
    """A few of the chosen positions, from all along them."""
    rows = np.flatnonzero(chosen)
    return rows[np.unique(np.linspace(0, len(rows) - 1, _CHECKED_SERIES).astype(int))]


def _agree(found: Prediction, expected: Prediction) -> bool:
    ours, theirs = (np.concatenate([p.points, p.quantiles], axis=-1) for p in (found, expected))
    sizes = np.abs(np.nan_to_num(theirs)).max(axis=(1, 2), keepdims=True)
    return bool(np.isclose(ours, theirs, rtol=0, atol=_ROUNDING * sizes, equal_nan=True).all())
