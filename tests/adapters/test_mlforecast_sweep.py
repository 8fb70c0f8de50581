"""Every transform of mlforecast, with each kind of regressor and covariate, against its own answers."""

import operator
from functools import partial

import adapter_cases as cases
import numpy as np
import pandas as pd
import pytest
from adapter_cases import H, assert_same
from mlforecast import MLForecast
from mlforecast import lag_transforms as lags
from mlforecast import target_transforms as targets
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PowerTransformer

from conformalforecast.adapters import MLForecastAdapter

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WINDOWS, STEP = 2, 4
STATISTICS = {"Mean": (), "Std": (), "Min": (), "Max": (), "Quantile": (0.3,)}
WINDOWED = {
    **{f"Rolling{name}": (*first, 5) for name, first in STATISTICS.items()},
    **{f"SeasonalRolling{name}": (*first, 6, 2) for name, first in STATISTICS.items()},
    **{f"Expanding{name}": first for name, first in STATISTICS.items()},
    "ExponentiallyWeightedMean": (0.2,),
}


class Log(targets.BaseTargetTransform):
    def fit_transform(self, df):
        return df.assign(y=np.log(df.y))

    update = fit_transform

    def inverse_transform(self, df):
        return df.assign(m=np.exp(df.m))


# The arguments of each exported class.
LAG_TRANSFORMS = {
    **WINDOWED,
    "LookupLag": (["shift"],),
    "Offset": (lags.RollingMean(4), 2),
    "Combine": (lags.RollingMean(3), lags.ExpandingMean(), operator.truediv),
}
TARGET_TRANSFORMS = {
    "BaseTargetTransform": (),
    "Differences": ([1, 7],),
    "AutoDifferences": (2,),
    "AutoSeasonalDifferences": (7, 1, 5),
    "AutoSeasonalityAndDifferences": (8, 1, 5),
    "LocalStandardScaler": (),
    "LocalMinMaxScaler": (),
    "LocalRobustScaler": ("iqr",),
    "LocalBoxCox": (),
    "GlobalSklearnTransformer": (PowerTransformer(),),
}
COVARIATES = {
    "none": [],
    "numeric": ["price", "size"],
    "categorical": ["offer", "region"],
}
BOTH = ["offer", "price", "region", "size"]
POOLS = {"global_": True, "groupby": ["size"], "partition_by": ["shift"]}


def regressor(library, categorical):
    if library == "scikit-learn":
        coded = make_column_transformer((OneHotEncoder(), categorical), remainder="passthrough")
        return make_pipeline(coded, Ridge())
    if library == "xgboost":
        from xgboost import XGBRegressor

        return XGBRegressor(n_estimators=6, n_jobs=1, enable_categorical=True)
    if library == "catboost":
        from catboost import CatBoostRegressor

        quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
        return CatBoostRegressor(iterations=6, cat_features=tuple(categorical), **quiet)
    return cases.lightgbm()


def data(columns):
    """Only the last series has a trend, so that automatic differences differ between series."""
    df = cases.panel((75, 65, 75, 75), starts=(0, 10, 0, 0))
    day = (df.ds - cases.START).dt.days
    offer = np.random.default_rng(1).choice(["none", "half", "gift"], len(df))
    df = df.assign(
        y=df.y + 3 * (offer == "half") + day * (df.unique_id == "d"),
        offer=pd.Categorical(offer, ["none", "half", "gift"]),
        region=pd.Categorical(np.where(df.unique_id < "c", "south", "north")),
        shift=day // 12 % 2,
    )
    return df[["unique_id", "ds", "y", *columns]]


def with_transform(name, model, **pool):
    if name in LAG_TRANSFORMS:
        options = {"lag_transforms": {1: [getattr(lags, name)(*LAG_TRANSFORMS[name], **pool)]}}
    else:
        kind = Log if name == "BaseTargetTransform" else getattr(targets, name)
        options = {"target_transforms": [kind(*TARGET_TRANSFORMS[name])]}
    return MLForecast({"m": model}, "D", lags=[1, 7], **options)


class Case:
    """mlforecast gets copies of the frame, since it may overwrite them."""

    def __init__(self, name, model, columns, *, pool=None, **options):
        self.new = partial(with_transform, name, model, **({pool: POOLS[pool]} if pool else {}))
        self.learns = name in TARGET_TRANSFORMS
        columns = columns + ["shift"] * (name == "LookupLag" or pool == "partition_by")
        static = [each for each in ("region", "size") if each in columns]
        self.options = {"static_features": static, **options}
        everything = data(columns)
        self.df = cases.split(everything)[0]
        self.X_df = everything.drop(columns=["y", *static]) if columns else None

    def fitted(self, until=None):
        rows = self.df if until is None else self.df[self.df.ds <= until]
        return self.new().fit(rows.copy(), **self.options)

    def cross_validation(self, *, refit):
        options = {"step_size": STEP, "refit": refit, **self.options}
        return self.new().cross_validation(self.df.copy(), WINDOWS, H, **options)

    def by_updating(self):
        first, second = self.df.ds.max() - pd.to_timedelta([H + STEP, H], "D")
        mlf = self.fitted(first)
        earlier = mlf.predict(H, X_df=self.X_df).assign(cutoff=first)
        mlf.update(self.df[self.df.ds.between(first, second, "right")])
        return pd.concat([earlier, mlf.predict(H, X_df=self.X_df).assign(cutoff=second)])

    def check_forecast(self, mlf):
        adapter = MLForecastAdapter(mlf, self.df, horizon=H)
        assert_same(adapter.forecast(X_df=self.X_df), mlf.predict(H, X_df=self.X_df), "m", rtol=0)
        return adapter

    def check_forecast_and_backtest(self):
        adapter = self.check_forecast(self.fitted())
        # `cross_validation` lets a transform learn anew at each window, and `update` does not.
        theirs = self.by_updating() if self.learns else self.cross_validation(refit=False)
        assert_same(adapter.backtest(WINDOWS, step_size=STEP), theirs, "m")


def test_the_sweep_has_every_exported_transform():
    assert set(LAG_TRANSFORMS) == set(lags.__all__)
    assert set(TARGET_TRANSFORMS) == set(targets.__all__)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [*LAG_TRANSFORMS, *TARGET_TRANSFORMS])
def test_refitting_updating_and_other_histories(name):
    case = Case(name, cases.lightgbm(), BOTH)
    df, start = case.df, cases.START + pd.Timedelta(days=67)
    mlf = case.fitted(start)
    # With a pooled transform, mlforecast takes only one date at a time from pandas.
    for _, rows in df[df.ds > start].groupby("ds"):
        mlf.update(rows)
    adapter = case.check_forecast(mlf)
    theirs = case.cross_validation(refit=True)
    assert_same(adapter.backtest(WINDOWS, step_size=STEP, refit=True), theirs, "m")
    other = df.groupby("unique_id").tail(50)
    theirs = mlf.predict(H, new_df=other.copy(), X_df=case.X_df)
    assert_same(adapter.forecast(other, case.X_df), theirs, "m", rtol=0)


@pytest.mark.sweep
@pytest.mark.parametrize("name", TARGET_TRANSFORMS)
def test_each_target_transform_of_a_direct_model(name):
    Case(name, cases.lightgbm(), BOTH, max_horizon=H).check_forecast_and_backtest()


@pytest.mark.sweep
@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("name", WINDOWED)
def test_each_pooled_transform(name, pool):
    Case(name, cases.lightgbm(), BOTH, pool=pool).check_forecast_and_backtest()


@pytest.mark.sweep
@pytest.mark.parametrize("covariates", COVARIATES)
@pytest.mark.parametrize("library", ["scikit-learn", "lightgbm", "xgboost", "catboost"])
@pytest.mark.parametrize("name", [*LAG_TRANSFORMS, *TARGET_TRANSFORMS])
def test_each_transform(name, library, covariates):
    model = regressor(library, COVARIATES[covariates] if covariates == "categorical" else [])
    Case(name, model, COVARIATES[covariates]).check_forecast_and_backtest()
