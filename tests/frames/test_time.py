import datetime

import pandas as pd
import polars as pl
import pytest
from panels import (
    RAMP_RADII,
    last_value,
    naive_backtest,
    radii,
    ramp_frames,
    retyped,
    two_ramps,
)

import conformalforecast as cf
from conformalforecast import SplitConformal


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


@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ms", "Asia/Kolkata")])
def test_polars_keeps_its_time_type(dtype):
    df = pl.from_pandas(two_ramps()).with_columns(pl.col("ds").cast(dtype))
    result = SplitConformal().calibrate_cv(last_value(df, freq="1d"), 20).forecast()
    assert result.schema["ds"] == dtype
    assert result["ds"][0] - df["ds"][-1] == datetime.timedelta(days=1)


def test_the_season_comes_from_the_frequency():
    for freq, season in (
        ("h", 24),
        ("30min", 48),
        ("D", 7),
        ("B", 5),
        ("W", 52),
        ("MS", 12),
        ("QS", 4),
        ("YS", 1),
    ):
        fitted = cf.SplitConformal().calibrate_frame(naive_backtest(two_ramps(freq=freq)), "m")
        assert fitted._only.schema.grid.season_length() == season
