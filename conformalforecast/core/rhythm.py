"""Whether a backtest's origins all fell at one point of the season, such as noon."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from conformalforecast.core.arrays import Array, take_or
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.saved import Saved

_ANY = -1
_HOURS = 24


@dataclass(frozen=True)
class Rhythm(Saved):
    """If they did, each step was only ever scored at one time of day or on one weekday."""

    TAG = "rhythm"
    KEYS = ("every", "phases")

    every: int
    """The origins of a series lie a multiple of this apart, which is 1, a season or half of one."""
    phases: Array
    """For each series, its origins modulo `every`. Empty where that is 1."""

    @classmethod
    def of(cls, backtest: Forecasts, season: int) -> Rhythm:
        """From a backtest that is sorted by series and origin."""
        every = 1
        if season > 1:
            gaps = np.diff(backtest.origin)[np.diff(backtest.series) == 0]
            every = math.gcd(int(np.gcd.reduce(gaps)), season) if len(gaps) else 1
        if every == 1 or 2 * every < season:
            return cls(1, np.empty(0, dtype=np.int64))
        phases = np.full(backtest.series[-1] + 1, _ANY)
        phases[backtest.series] = backtest.origin % every
        return cls(every, phases)

    def is_broken(self, series: Array, origin: Array) -> Array:
        """Which origins fall at a point of the season that the backtest never started from."""
        phases = take_or(self.phases, series, _ANY)
        # A clock change moves a daily origin by an hour.
        hour = 0 if self.every % _HOURS else self.every // _HOURS
        is_usual = np.isin((origin - phases) % self.every, (0, hour, self.every - hour))
        return (phases != _ANY) & ~is_usual
