"""The options that every method shares, and the combinations that make no sense."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import ClassVar, Literal

import numpy as np

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.core.arrays import Array, check_between, check_count
from conformalforecast.core.capabilities import Capability, SupportsQuantiles
from conformalforecast.core.errors import InvalidInput, UnsupportedCapability
from conformalforecast.core.records import Saved
from conformalforecast.core.scorer import Scorer, Tails
from conformalforecast.core.scores import AbsoluteResidual, Score, SignedResidual
from conformalforecast.frames.names import rounded

MAX_LEVELS = 200


@dataclass(frozen=True, kw_only=True)
class Options(Saved):
    """Options shared by all methods.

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
        expiry: Dates after a forecast's last step for which `observe` still takes its actuals.
    """

    REQUIRED_CAPABILITIES: ClassVar[tuple[type[Capability], ...]] = ()
    CONSUMES_QUANTILES: ClassVar[bool] = False
    IS_ONLINE: ClassVar[bool] = False
    LEARNS_FROM_PAST: ClassVar[bool] = False
    """Whether the method also reads errors, covariates and partly observed windows."""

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
    expiry: int = 30

    def __post_init__(self) -> None:
        self._check_choices()
        self._check_levels()
        self._check_tails()
        self._check_bounds()
        if self.active_score.CONSUMES_QUANTILES:
            self._set("CONSUMES_QUANTILES", True)
            required = (*self.REQUIRED_CAPABILITIES, SupportsQuantiles)
            self._set("REQUIRED_CAPABILITIES", tuple(dict.fromkeys(required)))

    def __repr__(self) -> str:
        defaults = type(self).__dataclass_fields__
        changed = [
            n for n, field in defaults.items() if n.islower() and getattr(self, n) != field.default
        ]
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in changed)})"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Otherwise `dataclass` gives each subclass a repr that lists every default.
        cls.__repr__ = Options.__repr__  # type: ignore[method-assign]

    @property
    def levels(self) -> list[float]:
        """The coverage levels in percent, rising."""
        if self.alpha is not None:
            return [rounded(100 - 100 * self.alpha)]
        if self.level is not None:
            return sorted({rounded(level) for level in np.atleast_1d(self.level)})
        return [rounded(100 - 100 * sum(rate or 0.05 for rate in self._given_rates()))]

    @property
    def quantile_levels(self) -> list[float]:
        """The quantiles asked of the model, rising. Empty if the score needs none."""
        if not self.CONSUMES_QUANTILES:
            return []
        lower, upper = self._tail_rates().T
        return sorted(rounded(probability) for probability in (*lower, *(1 - upper)))

    @property
    def active_score(self) -> Score:
        return self.score or (AbsoluteResidual() if self.symmetric else SignedResidual())

    @cached_property
    def scorer(self) -> Scorer:
        """These options, in the form that the maths uses."""
        tails: Tails = self.side
        if tails == "both" and self._separates_tails():
            tails = "each"
        alphas = self._tail_rates() if tails == "each" else self._alphas()[:, None]
        low, high = self.bounds or (None, None)
        limits = -np.inf if low is None else float(low), np.inf if high is None else float(high)
        return Scorer(self.active_score, alphas, tails, self.joint, self.cumulative, limits)

    def check_forecaster(self, forecaster: object) -> None:
        """Raise `UnsupportedCapability` unless the forecaster can serve this method."""
        if not isinstance(forecaster, ForecasterAdapter):
            kind = type(forecaster).__name__
            raise UnsupportedCapability(f"Wrap the {kind} in one of conformalforecast.adapters.")
        forecaster.require(self.REQUIRED_CAPABILITIES, self.quantile_levels)

    def _separates_tails(self) -> bool:
        return self.active_score.separates_tails or not self.symmetric

    def _alphas(self) -> Array:
        if self.alpha is not None:
            return np.array([self.alpha], dtype=np.float64)
        return np.array([round(1 - level / 100, 14) for level in self.levels])

    def _given_rates(self) -> tuple[float | None, float | None]:
        """`alpha_lo` and `alpha_hi`, as each tail's miss rate."""
        return self.alpha_lo, self.alpha_hi

    def _tail_rates(self) -> Array:
        alphas, (lower, upper) = self._alphas(), self._given_rates()
        if lower is None and upper is None:
            return np.repeat(alphas[:, None] / (2 if self.side == "both" else 1), 2, axis=1)
        return np.array([[lower or alphas[0] - upper, upper or alphas[0] - lower]]).round(14)

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _check_choices(self) -> None:
        flags = dict.fromkeys(("symmetric", "cumulative", "joint"), (True, False))
        choices = {
            "pooling": ("auto", "series", "global"),
            "side": ("both", "upper", "lower"),
            **flags,
        }
        for name, allowed in choices.items():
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
        check_count(self.expiry, "expiry", least=0, most=1_000_000)

    def _check_levels(self) -> None:
        if self.alpha is not None and self.level is not None:
            raise InvalidInput(
                f"Give alpha or level, not both; got {self.alpha!r} and {self.level!r}."
            )
        if self.alpha is not None:
            is_percent = isinstance(self.alpha, (int, float)) and 1 < self.alpha < 100
            hint = f" Did you mean level={self.alpha}?" if is_percent else ""
            check_between(self.alpha, "alpha", 0, 1, f" It is the miss rate: 0.1 for 90%.{hint}")
        if self.level is not None:
            if np.ndim(self.level):
                self._set("level", tuple(self.level))  # type: ignore[arg-type]
            levels = self.level if isinstance(self.level, tuple) else (self.level,)
            check_count(len(levels), "The number of levels", most=MAX_LEVELS)
            for level in levels:
                is_fraction = isinstance(level, float) and 0 < level < 1
                hint = f" Did you mean level={100 * level:g}?" if is_fraction else ""
                check_between(level, "level", 1, 100, f" It is the coverage in percent.{hint}")
        elif self.alpha is None and None in (self.alpha_lo, self.alpha_hi):
            self._set("alpha", 0.1)

    def _check_tails(self) -> None:
        named = {"alpha_lo": self.alpha_lo, "alpha_hi": self.alpha_hi}
        given = {name: check_between(v, name, 0, 1) for name, v in named.items() if v is not None}
        if given and self.symmetric:
            raise InvalidInput(f"{' and '.join(given)} can only be used with symmetric=False.")
        if given and len(self.levels) > 1:
            raise InvalidInput("alpha_lo and alpha_hi describe one level, but several were given.")
        rates, alpha = self._tail_rates(), self._alphas()[0]
        if given and (rates.min() <= 0 or abs(rates.sum() - alpha) > 1e-9 or alpha >= 1):
            raise InvalidInput(
                f"{given} leave {rates[0, 0]:g} below and {rates[0, 1]:g} above the interval. "
                f"Both must be positive and add up to alpha={alpha:g}."
            )
        if self.active_score.CONSUMES_QUANTILES and rates.max() >= 0.5:
            raise InvalidInput("A quantile score needs a quantile on each side of the median.")
        if self.side != "both" and not self.symmetric:
            raise InvalidInput(
                f"side={self.side!r} has one tail, so symmetric=False does not apply."
            )
        if isinstance(self.score, AbsoluteResidual) and not self.symmetric:
            raise InvalidInput(
                "AbsoluteResidual cannot tell the tails apart. Use SignedResidual()."
            )

    def _check_bounds(self) -> None:
        if self.bounds is None:
            return
        is_pair = isinstance(self.bounds, (tuple, list)) and len(self.bounds) == 2
        if is_pair and all(limit is None or isinstance(limit, Real) for limit in self.bounds):
            self._set("bounds", tuple(self.bounds))
            low, high = self.scorer.limits
            if low < high:
                return
        raise InvalidInput(
            f"bounds must be (lowest, highest), such as (0, None); got {self.bounds!r}."
        )
