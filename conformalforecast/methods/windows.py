"""The windows that `calibrate_cv` backtests unless it is told which."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

_USUAL_WINDOWS = 24
# Each window costs a forecast of every series, so a longer season is only sampled.
_MOST_WINDOWS = 100
# The share of a history that the windows may span. The first fit needs the rest.
_BACKTESTED = 0.6


def choose_windows(
    length: int, horizon: int, cycles: Sequence[int], fewest: int, step_size: int | None
) -> tuple[int, int]:
    """The number of windows and the dates between them, for series of a typical `length`.

    They lie up to a horizon apart, so that their errors are new evidence, and their origins go
    through the phases of the `cycles`, of which the first is the season.
    """
    season = cycles[0]
    span = int(_BACKTESTED * length) - horizon
    windows = (
        season * math.ceil(_USUAL_WINDOWS / season) if season <= _MOST_WINDOWS else _MOST_WINDOWS
    )
    windows = max(min(windows, span + 1), _USUAL_WINDOWS, fewest)
    if step_size is not None:
        return windows, step_size
    wanted = max(horizon, math.ceil(season / windows))
    steps = range(max(min(wanted + 1, span // (windows - 1)), 1), 0, -1)

    def shortfall(step: int) -> tuple[float, int]:
        unmet = sum(_unmet_share(windows, step, cycle) for cycle in cycles)
        return unmet, abs(step - wanted)

    return windows, min(steps, key=shortfall)


def _unmet_share(windows: int, step: int, cycle: int) -> float:
    """The widest gap between the origins' phases, as far as so many origins could avoid it."""
    phases = np.unique(np.arange(windows) * step % cycle)
    unavoidable = 2 * math.ceil(cycle / windows) - 1
    return max(np.diff(phases, append=cycle).max() - unavoidable, 0) / cycle
