"""What each part of AutoConformal contributes on the arena's panels, by leaving it out."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np

from benchmarks.arena import Track, geometric_mean, read_panels, results
from benchmarks.tools import print_table
from conformalforecast.methods.auto import blend, tracker, weights
from conformalforecast.methods.auto.engine import BlendEngine


def without_sources(*sources):
    kept = np.where(np.isin(np.arange(len(weights.SOURCES)), sources), 1e-4, 1).astype("f4")
    credits = blend._credits
    return patch.object(blend, "_credits", lambda *inputs: kept * credits(*inputs))


def parts():
    """Each part's name, the patch that removes it, and the options that do."""
    yield "Nothing", nullcontext(), {}
    yield "The model's band and forecast", without_sources(weights.MODEL), {}
    yield "Its past errors", without_sources(weights.ERRORS), {}
    yield "Both networks", without_sources(weights.PRETRAINED, weights.PANEL), {}
    yield "What the panel taught", without_sources(weights.PANEL), {}
    yield "Covariates", nullcontext(), {"covariates": []}
    yield "Learning the weights", patch.object(weights.Weights, "_step", lambda *_, **__: None), {}
    yield "Conformalizing", patch.object(tracker, "PRIOR_OUTCOMES", 1e9), {}
    yield "Adapting in `observe`", patch.object(BlendEngine, "learn", lambda *_: None), {}
    yield "Whole numbers", nullcontext(), {"integer": False}


def main(folder):
    panels = read_panels(folder)

    def rows():
        for name, removal, options in parts():
            with removal:
                tables = [results(panels, Track(model), **options) for model in ("ets", "chronos")]
            yield (
                name,
                *(f"{geometric_mean(t['over Chronos-2'])}, {t['gap'].mean():.1f}" for t in tables),
            )

    print_table(["Left out", "Around AutoETS", "Around Chronos-2"], rows())
