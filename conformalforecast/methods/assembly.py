"""Fitting one model's part of a calibrator on a backtest that has been read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from conformalforecast.calibration.evidence import Evidence
from conformalforecast.calibration.fitted import FittedModel
from conformalforecast.calibration.ledger import Ledger
from conformalforecast.core.arrays import Array
from conformalforecast.core.cohorts import as_of, scores_until, vintage_leaders
from conformalforecast.core.domain import Domain
from conformalforecast.core.engine import CalibrationJob, Engine
from conformalforecast.core.forecasts import Forecasts, ScaledForecasts
from conformalforecast.core.history import NEVER, NO_HISTORY, History, Past
from conformalforecast.core.overlap import fewest_own_scores
from conformalforecast.core.paths import ErrorPaths
from conformalforecast.core.pooling import Pooling, Scope, step_profile
from conformalforecast.core.ranks import ROUNDING
from conformalforecast.core.scales import noise_of, steadied
from conformalforecast.core.vintages import Vintage, Vintages
from conformalforecast.frames.schema import Schema

if TYPE_CHECKING:
    from conformalforecast.methods.base import Method


def from_arrays(
    method: Method, schema: Schema, backtest: Forecasts, is_scored: Array
) -> FittedModel:
    needed = method._scores_needed(backtest.horizon)
    evidence = Evidence.of(method, schema, backtest, is_scored, needed, is_part=False)
    # Arrays bring no new series or level later, so a pool that none needs now is never read.
    may_borrow = method.IS_ONLINE or method.by is not None or evidence.counts.min() < needed
    scope = "series" if method.pooling == "auto" and not may_borrow else method.pooling
    assembly = _Assembly(method, schema, backtest, evidence, Past(), from_arrays=True)
    fit = assembly.fit(assembly.new_pooling(scope, None))
    return assembly.fitted(fit, [Vintage(-NEVER, 0.0, fit.pooling, fit.engine)])


def from_dated(
    method: Method,
    schema: Schema,
    backtest: Forecasts,
    known: Past,
    sample: FittedModel | None = None,
) -> FittedModel:
    """With a `sample`, the forecasts are one part of a panel, and use the sample's pools."""
    assert backtest.actual is not None
    is_scored = backtest.is_forecast & ~np.isnan(backtest.actual)
    needed = method._scores_needed(backtest.horizon)
    evidence = Evidence.of(method, schema, backtest, is_scored, needed, is_part=sample is not None)
    assembly = _Assembly(method, schema, backtest, evidence, known)
    if sample is None:
        fit = assembly.fit(assembly.dated_pooling())
        end = int(evidence.last_date.max()) if fit.engine._is_shared else -NEVER
        newest = Vintage(end, 0.0, fit.pooling, fit.engine)
        earlier = assembly.earlier_vintages(is_scored) if fit.engine._is_shared else []
    else:
        *earlier, newest = sample.engine.members
        fit = replace(assembly, shared=newest.engine).fit(newest.pooling)
        newest = newest._replace(pooling=fit.pooling, engine=fit.engine)
    own = [assembly.with_own_series(it, later.date) for it, later in pairwise([*earlier, newest])]
    return assembly.fitted(fit, [*own, newest])


class _Fit(NamedTuple):
    pooling: Pooling
    engine: Engine
    targets: ScaledForecasts
    past: Past


@dataclass(frozen=True)
class _Assembly:
    method: Method
    schema: Schema
    backtest: Forecasts
    """Sorted by series and origin."""
    evidence: Evidence
    known: Past
    from_arrays: bool = False
    is_cut: bool = False
    """Whether the backtest goes on after what is given here."""
    shared: Engine | None = None
    """Whose pools and learners to use, in place of fitting new ones."""

    def new_pooling(self, scope: Scope, season: int | None) -> Pooling:
        # Where the season is not known, changes over one date might show nothing but its swing.
        lag = season or max(1, self.backtest.horizon // 2)
        return Pooling(scope, self.method.by is not None, self.method.scorer.score.unit_free, lag)

    def dated_pooling(self) -> Pooling:
        # Only a history of its own reaches back a season from the backtest's first origins.
        season = None
        if len(self.known.actuals):
            taught = Past(self.known.actuals).between(*self.evidence.dates_taught())
            season = self.method._season(self.schema, taught.actuals)
        return self.new_pooling(self.method.pooling, season)

    def fit(self, pooling: Pooling) -> _Fit:
        method, schema, known = self.method, self.schema, self.known
        past = self._with_backtest(known) if pooling.needs_scales or method.IS_ONLINE else known
        pooling, targets = self._on_scales(pooling, past.actuals)
        # A history may run past the backtest, into what later calls will be asked to forecast.
        taught = (
            past.between(*self.evidence.dates_taught()) if schema.inputs.newest_errors else past
        )
        job = CalibrationJob(
            method.scorer,
            pooling.tiers,
            targets,
            taught,
            schema.season_length,
            self.from_arrays,
            schema.grid.periods() if schema.grid else None,
            schema.band_levels,
        )
        shared = self.shared
        engine = method.fit_engine(job) if shared is None else method._fit_part(job, shared)
        return _Fit(pooling, engine, targets, past)

    def earlier_vintages(self, is_scored: Array) -> list[Vintage]:
        """For series that end before the others: fits on the panel as it then stood."""
        scorer, early = self.method.scorer, self.evidence.early_ends(self.known.actuals)
        if not len(early):
            return []
        scores = scores_until(scorer, self.backtest, is_scored, early)
        rates = self.method._rarest_rate(scores)
        servable = np.flatnonzero(rates <= scorer.alphas.min() + ROUNDING)
        leaders, vintages = servable[vintage_leaders(scores[servable])], []
        for date, rate in zip(early[leaders].tolist(), rates[leaders].tolist(), strict=True):
            last_date = np.minimum(self.evidence.last_date, date)
            then = replace(
                self,
                backtest=as_of(self.backtest, date),
                evidence=replace(self.evidence, last_date=last_date),
                known=self.known.between(np.full_like(last_date, -NEVER), date),
                is_cut=True,
            )
            fit = then.fit(then.dated_pooling())
            vintages.append(Vintage(date, rate, fit.pooling, fit.engine))
        return vintages

    def with_own_series(self, vintage: Vintage, before: int) -> Vintage:
        """With the whole backtests of the series that end before a date."""
        last_dates = self.evidence.last_date[self.backtest.series]
        is_served = (last_dates > -NEVER) & (last_dates < before)
        if not is_served.any():
            # An engine needs some backtest, even where it serves only new series.
            is_served = self.backtest.series == self.backtest.series[last_dates.argmax()]
        backtest = self.backtest.take(np.flatnonzero(is_served))
        fit = replace(self, backtest=backtest, shared=vintage.engine).fit(vintage.pooling)
        return vintage._replace(pooling=fit.pooling, engine=fit.engine)

    def fitted(self, fit: _Fit, vintages: list[Vintage]) -> FittedModel:
        method, evidence, past = self.method, self.evidence, fit.past
        engine = Vintages(fit.engine.scorer, vintages, evidence.last_date)
        keeps_paths = not self.from_arrays and engine._kept_backtest is None
        paths = (fit.engine._own_paths or ErrorPaths.of(fit.targets)) if keeps_paths else None
        ledger = Ledger.empty(
            method.scorer, fit.targets.horizon, method._expiry(self.schema), evidence.last_date
        )
        schema = self.schema.with_room_for_groups()
        is_whole = bool(method.integer)
        domain = Domain.of(method.scorer, self.backtest, len(schema.ids), is_whole=is_whole)
        fitted = FittedModel(method, schema, engine, evidence, past, ledger, paths, domain)
        fitted.remember(past, evidence.last_date)
        return fitted

    def _with_backtest(self, known: Past) -> Past:
        """The past with what the backtest's own rows reveal of it."""
        backtest, reads_errors = self.backtest, self.schema.inputs.newest_errors
        revealed = History.from_actuals(backtest, whole_last=reads_errors and not self.from_arrays)
        errors = History.of_errors(backtest) if reads_errors else NO_HISTORY
        past = Past(revealed, errors, Past.of_covariates(backtest).covariates).merged(known)
        return replace(past, actuals=past.actuals.padded(len(self.schema.ids)))

    def _on_scales(self, pooling: Pooling, history: History) -> tuple[Pooling, ScaledForecasts]:
        """The backtest on its scales, and the pooling with what that showed."""
        method, scorer = self.method, self.method.scorer
        targets, per_series = scorer.targets(self.backtest), method.pooling == "series"
        if method.joint and (self.shared is None or per_series):
            targets = replace(pooling, profile=None).scaled(targets, history, calibrating=True)
            profile, targets = step_profile(scorer, targets, per_series=per_series)
            pooling = replace(pooling, profile=profile)
        else:
            targets = pooling.scaled(targets, history, calibrating=True)
        # An online method replays the backtest, so each window may only know its own past.
        if not method.IS_ONLINE:
            targets = steadied(targets, history, pooling.lag, self.evidence.last_date)
        # The learned methods count evidence in their own way.
        if self.shared is not None or self.schema.inputs.newest_errors:
            return pooling, targets
        counts_overlap = pooling.scope == "auto" and not self.from_arrays
        fewest = fewest_own_scores(scorer, targets, is_start=self.is_cut) if counts_overlap else ()
        noise = noise_of(targets, history, pooling.lag)
        # In a replay, young scales meet a pool that is just as young, and so need no allowance.
        return replace(pooling, fewest_own=fewest, noise=noise), replace(targets, changes=None)
