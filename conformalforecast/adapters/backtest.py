"""Backtesting a forecaster once for all the methods that ask, and its forecasts as a frame."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conformalforecast.adapters.origins import Origins, Prediction, Windows
from conformalforecast.core.errors import InsufficientCalibrationSamples, InvalidInput
from conformalforecast.core.forecasts import SPREAD
from conformalforecast.frames.columns import Frame, with_arrays
from conformalforecast.frames.naming import model_quantile_column
from conformalforecast.frames.panel import Panel, take_rows


@dataclass
class Backtest:
    """What an adapter remembers of one set of windows, so that methods can share it."""

    refit: int
    """Windows between fits, or 0 for one fit."""
    windows: Windows
    partial: bool = False
    quantiles: tuple[float, ...] = ()
    prediction: Prediction | None = None
    fits: dict[Any, Any] = field(default_factory=dict)
    """Fitted models, kept in case a later method needs more quantiles or origins."""

    @property
    def step_size(self) -> int:
        return self.windows.step_size

    def run(
        self,
        forecast: Callable[[Origins, Sequence[float], Backtest], Prediction],
        panel: Panel,
        horizon: int,
        quantiles: Sequence[float],
        partial: bool,
    ) -> tuple[Origins, Prediction]:
        """The origins that are asked for and their forecasts, which are only made if they are new."""
        origins = Origins.of_backtest(panel, horizon, self.windows, partial=partial or self.partial)
        asked = np.flatnonzero((origins.window < self.windows.number) | partial)
        if not len(asked):
            raise InsufficientCalibrationSamples(
                f"No series is long enough for a window: the longest has "
                f"{panel.history.lengths.max()} rows, and one window needs {horizon + 1}."
            )
        if self.prediction is None or partial > self.partial or set(quantiles) - {*self.quantiles}:
            union = tuple(sorted({*quantiles, *self.quantiles}))
            self.prediction = forecast(origins, union, self)
            self.partial, self.quantiles = partial or self.partial, union
        found, positions = self.prediction.take(asked), list(map(self.quantiles.index, quantiles))
        return origins.take(asked), Prediction(found.points, found.quantiles[..., positions])


def forecast_frame(
    future: Frame,
    origins: Origins,
    predictions: Mapping[str, Prediction],
    quantiles: Sequence[float],
) -> Frame:
    """The rows of the origins' steps, with their cutoffs and each model's columns."""
    names, outputs = origins.panel.names, {}
    for model, prediction in predictions.items():
        if model in future.columns:
            raise InvalidInput(f"The model and a column are both named {model!r}. Rename one.")
        outputs[model] = prediction.point
        for position, probability in enumerate(quantiles):
            outputs[model_quantile_column(model, probability)] = prediction.quantiles[..., position]
        if (spread := prediction.spread) is not None:
            outputs[f"{model}-{SPREAD}"] = spread
    last_rows = np.repeat(origins.last_rows, origins.horizon)
    cutoffs = take_rows(origins.panel.frame.select(names.time), last_rows)
    frame = future.with_columns(cutoffs[names.time].alias(names.cutoff))
    frame = with_arrays(frame, {name: values.flatten() for name, values in outputs.items()})
    keys = [names.id, names.time, names.cutoff, names.target]
    leading = [name for name in (*keys, *outputs) if name in frame.columns]
    return frame.select(*leading, *(name for name in frame.columns if name not in leading))
