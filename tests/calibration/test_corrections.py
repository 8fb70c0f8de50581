"""A corrected actual leaves the calibrator as if the right value had come first."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from panels import METHODS, ONLINE, bounds_of, flat, noisy_panel, split_backtest

import conformalforecast as cf

DF = noisy_panel(series=6, length=90)
CV, HOLDOUT = split_backtest(DF, 45)
DAYS = list(HOLDOUT["cutoff"].unique())
SHAPES = [
    {},
    {"pooling": "global"},
    {"cumulative": True},
    {"joint": True, "level": 80},
    {"by": "size", "symmetric": False},
]


def on(day):
    return DF[DF["ds"] == day]


def forecast(day):
    frame = HOLDOUT[HOLDOUT["cutoff"] == day].drop(columns="y")
    return frame.assign(size=frame["unique_id"] < "s03")


def calibrated(method, **options):
    cv = CV.assign(size=CV["unique_id"] < "s03")
    return method(**options).calibrate_frame(cv, "m", history=DF[DF["ds"] <= DAYS[0]])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("options", SHAPES, ids=str)
def test_provisional_actuals_leave_no_trace(method, options, tmp_path):
    clean, corrected = calibrated(method, **options), calibrated(method, **options)
    for number, day in enumerate(DAYS[:8]):
        clean.observe(on(day))
        corrected.observe(on(day).assign(y=on(day)["y"] * (0.9 if number % 2 else 0)))
        if number == 5:
            corrected.save(tmp_path / "state")
            corrected = cf.load(tmp_path / "state")
        corrected.observe(on(day))
        expected = clean.conformalize(forecast(day))
        assert_frame_equal(corrected.conformalize(forecast(day)), expected, check_exact=True)
    assert_frame_equal(corrected.coverage("series"), clean.coverage("series"))


@pytest.mark.parametrize("method", ONLINE)
@pytest.mark.parametrize("options", SHAPES[:3], ids=str)
def test_a_correction_weeks_later_with_late_actuals_between(method, options, tmp_path):
    """The forecasts are issued ahead, so that both runs are judged against the same intervals."""
    runs = [calibrated(method, expiry=20, **options) for _ in range(2)]
    is_slow = DF["unique_id"] == "s04"
    for fitted, factor in zip(runs, (1, 30), strict=True):
        for day in DAYS[:20]:
            fitted.conformalize(forecast(day))
        for number, day in enumerate(DAYS[1:35], start=1):
            prompt = on(day).drop(index=DF.index[is_slow], errors="ignore")
            fitted.observe(prompt.assign(y=prompt["y"] * (factor if number in (16, 19) else 1)))
            fitted.observe(DF[is_slow & (DF["ds"] == day - pd.Timedelta(days=9))])
    runs[1].save(tmp_path / "state")
    clean, corrected = runs[0], cf.load(tmp_path / "state")
    for day in (DAYS[19], DAYS[16]):
        corrected.observe(on(day))
    assert_array_equal(*(bounds_of(f.conformalize(forecast(DAYS[34]))) for f in (corrected, clean)))


def test_aci_is_judged_against_what_it_really_issued():
    fitted = cf.AdaptiveConformalInference(gamma=0.01).calibrate_frame(flat(np.arange(1.0, 10)))
    for date, y in enumerate([50.0, 20.0, 1.0], start=10):
        issued = fitted.conformalize(pd.DataFrame({"unique_id": ["a"], "ds": date, "m": 0.0}))
        fitted.observe(issued.assign(y=y))
    fitted.observe(pd.DataFrame({"unique_id": ["a"], "ds": 10, "y": 5.0}))
    # The 20 was inside the band that the wrong 50 had widened, so all three are hits.
    assert_allclose(fitted.details["alpha"], 0.1 + 3 * 0.01 * 0.1)


@dataclass
class Summing(cf.Engine):
    ADAPTS = True
    total: float = 1.0

    def thresholds(self, forecasts):
        return {"threshold": np.full((*forecasts.point.shape, 1, 1), self.total)}

    def learn(self, outcomes):
        if outcomes.score.max() > 1000:
            raise ArithmeticError
        self.total = self.total / 2 + float(outcomes.score.sum())


class Accumulating(cf.Method):
    IS_ONLINE = True

    def fit_engine(self, job):
        return Summing(job.scorer)


def test_an_engine_of_your_own_is_corrected_too_unless_it_raises(tmp_path):
    def step(fitted, date):
        return fitted.conformalize(pd.DataFrame({"unique_id": ["a"], "ds": date, "m": 0.0}))

    fitted = Accumulating().calibrate_frame(flat(np.ones(9)))
    for date, y in ((10, 100.0), (11, 4.0)):
        fitted.observe(step(fitted, date).assign(y=y))
    fitted.save(tmp_path / "before")
    with pytest.raises(ArithmeticError):
        fitted.observe(pd.DataFrame({"unique_id": "a", "ds": [10, 11], "y": [8.0, 5000.0]}))
    fitted.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()

    fitted = cf.load(tmp_path / "after")
    fitted.observe(pd.DataFrame({"unique_id": ["a"], "ds": 10, "y": 8.0}))
    assert step(fitted, 12)["m-hi-90"].item() == (1 / 2 + 8) / 2 + 4


@pytest.mark.parametrize(
    ("freq", "days_late", "judged"),
    [("15min", 2, 1), ("h", 3, 1), ("h", 13, 1), ("h", 15, 0), ("D", 30, 1), ("D", 31, 0)],
)
def test_actuals_are_judged_up_to_30_dates_or_14_days_late(freq, days_late, judged, tmp_path):
    times = pd.date_range("2024-01-01", periods=12, freq=freq)
    cv = pd.DataFrame({"unique_id": "a", "cutoff": times[:10], "ds": times[1:11], "y": 1.0})
    cf.SplitConformal().calibrate_frame(cv.assign(m=0.0)).save(tmp_path / "state")
    fitted = cf.load(tmp_path / "state")
    issued = fitted.conformalize(pd.DataFrame({"unique_id": ["a"], "ds": times[11], "m": 0.0}))
    fitted.observe(issued.assign(ds=times[11] + pd.Timedelta(days=days_late), y=1.0))
    fitted.observe(issued.assign(y=1.0))
    assert fitted.coverage()["n"].item() == judged
