"""Interval quality on competition panels: official test splits, AutoETS, 90%."""

import numpy as np
import pandas as pd

from benchmarks import data
from benchmarks.tools import ROOT, print_table, run_apart

MAIN = [
    ("M3", "yearly", 1),
    ("M3", "quarterly", 1),
    ("M3", "monthly", 2),
    ("Tourism", "quarterly", 1),
    ("Tourism", "monthly", 2),
]
MODEL, WINDOWS = "AutoETS", 12
BAND = [f"{MODEL}-lo-90", f"{MODEL}-hi-90"]


def forecasts(name, kind, every):
    """The history, backtests and test forecasts of a panel. They are slow, so they are cached."""
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS
    from statsforecast.utils import ConformalIntervals

    from conformalforecast.adapters import StatsForecastAdapter

    path = ROOT / "out" / "cache" / f"{name}-{kind}.pickle"
    if not path.exists():
        train, test = data.competition(name, kind, every)
        df, horizon, quantiles = data.long_frame(train), test.shape[1], [0.05, 0.1, 0.9, 0.95]
        sf = StatsForecast([AutoETS(season_length=data.SEASONS[kind])], freq=1)
        forecaster = StatsForecastAdapter(sf=sf, train_df=df, horizon=horizon)
        frames = {
            n: forecaster.backtest(n, quantiles=quantiles, partial=True) for n in (WINDOWS, 3)
        }
        frames["history"] = df
        frames["test"] = forecaster.forecast(quantiles=quantiles).assign(y=test.ravel())
        # ConformalIntervals needs two whole windows, and AutoETS seven values before them.
        long_enough = df[df.groupby("unique_id")["y"].transform("size") >= 2 * horizon + 7]
        built_in = sf.forecast(
            horizon, long_enough, level=[90], prediction_intervals=ConformalIntervals(h=horizon)
        )
        frames["built-in"] = built_in.merge(frames["test"][["unique_id", "ds", "y"]])
        path.parent.mkdir(parents=True, exist_ok=True)
        pd.to_pickle(frames, path)
    return pd.read_pickle(path)


def peer_intervals(name, predictions, truths, new):
    import conformalforecast

    return getattr(conformalforecast, name)(alpha=0.1).fit(predictions, truths).interval(new)


def peer_frames(frames):
    """Nixtla's split and CQR on the same backtest, for the series that have all its windows."""
    test, horizon = frames["test"], frames["test"]["ds"].max()
    cv = frames[WINDOWS][frames[WINDOWS]["cutoff"] <= -horizon]
    cv = cv[cv.groupby("unique_id")["y"].transform("size") == WINDOWS * horizon]
    test = test[test["unique_id"].isin(cv["unique_id"])]

    def table(frame, columns):
        values = frame[columns].to_numpy()
        return values.reshape(len(test) // horizon, -1, horizon, *values.shape[1:])

    def issued(name, columns):
        arrays = table(cv, columns), table(cv, "y"), table(test, columns)
        bounds = run_apart(peer_intervals, name, *arrays, peer=True).reshape(-1, 2)
        return test.assign(**dict(zip(BAND, np.sort(bounds).T, strict=True)))

    return {
        "Nixtla split": issued("SplitConformal", MODEL),
        "Nixtla CQR": issued("ConformalizedQuantileRegression", BAND),
    }


def our_frame(method, frames, windows=WINDOWS):
    cv, test = frames[windows], frames["test"]
    if not method.inputs.newest_errors:
        cv = cv[cv["cutoff"] <= -test["ds"].max()]
    fitted = method.calibrate_frame(cv, MODEL, history=frames["history"])
    return fitted.conformalize(test.drop(columns="y")).assign(y=test["y"])


def score(frame, history, season, level=90):
    from conformalforecast.diagnostics import evaluate_frame

    row = (
        evaluate_frame(frame, MODEL, history=history, season_length=season)
        .overall.set_index("level")
        .loc[level]
    )
    return row["coverage"], row["msis"]


def shown(coverage, msis):
    return f"{coverage:.1%}, {msis:.2f}"


def panel_scores(name, kind, every):
    import conformalforecast as cf

    frames, season = forecasts(name, kind, every), data.SEASONS[kind]
    auto = cf.AutoConformal(season_length=season)
    issued = {
        "AutoConformal": our_frame(auto, frames),
        "with 3 windows": our_frame(auto, frames, 3),
        "Our split": our_frame(cf.SplitConformal(), frames),
        **peer_frames(frames),
        "AutoETS's own": frames["test"],
        "`ConformalIntervals`": frames["built-in"],
    }
    common = issued["Nixtla split"]["unique_id"].unique()
    scores = {
        label: score(f[f["unique_id"].isin(common)], frames["history"], season)
        for label, f in issued.items()
    }
    pooled = our_frame(cf.SplitConformal(pooling="global"), frames)
    everyone = {
        label: score(frame, frames["history"], season)
        for label, frame in (
            ("AutoConformal", issued["AutoConformal"]),
            ("Pooled split", pooled),
            ("AutoETS's own", issued["AutoETS's own"]),
        )
    }
    return scores, everyone, len(common), frames["test"]["unique_id"].nunique()


def breakdown():
    """AutoConformal's coverage in slices of the five panels together."""
    import conformalforecast as cf

    parts = []
    for name, kind, every in MAIN:
        frames = forecasts(name, kind, every)
        frame = our_frame(
            cf.AutoConformal(level=[80, 95, 99], season_length=data.SEASONS[kind]), frames
        )
        length = frame["unique_id"].map(frames["history"]["unique_id"].value_counts())
        slices = {"Step": frame["ds"], "Series length": length, "Forecast size": frame[MODEL]}
        covered = {
            f"{n}%": frame["y"].between(frame[f"{MODEL}-lo-{n}"], frame[f"{MODEL}-hi-{n}"])
            for n in (80, 95, 99)
        }
        thirds = {
            label: pd.qcut(v.rank(method="first"), 3, ["lowest", "middle", "highest"])
            for label, v in slices.items()
        }
        parts.append(pd.DataFrame({"panel": name + kind, **covered, **thirds}))
    table, levels = pd.concat(parts), ["80%", "95%", "99%"]
    yield "All", *(f"{share:.1%}" for share in table.groupby("panel")[levels].mean().mean())
    for label in slices:
        means = (
            table.groupby([label, "panel"], observed=True)[levels]
            .mean()
            .groupby(label, observed=True)
            .mean()
        )
        for third, row in means.iterrows():
            yield f"{label}, {third} third", *(f"{share:.1%}" for share in row)


def main():
    results = {f"{name} {kind}": panel_scores(name, kind, every) for name, kind, every in MAIN}
    labels = list(next(iter(results.values()))[0])
    print_table(
        ["Panel (series)", *labels],
        (
            [f"{panel} ({n})", *(shown(*s[label]) for label in labels)]
            for panel, (s, _, n, _) in results.items()
        ),
    )

    def summary(label):
        scores = [s for s, *_ in results.values()]
        ratios = [s[label][1] / min(s["Nixtla split"][1], s["Nixtla CQR"][1]) for s in scores]
        return (
            label,
            f"{np.exp(np.mean(np.log(ratios))):.3f}",
            f"{100 * np.mean([abs(s[label][0] - 0.9) for s in scores]):.1f}",
        )

    print_table(
        ["Method", "MSIS over Nixtla's better (geometric mean)", "Mean coverage gap (points)"],
        map(summary, labels),
    )
    print_table(
        ["All series", "AutoConformal", "Pooled split", "AutoETS's own"],
        (
            [f"{panel} ({n})", *(shown(*s) for s in every.values())]
            for panel, (_, every, _, n) in results.items()
        ),
    )
    print_table(["Slice of each panel", "80%", "95%", "99%"], breakdown())
