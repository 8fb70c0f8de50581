"""Conformalized quantile regression."""

from dataclasses import dataclass
from typing import ClassVar

from conformalforecast.calibration.method import Method
from conformalforecast.core.arrays import check_between
from conformalforecast.core.capabilities import Capability, SupportsQuantiles
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.scores import QuantileScore, Score


@dataclass(frozen=True, kw_only=True)
class ConformalizedQuantileRegression(Method):
    """The model's own quantile band, moved out or in until it covers.

    The score is max(q_lo - y, y - q_hi) and the interval is [q_lo - Q, q_hi + Q]. A negative Q
    narrows the band. The guarantee is split conformal's (Romano, Patterson and Candès, 2019).

    With `symmetric=False`, `alpha_lo` and `alpha_hi` are the two quantiles asked of the model, such
    as 0.02 and 0.92, and one threshold serves both sides. `score=QuantileScore(...)` selects a
    threshold per tail, a correction scaled by the band's width, or unequal side weights.

    Examples:
        >>> import numpy as np
        >>> bands = np.tile([-10.0, 10.0], (1, 19, 1, 1))
        >>> fitted = ConformalizedQuantileRegression().fit(bands, np.full((1, 19, 1), 7.0))
        >>> fitted.interval([[[[90.0, 110.0]]]]).ravel().tolist()
        [93.0, 107.0]
    """

    REQUIRED_CAPABILITIES: ClassVar[tuple[type[Capability], ...]] = (SupportsQuantiles,)
    CONSUMES_QUANTILES: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not (self.score is None or isinstance(self.score, QuantileScore)):
            raise InvalidInput(f"CQR needs a QuantileScore; for {self.score!r} use SplitConformal.")
        for name, low, high in (("alpha_lo", 0, 0.5), ("alpha_hi", 0.5, 1)):
            if (value := getattr(self, name)) is not None:
                check_between(value, name, low, high, " In CQR it is a quantile of the model.")
        super().__post_init__()

    @property
    def active_score(self) -> Score:
        return self.score or QuantileScore()

    def _separates_tails(self) -> bool:
        return self.active_score.separates_tails

    def _given_rates(self) -> tuple[float | None, float | None]:
        return self.alpha_lo, None if self.alpha_hi is None else 1 - self.alpha_hi
