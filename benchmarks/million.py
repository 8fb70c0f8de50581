"""One million series from Parquet, on two Dask workers that together cannot hold the data."""

import resource
import tempfile
import time
from pathlib import Path

import dask
import dask.dataframe as dd
from dask.distributed import Client, LocalCluster

from benchmarks import data
from benchmarks.tools import print_table
from conformalforecast import SplitConformal
from conformalforecast.distributed import conformalize

FILES, SERIES_PER_FILE, WORKER_MEMORY = 200, 5_000, "2GB"


def write_panel(folder):
    """Ten windows of twelve steps for each series, and the next forecast. Returns the bytes in memory."""
    size = 0
    for name in ("cv", "future"):
        (folder / name).mkdir()
    for part in range(FILES):
        values = data.walks(SERIES_PER_FILE, 130, seed=part)
        for name, origins in (("cv", range(0, 110, 11)), ("future", [111])):
            frame = data.naive_frame(values, origins, 12, text_ids=False)
            frame["unique_id"] += part * SERIES_PER_FILE
            frame.to_parquet(folder / name / f"{part}.parquet", index=False)
            size += frame.memory_usage().sum()
    return size


def main():
    # By default, a shuffle may buffer more than such small workers hold.
    dask.config.set(
        {"distributed.p2p.comm.buffer": "100 MiB", "distributed.p2p.storage.buffer": "100 MiB"}
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        size = write_panel(folder)
        options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": scratch}
        with (
            LocalCluster(
                n_workers=2, threads_per_worker=1, memory_limit=WORKER_MEMORY, **options
            ) as cluster,
            Client(cluster),
        ):
            start = time.perf_counter()
            result = conformalize(
                SplitConformal(),
                dd.read_parquet(folder / "cv"),
                dd.read_parquet(folder / "future"),
                "m",
            )
            result.to_parquet(folder / "intervals", write_index=False)
            elapsed = time.perf_counter() - start
            driver = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            issued = dd.read_parquet(folder / "intervals")
            covered, rows = (
                issued["y"].between(issued["m-lo-90"], issued["m-hi-90"]).mean().compute(),
                len(issued),
            )
    row = (
        f"{rows // 12:,}",
        f"{size / 1e9:.1f} GB",
        f"2 x {WORKER_MEMORY}",
        f"{driver:.1f} GB",
        f"{elapsed:.0f} s",
        f"{covered:.1%}",
    )
    print_table(
        ["Series", "Data in memory", "Workers", "Driver's peak", "Time", "Coverage at 90%"], [row]
    )
