"""Calibrating on Dask or Spark, through Fugue, without collecting the data."""

from __future__ import annotations

import copy
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import fugue.api as fa
import numpy as np
import pandas as pd
import pyarrow as pa
from fugue import Schema

from conformalforecast.calibration.calibrator import Calibrator
from conformalforecast.calibration.method import Method
from conformalforecast.core.arrays import Array, split_by
from conformalforecast.core.errors import InvalidInput

SAMPLE_ROWS = 1_000_000
"""About how many backtest and history rows the driver collects, to fit pools and learners on."""
BUCKET_ROWS = 1_000_000
"""About how many rows a worker holds at a time."""
_FEWEST_SAMPLED_SERIES = 20
_PARCEL = "bucket:long,role:str,content:bytes"


def conformalize(
    method: Method,
    cv_df: Any,
    forecast_df: Any,
    model: str | None = None,
    *,
    history: Any = None,
    quantiles: Sequence[float] = (),
    **options: Any,
) -> Any:
    """`method.calibrate_frame(cv_df).conformalize(forecast_df)`, on a cluster.

    Each series is calibrated on a worker, exactly as it would be locally. Pools and learners are
    fitted once on a seeded sample of series, and sent to the workers.

    Args:
        method: Any method.
        cv_df: A Dask or Spark backtest frame, partitioned in any way. It is read three times, so
            persist one that is costly to compute.
        forecast_df: A frame of the same kind.
        model: The forecast column.
        history: A frame of the same kind, as for `calibrate_frame`.
        quantiles: As for `Calibrator.conformalize`.
        **options: `freq`, `id_col`, `time_col`, `target_col` and `cutoff_col`.

    Returns:
        A lazy frame of the same kind, with the rows of `forecast_df` in no particular order.
    """
    given = {"cv_df": cv_df, "forecast_df": forecast_df, "history": history}
    frames = {
        role: _without_categories(frame) for role, frame in given.items() if frame is not None
    }
    id_col = options.get("id_col", "unique_id")
    for role, frame in frames.items():
        if type(given[role]) is not type(cv_df) or not hasattr(frame, "repartition"):
            raise InvalidInput(
                f"All frames must be Dask frames, or all Spark frames; {role} is a "
                f"{type(given[role]).__name__}. For local frames use `calibrate_frame`."
            )
        if id_col not in frame.columns:
            raise InvalidInput(f"{role} has no column {id_col!r}.")

    with fa.engine_context(infer_by=[cv_df]):
        frames = {role: fa.as_fugue_df(frame) for role, frame in frames.items()}
        counts = {role: fa.count(frame) for role, frame in frames.items()}
        sample = _sample(frames, counts, id_col)
        fitted = method.calibrate_frame(
            sample["cv_df"], model, history=sample.get("history"), **options
        )
        forecast_schema = frames["forecast_df"].schema
        added = fitted.added_columns(quantiles)
        schema = Schema(
            *(field for field in forecast_schema.fields if field.name not in added),
            *(pa.field(name, pa.float64()) for name in added),
        )
        buckets = 1 + sum(counts.values()) // BUCKET_ROWS
        parcels = [
            fa.transform(
                frame, _pack, _PARCEL, {"role": role, "id_col": id_col, "buckets": buckets}
            )
            for role, frame in frames.items()
        ]
        result = fa.transform(
            fa.union(*parcels, distinct=False),
            _calibrate_bucket,
            schema,
            {"task": _Task(method, fitted, tuple(quantiles), schema.pa_schema)},
            partition={"by": "bucket"},
            as_fugue=True,
        )
    return _with_types_of(forecast_df, result.native, added)


@dataclass(frozen=True)
class _Task:
    """What every worker is sent."""

    method: Method
    sample: Calibrator
    quantiles: tuple[float, ...]
    schema: Any

    def __uuid__(self) -> str:
        # Fugue would otherwise hash the whole calibrator to name the step.
        return str(id(self))


def _lots(table: Any, id_col: str) -> Array:
    """A number in [0, 1) for each row, which depends on its id alone."""
    ids = table[id_col].cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
    hashes = pd.util.hash_array(ids.dictionary.to_numpy(zero_copy_only=False), categorize=False)
    return (hashes >> np.uint64(11))[ids.indices.to_numpy()] / 2.0**53


def _lowest_lots(tables: Iterable[pa.Table], id_col: str) -> Iterator[pa.Table]:
    for table in tables:
        yield pa.table({"lot": np.unique(_lots(table, id_col))[:_FEWEST_SAMPLED_SERIES]})


def _drawn(tables: Iterable[pa.Table], id_col: str, share: float) -> Iterator[pa.Table]:
    for table in tables:
        yield table.filter(_lots(table, id_col) <= share)


def _sample(frames: dict[str, Any], counts: dict[str, int], id_col: str) -> dict[str, Any]:
    """The backtest and history of the series with the lowest lots, as pandas frames."""
    if not counts["cv_df"]:
        raise InvalidInput("cv_df has no rows.")
    share = SAMPLE_ROWS / (counts["cv_df"] + counts.get("history", 0))
    if share < 1:
        lots = fa.as_pandas(
            fa.transform(frames["cv_df"], _lowest_lots, "lot:double", {"id_col": id_col})
        )
        share = max(share, np.unique(lots["lot"].to_numpy(float))[:_FEWEST_SAMPLED_SERIES][-1])
    drawn = {
        role: fa.as_arrow(fa.transform(frame, _drawn, "*", {"id_col": id_col, "share": share}))
        for role, frame in frames.items()
        if role != "forecast_df"
    }
    return {role: _as_pandas(table) for role, table in drawn.items() if len(table)}


def _pack(tables: Iterable[pa.Table], role: str, id_col: str, buckets: int) -> Iterator[pa.Table]:
    """Rows as one parcel of Arrow bytes a bucket, so that frames of any shape share one shuffle."""
    for table in tables:
        parcels = []
        for bucket, rows in split_by((_lots(table, id_col) * buckets).astype(np.int64)):
            content = io.BytesIO()
            with pa.ipc.new_stream(content, table.schema) as stream:
                stream.write(table.take(rows))
            parcels.append({"bucket": bucket, "role": role, "content": content.getvalue()})
        yield pa.Table.from_pylist(parcels, Schema(_PARCEL).pa_schema)


def _calibrate_bucket(parcels: list[dict[str, Any]], task: _Task) -> pa.Table:
    tables: dict[str, list[Any]] = {}
    for parcel in parcels:
        tables.setdefault(parcel["role"], []).append(
            pa.ipc.open_stream(parcel["content"]).read_all()
        )
    if "forecast_df" not in tables:
        return task.schema.empty_table()
    joined = {role: pa.concat_tables(parts) for role, parts in tables.items()}
    frames = {role: _as_pandas(table) for role, table in joined.items()}
    if "cv_df" in frames:
        fitted = task.method.calibrate_part(
            task.sample, frames["cv_df"], frames.pop("history", None)
        )
    else:
        fitted = copy.deepcopy(task.sample)
    result = fitted.conformalize(
        frames["forecast_df"], history=frames.get("history"), quantiles=task.quantiles
    )
    # The user's own columns come from Arrow, so their types never pass through pandas.
    kept, added = (
        joined["forecast_df"].take(result.index.to_numpy()),
        fitted.added_columns(task.quantiles),
    )
    columns = [
        result[name].to_numpy() if name in added else kept[name] for name in task.schema.names
    ]
    return pa.table(columns, names=task.schema.names).cast(task.schema)


def _as_pandas(table: Any) -> Any:
    return table.to_pandas(ignore_metadata=True, date_as_object=False)


def _without_categories(frame: Any) -> Any:
    """Fugue's schemas have no categorical type."""
    dtypes = dict(frame.dtypes) if hasattr(frame, "npartitions") else {}
    plain = {n: d.categories.dtype for n, d in dtypes.items() if isinstance(d, pd.CategoricalDtype)}
    return frame.astype(plain) if plain else frame


def _with_types_of(original: Any, result: Any, added: list[str]) -> Any:
    """Fugue returns Dask columns with nullable types, whatever they were."""
    if not hasattr(original, "npartitions"):
        return result
    return result.astype({**original.dtypes, **dict.fromkeys(added, float)})
