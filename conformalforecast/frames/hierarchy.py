"""A summing matrix, as levels of totals that share no bottom series."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.history import NEVER
from conformalforecast.core.saved import Saved
from conformalforecast.frames.columns import compact, numbers, read_frame, require_columns

LEVEL = "hierarchy_level"
"""The column that names each row's level."""
MAX_LEVELS = 100
ENOUGH = 0.8
"""Among many series, some actual is always missing. A past total is estimated if this share is known."""


@dataclass(frozen=True)
class Hierarchy(Saved):
    """A node is a position in `ids`."""

    TAG = "hierarchy"
    KEYS = ("ids", "levels", "parents", "ends", "own_forecasts", "by")

    ids: Array
    levels: Array
    """Of each node, from the top. The bottom series have the last."""
    parents: Array
    """(level, node): the total that a bottom series is part of, or -1."""
    ends: Array
    """The last date of each bottom series that had stopped by calibration, else `NEVER`."""
    has_own: Array
    """Which totals had forecasts of their own in the backtest, other than the sum."""
    by: str | None = None
    """The user's column, whose values are calibrated apart within each level."""

    @classmethod
    def read(cls, S_df: Any, id_col: str, by: str | None) -> Hierarchy:
        ids, bottom, matrix = _read_matrix(S_df, id_col)
        totals = np.setdiff1d(np.arange(len(ids)), bottom)
        members = {t: bottom[matrix.indices[slice(*matrix.indptr[t : t + 2])]] for t in totals}
        if empty := [total for total in totals if not len(members[total])]:
            raise InvalidInput(f"In the hierarchy, {ids[empty[0]]!r} is the sum of no series.")
        # hierarchicalforecast lists one level after another. Any other order says nothing.
        parents = _in_levels(members, len(ids))
        if parents is None or (parents[:, bottom] < 0).any():
            by_size = sorted(totals, key=lambda total: (-len(members[total]), str(ids[total])))
            parents = _in_levels({total: members[total] for total in by_size}, len(ids))
        if parents is None:
            raise InvalidInput(f"The hierarchy's totals overlap in over {MAX_LEVELS} levels.")
        levels = np.full(len(ids), len(parents))
        for level, own in enumerate(parents):
            levels[own[own >= 0]] = level
        return cls(ids, levels, parents, np.full(len(ids), NEVER), np.zeros(len(ids), bool), by)

    @property
    def is_bottom(self) -> Array:
        return self.levels == len(self.parents)

    @property
    def group_column(self) -> str:
        return LEVEL if self.by is None else f"{LEVEL}/{self.by}"

    @cached_property
    def level_names(self) -> Array:
        """Such as "1: ACT and 7 more", so that they sort from the top down."""
        names, digits = [], len(str(len(self.parents)))
        for level in range(len(self.parents)):
            first, *others = sorted(map(str, self.ids[self.levels == level]))
            more = f" and {len(others):,} more" if others else ""
            names.append(f"{level:0{digits}}: {first}{more}")
        return np.array([*names, "bottom"], dtype=object)

    def nodes(self, ids: Array) -> Array:
        """The node of each id. One that the hierarchy lacks is refused."""
        import pandas as pd

        found = pd.Index(self.ids).get_indexer(ids)
        if (found < 0).any():
            raise InvalidInput(
                f"The hierarchy has no series {ids[found < 0].tolist()[0]!r}; its ids are such as "
                f"{self.ids[-1:].tolist()[0]!r}. Add it to S_df and calibrate again. A new item needs no "
                "backtest."
            )
        return found

    def groups(self, nodes: Array, slots: Array) -> Iterator[Group]:
        """For each level, how some cells of bottom series add up. Slots count from 0."""
        size = slots.max(initial=0) + 1
        for parent_of in self.parents:
            parents = parent_of[nodes].astype(np.int64)
            members: Any = slice(None) if parents.min(initial=0) >= 0 else parents >= 0
            if len(keys := (parents * size + slots)[members]):
                cells, distinct = compact(keys)
                yield Group(parent_of, members, cells, *np.divmod(distinct, size))


@dataclass(frozen=True)
class Group:
    """The cells of one level's totals."""

    parent_of: Array
    members: Array | slice
    cells: Array
    """For each of the members, the cell that it adds to."""
    total: Array
    slot: Array

    @property
    def counts(self) -> Array:
        return np.bincount(self.cells)

    def sum(self, values: Array) -> Array:
        return np.bincount(self.cells, values[self.members], len(self.total))

    def alive(self, first: Array, last: Array, dates: Array) -> Array:
        """How many bottom series of each cell's total have its date between their first and last."""
        nodes = np.flatnonzero((self.parent_of >= 0) & (first <= last))
        low, high = dates.min() - 1, dates.max() + 1

        def count(limits: Array, side: Any) -> Array:
            keys = self.parent_of[nodes].astype(np.int64) * (high - low + 1)
            keys = np.sort(keys + limits[nodes].clip(low, high))
            return np.searchsorted(keys, self.total * (high - low + 1) + dates, side)

        return count(first, "right") - count(last, "left")


def _in_levels(members: dict[int, Array], size: int) -> Array | None:
    """Each total goes to the first level that has none of its series yet."""
    parents: list[Array] = []
    for total, series in members.items():
        level = next((own for own in parents if own[series].max() < 0), None)
        if level is None:
            if len(parents) == MAX_LEVELS:
                return None
            parents.append(level := np.full(size, -1, dtype=np.int32))
        level[series] = total
    return np.array(parents, dtype=np.int32).reshape(-1, size)


def _read_matrix(S_df: Any, id_col: str) -> tuple[Array, Array, Any]:
    """The id of each row, the row of each column, and the ones as a sparse matrix."""
    import pandas as pd
    from scipy import sparse

    if hasattr(S_df, "to_csr"):
        ids, names, matrix = S_df.row_labels, S_df.col_labels, S_df.to_csr()
    else:
        ids, names, matrix = _read_frame(S_df, id_col)
    ids = np.asarray(pd.Index(list(ids)))
    text, names = pd.Index(ids).astype(str), pd.Index(list(names)).astype(str)
    if text.has_duplicates:
        raise InvalidInput(f"The hierarchy has two rows for {text[text.duplicated()][0]!r}.")
    bottom = text.get_indexer(names)
    if (bottom < 0).any():
        raise InvalidInput(f"The hierarchy has a column {names[bottom < 0][0]!r}, but no such row.")
    matrix = sparse.csr_array(matrix, copy=True)
    matrix.eliminate_zeros()
    is_wrong = np.zeros(len(ids), dtype=bool)
    is_wrong[matrix.tocoo().row[matrix.data != 1]] = True
    is_wrong[bottom] |= (np.diff(matrix.indptr)[bottom] != 1) | (matrix[bottom].diagonal() != 1)
    if is_wrong.any():
        raise InvalidInput(
            f"The hierarchy's row for {text[is_wrong][0]!r} is malformed. A total has 1 for each series "
            "that it adds up, and a bottom series for itself alone. All else is 0."
        )
    return ids, bottom, matrix


def _read_frame(S_df: Any, id_col: str) -> tuple[Any, list[Any], Any]:
    """Column by column, so that a frame with sparse columns is never made dense."""
    from scipy import sparse

    if nw.dependencies.is_pandas_dataframe(S_df):
        has_ids = id_col in S_df.columns or (
            S_df.index.name is None and S_df.index.dtype.kind == "i"
        )
        S_df = S_df if has_ids else S_df.rename_axis(id_col).reset_index()
    frame = read_frame(S_df, "hierarchy")
    require_columns(frame, "hierarchy", [id_col])
    names, rows, values = [name for name in frame.columns if name != id_col], [], []
    if not names:
        raise InvalidInput("The hierarchy needs a column for each bottom series.")
    for name in names:
        column = numbers(frame.get_column(name))
        rows.append(np.flatnonzero(np.abs(column) > 0))
        values.append(column[rows[-1]])
    parts = np.concatenate(values), np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    return frame[id_col].to_list(), names, sparse.csc_array(parts, (len(frame), len(names)))
