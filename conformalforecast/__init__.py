"""Prediction intervals that cover, for any forecaster."""

from conformalforecast.calibration.calibrator import Calibrator, load
from conformalforecast.calibration.fitted import PredictionResult
from conformalforecast.core.capabilities import Capability, SupportsQuantiles
from conformalforecast.core.engine import CalibrationJob, Engine, Outcomes
from conformalforecast.core.errors import (
    ConformalForecastError,
    FallbackWarning,
    InsufficientCalibrationSamples,
    InvalidInput,
    OverlapWarning,
    SaveConflict,
    SeasonWarning,
    UnreadableFile,
    UnsupportedCapability,
    UnsupportedOperation,
)
from conformalforecast.core.forecasts import Forecasts
from conformalforecast.core.scores import AbsoluteResidual, QuantileScore, Score, SignedResidual
from conformalforecast.frames.schema import Inputs
from conformalforecast.methods.auto.method import AutoConformal
from conformalforecast.methods.auto.spci import SequentialPredictiveConformalInference
from conformalforecast.methods.base import Method
from conformalforecast.methods.cqr import ConformalizedQuantileRegression
from conformalforecast.methods.online.aci import AdaptiveConformalInference
from conformalforecast.methods.online.agaci import AggregatedAdaptiveConformalInference
from conformalforecast.methods.online.base import OnlineMethod
from conformalforecast.methods.online.engine import RecentScores
from conformalforecast.methods.online.nexcp import NonexchangeableConformalPrediction
from conformalforecast.methods.online.pid import ConformalPID
from conformalforecast.methods.split import SplitConformal
from conformalforecast.methods.weighted import WeightedSplit

__version__ = "0.2.0"

__all__ = [
    "AbsoluteResidual",
    "AdaptiveConformalInference",
    "AggregatedAdaptiveConformalInference",
    "AutoConformal",
    "CalibrationJob",
    "Calibrator",
    "Capability",
    "ConformalForecastError",
    "ConformalPID",
    "ConformalizedQuantileRegression",
    "Engine",
    "FallbackWarning",
    "Forecasts",
    "Inputs",
    "InsufficientCalibrationSamples",
    "InvalidInput",
    "Method",
    "NonexchangeableConformalPrediction",
    "OnlineMethod",
    "Outcomes",
    "OverlapWarning",
    "PredictionResult",
    "QuantileScore",
    "RecentScores",
    "SaveConflict",
    "Score",
    "SeasonWarning",
    "SequentialPredictiveConformalInference",
    "SignedResidual",
    "SplitConformal",
    "SupportsQuantiles",
    "UnreadableFile",
    "UnsupportedCapability",
    "UnsupportedOperation",
    "WeightedSplit",
    "load",
]
