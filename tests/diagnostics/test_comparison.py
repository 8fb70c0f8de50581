from panels import naive_backtest, noisy_panel
from statsforecast import StatsForecast
from statsforecast.models import Naive

import conformalforecast as cf
from conformalforecast.adapters import StatsForecastAdapter
from conformalforecast.diagnostics import compare

DF = noisy_panel()


CV = naive_backtest(DF, windows=40)


def test_compare_ranks_methods_without_seeing_the_future():
    methods = [cf.SplitConformal(), cf.ConformalPID(), cf.ConformalizedQuantileRegression()]
    table = compare(methods, CV, "m", history=DF)
    assert set(table["method"]) == {
        "SplitConformal",
        "ConformalPID",
        "ConformalizedQuantileRegression",
        "model's own",
    }
    assert table["msis"].is_monotonic_increasing
    assert (table["rank"].tolist(), set(table["n"])) == ([1, 2, 3, 4], {14 * 12 * 3})
    shocked = CV.assign(y=CV["y"].mask(CV["ds"] > CV["cutoff"].unique()[26], 1e9))
    widths = [
        compare(methods[:1], frame, "m").set_index("method")["width"]["SplitConformal"]
        for frame in (CV, shocked)
    ]
    assert widths[0] == widths[1]


def test_compare_takes_an_adapter():
    forecaster = StatsForecastAdapter(sf=StatsForecast([Naive()], freq="D"), train_df=DF, horizon=3)
    table = compare({"mine": cf.SplitConformal(level=[80, 90])}, forecaster)
    assert table.groupby("method")["level"].apply(sorted).to_dict() == {
        "mine": [80, 90],
        "model's own": [80, 90],
    }


def test_methods_that_bound_different_things_are_ranked_apart():
    cv = naive_backtest(noisy_panel(), bands=False)
    table = compare(
        [cf.SplitConformal(cumulative=True), cf.SplitConformal(), cf.ConformalPID()], cv
    )
    assert table[["bounds", "rank"]].to_numpy().tolist() == [
        ["steps", 1],
        ["steps", 2],
        ["totals", 1],
    ]
