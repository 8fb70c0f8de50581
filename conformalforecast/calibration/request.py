"""The levels and quantiles that a call asks for, read from the distribution."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from conformalforecast.calibration.options import Options, miss_rates, read_levels
from conformalforecast.core.arrays import Array, Arrays
from conformalforecast.core.checks import check_between, check_size
from conformalforecast.core.distribution import Distribution, alphas_needed_for
from conformalforecast.core.ranks import scores_needed
from conformalforecast.frames.naming import (
    bound_column,
    calibrated_quantile_column,
    rounded,
    total_column,
)
from conformalforecast.frames.schema import Schema

# Quantile columns are named in percent to ten digits, so closer probabilities are one column.
_PROBABILITY_DIGITS = 12


@dataclass(frozen=True)
class Request:
    """Levels in percent and probabilities, both rising."""

    method: Options
    levels: list[float]
    probabilities: Array

    @classmethod
    def read(cls, method: Options, level: Any = None, quantiles: Any = ()) -> Request:
        levels = method.levels if level is None else read_levels(level)
        listed = np.atleast_1d([] if quantiles is None else quantiles)
        given = [check_between(q, "A quantile", 0, 1) for q in listed]
        return cls(method, levels, np.unique(np.round(given, _PROBABILITY_DIGITS)))

    @property
    def rarest_rate(self) -> float:
        """The lowest miss rate of any one bound."""
        return float(self.method.scorer.at_other_levels.rates(self._alphas).min(initial=1))

    @property
    def _alphas(self) -> Array:
        """What the scores must be enough for: each level's alpha, then each quantile's."""
        needed = alphas_needed_for(self.method.scorer, self.probabilities)
        return np.append(miss_rates(self.levels), needed)

    def columns(self, model: str) -> list[str]:
        """Any total, the bounds from lowest to highest, then the quantiles."""
        names = [total_column(model)] if self.method.cumulative else []
        names += [bound_column(model, "lo", level) for level in reversed(self.levels)]
        names += [bound_column(model, "hi", level) for level in self.levels]
        return names + [calibrated_quantile_column(model, p) for p in self.probabilities]

    def answer(
        self, distribution: Distribution, schema: Schema, series: int
    ) -> tuple[Array, Array]:
        """(row, step, level, 2) bounds and (row, step, quantile) values.

        What the scores cannot serve is refused, with the windows that so many `series` would need.
        """
        forecasts, alphas = distribution.issued.forecasts, miss_rates(self.levels)
        check_size(forecasts.point.size * (2 * len(alphas) + len(self.probabilities)), "The result")
        bounds, values = distribution.intervals(alphas), np.empty((*forecasts.point.shape, 0))
        if len(self.probabilities):
            values = distribution.quantiles(self.probabilities)
        if np.isnan(bounds).any() or np.isnan(values).any():
            unserved = np.concatenate([np.isnan(bounds).any(axis=-1), np.isnan(values)], axis=2)
            unserved &= forecasts.is_forecast[..., None]
            if unserved.any():
                raise self._refusal(unserved, forecasts.series, schema, series)
        return bounds, values

    def at_cells(
        self,
        distribution: Distribution,
        cells: tuple[Array, Array, Array],
        schema: Schema,
        series: int,
    ) -> Array:
        """The quantile of each (row, step, probability). Only these must be served."""
        row, step, probability = cells
        column = np.searchsorted(self.probabilities, probability.round(_PROBABILITY_DIGITS))
        values = distribution.quantiles(self.probabilities)
        found = values[row, step, column]
        if np.isnan(found).any():
            unserved = np.zeros(values.shape, dtype=bool)
            unserved[row, step, column] = np.isnan(found)
            raise self._refusal(unserved, distribution.issued.forecasts.series, schema, series)
        return found

    def tables(
        self, model: str, point: Array, bounds: Array, values: Array | None = None
    ) -> Arrays:
        """The (row, step) table of each of the `columns`."""
        by_level = np.moveaxis(bounds, 2, 0)
        tables = [point] if self.method.cumulative else []
        tables += [*by_level[::-1, ..., 0], *by_level[..., 1]]
        if values is not None:
            tables += list(np.moveaxis(values, 2, 0))
        return dict(zip(self.columns(model), tables, strict=True))

    def _refusal(self, unserved: Array, codes: Array, schema: Schema, series: int) -> Exception:
        """The error about the most demanding of the levels and quantiles that are not served."""
        scorer, alphas = self.method.scorer, self._alphas
        names = [f"Level {level:.10g}" for level in self.levels]
        names += [f"The quantile {p:.10g}" for p in self.probabilities]
        worst = np.where(unserved.any(axis=(0, 1)), alphas, np.inf).argmin()
        row, step = np.argwhere(unserved[..., worst])[0]
        finding = (
            f"series {schema.name_of(codes[row])} has too few calibration scores at step {step + 1}"
        )
        level = rounded(100 - 100 * alphas[worst])
        scorer = scorer if level in self.method.levels else scorer.at_other_levels
        needed = scores_needed(scorer.rates(alphas[worst]).min())
        return self.method._too_few(needed, series, finding, level, names[worst])
