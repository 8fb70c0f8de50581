"""Ids and categories as whole-number codes."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput

FEW_LABELS = 100
"""So many values of a column are never too many."""


def encode(known: Array, distinct: Any, column: str) -> tuple[Array, Array]:
    """The codes of distinct labels, and the known labels followed by the new ones, sorted."""
    import pandas as pd

    given = np.asarray(distinct.infer_objects() if isinstance(distinct, pd.Index) else distinct)
    given = given.astype({"b": np.int64, "U": object}.get(given.dtype.kind, given.dtype))
    codes = pd.Index(known).get_indexer(given)
    new = np.flatnonzero(codes < 0)
    if not len(new):
        return codes, known
    try:
        new = new[np.argsort(given[new], kind="stable")]
        sorted([*known[:1], given[new[0]]])
    except TypeError:
        examples = [*known[:1].tolist(), *given[new[[0, -1]]].tolist()]
        raise InvalidInput(
            f"Column {column!r} mixes types, within a frame or between frames: {examples}. "
            "Give it one type everywhere."
        ) from None
    codes[new] = len(known) + np.arange(len(new))
    return codes, np.concatenate([known, given[new]]) if len(known) else given[new]


def refuse_unrepeated(what: str, labels: int, rows: int) -> None:
    if labels > max(FEW_LABELS, rows / 2):
        raise InvalidInput(
            f"{what} has {labels:,} different values in {rows:,} rows. Nothing can be learned from "
            "values that do not repeat, so bin it or leave it out."
        )
