"""The report on a set of intervals."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from conformalforecast.core.checks import check_count
from conformalforecast.core.errors import InvalidInput
from conformalforecast.diagnostics import tables
from conformalforecast.diagnostics.intervals import Intervals
from conformalforecast.frames.columns import from_pandas

Figure = float | dict[float, float]
"""A number if the report has one level, else a number for each level."""


class Report:
    """Coverage, width and scores of intervals. Made by `evaluate` and `evaluate_frame`.

    A mean that includes an infinite interval is infinite; `infinite_share` and the `finite_`
    columns of `to_frame` tell the rest.

    Attributes:
        n_overlapping_windows: Holdout windows that overlap the calibration data.
        n_without_interval: Actuals that had no interval, and so are in no figure.
    """

    def __init__(
        self, intervals: Intervals, season_length: int | None, n_overlapping_windows: int = 0
    ) -> None:
        scored = len(intervals.series[intervals.scored])
        if not scored:
            target = intervals.schema.names.target
            raise InvalidInput(
                f"Nothing to score: no row has both an actual {target!r} and an interval."
            )
        if season_length is None:
            season_length = intervals.schema.grid.season_length() if intervals.schema.grid else 1
        self._intervals = intervals
        self.season_length = check_count(season_length, "season_length")
        self.n_overlapping_windows = n_overlapping_windows
        self.n_without_interval = int(np.count_nonzero(~np.isnan(intervals.actual))) - scored
        self._scales = intervals.seasonal_scales(self.season_length)
        self.overall = self.table(None)

    @property
    def levels(self) -> list[float]:
        return self._intervals.levels

    @property
    def marginal_coverage(self) -> Figure:
        """The share of actuals inside their intervals."""
        return self._by_level(self.overall["coverage"])

    @property
    def mean_interval_width(self) -> Figure:
        """For a one-sided bound, its mean distance from the point forecast."""
        return self._by_level(self.overall["width"])

    @property
    def mean_winkler_score(self) -> Figure:
        """Width plus 2 / alpha times any distance outside. Lower is better."""
        return self._by_level(self.overall["winkler"])

    @property
    def msis(self) -> Figure:
        """The mean over series of Winkler score / seasonal naive error. NaN with no history."""
        return self._by_level(self.overall.get("msis", [np.nan] * len(self.levels)))

    @property
    def infinite_share(self) -> Figure:
        return self._by_level(self.overall["infinite_share"])

    @cached_property
    def path_coverage(self) -> Figure:
        """The share of forecasts that miss at no step: what `joint=True` aims at."""
        return self._by_level(tables.path_coverage(self._intervals))

    def to_frame(self, by: str | Sequence[str] | None = None, *, bins: int = 5) -> Any:
        """All figures, with one row for each level and group.

        Args:
            by: `"step"`, `"series"`, `"cutoff"`, `"date"`, any column of the frame, `"width"` or
                `"forecast"` for bins of those, or a list of several.
            bins: The number of equally full bins.
        """
        return self._native(self.table(by, bins))

    def worst(self, by: str | Sequence[str] = "series", n: int = 10) -> Any:
        """The rows of `to_frame(by)` with the lowest coverage, `n` for each level."""
        return self._native(self._worst_table(by, check_count(n, "n")))

    def coverage_tests(self) -> Any:
        """P-values of Kupiec's and Christoffersen's tests for each series, step and level.

        At step h only every h-th origin is used, so that forecasts do not overlap. Where fewer
        than three misses are expected the tests do not apply, and the p-values are NaN.
        """
        return self._native(tables.significance_table(self._intervals))

    def plot(self, figure: Any = None) -> Any:
        """A matplotlib figure with the worst series' fan chart and the plots below."""
        from conformalforecast.diagnostics import plots

        return plots.overview(self, figure)

    def plot_fan(self, series: Any = None, ax: Any = None) -> Any:
        """History, intervals, actuals and misses of a series, by default the worst."""
        from conformalforecast.diagnostics import plots

        if series is None:
            series = self._worst_table("series", 1).iloc[0, 0]
        return plots.fan(self._intervals, series, ax)

    def plot_calibration(self, ax: Any = None) -> Any:
        """Nominal against achieved coverage."""
        from conformalforecast.diagnostics import plots

        return plots.calibration(self.overall, ax)

    def plot_steps(self, figure_name: str = "coverage", ax: Any = None) -> Any:
        """`"coverage"` or `"width"` by step."""
        from conformalforecast.diagnostics import plots

        return plots.by_step(self.table("step"), figure_name, ax)

    def plot_rolling(self, window: int | None = None, ax: Any = None) -> Any:
        """Coverage over the last `window` dates, by default a fifth of them."""
        from conformalforecast.diagnostics import plots

        return plots.rolling(self.table("date"), window, ax)

    def to_html(self, path: str | os.PathLike[str], *, by: Sequence[str] = ()) -> None:
        """Write one self-contained page. `by` names columns whose worst groups it lists too."""
        from conformalforecast.diagnostics.page import render

        Path(path).write_text(render(self, [by] if isinstance(by, str) else by), encoding="utf-8")

    def findings(self) -> list[str]:
        """The verdict on each level, and anything that qualifies it, in plain sentences."""
        found = []
        for row in self.overall.itertuples():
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
        if self.n_overlapping_windows:
            found.append(
                f"{self.n_overlapping_windows:,} holdout windows overlap the calibration data, so "
                "these figures are optimistic."
            )
        if self.n_without_interval:
            found.append(f"{self.n_without_interval:,} actuals had no interval and are left out.")
        if self._scales is not None and (unscaled := np.isnan(self._scales[self._present]).sum()):
            found.append(f"MSIS leaves out {unscaled:,} series whose history is flat or too short.")
        return found

    def summary(self) -> str:
        """The headline figures and findings, as text."""
        figures = self._headline().to_string(index=False, float_format="{:.4g}".format)
        return "\n".join([self._title, figures, *self.findings()])

    __repr__ = summary

    def _repr_html_(self) -> str:
        from html import escape

        figures = self._headline().to_html(index=False, float_format="{:.4g}".format)
        text = "".join(f"<p>{escape(finding)}</p>" for finding in self.findings())
        # The classes keep notebooks from typesetting dollar signs in a model's name.
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(self._title)}</b>{figures}{text}</div>'

    @property
    def _title(self) -> str:
        count = self.overall["n"].iloc[0]
        return f"{self._intervals.model}: {count:,} actuals of {len(self._present):,} series"

    def table(self, by: str | Sequence[str] | None, bins: int = 5) -> Any:
        """Like `to_frame`, but always pandas."""
        return tables.score_table(
            self._intervals, self._scales, by, check_count(bins, "bins", most=1000)
        )

    def _worst_table(self, by: str | Sequence[str], n: int) -> Any:
        ranked = self.table(by).sort_values(["level", "coverage", "coverage_high"], kind="stable")
        return ranked.groupby("level").head(n).reset_index(drop=True)

    @cached_property
    def _present(self) -> Any:
        return np.flatnonzero(np.bincount(self._intervals.series[self._intervals.scored]))

    def _headline(self) -> Any:
        shown = ("level", "coverage", "below", "above", "width", "winkler", "msis")
        return self.overall[[name for name in shown if name in self.overall]]

    def _by_level(self, values: Sequence[float]) -> Figure:
        by_level = dict(zip(self.levels, map(float, values), strict=True))
        return by_level if len(by_level) > 1 else by_level[self.levels[0]]

    def _native(self, table: Any) -> Any:
        rows = self._intervals.rows
        return from_pandas(table, rows.frame.implementation.value if rows else "pandas")
