import adapter_cases as cases
import numpy as np
import pandas as pd
import pytest
from adapter_cases import H

from conformalforecast import (
    ConformalizedQuantileRegression,
    InvalidInput,
    SplitConformal,
    SupportsQuantiles,
    UnsupportedCapability,
)
from conformalforecast.adapters import CallableAdapter, ForecasterAdapter


def last_value(history):
    return np.repeat(history[:, -1:], H, axis=1)


def ramps():
    days = np.tile(np.arange(40), 2)
    slope = np.repeat([1.0, 100.0], 40)
    return pd.DataFrame({"unique_id": np.repeat(["a", "b"], 40), "ds": days, "y": slope * days})


def adapt(function, **options):
    return CallableAdapter(predict_fn=function, **{"horizon": H, "train_df": ramps(), **options})


def test_a_function_that_reuses_its_buffer_and_edits_its_input():
    buffer = np.empty((2, H))

    def careless(history):
        buffer[:] = history[:, -1:]
        history[:] = 0
        return buffer

    df = ramps()
    adapter, values = adapt(careless, train_df=df), cases.matrix(df)
    truths = np.stack([values[:, end : end + H] for end in range(20, 30)], axis=1)
    for fitted in (
        SplitConformal().calibrate_cv(adapter, 10),
        SplitConformal().calibrate(adapter, [values[:, :end] for end in range(20, 30)], truths),
    ):
        result = fitted.predict(values)
        radius = (result.interval[..., 1] - result.point)[:, 0]
        np.testing.assert_array_equal(radius, [[1, 2, 3], [100, 200, 300]])
    pd.testing.assert_frame_equal(df, ramps())
    np.testing.assert_array_equal(values, cases.matrix(ramps()))


def test_a_ragged_panel_never_shows_padding():
    def strict(history):
        assert not np.isnan(history).any()
        return last_value(history)

    backtest = adapt(strict, train_df=cases.plain((60, 23, 5))).backtest(24)
    assert backtest.groupby("unique_id").cutoff.nunique().tolist() == [24, 20, 2]


def test_methods_share_one_backtest_and_forecasts_run_none():
    calls = []
    adapter = adapt(lambda history: calls.append(1) or last_value(history))
    SplitConformal().calibrate_cv(adapter, 10)
    fitted = SplitConformal(level=80).calibrate_cv(adapter, 10)
    assert len(calls) == 10
    fitted.forecast()
    assert len(calls) == 11


def test_cqr_is_refused_before_any_forecast():
    with pytest.raises(UnsupportedCapability, match="quantile_fn"):
        ConformalizedQuantileRegression().calibrate_cv(adapt(pytest.fail))


def test_a_wrong_shape_is_refused():
    with pytest.raises(InvalidInput, match=r"\(2, 3\).*got \(2, 1\)"):
        adapt(lambda history: history[:, -1:]).backtest(3)


def test_a_custom_quantile_adapter():
    class RecentValues(ForecasterAdapter):
        def predict(self, history):
            return self.predict_quantiles(history, [0.5])[:, 0]

        def predict_quantiles(self, history, quantiles):
            values = np.quantile(history[:, -5:], quantiles, axis=1).T
            return np.repeat(values[:, :, None], self.horizon, axis=2)

    adapter = RecentValues(horizon=H, train_df=ramps())
    assert adapter.supports(SupportsQuantiles)
    forecast = ConformalizedQuantileRegression().calibrate_cv(adapter, 10).forecast()
    np.testing.assert_allclose(forecast["model-hi-90"], [40, 41, 42, 4000, 4100, 4200])


def test_no_row_of_a_call_is_newer_than_another():
    dates = np.r_[0:20, 5:25]
    df = pd.DataFrame({"unique_id": np.repeat(["a", "b"], 20), "ds": dates, "y": dates})
    newest_of_all = CallableAdapter(lambda y: np.full((len(y), 1), y.max()), horizon=1, train_df=df)
    for frame in (newest_of_all.backtest(8), newest_of_all.forecast()):
        assert frame["model"].tolist() == frame["cutoff"].tolist()
