"""A backtest of Chronos beside the bare pipeline, on series of different lengths.

The bare pipeline gets the same windows, cut beforehand, sorted by length and in batches of 256.
"""

import numpy as np
import pandas as pd

from benchmarks.tools import peak_bytes, print_table, seconds
from conformalforecast import SplitConformal
from conformalforecast.adapters import ChronosAdapter

HORIZON, WINDOWS, BATCH, ROUNDS = 12, 24, 256, 3
# Model, series, the shortest and longest of them, and whether it reads a price.
CASES = [
    ("amazon/chronos-bolt-tiny", 50, 50, 250, False),
    ("amazon/chronos-bolt-tiny", 100, 40, 100, False),
    ("amazon/chronos-2", 3, 40, 80, False),
    ("amazon/chronos-2", 2, 40, 80, True),
]


def ragged_panel(series, shortest, longest):
    rng = np.random.default_rng(0)
    lengths = np.linspace(shortest, longest, series).astype(int)
    day = np.concatenate([np.arange(-length, 0) for length in lengths])
    price = rng.uniform(1, 2, len(day))
    return pd.DataFrame(
        {
            "unique_id": np.arange(series).repeat(lengths),
            "ds": pd.Timestamp("2025-01-01") + pd.to_timedelta(day, "D"),
            "y": 20 + 3 * np.sin(2 * np.pi * day / 7) - 4 * price + rng.normal(size=len(day)),
            "price": price,
        }
    )


def bare_inputs(df):
    import torch

    windows = [
        (rows[:end], rows[end : end + HORIZON])
        for _, rows in df.groupby("unique_id")
        for end in range(len(rows) - HORIZON - WINDOWS + 1, len(rows) - HORIZON + 1)
    ]
    windows.sort(key=lambda window: len(window[0]))
    if "price" not in df:
        return [torch.tensor(past["y"].to_numpy()) for past, _ in windows]
    return [
        {
            "target": past["y"].to_numpy(),
            "past_covariates": {"price": past["price"].to_numpy()},
            "future_covariates": {"price": future["price"].to_numpy()},
        }
        for past, future in windows
    ]


def measure(name, series, shortest, longest, reads_price):
    from chronos import BaseChronosPipeline

    pipeline, covariates = BaseChronosPipeline.from_pretrained(name), ["price"] * reads_price
    df = ragged_panel(series, shortest, longest)[["unique_id", "ds", "y", *covariates]]
    inputs = bare_inputs(df)

    def bare():
        for start in range(0, len(inputs), BATCH):
            pipeline.predict_quantiles(inputs[start : start + BATCH], HORIZON)

    def calibrate():
        adapter = ChronosAdapter(pipeline, df, horizon=HORIZON, future_covariates=covariates)
        SplitConformal().calibrate_cv(adapter, WINDOWS)

    peak = peak_bytes(calibrate)  # It also warms both up.
    # In turns, so that a busy spell slows both.
    rounds = [(seconds(bare, 1), seconds(calibrate, 1)) for _ in range(ROUNDS)]
    theirs, ours = np.min(rounds, axis=0)
    label = name + " with a future covariate" * reads_price
    return label, series, f"{shortest} to {longest}", theirs, ours, ours / theirs, peak / 1e6


def main():
    header = ["Model", "Series", "Lengths", "Bare, s", "calibrate_cv, s", "Ratio", "NumPy peak, MB"]
    print_table(header, (measure(*case) for case in CASES))
