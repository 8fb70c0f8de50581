import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from panels import METHODS, count_frames, last_value, last_window, noisy_panel, split_backtest

import conformalforecast as cf

DF = noisy_panel(8, 60)
CV, HOLDOUT = split_backtest(DF, 3)
FUTURE = last_window(HOLDOUT)


def table(paths, count, horizon=3):
    """(series, path, step)."""
    return paths["m"].to_numpy().reshape(-1, count, horizon)


def frames_of(errors):
    """A backtest with these (series, window, step) errors in windows that do not overlap, and a forecast."""
    series, window, step = np.indices(errors.shape).reshape(3, -1)
    cutoff, horizon = window * errors.shape[2], errors.shape[2]
    cv = pd.DataFrame({"unique_id": series, "cutoff": cutoff, "ds": cutoff + step + 1, "m": 0.0})
    future = last_window(cv.assign(y=0)).eval(f"ds = ds + {horizon}").drop(columns="cutoff")
    return cv.assign(y=errors.ravel()), future


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("options", [{}, {"symmetric": False}, {"side": "upper"}])
def test_each_step_follows_the_distribution(method, options, tmp_path):
    fitted = method(**options).calibrate_frame(CV, history=DF)
    paths = fitted.simulate(FUTURE, 4000)
    assert fitted.pending == 0
    fitted.save(tmp_path / "state.cf")
    assert_frame_equal(cf.load(tmp_path / "state.cf").simulate(FUTURE, 4000), paths)
    issued = fitted.conformalize(FUTURE, quantiles=[0.1, 0.5, 0.9])
    for percent in (10, 50, 90):
        quantile = issued[f"m-q-{percent}"].to_numpy().reshape(-1, 1, 3)
        below, up_to = (
            compare(table(paths, 4000), quantile).mean(axis=1)
            for compare in (np.less, np.less_equal)
        )
        assert (below < percent / 100 + 0.06).all() and (up_to > percent / 100 - 0.06).all()


@pytest.mark.parametrize("method", [cf.SplitConformal(), cf.ConformalPID(), cf.AutoConformal()])
@pytest.mark.parametrize(("series", "windows"), [(4, 200), (400, 2)])
@pytest.mark.parametrize("shared", [0, 0.7])
def test_totals_are_as_wide_as_the_errors_make_them(method, series, windows, shared):
    rng = np.random.default_rng(0)
    level, noise = rng.normal(size=(series, windows, 1)), rng.normal(size=(series, windows, 8))
    cv, future = frames_of(shared**0.5 * level + (1 - shared) ** 0.5 * noise)
    values = table(method.calibrate_frame(cv).simulate(future, 500), 500, 8)
    growth = values.sum(axis=2).std(axis=1) / values.std(axis=1).mean(axis=1)
    assert_allclose(np.mean(growth), np.sqrt(8 + 56 * shared), rtol=0.1)


@pytest.mark.parametrize("method", [cf.SplitConformal(), cf.AutoConformal()])
def test_series_that_erred_together_move_together(method):
    first, other = np.random.default_rng(0).normal(size=(2, 150, 3))
    cv, future = frames_of(np.stack([first, 50 * first, -first, other]))
    values = table(method.calibrate_frame(cv).simulate(future, 3000), 3000)
    assert_allclose(np.corrcoef(values[..., 0])[0], [1, 1, -1, 0], atol=0.17)


def test_a_new_series_moves_with_the_panel():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(1, 80, 3)) + rng.normal(size=(30, 80, 3))
    cv, future = frames_of(errors.cumsum(axis=2))
    fitted = cf.SplitConformal().calibrate_frame(cv[cv["unique_id"] > 0])
    values = table(fitted.simulate(future, 3000), 3000)
    # The new series comes last.
    assert np.corrcoef(values[-1, :, 0], values[0, :, 0])[0, 1] == pytest.approx(0.5, abs=0.15)
    assert np.corrcoef(values[-1].T)[1, 2] == pytest.approx((2 / 3) ** 0.5, abs=0.1)


def test_tails_go_on_where_the_scores_end():
    cv, future = frames_of(np.random.default_rng(0).normal(size=(1, 12, 3)))
    fitted = cf.SplitConformal().calibrate_frame(cv)
    values, radius = (
        table(fitted.simulate(future, 5000), 5000)[0],
        fitted.conformalize(future)["m-hi-90"],
    )
    assert_allclose((np.abs(values) > radius.to_numpy()).mean(axis=0), 0.1, atol=0.04)


def test_one_outlier_does_not_steepen_the_tail():
    errors = np.random.default_rng(0).normal(size=(1, 300, 3))
    errors[0, 0] = 100
    cv, future = frames_of(errors)
    assert cf.SplitConformal().calibrate_frame(cv).simulate(future, 20_000)["m"].abs().max() < 200


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("cumulative", [False, True])
def test_counts_stay_whole_and_within_bounds(method, cumulative):
    _, cv, holdout = count_frames()
    fitted = method(integer=True, bounds=(0, 12), cumulative=cumulative).calibrate_frame(cv, "m")
    values = fitted.simulate(last_window(holdout))["m"]
    assert set(values) <= set(range(13)) and values.max() > 3


def test_a_cumulative_calibrator_draws_steps_that_add_up_to_its_totals():
    fitted = cf.SplitConformal(cumulative=True).calibrate_frame(CV)
    totals = table(fitted.simulate(FUTURE, 4000), 4000).cumsum(axis=2)
    upper = fitted.conformalize(FUTURE)["m-hi-90"].to_numpy().reshape(-1, 1, 3)
    assert_allclose((totals <= upper).mean(axis=1), 0.95, atol=0.025)


def test_the_frame_and_the_seed():
    fitted = cf.SplitConformal().calibrate_frame(CV)
    paths = fitted.simulate(FUTURE, n_paths=2, seed=1)
    first = FUTURE[:3]
    keys = pd.concat([first, first], ignore_index=True)[["unique_id", "ds"]]
    assert_frame_equal(paths[:6].drop(columns="m"), keys.assign(sample_id=[0, 0, 0, 1, 1, 1]))
    assert_frame_equal(fitted.simulate(FUTURE.sample(frac=1, random_state=0), 2, seed=1), paths)
    assert_frame_equal(fitted.simulate(pl.from_pandas(FUTURE), 2, seed=1).to_pandas(), paths)
    assert not fitted.simulate(FUTURE, 2, seed=2)["m"].isin(paths["m"]).any()
    holed = fitted.simulate(FUTURE.drop(FUTURE.index[1]), 2, seed=1)
    assert_frame_equal(holed, paths.drop([1, 4]).reset_index(drop=True))


def test_several_cutoffs_and_models():
    cv, holdout = (frame.assign(m2=1.1 * frame["m"]) for frame in split_backtest(DF, 5))
    paths = cf.SplitConformal().calibrate_frame(cv).simulate(holdout, 2)
    assert list(paths) == ["unique_id", "ds", "cutoff", "sample_id", "m", "m2"]
    alone = cf.SplitConformal().calibrate_frame(cv, "m2").simulate(holdout, 2)
    assert_frame_equal(paths.drop(columns="m"), alone)


def test_an_adapter_is_asked():
    forecaster = last_value(DF)
    fitted = cf.SplitConformal().calibrate_cv(forecaster)
    assert_array_equal(fitted.simulate()["m"], fitted.simulate(forecaster.forecast())["m"])
    assert set(fitted.simulate(df=DF[DF["unique_id"] == "s03"])["unique_id"]) == {"s03"}


def test_refusals():
    fitted = cf.SplitConformal(pooling="series").calibrate_frame(CV)
    for options in ({"n_paths": 0}, {"seed": -1}, {"n_paths": 10**9}):
        with pytest.raises(cf.InvalidInput):
            fitted.simulate(FUTURE, **options)
    with pytest.raises(cf.InsufficientCalibrationSamples, match="'new'"):
        fitted.simulate(FUTURE[:3].assign(unique_id="new"))
    with pytest.raises(cf.UnsupportedOperation, match="joint"):
        cf.SplitConformal(joint=True).calibrate_frame(CV).simulate(FUTURE)
