"""Putting a calibrator together from a backtest that has been read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from conformalforecast.calibration.calibrator import Calibrator
from conformalforecast.calibration.evidence import Evidence
from conformalforecast.calibration.ledger import Ledger
from conformalforecast.core.arrays import Array
from conformalforecast.core.engine import CalibrationJob
from conformalforecast.core.forecasts import Forecasts, ScaledForecasts
from conformalforecast.core.history import NO_HISTORY, History, Past
from conformalforecast.core.overlap import fewest_own_scores
from conformalforecast.core.paths import ErrorPaths
from conformalforecast.core.pooling import Pooling, Scope, step_profile
from conformalforecast.core.scales import noise_of, steadied
from conformalforecast.frames.schema import Schema

if TYPE_CHECKING:
    from conformalforecast.methods.base import Method


def from_arrays(
    method: Method, schema: Schema, backtest: Forecasts, is_scored: Array
) -> Calibrator:
    needed = method._scores_needed(backtest.horizon)
    evidence = Evidence.of(method, schema, backtest, is_scored, needed, is_part=False)
    # Arrays bring no new series or level later, so a pool that none needs now is never read.
    may_borrow = method.IS_ONLINE or method.by is not None or evidence.counts.min() < needed
    scope = "series" if method.pooling == "auto" and not may_borrow else method.pooling
    assembly = _Assembly(method, schema, backtest, evidence, from_arrays=True)
    return assembly.calibrator(assembly.new_pooling(scope, None), Past())


def from_dated(
    method: Method,
    schema: Schema,
    backtest: Forecasts,
    known: Past,
    sample: Calibrator | None = None,
) -> Calibrator:
    """With a `sample`, the forecasts are one part of a panel, and use the sample's pools."""
    assert backtest.actual is not None
    is_scored = backtest.is_forecast & ~np.isnan(backtest.actual)
    needed = method._scores_needed(backtest.horizon)
    evidence = Evidence.of(method, schema, backtest, is_scored, needed, is_part=sample is not None)
    assembly = _Assembly(method, schema, backtest, evidence, sample=sample)
    if sample is not None:
        return assembly.calibrator(sample._pooling, known)
    # Only a history of its own reaches back a season from the backtest's first origins.
    season = None
    if len(known.actuals):
        season = method._season(
            schema, Past(known.actuals).between(*evidence.dates_taught()).actuals
        )
    return assembly.calibrator(assembly.new_pooling(method.pooling, season), known)


@dataclass(frozen=True)
class _Assembly:
    method: Method
    schema: Schema
    backtest: Forecasts
    """Sorted by series and origin."""
    evidence: Evidence
    from_arrays: bool = False
    sample: Calibrator | None = None

    def new_pooling(self, scope: Scope, season: int | None) -> Pooling:
        # Where the season is not known, changes over one date might show nothing but its swing.
        lag = season or max(1, self.backtest.horizon // 2)
        return Pooling(scope, self.method.by is not None, self.method.scorer.score.unit_free, lag)

    def calibrator(self, pooling: Pooling, known: Past) -> Calibrator:
        method, schema, evidence = self.method, self.schema, self.evidence
        past = self._with_backtest(known) if pooling.needs_scales or method.IS_ONLINE else known
        pooling, targets = self._on_scales(pooling, past.actuals)
        # A history may run past the backtest, into what later calls will be asked to forecast.
        taught = past.between(*evidence.dates_taught()) if schema.inputs.newest_errors else past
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
        sample = self.sample
        engine = method.fit_engine(job) if sample is None else method._fit_part(job, sample._engine)
        keeps_paths = not self.from_arrays and engine._kept_backtest is None
        paths = ErrorPaths.of(targets) if keeps_paths else None
        ledger = Ledger.empty(
            method.scorer, targets.horizon, method._expiry(schema), evidence.last_date
        )
        schema = schema.with_room_for_groups()
        fitted = Calibrator(method, schema, pooling, engine, evidence, past, ledger, paths)
        fitted._remember(past, evidence.last_date)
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
        if method.joint and (self.sample is None or per_series):
            targets = replace(pooling, profile=None).scaled(targets, history, calibrating=True)
            profile, targets = step_profile(scorer, targets, per_series=per_series)
            pooling = replace(pooling, profile=profile)
        else:
            targets = pooling.scaled(targets, history, calibrating=True)
        # An online method replays the backtest, so each window may only know its own past.
        if not method.IS_ONLINE:
            targets = steadied(targets, history, pooling.lag, self.evidence.last_date)
        # The learned methods count evidence in their own way.
        if self.sample is not None or self.schema.inputs.newest_errors:
            return pooling, targets
        counts_overlap = pooling.scope == "auto" and not self.from_arrays
        fewest = fewest_own_scores(scorer, targets) if counts_overlap else ()
        noise = noise_of(targets, history, pooling.lag)
        # In a replay, young scales meet a pool that is just as young, and so need no allowance.
        return replace(pooling, fewest_own=fewest, noise=noise), replace(targets, changes=None)
