"""The points in a panel's series that forecasts are made from, and what comes back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from conformalforecast.core.arrays import Array, ranges
from conformalforecast.core.forecasts import check_size
from conformalforecast.core.records import Table
from conformalforecast.frames.columns import Frame
from conformalforecast.frames.panel import Panel, take_rows

Item = TypeVar("Item")


@dataclass(frozen=True)
class Origins:
    """Origin i may see the first `length[i]` rows of `series[i]`. Sorted by series, then length."""

    panel: Panel
    horizon: int
    series: Array
    length: Array
    window: Array
    """The backtest window of each origin, from 0 for the oldest."""
    given_future: Frame | None = None

    @classmethod
    def at_end(cls, panel: Panel, horizon: int, future: Frame) -> Origins:
        series = np.arange(len(panel))
        return cls(panel, horizon, series, panel.history.lengths, np.zeros_like(series), future)

    @classmethod
    def of_backtest(
        cls, panel: Panel, horizon: int, n_windows: int, step_size: int, *, partial: bool
    ) -> Origins:
        """The last windows of each series, as many as it has.

        `partial` adds the newer origins, whose horizons reach past the end of the data.
        """
        lengths = panel.history.lengths
        whole = min(n_windows, int(lengths.max()))
        newer = (horizon - 1) // step_size if partial else 0
        # Windows are numbered back from the newest whole one, so they line up across series.
        first = np.maximum(whole - 1 - (lengths - horizon - 1) // step_size, 0)
        counts = np.maximum(whole + newer - first, 0)
        check_size(int(counts.sum()) * horizon, "The backtest")
        series, window = np.repeat(np.arange(len(panel)), counts), ranges(first, counts)
        length = lengths[series] - horizon - (whole - 1 - window) * step_size
        return cls(panel, horizon, series, length, window + n_windows - whole)

    def __len__(self) -> int:
        return len(self.series)

    @property
    def dates(self) -> Array:
        """The date of the last row that each origin sees."""
        return self.panel.history.first[self.series] + self.length - 1

    def take(self, chosen: Array) -> Origins:
        future = self.given_future
        if future is not None:
            future = take_rows(
                future, ranges(chosen * self.horizon, np.full(len(chosen), self.horizon))
            )
        picked = {name: getattr(self, name)[chosen] for name in ("series", "length", "window")}
        return replace(self, given_future=future, **picked)

    def future(self, columns: Sequence[str]) -> Frame:
        """Id, time and these covariates for each origin's steps, one origin after another."""
        if self.given_future is not None:
            return self.given_future.select(self.panel.names.id, self.panel.names.time, *columns)
        position = ranges(self.length, np.full(len(self), self.horizon))
        return self.panel.rows_at(np.repeat(self.series, self.horizon), position, columns)

    def past_rows(self, limit: int | None = None) -> tuple[Array, Array]:
        """The panel rows that each origin sees, up to its last `limit`, and how many they are."""
        counts = self.length if limit is None else np.minimum(self.length, limit)
        return ranges(
            self.panel.history.offsets[self.series] + self.length - counts, counts
        ), counts


@dataclass(frozen=True)
class Prediction(Table):
    """A forecaster's output. NaN marks an origin that it could not forecast from."""

    points: Array
    """(origin, step, member). A single model is an ensemble of one."""
    quantiles: Array
    """(origin, step, quantile), averaged over members."""

    @classmethod
    def blank(cls, origins: int, horizon: int, members: int, quantiles: int) -> Prediction:
        return cls(*(np.full((origins, horizon, last), np.nan) for last in (members, quantiles)))

    def put(self, rows: Array | slice, part: Prediction) -> None:
        self.points[rows], self.quantiles[rows] = part.points, part.quantiles

    @property
    def point(self) -> Array:
        return self.points.mean(axis=-1)

    @property
    def spread(self) -> Array | None:
        return self.points.std(axis=-1) if self.points.shape[-1] > 1 else None


def progress(items: Iterable[Item], total: int) -> Iterable[Item]:
    """A bar that appears after two seconds, and only in a terminal or a notebook."""
    from tqdm.auto import tqdm

    bar: Any = tqdm(items, "Forecasting", total, leave=False, delay=2, disable=None)
    return bar
