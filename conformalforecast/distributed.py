"""Calibrating on Dask or Spark, through Fugue, without collecting the data."""

from __future__ import annotations

import copy
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import fugue.api as fa
import numpy as np
import pandas as pd
import pyarrow as pa
from fugue import ArrowDataFrame, PartitionSpec, Schema

from conformalforecast import cluster_frames
from conformalforecast.calibration.calibrator import Calibrator
from conformalforecast.core.arrays import Array, split_by
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.models import Models, QuantileCols
from conformalforecast.frames.naming import Names, bare_quantile_columns, has_raw_columns, raw_names
from conformalforecast.methods.base import Method

SAMPLE_ROWS = 1_000_000
"""About how many backtest and history rows the driver collects, to fit pools and learners on."""
BUCKET_ROWS = 500_000
"""About how many rows a worker holds at a time."""
_FEWEST_SAMPLED_SERIES = 20
_CARRIED_ROWS = 20_000
_SURVEY = "lot:double,rows:long"
_PARCEL = "bucket:long,role:str,content:bytes"


def conformalize(
    method: Method,
    cv_df: Any,
    forecast_df: Any,
    model: Models = None,
    *,
    history: Any = None,
    quantile_cols: QuantileCols = None,
    level: float | Sequence[float] | None = None,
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
        model: As for `calibrate_frame`: one model, a list, or by default all.
        history: A frame of the same kind, as for `calibrate_frame`.
        quantile_cols: As for `calibrate_frame`.
        level: As for `Calibrator.conformalize`.
        quantiles: As for `Calibrator.conformalize`.
        **options: `freq`, `id_col`, `time_col`, `target_col` and `cutoff_col`.

    Returns:
        A lazy frame of the same kind, with the rows of `forecast_df` in no particular order.

    Raises:
        InvalidInput: The frames are local or of different kinds, or the sample is malformed. An
            error on a worker is raised when the result is computed.

    Examples:
        >>> import dask.dataframe as dd
        >>> from conformalforecast import SplitConformal
        >>> cv_df = pd.DataFrame({"unique_id": 0, "cutoff": range(9), "ds": range(1, 10)})
        >>> cv_df = dd.from_pandas(cv_df.assign(y=1.0, m=0.0), npartitions=2)
        >>> forecast_df = dd.from_pandas(pd.DataFrame({"unique_id": [0], "ds": 10, "m": 5.0}))
        >>> conformalize(SplitConformal(), cv_df, forecast_df).compute()
           unique_id  ds    m  m-lo-90  m-hi-90
        0          0  10  5.0      4.0      6.0
    """
    given = {"cv_df": cv_df, "forecast_df": forecast_df, "history": history}
    names = Names.from_keywords({key: value for key, value in options.items() if key != "freq"})
    frames, id_col = {}, names.id
    for role, frame in given.items():
        if frame is None:
            continue
        if type(frame) is not type(cv_df) or not hasattr(frame, "repartition"):
            raise InvalidInput(
                f"All frames must be Dask frames, or all Spark frames; {role} is a "
                f"{type(frame).__name__}. For local frames use `calibrate_frame`."
            )
        unread = (
            [] if role == "forecast_df" else _unread(frame, method, model, names, quantile_cols)
        )
        frames[role] = cluster_frames.plain(frame, names, unread)
        if id_col not in frames[role].columns:
            raise InvalidInput(
                f"{role} has no column {id_col!r}. For one series use `calibrate_frame`."
            )

    with fa.engine_context(infer_by=[cv_df]):
        frames = {role: fa.as_fugue_df(frame) for role, frame in frames.items()}
        survey = partial(_survey, id_col=id_col)
        surveys = {role: _map(frame, survey, _SURVEY).as_pandas() for role, frame in frames.items()}
        counts = {role: int(found["rows"].sum()) for role, found in surveys.items()}
        sample = _sample(frames, counts, surveys["cv_df"]["lot"].to_numpy(float), id_col)
        fitted = method.calibrate_frame(
            sample["cv_df"],
            model,
            history=sample.get("history"),
            quantile_cols=quantile_cols,
            **options,
        )
        fitted = method._calibrate_part(fitted, *_few_series(sample, id_col))
        forecast_schema = frames["forecast_df"].schema
        request = {"level": level, "quantiles": quantiles}
        added = fitted.added_columns(quantiles, level=level)
        renamed: dict[str, str] = {}
        dropped = list(added)
        for name in fitted.models:
            own = raw_names(forecast_schema.names, name)
            if has_raw_columns(forecast_schema.names, name):
                dropped += own
            else:
                renamed |= own
        fields = [
            field.with_name(renamed.get(field.name, field.name)) for field in forecast_schema.fields
        ]
        schema = Schema(
            *(field for field in fields if field.name not in dropped),
            *(pa.field(name, pa.float64()) for name in added),
        )
        buckets = 1 + sum(counts.values()) // BUCKET_ROWS
        parcels = [
            _map(frame, partial(_pack, role=role, id_col=id_col, buckets=buckets), _PARCEL)
            for role, frame in frames.items()
        ]
        work = partial(
            _calibrate_bucket, task=_Task(method, fitted, request, renamed, schema.pa_schema)
        )
        result = _map(fa.union(*parcels, distinct=False), work, schema, by=["bucket"])
    return cluster_frames.like(forecast_df, result.native, names, renamed, added)


@dataclass(frozen=True)
class _Task:
    """What every worker is sent."""

    method: Method
    sample: Calibrator
    request: dict[str, Any]
    """The levels and quantiles, as keywords."""
    renamed: dict[str, str]
    """The raw names of the model's own interval columns."""
    schema: Any


def _map(frame: Any, work: Callable[[Any], Any], schema: Any, by: Sequence[str] = ()) -> Any:
    """Apply a function of Arrow tables to each partition, or to each group of `by`."""
    names = frame.columns
    if any("." in name for name in names):
        frame = fa.as_fugue_df(cluster_frames.without_dots(frame.native))

    def run(cursor: Any, part: Any) -> Any:
        # The cursor points at the partition, and Dask keeps it for as long as the task's result.
        cursor.set([], 0, 0)
        # Arrow's allocator keeps what earlier tasks freed, and Dask pauses a worker that looks full.
        pa.default_memory_pool().release_unused()
        return ArrowDataFrame(work(part.as_arrow().rename_columns(names)))

    engine = fa.get_context_engine().map_engine
    return engine.map_dataframe(frame, run, Schema(schema), PartitionSpec(by=list(by)))


def _lots(table: Any, id_col: str) -> Array:
    """A number in [0, 1) for each row, which depends on its id alone."""
    ids = table[id_col].cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
    hashes = pd.util.hash_array(ids.dictionary.to_numpy(zero_copy_only=False), categorize=False)
    return (hashes >> np.uint64(11))[ids.indices.to_numpy()] / 2.0**53


def _survey(table: Any, id_col: str) -> Any:
    """A partition's lowest lots, with its number of rows beside the first."""
    lots = np.unique(_lots(table, id_col))[:_FEWEST_SAMPLED_SERIES]
    return pa.table({"lot": lots, "rows": len(table) * (np.arange(len(lots)) == 0)})


def _drawn(table: Any, id_col: str, share: float) -> Any:
    return table.filter(_lots(table, id_col) <= share)


def _sample(
    frames: dict[str, Any], counts: dict[str, int], lots: Array, id_col: str
) -> dict[str, Any]:
    """The backtest and history of the series with the lowest lots, as pandas frames."""
    if not counts["cv_df"]:
        raise InvalidInput("cv_df has no rows.")
    share = SAMPLE_ROWS / (counts["cv_df"] + counts.get("history", 0))
    share = max(share, np.unique(lots)[:_FEWEST_SAMPLED_SERIES][-1])
    drawn = {
        role: _map(frame, partial(_drawn, id_col=id_col, share=share), frame.schema).as_arrow()
        for role, frame in frames.items()
        if role != "forecast_df"
    }
    return {role: _as_pandas(table) for role, table in drawn.items() if len(table)}


def _few_series(sample: dict[str, Any], id_col: str) -> list[Any]:
    """Every task carries a copy of the calibrator, so it keeps the shared parts and little else."""
    sizes = sample["cv_df"].groupby(id_col).size()
    kept = sizes.index[sizes.cumsum() - sizes < _CARRIED_ROWS]
    parts = [frame[frame[id_col].isin(kept)] for frame in sample.values()]
    return [part for part in parts if len(part)]


def _pack(table: Any, role: str, id_col: str, buckets: int) -> Any:
    """Rows as one parcel of Arrow bytes a bucket, so that frames of any shape share one shuffle."""
    parcels, packing = [], pa.ipc.IpcWriteOptions(compression="lz4")
    for bucket, rows in split_by((_lots(table, id_col) * buckets).astype(np.int64)):
        content = io.BytesIO()
        with pa.ipc.new_stream(content, table.schema, options=packing) as stream:
            stream.write(table.take(rows))
        parcels.append({"bucket": bucket, "role": role, "content": content.getvalue()})
    return pa.Table.from_pylist(parcels, Schema(_PARCEL).pa_schema)


def _calibrate_bucket(parcels: Any, task: _Task) -> Any:
    tables: dict[str, list[Any]] = {}
    for parcel in parcels.to_pylist():
        table = pa.ipc.open_stream(parcel["content"]).read_all()
        tables.setdefault(parcel["role"], []).append(table)
    if "forecast_df" not in tables:
        return task.schema.empty_table()
    joined = {role: pa.concat_tables(parts) for role, parts in tables.items()}
    frames = {role: _as_pandas(table) for role, table in joined.items()}
    if "cv_df" in frames:
        fitted = task.method._calibrate_part(
            task.sample, frames["cv_df"], frames.pop("history", None)
        )
    else:
        fitted = copy.deepcopy(task.sample)
    result = fitted.conformalize(
        frames["forecast_df"], history=frames.get("history"), **task.request
    )
    # The user's own columns come from Arrow, so their types never pass through pandas.
    kept = joined["forecast_df"].take(result.index.to_numpy())
    kept = kept.rename_columns([task.renamed.get(name, name) for name in kept.column_names])
    added = fitted.added_columns(**task.request)
    columns = [
        result[name].to_numpy() if name in added else kept[name] for name in task.schema.names
    ]
    return pa.table(columns, names=task.schema.names).cast(task.schema)


def _as_pandas(table: Any) -> Any:
    return table.to_pandas(ignore_metadata=True, date_as_object=False)


def _unread(
    frame: Any, method: Method, model: Models, names: Names, quantile_cols: QuantileCols
) -> list[str]:
    """Columns that need not travel, and may have types that cannot. Any may be an unnamed model."""
    if model is None:
        return []
    models = (model,) if isinstance(model, str) else tuple(model)
    quantiles = quantile_cols or bare_quantile_columns(frame.columns)
    read = (*names.keys, *method.inputs._columns_read, *quantiles.values())
    return [name for name in frame.columns if name not in read and not str(name).startswith(models)]
