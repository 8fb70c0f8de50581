"""What the adapters of the three Nixtla libraries share: they forecast from long frames."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.adapters.batch import Batch
from conformalforecast.adapters.origins import Origins, Prediction
from conformalforecast.core.alignment import locate
from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.forecasts import SPREAD
from conformalforecast.core.history import History
from conformalforecast.frames.naming import choose_model
from conformalforecast.frames.offsets import pandas_offset

_ENSEMBLE = "ensemble"


class LibraryAdapter(ForecasterAdapter, ABC):
    """A forecaster with one model or several, which serves arrays by giving them dates."""

    def __init__(
        self,
        source: Any,
        *,
        train_df: Any,
        model_name: str | Sequence[str] | None,
        available: Sequence[str],
        **options: Any,
    ) -> None:
        """With no `model_name`, all available models of the library's object are served side by side."""
        if declared := {"future_covariates", "past_covariates"} & options.keys():
            raise InvalidInput(
                f"{type(self).__name__} takes no `{declared.pop()}`: the model decides which it reads."
            )
        named: Any = [model_name] if isinstance(model_name, str) else model_name
        requested = named or available or [None]
        self._members = [choose_model(name, available, "model_name") for name in requested]
        if len(set(self._members)) < len(self._members):
            raise InvalidInput(f"model_name lists a model twice: {self._members}.")
        is_ensemble = bool(named) and len(self._members) > 1
        if train_df is None:
            raise InvalidInput(f"{type(self).__name__} needs train_df.")
        name = _ENSEMBLE if is_ensemble else ", ".join(self._members)
        super().__init__(train_df=train_df, model_name=name, **options)
        self._check_anchor()
        self._take_models(source)
        if len(self._members) > 1 and not is_ensemble:
            self._parts = {name: self._alone(name, source) for name in self._members}

    @abstractmethod
    def _take_models(self, source: Any) -> None:
        """Set all that depends on which `_members` of the library's object are served."""

    @abstractmethod
    def _forecast(self, origins: Origins, quantiles: Sequence[float]) -> Prediction: ...

    def _alone(self, name: str, source: Any) -> LibraryAdapter:
        """The adapter of one model, which shares the panel."""
        part = copy.copy(self)
        part._members, part.model_name, part._backtests = [name], name, {}
        part._take_models(source)
        return part

    def _available_columns(self) -> list[str]:
        is_ensemble = len(self._members) > len(self.model_names)
        return super()._available_columns() + [SPREAD] * is_ensemble

    def predict(self, history: ArrayLike) -> Array:
        return self._forecast_array(history).point

    def predict_quantiles(self, history: ArrayLike, quantiles: Sequence[float]) -> Array:
        return self._forecast_array(history, quantiles).quantiles.swapaxes(1, 2)

    def predict_batch(self, batch: Batch, quantiles: Sequence[float] = ()) -> tuple[Array, Array]:
        found = self._forecast_array(batch.padded(), quantiles)
        return found.point, found.quantiles.swapaxes(1, 2)

    def _forecast_array(self, history: ArrayLike, quantiles: Sequence[float] = ()) -> Prediction:
        if self._parts:
            raise InvalidInput(
                f"An array holds one model. Set `model_name` to one of {self._members}."
            )
        wanted = self._read_quantiles(quantiles)
        return self._forecast(self._dated(history), wanted)

    def _dated(self, history: ArrayLike) -> Origins:
        """The ends of array histories, with the dates and covariates of the rows they match."""
        training, matrix = self._training_panel(), self._read_history(history)
        missing = np.isnan(matrix)
        if (bad := missing[:, -1] | (missing[:, 1:] > missing[:, :-1]).any(axis=1)).any():
            raise InvalidInput(
                f"The history of series {training.schema.name_of(int(bad.argmax()))} has NaN after "
                "its start. NaN may only pad a short series on the left."
            )
        known, last = training.history, locate(training.history, matrix)
        given = History.from_matrix(matrix, last)
        ahead = self._future_inputs()
        varying = set(self._past_inputs()) - set(training.static_among(self._past_inputs()))
        reach = last + (self.horizon if ahead else 0)
        if (varying or ahead) and ((reach > known.last) | (given.first < known.first)).any():
            raise InvalidInput(
                f"The model needs {sorted({*varying, *ahead})} on dates that train_df does not "
                "hold. Use forecast(df=..., X_df=...), which takes covariates."
            )
        origins = Origins.of_all(training.with_values(given), self.horizon)
        return self._with_training_future(origins)

    def _with_training_future(self, origins: Origins) -> Origins:
        """Origins in a copy of the training series, with the covariates that `train_df` has next."""
        same_dates = replace(origins, panel=self._training_panel())
        return replace(origins, given_future=same_dates.future(self._future_inputs()))

    def _check_anchor(self) -> None:
        """Refuse a frequency such as month ends for month starts: the libraries would move dates."""
        panel = self._training_panel()
        if panel.grid.unit == "integer" or not panel.frame.implementation.is_pandas():
            return
        offset = pandas_offset(self.freq)
        starts = panel.times(np.arange(len(panel)), panel.history.first)
        for start in starts.unique():
            if not offset.is_on_offset(start):
                series = panel.schema.name_of(int((starts == start).argmax()))
                raise InvalidInput(
                    f"freq={self.freq!r} does not fit series {series}, which has a row at {start}."
                )


def column_names(fitted: Any, given: dict[str, str]) -> dict[str, str]:
    """The key columns that an object was fitted with, unless they are given."""
    options = ("id_col", "time_col", "target_col")
    return {name: getattr(fitted, name) for name in options if hasattr(fitted, name)} | given
