"""Conformal intervals for tabular regression, as scikit-learn estimators."""

from conformalforecast.core.metrics import coverage, interval_width, winkler_score
from conformalforecast.tabular.cv_plus import CVPlusRegressor
from conformalforecast.tabular.density_ratio import DensityRatio
from conformalforecast.tabular.split import ConformalizedQuantileRegressor, SplitConformalRegressor

__all__ = [
    "CVPlusRegressor",
    "ConformalizedQuantileRegressor",
    "DensityRatio",
    "SplitConformalRegressor",
    "coverage",
    "interval_width",
    "winkler_score",
]
