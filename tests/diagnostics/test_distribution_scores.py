"""Pinball loss, CRPS and the PIT histogram, from quantile columns and from sample paths."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scoringrules
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from panels import naive_backtest, noisy_panel
from scipy import stats
from utilsforecast import losses

import conformalforecast as cf
from conformalforecast.diagnostics import evaluate_frame, plot_fan

DECILES = np.arange(1, 10) / 10
BACKENDS = pytest.mark.parametrize("backend", [pd.DataFrame, pl.from_pandas])


def keys(y, steps=10):
    row = np.arange(len(y))
    return pd.DataFrame({"unique_id": row // steps, "ds": row % steps, "y": y})


def quantile_frame(y, probabilities, values):
    """`values` broadcasts to (row, quantile)."""
    values = np.broadcast_to(values, (len(y), len(probabilities)))
    names = [f"m-q-{100 * p:.10g}" for p in probabilities]
    return keys(y).join(pd.DataFrame(values, columns=names))


def path_frame(y, samples):
    count = np.shape(samples)[1]
    frame = keys(y).iloc[np.repeat(np.arange(len(y)), count)].reset_index(drop=True)
    return frame.assign(sample_id=np.tile(np.arange(count), len(y)), m=np.ravel(samples))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@BACKENDS
def test_lone_quantiles_by_hand(backend):
    # The gaps give weights 0.4, 0.25 and 0.1, over 0.75.
    report = evaluate_frame(backend(quantile_frame([3.0, 8.0], [0.4, 0.8, 0.9], [2, 4, 5])))
    row = report.scores()
    pinballs = [(0.4 + 2.4) / 2, (0.2 + 3.2) / 2, (0.2 + 2.7) / 2]
    assert_allclose([row[f"pinball-q-{p}"][0] for p in (40, 80, 90)], pinballs)
    assert row["mean_pinball"][0] == pytest.approx(4.55 / 3)
    assert report.crps == pytest.approx(2 * (0.56 + 0.425 + 0.145) / 0.75)
    assert report.scaled_crps == pytest.approx(report.crps / 5.5)
    assert type(row) is type(report.pit()) is type(backend(keys([1])))


@pytest.mark.parametrize("grid", [DECILES, [0.05, 0.5, 0.95], [0.5, 0.7, 0.9], [0.9]])
@pytest.mark.parametrize("has_cutoffs", [False, True])
def test_even_grids_agree_with_other_libraries(grid, has_cutoffs):
    y, grid = 5 + normal(95) * np.arange(95), np.array(grid)
    values = np.sort(5 + 9 * normal(95, len(grid), seed=1))
    frame, groups = quantile_frame(y, grid, values), ["unique_id"]
    names = list(frame.columns[3:])
    if has_cutoffs:
        frame, groups = frame.assign(cutoff=frame["ds"] // 5 * 5 - 1), ["unique_id", "cutoff"]
    report = evaluate_frame(frame)
    ours = report.scores(groups)
    expected = {
        "mean_pinball": losses.mqloss(frame, {"m": names}, grid),
        "scaled_crps": losses.scaled_crps(frame, {"m": names}, grid),
        names[0].replace("m", "pinball"): losses.quantile_loss(frame, {"m": names[0]}, grid[0]),
    }
    for name, theirs in expected.items():
        assert_allclose(ours[name], theirs.sort_values(groups)["m"])
    by_series = losses.scaled_crps(frame[["unique_id", "y", *names]], {"m": names}, grid)
    assert report.scaled_crps == pytest.approx(by_series["m"].mean())
    assert report.crps == pytest.approx(scoringrules.crps_quantile(y, values, grid).mean())


def test_an_uneven_grid_comes_close_to_the_exact_crps():
    y, grid = normal(2000), np.r_[np.arange(1, 20) / 20, np.arange(191, 200) / 200]
    report = evaluate_frame(quantile_frame(y, grid, stats.norm.ppf(grid)))
    exact = scoringrules.crps_normal(y, 0.0, 1.0).mean()
    assert report.crps == pytest.approx(exact, rel=0.03)
    assert 2 * report.scores()["mean_pinball"][0] < 0.8 * exact


def test_every_spelling_of_quantiles_scores_alike():
    frame = quantile_frame(normal(30), [0.1, 0.5, 0.9], [-1, 0, 1])
    expected = evaluate_frame(frame).scores("step")
    for names, options in [
        (["0.1", "0.5", "0.9"], {}),
        (["m-lo-80", "m-median", "m-hi-80"], {}),
        (["m-lo-80", "m-q-50", "m-hi-80"], {}),
        (["a", "b", "c"], {"quantile_cols": {0.1: "a", 0.5: "b", 0.9: "c"}}),
    ]:
        renamed = frame.set_axis([*frame.columns[:3], *names], axis=1)
        assert_frame_equal(evaluate_frame(renamed, **options).scores("step"), expected)


def test_bounds_are_quantiles_at_their_own_probabilities():
    frame = keys(normal(30)).assign(m=0.0, **{"m-lo-80": -1.0, "m-hi-80": 1.0})
    for bounds, names in [
        (frame, ["pinball-q-10", "pinball-q-90"]),
        (frame.assign(**{"m-lo-80": -np.inf}), ["pinball-q-80"]),
        (frame.assign(**{"m-hi-80": np.inf}), ["pinball-q-20"]),
        (frame.assign(**{"m-median": 9, "m-raw-lo-80": 0}), ["pinball-q-10", "pinball-q-90"]),
    ]:
        report = evaluate_frame(bounds)
        assert list(report.scores().columns[5:]) == names
        assert_allclose(report.scores()["mean_pinball"], report.overall["pinball"])
        assert "crps" not in report.summary()


def test_series_of_zeros_count_only_in_the_pooled_figure():
    row = evaluate_frame(quantile_frame([0] * 10 + [4] * 10, [0.5], [1])).scores().iloc[0]
    assert (row["scaled_crps"], row["pooled_scaled_crps"]) == (0.75, 1.0)


def test_missing_and_infinite_quantiles():
    frame = quantile_frame([1, 2, 3, np.nan], [0.1, 0.5, 0.9], [0.0, 2, 4])
    frame.loc[0, "m-q-50"] = np.nan
    report = evaluate_frame(frame)
    assert (report.overall["n"][0], report.scores()["n"][0]) == (3, 2)
    assert evaluate_frame(frame.assign(**{"m-q-50": np.nan})).scores()["n"][0] == 3
    assert evaluate_frame(frame.assign(**{"m-q-90": np.inf})).crps == np.inf
    with pytest.raises(cf.InvalidInput, match="Nothing to score"):
        evaluate_frame(quantile_frame([1, 2], [0.9], [np.nan]))


def test_quantiles_that_share_no_row_leave_the_intervals_usable(tmp_path):
    frame = quantile_frame([1, 2], [0.1, 0.3, 0.5, 0.9], [[0, np.nan, 2, 4], [0, 1, np.nan, 4]])
    report = evaluate_frame(frame)
    assert "coverage" in report.summary()
    report.to_html(tmp_path / "report.html")
    with pytest.raises(cf.InvalidInput, match="every quantile"):
        report.scores()


def test_without_a_pair_only_the_figures_of_intervals_are_refused(tmp_path):
    frame = quantile_frame(normal(30), [0.5, 0.9], [0, 1])
    report = evaluate_frame(frame)
    assert report.levels == []
    assert "crps" in report.summary()
    assert "crps" in report._repr_html_()
    assert report.scores("forecast")["n"].sum() == 30
    report.to_html(tmp_path / "report.html")
    assert "Scaled CRPS" in (tmp_path / "report.html").read_text("utf-8")
    for call in (
        report.to_frame,
        report.plot_fan,
        lambda: report.marginal_coverage,
        lambda: report.scores("width"),
        lambda: plot_fan(frame),
    ):
        with pytest.raises(cf.InvalidInput, match="in pairs"):
            call()


def test_models_with_and_without_intervals():
    frame = quantile_frame(normal(30), [0.5], [0]).assign(**{"b-q-10": -1, "b-q-90": 1})
    report = evaluate_frame(frame)
    assert report.crps == {name: evaluate_frame(frame, name).crps for name in ("m", "b")}
    assert report.marginal_coverage == report["b"].marginal_coverage
    assert report.pit()["model"].tolist() == ["m", "m", "b", "b", "b"]
    assert "b: The 80% intervals" in report.summary()
    assert plot_fan(frame).get_title("left") == "0: b"
    plt.close("all")


def test_totals_are_scored_against_running_totals():
    quantiles = quantile_frame([1, 2, 3], [0.5], [[1], [3], [9]]).assign(**{"m-total": 0})
    assert evaluate_frame(quantiles).scores("step")["crps"].tolist() == [0, 0, 3]
    paths = path_frame([1, 2], [[1, 1], [2, 6]]).assign(**{"m-total": [1, 1, 3, 7]})
    assert evaluate_frame(paths).scores("step")["crps"].tolist() == [0, 1]


def test_paths_by_hand():
    # E|X - y| is 1.5, and E|X - X'| is 28 / 16. The actual takes places 2 and 3 of 5.
    report = evaluate_frame(path_frame([1], [[4, 0, 1, 3]]), freq=1)
    assert report.crps == pytest.approx(1.5 - 28 / 32)
    assert_allclose(report.pit(5)["share"], [0, 0.5, 0.5, 0, 0], atol=1e-12)


@BACKENDS
def test_paths_agree_with_scoringrules_in_any_order(backend):
    y, samples = normal(40), normal(40, 25, seed=1)
    frame = path_frame(y, samples).assign(b=lambda f: 2 * f["m"], price=lambda f: f["ds"] % 2)
    report = evaluate_frame(backend(frame.sample(frac=1, random_state=0)))
    exact = scoringrules.crps_ensemble(y, samples)
    assert report.crps == pytest.approx(
        {"m": exact.mean(), "b": scoringrules.crps_ensemble(y, 2 * samples).mean()}
    )
    assert_allclose(report["m"].scores("price")["crps"], exact.reshape(-1, 2).mean(axis=0))
    deciles = np.quantile(samples, DECILES, axis=1, method="weibull").T
    from_deciles = evaluate_frame(quantile_frame(y, DECILES, deciles))
    assert_allclose(report["m"].scores()["mean_pinball"], from_deciles.scores()["mean_pinball"])
    assert report["m"].mean_winkler_score[80] == pytest.approx(from_deciles.mean_winkler_score[80])


def test_forecasts_may_have_different_paths():
    frame = path_frame([0.0, 1, 2], normal(3, 6)).assign(sample_id=lambda f: f.index * 1000)
    frame.loc[[0, 12, 13, 14, 15, 16, 17], "m"] = np.nan
    frame = frame.drop(index=[6, 7])
    exact = [scoringrules.crps_ensemble(y, frame["m"][frame["y"] == y].dropna()) for y in (0, 1)]
    report = evaluate_frame(frame)
    assert_allclose(report.scores("step")["crps"], exact)
    assert report.n_without_interval == 1


@pytest.mark.parametrize("side", ["both", "upper", "lower"])
def test_intervals_of_true_paths_cover_their_levels(side):
    report = evaluate_frame(path_frame(normal(20_000), normal(20_000, 39, seed=1)), side=side)
    assert report.marginal_coverage == pytest.approx({50: 0.5, 80: 0.8, 90: 0.9}, abs=0.01)


@BACKENDS
def test_simulated_paths_take_their_actuals_from_the_history(backend):
    df = noisy_panel()
    cv = naive_backtest(df, windows=60)
    cutoffs = np.sort(cv["cutoff"].unique())
    fitted = cf.SplitConformal(level=70).calibrate_frame(cv[cv["ds"] <= cutoffs[-3]], "m")
    later = cv[cv["cutoff"] >= cutoffs[-2]]
    paths = fitted.simulate(later.drop(columns="y"), n_paths=20)
    report = evaluate_frame(backend(paths), history=backend(df))
    merged = evaluate_frame(paths.merge(df[["unique_id", "ds", "y"]]))
    assert report.crps == pytest.approx(merged.crps)
    assert report.scores("cutoff")["n"].sum() == len(later)
    assert np.isfinite(report.msis[90])
    assert evaluate_frame(paths, history=df, fitted=fitted).levels == [70]
    assert "90%" in plot_fan(paths).get_legend_handles_labels()[1]
    plt.close("all")


def test_paths_with_keys_in_the_index_or_no_ids():
    frame = path_frame(normal(10), normal(10, 5, seed=1))
    for other in (frame.set_index(["unique_id", "ds"]), frame.drop(columns="unique_id")):
        assert evaluate_frame(other).crps == evaluate_frame(frame).crps


def test_a_sample_id_that_numbers_no_paths_is_a_plain_column():
    frame = quantile_frame([1, 9], [0.1, 0.9], [0, 2]).assign(sample_id=[7, 8])
    assert evaluate_frame(frame).to_frame("sample_id")["coverage"].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"sample_id": 0}, {}, "two rows of one 'sample_id' for series 0 at 0"),
        ({"sample_id": [0, 1, None, 1]}, {}, "'sample_id' is empty"),
        ({"y": [1, 1, 2, 3]}, {}, "different 'y' for series 0 at 1"),
        ({"m": [1, 2, 3, np.inf]}, {}, "infinite 'm'"),
        ({}, {"model": "n"}, "got 'n'"),
        ({}, {"quantile_cols": {0.5: "m"}}, "leave out `quantile_cols`"),
    ],
)
def test_bad_paths(change, options, message):
    with pytest.raises(cf.InvalidInput, match=message):
        evaluate_frame(path_frame([1, 2], [[1, 2], [3, 4]]).assign(**change), **options)


def poisson_report(kind, mean, y):
    if kind == "paths":
        samples = np.random.default_rng(1).poisson(mean, (len(y), 12))
        return evaluate_frame(path_frame(y, samples))
    return evaluate_frame(quantile_frame(y, DECILES, stats.poisson.ppf(DECILES, mean)))


@pytest.mark.parametrize("kind", ["paths", "quantiles"])
@pytest.mark.parametrize("mean", [0.02, 0.5, 3, 40])
def test_pit_of_true_counts_is_flat(kind, mean):
    y = np.random.default_rng(0).poisson(mean, 20_000)
    assert_allclose(poisson_report(kind, mean, y).pit()["density"], np.ones(10), atol=0.06)


@pytest.mark.parametrize("kind", ["paths", "quantiles"])
@pytest.mark.parametrize("mean", [3, 40])
def test_pit_of_narrow_counts_is_a_u(kind, mean):
    # These actuals have three times the forecast's variance.
    y = np.random.default_rng(0).negative_binomial(mean / 2, 1 / 3, 20_000)
    density = poisson_report(kind, mean, y).pit()["density"]
    assert min(density[0], density[9]) > 1.4
    assert density[3:7].mean() < 0.8
    assert density.mean() == pytest.approx(1)


def test_pit_of_fine_quantiles_is_the_exact_one_for_counts():
    y, grid = np.random.default_rng(0).poisson(3, 2000), np.arange(1, 200) / 200
    report = evaluate_frame(quantile_frame(y, grid, stats.poisson.ppf(grid, 2)))
    low, high = stats.poisson.cdf([y - 1, y], 2)[..., None]
    exact = ((np.arange(6) / 5 - low) / (high - low)).clip(0, 1).mean(axis=0)
    assert_allclose(report.pit(5)["share"], np.diff(exact), atol=0.01)
    with pytest.raises(cf.InvalidInput, match="bins"):
        report.pit(0)


def test_plots_and_pages_have_the_pit_of_each_model(tmp_path):
    frame = path_frame(normal(40), normal(40, 9, seed=1)).assign(b=lambda f: f["m"] / 3)
    report = evaluate_frame(frame)
    drawn = [patch.get_data().values for patch in report.plot().axes[-1].patches]
    assert_allclose(np.concatenate(drawn), report.pit().sort_values(["model", "low"])["density"])
    plt.close("all")
    report.to_html(tmp_path / "report.html")
    assert "The PIT histogram" in (tmp_path / "report.html").read_text("utf-8")
