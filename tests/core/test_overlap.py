"""Overlapping windows and short histories count for what they are worth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from panels import TEXTBOOK, bounds_of, inside, long_frame, radii, split_backtest
from scipy.stats import norm

import conformalforecast as cf
from conformalforecast.adapters import CallableAdapter
from conformalforecast.methods.windows import choose_windows

SPLIT, ACI = cf.SplitConformal, cf.AdaptiveConformalInference


def walks(count, length, seed=0):
    rng = np.random.default_rng(seed)
    values = (100 + rng.normal(size=(count, length)).cumsum(axis=1)) * rng.lognormal(
        size=(count, 1)
    )
    return long_frame(dict(enumerate(values)))


def windows(df, count, horizon, **options):
    cv, future = split_backtest(df, horizon, horizon, windows=count + horizon, **options)
    return df[df["ds"] <= future["cutoff"].min()], cv, future


PAST, CV, FUTURE = windows(walks(600, 200), 24, 28)


@pytest.mark.parametrize("method", TEXTBOOK)
def test_overlapping_windows_cover_at_every_step(method, tmp_path):
    method().calibrate_frame(CV, "m", history=PAST).save(tmp_path / "state")
    fitted = cf.load(tmp_path / "state")
    covered = inside(bounds_of(fitted.conformalize(FUTURE)), FUTURE["y"].to_numpy()).reshape(
        -1, 7, 4
    )
    assert covered.mean(axis=(0, 2)).min() >= 0.87
    assert len(fitted.borrowed_ids) == 600


def textbook_radii(cv, rank):
    errors = np.abs(cv["y"] - cv["m"]).to_numpy().reshape(cv["unique_id"].nunique(), -1, 28)
    return np.sort(errors, axis=1)[:, rank - 1].ravel()


def test_the_textbook_rule_stays_where_it_is_asked_for_or_all_there_is():
    expected = textbook_radii(CV, 23)
    assert_allclose(
        radii(SPLIT(pooling="series").calibrate_frame(CV, "m").conformalize(FUTURE)), expected
    )
    lone = SPLIT().calibrate_frame(CV[CV["unique_id"] == 0], "m").conformalize(FUTURE[:28])
    assert_allclose(radii(lone), expected[:28])
    point, truths = (CV[name].to_numpy().reshape(600, 24, 28) for name in ("m", "y"))
    assert_allclose(SPLIT().fit(point, truths).interval(0 * point[:, :1])[..., 1].ravel(), expected)


def test_windows_that_overlap_with_independent_errors_keep_their_own_scores():
    cv = CV.assign(y=CV["m"] + np.random.default_rng(0).normal(size=len(CV)))
    assert_allclose(
        radii(SPLIT().calibrate_frame(cv, "m").conformalize(FUTURE)), textbook_radii(cv, 23)
    )


@pytest.mark.parametrize("method", [SPLIT, ACI])
@pytest.mark.parametrize("values", [1, 2, 3, 6, 15])
def test_a_young_series_is_covered_within_three_points(method, values):
    past, cv, _ = windows(walks(200, 150), 26, 3, bands=False)
    history, _, future = windows(walks(2000, 150, seed=1), 0, 3, bands=False)
    history, future = (f.assign(unique_id=f["unique_id"] + 1000) for f in (history, future))
    fitted = method(level=[80, 90, 95]).calibrate_frame(cv, history=past)
    result = fitted.conformalize(future, history=history.groupby("unique_id").tail(values))
    for level, margin in ((80, 5), (90, 3), (95, 3)):
        covered = inside(bounds_of(result, level), future["y"].to_numpy())
        assert level - 3 <= 100 * covered.mean() <= level + margin


def test_a_pool_from_short_histories_is_not_too_wide():
    past, cv, future = windows(walks(2000, 38), 6, 8, bands=False)
    result = SPLIT().calibrate_frame(cv, history=past).conformalize(future)
    assert inside(bounds_of(result), future["y"].to_numpy()).mean() == pytest.approx(0.9, abs=0.015)


@pytest.mark.parametrize(
    ("freq", "season", "horizon", "length"),
    [
        ("D", 7, 28, 1200),
        ("D", 7, 7, 200),
        ("h", 24, 24, 2000),
        ("30min", 48, 48, 3000),
        ("MS", 12, 12, 300),
        ("W", 52, 4, 400),
    ],
)
def test_default_windows_are_spread_out_and_meet_every_phase(freq, season, horizon, length):
    lengths = []

    def recording(history):
        lengths.append(history.shape[1])
        return np.zeros((len(history), horizon))

    forecaster = CallableAdapter(
        recording, horizon=horizon, train_df=long_frame({"a": np.ones(length)}, freq, "1990")
    )
    SPLIT().calibrate_cv(forecaster)
    assert len(set(np.mod(lengths, season))) == season
    assert np.diff(lengths).min() >= min(horizon, length / 2 / len(lengths)) / 2 > 1
    assert min(lengths) >= 0.4 * length
    lengths.clear()
    SPLIT().calibrate_cv(forecaster, n_windows=10)
    assert lengths == list(range(length - horizon - 9, length - horizon + 1))


def test_default_windows_for_short_histories_and_high_levels():
    def chosen(lengths, horizon, season, needed=9, step_size=None):
        return choose_windows(np.array(lengths), horizon, [season], needed, True, step_size)[:2]

    assert chosen([30], 12, 12) == (24, 1)
    assert chosen([1000], 1, 1, needed=99) == (99, 1)
    assert chosen([1000], 14, 7, step_size=7) == (28, 7)
    # No step from 2 to 4 meets every month, so a lone series gets six years of windows.
    assert (chosen([144], 12, 12), chosen([144] * 50, 12, 12)) == ((72, 1), (24, 1))


@pytest.mark.parametrize("age", [10, 20, 45, 90])
def test_default_windows_leave_a_young_series_enough_to_forecast_from(age):
    df = walks(6, 400)
    df = df[(df["unique_id"] > 0) | (df.index >= 400 - age)]
    last_week = CallableAdapter(lambda y: y[:, -7:], horizon=7, train_df=df, model_name="m")
    assert np.isfinite(bounds_of(SPLIT().calibrate_cv(last_week).forecast())).all()


def test_one_long_walk_is_covered_with_default_windows():
    covered = []
    for path in np.random.default_rng(0).normal(size=(150, 1028)).cumsum(axis=1):
        df = pd.DataFrame({"ds": pd.date_range("2020", periods=1000), "y": path[:1000]})
        forecaster = CallableAdapter(
            lambda y: y[:, [-1] * 28], horizon=28, train_df=df, model_name="m"
        )
        radius = radii(SPLIT().calibrate_cv(forecaster).forecast())[-1]
        covered.append(2 * norm.cdf(radius / 28**0.5) - 1)
    assert np.mean(covered) >= 0.89


@pytest.mark.parametrize("values", [2, 6])
def test_the_blend_covers_a_young_series_too(values):
    past, cv, _ = windows(walks(100, 150), 26, 3, bands=False)
    history, _, future = windows(walks(1000, 150, seed=1), 0, 3, bands=False)
    history, future = (f.assign(unique_id=f["unique_id"] + 1000) for f in (history, future))
    fitted = cf.AutoConformal().calibrate_frame(cv, history=past)
    result = fitted.conformalize(future, history=history.groupby("unique_id").tail(values))
    assert 0.87 <= inside(bounds_of(result), future["y"].to_numpy()).mean() <= 0.93
