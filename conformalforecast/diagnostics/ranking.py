"""Putting models and methods in order, among those that bound the same thing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from conformalforecast.diagnostics.scorecard import Scorecard


class Entry(NamedTuple):
    labels: dict[str, str]
    """What tells it from the others, such as its model."""
    bounds: str
    card: Scorecard


def ranked(entries: Sequence[Entry]) -> Any:
    """A pandas table of scores with a `rank` for each level and kind of `bounds`, the best first.

    That column stays only if there are several kinds. All entries are of the same rows.
    """
    import pandas as pd

    table = pd.concat([_table(entry) for entry in entries], ignore_index=True)
    shared = pd.concat([_on_shared_rows(entry, entries) for entry in entries], ignore_index=True)
    keys = table[["level", "bounds"]].assign(score=shared[_score(shared)])
    order = keys.sort_values(list(keys), kind="stable").index
    table = table.loc[order].reset_index(drop=True)
    ranks = table.groupby(["level", "bounds"]).cumcount() + 1
    table.insert(table.columns.get_loc("level") + 1, "rank", ranks)
    return table if table["bounds"].nunique() > 1 else table.drop(columns="bounds")


def verdicts_on_rank(table: Any) -> list[str]:
    """Sentences on a ranked table of models."""
    rivals = table.groupby([name for name in ("level", "bounds") if name in table])
    found = [
        f"At {rows['level'].iloc[0]:g}%, {rows['model'].iloc[0]} ranks first."
        for _, rows in rivals
        if len(rows) > 1
    ]
    if (rivals["n"].nunique() > 1).any():
        found.append(
            "The models have intervals for different rows, and are ranked on those they share."
        )
    return found


def _table(entry: Entry) -> Any:
    figures = entry.card.overall
    table = figures.assign(**entry.labels, bounds=entry.bounds)
    return table[[*entry.labels, *figures.columns, "bounds"]]


def _on_shared_rows(entry: Entry, entries: Sequence[Entry]) -> Any:
    """Its figures where all its rivals have intervals too, or else skipping hard rows would win."""
    card, intervals = entry.card, entry.card.intervals
    rivals = [other.card.intervals for other in entries if other.bounds == entry.bounds]
    is_shared = np.logical_and.reduce([rival.is_scored for rival in rivals])
    if not is_shared.any() or np.array_equal(is_shared, intervals.is_scored):
        return card.overall
    shared = replace(intervals, actual=np.where(is_shared, intervals.actual, np.nan))
    return Scorecard(shared, card.season_length).overall


def _score(table: Any) -> str:
    return "msis" if "msis" in table and table["msis"].notna().all() else "winkler"
