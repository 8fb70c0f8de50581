"""Telling the user of the forecasts that a fallback model made."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from conformalforecast.core.errors import FallbackWarning
from conformalforecast.frames.columns import from_pandas
from conformalforecast.frames.panel import Panel

_SERIES_SHOWN = 3


class Fallback(NamedTuple):
    """One forecast of a fallback model, and the error that made it step in."""

    id: Any
    cutoff: Any
    model: str
    fallback: str
    error: str


def warn_of(fallbacks: Sequence[Fallback], call: str, total: int) -> None:
    """One warning for a call, in which each model was asked for `total` forecasts."""
    by_model: dict[str, list[Fallback]] = {}
    for fallback in fallbacks:
        by_model.setdefault(fallback.model, []).append(fallback)
    if by_model:
        summaries = " ".join(_summary(own, call, total) for own in by_model.values())
        message = f"{summaries} The adapter's `fallbacks` lists them."
        warnings.warn(message, FallbackWarning, stacklevel=_level_of_user())


def as_frame(by_call: Sequence[Mapping[str, Sequence[Fallback]]], panel: Panel) -> Any:
    """The fallbacks of each model's calls, in the kind of frame that the panel came as."""
    import pandas as pd

    rows = [(*each, call) for calls in by_call for call, made in calls.items() for each in made]
    columns = [panel.names.id, panel.names.cutoff, "model", "fallback", "error", "call"]
    return from_pandas(pd.DataFrame(rows, columns=columns), panel.frame.implementation.value)


def _summary(fallbacks: Sequence[Fallback], call: str, total: int) -> str:
    first, ids = fallbacks[0], list(dict.fromkeys(each.id for each in fallbacks))
    shown = ", ".join(map(repr, ids[:_SERIES_SHOWN])) + ", ..." * (len(ids) > _SERIES_SHOWN)
    made = "backtest windows" if call == "backtest" else "forecasts"
    return (
        f"The fallback {first.fallback} made {len(fallbacks):,} of {total:,} {made} in place of "
        f"{first.model}, for {len(ids):,} series ({shown}). The first error was {first.error}."
    )


def _level_of_user() -> int:
    """The `stacklevel` of the first caller outside this package, which many paths lead from."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith("conformalforecast."):
        frame, level = frame.f_back, level + 1
    return level
