"""The options that every method shares, and the combinations that make no sense."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.core.arrays import Array
from conformalforecast.core.capabilities import Capability, SupportsQuantiles
from conformalforecast.core.checks import check_between, check_count
from conformalforecast.core.errors import (
    InsufficientCalibrationSamples,
    InvalidInput,
    UnsupportedCapability,
)
from conformalforecast.core.saved import Saved
from conformalforecast.core.scores import AbsoluteResidual, Score, Scorer, SignedResidual, Tails
from conformalforecast.frames.naming import rounded
from conformalforecast.frames.schema import Inputs, Schema

MAX_LEVELS = 200
MAX_EXPIRY = 1_000_000
_EXPIRY_DATES, _EXPIRY_DAYS = 30, 14

_CHOICES = {
    "pooling": ("auto", "series", "global"),
    "side": ("both", "upper", "lower"),
    "symmetric": (True, False),
    "cumulative": (True, False),
    "joint": (True, False),
    "integer": (None, True, False),
}


@dataclass(frozen=True, kw_only=True)
class Options(Saved):
    """Options shared by all methods. They are checked at construction, and never change.

    Args:
        alpha: The miss rate, such as 0.1. Give this or `level`; the default is 90%.
        level: The coverage in percent, or a list of them. Results follow rising level, and nest.
        symmetric: If False, the two tails are calibrated apart.
        alpha_lo: The lower tail's miss rate, with `symmetric=False`. Default: `alpha / 2`.
        alpha_hi: The upper tail's miss rate.
        score: `AbsoluteResidual()`, `SignedResidual()` or `QuantileScore()`.
        pooling: `"series"` uses each series' own errors; `"global"` uses all series' scaled
            errors; `"auto"` uses its own where they suffice for the level, else the pool.
        by: A column whose values are calibrated separately.
        bounds: The `(lowest, highest)` value that the target can take; None for no limit.
        side: `"upper"` or `"lower"` for a one-sided bound.
        cumulative: Step h describes the total over steps 1 to h.
        joint: The level holds for the whole path, not for each step.
        integer: Whether bounds, quantiles and sample paths are whole numbers. Coverage is kept. By
            default they are only in `AutoConformal`, where all actuals are.
        expiry: Dates after a forecast's last step for which `observe` still takes its actuals. By
            default 30 dates or 14 days, whichever is longer.

    Raises:
        InvalidInput: An option is malformed, or contradicts another.

    Examples:
        >>> from conformalforecast import SplitConformal
        >>> method = SplitConformal(level=[95, 80], bounds=(0, None))
        >>> method.levels, method.scorer.alphas.tolist()
        ([80.0, 95.0], [[0.2], [0.05]])
    """

    TAG = "options"
    REQUIRED_CAPABILITIES: ClassVar[tuple[type[Capability], ...]] = ()
    CONSUMES_QUANTILES: ClassVar[bool] = False
    IS_ONLINE: ClassVar[bool] = False

    alpha: float | None = None
    level: float | Sequence[float] | None = None
    symmetric: bool = True
    alpha_lo: float | None = None
    alpha_hi: float | None = None
    score: Score | None = None
    pooling: Literal["auto", "series", "global"] = "auto"
    by: str | None = None
    bounds: tuple[float | None, float | None] | None = None
    side: Literal["both", "upper", "lower"] = "both"
    cumulative: bool = False
    joint: bool = False
    integer: bool | None = None
    expiry: int | None = None

    def __post_init__(self) -> None:
        self._check_types()
        self._check_level()
        self._check_tails()
        if self.scorer.score.CONSUMES_QUANTILES:
            self._set("CONSUMES_QUANTILES", True)
            required = (*self.REQUIRED_CAPABILITIES, SupportsQuantiles)
            self._set("REQUIRED_CAPABILITIES", tuple(dict.fromkeys(required)))

    def __repr__(self) -> str:
        changed = [f.name for f in fields(self) if getattr(self, f.name) != f.default]
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in changed)})"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Otherwise `dataclass` gives each subclass a repr that lists every default.
        cls.__repr__ = Options.__repr__  # type: ignore[method-assign]

    @property
    def levels(self) -> list[float]:
        """The coverage levels in percent, rising."""
        return [rounded(100 - 100 * alpha) for alpha in self._tail_rates[0]]

    @property
    def quantile_levels(self) -> list[float]:
        """The quantiles asked of the model, rising. Empty if the score needs none."""
        if not self.CONSUMES_QUANTILES:
            return []
        _, below, above = self._tail_rates
        return sorted(rounded(probability) for probability in (*below, *(1 - above)))

    @property
    def inputs(self) -> Inputs:
        """What the method reads besides points and actuals. Override it to read more."""
        quantiles, columns = tuple(self.quantile_levels), self.scorer.score.columns
        return Inputs(quantiles=quantiles, by=self.by, columns=columns)

    @cached_property
    def scorer(self) -> Scorer:
        """The score at work. `scorer.alphas` holds the (level, tail) miss rates."""
        score, (alphas, below, above) = self._score(), self._tail_rates
        tails: Tails = self.side
        if tails == "both" and (score.separates_tails or self._splits_tails()):
            tails = "each"
        rates = np.column_stack([below, above]) if tails == "each" else alphas[:, None]
        share_below = {"upper": 0.0, "lower": 1.0}.get(tails, float(below[0] / alphas[0]))
        low, high = self.bounds or (None, None)
        limits = -np.inf if low is None else float(low), np.inf if high is None else float(high)
        shape = tails, self.joint, self.cumulative, limits
        return Scorer(score, rates, *shape, share_below, asymmetric=not self.symmetric)

    def _score(self) -> Score:
        return self.score or (AbsoluteResidual() if self.symmetric else SignedResidual())

    def _splits_tails(self) -> bool:
        """Whether the options ask for a threshold per tail, whatever the score."""
        return not self.symmetric

    def _given_rates(self) -> tuple[float | None, float | None]:
        """`alpha_lo` and `alpha_hi`, as each tail's miss rate."""
        return self.alpha_lo, self.alpha_hi

    @cached_property
    def _tail_rates(self) -> tuple[Array, Array, Array]:
        """Each level's miss rate, and the chance that its band leaves below and above."""
        below, above = self._given_rates()
        if self.level is not None:
            alphas = miss_rates(read_levels(self.level))
        else:
            alphas = np.array([self.alpha or round((below or 0) + (above or 0), 12)], dtype=float)
        if below is None and above is None:
            each = alphas / 2 if self.side == "both" else alphas
            return alphas, each, each
        rates = np.round([[below or alphas[0] - above], [above or alphas[0] - below]], 14)
        return alphas, rates[0], rates[1]

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _check_types(self) -> None:
        for name, allowed in _CHOICES.items():
            if (value := getattr(self, name)) not in allowed:
                raise InvalidInput(f"{name} must be one of {allowed}; got {value!r}.")
        if not (self.score is None or isinstance(self.score, Score)):
            raise InvalidInput(
                f"score must be an object such as QuantileScore(); got {self.score!r}."
            )
        if not (self.by is None or isinstance(self.by, str)):
            raise InvalidInput(
                f"by must name one column; got {self.by!r}. Combine several into one."
            )
        if self.expiry is not None:
            check_count(self.expiry, "expiry", least=0, most=MAX_EXPIRY)
        if self.bounds is not None:
            self._set("bounds", _read_bounds(self.bounds))
            if self.integer and any(limit is not None and limit % 1 > 0 for limit in self.bounds):
                raise InvalidInput(f"With integer=True, bounds must be whole; got {self.bounds}.")

    def _check_level(self) -> None:
        if self.alpha is not None and self.level is not None:
            raise InvalidInput(
                f"Give alpha or level, not both; got {self.alpha!r} and {self.level!r}."
            )
        if self.alpha is not None:
            is_percent = isinstance(self.alpha, (int, float)) and 1 < self.alpha < 100
            hint = f" Did you mean level={self.alpha}?" if is_percent else ""
            check_between(self.alpha, "alpha", 0, 1, f" It is the miss rate: 0.1 for 90%.{hint}")
        elif self.level is not None:
            if np.ndim(self.level):
                self._set("level", tuple(self.level))  # type: ignore[arg-type]
            check_count(len(read_levels(self.level)), "The number of levels", most=MAX_LEVELS)
        elif None in (self.alpha_lo, self.alpha_hi):
            self._set("alpha", 0.1)

    def _check_tails(self) -> None:
        named = {"alpha_lo": self.alpha_lo, "alpha_hi": self.alpha_hi}
        given = {name: check_between(v, name, 0, 1) for name, v in named.items() if v is not None}
        alphas, below, above = self._tail_rates
        if given and self.symmetric:
            raise InvalidInput(f"{' and '.join(given)} can only be used with symmetric=False.")
        if given and len(alphas) > 1:
            raise InvalidInput("alpha_lo and alpha_hi describe one level, but several were given.")
        adds_up = abs(below[0] + above[0] - alphas[0]) <= 1e-9 and alphas[0] < 1
        if given and not (adds_up and min(below[0], above[0]) > 0):
            raise InvalidInput(
                f"{given} leave {below[0]:g} below and {above[0]:g} above the interval. "
                f"Both must be positive and add up to alpha={alphas[0]:g}."
            )
        if self._score().CONSUMES_QUANTILES and max(below[0], above[0]) >= 0.5:
            raise InvalidInput("A quantile score needs a quantile on each side of the median.")
        if self.side != "both" and not self.symmetric:
            raise InvalidInput(
                f"side={self.side!r} has one tail, so symmetric=False does not apply."
            )
        if isinstance(self.score, AbsoluteResidual) and not self.symmetric:
            raise InvalidInput(
                "AbsoluteResidual cannot tell the tails apart. Use SignedResidual()."
            )

    @staticmethod
    def _parts_of(forecaster: object) -> dict[str, ForecasterAdapter]:
        """An adapter for each of a forecaster's models."""
        if not isinstance(forecaster, ForecasterAdapter):
            kind = type(forecaster).__name__
            raise UnsupportedCapability(f"Wrap the {kind} in one of conformalforecast.adapters.")
        return forecaster._by_model()

    def _check_forecaster(self, forecaster: ForecasterAdapter) -> None:
        """Raise `UnsupportedCapability` unless the forecaster can serve this method."""
        forecaster._require(self.REQUIRED_CAPABILITIES, self.quantile_levels)

    def _expiry(self, schema: Schema) -> int:
        """`expiry`, or its default at the data's frequency."""
        if self.expiry is not None:
            return self.expiry
        return max(_EXPIRY_DATES, math.ceil(schema.dates_in(_EXPIRY_DAYS) or 0))

    def _remedy(self, scores: int, series: int, level: float) -> tuple[int, str]:
        """The windows in which so many series give so many scores, and what else a level takes."""
        return math.ceil(scores / series), ""

    def _too_few(
        self, needed: int, series: int, finding: str, level: float | None = None, asked: str = ""
    ) -> InsufficientCalibrationSamples:
        """The error for too few scores at a level, by default the highest calibrated one."""
        level, has_pool = level or self.levels[-1], self.pooling != "series"
        windows, condition = self._remedy(needed, max(series, 1) if has_pool else 1, level)
        pool = "add series to pool with" if has_pool else "use pooling='auto'"
        if self.cumulative:
            finding += " (a missing actual voids every total that includes it)"
        return InsufficientCalibrationSamples(
            f"{asked or f'Level {level:.10g}'} needs at least {needed} scores for each step, but "
            f"{finding}. Calibrate on more windows: {windows} window{'s' * (windows > 1)} of "
            f"{'each' if has_pool else 'that'} series, with no actual missing, would do{condition}. "
            f"Or ask for less, or {pool}."
        )


def read_levels(level: Any) -> list[float]:
    """One level or several, in percent, as a rising list."""
    levels = list(level) if np.ndim(level) else [level]
    check_count(len(levels), "The number of levels", least=0, most=MAX_LEVELS)
    for value in levels:
        is_fraction = isinstance(value, float) and 0 < value < 1
        hint = f" Did you mean level={100 * value:g}?" if is_fraction else ""
        check_between(value, "level", 1, 100, f" It is the coverage in percent.{hint}")
    return sorted({rounded(value) for value in levels})


def miss_rates(levels: Sequence[float]) -> Array:
    return np.array([round(1 - level / 100, 14) for level in levels])


def _read_bounds(bounds: Any) -> tuple[float | None, float | None]:
    is_pair = isinstance(bounds, (tuple, list)) and len(bounds) == 2
    if is_pair and all(limit is None or isinstance(limit, Real) for limit in bounds):
        low, high = bounds
        if (-np.inf if low is None else low) < (np.inf if high is None else high):
            return low, high
    raise InvalidInput(f"bounds must be (lowest, highest), such as (0, None); got {bounds!r}.")
