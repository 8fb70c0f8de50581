"""Nonexchangeable conformal prediction."""

from dataclasses import dataclass

from conformalforecast.core.arrays import Arrays
from conformalforecast.core.checks import check_between
from conformalforecast.core.engine import THRESHOLD
from conformalforecast.core.errors import InvalidInput
from conformalforecast.methods.online.base import OnlineMethod
from conformalforecast.methods.online.engine import RecentScores


@dataclass(frozen=True, kw_only=True)
class NonexchangeableConformalPrediction(OnlineMethod):
    """A weighted conformal quantile in which old scores fade.

    A score weighs rho ** age, the newest having age 1, and the forecast itself weighs 1. Coverage
    falls short of 1 - alpha by at most the weighted drift of the scores' distribution, and not at all
    if they are exchangeable (Barber, Candès, Ramdas and Tibshirani, 2023).

    It also takes the arguments of `OnlineMethod` and `Options`.

    Args:
        rho: The weight kept from one outcome date to the next. By default 1 - alpha / 10, which is
            0.99 at level 90.

    Raises:
        InvalidInput: `rho` is too small ever to reach the level, or another option is malformed.

    Examples:
        >>> import numpy as np
        >>> truths = np.arange(60.0, 0, -1).reshape(1, 60, 1)
        >>> fitted = NonexchangeableConformalPrediction(level=50, rho=0.9).fit(0 * truths, truths)
        >>> fitted.interval([[[0.0]]]).ravel().tolist()
        [-8.0, 8.0]
    """

    TAG = "nexcp"

    rho: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rho is None or self.rho == 1:
            return
        check_between(self.rho, "rho", 0, 1)
        if self.rho <= (least := 1 - self.scorer.alphas.min()) + 1e-12:
            raise InvalidInput(
                f"With rho={self.rho} the weights can never add up to enough for level "
                f"{self.levels[-1]:g}. Use rho above {least:g}, or a lower level."
            )

    @property
    def _decay(self) -> float:
        return self.rho or 1 - float(self.scorer.alphas.min()) / 10

    def propose(self, state: Arrays, recent: RecentScores) -> Arrays:
        return {THRESHOLD: recent.quantile(self.scorer.alphas, self._decay)}
