"""On every calendar, a last-value forecast misses the ramps by h and 100 h at step h."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from pandas.tseries import offsets
from panels import (
    METHODS,
    RAMP_RADII,
    bounds_of,
    last_value,
    naive_backtest,
    noisy_panel,
    radii,
    ramp_frames,
    split_backtest,
    two_ramps,
)

import conformalforecast as cf
from conformalforecast import SplitConformal
from conformalforecast.adapters import CallableAdapter
from conformalforecast.diagnostics import compare, evaluate_frame, replay
from conformalforecast.frames.closures import Closures

HOLIDAYS = pd.to_datetime(["2024-01-15", "2024-02-19", "2024-02-20", "2024-03-29", "2024-05-01"])
TRADING_DAYS = pd.bdate_range("2024-01-02", "2024-05-20").difference(HOLIDAYS)


def opening_hours(start, days, tz=None, closed=()):
    times = pd.date_range(start, periods=24 * days, freq="h", tz=tz)
    return times[(times.hour >= 10) & (times.hour <= 20) & ~times.day_of_week.isin(closed)]


def without_weekdays(*closed):
    days = pd.date_range("2024-01-01", periods=100)
    return days[~days.day_of_week.isin(closed)]


CALENDARS = {
    "trading days": TRADING_DAYS,
    "zoned trading days": TRADING_DAYS.tz_localize("America/New_York"),
    "opening hours": opening_hours("2024-01-01", 9),
    "never on Sundays": opening_hours("2024-01-01", 25, closed=[6]),
    "opening hours as the clocks change": opening_hours("2024-03-24", 9, "Europe/Berlin"),
    "opening hours in UTC": opening_hours("2024-03-24", 9, "Europe/Berlin").tz_convert("UTC"),
    "Sunday to Thursday": without_weekdays(4, 5),
    "three days a week": without_weekdays(1, 3, 5, 6),
    "every six local hours": pd.date_range("2024-03-20", periods=70, freq="6h").tz_localize("CET"),
}


def ramps_on(times):
    values = np.arange(len(times), dtype=float)
    parts = [
        pd.DataFrame({"unique_id": name, "ds": times, "y": size * values})
        for name, size in (("a", 1), ("b", 100))
    ]
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize("name", CALENDARS)
@pytest.mark.parametrize("horizon", [1, 2, 11])
@pytest.mark.parametrize("has_history", [False, True])
def test_the_daily_loop_follows_closures_and_learns_new_ones(name, horizon, has_history, tmp_path):
    df = ramps_on(CALENDARS[name])
    cv, holdout = split_backtest(df, 25 if len(df) > 120 else 15, horizon, bands=False)
    history = df[df["ds"] <= cv["ds"].max()] if has_history else None
    fitted = SplitConformal(level=80).calibrate_frame(cv, history=history)
    expected = [size * step for size in (1, 100) for step in range(1, horizon + 1)]
    assert fitted.horizon == horizon
    for cutoff, window in holdout.groupby("cutoff"):
        fitted.save(tmp_path / "state")
        fitted = cf.load(tmp_path / "state")
        fitted.observe(df[df["ds"] == cutoff])
        widths = np.diff(bounds_of(fitted.conformalize(window.drop(columns="y")), 80))
        assert_allclose(widths.ravel() / 2, expected)
    fitted.observe(df)
    assert (fitted.pending, fitted.coverage()["n"].item()) == (0, len(holdout))


@pytest.mark.parametrize("freq", [None, "B", "D"])
def test_a_history_that_runs_past_a_holiday(freq):
    df = ramps_on(TRADING_DAYS)
    cv, holdout = split_backtest(df, 45, bands=False)
    fitted = SplitConformal(pooling="global").calibrate_frame(cv, history=df, freq=freq)
    expected = np.abs(holdout["y"] - holdout["m"])
    assert_allclose(radii(replay(fitted, holdout)), expected, rtol=0.1)
    assert_allclose(radii(fitted.conformalize(holdout)), expected, rtol=0.1)
    assert evaluate_frame(replay(fitted, holdout), history=df).to_frame("step")[
        "step"
    ].tolist() == [1, 2, 3]
    assert (
        compare([SplitConformal()], naive_backtest(df, bands=False), history=df)["coverage"].item()
        == 1
    )


@pytest.mark.parametrize(
    "name", ["trading days", "opening hours as the clocks change", "three days a week"]
)
def test_an_adapter_forecasts_the_next_open_dates(name):
    past, _, future = ramp_frames(ramps_on(CALENDARS[name][:-9]))

    def last_of_three(history):
        return np.repeat(
            history[:, -3:].mean(axis=1, keepdims=True) + np.diff(history[:, -2:]), 3, axis=1
        )

    forecaster = CallableAdapter(last_of_three, horizon=3, train_df=past, model_name="m")
    result = SplitConformal().calibrate_cv(forecaster, 20).forecast()
    assert radii(result) == RAMP_RADII
    assert result["ds"].tolist() == future["ds"].tolist()


def whole_days(times, period):
    """Each period's last time forecasts the next period."""
    df = ramps_on(times)
    ends = df.groupby(["unique_id", df["ds"].dt.to_period(period)])[["ds", "y"]].last()
    before = ends.groupby("unique_id").shift().set_axis(["cutoff", "m"], axis=1)
    return df.join(before, on=[df["unique_id"], df["ds"].dt.to_period(period)]).dropna()[
        [*df, "cutoff", "m"]
    ]


def test_a_week_that_starts_after_a_holiday_that_no_forecast_had_shown():
    weeks = whole_days(TRADING_DAYS, "W")
    fitted = SplitConformal(level=80).calibrate_frame(weeks[weeks["ds"] < "2024-03-24"])
    for cutoff in ("2024-03-22", "2024-03-28"):
        result = fitted.conformalize(weeks[weeks["cutoff"] == cutoff])
    assert (result["m-hi-80"] == result["y"]).all()


@pytest.mark.parametrize("freq", [None, "h"])
@pytest.mark.parametrize("has_history", [False, True])
def test_each_evening_forecasts_the_next_open_day(freq, has_history):
    times = opening_hours("2024-01-01", 45, closed=[5, 6])
    days = whole_days(times[times.day != 15], "D")
    cv, later = days[days["ds"] < "2024-02-02"], days[days["ds"] > "2024-02-02"]
    history = cv[["unique_id", "ds", "y"]] if has_history else None
    fitted = SplitConformal().calibrate_frame(cv, history=history, freq=freq)
    for _, day in later.groupby("cutoff"):
        assert radii(fitted.conformalize(day)) == (day["y"] - day["m"]).tolist()


def test_a_long_day_that_is_forecast_at_noon():
    cv, long_day = (
        days.assign(cutoff=days["cutoff"] - pd.Timedelta("690min"))
        for days in (local_days("2024-10-01", "2024-10-20"), local_days("2024-10-27", "2024-10-28"))
    )
    result = SplitConformal().calibrate_frame(cv, "m").conformalize(long_day)
    assert radii(result) == [*range(1, 49), 47, 48]


def test_a_special_opening_is_a_date_like_any_other():
    df = ramps_on(without_weekdays(6)[:-2].append(pd.date_range("2024-04-07", periods=4)))
    cv, holdout = split_backtest(df, 6, bands=False)
    fitted = SplitConformal().calibrate_frame(cv)
    assert radii(fitted.conformalize(holdout)) == np.abs(holdout["y"] - holdout["m"]).tolist()
    with pytest.raises(cf.InvalidInput, match="closed date for series 'a' at 2024-03-31"):
        fitted.conformalize(pd.DataFrame({"unique_id": ["a"], "ds": "2024-03-31", "m": 0.0}))


@pytest.mark.parametrize("horizon", [3, 7])
@pytest.mark.parametrize("dropped", ["one date", "every Sunday"])
def test_dates_that_were_dropped_from_a_backtest_are_not_closed(horizon, dropped):
    cv, future = split_backtest(two_ramps(80), horizon, horizon, bands=False)
    is_dropped = cv["ds"] == "2024-02-01" if dropped == "one date" else cv["ds"].dt.day_of_week == 6
    result = SplitConformal().calibrate_frame(cv[~is_dropped]).conformalize(future)
    assert radii(result) == np.abs(future["y"] - future["m"]).tolist()


def test_series_with_different_holidays_get_an_error_that_says_so():
    own = ramps_on(TRADING_DAYS.drop("2024-04-10")).assign(unique_id=lambda f: f["unique_id"] * 2)
    cv = naive_backtest(pd.concat([ramps_on(TRADING_DAYS), own], ignore_index=True), bands=False)
    with pytest.raises(cf.InvalidInput, match=r"'aa' at 2024-04-11.*each calendar apart"):
        SplitConformal().calibrate_frame(cv)


def test_a_last_date_that_is_mistyped_for_every_series_closes_nothing():
    _, cv, future = ramp_frames(two_ramps())
    mistyped = future.replace({"ds": {future["ds"].max(): pd.Timestamp("2024-09-02")}})
    with pytest.raises(cf.InvalidInput, match="'a' at 2024-09-02"):
        SplitConformal().calibrate_frame(cv).conformalize(mistyped)


def test_later_steps_are_not_taken_for_a_closure():
    cv, future = split_backtest(ramps_on(TRADING_DAYS), 7, 7, bands=False)
    short = cv[cv["y"] - cv["m"] <= np.where(cv["unique_id"] == "a", 3, 300)]
    with pytest.raises(cf.InvalidInput, match="more than 3 steps"):
        SplitConformal().calibrate_frame(short).conformalize(future.groupby("unique_id").tail(3))


@pytest.mark.parametrize(
    ("freq", "tz", "delays"),
    [
        ("h", None, ["19min"]), ("h", None, ["30min"]), ("D", None, ["9h", "12h", "23h"]),
        ("D", "Europe/Berlin", ["9h", "22h"]), ("B", None, ["18h"]), ("W-MON", None, ["3D", "6D"]),
        ("MS", None, ["1D", "2D", "3D", "4D", "5D"]), ("ME", None, ["1D", "5D", "27D"]),
        ("QS", "Asia/Tokyo", ["80D"]), ("SMS", None, ["2D"]),
    ],
)  # fmt: skip
@pytest.mark.parametrize("horizon", [1, 3])
def test_a_cutoff_belongs_to_the_last_date_at_or_before_it(freq, tz, delays, horizon):
    df = two_ramps(50, freq=freq, start="2024-03-01", tz=tz)

    def late(frame):
        number = frame.groupby("cutoff").ngroup() % len(delays)
        return frame.assign(cutoff=frame["cutoff"] + pd.to_timedelta(delays)[number])

    cv, holdout = split_backtest(df, 6, horizon, bands=False)
    fitted = SplitConformal().calibrate_frame(late(cv))
    assert fitted.horizon == horizon
    assert fitted._only.schema.grid == SplitConformal().calibrate_frame(cv)._only.schema.grid
    assert radii(fitted.conformalize(late(holdout))) == (holdout["y"] - holdout["m"]).tolist()


@pytest.mark.filterwarnings("ignore::conformalforecast.SeasonWarning")
def test_weekly_one_step_forecasts_of_daily_data_keep_the_daily_grid():
    cv = naive_backtest(two_ramps(100), 1, bands=False)
    fitted = SplitConformal().calibrate_frame(cv[cv["cutoff"].dt.day_of_week == 0][:-1])
    assert radii(fitted.conformalize(cv.tail(1).assign(ds="2024-04-12", cutoff="2024-04-11"))) == [
        100
    ]


@pytest.mark.parametrize(
    "freq",
    [
        pd.DateOffset(months=1), pd.DateOffset(years=1), pd.DateOffset(days=2), pd.DateOffset(hours=3),
        pd.DateOffset(months=1, days=1), pd.Timedelta("90min"), offsets.BusinessHour(),
        offsets.CustomBusinessHour(weekmask="Mon Tue Sat", holidays=["2024-01-09"], start="10:00"),
        offsets.CustomBusinessHour(2, start=["08:00", "14:00"], end=["12:00", "18:00"]),
        offsets.CustomBusinessMonthEnd(holidays=["2024-05-31"]), offsets.WeekOfMonth(week=2, weekday=4),
        offsets.SemiMonthEnd(day_of_month=10), offsets.FY5253Quarter(weekday=5), offsets.Easter(),
        offsets.BQuarterEnd(), offsets.BusinessDay(2),
    ],
    ids=str,
)  # fmt: skip
def test_any_offset_works_and_is_saved(freq, tmp_path):
    past, cv, future = ramp_frames(two_ramps(43, freq=freq))
    SplitConformal().calibrate_frame(cv, history=past, freq=freq).save(tmp_path / "state")
    assert radii(cf.load(tmp_path / "state").conformalize(future)) == RAMP_RADII
    forecaster = last_value(past, freq=freq)
    for fitted in (
        SplitConformal().calibrate_cv(forecaster),
        cf.load(tmp_path / "state", forecaster),
    ):
        assert radii(fitted.forecast()) == RAMP_RADII
        assert fitted.forecast()["ds"].tolist() == future["ds"].tolist()


@pytest.mark.parametrize(
    ("freq", "same"), [("1d12h", "36h"), ("15m", "15min"), ("1q", "QS"), ("2w", "14D")]
)
def test_polars_frequencies(freq, same):
    past, _, future = ramp_frames(two_ramps(43, freq=same))
    result = SplitConformal().calibrate_cv(last_value(pl.from_pandas(past), freq=freq)).forecast()
    assert result["ds"].to_list() == future["ds"].tolist()


@pytest.mark.parametrize("method", METHODS)
def test_absent_rows_of_a_history_are_missing_values(method):
    df = noisy_panel(series=3)
    cv, future = split_backtest(df, 3)
    is_lost = df["ds"].isin(df["ds"][[20, 80]]) & (df["unique_id"] != "s01")
    absent, blank = (
        method(pooling="global").calibrate_frame(cv, "m", history=history).conformalize(future)
        for history in (df[~is_lost], df.assign(y=df["y"].mask(is_lost)))
    )
    assert_frame_equal(absent, blank)


def test_a_function_gets_nan_for_absent_rows():
    df = noisy_panel(series=3, length=40)
    is_lost = df.index.isin([3, 30, 31, 70])

    def result(train_df):
        forecaster = CallableAdapter(
            lambda y: np.nanmean(y[:, -5:], 1, keepdims=True), horizon=1, train_df=train_df
        )
        return forecaster.backtest(20).merge(
            df[~is_lost][["unique_id", "ds"]].rename(columns={"ds": "cutoff"})
        )

    assert_frame_equal(result(df[~is_lost]), result(df.assign(y=df["y"].mask(is_lost))))
    with pytest.raises(cf.InvalidInput, match="finer than the dates"):
        last_value(df, freq="h")


def local_days(start, end):
    """Each half-hour's error is its number in the local day, in forecasts made the night before."""
    times = pd.date_range(start, end, freq="30min", tz="Europe/London", inclusive="left")
    frame = pd.DataFrame(
        {"unique_id": "a", "ds": times, "m": 10.0, "m-lo-90": 9.0, "m-hi-90": 11.0}
    )
    by_day = frame.groupby(times.date)
    cutoffs = by_day["ds"].transform("min") - pd.Timedelta("30min")
    return frame.assign(cutoff=cutoffs, y=11.0 + by_day.cumcount())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("start", ["2023-10-20", "2024-09-20"])
@pytest.mark.parametrize("has_cutoffs", [True, False])
def test_the_extra_steps_of_a_long_day_borrow_from_their_neighbours(start, has_cutoffs):
    cv, long_day = local_days(start, "2024-10-20"), local_days("2024-10-27", "2024-10-28")
    short_day = local_days("2025-03-30", "2025-03-31")
    fitted = SplitConformal().calibrate_frame(cv, "m")
    assert (fitted.horizon, len(long_day), len(short_day)) == (48, 50, 46)
    for day, expected in ((long_day, [*range(1, 49), 47, 48]), (short_day, [*range(1, 47)])):
        assert (
            radii(fitted.conformalize(day if has_cutoffs else day.drop(columns="cutoff")))
            == expected
        )
    totals = SplitConformal(cumulative=True).calibrate_frame(cv, "m").conformalize(long_day)
    assert totals["m-total"].tolist() == list(range(10, 510, 10))
    assert radii(totals)[-1] == 48 * 49 / 2


@pytest.mark.parametrize("method", METHODS)
def test_every_method_serves_replays_and_explains_a_long_day(method):
    fitted = method().calibrate_frame(local_days("2024-10-01", "2024-10-25"), "m")
    days = local_days("2024-10-26", "2024-10-29")
    assert np.isfinite(bounds_of(replay(fitted, days))).all()
    assert (fitted.explain(days)["width"] >= 0).all()
    assert np.isfinite(bounds_of(fitted.conformalize(days))).all()


def peak_memory_of(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("freq", ["D", "h"])
@pytest.mark.parametrize("method", [SplitConformal, cf.AutoConformal])
def test_mistyped_dates_are_named_in_little_memory(freq, method):
    df = noisy_panel(series=200, length=75).assign(
        ds=np.tile(pd.date_range("2024", periods=75, freq=freq), 200)
    )
    cv = naive_backtest(df, bands=False)
    fitted, seconds = (
        SplitConformal().calibrate_frame(cv),
        np.random.default_rng(0).integers(-2, 3, len(cv)),
    )

    def mistyped(frame, column, time):
        return frame.assign(**{column: frame[column].mask(frame.index == 500, pd.Timestamp(time))})

    def refused():
        for frames, message in (
            ({"cv_df": mistyped(cv, "ds", "2099-01-05")}, "'s02' at 2099-01-05"),
            ({"cv_df": mistyped(cv, "ds", "2025-01-05")}, "'s02' at 2025-01-05"),
            ({"cv_df": mistyped(cv, "cutoff", "1970-01-05")}, "'s02' at .*cutoff 1970-01-05"),
            ({"history": mistyped(df, "ds", "2099-01-05")}, "'s06' at 2099-01-05"),
            (
                {"cv_df": cv.assign(ds=cv["ds"] + pd.to_timedelta(seconds, "s"))},
                "off the .*'s00'.*Round",
            ),
        ):
            with pytest.raises(cf.InvalidInput, match=message):
                method().calibrate_frame(**{"cv_df": cv} | frames)
        with pytest.raises(cf.InvalidInput, match="'s00' at 1970-01-01"):
            fitted.observe(df.groupby("unique_id").head(1).assign(ds=pd.Timestamp(0)))

    assert peak_memory_of(refused) < 50e6


def test_windows_years_apart_take_no_more_memory_than_their_rows():
    times = pd.date_range("2000", periods=12, freq="YS").repeat(2)
    cv = pd.DataFrame(
        {
            "cutoff": times,
            "ds": times + pd.to_timedelta([1, 2] * 12, "min"),
            "y": [1.0, 2] * 12,
            "m": 0.0,
        }
    )
    cv = cv.merge(pd.DataFrame({"unique_id": range(100)}), how="cross")
    assert peak_memory_of(lambda: cf.AdaptiveConformalInference().calibrate_frame(cv)) < 100e6


def test_a_long_season_takes_no_more_memory_than_a_short_one():
    cv = naive_backtest(noisy_panel(series=60, length=20), windows=5, bands=False)
    short, long = (
        peak_memory_of(partial(cf.AutoConformal(season_length=season).calibrate_frame, cv))
        for season in (7, 10_000)
    )
    assert long < short + 40e6


@given(
    st.text("01", min_size=1, max_size=7).filter(lambda week: "1" in week),
    st.lists(st.tuples(st.integers(-30, 30), st.integers(1, 5)), max_size=4),
    st.lists(st.integers(-40, 40), max_size=3),
)
def test_closures_number_the_open_slots(week, runs, opened):
    closures, slots = Closures(week), np.arange(-400, 400)
    is_open = np.array([week[slot % len(week)] == "1" for slot in slots])
    for start, length in runs:
        is_open &= ~np.isin(slots, closures.slots(np.arange(start, start + length)))
        closures = closures.closing(np.array([start]), np.array([start + length]))
    closures = closures.opening(np.array(opened, dtype=int))
    is_open |= np.isin(slots, opened)
    assert closures.are_open(slots).tolist() == is_open.tolist()
    assert closures.slots(closures.dates(slots[is_open])).tolist() == slots[is_open].tolist()


@pytest.mark.parametrize("freq", ["W-SAT", "2W-MON"])
def test_weeks_with_a_row_missing_are_inferred(freq):
    df = two_ramps(freq=freq).drop(index=5)
    forecast = cf.SplitConformal().calibrate_cv(last_value(df), n_windows=20).forecast()
    assert radii(forecast) == RAMP_RADII
    assert forecast["ds"][:3].tolist() == list(
        pd.date_range(df["ds"].max(), periods=4, freq=freq)[1:]
    )
