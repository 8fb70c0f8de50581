"""The manual's recipes, on the real libraries. `make recipes` installs those and runs this."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import conformalforecast as cf
from conformalforecast.diagnostics import compare, evaluate_frame

pytestmark = pytest.mark.recipes
PAGE = (Path(__file__).parents[1] / "docs" / "recipes.md").read_text("utf-8")
NEXT_YEAR = pd.date_range("1961-01", periods=12, freq="MS")
TEXTBOOK = cf.SplitConformal(level=80, pooling="series")


def blocks(text):
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


@cache
def run(library):
    names, section = {}, PAGE.lower().index(f"\n## {library}")
    setup = blocks(PAGE)[0]
    exec("".join([setup, *blocks(PAGE[section:].split("\n## ")[1])]), names)
    return names


def half_width(errors):
    """Split conformal's at level 80, worked out by hand."""
    return np.sort(np.abs(errors))[int(np.ceil(0.8 * (len(errors) + 1))) - 1]


@pytest.mark.parametrize(
    ("library", "model"),
    [("prophet", "yhat"), ("darts", "model"), ("skforecast", "pred"), ("sktime", "model")],
)
def test_a_recipe_bounds_next_year(library, model):
    names = run(library)
    result = names[f"{library}_result"]
    dates = pd.Index(result.get("ds", result.index)).astype("datetime64[ns]")
    assert list(dates) == list(NEXT_YEAR)
    assert names["fitted"].horizon == 12
    # Passengers grew by about a tenth a year.
    likely = 1.1 * names["y"].to_numpy()[-12:]
    lower, upper = result[f"{model}-lo-90"], result[f"{model}-hi-90"]
    assert ((lower < likely) & (likely < upper)).mean() >= 0.75
    assert (upper - lower < 0.4 * likely).all()


@pytest.mark.parametrize("library", ["darts", "sktime"])
def test_several_series(library):
    fitted = run(library)[f"{library}_panel"]
    future = pd.DataFrame({"ds": NEXT_YEAR, "model": 450.0})
    north, south = (
        fitted.conformalize(future.assign(unique_id=name, model=size * future["model"]))
        for name, size in (("north", 1), ("south", 2))
    )
    widths = [(result["model-hi-90"] - result["model-lo-90"]).mean() for result in (north, south)]
    assert widths[1] / widths[0] == pytest.approx(2, rel=0.2)


def test_prophets_own_band_is_scored_and_compared():
    names = run("prophet")
    cv_df, options = names["cv_df"], {"history": names["y"], "quantile_cols": names["band"]}
    inside = cv_df["y"].between(cv_df["yhat_lower"], cv_df["yhat_upper"])
    assert evaluate_frame(cv_df, **options).marginal_coverage == pytest.approx(inside.mean())
    table = compare([cf.AutoConformal(level=80)], cv_df, **options)
    assert set(table["method"]) == {"AutoConformal", "model's own"}


def test_darts_quantiles():
    from darts.models import LinearRegressionModel

    names = run("darts")
    y, series, options = names["y"], names["series"], {"predict_likelihood_parameters": True}
    model = LinearRegressionModel(
        12, output_chunk_length=3, likelihood="quantile", quantiles=[0.1, 0.5, 0.9]
    )
    windows = model.historical_forecasts(
        series, start=0.7, forecast_horizon=3, last_points_only=False, **options
    )
    cv_df = pd.concat(
        {w.start_time() - w.freq: w.to_dataframe() for w in windows}, names=["cutoff"]
    )
    named = {0.1: "y_q0.100", 0.5: "y_q0.500", 0.9: "y_q0.900"}
    method = cf.ConformalizedQuantileRegression(level=80, pooling="series")
    future = model.fit(series).predict(3, **options).to_dataframe()
    result = method.calibrate_frame(cv_df, history=y, quantile_cols=named).conformalize(future)

    first = pd.concat(w.to_dataframe().head(1) for w in windows)
    actual = y[first.index]
    scores = np.sort(np.maximum(first["y_q0.100"] - actual, actual - first["y_q0.900"]))
    margin = scores[int(np.ceil(0.8 * (len(scores) + 1))) - 1]
    assert_allclose(result["model-hi-80"].iloc[0], future["y_q0.900"].iloc[0] + margin)


def test_skforecast_with_several_series():
    from skforecast.model_selection import backtesting_forecaster_multiseries
    from skforecast.recursive import ForecasterRecursiveMultiSeries

    names = run("skforecast")
    y, folds = names["y"], names["folds"]
    wide = pd.DataFrame({"a": y, "b": 1000 - y})
    model = ForecasterRecursiveMultiSeries(names["Ridge"](), lags=12)
    _, cv_df = backtesting_forecaster_multiseries(model, wide, folds, "mean_absolute_error")
    cv_df["cutoff"] = y.index[folds.initial_train_size - 1 + cv_df["fold"] * folds.fold_stride]
    history = wide.melt(var_name="level", value_name="y", ignore_index=False)
    model.fit(wide)
    fitted = TEXTBOOK.calibrate_frame(cv_df, "pred", history=history, id_col="level")
    row = fitted.conformalize(model.predict(12)).query("level == 'b'").iloc[0]

    first = cv_df.query("level == 'b'").groupby("fold").head(1)["pred"]
    assert_allclose(row["pred-hi-80"] - row["pred"], half_width(wide["b"][first.index] - first))


def test_sktime_quantiles():
    names = run("sktime")
    model, periods, steps = names["model"], names["periods"], [1, 2]

    def quantiles(history):
        return model.fit(history).predict_quantiles(steps, alpha=[0.1, 0.5, 0.9])["y"]

    windows = {periods.index[end - 1]: quantiles(periods[:end]) for end in range(120, 142)}
    fitted = TEXTBOOK.calibrate_frame(pd.concat(windows, names=["cutoff"]), history=periods)
    row = fitted.conformalize(quantiles(periods)).iloc[0]

    first = pd.concat(window.head(1) for window in windows.values())[0.5]
    assert_allclose(row["model-hi-80"] - row[0.5], half_width(periods[first.index] - first))
