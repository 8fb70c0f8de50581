"""mlforecast: regressors on lag features."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from conformalforecast.adapters import ml_transforms
from conformalforecast.adapters.global_model import GlobalAdapter
from conformalforecast.adapters.library import column_names
from conformalforecast.adapters.origins import Origins, Prediction, central_quantiles
from conformalforecast.core.checks import check_between
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.columns import require_columns
from conformalforecast.frames.naming import choose_model, rounded

# The forecast column where the point is the middle of the quantile models' band.
_UNNAMED = "model"


class MLForecastAdapter(GlobalAdapter):
    """An `MLForecast` object, fitted or not. It is left exactly as it is.

    Args:
        mlf: The object. Backtests train copies with the settings that it was fitted with.
        train_df: A long frame with the columns that it was fitted on.
        horizon: The number of steps in a forecast. Defaults to a direct model's `max_horizon`.
        freq: Defaults to `mlf.freq`.
        model_name: A model's name, or a list of them for their mean. Optional if one model is left
            beside `quantile_models`. If none is, the point is the median or the band's midpoint.
        quantile_models: The model that forecasts each quantile, such as `{0.05: "lo", 0.95: "hi"}`.
            A list of names stands for their mean.
        **columns: `id_col`, `time_col` and `target_col`. They default to those of the fit.

    Attributes:
        model_name: The forecast column: the model's name, `"ensemble"` for several, or `"model"`
            for the band's midpoint.

    Raises:
        InvalidInput: `mlf` is another kind of object, `model_name` or `quantile_models` does not
            pick its models, `horizon` is missing or exceeds `max_horizon`, or `train_df` is
            malformed or lacks a column of the fit.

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

    def __init__(
        self,
        mlf: Any,
        train_df: Any,
        *,
        horizon: int | None = None,
        freq: Any = None,
        model_name: str | Sequence[str] | None = None,
        quantile_models: Mapping[float, str | Sequence[str]] | None = None,
        **columns: str,
    ) -> None:
        if not (hasattr(mlf, "ts") and isinstance(getattr(mlf, "models", None), dict)):
            raise InvalidInput(
                f"mlf must be an MLForecast object; got {type(mlf).__name__}. An AutoMLForecast "
                "holds one for each model in `models_`."
            )
        self._quantile_models = _read_quantile_models(quantile_models, list(mlf.models))
        tails = [name for names in self._quantile_models.values() for name in names]
        available = [name for name in mlf.models if model_name or name not in tails]
        self._is_midpoint = not available and 0.5 not in self._quantile_models
        if not available:
            model_name = available = self._quantile_models.get(0.5, [_UNNAMED])
        max_horizon = getattr(mlf.ts, "max_horizon", None)
        super().__init__(
            mlf,
            train_df=train_df,
            horizon=max_horizon if horizon is None else horizon,
            freq=mlf.freq if freq is None else freq,
            model_name=model_name,
            available=available,
            **column_names(mlf.ts, columns),
        )
        if max_horizon is not None and self.horizon > max_horizon:
            raise InvalidInput(
                f"horizon={self.horizon} exceeds the model's max_horizon of {max_horizon}."
            )

    def _take_models(self, mlf: Any) -> None:
        tails = [name for names in self._quantile_models.values() for name in names]
        self._template, names = copy.copy(mlf), self._names
        self._template.models = {
            name: model for name, model in mlf.models.items() if name in (*self._members, *tails)
        }
        ts = self._template.ts = copy.deepcopy(mlf.ts)
        ts.id_col, ts.time_col, ts.target_col = names.id, names.time, names.target
        self._read_settings(ts)
        self._reads_id = names.id in (self._settings["static_features"] or ())
        self._couples_series = bool(ts._get_pooled_tfms()) or not all(
            map(ml_transforms.is_local, ts.target_transforms or ())
        )
        # predict(new_df=) leaves a state whose dates are not those of training. It has no `dropna`.
        last_times = ts.last_dates if hasattr(ts, "dropna") else None
        self._adopt(self._template if hasattr(mlf, "models_") else None, last_times)

    def _read_settings(self, ts: Any) -> None:
        """Find the arguments of the user's `fit`, and the columns that it read, in their order."""
        panel, keys = self._training_panel(), [self._names.id, self._names.time, self._names.target]
        if hasattr(ts, "features_order_"):
            inputs = list(
                takewhile(
                    lambda name: name in panel.frame.columns or name not in ts.features,
                    ts.features_order_,
                )
            )
            static = [name for name in ts.static_features_.columns if name not in keys]
            declared, partitions = ts.static_features, sorted(ts._partition_cols)
            self._ahead = [*ts._get_dynamic_exog_cols(inputs), *partitions]
            inputs += [*static, *partitions]
        else:
            inputs, declared = panel.covariates, panel.static_among(panel.covariates)
            self._ahead = [name for name in inputs if name not in declared]
        self._ahead = list(dict.fromkeys(self._ahead))
        self._columns = list(dict.fromkeys([*inputs, *keys]))
        steps, weight = getattr(ts, "_horizons", None), getattr(ts, "weight_col", None)
        self._weights = [] if weight is None else [weight]
        require_columns(panel.frame, "train_df", [*self._columns, *self._weights])
        self._steps = [step for step in steps or range(self.horizon) if step < self.horizon]
        self._settings = {
            **dict(zip(("id_col", "time_col", "target_col"), keys, strict=True)),
            "static_features": declared,
            "dropna": getattr(ts, "dropna", True),
            "keep_last_n": getattr(ts, "keep_last_n", None),
            "weight_col": weight,
            "validate_data": False,
        }
        self._model_settings: dict[str, Any] = {
            "horizons": None if steps is None else [step + 1 for step in steps],
            "horizon_features": getattr(ts, "horizon_features_", None) or None,
            "as_numpy": getattr(ts, "as_numpy", False),
        }

    @property
    def available_quantiles(self) -> Sequence[float]:
        return list(self._quantile_models)

    def _has_quantiles(self) -> bool:
        return bool(self._quantile_models)

    def _past_inputs(self) -> list[str]:
        return [name for name in self._columns if name not in self._names.keys]

    def _future_inputs(self) -> list[str]:
        return self._ahead

    def _fit(self, seen: Origins) -> Any:
        # Differencing raises on a series that it would leave empty.
        seen = seen.take(np.flatnonzero(seen.length > self._rows_differenced))
        return self._unfitted().fit(
            self._training_frame(seen), **self._settings, **self._model_settings
        )

    def _unfitted(self) -> Any:
        fresh = copy.copy(self._template)
        fresh.ts = copy.deepcopy(fresh.ts)
        return fresh

    def _training_frame(self, seen: Origins) -> Any:
        return seen.past([*self._columns, *self._weights]).to_native()

    def _predict(self, fitted: Any, origins: Origins, quantiles: Sequence[float]) -> Prediction:
        members = [[name] for name in self._members]
        if self._is_midpoint:
            band = central_quantiles(self.available_quantiles)
            members = [[name for q in band for name in self._quantile_models[q]]]
        outputs = [*members, *(self._quantile_models[q] for q in quantiles)]
        needed = list(dict.fromkeys(name for names in outputs for name in names))

        # predict(new_df=) replaces the history of the object that it is called on.
        caller = copy.copy(fitted)
        caller.models_ = {name: fitted.models_[name] for name in needed}
        # A model knows only the scale that it was trained on. mlforecast's backtest moves the
        # scale at each window, which adds errors that a forecast just after a fit never has.
        if fitted is not self._fitted or self._is_end_of_fit(origins):
            caller.ts = self._with_fitted_scales(fitted.ts, origins)
        forecast = caller.predict(
            self.horizon,
            new_df=self._native(origins.past(self._columns, self._rows_read())),
            X_df=self._native(origins.ahead(self._ahead)) if self._ahead else None,
        )
        values = np.full((len(origins), self.horizon, len(needed)), np.nan)
        values[:, self._steps] = self._by_origin(forecast, origins, needed)
        means = np.stack(
            [values[..., list(map(needed.index, names))].mean(axis=-1) for names in outputs], -1
        )
        return Prediction(means[..., : len(members)], means[..., len(members) :])

    def _is_end_of_fit(self, origins: Origins) -> bool:
        return origins.panel is self._panel and bool(origins.times.max() == self._trained_until)

    def _with_fitted_scales(self, ts: Any, origins: Origins) -> Any:
        import pandas as pd
        from utilsforecast.processing import process_df

        if not any(map(ml_transforms.is_scaler, ts.target_transforms or ())):
            return ts
        names, ids = self._names, origins.panel.schema.ids[origins.series]
        if not origins.stacked:
            ends = self._native(origins.past([names.id, names.time, names.target], 1))
            ids = np.asarray(process_df(ends, names.id, names.time, names.target).uids)
        rows = pd.Index(np.asarray(ts.uids)).get_indexer(ids)
        if (unused := getattr(ts, "_dropped_series", None)) is not None:
            rows[np.isin(rows, unused)] = -1
        kept = copy.copy(ts)
        kept.target_transforms = [
            ml_transforms.with_fitted_scale(t, rows) if ml_transforms.is_scaler(t) else t
            for t in ts.target_transforms
        ]
        return kept

    def _rows_to_fit(self) -> int:
        # Regressors want two samples, and a direct model wants them for its last step.
        return self._warm_up + max(self._model_settings["horizons"] or [1]) + 1

    def _rows_to_forecast(self) -> int:
        return max(self._warm_up, 1)

    @cached_property
    def _warm_up(self) -> int:
        """The rows before a series' first sample. Only trying tells, as any function may be a feature."""
        whole, id_col = self._whole, self._names.id
        longest = whole.take(np.array([whole.length.argmax()]))
        tried = longest
        if self._template.ts._get_pooled_tfms():
            tried = whole.take(np.flatnonzero(whole.length > self._rows_differenced))
        try:
            with self._isolated(quiet=True):
                samples = self._unfitted().preprocess(self._training_frame(tried), **self._settings)
        except Exception as error:
            problem = f"mlforecast cannot prepare train_df: {error!r}.{self._hint_at_nan()}"
            raise InvalidInput(problem) from error
        kept = nw.from_native(samples).filter(
            nw.col(id_col) == longest.past([id_col], 1)[id_col][0]
        )
        times = longest.past([self._names.time])[self._names.time]
        dropped = (times < kept[self._names.time].min()).sum() if len(kept) else len(times)
        # Another series may get more differences than this one did.
        automatic = sum(
            map(ml_transforms.automatic_differences, self._template.ts.target_transforms or ())
        )
        return int(dropped) + automatic

    @cached_property
    def _rows_differenced(self) -> int:
        return sum(
            sum(getattr(transform, "differences", ()))
            + ml_transforms.automatic_differences(transform)
            for transform in self._template.ts.target_transforms or ()
        )

    def _rows_read(self) -> int | None:
        from mlforecast.target_transforms import Differences

        ts = self._template.ts
        transforms = ts.transforms.values()
        if (
            self._couples_series
            or not all(getattr(transform, "_is_finite_window", False) for transform in transforms)
            or any(type(transform) is not Differences for transform in ts.target_transforms or ())
        ):
            return None
        return max((t.update_samples for t in transforms), default=1) + self._rows_differenced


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
