import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from panels import flat, naive_backtest, noisy_panel
from utilsforecast import losses

from conformalforecast.diagnostics import evaluate_frame

DF = noisy_panel()


CV = naive_backtest(DF, windows=40)


def test_known_values():
    history = pd.DataFrame({"unique_id": "a", "ds": [-2, -1, 0, 1], "y": [0, 2, 4, 1000]})
    report = evaluate_frame(flat([0, 1, 2, -3, np.nan]), history=history)
    row = report.to_frame().iloc[0]
    assert row[["n", "coverage", "below", "above", "width"]].tolist() == [4, 0.5, 0.25, 0.25, 2]
    assert (report.mean_winkler_score, report.msis) == pytest.approx((17, 8.5))


def test_figures_agree_with_utilsforecast():
    frame = CV.drop(columns="cutoff")
    ours = evaluate_frame(CV, "m").to_frame("series").query("level == 80")
    assert_allclose(ours["coverage"], losses.coverage(frame, ["m"], 80)["m"])
    assert_allclose(ours["winkler"], losses.winkler_score(frame, ["m"], 80)["m"])
    assert_allclose(
        ours["pinball"],
        losses.mqloss(frame, {"m": ["m-lo-80", "m-hi-80"]}, np.array([0.1, 0.9]))["m"],
    )


def test_infinite_and_missing_intervals_are_never_hidden():
    report = evaluate_frame(flat([0, 0, 0, 0, 0], high=[1, 1, 1, np.inf, np.nan]))
    assert (report.infinite_share, report.mean_interval_width, report.n_without_interval) == (
        0.25,
        np.inf,
        1,
    )
    assert report.to_frame()["finite_width"].item() == 2
    assert "25% of the 90% intervals are infinite" in report.summary()


@pytest.mark.parametrize("wrap", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(
    ("by", "groups"),
    [
        ("step", 3),
        ("series", 12),
        ("cutoff", 40),
        ("date", 42),
        ("kind", 3),
        ("width", 5),
        ("forecast", 5),
        (["kind", "step"], 9),
    ],
)
def test_groupings_add_up(by, groups, wrap):
    frame = wrap(
        CV.assign(kind=np.repeat(["x", "y", None], len(CV) // 3)).sample(frac=1, random_state=0)
    )
    report = evaluate_frame(frame, "m", history=wrap(DF))
    table = report.to_frame(by)
    assert (type(table), len(table)) == (type(frame), 3 * groups)
    count, coverage = (np.asarray(table[name])[-groups:] for name in ("n", "coverage"))
    assert count @ coverage / len(CV) == pytest.approx(report.marginal_coverage[90])


def test_the_worst_series_is_named():
    frame = CV.assign(y=CV["y"].mask(CV["unique_id"] == "s07", 0))
    assert evaluate_frame(frame, "m").worst(n=1)["unique_id"].tolist() == ["s07"] * 3
