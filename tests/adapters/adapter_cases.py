"""Small panels and models for the adapter tests."""

import numpy as np
import pandas as pd
import polars as pl

H = 3
START = pd.Timestamp("2024-01-01")
KEYS = ["unique_id", "cutoff", "ds"]


def panel(lengths=(60, 60, 60), starts=None, seed=0):
    """Daily series a, b, ... with a weekly cycle, a price that moves them, and a static size."""
    rng, parts = np.random.default_rng(seed), []
    for i, length in enumerate(lengths):
        day = np.arange(length) + (starts[i] if starts else 0)
        price = rng.uniform(1, 2, length)
        y = 20 * (i + 1) + 3 * np.sin(day * 2 * np.pi / 7) - 4 * price + rng.normal(size=length)
        columns = {"ds": START + pd.to_timedelta(day, "D"), "y": y, "price": price, "size": i % 2}
        parts.append(pd.DataFrame({"unique_id": chr(97 + i), **columns}))
    return pd.concat(parts, ignore_index=True)


def plain(*args, **options):
    return panel(*args, **options)[["unique_id", "ds", "y"]]


def split(df, rows=H):
    """Each series without its last rows, and those rows."""
    late = df.groupby("unique_id", observed=True).cumcount(ascending=False) < rows
    return df[~late].reset_index(drop=True), df[late].reset_index(drop=True)


def matrix(df):
    return df.pivot(index="unique_id", columns="ds", values="y").to_numpy()


def scaled_after(df, time):
    return df.assign(y=df.y.where(df.ds <= time, 5 * df.y))


def as_pandas(frame):
    return frame.to_pandas() if isinstance(frame, pl.DataFrame) else frame


def assert_same(ours, theirs, column, their_column=None, rtol=1e-9):
    """The same rows hold the same numbers, in whatever order."""
    keys = [key for key in KEYS if key in ours.columns and key in theirs.columns]
    ours, theirs = (
        as_pandas(f).astype({"unique_id": str}).sort_values(keys) for f in (ours, theirs)
    )
    for key in keys:
        assert ours[key].tolist() == theirs[key].tolist()
    assert len(ours) and ours[column].notna().all()
    np.testing.assert_allclose(ours[column], theirs[their_column or column], rtol=rtol)


def assert_no_leak(backtest_of, df, time, column):
    """Forecasts made up to a time ignore all later values, of any series. Later ones do not."""
    before, after = backtest_of(df), backtest_of(scaled_after(df, time))
    assert_same(before[before.cutoff <= time], after[after.cutoff <= time], column, rtol=1e-6)
    assert not np.allclose(before[column], after[column])


def lightgbm(quantile=None):
    from lightgbm import LGBMRegressor

    loss = {} if quantile is None else {"objective": "quantile", "alpha": quantile}
    return LGBMRegressor(n_estimators=8, min_child_samples=3, n_jobs=1, verbose=-1, **loss)


def network(kind="MLP", **options):
    from neuralforecast import models

    sizes = {
        "MLP": {"hidden_size": 8},
        "NHITS": {"mlp_units": 3 * [[8, 8]]},
        "LSTM": {"encoder_hidden_size": 4, "decoder_hidden_size": 4},
        "DeepAR": {"lstm_hidden_size": 4, "trajectory_samples": 10},
        "TFT": {"hidden_size": 4, "n_head": 1},
        "TSMixer": {"ff_dim": 4, "n_block": 1},
    }
    return getattr(models, kind)(**{"h": H, "input_size": 7, **TRAINING, **sizes[kind], **options})


TRAINING = {
    "max_steps": 3,
    "windows_batch_size": 16,
    "accelerator": "cpu",
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}
