"""The one shape that forecasts have inside the library."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array, Arrays, Table
from conformalforecast.core.saved import Saved, State

# Keys of `Forecasts.columns` that are not a user's column names.
BAND = "band:"
COVARIATE = "covariate:"
SPREAD = "spread"

# Codes in a column of labels: a null, and a covariate's value that calibration never saw. The labels
# themselves are coded from 1.
BLANK_LABEL, UNKNOWN_LABEL = 0, -1


@dataclass(frozen=True)
class Forecasts(Table):
    """Forecasts as a table: one row for each series and origin, one column for each step.

    Dates are whole numbers on a grid, so step h of a row describes date `origin + h`. NaN means
    absent. Scores and engines receive this table; users' frames and arrays are read into it.

    Args:
        series: (row,) codes, which are positions in `Calibrator.ids`.
        origin: (row,) dates.
        point: (row, step) forecasts.
        actual: (row, step) outcomes, where they are known.
        quantiles: (row, step, quantile) forecasts at the method's `quantile_levels`.
        group: (row, step) codes of the `by` column.
        columns: Further (row, step) inputs that the method or its score asked for, by name.

    Examples:
        >>> forecasts = Forecasts(np.array([0]), np.array([10]), np.array([[5.0, np.nan]]))
        >>> len(forecasts), forecasts.horizon, forecasts.is_forecast.tolist()
        (1, 2, [[True, False]])
    """

    series: Array
    origin: Array
    point: Array
    actual: Array | None = None
    quantiles: Array | None = None
    group: Array | None = None
    columns: Arrays = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.series)

    @property
    def horizon(self) -> int:
        """The number of steps."""
        return int(self.point.shape[1])

    @property
    def is_forecast(self) -> Array:
        """Which (row, step) cells hold all that the model was asked for."""
        present = np.isfinite(self.point)
        if self.quantiles is not None and not np.isfinite(self.quantiles).all():
            present &= np.isfinite(self.quantiles).all(axis=-1)
        return present


@dataclass(frozen=True)
class ScaledForecasts(Forecasts, Saved):
    """Forecasts of the quantity that is bounded, with what their scores are divided by."""

    TAG = "forecasts"

    unit: Array | None = None
    """(row, step, band, side): what makes a distance a score. The last two axes broadcast."""
    scales: Array | None = None
    """(row, 1, kind): what a score is divided by to join a pool."""
    constant: Array | None = None
    """(row, 1): the value of a history that never moved, else NaN."""
    changes: Array | None = None
    """(row, 1, 2): how many changes the first two scales rest on. It is not saved."""

    @property
    def bands(self) -> int:
        """How many levels have a band or a unit of their own. With 1, all levels share it."""
        pairs = 1 if self.quantiles is None else self.quantiles.shape[-1] // 2
        return max(pairs, 1 if self.unit is None else self.unit.shape[2])

    def with_band_of(self, level: int) -> ScaledForecasts:
        """With one level's band alone, so that any number of thresholds can be put around it."""
        quantiles, unit = self.quantiles, self.unit
        if quantiles is not None and (pairs := quantiles.shape[-1] // 2) > 1:
            quantiles = quantiles[..., [pairs - 1 - level, pairs + level]]
        if unit is not None and unit.shape[2] > 1:
            unit = unit[:, :, level, None]
        return replace(self, quantiles=quantiles, unit=unit)

    def _saved_state(self) -> State:
        return {
            "series": self.series,
            "origin": self.origin,
            "point": self.point,
            "actual": self.actual,
            "quantiles": self.quantiles,
            "group": self.group,
            "columns": [list(pair) for pair in self.columns.items()],
            "unit": self.unit,
            "scales": self.scales,
            "constant": self.constant,
        }

    @classmethod
    def _from_saved_state(cls, state: State, context: Any) -> ScaledForecasts:
        return cls(
            series=state["series"],
            origin=state["origin"],
            point=state["point"],
            actual=state["actual"],
            quantiles=state["quantiles"],
            group=state["group"],
            columns=dict(state["columns"]),
            unit=state["unit"],
            scales=state["scales"],
            constant=state["constant"],
        )


def midpoint(quantiles: Array) -> Array:
    """The middle of the narrowest band, for models that give no point forecast."""
    inner = quantiles.shape[-1] // 2
    middle = quantiles[..., inner - 1] + quantiles[..., inner]
    middle /= 2
    return middle
