"""NumPy helpers: index arithmetic on ragged data, and tables of arrays."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]
RowIndex = Array | slice
Item = TypeVar("Item")
Result = TypeVar("Result")
T = TypeVar("T", bound="Table")

_GOLDEN_RATIO = (5**0.5 - 1) / 2
_MOST_THREADS = 4
_FEWEST_ITEMS_FOR_THREADS = 8


def offsets_of(lengths: Array) -> Array:
    """Where each of consecutive runs starts, followed by their total length."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: Array, lengths: Array) -> Array:
    """The concatenation of `arange(start, start + length)` for each pair."""
    offsets = offsets_of(lengths)
    joined = np.repeat(starts - offsets[:-1], lengths)
    joined += np.arange(offsets[-1])
    return joined


def places_from_end(sorted_keys: Array) -> Array:
    """1 for the last of each run of equal keys, 2 for the one before, and so on."""
    return np.searchsorted(sorted_keys, sorted_keys, side="right") - np.arange(len(sorted_keys))


def run_starts(values: Array, *others: Array) -> Array:
    """The positions at which a new run of equal values begins, in any of the arrays."""
    changes = np.ones(len(values), dtype=bool)
    np.not_equal(values[1:], values[:-1], out=changes[1:])
    for other in others:
        changes[1:] |= other[1:] != other[:-1]
    return np.flatnonzero(changes)


def stable_order(keys: Array) -> Array:
    """A stable argsort of integers. NumPy sorts narrow types much faster, so they are narrowed."""
    shifted = keys - (keys.min() if len(keys) else 0)
    return np.argsort(shifted.astype(np.min_scalar_type(shifted.max(initial=0))), kind="stable")


def split_by(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct integer key, in rising order, with the positions that hold it."""
    order = stable_order(keys)
    starts = run_starts(keys[order])
    yield from zip(keys[order[starts]].tolist(), np.split(order, starts[1:]), strict=False)


def find(sorted_keys: Array, keys: Array) -> Array:
    """The position of each key, or -1 where it is absent."""
    if not len(sorted_keys):
        return np.full(keys.shape, -1)
    position = np.searchsorted(sorted_keys, keys).clip(max=len(sorted_keys) - 1)
    return np.where(sorted_keys[position] == keys, position, -1)


def find_unsorted(known: Array, keys: Array) -> Array:
    """Like `find`, among keys in any order."""
    order = np.argsort(known)
    return np.append(order, -1)[find(known[order], keys)]


def grown(array: Array, length: int, fill: ArrayLike = 0) -> Array:
    """The array with rows of `fill` added, where it has fewer than `length`."""
    if len(array) >= length:
        return array
    larger = np.empty((length, *array.shape[1:]), dtype=array.dtype)
    larger[: len(array)] = array
    larger[len(array) :] = fill
    return larger


def take_or(array: Array, rows: Array, fill: ArrayLike) -> Array:
    """Some rows of the array, with `fill` for those past its end, such as series met since."""
    return grown(array, int(rows.max(initial=-1)) + 1, fill).take(rows, axis=0)


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """A quotient that is NaN, with no warning, wherever the denominator is 0."""
    return np.divide(numerator, np.where(np.equal(denominator, 0), np.nan, denominator))


def sample_rows(rows: Array, count: int) -> Array:
    """About `count` of the rows, or all if they are fewer.

    Multiples of the golden ratio favour no window or series, and unlike a random generator they
    give the same sample under every version of NumPy.
    """
    return rows[np.arange(len(rows)) * _GOLDEN_RATIO % 1 * len(rows) < count]


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """What `work` gives for each item. NumPy lets several cores work at once."""
    if len(items) < _FEWEST_ITEMS_FOR_THREADS:
        return [work(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return list(pool.map(work, items))


class Table:
    """A dataclass of arrays that share their first axis. Fields may be dicts, tables or None.

    A second axis is the step. Where it has length 1, the value holds for all steps.
    """

    def take(self: T, rows: RowIndex) -> T:
        """Some rows of the table.

        Args:
            rows: Their positions, or a slice.

        Returns:
            A table of the same kind.

        Examples:
            >>> from conformalforecast import Forecasts
            >>> Forecasts(np.arange(3), np.zeros(3), np.zeros((3, 1))).take(np.array([2])).series
            array([2])
        """
        if isinstance(rows, slice):
            return map_arrays(lambda array: array[rows], self)
        return map_arrays(lambda array: array.take(rows, axis=0), self)


def take_steps(table: T, steps: slice) -> T:
    return map_arrays(
        lambda array: array[:, steps] if array.ndim > 1 and array.shape[1] > 1 else array, table
    )


def stack_tables(tables: Sequence[T]) -> T:
    """The rows of several tables of one kind, as one table."""
    if len(tables) == 1:
        return tables[0]
    return map_arrays(lambda *arrays: np.concatenate(arrays), *tables)


def map_arrays(operation: Callable[..., Array], first: Any, *others: Any) -> Any:
    """Apply an operation to the arrays that stand at the same place in several tables."""
    if isinstance(first, Table):
        return type(first)(**map_arrays(operation, vars(first), *map(vars, others)))
    mapped = {}
    for key, value in first.items():
        if value is not None:
            peers = [other[key] for other in others] if others else ()
            is_array = isinstance(value, np.ndarray)
            value = operation(value, *peers) if is_array else map_arrays(operation, value, *peers)
        mapped[key] = value
    return mapped
