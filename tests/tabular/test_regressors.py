import math

import jsonschema
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import conformalforecast as cf
from conformalforecast.tabular import (
    ConformalizedQuantileRegressor,
    CVPlusRegressor,
    SplitConformalRegressor,
    coverage,
    interval_width,
    winkler_score,
)


class Constant:
    """Not a scikit-learn estimator, and `fit` returns nothing."""

    def __init__(self, value):
        self.value = value

    def fit(self, X, y):
        self.was_fitted = True

    def predict(self, X):
        return np.full(len(X), self.value)


def funnel(count, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 10, size=(count, 1))
    return X, X[:, 0] + X[:, 0] ** 2 / 10 * rng.normal(size=count)


def boosted(quantile):
    return HistGradientBoostingRegressor(
        loss="quantile", quantile=quantile, max_depth=2, max_iter=60
    )


@pytest.mark.filterwarnings("ignore:Intervals at alpha")
@parametrize_with_checks([
    ConformalizedQuantileRegressor(Ridge(0.1), Ridge(1.0)),
    SplitConformalRegressor(Ridge()),
    SplitConformalRegressor(Ridge(), normalize=True),
    CVPlusRegressor(Ridge()),
])  # fmt: skip
def test_common_estimator_checks(estimator, check):
    check(estimator)


def test_all_cover_and_adaptive_ones_are_narrower_on_a_funnel():
    models = [
        SplitConformalRegressor(LinearRegression(), random_state=0),
        CVPlusRegressor(LinearRegression(), random_state=0),
        SplitConformalRegressor(LinearRegression(), normalize=True, random_state=0),
        ConformalizedQuantileRegressor(boosted(0.05), boosted(0.95), random_state=0),
    ]
    X, y = funnel(5000, 1)
    intervals = [model.fit(*funnel(6000, 0)).predict_interval(X) for model in models]
    assert_allclose([coverage(y, interval) for interval in intervals], 0.9, atol=0.025)
    assert max(map(interval_width, intervals[2:])) < 0.8 * interval_width(intervals[0])


def test_cqr_with_plain_objects_can_narrow_the_band():
    lower = Constant(-10.0)
    model = ConformalizedQuantileRegressor(lower, Constant(12.0))
    assert not model.fitted_
    with pytest.raises(NotFittedError):
        model.predict_interval([[0]])
    model.fit(np.zeros((40, 1)), np.full(40, 3.0))
    assert (model.fitted_, model.quantile_, model.scores_.tolist()) == (True, -9, [-9] * 10)
    assert (model.predict([[0]]).tolist(), model.predict_interval([[0]]).tolist()) == (
        [1],
        [[-1, 3]],
    )
    assert not hasattr(lower, "was_fitted")


def test_identical_estimators_warn():
    with pytest.warns(UserWarning, match="split conformal"):
        ConformalizedQuantileRegressor(Ridge(), Ridge()).fit(*funnel(100, 0))


@given(
    st.integers(0, 1000),
    st.sampled_from([0.1, 0.25]),
    st.sampled_from([DecisionTreeRegressor(), DummyRegressor()]),
)
def test_cv_plus_matches_its_definition(seed, alpha, estimator):
    (X, y), new = funnel(39, seed), funnel(5, seed + 1)[0]
    model = CVPlusRegressor(estimator, alpha=alpha, cv=4, random_state=0).fit(X, y.round())
    without = [model.estimators_[fold] for fold in model.folds_]
    errors = np.array([abs(y.round()[i] - m.predict(X[[i]])[0]) for i, m in enumerate(without)])
    centres = np.array([m.predict(new) for m in without]).T
    lower = np.sort(centres - errors)[:, math.floor(alpha * 40) - 1]
    upper = np.sort(centres + errors)[:, math.ceil((1 - alpha) * 40) - 1]
    assert_allclose(model.predict_interval(new), np.column_stack([lower, upper]))


@pytest.mark.parametrize(
    "wrap", [lambda p: SplitConformalRegressor(p, normalize=True, random_state=0), CVPlusRegressor]
)
def test_pipelines_on_frames_with_text(wrap):
    X, y = funnel(2000, 0)
    frame = pd.DataFrame({"x": X[:, 0], "kind": ["a", "b"] * 1000}, index=np.arange(2000)[::-1])
    pipeline = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough"), Ridge()
    )
    model = wrap(pipeline).fit(frame, pd.Series(y, index=frame.index))
    assert coverage(y, model.predict_interval(frame)) == pytest.approx(0.9, abs=0.04)


def test_the_schema_describes_the_constructor():
    schema = ConformalizedQuantileRegressor.get_parameter_schema()
    assert schema["required"] == ["lower_estimator", "upper_estimator"]
    jsonschema.validate({"lower_estimator": {}, "upper_estimator": {}, "alpha": 0.2}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"lower_estimator": {}, "upper_estimator": {}, "alpha": 90}, schema)


def test_bad_input():
    with pytest.warns(UserWarning, match="at least 9"):
        model = SplitConformalRegressor(Ridge()).fit(*funnel(30, 0))
    with pytest.raises(cf.InsufficientCalibrationSamples, match="at least 9"):
        model.predict_interval([[1.0]])
    with pytest.raises(cf.InvalidInput, match="exactly once"):
        CVPlusRegressor(Ridge(), cv=ShuffleSplit()).fit(*funnel(30, 0))
    with pytest.raises(cf.InvalidInput, match=r"\(3, 2\)"):
        winkler_score([1, 2, 3], [[0, 1]])
