"""Writes a small saved file for each method that has none in the current format version.

Run `python -m saved.make` in `tests/`. Files of released versions are never rewritten.
"""

import json
from pathlib import Path

from panels import METHODS, bounds_of, noisy_panel, split_backtest, stream

from conformalforecast.calibration.storage import VERSION

DF = noisy_panel(series=6, length=70)
CV, HOLDOUT = split_backtest(DF, 6, horizon=2)
IS_EARLY = HOLDOUT["cutoff"] < HOLDOUT["cutoff"].unique()[2]


def continue_run(fitted):
    return bounds_of(stream(fitted, HOLDOUT[~IS_EARLY], DF), 80).tolist()


if __name__ == "__main__":
    folder = Path(__file__).parent / f"v{VERSION}"
    index = folder / "expected.json"
    expected = json.loads(index.read_text()) if index.exists() else {}
    for method in METHODS:
        if method.__name__ not in expected:
            fitted = method(level=80).calibrate_frame(CV, "m")
            stream(fitted, HOLDOUT[IS_EARLY], DF)
            fitted.save(folder / f"{method.__name__}.cf")
            expected[method.__name__] = continue_run(fitted)
    index.write_text(json.dumps(expected) + "\n")
