"""Dataclasses that can be saved, and those that are tables of arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from conformalforecast.core.arrays import Array, RowIndex

T = TypeVar("T", bound="Table")


class Saved:
    """A dataclass that files may hold. Loading builds these classes and no others.

    Class and field names are part of the file format.
    """

    KNOWN: ClassVar[dict[str, type[Any]]] = {}

    def __init_subclass__(cls) -> None:
        Saved.KNOWN[cls.saved_name()] = cls

    @classmethod
    def saved_name(cls) -> str:
        # A user's class must not stand in for one of ours with the same name.
        ours = cls.__module__.startswith("conformalforecast.")
        return cls.__name__ if ours else f"custom:{cls.__name__}"


class Table(Saved):
    """A dataclass of arrays that share their first axis. Fields may be dicts, tables or None.

    A second axis is the step. Where it has length 1, the value holds for all steps.
    """

    def take(self: T, rows: RowIndex) -> T:
        if isinstance(rows, slice):
            return _combine(lambda array: array[rows], self)
        return _combine(lambda array: array.take(rows, axis=0), self)

    def take_steps(self: T, steps: slice) -> T:
        return _combine(
            lambda array: array[:, steps] if array.ndim > 1 and array.shape[1] > 1 else array, self
        )

    def one_row_a_step(self: T, steps: int) -> T:
        """Each step as a row of its own, with one step."""

        def split(array: Array) -> Array:
            if array.ndim == 1 or array.shape[1] == 1:
                return np.repeat(array, steps, axis=0)
            return array.reshape(-1, 1, *array.shape[2:])

        return _combine(split, self)

    def overwrite(self: T, rows: Array, source: T, cells: Array) -> None:
        """In these rows, copy the marked (row, step) cells from `source`, in place."""

        def copy(mine: Array, theirs: Array) -> Array:
            marked = cells if mine.ndim > 1 and mine.shape[1] > 1 else cells.any(axis=1)
            marked = marked.reshape(*marked.shape, *[1] * (mine.ndim - marked.ndim))
            mine[rows] = np.where(marked, theirs, mine[rows])
            return mine

        _combine(copy, self, source)

    @classmethod
    def stack(cls: type[T], tables: Sequence[T]) -> T:
        if len(tables) == 1:
            return tables[0]
        return _combine(lambda *arrays: np.concatenate(arrays), *tables)


def _combine(operation: Callable[..., Array], first: Any, *others: Any) -> Any:
    """Apply an operation to the arrays that stand at the same place in several tables."""
    if isinstance(first, Table):
        return type(first)(**_combine(operation, vars(first), *map(vars, others)))
    combined = {}
    for key, value in first.items():
        if value is not None:
            peers = [other[key] for other in others] if others else ()
            is_array = isinstance(value, np.ndarray)
            value = operation(value, *peers) if is_array else _combine(operation, value, *peers)
        combined[key] = value
    return combined
