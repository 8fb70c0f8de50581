"""Real local clusters, on loopback and without dashboards."""

import os
import shutil
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from panels import bounds_of, noisy_panel, split_backtest
from statsforecast import StatsForecast
from statsforecast.models import Naive

import conformalforecast as cf
from conformalforecast import distributed
from conformalforecast.diagnostics import evaluate_frame

DF = noisy_panel(series=40, length=60)
CV, FUTURE = split_backtest(DF, 3)


class Dask:
    def send(self, frame, partitions=3):
        return dd.from_pandas(
            frame.sample(frac=1, random_state=partitions, ignore_index=True), partitions
        )

    def fetch(self, frame):
        assert isinstance(frame, dd.DataFrame)
        return frame.compute().sort_values(["unique_id", "ds"], ignore_index=True)


class Spark:
    def __init__(self, session):
        self.session = session

    def send(self, frame, partitions=3):
        return self.session.createDataFrame(frame).repartition(partitions)

    def fetch(self, frame):
        return frame.toPandas().sort_values(["unique_id", "ds"], ignore_index=True)


@pytest.fixture(scope="module")
def dask(dask_client):
    return Dask()


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    if shutil.which("java") is None:
        pytest.skip("Spark needs Java 17")
    from pyspark.sql import SparkSession

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    yield Spark(session)
    session.stop()


@pytest.fixture(params=["dask", "spark"])
def engine(request, monkeypatch):
    # Several buckets, and a sample that is only part of the panel.
    monkeypatch.setattr(distributed, "BUCKET_ROWS", 2000)
    monkeypatch.setattr(distributed, "SAMPLE_ROWS", 1000)
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("method", "partitions"),
    [
        (cf.SplitConformal(level=[80, 90]), 1),
        (cf.ConformalizedQuantileRegression(pooling="series", cumulative=True), 5),
        (cf.ConformalPID(pooling="series", joint=True), 3),
    ],
)
def test_per_series_calibration_equals_the_local_result(engine, method, partitions):
    cv, future = (engine.send(frame, partitions) for frame in (CV, FUTURE))
    result = engine.fetch(distributed.conformalize(method, cv, future, model="m", level=[60, 90]))
    expected = method.calibrate_frame(CV, "m").conformalize(FUTURE, level=[60, 90])
    assert list(result.columns) == list(expected.columns)
    assert_array_equal(result.iloc[:, 3:], expected.iloc[:, 3:])


@pytest.mark.parametrize("method", [cf.SplitConformal(pooling="global"), cf.AutoConformal()])
def test_shared_parts_cover_like_the_local_run(engine, method, monkeypatch):
    monkeypatch.setattr(distributed, "BUCKET_ROWS", 40_000)
    monkeypatch.setattr(distributed, "SAMPLE_ROWS", 50_000)
    df = noisy_panel(series=2000, length=30)
    cv, future = split_backtest(df, 3, windows=13, bands=False)
    cv = cv[cv["unique_id"] != "s07"]
    frames = [engine.send(frame) for frame in (cv, future, df)]
    result = engine.fetch(
        distributed.conformalize(method, *frames[:2], model="m", history=frames[2])
    )
    local = method.calibrate_frame(cv, "m", history=df).conformalize(future)
    assert np.isfinite(bounds_of(result)).all()
    assert evaluate_frame(result).marginal_coverage == pytest.approx(
        evaluate_frame(local).marginal_coverage, abs=0.01
    )


def test_an_error_on_a_worker_names_the_series(engine):
    future = FUTURE.assign(m=FUTURE["m"].mask(FUTURE["unique_id"] == "s17", np.inf))
    result = distributed.conformalize(
        cf.SplitConformal(), engine.send(CV), engine.send(future), model="m"
    )
    with pytest.raises(Exception, match="infinite 'm' for series 's17'"):
        engine.fetch(result)


@pytest.mark.parametrize(
    "ids", [lambda ids: ids.astype("category"), lambda ids: ids.str[1:].astype("int32")]
)
def test_dask_keeps_id_and_time_types(dask, ids):
    def retyped(frame):
        zoned = {name: frame[name].dt.tz_localize("Asia/Kolkata") for name in ("ds", "cutoff")}
        return dask.send(frame.assign(unique_id=ids(frame["unique_id"]), **zoned))

    future = retyped(FUTURE)
    result = dask.fetch(
        distributed.conformalize(cf.SplitConformal(), retyped(CV), future, "m", quantiles=[0.5])
    )
    pd.testing.assert_frame_equal(result.iloc[:, :5], dask.fetch(future).iloc[:, :5])
    assert (result.columns[-1], result.dtypes.iloc[-1]) == ("m-q-50", float)


@pytest.mark.parametrize("source", ["parquet", "numbers", "index", "dates"])
def test_dask_returns_unread_categories_and_indexes_as_they_came(dask, source, tmp_path):
    def sent(frame, name):
        if source == "numbers":
            numbered = frame.assign(unique_id=frame["unique_id"].str[1:].astype(int))
            return dask.send(numbered).astype({"unique_id": "category"})
        if source == "parquet":
            frame.astype({"unique_id": "category"}).to_parquet(tmp_path / name)
            return dd.read_parquet(tmp_path / name)
        return dask.send(frame).set_index("unique_id" if source == "index" else "ds")

    def local(frame):
        frame = frame.compute().reset_index(drop=source in ("parquet", "numbers"))
        return frame.astype({"unique_id": object}).sort_values(
            ["unique_id", "ds"], ignore_index=True
        )

    future = sent(FUTURE[["unique_id", "ds", "m"]], "future")
    result = distributed.conformalize(cf.SplitConformal(), sent(CV, "cv"), future, "m")
    assert str(result.dtypes.iloc[0]) == str(future.dtypes.iloc[0])
    pd.testing.assert_frame_equal(local(result).iloc[:, :3], local(future))
    expected = cf.SplitConformal().calibrate_frame(CV, "m").conformalize(FUTURE)
    assert_array_equal(bounds_of(local(result)), bounds_of(expected))


def test_a_result_keeps_its_raw_columns_and_its_bounds(engine):
    method, cv = cf.ConformalizedQuantileRegression(), engine.send(CV)
    result = distributed.conformalize(method, cv, engine.send(FUTURE), "m")
    again = distributed.conformalize(method, cv, result, "m")
    pd.testing.assert_frame_equal(engine.fetch(again), engine.fetch(result))


def test_spark_keeps_id_and_time_types(spark):
    cv, future = (
        spark.send(frame).selectExpr(
            "int(substr(unique_id, 2)) unique_id", "date(ds) ds", "date(cutoff) cutoff", "y", "m"
        )
        for frame in (CV, FUTURE)
    )
    result = distributed.conformalize(cf.SplitConformal(), cv, future, "m")
    assert result.dtypes == [*future.dtypes, ("m-lo-90", "double"), ("m-hi-90", "double")]
    assert result.count() == len(FUTURE)


def test_from_statsforecasts_own_distributed_backtest(dask):
    sf, df = StatsForecast([Naive()], freq="D"), dask.send(DF)
    cv, future = (
        sf.cross_validation(df=df, h=3, n_windows=12).persist(),
        sf.forecast(df=df, h=3).persist(),
    )
    result = dask.fetch(distributed.conformalize(cf.SplitConformal(), cv, future, "Naive"))
    local = cf.SplitConformal().calibrate_frame(dask.fetch(cv)).conformalize(dask.fetch(future))
    assert_array_equal(bounds_of(result, model="Naive"), bounds_of(local, model="Naive"))


def test_local_frames_are_refused():
    with pytest.raises(cf.InvalidInput, match="calibrate_frame"):
        distributed.conformalize(cf.SplitConformal(), CV, FUTURE)


@pytest.mark.parametrize("method", [cf.SplitConformal(pooling="global"), cf.AutoConformal()])
def test_series_that_end_early_borrow_nothing_later(dask, monkeypatch, method):
    monkeypatch.setattr(distributed, "BUCKET_ROWS", 2000)
    end, is_early = DF["ds"].iloc[40], CV["unique_id"] < "s05"
    cv = CV[~is_early | (CV["ds"] <= end)]
    future = CV[is_early & (CV["cutoff"] == end)].drop(columns="y")
    results = [
        dask.fetch(distributed.conformalize(method, dask.send(frame), dask.send(future), "m"))
        for frame in (cv, cv.assign(y=cv["y"].where(cv["ds"] <= end, 2 * cv["y"])))
    ]
    assert_array_equal(*map(bounds_of, results))


@pytest.mark.parametrize("model", [None, ["other", "m"]])
def test_several_models(engine, model):
    method = cf.SplitConformal(pooling="series")
    cv, future = (frame.assign(other=1.1 * frame["m"]) for frame in (CV, FUTURE))
    result = distributed.conformalize(method, engine.send(cv), engine.send(future), model)
    expected = method.calibrate_frame(cv, model).conformalize(future)
    result = engine.fetch(result)
    assert list(result.columns) == list(expected.columns)
    for name in ("m", "other"):
        assert_array_equal(bounds_of(result, 90, name), bounds_of(expected, 90, name))


def test_actuals_from_the_history(engine):
    method, history = (
        cf.SplitConformal(pooling="series"),
        CV[["unique_id", "ds", "y"]].drop_duplicates(),
    )
    frames = map(engine.send, (CV.drop(columns="y"), FUTURE))
    result = engine.fetch(distributed.conformalize(method, *frames, history=engine.send(history)))
    assert_array_equal(
        bounds_of(result), bounds_of(method.calibrate_frame(CV).conformalize(FUTURE))
    )


@pytest.mark.parametrize("names", [("low", "high"), ("0.05", "0.95")])
def test_other_libraries_quantile_columns(engine, names):
    method = cf.ConformalizedQuantileRegression(pooling="series")
    expected = method.calibrate_frame(CV).conformalize(FUTURE)
    renamed = dict(zip(["m-lo-90", "m-hi-90"], names, strict=True))
    kept = ["unique_id", "ds", "cutoff", "y", "m", *renamed]
    cv, future = (engine.send(frame[kept].rename(columns=renamed)) for frame in (CV, FUTURE))
    given = dict(zip((0.05, 0.95), names, strict=True)) if "low" in names else None
    result = engine.fetch(distributed.conformalize(method, cv, future, "m", quantile_cols=given))
    assert list(result.columns[5:7]) == list(names)
    assert_array_equal(bounds_of(result), bounds_of(expected))
