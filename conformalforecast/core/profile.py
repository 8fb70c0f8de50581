"""How errors grow over the steps. A joint band is this profile, stretched to cover whole paths."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from conformalforecast.core.arrays import Array, ratio
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.records import Saved
from conformalforecast.core.scorer import Scorer


@dataclass(frozen=True)
class StepProfile(Saved):
    """Mean |score| by step, relative to the series' mean: one row a series, or one for all."""

    means: Array

    @classmethod
    def fit(
        cls, scorer: Scorer, backtest: Forecasts, *, per_series: bool
    ) -> tuple[StepProfile, Forecasts]:
        """The profile, and the backtest with each path measured by the other paths' profile."""
        stepwise = replace(scorer, joint=False, tails="both")
        size = np.abs(stepwise.scores(backtest, backtest.actual)[:, :, 0, 0])
        seen, series = ~np.isnan(size), backtest.series
        size = np.where(seen, size, 0)
        typical = ratio(
            np.bincount(series, size.sum(axis=1)), np.bincount(series, seen.sum(axis=1))
        )
        relative = np.nan_to_num(size / np.where(typical > 0, typical, 1)[series, None])

        owner = series if per_series else np.zeros_like(series)
        sums, counts = np.zeros((2, owner.max() + 1, backtest.horizon))
        np.add.at(sums, owner, relative)
        np.add.at(counts, owner, seen)
        left_out = ratio(sums[owner] - relative, counts[owner] - seen)
        return cls(ratio(sums, counts)), _stretched(backtest, left_out)

    def apply(self, forecasts: Forecasts) -> Forecasts:
        return _stretched(forecasts, self.means.take(forecasts.series, axis=0, mode="clip"))


def _stretched(forecasts: Forecasts, profile: Array) -> Forecasts:
    # The floor keeps a step that has never erred from dividing by zero.
    unit = np.fmax(profile, 0.01)[..., None, None]
    return replace(forecasts, unit=unit if forecasts.unit is None else unit * forecasts.unit)
