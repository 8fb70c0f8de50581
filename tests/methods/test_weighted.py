import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from panels import band_at, bounds_of, inside, long_frame, naive_backtest, scores
from sklearn.linear_model import LogisticRegression

import conformalforecast as cf
from conformalforecast import ConformalizedQuantileRegression as CQR
from conformalforecast import WeightedSplit
from conformalforecast.tabular import DensityRatio


def test_the_test_points_own_weight_counts():
    fitted = WeightedSplit(alpha=0.25).fit(*scores(1, 2, 3, 4), weights=[[4, 1, 1, 1]])
    # The weights reach 4, 5, 6 and 7, and must reach three quarters of 7 + w.
    assert [band_at(fitted, weights=[w])[1] for w in (0.5, 1, 2, 2.4)] == [3, 3, 4, np.inf]
    assert fitted.details["effective_sample_size"] == pytest.approx([49 / 19])
    for weights, message in (([-1], "negative"), ([np.nan], "NaN")):
        with pytest.raises(cf.InvalidInput, match=message):
            band_at(fitted, weights=weights)


def test_weights_from_a_frame_column():
    cv = naive_backtest(long_frame({"a": np.arange(21.0).cumsum()}), 1, bands=False).assign(
        w=[1.0] * 10 + [0.0] * 10
    )
    future = pd.DataFrame(
        {"unique_id": ["a"], "ds": pd.Timestamp("2024-01-22"), "m": 0.0, "w": 1.0}
    )
    assert bounds_of(
        WeightedSplit(weight_col="w").calibrate_frame(cv, "m").conformalize(future)
    ).tolist() == [[-10, 10]]


def test_weighted_cqr_regains_coverage_under_shift():
    rng = np.random.default_rng(0)

    def sample(mean, count=20_000):
        x = rng.normal(mean, size=(count, 1))
        return (
            x,
            np.tile([-1.6, 1.6], (1, count, 1, 1)),
            (np.exp(x / 2) * rng.normal(size=x.shape))[None],
        )

    (source, bands, truths), (target, new_bands, new_truths) = sample(0), sample(1)
    ratio = DensityRatio(LogisticRegression()).fit(sample(0)[0], sample(1, 5000)[0])
    assert_allclose(ratio.weights([[0], [1]]), np.exp([-0.5, 0.5]), rtol=0.05)
    assert inside(CQR().fit(bands, truths).interval(new_bands), new_truths).mean() < 0.85

    tracemalloc.start()
    weighted = WeightedSplit(score=cf.QuantileScore()).fit(
        bands, truths, weights=ratio.weights(source)[None]
    )
    intervals = weighted.interval(new_bands, weights=ratio.weights(target)[None])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert inside(intervals, new_truths).mean() == pytest.approx(0.9, abs=0.012)
    assert peak < 500 * (len(source) + len(target))
