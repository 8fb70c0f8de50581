"""Intervals and quantiles are read from one distribution, at any level."""

import math
import re
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from panels import (
    LEARNED,
    METHODS,
    ONLINE,
    TEXTBOOK,
    bounds_of,
    last_value,
    long_frame,
    naive_backtest,
    noisy_panel,
    split_backtest,
    stream,
    two_ramps,
)
from saved.scenarios import WorstCase, ragged_panel
from scipy.stats import norm

import conformalforecast as cf

every_method = pytest.mark.parametrize("method", METHODS)
LEVELS = [2, 30, 50, 79, 80, 81, 90, 95]


def in_use(method):
    """A calibrator of short, flat and new series whose errors have grown, and its next forecast."""
    df = ragged_panel()[["unique_id", "ds", "y"]]
    is_late = df["ds"] > df["ds"].max() - pd.Timedelta(days=14)
    df["y"] *= np.where(is_late & (df["ds"].dt.day % 2 == 0), 1.2, 1)
    cv, holdout = split_backtest(df, 14)
    is_last = holdout["cutoff"] == holdout["cutoff"].max()
    fitted = method.calibrate_frame(cv, "m")
    stream(fitted, holdout[~is_last], df)
    return fitted, holdout[is_last].drop(columns="y")


def errors_frame(*by_series):
    """A forecast of 0 and these actuals, one step ahead, and the forecast that follows."""
    cv = pd.concat(
        pd.DataFrame({"unique_id": name, "cutoff": range(-len(y), 0), "y": y, "m": 0.0})
        for name, y in enumerate(by_series)
    )
    future = pd.DataFrame({"unique_id": range(len(by_series)), "ds": 1, "m": 0.0})
    return cv.assign(ds=cv["cutoff"] + 1), future


@every_method
@pytest.mark.parametrize(
    "options",
    [
        {"level": 80},
        {"level": [50, 90], "symmetric": False},
        {"level": [50, 80], "score": cf.QuantileScore(side_weights=(2, 1)), "bounds": (10, None)},
        {"level": 80, "cumulative": True, "pooling": "global"},
    ],
    ids=str,
)
def test_levels_nest_stand_alone_and_end_on_their_quantiles(method, options):
    fitted, future = in_use(method(**options))
    calibrated = fitted.conformalize(future)
    tails = [(100 + sign * level) / 200 for level in LEVELS for sign in (-1, 1)]
    together = fitted.conformalize(future, level=LEVELS, quantiles=[*tails, 0.5])
    quantiles = together.filter(like="m-q-").to_numpy()
    assert (quantiles[:, 1:] >= quantiles[:, :-1]).all()
    for level in LEVELS:
        ends = [f"m-q-{(100 + sign * level) / 2:g}" for sign in (-1, 1)]
        assert_array_equal(bounds_of(together, level), together[ends])
        alone = fitted.conformalize(future, level=level)
        assert_array_equal(bounds_of(alone, level), bounds_of(together, level))
    for level in options["level"] if isinstance(options["level"], list) else [80]:
        assert_array_equal(bounds_of(together, level), bounds_of(calibrated, level))


@every_method
@pytest.mark.parametrize(("side", "end"), [("upper", "hi"), ("lower", "lo")])
def test_a_one_sided_bound_is_its_quantile(method, side, end):
    fitted, future = in_use(method(level=90, side=side))
    result = fitted.conformalize(
        future, level=[30, 80, 90], quantiles=[0.1, 0.2, 0.3, 0.7, 0.8, 0.9]
    )
    for level in (30, 80, 90):
        percent = level if side == "upper" else 100 - level
        assert_array_equal(result[f"m-{end}-{level}"], result[f"m-q-{percent}"])


@every_method
def test_joint_bands_take_levels_but_have_no_quantiles(method):
    fitted, future = in_use(method(level=80, joint=True))
    bounds = fitted.conformalize(future, level=[50, 80, 90]).iloc[:, -6:].to_numpy()
    assert (bounds[:, 1:] >= bounds[:, :-1]).all()
    assert (bounds[:, 2] > bounds[:, 1]).mean() > 0.5
    with pytest.raises(cf.UnsupportedOperation, match="joint"):
        fitted.conformalize(future, quantiles=[0.5])


@every_method
@pytest.mark.parametrize("symmetric", [True, False])
def test_other_levels_cover(method, symmetric):
    cv, holdout = split_backtest(noisy_panel(series=60, length=200), 100, horizon=2)
    fitted = method(symmetric=symmetric).calibrate_frame(cv, "m")
    result = fitted.conformalize(holdout, level=[50, 80, 95])
    for level in (50, 80, 95):
        low, high = bounds_of(result, level).T
        assert result["y"].between(low, high).mean() == pytest.approx(level / 100, abs=0.03)


def test_other_levels_follow_a_rules_feedback():
    class Doubling(cf.OnlineMethod):
        def propose(self, state, recent):
            return {"threshold": 2 * recent.quantile(self.scorer.alphas)}

    cv, future = errors_frame(range(1, 20))
    result = Doubling(level=80).calibrate_frame(cv).conformalize(future, level=[40, 80, 95])
    # The scores give 8, 16 and 19. Inside the calibrated level they double, and outside gain its 16.
    assert result.iloc[0, -3:].tolist() == [16, 32, 35]


@pytest.mark.parametrize("method", [cf.AdaptiveConformalInference, cf.AutoConformal])
def test_other_levels_carry_the_feedback_after_a_drift(method):
    noise = np.random.default_rng(0).normal(size=(150, 440)) * np.where(np.arange(440) < 300, 1, 2)
    df = long_frame(dict(enumerate(noise)))
    cv, holdout = (f.assign(m=0.0) for f in split_backtest(df, 140, horizon=1, bands=False))
    is_late = holdout["cutoff"] >= holdout["cutoff"].unique()[120]
    fitted = method().calibrate_frame(cv, "m")
    stream(fitted, holdout[~is_late], df)
    result = fitted.conformalize(holdout[is_late], level=[60, 90], quantiles=[0.05, 0.95])
    assert_array_equal(bounds_of(result), result[["m-q-5", "m-q-95"]])
    # The scores alone, of which most are from before the drift, would cover about 45%.
    assert result["y"].between(*bounds_of(result, 60).T).mean() == pytest.approx(0.6, abs=0.07)


@pytest.mark.parametrize("method", [cf.SplitConformal, cf.WeightedSplit, *LEARNED])
@pytest.mark.parametrize(
    "options", [{}, {"symmetric": False}, {"side": "upper"}, {"joint": True}], ids=str
)
def test_a_level_asked_later_equals_one_calibrated_at(method, options):
    cv, future = split_backtest(noisy_panel(), 3)
    later = (
        method(level=90, **options).calibrate_frame(cv, "m").conformalize(future, level=[60, 95])
    )
    at_once = method(level=[60, 95], **options).calibrate_frame(cv, "m").conformalize(future)
    pd.testing.assert_frame_equal(later, at_once, check_exact=True)


@given(st.lists(st.integers(-50, 50), min_size=19, max_size=40, unique=True), st.integers(5, 95))
def test_signed_quantiles_are_order_statistics(errors, percent):
    cv, future = errors_frame(errors)
    fitted = cf.SplitConformal(symmetric=False).calibrate_frame(cv)
    place = (len(errors) + 1) * Fraction(percent, 100)
    rank = math.floor(place) if percent < 50 else math.ceil(place)
    assert (
        fitted.conformalize(future, quantiles=[percent / 100]).iloc[0, -1]
        == sorted(errors)[rank - 1]
    )


@given(
    st.lists(st.lists(st.integers(-99, 99), min_size=1, max_size=25), min_size=1, max_size=4),
    st.sampled_from([cf.SplitConformal, cf.WeightedSplit, cf.NonexchangeableConformalPrediction]),
    st.booleans(),
)
def test_levels_nest_where_some_borrow_the_pool(errors, method, symmetric):
    cv, future = errors_frame(np.arange(80) % 7, *errors)
    fitted = method(level=[60, 80], symmetric=symmetric).calibrate_frame(cv)
    bounds = fitted.conformalize(future, level=range(5, 96, 3)).iloc[:, 3:].to_numpy()
    assert (bounds[:, 1:] >= bounds[:, :-1]).all()


def test_symmetric_quantiles_are_the_ends_of_symmetric_intervals():
    cv, future = errors_frame(range(1, 20))
    result = cf.SplitConformal().calibrate_frame(cv).conformalize(future, quantiles=[0.1, 0.5, 0.9])
    assert result.iloc[0, -3:].tolist() == [-16, 0, 16]


def test_unequal_tails_keep_their_proportion():
    cv, future = errors_frame(range(1, 100))
    fitted = cf.SplitConformal(symmetric=False, alpha_lo=0.02, alpha_hi=0.08).calibrate_frame(cv)
    result = fitted.conformalize(future, level=[50, 90], quantiles=[0.02, 0.3, 0.92])
    assert result.iloc[0, 3:].tolist() == [2, 10, 60, 92, 2, 30, 92]


def test_cqr_puts_another_level_around_the_band_of_the_next_one_up():
    cv, future = errors_frame(range(1, 20))
    wide = {"m-lo-50": -1.0, "m-hi-50": 1.0, "m-lo-90": -5.0, "m-hi-90": 5.0}
    fitted = cf.ConformalizedQuantileRegression(level=[50, 90]).calibrate_frame(cv.assign(**wide))
    result = fitted.conformalize(future.assign(**wide | {"m-hi-90": 105.0}), level=[30, 70, 95])
    assert result[["m-hi-30", "m-hi-70", "m-hi-95"]].iloc[0].tolist() == [6, 114, 119]


@pytest.mark.parametrize("method", TEXTBOOK)
@pytest.mark.parametrize("pooling", ["auto", "series"])
@pytest.mark.parametrize(
    ("asked", "level"),
    [({"level": 99}, 99), ({"quantiles": [0.01]}, 98), ({"level": 97.9}, 97.9)],
    ids=str,
)
def test_the_error_says_how_many_windows_would_do(method, pooling, asked, level):
    df = noisy_panel(series=2, length=150)
    cv, future = split_backtest(df, 1, horizon=1)
    for frame in (cv, future):
        frame[f"m-lo-{level}"], frame[f"m-hi-{level}"] = 0.8 * frame["m"], 1.2 * frame["m"]

    def calibrated(windows, levels=90):
        newest = cv.groupby("unique_id").tail(windows)
        return method(level=levels, pooling=pooling).calibrate_frame(newest, "m", history=df)

    with pytest.raises(cf.InsufficientCalibrationSamples, match="series 's00'") as error:
        calibrated(20).conformalize(future, **asked)
    windows = int(re.search(r"(\d+) windows", str(error.value))[1])
    enough = calibrated(windows, [90, level] if "own levels" in str(error.value) else 90)
    assert np.isfinite(enough.conformalize(future, **asked).iloc[:, -1]).all()
    if method is cf.SplitConformal:
        with pytest.raises(cf.InsufficientCalibrationSamples):
            calibrated(windows - 1).conformalize(future, **asked)


def test_the_open_tail_of_a_one_sided_bound_needs_its_scores_too():
    cv, future = errors_frame(range(1, 20))
    with pytest.raises(cf.InsufficientCalibrationSamples, match=r"quantile 0\.01 .* 99 windows"):
        cf.SplitConformal(side="upper").calibrate_frame(cv).conformalize(future, quantiles=[0.01])


def test_lower_levels_stay_finite_while_aci_catches_up():
    cv, future = errors_frame(range(1, 10))
    fitted = cf.AdaptiveConformalInference(gamma=0.05).calibrate_frame(cv)
    fitted.observe(fitted.conformalize(future).assign(y=100.0))
    result = fitted.conformalize(future.assign(ds=2), level=[50, 90], quantiles=[0.5])
    assert result.iloc[0, 3:].tolist() == [-np.inf, -6, 6, np.inf, 0]


@pytest.mark.parametrize("method", [method for method in ONLINE if method in TEXTBOOK])
def test_a_new_series_with_no_pool_gets_the_whole_line(method):
    cv, future = errors_frame(np.arange(30) % 7)
    fitted = method(pooling="series").calibrate_frame(cv)
    result = fitted.conformalize(future.assign(unique_id=5), level=[50, 90])
    assert result.iloc[0, 3:].tolist() == [-np.inf, -np.inf, np.inf, np.inf]


@pytest.mark.parametrize("method", ONLINE)
def test_asking_for_other_levels_does_not_change_what_is_learned(method, tmp_path):
    df = noisy_panel()
    cv, future = split_backtest(df, 3)
    for name, asked in (("plain", {}), ("other", {"level": 50, "quantiles": [0.3]})):
        fitted = method().calibrate_frame(cv, "m")
        fitted.conformalize(future, **asked)
        fitted.observe(df)
        fitted.save(tmp_path / name)
    assert (tmp_path / "plain").read_bytes() == (tmp_path / "other").read_bytes()


@pytest.mark.parametrize("wrap", [pd.DataFrame, pl.from_pandas])
def test_forecast_takes_levels(wrap):
    fitted = cf.SplitConformal().calibrate_cv(last_value(wrap(two_ramps())), 20)
    result = fitted.forecast(level=[80, 50], quantiles=[0.9])
    assert list(result.columns)[3:] == ["m-lo-80", "m-lo-50", "m-hi-50", "m-hi-80", "m-q-90"]
    assert_allclose(result["m-q-90"] - result["m"], [1, 2, 3, 100, 200, 300])
    assert list(fitted.forecast(level=[], quantiles=[0.5]).columns)[3:] == ["m-q-50"]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"level": 0.8}, "Did you mean level=80"),
        ({"level": [80, "90"]}, "level"),
        ({"quantiles": [10]}, "quantile"),
    ],
)
def test_a_refused_request_records_nothing(asked, message):
    cv, future = errors_frame(range(1, 20))
    fitted = cf.SplitConformal().calibrate_frame(cv)
    with pytest.raises(cf.InvalidInput, match=message):
        fitted.conformalize(future, **asked)
    with pytest.raises(cf.InsufficientCalibrationSamples):
        fitted.conformalize(future, level=99)
    assert fitted.pending == 0


def test_an_engine_with_thresholds_alone_serves_its_own_level():
    cv = naive_backtest(two_ramps(), bands=False)
    fitted, future = WorstCase().calibrate_frame(cv), cv.head(3).assign(unique_id="new")
    result = fitted.conformalize(future, quantiles=[0.05, 0.95])
    assert_array_equal(bounds_of(result), result[["m-q-5", "m-q-95"]])
    with pytest.raises(cf.UnsupportedOperation, match="only the levels"):
        fitted.conformalize(future, level=80)


@pytest.mark.parametrize(
    ("method", "level", "needs_own_level"),
    [
        (cf.NonexchangeableConformalPrediction(), 97, False),
        (cf.NonexchangeableConformalPrediction(), 99, True),
        (cf.AdaptiveConformalInference(), 99, False),
        (cf.AdaptiveConformalInference(window=30), 98, True),
        (cf.AdaptiveConformalInference(), 99.95, True),
    ],
    ids=str,
)
def test_an_online_method_says_when_windows_alone_will_not_do(method, level, needs_own_level):
    def ask(method, windows):
        cv, future = errors_frame(np.arange(windows) % 7)
        return method.calibrate_frame(cv).conformalize(future, level=level)

    with pytest.raises(cf.InsufficientCalibrationSamples) as error:
        ask(method, 20)
    assert (f"{level} among the method's own levels" in str(error.value)) == needs_own_level
    windows = int(re.search(r"(\d+) windows", str(error.value))[1])
    method = type(method)(level=[90, level]) if needs_own_level else method
    assert np.isfinite(ask(method, windows).iloc[0, -1])


def test_an_off_centre_band_gives_calibrated_quantiles():
    cv, future = errors_frame(np.random.default_rng(0).normal(size=20_000))
    band = {"m-lo-96": norm.ppf(0.02), "m-hi-84": norm.ppf(0.92)}
    method = cf.ConformalizedQuantileRegression(symmetric=False, alpha_lo=0.02, alpha_hi=0.92)
    probabilities = [0.02, 0.1, 0.25, 0.5, 0.75, 0.92]
    fitted = method.calibrate_frame(cv.assign(**band))
    result = fitted.conformalize(future.assign(**band), quantiles=probabilities)
    assert_allclose(result.iloc[0, -6:].tolist(), norm.ppf(probabilities), atol=0.04)
    assert_array_equal(bounds_of(result), result[["m-q-2", "m-q-92"]])


@every_method
def test_every_level_holds_the_value_of_a_series_that_never_moved(method):
    cv, future = split_backtest(noisy_panel(), 3)
    future = future.head(3).assign(unique_id="flat", m=9.0, **{"m-lo-90": 8.5, "m-hi-90": 9.5})
    history = long_frame({"flat": np.full(87, 7.0)})
    result = method().calibrate_frame(cv, "m").conformalize(future, history=history, level=20)
    low, high = bounds_of(result, 20).T
    assert ((low <= 7) & (high >= 7)).all()
