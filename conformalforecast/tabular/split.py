"""Regressors that hold out some rows to calibrate on."""

from __future__ import annotations

import math
import warnings
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state

from conformalforecast.core.arrays import Array
from conformalforecast.core.checks import check_between
from conformalforecast.core.forecasts import ScaledForecasts
from conformalforecast.core.ranks import conformal_quantile
from conformalforecast.core.scores import AbsoluteResidual, QuantileScore, Score, Scorer
from conformalforecast.frames.columns import is_numeric, numbers
from conformalforecast.tabular.base import ConformalRegressor, fit_copy, predictions, subset


class _HoldoutRegressor(ConformalRegressor):
    """Each row is a one-step forecast, so the forecasting scores apply as they are."""

    _SCORE: Score
    calibration_size: float
    random_state: Any

    def fit(self, X: Any, y: Any) -> Any:
        """Split the rows, fit copies of the estimators on one part, and calibrate on the other.

        Args:
            X: The features of n rows, in any form that the estimators take.
            y: (n,) targets.

        Returns:
            This regressor.

        Raises:
            InvalidInput: A parameter is malformed, there are fewer than two rows, `y` is not finite
                or does not match `X`, or a prediction is not finite.

        Warns:
            UserWarning: The held-out rows are too few for intervals at `alpha`, though `predict`
                works; or two quantile estimators make identical predictions.

        Examples:
            >>> from sklearn.linear_model import LinearRegression
            >>> X = np.arange(40.0)[:, None]
            >>> model = SplitConformalRegressor(LinearRegression(), calibration_size=0.25)
            >>> len(model.fit(X, 2 * X[:, 0]).calibration_rows_)
            10
        """
        X, target = self._read_training(X, y)
        share = check_between(self.calibration_size, "calibration_size", 0, 1)
        held = min(math.ceil(share * len(target)), len(target) - 1)
        order = check_random_state(self.random_state).permutation(len(target))
        self.calibration_rows_ = order[:held]
        self._fit_models(subset(X, order[held:]), target[order[held:]])
        self._scorer = Scorer(self._SCORE, np.array([[self.alpha]]), "both")
        forecasts = self._forecasts(subset(X, self.calibration_rows_))
        self._check_forecasts(forecasts)
        self.scores_ = self._scorer.scores(forecasts, target[self.calibration_rows_, None]).ravel()
        threshold = conformal_quantile(np.sort(self.scores_)[None], self.alpha)[0]
        self.quantile_ = float(np.fmin(threshold, np.inf))
        self._warn_of_shortfall()
        return self

    def predict_interval(self, X: Any) -> Array:
        """Intervals with the miss rate `alpha`.

        Args:
            X: The features of n rows, as in `fit`.

        Returns:
            (n, 2) lower and upper bounds.

        Raises:
            InsufficientCalibrationSamples: The held-out rows were too few for `alpha`.
            InvalidInput: A prediction is not finite, or is not one number a row.
            NotFittedError: `fit` has not been called.
            ValueError: The features differ from those of `fit`.

        Examples:
            The model predicts 10, and is always off by 1:

            >>> from sklearn.dummy import DummyRegressor
            >>> ten = DummyRegressor(strategy="constant", constant=10)
            >>> model = SplitConformalRegressor(ten).fit(np.zeros((40, 1)), [9, 11] * 20)
            >>> model.predict_interval([[0.0]]).tolist()
            [[9.0, 11.0]]
        """
        forecasts = self._forecasts(self._read_interval_features(X))
        return self._scorer.bounds(forecasts, np.full((1, 1, 1, 1), self.quantile_))[:, 0, 0]

    def _fit_models(self, X: Any, y: Array) -> None:
        raise NotImplementedError

    def _forecasts(self, X: Any) -> ScaledForecasts:
        raise NotImplementedError

    def _check_forecasts(self, forecasts: ScaledForecasts) -> None:
        pass


def _one_step(point: Array, **fields: Any) -> ScaledForecasts:
    unused = np.broadcast_to(0, len(point))
    return ScaledForecasts(unused, unused, point[:, None], **fields)


class ConformalizedQuantileRegressor(_HoldoutRegressor):
    """Two quantile regressors' band, moved out or in until it covers.

    If rows are exchangeable, coverage is at least 1 - alpha (Romano, Patterson and Candès, 2019).

    Args:
        lower_estimator: Any object with `fit` and `predict`, set to predict a low quantile.
        upper_estimator: The same, for a high quantile.
        alpha: The miss rate.
        calibration_size: The share of rows held out to calibrate on.
        random_state: The seed of the split.

    Attributes:
        lower_estimator_: The fitted copy of `lower_estimator`.
        upper_estimator_: The fitted copy of `upper_estimator`.
        calibration_rows_: The positions of the held-out rows.
        scores_: max(lower - y, y - upper) of those rows.
        quantile_: What is added to both sides. It may be negative, and is infinite if the rows are
            too few for `alpha`.
        n_features_in_: The number of features in `fit`, if `X` is a table.
        feature_names_in_: Their names, if `X` is a frame with text as column names.

    Examples:
        A band from 4 to 6 must move out by 2 to hold targets of 2 and 8:

        >>> from sklearn.dummy import DummyRegressor
        >>> lower, upper = (DummyRegressor(strategy="constant", constant=c) for c in (4, 6))
        >>> model = ConformalizedQuantileRegressor(lower, upper).fit(np.zeros((40, 1)), [2, 8] * 20)
        >>> model.quantile_, model.predict_interval([[0.0]]).tolist()
        (2.0, [[2.0, 8.0]])
    """

    _SCORE = QuantileScore()

    def __init__(
        self,
        lower_estimator: Any,
        upper_estimator: Any,
        alpha: float = 0.1,
        calibration_size: float = 0.25,
        random_state: Any = None,
    ) -> None:
        self.lower_estimator = lower_estimator
        self.upper_estimator = upper_estimator
        self.alpha = alpha
        self.calibration_size = calibration_size
        self.random_state = random_state

    def predict(self, X: Any) -> Array:
        """The band's midpoint.

        Args:
            X: The features of n rows, as in `fit`.

        Returns:
            (n,) predictions.

        Raises:
            InvalidInput: A prediction is not finite, or is not one number a row.
            NotFittedError: `fit` has not been called.
            ValueError: The features differ from those of `fit`.

        Examples:
            >>> from sklearn.dummy import DummyRegressor
            >>> lower, upper = (DummyRegressor(strategy="constant", constant=c) for c in (4, 6))
            >>> model = ConformalizedQuantileRegressor(lower, upper).fit(np.zeros((40, 1)), [2, 8] * 20)
            >>> model.predict([[0.0]]).tolist()
            [5.0]
        """
        return self._forecasts(self._read_features(X)).point[:, 0]

    def _fit_models(self, X: Any, y: Array) -> None:
        self.lower_estimator_ = fit_copy(self.lower_estimator, X, y)
        self.upper_estimator_ = fit_copy(self.upper_estimator, X, y)

    def _forecasts(self, X: Any) -> ScaledForecasts:
        low, high = (predictions(m, X) for m in (self.lower_estimator_, self.upper_estimator_))
        return _one_step((low + high) / 2, quantiles=np.column_stack([low, high])[:, None])

    def _check_forecasts(self, forecasts: ScaledForecasts) -> None:
        if np.allclose(*self._SCORE.band(forecasts), rtol=1e-12, atol=0):
            warnings.warn(
                "lower_estimator and upper_estimator make identical predictions, so this is just "
                "split conformal. Give them different quantile losses.",
                stacklevel=3,
            )


class SplitConformalRegressor(_HoldoutRegressor):
    """A regressor's prediction plus or minus a conformal quantile of its held-out errors.

    If rows are exchangeable, coverage is at least 1 - alpha (Lei et al., 2018).

    Args:
        estimator: Any object with `fit` and `predict`.
        alpha: The miss rate.
        calibration_size: The share of rows held out to calibrate on.
        normalize: Scale each interval by a difficulty that small boosted trees learn from errors on
            a quarter of the training rows, which the estimator then does not see.
        random_state: The seed of the split.

    Attributes:
        estimator_: The fitted copy of `estimator`.
        difficulty_: The trees. None without `normalize`, or with fewer than four training rows.
        calibration_rows_: The positions of the held-out rows.
        scores_: The (scaled) absolute errors of those rows.
        quantile_: The (scaled) half-width. It is infinite if the rows are too few for `alpha`.
        n_features_in_: The number of features in `fit`, if `X` is a table.
        feature_names_in_: Their names, if `X` is a frame with text as column names.

    Examples:
        >>> from sklearn.linear_model import LinearRegression
        >>> from conformalforecast.tabular import coverage
        >>> X, noise = np.random.default_rng(0).normal(size=(2, 4000, 1))
        >>> y = (3 * X + noise).ravel()
        >>> model = SplitConformalRegressor(LinearRegression(), random_state=0).fit(X[:2000], y[:2000])
        >>> round(coverage(y[2000:], model.predict_interval(X[2000:])), 1)
        0.9
    """

    _SCORE = AbsoluteResidual()

    def __init__(
        self,
        estimator: Any,
        alpha: float = 0.1,
        calibration_size: float = 0.25,
        normalize: bool = False,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.alpha = alpha
        self.calibration_size = calibration_size
        self.normalize = normalize
        self.random_state = random_state

    def predict(self, X: Any) -> Array:
        """The estimator's own prediction.

        Args:
            X: The features of n rows, as in `fit`.

        Returns:
            (n,) predictions.

        Raises:
            InvalidInput: A prediction is not finite, or is not one number a row.
            NotFittedError: `fit` has not been called.
            ValueError: The features differ from those of `fit`.

        Examples:
            >>> from sklearn.linear_model import LinearRegression
            >>> X = np.arange(40.0)[:, None]
            >>> model = SplitConformalRegressor(LinearRegression()).fit(X, 2 * X[:, 0])
            >>> model.predict([[50.0]]).round(3).tolist()
            [100.0]
        """
        X = self._read_features(X)
        return predictions(self.estimator_, X)

    def _fit_models(self, X: Any, y: Array) -> None:
        self.difficulty_ = None
        if not self.normalize or len(y) < 4:
            self.estimator_ = fit_copy(self.estimator, X, y)
            return
        # Errors on an estimator's own training rows run small, and say little about new rows.
        spare, rest = np.split(np.arange(len(y)), [len(y) // 4])
        self.estimator_ = fit_copy(self.estimator, subset(X, rest), y[rest])
        X, y = subset(X, spare), y[spare]
        point = predictions(self.estimator_, X)
        errors = np.abs(y - point)
        self._typical_error = errors.mean() or 1.0
        trees = HistGradientBoostingRegressor(
            loss="gamma",
            max_iter=30,
            max_depth=3,
            max_bins=32,
            early_stopping=False,
            random_state=0,
        )
        self.difficulty_ = trees.fit(self._hints(X, point), errors / self._typical_error + 0.05)

    def _forecasts(self, X: Any) -> ScaledForecasts:
        point = predictions(self.estimator_, X)
        if self.difficulty_ is None:
            return _one_step(point)
        unit = self.difficulty_.predict(self._hints(X, point)) * self._typical_error
        return _one_step(point, unit=unit[:, None, None, None])

    def _hints(self, X: Any, point: Array) -> Array:
        """The prediction, and the features as the final estimator sees them if they are numbers."""
        features = X
        if isinstance(self.estimator_, Pipeline) and len(self.estimator_) > 1:
            features = self.estimator_[:-1].transform(features)
        if is_into_dataframe(features):
            columns = nw.from_native(features, eager_only=True).iter_columns()
            return np.column_stack([point, *map(numbers, filter(is_numeric, columns))])
        table = np.asarray(features)
        return (
            np.column_stack([point, table])
            if table.ndim == 2 and table.dtype.kind in "biuf"
            else point[:, None]
        )
