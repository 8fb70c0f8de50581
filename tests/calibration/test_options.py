import numpy as np
import pytest
from panels import two_ramps

import conformalforecast as cf
from conformalforecast import ConformalizedQuantileRegression as CQR
from conformalforecast import SplitConformal
from conformalforecast.adapters import CallableAdapter


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        *[(SplitConformal, {"level": level}, f"got {level}") for level in (-5, 0, 100, np.nan)],
        (SplitConformal, {"level": 0.9}, "Did you mean level=90"),
        (SplitConformal, {"alpha": 90}, "Did you mean level=90"),
        (SplitConformal, {"alpha": 0.1, "level": 90}, "not both"),
        (SplitConformal, {"level": []}, "number of levels"),
        (SplitConformal, {"level": "90"}, "must be a number"),
        (SplitConformal, {"alpha_lo": 0.05}, "symmetric=False"),
        (
            SplitConformal,
            {"alpha": 0.1, "symmetric": False, "alpha_lo": 0.1, "alpha_hi": 0.1},
            "add up",
        ),
        (SplitConformal, {"level": [80, 90], "symmetric": False, "alpha_lo": 0.01}, "one level"),
        (SplitConformal, {"side": "upper", "symmetric": False}, "one tail"),
        (SplitConformal, {"symmetric": False, "score": cf.AbsoluteResidual()}, "tails apart"),
        (SplitConformal, {"pooling": "all"}, "one of"),
        (SplitConformal, {"bounds": (1, 0)}, "lowest, highest"),
        (SplitConformal, {"score": "signed"}, "object"),
        (CQR, {"symmetric": False, "alpha_lo": 0.02, "alpha_hi": 0.08}, "quantile of the model"),
        (CQR, {"alpha": 0.1, "symmetric": False, "alpha_lo": 0.02, "alpha_hi": 0.95}, "add up"),
        (CQR, {"score": cf.SignedResidual()}, "QuantileScore"),
        (cf.NonexchangeableConformalPrediction, {"rho": 0.99, "level": 99}, "never add up"),
        (cf.AdaptiveConformalInference, {"gamma": -1}, "gamma"),
        (cf.AdaptiveConformalInference, {"window": 5}, "window"),
        (cf.AggregatedAdaptiveConformalInference, {"gammas": []}, "gammas"),
    ],
)
def test_senseless_options_are_refused(method, options, message):
    with pytest.raises(ValueError, match=message) as error:
        method(**options)
    assert isinstance(error.value, cf.ConformalForecastError)


@pytest.mark.parametrize("method", [CQR(), cf.ConformalPID(score=cf.QuantileScore())])
def test_capabilities_are_checked_before_any_forecast(method):
    forecaster = CallableAdapter(predict_fn=pytest.fail, horizon=1, train_df=two_ramps())
    with pytest.raises(cf.UnsupportedCapability, match="SupportsQuantiles"):
        method.calibrate_cv(forecaster, n_windows=20)
    with pytest.raises(cf.UnsupportedCapability, match="SupportsQuantiles"):
        method.calibrate(forecaster, [np.ones((2, 5))] * 20, np.ones((2, 20, 1)))
