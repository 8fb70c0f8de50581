"""Sequential predictive conformal inference."""

from dataclasses import dataclass

from conformalforecast.core.engine import CalibrationJob, Engine
from conformalforecast.methods.auto import fitting
from conformalforecast.methods.auto.base import LearnedMethod


@dataclass(frozen=True, kw_only=True)
class SequentialPredictiveConformalInference(LearnedMethod):
    """Predicts the quantiles of the coming errors from the latest ones (Xu and Xie, 2023).

    It is `AutoConformal` with the newest errors in place of the history, and without the model's
    band or covariates. New errors move its inputs, weights and tracker; the network is only tuned
    when you calibrate.

    It takes the arguments of `Options`.

    Raises:
        InvalidInput: An option is malformed, or contradicts another.

    Examples:
        >>> import numpy as np
        >>> drifting = np.random.default_rng(0).normal(size=(10, 80, 1)).cumsum(axis=1)
        >>> fitted = SequentialPredictiveConformalInference().fit(0 * drifting, drifting)
        >>> low, high = fitted.interval(np.zeros((10, 1, 1)))[:, 0, 0].T
        >>> bool(((low < drifting[:, -1, 0]) & (drifting[:, -1, 0] < high)).all())
        True
    """

    TAG = "spci"

    def fit_engine(self, job: CalibrationJob) -> Engine:
        historian = fitting.historian_for(job, None, reads_errors=True)
        return fitting.fit(job, historian, self.quantile_levels, integer=bool(self.integer))
