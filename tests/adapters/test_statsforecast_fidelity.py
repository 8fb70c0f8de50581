"""Wherever statsforecast can forecast, the adapter gives the same numbers."""

import pickle
import threading

import adapter_cases as cases
import numpy as np
import pandas as pd
import polars as pl
import pytest
from adapter_cases import H, assert_same
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge, SGDRegressor
from statsforecast import StatsForecast, models
from statsforecast.utils import ConformalIntervals

from conformalforecast import (
    AutoConformal,
    ConformalizedQuantileRegression,
    InvalidInput,
    SplitConformal,
    SupportsQuantiles,
    UnsupportedCapability,
)
from conformalforecast.adapters import StatsForecastAdapter

pytestmark = pytest.mark.filterwarnings("ignore:Prediction intervals are set")


def library(*given, **options):
    return StatsForecast(list(given), freq="D", **options)


def adapt(sf, df, **options):
    return StatsForecastAdapter(sf, df, horizon=H, **options)


def arima(**options):
    return models.ARIMA((1, 0, 0), alias="m", **options)


def priced():
    df, future = cases.split(cases.panel((40, 40)).drop(columns="size"))
    return df, future.drop(columns="y")


def fitted_at_each_cutoff(model, df, backtest, **options):
    """What `fit` and `predict` give from each of a backtest's origins."""
    return pd.concat(
        library(model).fit(df[df.ds <= cutoff]).predict(H, **options).assign(cutoff=cutoff)
        for cutoff in backtest.cutoff.unique()
    )


class Regression(models.Naive):
    """Reads exogenous columns without saying so, and goes on training its estimator."""

    def __init__(self):
        super().__init__(alias="m")
        self.estimator = SGDRegressor(warm_start=True, max_iter=3, tol=None, random_state=0)

    def fit(self, y, X=None):
        self.estimator.fit(X, y)
        return self

    def predict(self, h, X=None, level=None):
        return {"mean": self.estimator.predict(X)}


class Capped(models.Naive):
    """Its inherited `forward` agrees with `predict` until the cap is reached."""

    def predict(self, h, X=None, level=None):
        return {"mean": super().predict(h)["mean"].clip(max=35)}


class OnlyForecasts:
    uses_exog = False

    def __repr__(self):
        return "m"

    def forecast(self, y, h, X=None, X_future=None, fitted=False):
        return {"mean": np.full(h, np.median(y))}


@pytest.mark.parametrize(
    ("encode", "backend"),
    [
        (lambda on: pd.Categorical(np.where(on, 30, 10)), pd.DataFrame),
        (lambda on: pd.Categorical(np.where(on, "a", "z"), ["z", "m", "a"], True), pd.DataFrame),
        (lambda on: on, pd.DataFrame),
        (lambda on: pd.array(on.astype(int), dtype="Int64"), pd.DataFrame),
        (lambda on: pd.Categorical(np.where(on, "on", "off")), pl.from_pandas),
        (lambda on: on, pl.from_pandas),
    ],
    ids=["numbered", "ordered", "bool", "nullable", "polars categorical", "polars bool"],
)
def test_exogenous_columns_of_any_type_reach_the_model(encode, backend):
    df = cases.panel((40, 40)).drop(columns="size")
    on = df.index.to_numpy() % 3 == 0
    df, future = cases.split(df.assign(y=df.y + 20 * on, promo=encode(on)))
    df, X_df = backend(df), backend(future.drop(columns="y"))
    freq = "D" if backend is pd.DataFrame else "1d"
    sf = StatsForecast([arima()], freq=freq)
    assert_same(adapt(sf, df).forecast(X_df=X_df), sf.forecast(H, df, X_df), "m")
    assert_same(adapt(sf.fit(df), df).forecast(X_df=X_df), sf.predict(H, X_df), "m")
    ours = adapt(sf, df).backtest(3)
    assert_same(ours, sf.cross_validation(H, df, 3, refit=False), "m", rtol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        Regression,
        lambda: models.MSTL(7, arima(), alias="m"),
        lambda: models.AutoMFLES(H, config={"smoother": [True, False]}, alias="m"),
    ],
)
def test_a_model_gets_exogenous_columns_whatever_its_flag_says(model):
    df, X_df = priced()
    df, X_df = df[df.unique_id == "a"], X_df[X_df.unique_id == "a"]
    assert not model().uses_exog
    forecast = (
        SplitConformal(level=50).calibrate_cv(adapt(library(model()), df), 2).forecast(X_df=X_df)
    )
    assert_same(forecast, library(model()).fit(df).predict(H, X_df), "m")


@pytest.mark.parametrize("method", [SplitConformal, AutoConformal])
@pytest.mark.parametrize("column", ["price", "size"])
def test_x_df_may_be_left_out_where_the_library_allows_it(method, column):
    df = cases.panel((30, 30))[["unique_id", "ds", "y", column]]
    model = models.AutoMFLES(H, config={"max_rounds": [3]}, alias="m")
    sf = library(model).fit(df)
    assert_same(method(level=50).calibrate_cv(adapt(sf, df), 3).forecast(), sf.predict(H), "m")


def test_a_model_that_turns_out_to_need_x_df_asks_for_it():
    with pytest.raises(InvalidInput, match=r"series 'a'.*Pass X_df"):
        adapt(library(Regression()), priced()[0]).forecast()


def test_text_in_x_df_is_refused():
    df, X_df = priced()
    with pytest.raises(InvalidInput, match=r"X_df's \['price'\] hold neither"):
        adapt(library(arima()), df).forecast(X_df=X_df.assign(price="low"))


def test_the_columns_of_the_fit_are_the_exogenous_ones():
    df, X_df = priced()
    sf = library(arima()).fit(df)
    wider = df.assign(region=pd.Categorical(df.unique_id), other=1.0).iloc[:, ::-1]
    assert_same(adapt(sf, wider).forecast(X_df=X_df), sf.predict(H, X_df), "m")
    with pytest.raises(InvalidInput, match=r"fitted with the exogenous columns \['price'\]"):
        adapt(sf, df.drop(columns="price"))


def test_text_and_dates_are_no_exogenous_columns():
    df, X_df = priced()
    adapter = adapt(library(arima()), df.assign(region="north", opened=cases.START))
    assert_same(adapter.forecast(X_df=X_df), library(arima()).forecast(H, df, X_df), "m")


@pytest.mark.parametrize("model", [models.Naive(alias="m"), models.Theta(alias="m")])
@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_the_target_has_the_librarys_precision(model, dtype):
    df = cases.plain().assign(y=lambda df: (df.y * 1e7).astype(dtype))
    assert_same(adapt(library(model), df).forecast(), library(model).forecast(H, df), "m")


@pytest.mark.parametrize(
    "model",
    [
        models.AutoTheta(7, model="STM", distribution="laplace", alias="m"),
        models.Theta(7, decomposition_type="additive", alias="m"),
        models.MSTL(7, models.RandomWalkWithDrift(), alias="m"),
        arima(distribution="laplace"),
    ],
)
def test_options_that_forecast_or_forward_would_lose_are_kept(model):
    df = cases.plain((40, 40))
    theirs = library(model).fit(df).predict(H, level=[80])
    for sf in (library(model), library(model).fit(df)):
        ours = adapt(sf, df).forecast(quantiles=[0.1])
        assert_same(ours, theirs, "m")
        assert_same(ours, theirs, "m-lo-80")
    always, once = (adapt(sf, df).backtest(3, refit=r, quantiles=[0.1]) for r in (True, False))
    theirs = fitted_at_each_cutoff(model, df, always, level=[80])
    first = once.cutoff.min()
    for column in ("m", "m-lo-80"):
        assert_same(always, theirs, column)
        assert_same(once[once.cutoff == first], theirs[theirs.cutoff == first], column)
    assert_same(once, adapt(sf, df).backtest(3), "m")


@pytest.mark.parametrize(
    "model",
    [
        models.Theta(7, decomposition_type="additive", alias="m"),
        models.MSTL(7, models.RandomWalkWithDrift(), alias="m"),
        Capped(alias="m"),
    ],
)
def test_a_model_whose_forward_is_not_its_predict_is_refitted(model):
    # The season only shows, and the cap only binds, after the first windows.
    day = np.arange(45)
    y = 30 + np.random.default_rng(0).normal(size=45) + 9 * (day > 20) * (day % 7 == 0)
    df = cases.plain((45,)).assign(y=y)
    ours = adapt(library(model, fallback_model=models.Naive()), df).backtest(4, step_size=7)
    assert_same(ours, fitted_at_each_cutoff(model, df, ours), "m")


@pytest.mark.filterwarnings("ignore:Historical data")
def test_repeating_a_season_equals_the_library_on_short_series_and_gaps():
    df = cases.plain((30, 5, 9))
    df.loc[24, "y"] = np.nan
    sf = library(models.SeasonalNaive(7, alias="m"))
    np.testing.assert_array_equal(adapt(sf, df).forecast()["m"], sf.forecast(H, df)["m"])


def test_a_fast_path_that_the_library_contradicts_is_not_used(monkeypatch):
    monkeypatch.setattr(models.Naive, "predict", lambda self, h, X: {"mean": np.full(h, 7.0)})
    assert (adapt(library(models.Naive()), cases.plain()).backtest(4)["Naive"] == 7).all()


def test_a_model_with_only_a_forecast_method_is_served():
    df, sf = cases.plain(), library(OnlyForecasts())
    assert not adapt(sf, df).supports(SupportsQuantiles)
    assert_same(adapt(sf, df).backtest(3), sf.cross_validation(H, df, 3), "m")


def test_a_random_fit_is_the_users_own():
    df, X_df = priced()
    sf = library(models.SklearnModel(ExtraTreesRegressor(3), alias="m")).fit(df)
    state = pickle.dumps(sf)
    ours = adapt(sf, df).forecast(X_df=X_df)
    assert pickle.dumps(sf) == state
    assert_same(ours, sf.predict(H, X_df), "m")


def test_a_fit_on_the_newest_rows_only_is_the_users_own():
    df = cases.plain()
    sf = library(models.HistoricAverage(alias="m")).fit(df.groupby("unique_id").tail(10))
    assert_same(adapt(sf, df).forecast(), sf.predict(H), "m")


@pytest.mark.parametrize("call", ["forecast", "cross_validation"])
def test_a_fit_on_other_data_is_not_used(call):
    df, model = cases.plain(), models.HistoricAverage(alias="m")
    sf = library(model).fit(cases.plain(seed=1))
    expected = library(model).forecast(H, df)
    assert_same(adapt(sf, df).forecast(), expected, "m")
    getattr(sf, call)(H, df)
    assert_same(adapt(sf, df).forecast(), expected, "m")


@pytest.mark.parametrize("model", [Regression, arima])
def test_nothing_that_the_object_has_learned_reaches_a_backtest(model):
    df, _ = priced()
    used = library(model()).fit(df)
    if model is arima:
        used.cross_validation(H, df, refit=False)
    for refit in (False, True):
        fresh = adapt(library(model()), df).backtest(4, refit=refit)
        assert_same(adapt(used, df).backtest(4, refit=refit), fresh, "m")


@pytest.mark.filterwarnings("ignore::conformalforecast.FallbackWarning")
@pytest.mark.parametrize(
    ("model", "fallback", "shortest"),
    [
        (models.AutoETS(model="ANN", prediction_intervals=ConformalIntervals(h=5)), None, 40),
        (models.AutoETS(7, model="AAA"), models.WindowAverage(2), 5),
        (models.AutoCES(), None, 3),
        (Capped(), None, 40),
    ],
    ids=["another horizon", "fallback", "short series", "custom"],
)
def test_auto_goes_on_without_the_models_band(model, fallback, shortest):
    df = cases.plain((40, 40, shortest), starts=(0, 0, 40 - shortest))
    sf = library(model, fallback_model=fallback).fit(df)
    forecast = AutoConformal(level=80).calibrate_cv(adapt(sf, df), 8).forecast()
    assert_same(forecast, sf.predict(H), repr(model))
    assert np.isfinite(forecast[f"{model}-hi-80"]).all()


class Picky(models.HistoricAverage):
    def fit(self, y, X=None):
        if len(y) in self.refused:
            raise ValueError("no fit")
        return super().fit(y, X)

    forecast = None


@pytest.mark.parametrize("refused", [[36], [37], [35, 36, 37]])
def test_a_window_that_fails_is_left_out_where_the_whole_series_works(refused):
    df, model = cases.plain((40, 30)), Picky()
    model.refused = refused
    windows = adapt(library(model), df).backtest(3).groupby("unique_id").cutoff.nunique()
    assert windows.get("a", 0) == 3 - len(refused) and windows["b"] == 3
    model.refused = [*refused, 37, 40]
    with pytest.raises(InvalidInput, match="series 'a' with 37 values"):
        adapt(library(model), df).backtest(3)


def test_conformal_intervals_of_another_horizon_are_no_quantiles():
    model = models.Naive(prediction_intervals=ConformalIntervals(h=H + 1))
    with pytest.raises(UnsupportedCapability, match="whose `h` is the horizon"):
        ConformalizedQuantileRegression().calibrate_cv(adapt(library(model), cases.plain()))


def locked():
    model = models.Naive(alias="Locked")
    model.lock = threading.Lock()
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (models.NaNModel, "NaNModel: it only forecasts NaN"),
        (lambda: models.SklearnModel(Ridge()), "Ridge: it needs exogenous columns"),
        (lambda: models.SklearnModel(FrozenEstimator(Ridge()), alias="m"), "m: it holds a frozen"),
        (lambda: models.AutoETS, r"Pass AutoETS\(...\)"),
        (lambda: "ets", "'ets': it has neither"),
        (locked, "Locked: it cannot be copied"),
    ],
)
def test_a_model_that_cannot_be_served_is_refused_by_name(model, message):
    sf = library(models.Naive(), model())
    with pytest.raises(UnsupportedCapability, match=message):
        adapt(sf, cases.plain())
    assert adapt(sf, cases.plain(), model_name="Naive").model_names == ["Naive"]


@pytest.mark.parametrize("is_fitted", [False, True])
def test_each_of_several_models_is_served_as_it_would_be_alone(is_fitted):
    df, X_df = priced()
    sf = library(arima(), models.SeasonalNaive(7), models.Theta(), models.HistoricAverage())
    together = adapt(sf.fit(df) if is_fitted else sf, df)
    forecast = together.forecast(X_df=X_df, quantiles=[0.9])
    backtest = together.backtest(4, quantiles=[0.9])
    assert together.model_names == ["m", "SeasonalNaive", "Theta", "HistoricAverage"]
    for model in sf.models:
        alone = adapt(library(model), df)
        for column in (f"{model}", f"{model}-hi-80"):
            assert_same(forecast, alone.forecast(X_df=X_df, quantiles=[0.9]), column)
            assert_same(backtest, alone.backtest(4, quantiles=[0.9]), column)
