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
    pooled: int
    """All series' scores at `thinnest_step`."""
    thinnest_step: int
    last_origin: Array
    last_date: Array
    """The newest date whose actual was scored."""
    served_groups: Array
    """Codes of the groups that have enough scores of their own."""

    @classmethod
    def of(cls, options: Options, backtest: Forecasts, series: int, *, gapless: bool) -> Support:
        """Count the scores of a backtest that is sorted by series."""
        assert backtest.actual is not None
        starts, horizon = run_starts(backtest.series), backtest.horizon
        present, steps, origins = backtest.series[starts], np.arange(horizon), backtest.origin
        scored = np.broadcast_to(True, backtest.point.shape)
        by_step, last_dates = np.diff(starts, append=len(backtest))[:, None], origins + horizon
        if not gapless:
            forecast = backtest.is_forecast
            scored = forecast & ~np.isnan(backtest.actual)
        if not (gapless or scored.all()):
            origins = np.where(scored.any(axis=1), origins, -NEVER)
            last_dates = np.where(
                origins > -NEVER, last_dates - scored[:, ::-1].argmax(axis=1), -NEVER
            )
            if options.joint:
                scored = np.broadcast_to(scored.all(axis=1, keepdims=True), scored.shape)
            # A step that was never forecast, as in day-ahead markets, needs no scores.
            steps = steps[forecast.any(axis=0)] if forecast.any() else steps
            by_step = np.add.reduceat(scored, starts, dtype=np.int64)[:, steps]

        def by_series(values: Array, absent: int) -> Array:
            table = np.full(series, absent)
            table[present] = values
            return table

        totals = by_step.sum(axis=0)
        return cls(
            counts=by_series(by_step.min(axis=1), 0),
            pooled=int(totals.min()),
            thinnest_step=int(steps[totals.argmin()]) + 1,
            last_origin=by_series(np.maximum.reduceat(origins, starts), -NEVER),
            last_date=by_series(np.maximum.reduceat(last_dates, starts), -NEVER),
            served_groups=_served_groups(options, backtest, scored),
        )

    def check(self, options: Options, needed: int, ids: Labels) -> None:
        """Refuse a backtest that cannot give finite bounds."""
        short = np.flatnonzero((self.counts < needed) & (self.last_date > -NEVER))
        if options.pooling == "series" and len(short):
            raise too_few(
                options, needed, f"series {ids.name(short[0])} has {self.counts[short[0]]}"
            )
        if self.pooled < needed:
            raise too_few(options, needed, f"there are {self.pooled} at step {self.thinnest_step}")


def _served_groups(options: Options, backtest: Forecasts, scored: Array) -> Array:
    if backtest.group is None:
        return np.empty(0, dtype=np.int64)
    if options.joint and (np.ptp(backtest.group, axis=1) > 0)[scored[:, 0]].any():
        raise InvalidInput(f"joint=True needs one group for a whole path; {options.by!r} varies.")
    keys = Tier(options.pooling == "series", True).keys(backtest.series, backtest.group)
    keys = keys * backtest.horizon + np.arange(backtest.horizon)
    cells, counts = np.unique(keys[scored], return_counts=True)
    groups = cells // backtest.horizon % MAX_GROUPS
    return np.setdiff1d(groups, groups[counts < options.scorer.needed])


def too_few(options: Options, needed: int, finding: str) -> InsufficientCalibrationSamples:
    pool = "use pooling='auto'" if options.pooling == "series" else "add series to pool with"
    return InsufficientCalibrationSamples(
        f"Level {options.levels[-1]:g} needs at least {needed} calibration scores for each step, but "
        f"{finding}. Use more windows, lower the level, or {pool}."
    )
