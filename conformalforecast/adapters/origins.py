"""The points in a panel's series that forecasts are made from, and what comes back."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from conformalforecast.core.arrays import Array, Table, ranges
from conformalforecast.core.checks import check_size
from conformalforecast.frames.columns import Frame, with_arrays
from conformalforecast.frames.panel import Panel, take_rows
from conformalforecast.frames.time import time_column

_Item = TypeVar("_Item")


class Windows(NamedTuple):
    """The windows of a backtest."""

    number: int
    step_size: int
    least_share: float = 0
    least_rows: int = 0

    def warm_up(self, lengths: Array) -> Array:
        """The rows that series of these lengths must have had by an origin."""
        return np.maximum(self.least_share * lengths, self.least_rows)


@dataclass(frozen=True)
class Origins:
    """Origin i may see the first `length[i]` rows of `series[i]`. Sorted by series, then length."""

    panel: Panel
    horizon: int
    series: Array
    dates: Array
    """The date of the last row that each origin sees."""
    length: Array
    window: Array
    """The backtest window of each origin, from 0 for the oldest."""
    given_future: Frame | None = None

    @classmethod
    def of_all(
        cls, panel: Panel, horizon: int, until: Array | None = None, future: Frame | None = None
    ) -> Origins:
        """One origin for each series: its last row, or the last `until` a date."""
        series, history = np.arange(len(panel)), panel.history
        length = panel.rows_until(series, history.last if until is None else until)
        last_dates = panel.dates[panel.by_row.offsets[:-1] + length - 1]
        dates = np.where(length > 0, last_dates, history.first - 1)
        return cls(panel, horizon, series, dates, length, np.zeros_like(series), future)

    @classmethod
    def of_backtest(cls, panel: Panel, horizon: int, windows: Windows, *, partial: bool) -> Origins:
        """The last windows of each series, as far as it has rows on their dates.

        `partial` adds the newer origins, whose horizons reach past the end of the data.
        """
        history, (n_windows, step_size, *_) = panel.history, windows
        whole = min(n_windows, int(history.lengths.max()))
        newer = (horizon - 1) // step_size if partial else 0
        # Windows are numbered back from the newest whole one, so they line up across series.
        first = np.maximum(whole - 1 - (history.lengths - horizon - 1) // step_size, 0)
        counts = np.maximum(whole + newer - first, 0)
        check_size(int(counts.sum()) * horizon, "The backtest")
        series, window = np.repeat(np.arange(len(panel)), counts), ranges(first, counts)
        dates = history.last[series] - horizon - (whole - 1 - window) * step_size
        length = panel.rows_until(series, dates)
        origins = cls(panel, horizon, series, dates, length, window + n_windows - whole)
        is_warm = length >= windows.warm_up(panel.by_row.lengths)[series]
        return origins.take(
            np.flatnonzero(panel.has_row[history.positions(series, dates)] & is_warm)
        )

    def __len__(self) -> int:
        return len(self.series)

    @property
    def times(self) -> Any:
        """The same as `dates`, as a pandas Index of the user's times."""
        return self.panel.times(self.series, self.dates)

    @property
    def last_rows(self) -> Array:
        """The position in the panel's frame of the last row that each origin sees."""
        return self.panel.by_row.offsets[self.series] + self.length - 1

    @property
    def stacked(self) -> bool:
        """Whether a series has several origins, so that each must pose as a series of its own."""
        return bool((np.diff(self.series) == 0).any())

    def take(self, chosen: Array) -> Origins:
        future = self.given_future
        if future is not None:
            future = take_rows(
                future, ranges(chosen * self.horizon, np.full(len(chosen), self.horizon))
            )
        picked = {
            name: getattr(self, name)[chosen] for name in ("series", "dates", "length", "window")
        }
        return replace(self, given_future=future, **picked)

    def future(self, columns: Sequence[str]) -> Frame:
        """Id, time and these covariates for each origin's steps, one origin after another."""
        if self.given_future is not None:
            return self.given_future.select(self.panel.names.id, self.panel.names.time, *columns)
        dates = ranges(self.dates + 1, np.full(len(self), self.horizon))
        return self.panel.rows_on(np.repeat(self.series, self.horizon), dates, columns)

    def rows_within(self, limit: int | None) -> Array:
        return self.length if limit is None else np.minimum(self.length, limit)

    def past(self, columns: Sequence[str], limit: int | None = None) -> Frame:
        """The rows that each origin sees, up to its last `limit`. Stacked origins are numbered."""
        counts = self.rows_within(limit)
        rows = ranges(self.last_rows + 1 - counts, counts)
        # Gathering text ids only to replace them would take longer than all the rest.
        taken = [name for name in columns if name != self.panel.names.id or not self.stacked]
        frame = take_rows(self.panel.frame.select(taken), rows)
        return self._numbered(frame, counts).select(columns)

    def ahead(self, columns: Sequence[str]) -> Frame:
        """Like `future`, with the ids of `past` and the times of a library, which knows no closures."""
        frame, panel = self.future(columns), self.panel
        if panel.grid.closures:
            steps = np.tile(np.arange(1, self.horizon + 1), len(self))
            times = panel.grid.moved(self.times.repeat(self.horizon), steps)
            frame = frame.with_columns(time_column(times, frame[panel.names.time]))
        return self._numbered(frame, self.horizon)

    def _numbered(self, frame: Frame, counts: Array | int) -> Frame:
        if not self.stacked:
            return frame
        return with_arrays(frame, {self.panel.names.id: np.repeat(np.arange(len(self)), counts)})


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
    def is_served(self) -> Array:
        """Which origins have any forecast."""
        return np.asarray(~np.isnan(self.points).all(axis=(1, 2)))

    @property
    def point(self) -> Array:
        return self.points.mean(axis=-1)

    @property
    def spread(self) -> Array | None:
        return self.points.std(axis=-1) if self.points.shape[-1] > 1 else None


def central_quantiles(quantiles: Sequence[float]) -> list[float]:
    """The median, or else the quantiles nearest to it, whose mean stands in for a point forecast."""
    below = sorted(q for q in quantiles if q <= 0.5)[-1:]
    above = sorted(q for q in quantiles if q >= 0.5)[:1]
    return sorted({*below, *above})


def progress(items: Iterable[_Item], total: int | None) -> Iterable[_Item]:
    """A bar that appears after two seconds, and only in a terminal or a notebook."""
    from tqdm import tqdm

    # The text bar, since tqdm's notebook bar warns where widgets are not installed.
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    bar: Any = tqdm(items, "Forecasting", total, leave=False, delay=2, disable=not is_watched)
    return bar
