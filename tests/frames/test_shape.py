"""Frames without ids, or with their keys in the index, come back as they went in."""

import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal
from panels import last_value, noisy_panel, split_backtest

import conformalforecast as cf
from conformalforecast.diagnostics import compare, evaluate_frame, plot_fan, replay

DF = noisy_panel(series=1, length=60)
CV, HOLDOUT = split_backtest(DF, 3, bands=False)
PAST, FUTURE = DF[:-3], HOLDOUT.drop(columns=["y", "cutoff"])
SHAPES = {
    "no ids": lambda f: f.drop(columns="unique_id"),
    "dates in the index": lambda f: f.set_index("ds"),
    "an unnamed index and no ids": lambda f: (
        f.drop(columns="unique_id").set_index("ds").rename_axis(None)
    ),
    "an index with a name of its own": lambda f: f.set_index("ds").rename_axis("day"),
    "periods": lambda f: f.set_index("ds").to_period("D"),
    "date objects": lambda f: f.set_index(pd.Index(f["ds"].dt.date.to_numpy())).drop(columns="ds"),
    "ids in the index": lambda f: f.set_index("unique_id"),
    "both in the index": lambda f: f.set_index(["unique_id", "ds"]),
}


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("method", [cf.AdaptiveConformalInference(), cf.AutoConformal()], ids=repr)
def test_frames(name, method, tmp_path):
    shaped = SHAPES[name]
    plain = method.calibrate_frame(CV, history=PAST)
    given = shaped(CV)
    method.calibrate_frame(given, history=shaped(PAST)).save(tmp_path / "state")
    assert_frame_equal(given, shaped(CV))
    fitted = cf.load(tmp_path / "state")
    assert_frame_equal(replay(fitted, shaped(HOLDOUT)), shaped(replay(plain, HOLDOUT)))
    assert_frame_equal(fitted.explain(shaped(FUTURE)), shaped(plain.explain(FUTURE)))
    result = fitted.conformalize(shaped(FUTURE))
    assert_frame_equal(result, shaped(plain.conformalize(FUTURE)))
    fitted.observe(shaped(DF))
    report = evaluate_frame(result.assign(y=HOLDOUT["y"].to_numpy()), history=shaped(PAST))
    assert report.marginal_coverage == pytest.approx(fitted.coverage()["coverage"].item())
    assert len(compare([method], given, history=shaped(PAST))) == 1


@pytest.mark.parametrize("name", [name for name in SHAPES if name != "date objects"])
def test_adapters(name):
    shaped, plain = SHAPES[name], last_value(PAST)
    forecaster = last_value(shaped(PAST))
    fitted = cf.SplitConformal().calibrate_cv(forecaster)
    expected = cf.SplitConformal().calibrate_cv(plain)
    assert_frame_equal(fitted.forecast(), shaped(expected.forecast()))
    assert_frame_equal(fitted.forecast(shaped(DF)), shaped(expected.forecast(DF)))
    assert cf.SplitConformal().calibrate_frame(forecaster.backtest(20)).horizon == 3


def test_a_series_and_polars():
    series = PAST.set_index("ds")["y"].rename("sales")
    fitted = cf.SplitConformal().calibrate_cv(last_value(series))
    result = fitted.forecast()
    assert result.index.tolist() == FUTURE["ds"].tolist()
    assert plot_fan(result, history=series).get_legend_handles_labels()[1][0] == "history"
    fitted.observe(DF.set_index("ds")["y"])
    assert fitted.pending == 0
    cv, future = (pl.from_pandas(frame.drop(columns="unique_id")) for frame in (CV, FUTURE))
    result = cf.SplitConformal().calibrate_frame(cv).conformalize(future)
    assert result.columns == ["ds", "m", "m-lo-90", "m-hi-90"]


def test_one_series_may_drop_its_id_and_several_may_not():
    nameless = FUTURE.drop(columns="unique_id")
    fitted = cf.SplitConformal().calibrate_frame(CV)
    fitted.conformalize(nameless)
    assert (fitted.ids.tolist(), fitted.pending) == (["s00"], 3)
    two = pd.concat([CV, CV.assign(unique_id="other")])
    with pytest.raises(
        cf.InvalidInput, match="single series can go without the column 'unique_id'"
    ):
        cf.SplitConformal().calibrate_frame(two).conformalize(nameless)
    with pytest.raises(cf.InvalidInput, match="name their column with `id_col`"):
        cf.SplitConformal().calibrate_frame(two.rename(columns={"unique_id": "store"}))
