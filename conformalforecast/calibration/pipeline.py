"""A fitted method at work on coded series and dates: preparing, issuing and observing."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from conformalforecast.calibration.engines.base import Engine, Issued, Job, Outcomes
from conformalforecast.calibration.ledger import Change, Ledger
from conformalforecast.calibration.options import Options
from conformalforecast.calibration.support import Support
from conformalforecast.calibration.tally import Tally, verdicts
from conformalforecast.core.arrays import Array, grown, stable_order
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import NEVER, History, Past, date_range
from conformalforecast.core.pooling import plan_tiers, with_scales
from conformalforecast.core.profile import StepProfile
from conformalforecast.core.records import Saved
from conformalforecast.core.scorer import Scorer


@dataclass
class Pipeline(Saved):
    """The state behind a `Calibrator`."""

    engine: Engine
    scaled: bool
    profile: StepProfile | None
    support: Support
    past: Past
    learned_until: Array
    """For each series, the newest date whose actual has shaped the bounds."""
    ledger: Ledger
    tally: Tally

    @classmethod
    def fit(
        cls,
        options: Options,
        fit_engine: Callable[[Job], Engine],
        backtest: Forecasts,
        support: Support,
        past: Past,
        season_length: int | None,
        shared: Pipeline | None,
    ) -> Pipeline:
        scorer, grouped = options.scorer, options.by is not None
        tiers = plan_tiers(options.pooling, grouped=grouped, unit_free=scorer.score.unit_free)
        # Plain arrays can never bring a new series, so a pool that nobody needs now is not built.
        is_closed = season_length is None and not (options.IS_ONLINE or grouped)
        if is_closed and options.pooling == "auto" and support.counts.min() >= scorer.needed:
            tiers = tiers[:1]
        scaled = any(tier.scale is not None for tier in tiers)
        if scaled or options.IS_ONLINE:
            whole_last = options.LEARNS_FROM_PAST and season_length is not None
            revealed = History.from_actuals(backtest, whole_last=whole_last)
            past = replace(past, actuals=revealed.merged(past.actuals))
        if options.LEARNS_FROM_PAST:
            past = past.merged(None, History.of_errors(backtest))
        past = past.padded(len(support.counts))

        backtest = _measured(scorer, backtest, past if scaled else None, calibrating=True)
        profile, per_series = None, options.pooling == "series"
        if shared and shared.profile and not per_series:
            profile, backtest = shared.profile, shared.profile.apply(backtest)
        elif options.joint and not options.LEARNS_FROM_PAST:
            profile, backtest = StepProfile.fit(scorer, backtest, per_series=per_series)
        job = Job(scorer, tiers, backtest, past, season_length, shared.engine if shared else None)

        stream = Ledger(backtest.horizon, options.expiry), Tally.empty(scorer, backtest.horizon)
        pipeline = cls(fit_engine(job), scaled, profile, support, past, support.last_date, *stream)
        pipeline.remember(past, support.last_date)
        return pipeline

    @property
    def horizon(self) -> int:
        return self.ledger.horizon

    def prepare(self, forecasts: Forecasts, past: Past) -> Forecasts:
        """Forecasts as the engine takes them. Nothing after a row's origin is read from `past`."""
        return self.engine.prepare(*self._measure(forecasts, past))

    def quantiles(self, forecasts: Forecasts, past: Past, probabilities: Array) -> Array:
        return self.engine.quantiles(*self._measure(forecasts, past), probabilities)

    def _measure(self, forecasts: Forecasts, past: Past) -> tuple[Forecasts, Past]:
        past = past.padded(int(forecasts.series.max()) + 1)
        forecasts = _measured(self.engine.scorer, forecasts, past if self.scaled else None)
        return forecasts if self.profile is None else self.profile.apply(forecasts), past

    def overlaps(self, forecasts: Forecasts) -> Array:
        """Which rows have an origin before actuals that the bounds already rest on."""
        return forecasts.origin < _per_row(self.learned_until, forecasts)

    def replay(self, forecasts: Forecasts, past: Past) -> Issued:
        """What would have been issued, had the forecasts come one by one. Changes nothing."""
        if self.engine.READS_ERRORS:
            past = past.merged(None, History.of_errors(forecasts))
        prepared = self.prepare(forecasts, past)
        if self.engine.ADAPTS:
            return Issued(prepared, copy.deepcopy(self.engine).replay(prepared), {})
        return self.engine.issue(prepared)

    def record(self, issued: Issued) -> None:
        """Keep issued intervals for `observe`. Those of calibration windows were counted then."""
        forecasts, issued = issued.forecasts, self.engine.to_keep(issued)
        is_new = forecasts.origin > _per_row(self.support.last_origin, forecasts)
        first_origin = first_origins(forecasts)
        self.ledger.expire(first_origin, int(first_origin.max()))
        if is_new.any():
            self.ledger.record(issued if is_new.all() else issued.take(np.flatnonzero(is_new)))

    def remember(self, past: Past, now: Array) -> None:
        """Keep as much of the past as forecasts from each series' date `now` on can need."""
        past = past.padded(len(now))
        now = grown(now, len(past.actuals), -NEVER)
        now = np.where(now == -NEVER, self._clock(past), np.minimum(now, past.actuals.last))
        cumulative_reach = self.ledger.patience + 1 if self.engine.scorer.cumulative else 0
        self.past = past.since(now - self.horizon - max(self.engine.memory, cumulative_reach))

    def _clock(self, past: Past) -> Array:
        """For series that a call does not date: where their stored past ended before it."""
        before = self.past.actuals.padded(len(past.actuals))
        return np.where(
            before.lengths > 0,
            np.minimum(before.last, before.first + self.engine.memory),
            past.actuals.last,
        )

    def observe(self, arrived: History) -> None:
        """Judge actuals against the ledger. All that can fail comes before the first change."""
        past = self.past.merged(arrived)
        arrived = arrived.padded(len(past.actuals))
        changes = list(self.ledger.changes(self.engine.scorer, arrived, past.actuals))
        if self.engine.READS_ERRORS and changes:
            past = past.merged(None, _errors(self.engine.scorer, changes))
        if self.engine.ADAPTS and changes:
            fresh, before, after = zip(*map(self._outcomes, changes), strict=True)
            outcomes = Outcomes.stack(fresh)
            # The order of the ledger's pages must not matter.
            outcomes = outcomes.take(
                np.argsort(outcomes.step * len(arrived) + outcomes.series, kind="stable")
            )
            self.engine.learn_all(outcomes)
            self.engine.revise(Outcomes.stack(before), Outcomes.stack(after))
            learned = date_range(outcomes.series, outcomes.date, len(arrived))[1]
            self.learned_until = np.maximum(
                grown(self.learned_until, len(arrived), -NEVER), learned
            )
        for change in changes:
            self._count(change.issued, change.steps, change.old, change.new)
            change.commit()
        self.ledger.expire(arrived.last, int(arrived.last.max(initial=-NEVER)))
        self.remember(past, arrived.last)

    def update(self, forecasts: Forecasts) -> None:
        """Issue one forecast a series, and judge all its steps at once."""
        issued = self.engine.issue(self.prepare(forecasts, self.past))
        actual = issued.forecasts.actual
        assert actual is not None
        actual = np.where(issued.forecasts.is_forecast, actual, np.nan)
        score = self.engine.scores(issued.forecasts, actual)
        rows, step = np.nonzero(~np.isnan(score[:, :, 0, 0]))
        if not len(rows):
            return
        missed = self.engine.missed(issued, actual, score)
        self.engine.learn(Outcomes.at(rows, step, self.engine.scorer, issued, score, missed))
        self.tally.add(
            forecasts.series, slice(None), verdicts(self.engine.scorer, issued.bounds, actual)
        )
        first_step = forecasts.take_steps(slice(1))
        errors = History.of_errors(first_step) if self.engine.READS_ERRORS else None
        past = self.past.merged(History.from_actuals(first_step), errors)
        self.remember(past, past.actuals.last)

    def _outcomes(self, change: Change) -> tuple[Outcomes, Outcomes, Outcomes]:
        """The newly judged cells, and the corrected ones before and after."""
        scorer, issued = self.engine.scorer, change.issued
        old, new = (
            self.engine.scores(issued.forecasts, actual) for actual in (change.old, change.new)
        )
        was_known, is_known = (~np.isnan(score[:, :, 0, 0]) for score in (old, new))
        missed = self.engine.missed(issued, change.new, new)
        corrected = was_known & (old != new).any(axis=(2, 3))

        def at(cells: Array, score: Array) -> Outcomes:
            step, rows = np.nonzero(cells.T)
            outcomes = Outcomes.at(rows, step, scorer, issued, score, missed)
            skipped = change.steps.start
            return replace(outcomes, step=outcomes.step + skipped, delay=outcomes.delay + skipped)

        return at(is_known & ~was_known, new), at(corrected, old), at(corrected, new)

    def _count(self, issued: Issued, steps: slice, old: Array, new: Array) -> None:
        before, after = (
            verdicts(self.engine.scorer, issued.bounds, actual) for actual in (old, new)
        )
        self.tally.add(issued.forecasts.series, steps, after - before)


def first_origins(forecasts: Forecasts) -> Array:
    """Each series' earliest origin, or `-NEVER` for a series with no row."""
    first, _ = date_range(forecasts.series, forecasts.origin, int(forecasts.series.max()) + 1)
    return np.where(first == NEVER, -NEVER, first)


def _per_row(dates: Array, forecasts: Forecasts) -> Array:
    return grown(dates, int(forecasts.series.max()) + 1, -NEVER)[forecasts.series]


def _measured(
    scorer: Scorer, forecasts: Forecasts, past: Past | None, *, calibrating: bool = False
) -> Forecasts:
    """With totals if asked for, the score's unit, and the scales that pools need."""
    if scorer.cumulative:
        forecasts = forecasts.totals()
    forecasts = replace(forecasts, unit=scorer.score.unit(forecasts))
    return (
        forecasts if past is None else with_scales(forecasts, past.actuals, calibrating=calibrating)
    )


def _errors(scorer: Scorer, changes: list[Change]) -> History:
    """For each date that the changes reach, the error of its newest forecast."""
    cells = []
    for change in changes:
        forecasts = change.issued.forecasts
        before, errors = (actual - forecasts.point for actual in (change.old, change.new))
        if scorer.cumulative:
            before, errors = (np.diff(totals, axis=1, prepend=0) for totals in (before, errors))
        rows, step = np.nonzero(~(np.isnan(errors) | np.isclose(errors, before, rtol=1e-9, atol=0)))
        lead = step + change.steps.start
        cells.append(
            (forecasts.series[rows], forecasts.origin[rows] + step + 1, errors[rows, step], lead)
        )
    series, dates, errors, lead = map(np.concatenate, zip(*cells, strict=True))
    newest_last = stable_order(-lead)
    return History.scatter(series[newest_last], dates[newest_last], errors[newest_last])
