"""The batched call, through adapters of a user's own."""

import tracemalloc

import adapter_cases as cases
import numpy as np
import pandas as pd
import polars as pl
import pytest
from adapter_cases import H, as_pandas, assert_same

from conformalforecast import (
    AutoConformal,
    ConformalizedQuantileRegression,
    InvalidInput,
    SplitConformal,
    SupportsQuantiles,
    UnsupportedCapability,
)
from conformalforecast.adapters import Batch, CallableAdapter, ForecasterAdapter

BACKENDS = pytest.mark.parametrize(
    "frame", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"]
)


def empirical(matrix, quantiles):
    return np.nanquantile(matrix, quantiles, axis=1).T[:, :, None].repeat(H, axis=2)


def median(matrix):
    return empirical(matrix, [0.5])[:, 0]


class Empirical(ForecasterAdapter):
    """The quantiles of each history. It keeps the batches that it gets."""

    independent_rows = True

    def __init__(self, train_df=None, *, settings=(), **options):
        super().__init__(horizon=H, train_df=train_df, **options)
        vars(self).update(settings, batches=[])

    def predict_batch(self, batch, quantiles=()):
        self.batches.append(batch)
        values = empirical(batch.padded(), [0.5, *quantiles])
        return values[:, 0], values[:, 1:]


class Pooled(Empirical):
    """Adds the mean of the whole batch, so any later value in it would show."""

    independent_rows = False

    def predict_batch(self, batch, quantiles=()):
        point, values = super().predict_batch(batch, quantiles)
        return point + np.nanmean(batch.padded()), values


def one_by_one(df):
    return CallableAdapter(median, quantile_fn=empirical, horizon=H, train_df=df)


def ragged(*, equal_ends):
    lengths = range(40, 90)
    return cases.plain(lengths, [90 - length for length in lengths] if equal_ends else None)


@BACKENDS
@pytest.mark.parametrize("equal_ends", [True, False])
def test_fifty_ragged_series_and_24_windows_take_one_call(frame, equal_ends):
    df = frame(ragged(equal_ends=equal_ends))
    adapter = Empirical(df)
    ours, theirs = (each.backtest(24, quantiles=[0.9, 0.1]) for each in (adapter, one_by_one(df)))
    assert list(map(len, adapter.batches)) == [50 * 24]
    for column in ("model", "model-lo-80", "model-hi-80"):
        assert_same(ours, theirs, column)


@pytest.mark.parametrize(
    ("kind", "independent_rows", "expected"),
    [("arrays", False, 2400), ("arrays", True, 146), ("batches", False, 24), ("batches", True, 1)],
)
def test_the_calls_that_functions_get(kind, independent_rows, expected):
    def counted(function):
        return lambda *given: calls.append(1) or function(*given)

    calls, df = [], ragged(equal_ends=True)
    functions = {"batch_fn": counted(Empirical().predict_batch)}
    if kind == "arrays":
        functions = {"predict_fn": counted(median), "quantile_fn": counted(empirical)}
    options = {"horizon": H, "train_df": df, "independent_rows": independent_rows}
    ours = CallableAdapter(**functions, **options).backtest(24, quantiles=[0.1, 0.9])
    assert len(calls) == expected
    pd.testing.assert_frame_equal(ours, Empirical(df).backtest(24, quantiles=[0.1, 0.9]))


def test_a_batched_function_gets_covariates_and_says_which_quantiles_it_has():
    def price(batch, quantiles):
        return batch.future_covariates["price"], None

    past, future = cases.split(cases.panel())
    options = {"horizon": H, "train_df": past, "future_covariates": ["price"]}
    adapter = CallableAdapter(batch_fn=price, available_quantiles=(), **options)
    assert_same(
        AutoConformal().calibrate_cv(adapter, 10).forecast(X_df=future), future, "model", "price"
    )
    with pytest.raises(UnsupportedCapability, match="lacks SupportsQuantiles"):
        ConformalizedQuantileRegression().calibrate_cv(adapter, 10)
    some = CallableAdapter(batch_fn=price, available_quantiles=[0.9, 1 - 0.9], **options)
    with pytest.raises(UnsupportedCapability, match=r"levels \[80.0\]"):
        ConformalizedQuantileRegression().calibrate_cv(some, 10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "or else batch_fn"),
        ({"predict_fn": median, "batch_fn": empirical}, "batch_fn alone"),
        ({"quantile_fn": empirical, "batch_fn": empirical}, "batch_fn alone"),
        ({"batch_fn": "model"}, "batch_fn must be a function"),
        ({"batch_fn": empirical, "available_quantiles": 0.5}, "must be a list"),
        ({"batch_fn": empirical, "available_quantiles": [10, 90]}, "A quantile"),
    ],
)
def test_bad_functions_are_refused(options, message):
    with pytest.raises(InvalidInput, match=message):
        CallableAdapter(horizon=H, **options)


def test_rows_that_affect_each_other_take_a_call_for_each_cutoff():
    adapter = Pooled(ragged(equal_ends=True))
    adapter.backtest(24)
    assert [(len(batch), batch.cutoffs.nunique()) for batch in adapter.batches] == 24 * [(50, 1)]


@pytest.mark.parametrize("kind", [Empirical, Pooled])
def test_no_window_sees_its_future_with_unequal_ends(kind):
    df, time = cases.plain((60, 59, 40)), cases.START + pd.Timedelta(days=35)
    cases.assert_no_leak(lambda each: kind(each).backtest(24, partial=True), df, time, "model")


@BACKENDS
def test_each_row_holds_its_own_past_and_the_declared_future(frame):
    full = cases.panel((30, 22), starts=(0, 5)).assign(
        weather=lambda f: np.where(f.price > 1.5, "sun", None), promo=lambda f: f.price < 1.3
    )
    df = full.drop(index=[24, 40])
    options = {"future_covariates": ["price", "promo"], "past_covariates": ["weather"]}
    adapter = Empirical(frame(df), **options)
    adapter.backtest(8, partial=True)
    (batch,) = adapter.batches
    assert list(batch.past_covariates) == ["price", "promo", "weather"]
    assert list(batch.future_covariates) == ["price", "promo"]

    def rows_on(name, dates):
        rows = df[df.unique_id == name].set_index("ds").astype(object).reindex(dates)
        return rows.where(rows.notna(), None)

    for row, (name, cutoff) in enumerate(zip(batch.ids, batch.cutoffs, strict=True)):
        past = rows_on(name, pd.date_range(df.ds[df.unique_id == name].min(), cutoff))
        future = rows_on(name, pd.date_range(cutoff, periods=H + 1)[1:])
        np.testing.assert_array_equal(batch.histories[row], past.y.astype(float))
        np.testing.assert_array_equal(batch.past_covariates["price"][row], past.price.astype(float))
        np.testing.assert_array_equal(
            batch.future_covariates["price"][row], future.price.astype(float)
        )
        assert batch.past_covariates["weather"][row].tolist() == past.weather.tolist()
        assert batch.future_covariates["promo"][row].tolist() == future.promo.tolist()


@BACKENDS
def test_a_forecast_joins_the_future_by_id_and_date_in_the_type_of_the_past(frame):
    past, future = cases.split(cases.panel().assign(promo=lambda f: (f.price < 1.5) * 1.0))
    adapter = Empirical(frame(past), future_covariates=["price", "promo"])
    adapter.forecast(X_df=frame(future.astype({"promo": bool}).sample(frac=1, random_state=0)))
    for name, values in adapter.batches[0].future_covariates.items():
        assert values.dtype == float
        np.testing.assert_array_equal(values.ravel(), future[name])
    with pytest.raises(InvalidInput, match="Pass X_df"):
        adapter.forecast()
    with pytest.raises(InvalidInput, match="arrays do not hold"):
        adapter.predict(cases.matrix(past))


def test_a_holiday_is_left_out_of_histories_and_covariates():
    df = cases.panel((30, 30)).assign(ds=np.tile(pd.bdate_range("2024-01-01", periods=30), 2))
    df = df.drop(index=[10, 40, 15])
    adapter = Empirical(df, freq="B", past_covariates=["price"])
    adapter.forecast()
    (batch,) = adapter.batches
    assert np.flatnonzero(np.isnan(batch.histories[0])).tolist() == [14]
    assert np.flatnonzero(np.isnan(batch.past_covariates["price"][0])).tolist() == [14]
    np.testing.assert_array_equal(batch.past_covariates["price"][1], df.price[df.unique_id == "b"])


def test_only_the_static_ones_of_the_past_covariates_are_offered_to_a_method():
    adapter = Empirical(cases.panel(), past_covariates=["price", "size"])
    assert adapter.covariates == ["size"]
    assert "price" not in adapter.backtest(2)
    assert len(SplitConformal(by="size").calibrate_cv(adapter, 20).forecast()) == 3 * H
    with pytest.raises(InvalidInput, match="known in advance"):
        SplitConformal(by="price").calibrate_cv(adapter, 20)


def test_the_limits_hold_for_frames_and_arrays():
    df = cases.plain((60, 8, 60), starts=(0, 52, 0))
    adapter = Empirical(df, settings={"context_length": 10, "max_rows": 2})
    expected = df.groupby("unique_id").y.apply(lambda y: y[-10:].median())
    np.testing.assert_allclose(adapter.forecast()["model"], expected.repeat(H))
    np.testing.assert_allclose(adapter.predict(cases.matrix(df))[:, 0], expected)
    assert [list(map(len, batch.histories)) for batch in adapter.batches] == 2 * [[10, 8], [10]]
    adapter.backtest(5)
    assert max(map(len, adapter.batches)) == 2
    assert max(batch.padded().shape[1] for batch in adapter.batches) == 10


def test_memory_does_not_grow_with_the_windows_nor_with_padding():
    class LastValue(ForecasterAdapter):
        independent_rows = True

        def predict_batch(self, batch, quantiles=()):
            return batch.padded()[:, -1:].copy(), None

    lengths = [100_000, *500 * [10]]
    ids, dates = np.arange(501).repeat(lengths), np.concatenate([np.arange(n) for n in lengths])
    df = pd.DataFrame({"unique_id": ids, "ds": dates, "y": dates})
    adapter = LastValue(horizon=1, train_df=df)
    tracemalloc.start()
    backtest, forecast = adapter.backtest(500), adapter.forecast()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The long series' windows take 400 MB together, and so does the padded panel.
    assert peak < 250e6
    for frame in (backtest, forecast):
        assert (frame["model"] == frame["cutoff"]).all()


def test_the_newest_origins_are_added_without_repeating_the_others():
    df = cases.plain((60, 20, 2))
    adapter = Empirical(df)
    adapter.backtest(20)
    assert_same(
        adapter.backtest(20, partial=True), one_by_one(df).backtest(20, partial=True), "model"
    )
    assert list(map(len, adapter.batches)) == [20 + 17, 2 + 2 + 1]


def test_a_step_as_long_as_the_horizon_leaves_no_newest_origins_to_add():
    adapter = Empirical(cases.plain(), settings={"context_length": 9})
    whole = adapter.backtest(5, step_size=H)
    pd.testing.assert_frame_equal(adapter.backtest(5, step_size=H, partial=True), whole)
    assert len(adapter.batches) == 1


def test_a_model_may_edit_its_batch():
    class Careless(Empirical):
        def predict_batch(self, batch, quantiles=()):
            answer = super().predict_batch(batch, quantiles)
            for values in (*batch.histories, *batch.past_covariates.get("price", ())):
                values[:] = 0
            return answer

    df, history = cases.panel(), cases.matrix(cases.panel())
    adapter = Careless(df, past_covariates=["price"], settings={"max_rows": 2})
    assert_same(adapter.backtest(5), one_by_one(df).backtest(5), "model")
    Careless().predict(history)
    pd.testing.assert_frame_equal(df, cases.panel())
    np.testing.assert_array_equal(history, cases.matrix(df))


@pytest.mark.parametrize("method", [SplitConformal, ConformalizedQuantileRegression, AutoConformal])
def test_methods_give_what_they_give_without_batches(method):
    df = cases.plain((60, 45, 30))
    ours, theirs = (
        as_pandas(method().calibrate_cv(each, 15).forecast())
        for each in (Empirical(df), one_by_one(df))
    )
    pd.testing.assert_frame_equal(ours, theirs)


def test_an_adapter_without_a_batched_call_gets_one():
    batch = Batch([np.arange(3.0), np.arange(11.0), np.ones(3)])
    point, values = one_by_one(None).predict_batch(batch, [0.9, 0.1])
    np.testing.assert_allclose(point[:, 0], [1, 5, 1])
    np.testing.assert_allclose(values, empirical(batch.padded(), [0.9, 0.1]))
    np.testing.assert_allclose(Empirical().predict_quantiles(batch.padded(), [0.9, 0.1]), values)


def test_a_model_without_quantiles_says_so():
    class Points(Empirical):
        def predict_batch(self, batch, quantiles=()):
            return super().predict_batch(batch)[0], None

    class Declared(Points):
        available_quantiles = ()

    with pytest.raises(UnsupportedCapability, match=r"available_quantiles=\(\)"):
        ConformalizedQuantileRegression().calibrate_cv(Points(cases.plain()), 10)
    adapter = Declared(cases.plain())
    assert not adapter.supports(SupportsQuantiles)
    assert AutoConformal().calibrate_cv(adapter, 10).forecast()["model-hi-90"].notna().all()


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (np.zeros((3, H)), "tuple"),
        ((np.zeros((3, 1)), np.zeros((3, 2, H))), r"got \(3, 1\)"),
        ((np.zeros((3, H)), np.zeros((3, H, 2))), "quantile forecast"),
    ],
)
def test_a_malformed_answer_is_refused(answer, message):
    class Malformed(Empirical):
        def predict_batch(self, batch, quantiles=()):
            return answer

    with pytest.raises(InvalidInput, match=message):
        Malformed(cases.plain()).forecast(quantiles=[0.1, 0.9])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"future_covariates": "price"}, "must be a list"),
        ({"past_covariates": ["y"]}, "covariates are"),
        ({"settings": {"context_length": 0}}, "context_length"),
        ({"settings": {"max_rows": 2.5}}, "max_rows"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InvalidInput, match=message):
        Empirical(cases.panel(), **options).forecast()


def test_covariates_need_the_batched_call():
    with pytest.raises(InvalidInput, match="predict_batch"):
        CallableAdapter(np.mean, horizon=H, train_df=cases.panel(), past_covariates=["price"])
    with pytest.raises(TypeError, match="must write"):
        ForecasterAdapter(horizon=H)
