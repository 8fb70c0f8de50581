"""The part of a report that is about quantiles and sample paths."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from conformalforecast.core.checks import check_count
from conformalforecast.diagnostics.distribution_card import DistributionCard
from conformalforecast.diagnostics.grouping import MOST_BINS
from conformalforecast.diagnostics.scorecard import Scorecard
from conformalforecast.frames.columns import by_model, from_pandas


class DistributionReport:
    """The members of `Report` that need no interval."""

    _scorecards: dict[str, Scorecard]

    @property
    def crps(self) -> float | dict[str, float]:
        """The mean continuous ranked probability score, in the actuals' units. Lower is better."""
        return self._overall_score("crps")

    @property
    def scaled_crps(self) -> float | dict[str, float]:
        """The mean over series of CRPS / mean absolute actual. All-zero series are left out."""
        return self._overall_score("scaled_crps")

    def scores(self, by: str | Sequence[str] | None = None, *, bins: int = 5) -> Any:
        """Pinball loss and CRPS, with one row for each group. Lower is better.

        The bounds of intervals count as quantiles. From quantiles, the CRPS is twice the mean of
        their pinball losses, each weighted by the gaps to its neighbours. From paths it is exact,
        and the pinball losses are those of their deciles.

        Args:
            by: As for `to_frame`.
            bins: As for `to_frame`.

        Returns:
            The kind of frame that was evaluated, or pandas for arrays. After the groups come `n`,
            `crps`, `scaled_crps` (a mean over series), `pooled_scaled_crps` (total CRPS over total
            absolute actuals), `mean_pinball`, and a column such as `pinball-q-10` for each quantile.

        Raises:
            InvalidInput: `by` is unknown, `bins` is out of range, or no row has every quantile.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast.diagnostics import evaluate_frame
            >>> frame = pd.DataFrame({"unique_id": "a", "ds": [1, 2], "y": [2, 6]})
            >>> report = evaluate_frame(frame.assign(**{"m-q-50": 2, "m-q-75": 4}))
            >>> report.scores()[["crps", "scaled_crps", "pinball-q-50", "pinball-q-75"]]
               crps  scaled_crps  pinball-q-50  pinball-q-75
            0   2.0          0.5           1.0           1.0
        """
        bins = check_count(bins, "bins", most=MOST_BINS)
        return self._native(self._of_each_distribution(lambda card: card.table(by, bins)))

    def pit(self, bins: int | None = None) -> Any:
        """The histogram of the probability integral transform: where actuals fall in their forecasts.

        It is flat for true forecasts, a U for those too narrow, and a hump for those too wide. An
        actual that ties with paths or quantiles, as counts do, is spread over their probabilities.

        Args:
            bins: The number of equal bins, at most 1,000. By default 10 for paths, and for quantiles
                the gaps between their probabilities.

        Returns:
            A frame with each bin's `low` and `high` probability, its `share` of the actuals, and
            `density`, that share over its width, which should be 1.

        Raises:
            InvalidInput: `bins` is out of range, or no row has every quantile.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast.diagnostics import evaluate_frame
            >>> frame = pd.DataFrame({"unique_id": "a", "ds": range(4), "y": [1, 3, 5, 9]})
            >>> evaluate_frame(frame.assign(**{"m-q-50": 2, "m-q-75": 4})).pit()
                low  high  share  density
            0  0.00  0.50   0.25      0.5
            1  0.50  0.75   0.25      1.0
            2  0.75  1.00   0.50      2.0
        """
        return self._native(self._pit_table(bins))

    def plot_pit(self, bins: int | None = None, ax: Any = None) -> Any:
        """Draw the histogram of `pit`, with an outline for each model.

        Args:
            bins: As for `pit`.
            ax: The matplotlib axes to draw on. By default those of a new figure.

        Returns:
            The matplotlib axes.

        Raises:
            InvalidInput: `bins` is out of range, or no row has every quantile.

        Examples:
            >>> import matplotlib.pyplot as plt
            >>> import pandas as pd
            >>> from conformalforecast.diagnostics import evaluate_frame
            >>> frame = pd.DataFrame({"unique_id": "a", "ds": range(4), "y": [1, 3, 5, 9]})
            >>> ax = evaluate_frame(frame.assign(**{"m-q-50": 2, "m-q-75": 4})).plot_pit()
            >>> ax.patches[0].get_data().values.tolist()
            [0.5, 1.0, 2.0]
            >>> plt.close(ax.figure)
        """
        from conformalforecast.diagnostics import plots

        return plots.pit(self._pit_table(bins), ax)

    @property
    def _shows_scores(self) -> bool:
        """Whether summaries and pages have these scores: not for the bounds of intervals alone."""
        models = [card.intervals for card in self._scorecards.values()]
        return any(m.quantiles for m in models) and all(m.has_every_quantile.any() for m in models)

    def _headline_scores(self) -> Any:
        shown = ["n", "crps", "scaled_crps", "mean_pinball"]
        return self._of_each_distribution(lambda card: card.overall[shown])

    def _pit_table(self, bins: int | None) -> Any:
        bins = None if bins is None else check_count(bins, "bins", most=MOST_BINS)
        return self._of_each_distribution(lambda card: card.pit(bins))

    def _overall_score(self, name: str) -> float | dict[str, float]:
        cards = self._scorecards.items()
        return unless_alone({m: float(card.distribution.overall[name][0]) for m, card in cards})

    def _of_each_distribution(self, table_of: Callable[[DistributionCard], Any]) -> Any:
        cards = self._scorecards.items()
        return by_model({model: table_of(card.distribution) for model, card in cards})

    def _native(self, table: Any) -> Any:
        rows = next(iter(self._scorecards.values())).intervals.rows
        return from_pandas(table, rows.frame.implementation.value if rows else "pandas")


def unless_alone(values: dict[Any, Any]) -> Any:
    return values if len(values) > 1 else next(iter(values.values()))
