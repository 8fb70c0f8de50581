import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from panels import (
    band_at,
    bounds_of,
    inside,
    last_value,
    long_frame,
    radii,
    ramp_frames,
    scores,
    split_backtest,
    two_ramps,
)

import conformalforecast as cf
from conformalforecast import AdaptiveConformalInference, SplitConformal
from conformalforecast.adapters import CallableAdapter
from conformalforecast.diagnostics import evaluate_frame, replay


def promotion_panel():
    rng = np.random.default_rng(0)
    df = long_frame({i: rng.normal(size=300) for i in range(40)})
    df["promo"] = np.where(rng.random(len(df)) < 0.1, "yes", "no")
    df["y"] *= np.where(df["promo"] == "yes", 4, 1)
    cv, holdout = (frame.assign(m=0.0) for frame in split_backtest(df, 220, bands=False))
    return df, cv, holdout.merge(df.drop(columns="y"))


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


def test_short_and_new_series_borrow_the_scaled_pool():
    df = long_frame(
        {"long": np.arange(60.0), "middle": 10.0 * np.arange(23), "short": 1000.0 * np.arange(5)}
    )
    fitted = SplitConformal().calibrate_cv(last_value(df), n_windows=30)
    assert fitted.borrowed_ids == ["short"]
    assert_allclose(radii(fitted.forecast()), np.outer([1, 10, 1000], [1, 2, 3]).ravel())
    assert_allclose(radii(fitted.forecast(df=long_frame({"new": 7.0 * np.arange(4)}))), [7, 14, 21])
    assert fitted.borrowed_ids == ["short", "new"]
    with pytest.raises(cf.InsufficientCalibrationSamples, match="series 'short' has 2"):
        SplitConformal(pooling="series").calibrate_cv(last_value(df), n_windows=30)


def test_a_pooling_scale_ignores_data_after_the_origin():
    past, cv, future = ramp_frames(two_ramps())
    later = two_ramps(60).assign(y=lambda f: f["y"].mask(f["ds"] > past["ds"].max(), 1e9))
    honest, peeking = (
        SplitConformal(pooling="global").calibrate_frame(cv, history=h) for h in (past, later)
    )
    assert_array_equal(
        bounds_of(honest.conformalize(future)), bounds_of(peeking.conformalize(future))
    )


def test_a_seasonal_swing_does_not_widen_a_pooled_band():
    noise = np.random.default_rng(0).normal(size=(2, 140))
    df = long_frame({"calm": noise[0], "seasonal": noise[1] + 100 * (np.arange(140) % 7)})
    forecaster = CallableAdapter(lambda h: h[:, -7:-4], horizon=3, train_df=df, model_name="m")
    calm, seasonal = np.reshape(
        radii(SplitConformal(pooling="global").calibrate_cv(forecaster, 60).forecast()), (2, 3)
    )
    assert_allclose(seasonal, calm, rtol=0.4)


@pytest.mark.parametrize("method", [SplitConformal, AdaptiveConformalInference])
def test_a_column_without_a_name_groups_like_any_other(method):
    kinds = np.tile([0, 1], 40).reshape(1, 80, 1)
    truths = np.where(kinds == 0, 1, np.arange(80.0).reshape(1, 80, 1))

    def bands(column):
        fitted = method(by=column).fit(0 * truths, truths, **{column: kinds})
        return [band_at(fitted, **{column: [[[kind]]]}) for kind in (0, 1, 2)]

    assert bands("")[0] == [-1, 1]
    assert bands("") == bands("kind")
