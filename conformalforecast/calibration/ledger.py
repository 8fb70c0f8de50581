"""The record of issued intervals, against which actuals are judged exactly once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from conformalforecast.calibration.batches import Batch, append, repeated_rows
from conformalforecast.calibration.journal import Journal
from conformalforecast.core.arrays import (
    Array,
    grown,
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


class Taught(NamedTuple):
    """What a change holds for the engine."""

    is_fresh: Array
    fresh: Outcomes
    wrong_lessons: Array
    """The lesson of each corrected outcome that the journal can teach again."""
    before: Outcomes
    after: Outcomes
    """The other corrected outcomes, as they were and as they are."""


@dataclass(frozen=True)
class Change:
    """Some cells of a batch that actuals bear on, with their actuals before and after."""

    batch: Batch
    rows: Array
    steps: slice
    issued: Issued
    old: Array
    new: Array

    def outcomes(self, engine: Engine, oldest_lesson: int) -> Taught:
        """What the engine is to learn from it."""
        assert self.batch.lesson is not None
        scorer, lesson = engine.scorer, self.batch.lesson[self.rows, self.steps]
        old, new = (engine._scores(self.issued.forecasts, y) for y in (self.old, self.new))
        was_known, is_known = (~np.isnan(score[:, :, 0, 0]) for score in (old, new))
        missed, skipped = engine._missed(self.issued, self.new, new), self.steps.start
        is_fresh = is_known & ~was_known
        is_corrected = was_known & scorer.worst_of_path(self.old != self.new)
        is_settled = lesson < oldest_lesson

        def at(cells: Array, score: Array) -> Outcomes:
            step, rows = np.nonzero(cells.T)
            found = Outcomes._at(rows, step, scorer, self.issued, score, missed)
            return replace(found, step=found.step + skipped, delay=found.delay + skipped)

        before, after = (at(is_corrected & is_settled, score) for score in (old, new))
        return Taught(
            is_fresh, at(is_fresh, new), lesson[is_corrected & ~is_settled], before, after
        )

    def write(self, actual: Array) -> None:
        self.batch.actual[self.rows, self.steps] = actual

    def mark(self, cells: Array, lesson: int) -> None:
        assert self.batch.lesson is not None
        before = self.batch.lesson[self.rows, self.steps]
        self.batch.lesson[self.rows, self.steps] = np.where(cells, lesson, before)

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
    journal: Journal = field(default_factory=Journal)

    @classmethod
    def empty(cls, scorer: Scorer, horizon: int, expiry: int, learned_until: Array) -> Ledger:
        tally = np.zeros((0, len(scorer.delays(horizon)), 1 + len(scorer.alphas)), np.int32)
        return cls(scorer, horizon, expiry, tally, learned_until)

    def record(self, issued: Issued, now: int, *, to_teach: bool) -> None:
        """Add intervals. One issued again replaces the first, unless that was already judged."""
        forecasts = issued.forecasts
        self.now = max(self.now, now)
        no_actuals = np.full(forecasts.point.shape, np.nan)
        lesson = np.zeros((len(forecasts), self.tally.shape[1]), np.int32) if to_teach else None
        batch = Batch(issued, no_actuals, np.maximum(forecasts.origin, self.now), lesson)
        kept = [older.hand_over(batch) for older in self.batches]
        self.batches = [older for older in kept if len(older.written)]
        append(self.batches, batch)

    def newest_date(self) -> int:
        """Of any actual, or any interval that is held."""
        newest = int(later_of(self.learned_until, self.observed_until).max())
        for forecasts in (batch.issued.forecasts for batch in reversed(self.batches)):
            if forecasts.origin.max() + self.horizon > newest:
                dates = forecasts.origin[:, None] + np.arange(1, self.horizon + 1)
                newest = int(dates.max(initial=newest, where=forecasts.is_forecast))
        return newest

    def look_up(self, forecasts: Forecasts) -> tuple[Array, Array]:
        """What was issued for these rows, or NaN: the points, and the highest level's bounds."""
        point = np.full(forecasts.point.shape, np.nan)
        bounds = np.full((*point.shape, 2), np.nan)
        for issued in (batch.issued for batch in self.batches):
            source, target = repeated_rows(issued.forecasts, forecasts)
            point[target], bounds[target] = (
                issued.forecasts.point[source],
                issued.bounds[source, :, -1],
            )
        return point, bounds

    def expire(self, series_now: Array) -> None:
        """Drop rows that their series has left behind, or that the whole panel has."""
        self.now = max(self.now, int(series_now.max()))
        lifetime, kept = self.horizon + self.expiry, []
        for batch in self.batches:
            series, origin = batch.issued.forecasts.series, batch.issued.forecasts.origin
            own_now = take_or(series_now, series, -NEVER)
            over = (own_now - origin > lifetime) | (self.now - batch.written > lifetime)
            if over.any():
                dropped = batch if over.all() else batch.take(np.flatnonzero(over))
                self.expired += dropped.pending
                self.journal.retire(dropped)
            if not over.all():
                kept.append(batch.take(np.flatnonzero(~over)) if over.any() else batch)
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

    def teach(self, engine: Engine, changes: Sequence[Change], series: int, now: int) -> None:
        """Leave the engine as if corrected actuals had been right at once, and teach it the new."""
        journal = self.journal
        taught = [change.outcomes(engine, journal.oldest_lesson) for change in changes]
        fresh = stack_tables([part.fresh for part in taught])
        wrong_lessons = np.concatenate([part.wrong_lessons for part in taught])

        def teach_again(actuals: list[Array]) -> None:
            if len(wrong_lessons):
                for change, actual in zip(changes, actuals, strict=True):
                    change.write(actual)
                journal.teach_again(engine, self.batches, int(wrong_lessons.min()))

        try:
            teach_again([change.new for change in changes])
            if len(fresh.date):
                lesson = journal.teach(engine, fresh, now)
                for change, part in zip(changes, taught, strict=True):
                    change.mark(part.is_fresh, lesson)
        except Exception:
            # A user's rule may raise, and then nothing may have changed.
            teach_again([change.old for change in changes])
            raise
        before, after = ([part.before for part in taught], [part.after for part in taught])
        engine._revise(stack_tables(before), stack_tables(after))
        _, learned = date_range(fresh.series, fresh.date, series)
        self.learned_until = later_of(self.learned_until, learned)

    def commit(self, changes: Sequence[Change], last_dates: Array) -> None:
        for change in changes:
            bounds, scorer = change.issued.bounds, self.scorer
            counts = verdicts(scorer, bounds, change.new) - verdicts(scorer, bounds, change.old)
            self.count(change.issued.forecasts.series, change.steps, counts)
            change.write(change.new)
        self.observed_until = later_of(self.observed_until, last_dates)
        self.expire(last_dates)
        self.journal.forget(self.expiry, self.batches)

    def count(self, series: Array, steps: slice, counts: Array) -> None:
        """Add to the tally."""
        self.tally = grown(self.tally, series.max() + 1)
        if (series[1:] > series[:-1]).all():
            self.tally[series, steps] += counts
        else:
            np.add.at(self.tally[:, steps], series, counts)
