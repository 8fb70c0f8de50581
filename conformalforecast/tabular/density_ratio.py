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
    """

    def __init__(self, classifier: Any) -> None:
        self.classifier = classifier

    def fit(self, source: Any, target: Any) -> DensityRatio:
        """Learn from (row, feature) tables of the source and of the unlabelled target."""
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
        """One weight for each row. Where the classifier is certain, it is huge but finite."""
        check_is_fitted(self)
        probability = np.minimum(
            self.classifier_.predict_proba(features)[:, 1].astype(float), _SUREST
        )
        return probability / (1 - probability) / self.prior_odds_
