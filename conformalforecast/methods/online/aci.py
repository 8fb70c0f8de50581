"""Adaptive conformal inference."""

from dataclasses import dataclass

import numpy as np

from conformalforecast.core.arrays import Arrays
from conformalforecast.core.checks import check_between
from conformalforecast.core.engine import THRESHOLD, Outcomes
from conformalforecast.methods.online.base import OnlineMethod
from conformalforecast.methods.online.engine import RecentScores


@dataclass(frozen=True, kw_only=True)
class AdaptiveConformalInference(OnlineMethod):
    """Conformal prediction at a working miss rate that each outcome nudges.

    The threshold is the conformal quantile of the recent scores at the rate a, which starts at
    alpha. After each outcome, a += gamma (alpha - miss). At step h, for any sequence, the miss rate
    over T outcomes is within (max(alpha, 1 - alpha) + h gamma) / (gamma T) of alpha (Gibbs and
    Candès, 2021). When a falls below what the scores can serve, the interval is infinite.

    It also takes the arguments of `OnlineMethod` and `Options`.

    Args:
        gamma: The step size, the same at every step. By default, alpha / (10 sqrt(h)) at step h.

    Raises:
        InvalidInput: `gamma` is not positive, or another option is malformed.

    Examples:
        >>> method = AdaptiveConformalInference(gamma=0.05)
        >>> fitted = method.fit(np.zeros((1, 9, 1)), np.arange(9.0).reshape(1, 9, 1))
        >>> fitted.update([[[0.0]]], [[[50.0]]])  # A miss: a = 0.1 + 0.05 (0.1 - 1).
        >>> round(fitted.details["alpha"].item(), 3)
        0.055
    """

    TAG = "aci"

    gamma: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gamma is not None:
            check_between(self.gamma, "gamma", 0, np.inf)

    @property
    def _largest_step(self) -> float:
        return self.gamma or 0.0

    def initial_state(self) -> Arrays:
        return {"alpha": self.scorer.alphas}

    def propose(self, state: Arrays, recent: RecentScores) -> Arrays:
        return {THRESHOLD: recent.quantile(state["alpha"])}

    def adapt(self, state: Arrays, outcomes: Outcomes) -> Arrays:
        target = self.scorer.alphas
        gamma = self.gamma or 0.1 * target * outcomes.damping
        return {"alpha": state["alpha"] + gamma * (target - outcomes.missed)}
