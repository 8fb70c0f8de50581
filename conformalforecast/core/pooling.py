"""Which scores a forecast is calibrated on: its series' own, its group's, or the panel's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conformalforecast.core.arrays import Array, ratio
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.history import History
from conformalforecast.core.records import Saved
from conformalforecast.core.scorer import Scorer

SCALE_SPAN = 64
"""Dates of history behind a pooling scale."""
MAX_GROUPS = 2**20

# Kinds of scale, best first. Each has its own pool, since their units differ.
LAGGED, CHANGE, FLAT, SIZE, RAW = range(5)
_STEADY_COUNT = 6


@dataclass(frozen=True)
class Tier(Saved):
    """One way to gather scores into cells. A forecast uses the first tier that has enough."""

    per_series: bool
    per_group: bool
    scale: int | None = None

    def keys(self, series: Array, group: Array | None) -> Array:
        """The cell of each score, apart from its step."""
        owner = series if self.per_series else np.zeros_like(series)
        if not self.per_group:
            return owner
        assert group is not None
        return owner.reshape(-1, *[1] * (group.ndim - 1)) * MAX_GROUPS + group

    def divisor(self, forecasts: Forecasts) -> Array | None:
        """What scores are divided by on entering this tier, shaped to broadcast against them."""
        if self.scale is None:
            return None
        assert forecasts.scales is not None
        return forecasts.scales[:, :, self.scale, None, None]


def plan_tiers(pooling: str, *, grouped: bool, unit_free: bool, lag: int = 1) -> list[Tier]:
    groupings = [True, False] if grouped else [False]
    if pooling == "series":
        return [Tier(True, per_group) for per_group in groupings]
    own = [Tier(True, grouped)] if pooling == "auto" else []
    if unit_free:
        return own + [Tier(False, per_group) for per_group in groupings]
    pools = [
        Tier(False, per_group, scale)
        for scale in range(LAGGED if lag > 1 else CHANGE, RAW + 1)
        for per_group in groupings
        if not (per_group and scale == FLAT)
    ]
    return own + pools


def scale_lag(season_length: int | None, horizon: int) -> int:
    """The lag of the best scale. Changes over one date miss both a season and a trend."""
    return season_length if season_length and season_length > 1 else max(1, horizon // 2)


def with_scales(
    forecasts: Forecasts, history: History, lag: int, *, calibrating: bool
) -> Forecasts:
    """Attach each kind of scale, as known at the origin. NaN marks a kind that does not apply."""
    change, count = history.mean_change(forecasts.series, forecasts.origin, SCALE_SPAN)
    if calibrating:
        # A scale from one or two changes is so noisy that it would widen the pool for everyone.
        change[count < min(_STEADY_COUNT, np.median(count))] = np.nan
    flat = np.flatnonzero(change == 0)
    constant = np.full((len(forecasts), 1), np.nan)
    if len(flat):
        until = np.minimum(forecasts.origin[flat], history.last[forecasts.series[flat]])
        recent = history.window(forecasts.series[flat], until - SCALE_SPAN, SCALE_SPAN + 1)
        constant[flat, 0] = np.fmax.reduce(recent, axis=1)

    magnitude = np.abs(forecasts.point)
    size = np.einsum("ij->i", magnitude) / forecasts.horizon
    if len(gaps := np.flatnonzero(np.isnan(size))):
        size[gaps] = ratio(np.nansum(magnitude[gaps], 1), np.isfinite(magnitude[gaps]).sum(1))
    lagged = np.full(len(forecasts), np.nan)
    if lag > 1:
        lagged, count = history.mean_change(forecasts.series, forecasts.origin, SCALE_SPAN, lag)
        # A cycle that repeats exactly leaves only rounding noise.
        lagged[(count < _STEADY_COUNT) | ~(lagged > 1e-9 * change)] = np.nan
    scales = np.column_stack([lagged, change, change == 0, size, np.ones(len(size))])
    scales[scales == 0] = np.nan
    return replace(forecasts, scales=scales[:, None], constant=constant)


def fall_through(
    tiers: Sequence[Tier],
    scorer: Scorer,
    forecasts: Forecasts,
    look_up: Callable[[int, Forecasts, Array | slice], Array],
) -> Array:
    """Thresholds from the first tier that serves each cell, or NaN where none does.

    `look_up(tier number, forecasts, rows)` answers for some of the rows, in the tier's unit and
    with NaN where it has too few scores. Axes after (row, step, level, tail) pass through.
    """
    thresholds = unserved = None
    for number, tier in enumerate(tiers):
        rows: Array | slice = slice(None)
        if unserved is not None:
            divisor = tier.divisor(forecasts)
            rows = unserved if divisor is None else unserved[~np.isnan(divisor.ravel()[unserved])]
            if not len(rows):
                continue
        part = forecasts if unserved is None else forecasts.take(rows)
        found = look_up(number, part, rows)
        further_axes = (..., *[None] * (found.ndim - 4))
        if (divisor := tier.divisor(part)) is not None:
            found = found * divisor[further_axes]
        if tier.scale == FLAT:
            # A history that never moved has no scale. Its band reaches the constant at least.
            assert part.constant is not None
            steps = scorer.step_counts(part.horizon)
            found = np.fmax(found, scorer.scores(part, part.constant * steps)[further_axes])
        if thresholds is None:
            thresholds = found
        else:
            thresholds[rows] = np.where(np.isnan(thresholds[rows]), found, thresholds[rows])
        if not (unknown := np.isnan(thresholds)).any():
            break
        unserved = np.flatnonzero(unknown.reshape(len(unknown), -1).any(axis=1))
    assert thresholds is not None
    return thresholds
