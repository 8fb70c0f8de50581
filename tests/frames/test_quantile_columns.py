"""Other libraries' quantile columns give what Nixtla's names give."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from panels import bounds_of, last_window, noisy_panel, split_backtest

import conformalforecast as cf
from conformalforecast.diagnostics import compare, evaluate_frame, plot_fan, replay

KEPT = ["unique_id", "ds", "cutoff", "y", "m", "m-lo-80", "m-hi-80"]
CV, HOLDOUT = (frame[KEPT] for frame in split_backtest(noisy_panel(6, 50), 6))
FUTURE = last_window(HOLDOUT)
CQR = cf.ConformalizedQuantileRegression(level=80)
STYLES = {
    "percent": ("m-q-10", "m-q-90", {}),
    "text": ("0.1", "0.9", {}),
    "numbers": (0.1, 0.9, {}),
    "named": ("lower", "upper", {"quantile_cols": {0.9: "upper", 0.1: "lower"}}),
}


@pytest.fixture(params=STYLES)
def style(request):
    low, high, options = STYLES[request.param]
    return lambda frame: frame.rename(columns={"m-lo-80": low, "m-hi-80": high}), options


@pytest.mark.parametrize("method", [CQR, cf.AutoConformal(level=80), cf.SplitConformal(level=80)])
def test_calibration(method, style, tmp_path):
    rename, options = style
    method.calibrate_frame(rename(CV), **options).save(tmp_path / "state.cf")
    fitted, usual = cf.load(tmp_path / "state.cf"), method.calibrate_frame(CV)
    replayed = replay(fitted, rename(HOLDOUT))
    assert_array_equal(bounds_of(replayed, 80), bounds_of(replay(usual, HOLDOUT), 80))
    assert_frame_equal(
        evaluate_frame(replayed).overall, evaluate_frame(replay(usual, HOLDOUT)).overall
    )

    result = fitted.conformalize(rename(FUTURE), quantiles=[0.1, 0.9])
    assert_array_equal(bounds_of(result, 80), bounds_of(usual.conformalize(FUTURE), 80))
    assert_array_equal(result[["m-q-10", "m-q-90"]], bounds_of(result, 80))
    own = ["m-raw-q-10" if "m-q-10" in rename(FUTURE) else rename(FUTURE).columns[-2]]
    assert_array_equal(result[own], FUTURE[["m-lo-80"]])
    assert_frame_equal(fitted.conformalize(result, quantiles=[0.1, 0.9]), result)


def test_reports(style):
    rename, options = style
    assert_frame_equal(evaluate_frame(rename(CV), **options).overall, evaluate_frame(CV).overall)
    assert_frame_equal(compare([CQR], rename(CV), **options), compare([CQR], CV))
    from matplotlib.figure import Figure

    ax = plot_fan(rename(FUTURE), ax=Figure().subplots(), **options)
    assert "80%" in ax.get_legend_handles_labels()[1]


def test_polars():
    cv, future = (
        pl.from_pandas(f).rename({"m-lo-80": "0.1", "m-hi-80": "0.9"}) for f in (CV, FUTURE)
    )
    expected = CQR.calibrate_frame(CV).conformalize(FUTURE)
    assert_array_equal(
        bounds_of(CQR.calibrate_frame(cv).conformalize(future), 80), bounds_of(expected, 80)
    )


@pytest.mark.parametrize(("model", "name"), [(None, "model"), ("net", "net")])
def test_with_quantiles_alone_the_median_is_the_forecast(model, name):
    cv, future = (
        f.rename(columns={"m-lo-80": "0.1", "m": "0.5", "m-hi-80": "0.9"}) for f in (CV, FUTURE)
    )
    method = cf.SplitConformal()
    result = method.calibrate_frame(cv, model).conformalize(future)
    assert_array_equal(
        bounds_of(result, 90, name), bounds_of(method.calibrate_frame(CV).conformalize(FUTURE))
    )


def test_our_own_quantiles_are_never_taken_for_the_models():
    fitted = cf.AutoConformal(level=90).calibrate_frame(CV)
    result = fitted.conformalize(FUTURE[["unique_id", "ds", "m"]], quantiles=[0.1, 0.5, 0.9])
    again = fitted.conformalize(result, quantiles=[0.1, 0.5, 0.9])
    assert_frame_equal(again, result)
    assert evaluate_frame(result.assign(y=1.0)).levels == [90]


def test_a_lone_quantile_makes_no_interval():
    frame = pd.DataFrame({"unique_id": "a", "ds": range(4), "y": 1.0, "m": 0.0, "0.9": np.ones(4)})
    with pytest.raises(cf.InvalidInput, match="in pairs"):
        evaluate_frame(frame).to_frame()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantile_cols": ["0.1", "0.9"]}, "must be a dict"),
        ({"quantile_cols": {10: "0.1"}}, "between 0 and 1"),
        ({"quantile_cols": {0.1: "low"}}, "no column 'low'"),
        ({"quantile_cols": {0.1: "0.1", 0.9: "0.9"}}, r"one model only.*\['m', 'trend'\]"),
        ({}, "one model only"),
        ({"model": "n"}, "got 'n'"),
    ],
)
def test_what_is_ambiguous_or_malformed_is_refused(options, message):
    cv = CV.rename(columns={"m-lo-80": "0.1", "m-hi-80": "0.9"}).assign(trend=1.0)
    with pytest.raises(cf.InvalidInput, match=message):
        CQR.calibrate_frame(cv, **options)
