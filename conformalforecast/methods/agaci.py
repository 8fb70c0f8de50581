"""Aggregated adaptive conformal inference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conformalforecast.calibration.engines.base import THRESHOLD, Arrays, Outcomes
from conformalforecast.calibration.engines.rolling import RecentScores
from conformalforecast.calibration.online import OnlineMethod
from conformalforecast.core.arrays import check_between, check_count

# Experts agree at first. Without a floor, their learning rates would start out enormous.
_SMALLEST_REGRET = 0.03


@dataclass(frozen=True, kw_only=True)
class AggregatedAdaptiveConformalInference(OnlineMethod):
    """Several ACI experts with different step sizes, blended by their pinball losses.

    The blend is Bernstein online aggregation (Zaffran et al., 2022). It works on thresholds, so the
    band follows the forecast, and an infinite expert counts as one `spread` beyond the finite ones.
    No coverage theorem is known.

    Args:
        gammas: The experts' step sizes.
    """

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

    def initial_state(self) -> Arrays:
        alpha = np.repeat(self.scorer.alphas[..., None], len(self.gammas), axis=-1)
        zeros = dict.fromkeys(("loss", "variance", "largest", "rate"), np.zeros_like(alpha))
        return {"alpha": alpha, "weight": np.full_like(alpha, 1 / len(self.gammas)), **zeros}

    def propose(self, state: Arrays, recent: RecentScores) -> Arrays:
        asked, spread = recent.quantile(state["alpha"]), recent.spread()[..., None]
        nominal = recent.quantile(self.scorer.alphas)[..., None]
        finite = np.where(np.isfinite(asked), asked, nominal)
        low, high = finite.min(axis=-1, keepdims=True), finite.max(axis=-1, keepdims=True)
        experts = np.clip(
            asked, np.minimum(low, nominal) - spread, np.maximum(high, nominal) + spread
        )
        # Averaging distances from one expert returns that very value when all agree.
        blend = low + (state["weight"] * (experts - low)).sum(axis=-1, keepdims=True)
        lead = (experts - blend) / np.where(spread > 0, spread, np.inf)
        return {THRESHOLD: blend[..., 0], "asked": asked, "lead": lead}

    def adapt(self, state: Arrays, outcomes: Outcomes) -> Arrays:
        target, notes = self.scorer.alphas[..., None], outcomes.notes
        expert_missed = outcomes.score[..., None] > notes["asked"]
        regret = (target - outcomes.missed[..., None]) * np.nan_to_num(notes["lead"])
        variance = state["variance"] + regret**2
        largest = np.maximum(state["largest"], np.abs(regret))
        bound = 2 ** (1 + np.ceil(np.log2(_SMALLEST_REGRET + largest)))
        gain = state["rate"] * regret
        loss = state["loss"] + (regret * (1 + gain) + bound * (gain > 0.5)) / 2
        rate = 1 / np.maximum(bound, np.sqrt(variance / np.log(max(len(self.gammas), 2))))
        exponent = -rate * loss
        weight = rate * np.exp(exponent - exponent.max(axis=-1, keepdims=True))
        return {
            "alpha": state["alpha"] + np.array(self.gammas) * (target - expert_missed),
            "weight": weight / weight.sum(axis=-1, keepdims=True),
            "loss": loss,
            "variance": variance,
            "largest": largest,
            "rate": rate,
        }
