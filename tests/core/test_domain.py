"""Whole-number bounds, and bounds on totals that never fall."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from panels import METHODS, TEXTBOOK, bounds_of, count_frames, last_window, scores, stream

import conformalforecast as cf
from conformalforecast.diagnostics import replay

DF, CV, HOLDOUT = count_frames()
FUTURE = last_window(HOLDOUT)
CHANCES = [0.1, 0.3, 0.5, 0.7, 0.9]


def is_inside(frame, level):
    return frame["y"].between(*bounds_of(frame, level).T)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "options", [{}, {"symmetric": False}, {"side": "upper"}, {"cumulative": True}]
)
def test_bounds_and_quantiles_are_whole_and_nested(method, options, tmp_path):
    band = {0.2: "m-lo-50", 0.8: "m-hi-50"} if "side" in options else None
    method(level=80, integer=True, **options).calibrate_frame(CV, "m", quantile_cols=band).save(
        tmp_path / "state.cf"
    )
    fitted = cf.load(tmp_path / "state.cf")
    why = fitted.explain(FUTURE)
    result = fitted.conformalize(FUTURE, level=[20, 80, 90], quantiles=CHANCES)
    for pattern in ("^m-(lo|hi)-", "^m-q-"):
        values = result.filter(regex=pattern).to_numpy()
        assert_array_equal(values, np.rint(values))
        assert (values[:, 1:] >= values[:, :-1]).all()
    assert_array_equal(why[["lower", "upper"]], bounds_of(result, 80))
    if "side" not in options:
        assert_array_equal(result[["m-q-10", "m-q-90"]], bounds_of(result, 80))


@pytest.mark.parametrize("method", METHODS)
def test_coverage_is_kept_in_the_daily_loop(method):
    fitted = method(level=80, integer=True, bounds=(0, None)).calibrate_frame(CV, "m")
    replayed, issued = replay(fitted, HOLDOUT), stream(fitted, HOLDOUT, DF)
    assert is_inside(issued, 80).mean() > 0.77
    if method in TEXTBOOK:
        assert is_inside(issued, 80).mean() < 0.92
        assert_array_equal(bounds_of(replayed, 80), bounds_of(issued, 80))


def test_the_same_counts_are_covered():
    fractions, whole = (
        replay(cf.SplitConformal(level=80, integer=integer).calibrate_frame(CV, "m"), HOLDOUT)
        for integer in (False, True)
    )
    lower, upper = bounds_of(fractions, 80).T
    holds_a_count = np.ceil(lower) <= np.floor(upper)
    expected = np.column_stack([np.ceil(lower - 1e-9), np.floor(upper + 1e-9)])
    assert_array_equal(bounds_of(whole, 80)[holds_a_count], expected[holds_a_count])


@pytest.mark.parametrize(
    ("error", "point", "expected"),
    [(2, 5.5, [4, 7]), (0, 5.7, [6, 6]), (2.5, 5.2, [2, 8]), (1, 0.1 + 0.2 + 0.7 - 1e-12, [0, 2])],
)
def test_rounding_by_hand(error, point, expected):
    fitted = cf.SplitConformal(integer=True).fit(*scores(*[error] * 9))
    assert fitted.interval([[[point]]]).ravel().tolist() == expected


@given(st.lists(st.integers(-9, 9), min_size=19, max_size=30), st.floats(-9, 9), st.floats(0, 1))
def test_no_count_is_lost_at_any_level(actuals, point, earlier_point):
    zeros, truths = scores(*actuals)
    fractions, whole = (
        cf.SplitConformal(level=[10, 50, 90], symmetric=False, integer=integer)
        .fit(zeros + earlier_point, truths)
        .interval([[[point]]])[0, 0, 0]
        for integer in (False, True)
    )
    counts = np.arange(-30, 30)[:, None]
    before, after = ((b[:, 0] <= counts) & (counts <= b[:, 1]) for b in (fractions, whole))
    assert after.any(axis=0).all() and (after >= before).all()
    assert (after[:, 1:] >= after[:, :-1]).all()


def test_limits_must_be_whole():
    with pytest.raises(cf.InvalidInput, match="must be whole"):
        cf.SplitConformal(integer=True, bounds=(0.5, None))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("side", ["both", "upper"])
def test_totals_of_demand_never_fall(method, side):
    fitted = method(level=90, cumulative=True, side=side).calibrate_frame(CV, "m")
    result = fitted.conformalize(FUTURE, level=[80, 90], quantiles=CHANCES)
    for name in fitted.added_columns(CHANCES, level=[80, 90])[1:]:
        by_step = result[name].clip(lower=0).to_numpy().reshape(-1, 3)
        assert (by_step[:, 1:] >= by_step[:, :-1]).all()


def test_only_totals_that_never_fell_are_held_up():
    truths = np.array([[[6.0, 0.0]] * 9, [[6.0, -1.0]] * 9])
    fitted = cf.SplitConformal(cumulative=True).fit(np.tile([1.0, 4.0], (2, 9, 1)), truths)
    bounds = fitted.interval(np.tile([8.0, 1.0], (2, 1, 1)))[:, 0]
    assert bounds.tolist() == [[[3, 13], [8, 13]], [[3, 13], [9, 9]]]
