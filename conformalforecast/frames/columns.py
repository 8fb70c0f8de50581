"""Reading and writing single columns of a pandas or polars frame."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from conformalforecast.core.arrays import Array, run_starts
from conformalforecast.core.errors import InvalidInput

Frame = nw.DataFrame[Any]
Column = nw.Series[Any]

_SAMPLE, _MANY_ROWS = 2_000, 20_000
# Keys are coded through a table of their whole range, unless that is this many times their number.
_SPARSE_KEYS = 16
_NUMERIC_VALUES = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")


def read_frame(native: Any, name: str) -> Frame:
    try:
        return nw.from_native(native, eager_only=True)
    except nw.exceptions.DuplicateError as error:
        raise InvalidInput(f"{name} has two columns of one name. {error}") from None
    except TypeError:
        raise InvalidInput(
            f"{name} must be a pandas or polars DataFrame (collect a lazy one first); got a "
            f"{type(native).__name__}."
        ) from None


def without_empty_rows(frame: Frame, key: str, columns: Iterable[str]) -> Frame:
    """Without the rows that have nothing in the `key` column, nor in any of these."""
    if not frame[key].null_count():
        return frame
    present = [name for name in dict.fromkeys([key, *columns]) if name in frame.columns]
    return frame.filter(~nw.all_horizontal(nw.col(*present).is_null(), ignore_nulls=False))


def require_columns(frame: Frame, name: str, required: Iterable[str]) -> None:
    if missing := [column for column in required if column not in frame.columns]:
        raise InvalidInput(f"{name} has no column {missing[0]!r}. Its columns are {frame.columns}.")


def is_numeric(column: Column) -> bool:
    """Whether the values are numbers, in whatever type they are held."""
    if column.dtype.is_numeric() or column.dtype == nw.Boolean:
        return True
    if column.implementation.is_pandas():
        import pandas as pd

        native = column.to_native()
        values = native.cat.categories if isinstance(native.dtype, pd.CategoricalDtype) else native
        if pd.api.types.infer_dtype(values) in _NUMERIC_VALUES:
            return True
    return column.null_count() == len(column)


def numbers(column: Column) -> Array:
    """The column as float64 with NaN for nulls. It may be a view of the user's data."""
    if not is_numeric(column):
        raise InvalidInput(
            f"Column {column.name!r} holds {column.dtype} values such as "
            f"{_no_number(column)!r}, not numbers. Convert it with pd.to_numeric or "
            "cast(pl.Float64)."
        )
    if column.implementation.is_pandas():
        native = column.to_native()
        native = native.astype(float) if native.dtype == "category" else native
        return native.to_numpy(dtype=np.float64, na_value=np.nan)
    return column.cast(nw.Float64).to_numpy()


def holds(column: Column, values: Array) -> bool:
    """Whether a column of numbers has these values, as far as single precision keeps them."""
    return np.allclose(numbers(column), values, rtol=1e-6, atol=0, equal_nan=True)


def _no_number(column: Column) -> Any:
    """One bad cell turns a file's whole column into text, so that is the one to show."""
    import pandas as pd

    values = pd.Series(column.drop_nulls().to_list(), dtype=object)
    return values[pd.to_numeric(values.astype(str), errors="coerce").isna().argmax()]


def factorize(column: Column, *, is_key: bool = False) -> tuple[Array, Any]:
    """A code for each row, and a pandas Index of the distinct values.

    A null gets the code -1, or is refused in a key column, which every row needs.
    """
    # Ids and cutoffs come in long runs, and finding a run costs far less than hashing its rows.
    try:
        if len(column) > _MANY_ROWS and len(_run_starts(column.head(_SAMPLE))) < _SAMPLE // 5:
            starts = _run_starts(column)
            codes, distinct = _factorize(column[starts])
            codes = np.repeat(codes, np.diff(starts, append=len(column)))
        else:
            codes, distinct = _factorize(column)
    except (TypeError, ValueError, NotImplementedError):
        raise InvalidInput(
            f"Column {column.name!r} must hold single values, not such as {column[0]!r}."
        ) from None
    if is_key and codes.min(initial=0) < 0:
        raise InvalidInput(
            f"Column {column.name!r} is empty in row {codes.argmin()}, which has other values. "
            "Fill it in or drop the row."
        )
    return codes, distinct


def _run_starts(column: Column) -> Array:
    if column.implementation.is_pandas() and isinstance(column.to_native().dtype, np.dtype):
        try:
            return run_starts(column.to_numpy())
        except TypeError:  # pd.NA refuses to be compared.
            return np.arange(len(column))
    return np.flatnonzero((column != column.shift(1)).fill_null(True).to_numpy())


def _factorize(column: Column) -> tuple[Array, Any]:
    import pandas as pd

    native = column.to_native()
    if column.implementation.is_pandas():
        codes, distinct = pd.factorize(native)
        is_coded = isinstance(distinct, pd.CategoricalIndex)
        return codes, distinct.categories[distinct.codes] if is_coded else distinct
    if column.implementation.is_polars() and column.dtype in (nw.String, nw.Categorical, nw.Enum):
        # A Python string for each row would cost far more than one for each hash.
        groups, hashes = pd.factorize(native.hash().to_numpy())
        rows = np.empty(len(hashes), dtype=np.int64)
        rows[groups] = np.arange(len(groups))
        examples = native.gather(rows)
        if examples.gather(groups).equals(native):
            codes, distinct = pd.factorize(examples.to_numpy())
            return codes[groups], pd.Index(distinct)
    codes, values = pd.factorize(column.to_numpy())
    distinct = pd.Index(values)
    if zone := getattr(column.dtype, "time_zone", None):
        distinct = distinct.tz_localize("UTC").tz_convert(zone)
    return codes, distinct


def compact(keys: Array) -> tuple[Array, Array]:
    """Integer keys as codes from 0, and the distinct keys, rising."""
    lowest = keys.min()
    span = keys.max() - lowest + 1
    if span > _SPARSE_KEYS * len(keys):
        import pandas as pd

        return pd.factorize(keys, sort=True)
    codes = keys - lowest if lowest else keys
    present = np.zeros(span, dtype=bool)
    present[codes] = True
    distinct = np.flatnonzero(present)
    if len(distinct) < span:
        code_of = np.empty(span, dtype=np.min_scalar_type(len(distinct)))
        code_of[distinct] = np.arange(len(distinct))
        codes = code_of[codes].astype(np.int64)
    return codes, distinct + lowest


def with_arrays(frame: Frame, arrays: Mapping[str, Array]) -> Frame:
    """The frame with these columns last, in place of any that had their names."""
    kept = frame.drop(list(arrays), strict=False)
    backend = frame.implementation
    return kept.with_columns(
        nw.new_series(name, values, backend=backend) for name, values in arrays.items()
    )


def side_by_side(natives: Sequence[Any]) -> Any:
    """Users' frames of the same rows as one, with each column once."""
    joined, *others = (nw.from_native(native, eager_only=True) for native in natives)
    for other in others:
        joined = joined.with_columns(other[c] for c in other.columns if c not in joined.columns)
    return joined.to_native()


def one_below_another(natives: Mapping[str, Any]) -> Any:
    """Users' frames that each have a model's column, as one with `model` and `forecast` columns."""
    if len(natives) == 1:
        return next(iter(natives.values()))
    parts = []
    for model, native in natives.items():
        frame = nw.from_native(native, eager_only=True)
        frame = frame.rename({model: "forecast"} if model in frame.columns else {})
        frame = frame.rename({"model": "model_group"} if "model" in frame.columns else {})
        parts.append(frame.select(nw.lit(model).alias("model"), nw.all()))
    return nw.concat(parts, how="diagonal").to_native()


def by_model(tables: Mapping[str, Any]) -> Any:
    """Each model's pandas table as one. With several models, a first column tells them apart."""
    import pandas as pd

    if len(tables) == 1:
        return next(iter(tables.values()))
    # A user's column may have that name too.
    stacked = pd.concat(tables.values(), ignore_index=True).rename(columns={"model": "model_group"})
    stacked.insert(0, "model", np.repeat(list(tables), [len(table) for table in tables.values()]))
    return stacked


def from_pandas(table: Any, backend: str) -> Any:
    """A small pandas table of results, as the kind of frame that the user gave."""
    if backend == "pandas":
        return table
    # Through lists, which keep time zones and need no Arrow.
    columns = {name: table[name].tolist() for name in table.columns}
    return nw.from_dict(columns, backend=nw.Implementation.from_string(backend)).to_native()  # type: ignore[arg-type]
