import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from panels import METHODS, count_frames, last_value, last_window, two_ramps

import conformalforecast as cf
from conformalforecast.calibration import reorder

DF, CV, HOLDOUT = count_frames()
FUTURE = last_window(HOLDOUT)
LEVELS = [30, 50, 80, 90, 95, 98.5]
POLICY = pd.MultiIndex.from_product(
    [DF["unique_id"].unique(), [1, 2, 3], LEVELS], names=["unique_id", "lead_time", "service_level"]
).to_frame(index=False)
SPLIT = cf.SplitConformal(cumulative=True, side="upper")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("side", ["both", "upper"])
def test_they_are_the_quantiles_of_totals_and_never_fall(method, side, tmp_path):
    method(cumulative=True, side=side).calibrate_frame(CV, "m").save(tmp_path / "state.cf")
    fitted = cf.load(tmp_path / "state.cf")
    result = fitted.reorder_points(POLICY, FUTURE)
    assert fitted.pending == 0
    points = result["reorder_point"].to_numpy().reshape(-1, 3, len(LEVELS))
    assert (points[:, 1:] >= points[:, :-1]).all() and (points[..., 1:] >= points[..., :-1]).all()
    issued = fitted.conformalize(FUTURE, quantiles=np.divide(LEVELS, 100))
    assert_array_equal(points.reshape(len(issued), -1), issued.filter(regex="^m-q-").clip(lower=0))
    assert_array_equal(result["expected_demand"], issued["m-total"].repeat(len(LEVELS)))


def test_by_hand_with_an_adapter():
    # The last value is short by 1, 2 and 3, or a hundred times that.
    fitted = SPLIT.calibrate_cv(last_value(two_ramps()), n_windows=25)
    policy = pd.DataFrame({"unique_id": ["b", "a"], "lead_time": [2, 3], "service_level": [90, 95]})
    expected = policy.assign(
        expected_demand=[7800.0, 117.0], reorder_point=[8100.0, 123.0], safety_stock=[300.0, 6.0]
    )
    assert_frame_equal(fitted.reorder_points(policy), expected)
    shorter = fitted.reorder_points(policy, df=two_ramps(41))
    assert shorter["expected_demand"].tolist() == [8000, 120]


def test_service_is_achieved():
    df, cv, holdout = count_frames(series=200)
    fitted, lasted = cf.SplitConformal(cumulative=True, side="upper", integer=True), []
    fitted = fitted.calibrate_frame(cv, "m", history=df)
    policy = pd.DataFrame(
        {"unique_id": df["unique_id"].unique(), "lead_time": 3, "service_level": 90}
    )
    for _, window in holdout.groupby("cutoff"):
        points = fitted.reorder_points(policy, window.drop(columns="y"))["reorder_point"]
        lasted += list(window.groupby("unique_id")["y"].sum().to_numpy() <= points)
    assert 0.87 < np.mean(lasted) < 0.94


def test_frames_as_users_have_them(monkeypatch):
    fitted = SPLIT.calibrate_frame(CV, "m")
    expected = fitted.reorder_points(POLICY, FUTURE)
    shuffled = POLICY.astype({"unique_id": "category", "lead_time": float}).sample(
        frac=1, random_state=0
    )
    found = fitted.reorder_points(shuffled, FUTURE.sample(frac=1, random_state=0))
    assert_array_equal(found["reorder_point"].sort_index(), expected["reorder_point"])
    indexed = fitted.reorder_points(POLICY.set_index("unique_id"), FUTURE)
    assert_frame_equal(indexed.reset_index(), expected)
    in_polars = fitted.reorder_points(pl.from_pandas(POLICY), pl.from_pandas(FUTURE))
    assert_frame_equal(in_polars.to_pandas(), expected)
    monkeypatch.setattr(reorder, "_VALUES_AT_ONCE", 500)
    assert_frame_equal(fitted.reorder_points(POLICY, FUTURE), expected)


def test_several_models():
    cv, future = (frame.assign(m2=2 * frame["m"]) for frame in (CV, FUTURE))
    result = SPLIT.calibrate_frame(cv).reorder_points(POLICY, future)
    for model, rows in result.groupby("model"):
        alone = SPLIT.calibrate_frame(cv, model).reorder_points(POLICY, future)
        assert_allclose(rows["reorder_point"], alone["reorder_point"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lead_time": 4}, "'s000' needs a lead_time .* 1 to 3.* got 4"),
        ({"lead_time": 1.5}, "got 1.5"),
        ({"lead_time": np.nan}, "got nan"),
        ({"lead_time": pd.Timedelta(days=2)}, "counts steps"),
        ({"service_level": 0.95}, "in percent.* got 0.95"),
        ({"service_level": 100}, "got 100"),
        ({"unique_id": "other"}, "'other' has no forecast"),
    ],
)
def test_a_bad_policy_names_its_item(change, message):
    with pytest.raises(cf.InvalidInput, match=message):
        SPLIT.calibrate_frame(CV, "m").reorder_points(POLICY.assign(**change), FUTURE)


def test_other_refusals():
    fitted = SPLIT.calibrate_frame(CV, "m")
    with pytest.raises(cf.InvalidInput, match="several cutoffs"):
        fitted.reorder_points(POLICY, HOLDOUT)
    with pytest.raises(cf.InvalidInput, match="'s000' lacks a forecast"):
        fitted.reorder_points(POLICY, FUTURE.drop(FUTURE.index[1]))
    with pytest.raises(cf.InsufficientCalibrationSamples, match=r"0\.99999"):
        fitted.reorder_points(POLICY.assign(service_level=99.999), FUTURE)
    with pytest.raises(cf.UnsupportedOperation, match="cumulative=True"):
        cf.SplitConformal().calibrate_frame(CV, "m").reorder_points(POLICY, FUTURE)
