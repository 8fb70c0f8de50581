"""The size of each series at each origin, by which its scores are divided to join a pool."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from conformalforecast.core.arrays import Array, ratio, sample_rows
from conformalforecast.core.forecasts import ScaledForecasts
from conformalforecast.core.history import History
from conformalforecast.core.ranks import RATE_DIGITS
from conformalforecast.core.saved import Saved

SCALE_SPAN = 64
"""Dates of history behind a scale."""
# Kinds of scale, best first. Each has its own pool, since their units differ.
LAGGED, CHANGE, FLAT, SIZE, RAW = range(5)
# A mean of fewer changes than this is too noisy to be a scale.
_STEADY_COUNT = 6
# The variance of the size of a normal change, over its squared mean.
_NORMAL_VARIANCE = np.pi / 2 - 1
_MOST_ROWS = 1_000


def with_scales(
    forecasts: ScaledForecasts,
    history: History,
    lag: int,
    sized: Array,
    usual: float,
    *,
    calibrating: bool,
) -> ScaledForecasts:
    """With each kind of scale, that of `SIZE` from `sized`. Nothing after a row's origin is read.

    `usual` is how many changes the backtest's scales rest on.
    """
    series, origin = forecasts.series, forecasts.origin
    change, count = history.mean_change(series, origin, SCALE_SPAN)
    if calibrating:
        # A scale from one or two changes is so noisy that it would widen the pool for everyone.
        change[count < min(_STEADY_COUNT, np.median(count))] = np.nan

    lagged, lagged_count = np.full((2, len(forecasts)), np.nan)
    if lag > 1:
        lagged, lagged_count = history.mean_change(series, origin, SCALE_SPAN, lag)
        # A cycle that repeats exactly leaves only rounding noise.
        lagged[(lagged_count < _STEADY_COUNT) | ~(lagged > 1e-9 * change)] = np.nan

    constant = np.full((len(forecasts), 1), np.nan)
    if len(flat := np.flatnonzero(change == 0)):
        until = np.minimum(origin[flat], history.last[series[flat]])
        recent = history.window(series[flat], until - SCALE_SPAN, SCALE_SPAN + 1)
        constant[flat, 0] = np.fmax.reduce(recent, axis=1)

    magnitude = np.abs(sized)
    size = np.einsum("ij->i", magnitude) / forecasts.horizon
    if len(gaps := np.flatnonzero(np.isnan(size))):
        size[gaps] = _row_means(magnitude[gaps])

    # Two or three equal values do not show that a series never moves.
    is_flat = (change == 0) & (count >= min(_STEADY_COUNT, usual))
    scales = np.column_stack([lagged, change, is_flat, size, np.ones(len(size))])
    scales[scales == 0] = np.nan
    changes = np.column_stack([lagged_count, count]).astype(np.float32)
    return replace(forecasts, scales=scales[:, None], constant=constant, changes=changes[:, None])


def steadied(
    backtest: ScaledForecasts, history: History, lag: int, last_dates: Array
) -> ScaledForecasts:
    """A backtest whose scales from short histories are drawn half way to those at each window's end.

    A later forecast has a longer history than the backtest's origins had. Their noisier scales would
    make the pool too wide for it. Nothing after a series' `last_dates` is read.
    """
    if backtest.scales is None or backtest.changes is None:
        return backtest
    scales = backtest.scales.copy()
    for kind, own_lag in ((LAGGED, lag), (CHANGE, 1)):
        rows = np.flatnonzero(
            (backtest.changes[:, 0, kind] < SCALE_SPAN) & (scales[:, 0, kind] > 0)
        )
        if len(rows):
            series = backtest.series[rows]
            until = np.minimum(backtest.origin[rows] + backtest.horizon, last_dates[series])
            later, _ = history.mean_change(series, until, SCALE_SPAN, own_lag)
            scales[rows, 0, kind] *= np.sqrt(np.where(later > 0, later / scales[rows, 0, kind], 1))
    return replace(backtest, scales=scales)


@dataclass(frozen=True)
class ScaleNoise(Saved):
    """How noisy the scales of one kind are in a backtest."""

    TAG = "scale noise"
    KEYS = ("changes", "worth")

    changes: int
    """How many they usually rest on."""
    worth: float
    """Of each change, in independent normal ones."""

    @classmethod
    def of(cls, backtest: ScaledForecasts, history: History, kind: int, lag: int) -> ScaleNoise:
        """From how far the scale of a few changes strays from that of all."""
        assert backtest.scales is not None and backtest.changes is not None
        rows = np.flatnonzero(backtest.scales[:, 0, kind] > 0)
        if not len(rows):
            return cls(0, 1.0)
        usual = round(1 / np.mean(1 / backtest.changes[rows, 0, kind], dtype=float))
        rows = sample_rows(rows[backtest.changes[rows, 0, kind] >= 2 * _STEADY_COUNT], _MOST_ROWS)
        series, start = backtest.series[rows], backtest.origin[rows] - SCALE_SPAN + 1
        later, earlier = (history.window(series, start - back, SCALE_SPAN) for back in (0, lag))
        sizes = np.abs(later - earlier)
        one, few, whole = (_row_means(sizes[:, -span:]) for span in (1, _STEADY_COUNT, SCALE_SPAN))
        whole[whole == 0] = np.nan
        share_left = 1 - _STEADY_COUNT / backtest.changes[rows, 0, kind]
        # Changes over a long lag overlap, and may be worth fewer. Those of a steady trend are all
        # alike, and worth many.
        overlapping = _NORMAL_VARIANCE / _mean(_STEADY_COUNT * (few / whole - 1) ** 2 / share_left)
        alike = 0.5 / _mean(np.log((one / whole).clip(1e-3)) ** 2)
        return cls(usual, float(max(alike, np.clip(overlapping, 1 / lag**0.5, 1))))

    def factor(self, changes: Array, tail: Array) -> Array:
        """What a pool's thresholds at `tail` chances grow by, for scales from fewer changes.

        Scores over such a scale have longer tails, as Student's t has with fewer degrees of freedom.
        The result has the axis of `changes`, and then those of `tail`.
        """
        from scipy.special import stdtrit

        counts, position = np.unique(np.append(changes, self.changes), return_inverse=True)
        freedom = max(self.worth, 1) + (counts.reshape(-1, *[1] * tail.ndim) - 1) * self.worth
        quantiles = stdtrit(freedom, tail.round(RATE_DIGITS).clip(1e-9, 0.45))
        return (quantiles / quantiles[position[-1]])[position[:-1]]


def noise_of(backtest: ScaledForecasts, history: History, lag: int) -> tuple[ScaleNoise, ...]:
    """Of the `LAGGED` and the `CHANGE` scales, where there are scales."""
    if backtest.scales is None:
        return ()
    kinds = (LAGGED, lag), (CHANGE, 1)
    return tuple(ScaleNoise.of(backtest, history, *kind) for kind in kinds)


def _row_means(values: Array) -> Array:
    return ratio(np.nansum(values, axis=1), np.isfinite(values).sum(axis=1))


def _mean(squares: Array) -> float:
    """Positive, and infinite where none is known."""
    known = squares[~np.isnan(squares)]
    return max(float(known.mean()), 1e-18) if len(known) else np.inf
