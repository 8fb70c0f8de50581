"""Checking users' arrays and numbers, and the limits on size."""

from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput

MAX_HORIZON = 100_000
MAX_CELLS = 1_000_000_000


def read_floats(values: ArrayLike, name: str) -> Array:
    """Like `as_floats`, but refuses infinities."""
    array = as_floats(values, name)
    known_values(array, name)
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


def known_values(array: Array, name: str) -> Array:
    """Which values are not NaN. Infinities are refused."""
    is_finite = np.isfinite(array)
    if not is_finite.all() and (is_infinite := np.isinf(array)).any():
        position = tuple(np.argwhere(is_infinite)[0].tolist())
        raise InvalidInput(f"{name} is infinite at {position}. Use NaN for a missing value.")
    return is_finite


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


def check_size(cells: int, what: str) -> None:
    """Refuse a job before it allocates more than a large machine holds."""
    if cells > MAX_CELLS:
        raise InvalidInput(
            f"{what} would take {cells:,} values; the limit is {MAX_CELLS:,}. Check the dates and "
            "`freq`, or split the panel, for example with conformalforecast.distributed."
        )
