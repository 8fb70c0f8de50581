"""Choosing among strategies by their losses on the backtest's later origins."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conformalforecast.core.arrays import Array, ratio, run_starts
from conformalforecast.core.engine import THRESHOLD, CalibrationJob
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import date_range
from conformalforecast.core.metrics import pinball
from conformalforecast.methods.auto.learner import MAX_CELLS
from conformalforecast.methods.auto.sources import Sources
from conformalforecast.methods.auto.strategies import AcrossSteps, LearnedBand, Strategy
from conformalforecast.methods.split import SplitEngine

_MAX_ORIGINS = 60_000
# Further inputs are kept unless they do harm, since a rare promotion hardly moves an average.
_HARM = 1.01


def choose(
    job: CalibrationJob, candidates: Sequence[Sources]
) -> tuple[list[Strategy], dict[str, float]]:
    """Keep each candidate that beats all simpler strategies. They run from fewest sources to most."""
    plain = Strategy.fit(job)
    strategies: list[Strategy] = [plain]
    assert job.backtest.actual is not None
    is_scored = job.backtest.is_forecast & ~np.isnan(job.backtest.actual)
    # Without a pool, each series must have enough scores of its own.
    starts = run_starts(job.backtest.series) if job.tiers[-1].per_series else [0]
    counts = np.add.reduceat(is_scored, starts, dtype=np.int64)
    if counts.min() < job.scorer.needed and not job.scorer.joint:
        across = AcrossSteps.of(job)
        strategies = [across] if counts.max() < job.scorer.needed else [plain, across]

    windows = np.bincount(job.backtest.series)
    count = min(_MAX_ORIGINS, max(1, MAX_CELLS // job.backtest.horizon))
    if len(job.backtest) > count:
        rows = np.random.default_rng(0).choice(len(job.backtest), count, replace=False)
        job = replace(job, backtest=job.backtest.take(np.sort(rows)))
    baseline = _later_losses(job)
    losses, bar = {plain.name: 1.0}, _bar(windows, job.scorer.needed)
    for sources in candidates:
        if (fitted := LearnedBand.of(job, sources)) is not None:
            strategy, banded = fitted
            losses[strategy.name] = loss = _relative_loss(
                _later_losses(banded), baseline, job.backtest
            )
            # With nothing held out that split conformal can serve, the learner's pool is the safer.
            if not loss >= bar:
                strategies.insert(0, strategy)
                bar = loss * _HARM
    return strategies, losses


def _bar(windows: Array, needed: int) -> float:
    """The held-out loss, relative to split conformal's, below which a learner is used."""
    windows = windows[windows > 0]
    if len(windows) < 8:
        return 0.97  # So few series' scores are noisy, and the gain must be clear.
    # The holdout flatters split conformal on few windows: short of scores there, it borrows the
    # pool, but in use it would rest on each series' own handful.
    return 1.05 if np.median(windows) < 3 * needed else 1.0


def _later_losses(job: CalibrationJob) -> Array:
    """(row, step) Winkler scores of each series' later origins, calibrated on what came before."""
    backtest, scorer = job.backtest, job.scorer
    assert backtest.actual is not None
    first, last = date_range(backtest.series, backtest.origin, int(backtest.series[-1]) + 1)
    split = (last - (last - first) // 3)[backtest.series]
    known = backtest.origin[:, None] + np.arange(1, backtest.horizon + 1) <= split[:, None]
    earlier = replace(backtest, actual=np.where(known, backtest.actual, np.nan))
    engine = SplitEngine(scorer, job.tiers, earlier)
    edges = scorer.edges(backtest, engine.thresholds(backtest)[THRESHOLD])
    low, high = edges[..., 0], edges[..., 1]
    y, loss = backtest.actual[..., None], np.zeros(low.shape)
    rates = scorer.alphas / (2 if scorer.tails == "both" else 1)
    if scorer.tails != "upper":
        loss += pinball(y, low, rates[:, 0]) / rates[:, 0]
    if scorer.tails != "lower":
        loss += pinball(y, high, 1 - rates[:, -1]) / rates[:, -1]
    return np.where((backtest.origin >= split)[:, None], loss.mean(axis=-1), np.nan)


def _relative_loss(losses: Array, baseline: Array, backtest: Forecasts) -> float:
    """The ratio of two losses where both exist, with each series in units of its mean error."""
    assert backtest.actual is not None
    errors, series = np.abs(backtest.actual - backtest.point), backtest.series
    counts = np.bincount(series, (~np.isnan(errors)).sum(axis=1))
    weights = np.nan_to_num(ratio(counts, np.bincount(series, np.nansum(errors, axis=1))))[series]
    both = ~np.isnan(losses + baseline)
    mine, theirs = (weights @ np.where(both, loss, 0).sum(axis=1) for loss in (losses, baseline))
    return float(ratio(mine, theirs))
