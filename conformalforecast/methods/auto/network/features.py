"""What the network is told about a series' past. All of it is free of units.

The shipped weights fit these features and no others. After any change, run `make network`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from conformalforecast.core.arrays import Array, Table
from conformalforecast.methods.auto.network.cycles import Cycle, at_phase, long_season
from conformalforecast.methods.auto.network.scaling import Bend, size_of, tamed
from conformalforecast.methods.auto.network.statistics import (
    at,
    averages,
    by_phase,
    changes,
    count_known,
    lines,
    moving_mean,
    or_zero,
    padded,
    quantiles,
)

_BEND = 2.0
# Dates that are shown one by one, and dates behind all but the seasonal statistics.
_NEWEST, _RECENT = 20, 256
_LEVEL_MEMORIES = (0.04, 0.8, 1.5, 3, 6, 12, 24, 64, 400)
_SLOPE_MEMORIES = (1, 3, 8, 20, 60, 400)
_LINE_MEMORIES = (6, 16, 60)
_SIZE_MEMORIES = (1.5, 4, 12, 40, 200)
# Training hardly has a series that lies more of its own ranges from zero.
_FARTHEST_ZERO = 300
_LAGS = (2, 3, 4, 6, 8, 12, 16, 24, 36)


def history_length(season: int) -> int:
    """How many past dates the network reads."""
    longest = long_season(season) or season
    return max(128, min(16 * season, _RECENT), min(5 * longest, 840), 2 * longest + season)


@dataclass(frozen=True)
class Features(Table):
    """The network's inputs, and the units of its output: `base + scale * output`, unbent."""

    origin: Array
    """(row, feature), shared by all steps."""
    cell: Array
    """(row, step, feature)."""
    anchors: Array
    """(row, step, anchor): simple forecasts, of which the network's median is a weighted sum."""
    base: Array
    scale: Array
    bend: Bend
    floor: Array
    """(row, 1): 0 where the series has zeros and nothing below them, else minus infinity."""

    def targets(self, actual: Array) -> tuple[Array, Array]:
        """(row, step) actuals and their floors in the network's units, to train on."""
        target, zero = (
            (self.bend.apply(x) - self.base) / self.scale for x in (actual, 0 * self.base)
        )
        floor = np.where(self.floor == 0, zero, -np.inf)
        return target.clip(-1e4, 1e4).astype(np.float32), floor.astype(np.float32)

    def from_network(self, output: Array) -> Array:
        """(row, step, quantile) values in the series' units."""
        values = self.bend.undo(self.base[..., None] + self.scale[..., None] * output)
        return np.maximum(values, self.floor[..., None])


@dataclass
class _Description:
    """(row, n) statistics of the origin, and (row, step) statistics of the steps."""

    offsets: list[Array] = field(default_factory=list)
    sizes: list[Array] = field(default_factory=list)
    shares: list[Array] = field(default_factory=list)
    """Already free of units."""
    levels: list[Array] = field(default_factory=list)
    """Anchors that are the same at every step."""
    step_anchors: list[Array] = field(default_factory=list)
    step_sizes: list[Array] = field(default_factory=list)
    step_shares: list[Array] = field(default_factory=list)


class _Curve(NamedTuple):
    """The bend, for values that are measured from the last one."""

    k: Array

    def straightened(self, values: Array) -> Array:
        return np.expm1(self.k * values) / self.k

    def bent(self, values: Array) -> Array:
        return np.log1p(np.maximum(self.k * values, -0.9)) / self.k


@np.errstate(all="ignore")
def features(past: Array, steps: Array, season: int) -> Features:
    """From (row, date) values that end on a known one, for (row, step) steps after that date."""
    past = tamed(padded(past, _NEWEST))
    bend, lowest = Bend.of(past, _BEND), np.fmin.reduce(past, axis=1, keepdims=True)
    bent = bend.apply(past)
    last = bent[:, -1:].copy()
    bent -= last
    # Within [-1, 1], single precision serves data of any size.
    reach = np.fmax.reduce(np.abs(bent), axis=1, keepdims=True)
    reach = np.where(reach > 1e-12 * np.abs(last), reach, size_of(last))
    y = (bent / reach).astype(np.float32)
    zero = (-last / reach).clip(-_FARTHEST_ZERO, _FARTHEST_ZERO).astype(np.float32)

    found, adjusted, pattern = _Description(), y, np.zeros(steps.shape, np.float32)
    for period in (season, long_season(season)):
        cycle = Cycle.of(adjusted, period)
        pattern += _describe_cycle(found, cycle, adjusted, steps, period)
        adjusted = cycle.removed_from(adjusted)
    recent = np.ascontiguousarray(adjusted[:, -_RECENT:])
    level = _describe_level(found, recent, steps)
    curve = _Curve((bend.k * reach).astype(np.float32))
    _describe_lines(found, recent, steps, level, curve)
    scale = _describe_moves(found, recent, y[:, -_RECENT:])
    base = level + pattern
    _describe_same_phase(found, y, steps, season, base)
    _describe_growth(found, y, steps, season, base, curve)
    _describe_last_time(found, adjusted, steps, season)
    _describe_zeros(found, past, steps, season)
    _describe_situation(found, y, steps, season)
    found.offsets += [zero - level]
    found.step_shares += [np.arcsinh((zero - base) / scale) / 2]
    found.shares += [lowest == 0, lowest < 0, 1 - np.exp(-bend.k * np.abs(last))]
    found.shares += [np.log(bend.k * reach * scale + 1e-3) / 4 + 1]

    floor = np.where(lowest == 0, 0, -np.inf)
    return Features(*_inputs(found, scale, steps), last + base * reach, scale * reach, bend, floor)


def _describe_cycle(
    found: _Description, cycle: Cycle, values: Array, steps: Array, period: int
) -> Array:
    """Returns the trusted part of the pattern at each step."""
    usual = at_phase(cycle.usual, steps)
    trusted = cycle.trust * usual
    neighbours = (np.roll(cycle.usual, 1, axis=1) + np.roll(cycle.usual, -1, axis=1)) / 2
    found.step_anchors += [usual - trusted, -trusted, at_phase(neighbours, steps) - usual]
    found.step_anchors += [at_phase(cycle.recent, steps) - trusted]
    found.levels += [(cycle.recent - cycle.trust * cycle.usual)[:, -1:]]

    period = max(period, 1)
    same_phase, _ = _last_in_phase(steps, period)
    cycles = [at(cycle.detrended, same_phase - back * period) for back in range(2)]
    found.step_anchors += [values - trusted for values in cycles]
    nearby = (np.roll(cycle.noise, 1, axis=1) + np.roll(cycle.noise, -1, axis=1)) / 2
    found.step_sizes += [at_phase(cycle.noise, steps), at_phase(nearby, steps)]

    growth = changes(values[:, -max(_RECENT, 3 * period) :], period)
    strength = cycle.usual.std(axis=1, keepdims=True)
    found.sizes += [
        averages(np.abs(growth), 2, 12, 200),
        averages(np.abs(changes(growth)), 12, 200),
    ]
    found.sizes += [np.where(strength > 0, strength, np.nan), averages(cycle.noise, np.inf, 1)]
    found.shares += [cycle.trust, strength > 0]
    return trusted


def _describe_level(found: _Description, recent: Array, steps: Array) -> Array:
    """Of the values without their seasons. Returns the level that the anchors are measured from."""
    levels, slopes = averages(recent, *_LEVEL_MEMORIES), averages(changes(recent), *_SLOPE_MEMORIES)
    level = levels[:, 2:3]
    near, far = quantiles(recent[:, -16:]) - level, quantiles(recent[:, -96:]) - level
    jumps = quantiles(changes(recent[:, -49:]))
    found.offsets += [recent[:, -_NEWEST:] - level, levels - level, 3 * slopes, near, far, jumps]
    found.levels += [levels - level, near[:, 4:5], far[:, 4:5], recent[:, -3:-1] - level]
    # The level lags a trend by about one date.
    ahead = steps.astype(np.float32) + 1
    found.step_anchors += [slopes[:, :1] * np.minimum(ahead, 4), jumps[:, 4:5] * ahead]
    found.step_anchors += [slope[:, None] * ahead for slope in slopes.T[1:]]
    return level


def _describe_lines(
    found: _Description, recent: Array, steps: Array, level: Array, curve: _Curve
) -> None:
    """Lines through the bent values, for growth, and through the unbent ones, for steady gains."""
    ahead = steps.astype(np.float32)
    starts, slopes, misfits = lines(recent, *_LINE_MEMORIES)
    found.step_anchors += list(starts.T[..., None] + slopes.T[..., None] * ahead - level)
    found.sizes += [misfits]

    starts, slopes, misfits = lines(curve.straightened(recent), *_LINE_MEMORIES)
    unbent = starts.T[..., None] + slopes.T[..., None] * ahead
    found.step_anchors += list(curve.bent(unbent) - level)
    found.sizes += [misfits]


def _describe_moves(found: _Description, recent: Array, with_seasons: Array) -> Array:
    """How far the series moves over short and long lags. Returns the scale of all features."""
    change = changes(recent)
    moves = averages(np.abs(change), *_SIZE_MEMORIES)
    seasonal_moves = averages(np.abs(changes(with_seasons)), 40)
    found.sizes += [moves, seasonal_moves, np.sqrt(averages(change**2, 12, 200))]
    found.sizes += [averages(np.abs(changes(change)), 4, 16, 200)]
    for lag in _LAGS:
        moved = changes(recent, lag)
        found.sizes += [averages(np.abs(moved), 16, 200)]
        if lag in (2, 4, 8, 16):
            found.sizes += [averages(np.abs(changes(moved, lag)), 16, 200)]
    found.shares += [averages(1 - np.abs(np.sign(changes(with_seasons))), 16)]
    scale = (moves[:, 2:3] + moves[:, 3:4]) / 2 + 0.02 * seasonal_moves
    return np.where(scale > 0, np.maximum(scale, 1e-5), np.float32(0.1))


def _last_in_phase(steps: Array, period: int) -> tuple[Array, Array]:
    """For each step, the newest past column at its phase, and how many cycles before it that is."""
    cycles = (steps - 1) // period + 1
    return steps - 1 - cycles * period, cycles


def _describe_same_phase(
    found: _Description, y: Array, steps: Array, season: int, base: Array
) -> None:
    """Seasonal naive forecasts, which need no decomposition."""
    column, cycles_ahead = _last_in_phase(steps, season)
    newest = np.stack([at(y, column - back * season) - base for back in range(5)])
    found.step_anchors += [*newest[:3], np.fmin.reduce(newest), np.fmax.reduce(newest)]
    first, second, third = newest[:3]
    median = np.maximum(np.minimum(first, second), np.minimum(np.maximum(first, second), third))
    recent = y[:, -max(_RECENT, 8 * season) :]
    growth = averages(changes(recent, season), 0.04, 3, 20)
    found.step_anchors += [median]
    found.step_anchors += [first + rate[:, None] * cycles_ahead.astype("f4") for rate in growth.T]

    means, _ = by_phase(recent, season, 2, 8)
    found.step_anchors += [at_phase(mean, steps) - base for mean in means]
    for repeated in (changes(recent, season), changes(changes(recent), season)):
        sizes, _ = by_phase(np.abs(padded(repeated, season)), season, 3, 12)
        found.step_sizes += [at_phase(size, steps) for size in sizes]
    found.step_shares += [np.isnan(first)]


def _describe_growth(
    found: _Description, y: Array, steps: Array, season: int, base: Array, curve: _Curve
) -> None:
    """Whether a cycle is the last one times a factor, plus an amount, or with its change repeated."""
    column, cycles_ahead = _last_in_phase(steps, season)
    ahead = cycles_ahead.astype(np.float32)
    recent = np.ascontiguousarray(y[:, -max(_NEWEST, 5 * season) :])
    straight, usual = curve.straightened(recent), averages(recent, 2 * season)
    first, second = at(straight, column), at(straight, column - season)
    gains = changes(straight, season)
    guesses = [first + gain[:, None] * ahead for gain in averages(gains, 0.04, 3, 20).T]
    guesses += [first + (first - second) * ahead]
    found.step_anchors += [curve.bent(guess) - base for guess in guesses]
    found.step_shares += [(curve.k * (base - usual)).clip(-3, 3)]
    for growth in (changes(recent, season), gains / np.exp(curve.k * usual)):
        for lag in (season // 2 + 1, season):
            found.sizes += [averages(np.abs(changes(growth, lag)), 2 * season + 8)]


def _describe_last_time(found: _Description, adjusted: Array, steps: Array, season: int) -> None:
    """What followed this point of the longest cycle last time, and how well that has repeated."""
    longest = long_season(season) or season
    span = season if longest > season else 3
    smooth = moving_mean(adjusted, span)
    column, _ = _last_in_phase(steps, longest)
    then = at(smooth, column - steps)
    around = at(smooth, np.minimum(column + span // 2, -1))
    # One date further back is the same day of the year, where 52 weeks give the same weekday.
    found.step_anchors += [
        at(adjusted, column) - then,
        at(adjusted, column - 1) - then,
        around - then,
    ]
    found.step_shares += [np.isnan(then)]
    for moved in (changes(smooth, span), adjusted - smooth):
        now, before = moved[:, longest:][:, -_RECENT:], moved[:, :-longest][:, -_RECENT:]
        found.shares += [2 * averages(now * before, 200) / averages(now**2 + before**2, 200)]


def _describe_zeros(found: _Description, past: Array, steps: Array, season: int) -> None:
    is_zero = 1 - np.abs(np.sign(past[:, -max(_RECENT, 8 * season) :])).astype(np.float32)
    (shares,), _ = by_phase(is_zero, season, 6)
    found.shares += [averages(is_zero, 1, 4, 16, 200)]
    found.step_shares += [at_phase(shares, steps)]


def _describe_situation(found: _Description, y: Array, steps: Array, season: int) -> None:
    known, ones = count_known(y), np.ones((len(y), 1))
    found.shares += [np.log(known) / 3, 2 / (1 + known), np.log(known / season).clip(-1, 3) / 2]
    found.shares += [ones * np.log(season) / 3, ones * long_season(season) / season / 52]
    found.shares += [1 - count_known(y[:, -_NEWEST:]) / _NEWEST]
    ahead = np.log(steps.astype(np.float32))
    found.step_shares += [ahead / 2, np.exp(-ahead), (ahead - np.float32(np.log(season))) / 2]
    found.step_shares += [
        (ahead - np.log(known)).clip(-3, 3) / 2,
        ((steps - 1) % season + 1) / season,
    ]


def _inputs(found: _Description, scale: Array, steps: Array) -> tuple[Array, Array, Array]:
    """The statistics over the scale, squashed to a few units. What is unknown becomes 0."""

    def side_by_side(parts: list[Array]) -> Array:
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def by_step(parts: list[Array]) -> Array:
        table = np.empty((len(parts), *steps.shape), np.float32)
        for layer, part in zip(table, parts, strict=True):
            layer[...] = part
        return table

    def squashed(offsets: Array) -> Array:
        return np.copysign(np.log1p(np.abs(offsets)), offsets)

    def log_of(sizes: Array) -> Array:
        return 0.7 * np.log(sizes.clip(0.01, 300))

    offsets, sizes = side_by_side(found.offsets) / scale, side_by_side(found.sizes) / scale
    origin = side_by_side([squashed(offsets), log_of(sizes), *found.shares])
    anchors = by_step(found.step_anchors + list(side_by_side(found.levels).T[..., None])) / scale
    step_sizes = by_step(found.step_sizes) / scale
    shown = squashed(anchors[: len(found.step_anchors)])
    cell = np.concatenate([shown, log_of(step_sizes), by_step(found.step_shares)])
    # No sensible forecast lies further off, and a weight of almost zero must be able to mute one.
    limit = 15 + 2 * steps.astype(np.float32)
    anchors = np.minimum(np.maximum(anchors, -limit), limit)
    cell, anchors = (np.moveaxis(or_zero(table), 0, -1) for table in (cell, anchors))
    return or_zero(origin), cell, anchors
