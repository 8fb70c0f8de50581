"""ChronosAdapter against the pipelines' own forecasts."""

import copy
import random
import sys

import adapter_cases as cases
import numpy as np
import pandas as pd
import polars as pl
import pretrained
import pytest
import torch
from adapter_cases import H, as_pandas, assert_same

from conformalforecast import (
    AutoConformal,
    ConformalizedQuantileRegression,
    InvalidInput,
    SplitConformal,
    SupportsQuantiles,
    UnsupportedCapability,
)
from conformalforecast.adapters import Batch, ChronosAdapter
from conformalforecast.core.errors import OverlapWarning

pytestmark = pytest.mark.filterwarnings("error::conformalforecast.core.errors.OverlapWarning")
BACKENDS = pytest.mark.parametrize(
    "frame", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"]
)
# Single precision, summed in another order.
RTOL = 2e-5


@pytest.fixture
def bolt():
    return pretrained.pipeline(pretrained.BOLT)


@pytest.fixture(scope="module")
def small():
    """Chronos-2's own code with few, random weights, a context of 48 and a horizon of 16."""
    from chronos.chronos2 import Chronos2CoreConfig, Chronos2Model, Chronos2Pipeline

    patches = dict.fromkeys(["input_patch_size", "input_patch_stride", "output_patch_size"], 16)
    settings = {"context_length": 48, "max_output_patches": 1, "use_reg_token": True, **patches}
    settings |= {"quantiles": [q / 10 for q in range(1, 10)], "use_arcsinh": True}
    sizes = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_heads": 2, "num_layers": 2}
    config = Chronos2CoreConfig(
        chronos_config=settings,
        chronos_pipeline_class="Chronos2Pipeline",
        initializer_factor=0.3,
        **sizes,
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return Chronos2Pipeline(Chronos2Model(config).eval())


@pytest.fixture
def published():
    return pretrained.pipeline(pretrained.CHRONOS_2)


@pytest.fixture(params=["small", pytest.param("published", marks=pytest.mark.sweep)])
def chronos_2(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["bolt", "small", pytest.param("published", marks=pytest.mark.sweep)])
def either(request):
    return request.getfixturevalue(request.param)


def adapt(pipeline, df, **options):
    return ChronosAdapter(pipeline=pipeline, train_df=df, **{"horizon": H, **options})


def own(pipeline, df, horizon=H, **options):
    names = {"id_column": "unique_id", "timestamp_column": "ds", "target": "y"}
    return pipeline.predict_df(df, prediction_length=horizon, freq="D", **names, **options)


def assert_own(ours, theirs):
    assert_same(ours, theirs, "Chronos", "predictions", rtol=RTOL)


def shop(lengths=(70, 53, 41)):
    """Covariates of each kind. Labels have blanks, and `format` and `area` are constant."""
    df = cases.panel(lengths).drop(columns="size")
    weather = np.random.default_rng(1).choice(["sun", "rain", None], len(df))
    return df.assign(promo=df.price < 1.3, weather=weather, format=df.unique_id, area=3.7)


def with_every_date(df):
    series = df.set_index("ds").groupby("unique_id")[df.columns.drop(["unique_id", "ds"])]
    return series.apply(lambda rows: rows.asfreq("D")).reset_index()


def count_rows(pipeline, monkeypatch):
    """A list that gets the number of rows of each call."""
    rows, predict = [], pipeline.predict

    def counted(inputs, **options):
        rows.append(len(inputs))
        return predict(inputs, **options)

    monkeypatch.setattr(pipeline, "predict", counted)
    return rows


@BACKENDS
def test_points_and_quantiles_are_the_pipelines_own_with_gaps_and_nan(either, frame):
    df = cases.plain((60, 35, 1)).drop(index=[20, 57, 58])
    df.loc[[0, 50, 94], "y"] = np.nan
    ours = adapt(either, frame(df), freq="D").forecast(quantiles=[0.9, 0.2])
    theirs = own(either, with_every_date(df))
    assert_own(ours, theirs)
    assert_same(ours, theirs, "Chronos-hi-80", "0.9", rtol=RTOL)
    assert_same(ours, theirs, "Chronos-lo-60", "0.2", rtol=RTOL)


def test_each_window_is_the_pipelines_forecast_from_its_past(either):
    df = cases.plain((60, 40, 23), starts=(0, 3, 37))
    backtest = adapt(either, df, batch_size=5).backtest(4, step_size=2, partial=True)
    for (name, cutoff), window in backtest.groupby(["unique_id", "cutoff"]):
        assert_own(window, own(either, df[(df.unique_id == name) & (df.ds <= cutoff)]))


def test_the_batched_call_takes_a_batch_of_the_users_own(either):
    df = cases.plain((30, 9))
    batch = Batch([rows.y.tolist() for _, rows in df.groupby("unique_id")])
    points, values = adapt(either, df).predict_batch(batch, [0.9, 0.1])
    theirs = own(either, df)
    np.testing.assert_allclose(points.ravel(), theirs["predictions"], rtol=RTOL)
    np.testing.assert_allclose(values[:, 0].ravel(), theirs["0.9"], rtol=RTOL)


def test_a_long_context_is_cut_as_the_pipeline_cuts_it(either):
    df = cases.plain((either.model_context_length + 50,))
    assert_own(adapt(either, df).forecast(), own(either, df))
    assert_own(adapt(either, df, context_length=20).forecast(), own(either, df.tail(20)))


def test_a_horizon_beyond_the_models_own(either):
    df, horizon = cases.plain((90,)), either.model_prediction_length + 5
    with pytest.warns(UserWarning, match="We recommend"):
        assert_own(adapt(either, df, horizon=horizon).forecast(), own(either, df, horizon))


def test_cqr_is_served_on_the_models_quantiles_and_refused_beyond(bolt, monkeypatch):
    adapter, rows = adapt(bolt, cases.plain()), count_rows(bolt, monkeypatch)
    assert adapter.supports(SupportsQuantiles)
    for level in (90, 50):
        with pytest.raises(UnsupportedCapability, match=r"levels \[80.0, 60.0, 40.0, 20.0\].*Auto"):
            ConformalizedQuantileRegression(level=level).calibrate_cv(adapter, 20)
    assert not rows
    forecast = ConformalizedQuantileRegression(level=60).calibrate_cv(adapter, 20).forecast()
    assert (forecast["Chronos-lo-60"] < forecast["Chronos-hi-60"]).all()


def test_auto_reads_the_models_band_and_reaches_past_it(bolt):
    df = cases.plain((90, 80, 70))
    adapter, method = adapt(bolt, df), AutoConformal(level=[80, 99])
    fitted = method.calibrate_cv(adapter, 40)
    forecast, raw = fitted.forecast(), adapter.forecast(quantiles=adapter.available_quantiles)
    assert np.isfinite(forecast["Chronos-hi-99"]).all()
    assert (forecast["Chronos-hi-99"] > raw["Chronos-hi-80"]).all()
    cv_df = adapter.backtest(40, quantiles=adapter.available_quantiles, partial=True)
    with_band = method.calibrate_frame(cv_df, "Chronos", history=df).conformalize(raw)
    assert_same(forecast, with_band, "Chronos-hi-99", rtol=RTOL)
    bare = cv_df[["unique_id", "ds", "cutoff", "y", "Chronos"]]
    without = method.calibrate_frame(bare, history=df).conformalize(
        raw[list(bare.drop(columns="y"))]
    )
    assert not np.allclose(forecast["Chronos-hi-99"], without["Chronos-hi-99"], rtol=1e-3)
    arrays = method.calibrate_cv(adapt(bolt, cases.plain()), 20)
    np.testing.assert_allclose(
        arrays.predict(cases.matrix(cases.plain())).interval[..., -1, 1].ravel(),
        arrays.forecast()["Chronos-hi-99"],
        rtol=RTOL,
    )


def test_auto_covers_held_out_values_at_levels_that_bolt_lacks(bolt):
    past, future = cases.split(cases.plain(100 * [63]))
    fitted = AutoConformal(level=[95, 99]).calibrate_cv(adapt(bolt, past), 12)
    result = fitted.forecast().merge(future)
    for level, least in ((95, 0.92), (99, 0.975)):
        inside = result.y.between(result[f"Chronos-lo-{level}"], result[f"Chronos-hi-{level}"])
        assert inside.mean() >= least
    # The noise has a deviation of 1.5, so even a perfect 95% interval is 6 wide.
    assert (result["Chronos-hi-95"] - result["Chronos-lo-95"]).mean() < 10


def test_the_model_runs_once_for_each_window_whatever_the_method_and_refit(either, monkeypatch):
    adapter, rows = adapt(either, cases.plain((40, 33, 27))), count_rows(either, monkeypatch)
    SplitConformal().calibrate_cv(adapter, 10)
    ConformalizedQuantileRegression(level=80).calibrate_cv(adapter, 10, refit=True)
    ConformalizedQuantileRegression(level=60).calibrate_cv(adapter, 10, refit=2)
    AutoConformal().calibrate_cv(adapter, 10)
    assert rows == [3 * 10, 3 * (H - 1)]


def test_a_large_backtest_keeps_only_the_quantiles_that_are_asked_for(bolt, monkeypatch):
    expected = adapt(bolt, cases.plain()).backtest(10, quantiles=[0.9, 0.1])
    monkeypatch.setattr("conformalforecast.adapters.chronos._MOST_KEPT", 100)
    adapter, rows = adapt(bolt, cases.plain(), batch_size=16), count_rows(bolt, monkeypatch)
    adapter.backtest(10)
    pd.testing.assert_frame_equal(adapter.backtest(10, quantiles=[0.9, 0.1]), expected)
    assert rows == [16, 14, 16, 14]


@pytest.mark.sweep
def test_the_published_chronos_2_with_covariates(published):
    past, future = cases.split(shop((45, 30)))
    plan = future[["unique_id", "ds", "price", "promo"]]
    adapter = adapt(published, past, future_covariates=["price", "promo"])
    assert adapter.available_quantiles[:3] == [0.01, 0.05, 0.1]
    fitted = ConformalizedQuantileRegression(level=70).calibrate_cv(adapter, 4)
    assert_own(fitted.forecast(X_df=plan), own(published, past, future_df=plan))


@BACKENDS
@pytest.mark.parametrize("batch_size", [256, 7])
def test_further_columns_are_past_covariates(chronos_2, frame, batch_size):
    df = shop()
    ours = adapt(chronos_2, frame(df), batch_size=batch_size).forecast()
    assert_own(ours, own(chronos_2, df, batch_size=batch_size))
    without = own(chronos_2, df[["unique_id", "ds", "y"]])
    assert not np.allclose(ours["Chronos"], without["predictions"], rtol=10 * RTOL)
    assert_own(adapt(chronos_2, frame(df), past_covariates=[]).forecast(), without)
    narrowed = adapt(chronos_2, frame(df), past_covariates=["weather"]).forecast()
    assert_own(narrowed, own(chronos_2, df[["unique_id", "ds", "y", "weather"]]))


@BACKENDS
def test_declared_future_covariates(chronos_2, frame):
    past, future = cases.split(shop())
    known = ["weather", "price", "promo"]
    plan = future[["unique_id", "ds", *known]].replace({"weather": {"rain": "snow"}})
    adapter = adapt(chronos_2, frame(past), future_covariates=known, context_length=30)
    ours = adapter.forecast(X_df=frame(plan.sample(frac=1, random_state=0)))
    assert_own(ours, own(chronos_2, past, future_df=plan, context_length=30))
    with pytest.raises(InvalidInput, match="X_df has no column 'promo'"):
        adapter.forecast(X_df=frame(plan.drop(columns="promo")))


@pytest.mark.parametrize(
    "convert",
    [
        lambda code: code.astype("category"),
        lambda code: code.astype(object),
        lambda code: code.astype("Int64").mask(code == 0),
        lambda code: code.astype("string").mask(code == 0),
        lambda code: (code == 1).astype("boolean").mask(code == 0),
        lambda code: pd.to_datetime(code, unit="D"),
    ],
    ids=["category", "object", "Int64", "string", "boolean", "date"],
)
def test_a_column_is_numbers_or_labels_as_for_the_pipeline(chronos_2, convert):
    df = cases.plain((40, 30))
    past, future = cases.split(df.assign(code=convert(pd.Series(np.arange(70) ** 2 % 7))))
    plan = future.drop(columns="y")
    ours = adapt(chronos_2, past, future_covariates=["code"]).forecast(X_df=plan)
    assert_own(ours, own(chronos_2, past, future_df=plan))


def test_covariates_are_missing_on_dates_with_no_row(chronos_2):
    df = shop().drop(index=[60, 61, 110])
    assert_own(adapt(chronos_2, df).forecast(), own(chronos_2, with_every_date(df)))


def test_undeclared_columns_of_the_future_are_read_with_a_warning(chronos_2):
    past, future = cases.split(shop((40, 30)))
    plan = future[["unique_id", "ds", "price", "weather"]]
    adapter = adapt(chronos_2, past, future_covariates=["price"])
    fitted = SplitConformal(level=60).calibrate_cv(adapter, 3)
    with pytest.warns(UserWarning, match=r"future_covariates=\['price', 'weather'\]"):
        assert_own(fitted.forecast(X_df=plan), own(chronos_2, past, future_df=plan))
    declared = plan.drop(columns="weather")
    assert_own(fitted.forecast(X_df=declared), own(chronos_2, past, future_df=declared))


def test_a_column_that_is_declared_as_past_is_never_read_ahead(chronos_2, recwarn):
    past, future = cases.split(shop((40, 30)))
    ours = adapt(chronos_2, past, past_covariates=["price"]).forecast(X_df=future)
    assert_own(ours, own(chronos_2, past[["unique_id", "ds", "y", "price"]]))
    assert not [each for each in recwarn if "X_df" in str(each.message)]


def test_no_row_of_a_backtest_changes_another(chronos_2):
    """Labels are encoded by the target. Constants are left out: their scale varies with padding."""
    df = shop((45, 38, 21)).drop(columns=["format", "area"])
    backtest = adapt(chronos_2, df, future_covariates=["price", "promo"]).backtest(4)
    for (name, cutoff), window in backtest.groupby(["unique_id", "cutoff"]):
        series = df[df.unique_id == name]
        plan = series.loc[series.ds > cutoff, ["unique_id", "ds", "price", "promo"]].head(H)
        assert_own(window, own(chronos_2, series[series.ds <= cutoff], future_df=plan))


def test_a_backtest_never_reads_the_future_of_an_undeclared_column(chronos_2):
    def backtest(df):
        return adapt(chronos_2, df.assign(copy=df.y, high=df.y > 50)).backtest(3, step_size=2)

    cases.assert_no_leak(
        backtest, cases.plain((40, 39, 30)), cases.START + pd.Timedelta(days=32), "Chronos"
    )


def test_the_leak_check_would_catch_cross_learning(small, monkeypatch):
    def backtest(df):
        return adapt(small, df).backtest(6)

    df, time = cases.plain((40, 39, 30)), cases.START + pd.Timedelta(days=32)
    cases.assert_no_leak(backtest, df, time, "Chronos")
    predict = small.predict
    monkeypatch.setattr(
        small, "predict", lambda *args, **kw: predict(*args, **kw | {"cross_learning": True})
    )
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        cases.assert_no_leak(backtest, df, time, "Chronos")


@pytest.mark.parametrize("value", [np.inf, 1e39])
def test_a_value_that_would_spoil_the_other_series_is_refused(small, value):
    df = cases.panel()
    df.loc[110, "price"] = value
    with pytest.raises(InvalidInput, match="series b, price is infinite"):
        adapt(small, df).forecast()


def test_bolt_ignores_further_columns_and_refuses_named_ones(bolt):
    past, future = cases.split(shop())
    fitted = SplitConformal(by="promo").calibrate_cv(adapt(bolt, past, past_covariates=[]), 30)
    assert_own(fitted.forecast(X_df=future.drop(columns="y")), own(bolt, past))
    for option in ("future_covariates", "past_covariates"):
        with pytest.raises(InvalidInput, match="Chronos-Bolt reads no covariates"):
            adapt(bolt, past, **{option: ["price"]})


def random_state():
    numpy = np.random.get_state()  # noqa: NPY002
    return random.getstate(), numpy[1].tolist(), numpy[2], torch.get_rng_state().tolist()


def test_a_model_id_or_a_folder_is_loaded_and_the_random_state_stays(bolt, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    bolt.model.save_pretrained(tmp_path)
    df, before = cases.plain(), random_state()
    for source in (pretrained.BOLT, tmp_path, str(tmp_path)):
        assert_own(SplitConformal().calibrate_cv(adapt(source, df), 10).forecast(), own(bolt, df))
    assert random_state() == before


def test_the_sampling_pipeline_is_refused_by_name():
    from chronos import ChronosConfig, ChronosModel, ChronosPipeline
    from transformers import T5Config, T5ForConditionalGeneration

    config = ChronosConfig(
        "MeanScaleUniformBins", {"low_limit": -1, "high_limit": 1}, 16, 4, 8, 2, 0, 1, True,
        "seq2seq", 2, 1.0, 5, 1.0,
    )  # fmt: skip
    t5 = T5ForConditionalGeneration(T5Config(vocab_size=8, d_model=4, d_ff=4, num_layers=1))
    pipeline = ChronosPipeline(config.create_tokenizer(), ChronosModel(config, t5))
    with pytest.raises(UnsupportedCapability, match="not a ChronosPipeline"):
        adapt(pipeline, cases.plain())


def test_bad_input_is_refused(small, tmp_path):
    for options, message in [
        ({"pipeline": small.model}, "got a Chronos2Model"),
        ({"pipeline": tmp_path}, "No Chronos model could be loaded"),
        ({"train_df": None}, "needs train_df"),
        ({"future_covariates": ["promo"]}, "covariates are"),
        ({"past_covariates": "price"}, "must be a list"),
        ({"context_length": 0}, "context_length"),
        ({"batch_size": 0}, "batch_size"),
        ({"trained_until": 5}, "such as 2024-01-01"),
        ({"trained_until": "soon"}, "such as 2024-01-01"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            ChronosAdapter(
                **{"pipeline": small, "train_df": cases.panel(), "horizon": H, **options}
            )


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "chronos", None)
    with pytest.raises(ImportError, match="extra `chronos`"):
        adapt(pretrained.BOLT, cases.plain())


def fine_tune(pipeline, folder, **options):
    series = list(cases.matrix(cases.plain()).copy())
    settings = {"num_steps": 1, "batch_size": 2, "finetuned_ckpt_name": "tuned"}
    return pipeline.fit(series, H, output_dir=folder, **settings, **options)


@pytest.fixture(scope="module")
def tuned_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tuning")


@pytest.fixture(scope="module")
def tuned(small, tuned_folder):
    return fine_tune(small, tuned_folder)


def test_the_pipeline_is_untouched_and_forecasts_without_the_dropout_that_fit_leaves(tuned):
    df, weights = shop(), copy.deepcopy(tuned.model.state_dict())
    before = random_state()
    forecast = adapt(tuned, df).forecast()
    assert random_state() == before
    assert all(module.training for module in tuned.model.modules())
    torch.testing.assert_close(tuned.model.state_dict(), weights, rtol=0, atol=0)
    still = copy.deepcopy(tuned)
    still.model.eval()
    assert_own(forecast, own(still, df))


def test_fine_tuning_is_reported_in_memory_and_from_a_folder(small, tuned, tuned_folder):
    from chronos import BaseChronosPipeline

    folder, values = tuned_folder / "tuned", cases.matrix(cases.plain())
    for source in (tuned, folder, BaseChronosPipeline.from_pretrained(folder)):
        with pytest.warns(OverlapWarning, match="looks fine-tuned.*up to 2024-02-17"):
            SplitConformal().calibrate_cv(adapt(source, cases.plain()), 10)
    with pytest.warns(OverlapWarning, match="up to 2024-02-19"):
        SplitConformal(level=60).calibrate(
            adapt(tuned, cases.plain()), [values[:, :50]], values[:, None, 50:53]
        )
    small.save_pretrained(tuned_folder / "copy")
    adapt(tuned_folder / "copy", cases.plain()).backtest(10)


def test_lora_is_reported_in_memory_and_from_a_folder(small, tmp_path):
    pytest.importorskip("peft")
    from chronos import Chronos2Pipeline

    small.save_pretrained(tmp_path / "base")
    base = Chronos2Pipeline.from_pretrained(tmp_path / "base")
    lora, df = fine_tune(base, tmp_path, finetune_mode="lora", learning_rate=0.01), cases.plain()
    loaded = Chronos2Pipeline.from_pretrained(tmp_path / "tuned")
    for source in (lora, tmp_path / "tuned", loaded):
        adapter = adapt(source, df)
        with pytest.warns(OverlapWarning, match="LoRA"):
            adapter.backtest(2)
        assert_own(adapter.forecast(), own(loaded, df))


@BACKENDS
@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_only_windows_before_trained_until_are_reported(tuned, frame, zone):
    df = frame(cases.plain().assign(ds=lambda f: f.ds.dt.tz_localize(zone)))
    adapter = adapt(tuned, df, trained_until="2024-02-17")
    assert as_pandas(adapter.backtest(10)).cutoff.min().day == 17
    with pytest.warns(OverlapWarning, match="6 of 36 windows"):
        adapter.backtest(12)
