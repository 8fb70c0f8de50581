"""Can these intervals be trusted, and where do they fail? Works on anyone's intervals."""

from conformalforecast.diagnostics.comparison import compare
from conformalforecast.diagnostics.evaluation import evaluate, evaluate_frame, plot_fan, replay
from conformalforecast.diagnostics.report import Report

__all__ = ["Report", "compare", "evaluate", "evaluate_frame", "plot_fan", "replay"]
