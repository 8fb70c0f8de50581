import numpy as np
import pandas as pd
import pytest
from panels import (
    band_at,
    bounds_of,
    inside,
    scores,
)

import conformalforecast as cf
from conformalforecast import ConformalizedQuantileRegression as CQR


def bands(low, high, count):
    return np.tile([float(low), float(high)], (1, count, 1, 1))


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


@pytest.mark.parametrize(
    "options", [{}, {"per_tail": True}, {"scaled": True}, {"side_weights": (3, 1)}], ids=str
)
def test_cqr_variants_cover(options):
    rng = np.random.default_rng(0)
    size = rng.uniform(0.2, 5, size=(100, 299, 1))
    truths, bands = size * (rng.exponential(size=size.shape) - 1), size[..., None] * [-1.2, 0.5]
    intervals = (
        CQR(score=cf.QuantileScore(**options))
        .fit(bands[:, :199], truths[:, :199])
        .interval(bands[:, 199:])
    )
    assert inside(intervals, truths[:, 199:]).mean() == pytest.approx(0.9, abs=0.015)
    below = (truths[:, 199:] < intervals[..., 0]).mean()
    assert below == pytest.approx(0.05 if "per_tail" in options else 0, abs=0.01)


def test_pooled_arrays_equal_frames_when_the_lower_quantile_is_zero():
    rng = np.random.default_rng(0)
    size = np.geomspace(1, 1000, 2000)
    truths, upper = size * rng.exponential(size=(2, 2000)), 1.5 * size
    bands = np.column_stack([0 * size, upper])[:, None, None]
    from_arrays = CQR().fit(bands, truths[0, :, None, None]).interval(bands)[:, 0, 0]
    frame = pd.DataFrame({"unique_id": range(2000), "m-lo-90": 0.0, "m-hi-90": upper})
    fitted = CQR().calibrate_frame(frame.assign(cutoff=0, ds=1, y=truths[0]))
    from_frames = fitted.conformalize(frame.assign(ds=2))
    np.testing.assert_allclose(from_arrays, bounds_of(from_frames))
    by_quarter = inside(from_arrays, truths[1]).reshape(4, -1).mean(axis=1)
    np.testing.assert_allclose(by_quarter, 0.9, atol=0.035)
