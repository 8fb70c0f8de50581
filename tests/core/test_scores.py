import numpy as np
import pytest
from numpy.testing import assert_allclose
from panels import band_at, long_frame, scores, split_backtest
from scipy.stats import norm

import conformalforecast as cf
from conformalforecast import SplitConformal
from conformalforecast.diagnostics import evaluate_frame, replay


def white_noise(series=40, length=260):
    df = long_frame(
        dict(enumerate(np.random.default_rng(0).normal(100, 10, size=(series, length))))
    )
    return df, *(frame.assign(m=100.0) for frame in split_backtest(df, 100, horizon=7, bands=False))


def test_bounds_clip():
    assert band_at(SplitConformal(bounds=(0, None)).fit(*scores(*range(1, 11))), 1.0) == [0, 11]


def test_one_sided_bounds():
    data = scores(*range(1, 20))
    assert band_at(SplitConformal(side="upper").fit(*data)) == [-np.inf, 18]
    assert band_at(SplitConformal(side="lower").fit(*data)) == [2, np.inf]
    assert band_at(SplitConformal(side="upper", bounds=(0, None)).fit(*data)) == [0, 18]


def test_safety_stock_is_calibrated_on_totals():
    _, cv, holdout = white_noise()
    fitted = SplitConformal(
        level=95, cumulative=True, side="upper", pooling="global"
    ).calibrate_frame(cv)
    issued = replay(fitted, holdout)
    buffer = (issued["m-hi-95"] - issued["m-total"]).to_numpy().reshape(-1, 7).mean(axis=0)
    assert_allclose(buffer, 10 * norm.ppf(0.95) * np.sqrt(np.arange(1, 8)), rtol=0.08)
    report = evaluate_frame(issued, "m")
    assert report.marginal_coverage == pytest.approx(0.95, abs=0.015)
    assert (report.infinite_share, report.mean_interval_width) == (0, pytest.approx(buffer.mean()))


def test_limits_on_totals_grow_with_the_step():
    fitted = SplitConformal(cumulative=True, bounds=(0, 1)).fit(
        np.zeros((1, 9, 3)), np.ones((1, 9, 3))
    )
    assert fitted.interval(np.full((1, 1, 3), 0.5))[0, 0].tolist() == [[0, 1], [0, 2], [0, 3]]


def test_a_scale_column_stretches_the_band():
    predictions, truths = scores(*range(2, 40, 2))
    fitted = SplitConformal(score=cf.AbsoluteResidual(scale="sigma")).fit(
        predictions, truths, sigma=[2]
    )
    assert band_at(fitted, sigma=[10]) == [-180, 180]


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"unit": lambda self, f: f.point + 1}, r"shape \(9, 1\)"),
        ({"unit": lambda self, f: f.point[..., None, None]}, "smallest value is 0"),
        ({"band": lambda self, f: (f.point, f.point)}, "band must give"),
    ],
)
def test_a_scores_slips_are_named(hooks, message):
    with pytest.raises(cf.InvalidInput, match=message):
        SplitConformal(score=type("Slip", (cf.Score,), hooks)()).fit(*scores(*range(9)))
