"""Series that end early borrow nothing from after their origin."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from panels import METHODS, ONLINE, bounds_of, last_window, naive_backtest, noisy_panel

import conformalforecast as cf
from conformalforecast.core.cohorts import MAX_COHORTS
from conformalforecast.core.errors import OverlapWarning
from conformalforecast.diagnostics import replay

pytestmark = pytest.mark.filterwarnings("error::conformalforecast.core.errors.OverlapWarning")

LENGTHS = [50, 50, 50, 50, 51, 70, 70, 70, 89, 90, 90, 90]
WHOLE = noisy_panel(len(LENGTHS), 120)
AGE = WHOLE.groupby("unique_id").cumcount()
LENGTH = WHOLE["unique_id"].map(dict(zip(WHOLE["unique_id"].unique(), LENGTHS, strict=True)))
DF = WHOLE[AGE < LENGTH]
FUTURE = last_window(naive_backtest(WHOLE[AGE < LENGTH + 3]))


def calibrated(method, df=DF, windows=6):
    return method.calibrate_frame(naive_backtest(df, windows=windows), "m", history=df)


def one_step(errors_by_end):
    """A series for each end date, with these errors on the dates up to it."""
    parts = [
        pd.DataFrame({"unique_id": name, "ds": range(end - len(y) + 1, end + 1), "y": y, "m": 0.0})
        for (name, end), y in errors_by_end.items()
    ]
    return pd.concat(parts).assign(cutoff=lambda frame: frame["ds"] - 1)


def radius(fitted, name, origin, level=90):
    frame = pd.DataFrame({"unique_id": [name], "cutoff": origin, "ds": origin + 1, "m": 0.0})
    return fitted.conformalize(frame.assign(size=1.0), level=level)[f"m-hi-{level}"].item()


@pytest.mark.parametrize(
    "options", [{}, {"pooling": "global", "joint": True}, {"cumulative": True}]
)
@pytest.mark.parametrize("method", METHODS)
def test_later_values_of_other_series_change_nothing(method, options):
    before = bounds_of(calibrated(method(**options)).conformalize(FUTURE))
    assert not np.isnan(before).any()
    for origin in FUTURE["cutoff"].unique()[[0, 2]]:
        shock = np.random.default_rng(1).standard_t(2, len(DF)) * (DF["ds"] > origin)
        shocked = calibrated(method(**options), DF.assign(y=DF["y"] * (1 + shock / 10)))
        after, is_before = bounds_of(shocked.conformalize(FUTURE)), FUTURE["cutoff"] <= origin
        assert_array_equal(after[is_before], before[is_before])
        assert (after[~is_before] != before[~is_before]).any()


UNSCALED = cf.SplitConformal(score=cf.AbsoluteResidual(scale="size"), pooling="global")
TWO_ERAS = one_step(
    {("a", 20): range(1, 11), ("b", 22): range(11, 23), ("c", 200): range(101, 201)}
).assign(size=1.0)


def test_the_pool_is_the_scores_up_to_the_origin():
    fitted = UNSCALED.calibrate_frame(TWO_ERAS, "m")
    # The scores 1 to 20 at rank 19, 1 to 22 at rank 21, and all 122 at rank 111.
    assert radius(fitted, "a", 20) == 19
    assert radius(fitted, "b", 22) == radius(fitted, "new", 150) == 21
    assert radius(fitted, "c", 200) == radius(fitted, "a", 200) == 189


def test_what_no_earlier_scores_can_serve_is_announced():
    fitted = UNSCALED.calibrate_frame(TWO_ERAS, "m")
    assert radius(fitted, "a", 20, level=95) == 20
    with pytest.warns(OverlapWarning, match="1 series, such as 'a'"):
        assert radius(fitted, "a", 20, level=99) == 200
    with pytest.warns(OverlapWarning, match="1 series, such as 'new'"):
        assert radius(fitted, "new", 12) == 189


def test_a_borrowed_level_is_never_narrower_than_one_that_is_not():
    cv = one_step({("a", 20): [1.0] * 19 + [50.0], ("b", 400): np.ones(300)}).assign(size=1.0)
    fitted = UNSCALED.calibrate_frame(cv, "m")
    with pytest.warns(OverlapWarning):
        assert radius(fitted, "a", 20, level=99) == radius(fitted, "a", 20, level=95) == 50


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_levels_nest_where_the_first_steps_have_more_scores_than_the_last(method, symmetric):
    df = noisy_panel(120, 60, seed=2)
    age, number = df.groupby("unique_id").cumcount(), df.groupby("unique_id").ngroup()
    df = df[age < 20 + number // 2]
    future = last_window(naive_backtest(df))
    fitted = calibrated(method(level=80, symmetric=symmetric), df.groupby("unique_id").head(-3), 4)
    levels = [50, 80, 85, 90, 93, 95, 96]
    warnings.simplefilter("ignore", OverlapWarning)
    result = fitted.conformalize(future, level=levels)
    bounds = np.stack([bounds_of(result, level) * [-1, 1] for level in levels])
    assert (bounds[1:] >= bounds[:-1]).all()


def test_the_fits_are_few_however_many_dates_series_end_on():
    cv = one_step({(n, 30 + n): np.arange(20.0) for n in range(300)})
    fits = []

    class Counting(cf.SplitConformal):
        def fit_engine(self, job):
            fits.append(len(job.backtest))
            return super().fit_engine(job)

    Counting().calibrate_frame(cv, "m")
    assert len(fits) == 1 + 2 * MAX_COHORTS
    assert sum(fits) < 4 * len(cv)


def test_overlap_is_allowed_for_in_early_series_too():
    rng = np.random.default_rng(0)
    lengths = rng.integers(100, 300, 400)
    walks = [
        pd.DataFrame({"unique_id": n, "ds": range(length), "y": rng.normal(size=length).cumsum()})
        for n, length in enumerate(lengths)
    ]
    whole = pd.concat(walks, ignore_index=True)
    df, future = whole.groupby("unique_id").head(-28), naive_backtest(whole, 28, 1, bands=False)
    cv = naive_backtest(df, 28, 24, bands=False)
    result = cf.SplitConformal().calibrate_frame(cv, history=df).conformalize(future)
    late = result.groupby("unique_id").tail(7)
    assert late["y"].between(late["m-lo-90"], late["m-hi-90"]).mean() > 0.87


@pytest.mark.parametrize("method", ONLINE)
def test_the_loop_survives_saving_and_corrections_as_series_catch_up(method, tmp_path):
    holdout = naive_backtest(WHOLE[(AGE >= LENGTH - 1) & (AGE < LENGTH + 8)])
    turn = holdout.groupby("unique_id")["cutoff"].rank(method="dense")
    right, mended = calibrated(method()), calibrated(method())
    for _, window in holdout.groupby(turn):
        forecasts, actuals = window.drop(columns="y"), window.groupby("unique_id").head(1)
        expected = right.conformalize(forecasts)
        assert_array_equal(bounds_of(mended.conformalize(forecasts)), bounds_of(expected))
        right.observe(actuals[["unique_id", "ds", "y"]])
        mended.observe(actuals[["unique_id", "ds"]].assign(y=0.0))
        mended.save(tmp_path / "state.cf")
        mended = cf.load(tmp_path / "state.cf")
        mended.observe(actuals[["unique_id", "ds", "y"]])
    assert right.coverage()["n"].item() > 0


@pytest.mark.parametrize("method", METHODS)
def test_saving_replaying_and_explaining_use_the_same_vintages(method, tmp_path):
    fitted = calibrated(method())
    fitted.save(tmp_path / "state.cf")
    explained = fitted.explain(FUTURE)[["lower", "upper"]]
    replayed = bounds_of(replay(fitted, FUTURE.assign(y=FUTURE["m"])))
    expected = fitted.conformalize(FUTURE, level=[60, 90])
    assert_allclose(explained, bounds_of(expected), rtol=1e-6)
    is_first = FUTURE["cutoff"] == FUTURE["cutoff"].min()
    assert_allclose(replayed[is_first], bounds_of(expected)[is_first], rtol=1e-6)
    loaded = cf.load(tmp_path / "state.cf").conformalize(FUTURE, level=[60, 90])
    pd.testing.assert_frame_equal(loaded, expected)
