import numpy as np
import pandas as pd
import polars as pl
import pytest
from hierarchicalforecast.utils import aggregate
from numpy.testing import assert_allclose, assert_array_equal
from panels import METHODS, bounds_of, last_value, long_frame, split_backtest

import conformalforecast as cf
from conformalforecast.diagnostics import evaluate_frame, replay
from conformalforecast.frames.hierarchy import Hierarchy

SPEC = [["all"], ["all", "store"], ["all", "item"], ["all", "store", "item"]]


def grouped(stores=3, items=4, length=90, **options):
    """All series as hierarchicalforecast sums them, its `S_df`, and the bottom series."""
    rng = np.random.default_rng(0)
    shocks = rng.normal(size=(stores, 1, length)) + rng.normal(size=(stores, items, length))
    df = long_frame({f"s{s}/i{i}": 20 + shocks[s, i] for s, i in np.ndindex(stores, items)})
    df[["store", "item"]] = df.pop("unique_id").str.split("/", expand=True)
    every, S_df, tags = aggregate(df.assign(all="all"), SPEC, **options)
    return every, S_df, every[every["unique_id"].isin(tags["all/store/item"])]


EVERY, S_DF, DF = grouped()
CV, HOLDOUT = split_backtest(DF, 30)
PAST = DF[DF["ds"] <= CV["ds"].max()]
FUTURE = HOLDOUT[HOLDOUT["cutoff"] == HOLDOUT["cutoff"].min()].drop(columns="y")
ITEM = "all/s0/i0"
TEXTBOOK = cf.SplitConformal(pooling="series")


def by_key(frame):
    frame = frame.to_pandas() if isinstance(frame, pl.DataFrame) else frame
    return frame.astype({"unique_id": str}).sort_values(["unique_id", "ds"], ignore_index=True)


def calibrated(method=TEXTBOOK, cv=CV, history=PAST, S_df=S_DF):
    return method.calibrate_frame(cv, "m", history=history, hierarchy=S_df)


def test_totals_get_what_their_own_backtest_gives():
    cv, holdout = split_backtest(EVERY, 30)
    future = holdout[holdout["cutoff"] == holdout["cutoff"].min()].drop(columns="y")
    expected = by_key(TEXTBOOK.calibrate_frame(cv).conformalize(future))
    result = calibrated().conformalize(FUTURE)
    assert_array_equal(result["m"][: len(FUTURE)], FUTURE["m"])
    assert_array_equal(by_key(result)["unique_id"], expected["unique_id"])
    assert_allclose(bounds_of(by_key(result)), bounds_of(expected))
    levels = result.groupby("hierarchy_level", observed=True)["unique_id"].nunique()
    assert levels.to_dict() == {
        "0: all": 1, "1: all/s0 and 2 more": 3, "2: all/i0 and 3 more": 4, "bottom": 12,
    }  # fmt: skip


@pytest.mark.parametrize("method", METHODS)
def test_each_level_covers_in_the_daily_loop(method, tmp_path):
    fitted = calibrated(method(level=80))
    replayed = replay(fitted, HOLDOUT)
    for cutoff, window in HOLDOUT.groupby("cutoff"):
        fitted.observe(DF[DF["ds"] == cutoff])
        fitted.conformalize(window.drop(columns="y"))
    fitted.save(tmp_path / "state.cf")
    fitted = cf.load(tmp_path / "state.cf")
    fitted.observe(DF.groupby("unique_id").tail(3))
    assert fitted.pending == 0
    table = evaluate_frame(replayed, "m").to_frame(by="hierarchy_level")
    assert table["n"].tolist() == [84, 252, 336, 1008]
    assert_allclose(table["coverage"], 0.8, atol=0.14)
    assert fitted.coverage()["coverage"].item() == pytest.approx(
        np.average(table["coverage"], weights=table["n"]), abs=0.01
    )


@pytest.mark.parametrize("method", [TEXTBOOK, cf.AutoConformal()])
def test_paths_add_up_and_keep_the_totals_intervals(method):
    fitted = calibrated(method)
    paths = fitted.simulate(FUTURE, 2000).set_index("unique_id")
    values = paths.loc[S_DF["unique_id"], "m"].to_numpy().reshape(len(S_DF), -1)
    assert_allclose(S_DF.iloc[:, 1:].to_numpy() @ values[-12:], values)
    issued = bounds_of(fitted.conformalize(FUTURE).set_index("unique_id").loc[S_DF["unique_id"]])
    drawn = np.quantile(values.reshape(len(S_DF), 2000, 3), [0.05, 0.95], axis=1).reshape(2, -1).T
    assert (np.abs(drawn - issued) / np.diff(issued)).mean(axis=1).max() < 0.15


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_reports_sum_the_actuals_of_totals(convert):
    fitted, future = calibrated(), convert(FUTURE)
    for frame in (fitted.conformalize(future), fitted.simulate(future)):
        found = evaluate_frame(frame, history=convert(DF), fitted=fitted)
        expected = evaluate_frame(frame, history=convert(EVERY))
        assert found.msis == pytest.approx(expected.overall.query("level == 90")["msis"].item())
        assert list(found.to_frame(by="hierarchy_level")["n"]) == [3, 9, 12, 36]


def test_counts_add_up_exactly():
    cv = CV.assign(y=(CV["y"] - 20).round().clip(0), m=0.5)
    fitted = calibrated(cf.SplitConformal(integer=True, bounds=(0, None)), cv, None)
    paths = fitted.simulate(FUTURE.assign(m=0.5)).set_index("unique_id")
    values = paths.loc[S_DF["unique_id"], "m"].to_numpy().reshape(len(S_DF), -1)
    assert_array_equal(S_DF.iloc[:, 1:].to_numpy() @ values[-12:], values)
    assert_array_equal(values, values.round().clip(0))


def test_cumulative_paths_keep_the_bounds_on_totals():
    rng = np.random.default_rng(0)
    cv = CV.assign(y=rng.gamma(0.5, 2, len(CV)), m=1.0)
    method = cf.SplitConformal(cumulative=True, side="upper", bounds=(0, None), pooling="series")
    fitted, future = calibrated(method, cv, None), FUTURE.assign(m=1.0)
    paths, issued = fitted.simulate(future, 2000), fitted.conformalize(future)
    top = paths.loc[paths["unique_id"] == "all", "m"].to_numpy().reshape(-1, 3)
    bound = issued.loc[issued["unique_id"] == "all", "m-hi-90"]
    assert_allclose(np.quantile(top.cumsum(axis=1), 0.9, axis=0), bound, rtol=0.05)
    assert paths["m"].min() >= 0 and paths["m"].sum() == pytest.approx(4 * top.sum())


def test_a_total_keeps_its_own_forecasts():
    def with_own(frame):
        own = frame.groupby(["cutoff", "ds"], as_index=False).sum(numeric_only=True)
        return pd.concat([frame, own.assign(unique_id="all", m=240.0)])

    result = calibrated(cv=with_own(CV)).conformalize(with_own(FUTURE))
    alone = TEXTBOOK.calibrate_frame(with_own(CV)).conformalize(with_own(FUTURE))
    assert len(result) == 3 * len(S_DF)
    with pytest.raises(cf.InvalidInput, match="total 'all', which had its own"):
        calibrated(cv=with_own(CV)).conformalize(FUTURE)
    # Forecasts that only repeat the sum are none of their own.
    assert len(calibrated(cv=split_backtest(EVERY, 30)[0]).conformalize(FUTURE)) == len(result)
    assert_array_equal(*(bounds_of(r[r["unique_id"] == "all"]) for r in (result, alone)))


def test_a_total_is_judged_once_all_its_series_have_come():
    fitted, day = calibrated(), DF[DF["ds"] == FUTURE["ds"].min()]
    fitted.conformalize(FUTURE)
    fitted.observe(day[day["unique_id"] != ITEM])
    assert fitted.coverage()["n"].item() == len(S_DF) - 4
    for value, misses in ((1e6, 1), (day["y"].iloc[0], 0)):
        fitted.observe(day[:1].assign(y=value))
        top = fitted.coverage("series").set_index("unique_id").loc["all"]
        assert (top["n"], top["misses"]) == (1, misses)


def test_a_history_that_lacks_an_item_does_not_lower_its_totals():
    history = PAST[PAST["unique_id"] != ITEM]
    result = calibrated(cf.AutoConformal(), history=history).conformalize(FUTURE, quantiles=[0.5])
    assert_allclose(result.loc[result["unique_id"] == "all", "m-q-50"], 12 * 20, atol=6)


def test_young_new_and_discontinued_items():
    days, new, stopped = DF["ds"].unique(), "all/s1/i1", "all/s2/i2"
    is_young = (DF["unique_id"] == ITEM) & (DF["ds"] < days[45])
    df = DF[
        ~is_young
        & (DF["unique_id"] != new)
        & ((DF["unique_id"] != stopped) | (DF["ds"] < days[30]))
    ]
    cv, _ = split_backtest(df, 30)
    fitted = calibrated(cf.SplitConformal(), cv, df[df["ds"] <= CV["ds"].max()])
    future = FUTURE[FUTURE["unique_id"] != stopped]
    result, usual = fitted.conformalize(future), calibrated().conformalize(FUTURE)
    top, usual_top = (r[r["unique_id"] == "all"] for r in (result, usual))
    assert_allclose(top["m"], future.groupby("ds")["m"].sum())
    assert_allclose(np.diff(bounds_of(top)), np.diff(bounds_of(usual_top)), rtol=0.35)
    fitted.observe(DF[DF["ds"].isin(future["ds"]) & (DF["unique_id"] != stopped)])
    assert fitted.pending == 0


@pytest.mark.parametrize(
    "form",
    [
        lambda: pl.from_pandas(S_DF),
        lambda: S_DF.set_index("unique_id").rename_axis(None),
        lambda: S_DF.astype(dict.fromkeys(S_DF.columns[1:], pd.SparseDtype(float, 0))),
        lambda: grouped(sparse_s=True)[1],
        lambda: S_DF.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=0),
    ],
)
def test_every_form_of_the_matrix(form):
    method = cf.SplitConformal(pooling="global")
    found, expected = (
        by_key(calibrated(method, S_df=S).conformalize(FUTURE)) for S in (form(), S_DF)
    )
    assert_allclose(bounds_of(found), bounds_of(expected))


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda f: f.astype({"unique_id": "category"}).sample(frac=1, random_state=0),
        lambda f: pl.from_pandas(f).cast({"unique_id": pl.Enum(DF["unique_id"].unique())}),
        lambda f: f.set_index(["unique_id", "ds"]),
    ],
)
def test_frames_as_users_have_them(convert):
    future = convert(FUTURE.drop(columns="cutoff").assign(note="a", count=1))
    fitted = calibrated(TEXTBOOK, convert(CV), convert(PAST))
    result = fitted.conformalize(future)
    assert type(result) is type(future) and len(fitted.simulate(future, 2)) == 2 * len(result)
    assert_array_equal(bounds_of(fitted.conformalize(result)), bounds_of(result))
    result = result.reset_index() if "ds" not in result.columns else result
    assert_allclose(bounds_of(by_key(result)), bounds_of(by_key(calibrated().conformalize(FUTURE))))


def test_adapters_several_models_groups_and_reorder_points():
    fitted = TEXTBOOK.calibrate_cv(last_value(PAST), 57, hierarchy=S_DF)
    expected = by_key(calibrated().conformalize(FUTURE))
    assert_allclose(bounds_of(by_key(fitted.forecast())), bounds_of(expected))

    cv, future = (f.assign(m2=f["m"], odd=f["ds"].dt.day % 2) for f in (CV, FUTURE))
    result = TEXTBOOK.calibrate_frame(cv, ["m", "m2"], hierarchy=S_DF).conformalize(future)
    assert_allclose(bounds_of(by_key(result), 90, "m2"), bounds_of(expected))
    by_parity = cf.SplitConformal(pooling="series", by="odd")
    found = calibrated(by_parity, cv).conformalize(future)[: len(future)]
    assert_allclose(
        bounds_of(found), bounds_of(by_parity.calibrate_frame(cv, "m").conformalize(future))
    )

    policy = pd.DataFrame({"unique_id": ["all"], "lead_time": 3, "service_level": 90})
    points = calibrated(cf.SplitConformal(cumulative=True)).reorder_points(policy, FUTURE)
    assert points["expected_demand"].item() == pytest.approx(FUTURE["m"].sum())


def test_an_unknown_or_missing_id_is_named():
    fitted, stranger = calibrated(), {"unique_id": {ITEM: "stranger"}}
    for call in (
        lambda: calibrated(cv=CV.replace(stranger)),
        lambda: calibrated(history=PAST.replace(stranger)),
        lambda: TEXTBOOK.calibrate_cv(last_value(PAST.replace(stranger)), hierarchy=S_DF),
        lambda: fitted.conformalize(FUTURE.replace(stranger)),
        lambda: fitted.observe(DF.tail(1).assign(unique_id="stranger")),
    ):
        with pytest.raises(cf.InvalidInput, match="no series 'stranger'"):
            call()
    for lacking in (FUTURE[FUTURE["unique_id"] != ITEM], FUTURE.drop(FUTURE.index[1])):
        with pytest.raises(cf.InvalidInput, match=f"no forecast of '{ITEM}'"):
            fitted.conformalize(lacking)
    assert fitted.pending == 0


@pytest.mark.parametrize(
    ("S_df", "message"),
    [
        (S_DF.assign(ghost=0), "column 'ghost', but no such row"),
        (pd.concat([S_DF, S_DF[:1]]), "two rows for 'all'"),
        (S_DF.replace(1, 2), "row for 'all' is malformed"),
        (S_DF.assign(**{ITEM: 1}), "row for 'all/s0/i1' is malformed"),
        (pd.concat([S_DF, (S_DF[:1] * 0).assign(unique_id="none")]), "'none' is the sum of no"),
        (S_DF.drop(columns="unique_id"), "no column 'unique_id'"),
    ],
)
def test_a_malformed_matrix_is_refused(S_df, message):
    with pytest.raises(cf.InvalidInput, match=message):
        Hierarchy.read(S_df, "unique_id", None)


def test_limits_of_one_series_are_not_put_on_totals():
    with pytest.raises(cf.InvalidInput, match="0 or None"):
        calibrated(cf.SplitConformal(bounds=(0, 40)))
