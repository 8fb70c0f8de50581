"""The tourism hierarchy beside hierarchicalforecast, and the time that large hierarchies and paths take."""

import resource
import time
from functools import partial

import numpy as np
import pandas as pd
from hierarchicalforecast.core import HierarchicalReconciliation
from hierarchicalforecast.methods import MinTrace
from hierarchicalforecast.utils import aggregate
from statsforecast import StatsForecast
from statsforecast.models import AutoETS

from benchmarks.arena import LEVELS, read_panels
from benchmarks.tools import print_table, run_apart, seconds
from conformalforecast import AutoConformal, SplitConformal
from conformalforecast.diagnostics import evaluate_frame

TOURISM = {
    "Total": ["total"],
    "State": ["total", "state"],
    "Purpose": ["total", "purpose"],
    "Region": ["total", "state", "region"],
    "State by purpose": ["total", "state", "purpose"],
    "Bottom": ["total", "state", "region", "purpose"],
}
# Ten stores, each with 3,049 items in 7 departments, as in the M5 competition.
RETAIL = [
    ["state"],
    ["state", "store"],
    ["department"],
    ["store", "department"],
    ["item"],
    ["state", "item"],
]
HORIZON, WINDOWS, DAYS = 14, 10, 200


def ours(panel, S_df, method_class=AutoConformal, **options):
    def renamed(frame):
        return frame.assign(unique_id="total/" + frame["unique_id"])

    frame, actuals = renamed(panel.forecasts("ets")), renamed(panel.actuals)
    fitted = method_class(level=LEVELS, bounds=(0, None), **options).calibrate_frame(
        frame[frame["ds"] <= panel.now],
        "m",
        history=actuals[actuals["ds"] <= panel.now],
        hierarchy=S_df,
    )
    for _, window in frame[frame["cutoff"] >= panel.now].groupby("cutoff"):
        yield fitted.conformalize(window.drop(columns="y"))
        fitted.observe(window)


def peers(panel, df, S_df, tags):
    """AutoETS, fitted at every level and origin: its own bands, and reconciled ones."""
    own, reconciled = [], []
    for cutoff in panel.dates[-1 - panel.tests * panel.horizon : -1 : panel.horizon]:
        sf = StatsForecast([AutoETS(panel.season, alias="m")], panel.freq, n_jobs=2)
        base = sf.forecast(panel.horizon, df[df["ds"] <= cutoff], level=LEVELS, fitted=True)
        reconciler = HierarchicalReconciliation([MinTrace("mint_shrink")])
        options = {"S_df": S_df, "level": LEVELS, "intervals_method": "bootstrap"}
        found = reconciler.reconcile(base, tags, Y_df=sf.forecast_fitted_values(), **options)
        found = found.filter(regex="^(unique_id|ds|m/.*)$")
        own.append(base.assign(cutoff=cutoff))
        reconciled.append(
            found.rename(columns=lambda c: c.replace("/MinTrace_method-mint_shrink", "")).assign(
                cutoff=cutoff
            )
        )
    return own, reconciled


def tourism(panel):
    parts = panel.actuals["unique_id"].str.split("/", expand=True)
    keys = parts.set_axis(["state", "region", "purpose"], axis=1).assign(total="total")
    df, S_df, tags = aggregate(keys.join(panel.actuals[["ds", "y"]]), list(TOURISM.values()))
    level_of = {
        name: level for level, names in zip(TOURISM, tags.values(), strict=True) for name in names
    }
    own, reconciled = peers(panel, df, S_df, tags)
    results = {
        "`AutoConformal`, from the bottom forecasts": ours(panel, S_df),
        "The same, `symmetric=False`": ours(panel, S_df, symmetric=False),
        "`SplitConformal`, from the same": ours(panel, S_df, SplitConformal),
        "AutoETS's own bands at every level": own,
        "Those reconciled by `MinTrace`, with bootstrap": reconciled,
    }
    for name, frames in results.items():
        frame = pd.concat(frames).assign(tier=lambda f: f["unique_id"].map(level_of))
        report = evaluate_frame(frame, "m", history=df, season_length=panel.season)
        table = report.to_frame(by="tier").groupby("tier").agg({"msis": "mean", "coverage": "last"})
        cells = [*table.loc[list(TOURISM)].to_numpy(), table.mean()]
        yield name, *(f"{msis:.2f}, {coverage:.0%}" for msis, coverage in cells)


def noisy_frames(ids):
    """A history, a backtest and the next forecast."""
    rng, start = np.random.default_rng(0), pd.Timestamp("2024-01-01")
    rates = rng.lognormal(1, 1, len(ids))
    y = rng.poisson(rates[:, None], (len(ids), DAYS + HORIZON)).astype(float)
    dates = pd.date_range(start, periods=DAYS + HORIZON).to_numpy()
    series, day = np.indices((len(ids), DAYS)).reshape(2, -1)
    history = pd.DataFrame({"unique_id": ids[series], "ds": dates[day], "y": y[series, day]})
    series, window, step = np.indices((len(ids), WINDOWS + 1, HORIZON)).reshape(3, -1)
    origin = DAYS - 1 - HORIZON * (WINDOWS - window)
    day = origin + step + 1
    keys = {"unique_id": ids[series], "cutoff": dates[origin], "ds": dates[day]}
    frame = pd.DataFrame(keys | {"y": y[series, day], "m": rates[series]})
    return history, frame[window < WINDOWS], frame[window == WINDOWS]


def time_paths(method_class):
    history, cv_df, future = noisy_frames(np.array([f"s{i}" for i in range(10_000)], dtype=object))
    fitted = method_class().calibrate_frame(cv_df, history=history)
    return seconds(partial(fitted.simulate, future.drop(columns="y"), 100))


def time_hierarchy(method_class):
    store, item = np.indices((10, 3049)).reshape(2, -1)
    keys = {"all": 0, "state": store % 3, "store": store, "department": item % 7, "item": item}
    keys = pd.DataFrame(
        {name: name + pd.Series(n, range(len(item))).astype(str) for name, n in keys.items()}
    )
    spec = [["all", *level] for level in ([], *RETAIL, ["state", "store", "department", "item"])]
    _, S_df, tags = aggregate(keys.assign(ds=0, y=0.0), spec, sparse_s=True)
    history, cv_df, future = noisy_frames(np.asarray(list(tags.values())[-1], dtype=object))
    start = time.perf_counter()
    fitted = method_class().calibrate_frame(cv_df, history=history, hierarchy=S_df)
    fitted.conformalize(future.drop(columns="y"))
    fitted.observe(future)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return f"{time.perf_counter() - start:.0f} s, {gigabytes:.1f} GB"


def main(folder):
    (panel,) = (panel for panel in read_panels(folder) if panel.name == "tourism_regions")
    print_table(["MSIS, coverage", *TOURISM, "Mean"], tourism(panel))
    methods = SplitConformal, AutoConformal
    print_table(
        ["Work", *(method.__name__ for method in methods)],
        [
            ["`simulate`", *(f"{time_paths(method):.1f} s" for method in methods)],
            ["A hierarchy", *(run_apart(time_hierarchy, method) for method in methods)],
        ],
    )
