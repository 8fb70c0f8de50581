"""Sequential predictive conformal inference."""

from dataclasses import dataclass

from conformalforecast.core.engine import CalibrationJob
from conformalforecast.methods.auto.base import LearnedMethod
from conformalforecast.methods.auto.sources import Sources


@dataclass(frozen=True, kw_only=True)
class SequentialPredictiveConformalInference(LearnedMethod):
    """Predicts the quantiles of the coming errors from the latest ones (Xu and Xie, 2023).

    One regressor serves all series and steps, on errors divided by their recent size. Its band is
    calibrated on scores that it did not train on, and a tracker keeps that band on its level. New
    errors move the features and the tracker; the regressor is only fitted when you calibrate.

    It takes the arguments of `Options`.

    Raises:
        InvalidInput: An option is malformed, or contradicts another.

    Examples:
        >>> import numpy as np
        >>> drifting = np.random.default_rng(0).normal(size=(10, 80, 1)).cumsum(axis=1)
        >>> fitted = SequentialPredictiveConformalInference().fit(0 * drifting, drifting)
        >>> fitted.details["strategy"]
        'learned from errors'
    """

    TAG = "spci"

    def _candidates(self, job: CalibrationJob) -> list[Sources]:
        return [Sources(season=1, errors=True)]
