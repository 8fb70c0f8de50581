"""Aggregated adaptive conformal inference."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from conformalforecast.core.arrays import Array, Arrays
from conformalforecast.core.checks import check_between, check_count
from conformalforecast.core.engine import THRESHOLD, Outcomes
from conformalforecast.methods.online.base import OnlineMethod
from conformalforecast.methods.online.engine import RecentScores

# Experts agree at first. Without a floor, their learning rates would start out enormous.
_SMALLEST_REGRET = 0.03


@dataclass(frozen=True, kw_only=True)
class AggregatedAdaptiveConformalInference(OnlineMethod):
    """Several ACI experts with different step sizes, blended by their pinball losses.

    The blend is Bernstein online aggregation (Zaffran et al., 2022). It works on thresholds, so the
    band follows the forecast, and an infinite expert counts as one typical score beyond the finite.
    No coverage theorem is known.

    It also takes the arguments of `OnlineMethod` and `Options`.

    Args:
        gammas: The experts' step sizes.

    Raises:
        InvalidInput: `gammas` is empty or has a negative value, or another option is malformed.

    Examples:
        >>> method = AggregatedAdaptiveConformalInference(gammas=[0.01, 0.05])
        >>> fitted = method.fit(np.zeros((1, 9, 1)), np.arange(9.0).reshape(1, 9, 1))
        >>> fitted.update([[[0.0]]], [[[50.0]]])
        >>> fitted.details["alpha"].round(3).ravel().tolist()
        [0.091, 0.055]
    """

    TAG = "agaci"

    gammas: Sequence[float] = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(
            np.ndim(self.gammas) and len(self.gammas), "The length of the list gammas", most=100
        )
        self._set(
            "gammas",
            tuple(0.0 if g == 0 else check_between(g, "A gamma", 0, np.inf) for g in self.gammas),
        )

    @property
    def _largest_step(self) -> float:
        return max(self.gammas)

    def initial_state(self) -> Arrays:
        alpha = np.repeat(self.scorer.alphas[..., None], len(self.gammas), axis=-1)
        return {
            "alpha": alpha,
            "weight": np.full_like(alpha, 1 / len(self.gammas)),
            **dict.fromkeys(("loss", "variance", "largest", "rate"), np.zeros_like(alpha)),
            **dict.fromkeys(("unit", "count"), np.zeros_like(self.scorer.alphas)),
        }

    def propose(self, state: Arrays, recent: RecentScores) -> Arrays:
        own_rate = np.broadcast_to(self.scorer.alphas, state["unit"].shape)[..., None]
        found = recent.quantile(np.concatenate([state["alpha"], own_rate], axis=-1))
        asked, nominal = found[..., :-1], found[..., -1]
        finite = np.where(np.isfinite(asked), asked, nominal[..., None])
        low, high = (
            reduce(extreme, _experts(finite), nominal) for extreme in (np.minimum, np.maximum)
        )
        unit = state["unit"]
        experts = np.clip(asked, (low - unit)[..., None], (high + unit)[..., None])
        # Averaging distances from the lowest gives that very value when all experts agree.
        blend = low + sum(_experts(state["weight"] * (experts - low[..., None])))
        lead = (experts - blend[..., None]) / np.where(unit > 0, unit, np.inf)[..., None]
        return {THRESHOLD: blend, "nominal": nominal, "asked": asked, "lead": lead}

    def adapt(self, state: Arrays, outcomes: Outcomes) -> Arrays:
        target, notes = self.scorer.alphas[..., None], outcomes.notes
        expert_missed = outcomes.score[..., None] > notes["asked"]
        regret = (target - outcomes.missed[..., None]) * notes["lead"]
        variance = state["variance"] + regret**2
        largest = np.maximum(state["largest"], np.abs(regret))
        bound = np.ldexp(2.0, np.frexp(_SMALLEST_REGRET + largest)[1])
        gain = state["rate"] * regret
        loss = state["loss"] + (regret * (1 + gain) + bound * (gain > 0.5)) / 2
        rate = 1 / np.maximum(bound, np.sqrt(variance / np.log(max(len(self.gammas), 2))))
        exponent = -rate * loss
        weight = rate * np.exp(exponent - reduce(np.maximum, _experts(exponent))[..., None])
        return {
            "alpha": state["alpha"] + np.array(self.gammas) * (target - expert_missed),
            "weight": weight / reduce(np.add, _experts(weight))[..., None],
            "loss": loss,
            "variance": variance,
            "largest": largest,
            "rate": rate,
            "unit": outcomes._next_unit(state["unit"], state["count"], notes["nominal"]),
            "count": state["count"] + 1,
        }


def _experts(values: Array) -> list[Array]:
    """One array for each expert. NumPy's own reductions are slow along so short an axis."""
    return [values[..., expert] for expert in range(values.shape[-1])]
