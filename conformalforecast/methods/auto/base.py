"""The base class of the methods that learn their band."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from conformalforecast.core.engine import CalibrationJob, Engine
from conformalforecast.frames.schema import Inputs
from conformalforecast.methods.auto.engine import LearnedEngine
from conformalforecast.methods.auto.selection import choose
from conformalforecast.methods.auto.sources import Sources
from conformalforecast.methods.base import Method


@dataclass(frozen=True, kw_only=True)
class LearnedMethod(Method, ABC):
    """Learns a band from each of some sets of sources, and keeps those that pay."""

    IS_ONLINE: ClassVar[bool] = True

    @property
    def inputs(self) -> Inputs:
        return replace(super().inputs, newest_errors=True)

    def fit_engine(self, job: CalibrationJob) -> Engine:
        return LearnedEngine.of(job, *choose(job, self._candidates(job)))

    def _fit_part(self, job: CalibrationJob, sample: Engine) -> Engine:
        assert isinstance(sample, LearnedEngine)
        return LearnedEngine.of(job, [s.for_part(job) for s in sample.strategies], sample.losses)

    @abstractmethod
    def _candidates(self, job: CalibrationJob) -> list[Sources]:
        """From the fewest sources to the most."""

    def _scores_needed(self, horizon: int) -> int:
        """As a last resort, the steps share their scores."""
        return math.ceil(self.scorer.needed / len(self.scorer.delays(horizon)))
