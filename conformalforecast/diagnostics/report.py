"""The report on a set of intervals."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from conformalforecast.core.checks import check_count
from conformalforecast.diagnostics import tables
from conformalforecast.diagnostics.distribution_report import DistributionReport, unless_alone
from conformalforecast.diagnostics.grouping import MOST_BINS
from conformalforecast.diagnostics.intervals import Intervals, no_intervals
from conformalforecast.diagnostics.ranking import Entry, ranked, verdicts_on_rank
from conformalforecast.diagnostics.scorecard import Scorecard
from conformalforecast.frames.columns import by_model
from conformalforecast.frames.naming import choose_model

_Figure = float | dict[float, float] | dict[str, Any]
"""A number if the report has one level, else a number for each level. With several models, that for each."""


class Report(DistributionReport):
    """Coverage, width and scores of intervals. Made by `evaluate` and `evaluate_frame`.

    Each headline figure is a number if the report has one level, else a dict by level. A mean that
    includes an infinite interval is infinite; `infinite_share` and the `finite_` columns of
    `to_frame` tell the rest.

    With several models, figures are dicts by model, tables have a `model` column, and `overall` ranks
    the models at each level. `report["AutoETS"]` is the report on one.

    `crps`, `scaled_crps`, `scores` and `pit` judge quantiles and paths. Where the quantiles make no
    interval, the figures and plots of intervals raise `InvalidInput`.

    Args:
        intervals: Each model's bounds and actuals, in the internal form that those two functions build.
        season_length: The lag of MSIS's scale, or None to take it from the frequency.
        n_overlapping_windows: Holdout windows that overlap the calibration data.

    Attributes:
        season_length: The lag of MSIS's scale.
        n_overlapping_windows: Holdout windows that overlap the calibration data.
        n_without_interval: Actuals that had no interval, and so are in no figure.

    Raises:
        InvalidInput: No row has both an actual and an interval, or `season_length` is not a
            positive whole number.

    Examples:
        >>> import pandas as pd
        >>> from conformalforecast.diagnostics import evaluate_frame
        >>> frame = pd.DataFrame({"unique_id": "a", "ds": range(4), "y": [1, 2, 3, 9]})
        >>> bounds = {"m-lo-50": 1, "m-hi-50": 2, "m-lo-80": 0, "m-hi-80": 4}
        >>> evaluate_frame(frame.assign(**bounds)).marginal_coverage
        {50.0: 0.5, 80.0: 0.75}
    """

    def __init__(
        self,
        intervals: Sequence[Intervals],
        season_length: int | None,
        n_overlapping_windows: int = 0,
    ) -> None:
        self.n_overlapping_windows = n_overlapping_windows
        self._scorecards = {
            each.model: Scorecard(each, season_length, n_overlapping_windows) for each in intervals
        }
        cards = list(self._scorecards.values())
        self.season_length = cards[0].season_length
        self.n_without_interval = sum(card.n_without_interval for card in cards)

    def __getitem__(self, model: str) -> Report:
        """The report on one model."""
        intervals = self._scorecards[choose_model(model, self.models, "model")].intervals
        return Report([intervals], self.season_length, self.n_overlapping_windows)

    @property
    def models(self) -> list[str]:
        """The models that were scored."""
        return list(self._scorecards)

    @property
    def levels(self) -> list[float]:
        """The levels of the intervals in percent, rising."""
        cards = self._scorecards.values()
        return sorted({level for card in cards for level in card.intervals.levels})

    @cached_property
    def overall(self) -> Any:
        """The table of `to_frame()`, always as pandas."""
        return self.table(None)

    @property
    def marginal_coverage(self) -> _Figure:
        """The share of actuals inside their intervals."""
        return self._figure(lambda card: card.overall["coverage"])

    @property
    def mean_interval_width(self) -> _Figure:
        """The mean width. For a one-sided bound, its mean distance from the point forecast."""
        return self._figure(lambda card: card.overall["width"])

    @property
    def mean_winkler_score(self) -> _Figure:
        """Width plus 2 / alpha times any distance outside. Lower is better."""
        return self._figure(lambda card: card.overall["winkler"])

    @property
    def msis(self) -> _Figure:
        """The mean over series of Winkler score / seasonal naive error. NaN with no history."""
        return self._figure(lambda card: card.overall.get("msis", [np.nan] * len(card.overall)))

    @property
    def infinite_share(self) -> _Figure:
        """The share of intervals whose width is infinite."""
        return self._figure(lambda card: card.overall["infinite_share"])

    @property
    def path_coverage(self) -> _Figure:
        """The share of forecasts that miss at no step: what `joint=True` aims at."""
        return self._figure(lambda card: card.path_coverage)

    def to_frame(self, by: str | Sequence[str] | None = None, *, bins: int = 5) -> Any:
        """All figures, with one row for each level and group.

        Args:
            by: `"step"`, `"series"`, `"cutoff"`, `"date"`, any column of the frame, the dates'
                `"hour"`, `"weekday"` (Monday is 0) or `"month"`, `"width"` or `"forecast"` for
                bins of those, or a list of several.
            bins: The number of equally full bins, at most 1,000.

        Returns:
            The kind of frame that was evaluated, or pandas for arrays. After the groups come
            `level`, `n`, `coverage` with its 95% interval `coverage_low` to `coverage_high`, the
            shares `below` and `above`, `width`, `winkler`, `msis` if there is a history, `pinball`,
            `infinite_share`, `finite_width` and `finite_winkler`.

        Raises:
            InvalidInput: `by` names something else, or a part of dates that are whole numbers, or
                `bins` is out of range.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast.diagnostics import evaluate_frame
            >>> frame = pd.DataFrame({"unique_id": list("aabb"), "ds": [1, 2] * 2, "y": [1, 2, 3, 9]})
            >>> report = evaluate_frame(frame.assign(**{"m-lo-80": 0, "m-hi-80": 4}))
            >>> report.to_frame(by="step")[["step", "n", "coverage", "above"]]
               step  n  coverage  above
            0     1  2       1.0    0.0
            1     2  2       0.5    0.5
        """
        return self._native(self.table(by, bins))

    def worst(self, by: str | Sequence[str] = "series", n: int = 10) -> Any:
        """The groups with the lowest coverage.

        Args:
            by: As for `to_frame`.
            n: The number of groups for each level.

        Returns:
            Those rows of `to_frame(by)`, the lowest first within each level.

        Raises:
            InvalidInput: `by` is unknown, or `n` is not a positive whole number.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast.diagnostics import evaluate_frame
            >>> frame = pd.DataFrame({"unique_id": list("aabb"), "ds": [1, 2] * 2, "y": [1, 2, 3, 9]})
            >>> report = evaluate_frame(frame.assign(**{"m-lo-80": 0, "m-hi-80": 4}))
            >>> report.worst(n=1)[["unique_id", "coverage"]]
              unique_id  coverage
            0         b       0.5
        """
        return self._native(self._worst_table(by, check_count(n, "n")))

    def coverage_tests(self) -> Any:
        """P-values of Kupiec's and Christoffersen's tests for each series, step and level.

        At step h only origins at least h dates apart are used (every h-th, if they are one date
        apart), so that forecasts do not overlap. Where fewer than three misses are expected the
        tests do not apply, and the p-values are NaN.

        Returns:
            A frame of ids, `step`, `level`, the `n` actuals used and their `misses`, with
            `kupiec_p` for the miss rate, `independence_p` for whether a miss depends on the one
            before, and `christoffersen_p` for both.

        Examples:
            The miss rate is just right, but the misses come in a row:

            >>> import pandas as pd
            >>> from conformalforecast.diagnostics import evaluate_frame
            >>> frame = pd.DataFrame({"unique_id": "a", "cutoff": range(50), "ds": range(1, 51)})
            >>> frame = frame.assign(y=[2] * 40 + [9] * 10, **{"m-lo-80": 0, "m-hi-80": 4})
            >>> evaluate_frame(frame).coverage_tests()[["misses", "kupiec_p", "independence_p"]].round(3)
               misses  kupiec_p  independence_p
            0      10       1.0             0.0
        """
        return self._native(self._of_each(lambda card: tables.significance_table(card.intervals)))

    def plot(self, figure: Any = None) -> Any:
        """Draw the worst series' fan chart with the step, calibration and rolling plots.

        Quantiles and paths add the PIT histogram.

        Args:
            figure: An empty matplotlib figure to draw on. By default a new one.

        Returns:
            The matplotlib figure.

        Examples:
            >>> import matplotlib.pyplot as plt
            >>> import pandas as pd
            >>> from conformalforecast.diagnostics import evaluate_frame
            >>> frame = pd.DataFrame({"unique_id": "a", "ds": range(4), "y": [1, 2, 3, 9]})
            >>> report = evaluate_frame(frame.assign(**{"m-lo-80": 0, "m-hi-80": 4}))
            >>> figure = report.plot()
            >>> [ax.get_title("left") for ax in figure.axes[:3]]
            ['a: m', 'Coverage by step', 'Width by step']
            >>> plt.close(figure)
        """
        from conformalforecast.diagnostics import plots

        return plots.overview(self, figure)

    def plot_fan(self, series: Any = None, ax: Any = None) -> Any:
        """Draw the history, intervals, actuals and misses of a series, for the best model.

        Args:
            series: An id. By default the series with the worst coverage at the lowest level.
            ax: The matplotlib axes to draw on. By default those of a new figure.

        Returns:
            The matplotlib axes.

        Raises:
            InvalidInput: There are no intervals for the series.

        Examples:
            >>> import matplotlib.pyplot as plt
            >>> import pandas as pd
            >>> from conformalforecast.diagnostics import evaluate_frame
            >>> frame = pd.DataFrame({"unique_id": "a", "ds": range(4), "y": [1, 2, 3, 9]})
            >>> report = evaluate_frame(frame.assign(**{"m-lo-80": 0, "m-hi-80": 4}))
            >>> ax = report.plot_fan("a")
            >>> ax.get_legend_handles_labels()[1]
            ['actual', '80%', 'forecast', 'outside 80%']
            >>> plt.close(ax.figure)
        """
        from conformalforecast.diagnostics import plots

        if series is None:
            series = self._best.worst("series", 1).iloc[0, 0]
        return plots.fan(self._best.intervals, series, ax)

    def plot_calibration(self, ax: Any = None) -> Any:
        """Draw nominal against achieved coverage, with a 95% error bar for each level.

        Args:
            ax: The matplotlib axes to draw on. By default those of a new figure.

        Returns:
            The matplotlib axes.

        Examples:
            >>> import matplotlib.pyplot as plt
            >>> import pandas as pd
            >>> from conformalforecast.diagnostics import evaluate_frame
            >>> frame = pd.DataFrame({"unique_id": "a", "ds": range(4), "y": [1, 2, 3, 9]})
            >>> report = evaluate_frame(frame.assign(**{"m-lo-80": 0, "m-hi-80": 4}))
            >>> ax = report.plot_calibration()
            >>> ax.lines[1].get_xydata().tolist()
            [[0.8, 0.75]]
            >>> plt.close(ax.figure)
        """
        from conformalforecast.diagnostics import plots

        return plots.calibration(self.overall, ax)

    def plot_steps(self, figure_name: str = "coverage", ax: Any = None) -> Any:
        """Draw coverage or width by step, with a line for each level.

        Args:
            figure_name: `"coverage"` or `"width"`. Widths leave out infinite intervals.
            ax: The matplotlib axes to draw on. By default those of a new figure.

        Returns:
            The matplotlib axes.

        Raises:
            InvalidInput: `figure_name` is something else.

        Examples:
            >>> import matplotlib.pyplot as plt
            >>> import pandas as pd
            >>> from conformalforecast.diagnostics import evaluate_frame
            >>> frame = pd.DataFrame({"unique_id": "a", "ds": range(4), "y": [1, 2, 3, 9]})
            >>> report = evaluate_frame(frame.assign(**{"m-lo-80": 0, "m-hi-80": 4}))
            >>> ax = report.plot_steps("coverage")
            >>> ax.lines[0].get_ydata().tolist()
            [1.0, 1.0, 1.0, 0.0]
            >>> plt.close(ax.figure)
        """
        from conformalforecast.diagnostics import plots

        return plots.by_step(self.table("step"), figure_name, ax)

    def plot_rolling(self, window: int | None = None, ax: Any = None) -> Any:
        """Draw coverage over a moving window of dates, with a line for each level.

        Args:
            window: The number of dates that each point looks back over. By default a fifth of them.
            ax: The matplotlib axes to draw on. By default those of a new figure.

        Returns:
            The matplotlib axes.

        Raises:
            InvalidInput: `window` is not a positive whole number.

        Examples:
            >>> import matplotlib.pyplot as plt
            >>> import pandas as pd
            >>> from conformalforecast.diagnostics import evaluate_frame
            >>> frame = pd.DataFrame({"unique_id": "a", "ds": range(4), "y": [1, 2, 3, 9]})
            >>> report = evaluate_frame(frame.assign(**{"m-lo-80": 0, "m-hi-80": 4}))
            >>> ax = report.plot_rolling(window=2)
            >>> ax.lines[0].get_ydata().tolist()
            [nan, 1.0, 1.0, 0.5]
            >>> plt.close(ax.figure)
        """
        from conformalforecast.diagnostics import plots

        return plots.rolling(self.table("date"), window, ax)

    def to_html(self, path: str | os.PathLike[str], *, by: Sequence[str] = ()) -> None:
        """Write the findings, plots and tables as one self-contained page.

        Args:
            path: The file. One that exists is replaced.
            by: Columns whose worst groups the page lists, besides the worst series.

        Raises:
            InvalidInput: `by` names something that `to_frame` cannot group by.
            OSError: The file cannot be written.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast.diagnostics import evaluate_frame
            >>> frame = pd.DataFrame({"unique_id": "a", "ds": range(4), "y": [1, 2, 3, 9]})
            >>> report = evaluate_frame(frame.assign(**{"m-lo-80": 0, "m-hi-80": 4}))
            >>> report.to_html("report.html", by=["step"])
            >>> "Lowest coverage by step" in Path("report.html").read_text("utf-8")
            True
        """
        from conformalforecast.diagnostics.page import render

        Path(path).write_text(render(self, [by] if isinstance(by, str) else by), encoding="utf-8")

    def findings(self) -> list[str]:
        """The verdict on each level, and anything that qualifies it.

        Returns:
            Plain sentences. A verdict holds the level against the 95% interval of the coverage.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast.diagnostics import evaluate_frame
            >>> frame = pd.DataFrame({"unique_id": range(100), "ds": 1, "y": [2, 9] * 50})
            >>> evaluate_frame(frame.assign(**{"m-lo-80": 0, "m-hi-80": 4}), freq=1).findings()
            ['The 80% intervals cover too little: they held 50.0% of actuals (plausibly 40.2% to 59.8%).']
        """
        cards = self._scorecards
        if len(cards) == 1:
            return cards[self.models[0]].findings()
        own = [f"{name}: {text}" for name, card in cards.items() for text in card.findings()]
        return [*verdicts_on_rank(self.overall), *own] if self.levels else own

    def summary(self) -> str:
        """The headline figures and findings, as text. Printing the report shows the same.

        Returns:
            A title, a table with a row for each level, one with the scores of any quantiles or
            paths, and a line for each finding.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast.diagnostics import evaluate_frame
            >>> frame = pd.DataFrame({"unique_id": "a", "ds": range(4), "y": [1, 2, 3, 9]})
            >>> report = evaluate_frame(frame.assign(**{"m-lo-80": 0, "m-hi-80": 4}))
            >>> print(report.summary())  # doctest: +ELLIPSIS
            m: 4 actuals of 1 series
             level  coverage  below  above  width  winkler
                80      0.75      0   0.25      4     16.5
            The 80% intervals cannot be judged from so few independent actuals: they held 75.0% ...
        """
        figures = [
            t.to_string(index=False, float_format="{:.4g}".format) for t in self._headlines()
        ]
        return "\n".join([self._title, *figures, *self.findings()])

    __repr__ = summary

    def _repr_html_(self) -> str:
        from html import escape

        figures = "".join(
            table.to_html(index=False, float_format="{:.4g}".format) for table in self._headlines()
        )
        text = "".join(f"<p>{escape(finding)}</p>" for finding in self.findings())
        # The classes keep notebooks from typesetting dollar signs in a model's name.
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(self._title)}</b>{figures}{text}</div>'

    @property
    def _title(self) -> str:
        card = self._best if self.levels else self._scorecards[self.models[0]]
        count = np.count_nonzero(card.intervals.is_scored)
        return f"{', '.join(self.models)}: {count:,} actuals of {len(card.present):,} series"

    def table(self, by: str | Sequence[str] | None, bins: int = 5) -> Any:
        """Like `to_frame`, but always pandas.

        Args:
            by: As for `to_frame`. None gives one row for each level.
            bins: As for `to_frame`.

        Returns:
            A pandas frame with one row for each level and group.

        Raises:
            InvalidInput: `by` is unknown, or `bins` is out of range.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast.diagnostics import evaluate_frame
            >>> frame = pd.DataFrame({"unique_id": list("aabb"), "ds": [1, 2] * 2, "y": [1, 2, 3, 9]})
            >>> report = evaluate_frame(frame.assign(**{"m-lo-80": 0, "m-hi-80": 4}))
            >>> report.table("series")["coverage"].tolist()
            [1.0, 0.5]
        """
        bins = check_count(bins, "bins", most=MOST_BINS)
        if by is not None:
            return self._of_each(lambda card: card.table(by, bins))
        if len(self._cards) == 1:
            return self._of_each(lambda card: card.overall.copy())
        cards = self._cards.items()
        return ranked([Entry({"model": name}, card.intervals.kind, card) for name, card in cards])

    def _worst_table(self, by: str | Sequence[str], n: int) -> Any:
        return self._of_each(lambda card: card.worst(by, n))

    def _of_each(self, table_of: Callable[[Scorecard], Any]) -> Any:
        return by_model({name: table_of(card) for name, card in self._cards.items()})

    @property
    def _cards(self) -> dict[str, Scorecard]:
        """Of the models that have intervals."""
        if not self.levels:
            raise no_intervals(self.models[0])
        return {name: card for name, card in self._scorecards.items() if card.intervals.levels}

    @property
    def _best(self) -> Scorecard:
        """Of the model that ranks first at the lowest level."""
        return self._cards[self.overall.get("model", list(self._cards))[0]]

    def _headlines(self) -> list[Any]:
        shown = ("model", "level", "rank", "coverage", "below", "above", "width", "winkler", "msis")
        found = [self.overall.filter(shown)] if self.levels else []
        return [*found, self._headline_scores()] if self._shows_scores else found

    def _figure(self, values_of: Callable[[Scorecard], Sequence[float]]) -> _Figure:
        found = {
            name: unless_alone(
                dict(zip(card.intervals.levels, map(float, values_of(card)), strict=True))
            )
            for name, card in self._cards.items()
        }
        return unless_alone(found)
