"""Calibrating a blend: study the history, then weigh and conformalize on the held-out backtest."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from conformalforecast.core.arrays import Array, places_from_end, sample_rows, stack_tables
from conformalforecast.core.distribution import Issued
from conformalforecast.core.engine import CalibrationJob, Outcomes
from conformalforecast.core.forecasts import ScaledForecasts
from conformalforecast.core.paths import ErrorPaths
from conformalforecast.core.rhythm import Rhythm
from conformalforecast.methods.auto import explanation
from conformalforecast.methods.auto.engine import BlendEngine
from conformalforecast.methods.auto.errors import PastErrors
from conformalforecast.methods.auto.historian import Historian
from conformalforecast.methods.auto.network.cycles import short_season
from conformalforecast.methods.auto.sources import (
    MATURITY,
    UNIT,
    Sources,
    one_blas_thread,
    without_panel,
)
from conformalforecast.methods.auto.study import Stage, study
from conformalforecast.methods.auto.support import Support
from conformalforecast.methods.auto.tracker import Tracker
from conformalforecast.methods.auto.weights import Weights
from conformalforecast.methods.season import find_season

# Older windows have faded from every memory.
_MOST_WINDOWS = 2_000
_MOST_CELLS = 150_000
# An error over a tiny forecast counts as at most this many times the median one.
_LARGEST_SHARE = 3
_MOST_CELLS_FOR_WEIGHTS = 25_000


def historian_for(job: CalibrationJob, season: int | None, *, reads_errors: bool) -> Historian:
    """One that has learned nothing yet. The season is the user's, the frequency's or the history's."""
    if job.from_arrays:
        # Their rows need not be a time series, so the errors stand in for a history.
        return Historian(season=1, periods=[], reads_errors=True)
    if season is None:
        season = find_season(job.past.actuals) if job.periods is None else job.season_length
    periods = sorted({*(job.periods or ()), float(season)} - {1.0})
    return Historian(short_season(season), periods, reads_errors)


def fit(
    job: CalibrationJob, historian: Historian, band_levels: list[float], integer: bool | None
) -> BlendEngine:
    backtest, rows = _held_out_rows(job)
    errors, error_sums = _past_errors(backtest, rows)
    sample, scorer = backtest.take(rows), job.scorer
    with one_blas_thread():
        historian, stages = study(historian, backtest, job.past)

    steps = scorer.step_counts(backtest.horizon)
    # Totals of errors have been widened with the step already.
    growth = np.maximum(errors.growth / errors.growth[0] / steps**0.75, 1)
    sources = Sources(historian, band_levels, Support.of(job.past.actuals.values, integer), growth)
    sources = _with_units(sources, sample)
    asked = _asked_in_stages(sources, stages, job, sample, rows)
    errors.over_unit = _error_over_unit(asked, errors.growth)

    rhythm = Rhythm.of(backtest, historian.season)
    engine = BlendEngine(scorer, sources, rhythm, errors, Weights.default(), _tracker(job), {})
    outcomes = _outcomes(engine, asked, error_sums)
    cells = _MOST_CELLS_FOR_WEIGHTS // outcomes.score.shape[1] + 1
    outcomes = outcomes.take(sample_rows(np.arange(len(outcomes.date)), cells))
    engine.weights = Weights.fit(engine.trial(outcomes), engine.worth(outcomes))
    # The blend's shape depends on the weights, so it is worked out again.
    outcomes = _start_tracking(engine, job, asked, error_sums)
    trial = engine.trial(outcomes)
    engine.held_out_scores = explanation.held_out_scores(engine, trial)
    # A sample of the rows would not show which series move together.
    if len(backtest) <= _most_rows(backtest) and not (scorer.joint or job.from_arrays):
        ranks = np.full(asked.point.shape, np.nan)
        ranks[~np.isnan(engine._scores(asked, asked.actual)[:, :, 0, 0])] = engine.ranks(trial)
        engine.rank_paths = ErrorPaths.of(asked, ranks)
    return engine


def fit_part(job: CalibrationJob, sample: BlendEngine) -> BlendEngine:
    """For some series of a panel, with what was learned from a sample of it."""
    backtest, rows = _held_out_rows(job)
    errors, error_sums = _past_errors(backtest, rows)
    errors = replace(sample.errors, sums=errors.sums)
    rhythm = Rhythm.of(backtest, sample.sources.historian.season)
    engine = replace(sample, errors=errors, rhythm=rhythm, rank_paths=None)
    if job.tiers[-1].per_series:
        _start_tracking(engine, job, engine._prepare(backtest.take(rows), job.past), error_sums)
    return engine


def _start_tracking(
    engine: BlendEngine, job: CalibrationJob, asked: ScaledForecasts, error_sums: Array
) -> Outcomes:
    """Give the engine new trackers with the ranks of the held-out rows, whose outcomes it returns."""
    engine.tracker, engine.blind_tracker = _tracker(job), None
    outcomes = _outcomes(engine, asked, error_sums)
    engine.track(outcomes)
    if engine.sources.historian.columns:
        engine.blind_tracker = _tracker(job)
        engine.track(_outcomes(engine, without_panel(asked), error_sums))
    return outcomes


def _held_out_rows(job: CalibrationJob) -> tuple[ScaledForecasts, Array]:
    """Each series' newest windows, and those of their rows that the sources are tried on."""
    backtest = job.backtest
    age = places_from_end(backtest.series)
    if age.max() > _MOST_WINDOWS:
        backtest = backtest.take(np.flatnonzero(age <= _MOST_WINDOWS))
    assert backtest.actual is not None
    is_unknown = job.scorer.worst_of_path(np.isnan(backtest.actual) | ~backtest.is_forecast)
    rows = np.flatnonzero(~is_unknown.all(axis=1))
    if job.tiers[-1].per_series:
        return backtest, rows
    return backtest, sample_rows(rows, _most_rows(backtest))


def _most_rows(backtest: ScaledForecasts) -> int:
    return max(_MOST_CELLS // backtest.horizon, 100)


def _asked_in_stages(
    sources: Sources, stages: list[Stage], job: CalibrationJob, sample: ScaledForecasts, rows: Array
) -> ScaledForecasts:
    """The answers for a sample of the backtest's rows, each by a historian from before its origin."""
    parts, places = [], []
    for stage in stages:
        if len(chosen := np.flatnonzero(np.isin(rows, stage.rows))):
            earlier = replace(sources, historian=stage.historian)
            parts.append(earlier.ask(job.scorer, sample.take(chosen), job.past))
            places.append(chosen)
    return stack_tables(parts).take(np.argsort(np.concatenate(places)))


def _past_errors(backtest: ScaledForecasts, rows: Array) -> tuple[PastErrors, Array]:
    assert backtest.actual is not None
    errors = (backtest.actual - backtest.point) / BlendEngine.error_scale(backtest)
    return PastErrors.of(backtest, errors, rows)


def _tracker(job: CalibrationJob) -> Tracker:
    return Tracker.empty(
        job.scorer, job.backtest.horizon, job.tiers[-1].per_series, job.tiers[0].per_group
    )


def _with_units(sources: Sources, sample: ScaledForecasts) -> Sources:
    """With the usual size of an error, by itself and over that of the forecast."""
    assert sample.actual is not None
    errors = np.nanmean(np.abs(sample.actual - sample.point), axis=1)
    sizes = np.nanmean(np.abs(sample.point), axis=1)
    usual = _median(errors[errors > 0], 1e-9 * _median(sizes[sizes > 0], 1))
    is_sized = (sizes > 0) & (not sources.historian.reads_errors)
    shares = errors[is_sized] / sizes[is_sized]
    # The median of so few errors a row lies well below their mean, which is what a band needs.
    share = np.minimum(shares, _LARGEST_SHARE * np.median(shares)).mean() if len(shares) else 0
    return replace(sources, usual_unit=usual, unit_over_size=float(share))


def _error_over_unit(asked: ScaledForecasts, growth: Array) -> float:
    assert asked.actual is not None
    scale = BlendEngine.error_scale(asked)
    errors = np.nanmean(np.abs(asked.actual - asked.point) / scale / growth, axis=1)
    ratios = errors * np.fmax.reduce(scale, axis=1) / asked.columns[UNIT][:, 0]
    is_mature = asked.columns[MATURITY][:, 0] > 0.5
    ratios = ratios[is_mature] if is_mature.any() else ratios
    # The mean, which a sparse panel needs, but of no more than ten times the upper quartile.
    return float(np.minimum(ratios, 10 * np.quantile(ratios, 0.75)).mean())


def _median(values: Array, otherwise: float) -> float:
    return float(np.median(values)) if len(values) else otherwise


def _outcomes(engine: BlendEngine, asked: ScaledForecasts, error_sums: Array) -> Outcomes:
    notes = engine.notes(engine.blend(asked, error_sums))
    score = engine._scores(asked, asked.actual)
    rows, step = np.nonzero(~np.isnan(score[:, :, 0, 0]))
    return Outcomes._at(
        rows, step, engine.scorer, Issued(asked, np.empty(0), notes), score, score[..., :1]
    )
