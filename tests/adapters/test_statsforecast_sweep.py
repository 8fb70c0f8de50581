"""Every model class of statsforecast, with each kind of exogenous column, against the library."""

import inspect
import pickle

import adapter_cases as cases
import numpy as np
import pandas as pd
import pytest
from adapter_cases import H, assert_same
from sklearn.linear_model import Ridge
from statsforecast import StatsForecast, models
from statsforecast.utils import ConformalIntervals

from conformalforecast import AutoConformal, SupportsQuantiles, UnsupportedCapability
from conformalforecast.adapters import StatsForecastAdapter

pytestmark = [pytest.mark.sweep, pytest.mark.filterwarnings("ignore")]

WINDOWS = 3
CLASSES = {
    name: kind
    for name, kind in vars(models).items()
    if inspect.isclass(kind) and hasattr(kind, "predict") and not name.startswith("_")
}
# Each class gets those of these arguments that it takes.
ARGUMENTS = {
    "season_length": 7,
    "order": (1, 0, 0),
    "lags": 2,
    "window_size": 2,
    "test_size": H,
    "alpha_d": 0.2,
    "alpha_p": 0.2,
    "constant": 1.5,
    "nmodels": 6,
    "use_arma_errors": False,
}
OWN_ARGUMENTS = {
    "SimpleExponentialSmoothing": {"alpha": 0.3},
    "SeasonalExponentialSmoothing": {"alpha": 0.3},
    "SklearnModel": {"model": Ridge()},
    "AutoTBATS": {"use_boxcox": False, "use_damped_trend": False},
}
EXOGENOUS = {
    "none": [],
    "numeric": ["price"],
    "categorical": ["promo"],
    "both": ["promo", "price"],
}
# The library fails on the first, and gives only NaN for the others.
UNSERVED = {("SklearnModel", "none"), *(("NaNModel", kind) for kind in EXOGENOUS)}


def build(name, **options):
    taken = inspect.signature(CLASSES[name]).parameters
    shared = {key: value for key, value in ARGUMENTS.items() if key in taken}
    model = CLASSES[name](**shared, **OWN_ARGUMENTS.get(name, {}), **options)
    return StatsForecast([model], freq="D")


def data(exogenous):
    df = cases.panel((50, 43), starts=(0, 7))
    promo = np.arange(len(df)) % 4 == 1
    df = df.assign(y=df.y + 5 * promo, promo=pd.Categorical(np.where(promo, "on", "off")))
    df, future = cases.split(df[["unique_id", "ds", "y", *EXOGENOUS[exogenous]]])
    return df, future.drop(columns="y") if EXOGENOUS[exogenous] else None


def adapt(sf, df):
    return StatsForecastAdapter(sf, df, horizon=H)


def test_no_exported_class_is_left_out():
    assert set(models.__all__) <= set(CLASSES)


@pytest.mark.parametrize("exogenous", EXOGENOUS)
@pytest.mark.parametrize("name", CLASSES)
def test_forecasts_and_backtests_are_the_librarys(name, exogenous):
    df, X_df = data(exogenous)
    if (name, exogenous) in UNSERVED:
        assert_library_has_no_forecast(build(name), df, X_df)
        with pytest.raises(UnsupportedCapability, match=repr(build(name).models[0])):
            adapt(build(name), df)
        return
    sf = build(name).fit(df)
    column, state, adapter = repr(sf.models[0]), pickle.dumps(sf), adapt(sf, df)
    forecast = adapter.forecast(X_df=X_df)
    once, always = (adapter.backtest(WINDOWS, refit=refit) for refit in (False, True))
    assert pickle.dumps(sf) == state

    assert_same(forecast, sf.predict(H, X_df), column)
    unfitted = adapt(build(name), df).forecast(X_df=X_df)
    assert_same(unfitted, build(name).forecast(H, df, X_df), column)
    assert_same(always, build(name).cross_validation(H, df, WINDOWS), column)
    # The library refuses to fit once without `forward`, and the adapter then refits.
    refit = not hasattr(sf.models[0], "forward")
    assert_same(once, build(name).cross_validation(H, df, WINDOWS, refit=refit), column)


def assert_library_has_no_forecast(sf, df, X_df):
    if isinstance(sf.models[0], models.NaNModel):
        assert sf.fit(df).predict(H, X_df)["NaNModel"].isna().all()
    else:
        with pytest.raises(ValueError):
            sf.fit(df)


@pytest.mark.parametrize("name", sorted(set(CLASSES) - {"NaNModel"}))
def test_no_window_sees_its_future(name):
    df, _ = data("numeric")
    column = repr(build(name).models[0])
    cutoff = df.ds.max() - pd.Timedelta(days=H + 1)
    changed = df.assign(y=df.y.where(df.ds <= cutoff, df.y + 3))
    before, after = (adapt(build(name).fit(each), each).backtest(WINDOWS) for each in (df, changed))
    assert_same(before[before.cutoff <= cutoff], after[after.cutoff <= cutoff], column)


@pytest.mark.parametrize("intervals", [None, H, H + 2])
@pytest.mark.parametrize("name", sorted(set(CLASSES) - {"NaNModel"}))
def test_a_band_that_is_claimed_is_the_librarys_and_auto_needs_none(name, intervals):
    df, X_df = data("numeric")
    sf = build(name).fit(df, prediction_intervals=intervals and ConformalIntervals(h=intervals))
    column, adapter = repr(sf.models[0]), adapt(sf, df)
    if adapter.supports(SupportsQuantiles):
        ours, theirs = adapter.forecast(X_df=X_df, quantiles=[0.1]), sf.predict(H, X_df, [80])
        # This model's band is drawn without a seed.
        rtol = 0.5 if name == "ConformalSeasonalPool" else 1e-9
        assert_same(ours, theirs, f"{column}-lo-80", rtol=rtol)
    else:
        # Asked of the library's backtest, since some smoothers have a band in `predict` alone.
        with pytest.raises(Exception, match=r"prediction_intervals|broadcast|_cs"):
            pickle.loads(pickle.dumps(sf)).cross_validation(H, df, level=[80])
    forecast = AutoConformal(level=50).calibrate_cv(adapter, WINDOWS + 2).forecast(X_df=X_df)
    assert_same(forecast, sf.predict(H, X_df), column)
