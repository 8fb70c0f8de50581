"""The base class of online methods that work from a window of recent scores."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from conformalforecast.core.arrays import Array, Arrays
from conformalforecast.core.checks import check_count
from conformalforecast.core.engine import CalibrationJob, Engine, Outcomes
from conformalforecast.core.errors import InvalidInput
from conformalforecast.methods.base import Method
from conformalforecast.methods.online.engine import OnlineEngine, RecentScores

MAX_WINDOW = 100_000
_LONGEST_DEFAULT_WINDOW = 1_000
# The default window is long enough to hold this many misses.
_MISSES_IN_WINDOW = 10


@dataclass(frozen=True, kw_only=True)
class OnlineMethod(Method, ABC):
    """A rule that proposes thresholds and adapts to outcomes, for each series and step.

    Calibrating replays the same rule over the backtest, with each step's true delay. A subclass
    writes `propose`, and `initial_state` and `adapt` if it has a state. It also takes the arguments
    of `Options`.

    Args:
        window: How many recent scores are kept for each series and step. By default, enough for
            ten misses (100 at 90%) or the calibration windows if they are more, up to 1,000.

    Raises:
        InvalidInput: `window` is too short for the level, or another option is malformed.

    Examples:
        >>> class Rolling(OnlineMethod):
        ...     def propose(self, state, recent):
        ...         return {"threshold": recent.quantile(self.scorer.alphas)}
        >>> truths = np.arange(30.0, 0, -1).reshape(1, 30, 1)
        >>> Rolling(window=9).fit(0 * truths, truths).interval([[[0.0]]]).ravel().tolist()
        [-9.0, 9.0]
    """

    TAG = "online method"
    IS_ONLINE: ClassVar[bool] = True

    window: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window is not None:
            check_count(self.window, "window", least=self.scorer.needed, most=MAX_WINDOW)

    def initial_state(self) -> Arrays:
        """The state of a series and step before any outcome.

        Returns:
            (level, tail, ...) arrays, by name. By default none.

        Examples:
            >>> from conformalforecast import AdaptiveConformalInference
            >>> AdaptiveConformalInference(level=[80, 90]).initial_state()["alpha"].tolist()
            [[0.2], [0.1]]
        """
        return {}

    @abstractmethod
    def propose(self, state: Arrays, recent: RecentScores) -> Arrays:
        """The thresholds of some forecasts at the calibrated levels. It must change nothing.

        Args:
            state: The arrays of `initial_state` as they now stand, (row, step, level, tail, ...).
            recent: The recent scores of those forecasts.

        Returns:
            `"threshold"`, (row, step, level, tail), and any notes that `adapt` should get back.

        Examples:
            >>> class Padded(OnlineMethod):
            ...     def propose(self, state, recent):
            ...         return {"threshold": 1.5 * recent.quantile(self.scorer.alphas)}
            >>> fitted = Padded().fit(np.zeros((1, 9, 1)), np.full((1, 9, 1), 2.0))
            >>> fitted.interval([[[0.0]]]).ravel().tolist()
            [-3.0, 3.0]
        """

    def adapt(self, state: Arrays, outcomes: Outcomes) -> Arrays:
        """Move the state after one outcome for each row.

        Args:
            state: The arrays of `initial_state` as they now stand, (row, level, tail, ...).
            outcomes: The scores and misses, with the notes of `propose`.

        Returns:
            The new state, shaped like the old. By default it stays as it is.

        Examples:
            >>> class Counting(OnlineMethod):
            ...     def initial_state(self):
            ...         return {"misses": np.zeros_like(self.scorer.alphas)}
            ...     def propose(self, state, recent):
            ...         return {"threshold": recent.quantile(self.scorer.alphas)}
            ...     def adapt(self, state, outcomes):
            ...         return {"misses": state["misses"] + outcomes.missed}
            >>> truths = np.arange(12.0).reshape(1, 12, 1)
            >>> Counting().fit(0 * truths, truths).details["misses"].item()
            3.0
        """
        return state

    def fit_engine(self, job: CalibrationJob) -> Engine:
        needed, windows = job.scorer.needed, int(np.bincount(job.backtest.series).max())
        wanted = max(_MISSES_IN_WINDOW * (needed + 1), windows)
        default = max(2 * needed, min(wanted, _LONGEST_DEFAULT_WINDOW))
        for name, start in self.initial_state().items():
            if np.shape(start)[:2] != job.scorer.alphas.shape:
                raise InvalidInput(
                    f"initial_state must give arrays shaped like self.scorer.alphas, with any "
                    f"further axes; {name!r} has the shape {np.shape(start)}."
                )
        return OnlineEngine.fit(self, job, self.window or default)

    def _remedy(self, scores: int, series: int, level: float) -> tuple[int, str]:
        """The buffers, and the fading of scores, are set for the calibrated levels."""
        arrivals = _arrivals_to_weigh(scores, self._decay)
        if arrivals is not None:
            windows = math.ceil(arrivals / series)
            fits = arrivals <= _LONGEST_DEFAULT_WINDOW and windows <= (self.window or windows)
            if fits or level in self.levels:
                return windows, ""
        # By default a score fades by a tenth of the lowest miss rate a date, if at all.
        arrivals = _arrivals_to_weigh(scores, 1 if self._decay == 1 else 1 - 1 / (10 * scores))
        return math.ceil((arrivals or scores) / series), (
            f", but only with {level:.10g} among the method's own levels and its other options at "
            "their defaults, since it keeps no more than those levels need"
        )

    def _rarest_rate(self, scores: Array) -> Array:
        """At worst each score came on a date of its own, and has faded since."""
        decay = self._decay
        weight = scores if decay == 1 else decay * (1 - decay**scores) / (1 - decay)
        return super()._rarest_rate(weight)

    @property
    def _decay(self) -> float:
        """The weight that a score keeps from one date to the next."""
        return 1.0

    @property
    def _largest_step(self) -> float:
        """How far one outcome can move a working miss rate. It only tunes what is kept sorted."""
        return 0.0


def _arrivals_to_weigh(weight: int, decay: float) -> int | None:
    """How many scores it takes for decay + decay^2 + ... to reach a weight. None if it never does."""
    if decay == 1:
        return weight
    unreached = 1 - weight * (1 - decay) / decay
    return math.ceil(math.log(unreached, decay)) if unreached > 1e-9 else None
