"""Whether a backtest has enough scores, and which series and groups must borrow them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from conformalforecast.calibration.options import Options
from conformalforecast.core.arrays import Array, run_starts
from conformalforecast.core.errors import InsufficientCalibrationSamples, InvalidInput
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import NEVER
from conformalforecast.core.pooling import MAX_GROUPS, Tier
from conformalforecast.core.records import Saved
from conformalforecast.frames.labels import Labels


@dataclass(frozen=True)
class Support(Saved):
    """What a backtest held for each series."""

    counts: Array
    """Scores at the series' thinnest step."""
    last_origin: Array
    last_date: Array
    """The newest date whose actual was scored."""
    served_groups: Array
    """Codes of the groups that have enough scores of their own."""

    @classmethod
    def of(
        cls, options: Options, needed: int, backtest: Forecasts, ids: Labels, *, gapless: bool
    ) -> Support:
        """Count the scores of a sorted backtest, and refuse it if they cannot give finite bounds."""
        starts = run_starts(backtest.series)
        present, steps = backtest.series[starts], np.arange(backtest.horizon)
        if gapless:
            scored = np.broadcast_to(True, backtest.point.shape)
            by_step = np.diff(starts, append=len(backtest))[:, None]
            reach: Array | int = backtest.horizon
        else:
            assert backtest.actual is not None
            forecast = backtest.is_forecast
            scored = forecast & ~np.isnan(backtest.actual)
            reach = np.where(
                scored.any(axis=1), backtest.horizon - scored[:, ::-1].argmax(axis=1), 0
            )
            if options.joint:
                scored = np.broadcast_to(scored.all(axis=1, keepdims=True), scored.shape)
            # A step that was never forecast, as in day-ahead markets, needs no scores.
            steps = steps[forecast.any(axis=0)] if forecast.any() else steps
            by_step = np.add.reduceat(scored, starts, dtype=np.int64)[:, steps]

        if options.pooling == "series" and by_step.min() < needed:
            series, step = np.unravel_index(by_step.argmin(), by_step.shape)
            where = (
                f"series {ids.name(present[series])} has {by_step.min()} at step {steps[step] + 1}"
            )
            raise too_few(options, needed, where)
        if (total := by_step.sum(axis=0)).min() < needed:
            raise too_few(
                options, needed, f"there are {total.min()} at step {steps[total.argmin()] + 1}"
            )

        counts, (last_origin, last_date) = (
            np.zeros(len(ids), dtype=np.int64),
            np.full((2, len(ids)), -NEVER),
        )
        counts[present] = by_step.min(axis=1)
        for latest, offset in ((last_origin, 0), (last_date, reach)):
            dates = np.where(reach, backtest.origin + offset, -NEVER)
            latest[present] = np.maximum.reduceat(dates, starts)
        return cls(counts, last_origin, last_date, _served_groups(options, backtest, scored))


def _served_groups(options: Options, backtest: Forecasts, scored: Array) -> Array:
    if backtest.group is None:
        return np.empty(0, dtype=np.int64)
    if options.joint and (np.ptp(backtest.group, axis=1) > 0)[scored[:, 0]].any():
        raise InvalidInput(
            f"joint=True needs one group for a whole path, but {options.by!r} varies."
        )
    keys = Tier(options.pooling == "series", True).keys(backtest.series, backtest.group)
    cells, counts = np.unique(
        (keys * backtest.horizon + np.arange(backtest.horizon))[scored], return_counts=True
    )
    groups = cells // backtest.horizon % MAX_GROUPS
    return np.setdiff1d(groups, groups[counts < options.scorer.needed])


def too_few(options: Options, needed: int, finding: str) -> InsufficientCalibrationSamples:
    pool = "use pooling='auto'" if options.pooling == "series" else "add series to pool with"
    return InsufficientCalibrationSamples(
        f"Level {options.levels[-1]:g} needs at least {needed} calibration scores for each step, but "
        f"{finding}. Use more windows, lower the level, or {pool}."
    )
