"""Inputs on which a learned band easily goes wrong, each with the right answer."""

import numpy as np
import pandas as pd
import pytest
from panels import bounds_of

import conformalforecast as cf
from conformalforecast import AutoConformal
from conformalforecast.adapters import CallableAdapter
from conformalforecast.diagnostics import replay


def history(values, until, freq="D", **columns):
    """(series, date) values as a long frame, up to a date."""
    series, date = np.indices(values[:, : until + 1].shape).reshape(2, -1)
    times = pd.date_range("2020-01-06", periods=values.shape[1], freq=freq)
    extra = {name: table[series, date] for name, table in columns.items()}
    return pd.DataFrame(
        {"unique_id": series, "ds": times[date], "y": values[series, date], **extra}
    )


def windows(values, origins, horizon, predict, freq="D", **columns):
    """A backtest. `predict` takes the (row,) series, origins and dates to forecasts."""
    grid = np.meshgrid(range(len(values)), origins, range(1, horizon + 1), indexing="ij")
    series, origin, step = (axis.ravel() for axis in grid)
    times, date = pd.date_range("2020-01-06", periods=values.shape[1], freq=freq), origin + step
    frame = {"unique_id": series, "cutoff": times[origin], "ds": times[date]}
    frame |= {"y": values[series, date], "m": predict(series, origin, date), "step": step}
    return pd.DataFrame(frame | {name: table[series, date] for name, table in columns.items()})


def last_value(values):
    return lambda series, origin, date: values[series, origin]


def last_day(values):
    return lambda series, origin, date: values[series, date - 24]


def calibrated(cv, past, covariates=(), **options):
    method = AutoConformal(covariates=list(covariates), **options)
    return method.calibrate_frame(cv[cv["ds"] <= past["ds"].max()], "m", history=past)


def issued(fitted, frame):
    return fitted.conformalize(frame.drop(columns="y")).assign(y=frame["y"])


def covered(frame, level=90):
    return frame["y"].between(frame[f"m-lo-{level}"], frame[f"m-hi-{level}"])


def width(frame):
    return frame["m-hi-90"] - frame["m-lo-90"]


def test_bounds_have_the_size_of_the_data_whatever_the_size_of_the_forecast():
    rng = np.random.default_rng(0)
    values = np.minimum(rng.poisson(rng.lognormal(-2, 1, (100, 1)), (100, 50)), 4).astype(float)
    tiny = 10 ** rng.uniform(-7, -1, values.shape)
    cv = windows(values, range(25, 47), 3, lambda series, origin, date: tiny[series, date], "MS")
    cv = cv.assign(**{"m-lo-80": 0.5 * cv["m"], "m-hi-80": 20 * cv["m"]})
    past = history(values, 38, "MS")
    result = replay(calibrated(cv, past, bounds=(0, None)), cv[cv["cutoff"] >= past["ds"].max()])
    assert result["m-hi-90"].max() <= 2 * values.max()
    assert covered(result).mean() >= 0.9


def test_a_band_of_the_model_that_blows_up_is_reined_in():
    values = 50 + np.random.default_rng(0).normal(size=(40, 90))
    cv = windows(values, range(50, 86), 4, lambda *cell: 50.0 + 0 * cell[0])
    half = np.where(cv["unique_id"] < 3, 1e11, 1.645)
    cv = cv.assign(**{"m-lo-90": 50 - half, "m-hi-90": 50 + half})
    past = history(values, 75)
    result = replay(calibrated(cv, past), cv[cv["cutoff"] >= past["ds"].max()])
    assert width(result).max() < 3 * 3.29
    assert width(result)[result["unique_id"] >= 3].mean() == pytest.approx(3.29, rel=0.1)


@pytest.mark.parametrize("bounds", [(0, None), None])
def test_rare_counts_get_whole_bounds_that_hold_zero(bounds):
    values = np.random.default_rng(0).poisson(0.05, (50, 130)).astype(float)
    cv = windows(values, range(80, 126), 3, lambda *cell: 0.05 + 0 * cell[0])
    past = history(values, 110)
    future = cv[cv["cutoff"] >= past["ds"].max()]
    result = replay(calibrated(cv, past, bounds=bounds), future)
    assert (result["m-lo-90"] == 0).all()
    assert result["m-hi-90"].isin([0, 1, 2]).all()
    assert result["m-hi-90"].mean() < 1
    assert covered(result).mean() >= 0.93
    fractions = replay(calibrated(cv, past, bounds=bounds, integer=False), future)
    assert (fractions["m-hi-90"] % 1 > 0).any()
    assert covered(fractions).mean() >= 0.89


def load_and_heat(series, days=110):
    """Hourly load that rises with the heat, which the forecaster does not see."""
    rng = np.random.default_rng(0)
    hours = np.arange(24 * days)
    daily = np.repeat(rng.normal(0, 5, (series, days)), 24, axis=1)
    heat = 20 + daily + 4 * np.sin(2 * np.pi * hours / 24)
    load = 100 + 15 * np.sin(2 * np.pi * hours / 24 - 1) + 4 * np.maximum(heat - 24, 0)
    return load + rng.normal(0, 3, load.shape), heat, daily > 6


@pytest.mark.parametrize("late", [2, 6 * 24])
def test_late_actuals_do_not_cost_the_covariates(late):
    values, heat, is_hot = load_and_heat(4)
    origins = np.arange(24 * 40 - 1, 24 * 109, 24)
    cv = windows(values, origins, 24, last_day(values), "h", heat=heat, hot=is_hot)
    actuals = history(values, values.shape[1], "h", heat=heat)
    fitted = calibrated(cv, history(values, origins[30] - late, "h", heat=heat), ["heat"])
    results = []
    for cutoff, frame in list(cv.groupby("cutoff"))[30:]:
        age = (cutoff - actuals["ds"]) / pd.Timedelta(hours=1)
        fitted.observe(actuals[age.between(late, late + 24)])
        results.append(issued(fitted, frame))
    result = pd.concat(results)
    assert covered(result).mean() > 0.87
    assert covered(result)[result["hot"]].mean() > 0.8
    assert width(result).mean() < (result["y"] - result["m"]).abs().quantile(0.9)
    assert (
        fitted.explain(frame.drop(columns="y"))["missing"].iloc[0] == f"the latest {late} actuals"
    )


def test_grouping_one_long_series_makes_a_small_change():
    values, heat, is_hot = load_and_heat(1, days=220)
    cv = windows(
        values, range(24 * 40 - 1, 24 * 219, 24), 24, last_day(values), "h", heat=heat, hot=is_hot
    )
    past = history(values, 24 * 120 - 1, "h", heat=heat)
    future = cv[cv["cutoff"] >= past["ds"].max()]
    plain, grouped = (replay(calibrated(cv, past, ["heat"], by=by), future) for by in (None, "hot"))
    assert covered(grouped)[grouped["hot"]].mean() > 0.84
    assert width(grouped).mean() == pytest.approx(width(plain).mean(), rel=0.1)


@pytest.mark.parametrize("option", [{"by": "level"}, {"covariates": ["level"]}], ids=str)
def test_a_column_for_the_levels_of_a_hierarchy_makes_a_small_change(option):
    items = 50 + np.random.default_rng(0).normal(size=(30, 100)).cumsum(axis=1)
    values = np.vstack([items.sum(axis=0), items])
    level = np.tile(np.array(["total"] + ["item"] * 30)[:, None], 100)
    cv, past = (
        windows(values, range(70, 96), 4, last_value(values), level=level),
        history(values, 95),
    )
    future = cv[cv["cutoff"] == past["ds"].max()]
    plain, labelled = (width(issued(calibrated(cv, past, **o), future)) for o in ({}, option))
    assert (labelled / plain).between(0.75, 1.33).all()


@pytest.mark.parametrize("length", [130, 156, 165])
def test_a_trend_is_covered_at_any_length(length):
    shares = []
    for seed in range(3):
        values = (
            100
            + np.arange(length + 12)
            + np.random.default_rng(seed).normal(size=(20, length + 12))
        )
        cv = windows(values, range(length - 36, length), 12, last_value(values), "W")
        past = history(values, length - 1, "W")
        shares.append(
            covered(issued(calibrated(cv, past), cv[cv["cutoff"] == past["ds"].max()])).mean()
        )
    # The layer that is kept has learned more than those that were held out, which errs on the safe side.
    assert 0.86 < np.mean(shares) < 0.97


@pytest.mark.parametrize("start", [0.0, 0.5])
def test_a_band_holds_the_only_error_ever_seen(start):
    values = start + np.arange(212.0) + np.array([[0], [1000]])
    cv, past = windows(values, [105, 106, 107, 159], 52, last_value(values)), history(values, 159)
    future = cv[cv["cutoff"] == past["ds"].max()]
    assert covered(issued(calibrated(cv, past, level=70), future), 70).all()


@pytest.mark.parametrize("method", [AutoConformal, cf.SequentialPredictiveConformalInference])
@pytest.mark.parametrize("signs", ["same", "alternating", "random"])
def test_errors_that_grow_tenfold_are_reached_soon_and_never_doubled(method, signs):
    random = np.random.default_rng(0).choice([-1.0, 1.0], 320)
    errors = {"same": np.ones(320), "alternating": (-1.0) ** np.arange(320), "random": random}[
        signs
    ]
    errors[20:] *= 10
    fitted, zero = (
        method().fit(np.zeros((1, 20, 1)), errors[:20].reshape(1, 20, 1)),
        np.zeros((1, 1, 1)),
    )
    bounds = []
    for error in errors[20:]:
        bounds.append(fitted.interval(zero).ravel())
        fitted.update(zero, zero + error)
    low, high = np.transpose(bounds)
    assert ((low <= errors[20:]) & (errors[20:] <= high))[20:].mean() >= 0.9
    assert np.abs(bounds)[:21].max() >= 10
    assert np.abs(bounds).max() <= 20


@pytest.mark.parametrize("count", [1, 20])
def test_one_absurd_actual_is_forgotten_within_two_weeks(count):
    values = 100 + np.random.default_rng(0).normal(size=(count, 170))
    cv, past = (
        windows(values, range(80, 163), 7, lambda *cell: 100.0 + 0 * cell[0]),
        history(values, 120),
    )
    fitted, future = calibrated(cv, past), cv[cv["cutoff"] >= past["ds"].max()]
    day = past["ds"].max() + pd.Timedelta(days=3)
    spoiled = future.assign(
        y=future["y"].mask((future["unique_id"] == 0) & (future["ds"] == day), 1e12)
    )
    growth = width(replay(fitted, spoiled)) / width(replay(fitted, future))
    assert growth[future["cutoff"] >= day + pd.Timedelta(days=14)].between(0.7, 1.4).all()


def solar():
    rng, hours = np.random.default_rng(0), np.arange(24 * 90)
    sun = np.maximum(np.sin(2 * np.pi * (hours % 24 - 6) / 24) - 1e-9, 0)
    values = (
        50
        * sun
        * np.repeat(rng.beta(4, 2, (6, 90)), 24, axis=1)
        * rng.lognormal(0, 0.1, (6, len(hours)))
    )
    noons, midnights = range(24 * 30 + 12, 24 * 59, 24), range(24 * 60, 24 * 88, 24)
    frames = (windows(values, origins, 24, last_day(values), "h") for origins in (noons, midnights))
    return *frames, history(values, 24 * 60, "h")


def test_origins_at_another_time_of_day_are_covered():
    cv, future, past = solar()
    result = replay(calibrated(cv, past), future)
    assert covered(result)[result["y"] > 0].mean() == pytest.approx(0.9, abs=0.05)
    assert covered(result)[result["y"] == 0].mean() > 0.9


@pytest.mark.parametrize("method", [cf.SplitConformal, cf.AdaptiveConformalInference])
def test_methods_that_cannot_know_the_time_of_day_warn(method, recwarn):
    cv, future, _ = solar()
    fitted = method().calibrate_frame(cv, "m")
    noon = cv[cv["cutoff"] == cv["cutoff"].max()]
    fitted.conformalize(
        noon.assign(**{c: noon[c] + pd.Timedelta(days=1) for c in ("ds", "cutoff")})
    )
    assert not recwarn
    with pytest.warns(cf.SeasonWarning, match="time of day.*multiples of 24"):
        fitted.conformalize(future[future["cutoff"] == future["cutoff"].min()])


def test_one_random_walk_is_covered_far_ahead():
    chances = []
    for seed in range(80):
        values = np.random.default_rng(seed).normal(size=(1, 200)).cumsum(axis=1)
        forecaster = CallableAdapter(
            lambda y: y[:, [-1] * 28], horizon=28, train_df=history(values, 199)
        )
        low, high = bounds_of(AutoConformal().calibrate_cv(forecaster).forecast(), model="model")[
            -1
        ]
        ends = values[0, -1] + np.random.default_rng(0).normal(0, 28**0.5, 5000)
        chances.append(np.mean((low <= ends) & (ends <= high)))
    assert np.mean(chances) >= 0.87
