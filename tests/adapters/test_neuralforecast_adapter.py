import logging
import os

import adapter_cases as cases
import numpy as np
import pandas as pd
import polars as pl
import pytest
from adapter_cases import H, assert_same, network
from neural_cases import COVARIATES, FLOAT32, adapt, fit, record, retail
from neuralforecast import NeuralForecast
from neuralforecast.losses import pytorch as losses

from conformalforecast import (
    AbsoluteResidual,
    ConformalizedQuantileRegression,
    InvalidInput,
    SplitConformal,
    SupportsQuantiles,
    UnsupportedCapability,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture
def fits(monkeypatch):
    return record(monkeypatch, "_fit")


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("NHITS", {"scaler_type": "robust", **COVARIATES}),
        ("LSTM", {"recurrent": True}),
        ("TFT", {}),
        ("DeepAR", {}),
        ("TSMixer", {"n_series": 3}),
    ],
)
def test_equals_the_librarys_backtest_and_forecast(kind, options):
    df, future, static = retail()
    nf = fit(df, network(kind, **options), static_df=static)
    adapter, X_df = adapt(nf, df, static_df=static), future[["price", "ds", "unique_id"]][::-1]
    assert_same(adapter.forecast(X_df=X_df), nf.predict(futr_df=X_df), kind)
    fresh = NeuralForecast([network(kind, **options)], freq="D")
    theirs = fresh.cross_validation(df, static, n_windows=4, step_size=2)
    assert_same(adapter.backtest(4, step_size=2), theirs, kind, rtol=FLOAT32)


@pytest.mark.parametrize("scaler", [None, "standard"])
def test_refitting_starts_afresh_at_each_cutoff(scaler):
    df = cases.plain()
    nf = fit(df, network(), local_scaler_type=scaler)
    ours = adapt(nf, df).backtest(4, refit=2)
    fresh = fit(cases.split(df, H + 1)[0], network(), local_scaler_type=scaler)
    theirs = fresh.predict(cases.split(df)[0])
    assert_same(ours[ours.cutoff == ours.cutoff.max()], theirs, "MLP", rtol=FLOAT32)


@pytest.mark.parametrize(
    ("kind", "options", "scalers"),
    [
        ("MLP", {"scaler_type": "standard", **COVARIATES}, {}),
        ("MLP", COVARIATES, {"local_scaler_type": "standard"}),
        ("MLP", COVARIATES, {"local_static_scaler_type": "standard"}),
        ("TSMixer", {"n_series": 3}, {}),
    ],
)
def test_later_values_do_not_move_a_window(kind, options, scalers):
    def backtest(df):
        df = df.assign(visits=df.y + 1)
        nf = fit(df, network(kind, **options), static_df=static, **scalers)
        return adapt(nf, df, static_df=static).backtest(8)

    df, _, static = retail()
    cases.assert_no_leak(backtest, df.iloc[:-2], df.ds.max() - pd.Timedelta(days=10), kind)


def test_a_loaded_model_is_retrained_from_fresh_weights(tmp_path):
    df = cases.plain()
    nf = fit(df, network())
    nf.save(str(tmp_path), save_dataset=False)
    loaded = adapt(NeuralForecast.load(str(tmp_path)), df)
    assert_same(loaded.backtest(3), adapt(nf, df).backtest(3), "MLP")
    assert_same(loaded.forecast(), nf.predict(), "MLP")


def test_a_model_that_predates_the_windows_is_not_retrained(fits):
    df = cases.plain()
    nf = fit(cases.split(df, 20)[0], network())
    ours = adapt(nf, df).backtest(10)
    assert len(fits) == 1
    assert_same(ours, nf.cross_validation(df, n_windows=10, use_fitted=True), "MLP", rtol=FLOAT32)


def test_an_unfitted_object_stays_unfitted():
    df = cases.plain()
    nf = NeuralForecast([network()], freq="D")
    forecast = SplitConformal().calibrate_cv(adapt(nf, df, horizon=H), 10).forecast()
    assert not nf._fitted
    nf.fit(df)
    assert_same(forecast, nf.predict(), "MLP")


def test_early_stopping_keeps_its_validation_size(fits):
    df = cases.plain()
    nf = fit(df, network(early_stop_patience_steps=2, val_check_steps=1), val_size=6)
    adapt(nf, df).backtest(3)
    assert [model.val_size for model in fits] == [6, 6]


@pytest.mark.parametrize("loss", [losses.MQLoss, losses.HuberMQLoss])
def test_multi_quantile_losses_serve_what_they_were_trained_for(fits, loss):
    df = cases.plain()
    nf = fit(df, network(loss=loss(quantiles=[0.92, 0.5, 0.02, 0.1, 0.9])))
    adapter, theirs = adapt(nf, df), nf.predict()
    with pytest.raises(UnsupportedCapability, match=r"\[0.02, 0.1, 0.5, 0.9, 0.92\].*\[80"):
        ConformalizedQuantileRegression().calibrate_cv(adapter)
    assert len(fits) == 1
    assert_same(SplitConformal().calibrate_cv(adapter, 10).forecast(), theirs, "MLP", "MLP-median")
    off_centre = ConformalizedQuantileRegression(symmetric=False, alpha_lo=0.02, alpha_hi=0.92)
    forecast = off_centre.calibrate_cv(adapter, 10).forecast()
    assert len(fits) == 2
    assert np.isfinite(forecast["MLP-hi-90"]).all()
    assert_same(adapter.forecast(quantiles=[0.02]), theirs, "MLP-lo-96", "MLP-lo-96.0")


def test_without_a_median_the_point_is_the_midpoint():
    df = cases.plain()
    nf = fit(df, network(loss=losses.MQLoss(quantiles=[0.05, 0.95])))
    theirs = nf.predict().iloc[:, 2:].mean(axis=1)
    np.testing.assert_allclose(adapt(nf, df).forecast()["MLP"], theirs, rtol=FLOAT32)


@pytest.mark.parametrize(
    "loss",
    [
        lambda: losses.DistributionLoss("StudentT", num_samples=50, return_params=True),
        lambda: losses.GMM(n_components=2, num_samples=50),
    ],
)
def test_distribution_losses_serve_any_quantile(loss):
    df = cases.plain()
    nf = fit(df, network(loss=loss()))
    adapter = adapt(nf, df)
    before = nf.predict()
    assert_same(
        ConformalizedQuantileRegression(level=75).calibrate_cv(adapter, 5).forecast(), before, "MLP"
    )
    assert_same(SplitConformal().calibrate_cv(adapter, 6).forecast(), before, "MLP")
    pd.testing.assert_frame_equal(nf.predict(), before)
    ours = adapt(nf, df).forecast(quantiles=[0.7, 0.03])
    assert_same(ours, nf.predict(quantiles=[0.03, 0.7]), "MLP-lo-94", "MLP_ql0.03")


@pytest.mark.parametrize("loss", [losses.MAE, losses.IQLoss, lambda: losses.QuantileLoss(0.9)])
def test_other_losses_are_refused_by_name_but_give_points(loss):
    df = cases.plain()
    nf = fit(df, network(loss=loss()))
    adapter, theirs = adapt(nf, df), nf.predict()
    assert not adapter.supports(SupportsQuantiles)
    with pytest.raises(UnsupportedCapability, match=f"loss is {type(loss()).__name__}"):
        ConformalizedQuantileRegression().calibrate_cv(adapter)
    forecast = SplitConformal().calibrate_cv(adapter, 5).forecast()
    assert_same(forecast, theirs, "MLP", theirs.columns[-1])


@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_covariates_of_all_three_kinds(backend):
    convert, freq = (pl.from_pandas, "1d") if backend == "polars" else (lambda df: df, "D")
    df, future, static = retail()
    model = network(loss=losses.MQLoss(level=[80]), **COVARIATES)
    nf = fit(convert(df), model, static_df=convert(static), freq=freq)
    later = pd.DataFrame({"unique_id": ["new"], "size": [0]})
    described = pd.concat([later, static]).assign(region=["n", "n", "s", "s"])
    adapter = adapt(nf, convert(df), static_df=convert(described))
    assert adapter.covariates == ["price", "size"]
    assert adapter._available_columns() == ["price", "size", "region"]
    fitted = ConformalizedQuantileRegression(level=80, by="region").calibrate_cv(adapter, 10)

    df, future, static = (f[f.unique_id != "b"].replace("a", "new") for f in (df, future, static))
    X_df = convert(future[["unique_id", "ds", "price"]])
    theirs = nf.predict(convert(df), convert(static), X_df)
    assert_same(fitted.forecast(convert(df), X_df), theirs, "MLP", "MLP-median")
    with pytest.raises(InvalidInput, match="static_df has 0 rows for series 'other'"):
        fitted.forecast(convert(df.replace("new", "other")), X_df)
    with pytest.raises(InvalidInput, match="Pass static_df"):
        adapt(nf, convert(df))
    with pytest.raises(InvalidInput, match="visits"):
        SplitConformal(by="visits").calibrate_cv(adapter, 10)


def test_a_text_covariate_that_only_one_member_reads():
    df, future = cases.split(
        cases.plain().assign(promo=lambda df: np.where(df.index % 4, "no", "yes"))
    )
    text = {"cat_exog_list": ["promo"], "categorical_cardinalities": {"promo": 2}}
    nf = fit(df, network(futr_exog_list=["promo"], **text), network())
    fitted = SplitConformal(by="promo").calibrate_cv(adapt(nf, df, model_name=["MLP", "MLP1"]), 15)
    theirs = nf.predict(futr_df=future).eval("ensemble = (MLP + MLP1) / 2")
    assert_same(fitted.forecast(X_df=future), theirs, "ensemble", rtol=FLOAT32)


def test_no_origin_is_scored_on_made_up_covariates():
    df, _, _ = retail()
    backtest = adapt(fit(df, network(futr_exog_list=["price"])), df).backtest(3, partial=True)
    assert backtest.y.notna().all()


def test_masked_rows_are_not_actuals():
    df = cases.plain()
    df = df.assign(available_mask=(df.ds != df.ds.max()).astype(float))
    backtest = adapt(fit(df, network()), df).backtest(3)
    assert (backtest.y.isna() == (backtest.ds == df.ds.max())).all()


def test_a_multivariate_model_pads_series_that_have_not_begun():
    df = cases.plain((60, 60, 9), starts=(0, 0, 51))
    adapter = adapt(fit(df, network("TSMixer", n_series=3)), df)
    ours = adapter.backtest(10)
    assert ours.groupby("unique_id").cutoff.nunique().tolist() == [10, 10, 6]
    fresh = NeuralForecast([network("TSMixer", n_series=3)], freq="D")
    assert_same(ours, fresh.cross_validation(df, n_windows=10), "TSMixer", rtol=FLOAT32)
    with pytest.raises(InvalidInput, match="all its 3 series"):
        adapter.forecast(df[df.unique_id == "a"])


def test_an_ensemble_of_equally_named_models():
    df = cases.plain()
    members = [
        network(loss=losses.MQLoss(level=level), random_seed=len(level))
        for level in ([80], [80, 90])
    ]
    nf = fit(df, *members)
    adapter, theirs = adapt(nf, df, model_name=["MLP", "MLP1"]), nf.predict()
    assert adapter.available_quantiles == [0.1, 0.5, 0.9]
    ours = adapter.forecast(quantiles=[0.9])
    mean = (theirs["MLP-hi-80"] + theirs["MLP1-hi-80"]) / 2
    np.testing.assert_allclose(ours["ensemble-hi-80"], mean, rtol=FLOAT32)
    fitted = SplitConformal(score=AbsoluteResidual(scale="spread")).calibrate_cv(adapter, 10)
    assert np.isfinite(fitted.forecast()["ensemble-hi-90"]).all()


def test_an_auto_model_searches_once_and_before_the_windows(fits):
    from neuralforecast.auto import AutoMLP

    def config(trial):
        hidden = trial.suggest_categorical("hidden_size", [4, 8])
        return {"input_size": 7, "hidden_size": hidden, "val_check_steps": 3, **cases.TRAINING}

    df, trials = cases.plain(), 2
    nf = fit(df, AutoMLP(h=H, config=config, num_samples=trials, backend="optuna"))
    before, adapter = nf.predict(), adapt(nf, df)
    fits.clear()
    forecast = SplitConformal(level=80).calibrate_cv(adapter, 3, refit=True).forecast()
    assert len(fits) == trials + 3
    assert_same(forecast, before, "AutoMLP")
    pd.testing.assert_frame_equal(nf.predict(), before)


def test_an_unfitted_auto_model_with_covariates():
    from neuralforecast.auto import AutoMLP

    def config(trial):
        size = trial.suggest_categorical("input_size", [4, 8])
        return {"input_size": size, "hidden_size": 4, "futr_exog_list": ["price"], **cases.TRAINING}

    df, future, _ = retail()
    auto = AutoMLP(H, losses.MQLoss(level=[80]), config=config, num_samples=1, backend="optuna")
    nf = NeuralForecast([auto], freq="D")
    fitted = ConformalizedQuantileRegression(level=80).calibrate_cv(adapt(nf, df), 5)
    assert np.isfinite(fitted.forecast(X_df=future)["AutoMLP-hi-80"]).all()
    assert not hasattr(nf.models[0], "results")


def test_no_folders_logs_or_seeds_are_left(tmp_path, monkeypatch, capfd, caplog):
    from neuralforecast.models import MLP
    from pytorch_lightning.callbacks import TQDMProgressBar

    monkeypatch.chdir(tmp_path)
    model = MLP(h=H, input_size=7, hidden_size=4, max_steps=2, callbacks=[TQDMProgressBar()])
    nf = NeuralForecast([model], freq="D")
    monkeypatch.delenv("PL_GLOBAL_SEED")
    capfd.readouterr(), caplog.clear()
    SplitConformal().calibrate_cv(adapt(nf, cases.plain()), 5).forecast()
    assert tuple(capfd.readouterr()) == ("", "")
    assert not caplog.records and not list(tmp_path.iterdir())
    assert logging.getLogger().isEnabledFor(logging.WARNING)
    assert "PL_GLOBAL_SEED" not in os.environ


def test_another_horizon_is_refused():
    with pytest.raises(InvalidInput, match="h=3"):
        adapt(NeuralForecast([network()], freq="D"), cases.plain(), horizon=4)
