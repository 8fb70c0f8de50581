import copy

import adapter_cases as cases
import numpy as np
import pandas as pd
import polars as pl
import pytest
from adapter_cases import H, assert_same, lightgbm
from mlforecast import MLForecast
from mlforecast import lag_transforms as lags
from mlforecast import target_transforms as targets
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.preprocessing import StandardScaler

from conformalforecast import (
    AbsoluteResidual,
    ConformalizedQuantileRegression,
    InsufficientCalibrationSamples,
    InvalidInput,
    SplitConformal,
    SupportsQuantiles,
    UnsupportedCapability,
)
from conformalforecast.adapters import MLForecastAdapter, global_model
from conformalforecast.core.cohorts import MAX_COHORTS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def running_peak(values):
    return np.fmax.accumulate(values)


# Arguments of MLForecast, then of its `fit`.
SETTINGS = {
    "plain": ({}, {}),
    "direct": ({}, {"max_horizon": H}),
    "direct, by step": ({}, {"max_horizon": H, "horizon_features": {2: ["price"]}}),
    "weights": ({}, {"weight_col": "weight"}),
    "numpy, no dropna": ({}, {"as_numpy": True, "dropna": False}),
    "dates": ({"date_features": ["dayofweek"]}, {}),
    "id as a feature": ({}, {"static_features": ["unique_id", "size"]}),
    "rolling and differences": (
        {
            "lag_transforms": {2: [lags.RollingStd(9), lags.SeasonalRollingMean(7, 2)]},
            "target_transforms": [targets.Differences([1, 7])],
        },
        {},
    ),
    "expanding": ({"lag_transforms": {1: [lags.ExpandingMean(), running_peak]}}, {}),
    "smoothing": ({"lag_transforms": {1: [lags.ExponentiallyWeightedMean(0.1)]}}, {}),
    "local scaler": ({"target_transforms": [targets.LocalStandardScaler()]}, {}),
    "Box-Cox scaler": (
        {"target_transforms": [targets.LocalBoxCox(), targets.Differences([1])]},
        {},
    ),
    "automatic differences": ({"target_transforms": [targets.AutoSeasonalDifferences(7, 1)]}, {}),
    "global scaler": (
        {"target_transforms": [targets.GlobalSklearnTransformer(StandardScaler())]},
        {},
    ),
    "global lags": ({"lag_transforms": {1: [lags.RollingMean(3, global_=True)]}}, {}),
    "group lags": ({"lag_transforms": {1: [lags.RollingMean(3, groupby=["size"])]}}, {}),
}


def fitted_on(df, setting):
    options, fit_options = copy.deepcopy(SETTINGS[setting])
    fit_options = {"static_features": ["size"], **fit_options}
    mlf = MLForecast({"m": lightgbm()}, freq="D", lags=[1, 7], **options)
    return mlf.fit(df, **fit_options), fit_options


def adapt(mlf, df, **options):
    return MLForecastAdapter(mlf=mlf, train_df=df, **{"horizon": H, **options})


def linear(df, **options):
    return MLForecast({"m": LinearRegression()}, freq="D", **{"lags": [1, 7], **options}).fit(df)


@pytest.fixture
def fits(monkeypatch):
    """The frames that mlforecast is asked to train on."""
    seen, fit = [], MLForecast.fit
    monkeypatch.setattr(MLForecast, "fit", lambda s, df, **k: seen.append(df) or fit(s, df, **k))
    return seen


@pytest.mark.parametrize("setting", SETTINGS)
def test_equals_the_librarys_backtest_and_forecast(setting):
    df = cases.panel((63, 53, 63), starts=(0, 10, 0))
    df["unique_id"] = pd.Categorical(df.unique_id, ["c", "a", "b"])
    df, future = cases.split(df.assign(weight=df.price**4) if setting == "weights" else df)
    mlf, options = fitted_on(df, setting)
    X_df = future[["unique_id", "ds", "price"]]
    adapter = adapt(mlf, df[df.columns[::-1]].assign(unused="text"))
    assert_same(adapter.forecast(X_df=X_df), mlf.predict(H, X_df=X_df), "m")
    if "scaler" in setting:
        theirs = by_updating(df, setting)
    else:
        theirs = copy.deepcopy(mlf).cross_validation(df, 4, H, step_size=2, refit=False, **options)
    assert_same(adapter.backtest(4, step_size=2), theirs, "m")


def by_updating(df, setting):
    """Four windows from one fit. Unlike `cross_validation`, `update` keeps the fitted scale."""
    cutoffs = df.ds.max() - pd.to_timedelta([H + 6, H + 4, H + 2, H], "D")
    mlf, windows = fitted_on(df[df.ds <= cutoffs[0]], setting)[0], []
    for cutoff in cutoffs:
        windows.append(mlf.predict(H, X_df=df.drop(columns="y")).assign(cutoff=cutoff))
        mlf.update(df[df.ds.between(cutoff, cutoff + pd.Timedelta(days=2), "right")])
    return pd.concat(windows)


def test_the_forecast_of_an_updated_model_is_its_own():
    df = cases.plain()
    early, late = cases.split(df, 20)
    mlf = linear(early, target_transforms=[targets.LocalMinMaxScaler()])
    mlf.update(late)
    assert_same(adapt(mlf, df).forecast(), mlf.predict(H), "m")


def test_a_series_that_begins_after_the_fit_is_scaled_by_its_own_past():
    df = cases.plain((60, 14), starts=(0, 46))
    backtest = adapt(linear(df, target_transforms=[targets.LocalStandardScaler()]), df).backtest(20)
    late = backtest[backtest.unique_id == "b"]
    assert len(late) and (abs(late.m - late.y) < 8).all()


@pytest.mark.parametrize("refit", [True, 2])
def test_refitting_equals_the_librarys(refit):
    df = cases.plain()
    theirs = linear(df).cross_validation(df, 5, H, step_size=1, refit=refit)
    assert_same(adapt(linear(df), df).backtest(5, refit=refit), theirs, "m")


def test_chunks_change_nothing(monkeypatch):
    df = cases.plain()
    whole = adapt(linear(df), df).backtest(5)
    monkeypatch.setattr(global_model, "_ROWS_PER_CALL", 25)
    assert_same(adapt(linear(df), df).backtest(5), whole, "m")


@pytest.mark.parametrize(
    ("setting", "lengths"),
    [("global scaler", (60, 58, 40)), ("local scaler", (60, 58, 40)), ("group lags", (40, 40, 40))],
)
def test_transforms_do_not_leak(setting, lengths):
    def backtest(df):
        return adapt(fitted_on(df, setting)[0], df).backtest(4)

    cases.assert_no_leak(backtest, cases.panel(lengths), cases.START + pd.Timedelta(days=34), "m")


@pytest.mark.parametrize("setting", ["plain", "group lags", "global scaler"])
def test_calibrate_refits_without_its_windows(setting):
    df = cases.panel()
    adapter, values = adapt(fitted_on(df, setting)[0], df), cases.matrix(df)
    windows = adapter._forecast_held_out([values[:, :end] for end in (55, 56, 57)], [])
    points = np.stack([window.point for window in windows], axis=1)
    np.testing.assert_allclose(points.ravel(), adapter.backtest(3)["m"])
    with pytest.raises(InsufficientCalibrationSamples, match="trained without the windows"):
        SplitConformal(level=50).calibrate(adapter, [values[:, :8]], values[:, None, 8:11])


def test_a_discontinued_series_costs_one_fit_and_no_training_data(fits):
    df = cases.plain((400, 399, 398, 60))
    mlf = linear(df)
    backtest = adapt(mlf, df).backtest(10)
    first = backtest.groupby("unique_id").cutoff.min()
    assert [seen.ds.max() for seen in fits[1:]] == [first["d"], first["c"]]


def test_many_end_dates_need_few_fits(fits):
    df = cases.plain(range(40, 240, 10))
    backtest = adapt(linear(df), df).backtest(5)
    assert len(fits) == 1 + MAX_COHORTS
    assert (backtest.groupby("unique_id").cutoff.nunique() == 5).all()


def test_weekly_series_on_different_weekdays_do_not_leak(fits):
    df = cases.plain((40, 40))
    weeks = 7 * (df.ds - cases.START)
    df = df.assign(ds=cases.START + weeks + pd.to_timedelta((df.unique_id == "b") * 2, "D"))
    mlf = MLForecast(LinearRegression(), freq="7D", lags=[1]).fit(df)
    backtest = adapt(mlf, df).backtest(3)
    assert fits[-1].ds.max() <= backtest.cutoff.min()


def test_series_too_short_for_the_lags_break_nothing():
    df = cases.plain((60, 14, 9), starts=(0, 46, 51))
    adapter = adapt(linear(df, target_transforms=[targets.Differences([2])]), df)
    assert adapter.backtest(20).groupby("unique_id").cutoff.nunique().to_dict() == {"a": 20, "b": 3}
    with pytest.raises(InvalidInput, match=r"'c' has 5 rows.*need 9"):
        adapter.forecast(df.iloc[:-4])
    with pytest.raises(InsufficientCalibrationSamples, match="No window is left"):
        adapt(linear(df), cases.plain((10,))).backtest(3)


def test_a_local_scaler_leaves_an_exact_model_exact():
    df = pd.DataFrame({"unique_id": "a", "ds": np.arange(100), "y": np.arange(100.0)})

    def counter(times):
        return times

    for features in ({"lags": [1]}, {"date_features": [counter]}):
        scalers = [targets.LocalStandardScaler()]
        mlf = MLForecast({"m": LinearRegression()}, freq=1, target_transforms=scalers, **features)
        forecast = SplitConformal().calibrate_cv(adapt(mlf.fit(df), df), 10).forecast()
        np.testing.assert_allclose(forecast["m-hi-90"] - forecast["m-lo-90"], 0, atol=1e-6)


@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_each_window_gets_its_own_covariates(backend):
    convert, freq = (pl.from_pandas, "1d") if backend == "polars" else (lambda df: df, "D")
    df = cases.panel().drop(columns="size")
    df, future = cases.split(df.assign(y=2 * df.price, noise=df.y))
    mlf = MLForecast({"m": LinearRegression()}, freq=freq).fit(convert(df), static_features=[])
    adapter = adapt(mlf, convert(df))
    fitted = SplitConformal().calibrate_cv(adapter, 10)
    X_df = future[["noise", "price", "ds", "unique_id"]].iloc[::-1]
    forecast = fitted.forecast(df=convert(df[df.columns[::-1]]), X_df=X_df)
    for column in ("m-lo-90", "m-hi-90"):
        np.testing.assert_allclose(forecast[column].to_numpy(), future.y, atol=1e-9)
    newest = cases.as_pandas(adapter.backtest(2, partial=True)).dropna()
    np.testing.assert_allclose(newest.m, newest.y)
    with pytest.raises(InvalidInput, match="Pass X_df"):
        fitted.forecast()
    with pytest.raises(InvalidInput, match="no row for series 'c'"):
        fitted.forecast(X_df=X_df.iloc[1:])


def test_covariates_are_those_known_in_advance():
    df = cases.panel().assign(weight=lambda df: df.price)
    adapter = adapt(fitted_on(df, "weights")[0], df.assign(visits=df.y))
    assert adapter.covariates == ["price", "size"]
    with pytest.raises(InvalidInput, match="no column 'price'"):
        adapt(fitted_on(df, "weights")[0], df.drop(columns="price"))


def test_an_unfitted_object_stays_unfitted():
    df, future = cases.split(cases.panel())
    mlf = MLForecast({"m": Ridge()}, freq="D", lags=[1])
    forecast = SplitConformal().calibrate_cv(adapt(mlf, df), 10).forecast(X_df=future)
    assert not hasattr(mlf, "models_") and not hasattr(mlf.ts, "id_col")
    theirs = mlf.fit(df, static_features=["size"]).predict(H, X_df=future.drop(columns="y"))
    assert_same(forecast, theirs, "m")


def test_a_model_that_is_shown_to_predate_the_windows_is_backtested_at_its_age(fits):
    df = cases.plain()
    mlf = linear(cases.split(df, 20)[0])
    backtest = adapt(mlf, df).backtest(10)
    values = cases.matrix(df)
    SplitConformal(level=50).calibrate(adapt(mlf, df), [values[:, :-H]], values[:, None, -H:])
    assert {seen.ds.max() for seen in fits} == {fits[0].ds.max()}
    theirs = mlf.predict(H, new_df=cases.split(df)[0])
    assert_same(backtest[backtest.cutoff == backtest.cutoff.max()], theirs, "m")


def test_a_replaced_history_is_not_taken_for_the_training_data():
    df = cases.plain()
    mlf = linear(df)
    mlf.predict(H, new_df=cases.split(df, 20)[0])
    assert_same(adapt(mlf, df).backtest(5), adapt(linear(df), df).backtest(5), "m")


def test_point_models_refuse_cqr_before_any_training(fits):
    df = cases.plain()
    adapter = adapt(linear(df), df)
    assert not adapter.supports(SupportsQuantiles)
    with pytest.raises(UnsupportedCapability, match=r"quantile_models.*SplitConformal"):
        ConformalizedQuantileRegression().calibrate_cv(adapter)
    assert len(fits) == 1


@pytest.mark.parametrize("max_horizon", [None, H])
def test_quantile_models_share_one_fit_between_methods(fits, max_horizon):
    df = cases.plain()
    models = {"m": lightgbm(), "lo": lightgbm(0.05), "hi": lightgbm(0.95)}
    mlf = MLForecast(models, freq="D", lags=[1, 7]).fit(df, max_horizon=max_horizon)
    adapter = adapt(mlf, df, quantile_models={0.05: "lo", 0.95: "hi"})
    SplitConformal().calibrate_cv(adapter, 10)
    ConformalizedQuantileRegression().calibrate_cv(adapter, 10).forecast()
    ours = adapter.backtest(10, quantiles=[0.05, 0.95], partial=True)
    assert len(fits) == 2
    theirs = mlf.cross_validation(df, 10, H, step_size=1, refit=False, max_horizon=max_horizon)
    assert_same(ours[ours.cutoff <= theirs.cutoff.max()], theirs, "m-hi-90", "hi")
    with pytest.raises(UnsupportedCapability, match=r"levels \[90"):
        ConformalizedQuantileRegression(level=80).calibrate_cv(adapter)


def test_the_point_of_quantile_models_is_the_median_or_the_midpoint():
    df, tails = cases.plain(), {0.1: "lo", 0.9: "hi"}
    models = {name: lightgbm(q) for q, name in tails.items()}
    mlf = MLForecast(models, freq="D", lags=[1]).fit(df)
    theirs = mlf.predict(H).eval("model = (lo + hi) / 2")
    assert_same(adapt(mlf, df, quantile_models=tails).forecast(), theirs, "model")
    mlf = MLForecast({**models, "mid": lightgbm(0.5)}, freq="D", lags=[1]).fit(df)
    assert_same(
        adapt(mlf, df, quantile_models={**tails, 0.5: "mid"}).forecast(), mlf.predict(H), "mid"
    )


def test_an_ensemble_averages_points_and_quantiles():
    df = cases.plain()
    models = {"a": Ridge(), "b": lightgbm(), "lo": lightgbm(0.1), "lo2": lightgbm(0.15)}
    mlf = MLForecast(models, freq="D", lags=[1, 7]).fit(df)
    adapter = adapt(mlf, df, model_name=["a", "b"], quantile_models={0.1: ["lo", "lo2"]})
    ours, theirs = adapter.forecast(quantiles=[0.1]), mlf.predict(H)
    np.testing.assert_allclose(ours["ensemble"], (theirs.a + theirs.b) / 2)
    np.testing.assert_allclose(ours["ensemble-lo-80"], (theirs.lo + theirs.lo2) / 2)
    np.testing.assert_allclose(ours["ensemble-spread"], abs(theirs.a - theirs.b) / 2)
    fitted = SplitConformal(score=AbsoluteResidual(scale="spread")).calibrate_cv(adapter, 10)
    assert np.isfinite(fitted.forecast()["ensemble-hi-90"]).all()


def test_sparse_horizons_leave_the_other_steps_empty():
    df = cases.plain()
    mlf = MLForecast({"m": Ridge()}, freq="D", lags=[1]).fit(df, horizons=[1, 3])
    adapter = MLForecastAdapter(mlf=mlf, train_df=df)
    assert_same(SplitConformal().calibrate_cv(adapter, 10).forecast().dropna(), mlf.predict(H), "m")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_name": "c"}, r"model_name.*\['a', 'b'\]"),
        ({"model_name": ["a", "a"]}, "twice"),
        ({"model_name": "a", "horizon": 4}, "max_horizon"),
        ({"quantile_models": {5: "a"}}, "between 0 and 1"),
        ({"quantile_models": {0.05: "lo"}}, "got 'lo'"),
        ({"quantile_models": ["a"]}, "must be a dict"),
    ],
)
def test_bad_options_are_refused(options, message):
    df = cases.plain()
    mlf = MLForecast({"a": Ridge(), "b": Ridge()}, freq="D", lags=[1]).fit(df, max_horizon=H)
    with pytest.raises(InvalidInput, match=message):
        adapt(mlf, df, **options)
