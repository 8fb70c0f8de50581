"""Sample paths, counts and reorder points on the real panels of `benchmarks/arena.py`."""

import numpy as np
import pandas as pd
from scipy.stats import norm

from benchmarks.arena import read_panels
from benchmarks.tools import print_table
from conformalforecast import AutoConformal, SplitConformal
from conformalforecast.diagnostics import evaluate_frame, replay

MODELS = {"ets": "AutoETS", "chronos": "Chronos-2"}
PATHS = 200
SERVICE_LEVELS = [90, 95, 98]
KEYS = ["unique_id", "cutoff"]


def calibrated(panel, frame, method_class, **options):
    history = panel.actuals[panel.actuals["unique_id"].isin(frame["unique_id"].unique())]
    if method_class is AutoConformal:
        options["covariates"] = list(history.columns[3:])
    return method_class(bounds=(panel.floor, None), **options).calibrate_frame(
        frame[frame["ds"] <= panel.now],
        "m",
        history=history[history["ds"] <= panel.now],
        freq=panel.freq,
    )


def tests(panel, model, method_class, **options):
    """Each test's forecasts, with the calibrator as it stands at their origin."""
    frame = panel.forecasts(model)
    for _, part in frame.groupby("unique_id") if panel.alone else [(None, frame)]:
        fitted = calibrated(panel, part, method_class, **options)
        for _, window in part[part["cutoff"] >= panel.now].groupby("cutoff"):
            yield fitted, window
            fitted.conformalize(window.drop(columns="y"))
            fitted.observe(window)


def coverage_of_totals(panel, model):
    """Of 90% intervals for totals over the horizon: from paths, and from their steps shuffled."""
    rng, inside = np.random.default_rng(0), []
    for seed, (fitted, window) in enumerate(tests(panel, model, AutoConformal)):
        paths = fitted.simulate(window.drop(columns="y"), PATHS, seed=seed)
        values = paths["m"].to_numpy().reshape(-1, PATHS, panel.horizon)
        totals = np.stack([values, rng.permuted(values, axis=1)]).sum(axis=-1)
        low, high = np.quantile(totals, [0.05, 0.95], axis=-1, method="weibull")
        actual = window["y"].to_numpy().reshape(-1, panel.horizon).sum(axis=1)
        inside.append(((low <= actual) & (actual <= high))[:, ~np.isnan(actual)])
    return np.hstack(inside).mean(axis=1)


def counts(panel):
    frame = panel.forecasts("ets")
    for method_class in (SplitConformal, AutoConformal):
        cells = []
        for integer in (False, True):
            fitted = calibrated(panel, frame, method_class, level=80, integer=integer)
            report = evaluate_frame(
                replay(fitted, frame[frame["cutoff"] >= panel.now]), fitted=fitted
            )
            cells.append(f"{report.marginal_coverage:.1%}, {report.mean_interval_width:.2f}")
        yield method_class.__name__, *cells


def demand(frame):
    """Actual totals for each item, origin and lead time."""
    return frame.groupby(KEYS)["y"].transform(lambda y: y.cumsum(skipna=False))


def service_and_stock(points, actual):
    """How often stock lasted, and the mean left when the order came."""
    is_known = ~np.isnan(actual)
    points, actual = points[is_known], actual[is_known]
    return (actual <= points).mean(), np.maximum(points - actual, 0).mean()


def textbook_curve(panel, model):
    """The total forecast plus z sigma sqrt(L), for many z. Sigma is of the item's one-step errors."""
    frame = panel.forecasts(model)
    errors = (frame["y"] - frame["m"])[frame.groupby(KEYS).cumcount() == 0]
    expected, spread = [], []
    for cutoff, window in frame[frame["cutoff"] >= panel.now].groupby("cutoff"):
        sigma = (errors**2).where(frame["ds"] <= cutoff).groupby(frame["unique_id"]).mean() ** 0.5
        lead_time = window.groupby("unique_id").cumcount() + 1
        expected.append(window.groupby("unique_id")["m"].cumsum())
        spread.append(window["unique_id"].map(sigma) * lead_time**0.5)
    expected, spread = pd.concat(expected), pd.concat(spread)
    actual = demand(frame)[expected.index]
    return lambda z: service_and_stock((expected + z * spread).clip(lower=0), actual)


def stock(panel, model, method_class):
    points, actual, curve = [], [], textbook_curve(panel, model)
    options = {"level": 95, "cumulative": True, "side": "upper", "integer": panel.counts or None}
    for fitted, window in tests(panel, model, method_class, **options):
        policy = window[["unique_id"]].assign(lead_time=window.groupby("unique_id").cumcount() + 1)
        policy = policy.merge(pd.Series(SERVICE_LEVELS, name="service_level"), how="cross")
        points.append(fitted.reorder_points(policy, window.drop(columns="y"))["reorder_point"])
        actual.append(demand(window))
    points = np.concatenate(points).reshape(-1, len(SERVICE_LEVELS))
    services, stocks = np.transpose([curve(z) for z in np.linspace(0, 12, 241)])
    for level, at_level in zip(SERVICE_LEVELS, points.T, strict=True):
        service, held = service_and_stock(at_level, np.concatenate(actual))
        own_service, own_held = curve(norm.ppf(level / 100))
        saving = held / np.interp(service, services, stocks, np.nan, np.nan) - 1
        yield (
            level,
            f"{service:.1%}, {held:.3g}",
            f"{own_service:.1%}, {own_held:.3g}",
            f"{saving:+.0%}",
        )


def main(folder):
    panels = {panel.name: panel for panel in read_panels(folder)}
    found = {
        f"`{name}`": np.concatenate([coverage_of_totals(panel, model) for model in MODELS])
        for name, panel in panels.items()
    }
    gaps = np.abs(np.array(list(found.values())) - 0.9).mean(axis=0)
    print_table(
        ["Panel", *(f"{name}: {how}" for name in MODELS.values() for how in ("paths", "shuffled"))],
        [
            *([name, *(f"{share:.0%}" for share in shares)] for name, shares in found.items()),
            ["Mean gap (points)", *(f"{100 * gap:.1f}" for gap in gaps)],
        ],
    )
    print_table(["Level 80", "`integer=False`", "`integer=True`"], counts(panels["car_parts"]))
    print_table(
        ["Panel", "Method", "Service level", "Ours", "Textbook", "Stock at the same service"],
        (
            [f"`{name}`", method_class.__name__, *row]
            for name in ("car_parts", "orange_juice")
            for method_class in (AutoConformal, SplitConformal)
            for row in stock(panels[name], "ets", method_class)
        ),
    )
