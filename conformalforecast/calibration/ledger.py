"""The record of issued intervals, against which actuals are judged exactly once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from conformalforecast.core.arrays import (
    Array,
    Table,
    find,
    grown,
    map_arrays,
    stable_order,
    stack_tables,
    take_or,
    take_steps,
)
from conformalforecast.core.distribution import Issued
from conformalforecast.core.engine import Engine, Outcomes
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import NEVER, History, date_range, later_of
from conformalforecast.core.scores import Scorer

# Batches of fewer cells are joined, so that forecasting one series at a time leaves few to search.
_SMALL_BATCH = 20_000


@dataclass(frozen=True)
class Batch(Table):
    """Intervals that were issued together, and the actual that each was judged by, or NaN."""

    issued: Issued
    actual: Array
    written: Array
    """For each row, the newest date of the whole panel when it was issued."""

    @property
    def pending(self) -> int:
        return int(np.count_nonzero(np.isnan(self.actual) & ~np.isnan(self.issued.forecasts.point)))


@dataclass(frozen=True)
class Change:
    """Some cells of a batch that actuals bear on, with their actuals before and after."""

    batch: Batch
    rows: Array
    steps: slice
    issued: Issued
    old: Array
    new: Array

    def outcomes(self, engine: Engine) -> tuple[Outcomes, Outcomes, Outcomes]:
        """The newly judged cells, and the corrected ones before and after."""
        old, new = (engine._scores(self.issued.forecasts, y) for y in (self.old, self.new))
        was_known, is_known = (~np.isnan(score[:, :, 0, 0]) for score in (old, new))
        missed, skipped = engine._missed(self.issued, self.new, new), self.steps.start
        corrected = was_known & (old != new).any(axis=(2, 3))

        def at(cells: Array, score: Array) -> Outcomes:
            step, rows = np.nonzero(cells.T)
            found = Outcomes._at(rows, step, engine.scorer, self.issued, score, missed)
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


def newest_errors(scorer: Scorer, changes: Sequence[Change]) -> History:
    """For each date that the changes reach, the error of its newest forecast."""
    by_batch = [change.errors(scorer) for change in changes]
    series, dates, errors, steps = map(np.concatenate, zip(*by_batch, strict=True))
    newest_last = stable_order(-steps)
    return History.scatter(series[newest_last], dates[newest_last], errors[newest_last])


def verdicts(scorer: Scorer, bounds: Array, actual: Array) -> Array:
    """(row, step, 1 + level) zeros and ones: whether there is an actual, then each level's miss."""
    judged = ~scorer.worst_of_path(np.isnan(actual))
    missed = scorer.outside(bounds, actual).any(axis=-1) & judged[..., None]
    return np.concatenate([judged[..., None], missed], axis=-1).astype(np.int32)


@dataclass
class Ledger:
    """Batches are never copied as a whole, so a day's cost does not depend on the days before."""

    scorer: Scorer
    horizon: int
    expiry: int
    """Dates after a forecast's last step for which its actuals are still taken."""
    tally: Array
    """(series, step, 1 + level) sums of the `verdicts` since calibration."""
    learned_until: Array
    """For each series, the newest date whose actual has shaped the bounds."""
    observed_until: Array = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    batches: list[Batch] = field(default_factory=list)
    now: int = -NEVER
    expired: int = 0
    """Intervals that were dropped without ever getting an actual."""

    @classmethod
    def empty(cls, scorer: Scorer, horizon: int, expiry: int, learned_until: Array) -> Ledger:
        tally = np.zeros((0, len(scorer.delays(horizon)), 1 + len(scorer.alphas)), np.int32)
        return cls(scorer, horizon, expiry, tally, learned_until)

    def record(self, issued: Issued) -> None:
        """Add intervals. One issued again replaces the first, unless that was already judged."""
        forecasts = issued.forecasts
        self.now = max(self.now, int(forecasts.origin.max()))
        no_actuals = np.full(forecasts.point.shape, np.nan)
        batch = Batch(issued, no_actuals, np.full(len(forecasts), self.now))
        kept = [_hand_over(older, batch) for older in self.batches]
        self.batches = [older for older in kept if len(older.written)]
        if self.batches and self.batches[-1].actual.size + batch.actual.size <= _SMALL_BATCH:
            batch = stack_tables([self.batches.pop(), batch])
        self.batches.append(batch)

    def widest_bounds(self, forecasts: Forecasts) -> Array:
        """(row, step, 2): what was issued for these rows at the highest level, or NaN."""
        bounds = np.full((*forecasts.point.shape, 2), np.nan)
        for batch in self.batches:
            source, target = _repeated_rows(batch.issued.forecasts, forecasts)
            bounds[target] = batch.issued.bounds[source, :, -1]
        return bounds

    def expire(self, series_now: Array) -> None:
        """Drop rows that their series has left behind, or that the whole panel has."""
        self.now = max(self.now, int(series_now.max()))
        lifetime, kept = self.horizon + self.expiry, []
        for batch in self.batches:
            series, origin = batch.issued.forecasts.series, batch.issued.forecasts.origin
            own_now = take_or(series_now, series, -NEVER)
            over = (own_now - origin > lifetime) | (self.now - batch.written > lifetime)
            if over.all():
                self.expired += batch.pending
            elif over.any():
                self.expired += batch.take(np.flatnonzero(over)).pending
                kept.append(batch.take(np.flatnonzero(~over)))
            else:
                kept.append(batch)
        self.batches = kept

    def changes(self, arrived: History, known: History) -> Iterator[Change]:
        """What the arrived actuals would alter. `known` has them merged with the earlier ones."""
        observed_until = later_of(self.observed_until, arrived.last)
        for batch in self.batches:
            series, origin = batch.issued.forecasts.series, batch.issued.forecasts.origin
            first_step, last_step = arrived.first[series] - origin, arrived.last[series] - origin
            rows = np.flatnonzero((first_step <= self.horizon) & (last_step >= 1))
            if not len(rows):
                continue
            start, stop = max(first_step[rows].min(), 1) - 1, last_step[rows].max()
            if self.scorer.cumulative or self.scorer.joint:
                start, stop = 0, self.horizon
            steps = slice(start, min(stop, self.horizon))
            part = take_steps(batch, steps)
            part = part if len(rows) == len(series) else part.take(rows)

            # Moving the origin makes the cut table's first column its step 1.
            forecasts = replace(part.issued.forecasts, origin=part.issued.forecasts.origin + start)
            window = forecasts.series, forecasts.origin + 1, steps.stop - start
            values = arrived.window(*window)
            if self.scorer.cumulative:
                reached = np.logical_or.accumulate(~np.isnan(values), axis=1)
                # A history can run ahead of what has been observed, and must not settle totals.
                observed_steps = observed_until[forecasts.series] - forecasts.origin
                reached &= np.arange(self.horizon) < observed_steps[:, None]
                values = np.where(reached, known.window(*window).cumsum(axis=1), np.nan)
            old = part.actual.copy()
            new = np.where(np.isnan(values) | np.isnan(forecasts.point), old, values)
            yield Change(batch, rows, steps, replace(part.issued, forecasts=forecasts), old, new)

    def teach(self, engine: Engine, changes: Sequence[Change], series: int) -> None:
        """Give the engine the outcomes that are new, and the corrections of earlier ones."""
        by_batch = [change.outcomes(engine) for change in changes]
        fresh, before, after = map(stack_tables, zip(*by_batch, strict=True))
        # The order of the batches must not matter.
        engine._learn_all(fresh.take(stable_order(fresh.step * series + fresh.series)))
        engine._revise(before, after)
        _, learned = date_range(fresh.series, fresh.date, series)
        self.learned_until = later_of(self.learned_until, learned)

    def commit(self, changes: Sequence[Change], arrived: History) -> None:
        for change in changes:
            bounds, scorer = change.issued.bounds, self.scorer
            counts = verdicts(scorer, bounds, change.new) - verdicts(scorer, bounds, change.old)
            self.count(change.issued.forecasts.series, change.steps, counts)
            change.batch.actual[change.rows, change.steps] = change.new
        self.observed_until = later_of(self.observed_until, arrived.last)
        self.expire(arrived.last)

    def count(self, series: Array, steps: slice, counts: Array) -> None:
        """Add to the tally."""
        self.tally = grown(self.tally, series.max() + 1)
        if (series[1:] > series[:-1]).all():
            self.tally[series, steps] += counts
        else:
            np.add.at(self.tally[:, steps], series, counts)


def _repeated_rows(old: Forecasts, new: Forecasts) -> tuple[Array, Array]:
    """The rows of each that have the same series and origin."""
    first, last = new.origin.min(), new.origin.max()
    candidates = np.flatnonzero((old.origin >= first) & (old.origin <= last))
    if not len(candidates):
        return candidates, candidates
    old_keys, new_keys = (f.series * (last - first + 1) + f.origin - first for f in (old, new))
    order = np.argsort(new_keys, kind="stable")
    match = find(new_keys[order], old_keys[candidates])
    return candidates[match >= 0], order[match[match >= 0]]


def _hand_over(older: Batch, newer: Batch) -> Batch:
    """Move what `newer` must keep out of the rows that it repeats, and return the other rows."""
    old, new = older.issued.forecasts, newer.issued.forecasts
    source, target = _repeated_rows(old, new)
    if not len(source):
        return older
    stands = ~np.isnan(older.actual[source]) | np.isnan(new.point[target])

    def carry(mine: Array, theirs: Array) -> Array:
        cells = stands if mine.ndim > 1 and mine.shape[1] > 1 else stands.any(axis=1)
        cells = cells.reshape(*cells.shape, *[1] * (mine.ndim - cells.ndim))
        mine[target] = np.where(cells, theirs[source], mine[target])
        return mine

    map_arrays(carry, newer, older)
    return older.take(np.setdiff1d(np.arange(len(old)), source))
