"""Dask and Spark frames as Fugue can take them, and results in the form of the user's frame."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import pandas as pd

from conformalforecast.frames.naming import Names


def plain(frame: Any, names: Names, unread: Collection[str]) -> Any:
    """Without `unread` columns, with its keys as columns, and with no categories, which Fugue lacks."""
    if not _is_dask(frame):
        return frame.drop(*unread)
    frame = frame.drop(columns=list(unread))
    if key := _key_in_index(frame, names):
        frame = frame.rename_axis(key).reset_index()
    coded = [name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]
    # Until a partition is read, Dask may not know what type the categories have.
    example = frame[coded].head(0) if coded else {}
    return frame.astype({name: example[name].cat.categories.dtype for name in coded})


def like(
    original: Any, result: Any, names: Names, renamed: dict[str, str], added: list[str]
) -> Any:
    """Fugue returns Dask columns with nullable types, whatever they were."""
    if not _is_dask(original):
        return result
    key = _key_in_index(original, names)
    dtypes = {renamed.get(name, name): dtype for name, dtype in original.dtypes.items()}
    dtypes |= {key: original.index.dtype} if key else {}
    dtypes = {name: _castable(dtype) for name, dtype in dtypes.items() if name in result.columns}
    result = result.astype(dtypes | dict.fromkeys(added, float))
    if not key:
        return result
    return result.map_partitions(_indexed, key, original.index.name).clear_divisions()


def without_dots(frame: Any) -> Any:
    """Spark cannot map a column such as `0.1`, whose name it takes for a field of another."""
    if _is_dask(frame):
        return frame
    return frame.toDF(*(name.replace(".", "\N{ONE DOT LEADER}") for name in frame.columns))


def _is_dask(frame: Any) -> bool:
    return hasattr(frame, "npartitions")


def _key_in_index(frame: Any, names: Names) -> str | None:
    key = frame.index.name
    if key not in names.keys and frame.index.dtype.kind == "M":
        key = names.time
    return key if key in (names.id, names.time) and key not in frame.columns else None


def _indexed(part: Any, key: str, name: str | None) -> Any:
    return part.set_index(key).rename_axis(name)


def _castable(dtype: Any) -> Any:
    """Categories that Dask has not read are a placeholder, and a cast to that would lose every value."""
    from dask.dataframe.utils import UNKNOWN_CATEGORIES

    is_unread = isinstance(dtype, pd.CategoricalDtype) and UNKNOWN_CATEGORIES in dtype.categories
    return "category" if is_unread else dtype
