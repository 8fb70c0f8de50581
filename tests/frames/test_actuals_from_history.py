"""A backtest that has no actuals takes those of the history."""

import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from panels import bounds_of, last_window, noisy_panel, split_backtest

import conformalforecast as cf
from conformalforecast.diagnostics import compare, evaluate_frame

DF = noisy_panel(6, 50)
CV, HOLDOUT = split_backtest(DF, 6)
FUTURE = last_window(HOLDOUT)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("method", [cf.SplitConformal(), cf.AutoConformal()])
def test_calibration(method, convert):
    shuffled = CV.drop(columns="y").sample(frac=1, random_state=0)
    found, expected = (
        method.calibrate_frame(convert(cv), history=convert(DF)).conformalize(convert(FUTURE))
        for cv in (shuffled, CV)
    )
    assert_array_equal(bounds_of(found), bounds_of(expected))


def test_reports():
    bare, methods = CV.drop(columns="y"), [cf.SplitConformal(), cf.ConformalPID()]
    assert_frame_equal(*(evaluate_frame(cv, history=DF).overall for cv in (bare, CV)))
    assert_frame_equal(*(compare(methods, cv, history=DF) for cv in (bare, CV)))


def test_a_series_is_the_forecast():
    cv, future, df = (frame[frame["unique_id"] == "s00"] for frame in (CV, FUTURE, DF))
    method = cf.SplitConformal()
    fitted = method.calibrate_frame(
        cv.set_index(["cutoff", "ds"])["m"], history=df.set_index("ds")["y"]
    )
    found = fitted.conformalize(future.set_index("ds")["m"])
    expected = method.calibrate_frame(cv, history=df).conformalize(future)
    assert_array_equal(bounds_of(found, 90, "model"), bounds_of(expected))


def test_forecasts_are_never_scored_against_themselves():
    cv = CV[["unique_id", "ds", "cutoff", "m"]].rename(columns={"m": "y"})
    for model in (None, "y", ["y"]):
        with pytest.raises(cf.InvalidInput, match=r"[Rr]ename"):
            cf.SplitConformal().calibrate_frame(cv, model, history=DF)


def test_without_any_actuals_the_message_says_so():
    bare = CV.drop(columns="y")
    with pytest.raises(cf.InvalidInput, match=r"cv_df has no column 'y'. Its"):
        cf.SplitConformal().calibrate_frame(bare)
    with pytest.raises(cf.InvalidInput, match="history has no column 'y'"):
        cf.SplitConformal().calibrate_frame(bare, history=DF.drop(columns="y"))
    with pytest.raises(cf.InvalidInput, match=r"history has none of its actuals.*'s00'"):
        cf.SplitConformal().calibrate_frame(bare, history=DF[DF["ds"] < CV["ds"].min()])
