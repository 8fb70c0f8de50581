"""Unit-free features of a forecast, from what is known at its origin.

Origins lie on the last axis of every result, so that each feature is one contiguous block.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from conformalforecast.core.arrays import Array

VERSION = 1
"""Saved with each network."""

# A decay so fast that the average is the last known value.
_LAST = 1e-9


class KnownAtOrigin(NamedTuple):
    """What is known at N origins about forecasts of H steps. NaN is unknown; None is not used."""

    point: Array  # (N, H)
    past: Array | None = None  # (N, K): actuals up to and including the origin
    age: Array | None = None  # (N,): dates since the series began
    errors: Array | None = None  # (N, K): step-1 errors, actual - forecast, up to the origin
    band: Array | None = None  # (N, H, 2): the model's own interval
    covariates: Array | None = None  # (N, H, F)

    def take(self, rows: Array | slice) -> KnownAtOrigin:
        return KnownAtOrigin._make(None if part is None else part[rows] for part in self)


class Features(NamedTuple):
    """Network inputs."""

    origin: Array  # (features, N)
    cell: Array  # (features, H, N)
    anchors: Array  # (anchors, H, N): simple forecasts minus the point forecast, over the scale
    scale: Array  # (N,)


@dataclass
class _Raw:
    """Statistics shaped (N,), (H, 1) or (H, N). All but `plain` are in the units of the data."""

    scales: list[Array] = field(default_factory=list)  # in order of preference
    sizes: list[Array] = field(default_factory=list)
    signed: list[Array] = field(default_factory=list)
    anchors: list[Array] = field(default_factory=list)
    plain: list[Array] = field(default_factory=list)


def _periods(season: int) -> list[int]:
    # Hourly, half-hourly and quarter-hourly data also follow the week.
    return [season, 7 * season] if season in (24, 48, 96) else [season]


def history_length(season: int) -> int:
    """How many past actuals the features can use."""
    longest = _periods(season)[-1]
    return max(32, min(8 * longest, 96), min(3 * longest, 504), longest + season)


def _averages(values: Array, *decays: float) -> Array:
    """Exponentially weighted means of the known values in (K, N), one row for each decay."""
    weights = np.array(decays)[:, None] ** np.arange(len(values))[::-1]
    unknown = np.isnan(values)
    if unknown.any():
        values = np.where(unknown, 0, values)
    else:
        unknown = unknown[:, :2]
    # Not BLAS, whose rounding of a column depends on how many others there are.
    totals = np.einsum("dk,kn->dn", weights, (~unknown).astype(float))
    return np.einsum("dk,kn->dn", weights, values) / (totals if unknown.any() else totals[:, :1])


def _by_phase(values: Array, period: int, *decays: float) -> Array:
    """The same for each place in the cycle, starting with the date after the origin."""
    padding = np.full((-len(values) % period, values.shape[1]), np.nan)
    cycles = np.concatenate([padding, values]).reshape(-1, period * values.shape[1])
    return _averages(cycles, *decays).reshape(len(decays), period, -1)


def _describe_past(raw: _Raw, past: Array, point: Array, season: int) -> None:
    memory = max(season, 4)
    slow, medium, fast = 1 - 1 / (6 * memory), 1 - 1 / memory, 0.5
    steps = np.arange(len(point))
    last, level, mean = _averages(past, _LAST, medium, slow)
    change = np.diff(past, axis=0)
    moves = _averages(np.abs(change), slow, medium, fast)
    drift, trend, latest = _averages(change, slow, medium, _LAST)
    # Powers of raw values could overflow.
    surprise = (change - drift) / moves[0]
    square = surprise * surprise
    raw.sizes += [*moves, 0.1 * np.abs(level), _averages(np.abs(past - mean), slow)[0]]
    raw.sizes += [np.sqrt(_averages(square, slow)[0]) * moves[0]]
    raw.signed += [latest, trend * memory**0.5, point[-1] - point[0]]
    raw.signed += [np.cbrt(_averages(square * surprise, slow)[0]) * moves[0]]
    raw.anchors += [last - point, level - point]
    known = np.count_nonzero(~np.isnan(past), axis=0)
    zeros = np.count_nonzero(past == 0, axis=0)
    raw.plain += [zeros / known, 2 / (1 + known), np.minimum(known / (2 * season), 1)]

    for period in _periods(season):
        phase, cycles = steps % period, steps[:, None] // period + 1
        growth = past[period:] - past[:-period]
        size = np.abs(growth)
        sizes = _averages(size, slow, medium, fast)
        rates = _averages(growth, slow, medium, fast, _LAST)
        previous, profile = _by_phase(past, period, _LAST, 0.75)
        naive = previous[phase] - point
        raw.sizes += [*sizes, _averages(np.abs(growth - rates[0]), slow)[0]]
        raw.sizes += [*_averages(np.abs(np.diff(growth, axis=0)), slow, medium)]
        raw.signed += [rates[0], rates[2]]
        raw.anchors += [naive + rate * cycles for rate in rates[[0, 1, 3]]]
        if period == season:
            # The first few seasonal differences are too noisy to be a scale.
            seasonal = np.where(known >= 1.5 * period, (sizes[0] + sizes[1]) / 2, np.nan)
            raw.scales += [seasonal, moves[0]]
            raw.plain += [np.log(cycles), (phase[:, None] + 1) / period]
        if period > 1:
            offset = past - profile[np.arange(-len(past), 0) % period]
            usual = profile[phase] - point
            raw.anchors += [usual + x for x in _averages(offset, _LAST, 1 - 2 / memory)]
            repeat = _by_phase(growth, season, _LAST)[0][steps % season]
            raw.anchors += [usual, naive, naive + repeat * cycles]
            raw.sizes += [_by_phase(size, period, 0.75)[0][phase]]


def _columns(values: Array, length: int = 0) -> Array:
    """(N, K) as (K, N) in double precision, padded with unknown older dates to `length`."""
    out = np.full((max(length, values.shape[1]), len(values)), np.nan)
    out[len(out) - values.shape[1] :] = values.T
    return out


def _describe(inputs: KnownAtOrigin, season: int) -> _Raw:
    raw, point = _Raw(), _columns(inputs.point)
    steps = np.arange(1.0, len(point) + 1)[:, None]
    raw.plain += [np.log(steps), 1 / steps]
    if inputs.past is not None:
        _describe_past(raw, _columns(inputs.past, _periods(season)[-1] + 2), point, season)
    if inputs.age is not None:
        # Flat for old series: an exact age would let the network memorise shocks by their date.
        raw.plain += [4 / np.sqrt(np.maximum(inputs.age, 1.0))]
    if inputs.errors is not None:
        errors = _columns(inputs.errors, max(season, 2))
        sizes = _averages(np.abs(errors), 0.98, 0.85, 0.5)
        raw.scales += [(sizes[0] + sizes[1]) / 2]
        raw.sizes += [*sizes]
        raw.plain += [2 / (1 + np.count_nonzero(~np.isnan(errors), axis=0))]
        biases = [*_averages(errors, 0.95, 0.7, _LAST), errors[-2]]
        raw.anchors += [np.broadcast_to(bias, point.shape) for bias in biases]
    if inputs.band is not None:
        lower, upper = _columns(inputs.band[..., 0]), _columns(inputs.band[..., 1])
        width = np.abs(upper - lower) / 3
        raw.scales += [width.mean(axis=0)]
        raw.sizes += [width, width[0]]
        raw.anchors += [(lower + upper) / 2 - point]
    return raw


def magnitude(inputs: KnownAtOrigin) -> Array:
    """The size of each forecast, (N,)."""
    return np.abs(np.nan_to_num(inputs.point)).mean(axis=1, dtype=float)


def _own_scale(raw: _Raw, size: Array) -> Array:
    scale = np.full(len(size), np.nan)
    for candidate in reversed(raw.scales):
        # Variation this small is rounding noise, as in an exactly periodic series.
        scale = np.where(candidate > 1e-10 * size, candidate, scale)
    return scale


@np.errstate(all="ignore")
def features(inputs: KnownAtOrigin, season: int, unit: float, ratio: float) -> Features:
    """Build the features, NaN where they cannot be known.

    A series with no scale of its own gets `ratio` times its forecast, or else the panel's `unit`.
    """
    raw, size = _describe(inputs, season), magnitude(inputs)
    own = _own_scale(raw, size)
    scale = np.where(own > 0, own, np.where(ratio * size > 0, ratio * size, unit))
    raw.plain += [np.isnan(own)]
    # A constant, so its sign tells the network which training rows are mirror images.
    raw.signed += [scale]
    raw.sizes += [np.full(len(size), unit)]

    def relative(values: Array) -> Array:
        return (values / scale).astype(np.float32)

    def squash(values: Array) -> Array:
        return np.copysign(np.log(1 + np.abs(values)), values)

    anchors = [relative(x) for x in raw.anchors]
    signed = [squash(x) for x in anchors + [relative(x) for x in raw.signed]]
    rows = signed + [np.log(np.minimum(relative(x), 1e3) + 0.02) for x in raw.sizes] + raw.plain
    if inputs.covariates is not None:
        rows += list(inputs.covariates.T)
    return Features(
        origin=np.array([x for x in rows if x.ndim == 1], np.float32),
        cell=np.array(np.broadcast_arrays(size, *(x for x in rows if x.ndim == 2))[1:], np.float32),
        anchors=np.array(anchors, np.float32).reshape(len(anchors), *inputs.point.T.shape),
        scale=scale,
    )
