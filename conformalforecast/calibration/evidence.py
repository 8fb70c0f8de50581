"""How many scores a backtest holds, and so which series and groups must borrow them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from conformalforecast.calibration.options import Options
from conformalforecast.core.arrays import Array, run_starts
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import NEVER, History
from conformalforecast.core.pooling import MAX_GROUPS, Tier
from conformalforecast.core.rhythm import Rhythm
from conformalforecast.frames.schema import Schema


@dataclass(frozen=True)
class Evidence:
    """What a backtest held for each series."""

    counts: Array
    """Scores at the series' thinnest step."""
    last_origin: Array
    last_date: Array
    """The newest date whose actual was scored."""
    served_groups: Array
    """Codes of the groups that have enough scores of their own."""
    rhythm: Rhythm

    @classmethod
    def of(
        cls,
        method: Options,
        schema: Schema,
        backtest: Forecasts,
        is_scored: Array,
        needed: int,
        *,
        is_part: bool,
    ) -> Evidence:
        """Count the scores of a backtest that is sorted by series, and refuse too few.

        Each step needs so many in each series, or with a pool in the panel. One part of a panel
        gets its pool from elsewhere.
        """
        scorer, horizon, series = method.scorer, backtest.horizon, len(schema.ids)
        starts = run_starts(backtest.series)
        present, steps = backtest.series[starts], np.arange(horizon)
        by_step = np.diff(starts, append=len(backtest))[:, None]
        origins, last_dates = backtest.origin, backtest.origin + horizon
        if not is_scored.all():
            has_score = is_scored.any(axis=1)
            origins = np.where(has_score, origins, -NEVER)
            last_dates = np.where(has_score, last_dates - is_scored[:, ::-1].argmax(axis=1), -NEVER)
            is_scored = np.broadcast_to(~scorer.worst_of_path(~is_scored), is_scored.shape)
            # A step that was never forecast, as in day-ahead markets, needs no scores.
            is_forecast = backtest.is_forecast.any(axis=0)
            steps = steps[is_forecast] if is_forecast.any() else steps
            by_step = np.add.reduceat(is_scored, starts, dtype=np.int64)[:, steps]

        _refuse_unreachable_level(method, backtest)
        counts, (last_origin, last_date) = np.zeros(series, int), np.full((2, series), -NEVER)
        counts[present] = by_step.min(axis=1)
        last_origin[present] = np.maximum.reduceat(origins, starts)
        last_date[present] = np.maximum.reduceat(last_dates, starts)
        served_groups = np.empty(0, dtype=np.int64)
        if backtest.group is not None:
            served_groups = _served_groups(method, backtest, is_scored)

        if method.pooling == "series" and (short := (counts < needed) & (last_date > -NEVER)).any():
            finding = f"series {schema.name_of(int(short.argmax()))} has {counts[short][0]}"
            raise method._too_few(needed, len(present), finding)
        if not is_part and (totals := by_step.sum(axis=0)).min() < needed:
            finding = f"there are {totals.min()} at step {steps[totals.argmin()] + 1}"
            raise method._too_few(needed, len(present), finding)
        return cls(
            counts, last_origin, last_date, served_groups, Rhythm.of(backtest, schema.season_length)
        )

    def early_ends(self, history: History) -> Array:
        """The sorted ends of series that stop before the panel: of the backtest, or else the history."""
        last_known = history.padded(len(self.last_date)).last
        ends = np.where(self.last_date > -NEVER, self.last_date, last_known)
        return np.sort(ends[(ends > -NEVER) & (ends < self.last_date.max())])

    def dates_taught(self) -> tuple[Array, Array]:
        """The first and last date that each series may teach. One with no scores ends as most do."""
        is_scored = self.last_date > -NEVER
        usual = int(np.median(self.last_date[is_scored])) if is_scored.any() else -NEVER
        return np.full_like(self.last_date, -NEVER), np.where(is_scored, self.last_date, usual)


def _refuse_unreachable_level(method: Options, backtest: Forecasts) -> None:
    """An actual outside `bounds` is a miss, however wide the interval."""
    if method.bounds is None:
        return
    assert backtest.actual is not None
    scorer = method.scorer
    actual = backtest.actual.cumsum(axis=1) if scorer.cumulative else backtest.actual
    widest = scorer.clip(np.tile([-np.inf, np.inf], (1, backtest.horizon, 1, 1)))
    is_judged = ~scorer.worst_of_path(np.isnan(actual))
    is_outside = scorer.outside(widest, actual)[is_judged].any(axis=(1, 2))
    if is_outside.size and is_outside.mean() > scorer.alphas[-1].sum():
        raise InvalidInput(
            f"{is_outside.mean():.1%} of the backtest's outcomes lie outside bounds={method.bounds}, so "
            f"level {method.levels[-1]:g} cannot be reached. Its actuals run from "
            f"{np.nanmin(backtest.actual):g} to {np.nanmax(backtest.actual):g}. Correct `bounds`."
        )


def _served_groups(method: Options, backtest: Forecasts, is_scored: Array) -> Array:
    assert backtest.group is not None
    method.scorer.one_per_score(backtest.group[is_scored[:, 0]], "group", method.by)
    keys = Tier(method.pooling == "series", True).step_keys(backtest, backtest.horizon)
    cells, counts = np.unique(keys[is_scored], return_counts=True)
    groups = cells // backtest.horizon % MAX_GROUPS
    return np.setdiff1d(groups, groups[counts < method.scorer.needed])
