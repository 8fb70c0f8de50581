import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from panels import band_at, scores, two_ramps

import conformalforecast as cf
from conformalforecast import ConformalizedQuantileRegression as CQR
from conformalforecast import SplitConformal
from conformalforecast.adapters import CallableAdapter
from conformalforecast.core.ranks import conformal_rank, scores_needed


def bands(low, high, count):
    return np.tile([float(low), float(high)], (1, count, 1, 1))


@given(st.integers(1, 10**7), st.integers(11, 999))
def test_the_rank_is_exact(count, per_mille):
    alpha = 1 - per_mille / 1000
    assert conformal_rank(count, alpha) == math.ceil((count + 1) * Fraction(per_mille, 1000))
    assert scores_needed(alpha) == max(1, math.ceil(Fraction(per_mille, 1000 - per_mille)))


@given(
    arrays(float, (3, 14, 2), elements=st.floats(-1e6, 1e6) | st.just(np.nan), fill=st.nothing())
)
def test_each_cell_gets_its_own_order_statistic(truths):
    truths[:, :2] = 1
    upper = (
        SplitConformal(level=60).fit(np.zeros_like(truths), truths).interval(np.zeros((3, 1, 2)))
    )
    for series, step in np.ndindex(3, 2):
        cell = sorted(abs(y) for y in truths[series, :, step] if not math.isnan(y))
        assert upper[series, 0, step, 1] == cell[math.ceil((len(cell) + 1) * Fraction(3, 5)) - 1]


@pytest.mark.parametrize(
    ("count", "level", "expected"),
    [(10, 90, 10), (19, 90, 18), (9, 90, 9), (99, 55, 55), (9, 30, 3)],
)
def test_known_ranks(count, level, expected):
    assert band_at(SplitConformal(level=level).fit(*scores(*range(1, count + 1)))) == [
        -expected,
        expected,
    ]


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


def test_asymmetric_split_takes_one_threshold_per_tail():
    fitted = SplitConformal(symmetric=False, alpha_lo=0.02, alpha_hi=0.08).fit(
        *scores(*range(1, 100))
    )
    assert band_at(fitted) == [2, 92]


def test_cqr_known_values():
    truths = scores(*(5 + s for s in (-2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3)))[1]
    fitted = CQR(alpha=0.2).fit(bands(-5, 5, 9), truths)
    assert band_at(fitted, [10, 18]) == [8, 20]
    assert band_at(fitted, [30, 50]) == [28, 52]


def test_cqr_collapses_instead_of_crossing():
    assert band_at(CQR().fit(bands(-10, 10, 19), np.zeros((1, 19, 1))), [-1, 1]) == [0, 0]


def test_crossed_quantiles_are_sorted():
    fitted = CQR().fit(bands(3, -3, 19), np.full((1, 19, 1), 4))
    assert band_at(fitted, [3, -3]) == band_at(fitted, [-3, 3]) == [-4, 4]


def test_cqr_quantile_levels():
    assert CQR(alpha=0.1).quantile_levels == [0.05, 0.95]
    assert CQR(level=[80, 95]).quantile_levels == [0.025, 0.1, 0.9, 0.975]
    off_centre = CQR(alpha=0.1, symmetric=False, alpha_lo=0.02, alpha_hi=0.92)
    assert off_centre.quantile_levels == [0.02, 0.92]
    assert band_at(off_centre.fit(bands(0, 1, 19), scores(*range(2, 21))[1]), [0, 1]) == [-18, 19]


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (cf.QuantileScore(per_tail=True), [2, 23]),
        (cf.QuantileScore(scaled=True), [-72, 76]),
        (cf.QuantileScore(side_weights=(4, 1)), [-4.5, 22]),
    ],
)
def test_cqr_variants_known_values(score, expected):
    # The actuals 2..20 exceed the band [0, 1] by 1..19.
    fitted = CQR(score=score).fit(bands(0, 1, 19), scores(*range(2, 21))[1])
    assert band_at(fitted, [0, 4]) == expected


def test_bounds_clip():
    assert band_at(SplitConformal(bounds=(0, None)).fit(*scores(*range(1, 11))), 1.0) == [0, 11]


def test_one_sided_bounds():
    data = scores(*range(1, 20))
    assert band_at(SplitConformal(side="upper").fit(*data)) == [-np.inf, 18]
    assert band_at(SplitConformal(side="lower").fit(*data)) == [2, np.inf]
    assert band_at(SplitConformal(side="upper", bounds=(0, None)).fit(*data)) == [0, 18]


def test_a_mask_means_nan_and_large_integers_keep_their_digits():
    truths = np.ma.masked_greater(2**40 + np.arange(1, 21).reshape(1, -1, 1), 2**40 + 10)
    fitted = SplitConformal().fit(np.full((1, 20, 1), 2**40), truths)
    assert_array_equal(band_at(fitted, 2**40), [2**40 - 10, 2**40 + 10])


@pytest.mark.parametrize(
    ("predictions", "truths", "message"),
    [
        (np.zeros((2, 20, 3)), np.zeros((1, 20, 3)), r"\(2, 20, 3\).*got \(1, 20, 3\)"),
        (np.zeros((20, 3)), np.zeros((20, 3)), r"series, window, step.*got \(20, 3\)"),
        (np.zeros((2, 0, 3)), np.zeros((2, 0, 3)), "no empty axis"),
        (np.full((1, 20, 1), "1"), np.zeros((1, 20, 1)), "numbers"),
        (np.zeros((1, 20, 1)), np.full((1, 20, 1), np.inf), r"infinite at \(0, 0, 0\)"),
        (np.zeros((1, 20, 1)), np.full((1, 20, 1), np.nan), "there are 0"),
    ],
)
def test_bad_arrays(predictions, truths, message):
    with pytest.raises(cf.InvalidInput, match=message):
        SplitConformal().fit(predictions, truths)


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
