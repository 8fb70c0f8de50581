"""Checks that run over every exported method."""

import dataclasses

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from panels import (
    METHODS,
    ONLINE,
    TEXTBOOK,
    as_input,
    bounds_of,
    last_window,
    long_frame,
    noisy_panel,
    split_backtest,
    stream,
)

import conformalforecast as cf
from conformalforecast.adapters import CallableAdapter
from conformalforecast.diagnostics import evaluate, evaluate_frame, replay

every_method = pytest.mark.parametrize("method", METHODS)
online_methods = pytest.mark.parametrize("method", ONLINE)
DF = noisy_panel()
CV, HOLDOUT = split_backtest(DF, 12)
FUTURE = HOLDOUT[HOLDOUT["cutoff"] == HOLDOUT["cutoff"].min()].drop(columns="y")
PAST = DF[DF["ds"] <= FUTURE["cutoff"].min()]


def calibrated(method, cv=CV, history=PAST, **options):
    return method(**options).calibrate_frame(cv, "m", history=history)


def naive_adapter(df, horizon=3):
    def predict(history):
        return np.repeat(history[:, -1:], horizon, axis=1)

    def quantiles(history, probabilities):
        return predict(history)[:, None] * (0.9 + 0.2 * np.array(probabilities))[:, None]

    return CallableAdapter(predict_fn=predict, quantile_fn=quantiles, horizon=horizon, train_df=df)


@every_method
@pytest.mark.parametrize("options", [{}, {"pooling": "global"}, {"symmetric": False}], ids=str)
def test_simulated_coverage_meets_the_level(method, options):
    rng = np.random.default_rng(0)
    point = rng.normal(size=(200, 99, 2))
    truths = point + rng.standard_t(5, size=point.shape) * np.geomspace(0.5, 2, 200)[:, None, None]
    method = method(**options)
    fitted = method.fit(as_input(method, point[:, :59]), truths[:, :59])
    low, high = np.moveaxis(fitted.interval(as_input(method, point[:, 59:])), -1, 0)
    covered = ((low <= truths[:, 59:]) & (truths[:, 59:] <= high)).mean(axis=(1, 2))
    error = 4 * covered.std() / np.sqrt(len(covered))
    # Adapting during calibration and ranks between whole numbers may add up to two scores' worth.
    assert 0.9 - error <= covered.mean() <= 0.9 + 2 / 60 + error


@every_method
@pytest.mark.parametrize("pooling", ["auto", "global"])
def test_a_future_actual_never_changes_an_earlier_interval(method, pooling):
    fitted = calibrated(method, pooling=pooling)
    day = HOLDOUT["ds"].unique()[5]
    changed = HOLDOUT.assign(y=HOLDOUT["y"].mask(HOLDOUT["ds"] >= day, 1e6))
    earlier = (HOLDOUT["cutoff"] < day).to_numpy()
    before, after = (bounds_of(replay(fitted, frame)) for frame in (HOLDOUT, changed))
    assert_array_equal(before[earlier], after[earlier])
    assert not method.IS_ONLINE or (before[~earlier] != after[~earlier]).any()


@every_method
def test_pandas_polars_and_shuffled_rows_agree(method):
    expected = calibrated(method).conformalize(FUTURE)
    shuffled = [frame.sample(frac=1, random_state=1) for frame in (CV, PAST, FUTURE)]
    assert_frame_equal(
        calibrated(method, *shuffled[:2]).conformalize(shuffled[2]).sort_index(), expected
    )
    cv, past, future = map(pl.from_pandas, (CV, PAST, FUTURE))
    result = calibrated(method, cv, past).conformalize(future)
    assert isinstance(result, pl.DataFrame)
    assert_array_equal(bounds_of(result), bounds_of(expected))


@pytest.mark.parametrize("method", TEXTBOOK)
@pytest.mark.parametrize("pooling", ["auto", "global"])
def test_arrays_agree_with_frames(method, pooling):
    method = method(pooling=pooling)
    inputs = ["m-lo-90", "m-hi-90"] if method.CONSUMES_QUANTILES else "m"

    def table(frame, columns):
        values = frame[columns].to_numpy()
        return values.reshape(12, -1, 3, *values.shape[1:])

    from_arrays = method.fit(table(CV, inputs), table(CV, "y")).interval(table(FUTURE, inputs))
    from_frames = method.calibrate_frame(CV, "m").conformalize(FUTURE)
    assert_allclose(from_arrays.reshape(-1, 2), bounds_of(from_frames))


@every_method
def test_an_adapter_gives_the_same_through_predict_and_forecast(method):
    fitted = method().calibrate_cv(naive_adapter(PAST), n_windows=30)
    result = fitted.predict(PAST["y"].to_numpy().reshape(12, -1))
    frame = fitted.forecast()
    assert list(frame.columns) == ["unique_id", "ds", "model", "model-lo-90", "model-hi-90"]
    assert_allclose(result.interval.reshape(-1, 2), bounds_of(frame, model="model"))
    assert_array_equal(result.point.ravel(), FUTURE["m"])


@every_method
def test_calibrate_then_evaluate_is_repeatable(method):
    values = DF["y"].to_numpy().reshape(12, -1)

    def windows(origins):
        return [values[:, :n] for n in origins], np.stack(
            [values[:, n : n + 3] for n in origins], axis=1
        )

    fitted = method().calibrate(naive_adapter(None), *windows(range(20, 60)))
    first, second = (evaluate(fitted, *windows(range(62, 87))) for _ in range(2))
    assert first.n_overlapping_windows == 0
    assert 0.84 < first.marginal_coverage < 0.96
    assert_frame_equal(first.to_frame("step"), second.to_frame("step"))


@every_method
@pytest.mark.parametrize("pooling", ["auto", "global"])
@pytest.mark.parametrize("factor", [1e-6, 3000.0])
def test_scaling_the_data_scales_the_bounds(method, pooling, factor):
    def scaled(frame):
        return frame.assign(**{name: frame[name] * factor for name in frame.select_dtypes(float)})

    expected = bounds_of(replay(calibrated(method, pooling=pooling), HOLDOUT)) * factor
    fitted = calibrated(method, scaled(CV), scaled(PAST), pooling=pooling)
    assert_allclose(bounds_of(replay(fitted, scaled(HOLDOUT))), expected, rtol=1e-6)


@every_method
@pytest.mark.parametrize("symmetric", [True, False])
def test_levels_nest_within_the_bounds(method, symmetric):
    fitted = calibrated(method, level=[90, 50, 80], symmetric=symmetric, bounds=(19, 2000))
    result = replay(fitted, HOLDOUT).iloc[:, -6:]
    assert list(result.columns) == [
        "m-lo-90",
        "m-lo-80",
        "m-lo-50",
        "m-hi-50",
        "m-hi-80",
        "m-hi-90",
    ]
    assert (np.diff(result.to_numpy(), axis=1) >= 0).all()
    assert (result.min().min(), result.max().max()) == (19, 2000)


@every_method
def test_inputs_stay_as_they_were(method):
    frames = [frame.copy() for frame in (CV, PAST, FUTURE)]
    result = calibrated(method, *frames[:2]).conformalize(frames[2])
    result.iloc[0, result.columns.get_loc("m")] = -1.0
    for frame, original in zip(frames, (CV, PAST, FUTURE), strict=True):
        assert_frame_equal(frame, original)


@every_method
def test_editing_the_inputs_afterwards_changes_nothing(method):
    cv, past = CV.copy(), PAST.copy()
    fitted = calibrated(method, cv, past)
    for frame in (cv, past):
        frame.loc[:, "y"] = 0.0
    assert_frame_equal(fitted.conformalize(FUTURE), calibrated(method).conformalize(FUTURE))


@every_method
@pytest.mark.parametrize("pooling", ["auto", "global"])
def test_constant_zero_short_and_new_series_are_served(method, pooling):
    odd = long_frame({"flat": np.full(90, 7.0), "zero": np.zeros(90)})
    df = pd.concat(
        [DF, odd, DF[DF["unique_id"] == "s03"].tail(17).assign(unique_id="short")],
        ignore_index=True,
    )
    cv, holdout = split_backtest(df, 12)
    future = holdout[holdout["cutoff"] == holdout["cutoff"].min()].drop(columns="y")
    future = pd.concat([future, FUTURE.head(3).assign(unique_id="new")])
    fitted = calibrated(method, cv, df[df["ds"] <= future["cutoff"].min()], pooling=pooling)
    result = fitted.conformalize(future).set_index("unique_id")
    assert np.isfinite(bounds_of(result)).all()
    for name, constant in (("flat", 7), ("zero", 0)):
        assert (np.sign(bounds_of(result.loc[name]) - constant) * [-1, 1] >= 0).all()
    assert (np.diff(bounds_of(result.loc[["new", "short"]])) > 0).all()
    assert fitted.borrowed_ids == ["short", "new"]


@every_method
@pytest.mark.parametrize(
    "options", [{}, {"cumulative": True, "side": "upper"}, {"joint": True}, {"by": "size"}], ids=str
)
def test_the_daily_loop_equals_a_replay_and_survives_saving(method, options, tmp_path):
    cv, holdout = (frame.assign(size=frame["unique_id"] < "s06") for frame in (CV, HOLDOUT))
    if "side" in options:
        options = {**options, "level": 95}
    fitted = calibrated(method, cv, **options)
    level = options.get("level", 90)
    expected = replay(fitted, holdout)
    is_early = holdout["cutoff"] < holdout["cutoff"].unique()[5]
    early = stream(fitted, holdout[is_early], DF)
    fitted.save(tmp_path / "state")
    loaded = cf.load(tmp_path / "state")
    assert loaded.method == fitted.method
    late, uninterrupted = (
        stream(calibrator, holdout[~is_early], DF) for calibrator in (loaded, fitted)
    )
    assert_frame_equal(late, uninterrupted, check_exact=True)
    assert_allclose(
        bounds_of(pd.concat([early, late]).sort_index(), level),
        bounds_of(expected, level),
        rtol=1e-6,
    )

    loaded.observe(DF)
    report = evaluate_frame(expected, fitted=fitted)
    covered = report.path_coverage if "joint" in options else report.marginal_coverage
    assert loaded.coverage()["coverage"].item() == pytest.approx(covered)
    assert loaded.pending == 0


@online_methods
def test_a_batch_of_actuals_equals_its_dates_one_at_a_time(method):
    batch, daily = calibrated(method), calibrated(method)
    for fitted in (batch, daily):
        fitted.conformalize(HOLDOUT.drop(columns="y"))
    arrived = DF[DF["ds"] > FUTURE["cutoff"].min()]
    batch.observe(arrived.sample(frac=1, random_state=0))
    for _, actuals in arrived.groupby("ds"):
        daily.observe(actuals)
    later = (
        last_window(HOLDOUT)
        .assign(ds=lambda f: f["ds"] + pd.Timedelta(days=3))
        .drop(columns="cutoff")
    )
    assert_frame_equal(batch.conformalize(later), daily.conformalize(later))


@online_methods
def test_nan_repeated_and_refused_actuals_change_nothing(method, tmp_path):
    fitted = calibrated(method)
    fitted.conformalize(FUTURE)
    first_day = DF[DF["ds"] == FUTURE["ds"].min()]
    next_day = DF[DF["ds"] == FUTURE["ds"].unique()[1]]
    fitted.observe(first_day)
    fitted.save(tmp_path / "before")
    fitted.observe(next_day.assign(y=np.nan))
    fitted.observe(pd.concat([first_day, first_day]))
    fitted.observe(first_day.iloc[:0])
    with pytest.raises(cf.InvalidInput, match="infinite 'y' for series 'new'"):
        fitted.observe(pd.concat([next_day, next_day.tail(1).assign(unique_id="new", y=np.inf)]))
    point = as_input(fitted.method, np.ones((12, 2, 3)))
    fitted.update(point, np.full((12, 2, 3), np.nan))
    with pytest.raises(cf.InvalidInput, match="infinite"):
        fitted.update(point, np.append(np.ones(71), np.inf).reshape(12, 2, 3))
    fitted.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


@every_method
def test_update_adapts_or_raises(method):
    method, rng = method(), np.random.default_rng(0)
    point = as_input(method, np.zeros((8, 60, 2)))
    fitted = method.fit(point, rng.normal(size=(8, 60, 2)))
    before = np.diff(fitted.interval(point[:, :1]))
    if not method.IS_ONLINE:
        with pytest.raises(cf.UnsupportedOperation, match="online"):
            fitted.update(point, np.zeros((8, 60, 2)))
        return
    fitted.update(point, 4 * rng.normal(size=(8, 60, 2)))
    assert np.median(np.diff(fitted.interval(point[:, :1])) / before) > 2


@every_method
def test_quantile_columns_never_cross(method):
    result = calibrated(method).conformalize(FUTURE, quantiles=[0.9, 0.1, 0.5, 0.3])
    assert list(result.columns[-4:]) == ["m-q-10", "m-q-30", "m-q-50", "m-q-90"]
    assert (np.diff(result.iloc[:, -4:], axis=1) >= 0).all()
    assert (result["m-q-90"] > result["m-q-10"]).all()


@every_method
def test_float32_stays_float32(method):
    method, rng = method(), np.random.default_rng(0)
    point = as_input(method, np.zeros((2, 30, 2))).astype(np.float32)
    fitted = method.fit(point, rng.normal(size=(2, 30, 2)).astype(np.float32))
    assert fitted.interval(point).dtype == np.float32


@every_method
def test_a_method_is_immutable_keyword_only_configuration(method):
    with pytest.raises(dataclasses.FrozenInstanceError):
        method().alpha = 0.2
    with pytest.raises(TypeError):
        method(0.1)
    assert repr(method(level=80)) == f"{method.__name__}(level=80)"
    assert (cf.SupportsQuantiles in method.REQUIRED_CAPABILITIES) == method.CONSUMES_QUANTILES
