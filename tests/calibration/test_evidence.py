import pytest
from panels import scores, two_ramps

import conformalforecast as cf
from conformalforecast import SplitConformal
from conformalforecast.adapters import CallableAdapter


@pytest.mark.parametrize(
    ("count", "options", "needed"), [(8, {}, 9), (18, {"symmetric": False}, 19)]
)
def test_too_few_scores_are_refused_before_any_forecast(count, options, needed):
    with pytest.raises(
        cf.InsufficientCalibrationSamples, match=f"at least {needed} .* more windows"
    ):
        SplitConformal(**options).fit(*scores(*range(count)))
    forecaster = CallableAdapter(predict_fn=pytest.fail, horizon=1, train_df=two_ramps().head(40))
    with pytest.raises(cf.InsufficientCalibrationSamples, match=f"at least {needed}"):
        SplitConformal(**options).calibrate_cv(forecaster, n_windows=count)
