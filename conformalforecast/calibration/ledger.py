"""The record of issued intervals, against which actuals are judged exactly once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from conformalforecast.calibration.engines.base import Engine, Issued, Outcomes
from conformalforecast.core.arrays import Array, find, grown
from conformalforecast.core.history import NEVER, History, later_of
from conformalforecast.core.records import Saved, Table
from conformalforecast.core.scorer import Scorer

# Small pages are joined, so that forecasting one series at a time leaves few pages to search.
_SMALL_PAGE = 20_000


@dataclass(frozen=True)
class Page(Table):
    """Issued intervals, and the actual that each was judged by, or NaN."""

    issued: Issued
    actual: Array
    written: Array
    """For each row, the newest date of the whole panel when it was issued."""

    def __len__(self) -> int:
        return len(self.written)

    @property
    def series(self) -> Array:
        return self.issued.forecasts.series

    @property
    def origin(self) -> Array:
        return self.issued.forecasts.origin


@dataclass(frozen=True)
class Change:
    """Some cells of a page that actuals bear on, before and after."""

    page: Page
    rows: Array
    steps: slice
    issued: Issued
    old: Array
    new: Array

    def outcomes(self, engine: Engine) -> tuple[Outcomes, Outcomes, Outcomes]:
        """The newly judged cells, and the corrected ones before and after."""
        old, new = (engine.scores(self.issued.forecasts, actual) for actual in (self.old, self.new))
        was_known, is_known = (~np.isnan(score[:, :, 0, 0]) for score in (old, new))
        missed, skipped = engine.missed(self.issued, self.new, new), self.steps.start
        corrected = was_known & (old != new).any(axis=(2, 3))

        def at(cells: Array, score: Array) -> Outcomes:
            step, rows = np.nonzero(cells.T)
            found = Outcomes.at(rows, step, engine.scorer, self.issued, score, missed)
            return replace(found, step=found.step + skipped, delay=found.delay + skipped)

        return at(is_known & ~was_known, new), at(corrected, old), at(corrected, new)

    def errors(self, scorer: Scorer) -> tuple[Array, Array, Array, Array]:
        """The series, date, value and step of each forecast error that is new or corrected."""
        forecasts = self.issued.forecasts
        old, new = (actual - forecasts.point for actual in (self.old, self.new))
        if scorer.cumulative:
            old, new = (np.diff(totals, axis=1, prepend=0) for totals in (old, new))
        rows, step = np.nonzero(~(np.isnan(new) | np.isclose(new, old, rtol=1e-9, atol=0)))
        dates = forecasts.origin[rows] + step + 1
        return forecasts.series[rows], dates, new[rows, step], step + self.steps.start


@dataclass
class Ledger(Saved):
    """Pages are never copied as a whole, so a day's cost does not depend on the days before."""

    horizon: int
    patience: int
    """Dates after a forecast's last step for which its actuals are still taken."""
    pages: list[Page] = field(default_factory=list)
    now: int = -NEVER
    observed_until: Array = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    expired: int = 0
    """Intervals that were dropped without ever getting an actual."""

    @property
    def pending(self) -> int:
        return sum(_unanswered(page) for page in self.pages)

    def record(self, issued: Issued) -> None:
        """Add intervals. One issued again replaces the first, unless that was already judged."""
        forecasts = issued.forecasts
        self.now = max(self.now, int(forecasts.origin.max()))
        blank = np.full(forecasts.point.shape, np.nan)
        page = Page(issued, blank, np.full(len(forecasts), self.now))
        kept = [self._hand_over(older, page) for older in self.pages]
        self.pages = [older for older in kept if len(older)]
        if self.pages and (len(self.pages[-1]) + len(page)) * self.horizon <= _SMALL_PAGE:
            page = Page.stack([self.pages.pop(), page])
        self.pages.append(page)

    def _hand_over(self, older: Page, newer: Page) -> Page:
        """Move what `newer` must keep out of rows that it repeats, and return the other rows."""
        first, last = newer.origin.min(), newer.origin.max()
        candidates = np.flatnonzero((older.origin >= first) & (older.origin <= last))
        if not len(candidates):
            return older
        span = last - first + 1
        keys = [page.series * span + page.origin - first for page in (newer, older)]
        order = np.argsort(keys[0], kind="stable")
        match = find(keys[0][order], keys[1][candidates])
        source, target = candidates[match >= 0], order[match[match >= 0]]
        if not len(source):
            return older
        repeated = older.take(source)
        stands = ~np.isnan(repeated.actual) | np.isnan(newer.issued.forecasts.point[target])
        newer.overwrite(target, repeated, stands)
        return older.take(np.setdiff1d(np.arange(len(older)), source))

    def expire(self, series_now: Array, now: int) -> None:
        """Drop rows that their series has left behind, or that the whole panel has."""
        self.now = max(self.now, now)
        lifetime, kept = self.horizon + self.patience, []
        for page in self.pages:
            own_now = grown(series_now, page.series.max() + 1, -NEVER)[page.series]
            over = (own_now - page.origin > lifetime) | (self.now - page.written > lifetime)
            if over.any():
                self.expired += _unanswered(page if over.all() else page.take(np.flatnonzero(over)))
                page = page.take(np.flatnonzero(~over))
            if len(page):
                kept.append(page)
        self.pages = kept

    def changes(self, scorer: Scorer, arrived: History, known: History) -> Iterator[Change]:
        """What the arrived actuals would alter. `known` has them merged with the earlier ones."""
        first, last = arrived.first, arrived.last
        observed_until = later_of(self.observed_until, last)
        for page in self.pages:
            start, stop = (dates[page.series] - page.origin for dates in (first, last))
            rows = np.flatnonzero((start <= self.horizon) & (stop >= 1))
            if not len(rows):
                continue
            steps = slice(max(start[rows].min(), 1) - 1, min(stop[rows].max(), self.horizon))
            if scorer.cumulative or scorer.joint:
                steps = slice(0, self.horizon)
            part = page.take_steps(steps)
            part = part if len(rows) == len(page) else part.take(rows)
            window = part.series, part.origin + steps.start + 1, steps.stop - steps.start
            values = arrived.window(*window)
            if scorer.cumulative:
                reached = np.logical_or.accumulate(~np.isnan(values), axis=1)
                # A history can run ahead of what has been observed, and must not settle totals.
                ahead = (observed_until[part.series] - part.origin)[:, None]
                reached &= np.arange(self.horizon) < ahead
                values = np.where(reached, known.window(*window).cumsum(axis=1), np.nan)
            applies = ~np.isnan(values) & ~np.isnan(part.issued.forecasts.point)
            old = part.actual.copy()
            # Moving the origin makes the cut table's first column its step 1.
            forecasts = replace(part.issued.forecasts, origin=part.origin + steps.start)
            issued = replace(part.issued, forecasts=forecasts)
            yield Change(page, rows, steps, issued, old, np.where(applies, values, old))

    def commit(self, changes: list[Change], arrived: History) -> None:
        for change in changes:
            change.page.actual[change.rows, change.steps] = change.new
        self.observed_until = later_of(self.observed_until, arrived.last)
        self.expire(arrived.last, int(arrived.last.max()))


def _unanswered(page: Page) -> int:
    return int(np.count_nonzero(np.isnan(page.actual) & ~np.isnan(page.issued.forecasts.point)))
