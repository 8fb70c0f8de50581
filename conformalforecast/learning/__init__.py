"""Learn where a point forecast's errors will fall. NumPy only; calibration happens elsewhere."""

from conformalforecast.learning.features import Inputs, history_length
from conformalforecast.learning.learner import MAX_CELLS, Learner, band, learn
from conformalforecast.learning.network import QUANTILES

__all__ = ["MAX_CELLS", "QUANTILES", "Inputs", "Learner", "band", "history_length", "learn"]
