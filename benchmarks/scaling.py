"""Time and memory of each feature as the panel grows, on ragged, gappy and shuffled data."""

import warnings

import numpy as np
import polars as pl

import conformalforecast as cf
from benchmarks import data
from benchmarks.tools import ROOT, peak_bytes, print_table, seconds
from conformalforecast.adapters import CallableAdapter
from conformalforecast.diagnostics import compare, evaluate_frame

SIZES, STEPS = (1, 1_000, 10_000, 100_000), 5


def inputs(series, windows=20, steps=STEPS):
    """Text ids, shuffled rows, a fifth of the actuals missing, and up to half of the windows."""
    rng = np.random.default_rng(0)
    values = data.walks(series, 30 + windows + 2 * steps)
    end = 29 + windows + steps - 1
    cv, future = (
        data.naive_frame(values, range(29, 29 + windows), steps),
        data.naive_frame(values, [end], steps),
    )
    first = rng.integers(0, windows // 2, series) * (np.arange(series) > 0)
    cv["y"] = cv["y"].mask(rng.random(len(cv)) < 0.2)
    cv = cv[(np.arange(windows) >= first[:, None]).repeat(steps)].sample(frac=1, random_state=0)
    for frame in (cv, future):
        frame["m-lo-90"], frame["m-hi-90"] = frame["m"] * 0.98, frame["m"] * 1.02
        frame["group"], frame["weights"] = (
            rng.integers(0, 1 + series // 100, len(frame)),
            rng.uniform(1, 2, len(frame)),
        )
    return values[:, : end + 1], cv, future


def cases(series, **shape):
    values, cv, future = inputs(series, **shape)
    steps, actuals = len(future) // series, future[["unique_id", "ds", "y"]]
    df = data.actuals_frame(values, range(1, values.shape[1]))
    point, truths = np.random.default_rng(0).normal(
        size=(2, series, shape.get("windows", 20), steps)
    )
    truths[truths > 1] = np.nan
    cv_polars, future_polars = pl.from_pandas(cv), pl.from_pandas(future)

    def frames(method, **options):
        return lambda: method.calibrate_frame(cv, "m").conformalize(future, **options)

    def arrays(method):
        return lambda: method.fit(point, truths).interval(point[:, :1])

    def adapter():
        forecaster = CallableAdapter(
            lambda h: np.repeat(h[:, -1:], steps, axis=1), horizon=steps, train_df=df
        )
        cf.SplitConformal().calibrate_cv(forecaster, point.shape[1]).forecast()

    def loop():
        fitted = cf.AdaptiveConformalInference().calibrate_frame(cv, "m")
        fitted.conformalize(future)
        fitted.observe(actuals)
        fitted.save(ROOT / "out" / "scaling.cf")
        cf.load(ROOT / "out" / "scaling.cf").drifted()

    return {
        "Split, arrays": arrays(cf.SplitConformal()),
        "Split, adapter": adapter,
        "Split, pandas": frames(cf.SplitConformal()),
        "Split, polars": lambda: (
            cf.SplitConformal().calibrate_frame(cv_polars, "m").conformalize(future_polars)
        ),
        "CQR, pandas": frames(cf.ConformalizedQuantileRegression()),
        "Nine levels and three quantiles": frames(
            cf.SplitConformal(level=range(10, 91, 10)), quantiles=[0.1, 0.5, 0.9]
        ),
        "Two other levels, Split": frames(cf.SplitConformal(), level=[50, 80]),
        "Two other levels, ACI": frames(cf.AdaptiveConformalInference(), level=[50, 80]),
        "`by`, a group for every 100 series": frames(cf.SplitConformal(by="group")),
        "`joint` and `cumulative`": frames(
            cf.SplitConformal(level=50, joint=True, cumulative=True)
        ),
        "WeightedSplit": frames(cf.WeightedSplit()),
        "ACI, arrays": arrays(cf.AdaptiveConformalInference()),
        "ACI, pandas, with observe, save and load": loop,
        "AgACI": frames(cf.AggregatedAdaptiveConformalInference()),
        "PID": frames(cf.ConformalPID()),
        "NexCP": frames(cf.NonexchangeableConformalPrediction()),
        "SPCI": frames(cf.SequentialPredictiveConformalInference()),
        "AutoConformal": frames(cf.AutoConformal(covariates=[])),
        "`evaluate_frame` by series": lambda: evaluate_frame(cv, "m", history=df).to_frame(
            "series"
        ),
        "`compare`, two methods": lambda: compare(
            [cf.SplitConformal(level=80), cf.ConformalPID(level=80)], cv, "m"
        ),
    }


def rows(columns, names=None):
    """Seconds for each column of cases, and how time and memory grow from the last but one to the last."""
    for name in names or columns[0]:
        times = [seconds(column[name], repeats=3, budget=3) for column in columns]
        small, large = (peak_bytes(column[name]) for column in columns[-2:])
        yield name, *times, f"{times[-1] / times[-2]:.1f}", f"{large / small:.1f}"


def main():
    warnings.simplefilter("ignore")
    (ROOT / "out").mkdir(exist_ok=True)
    growth = ["Time, last step", "Memory, last step"]
    print_table(
        ["Seconds, by series", *(f"{n:,}" for n in SIZES), *growth], rows([cases(n) for n in SIZES])
    )
    some = ["Split, pandas", "ACI, arrays", "AutoConformal", "`evaluate_frame` by series"]
    print_table(
        ["One series, by windows", "2,000", "20,000", *growth],
        rows([cases(1, windows=n) for n in (2_000, 20_000)], some),
    )
    print_table(
        ["200 series, by steps", "50", "500", *growth],
        rows([cases(200, steps=n) for n in (50, 500)], some),
    )
