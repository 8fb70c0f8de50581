"""Only named columns are read, and what they mean is fixed at calibration."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from panels import bounds_of, last_value, long_frame, split_backtest

import conformalforecast as cf
from conformalforecast import AutoConformal
from conformalforecast.diagnostics import compare, evaluate_frame, replay

RNG = np.random.default_rng(0)
DF = long_frame({i: RNG.normal(size=200) for i in range(30)})
DF["price"] = RNG.integers(1, 5, len(DF))
DF["event"] = RNG.choice(["none", "sale"], len(DF), p=[0.8, 0.2])
DF["y"] += 50 - 3 * DF["price"] + 8 * (DF["event"] == "sale")
CV, HOLDOUT = (
    frame.assign(m=44.0).merge(DF.drop(columns="y"))
    for frame in split_backtest(DF, 40, windows=90, bands=False)
)
PAST = DF[DF["ds"] <= CV["ds"].max()]
FUTURE = HOLDOUT[HOLDOUT["cutoff"] == HOLDOUT["cutoff"].min()].drop(columns="y")


@pytest.fixture
def fitted():
    return AutoConformal(covariates=["price", "event"]).calibrate_frame(CV, history=PAST)


def test_a_leftover_column_is_never_learned_from(tmp_path):
    leaky = CV.assign(error=CV["y"] - CV["m"])
    for name, cv in (("leaky", leaky), ("clean", CV[CV.columns[:5]])):
        AutoConformal().calibrate_frame(cv, "m").save(tmp_path / name)
    assert (tmp_path / "leaky").read_bytes() == (tmp_path / "clean").read_bytes()
    assert_frame_equal(*(compare([AutoConformal()], cv, "m") for cv in (leaky, CV)))

    train = PAST.assign(revenue=2 * PAST["y"], notes=[[]] * len(PAST))
    with_revenue, without = (
        AutoConformal().calibrate_cv(last_value(df), 10) for df in (train, PAST)
    )
    assert with_revenue.details["covariates"] == []
    assert_frame_equal(with_revenue.forecast(X_df=FUTURE.assign(revenue=0)), without.forecast())
    assert last_value(train).forecast().columns.tolist() == ["unique_id", "ds", "cutoff", "m"]


def test_an_absent_covariate_is_an_error_that_names_it(fitted):
    adapted = AutoConformal(covariates=["price"]).calibrate_cv(last_value(PAST), 10)
    assert adapted.details["covariates"] == ["price"]
    for call in (
        lambda: fitted.conformalize(FUTURE.rename(columns={"price": "Price"})),
        lambda: replay(fitted, HOLDOUT.drop(columns="price")),
        lambda: fitted.method.calibrate_frame(CV.drop(columns="price")),
        lambda: fitted.method.calibrate_cv(last_value(PAST.drop(columns="price"))),
        adapted.forecast,
        lambda: adapted.predict(np.ones((30, 9))),
    ):
        with pytest.raises(cf.InvalidInput, match="'price'"):
            call()
    with pytest.raises(cf.InvalidInput, match="'y' is the actual"):
        AutoConformal(covariates=["y"]).calibrate_frame(CV, "m")


@pytest.mark.parametrize(
    ("column", "unknown"), [("price", np.nan), ("event", None), ("event", "new")]
)
@pytest.mark.parametrize("share", [0.3, 1])
def test_rows_that_lack_a_covariate_are_served_honestly(fitted, column, unknown, share):
    is_lost = np.random.default_rng(1).random(len(HOLDOUT)) < share
    holdout = HOLDOUT.assign(**{column: HOLDOUT[column].mask(is_lost, unknown)}, lost=is_lost)
    table = evaluate_frame(replay(fitted, holdout)).to_frame("lost")
    assert (table["coverage"] > 0.87).all()
    assert (
        fitted.explain(FUTURE.assign(**{column: unknown}))["missing"]
        .eq(f"the covariate {column}")
        .all()
    )


def test_no_call_changes_what_a_column_means(fitted, tmp_path):
    expected = bounds_of(fitted.conformalize(FUTURE))
    retyped = FUTURE.astype({"price": "category", "event": "category"})
    assert_array_equal(bounds_of(fitted.conformalize(retyped)), expected)
    for column, values in (("price", FUTURE["price"].astype(str)), ("event", 1)):
        with pytest.raises(cf.InvalidInput, match=column):
            fitted.conformalize(FUTURE.assign(**{column: values}))
    fitted.save(tmp_path / "state")
    assert_array_equal(bounds_of(cf.load(tmp_path / "state").conformalize(FUTURE)), expected)


def test_a_column_that_is_a_group_too_stays_a_number():
    fitted = AutoConformal(covariates=["price"], by="price").calibrate_frame(CV, "m", history=PAST)
    middles = [bounds_of(fitted.conformalize(FUTURE.assign(price=p))).mean() for p in (2, 2.5, 3)]
    assert middles[1] == pytest.approx((middles[0] + middles[2]) / 2, abs=0.5)


def test_values_that_never_repeat_are_refused_or_not_stored(fitted, tmp_path):
    def tickets(frame, start=0):
        return frame.assign(event=[f"ticket {start + row}" for row in range(len(frame))])

    for method in (AutoConformal(covariates=["event"]), cf.ConformalPID(by="event")):
        with pytest.raises(cf.InvalidInput, match="do not repeat"):
            method.calibrate_frame(tickets(CV), "m")
    grouped = cf.ConformalPID(by="event").calibrate_frame(CV, "m")
    grouped.conformalize(tickets(FUTURE))
    with pytest.raises(cf.InvalidInput, match="room for 102"):
        grouped.conformalize(tickets(FUTURE, 1000))
    fitted.conformalize(tickets(FUTURE))
    fitted.save(tmp_path / "state")
    assert b"ticket" not in (tmp_path / "state").read_bytes()


def test_short_forecasts_without_a_cutoff_need_a_recent_actual():
    fitted = cf.SplitConformal().calibrate_frame(CV, "m")
    later = HOLDOUT[HOLDOUT["cutoff"] == HOLDOUT["cutoff"].max()]
    last_steps = later[later["ds"] > later["cutoff"] + pd.Timedelta(days=1)]
    with pytest.raises(cf.InvalidInput, match="Add a 'cutoff' column"):
        fitted.conformalize(last_steps.drop(columns="cutoff"))
    expected = bounds_of(fitted.conformalize(last_steps))
    fitted.observe(DF[DF["ds"] <= later["cutoff"].max()])
    assert_array_equal(bounds_of(fitted.conformalize(last_steps.drop(columns="cutoff"))), expected)


def test_bounds_that_put_the_level_out_of_reach_are_refused():
    with pytest.raises(cf.InvalidInput, match=r"outside bounds=\(0, 40\), so level 90"):
        cf.SplitConformal(bounds=(0, 40)).calibrate_frame(CV, "m")
    limit = CV["y"].quantile(0.98)
    fitted = cf.SplitConformal(bounds=(0, limit)).calibrate_frame(CV, "m")
    assert bounds_of(fitted.conformalize(FUTURE)).max() <= limit
