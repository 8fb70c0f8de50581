"""The base class of the methods that learn their band."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.engine import CalibrationJob, Engine
from conformalforecast.frames.schema import Inputs
from conformalforecast.methods.auto import fitting
from conformalforecast.methods.auto.engine import BlendEngine
from conformalforecast.methods.base import Method

# Defines the classes that files of format 1 name.
from conformalforecast.methods.version_1 import engine  # noqa: F401


@dataclass(frozen=True, kw_only=True)
class LearnedMethod(Method):
    """Blends several sources' bands, and conformalizes the blend."""

    IS_ONLINE: ClassVar[bool] = True

    @property
    def inputs(self) -> Inputs:
        return replace(super().inputs, newest_errors=True)

    def _fit_part(self, job: CalibrationJob, sample: Engine) -> Engine:
        assert isinstance(sample, BlendEngine)
        return fitting.fit_part(job, sample)

    def _scores_needed(self, horizon: int) -> int:
        """The pretrained network stands in for the scores that are missing."""
        return 1

    def _rarest_rate(self, scores: Array) -> Array:
        return np.where(scores > 0, 0.0, 1.0)
