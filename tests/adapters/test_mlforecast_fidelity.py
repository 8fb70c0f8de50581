"""Objects whose state or training is not that of one plain `fit`."""

import copy
import inspect
import pickle
import warnings

import adapter_cases as cases
import lightgbm as lgb
import numpy as np
import optuna
import pandas as pd
import polars as pl
import pytest
from adapter_cases import H, assert_same, lightgbm
from mlforecast import MLForecast
from mlforecast import lag_transforms as lags
from mlforecast import target_transforms as targets
from mlforecast.auto import AutoMLForecast, AutoModel
from mlforecast.lgb_cv import LightGBMCV
from sklearn.ensemble import RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

from conformalforecast import InvalidInput, SplitConformal, UnsupportedCapability
from conformalforecast.adapters import MLForecastAdapter, ml_recipe, ml_search

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DF = cases.plain()
# The first cutoff of `backtest(4)`, and the rows that it sees.
FIRST = DF.ds.max() - pd.Timedelta(days=H + 3)
EARLY = DF[DF.ds <= FIRST]


def adapt(mlf, df=DF, **options):
    return MLForecastAdapter(mlf, df, **{"horizon": H, **options})


def new(model=None, **options):
    models = model if isinstance(model, dict) else {"m": Ridge() if model is None else model}
    return MLForecast(models, **{"freq": "D", "lags": [1, 7], **options})


def first_window(adapter):
    backtest = adapter.backtest(4)
    return backtest[backtest.cutoff == FIRST]


def cross_validation(mlf, df=DF, **options):
    return mlf.cross_validation(df, 4, H, step_size=1, refit=False, **options)


@pytest.fixture
def calls(monkeypatch):
    """The names of the methods of `MLForecast` that are called."""
    seen = []

    def spy(name, method):
        return lambda *args, **options: seen.append(name) or method(*args, **options)

    for name in ("fit", "predict"):
        monkeypatch.setattr(MLForecast, name, spy(name, getattr(MLForecast, name)))
    return seen


@pytest.mark.parametrize(
    "options",
    [
        {"target_transforms": [targets.AutoDifferences(1)]},
        {"target_transforms": [targets.Differences([7]), targets.LocalMinMaxScaler()]},
        {"lag_transforms": {1: [lags.ExpandingMean(), lags.ExponentiallyWeightedMean(0.5)]}},
    ],
)
def test_the_forecast_after_update_is_the_users(options):
    df = DF.assign(y=DF.y + 2 * (DF.ds - cases.START).dt.days.sub(30).clip(lower=0))
    early, late = cases.split(df, 30)
    mlf = new(**options).fit(early)
    mlf.update(late)
    theirs = mlf.predict(H)
    assert not np.allclose(theirs.m, copy.copy(mlf).predict(H, new_df=df).m)
    assert_same(adapt(mlf, df).forecast(), theirs, "m", rtol=0)
    assert_same(adapt(mlf, df[df.unique_id == "b"]).forecast(), theirs[H : 2 * H], "m", rtol=0)


def test_a_backtest_keeps_the_differences_that_its_fit_chose():
    start = DF.ds.max() - pd.Timedelta(days=H + 20)
    df = DF.assign(y=DF.y + 2 * (DF.ds - start).dt.days.clip(lower=0))
    mlf = new(target_transforms=[targets.AutoDifferences(1)])
    backtest = adapt(mlf, df).backtest(2, step_size=20)
    last, history = backtest[backtest.cutoff > start], cases.split(df)[0]
    mlf.fit(df[df.ds <= start]).update(history[history.ds > start])
    assert_same(last, mlf.predict(H), "m")
    assert not np.allclose(last.m, mlf.predict(H, new_df=history).m)


def test_a_short_keep_last_n_shortens_the_forecasts_history():
    mlf = new(lag_transforms={1: [lags.RollingMean(20, 1)]}).fit(DF, keep_last_n=8)
    assert_same(adapt(mlf).forecast(), mlf.predict(H), "m", rtol=0)


@pytest.mark.parametrize("transforms", [None, [targets.LocalStandardScaler()]])
def test_other_actuals_on_the_same_dates_are_not_taken_for_the_stored_ones(transforms):
    mlf, other = new(target_transforms=transforms).fit(DF), cases.plain(seed=1)
    assert_same(adapt(mlf, other).forecast(), mlf.predict(H, new_df=other), "m", rtol=0)


@pytest.mark.parametrize(
    ("pool", "transform"),
    [("groupby", targets.LocalStandardScaler()), ("partition_by", targets.Differences([1]))],
)
def test_a_target_that_mlforecast_overwrote_is_refused(pool, transform):
    df = cases.panel().drop(columns="price")
    features = {1: [lags.RollingMean(3, **{pool: ["size"]})]}
    mlf = new(lag_transforms=features, target_transforms=[transform])
    overwritten, X_df = df.copy(), cases.panel((63, 63, 63))[["unique_id", "ds", "size"]]
    mlf.fit(overwritten)
    with pytest.raises(InvalidInput, match=r"'y' in train_df has been through.*df.copy\(\)"):
        adapt(mlf, overwritten)
    before = df.copy()
    adapter = adapt(mlf, df)
    assert_same(adapter.forecast(X_df=X_df), mlf.predict(H, X_df=X_df), "m", rtol=0)
    adapter.backtest(1), adapter.forecast(df, X_df)
    pd.testing.assert_frame_equal(df, before)


@pytest.mark.parametrize("rows", [20, 45])
def test_preprocess_on_older_data_does_not_date_the_model(rows):
    mlf = new(DecisionTreeRegressor(random_state=0)).fit(DF)
    expected = adapt(mlf).backtest(10)
    own = mlf.predict(H)
    mlf.preprocess(cases.split(DF, rows)[0])
    assert_same(adapt(mlf).backtest(10), expected, "m")
    assert_same(adapt(mlf).forecast(), own, "m")
    values = cases.matrix(DF)
    window = adapt(mlf)._forecast_held_out([values[:, :-H]], [])[0]
    assert abs(window.point - values[:, -H:]).mean() > 0.5


def test_an_older_model_that_no_copy_reproduces_is_trained_anew():
    mlf = new().fit(cases.plain((40, 40, 40), seed=1))
    assert_same(adapt(mlf).backtest(4), cross_validation(new()), "m")


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
@pytest.mark.parametrize("is_replaced", [False, True])
def test_zoned_polars_dates(zone, is_replaced):
    # The clocks change in the windows, so that mlforecast's days in UTC are not the frame's.
    everything = cases.panel(starts=(36, 36, 36)).drop(columns="size")
    df, future = cases.split(everything)

    def zoned(frame):
        return pl.from_pandas(frame).with_columns(pl.col("ds").dt.replace_time_zone(zone))

    mlf = new(freq="1d").fit(zoned(df), static_features=[], validate_data=False)
    X_df = mlf.make_future_dataframe(H).with_columns(price=future.price.to_numpy())
    if is_replaced:
        mlf.predict(H, new_df=zoned(df), X_df=X_df)
    adapter = adapt(mlf, zoned(df), fit_kwargs={"dropna": True})
    forecast = SplitConformal().calibrate_cv(adapter, 4).forecast(X_df=zoned(future))
    np.testing.assert_array_equal(forecast["m"], mlf.predict(H, X_df=X_df)["m"])
    assert forecast["ds"].to_list() == zoned(future)["ds"].to_list()
    theirs = cross_validation(new(), df, static_features=[]).sort_values(cases.KEYS)
    np.testing.assert_allclose(adapter.backtest(4)["m"], theirs.m)


@pytest.mark.parametrize("options", [{}, {"max_horizon": H}, {"horizons": [1, H]}])
def test_a_loaded_object_is_served_like_the_saved_one(tmp_path, options):
    mlf = new(lightgbm()).fit(DF, **options)
    mlf.save(tmp_path)
    loaded = adapt(MLForecast.load(tmp_path))
    pd.testing.assert_frame_equal(loaded.backtest(4), adapt(mlf).backtest(4))
    assert_same(loaded.forecast().dropna(), mlf.predict(H), "m")


@pytest.mark.parametrize("declared", [{}, {"m": Ridge()}, {"other": lightgbm()}])
def test_models_that_are_set_by_hand_are_the_ones_served(declared):
    mlf = new(declared)
    mlf.models_ = {"m": Ridge(alpha=500).fit(*mlf.preprocess(DF, return_X_y=True))}
    assert_same(adapt(mlf).forecast(), mlf.predict(H), "m")
    assert_same(adapt(mlf).backtest(4), cross_validation(new(Ridge(alpha=500))), "m")


@pytest.mark.parametrize(
    "train",
    [
        lambda X, y: lgb.train({"verbose": -1, "num_threads": 1}, lgb.Dataset(X, y), 2),
        lambda X, y: FrozenEstimator(Ridge().fit(X, y)),
    ],
)
def test_a_model_that_cannot_be_trained_anew_is_refused_by_name(train):
    mlf = new().fit(DF)
    mlf.models_["own"] = train(*mlf.preprocess(DF, return_X_y=True))
    with pytest.raises(UnsupportedCapability, match="No copy of 'own'"):
        adapt(mlf)
    assert_same(adapt(mlf, model_name="m").forecast(), mlf.predict(H), "m")


def test_a_lost_dropna_is_asked_for():
    mlf = new(lightgbm()).fit(DF, dropna=False)
    mlf.predict(H, new_df=DF)
    with pytest.warns(UserWarning, match="forgets `dropna`"):
        adapt(mlf)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        adapter = adapt(mlf, fit_kwargs={"dropna": False})
    assert_same(adapter.backtest(4), cross_validation(new(lightgbm()), dropna=False), "m")


def test_an_unfitted_object_is_trained_with_fit_kwargs():
    df, future = cases.split(
        cases.panel().assign(w=lambda f: f.price**4).rename(columns={"y": "q"})
    )
    options = {"target_col": "q", "static_features": [], "max_horizon": H, "weight_col": "w"}
    adapter = MLForecastAdapter(new(), df, fit_kwargs=options)
    X_df = future.drop(columns=["q", "w"])
    assert_same(adapter.forecast(X_df=X_df), new().fit(df, **options).predict(H, X_df=X_df), "m")
    assert_same(adapter.backtest(4), cross_validation(new(), df, **options), "m")


def test_an_object_from_lightgbm_cv_is_served():
    search = LightGBMCV("D", lags=[1, 7])
    search.fit(DF, 1, H, num_iterations=2, params={"verbose": -1, "n_jobs": 1}, verbose_eval=False)
    mlf = MLForecast.from_cv(search)
    assert_same(adapt(mlf).forecast(), mlf.fit(DF).predict(H), "LGBMRegressor")


def stopping(validation):
    """A fitted object that stops early on the features of a frame, and the arguments of its fit."""
    mlf = new(lightgbm().set_params(n_estimators=40, learning_rate=0.6))
    X, y = mlf.preprocess(validation, return_X_y=True)
    arguments = {"eval_set": [(X, y)], "callbacks": [lgb.early_stopping(2, verbose=False)]}
    return mlf, {"models_fit_kwargs": {"m": arguments}}


def test_a_validation_set_from_other_data_is_used_as_given():
    mlf, options = stopping(cases.plain(seed=1))
    ours = first_window(adapt(mlf.fit(DF, **options), fit_kwargs=options))
    with pytest.warns(UserWarning, match="m was stopped early"):
        unstopped = first_window(adapt(mlf))
    assert_same(ours, mlf.fit(EARLY, **options).predict(H), "m")
    assert not np.allclose(ours.m, unstopped.m)


def test_a_validation_set_that_holds_the_windows_does_not_reach_them():
    def backtest(df):
        mlf, options = stopping(df.groupby("unique_id").tail(14))
        return adapt(mlf.fit(df, **options), df, fit_kwargs=options).backtest(4)

    cases.assert_no_leak(backtest, DF, FIRST, "m")


def test_a_backtest_does_not_continue_from_a_trained_model():
    options = {"models_fit_kwargs": {"m": {"init_model": new(lightgbm()).fit(DF).models_["m"]}}}
    adapter = adapt(new(lightgbm()), fit_kwargs=options)
    assert_same(adapter.forecast(), new(lightgbm()).fit(DF, **options).predict(H), "m")
    assert_same(adapter.backtest(4), cross_validation(new(lightgbm())), "m")


def test_catboost_gets_its_arguments_and_writes_no_files(tmp_path, monkeypatch):
    from catboost import CatBoostRegressor

    def fitted(rows):
        return new(CatBoostRegressor(iterations=4, verbose=False)).fit(rows, **options)

    df = DF.assign(kind=DF.unique_id)
    options = {"models_fit_kwargs": {"m": {"cat_features": ["kind"]}}}
    monkeypatch.chdir(tmp_path)
    mlf, theirs = fitted(df), fitted(df[df.ds <= FIRST]).predict(H)
    (tmp_path / "catboost_info").rename(tmp_path / "theirs")
    assert_same(first_window(adapt(mlf, df, fit_kwargs=options)), theirs, "m")
    assert not (tmp_path / "catboost_info").exists()
    with pytest.raises(InvalidInput, match="pass fit_kwargs"):
        adapt(mlf, df).backtest(4)


@pytest.mark.parametrize(
    ("fit_kwargs", "message"),
    [
        (["dropna"], "must be a dict"),
        ({"drop_na": False}, r"\['drop_na'\], but the object's `fit` takes"),
        ({"max_horizon": H}, "the fitted object forecasts with None"),
        ({"static_features": []}, r"forecasts with \['size'\]"),
        ({"models_fit_kwargs": {"n": {}}}, r"names \['n'\]"),
        ({"models_fit_kwargs": {"m": 1}}, "a dict for each model"),
        ({"models_fit_kwargs": {"m": {"sample_weight": [1]}}}, "sample_weight of 'm'.*weight_col"),
    ],
)
def test_bad_fit_kwargs_are_refused(fit_kwargs, message):
    df = cases.panel().drop(columns="price")
    with pytest.raises((InvalidInput, UnsupportedCapability), match=message):
        adapt(new().fit(df), df, fit_kwargs=fit_kwargs)


@pytest.mark.parametrize(
    ("library", "options"),
    [(MLForecast, ml_recipe.FIT_OPTIONS), (AutoMLForecast, ml_search.SEARCH_OPTIONS)],
)
def test_fit_kwargs_may_hold_every_argument_of_fit(library, options):
    given = dict.fromkeys(list(inspect.signature(library.fit).parameters)[2:])
    assert set(ml_recipe.read_fit_kwargs(given, options)) <= set(given) >= set(options)


class Shrunk(Ridge):
    """Its forecast of one row depends on the others in the call."""

    def predict(self, X):
        values = super().predict(X)
        return 0.9 * values + 0.1 * values.mean()


def days_since_first(dates):
    return (dates - dates.min()).days


@pytest.mark.parametrize("options", [{"model": Shrunk()}, {"date_features": [days_since_first]}])
def test_windows_are_not_stacked_where_that_changes_the_answer(options):
    assert_same(adapt(new(**options).fit(DF)).backtest(4), cross_validation(new(**options)), "m")


def test_series_that_end_on_other_dates_do_not_share_a_call_where_that_would_leak():
    def backtest(df):
        return adapt(new(Shrunk()), df).backtest(1)

    cases.assert_no_leak(backtest, cases.plain((60, 59)), cases.START + pd.Timedelta(days=55), "m")


def test_stacked_windows_take_one_call_and_one_check(calls):
    adapt(new()).backtest(20)
    assert calls == ["fit", "predict", "predict"]


@pytest.mark.parametrize("options", [{}, {"max_horizon": H}])
def test_several_models_share_a_fit_and_each_is_served_as_if_alone(calls, options):
    forests = {name: RandomForestRegressor(2) for name in "ab"}
    mlf = new({"c": LinearRegression(copy_X=False), **forests, "d": Shrunk()})
    together = adapt(mlf, fit_kwargs=options)
    backtest, forecast = together.backtest(2), together.forecast()
    assert together.model_names == list("cabd") and calls.count("fit") == 2
    for name in together.model_names:
        alone = adapt(mlf, model_name=name, fit_kwargs=options)
        assert_same(backtest, alone.backtest(2), name, rtol=0)
        assert_same(forecast, alone.forecast(), name, rtol=0)


def test_the_users_objects_are_untouched():
    df = cases.panel().drop(columns="price").assign(w=1.0)
    transforms = [targets.AutoDifferences(1), targets.LocalStandardScaler()]
    mlf = new(lag_transforms={1: [lags.ExpandingMean()]}, target_transforms=transforms)
    options = {"models_fit_kwargs": {"m": {}}, "weight_col": "w"}
    mlf.fit(df, **options)
    before = pickle.dumps((mlf, df, options))
    fitted = SplitConformal().calibrate_cv(adapt(mlf, df, fit_kwargs=options), 4)
    fitted.forecast(), fitted.forecast(df=df[:-1])
    assert pickle.dumps((mlf, df, options)) == before


SEARCH = {"n_windows": 1, "h": H, "num_samples": 2}


def search(df, names="m", **options):
    def features(trial):
        return {"lags": [trial.suggest_int("lag", 1, 7)], "target_transforms": scalers}

    def space(trial):
        return {"alpha": trial.suggest_float("alpha", 0.1, 300)}

    scalers = [targets.LocalStandardScaler()]
    models = {name: AutoModel(Ridge(fit_intercept=name == "m"), space) for name in names}
    return AutoMLForecast(models, "D", init_config=features).fit(df, **SEARCH, **options)


def test_a_backtest_repeats_the_search_without_its_windows():
    storage = optuna.storages.InMemoryStorage()
    optuna.create_study(storage=storage)
    stored = {"study_kwargs": {"storage": storage}}
    auto = search(DF, **stored)
    adapter = adapt(auto, fit_kwargs=SEARCH | stored)
    assert_same(first_window(adapter), search(EARLY).predict(H), "m")
    assert len(storage.get_all_studies()) == 2
    assert_same(adapter.forecast(), auto.predict(H), "m", rtol=0)
    with pytest.warns(UserWarning, match="does not remember the arguments of its search"):
        adapt(auto)
    cases.assert_no_leak(lambda df: adapt(search(df), df).backtest(2, step_size=3), DF, FIRST, "m")


def test_tuned_models_are_served_side_by_side_or_as_an_ensemble():
    auto = search(DF, "mn")
    both, mean = (adapt(auto, model_name=names, fit_kwargs=SEARCH) for names in (None, ["m", "n"]))
    for name in "mn":
        assert_same(both.forecast(), auto.predict(H), name, rtol=0)
    assert_same(mean.backtest(1), both.backtest(1).eval("ensemble = (m + n) / 2"), "ensemble")
    with pytest.raises(InvalidInput, match="has not searched yet"):
        adapt(AutoMLForecast(auto.models, "D", season_length=7))
