import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from panels import (
    RAMP_RADII,
    bounds_of,
    last_window,
    naive_backtest,
    noisy_panel,
    radii,
    ramp_frames,
    retyped,
    two_ramps,
)

import conformalforecast as cf
from conformalforecast import SplitConformal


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


def test_a_csv_file_as_pandas_reads_it_and_ids_with_spaces(tmp_path):
    _, cv, future = ramp_frames(two_ramps().replace("b", "a "))
    cv.to_csv(tmp_path / "cv.csv", date_format=" %Y-%m-%d")
    fitted = SplitConformal().calibrate_frame(pd.read_csv(tmp_path / "cv.csv"), "m")
    assert radii(fitted.conformalize(future)) == RAMP_RADII
    with pytest.raises(cf.InvalidInput, match="spaces around it for series ' a'"):
        fitted.conformalize(future[:3].assign(unique_id=" a"))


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
        (lambda f: f.assign(y=f["y"].astype(str).mask(f.index == 9, "#N/A")), "such as '#N/A'"),
        (
            lambda f: f.assign(unique_id=f["unique_id"].mask(f.index == 3, "a ")),
            "only by the spaces",
        ),
        (lambda f: f.drop(columns="ds"), "no column 'ds'"),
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


def test_wrong_frequencies_and_mixed_zones():
    _past, cv, future = ramp_frames(two_ramps())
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


def test_absurd_sizes_are_refused_before_allocating():
    past, cv, _ = (
        retyped(frame, lambda t: t.dt.day_of_year.astype(int)) for frame in ramp_frames(two_ramps())
    )
    with pytest.raises(cf.InvalidInput, match="'a' at 1000000000000"):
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
