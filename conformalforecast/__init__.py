"""Prediction intervals that cover, for any forecaster."""

from conformalforecast.calibration.calibrator import Calibrator, PredictionResult, load
from conformalforecast.calibration.method import Method
from conformalforecast.calibration.online import OnlineMethod
from conformalforecast.core.capabilities import Capability, SupportsQuantiles
from conformalforecast.core.errors import (
    ConformalForecastError,
    InsufficientCalibrationSamples,
    InvalidInput,
    OverlapWarning,
    UnreadableFile,
    UnsupportedCapability,
    UnsupportedOperation,
)
from conformalforecast.core.scores import AbsoluteResidual, QuantileScore, SignedResidual
from conformalforecast.methods.aci import AdaptiveConformalInference
from conformalforecast.methods.agaci import AggregatedAdaptiveConformalInference
from conformalforecast.methods.auto import AutoConformal
from conformalforecast.methods.cqr import ConformalizedQuantileRegression
from conformalforecast.methods.nexcp import NonexchangeableConformalPrediction
from conformalforecast.methods.pid import ConformalPID
from conformalforecast.methods.spci import SequentialPredictiveConformalInference
from conformalforecast.methods.split import SplitConformal
from conformalforecast.methods.weighted import WeightedSplit

__version__ = "0.1.0"

__all__ = [
    "AbsoluteResidual",
    "AdaptiveConformalInference",
    "AggregatedAdaptiveConformalInference",
    "AutoConformal",
    "Calibrator",
    "Capability",
    "ConformalForecastError",
    "ConformalPID",
    "ConformalizedQuantileRegression",
    "InsufficientCalibrationSamples",
    "InvalidInput",
    "Method",
    "NonexchangeableConformalPrediction",
    "OnlineMethod",
    "OverlapWarning",
    "PredictionResult",
    "QuantileScore",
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
