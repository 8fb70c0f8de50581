"""Properties of every exported method, on seeded random calls and frames."""

import copy
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from numpy.testing import assert_array_equal
from panels import METHODS, bounds_of, noisy_panel, split_backtest

import conformalforecast as cf

IDS, HORIZON, EXPIRY, START = ["a", "b", "c"], 2, 4, 100
some_ids = st.lists(st.sampled_from(IDS), min_size=1, unique=True)
values = st.integers(-40, 40).map(lambda number: number / 7)


def forecast_frame(ids, origin, point):
    index = pd.MultiIndex.from_product(
        [ids, origin + 1 + np.arange(HORIZON)], names=["unique_id", "ds"]
    )
    band = {"m": point, "m-lo-90": point - 1, "m-hi-90": point + 1}
    return index.to_frame(index=False).assign(cutoff=origin, **band)


@cache
def calibrated(method):
    """The series c is new."""
    cv = pd.concat(
        [forecast_frame(IDS[:2], origin, 0.0) for origin in range(START - 30, START - 1)]
    )
    noise = np.random.default_rng(0).normal(size=(START + 1, 2))
    return method(expiry=EXPIRY).calibrate_frame(
        cv.assign(y=noise[cv["ds"], (cv["unique_id"] == "b") * 1])
    )


class PlainLedger:
    """What was issued for each series, origin and date, and the actual that it was judged by."""

    def __init__(self):
        self.open, self.issued_on, self.verdicts, self.now, self.expired = {}, {}, {}, START, 0

    def issue(self, result):
        self.expire(result["cutoff"].groupby(result["unique_id"]).first())
        for row, bounds in zip(result.itertuples(), bounds_of(result), strict=True):
            cell = row.unique_id, row.cutoff, row.ds
            self.issued_on[cell[:2]] = self.now
            if cell not in self.verdicts:
                self.open[cell] = bounds

    def observe(self, actuals):
        for name, date, y in actuals.itertuples(index=False):
            for cell, (low, high) in self.open.items():
                if (cell[0], cell[2]) == (name, date):
                    self.verdicts[cell] = not low <= y <= high
        self.expire(actuals.groupby("unique_id")["ds"].max())

    def expire(self, own_dates):
        self.now = max(self.now, own_dates.max())
        for name, origin, date in list(self.open):
            age = max(own_dates.get(name, origin) - origin, self.now - self.issued_on[name, origin])
            if age > HORIZON + EXPIRY:
                del self.open[name, origin, date]
                self.expired += (name, origin, date) not in self.verdicts

    def tally(self, name, step):
        missed = [
            miss
            for (series, origin, date), miss in self.verdicts.items()
            if (series, date - origin) == (name, step)
        ]
        return len(missed), sum(missed)


class DailyLoop(RuleBasedStateMachine):
    """A twin gets only right values, and is never saved. Both must issue the same intervals."""

    def __init__(self, method, path):
        super().__init__()
        self.fitted, self.twin = (
            copy.deepcopy(calibrated(method)),
            copy.deepcopy(calibrated(method)),
        )
        self.model, self.path, self.today, self.sent = PlainLedger(), path, START, []

    @rule(days=st.integers(1, 2), ids=some_ids, point=values, y=values)
    def run_a_day(self, days, ids, point, y):
        self.today += days
        self.observe(ids, 0, y, None)
        self.issue(IDS, point)

    @rule(ids=some_ids, point=values)
    def issue(self, ids, point):
        frame = forecast_frame(ids, self.today, point)
        result = self.fitted.conformalize(frame)
        assert_array_equal(bounds_of(result), bounds_of(self.twin.conformalize(frame)))
        self.model.issue(result)

    @rule(ids=some_ids, late=st.integers(0, 7), y=values, provisional=st.none() | values)
    def observe(self, ids, late, y, provisional):
        """An actual for a date that had one corrects it."""
        actuals = pd.DataFrame({"unique_id": ids, "ds": self.today - late, "y": y})
        if provisional is not None:
            self.fitted.observe(actuals.assign(y=provisional))
            self.save_and_load()
        self.send(actuals)
        self.sent.append(actuals)

    @rule(back=st.integers(1, 3))
    def repeat(self, back):
        for actuals in self.sent[-back:]:
            self.send(actuals)

    @rule()
    def save_and_load(self):
        self.fitted.save(self.path, overwrite=True)
        self.fitted = cf.load(self.path)

    def send(self, actuals):
        for ledger in (self.fitted, self.twin, self.model):
            ledger.observe(actuals)

    @invariant()
    def matches_the_plain_ledger(self):
        model, fitted = self.model, self.fitted
        assert (fitted.pending, fitted.expired) == (
            len(model.open.keys() - model.verdicts),
            model.expired,
        )
        tallies = np.array(
            [[model.tally(name, step + 1) for step in range(HORIZON)] for name in fitted.ids]
        )
        assert_array_equal(fitted.coverage("series")[["n", "misses"]], tallies.sum(axis=1))
        assert_array_equal(fitted.coverage("step")[["n", "misses"]], tallies.sum(axis=0))


@pytest.mark.filterwarnings("ignore::conformalforecast.OverlapWarning")
@pytest.mark.parametrize("method", METHODS)
def test_any_order_of_calls_matches_a_plain_ledger(method, tmp_path):
    quick = settings(
        max_examples=12, stateful_step_count=30, suppress_health_check=list(HealthCheck)
    )
    run_state_machine_as_test(lambda: DailyLoop(method, tmp_path / "state"), settings=quick)


def described(frame):
    """Whole numbers and halves, which every numeric type holds exactly."""
    day = frame["ds"].dt.day
    frame = frame.assign(
        price=day % 4 / 2, sale=day % 3 == 0, kind=np.where(day % 2, "odd", "even")
    )
    return frame.round().assign(price=frame["price"]).astype({"unique_id": object})


DF = described(noisy_panel(series=3, length=50))
CV, FUTURE = map(described, split_backtest(DF, 3))
FRAMES = [CV, DF.groupby("unique_id").head(47), FUTURE.drop(columns="y"), DF]
TEXT = ["category", "string", "string[pyarrow]"]
NUMBERS = ["float32", "Float64", "double[pyarrow]", "category", object]
TIMES = ["datetime64[s]", "timestamp[us][pyarrow]", "category", str, object]
DTYPES = {
    "unique_id": TEXT,
    "kind": TEXT,
    "ds": TIMES,
    "cutoff": TIMES,
    "price": NUMBERS,
    "sale": ["boolean", "int8", float, "category", object],
    **{name: [*NUMBERS, "int32", "Int64"] for name in ("y", "m", "m-lo-90")},
}
UNRELATED = {
    "error": lambda f: f.get("y", 0) - f.get("m", 0),
    "revenue": lambda f: 3 * f.get("y", np.nan),
    "note": lambda f: [f"row {number}" for number in range(len(f))],
    "tags": lambda f: [[number] for number in range(len(f))],
    "loaded_at": pd.Timestamp("2099-01-01"),
    "overflow": np.inf,
    "empty": None,
    "other-lo-90": -1.0,
}


def whole_run(method, frames):
    """The bounds before and after the actuals come."""
    options = {"covariates": ["price", "kind"]} if method is cf.AutoConformal else {}
    cv, history, future, actuals = frames
    fitted = method(by="sale", **options).calibrate_frame(cv, "m", history=history)
    before = bounds_of(fitted.conformalize(future))
    fitted.observe(actuals)
    return before, bounds_of(fitted.conformalize(future)), fitted.coverage().to_numpy()


expected_run = cache(lambda method: whole_run(method, FRAMES))
retypings = st.sampled_from([(name, dtype) for name, dtypes in DTYPES.items() for dtype in dtypes])
changes = st.tuples(
    st.lists(retypings, max_size=4).map(dict), st.sets(st.sampled_from(list(UNRELATED)))
)


@pytest.mark.filterwarnings("ignore::conformalforecast.OverlapWarning")
@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=20)
@given(changes=st.lists(changes, min_size=4, max_size=4), in_polars=st.booleans())
def test_unrelated_columns_and_dtypes_change_nothing(method, changes, in_polars):
    frames = []
    for frame, (dtypes, unrelated) in zip(FRAMES, changes, strict=True):
        frame = frame.assign(**{name: UNRELATED[name] for name in sorted(unrelated)})
        frame = frame.astype({name: dtype for name, dtype in dtypes.items() if name in frame})
        # The categories of polars are always text.
        frames.append(
            pl.from_pandas(frame) if in_polars and "category" not in dtypes.values() else frame
        )
    for found, expected in zip(whole_run(method, frames), expected_run(method), strict=True):
        assert_array_equal(found, expected)
