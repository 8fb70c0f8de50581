"""Weights for covariate shift, from a classifier."""

from __future__ import annotations

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput

_SUREST = 1 - 1e-12


class DensityRatio(BaseEstimator):  # type: ignore[misc]
    """Estimates target density over source density, as weights for `WeightedSplit`.

    The weight is the classifier's odds that a row comes from the target. A flexible classifier
    remembers its training rows, so fit it on source rows other than the calibration rows.

    Args:
        classifier: Any scikit-learn classifier with `predict_proba`. A copy is fitted.

    Attributes:
        classifier_: The fitted copy. Class 0 is the source and class 1 the target.
        prior_odds_: Target rows over source rows. The classifier's odds are divided by it.

    Examples:
        A unit normal that moves from -1 to 1 has the density ratio exp(2x):

        >>> from sklearn.linear_model import LogisticRegression
        >>> source, target = np.random.default_rng(0).normal([[[-1]], [[1]]], size=(2, 20_000, 1))
        >>> ratio = DensityRatio(LogisticRegression()).fit(source, target)
        >>> np.log(ratio.weights([[0.5], [1.0]])).round(1).tolist()
        [1.0, 2.0]
    """

    def __init__(self, classifier: Any) -> None:
        self.classifier = classifier

    def fit(self, source: Any, target: Any) -> DensityRatio:
        """Train the classifier to tell the target's rows from the source's.

        Args:
            source: A (row, feature) table from the distribution of the calibration data.
            target: A table of the same features from the unlabelled target.

        Returns:
            This estimator.

        Raises:
            InvalidInput: The classifier has no `predict_proba`, a table is empty, or the two have
                different numbers of features.

        Examples:
            >>> from sklearn.linear_model import LogisticRegression
            >>> DensityRatio(LogisticRegression()).fit(np.zeros((8, 1)), np.ones((2, 1))).prior_odds_
            0.25
        """
        if not hasattr(self.classifier, "predict_proba"):
            raise InvalidInput(
                f"{type(self.classifier).__name__} has no predict_proba. Wrap it in CalibratedClassifierCV."
            )
        if not (len(source) and len(target)) or np.shape(source)[1:] != np.shape(target)[1:]:
            raise InvalidInput(
                f"source and target need the same features; got {np.shape(source)} and {np.shape(target)}."
            )
        frames = [
            nw.from_native(part, eager_only=True, pass_through=True) for part in (source, target)
        ]
        if all(isinstance(frame, nw.DataFrame) for frame in frames):
            features = nw.concat([frames[0], frames[1].select(frames[0].columns)]).to_native()
        else:
            features = np.concatenate([source, target])
        labels = np.repeat([0, 1], [len(source), len(target)])
        self.classifier_ = clone(self.classifier).fit(features, labels)
        self.prior_odds_ = len(target) / len(source)
        return self

    def weights(self, features: Any) -> Array:
        """The estimated density ratio at each row.

        Args:
            features: A (row, feature) table like those of `fit`.

        Returns:
            One weight for each row. Where the classifier is certain, it is huge but finite.

        Raises:
            NotFittedError: `fit` has not been called.

        Examples:
            The value 1 makes up a quarter of the source and half of the target:

            >>> from sklearn.tree import DecisionTreeClassifier
            >>> ratio = DensityRatio(DecisionTreeClassifier()).fit([[0], [0], [0], [1]], [[0], [1]])
            >>> ratio.weights([[0], [1]]).round(2).tolist()
            [0.67, 2.0]
        """
        check_is_fitted(self)
        probability = np.minimum(
            self.classifier_.predict_proba(features)[:, 1].astype(float), _SUREST
        )
        return probability / (1 - probability) / self.prior_odds_
