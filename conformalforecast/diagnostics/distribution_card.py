"""What a report knows of one model's quantiles or paths."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array, ratio
from conformalforecast.core.distribution_scores import crps_weights, pit_cdf, quantile_pit_cdf
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.metrics import pinball
from conformalforecast.diagnostics.grouping import Groups, group_by
from conformalforecast.diagnostics.intervals import Intervals
from conformalforecast.frames.naming import calibrated_quantile_column

_PIT_BINS = 10


class DistributionCard:
    """It scores the entries that have an actual and every quantile."""

    def __init__(self, intervals: Intervals) -> None:
        quantiles, is_whole = intervals.every_quantile(), intervals.has_every_quantile
        if not is_whole.any():
            raise InvalidInput(
                f"No row has both an actual and every quantile of {intervals.model!r}. Choose its "
                "columns with `quantile_cols`."
            )
        self._intervals = replace(intervals, actual=np.where(is_whole, intervals.actual, np.nan))
        self._scored = self._intervals.scored
        self._actual = intervals.actual[self._scored]
        self._quantiles = {p: values[self._scored] for p, values in quantiles.items()}

    @cached_property
    def overall(self) -> Any:
        return self.table(None)

    def table(self, by: str | Sequence[str] | None, bins: int = 5) -> Any:
        """A pandas frame with one row for each group."""
        import pandas as pd

        groups = group_by(self._intervals, by, bins)
        count, losses, crps = np.bincount(groups.codes), {}, np.zeros(len(self._actual))
        weights = crps_weights(np.array(list(self._quantiles)))
        for (probability, values), weight in zip(self._quantiles.items(), weights, strict=True):
            loss = pinball(self._actual, values, probability)
            losses[calibrated_quantile_column("pinball", probability)] = groups.total(loss) / count
            crps += weight * loss
        if self._intervals.path_scores:
            crps = self._intervals.path_scores.crps[self._scored]
        figures = {
            "n": count,
            "crps": groups.total(crps) / count,
            "scaled_crps": self._scaled_by_series(groups, crps),
            "pooled_scaled_crps": ratio(groups.total(crps), groups.total(np.abs(self._actual))),
            "mean_pinball": np.mean(list(losses.values()), axis=0),
            **losses,
        }
        return pd.DataFrame(groups.labels_beside(figures) | figures)

    def pit(self, bins: int | None) -> Any:
        """A pandas frame with one row for each bin."""
        import pandas as pd

        edges = np.arange((bins or _PIT_BINS) + 1) / (bins or _PIT_BINS)
        if paths := self._intervals.path_scores:
            below = pit_cdf(paths.pit_low[self._scored], paths.pit_high[self._scored], edges)
        else:
            grid = np.array([0, *self._quantiles, 1])
            on_grid = quantile_pit_cdf(self._actual, list(self._quantiles.values()), grid)
            edges = edges if bins else grid
            below = np.interp(edges, grid, on_grid)
        share = np.diff(below)
        return pd.DataFrame(
            {
                "low": edges[:-1],
                "high": edges[1:],
                "share": share,
                "density": share / np.diff(edges),
            }
        )

    def _scaled_by_series(self, groups: Groups, crps: Array) -> Array:
        """The mean over series of CRPS / |actual|, without those whose actuals are all 0."""
        codes, group, _ = groups.split(self._intervals.series[self._scored])
        size = np.bincount(codes, np.abs(self._actual))
        scaled = np.where(size > 0, ratio(np.bincount(codes, crps), size), 0)
        return ratio(np.bincount(group, scaled), np.bincount(group, size > 0))
