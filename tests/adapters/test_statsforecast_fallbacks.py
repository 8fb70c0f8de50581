"""Forecasts that a fallback model makes are reported."""

import adapter_cases as cases
import numpy as np
import polars as pl
import pytest
from adapter_cases import H, assert_same
from statsforecast import StatsForecast, models

from conformalforecast import (
    ConformalizedQuantileRegression,
    FallbackWarning,
    InvalidInput,
    SplitConformal,
    UnsupportedCapability,
)
from conformalforecast.adapters import StatsForecastAdapter

pytestmark = pytest.mark.filterwarnings("error::conformalforecast.FallbackWarning")


def multiplicative(alias="m"):
    return models.AutoETS(model="MNN", alias=alias)


def library(*given, fallback=None, **options):
    given, fallback = list(given) or [multiplicative()], fallback or models.Naive()
    return StatsForecast(given, **{"freq": "D", "fallback_model": fallback, **options})


def adapt(sf, df, **options):
    return StatsForecastAdapter(sf, df, horizon=H, **options)


@pytest.fixture
def df():
    """Series b is negative, which a multiplicative model refuses."""
    df = cases.plain((30, 30, 30))
    return df.assign(y=df.y.where(df.unique_id != "b", -df.y))


@pytest.mark.parametrize("fallback", [models.Naive(), models.AutoETS(model="ANN")])
@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_forecast_names_the_series(df, fallback, is_fitted):
    sf = library(fallback=fallback)
    adapter = adapt(sf.fit(df) if is_fitted else sf, df)
    message = rf"{fallback} made 1 of 3 forecasts in place of m, for 1 series \('b'\)"
    with pytest.warns(FallbackWarning, match=message) as caught:
        ours = adapter.forecast()
    assert [warning.filename for warning in caught] == [__file__]
    assert_same(ours, sf.fit(df).predict(H), "m")
    (row,) = adapter.fallbacks.to_dict("records")
    assert "Inappropriate model" in row.pop("error")
    assert list(row.values()) == ["b", df.ds.max(), "m", repr(fallback), "forecast"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("refit", "n_jobs"), [(False, 1), (True, 1), (2, 2)])
def test_a_backtest_lists_each_window(df, refit, n_jobs):
    adapter = adapt(library(n_jobs=n_jobs), df)
    with pytest.warns(FallbackWarning, match="4 of 12 backtest windows"):
        backtest = adapter.backtest(4, refit=refit)
    assert_same(backtest, library().cross_validation(H, df, 4, refit=refit), "m")
    assert adapter.fallbacks.unique_id.tolist() == ["b"] * 4
    assert adapter.fallbacks.cutoff.tolist() == sorted(set(backtest.cutoff))


def test_methods_that_share_a_backtest_each_hear_of_their_own_windows(df):
    adapter = adapt(library(), df)
    with pytest.warns(FallbackWarning, match="6 of 18"):
        adapter.backtest(4, partial=True)
    with pytest.warns(FallbackWarning, match="4 of 12"):
        fitted = SplitConformal(level=50).calibrate_cv(adapter, 4)
    with pytest.warns(FallbackWarning, match="1 of 3 forecasts"):
        fitted.forecast()
    assert adapter.fallbacks.call.tolist() == ["backtest"] * 4 + ["forecast"]


def test_arrays_are_reported_too(df):
    adapter, values = adapt(library(), df), cases.matrix(df)
    histories, truths = [values[:, :20], values[:, :25]], [values[:, 20:23], values[:, 25:28]]
    with pytest.warns(FallbackWarning, match="2 of 6 backtest windows"):
        SplitConformal(level=50).calibrate(adapter, histories, np.stack(truths, axis=1))
    assert adapter.fallbacks.unique_id.tolist() == ["b", "b"]


def test_only_the_model_that_failed_is_listed_in_the_users_kind_of_frame(df):
    sf = library(models.HistoricAverage(), multiplicative(), freq="1d")
    adapter = adapt(sf, pl.from_pandas(df).rename({"unique_id": "store"}), id_col="store")
    assert adapter.fallbacks.is_empty()
    with pytest.warns(FallbackWarning):
        adapter.forecast()
    assert adapter.fallbacks.select("store", "model").rows() == [("b", "m")]


def test_an_unused_fallback_is_not_mentioned():
    df = cases.plain()
    adapter = adapt(library().fit(df), df)
    SplitConformal().calibrate_cv(adapter).forecast()
    assert adapter.fallbacks.empty


def test_a_fallback_that_fails_too_is_named(df):
    with pytest.raises(InvalidInput, match=r"series 'b'.*So did its fallback, other"):
        adapt(library(fallback=multiplicative("other")), df).forecast()


def test_a_fallback_without_intervals_is_named_where_they_are_needed(df):
    adapter = adapt(library(fallback=models.WindowAverage(2)), df)
    with pytest.raises(UnsupportedCapability, match=r"fallback WindowAverage of m.*series 'b'"):
        ConformalizedQuantileRegression(level=50).calibrate_cv(adapter, 4)
