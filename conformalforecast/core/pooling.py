"""Which scores a forecast is calibrated on, and on what scale."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from conformalforecast.core.arrays import Array, RowIndex, ratio
from conformalforecast.core.forecasts import Forecasts, ScaledForecasts
from conformalforecast.core.history import History
from conformalforecast.core.saved import Saved, State
from conformalforecast.core.scales import CHANGE, FLAT, LAGGED, RAW, ScaleNoise, with_scales
from conformalforecast.core.scores import Scorer

Scope = Literal["auto", "series", "global"]
LookUp = Callable[[int, ScaledForecasts, RowIndex], Array]
"""From a source's number, some forecasts and their rows in the whole table, to an answer."""

MAX_GROUPS = 2**20

# Keeps a step that has never erred from dividing by zero.
_SMALLEST_PROFILE = 0.01


@dataclass(frozen=True)
class Tier(Saved):
    """One way to gather scores into cells: by series, by group or all together, on some scale."""

    TAG = "tier"

    per_series: bool
    per_group: bool
    scale: int | None = None
    fewest: tuple[int, ...] = ()
    """For each step, the scores that a cell needs in order to answer, whatever the level."""
    noise: ScaleNoise | None = None
    """Of the scales of its scores, where that is allowed for."""

    def keys(self, series: Array, group: Array | None) -> Array:
        """The cell of each score, apart from its step."""
        owner = series if self.per_series else np.zeros_like(series)
        if not self.per_group:
            return owner
        assert group is not None
        return owner.reshape(-1, *[1] * (group.ndim - 1)) * MAX_GROUPS + group

    def step_keys(self, forecasts: Forecasts, steps: int) -> Array:
        """The (row, step) cell of each score, the step included."""
        group = None if forecasts.group is None else forecasts.group[:, :steps]
        keys = self.keys(forecasts.series, group)
        return (keys if self.per_group else keys[:, None]) * steps + np.arange(steps)

    def divisor(self, forecasts: ScaledForecasts) -> Array | None:
        """What scores are divided by on entering this tier. NaN marks rows that cannot enter."""
        if self.scale is None:
            return None
        assert forecasts.scales is not None
        return forecasts.scales[:, :, self.scale, None, None]

    def scores(self, scorer: Scorer, backtest: ScaledForecasts) -> Array:
        """The backtest's scores on this tier's scale."""
        scores, divisor = scorer.scores(backtest, backtest.actual), self.divisor(backtest)
        return scores if divisor is None else np.divide(scores, divisor, out=scores)

    def for_youth(self, found: Array, forecasts: ScaledForecasts, tail: Array) -> Array:
        """Thresholds at (level, tail) chances, widened where a scale is noisier than the pool's."""
        if self.noise is None or forecasts.changes is None:
            return found
        changes = forecasts.changes[:, 0, self.scale]
        if len(young := np.flatnonzero(changes < self.noise.changes)):
            factor = self.noise.factor(changes[young], tail)[:, None]
            factor = factor.reshape(*factor.shape, *[1] * (found.ndim - factor.ndim))
            found[young] *= np.where(found[young] > 0, factor, 1)
        return found

    def is_thin(self, counts: Array, steps: Array) -> Array:
        """Whether so many overlapping scores at these steps say too little."""
        return counts < (np.take(self.fewest, steps) if self.fewest else 0)

    def _saved_state(self) -> State:
        return {"per_series": self.per_series, "per_group": self.per_group, "scale": self.scale}

    @classmethod
    def _from_saved_state(cls, state: State, context: Any) -> Tier:
        return cls(state["per_series"], state["per_group"], state["scale"])


@dataclass
class Pooling:
    """The tiers that a forecast tries in turn, and how it is put on their scales."""

    scope: Scope
    grouped: bool
    unit_free: bool
    lag: int = 1
    """The dates between the values whose changes are the best scale."""
    profile: Array | None = None
    """For joint bands: mean |score| by step, in one row for each series or one for all."""
    sized_by: Literal["point", "lowest quantile"] = "point"
    """What gives the size of a forecast. A pool must be read on the scale that filled it."""
    fewest_own: tuple[int, ...] = ()
    """For each step, the scores that a series needs in order to do without the pool."""
    noise: tuple[ScaleNoise, ...] = ()
    """Of the backtest's `LAGGED` and `CHANGE` scales. Empty to allow for none."""
    tiers: list[Tier] = field(init=False)
    needs_scales: bool = field(init=False)

    def __post_init__(self) -> None:
        groupings = [True, False] if self.grouped else [False]
        self.needs_scales = self.scope != "series" and not self.unit_free
        if self.scope == "series":
            self.tiers = [Tier(True, per_group) for per_group in groupings]
            return
        scales = range(LAGGED if self.lag > 1 else CHANGE, RAW + 1) if self.needs_scales else [None]
        self.tiers = (
            [Tier(True, self.grouped, fewest=self.fewest_own)] if self.scope == "auto" else []
        )
        for scale in scales:
            noise = self.noise[scale] if self.noise and scale in (LAGGED, CHANGE) else None
            pooled = [g for g in groupings if not (g and scale == FLAT)]
            self.tiers += [Tier(False, g, scale, noise=noise) for g in pooled]

    def scaled(
        self, forecasts: ScaledForecasts, history: History, *, calibrating: bool = False
    ) -> ScaledForecasts:
        """With the profile and each kind of scale. Nothing after a row's origin is read."""
        if self.profile is not None:
            forecasts = _stretched(forecasts, self.profile.take(forecasts.series, 0, mode="clip"))
        if not self.needs_scales:
            return forecasts
        sized = forecasts.point
        if self.sized_by == "lowest quantile" and forecasts.quantiles is not None:
            sized = forecasts.quantiles[..., 0]
        history = history.padded(int(forecasts.series.max()) + 1)
        usual = self.noise[CHANGE].changes if self.noise else 0
        return with_scales(forecasts, history, self.lag, sized, usual, calibrating=calibrating)


def step_profile(
    scorer: Scorer, backtest: ScaledForecasts, *, per_series: bool
) -> tuple[Array, ScaledForecasts]:
    """How errors grow over the steps. A joint band is that profile, stretched to cover whole paths.

    Each path of the backtest comes back measured by the profile of the other paths.
    """
    stepwise = replace(scorer, joint=False, tails="both")
    size = np.abs(stepwise.scores(backtest, backtest.actual)[:, :, 0, 0])
    seen, series = ~np.isnan(size), backtest.series
    size = np.where(seen, size, 0)
    typical = ratio(np.bincount(series, size.sum(axis=1)), np.bincount(series, seen.sum(axis=1)))
    relative = np.nan_to_num(size / np.where(typical > 0, typical, 1)[series, None])

    owner = series if per_series else np.zeros_like(series)
    sums, counts = np.zeros((2, owner.max() + 1, backtest.horizon))
    np.add.at(sums, owner, relative)
    np.add.at(counts, owner, seen)
    left_out = ratio(sums[owner] - relative, counts[owner] - seen)
    return ratio(sums, counts), _stretched(backtest, left_out)


def _stretched(forecasts: ScaledForecasts, profile: Array) -> ScaledForecasts:
    unit = np.fmax(profile, _SMALLEST_PROFILE)[..., None, None]
    return replace(forecasts, unit=unit if forecasts.unit is None else unit * forecasts.unit)


def first_served(
    forecasts: ScaledForecasts, sources: int, applies: Callable[[int], Array | bool], answer: LookUp
) -> Array:
    """(row, step, ...) values, each from the first source whose answer is not NaN.

    A source is only asked about the rows that it applies to, and that still lack a value.
    """
    values = waiting = is_forecast = None
    for number in range(sources):
        is_asked = applies(number) if waiting is None else waiting & applies(number)
        if values is None and np.all(is_asked):
            values = answer(number, forecasts, slice(None))
        elif len(rows := np.flatnonzero(is_asked)):
            found = answer(number, forecasts.take(rows), rows)
            if values is None:
                values = np.full((len(forecasts), *found.shape[1:]), np.nan, found.dtype)
            values[rows] = np.where(np.isnan(values[rows]), found, values[rows])
        else:
            continue
        if not (unknown := np.isnan(values)).any():
            break
        is_forecast = forecasts.is_forecast if is_forecast is None else is_forecast
        waiting = (unknown.reshape(*values.shape[:2], -1).any(axis=2) & is_forecast).any(axis=1)
    assert values is not None
    return values


def pooled_thresholds(
    tiers: Sequence[Tier],
    scorer: Scorer,
    forecasts: ScaledForecasts,
    look_up: LookUp,
    rates: Array,
    widest: LookUp | None = None,
) -> Array:
    """Thresholds from the first tier that has enough scores for each, or NaN where none has.

    Args:
        look_up: A tier's (row, step, level, tail, ...) thresholds on its own scale, NaN where it
            has too few scores.
        rates: The (level, tail) miss rates that they are for.
        widest: The (row, step, 1, tail) threshold at the lowest miss rate that a tier can serve.
            If given, a later tier never answers with less, so a higher level is never narrower.
    """
    floor = None

    def applies(number: int) -> Array | bool:
        divisor = tiers[number].divisor(forecasts)
        return True if divisor is None else ~np.isnan(divisor.ravel())

    def answer(number: int, part: ScaledForecasts, rows: RowIndex) -> Array:
        nonlocal floor
        found, divisor = look_up(number, part, rows), tiers[number].divisor(part)
        further_axes = (..., *[None] * (found.ndim - 4))
        if divisor is not None:
            tail = scorer.on_one_side(rates)
            found = tiers[number].for_youth(found * divisor[further_axes], part, tail)
        if widest is not None and (is_thin := np.isnan(found)).any():
            reach = widest(number, part, rows) * (1 if divisor is None else divisor)
            floor = np.full((len(forecasts), *found.shape[1:]), -np.inf) if floor is None else floor
            floor[rows] = np.where(is_thin, np.fmax(floor[rows], reach), floor[rows])
        if tiers[number].scale == FLAT:
            # A history that never moved has no scale. Its band reaches the constant at least.
            assert part.constant is not None
            constant = part.constant * scorer.step_counts(part.horizon)
            found = np.fmax(found, scorer.scores(part, constant)[further_axes])
        return found if floor is None else np.maximum(found, floor[rows])

    return first_served(forecasts, len(tiers), applies, answer)
