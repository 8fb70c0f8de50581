"""Sequential predictive conformal inference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from conformalforecast.calibration.engines.base import Engine, Job
from conformalforecast.calibration.engines.hints import Hints
from conformalforecast.calibration.engines.learned import LearnedEngine
from conformalforecast.calibration.method import Method


@dataclass(frozen=True, kw_only=True)
class SequentialPredictiveConformalInference(Method):
    """Predicts the quantiles of the coming errors from the latest ones (Xu and Xie, 2023).

    One regressor serves all series and steps, on errors divided by their recent size. Its band is
    calibrated on scores that it did not train on, and a tracker keeps that band on its level. New
    errors move the features and the tracker; the regressor is only fitted when you calibrate.
    """

    IS_ONLINE: ClassVar[bool] = True
    LEARNS_FROM_PAST: ClassVar[bool] = True

    def choose_covariates(self, known_ahead: Sequence[str] | None) -> Sequence[str]:
        return ()

    def fit_engine(self, job: Job) -> Engine:
        return LearnedEngine.fit(job, [Hints(season=1, cumulative=self.cumulative, errors=True)])
