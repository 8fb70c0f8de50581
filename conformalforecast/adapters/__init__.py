"""Adapters put forecasters behind one contract. Each imports its library only when used."""

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.adapters.batch import Batch
from conformalforecast.adapters.chronos import ChronosAdapter
from conformalforecast.adapters.function import CallableAdapter
from conformalforecast.adapters.ml import MLForecastAdapter
from conformalforecast.adapters.neural import NeuralForecastAdapter
from conformalforecast.adapters.stats import StatsForecastAdapter

__all__ = [
    "Batch",
    "CallableAdapter",
    "ChronosAdapter",
    "ForecasterAdapter",
    "MLForecastAdapter",
    "NeuralForecastAdapter",
    "StatsForecastAdapter",
]
