"""Nonconformity scores: the band that an actual is measured against, and in what unit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from conformalforecast.core.arrays import Array, check_between
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.records import Saved


@dataclass(frozen=True, kw_only=True)
class Score(Saved):
    """A score is the distance by which an actual lies outside a band, divided by a unit."""

    CONSUMES_QUANTILES: ClassVar[bool] = False

    @property
    def separates_tails(self) -> bool:
        """Whether each tail gets a threshold of its own."""
        return False

    @property
    def unit_free(self) -> bool:
        """Whether scores of different series can share a pool with no further scaling."""
        return False

    @property
    def columns(self) -> tuple[str, ...]:
        """The further inputs that `unit` reads."""
        return ()

    def band(self, forecasts: Forecasts) -> tuple[Array, Array]:
        """Lower and upper edges, (row, step, band): one band for all levels, or one for each."""
        point = forecasts.point[..., None]
        return point, point

    def unit(self, forecasts: Forecasts) -> Array | None:
        """Positive divisors, (row, step, band, side). The last two axes may have length 1."""
        return None


@dataclass(frozen=True, kw_only=True)
class _Residual(Score):
    scale: str | None = None

    @property
    def unit_free(self) -> bool:
        return self.scale is not None

    @property
    def columns(self) -> tuple[str, ...]:
        return () if self.scale is None else (self.scale,)

    def unit(self, forecasts: Forecasts) -> Array | None:
        if self.scale is None:
            return None
        scale = forecasts.columns[self.scale]
        if (scale < 0).any():
            raise InvalidInput(f"The scale {self.scale!r} has negative values.")
        return _floored(scale[..., None], forecasts.point)


@dataclass(frozen=True, kw_only=True)
class AbsoluteResidual(_Residual):
    """|y - f|. The interval is f ± Q.

    Args:
        scale: A column that divides the score, so that the interval is f ± Q * scale.
            `"spread"` is the standard deviation across an ensemble's members.
    """


@dataclass(frozen=True, kw_only=True)
class SignedResidual(_Residual):
    """f - y for the lower tail and y - f for the upper, so the interval corrects a bias.

    Args:
        scale: As for `AbsoluteResidual`.
    """

    @property
    def separates_tails(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class QuantileScore(Score):
    """max(q_lo - y, y - q_hi), from the model's quantiles. The interval is [q_lo - Q, q_hi + Q].

    Args:
        per_tail: Give each tail its own threshold, and so its own guarantee.
        scaled: Divide by the band's width d, for [q_lo - Q d, q_hi + Q d].
        side_weights: Multiply the (lower, upper) violations, for [q_lo - Q / w_lo,
            q_hi + Q / w_hi]. The side with the smaller weight takes more of the correction.
    """

    CONSUMES_QUANTILES: ClassVar[bool] = True

    per_tail: bool = False
    scaled: bool = False
    side_weights: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.side_weights is None:
            return
        if np.shape(self.side_weights) != (2,):
            raise InvalidInput(f"side_weights must be (lower, upper); got {self.side_weights!r}.")
        if self.per_tail:
            raise InvalidInput("side_weights cancel out when each tail has its own threshold.")
        weights = tuple(check_between(w, "side_weights", 0, np.inf) for w in self.side_weights)
        object.__setattr__(self, "side_weights", weights)

    @property
    def separates_tails(self) -> bool:
        return self.per_tail

    @property
    def unit_free(self) -> bool:
        return self.scaled

    def band(self, forecasts: Forecasts) -> tuple[Array, Array]:
        quantiles = forecasts.quantiles
        assert quantiles is not None
        levels = quantiles.shape[-1] // 2
        # Pairs are uncrossed one by one, so a level's band ignores which other levels were asked.
        low, high = quantiles[..., levels - 1 :: -1], quantiles[..., levels:]
        return np.minimum(low, high), np.maximum(low, high)

    def unit(self, forecasts: Forecasts) -> Array | None:
        unit = None
        if self.scaled:
            lower, upper = self.band(forecasts)
            unit = _floored(upper - lower, forecasts.point)
        if self.side_weights is not None:
            base = np.ones((*forecasts.point.shape, 1, 1)) if unit is None else unit
            unit = base / np.array(self.side_weights)
        return unit


def _floored(size: Array, point: Array) -> Array:
    """(row, step, band) sizes as a unit. A floor from the same forecast keeps it positive."""
    largest = np.fmax.reduce(size, axis=1, keepdims=True)
    fallback = np.fmax.reduce(np.abs(point), axis=1)[:, None, None]
    floor = 0.001 * np.where(largest > 0, largest, np.where(fallback > 0, fallback, 1))
    return np.maximum(size, floor)[..., None]
