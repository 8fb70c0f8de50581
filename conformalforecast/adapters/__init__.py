"""Adapters put forecasters behind one contract. Each imports its library only when used."""

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.adapters.function import CallableAdapter
from conformalforecast.adapters.stats import StatsForecastAdapter

__all__ = ["CallableAdapter", "ForecasterAdapter", "StatsForecastAdapter"]
