"""The one shape that forecasts have inside the library."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.records import Table

MAX_HORIZON = 100_000
MAX_CELLS = 1_000_000_000

# Keys of `Forecasts.columns` that are not a user's column names.
BAND = "band:"
COVARIATE = "covariate:"
SPREAD = "spread"


@dataclass(frozen=True)
class Forecasts(Table):
    """One row for each series and origin, one column for each step. NaN means absent.

    Dates are whole numbers on a grid, so step h of a row describes date `origin + h`.
    """

    series: Array
    origin: Array
    point: Array
    actual: Array | None = None
    quantiles: Array | None = None
    """(row, step, quantile), by rising probability."""
    group: Array | None = None
    """Codes of the `by` column."""
    columns: dict[str, Array] = field(default_factory=dict)
    """Further (row, step, ...) inputs that the method asked for."""
    unit: Array | None = None
    """(row, step, band, side): what a score is divided by. The last two axes broadcast."""
    scales: Array | None = None
    """(row, 1, kind): what a score is divided by to join a pool."""
    constant: Array | None = None
    """(row, 1): the value of a history that never moved, else NaN."""

    def __len__(self) -> int:
        return len(self.series)

    @property
    def horizon(self) -> int:
        return int(self.point.shape[1])

    @property
    def is_forecast(self) -> Array:
        """Which (row, step) cells hold all that the model was asked for."""
        absent = np.isnan(self.point)
        for position in range(0 if self.quantiles is None else self.quantiles.shape[-1]):
            absent |= np.isnan(self.quantiles[..., position])  # type: ignore[index]
        return ~absent

    def totals(self) -> Forecasts:
        """Running totals over the steps. A missing step leaves all later totals missing."""
        summed = {
            name: values.cumsum(axis=1)
            for name in ("point", "actual", "quantiles")
            if (values := getattr(self, name)) is not None
        }
        return replace(self, **summed)


def check_size(cells: int, what: str) -> None:
    """Refuse a job before it allocates more than a large machine holds."""
    if cells > MAX_CELLS:
        raise InvalidInput(
            f"{what} would take {cells:,} values; the limit is {MAX_CELLS:,}. Check the dates and "
            "`freq`, or split the panel, for example with conformalforecast.distributed."
        )
