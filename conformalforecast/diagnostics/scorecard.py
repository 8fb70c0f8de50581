"""What a report knows of one model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.checks import check_count
from conformalforecast.core.errors import InvalidInput
from conformalforecast.diagnostics import tables
from conformalforecast.diagnostics.distribution_card import DistributionCard
from conformalforecast.diagnostics.intervals import Intervals


class Scorecard:
    def __init__(
        self, intervals: Intervals, season_length: int | None, n_overlapping_windows: int = 0
    ) -> None:
        scored = int(np.count_nonzero(intervals.is_scored))
        if not scored:
            raise InvalidInput(
                f"Nothing to score: no row has both an actual {intervals.schema.names.target!r} and "
                f"an interval or quantiles of {intervals.model!r}."
            )
        self.intervals, self.n_overlapping_windows = intervals, n_overlapping_windows
        self.n_without_interval = int(np.count_nonzero(~np.isnan(intervals.actual))) - scored
        lag = intervals.schema.season_length if season_length is None else season_length
        self.season_length = check_count(lag, "season_length")
        self.scales = intervals.seasonal_scales(self.season_length) if intervals.levels else None
        self.overall: Any = self.table(None) if intervals.levels else None

    @cached_property
    def distribution(self) -> DistributionCard:
        return DistributionCard(self.intervals)

    @cached_property
    def present(self) -> Array:
        """The codes of the series that have a score."""
        return np.flatnonzero(np.bincount(self.intervals.series[self.intervals.scored]))

    @cached_property
    def path_coverage(self) -> list[float]:
        return tables.path_coverage(self.intervals)

    def table(self, by: str | Sequence[str] | None, bins: int = 5) -> Any:
        return tables.score_table(self.intervals, self.scales, by, bins)

    def worst(self, by: str | Sequence[str], n: int) -> Any:
        ranked = self.table(by).sort_values(["level", "coverage", "coverage_high"], kind="stable")
        return ranked.groupby("level").head(n).reset_index(drop=True)

    def findings(self) -> list[str]:
        found = []
        for row in self.overall.itertuples() if self.intervals.levels else ():
            verdict = "are consistent with their level"
            if row.coverage_high < row.level / 100:
                verdict = "cover too little"
            elif row.coverage_low > row.level / 100:
                verdict = "cover more than promised"
            elif row.coverage_high - row.coverage_low > 0.15:
                verdict = "cannot be judged from so few independent actuals"
            found.append(
                f"The {row.level:g}% intervals {verdict}: they held {row.coverage:.1%} of actuals "
                f"(plausibly {row.coverage_low:.1%} to {row.coverage_high:.1%})."
            )
            if row.infinite_share:
                found.append(
                    f"{100 * row.infinite_share:.3g}% of the {row.level:g}% intervals are infinite."
                )
        if not self.intervals.levels:
            found.append("No two quantiles have equal tails, so there are no intervals to judge.")
        if self.n_overlapping_windows:
            found.append(
                f"{self.n_overlapping_windows:,} holdout windows overlap the calibration data, so "
                "these figures are optimistic."
            )
        if self.n_without_interval:
            lack = "had no interval" if self.intervals.levels else "lacked a quantile"
            found.append(f"{self.n_without_interval:,} actuals {lack} and are left out.")
        if self.scales is not None and (unscaled := np.isnan(self.scales[self.present]).sum()):
            found.append(f"MSIS leaves out {unscaled:,} series whose history is flat or too short.")
        return found
