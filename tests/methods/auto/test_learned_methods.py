import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from panels import bounds_of, long_frame, noisy_panel, split_backtest, stream, two_ramps

import conformalforecast as cf
from conformalforecast import AutoConformal
from conformalforecast import SequentialPredictiveConformalInference as SPCI
from conformalforecast.diagnostics import evaluate_frame, replay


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
    assert_array_equal(auto._best.intervals.point, holdout["m"])


def test_a_promotion_column_is_used_when_present_and_done_without_when_not():
    df, cv, holdout = promotions()
    fitted = AutoConformal(covariates=["promo"]).calibrate_frame(cv, "m", history=df)
    assert fitted.details["covariates"] == ["promo"]
    assert fitted.details["strategy"].endswith("with promo")
    by_promo = evaluate_frame(replay(fitted, holdout)).to_frame("promo")
    assert_allclose(by_promo["coverage"], 0.9, atol=0.03)
    without = evaluate_frame(replay(fitted, holdout.assign(promo=None)))
    assert without.marginal_coverage == pytest.approx(0.9, abs=0.02)
    assert "promo" not in AutoConformal().calibrate_frame(cv, "m").details["strategy"]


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


def test_one_window_of_one_series_gets_a_learned_band():
    shares = []
    for seed in range(20):
        week = np.tile([0, 0, 0, 0, 0, 30, 30], 20)
        df = long_frame({"a": 100 + week + np.random.default_rng(seed).normal(size=140)})
        cv, holdout = split_backtest(df, 7, horizon=7, windows=8, bands=False)
        assert len(cv) == 7
        fitted = AutoConformal().calibrate_frame(cv, history=df[:-7])
        low, high = bounds_of(fitted.conformalize(holdout)).T
        shares.append(holdout["y"].between(low, high).mean())
        # The model's own errors reach 30.
        assert np.median(high - low) < 12
    assert np.mean(shares) > 0.85


def test_a_new_series_is_read_from_its_own_history():
    cv, future = split_backtest(noisy_panel(), 3, bands=False)
    future = future.head(3).assign(unique_id="new", m=500.0)
    fitted, noise = AutoConformal().calibrate_frame(cv), np.random.default_rng(0).normal(size=87)
    for size in (0.1, 30):
        history = long_frame({"new": 500 + size * noise})
        widths = fitted.explain(future, history=history)["width"]
        assert widths.between(2.5 * size, 7 * size).all()


def test_exact_errors_give_exact_bands():
    cv, holdout = split_backtest(two_ramps(), 3, bands=False)
    low, high = bounds_of(AutoConformal().calibrate_frame(cv).conformalize(holdout)).T
    assert ((low <= holdout["y"] + 1e-9) & (holdout["y"] - 1e-9 <= high)).all()


@pytest.mark.parametrize("days", [3, 30, 1000])
def test_a_history_that_is_not_kept_current_does_no_harm(days):
    walks = np.random.default_rng(0).normal(size=(150, 100 + days + 3)).cumsum(axis=1)
    df = long_frame(dict(enumerate(walks)))
    cv, _ = split_backtest(df.groupby("unique_id").head(100), 1, bands=False, windows=40)
    future = split_backtest(df, 3, bands=False, windows=4)[1]
    auto, split = (
        evaluate_frame(method.calibrate_frame(cv).conformalize(future))
        for method in (AutoConformal(), cf.SplitConformal())
    )
    assert auto.marginal_coverage > 0.86
    assert auto.mean_winkler_score < 1.08 * split.mean_winkler_score


@pytest.mark.parametrize("swings", [0, 2, 20, 200])
def test_a_band_that_is_already_right_is_not_harmed(swings):
    rng = np.random.default_rng(0)
    df = long_frame({i: np.zeros(120) for i in range(60)})
    # Only the model knows the level and the noise of each date.
    df["level"], df["noise"] = rng.normal(100, swings, len(df)), rng.lognormal(0, 0.7, len(df))
    df["y"] = rng.normal(df["level"], df["noise"])
    frames = []
    for frame in split_backtest(df, 50, bands=False, windows=70):
        frame = frame.merge(df.drop(columns="y")).eval("m = level")
        band = {
            "m-lo-90": frame.eval("m - 1.645 * noise"),
            "m-hi-90": frame.eval("m + 1.645 * noise"),
        }
        frames.append(frame.assign(**band).drop(columns=["level", "noise"]))
    auto = holdout_report(AutoConformal(), df, *frames)
    assert auto.marginal_coverage == pytest.approx(0.9, abs=0.02)
    assert auto.msis < 1.02 * evaluate_frame(frames[1], history=df).msis


def test_weights_follow_a_model_that_goes_bad():
    df = long_frame(dict(enumerate(np.random.default_rng(0).normal(size=(40, 200)))))
    cv, holdout = split_backtest(df, 100, horizon=1, bands=False)
    noise = np.random.default_rng(1).normal(size=len(cv) + len(holdout))
    fitted = AutoConformal().calibrate_frame(cv.assign(m=cv["y"] + 0.3 * noise[: len(cv)]))
    before = fitted.details["centre_weights"]["model"]
    stream(fitted, holdout.assign(m=noise[len(cv) :]), df)
    assert before > 0.6
    assert fitted.details["centre_weights"]["model"] < 0.3


@pytest.mark.parametrize("every", [1, 12])
def test_the_level_holds_after_a_shift_at_any_pace(every):
    noise = np.random.default_rng(0).normal(size=(20, 1200)) * np.where(np.arange(1200) < 600, 1, 2)
    df = long_frame(dict(enumerate(noise)))
    frames = [
        frame.assign(m=0.0)
        for frame in split_backtest(df, 600, horizon=12, bands=False, windows=900)
    ]
    frames = [frame[frame["cutoff"].isin(frame["cutoff"].unique()[::every])] for frame in frames]
    result = replay(AutoConformal().calibrate_frame(frames[0]), frames[1])
    hundreds = (result["ds"] - result["ds"].min()).dt.days // 100
    shares = result["y"].between(*bounds_of(result).T).groupby(hundreds).mean()
    assert shares.iloc[0] > 0.8
    # The networks go on widening for a while after the tracker has caught up.
    assert 0.87 < shares.iloc[1] < 0.945
    assert_allclose(shares.iloc[2:], 0.9, atol=0.03)


def test_covariates_of_past_forecasts_are_kept_for_later_ones(tmp_path):
    df, cv, holdout = promotions()
    past = df[df["ds"] <= cv["ds"].max()]
    told, untold = (
        AutoConformal(covariates=["promo"]).calibrate_frame(cv, "m", history=past) for _ in range(2)
    )
    untold.save(tmp_path / "state")
    holdout = holdout[holdout["cutoff"] < holdout["cutoff"].unique()[6]]
    expected = bounds_of(replay(told, holdout))
    assert_allclose(bounds_of(stream(told, holdout, df)), expected, rtol=1e-5)
    without = stream(cf.load(tmp_path / "state"), holdout, df.drop(columns="promo"))
    assert_allclose(bounds_of(without), expected, rtol=1e-5)


def test_a_later_covariate_or_actual_in_the_history_changes_nothing():
    df, cv, holdout = promotions()
    fitted = AutoConformal(covariates=["promo"]).calibrate_frame(
        cv, "m", history=df[df["ds"] <= cv["ds"].max()]
    )
    future = holdout[holdout["cutoff"] == holdout["cutoff"].min()].drop(columns="y")
    is_later = df["ds"] > future["cutoff"].min()
    changed = df.assign(y=df["y"].mask(is_later, 1e6), promo=df["promo"].mask(is_later, "on"))
    pd.testing.assert_frame_equal(fitted.explain(future, history=changed), fitted.explain(future))


def test_a_series_with_fractions_is_excused_from_whole_numbers():
    df = noisy_panel().round({"y": 0})
    cv, future = split_backtest(df, 3, bands=False)
    fitted = AutoConformal().calibrate_frame(cv)
    whole = fitted.conformalize(future, quantiles=[0.2, 0.5]).iloc[:, -4:]
    assert (whole % 1 == 0).all(axis=None)
    history = df[df["unique_id"] == "s00"].assign(y=lambda frame: frame["y"] + 0.3)
    result = fitted.conformalize(future, history=history)
    assert ((result["m-hi-90"] % 1 > 0) == (result["unique_id"] == "s00")).all()
    forced = AutoConformal(integer=True).calibrate_frame(cv).conformalize(future, history=history)
    assert (bounds_of(forced) % 1 == 0).all()
    with pytest.raises(cf.InvalidInput, match="integer"):
        AutoConformal(integer="yes")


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


def test_without_a_pool_a_short_series_gets_finite_bounds():
    cv, future = split_backtest(two_ramps(), 3, windows=8, bands=False)
    fitted = AutoConformal(pooling="series").calibrate_frame(cv)
    assert np.isfinite(bounds_of(fitted.conformalize(future))).all()


@pytest.mark.parametrize(("given", "read"), [(168, 24), (365, 7), (12, 12)])
def test_a_long_season_is_read_with_the_short_one_in_it(given, read):
    cv, _ = split_backtest(noisy_panel(), 3)
    assert AutoConformal(season_length=given).calibrate_frame(cv).details["season_length"] == read


@pytest.mark.parametrize("rows", [0, 1, 2, 3, 7])
@pytest.mark.parametrize("bands", [True, False])
def test_a_series_of_a_few_dates_gets_the_band_of_its_like(rows, bands):
    df = long_frame(dict(enumerate(np.random.default_rng(0).normal(500, 10, (40, 100)))))
    frames = [frame.assign(m=500.0) for frame in split_backtest(df, 3, bands=False)]
    cv, future = (
        f.assign(**{"m-lo-90": 483.55, "m-hi-90": 516.45}) if bands else f for f in frames
    )
    fitted = AutoConformal().calibrate_frame(cv[cv["unique_id"] >= 20])
    young = df[df["ds"] <= future["cutoff"].min()].groupby("unique_id").tail(rows) if rows else None
    why = fitted.explain(future[future["unique_id"] < 20], history=young)
    assert why["width"].between(0.8 * 32.9, 1.4 * 32.9).all()
    assert (why["missing"] == ("a longer history" if rows else "any recent history")).all()


@pytest.mark.parametrize("plan", [0, 2])
def test_the_band_reaches_a_forecast_that_knows_of_a_plan(plan):
    df = long_frame(dict(enumerate(np.random.default_rng(0).normal(500, 10, (20, 100)))))
    cv, future = (frame.assign(m=500.0) for frame in split_backtest(df, 3, bands=False))
    low, high = bounds_of(
        AutoConformal().calibrate_frame(cv).conformalize(future.assign(m=500.0 * plan))
    ).T
    assert ((low < 500 * plan) & (500 * plan < high)).all()


def test_a_history_that_runs_past_the_backtest_teaches_nothing_of_later_dates():
    df, cv, holdout = promotions()
    future = holdout[holdout["cutoff"] == holdout["cutoff"].min()]
    is_later = df["ds"] > future["cutoff"].min()
    changed = df.assign(y=df["y"].mask(is_later, 0), promo=df["promo"].mask(is_later, "on"))
    cut, whole = (
        AutoConformal(covariates=["promo"]).calibrate_frame(cv, "m", history=h)
        for h in (df[~is_later], changed)
    )
    assert_array_equal(bounds_of(cut.conformalize(future)), bounds_of(whole.conformalize(future)))


def test_a_large_offset_changes_little():
    noise, widths = np.random.default_rng(0).normal(size=(20, 100)), []
    for offset in (1e4, 1e10):
        cv, future = split_backtest(long_frame(dict(enumerate(offset + noise))), 3, bands=False)
        widths.append(np.diff(bounds_of(AutoConformal().calibrate_frame(cv).conformalize(future))))
    assert_allclose(*widths, rtol=0.03)
