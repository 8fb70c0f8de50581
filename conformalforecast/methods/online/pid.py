"""Conformal PID control."""

from dataclasses import dataclass

import numpy as np

from conformalforecast.core.arrays import Arrays
from conformalforecast.core.checks import check_between
from conformalforecast.core.engine import THRESHOLD, Outcomes
from conformalforecast.methods.online.base import OnlineMethod
from conformalforecast.methods.online.engine import RecentScores


@dataclass(frozen=True, kw_only=True)
class ConformalPID(OnlineMethod):
    """A forecast of the score, corrected by a tracker and by the running excess of misses.

    The threshold is D + P + I (Angelopoulos, Candès and Tibshirani, 2023). D is the conformal
    quantile of recent scores, and u is their mean distance from it. Each outcome adds
    learning_rate u (miss - alpha) / sqrt(h) to P at step h. With E = sum(miss - alpha) over t
    outcomes, I = gain u tan(E ln(t) / (saturation t)), infinite beyond a right angle. So for any
    sequence the miss rate is within pi saturation / (2 ln t) + h / t of alpha.

    It also takes the arguments of `OnlineMethod` and `Options`.

    Args:
        learning_rate: The tracker's step, in units of u.
        gain: The integrator's size, in units of u.
        saturation: Smaller values tighten the long-run bound and make infinite intervals likelier.

    Raises:
        InvalidInput: One of these is not positive, or another option is malformed.

    Examples:
        >>> fitted = ConformalPID().fit(np.zeros((1, 9, 1)), np.arange(9.0).reshape(1, 9, 1))
        >>> fitted.update([[[0.0]]], [[[12.0]]])  # D = 12, u = 4, P = 0.03 * 4 * 0.9 and I = 0.
        >>> fitted.interval([[[0.0]]]).round(3).ravel().tolist()
        [-12.108, 12.108]
    """

    TAG = "pid"

    learning_rate: float = 0.03
    gain: float = 0.5
    saturation: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("learning_rate", "gain", "saturation"):
            check_between(getattr(self, name), name, 0, np.inf)

    def initial_state(self) -> Arrays:
        return dict.fromkeys(
            ("tracker", "excess", "count", "unit"), np.zeros_like(self.scorer.alphas)
        )

    def propose(self, state: Arrays, recent: RecentScores) -> Arrays:
        unit, count = state["unit"], np.maximum(state["count"], 1)
        angle = state["excess"] * np.log(count) / (self.saturation * count)
        saturated = np.abs(angle) >= np.pi / 2
        integral = np.where(saturated, np.copysign(np.inf, angle), self.gain * unit * np.tan(angle))
        nominal = recent.quantile(self.scorer.alphas)
        return {THRESHOLD: nominal + state["tracker"] + integral, "nominal": nominal}

    def adapt(self, state: Arrays, outcomes: Outcomes) -> Arrays:
        error = outcomes.missed - self.scorer.alphas
        unit = outcomes._next_unit(state["unit"], state["count"], outcomes.notes["nominal"])
        step = self.learning_rate * unit * outcomes.damping
        return {
            "tracker": state["tracker"] + step * error,
            "excess": state["excess"] + error,
            "count": state["count"] + 1,
            "unit": unit,
        }
