"""Adaptive conformal inference."""

from dataclasses import dataclass

import numpy as np

from conformalforecast.calibration.engines.base import THRESHOLD, Arrays, Outcomes
from conformalforecast.calibration.engines.rolling import RecentScores
from conformalforecast.calibration.online import OnlineMethod
from conformalforecast.core.arrays import check_between


@dataclass(frozen=True, kw_only=True)
class AdaptiveConformalInference(OnlineMethod):
    """Conformal prediction at a working miss rate that each outcome nudges.

    After each outcome, a += gamma (alpha - miss). At step h, for any sequence, the miss rate over T
    outcomes is within (max(alpha, 1 - alpha) + h gamma) / (gamma T) of alpha (Gibbs and Candès,
    2021). When a falls below what the scores can serve, the interval is infinite.

    Args:
        gamma: The step size, the same at every step. By default, alpha / (10 sqrt(h)) at step h.
    """

    gamma: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gamma is not None:
            check_between(self.gamma, "gamma", 0, np.inf)

    @property
    def largest_step(self) -> float:
        return self.gamma or 0.0

    def initial_state(self) -> Arrays:
        return {"alpha": self.scorer.alphas}

    def propose(self, state: Arrays, recent: RecentScores) -> Arrays:
        return {THRESHOLD: recent.quantile(state["alpha"])}

    def adapt(self, state: Arrays, outcomes: Outcomes) -> Arrays:
        target = self.scorer.alphas
        gamma = self.gamma or 0.1 * target * outcomes.damping
        return {"alpha": state["alpha"] + gamma * (target - outcomes.missed)}
