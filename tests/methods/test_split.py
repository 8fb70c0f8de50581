import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from panels import band_at, long_frame, scores, split_backtest

from conformalforecast import SplitConformal
from conformalforecast.methods import split


def test_asymmetric_split_takes_one_threshold_per_tail():
    fitted = SplitConformal(symmetric=False, alpha_lo=0.02, alpha_hi=0.08).fit(
        *scores(*range(1, 100))
    )
    assert band_at(fitted) == [2, 92]


def test_signed_quantile_columns_are_calibrated():
    df = long_frame({i: np.random.default_rng(i).exponential(size=300) for i in range(40)})
    cv, holdout = (frame.assign(m=3.0) for frame in split_backtest(df, 100, bands=False))
    result = (
        SplitConformal(symmetric=False)
        .calibrate_frame(cv)
        .conformalize(holdout, quantiles=[0.1, 0.5, 0.9])
    )
    assert_allclose(
        [(result["y"] <= result[f"m-q-{p}"]).mean() for p in (10, 50, 90)],
        [0.1, 0.5, 0.9],
        atol=0.02,
    )


def test_a_large_fallback_pool_is_an_even_sample(monkeypatch):
    monkeypatch.setattr(split, "_FALLBACK_ORIGINS", 1_000)
    # Errors grow from window to window, so a sample that favoured some windows would show.
    cv = pd.MultiIndex.from_product(
        [range(500), range(20)], names=["unique_id", "cutoff"]
    ).to_frame(index=False)
    cv = cv.assign(ds=cv["cutoff"] + 1, y=cv["cutoff"] + 1.0, m=0.0)
    new = pd.DataFrame({"unique_id": [-1], "ds": 30, "m": 0.0})
    result = SplitConformal(level=[22, 52, 87]).calibrate_frame(cv).conformalize(new)
    assert result.iloc[0, -3:].tolist() == [5, 11, 18]
