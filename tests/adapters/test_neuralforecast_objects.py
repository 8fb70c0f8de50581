"""Loaded objects, searches, several models, and models that cannot be served."""

import warnings
from types import SimpleNamespace

import adapter_cases as cases
import numpy as np
import optuna
import pytest
from adapter_cases import H, assert_same, network
from neural_cases import FLOAT32, adapt, by_cutoff, fit, record
from neuralforecast import NeuralForecast
from neuralforecast.auto import AutoMLP, OptunaOptions
from neuralforecast.losses.pytorch import DistributionLoss, MQLoss
from neuralforecast.models import HINT

from conformalforecast import InvalidInput, UnsupportedCapability
from conformalforecast.adapters import neural_search

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def auto(num_samples=1, **options):
    def config(trial):
        rate = trial.suggest_float("learning_rate", 1e-3, 1e-1)
        return {"input_size": 7, "hidden_size": 4, "learning_rate": rate, **cases.TRAINING}

    return AutoMLP(h=H, config=config, num_samples=num_samples, backend="optuna", **options)


def reloaded(nf, folder):
    nf.save(str(folder), overwrite=True)
    return NeuralForecast.load(str(folder))


def test_fit_kwargs_bring_back_the_validation_size_of_a_loaded_model(tmp_path):
    df = cases.plain()
    nf = fit(df, network(early_stop_patience_steps=1, val_check_steps=1), val_size=20)
    loaded = reloaded(nf, tmp_path)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*val_size")
        original, told = adapt(nf, df), adapt(loaded, df, fit_kwargs={"val_size": 20})
    assert_same(told.backtest(1), original.backtest(1), "MLP")
    with pytest.warns(UserWarning, match="MLP does not remember the val_size.*fit_kwargs"):
        untold = adapt(loaded, df)
    assert not np.allclose(untold.backtest(1).MLP, original.backtest(1).MLP)


@pytest.mark.parametrize(
    ("fit_kwargs", "message"),
    [
        ([("val_size", 3)], "must be a dict"),
        ({"valsize": 3}, "cannot take 'valsize'. It takes .*val_size"),
        ({"val_df": None}, "window's future"),
        ({"static_df": None}, "argument of the adapter"),
        ({"use_init_models": False}, "fresh ones"),
        ({"val_size": 2}, "at least h=3"),
        ({"val_size": 4.5}, "val_size"),
        ({"val_size": 0}, "stops early"),
    ],
)
def test_unusable_fit_kwargs(fit_kwargs, message):
    nf = NeuralForecast([network(early_stop_patience_steps=1)], freq="D")
    with pytest.raises(InvalidInput, match=message):
        adapt(nf, cases.plain(), fit_kwargs=fit_kwargs)


def test_a_search_validates_on_the_given_size(monkeypatch):
    df = cases.plain()
    nf = fit(df, auto(), val_size=9)
    with pytest.warns(UserWarning, match="AutoMLP does not remember the val_size"):
        adapt(nf, df)
    fits = record(monkeypatch, "_fit")
    adapt(nf, df, fit_kwargs={"val_size": 9}).backtest(1)
    assert [model.val_size for model in fits] == [9, 0]


def test_a_loaded_search_is_reported(tmp_path):
    df = cases.plain()
    loaded = reloaded(fit(df, auto()), tmp_path)
    with pytest.warns(UserWarning, match="AutoMLP was loaded without its search"):
        adapter = adapt(loaded, df)
    assert_same(adapter.forecast(), loaded.predict(), "AutoMLP")


def test_a_stored_study_is_neither_changed_nor_read(tmp_path, monkeypatch):
    store = {"storage": f"sqlite:///{tmp_path}/trials.db", "study_name": "mine"}
    options = OptunaOptions(create_study_kwargs={"load_if_exists": True, **store})
    df, heard = cases.plain(), []
    # The best stored trial may come from any data, so old weights do not make an old model.
    model = auto(optuna_options=options, callbacks=[lambda *event: heard.append(event)])
    nf = fit(cases.split(df, 20)[0], model)
    (trial,) = optuna.load_study(**store).trials
    fits = record(monkeypatch, "_fit")
    adapt(nf, df).backtest(1)
    assert len(fits) == 2 and fits[-1].learning_rate != trial.params["learning_rate"]
    assert optuna.get_all_study_names(store["storage"]) == ["mine"]
    assert optuna.load_study(**store).trials == nf.models[0].results.trials == [trial]
    assert len(heard) == 1
    assert nf.models[0].optuna_options == options


def test_a_search_that_predates_the_windows_is_not_repeated(monkeypatch):
    df = cases.plain()
    nf = fit(cases.split(df, 20)[0], auto())
    fits = record(monkeypatch, "_fit")
    ours = adapt(nf, df).backtest(1)
    assert not fits
    assert_same(ours, by_cutoff(nf, df, ours.cutoff), "AutoMLP")


def test_rays_settings_are_kept_from_the_users_study_and_folder(tmp_path):
    """On the settings alone, since Ray is never started."""
    from ray.air import RunConfig
    from ray.tune import uniform
    from ray.tune.search.optuna import OptunaSearch

    storage = optuna.storages.InMemoryStorage()
    searcher = OptunaSearch({"x": uniform(0, 1)}, "loss", "min", storage=storage)
    run = RunConfig(name="mine", storage_path=str(tmp_path), stop={"training_iteration": 2})
    settings = SimpleNamespace(
        backend="ray", search_alg=searcher, ray_options=SimpleNamespace(run_config=run)
    )
    assert neural_search.has_stored_trials(settings)
    neural_search.detach(settings)
    assert searcher.suggest("first")
    assert not optuna.load_study(study_name="optuna", storage=storage).trials
    with neural_search.scratch_folder(settings):
        ours = settings.ray_options.run_config
        assert ours.stop == run.stop and ours.storage_path != run.storage_path


def hint():
    summing = np.array([[1.0, 1], [1, 0], [0, 1]])
    return HINT(H, summing, network(loss=DistributionLoss("Normal")), "BottomUp", alias="total")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (hint, "total cannot be served: HINT"),
        (lambda: auto(0, alias="stored"), "stored cannot be served: its search relies"),
    ],
)
def test_a_model_that_cannot_be_served_is_refused_by_name(build, message):
    df, nf = cases.plain(), NeuralForecast([build(), network()], freq="D")
    with pytest.raises(UnsupportedCapability, match=message):
        adapt(nf, df)
    assert adapt(nf, df, model_name="MLP").backtest(1).MLP.notna().all()


def test_several_models_are_each_served_as_alone():
    builders = {
        "MLP": lambda: network(futr_exog_list=["price"], loss=MQLoss(level=[80])),
        "MLP1": lambda: network(input_size=12, loss=DistributionLoss("Normal", num_samples=20)),
        "TSMixer": lambda: network("TSMixer", n_series=3, loss=MQLoss(level=[80])),
    }
    df, future = cases.split(cases.panel((60, 60, 40), starts=(0, 0, 20)))
    nf = fit(df, *(build() for build in builders.values()))
    adapter, theirs = adapt(nf, df), nf.predict(futr_df=future)
    assert adapter.model_names == list(builders)
    backtest, forecast = adapter.backtest(3, quantiles=[0.9]), adapter.forecast(X_df=future)
    for name, build in builders.items():
        assert_same(forecast, theirs, name, name if name in theirs else f"{name}-median")
        alone = adapt(NeuralForecast([build()], freq="D"), df)
        expected = alone.backtest(3, quantiles=[0.9])
        for suffix in ("", "-hi-80"):
            assert_same(backtest, expected, name + suffix, alone.model_name + suffix, rtol=0)


@pytest.mark.parametrize("labels", [[10, 50], ["no", "yes"]])
def test_a_column_that_another_model_declares_categorical_is_encoded_for_all(labels):
    def both(df):
        text = {"cat_exog_list": ["promo"], "categorical_cardinalities": {"promo": 2}}
        return fit(df, network(futr_exog_list=["promo"], **text), network(futr_exog_list=["promo"]))

    whole = cases.plain().assign(promo=lambda df: np.where(df.index % 4, *labels))
    df, future = cases.split(whole)
    nf = both(df)
    adapter = adapt(nf, df, model_name="MLP1")
    assert_same(adapter.forecast(X_df=future), nf.predict(futr_df=future), "MLP1")
    ours = adapter.backtest(2)
    theirs = by_cutoff(both(df[df.ds <= ours.cutoff.min()]), df, ours.cutoff)
    assert_same(ours, theirs, "MLP1", rtol=FLOAT32)
