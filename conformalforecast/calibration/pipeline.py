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
from conformalforecast.core.history import NEVER, History, Past, date_range, later_of
from conformalforecast.core.pooling import SCALE_SPAN, plan_tiers, scale_lag, with_scales
from conformalforecast.core.profile import StepProfile
from conformalforecast.core.records import Saved
from conformalforecast.core.scorer import Scorer


@dataclass
class Pipeline(Saved):
    """The state behind a `Calibrator`."""

    engine: Engine
    lag: int
    """Of the pooling scale, or 0 if no pool needs a scale."""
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
        # Only a history of its own reaches back a season from the backtest's first origins.
        lag = scale_lag(season_length if len(past.actuals) else None, backtest.horizon)
        lag = shared.lag if shared else lag
        unit_free = scorer.score.unit_free
        tiers = plan_tiers(options.pooling, grouped=grouped, unit_free=unit_free, lag=lag)
        # Plain arrays can never bring a new series, so a pool that nobody needs now is not built.
        is_closed = season_length is None and not (options.IS_ONLINE or grouped)
        if is_closed and options.pooling == "auto" and support.counts.min() >= scorer.needed:
            tiers = tiers[:1]
        lag *= any(tier.scale is not None for tier in tiers)
        if lag or options.IS_ONLINE:
            whole_last = options.LEARNS_FROM_PAST and season_length is not None
            revealed = History.from_actuals(backtest, whole_last=whole_last)
            past = replace(past, actuals=revealed.merged(past.actuals))
        if options.LEARNS_FROM_PAST:
            past = past.merged(None, History.of_errors(backtest))
        past = past.padded(len(support.counts))

        backtest = _measured(scorer, backtest, past, lag, calibrating=True)
        profile, per_series = None, options.pooling == "series"
        if shared and shared.profile and not per_series:
            profile, backtest = shared.profile, shared.profile.apply(backtest)
        elif options.joint and not options.LEARNS_FROM_PAST:
            profile, backtest = StepProfile.fit(scorer, backtest, per_series=per_series)
        job = Job(scorer, tiers, backtest, past, season_length, shared.engine if shared else None)

        stream = Ledger(backtest.horizon, options.expiry), Tally.empty(scorer, backtest.horizon)
        pipeline = cls(fit_engine(job), lag, profile, support, past, support.last_date, *stream)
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
        forecasts = _measured(self.engine.scorer, forecasts, past, self.lag)
        return forecasts if self.profile is None else self.profile.apply(forecasts), past

    def overlaps(self, forecasts: Forecasts) -> Array:
        """Which rows have an origin before actuals that the bounds already rest on."""
        return forecasts.origin < _per_row(self.learned_until, forecasts)

    def replay(self, forecasts: Forecasts, past: Past) -> Issued:
        """What would have been issued, had the forecasts come one by one. Changes nothing."""
        if self.engine.reads_errors:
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
        now = later_of(now, self.support.last_date, self.ledger.observed_until)
        past = past.padded(len(now))
        now = grown(now, len(past.actuals), -NEVER)
        now = np.minimum(np.where(now == -NEVER, now.max(), now), past.actuals.last)
        cumulative_reach = self.ledger.patience + 1 if self.engine.scorer.cumulative else 0
        past = past if self.engine.reads_errors else replace(past, errors=History.empty())
        memory = max(self.engine.memory, SCALE_SPAN + self.lag, cumulative_reach)
        self.past = past.since(now - self.horizon - memory)

    def observe(self, arrived: History) -> None:
        """Judge actuals against the ledger. All that can fail comes before the first change."""
        scorer, past = self.engine.scorer, self.past.merged(arrived)
        arrived = arrived.padded(len(past.actuals))
        changes = list(self.ledger.changes(scorer, arrived, past.actuals))
        if self.engine.reads_errors and changes:
            past = past.merged(None, _errors(scorer, changes))
        if self.engine.ADAPTS and changes:
            self._learn(changes, len(arrived))
        for change in changes:
            bounds = change.issued.bounds
            counts = verdicts(scorer, bounds, change.new) - verdicts(scorer, bounds, change.old)
            self.tally.add(change.issued.forecasts.series, change.steps, counts)
        self.ledger.commit(changes, arrived)
        self.remember(past, arrived.last)

    def _learn(self, changes: list[Change], series: int) -> None:
        by_page = [change.outcomes(self.engine) for change in changes]
        fresh, before, after = map(Outcomes.stack, zip(*by_page, strict=True))
        # The order of the ledger's pages must not matter.
        self.engine.learn_all(fresh.take(stable_order(fresh.step * series + fresh.series)))
        self.engine.revise(before, after)
        _, learned = date_range(fresh.series, fresh.date, series)
        self.learned_until = later_of(self.learned_until, learned)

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
        counts = verdicts(self.engine.scorer, issued.bounds, actual)
        self.tally.add(forecasts.series, slice(None), counts)
        first_step = forecasts.take_steps(slice(1))
        errors = History.of_errors(first_step) if self.engine.reads_errors else None
        past = self.past.merged(History.from_actuals(first_step), errors)
        self.remember(past, past.actuals.last)


def first_origins(forecasts: Forecasts) -> Array:
    """Each series' earliest origin, or `-NEVER` for a series with no row."""
    first, _ = date_range(forecasts.series, forecasts.origin, int(forecasts.series.max()) + 1)
    return np.where(first == NEVER, -NEVER, first)


def _per_row(dates: Array, forecasts: Forecasts) -> Array:
    return grown(dates, int(forecasts.series.max()) + 1, -NEVER)[forecasts.series]


def _measured(
    scorer: Scorer, forecasts: Forecasts, past: Past, lag: int, *, calibrating: bool = False
) -> Forecasts:
    """With totals if asked for, the score's unit, and the scales that pools need."""
    if scorer.cumulative:
        forecasts = forecasts.totals()
    forecasts = replace(forecasts, unit=scorer.score.unit(forecasts))
    if not lag:
        return forecasts
    return with_scales(forecasts, past.actuals, lag, calibrating=calibrating)


def _errors(scorer: Scorer, changes: list[Change]) -> History:
    """For each date that the changes reach, the error of its newest forecast."""
    by_page = [change.errors(scorer) for change in changes]
    series, dates, errors, steps = map(np.concatenate, zip(*by_page, strict=True))
    newest_last = stable_order(-steps)
    return History.scatter(series[newest_last], dates[newest_last], errors[newest_last])
