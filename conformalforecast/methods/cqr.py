"""Conformalized quantile regression."""

from dataclasses import dataclass
from typing import ClassVar

from conformalforecast.core.capabilities import Capability, SupportsQuantiles
from conformalforecast.core.checks import check_between
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.scores import QuantileScore, Score
from conformalforecast.methods.base import Method


@dataclass(frozen=True, kw_only=True)
class ConformalizedQuantileRegression(Method):
    """The model's own quantile band, moved out or in until it covers.

    The score is max(q_lo - y, y - q_hi), and Q is the k-th smallest of n scores, with
    k = ceil((n + 1)(1 - alpha)). The interval is [q_lo - Q, q_hi + Q], so a negative Q narrows the
    band. If the new score is exchangeable with the n, coverage is at least 1 - alpha (Romano,
    Patterson and Candès, 2019).

    It takes the arguments of `Options`, three of them with a meaning of its own.

    Args:
        alpha_lo: With `symmetric=False`, the lower quantile asked of the model, such as 0.02.
        alpha_hi: The upper one, such as 0.92. One threshold still serves both sides at the
            calibrated level. Other levels and quantiles get one for each.
        score: A `QuantileScore`, for a threshold per tail, a correction scaled by the band's width,
            or unequal side weights.

    Raises:
        InvalidInput: The score is of another kind, or a quantile is on the wrong side of 0.5.

    Examples:
        >>> import numpy as np
        >>> bands = np.tile([-10.0, 10.0], (1, 19, 1, 1))
        >>> fitted = ConformalizedQuantileRegression().fit(bands, np.full((1, 19, 1), 7.0))
        >>> fitted.interval([[[[90.0, 110.0]]]]).ravel().tolist()
        [93.0, 107.0]
    """

    TAG = "cqr"
    REQUIRED_CAPABILITIES: ClassVar[tuple[type[Capability], ...]] = (SupportsQuantiles,)
    CONSUMES_QUANTILES: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not (self.score is None or isinstance(self.score, QuantileScore)):
            raise InvalidInput(f"CQR needs a QuantileScore; for {self.score!r} use SplitConformal.")
        for name, low, high in (("alpha_lo", 0, 0.5), ("alpha_hi", 0.5, 1)):
            if (value := getattr(self, name)) is not None:
                check_between(value, name, low, high, " In CQR it is a quantile of the model.")
        super().__post_init__()

    def _score(self) -> Score:
        return self.score or QuantileScore()

    def _splits_tails(self) -> bool:
        return False

    def _given_rates(self) -> tuple[float | None, float | None]:
        return self.alpha_lo, None if self.alpha_hi is None else 1 - self.alpha_hi
