"""The base class of online methods that work from a window of recent scores."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from conformalforecast.calibration.engines.base import Arrays, Engine, Job, Outcomes
from conformalforecast.calibration.engines.rolling import RecentScores, RollingEngine
from conformalforecast.calibration.method import Method
from conformalforecast.core.arrays import check_count

MAX_WINDOW = 100_000
_LONGEST_DEFAULT_WINDOW = 1_000


@dataclass(frozen=True, kw_only=True)
class OnlineMethod(Method, ABC):
    """A rule that proposes thresholds and adapts to outcomes, for each series and step.

    Calibrating replays the same rule over the backtest, with each step's true delay.

    Args:
        window: How many recent scores are kept for each series and step. By default, enough for
            ten misses (100 at 90%) or the calibration windows if they are more, up to 1,000.
    """

    IS_ONLINE: ClassVar[bool] = True

    window: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window is not None:
            check_count(self.window, "window", least=self.scorer.needed, most=MAX_WINDOW)

    @property
    def decay(self) -> float:
        """The weight that a score keeps from one date to the next."""
        return 1.0

    @property
    def largest_step(self) -> float:
        """How far one outcome can move a working miss rate. It only tunes what is kept sorted."""
        return 0.0

    def initial_state(self) -> Arrays:
        """Named (level, tail, ...) arrays: the state of a series and step before any outcome."""
        return {}

    @abstractmethod
    def propose(self, state: Arrays, recent: RecentScores) -> Arrays:
        """`"threshold"`, (row, step, level, tail), and any notes that `adapt` should get back."""

    def adapt(self, state: Arrays, outcomes: Outcomes) -> Arrays:
        """The (row, level, tail, ...) state after one outcome for each row."""
        return state

    def fit_engine(self, job: Job) -> Engine:
        needed, windows = job.scorer.needed, int(np.bincount(job.backtest.series).max())
        default = max(2 * needed, min(max(10 * (needed + 1), windows), _LONGEST_DEFAULT_WINDOW))
        return RollingEngine.fit(self, job, self.window or default)
