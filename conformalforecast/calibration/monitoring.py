"""Tables and lists that tell a user how a calibrator is doing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from conformalforecast.calibration.pipeline import Pipeline
from conformalforecast.calibration.tally import binomial_p_value, recent_counts
from conformalforecast.core.arrays import Array, grown, ratio
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.columns import from_pandas
from conformalforecast.frames.layout import Layout


def borrowed_ids(layout: Layout, pipeline: Pipeline) -> list[Any]:
    ids = layout.keys.ids
    counts = grown(pipeline.support.counts, len(ids))
    if pipeline.engine.ADAPTS:
        counts = counts + grown(pipeline.tally.counts, len(ids))[:, :, 0].min(axis=1)
    return ids.values[counts < pipeline.engine.scorer.needed].tolist()


def borrowed_groups(layout: Layout, pipeline: Pipeline) -> list[Any]:
    if layout.by is None:
        return []
    labels = layout.categories[layout.by].values
    return labels[~np.isin(np.arange(1, len(labels) + 1), pipeline.support.served_groups)].tolist()


def coverage(levels: Sequence[float], layout: Layout, pipeline: Pipeline, by: str | None) -> Any:
    counts = grown(pipeline.tally.counts, len(layout.keys.ids))
    if by is None:
        keys, counts = {}, counts.sum(axis=(0, 1))[None]
    elif by == "series":
        keys, counts = {layout.keys.names.id: layout.keys.ids.values}, counts.sum(axis=1)
    elif by == "step":
        keys, counts = {"step": pipeline.engine.scorer.delays(pipeline.horizon)}, counts.sum(axis=0)
    else:
        raise InvalidInput(f"by must be None, 'series' or 'step'; got {by!r}.")
    return _frame(_table(levels, keys, counts), layout)


def drifted(levels: Sequence[float], layout: Layout, pipeline: Pipeline, p_value: float) -> Any:
    ids, scorer = layout.keys.ids, pipeline.engine.scorer
    periods = {"recent": recent_counts(scorer, pipeline.ledger, len(ids))}
    if not (scorer.joint or scorer.cumulative):
        periods["all"] = grown(pipeline.tally.counts, len(ids))[:, 0]
    tables = [
        _table(levels, {layout.keys.names.id: ids.values}, counts) for counts in periods.values()
    ]
    chances = np.array(
        [binomial_p_value(t["misses"], t["n"], 1 - t["level"] / 100) for t in tables]
    )
    clearest, chance = chances.argmin(axis=0), chances.min(axis=0)
    rows = np.flatnonzero(chance < p_value)
    rows = rows[np.argsort(chance[rows], kind="stable")]
    table = {name: np.stack([t[name] for t in tables])[clearest[rows], rows] for name in tables[0]}
    table |= {"period": np.array(list(periods))[clearest[rows]], "p_value": chance[rows]}
    return _frame(table, layout)


def _table(levels: Sequence[float], keys: dict[str, Array], counts: Array) -> dict[str, Array]:
    """(key, 1 + level) counts with one row for each key and level."""
    judged, misses = np.repeat(counts[:, 0], len(levels)), counts[:, 1:].ravel()
    return {
        **{name: np.repeat(values, len(levels)) for name, values in keys.items()},
        "level": np.tile(levels, len(counts)),
        "n": judged.astype(np.int64),
        "misses": misses.astype(np.int64),
        "coverage": 1 - ratio(misses, judged),
    }


def _frame(table: dict[str, Array], layout: Layout) -> Any:
    import pandas as pd

    return from_pandas(pd.DataFrame(table), layout.backend)
