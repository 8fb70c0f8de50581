import numpy as np
import pytest
from numpy.testing import assert_array_equal
from panels import TEXTBOOK, long_frame, naive_backtest, two_ramps

import conformalforecast as cf
from conformalforecast.core import paths


@pytest.mark.parametrize("method", TEXTBOOK)
def test_signed_paths_keep_their_dates_through_saving(method, tmp_path):
    df = long_frame({"down": -np.arange(1.0, 41), "up": 100.0 * np.arange(1, 41)})
    cv = naive_backtest(df, windows=25)
    method().calibrate_frame(cv, "m").save(tmp_path / "state")
    kept = cf.load(tmp_path / "state")._only.error_paths
    assert_array_equal(kept.series, np.repeat([0, 1], 25))
    assert_array_equal(kept.origin.astype("M8[D]"), cv["cutoff"][::3])
    assert_array_equal(kept.errors, np.repeat([[-1, -2, -3], [100, 200, 300]], 25, axis=0))


def test_unfinished_paths_are_left_out_and_holes_are_kept():
    df = two_ramps()
    cv, days = naive_backtest(df, bands=False), df["ds"].unique()
    cv = cv[cv["ds"] <= days[30]].assign(y=lambda f: f["y"].mask(f["ds"] == days[10]))
    kept = cf.ConformalPID().calibrate_frame(cv)._only.error_paths
    assert kept.origin.max().astype("M8[D]") == days[27]
    assert (len(kept.series), np.isnan(kept.errors).sum()) == (2 * 28, 2 * 3)


@pytest.mark.parametrize(
    ("series", "each"), [(1, paths.MOST_PATHS), (20, 50), (400, paths.FEWEST_PATHS)]
)
def test_the_newest_paths_are_kept_within_a_bound(series, each, monkeypatch):
    monkeypatch.setattr(paths, "MOST_ERRORS", 2_000)
    cv = naive_backtest(long_frame({i: np.arange(300.0) for i in range(series)}), 2, bands=False)
    kept = cf.NonexchangeableConformalPrediction().calibrate_frame(cv)._only.error_paths
    assert_array_equal(kept.origin.astype("M8[D]"), np.tile(cv["cutoff"].unique()[-each:], series))
