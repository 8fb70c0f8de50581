"""CV+: every row both trains and calibrates."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, check_cv

from conformalforecast.core.arrays import Array
from conformalforecast.core.checks import check_count
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.ranks import conformal_rank
from conformalforecast.tabular.base import ConformalRegressor, fit_copy, predictions, subset

_CHUNK = 500_000


class CVPlusRegressor(ConformalRegressor):
    """Intervals from the out-of-fold errors of K models, around each model's own prediction.

    The upper bound is the ceil((n + 1)(1 - alpha))-th smallest of m_i(x) + R_i, where model m_i did
    not train on row i and R_i is its error there. The lower bound mirrors it. If rows are
    exchangeable, coverage is at least 1 - 2 alpha - sqrt(2 / n), and typically near 1 - alpha
    (Barber, Candès, Ramdas and Tibshirani, 2021).

    Args:
        estimator: Any object with `fit` and `predict`.
        alpha: The miss rate.
        cv: The number of folds, or a scikit-learn splitter that tests each row once.
        random_state: The seed of the folds, where `cv` is a number.

    Attributes:
        scores_: Each row's out-of-fold absolute error.
        estimators_: The folds' models.
        folds_: The fold of each row.
        n_features_in_: The number of features in `fit`, if `X` is a table.
        feature_names_in_: Their names, if `X` is a frame with text as column names.

    Examples:
        >>> from sklearn.linear_model import LinearRegression
        >>> from conformalforecast.tabular import coverage
        >>> X, noise = np.random.default_rng(0).normal(size=(2, 4000, 1))
        >>> y = (3 * X + noise).ravel()
        >>> model = CVPlusRegressor(LinearRegression(), random_state=0).fit(X[:2000], y[:2000])
        >>> round(coverage(y[2000:], model.predict_interval(X[2000:])), 1)
        0.9
    """

    def __init__(
        self, estimator: Any, alpha: float = 0.1, cv: Any = 5, random_state: Any = None
    ) -> None:
        self.estimator = estimator
        self.alpha = alpha
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> CVPlusRegressor:
        """Fit a copy of the estimator for each fold.

        Args:
            X: The features of n rows, in any form that the estimator takes.
            y: (n,) targets.

        Returns:
            This regressor.

        Raises:
            InvalidInput: A parameter is malformed, `cv` does not test each row once, `y` is not
                finite or does not match `X`, or a prediction is not finite.

        Warns:
            UserWarning: The rows are too few for intervals at `alpha`. `predict` still works.

        Examples:
            >>> from sklearn.dummy import DummyRegressor
            >>> X, y = np.zeros((3, 1)), [0.0, 2.0, 4.0]
            >>> CVPlusRegressor(DummyRegressor(), alpha=0.25, cv=3).fit(X, y).scores_.tolist()
            [3.0, 0.0, 3.0]
        """
        X, target = self._read_training(X, y)
        if isinstance(self.cv, Integral):
            folds = check_count(self.cv, "cv", least=2, most=len(target))
            splitter = KFold(folds, shuffle=True, random_state=self.random_state)
        else:
            splitter = check_cv(self.cv)
        splits = list(splitter.split(X, target))
        if not np.array_equal(
            np.sort(np.concatenate([test for _, test in splits])), np.arange(len(target))
        ):
            raise InvalidInput(f"cv must test every row exactly once, which {self.cv!r} does not.")

        self.estimators_, self.folds_, scores = (
            [],
            np.empty(len(target), int),
            np.empty(len(target)),
        )
        for fold, (train, test) in enumerate(splits):
            self.estimators_.append(
                model := fit_copy(self.estimator, subset(X, train), target[train])
            )
            self.folds_[test] = fold
            scores[test] = np.abs(target[test] - predictions(model, subset(X, test)))
        self._rank = int(conformal_rank(len(target), self.alpha))
        self.scores_ = scores
        self._warn_of_shortfall()
        return self

    def predict(self, X: Any) -> Array:
        """The mean of the folds' predictions.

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
            >>> X = np.arange(20.0)[:, None]
            >>> model = CVPlusRegressor(LinearRegression()).fit(X, 2 * X[:, 0])
            >>> model.predict([[50.0]]).round(3).tolist()
            [100.0]
        """
        X = self._read_features(X)
        return np.mean([predictions(model, X) for model in self.estimators_], axis=0)

    def predict_interval(self, X: Any) -> Array:
        """Intervals with the miss rate `alpha`.

        Args:
            X: The features of n rows, as in `fit`.

        Returns:
            (n, 2) lower and upper bounds.

        Raises:
            InsufficientCalibrationSamples: The training rows were too few for `alpha`.
            InvalidInput: A prediction is not finite, or is not one number a row.
            NotFittedError: `fit` has not been called.
            ValueError: The features differ from those of `fit`.

        Examples:
            The models predict 0, and the 18th smallest of the 19 errors is 18:

            >>> from sklearn.dummy import DummyRegressor
            >>> zero = DummyRegressor(strategy="constant", constant=0)
            >>> model = CVPlusRegressor(zero, alpha=0.1).fit(np.zeros((19, 1)), np.arange(1, 20))
            >>> model.predict_interval([[0.0]]).tolist()
            [[-18.0, 18.0]]
        """
        X = self._read_interval_features(X)
        centres = np.column_stack([predictions(model, X) for model in self.estimators_]).astype(
            float
        )
        order = np.argsort(self.scores_)
        errors, folds = self.scores_[order], self.folds_[order]
        lower, upper = (
            sign * _kth_sum(sign * centres, errors, folds, self._rank) for sign in (-1, 1)
        )
        # Above alpha = 0.5 the two order statistics can cross.
        middle = (lower + upper) / 2
        return np.column_stack([np.minimum(lower, middle), np.maximum(upper, middle)])


def _kth_sum(centres: Array, errors: Array, folds: Array, rank: int) -> Array:
    """For each row, the rank-th smallest of `centres[row, folds] + errors`. `errors` is sorted."""
    # An error further from the rank-th than the folds' predictions are apart keeps its side of the
    # answer, so only those nearby are ranked.
    reach = np.ptp(centres, axis=1) * (1 + 1e-9)
    order = np.argsort(reach)
    result, size = np.empty(len(centres)), max(1, _CHUNK // len(errors))
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        first = np.searchsorted(errors, errors[rank - 1] - reach[rows[-1]], side="left")
        last = np.searchsorted(errors, errors[rank - 1] + reach[rows[-1]], side="right")
        sums = centres[rows].take(folds[first:last], axis=1) + errors[first:last]
        sums.partition(rank - 1 - first, axis=1)
        result[rows] = sums[:, rank - 1 - first]
    return result
