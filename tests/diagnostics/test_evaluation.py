from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from panels import naive_backtest, noisy_panel
from statsforecast import StatsForecast
from statsforecast.models import AutoETS

import conformalforecast as cf
from conformalforecast.adapters import CallableAdapter, StatsForecastAdapter
from conformalforecast.diagnostics import evaluate, evaluate_frame

DF = noisy_panel()


CV = naive_backtest(DF, windows=40)


ACI = cf.AdaptiveConformalInference(gamma=0.05)


@pytest.mark.parametrize(
    ("method", "widths", "figures"),
    [
        (cf.ConformalizedQuantileRegression, [138.9, 72.1, 170.7], [93.8, 126.6, 141.9]),
        (cf.SplitConformal, [128.2, 78.8, 163.2], [93.8, 128.2, 149.2]),
    ],
)
def test_air_passengers_known_figures(method, widths, figures):
    df = pd.read_csv(Path(__file__).parents[2] / "nbs/data/air_passengers.csv")
    panel, origins = df["y"].to_numpy()[None], (96, 108, 120, 132)
    sf = StatsForecast(models=[AutoETS(season_length=12)], freq="MS")
    forecaster = StatsForecastAdapter(
        sf=sf, train_df=df[:132], horizon=12, freq="MS", model_name="AutoETS"
    )
    fitted = method(alpha=0.1).calibrate_cv(forecaster, n_windows=24)
    raw = np.diff(forecaster.predict_quantiles(panel[:, :132], [0.05, 0.95]), axis=1).ravel()
    assert_allclose([raw.mean(), raw[0], raw[-1]], [92.0, 63.0, 115.7], atol=0.06)
    width = np.diff(fitted.predict(panel[:, :132]).interval).ravel()
    assert_allclose([width.mean(), width[0], width[-1]], widths, atol=0.06)
    with pytest.warns(cf.OverlapWarning, match="3 holdout windows"):
        report = evaluate(
            fitted,
            [panel[:, :n] for n in origins],
            np.stack([panel[:, n : n + 12] for n in origins], 1),
        )
    assert_allclose(
        [100 * report.marginal_coverage, report.mean_interval_width, report.mean_winkler_score],
        figures,
        atol=0.06,
    )
    assert report.n_overlapping_windows == 3
    assert len(report.plot().axes) == 5
    with pytest.raises(cf.InvalidInput, match="empty"):
        evaluate(fitted, [], np.empty((1, 0, 12)))


def test_evaluate_frame_counts_overlap_with_a_calibrator():
    fitted = cf.SplitConformal().calibrate_frame(CV[CV["cutoff"] < CV["cutoff"].unique()[20]], "m")
    with pytest.warns(cf.OverlapWarning):
        assert evaluate_frame(CV, fitted=fitted).n_overlapping_windows == 22


@pytest.mark.parametrize("sliding", [False, True])
def test_evaluate_releases_each_actual_only_on_its_date(sliding):
    y = np.random.default_rng(0).normal(size=(1, 120))
    forecaster = CallableAdapter(predict_fn=lambda history: np.zeros((1, 6)), horizon=6)

    def windows(values, origins):
        histories = [values[:, n - 40 if sliding else 0 : n] for n in origins]
        return histories, np.stack([values[:, n : n + 6] for n in origins], axis=1)

    fitted = ACI.calibrate(forecaster, *windows(y, range(40, 95)))
    shocked = y + 1000 * (np.arange(120) == 105)
    plain, after = (
        evaluate(fitted, *windows(v, [100, 101, 106])).to_frame("cutoff")["width"]
        for v in (y, shocked)
    )
    assert_array_equal(plain[:2], after[:2])
    assert after[2] > plain[2]
