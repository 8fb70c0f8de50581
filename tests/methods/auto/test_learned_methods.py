import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from panels import bounds_of, long_frame, noisy_panel, split_backtest, two_ramps

import conformalforecast as cf
from conformalforecast import AutoConformal
from conformalforecast import SequentialPredictiveConformalInference as SPCI
from conformalforecast.diagnostics import evaluate_frame, replay
from conformalforecast.methods.auto.engine import OWN_RATE, SHARED_RATE


def holdout_report(method, df, cv, holdout):
    fitted = method.calibrate_frame(cv, "m", history=df[df["ds"] <= cv["ds"].max()])
    return evaluate_frame(replay(fitted, holdout), fitted=fitted, history=df)


def promotions():
    rng = np.random.default_rng(0)
    df = long_frame({i: rng.normal(size=140) for i in range(150)})
    df["promo"] = np.where(rng.random(len(df)) < 0.12, "on", "off")
    df["y"] = 50 + df["y"] * np.where(df["promo"] == "on", 3, 1)
    frames = split_backtest(df, 60, bands=False, windows=110)
    return df, *(frame.assign(m=50.0).merge(df.drop(columns="y")) for frame in frames)


def test_it_learns_what_the_forecaster_missed_and_leaves_the_point_alone():
    df = noisy_panel(series=40, length=100)
    df["y"] *= 1 + 0.2 * (df["ds"].dt.day_of_week >= 5)
    cv, holdout = split_backtest(df, 20, bands=False, windows=60)
    auto, split = (
        holdout_report(m, df, cv, holdout) for m in (AutoConformal(), cf.SplitConformal())
    )
    assert auto.marginal_coverage == pytest.approx(0.9, abs=0.03)
    assert auto.msis < 0.6 * split.msis
    assert_array_equal(auto._intervals.point, holdout["m"])


def test_a_promotion_column_is_used_when_present_and_done_without_when_not():
    df, cv, holdout = promotions()
    fitted = AutoConformal().calibrate_frame(cv, "m", history=df)
    assert fitted.details["strategy"] == "learned from history, promo"
    by_promo = evaluate_frame(replay(fitted, holdout)).to_frame("promo")
    assert_allclose(by_promo["coverage"], 0.9, atol=0.03)
    without = evaluate_frame(replay(fitted, holdout.drop(columns="promo")))
    assert without.marginal_coverage == pytest.approx(0.9, abs=0.02)
    assert "promo" not in AutoConformal(covariates=[]).calibrate_frame(cv, "m").details["strategy"]


def test_intermittent_demand_is_covered():
    rng = np.random.default_rng(0)
    df = long_frame(
        {i: rng.poisson(4, 120) * (rng.random(120) < rng.beta(1, 4)) for i in range(80)}
    )
    report = holdout_report(
        AutoConformal(bounds=(0, None)), df, *split_backtest(df, 30, bands=False)
    )
    assert report.marginal_coverage > 0.88
    assert report.infinite_share == 0


@pytest.mark.parametrize("length", [60, 600])
def test_one_series_is_no_worse_than_split_conformal(length):
    ratios = []
    for seed in range(4):
        df = long_frame({"a": np.random.default_rng(seed).normal(size=length + 100).cumsum()})
        frames = split_backtest(df, 100, bands=False)
        auto, split = (
            holdout_report(m, df, *frames).msis for m in (AutoConformal(), cf.SplitConformal())
        )
        ratios.append(auto / split)
    assert np.mean(ratios) < 1.05


def test_with_few_errors_it_pools_steps_and_says_so():
    fitted = AutoConformal().fit(np.zeros((1, 5, 4)), np.tile(np.sqrt([1, 2, 3, 4]), (1, 5, 1)))
    assert fitted.details["strategy"] == "split conformal across steps"
    assert_allclose(fitted.interval(np.zeros((1, 1, 4)))[0, 0, :, 1], np.sqrt([1, 2, 3, 4]))
    with pytest.raises(cf.InsufficientCalibrationSamples):
        AutoConformal().fit(np.zeros((1, 2, 4)), np.ones((1, 2, 4)))


def test_exact_errors_give_exact_bands():
    cv, holdout = split_backtest(two_ramps(), 3, bands=False)
    low, high = bounds_of(AutoConformal().calibrate_frame(cv).conformalize(holdout)).T
    assert ((low <= holdout["y"] + 1e-9) & (holdout["y"] - 1e-9 <= high)).all()


def test_a_stale_history_falls_back_to_split_conformal():
    df = noisy_panel()
    cv, holdout = split_backtest(df, 30, bands=False)
    future = holdout[holdout["cutoff"] == holdout["cutoff"].max()].drop(columns="y")
    auto, split = (m.calibrate_frame(cv) for m in (AutoConformal(), cf.SplitConformal()))
    assert auto.details["strategy"] == "learned from history"
    assert_allclose(bounds_of(auto.conformalize(future)), bounds_of(split.conformalize(future)))
    assert (
        bounds_of(auto.conformalize(future, history=df)) != bounds_of(split.conformalize(future))
    ).all()


def test_a_series_gets_the_same_band_alone_as_in_company():
    cv, holdout = split_backtest(noisy_panel(), 3, bands=False)
    fitted = AutoConformal().calibrate_frame(cv)
    pd.testing.assert_frame_equal(
        fitted.conformalize(holdout).tail(3), fitted.conformalize(holdout.tail(3))
    )


def test_spci_is_sharper_on_runs_of_errors_and_covers_at_every_step():
    errors = np.random.default_rng(0).normal(size=(20, 400))
    for time in range(1, 400):
        errors[:, time] += 0.9 * errors[:, time - 1]
    df = long_frame(dict(enumerate(errors)))
    frames = [frame.assign(m=0.0) for frame in split_backtest(df, 200, horizon=6, bands=False)]
    spci, split = (
        holdout_report(m, df, *frames).to_frame("step") for m in (SPCI(), cf.SplitConformal())
    )
    assert_allclose(spci["coverage"], 0.9, atol=0.025)
    assert spci["width"][0] < 0.6 * split["width"][0]


def test_the_tracker_matches_its_definition():
    rng = np.random.default_rng(0)
    fitted = SPCI().fit(np.zeros((4, 50, 3)), rng.normal(size=(4, 50, 3)))
    own, shared, point = np.zeros((4, 3)), np.zeros(3), np.zeros((4, 1, 3))
    for truth in 2 * rng.normal(size=(20, 4, 1, 3)):
        bounds = fitted.interval(point)
        for series, step in np.ndindex(4, 3):
            low, high = bounds[series, 0, step]
            error = ((not low <= truth[series, 0, step] <= high) - 0.1) / np.sqrt(step + 1)
            own[series, step] += OWN_RATE * error
            shared[step] += SHARED_RATE * error / (4 + 10)
        fitted.update(point, truth)
    assert_allclose(fitted.details["stretch"][..., 0, 0], np.exp(own + shared))


def test_without_a_pool_a_short_series_shares_its_scores_across_steps():
    cv, future = split_backtest(two_ramps(), 3, windows=8, bands=False)
    fitted = AutoConformal(pooling="series").calibrate_frame(cv)
    assert np.isfinite(bounds_of(fitted.conformalize(future))).all()
