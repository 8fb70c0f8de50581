"""A blend's explanation in a planner's words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array, Arrays
from conformalforecast.core.scores import Scorer
from conformalforecast.methods.auto.blend import Blend
from conformalforecast.methods.auto.historian import Historian
from conformalforecast.methods.auto.weights import SOURCES

# A smaller share of the width is not worth a planner's attention.
_NOTABLE = 0.03
# From this share of the width on, what is added for disagreement is worth a mention.
_DISPUTED = 0.4
_INTERVALS = {"upper": "upper bound is {upper}", "lower": "lower bound is {lower}"}


def source_names(historian: Historian) -> list[str]:
    past = "latest errors" if historian.reads_errors else "history"
    panel = f"patterns learned from all series' {past}"
    if historian.covariates:
        panel += f" with {', '.join(historian.covariates)}"
    return ["the model's own band", "the model's past errors", f"this series' {past}", panel]


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def reasons(historian: Historian, scorer: Scorer, blend: Blend, columns: Arrays) -> Array:
    """A few sentences for each cell of the (row, step) columns of `explain`."""
    names, level = source_names(historian), 100 * (1 - scorer.alphas[-1].sum())
    interval = _INTERVALS.get(scorer.tails, "interval runs from {lower} to {upper}")

    def sentences(cell: dict[str, Any]) -> Iterator[str]:
        width, stretch = cell["width"], cell["stretch"] - 1
        bounds = {side: _number(cell[side], width) for side in ("lower", "upper")}
        yield f"The {level:g}% {interval.format(**bounds)}."
        shares = sorted(
            zip((cell[f"{s}_weight"] for s in SOURCES), names, strict=True), reverse=True
        )
        parts = [f"{name} ({share:.0%})" for share, name in shares if share >= 0.005]
        yield f"Its width rests on {listed(parts)}."
        if stretch >= _NOTABLE:
            yield f"It is widened by {stretch:.0%}, to cover past actuals with a margin."
        elif stretch <= -_NOTABLE:
            yield f"It is narrowed by {-stretch:.0%}, since less has been enough to cover."
        if cell["is_disputed"]:
            yield "It is wider because the forecast and the history point to different values."
        if abs(shift := cell["median"] - cell["point"]) > max(
            _NOTABLE * width, cell["is_whole"] / 2
        ):
            side = "above" if shift > 0 else "below"
            distance = f"{_number(abs(shift), width)} {side} the forecast"
            yield f"The history and past errors put the median {distance}."
        if cell["is_whole"]:
            yield "Bounds are rounded to whole numbers."
        if cell["missing"]:
            yield f"Missing: {cell['missing']}."

    def reason(cell: dict[str, Any]) -> str:
        return "There is no forecast." if np.isnan(cell["point"]) else " ".join(sentences(cell))

    is_disputed = blend.disagreement > _DISPUTED * blend.width
    tables = columns | {
        "point": blend.point,
        "is_whole": blend.is_whole,
        "is_disputed": is_disputed,
    }
    cells = zip(
        *(table.ravel().tolist() for table in np.broadcast_arrays(*tables.values())), strict=True
    )
    found = [reason(dict(zip(tables, cell, strict=True))) for cell in cells]
    return np.array(found, object).reshape(blend.point.shape)


def _number(value: float, width: float) -> str:
    """With the digits that matter in an interval of this width."""
    digits = 2 - int(np.floor(np.log10(width))) if 0 < width < np.inf else 3
    return f"{round(value, max(digits, 0)):,.15g}"
