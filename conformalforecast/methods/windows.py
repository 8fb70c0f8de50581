"""The windows that `calibrate_cv` backtests unless it is told which."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from conformalforecast.adapters.origins import Windows
from conformalforecast.core.arrays import Array
from conformalforecast.core.checks import check_count

_USUAL_WINDOWS = 24
# Each window costs a forecast of every series, so a longer season is only sampled.
_MOST_WINDOWS = 100
# The share of a history that the windows may span. The first fit needs the rest.
_BACKTESTED = 0.6
_FEW_SERIES = 10


def choose_windows(
    lengths: Array,
    horizon: int,
    cycles: Sequence[int],
    needed: int,
    is_pooled: bool,
    step_size: int | None,
) -> Windows:
    """The windows for series of these lengths, with the scores that are `needed` for each step.

    They lie up to a horizon apart, so that their errors are new evidence, and their origins go
    through the phases of the `cycles`, of which the first is the season.
    """
    season, span = cycles[0], int(_BACKTESTED * np.median(lengths)) - horizon
    windows = (
        _MOST_WINDOWS if season > _MOST_WINDOWS else season * math.ceil(_USUAL_WINDOWS / season)
    )
    fewest = math.ceil(needed / len(lengths)) if is_pooled else needed
    windows = max(min(windows, span + 1), _USUAL_WINDOWS, fewest)
    if step_size is None:
        windows, step_size = _spread(windows, span, horizon, cycles, len(lengths))
    chosen = Windows(windows, check_count(step_size, "step_size"), 1 - _BACKTESTED, season + 1)
    # Windows reach back to where a young series had too few values for most models.
    kept = ((lengths - horizon - chosen.warm_up(lengths)) // step_size + 1).clip(0, windows)
    is_enough = (kept.sum() if is_pooled else kept.min()) >= max(needed, _USUAL_WINDOWS)
    return chosen if is_enough else Windows(windows, step_size)


def _spread(
    windows: int, span: int, horizon: int, cycles: Sequence[int], series: int
) -> tuple[int, int]:
    season = cycles[0]
    wanted = max(horizon, math.ceil(season / windows))

    def shortfall(step: int) -> tuple[float, int]:
        return sum(_unmet_share(windows, step, cycle) for cycle in cycles), abs(step - wanted)

    step = min(range(max(min(wanted + 1, span // (windows - 1)), 1), 0, -1), key=shortfall)
    if series < _FEW_SERIES:
        # With next to no pool, more windows must make up for a step that had to be short.
        most = min(span // step + 1, windows * wanted // step, _MOST_WINDOWS)
        windows = max(windows, most // season * season)
    return windows, step


def _unmet_share(windows: int, step: int, cycle: int) -> float:
    """The widest gap between the origins' phases, as far as so many origins could avoid it."""
    phases = np.unique(np.arange(windows) * step % cycle)
    unavoidable = 2 * math.ceil(cycle / windows) - 1
    return max(np.diff(phases, append=cycle).max() - unavoidable, 0) / cycle
