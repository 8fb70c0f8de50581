"""The patterns that repeat in a series, found by classical decomposition."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.methods.auto.network.statistics import (
    at,
    averages,
    by_phase,
    moving_mean,
    or_zero,
    spans_most_of,
)

_DATES_IN_A_DAY = (24, 48, 96, 144, 288)


def long_season(season: int) -> int:
    """The week of data finer than a day, the year of daily data, or else 0."""
    if season in _DATES_IN_A_DAY:
        return 7 * season
    return 52 * season if season in (5, 6, 7) else 0


def short_season(season: int) -> int:
    """The day of a week of hours, or the week of a year of days. The network reads both cycles."""
    within = (short for short in (7, *_DATES_IN_A_DAY) if season - long_season(short) in (0, 1))
    return next(within, season)


class Cycle(NamedTuple):
    """One pattern. Its (row, phase) tables start with the date after the origin."""

    detrended: Array
    """(row, date) values less their mean over the cycle around them."""
    usual: Array
    recent: Array
    noise: Array
    """How far values stray from `usual`."""
    trust: Array
    """(row, 1): the share of the pattern's variance that noise does not account for."""

    @classmethod
    def of(cls, values: Array, period: int) -> Cycle:
        if period < 2 or not spans_most_of(values, period):
            unknown = np.full((len(values), 1), np.nan, np.float32)
            nothing = np.zeros_like(unknown)
            return cls(unknown, nothing, unknown, unknown, nothing)
        detrended = values - _trend(values, period)
        (usual, recent), (weights, _) = by_phase(detrended, period, 10, 2.5)
        usual = or_zero(usual)
        strayed = detrended - _repeated(usual, values.shape[1])
        (variance,), _ = by_phase(strayed**2, period, 10)

        # The estimator of James and Stein. One cycle cannot tell a pattern from noise at all.
        spare_cycles = weights.mean(axis=1, keepdims=True) - 1
        noise = averages(variance, np.inf) / np.maximum(spare_cycles, 1e-6)
        trust = or_zero((1 - noise / (usual**2).mean(axis=1, keepdims=True)).clip(0, 1))
        trust *= (4 * spare_cycles).clip(0, 1)
        return cls(detrended, usual, recent, np.sqrt(variance), trust)

    def removed_from(self, values: Array) -> Array:
        return values - _repeated(self.trust * self.usual, values.shape[1])


def at_phase(table: Array, steps: Array) -> Array:
    """A (row, phase) table's values at (row, step) steps after the origin."""
    period = table.shape[1]
    return table if period == 1 else at(table, (steps - 1) % period - period)


def _repeated(table: Array, length: int) -> Array:
    return np.tile(table, length // table.shape[1] + 1)[:, -length:]


def _trend(values: Array, period: int) -> Array:
    """The centred moving mean. Its last half cycle goes on at the last cycle's slope."""
    trailing = moving_mean(values, period)
    slope = or_zero(trailing[:, -1:] - at(trailing, -1 - period)) / period
    ahead = trailing[:, -1:] + slope * np.arange(1, period // 2 + 1, dtype="f4")
    centred = np.concatenate([trailing, ahead], axis=1)
    if period % 2 == 0:
        centred = (centred[:, 1:] + centred[:, :-1]) / 2
    centred = centred[:, -values.shape[1] :]
    return np.where(np.isnan(centred), trailing, centred)
