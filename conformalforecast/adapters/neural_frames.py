"""The frames that neuralforecast takes. A model gets the columns that it reads, and no others."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from conformalforecast.adapters import neural_models as models
from conformalforecast.adapters.origins import Origins
from conformalforecast.frames.columns import Frame, is_numeric, with_arrays
from conformalforecast.frames.panel import Panel

MASK, WEIGHT = "available_mask", "sample_weight"


def temporal_columns(model: Any, panel: Panel) -> list[str]:
    read = {*models.columns([model], "futr", "hist"), MASK, WEIGHT}
    return [panel.names.target, *(name for name in panel.covariates if name in read)]


def history(model: Any, origins: Origins) -> Frame:
    """The rows that each origin sees. A series that has not begun gets one row of padding."""
    names, begun = origins.panel.names, _begun(origins)
    columns = temporal_columns(model, origins.panel)
    frame = begun.past([names.id, names.time, *columns])
    if origins.length.all():
        return frame
    real = np.repeat(origins.length > 0, begun.length)
    padded = {c: np.where(real, frame[c].to_numpy(), 0) for c in columns if is_numeric(frame[c])}
    return with_arrays(frame, {MASK: real.astype(float)} | padded)


def static(model: Any, origins: Origins) -> Frame | None:
    columns = models.columns([model], "stat")
    return _begun(origins).past([origins.panel.names.id, *columns], 1) if columns else None


def future(model: Any, origins: Origins) -> Frame | None:
    columns = models.columns([model], "futr")
    return _begun(origins).ahead(columns) if columns else None


def _begun(origins: Origins) -> Origins:
    return replace(
        origins, dates=origins.dates + (origins.length == 0), length=origins.length.clip(min=1)
    )
