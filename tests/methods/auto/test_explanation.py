import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from panels import METHODS, bounds_of, last_value, noisy_panel, split_backtest

import conformalforecast as cf

SOURCES = ["model", "errors", "pretrained", "panel"]
DF = noisy_panel().assign(price=lambda df: np.random.default_rng(0).random(len(df)))
CV, FUTURE = (frame.merge(DF.drop(columns="y")) for frame in split_backtest(DF, 3))
FUTURE = FUTURE.drop(columns="y")


@pytest.fixture(scope="module")
def fitted():
    return cf.AutoConformal(level=[80, 90], covariates=["price"]).calibrate_frame(CV, "m")


@pytest.mark.parametrize("method", METHODS)
def test_every_method_explains_its_width_and_changes_nothing(method, tmp_path):
    fitted = method().calibrate_frame(CV, "m")
    fitted.save(tmp_path / "before")
    future = pd.concat([FUTURE, FUTURE.head(3).assign(unique_id="new")]).sample(
        frac=1, random_state=0
    )
    why = fitted.explain(future, history=DF)
    fitted.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()
    assert why.index.equals(future.index)
    assert_allclose(
        why["width"], np.diff(bounds_of(fitted.conformalize(future, history=DF))).ravel()
    )
    new, known = (set(why["reason"][(why["unique_id"] == "new") == flag]) for flag in (True, False))
    assert not new & known


def test_the_numbers_add_up_to_the_band(fitted):
    why = fitted.explain(FUTURE)
    for kind in ("weight", "centre_weight"):
        assert_allclose(sum(why[f"{source}_{kind}"] for source in SOURCES), 1, rtol=1e-6)
    blended = sum(why[f"{source}_weight"] * why[f"{source}_width"] for source in SOURCES)
    # Disagreement adds the rest.
    assert (why["width"] / (blended * why["stretch"])).between(0.99, 1.2).all()
    result = fitted.conformalize(FUTURE)
    assert_allclose(why[["lower", "upper"]], bounds_of(result))
    numbers = re.match(r"The 90% interval runs from (\S+) to (\S+)\. ", why["reason"][0]).groups()
    assert_allclose(np.array(numbers, float), bounds_of(result)[0], atol=0.01 * why["width"][0])
    assert_allclose(why["model_width"], FUTURE["m-hi-90"] - FUTURE["m-lo-90"], rtol=1e-3)
    assert (why["missing"] == "").all()
    assert f"the model's own band ({why['model_weight'][0]:.0%})" in why["reason"][0]


@pytest.mark.parametrize(
    "options", [{}, {"symmetric": False}, {"side": "upper"}, {"side": "lower"}], ids=str
)
def test_the_median_is_the_calibrated_one(options):
    fitted = cf.AutoConformal(**options).calibrate_frame(CV, "m")
    median = fitted.conformalize(FUTURE, quantiles=[0.5])["m-q-50"]
    assert_allclose(fitted.explain(FUTURE)["median"], median, rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "missing", "dropped"),
    [
        (lambda frame: frame.assign(price=np.nan), "the covariate price", ["panel"]),
        (lambda frame: frame.filter(regex="^(?!m-)"), "the model's own band", ["model"]),
        (lambda frame: frame.head(3).assign(unique_id="new"), "any recent history", SOURCES[2:]),
    ],
)
def test_a_source_that_lacks_its_input_drops_out_and_is_named(fitted, change, missing, dropped):
    why = fitted.explain(change(FUTURE))
    assert (why["missing"] == missing).all()
    assert why["reason"].str.endswith(f"Missing: {missing}.").all()
    assert [source for source in SOURCES if (why[f"{source}_weight"] == 0).all()] == dropped
    assert (why["width"] > 0).all()


def test_only_the_rows_that_lack_an_input_change(fitted):
    holed = FUTURE.assign(price=FUTURE["price"].mask(FUTURE.index == 2))
    before, after = fitted.explain(FUTURE), fitted.explain(holed)
    assert after.index[before["width"] != after["width"]].tolist() == [2]


def test_details_tell_the_blend(fitted):
    details, why = fitted.details, fitted.explain(FUTURE)
    assert details["strategy"] == (
        "blend of the model's own band, the model's past errors, this series' history and "
        "patterns learned from all series' history with price"
    )
    assert len(details["fallbacks"]) == 3
    assert list(details["held_out_scores"]) == [*SOURCES, "blend"]
    assert details["held_out_scores"]["blend"] < details["held_out_scores"]["errors"] == 1
    assert_allclose(
        list(details["weights"].values()), why.filter(regex="^[a-z]+_weight").mean(), atol=0.1
    )
    assert details["stretch"].shape == (3, 2, 1)


def test_it_asks_the_forecaster_and_keeps_to_polars():
    fitted = cf.AutoConformal().calibrate_cv(last_value(pl.from_pandas(DF)))
    why, forecast = fitted.explain(), fitted.forecast()
    assert why.schema["reason"] == pl.String
    assert_allclose(why["width"], forecast["m-hi-90"] - forecast["m-lo-90"])
    with pytest.raises(cf.InvalidInput, match="goes with"):
        fitted.explain(forecast, df=DF)


def test_a_result_that_has_lost_the_models_band_is_refused():
    fitted = cf.AutoConformal().calibrate_frame(CV, "m")
    result = fitted.conformalize(FUTURE)
    pd.testing.assert_frame_equal(fitted.explain(result), fitted.explain(FUTURE))
    with pytest.raises(cf.InvalidInput, match="this calibrator issued"):
        fitted.explain(result.filter(regex="^(?!m-raw)"))
    bare_cv, bare = (frame.filter(regex="^(?!m-)") for frame in (CV, FUTURE))
    fitted = cf.AutoConformal().calibrate_frame(bare_cv, "m")
    pd.testing.assert_frame_equal(fitted.explain(fitted.conformalize(bare)), fitted.explain(bare))


def test_a_one_sided_width_is_measured_from_the_median():
    why = cf.AutoConformal(side="upper").calibrate_frame(CV, "m").explain(FUTURE)
    assert_allclose(why["width"], why["upper"] - why["median"])
    assert why["reason"].str.startswith("The 90% upper bound is ").all()


@pytest.mark.parametrize("method", [cf.AutoConformal, cf.SequentialPredictiveConformalInference])
@pytest.mark.parametrize(
    "options",
    [
        {"joint": True},
        {"cumulative": True, "side": "upper"},
        {"side": "lower", "level": 50},
        {"by": "cheap", "bounds": (0, None)},
        {"symmetric": False, "pooling": "series"},
    ],
    ids=str,
)
def test_it_explains_the_bounds_that_are_issued_under_any_option(method, options):
    cv, future = (frame.assign(cheap=frame["price"] < 0.5) for frame in (CV, FUTURE))
    cv["y"] = cv["y"].mask(cv["unique_id"] == "s01", 0)
    future["m"] = future["m"].mask(future["unique_id"] == "s00")
    fitted = method(**options).calibrate_frame(cv, "m")
    why, result = fitted.explain(future), fitted.conformalize(future)
    assert_allclose(why[["lower", "upper"]], result[fitted.added_columns()[-2:]])
    is_forecast = future["m"].notna()
    assert (why["reason"][~is_forecast] == "There is no forecast.").all()
    assert np.isfinite(why.loc[is_forecast, ["width", "median", "stretch"]]).all(axis=None)
    assert not why["reason"].str.contains("nan|inf").any()
