"""Our speed beside the peers'. The `time_` functions that take a class name run on both packages."""

import itertools
import os
import subprocess
import sys

import numpy as np

from benchmarks import data
from benchmarks.tools import peak_bytes, print_table, run_apart, seconds

SPLIT, CQR = "SplitConformal", "ConformalizedQuantileRegression"
ACI, AGACI = "AdaptiveConformalInference", "AggregatedAdaptiveConformalInference"
NEXCP, SPCI = "NonexchangeableConformalPrediction", "SequentialPredictiveConformalInference"
SHORT = {
    SPLIT: "Split",
    CQR: "CQR",
    ACI: "ACI",
    AGACI: "AgACI",
    NEXCP: "NexCP",
    SPCI: "SPCI",
    "ConformalPID": "PID",
}
OPTIONS = {
    ACI: {"gamma": 0.005},
    AGACI: {"gammas": (0.001, 0.005, 0.01, 0.05, 0.1, 0.2)},
    NEXCP: {"rho": 0.99},
}
TINY, STREAM = (1, 24, 12), (1000, 200, 12)


def time_arrays(name, call, shape):
    import conformalforecast

    point, truths = np.random.default_rng(0).normal(size=(2, *shape))
    point = point[..., None] + np.array([-1.0, 1.0]) if name == CQR else point
    method = getattr(conformalforecast, name)(alpha=0.1, **OPTIONS.get(name, {}))
    fitted = method.fit(point, truths)
    if call == "fit":
        return seconds(lambda: method.fit(point, truths), repeats=15)
    windows = itertools.cycle(np.random.default_rng(1).normal(size=(15, shape[0], 1, shape[2])))

    def update():
        fitted.update(point[:, :1], next(windows))
        if call != "update":
            fitted.interval(point[:, :1])

    return seconds(update, repeats=15)


def time_import():
    script = "import time; t = time.perf_counter(); import conformalforecast; print(time.perf_counter() - t)"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    return min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(7))


def time_backtest(model, count, bare=False):
    """`calibrate_cv` with a new adapter each time, or with `bare` the library's own backtest."""
    from conformalforecast import SplitConformal, adapters

    df = data.actuals_frame(data.walks(count, 201), range(1, 201))
    shared = {"train_df": df, "freq": "D", "model_name": model}
    if model in ("SeasonalNaive", "AutoETS"):
        from statsforecast import StatsForecast, models

        sf = StatsForecast([getattr(models, model)(season_length=7)], freq="D").fit(df)
        own = lambda: sf.cross_validation(df=df, h=12, n_windows=30, refit=False)  # noqa: E731
        adapter, shared = adapters.StatsForecastAdapter, shared | {"sf": sf, "horizon": 12}
    elif model == "LGBMRegressor":
        from lightgbm import LGBMRegressor
        from mlforecast import MLForecast

        mlf = MLForecast(
            LGBMRegressor(n_estimators=50, verbosity=-1, n_jobs=1), freq="D", lags=[1, 2, 7]
        ).fit(df)
        own = lambda: mlf.cross_validation(df, 30, 12, step_size=1, refit=False)  # noqa: E731
        adapter, shared = adapters.MLForecastAdapter, shared | {"mlf": mlf, "horizon": 12}
    else:
        import logging

        from neuralforecast import NeuralForecast
        from neuralforecast.models import NHITS

        for logger in ("pytorch_lightning", "lightning_fabric"):
            logging.getLogger(logger).setLevel(logging.ERROR)
        quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
        nf = NeuralForecast([NHITS(h=12, input_size=24, max_steps=40, **quiet)], freq="D")
        own = lambda: nf.cross_validation(df, n_windows=30, use_init_models=True)  # noqa: E731
        adapter, shared = adapters.NeuralForecastAdapter, shared | {"nf": nf}
    ours = lambda: SplitConformal(alpha=0.1).calibrate_cv(adapter(**shared), n_windows=30)  # noqa: E731
    return seconds(own if bare else ours, budget=12)


def large_frames():
    values = data.walks(100_000, 80)
    future = data.naive_frame(values, [67], 12).drop(columns=["y", "cutoff"])
    return (
        data.naive_frame(values, range(46, 56), 12),
        future,
        data.actuals_frame(values, range(1, 68)),
    )


def time_frames(library):
    """Seconds, and for pandas the peak memory over the size of the backtest frame."""
    import polars as pl

    from conformalforecast import SplitConformal

    cv, future, _ = large_frames()
    size = cv.memory_usage().sum()
    if library == "polars":
        cv, future = pl.from_pandas(cv), pl.from_pandas(future)

    def ours():
        return SplitConformal().calibrate_frame(cv, "m").conformalize(future)

    def by_hand():
        errors = cv.assign(step=(cv["ds"] - cv["cutoff"]).dt.days, error=(cv["y"] - cv["m"]).abs())
        radius = errors.groupby(["unique_id", "step"])["error"].quantile(0.9).reset_index()
        joined = future.assign(step=future.groupby("unique_id").cumcount() + 1).merge(radius)
        return joined.assign(lo=joined["m"] - joined["error"], hi=joined["m"] + joined["error"])

    work = by_hand if library == "groupby" else ours
    return seconds(work, budget=8), peak_bytes(work) / size


def time_auto():
    from conformalforecast import AutoConformal

    cv, future, history = large_frames()
    return seconds(
        lambda: AutoConformal().calibrate_frame(cv, "m", history=history).conformalize(future), 1
    )


def time_auto_calibration(series):
    from conformalforecast import AutoConformal

    values = data.walks(series, 200)
    cv, history = (
        data.naive_frame(values, range(164, 188), 12),
        data.actuals_frame(values, range(200)),
    )
    return seconds(lambda: AutoConformal().calibrate_frame(cv, "m", history=history), 3)


def time_day(name, days=49):
    """The median `observe` + `conformalize` over the last days, when the ledger is full."""
    import conformalforecast

    values = data.walks(100_000, 80 + days)
    fitted = getattr(conformalforecast, name)().calibrate_frame(
        data.naive_frame(values, range(40, 50), 14),
        "m",
        history=data.actuals_frame(values, range(1, 64)),
    )
    times = []
    for day in range(63, 63 + days):
        frames = (
            data.actuals_frame(values, [day]),
            data.naive_frame(values, [day], 14).drop(columns="y"),
        )
        times.append(
            seconds(
                lambda frames=frames: (fitted.observe(frames[0]), fitted.conformalize(frames[1])), 1
            )
        )
    return float(np.median(times[-5:]))


def time_report():
    from conformalforecast.diagnostics import evaluate_frame

    cv, _, _ = large_frames()
    cv = cv.assign(**{"m-lo-90": cv["m"] * 0.95, "m-hi-90": cv["m"] * 1.05})
    return seconds(lambda: evaluate_frame(cv, "m"), budget=6)


def beside_peer(label, function, *arguments):
    ours, theirs = (run_apart(function, *arguments, peer=peer) for peer in (False, True))
    return label, ours, theirs, "Nixtla", theirs / ours


def alone(label, figure):
    return label, figure, "", "", ""


def array_rows():
    cases = [
        (SPLIT, "fit", (10000, 50, 24)), (CQR, "fit", (10000, 50, 24)),
        (ACI, "fit", STREAM), (ACI, "update", STREAM),
        (NEXCP, "fit", STREAM), (NEXCP, "update + interval", STREAM),
        (AGACI, "fit", (100, 200, 12)),
        (SPCI, "fit", (3, 200, 4)), (SPCI, "update", (3, 200, 4)),
        *[(name, "fit", TINY) for name in (SPLIT, CQR, ACI, AGACI, NEXCP)],
    ]  # fmt: skip
    for name, call, shape in cases:
        yield beside_peer(f"{SHORT[name]} `{call}`, {shape}", time_arrays, name, call, shape)
    yield alone(f"PID `fit`, {TINY}", run_apart(time_arrays, "ConformalPID", "fit", TINY))
    yield beside_peer("`import conformalforecast`", time_import)


def adapter_rows():
    for model, count in (("SeasonalNaive", 3000), ("LGBMRegressor", 500)):
        yield beside_peer(f"`calibrate_cv`, {model}, {count} series", time_backtest, model, count)
    for model, count in (("AutoETS", 30), ("NHITS", 100)):
        ours, bare = (run_apart(time_backtest, model, count, bare) for bare in (False, True))
        yield f"`calibrate_cv`, {model}, {count} series", ours, bare, "the library", bare / ours


def frame_rows():
    by_hand, _ = run_apart(time_frames, "groupby")
    for library in ("pandas", "polars"):
        ours, memory = run_apart(time_frames, library)
        label = f"`calibrate_frame` + `conformalize`, {library}, (100000, 10, 12)"
        yield label, ours, by_hand, "pandas groupby", by_hand / ours
        if library == "pandas":
            yield alone("Its peak memory", f"{memory:.1f} x input")
    yield alone("AutoConformal on that panel", run_apart(time_auto))
    for series in (1, 1000):
        label = f"AutoConformal `calibrate_frame`, ({series}, 24, 12), 200 dates of history"
        yield alone(label, run_apart(time_auto_calibration, series))
    yield alone("`evaluate_frame`, 12 million rows", run_apart(time_report))
    for name in (SPLIT, ACI, "AutoConformal"):
        label = f"`observe` + `conformalize`, {SHORT.get(name, name)}, 100,000 series, 14 steps"
        yield alone(label, run_apart(time_day, name))


def main():
    header = ["Work", "Ours (s)", "Peer (s)", "Peer", "Times faster"]
    print_table(header, itertools.chain(array_rows(), adapter_rows(), frame_rows()))
