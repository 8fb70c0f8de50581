"""Each of several models gets exactly what it would get alone."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from mlforecast import MLForecast
from pandas.testing import assert_frame_equal
from panels import METHODS, ONLINE, noisy_panel, split_backtest, stream
from sklearn.linear_model import LinearRegression, Ridge
from statsforecast import StatsForecast
from statsforecast.models import CrostonClassic, Naive, SeasonalNaive

import conformalforecast as cf
from conformalforecast.adapters import MLForecastAdapter, StatsForecastAdapter
from conformalforecast.diagnostics import compare, evaluate, evaluate_frame, replay

MODELS = ["m", "m2"]
DF = noisy_panel(series=6, length=50)


def with_second_model(frame):
    """One that is biased, and has no forecasts for the first series."""
    own = frame.filter(regex="^m").rename(columns=lambda name: "m2" + name[1:])
    return frame.join((1.1 * own).where(frame["unique_id"] != "s00", axis=0))


CV, HOLDOUT = map(with_second_model, split_backtest(DF, 8))
FUTURE = HOLDOUT[HOLDOUT["cutoff"] == HOLDOUT["cutoff"].min()].drop(columns="y")


def assert_part_of(together, alone, model):
    columns = [c for c in alone if c in ("unique_id", "ds") or c.split("-")[0] == model]
    assert f"{model}-lo-90" in columns
    assert_frame_equal(together[columns], alone[columns], check_exact=True)


def rows_of(table, model):
    return table[table["model"] == model].drop(columns="model").reset_index(drop=True)


@pytest.mark.parametrize("method", METHODS)
def test_frames(method, tmp_path):
    method().calibrate_frame(CV, history=DF).save(tmp_path / "state.cf")
    fitted = cf.load(tmp_path / "state.cf")
    assert fitted.models == MODELS
    result = fitted.conformalize(FUTURE, level=[60, 90], quantiles=[0.3])
    assert set(fitted.added_columns([0.3], level=[60, 90])) <= set(result.columns)
    for model in MODELS:
        alone = method().calibrate_frame(CV, model, history=DF)
        assert_part_of(result, alone.conformalize(FUTURE, level=[60, 90], quantiles=[0.3]), model)
    again = fitted.conformalize(result, level=[60, 90], quantiles=[0.3])
    assert_frame_equal(again, result, check_like=True)


@pytest.mark.parametrize("method", ONLINE)
def test_the_daily_loop(method):
    fitted = method().calibrate_frame(CV)
    replayed, result, pending = replay(fitted, HOLDOUT), stream(fitted, HOLDOUT, DF), 0
    for model in MODELS:
        alone = method().calibrate_frame(CV, model)
        assert_part_of(replayed, replay(alone, HOLDOUT), model)
        assert_part_of(result, stream(alone, HOLDOUT, DF), model)
        assert_frame_equal(rows_of(fitted.coverage("step"), model), alone.coverage("step"))
        assert_frame_equal(fitted[model].coverage(), alone.coverage())
        assert len(rows_of(fitted.drifted(0.5), model)) == len(alone.drifted(0.5))
        assert fitted.details[model].keys() == alone.details.keys()
        pending += alone.pending
    assert fitted.pending == pending > 0


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_tables_name_the_model(convert):
    fitted = cf.SplitConformal().calibrate_frame(convert(CV))
    why, result = fitted.explain(convert(FUTURE)), fitted.conformalize(convert(FUTURE))
    assert type(why) is type(fitted.coverage()) is type(result) is type(convert(CV))
    assert list(why["model"]) == list(np.repeat(MODELS, len(FUTURE)))
    for column, suffix in (("forecast", ""), ("upper", "-hi-90")):
        expected = np.concatenate([result[model + suffix] for model in MODELS])
        np.testing.assert_array_equal(why[column], expected)
    assert list(fitted.coverage()["model"]) == MODELS


def test_a_call_that_one_model_refuses_changes_none():
    fitted = cf.ConformalPID().calibrate_frame(CV)
    with pytest.raises(cf.InvalidInput, match=r"no column 'm2'.*fitted\['m'\]"):
        fitted.conformalize(FUTURE[["unique_id", "ds", "m"]])
    with pytest.raises(cf.InvalidInput, match="infinite 'm2'"):
        fitted.conformalize(FUTURE.assign(m2=np.inf))
    assert fitted.pending == 0
    fitted["m"].conformalize(FUTURE[["unique_id", "ds", "m"]])
    assert fitted.pending == len(FUTURE)


def test_saving_one_model_drops_no_other(tmp_path):
    path = tmp_path / "state.cf"
    cf.ConformalPID().calibrate_frame(CV).save(path)
    part = cf.load(path)["m"]
    with pytest.raises(cf.SaveConflict, match="whole calibrator"):
        part.save(path)
    part.save(tmp_path / "m.cf")
    assert (cf.load(path).models, cf.load(tmp_path / "m.cf").models) == (MODELS, ["m"])


def test_which_columns_are_models():
    def models(cv, method=cf.SplitConformal(), **options):  # noqa: B008
        return method.calibrate_frame(cv, **options).models

    more = CV.assign(price=2.0, note="text", promo=True, empty=np.nan)
    assert models(more) == [*MODELS, "price"]
    assert models(more, history=DF.assign(price=2.0)) == MODELS
    assert models(more, cf.SplitConformal(score=cf.AbsoluteResidual(scale="price"))) == MODELS
    assert models(more, cf.ConformalizedQuantileRegression()) == MODELS
    assert models(CV.reset_index(names="Unnamed: 0")) == MODELS
    assert models(more, model=["m2", "m"]) == ["m2", "m"]
    assert models(more, model=["m2"]) == ["m2"]
    for model, message in ((["m", "m3"], "got 'm3'"), (["m", "m"], "twice"), ([], "no model")):
        with pytest.raises(cf.InvalidInput, match=message):
            models(more, model=model)


def test_arrays_need_one_model():
    fitted, point = cf.SplitConformal().calibrate_frame(CV), np.ones((6, 1, 3))
    with pytest.raises(cf.UnsupportedOperation, match=r"fitted\['m'\]"):
        fitted.interval(point)
    assert fitted["m"].interval(point).shape == (6, 1, 3, 2)
    with pytest.raises(cf.InvalidInput, match="m3"):
        fitted["m3"]


def stats(df, **options):
    sf = StatsForecast([Naive(alias="m"), SeasonalNaive(7, alias="m2")], freq="D")
    return StatsForecastAdapter(sf, df, horizon=3, **options)


def ml(df, **options):
    mlf = MLForecast({"m": LinearRegression(), "m2": Ridge(1e4)}, freq="D", lags=[1, 7])
    return MLForecastAdapter(mlf.fit(df), df, horizon=3, **options)


@pytest.mark.parametrize("method", [cf.SplitConformal, cf.AutoConformal])
@pytest.mark.parametrize("adapt", [stats, ml])
def test_adapters(adapt, method, tmp_path):
    # The first series is too short for some windows of the model that looks a week back.
    df = DF.iloc[35:].reset_index(drop=True)
    forecaster = adapt(df)
    assert forecaster.model_names == MODELS
    method().calibrate_cv(forecaster, n_windows=12).save(tmp_path / "state.cf")
    result = cf.load(tmp_path / "state.cf", forecaster).forecast()
    for model in MODELS:
        alone = method().calibrate_cv(adapt(df, model_name=model), n_windows=12).forecast()
        assert_part_of(result, alone, model)
        picked = method().calibrate_cv(forecaster, n_windows=12, model=[model])
        assert_frame_equal(picked.forecast(), alone)
    assert adapt(df, model_name=MODELS).model_names == ["ensemble"]
    with pytest.raises(cf.InvalidInput, match=r"forecaster has \['m'\]"):
        cf.load(tmp_path / "state.cf", adapt(df, model_name="m"))


def test_a_librarys_model_decides_on_its_covariates():
    with pytest.raises(cf.InvalidInput, match="takes no `past_covariates`"):
        stats(DF.assign(price=1.0), past_covariates=["price"])


def test_an_adapters_backtest_holds_every_model():
    together = stats(DF).backtest(3, quantiles=[0.05])
    for model in MODELS:
        assert_part_of(together, stats(DF, model_name=model).backtest(3, quantiles=[0.05]), model)


def test_a_model_that_cannot_serve_the_method_is_named():
    forecaster = StatsForecastAdapter(
        StatsForecast([Naive(), CrostonClassic()], "D"), DF, horizon=3
    )
    method = cf.ConformalizedQuantileRegression()
    with pytest.raises(cf.UnsupportedCapability, match="for 'CrostonClassic' lacks"):
        method.calibrate_cv(forecaster)
    assert "Naive-lo-90" in method.calibrate_cv(forecaster, model="Naive").forecast()


def test_array_windows():
    y = DF.pivot(index="unique_id", columns="ds", values="y").to_numpy()
    histories = [y[:, :end] for end in range(20, 47)]
    truths = np.stack([y[:, end : end + 3] for end in range(20, 47)], axis=1)

    def report(**options):
        fitted = cf.SplitConformal().calibrate(stats(DF, **options), histories[:15], truths[:, :15])
        return evaluate(fitted, histories[18:], truths[:, 18:])

    assert report().msis == {model: report(model_name=model).msis for model in MODELS}


def test_reports_rank_the_models():
    result = replay(cf.SplitConformal(level=[80, 90]).calibrate_frame(CV), HOLDOUT)
    report = evaluate_frame(result[result["unique_id"] != "s00"], ["m2", "m"], history=DF)
    assert report.overall[["model", "level", "rank"]].to_numpy().tolist() == [
        ["m", 80, 1], ["m2", 80, 2], ["m", 90, 1], ["m2", 90, 2],
    ]  # fmt: skip
    assert report.findings()[0] == "At 80%, m ranks first."
    assert not any("they share" in finding for finding in report.findings())

    report = evaluate_frame(result, history=DF)
    assert any("they share" in finding for finding in report.findings())
    for model in MODELS:
        alone = evaluate_frame(result, model, history=DF)
        assert report.marginal_coverage[model] == alone.marginal_coverage
        assert report[model].summary() == alone.summary()
        assert_frame_equal(rows_of(report.to_frame("step"), model), alone.to_frame("step"))
        assert_frame_equal(rows_of(report.worst(n=2), model), alone.worst(n=2))
        assert_frame_equal(rows_of(report.coverage_tests(), model), alone.coverage_tests())


def test_a_model_does_not_win_by_skipping_hard_series():
    loud = np.where(CV["unique_id"] == "s00", 1e5, 1)
    cv = CV.assign(**{name: CV[name] * loud for name in CV.filter(regex="^(m|y)")})
    report = evaluate_frame(cv)
    assert report.mean_winkler_score["m2"][90] < report.mean_winkler_score["m"][90]
    assert report.overall.query("rank == 1")["model"].tolist() == ["m"] * 3
    assert compare([cf.SplitConformal()], cv)["model"][0] == "m"


def test_names_stay_text_in_plots_and_pages(tmp_path):
    from matplotlib.figure import Figure

    odd = "_<b>$\\x$"
    report = evaluate_frame(HOLDOUT.rename(columns=lambda name: name.replace("m2", odd)))
    axes = report.plot(Figure()).axes
    labels = [{text.get_text() for text in ax.get_legend().get_texts()} for ax in axes[1:]]
    assert labels[0] == labels[3] == {f"{m} {n}%" for m in ("m", odd) for n in (50, 80, 90)}
    assert labels[2] == {"m", odd}
    colours = {(line.get_label().rsplit(" ")[0], line.get_color()) for line in axes[2].lines}
    assert colours == {(odd, "C0"), ("m", "C1")}
    report.to_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "_&lt;b&gt;" in page and "<b>" not in page


def test_compare_ranks_methods_and_models_together():
    methods = [cf.SplitConformal(), cf.ConformalizedQuantileRegression()]
    for cv, options in ((CV.dropna(), {"history": DF}), (stats(DF), {"n_windows": 20})):
        table = compare(methods, cv, **options)
        assert table["rank"].tolist() == [1, 2, 3, 4, 5, 6]
        assert table["msis"].is_monotonic_increasing
        for model in MODELS:
            alone = compare(methods, cv, model, **options)
            assert_frame_equal(
                rows_of(table, model).drop(columns="rank"), alone.drop(columns="rank")
            )
    without_band = CV.drop(columns=CV.filter(regex="^m2-"))
    assert rows_of(compare(methods, without_band), "m2")["method"].tolist() == ["SplitConformal"]
