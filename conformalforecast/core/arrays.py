"""Reading users' arrays and numbers, and index arithmetic on ragged data."""

import math
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.threads import in_threads

Array = NDArray[Any]
RowIndex = Array | slice

_SCAN_BLOCK = 1_000_000


def read_floats(values: ArrayLike, name: str) -> Array:
    """Like `as_floats`, but refuses infinities."""
    array = as_floats(values, name)
    check_finite(array, name)
    return array


def as_floats(values: ArrayLike, name: str) -> Array:
    """The values as floats, without a copy where possible. Masked entries become NaN."""
    try:
        array = np.asanyarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        if array.dtype not in (np.float32, np.float64):
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"{name} must be a rectangular array of numbers: {error}") from None
    return np.asarray(np.ma.filled(array, np.nan) if hasattr(array, "mask") else array)


def check_finite(array: Array, name: str) -> bool:
    """Refuse infinities, and say whether the array is also free of NaN."""
    flat = array.ravel(order="K")
    sums: list[float] = []

    def add_up(start: int) -> None:
        part = flat[start : start + _SCAN_BLOCK]
        with np.errstate(over="ignore", invalid="ignore"):
            sums.append(float(np.einsum("i->", part)))

    # One pass with no temporary clears the usual case.
    in_threads(add_up, range(0, len(flat), _SCAN_BLOCK))
    if all(map(math.isfinite, sums)):
        return True
    if np.isinf(flat).any():
        position = tuple(np.argwhere(np.isinf(array))[0].tolist())
        raise InvalidInput(f"{name} is infinite at {position}. Use NaN for a missing value.")
    return not np.isnan(flat).any()


def check_shape(array: Array, name: str, **axes: int | None) -> None:
    """Refuse anything but the named axes. An axis given as None may have any length but 0."""
    fits = array.ndim == len(axes) and all(
        given == wanted if wanted else given > 0
        for given, wanted in zip(array.shape, axes.values(), strict=True)
    )
    if not fits:
        sizes = ", ".join(str(size or axis) for axis, size in axes.items())
        raise InvalidInput(
            f"{name} must have shape ({sizes}), meaning ({', '.join(axes)}) with no empty axis; "
            f"got {array.shape}."
        )


def check_count(value: object, name: str, *, least: int = 1, most: float = np.inf) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        limit = f"from {least} to {most:,}" if most < np.inf else f"of at least {least}"
        raise InvalidInput(f"{name} must be a whole number {limit}; got {value!r}.")
    return int(value)


def check_between(value: object, name: str, low: float, high: float, hint: str = "") -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        raise InvalidInput(
            f"{name} must be a number strictly between {low:g} and {high:g}; got {value!r}.{hint}"
        )
    return float(value)


def offsets_of(lengths: Array) -> Array:
    """Where each of consecutive runs starts, followed by their total length."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: Array, lengths: Array) -> Array:
    """The concatenation of `arange(start, start + length)` for each pair."""
    offsets = offsets_of(lengths)
    joined = np.repeat(starts - offsets[:-1], lengths)
    joined += np.arange(offsets[-1])
    return joined


def run_starts(values: Array, *others: Array) -> Array:
    """The positions at which a new run of equal values begins, in any of the arrays."""
    changes = np.ones(len(values), dtype=bool)
    np.not_equal(values[1:], values[:-1], out=changes[1:])
    for other in others:
        changes[1:] |= other[1:] != other[:-1]
    return np.flatnonzero(changes)


def stable_order(keys: Array) -> Array:
    """A stable argsort of integers, several times faster than NumPy's for wide ones."""
    shifted = keys - (keys.min() if len(keys) else 0)
    key_bits, position_bits = int(shifted.max(initial=0)).bit_length(), len(keys).bit_length()
    if key_bits <= 16 or key_bits + position_bits > 63:
        return np.argsort(shifted.astype(np.min_scalar_type(2**key_bits - 1)), kind="stable")
    # With its position in the low bits, a key sorts by value alone.
    packed = shifted.astype(np.int64, copy=False) << position_bits
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= 2**position_bits - 1
    return packed


def split_by(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct integer key, in rising order, with the positions that hold it."""
    order = stable_order(keys)
    starts = run_starts(keys[order])
    yield from zip(keys[order[starts]].tolist(), np.split(order, starts[1:]), strict=False)


def compact(keys: Array) -> tuple[Array, Array]:
    """Integer keys as codes from 0, and the distinct keys, rising."""
    lowest = keys.min()
    if (span := keys.max() - lowest + 1) > 16 * len(keys):
        order, codes = stable_order(keys), np.empty(len(keys), dtype=np.int64)
        starts = run_starts(keys[order])
        codes[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(keys)))
        return codes, keys[order[starts]]
    shifted, present = keys - lowest if lowest else keys, np.zeros(span, dtype=bool)
    present[shifted] = True
    distinct = np.flatnonzero(present)
    if len(distinct) < span:
        codes = np.empty(span, dtype=np.min_scalar_type(len(distinct)))
        codes[distinct] = np.arange(len(distinct))
        shifted = codes[shifted].astype(np.int64)
    return shifted, distinct + lowest


def find(sorted_keys: Array, keys: Array) -> Array:
    """The position of each key, or -1 where it is absent."""
    if not len(sorted_keys):
        return np.full(keys.shape, -1)
    position = np.searchsorted(sorted_keys, keys).clip(max=len(sorted_keys) - 1)
    return np.where(sorted_keys[position] == keys, position, -1)


def grown(array: Array, length: int, fill: ArrayLike = 0) -> Array:
    """The array with rows of `fill` added, where it has fewer than `length`."""
    if len(array) >= length:
        return array
    larger = np.empty((length, *array.shape[1:]), dtype=array.dtype)
    larger[: len(array)] = array
    larger[len(array) :] = fill
    return larger


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """A quotient that is NaN, with no warning, wherever the denominator is 0."""
    return np.divide(numerator, np.where(np.equal(denominator, 0), np.nan, denominator))
