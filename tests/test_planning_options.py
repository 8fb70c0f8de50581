"""Totals, joint bands, groups, quantiles, CQR variants and weights, by simulation."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from panels import band_at, bounds_of, long_frame, naive_backtest, scores, split_backtest
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

import conformalforecast as cf
from conformalforecast import ConformalizedQuantileRegression as CQR
from conformalforecast import SplitConformal, WeightedSplit
from conformalforecast.diagnostics import evaluate_frame, replay
from conformalforecast.tabular import DensityRatio


def inside(intervals, truths):
    return (intervals[..., 0] <= truths) & (truths <= intervals[..., 1])


def white_noise(series=40, length=260):
    df = long_frame(
        dict(enumerate(np.random.default_rng(0).normal(100, 10, size=(series, length))))
    )
    return df, *(frame.assign(m=100.0) for frame in split_backtest(df, 100, horizon=7, bands=False))


def test_safety_stock_is_calibrated_on_totals():
    _, cv, holdout = white_noise()
    fitted = SplitConformal(
        level=95, cumulative=True, side="upper", pooling="global"
    ).calibrate_frame(cv)
    issued = replay(fitted, holdout)
    buffer = (issued["m-hi-95"] - issued["m-total"]).to_numpy().reshape(-1, 7).mean(axis=0)
    assert_allclose(buffer, 10 * norm.ppf(0.95) * np.sqrt(np.arange(1, 8)), rtol=0.08)
    report = evaluate_frame(issued, "m")
    assert report.marginal_coverage == pytest.approx(0.95, abs=0.015)
    assert (report.infinite_share, report.mean_interval_width) == (0, pytest.approx(buffer.mean()))


def test_limits_on_totals_grow_with_the_step():
    fitted = SplitConformal(cumulative=True, bounds=(0, 1)).fit(
        np.zeros((1, 9, 3)), np.full((1, 9, 3), 5)
    )
    assert fitted.interval(np.zeros((1, 1, 3)))[0, 0].tolist() == [[0, 1], [0, 2], [0, 3]]


@pytest.mark.parametrize("pooling", ["auto", "series", "global"])
def test_a_joint_band_covers_paths_and_beats_bonferroni(pooling):
    truths = np.random.default_rng(0).normal(size=(100, 339, 12)).cumsum(axis=2)
    zeros, test = np.zeros((100, 239, 12)), truths[:, 239:]
    joint = (
        SplitConformal(joint=True, pooling=pooling)
        .fit(zeros, truths[:, :239])
        .interval(zeros[:, :1])
    )
    bonferroni = SplitConformal(alpha=0.1 / 12).fit(zeros, truths[:, :239]).interval(zeros[:, :1])
    assert inside(joint, test).all(axis=2).mean() == pytest.approx(0.9, abs=0.015)
    assert np.diff(joint).mean() < 0.9 * np.diff(bonferroni).mean()


def test_a_joint_band_from_few_windows_still_covers():
    truths = np.random.default_rng(0).normal(size=(600, 39, 12))
    fitted = SplitConformal(joint=True, pooling="series").fit(
        np.zeros((600, 19, 12)), truths[:, :19]
    )
    assert inside(fitted.interval(np.zeros((600, 1, 12))), truths[:, 19:]).all(axis=2).mean() > 0.89


def promotion_panel():
    rng = np.random.default_rng(0)
    df = long_frame({i: rng.normal(size=300) for i in range(40)})
    df["promo"] = np.where(rng.random(len(df)) < 0.1, "yes", "no")
    df["y"] *= np.where(df["promo"] == "yes", 4, 1)
    cv, holdout = (frame.assign(m=0.0) for frame in split_backtest(df, 220, bands=False))
    return df, cv, holdout.merge(df.drop(columns="y"))


@pytest.mark.parametrize("method", [SplitConformal, cf.AdaptiveConformalInference])
def test_by_gives_coverage_within_each_group(method):
    df, cv, holdout = promotion_panel()

    def coverage(**options):
        fitted = method(**options).calibrate_frame(cv, history=df)
        return evaluate_frame(replay(fitted, holdout), "m").to_frame("promo")["coverage"].tolist()

    assert coverage()[1] < 0.5
    assert coverage(by="promo") == pytest.approx([0.9, 0.9], abs=0.035)


def test_thin_and_unseen_groups_borrow_the_pool():
    df, cv, holdout = promotion_panel()
    df.loc[20, "promo"] = "rare"
    fitted = SplitConformal(by="promo").calibrate_frame(cv, history=df)
    result = fitted.conformalize(holdout.head(3).assign(promo=["rare", "unseen", None]))
    assert np.isfinite(bounds_of(result)).all()
    assert fitted.borrowed_groups == ["rare", "unseen"]
    with pytest.raises(cf.InvalidInput, match="no column 'promo'"):
        fitted.conformalize(holdout.drop(columns="promo"))
    with pytest.raises(cf.InvalidInput, match="one group for a whole path"):
        SplitConformal(by="promo", joint=True).calibrate_frame(cv, history=df)


def test_a_static_group_need_not_be_repeated():
    df = long_frame({"a": np.arange(40.0), "b": np.arange(40.0) % 2}).assign(
        kind=lambda f: f["unique_id"] * 2
    )
    cv, holdout = split_backtest(df, 3, bands=False)
    fitted = SplitConformal(by="kind", pooling="global").calibrate_frame(cv, history=df)
    assert (np.diff(bounds_of(fitted.conformalize(holdout))) / 2).ravel().tolist() == [
        1,
        2,
        3,
        1,
        0,
        1,
    ]


def test_groups_on_arrays():
    predictions, truths = scores(*range(1, 10), *range(101, 110))
    fitted = SplitConformal(by="promo").fit(predictions, truths, promo=truths > 100)
    assert (band_at(fitted, promo=[False])[1], band_at(fitted, promo=[True])[1]) == (9, 109)
    with pytest.raises(cf.InvalidInput, match="Pass promo="):
        band_at(fitted)


def test_quantile_columns_are_calibrated():
    df = long_frame({i: np.random.default_rng(i).exponential(size=300) for i in range(40)})
    cv, holdout = (frame.assign(m=3.0) for frame in split_backtest(df, 100, bands=False))
    result = SplitConformal().calibrate_frame(cv).conformalize(holdout, quantiles=[0.1, 0.5, 0.9])
    assert_allclose(
        [(result["y"] <= result[f"m-q-{p}"]).mean() for p in (10, 50, 90)],
        [0.1, 0.5, 0.9],
        atol=0.02,
    )


def test_quantiles_are_order_statistics_or_refused():
    cv = pd.DataFrame(
        {"unique_id": 0, "cutoff": range(19), "ds": range(1, 20), "y": range(1, 20), "m": 0.0}
    )
    fitted, future = (
        SplitConformal().calibrate_frame(cv),
        pd.DataFrame({"unique_id": [0], "ds": 20, "m": 0.0}),
    )
    assert fitted.conformalize(future, quantiles=[0.1, 0.5, 0.9]).iloc[0, -3:].tolist() == [
        2,
        10,
        18,
    ]
    with pytest.raises(cf.InsufficientCalibrationSamples, match="99 are needed"):
        fitted.conformalize(future, quantiles=[0.99])
    with pytest.raises(cf.UnsupportedOperation, match="joint"):
        SplitConformal(joint=True).calibrate_frame(cv).conformalize(future, quantiles=[0.5])


@pytest.mark.parametrize(
    "options", [{}, {"per_tail": True}, {"scaled": True}, {"side_weights": (3, 1)}], ids=str
)
def test_cqr_variants_cover(options):
    rng = np.random.default_rng(0)
    size = rng.uniform(0.2, 5, size=(100, 299, 1))
    truths, bands = size * (rng.exponential(size=size.shape) - 1), size[..., None] * [-1.2, 0.5]
    intervals = (
        CQR(score=cf.QuantileScore(**options))
        .fit(bands[:, :199], truths[:, :199])
        .interval(bands[:, 199:])
    )
    assert inside(intervals, truths[:, 199:]).mean() == pytest.approx(0.9, abs=0.015)
    below = (truths[:, 199:] < intervals[..., 0]).mean()
    assert below == pytest.approx(0.05 if "per_tail" in options else 0, abs=0.01)


def test_a_scale_column_stretches_the_band():
    predictions, truths = scores(*range(2, 40, 2))
    fitted = SplitConformal(score=cf.AbsoluteResidual(scale="sigma")).fit(
        predictions, truths, sigma=[2]
    )
    assert band_at(fitted, sigma=[10]) == [-180, 180]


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
