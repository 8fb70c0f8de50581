"""M4 Hourly: the competition's interval task, and a stream with delayed feedback."""

import numpy as np

from benchmarks import data
from benchmarks.tools import print_table, run_apart

SEASON, STREAM_STEPS, CALIBRATION_ORIGINS = 24, (1, 6, 24), 200
ONLINE = (
    "AdaptiveConformalInference",
    "AggregatedAdaptiveConformalInference",
    "NonexchangeableConformalPrediction",
    "ConformalPID",
    "SequentialPredictiveConformalInference",
)


def peer_split(predictions, truths, new):
    from conformalforecast import SplitConformal

    return SplitConformal(alpha=0.05).fit(predictions, truths).interval(new)


def competition_rows(folder):
    from statsforecast import StatsForecast
    from statsforecast.models import SeasonalNaive

    import conformalforecast as cf
    from conformalforecast.adapters import StatsForecastAdapter
    from conformalforecast.diagnostics import evaluate_frame

    train, test = data.m4_hourly(folder)
    df, model = data.long_frame(train), "SeasonalNaive"
    forecaster = StatsForecastAdapter(
        sf=StatsForecast([SeasonalNaive(SEASON)], freq=1), train_df=df, horizon=48
    )

    def row(label, frame):
        report = evaluate_frame(
            frame.assign(y=test.ravel()), model, history=df, season_length=SEASON
        )
        return label, f"{report.marginal_coverage:.1%}", f"{report.msis:.2f}"

    for method in (cf.AutoConformal(level=95, season_length=SEASON), cf.SplitConformal(level=95)):
        yield row(
            type(method).__name__,
            method.calibrate_cv(forecaster, n_windows=25, step_size=12).forecast(),
        )
    cv, own = forecaster.backtest(25, step_size=12), forecaster.forecast(quantiles=[0.025, 0.975])
    arrays = (
        column.to_numpy().reshape(len(train), -1, 48) for column in (cv[model], cv["y"], own[model])
    )
    low, high = run_apart(peer_split, *arrays, peer=True).reshape(-1, 2).T
    yield row("Nixtla split", own.assign(**{f"{model}-lo-95": low, f"{model}-hi-95": high}))
    yield row("SeasonalNaive's own", own)


def stream_data(folder):
    """Every fourth series' last 700 values, and forecasts from each hour that has a week before it."""
    values = np.array([series[-700:] for series in data.m4_hourly(folder)[0][::4]])
    origins, steps = np.arange(7 * SEASON, 700 - SEASON), np.arange(1, SEASON + 1)
    change = values[:, origins] - values[:, origins - SEASON]
    point = values[:, origins[:, None] + steps - SEASON] + change[..., None] * 0.9**steps
    return values, origins, point, values[:, origins[:, None] + steps]


def peer_stream(name, point, truths):
    """One calibrator for each step, told each outcome only when its time has come."""
    import conformalforecast

    bounds = []
    for step in STREAM_STEPS:
        f, y = point[:, :, step - 1 : step], truths[:, :, step - 1 : step]
        known = CALIBRATION_ORIGINS - step + 1
        fitted, issued = (
            getattr(conformalforecast, name)(alpha=0.1).fit(f[:, :known], y[:, :known]),
            [],
        )
        for origin in range(CALIBRATION_ORIGINS, f.shape[1]):
            issued.append(fitted.interval(f[:, origin : origin + 1])[:, 0, 0])
            if name != "SplitConformal":
                due = slice(origin + 1 - step, origin + 2 - step)
                fitted.update(f[:, due], y[:, due])
        bounds.append(np.stack(issued, axis=1))
    return np.stack(bounds, axis=2)


def our_stream(method, values, origins, point):
    from conformalforecast.diagnostics import replay

    frame, start = data.window_frame(values, origins, point), origins[CALIBRATION_ORIGINS]
    cv = frame[frame["cutoff"] < start].assign(y=lambda f: f["y"].where(f["ds"] <= start))
    fitted = method.calibrate_frame(
        cv, "m", history=data.long_frame(list(values[:, : start + 1])).eval(f"ds = ds + {start}")
    )
    bounds = replay(fitted, frame[frame["cutoff"] >= start])[["m-lo-90", "m-hi-90"]].to_numpy()
    return bounds.reshape(len(values), -1, SEASON, 2)[:, :, np.subtract(STREAM_STEPS, 1)]


def stream_row(label, bounds, values, truths):
    from conformalforecast.core.metrics import winkler

    y, (low, high) = (
        truths[:, CALIBRATION_ORIGINS:, np.subtract(STREAM_STEPS, 1)],
        np.moveaxis(bounds, -1, 0),
    )
    seen = values[:, : 7 * SEASON + CALIBRATION_ORIGINS + 1]
    scale = np.abs(seen[:, SEASON:] - seen[:, :-SEASON]).mean(axis=1)[:, None, None]
    # Nixtla's package writes 1e300 or so for an infinite bound.
    infinite = high - low > 1e100
    scores = np.nanmean(np.where(infinite, np.nan, winkler(y, low, high, 0.1) / scale), axis=(0, 1))
    covered = ((low <= y) & (y <= high)).mean(axis=(0, 1))
    return (
        label,
        " / ".join(f"{s:.2f}" for s in scores),
        " / ".join(f"{100 * c:.1f}" for c in covered),
        f"{infinite.mean():.2%}",
    )


def stream_rows(folder):
    import conformalforecast as cf

    values, origins, point, truths = stream_data(folder)
    for method in (
        cf.AutoConformal(season_length=SEASON),
        *(getattr(cf, name)() for name in ONLINE),
        cf.SplitConformal(),
    ):
        yield stream_row(
            type(method).__name__, our_stream(method, values, origins, point), values, truths
        )
    for name in ("SplitConformal", *ONLINE[:3]):
        yield stream_row(
            f"Nixtla's {name}",
            run_apart(peer_stream, name, point, truths, peer=True),
            values,
            truths,
        )


def main(folder):
    print_table(["Method", "Coverage", "MSIS"], competition_rows(folder))
    print_table(
        [
            "Method",
            "Scaled Winkler of finite intervals, steps 1 / 6 / 24",
            "Coverage (%)",
            "Infinite",
        ],
        stream_rows(folder),
    )
