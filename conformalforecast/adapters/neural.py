"""neuralforecast: networks on windows of history."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from conformalforecast.adapters import neural_models as models
from conformalforecast.adapters.global_model import GlobalAdapter
from conformalforecast.adapters.library import column_names
from conformalforecast.adapters.origins import Origins, Prediction, central_quantiles
from conformalforecast.core.arrays import Array, ranges, run_starts
from conformalforecast.core.errors import InvalidInput, UnsupportedCapability
from conformalforecast.frames.columns import (
    Frame,
    is_numeric,
    numbers,
    require_columns,
    with_arrays,
)
from conformalforecast.frames.panel import Panel

_MASK, _WEIGHT = "available_mask", "sample_weight"
# The default of 32 series a batch is meant for series that each hold many windows.
_STACKED_BATCH = 1024


class NeuralForecastAdapter(GlobalAdapter):
    """A `NeuralForecast` object, fitted or not. It is left exactly as it is.

    Args:
        nf: The object. Backtests train copies from fresh weights, unless it was trained only on
            data before the windows.
        train_df: A long frame with the future and historical covariates that the models read.
        freq: Defaults to `nf.freq`.
        model_name: A model's alias, or a list of them for their mean. Optional with one model.
        static_df: One row for each id, including ids that will only come later.
        horizon: If given, it must equal `nf.h`.
        **columns: `id_col`, `time_col` and `target_col`. They default to those of the fit.

    Attributes:
        model_name: The forecast column: the model's alias, or `"ensemble"` for several.

    Raises:
        InvalidInput: `nf` is another kind of object, `model_name` does not pick its models,
            `horizon` differs from `nf.h`, or a frame is malformed or lacks a covariate that the
            models read.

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
        **columns: str,
    ) -> None:
        if not hasattr(nf, "models_init"):
            raise InvalidInput(f"nf must be a NeuralForecast object; got {type(nf).__name__}.")
        if horizon not in (None, nf.h):
            raise InvalidInput(f"horizon={horizon!r} differs from the models' h={nf.h}.")
        self._static_df = static_df
        super().__init__(
            nf,
            train_df=train_df,
            horizon=nf.h,
            freq=nf.freq if freq is None else freq,
            model_name=model_name,
            available=list(models.by_name(nf.models)),
            **column_names(nf, columns),
        )

    def _take_models(self, nf: Any) -> None:
        picked = [models.by_name(nf.models)[name] for name in self._members]
        with models.silenced():
            self._initial = [models.private_copy(nf.models_init[i]) for i in picked]
            self._models = [models.private_copy(models.chosen(nf.models[i])) for i in picked]
        self._searched: tuple[Any, list[Any]] | None = None
        self._shell = self._empty_copy(nf)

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
        fitted = self._holding(self._models) if nf._fitted else None
        self._adopt(fitted, getattr(nf, "last_dates", None))

    def _empty_copy(self, nf: Any) -> Any:
        shell, names = copy.copy(nf), self._names
        vars(shell).update(id_col=names.id, time_col=names.time, target_col=names.target)
        vars(shell).update(models=[], models_init=[], dataset=None, ds=None, _fitted=True)
        vars(shell).update(scalers_={}, static_scalers_={}, prediction_intervals=None)
        return shell

    def _holding(self, members: list[Any], source: Any = None) -> Any:
        nf = copy.copy(source or self._shell)
        nf.models = members
        return nf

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
        past_only = {*self._hist, _MASK, _WEIGHT} - {*self._futr, *self._stat}
        return [name for name in super()._carried_columns() if name not in past_only]

    def _actuals(self, origins: Origins) -> Array:
        actuals = super()._actuals(origins)
        if _MASK in origins.panel.frame.columns:
            actuals[numbers(origins.future([_MASK])[_MASK]).reshape(actuals.shape) == 0] = np.nan
        return actuals

    def _can_score(self, origins: Origins) -> Array:
        # Every step reads the covariates of the whole horizon, and past the data they are made up.
        inside = origins.dates + self.horizon <= origins.panel.history.last[origins.series]
        varying = set(self._futr) - set(self._training_panel().static_among(self._futr))
        return inside | (not varying or origins.given_future is not None)

    def _isolated(self, *, quiet: bool) -> AbstractContextManager[None]:
        return models.silenced()

    def _validation_size(self, member: int) -> int:
        """As in the user's fit, or one horizon where an unfitted model cannot do without."""
        model = self._models[member]
        stops_early = model.early_stop_patience_steps > 0
        return int(getattr(model, "val_size", 0) or self.horizon * stops_early)

    def _rows_to_fit(self) -> int:
        sizes = (
            models.input_size(model)
            + max(self._validation_size(i), self.horizon * models.is_auto(self._initial[i]))
            for i, model in enumerate(self._models)
        )
        return max(sizes) + 1

    def _fit(self, seen: Origins) -> Any:
        sizes = list(map(self._validation_size, range(len(self._models))))
        if not self._needs_every_series:
            # A batch of series that hold no training window would raise.
            seen = seen.take(np.flatnonzero(seen.length > max(sizes) + 1))
        until, starts = seen.take(np.flatnonzero(seen.length)).times.max(), self._initial
        # An Auto model searches once. Its choice serves every fit that may see as much.
        if self._searched is not None and self._searched[0] <= until:
            until, starts = self._searched
        nf = self._holding(starts)
        nf.categorical_vocab_ = {}
        # `fit` refuses short series. These are the calls of `cross_validation`, which pads them.
        dataset = self._dataset(nf, self._history(seen), self._static(seen))
        nf.models = [
            models.chosen(models.untrained(start).fit(dataset, val_size=size))
            for start, size in zip(starts, sizes, strict=True)
        ]
        pairs = zip(starts, nf.models, strict=True)
        self._searched = until, [best if models.is_auto(start) else start for start, best in pairs]
        return nf

    def _predict(self, fitted: Any, origins: Origins, quantiles: Sequence[float]) -> Prediction:
        for model in fitted.models:
            if model.MULTIVARIATE and model.n_series != len(origins):
                raise InvalidInput(
                    f"{model!r} is multivariate, so it needs all its {model.n_series} series; got "
                    f"{len(origins)}."
                )
        whole = {
            "df": self._history(origins),
            "static_df": self._static(origins),
            "futr_df": _begun(origins).ahead(self._futr) if self._futr else None,
        }
        outputs = []
        for model in fitted.models:
            # On its own, a model would trip over another member's text columns.
            others = set(self._past_inputs()) - set(models.columns([model], "futr", "hist", "stat"))
            frames = {
                name: self._native(frame.drop(others, strict=False))
                for name, frame in whole.items()
                if frame is not None and (name != "static_df" or model.stat_exog_list)
            }
            usual = model.valid_batch_size
            model.valid_batch_size = _STACKED_BATCH if origins.stacked else usual
            try:
                nf = self._holding([model], fitted)
                forecast = nf.predict(**frames, quantiles=_to_sample(model, quantiles))
            finally:
                model.valid_batch_size = usual
            outputs.append(self._by_origin(forecast, origins, list(forecast.columns)[2:]))
        return _combine(fitted.models, outputs, quantiles)

    def _predict_windows(
        self, fitted: Any, origins: Origins, quantiles: Sequence[float]
    ) -> Prediction:
        # A local scaler would see the whole of each series that the window slides along.
        can_slide = origins.given_future is None and origins.panel.has_row.all()
        if self._couples_series or fitted.local_scaler_type or not can_slide:
            return super()._predict_windows(fitted, origins, quantiles)
        stops = np.append(run_starts(origins.series)[1:], len(origins))
        newest = origins.take(stops - 1)
        owner = np.searchsorted(newest.series, origins.series)
        back = newest.length[owner] - origins.length
        step, spans = int(np.gcd.reduce(back)) or 1, newest.length + self.horizon
        frame = origins.panel.rows_on(
            np.repeat(newest.series, spans),
            ranges(origins.panel.history.first[newest.series], spans),
            self._temporal_columns(origins.panel),
        )
        # Numbers in place of ids keep the series in our order.
        frame = with_arrays(frame, {self._names.id: np.repeat(newest.series, spans)})
        if (static := self._static(newest)) is not None:
            static = with_arrays(static, {self._names.id: newest.series})
        dataset = self._dataset(copy.copy(fitted), frame, static)
        outputs = []
        for model in fitted.models:
            model.set_test_size(int(back.max()) + self.horizon)
            values = model.predict(dataset, step_size=step, quantiles=_to_sample(model, quantiles))
            values = values.reshape(len(newest), -1, self.horizon, values.shape[-1])
            outputs.append(values[owner, -1 - back // step])
        return _combine(fitted.models, outputs, quantiles)

    def _temporal_columns(self, panel: Panel) -> list[str]:
        read = {*self._futr, *self._hist, _MASK, _WEIGHT}
        return [self._names.target, *(name for name in panel.covariates if name in read)]

    def _history(self, origins: Origins) -> Frame:
        """The rows that each origin sees. A series that has not begun gets one row of padding."""
        columns, begun = self._temporal_columns(origins.panel), _begun(origins)
        frame = begun.past([self._names.id, self._names.time, *columns])
        if origins.length.all():
            return frame
        real = np.repeat(origins.length > 0, begun.length)
        padded = {
            c: np.where(real, frame[c].to_numpy(), 0) for c in columns if is_numeric(frame[c])
        }
        return with_arrays(frame, {_MASK: real.astype(float)} | padded)

    def _static(self, origins: Origins) -> Frame | None:
        return _begun(origins).past([self._names.id, *self._stat], 1) if self._stat else None

    def _dataset(self, nf: Any, frame: Frame, static: Frame | None) -> Any:
        """Encode and scale a frame, which fits the scalers of `nf`."""
        names, static_df = self._names, None if static is None else static.to_native()
        return nf._prepare_fit(frame.to_native(), static_df, names.id, names.time, names.target)[0]


def _begun(origins: Origins) -> Origins:
    return replace(
        origins, dates=origins.dates + (origins.length == 0), length=origins.length.clip(min=1)
    )


def _to_sample(model: Any, quantiles: Sequence[float]) -> list[float] | None:
    return sorted(set(quantiles)) if quantiles and model.loss.is_distribution_output else None


def _combine(members: list[Any], outputs: list[Array], quantiles: Sequence[float]) -> Prediction:
    """From each model's (origin, step, output) values, in the order of its loss."""
    points, tails = [], []
    for model, values in zip(members, outputs, strict=True):
        served, centre = models.quantiles_of(model.loss), [0]
        if served is None:
            columns = [1 + sorted(set(quantiles)).index(q) for q in quantiles]
        else:
            columns = list(map(served.index, quantiles))
            centre = list(map(served.index, central_quantiles(served))) or centre
        points.append(values[..., centre].mean(axis=-1, dtype=np.float64))
        tails.append(values[..., columns])
    return Prediction(np.stack(points, axis=-1), np.stack(tails).mean(axis=0, dtype=np.float64))
