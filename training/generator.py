"""Made-up series: the only data that the shipped network is trained on.

A series is a sum of parts whose sizes vary over orders of magnitude, seen through a link that makes
it additive, multiplicative, floored or a count. Numba compiles it, and keeps its own random state.
"""

import numpy as np
from numba import njit
from numpy.random import gamma, normal, poisson, randint, random, standard_t, uniform


@njit
def seed(value: int) -> None:
    np.random.seed(value)


@njit
def chance(probability: float) -> bool:
    return random() < probability


@njit
def between(low: float, high: float) -> float:
    """Log-uniform."""
    return low * (high / low) ** random()


@njit
def lingering(shocks: np.ndarray, memory: float, lag: int = 1) -> np.ndarray:
    """An autoregression that forgets over `memory` lags, with the variance of its shocks."""
    kept = np.exp(-1 / memory)
    fresh, values = np.sqrt(1 - kept**2), shocks.copy()
    for t in range(lag, len(values)):
        values[t] = kept * values[t - lag] + fresh * shocks[t]
    return values


@njit
def wander(length: int, memory: float) -> np.ndarray:
    return lingering(normal(0, 1, length), memory)


@njit
def rare(length: int, rate: float) -> np.ndarray:
    return (random(length) < rate) * 1.0


@njit
def repeated(cycle: np.ndarray, length: int) -> np.ndarray:
    return cycle[np.arange(length) % len(cycle)]


@njit
def shocks(volatility: np.ndarray) -> np.ndarray:
    length = len(volatility)
    values = standard_t(between(2.8, 12), length) * 0.8 if chance(0.6) else normal(0, 1, length)
    if chance(0.25):
        values += uniform(-0.4, 0.4) * (np.minimum(np.abs(values), 4) ** 1.5 - 0.85)
    return values * volatility


@njit
def shape(period: int) -> np.ndarray:
    """One cycle, with mean 0 and deviation 1: smooth, rough, peaked, or on and off."""
    angle = 2 * np.pi * np.arange(period) / period
    cycle, smoothness = np.zeros(period), uniform(0.7, 2.5) if chance(0.8) else 0.2
    for harmonic in range(1, min(period // 2, 26) + 1):
        cycle += normal() * np.cos(harmonic * angle + uniform(0, 7)) / harmonic**smoothness
    cycle /= cycle.std() + 1e-9
    if chance(0.2):
        cycle = np.exp(uniform(-1.2, 1.2) * cycle)
    elif chance(0.2):
        cycle = np.tanh(between(1, 5) * (cycle + uniform(-1, 1)))
    if chance(0.25):
        cycle[randint(period)] += normal(1, 3) * cycle.std()
    return (cycle - cycle.mean()) / (cycle.std() + 1e-9)


@njit
def trend(volatility: np.ndarray, slowness: float) -> np.ndarray:
    """`slowness` is about 1 for yearly data. Finer data move less from one date to the next."""
    length = len(volatility)
    steps = np.zeros(length)
    if chance(0.65):
        steps += between(0.05, 2.5) / slowness**0.4 * shocks(volatility)
    if chance(0.4):
        memory = between(0.7, 40) * slowness**0.5
        steps += between(0.03, 2) / slowness * lingering(shocks(volatility), memory)
    if chance(0.55):
        steps += between(0.05, 3) / slowness * (1 if chance(0.75) else -1)
    if chance(0.2):
        turns = rare(length, between(0.005, 0.05) / slowness**0.5) * normal(0, 1, length)
        steps += between(0.05, 1.5) / slowness * turns.cumsum()
    if chance(0.25):
        steps += between(1, 8) * rare(length, between(0.002, 0.03)) * normal(0, 1, length)
    return steps.cumsum()


@njit
def economy(volatility: np.ndarray, season: int) -> np.ndarray:
    """Smooth growth at a rate that lasts, with booms and the odd slump."""
    length = len(volatility)
    growth = between(0.1, 4) * (1 if chance(0.85) else -0.5) / season**0.5 + shocks(volatility)
    growth += (
        between(0.1, 2) * lingering(shocks(volatility), between(0.7, 6) * season**0.7) / season**0.4
    )
    growth += between(0.05, 1.5) * wander(length, between(5, 50) * season) / season**0.5
    if chance(0.4):
        growth -= between(2, 8) * lingering(
            rare(length, 0.06 / season), between(0.3, 1) * season**0.5
        )
    return growth.cumsum()


@njit
def swings(volatility: np.ndarray, season: int) -> np.ndarray:
    """What comes and goes: noise, slow swings and cycles of no fixed length."""
    length = len(volatility)
    values = (between(0.02, 1) if chance(0.3) else 1.0) * shocks(volatility)
    for _ in range(2):
        if chance(0.6 if season > 20 else 0.4):
            slow = lingering(shocks(volatility), between(0.7, 15 + 4 * season))
            if chance(0.4):
                slow = 1.4 * lingering(slow, between(0.5, 1 + season / 4))
            values += between(0.3, 8 if season > 20 else 4) * slow
    if chance(0.1):
        angle = 2 * np.pi * np.arange(length) / between(3, 40 + 6 * season)
        memory = between(5, 300)
        wave = wander(length, memory) * np.cos(angle) + wander(length, memory) * np.sin(angle)
        values += between(0.5, 6) * wave
    if chance(0.05):
        values[1:] -= uniform(0.1, 0.6) * values[:-1].copy()
    return values


@njit
def seasonality(pattern: np.ndarray, season: int, long_season: int) -> np.ndarray:
    length, size = len(pattern), between(0.2, 8) if chance(0.7) else between(4, 40)
    is_clean = chance(0.1)
    size *= between(2, 30) if is_clean else 1
    values = size * pattern
    if chance(0.1 if is_clean else 0.6):
        # Its strength varies, as the sun's does with the clouds, while one end of it may stay put.
        values -= values.min() if chance(0.4) else values.max() if chance(0.3) else 0.0
        weather = wander(length, season * between(0.2, 30))
        if chance(0.3):
            weather = -0.6 * np.maximum(weather + 0.5, 0) ** 2
        values *= np.exp(between(0.02, 0.4) * weather)
    if chance(0.5):
        change = wander(length, season * between(1, 40))
        if is_clean or chance(0.2):
            change = lingering(wander(length, season * between(10, 300)), season * between(1, 10))
        values += size * between(0.05, 0.7) * change * repeated(shape(season), length)
    if chance(0.4):
        blurred = wander(length, between(0.2, 0.3 + season / 6))
        values += min(size, 3) * between(0.15, 1) * lingering(blurred, between(1, 20), season)
    if long_season == 7 * season and chance(0.15 if is_clean else 0.7):
        is_weekend = (np.arange(length) + randint(long_season)) // season % 7 < randint(1, 3)
        if chance(0.4):
            is_weekend |= np.repeat(rare(length // season + 1, 0.02), season)[:length] > 0
        other = repeated(shape(season), length) * between(0.1, 0.8) + normal(0, 0.8)
        values += between(0.1, 1.2) * is_weekend * (size * other - random() * values)
        values += size * between(0.02, 0.3) * repeated(shape(long_season), length)
    return values


@njit
def yearly(length: int, year: int) -> np.ndarray:
    """Summer and winter, and holidays that keep their weekday, keep their date or move."""
    values = between(0.2, 5) * repeated(shape(year), length)
    for _ in range(randint(0, 8)):
        day, span, effect = randint(year), int(between(1, 3 + year / 25)), normal(0, 4)
        period, moves = year + (year > 100 and chance(0.5)), chance(0.2) * year // 20
        for start in range(day, length, period):
            first = start + randint(moves + 1)
            values[first : first + span] += effect * uniform(0.6, 1.4)
    return values


@njit
def latent(length: int, season: int, long_season: int) -> np.ndarray:
    volatility = np.ones(length)
    if chance(0.6):
        volatility *= np.exp(uniform(0.1, 0.6) * wander(length, between(3, 200)))
    slowness = between(1, 30) if season == 1 and chance(0.4) else season**0.75
    slowness *= 4 if long_season else 1
    slowness **= random() if chance(0.2) else 1.0
    if chance(0.1):
        # A market price: no swings to speak of, and hardly a drift.
        return (shocks(volatility) + normal(0, 0.04)).cumsum()
    values = swings(volatility, season)
    is_economy = season <= 12 and not long_season and chance(0.45 / season**0.25)
    if is_economy:
        values *= between(0.03, 0.5 * season**0.7)
    if season > 1:
        pattern = repeated(shape(season), length)
        if season > 20 and chance(0.05):
            # The cycle is a little longer than it is said to be, as a tide's is.
            dates = np.arange(length) * 1.0
            pattern = np.interp(dates * (1 - between(0.002, 0.05)), dates, pattern)
        if chance(0.5):
            # Peaks are often the least certain, but any part of the cycle can be.
            doubt = uniform(-0.7, 1) * pattern + uniform(0, 0.6) * repeated(shape(season), length)
            values *= np.exp(uniform(0.3, 0.9) * doubt.clip(-2, 2))
        if chance(0.8):
            values += seasonality(pattern, season, long_season)
    if is_economy:
        values += economy(volatility, season)
    elif chance(0.8):
        values += trend(volatility, slowness)
    if long_season > 7 * season and chance(0.6):
        values += yearly(length, long_season)
    if season == 52 and chance(0.3):
        values += yearly(length, season)
    if chance(0.05 if is_economy else 0.25):
        spikes = rare(length, between(0.005, 0.25)) * gamma(2, 0.5, length)
        spikes = lingering(spikes, between(0.1, 2)) * (1 if chance(0.7) else -1)
        values += between(2, 10) * spikes
    return values


@njit
def compound(length: int, season: int, long_season: int) -> np.ndarray:
    """Real series are sums of unlike parts, means over a while, or have a season that was not named."""
    values = latent(length, season, long_season)
    if chance(0.3):
        other = latent(length, season, long_season)
        values += between(0.2, 1) * np.diff(values).std() / np.diff(other).std() * other
    if chance(0.1):
        values[1:] += uniform(0.2, 1) * values[:-1].copy()
    if chance(0.06):
        values += between(0.3, 3) * np.diff(values).std() * repeated(shape(randint(2, 32)), length)
    return values


@njit
def counts(rate: np.ndarray) -> np.ndarray:
    length = len(rate)
    if chance(0.6):
        evenness = between(0.3, 30)
        rate = rate * gamma(evenness, 1 / evenness, length)
    values = np.array([poisson(min(value, 1e9)) for value in rate]) * 1.0
    if chance(0.2):
        values *= np.ceil(gamma(between(0.5, 5), between(0.3, 5), length))
    return values


@njit
def observed(values: np.ndarray) -> np.ndarray:
    """The latent series through a link."""
    length, kind = len(values), random()
    values = values - values[length // 2 :].mean()
    spread = values[length // 2 :].std()
    # What is smooth is seldom a small count.
    kind *= 0.75 if np.abs(np.diff(values)).mean() < 0.1 * spread and chance(0.7) else 1
    if kind < 0.1:
        return values + normal(0, 2) * spread
    if kind < 0.31:
        return values - values.min() + between(0.05, 20) * spread
    if kind < 0.72:
        return np.exp((min(between(0.01, 0.4), 2 / spread) * values).clip(-12, 12))
    if kind < 0.78:
        floored = np.maximum(values + uniform(-0.7, 2) * spread, 0)
        return np.minimum(floored, between(1, 4) * spread) if chance(0.25) else floored
    rate = between(0.05, 60) * np.exp((between(0.08, 1.2) / spread * values).clip(-6, 4))
    if chance(0.2):
        # A product's life: it starts late, or fades out.
        ramp = (np.arange(length) - uniform(0.4, 1) * length) / between(0.5, 20)
        rate *= 0.5 + 0.5 * np.tanh(ramp if chance(0.4) else -ramp)
    sold = counts(rate)
    return sold * gamma(3, 1, length) if chance(0.1) else sold


@njit
def blemished(values: np.ndarray) -> np.ndarray:
    """With rounding, outages, stuck readings, typing errors and gaps."""
    length = len(values)
    if chance(0.08):
        grain = between(0.05, 1.5) * np.median(np.abs(np.diff(values)))
        values = np.rint(values / grain) * grain if grain > 0 else values
    if chance(0.12):
        is_stuck, longest = chance(0.3), between(1.1, 30)
        for start in np.flatnonzero(rare(length, between(0.003, 0.06) / longest**0.5)):
            values[start : start + int(between(1, longest))] = values[start] if is_stuck else 0
    if chance(0.03):
        values[randint(length)] *= between(3, 1000)
    if chance(0.15):
        longest = between(1.1, 12)
        for start in np.flatnonzero(rare(length, between(0.005, 0.2) / longest)):
            values[start : start + int(between(1, longest))] = np.nan
    return values


@njit
def generate(count: int, length: int, season: int, long_season: int) -> np.ndarray:
    """(count, length) series. `long_season` is a week of hours, a year of days, or 0."""
    panel = np.empty((count, length))
    for row in range(count):
        panel[row] = blemished(observed(compound(length, season, long_season)))
    return panel
