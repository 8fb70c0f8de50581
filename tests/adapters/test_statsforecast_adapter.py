import adapter_cases as cases
import numpy as np
import pandas as pd
import pytest
from adapter_cases import H, assert_same
from statsforecast import StatsForecast, models

from conformalforecast import (
    ConformalizedQuantileRegression,
    InvalidInput,
    SplitConformal,
    SupportsQuantiles,
    UnsupportedCapability,
)
from conformalforecast.adapters import StatsForecastAdapter


def library(model, **options):
    return StatsForecast([model], freq="D", **options)


def adapt(sf, df, **options):
    return StatsForecastAdapter(sf=sf, train_df=df, horizon=H, **options)


class Fussy(models.Naive):
    """Fails on large series."""

    def fit(self, y, X=None):
        assert y.mean() < 45
        return super().fit(y, X)

    def forecast(self, y, h, **options):
        assert y.mean() < 45
        return super().forecast(y, h, **options)


@pytest.mark.parametrize("refit", [False, True, 2])
@pytest.mark.parametrize(
    "model",
    [lambda: models.AutoETS(model="ANN", alias="m"), lambda: models.SeasonalNaive(7, alias="m")],
)
def test_equals_the_librarys_backtest_on_a_ragged_panel(model, refit):
    df = cases.plain((60, 45, 30), starts=(0, 5, 30))
    theirs = library(model()).cross_validation(H, df, 4, step_size=2, refit=refit, level=[80])
    adapter = adapt(library(model()), df)
    assert_same(adapter.backtest(4, step_size=2, refit=refit), theirs, "m")
    ours = adapter.backtest(4, step_size=2, refit=refit, quantiles=[0.1, 0.9])
    for column in ("m", "m-lo-80", "m-hi-80"):
        assert_same(ours, theirs, column)


def test_off_centre_quantiles_and_the_median():
    df = cases.plain()
    sf = library(models.AutoETS(model="ANN", alias="m"))
    quantiles = adapt(sf, df).predict_quantiles(cases.matrix(df), [0.02, 0.5, 0.92])
    theirs = sf.forecast(H, df, level=[84, 96])[["m-lo-96", "m", "m-hi-84"]]
    np.testing.assert_allclose(quantiles.swapaxes(1, 2).reshape(-1, 3), theirs)


def test_predict_forecasts_from_the_history_given():
    sf = library(models.AutoETS(model="ANN", alias="m"))
    other = cases.plain((25, 25, 25), seed=3)
    ours = adapt(sf, cases.plain()).predict(cases.matrix(other))
    np.testing.assert_allclose(ours.ravel(), sf.forecast(H, other)["m"])


def test_croston_calibrates_but_has_no_quantiles_even_with_a_fallback():
    df = cases.plain().assign(y=lambda df: df.y.round() * (df.index % 3 == 0))
    sf = library(models.CrostonClassic(), fallback_model=models.Naive())
    adapter = adapt(sf, df)
    forecast = SplitConformal().calibrate_cv(adapter).forecast()
    assert_same(forecast, sf.forecast(H, df), "CrostonClassic")
    assert not adapter.supports(SupportsQuantiles)
    with pytest.raises(UnsupportedCapability, match="SplitConformal"):
        ConformalizedQuantileRegression().calibrate_cv(adapter)


@pytest.mark.filterwarnings("ignore::conformalforecast.FallbackWarning")
@pytest.mark.parametrize("refit", [False, True])
def test_the_fallback_model_steps_in(refit):
    df = cases.plain()
    sf = library(Fussy(alias="m"), fallback_model=models.SeasonalNaive(7))
    ours = adapt(sf, df).backtest(3, refit=refit)
    assert_same(ours, sf.cross_validation(H, df, 3, refit=refit), "m")
    with pytest.raises(InvalidInput, match=r"series 'c'.*fallback_model"):
        adapt(library(Fussy()), df).forecast()


def test_a_model_that_fails_on_a_long_series_is_not_ignored():
    with pytest.raises(InvalidInput, match="series 'c'"):
        adapt(library(Fussy()), cases.plain()).backtest(3)


def test_a_series_too_short_for_the_model_keeps_its_later_windows():
    df = cases.plain((60, 14, 4))
    backtest = adapt(library(models.AutoETS()), df).backtest(12)
    windows = backtest.groupby("unique_id").cutoff.nunique()
    assert windows["a"] == 12 and 0 < windows["b"] < 11 and "c" not in windows


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_two_jobs_give_the_same_numbers():
    df, model = cases.plain(), models.AutoETS(model="ANN")
    one, two = (adapt(library(model, n_jobs=jobs), df) for jobs in (1, 2))
    for quantiles in ([], [0.1]):
        pd.testing.assert_frame_equal(*(a.backtest(4, quantiles=quantiles) for a in (one, two)))


def test_methods_share_the_fits(monkeypatch):
    fits, fit = [], models.AutoETS.fit
    monkeypatch.setattr(models.AutoETS, "fit", lambda s, **k: fits.append(s) or fit(s, **k))
    adapter = adapt(library(models.AutoETS(model="ANN")), cases.plain())
    for method in (SplitConformal(), ConformalizedQuantileRegression(), SplitConformal(level=80)):
        method.calibrate_cv(adapter, 10)
    assert len(fits) == 3


def test_each_window_gets_its_own_covariates():
    df = cases.panel().drop(columns="size")
    df, future = cases.split(df.assign(other=np.cos(df.index)))
    sf = library(models.ARIMA(order=(1, 0, 0), alias="m"))
    adapter, X_df = adapt(sf, df), future.drop(columns="y")
    forecast = (
        ConformalizedQuantileRegression()
        .calibrate_cv(adapter, 4)
        .forecast(X_df=X_df.iloc[::-1, ::-1])
    )
    assert_same(forecast, sf.forecast(H, df, X_df=X_df), "m")
    assert_same(adapter.backtest(4), sf.cross_validation(H, df, 4, refit=False), "m")


def test_an_ensemble_is_the_mean_of_its_members():
    df = cases.plain()
    sf = StatsForecast([models.Naive(), models.SeasonalNaive(7)], freq="D")
    with pytest.raises(InvalidInput, match=r"\['Naive', 'SeasonalNaive'\]"):
        adapt(sf, df, model_name="ETS")
    ours = adapt(sf, df, model_name=["Naive", "SeasonalNaive"]).forecast(quantiles=[0.9])
    theirs = sf.forecast(H, df, level=[80])
    for suffix in ("", "-hi-80"):
        mean = (theirs[f"Naive{suffix}"] + theirs[f"SeasonalNaive{suffix}"]) / 2
        np.testing.assert_allclose(ours[f"ensemble{suffix}"], mean)


def test_a_frequency_that_would_move_dates_is_refused():
    df = pd.DataFrame(
        {"unique_id": "a", "ds": pd.date_range("2020", periods=30, freq="MS"), "y": 1}
    )
    with pytest.raises(InvalidInput, match="freq='ME'"):
        adapt(StatsForecast([models.Naive()], freq="ME"), df)
