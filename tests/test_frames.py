import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from panels import bounds_of, last_window, long_frame, naive_backtest, noisy_panel, two_ramps

import conformalforecast as cf
from conformalforecast import SplitConformal
from conformalforecast.adapters import CallableAdapter

RAMP_RADII = [1, 2, 3, 100, 200, 300]


def last_value(df, **options):
    return CallableAdapter(
        lambda h: np.repeat(h[:, -1:], 3, axis=1), horizon=3, train_df=df, model_name="m", **options
    )


def radii(frame):
    return (np.diff(bounds_of(frame)) / 2).ravel().tolist()


def ramp_frames(df):
    """The history, a backtest and the next forecast of two ramps that are three dates longer."""
    past = df.groupby("unique_id").head(-3)
    return (
        past,
        naive_backtest(past, bands=False),
        last_window(naive_backtest(df, bands=False)).drop(columns="cutoff"),
    )


def retyped(frame, convert):
    return frame.assign(
        **{name: convert(frame[name]) for name in ("ds", "cutoff") if name in frame}
    )


@pytest.mark.parametrize(
    ("freq", "start", "tz"),
    [
        ("D", "2024-03-10", "Europe/Berlin"), ("D", "2024-10-01", "Europe/Berlin"),
        ("h", "2024-01-01", "Asia/Kolkata"), ("h", "2024-10-26", "Europe/Berlin"),
        ("W-MON", "2024-01-01", "America/New_York"), ("MS", "2020-01-01", "Australia/Sydney"),
        *[(freq, "2020-01-01", None) for freq in ("15min", "2D", "B", "W", "4W", "MS", "ME")],
        *[(freq, "2020-01-01", None) for freq in ("QS", "QE", "YS", "YE", "BMS", "SMS")],
    ],
)  # fmt: skip
@pytest.mark.parametrize("named", [True, False])
def test_frequencies_and_zones(freq, start, tz, named):
    df = two_ramps(43, freq=freq, start=start, tz=tz)
    past, cv, future = ramp_frames(df)
    if freq == "SMS" and not named:
        with pytest.raises(cf.InvalidInput, match="freq"):
            SplitConformal().calibrate_frame(cv, "m", history=past)
        return
    given = freq if named else None
    assert (
        radii(
            SplitConformal().calibrate_frame(cv, "m", history=past, freq=given).conformalize(future)
        )
        == RAMP_RADII
    )
    result = SplitConformal().calibrate_cv(last_value(past, freq=given), 20).forecast()
    assert radii(result) == RAMP_RADII
    pd.testing.assert_series_equal(result["ds"], future["ds"].reset_index(drop=True))


def test_business_days_with_holidays():
    freq = pd.offsets.CustomBusinessDay(holidays=["2024-02-07", "2024-02-27"])
    past, cv, future = ramp_frames(two_ramps(43, freq=freq))
    assert (
        radii(
            SplitConformal().calibrate_frame(cv, "m", history=past, freq=freq).conformalize(future)
        )
        == RAMP_RADII
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda times: times.dt.strftime("%Y-%m-%d"),
        lambda times: times.dt.strftime("%Y-%m-%dT%H:%M:%S+02:00").astype("category"),
        lambda times: times.dt.date,
        lambda times: times.dt.to_period("D"),
        lambda times: times.astype("datetime64[s]"),
        lambda times: times.dt.day_of_year * 5,
    ],
)
def test_types_of_dates(convert):
    past, cv, future = (retyped(frame, convert) for frame in ramp_frames(two_ramps()))
    result = SplitConformal().calibrate_frame(cv, "m", history=past).conformalize(future)
    assert radii(result) == RAMP_RADII
    assert result["ds"].dtype == future["ds"].dtype
    assert radii(SplitConformal().calibrate_cv(last_value(past), 20).forecast()) == RAMP_RADII


@pytest.mark.parametrize(
    "convert",
    [
        lambda ids: ids.map({"a": 10, "b": 2}),
        lambda ids: ids.astype(pd.CategoricalDtype(["b", "unused", "a"], ordered=True)),
        lambda ids: ids.astype("string[pyarrow]"),
    ],
)
@pytest.mark.parametrize("wrap", [pd.DataFrame, pl.from_pandas])
def test_joins_go_by_id_and_date(convert, wrap):
    frames = [
        frame.assign(unique_id=convert(frame["unique_id"])) for frame in ramp_frames(two_ramps())
    ]
    past, cv = (wrap(frame.sample(frac=1, random_state=0)) for frame in frames[:2])
    fitted = SplitConformal().calibrate_frame(cv, "m", history=past)
    result = fitted.conformalize(wrap(frames[2][::-1]))
    assert radii(result) == RAMP_RADII[::-1]
    assert result["unique_id"].dtype == cv["unique_id"].dtype
    assert radii(fitted.conformalize(wrap(frames[2].tail(3)))) == RAMP_RADII[3:]


@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ms", "Asia/Kolkata")])
def test_polars_keeps_its_time_type(dtype):
    df = pl.from_pandas(two_ramps()).with_columns(pl.col("ds").cast(dtype))
    result = SplitConformal().calibrate_cv(last_value(df, freq="1d"), 20).forecast()
    assert result.schema["ds"] == dtype
    assert result["ds"][0] - df["ds"][-1] == datetime.timedelta(days=1)


def test_other_column_names_and_empty_rows():
    names = {"unique_id": "store", "ds": "day", "y": "sales", "cutoff": "made"}
    past, cv, future = (
        frame.rename(columns=names).reindex([-1, *frame.index, -2])
        for frame in ramp_frames(two_ramps())
    )
    fitted = SplitConformal().calibrate_frame(
        cv, history=past, id_col="store", time_col="day", target_col="sales", cutoff_col="made"
    )
    assert radii(fitted.conformalize(future)) == RAMP_RADII


def test_interval_columns_follow_nixtla():
    _, cv, future = ramp_frames(two_ramps())
    result = SplitConformal(level=[95, 80.5]).calibrate_frame(cv).conformalize(future)
    assert list(result.columns) == [*future.columns, "m-lo-95", "m-lo-80.5", "m-hi-80.5", "m-hi-95"]
    assert result.index.equals(future.index)


@given(st.sets(st.integers(0, 203), max_size=20))
def test_missing_rows_and_actuals_keep_the_true_step(dropped):
    _, cv, future = ramp_frames(two_ramps())
    dropped = sorted(dropped)
    cv.loc[dropped[::2], "y"] = np.nan
    assert (
        radii(SplitConformal().calibrate_frame(cv.drop(dropped[1::2])).conformalize(future))
        == RAMP_RADII
    )


def test_a_forecast_frame_with_rows_missing():
    _, cv, future = ramp_frames(two_ramps())
    fitted = SplitConformal().calibrate_frame(cv)
    assert radii(fitted.conformalize(future.iloc[[1, 2, 3, 5]])) == [2, 3, 100, 300]
    with pytest.raises(cf.InvalidInput, match=r"ambiguous.*cutoff"):
        fitted.conformalize(future.iloc[[1]])


def test_steps_that_are_never_forecast_need_no_scores():
    _, cv, future = ramp_frames(two_ramps())
    fitted = SplitConformal().calibrate_frame(cv[cv["ds"] - cv["cutoff"] > pd.Timedelta(days=1)])
    assert radii(fitted.conformalize(future.iloc[[1, 2]])) == [2, 3]
    with pytest.raises(
        cf.InsufficientCalibrationSamples, match="'a' has too few calibration scores at step 1"
    ):
        fitted.conformalize(future)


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


def test_conformalizing_the_calibration_frame_warns():
    _, cv, _ = ramp_frames(two_ramps())
    with pytest.warns(cf.OverlapWarning, match="68 of 68"):
        SplitConformal().calibrate_frame(cv).conformalize(cv)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda f: retyped(f, lambda t: t.dt.strftime("%d/%m/%Y")),
            "'ds'.*not an ISO date.*to_datetime",
        ),
        (lambda f: f.assign(y=f["y"].astype(str)), "'y'.*to_numeric"),
        (
            lambda f: pd.concat([f, f[(f["unique_id"] == "b") & (f["ds"] >= "2024-01-09")]]),
            "duplicate.*'b' at 2024-01-09",
        ),
        (
            lambda f: f.assign(y=f["y"].mask(f["y"] >= 900, np.inf)),
            "infinite 'y' for series 'b' at 2024-01-10",
        ),
        (lambda f: f.drop(columns="y"), "no column 'y'"),
        (
            lambda f: f.assign(unique_id=f["unique_id"].mask(f.index == 3)),
            "'unique_id' is empty in row 3",
        ),
        (lambda f: f.assign(unique_id=f["unique_id"].replace("a", 1)), "mixes types"),
        (lambda f: f.iloc[:0], "no rows"),
        (lambda f: pl.from_pandas(f).lazy(), "collect"),
    ],
)
@pytest.mark.parametrize("where", ["cv_df", "history"])
def test_bad_frames_get_a_clear_error(damage, message, where):
    past, cv, _ = ramp_frames(two_ramps())
    frames = {"cv_df": cv, "history": past}
    with pytest.raises(cf.InvalidInput, match=message):
        SplitConformal().calibrate_frame(model="m", **(frames | {where: damage(frames[where])}))


def test_gaps_wrong_frequencies_and_mixed_zones():
    past, cv, future = ramp_frames(two_ramps())
    with pytest.raises(cf.InvalidInput, match="'a' at 2024-01-05: no row for 2024-01-06"):
        SplitConformal().calibrate_frame(cv, history=past.drop(index=5))
    for freq in ("h", "W", "MS", "nonsense", 1):
        with pytest.raises(cf.InvalidInput, match="freq"):
            SplitConformal().calibrate_frame(cv, freq=freq)
    fitted = SplitConformal().calibrate_frame(cv)
    with pytest.raises(cf.InvalidInput, match="time zone"):
        fitted.conformalize(retyped(future, lambda t: t.dt.tz_localize("UTC")))
    with pytest.raises(cf.InvalidInput, match="off the series' time grid"):
        fitted.conformalize(retyped(future, lambda t: t + pd.Timedelta(hours=5)))
    with pytest.raises(cf.InvalidInput, match="more than 3 steps"):
        fitted.conformalize(
            pd.concat([future, retyped(future, lambda t: t + pd.Timedelta(days=3))])
        )
    with pytest.raises(cf.InvalidInput, match=r"\['m', 'other'\]"):
        SplitConformal().calibrate_frame(cv.assign(other=1.0))


def test_absurd_sizes_are_refused_before_allocating():
    past, cv, _ = (
        retyped(frame, lambda t: t.dt.day_of_year.astype(int)) for frame in ramp_frames(two_ramps())
    )
    with pytest.raises(cf.InvalidInput, match="the limit is"):
        SplitConformal().calibrate_frame(cv, history=past.assign(ds=past["ds"].replace(37, 10**12)))
    with pytest.raises(cf.InvalidInput, match="steps ahead"):
        SplitConformal().calibrate_frame(cv.assign(ds=cv["ds"].replace(37, 10**12)))


@pytest.mark.parametrize("dtype", [object, "category", "string[pyarrow]"])
@pytest.mark.parametrize("wrap", [pd.DataFrame, pl.from_pandas])
def test_long_sorted_frames_equal_shuffled_ones(dtype, wrap):
    cv = naive_backtest(noisy_panel(series=90), bands=False).astype({"unique_id": dtype})
    future = wrap(
        last_window(cv).assign(ds=lambda f: f["ds"] + pd.Timedelta(days=3)).drop(columns="cutoff")
    )
    in_order, shuffled = (
        SplitConformal().calibrate_frame(wrap(f)).conformalize(future)
        for f in (cv, cv.sample(frac=1, random_state=0))
    )
    assert_array_equal(bounds_of(in_order), bounds_of(shuffled))


def test_a_seasonal_swing_does_not_widen_a_pooled_band():
    noise = np.random.default_rng(0).normal(size=(2, 140))
    df = long_frame({"calm": noise[0], "seasonal": noise[1] + 100 * (np.arange(140) % 7)})
    forecaster = CallableAdapter(lambda h: h[:, -7:-4], horizon=3, train_df=df, model_name="m")
    calm, seasonal = np.reshape(
        radii(SplitConformal(pooling="global").calibrate_cv(forecaster, 60).forecast()), (2, 3)
    )
    assert_allclose(seasonal, calm, rtol=0.4)
