"""Scores: from a forecast and an actual to a number, and from a threshold back to bounds."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.checks import check_between
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.forecasts import Forecasts, ScaledForecasts
from conformalforecast.core.metrics import misses
from conformalforecast.core.ranks import scores_needed
from conformalforecast.core.saved import Saved, State

Tails = Literal["both", "each", "lower", "upper"]

# A unit is at least this share of the largest one in the same forecast, so that it is never 0.
_SMALLEST_UNIT = 0.001


@dataclass(frozen=True, kw_only=True)
class Score(Saved):
    """The distance by which an actual lies outside a band, divided by a unit.

    The score is max(lower - y, y - upper) / unit, and a threshold Q gives the interval
    [lower - Q unit, upper + Q unit]. Subclass it, and override `band`, `unit` or both.

    Examples:
        >>> from conformalforecast import SplitConformal
        >>> @dataclass(frozen=True, kw_only=True)
        ... class Relative(Score):
        ...     def unit(self, forecasts):
        ...         return np.maximum(np.abs(forecasts.point), 1)[..., None, None]
        >>> point = np.full((1, 9, 1), 100.0)
        >>> fitted = SplitConformal(score=Relative()).fit(point, 1.25 * point)
        >>> fitted.interval([[[8.0]]]).ravel().tolist()
        [6.0, 10.0]
    """

    TAG = "distance"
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
        """The further columns that `band` and `unit` read from `forecasts.columns`."""
        return ()

    def band(self, forecasts: Forecasts) -> tuple[Array, Array]:
        """The band that an actual is measured against. By default, the point forecast.

        Args:
            forecasts: The table of forecasts.

        Returns:
            Lower and upper edges, (row, step, band): one band for all levels, or one for each.

        Examples:
            >>> forecasts = Forecasts(np.array([0]), np.array([0]), np.array([[5.0]]))
            >>> [edge.item() for edge in Score().band(forecasts)]
            [5.0, 5.0]
        """
        point = forecasts.point[..., None]
        return point, point

    def unit(self, forecasts: Forecasts) -> Array | None:
        """What the distance from the band is divided by.

        Args:
            forecasts: The table of forecasts.

        Returns:
            Positive (row, step, band, side) divisors, or None for 1. The last two axes may have
            length 1.

        Raises:
            InvalidInput: A column that gives the unit has negative values.

        Examples:
            >>> columns = {"sigma": np.array([[2.0]])}
            >>> forecasts = Forecasts(np.array([0]), np.array([0]), np.ones((1, 1)), columns=columns)
            >>> AbsoluteResidual(scale="sigma").unit(forecasts).item()
            2.0
        """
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

    Examples:
        >>> from conformalforecast import SplitConformal
        >>> method = SplitConformal(score=AbsoluteResidual(scale="sigma"))
        >>> fitted = method.fit(np.zeros((1, 9, 1)), np.full((1, 9, 1), 6.0), sigma=[2])
        >>> fitted.interval([[[100.0]]], sigma=[5]).ravel().tolist()
        [85.0, 115.0]
    """

    TAG = "absolute"


@dataclass(frozen=True, kw_only=True)
class SignedResidual(_Residual):
    """f - y for the lower tail and y - f for the upper, so the interval corrects a bias.

    Args:
        scale: As for `AbsoluteResidual`.

    Examples:
        >>> from conformalforecast import SplitConformal
        >>> truths = np.arange(1.0, 20.0).reshape(1, 19, 1)
        >>> fitted = SplitConformal(score=SignedResidual()).fit(np.zeros_like(truths), truths)
        >>> fitted.interval([[[100.0]]]).ravel().tolist()
        [101.0, 119.0]
    """

    TAG = "signed"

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

    Raises:
        InvalidInput: `side_weights` is not two positive numbers, or comes with `per_tail`.

    Examples:
        >>> from conformalforecast import ConformalizedQuantileRegression
        >>> method = ConformalizedQuantileRegression(score=QuantileScore(scaled=True))
        >>> fitted = method.fit(np.tile([0.0, 2.0], (1, 9, 1, 1)), np.full((1, 9, 1), 3.0))
        >>> fitted.interval([[[[10.0, 30.0]]]]).ravel().tolist()
        [0.0, 40.0]
    """

    TAG = "quantile"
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
        if (low > high).any():
            return np.minimum(low, high), np.maximum(low, high)
        return low, high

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
    floor = _SMALLEST_UNIT * np.where(largest > 0, largest, np.where(fallback > 0, fallback, 1))
    return np.maximum(size, floor)[..., None]


@dataclass(frozen=True)
class Scorer(Saved):
    """A score, applied to what an interval bounds: single steps, running totals or whole paths.

    Scores are (row, step, band, tail) and thresholds (row, step, level, tail). There are two
    tails only where each has its own threshold. A joint band has one step: the whole path.
    """

    TAG = "scorer"

    score: Score
    alphas: Array
    """(level, tail) miss rates, by rising level."""
    tails: Tails
    joint: bool = False
    cumulative: bool = False
    limits: tuple[float, float] = (-np.inf, np.inf)
    share_below: float = 0.5
    """The share of the misses that is meant to fall below the interval."""
    asymmetric: bool = False
    """Whether other levels get a threshold for each tail, even if the calibrated ones do not."""

    @property
    def at_other_levels(self) -> Scorer:
        """One threshold keeps the proportion of the tails only at the level that its band is for."""
        if not self.asymmetric or self.tails == "each":
            return self
        rates = self.alphas * [self.share_below, 1 - self.share_below]
        return replace(self, tails="each", alphas=rates)

    @property
    def is_one_sided(self) -> bool:
        return self.tails in ("lower", "upper")

    @property
    def needed(self) -> int:
        """The fewest scores that serve every level."""
        return scores_needed(self.alphas.min())

    def rates(self, alphas: Array) -> Array:
        """The (level, tail) miss rates of intervals that miss `alphas` in all."""
        shares = [self.share_below, 1 - self.share_below] if self.tails == "each" else [1.0]
        return np.outer(alphas, shares)

    def on_one_side(self, rates: Array) -> Array:
        """(level, tail) miss rates as the chance of a miss beyond one end."""
        return rates / 2 if self.tails == "both" else rates

    def delays(self, horizon: int) -> Array:
        """How long after the origin each score becomes known."""
        return np.arange(horizon if self.joint else 1, horizon + 1)

    def step_counts(self, horizon: int) -> Array:
        """How many dates each step's value adds up."""
        return np.arange(1, horizon + 1) if self.cumulative else np.ones(1)

    def targets(self, forecasts: Forecasts) -> ScaledForecasts:
        """Forecasts of what is bounded, with the score's unit. A missing step voids later totals."""
        if self.cumulative:
            given = {name: getattr(forecasts, name) for name in ("point", "actual", "quantiles")}
            totals = {name: v.cumsum(axis=1) for name, v in given.items() if v is not None}
            forecasts = replace(forecasts, **totals)
        unit, name = self.score.unit(forecasts), type(self.score).__name__
        if unit is not None and (np.ndim(unit) != 4 or (unit <= 0).any()):
            raise InvalidInput(
                f"{name}.unit must be positive, with the axes (row, step, band, side). It has the "
                f"shape {np.shape(unit)}, and its smallest value is {np.nanmin(unit)}."
            )
        if any(np.ndim(edge) != 3 for edge in self.score.band(forecasts.take(slice(1)))):
            raise InvalidInput(f"{name}.band must give two edges with the axes (row, step, band).")
        return ScaledForecasts(**vars(forecasts), unit=unit)

    def scores(self, forecasts: ScaledForecasts, actual: Array | None) -> Array:
        """How far each (row, step) actual lies outside its band, in the score's unit."""
        assert actual is not None
        y, unit = actual[..., None], forecasts.unit
        lower, upper = self.score.band(forecasts)
        if lower is upper and unit is None and self.tails == "both":
            distance = y - lower
            return self.worst_of_path(np.abs(distance, out=distance)[..., None])
        below, above = lower - y, y - upper
        if unit is not None:
            below, above = below / unit[..., 0], above / unit[..., -1]
        return self.by_tail(below, above)

    def outside(self, bounds: Array, actual: Array) -> Array:
        """Whether the actuals miss the bounds, shaped like thresholds."""
        return self.by_tail(*misses(actual[..., None], bounds[..., 0], bounds[..., 1]))

    def by_tail(self, below: Array, above: Array) -> Array:
        """(row, step, band) distances on each side as scores. `below` may be overwritten."""
        if self.tails == "each":
            return self.worst_of_path(np.stack([below, above], axis=-1))
        if self.tails == "both":
            return self.worst_of_path(np.maximum(below, above, out=below)[..., None])
        return self.worst_of_path((below if self.tails == "lower" else above)[..., None])

    def worst_of_path(self, values: Array) -> Array:
        """(row, step, ...) values with one for each score: a joint band takes a path's largest."""
        return values.max(axis=1, keepdims=True) if self.joint else values

    def one_per_score(self, values: Array, what: str, column: str | None) -> Array:
        """(row, step) values that describe a score, and so must not vary within a joint path."""
        if self.joint and (np.ptp(values, axis=1) > 0).any():
            raise InvalidInput(f"joint=True needs one {what} for a whole path; {column!r} varies.")
        return self.worst_of_path(values)

    def edges(self, forecasts: ScaledForecasts, thresholds: Array) -> Array:
        """The band moved out by the thresholds, (row, step, level, 2). The edges may cross."""
        lower, upper = self.score.band(forecasts)
        shift = thresholds if forecasts.unit is None else thresholds * forecasts.unit
        edges = np.stack([lower - shift[..., 0], upper + shift[..., -1]], axis=-1)
        if (is_empty := thresholds == -np.inf).any():
            # The empty set has no bounds, so the band's middle stands for it.
            edges = np.where(is_empty, ((lower + upper) / 2)[..., None], edges)
        return edges

    def bounds(self, forecasts: ScaledForecasts, thresholds: Array) -> Array:
        """(row, step, level, 2) intervals: ordered, nested and within the limits."""
        bounds = self.ordered(self.edges(forecasts, thresholds))
        low, high = bounds[..., 0], bounds[..., 1]
        for level in range(1, low.shape[-1]):
            np.minimum(low[..., level], low[..., level - 1], out=low[..., level])
            np.maximum(high[..., level], high[..., level - 1], out=high[..., level])
        return self.clip(bounds)

    def ordered(self, edges: Array) -> Array:
        """The same array, with an unbounded side opened and crossed edges met in the middle."""
        low, high = edges[..., 0], edges[..., 1]
        if self.tails == "upper":
            low[~np.isnan(low)] = -np.inf
        if self.tails == "lower":
            high[~np.isnan(high)] = np.inf
        if (crossed := low > high).any():
            low[crossed] = high[crossed] = (low[crossed] + high[crossed]) / 2
        return edges

    def clip(self, values: Array) -> Array:
        """(row, step, ...) values within the limits. A total over h steps has h times the limits."""
        if self.limits == (-np.inf, np.inf):
            return values
        steps = self.step_counts(values.shape[1]).reshape(-1, *[1] * (values.ndim - 2))
        return values.clip(self.limits[0] * steps, self.limits[1] * steps)

    def _saved_state(self) -> State:
        return {
            "score": self.score,
            "miss_rates": self.alphas,
            "tails": self.tails,
            "joint": self.joint,
            "cumulative": self.cumulative,
            "limits": self.limits,
            "share_below": self.share_below,
            "asymmetric": self.asymmetric,
        }

    @classmethod
    def _from_saved_state(cls, state: State, context: Any) -> Scorer:
        shape = state["tails"], state["joint"], state["cumulative"], state["limits"]
        tails = state["share_below"], state["asymmetric"]
        return cls(state["score"], state["miss_rates"], *shape, *tails)
