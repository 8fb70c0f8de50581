"""Every interval column in a result is calibrated."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from panels import METHODS, bounds_of, noisy_panel, split_backtest

import conformalforecast as cf
from conformalforecast.adapters import CallableAdapter
from conformalforecast.diagnostics import evaluate_frame, replay

DF = noisy_panel(series=4)
CV, HOLDOUT = split_backtest(DF, 3)
FUTURE = HOLDOUT.drop(columns="y")
BARE = FUTURE[["unique_id", "ds", "cutoff", "m"]]


@pytest.mark.parametrize("method", METHODS)
def test_the_models_own_columns_are_kept_as_raw(method):
    fitted = method().calibrate_frame(CV, "m")
    frame = HOLDOUT.rename(
        columns={"m-lo-80": "m-lo-80.0", "m-hi-50": "m_ql0.75", "m-lo-50": "m-q-25"}
    )
    raw = [
        "m-raw-q-25",
        "m-raw_ql0.75",
        "m-raw-lo-80.0",
        "m-raw-hi-80",
        "m-raw-lo-90",
        "m-raw-hi-90",
    ]
    for result in (replay(fitted, frame), fitted.conformalize(frame)):
        assert list(result.columns[5:]) == [*raw, "m-lo-90", "m-hi-90"]
        assert (result[raw].to_numpy() == frame.iloc[:, 5:].to_numpy()).all()
        assert evaluate_frame(result).levels == [90]
        assert evaluate_frame(result, "m-raw").levels == [80, 90]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("frame", [FUTURE, BARE], ids=["with a band", "without"])
def test_conformalizing_a_result_is_conformalizing_its_input(method, frame):
    if method.CONSUMES_QUANTILES and frame is BARE:
        frame = FUTURE.drop(columns=["m"])
    fitted, other = (method().calibrate_frame(CV, "m") for _ in range(2))
    result = fitted.conformalize(frame, quantiles=[0.5])
    for calibrator in (fitted, other):
        assert_frame_equal(calibrator.conformalize(result, quantiles=[0.5]), result)
    again, direct = (fitted.conformalize(given, level=70) for given in (result, frame))
    assert_frame_equal(again[direct.columns], direct)
    assert not again.filter(regex="^m-(lo-90|q-)").size


def test_a_result_can_be_calibrated_on_and_explained():
    method = cf.ConformalizedQuantileRegression()
    fitted = method.calibrate_frame(CV)
    again = method.calibrate_frame(replay(fitted, CV))
    result = fitted.conformalize(FUTURE)
    assert_frame_equal(again.conformalize(FUTURE), result)
    assert (fitted.explain(result)[["lower", "upper"]].to_numpy() == bounds_of(result)).all()


def test_the_output_of_forecast_stands_though_it_lacks_the_models_band():
    forecaster = CallableAdapter(
        lambda y: y[:, -1:],
        quantile_fn=lambda y, chances: y[:, -1:, None] * (0.99 + 0.02 * np.c_[chances]),
        horizon=1,
        train_df=DF,
    )
    for method in (cf.SplitConformal, cf.AutoConformal, cf.ConformalizedQuantileRegression):
        fitted = method().calibrate_cv(forecaster)
        result = fitted.forecast()
        assert_frame_equal(fitted.conformalize(result), result)
    with pytest.raises(cf.InvalidInput, match="not the model's own"):
        fitted.conformalize(result, level=80)
