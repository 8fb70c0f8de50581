import html.parser
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from panels import long_frame, naive_backtest, noisy_panel
from scipy.stats import chi2, chi2_contingency
from statsforecast import StatsForecast
from statsforecast.models import AutoETS, Naive
from utilsforecast import losses

import conformalforecast as cf
from conformalforecast.adapters import StatsForecastAdapter
from conformalforecast.diagnostics import compare, evaluate, evaluate_frame, plot_fan

DF = noisy_panel()
CV = naive_backtest(DF, windows=40)


def flat(y, low=-1.0, high=1.0):
    dates = np.arange(len(y))
    return pd.DataFrame(
        {
            "unique_id": "a",
            "cutoff": dates,
            "ds": dates + 1,
            "y": y,
            "m": 0.0,
            "m-lo-90": low,
            "m-hi-90": high,
        }
    )


@pytest.mark.parametrize(
    ("method", "widths", "figures"),
    [
        (cf.ConformalizedQuantileRegression, [138.9, 72.1, 170.7], [93.8, 126.6, 141.9]),
        (cf.SplitConformal, [128.2, 78.8, 163.2], [93.8, 128.2, 149.2]),
    ],
)
def test_air_passengers_known_figures(method, widths, figures):
    df = pd.read_csv(Path(__file__).parents[1] / "nbs/data/air_passengers.csv")
    panel, origins = df["y"].to_numpy()[None], (96, 108, 120, 132)
    sf = StatsForecast(models=[AutoETS(season_length=12)], freq="MS")
    forecaster = StatsForecastAdapter(
        sf=sf, train_df=df[:132], horizon=12, freq="MS", model_name="AutoETS"
    )
    fitted = method(alpha=0.1).calibrate_cv(forecaster, n_windows=24)
    raw = np.diff(forecaster.predict_quantiles(panel[:, :132], [0.05, 0.95]), axis=1).ravel()
    assert_allclose([raw.mean(), raw[0], raw[-1]], [92.0, 63.0, 115.7], atol=0.06)
    width = np.diff(fitted.predict(panel[:, :132]).interval).ravel()
    assert_allclose([width.mean(), width[0], width[-1]], widths, atol=0.06)
    with pytest.warns(cf.OverlapWarning, match="3 holdout windows"):
        report = evaluate(
            fitted,
            [panel[:, :n] for n in origins],
            np.stack([panel[:, n : n + 12] for n in origins], 1),
        )
    assert_allclose(
        [100 * report.marginal_coverage, report.mean_interval_width, report.mean_winkler_score],
        figures,
        atol=0.06,
    )
    assert report.n_overlapping_windows == 3
    assert len(report.plot().axes) == 5
    with pytest.raises(cf.InvalidInput, match="empty"):
        evaluate(fitted, [], np.empty((1, 0, 12)))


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


@pytest.mark.parametrize(("series", "shared"), [(1, 0), (30, 0), (30, 1)])
def test_error_bars_hold_under_overlap_and_common_shocks(series, shared):
    rng, held = np.random.default_rng(0), []
    cv = naive_backtest(
        long_frame({i: np.zeros(150) for i in range(series)}), horizon=6, bands=False
    )
    radius = np.tile(1.2816 * np.sqrt(np.arange(1, 7) * (1 + 4 * shared)), len(cv) // 6)
    for _ in range(100):
        walks = (rng.normal(size=(series, 150)) + 2 * shared * rng.normal(size=150)).cumsum(axis=1)
        errors = (
            np.lib.stride_tricks.sliding_window_view(walks, 6, axis=1)[:, 1:] - walks[:, :-6, None]
        )
        row = evaluate_frame(
            cv.assign(y=errors.ravel(), **{"m-lo-80": -radius, "m-hi-80": radius})
        ).overall.iloc[0]
        held.append(
            (
                row["coverage_low"] <= 0.8 <= row["coverage_high"],
                row["coverage_high"] - row["coverage_low"],
            )
        )
    share, width = np.mean(held, axis=0)
    assert share >= 0.9
    assert width < (0.05 if (series, shared) == (30, 0) else 0.25)


def test_kupiec_and_christoffersen():
    missed = np.zeros(100, dtype=int)
    missed[[10, 11, 12, 13, 40, 41, 70, 71, 72, 90, 91, 92, 93, 94, 95]] = 1
    row = evaluate_frame(flat(5.0 * missed)).coverage_tests().iloc[0]
    kupiec = 2 * (15 * np.log(0.15 / 0.1) + 85 * np.log(0.85 / 0.9))
    runs = chi2_contingency(
        pd.crosstab(missed[:-1], missed[1:]), correction=False, lambda_="log-likelihood"
    )
    expected = [chi2.sf(kupiec, 1), runs.pvalue, chi2.sf(kupiec + runs.statistic, 2)]
    assert row[["kupiec_p", "independence_p", "christoffersen_p"]].tolist() == pytest.approx(
        expected
    )
    table = evaluate_frame(CV, "m").coverage_tests().query("level == 90 and unique_id == 's00'")
    assert table["n"].tolist() == [40, 20, 14]
    assert table["kupiec_p"].isna().tolist() == [False, True, True]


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


def test_evaluate_frame_counts_overlap_with_a_calibrator():
    fitted = cf.SplitConformal().calibrate_frame(CV[CV["cutoff"] < CV["cutoff"].unique()[20]], "m")
    with pytest.warns(cf.OverlapWarning):
        assert evaluate_frame(CV, fitted=fitted).n_overlapping_windows == 22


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


def test_text_stays_text_in_pages_and_plots(tmp_path):
    name, model = "<b>&$x_{$", "<i>$m^^$"
    frame = (
        CV[CV["unique_id"] == "s00"]
        .assign(unique_id=name)
        .rename(columns=lambda c: c.replace("m", model, 1) if c[0] == "m" else c)
    )
    report = evaluate_frame(frame, model)
    report.to_html(tmp_path / "report.html")
    for page in ((tmp_path / "report.html").read_text(encoding="utf-8"), report._repr_html_()):
        parser, text = html.parser.HTMLParser(), []
        parser.handle_data = text.append
        parser.feed(page)
        assert model in "".join(text)
        assert "<i>" not in page
        assert "http" not in page.split("base64,")[0]
    assert html.escape(name) in (tmp_path / "report.html").read_text(encoding="utf-8")
    ax = report.plot_fan(name, ax=plt.subplots()[1])
    ax.figure.canvas.draw()
    assert ax.get_title(loc="left") == f"{name}: {model}"


def test_the_fan_chart_marks_misses_and_draws_plain_forecasts():
    ax = evaluate_frame(flat([0, 5, 0, -5], high=[1, 1, np.inf, 1])).plot_fan()
    assert ax.collections[-1].get_offsets().tolist() == [[2, 5], [4, -5]]
    ax = plot_fan(CV.drop(columns="y"), history=DF, series="s03")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        "history",
        "50%",
        "80%",
        "90%",
        "forecast",
    ]
    plt.close("all")
