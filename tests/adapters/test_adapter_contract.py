"""What every adapter promises, on the real libraries, in pandas and polars."""

import random
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

import adapter_cases as cases
import numpy as np
import pandas as pd
import polars as pl
import pretrained
import pytest
from adapter_cases import H, as_pandas, assert_same

from conformalforecast import (
    ConformalizedQuantileRegression,
    InsufficientCalibrationSamples,
    InvalidInput,
    SplitConformal,
    SupportsQuantiles,
)
from conformalforecast.adapters import (
    CallableAdapter,
    ChronosAdapter,
    MLForecastAdapter,
    NeuralForecastAdapter,
    StatsForecastAdapter,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


# Each builder fits a model, and returns its adapter and the user's own way to forecast.
def build_callable(df, freq, *, batched=False, **names):
    def predict(history):
        return np.repeat(history[:, -3:].mean(axis=1, keepdims=True), H, axis=1)

    def quantiles(history, probabilities):
        return predict(history)[:, None] + np.array(probabilities)[:, None] - 0.5

    def both(batch, probabilities):
        history = np.array([np.resize(each[-3:], 3) for each in batch.histories])
        return predict(history), quantiles(history, probabilities)

    def own(new=df):
        return predict(cases.matrix(as_pandas(new))).ravel()

    functions = {"predict_fn": predict, "quantile_fn": quantiles}
    if batched:
        functions = {"batch_fn": both, "independent_rows": True}
    options = {"horizon": H, "train_df": df, "freq": freq, "model_name": "m", **names}
    return CallableAdapter(**functions, **options), own


def build_batched(df, freq, **names):
    return build_callable(df, freq, batched=True, **names)


def build_stats(df, freq, **names):
    from statsforecast import StatsForecast
    from statsforecast.models import RandomWalkWithDrift

    def make():
        return StatsForecast([RandomWalkWithDrift(alias="m")], freq=freq)

    def own(new=None):
        return (sf.predict(H) if new is None else make().forecast(H, new))["m"].to_numpy()

    sf = make().fit(df, **names)
    return StatsForecastAdapter(sf=sf, train_df=df, horizon=H), own


def build_ml(df, freq, **names):
    import copy

    from mlforecast import MLForecast

    def own(new=None):
        return (mlf if new is None else copy.copy(mlf)).predict(H, new_df=new)["m"].to_numpy()

    models = {"m": cases.lightgbm(), "lo": cases.lightgbm(0.1), "hi": cases.lightgbm(0.9)}
    mlf = MLForecast(models, freq=freq, lags=[1, 7]).fit(df, **names)
    tails = {0.1: "lo", 0.9: "hi"}
    return MLForecastAdapter(mlf=mlf, train_df=df, horizon=H, quantile_models=tails), own


def build_neural(df, freq, **names):
    from neuralforecast import NeuralForecast
    from neuralforecast.losses.pytorch import MQLoss

    model = cases.network(loss=MQLoss(level=[80]), alias="m", start_padding_enabled=True)
    nf = NeuralForecast([model], freq=freq)
    nf.fit(df, **names)
    adapter = NeuralForecastAdapter(nf=nf, train_df=df)
    return adapter, lambda new=None: nf.predict(new)["m-median"].to_numpy()


def build_chronos(df, freq, **names):
    def own(new=df):
        new = as_pandas(new).set_axis(["item_id", "timestamp", "target"], axis=1)
        new = new.sort_values(["item_id", "timestamp"])
        return pipeline.predict_df(new, prediction_length=H, freq="D")["predictions"].to_numpy()

    pipeline = pretrained.pipeline(pretrained.BOLT)
    options = {"horizon": H, "freq": freq, "model_name": "m", **names}
    return ChronosAdapter(pipeline=pipeline, train_df=df, **options), own


BUILDERS = [build_callable, build_batched, build_stats, build_ml, build_neural, build_chronos]


@dataclass
class Case:
    builder: Any
    backend: str

    def frame(self, df):
        return pl.from_pandas(df) if self.backend == "polars" else df

    def build(self, df, **names):
        return self.builder(self.frame(df), "1d" if self.backend == "polars" else "D", **names)


@pytest.fixture(
    scope="module",
    params=[Case(builder, backend) for builder in BUILDERS for backend in ("pandas", "polars")],
    ids=lambda case: f"{case.builder.__name__[6:]}-{case.backend}",
)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def built(case):
    return case.build(cases.plain())


@pytest.mark.parametrize("method", [SplitConformal, ConformalizedQuantileRegression])
def test_the_point_is_the_models_own_and_the_model_is_untouched(case, built, method):
    adapter, own = built
    before = own()
    fitted = method(level=80).calibrate_cv(adapter, n_windows=10)
    fitted.predict(cases.matrix(cases.plain(seed=1)))
    forecast = fitted.forecast()
    assert type(forecast) is type(case.frame(cases.plain()))
    assert list(forecast.columns) == ["unique_id", "ds", "m", "m-lo-80", "m-hi-80"]
    assert (forecast["m-lo-80"] <= forecast["m-hi-80"]).all()
    np.testing.assert_array_equal(forecast["m"].to_numpy(), before)
    np.testing.assert_array_equal(own(), before)


def test_arrays_agree_with_frames(built):
    adapter, own = built
    history = cases.matrix(cases.plain())
    assert adapter.supports(SupportsQuantiles)
    np.testing.assert_allclose(adapter.predict(history).ravel(), own(), rtol=1e-6)
    quantiles = adapter.predict_quantiles(history, [0.9, 0.1])
    assert quantiles.shape == (3, 2, H)
    forecast = adapter.forecast(quantiles=[0.1, 0.9])
    np.testing.assert_allclose(quantiles[:, 0].ravel(), forecast["m-hi-80"].to_numpy(), rtol=1e-6)


@pytest.mark.parametrize(
    "change",
    [
        lambda df: df,
        lambda df: df.groupby("unique_id").tail(20),
        lambda df: df[df.unique_id == "b"],
        lambda df: df.replace({"unique_id": {"a": "new"}}),
    ],
    ids=["newer", "sliding", "subset", "new series"],
)
def test_forecast_from_other_data(case, built, change):
    adapter, own = built
    df = change(cases.plain((70, 70, 70), seed=2))
    fitted = SplitConformal(level=80).calibrate_cv(adapter, n_windows=10)
    forecast = as_pandas(fitted.forecast(df=case.frame(df.sample(frac=1, random_state=0))))
    np.testing.assert_allclose(forecast["m"], own(case.frame(df)), rtol=1e-6)
    assert forecast.ds.min() == df.ds.max() + pd.Timedelta(days=1)
    assert np.isfinite(forecast["m-hi-80"]).all()


def test_forecast_answers_in_the_library_of_its_frame(built):
    adapter, own = built
    for df in (cases.plain(), pl.from_pandas(cases.plain())):
        forecast = adapter.forecast(df)
        assert type(forecast) is type(df)
        np.testing.assert_allclose(forecast["m"].to_numpy(), own(), rtol=1e-6)


@pytest.mark.parametrize("refit", [False, 2])
def test_no_window_sees_its_future_with_unequal_ends(case, refit):
    def backtest(df):
        return as_pandas(case.build(df)[0].backtest(4, refit=refit))

    cases.assert_no_leak(
        backtest, cases.plain((60, 59, 40)), cases.START + pd.Timedelta(days=35), "m"
    )


def test_step_size_and_the_newest_origins(built):
    adapter, _ = built
    whole = as_pandas(adapter.backtest(4, step_size=2))
    more = as_pandas(adapter.backtest(4, step_size=2, partial=True))
    assert sorted({(cutoff - cases.START).days for cutoff in more.cutoff}) == [50, 52, 54, 56, 58]
    assert_same(more[more.cutoff <= whole.cutoff.max()], whole, "m", rtol=1e-4)
    assert (more.y.isna() == (more.ds > cases.plain().ds.max())).all()
    assert more["m"].notna().all()


def test_short_series_keep_the_windows_they_have(case):
    adapter, _ = case.build(cases.plain((60, 15, 3), starts=(0, 45, 57)))
    windows = as_pandas(adapter.backtest(20)).groupby("unique_id").cutoff.nunique()
    assert windows["a"] == 20
    assert 6 <= windows["b"] <= 12
    fitted = SplitConformal(level=95).calibrate_cv(adapter, n_windows=20)
    assert fitted.borrowed_ids == ["b", "c"]
    assert np.isfinite(fitted.forecast()["m-hi-95"].to_numpy()).all()


@pytest.mark.parametrize("builder", [build_stats, build_neural])
def test_a_library_gets_a_series_with_absent_rows_as_it_is(builder):
    df = cases.plain().drop(index=[20, 50, 51, 110])
    adapter, own = builder(df, "D")
    result = SplitConformal().calibrate_cv(adapter, 15).forecast()
    np.testing.assert_allclose(result["m"], own(), rtol=1e-6)
    backtest = adapter.backtest(15)
    scored = backtest.merge(df, "left", ["unique_id", "ds"])
    np.testing.assert_array_equal(scored["y_x"], scored["y_y"])
    assert backtest.groupby("unique_id")["cutoff"].nunique().tolist() == [13, 14, 15]
    cases.assert_no_leak(lambda d: builder(d, "D")[0].backtest(15), df, df["ds"][49], "m")


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize(
    "freq", [pd.DateOffset(months=1), pd.offsets.CustomBusinessHour()], ids=str
)
def test_offsets_without_a_name(builder, freq):
    df = cases.plain().assign(
        ds=np.tile(pd.date_range("2015-01-01 09:00", periods=60, freq=freq), 3)
    )
    past, future = cases.split(df)
    adapter, own = builder(past, freq)
    result = SplitConformal().calibrate_cv(adapter).forecast()
    np.testing.assert_allclose(result["m"], own(), rtol=1e-6)
    assert result["ds"].tolist() == future["ds"].tolist()


def test_a_library_that_is_given_a_plain_frequency_steps_over_closed_dates():
    from mlforecast import MLForecast
    from sklearn.linear_model import LinearRegression

    df = (
        cases.panel()
        .drop(columns="size")
        .assign(ds=np.tile(pd.bdate_range("2024-01-02", periods=60), 3))
    )
    past, future = cases.split(df.assign(y=3 * df["price"]), H + 1)
    mlf = MLForecast({"m": LinearRegression()}, "D").fit(
        past, static_features=[], validate_data=False
    )
    fitted = SplitConformal().calibrate_cv(MLForecastAdapter(mlf, past, horizon=H), 15)
    result = fitted.forecast(X_df=future).merge(future)
    assert len(result) == 3 * H
    np.testing.assert_allclose(result[["m-lo-90", "m-hi-90"]], result[["y", "y"]], rtol=1e-6)


def test_nan_is_the_models_business():
    from mlforecast import MLForecast

    df = cases.plain().assign(y=lambda f: f["y"].mask(f.index == 50))
    adapter, own = build_stats(df, "D")
    np.testing.assert_allclose(SplitConformal().calibrate_cv(adapter, 15).forecast()["m"], own())
    strict = MLForecastAdapter(MLForecast({"m": cases.lightgbm()}, "D", lags=[1]), df, horizon=H)
    with pytest.raises(InvalidInput, match="missing values, first for series 'a' at 2024-02-20"):
        SplitConformal().calibrate_cv(strict, 15)


def test_more_windows_than_the_data_holds(case):
    adapter, _ = case.build(cases.plain((30, 30)))
    backtest = as_pandas(adapter.backtest(1000))
    assert 18 <= backtest.cutoff.nunique() <= 27
    assert np.isfinite(backtest["m"]).all()


def test_column_names_come_from_the_fit(case, built):
    names = {"id_col": "store", "time_col": "day", "target_col": "sales"}
    df = cases.plain().set_axis(list(names.values()), axis=1)
    renamed = SplitConformal().calibrate_cv(case.build(df, **names)[0], n_windows=10).forecast()
    usual = SplitConformal().calibrate_cv(built[0], n_windows=10).forecast()
    assert list(renamed.columns)[:2] == ["store", "day"]
    np.testing.assert_allclose(renamed["m-hi-90"].to_numpy(), usual["m-hi-90"].to_numpy())


def test_calibrate_is_never_in_sample(case, built):
    values = cases.matrix(cases.plain())
    ends = range(48, 58)
    histories = [values[:, :end] for end in ends]
    truths = np.stack([values[:, end : end + H] for end in ends], axis=1)
    by_hand = SplitConformal().calibrate(built[0], histories, truths).predict(values)
    backtested = SplitConformal().calibrate_cv(built[0], n_windows=10).predict(values)
    np.testing.assert_allclose(by_hand.interval, backtested.interval, rtol=1e-5, atol=1e-4)


def test_global_random_state_is_untouched(case):
    import torch

    def state():
        numpy = np.random.get_state()  # noqa: NPY002
        return random.getstate(), numpy[1].tolist(), numpy[2], torch.get_rng_state().tolist()

    adapter, _ = case.build(cases.plain())
    random.random(), np.random.rand(), torch.rand(1)  # noqa: NPY002
    before = state()
    ConformalizedQuantileRegression(level=80).calibrate_cv(adapter, n_windows=5).forecast()
    assert state() == before


def test_bad_requests_are_refused(built):
    adapter, _ = built
    with pytest.raises(InvalidInput, match="refit"):
        adapter.backtest(3, refit=-1)
    with pytest.raises(InvalidInput, match="shape"):
        adapter._forecast_array(np.ones((2, 20)))
    with pytest.raises(InsufficientCalibrationSamples):
        SplitConformal(pooling="series").calibrate_cv(adapter, n_windows=8)


def test_importing_loads_no_library():
    heavy = {
        "pandas",
        "statsforecast",
        "mlforecast",
        "neuralforecast",
        "torch",
        "lightgbm",
        "chronos",
    }
    code = f"import sys, conformalforecast.adapters; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
