"""Small panels and backtests, built without the library."""

import zipfile

import numpy as np
import pandas as pd

import conformalforecast as cf
from conformalforecast.adapters import CallableAdapter

METHODS = [
    value
    for value in map(cf.__dict__.get, cf.__all__)
    if isinstance(value, type)
    and issubclass(value, cf.Method)
    and value not in (cf.Method, cf.OnlineMethod)
]
ONLINE = [method for method in METHODS if method.IS_ONLINE]
LEARNED = [cf.AutoConformal, cf.SequentialPredictiveConformalInference]
TEXTBOOK = [method for method in METHODS if method not in LEARNED]
RAMP_RADII = [1, 2, 3, 100, 200, 300]


def long_frame(series, freq="D", start="2024-01-01", tz=None):
    """A dict of id to values, as a long frame."""
    parts = [
        pd.DataFrame(
            {
                "unique_id": name,
                "ds": pd.date_range(start, periods=len(y), freq=freq, tz=tz),
                "y": y,
            }
        )
        for name, y in series.items()
    ]
    return pd.concat(parts, ignore_index=True)


def two_ramps(length=40, **options):
    """A last-value forecast misses a by h at step h, and b by 100 h."""
    return long_frame({"a": np.arange(length * 1.0), "b": 100.0 * np.arange(length)}, **options)


def noisy_panel(series=12, length=90, seed=0):
    """Autoregressive series whose sizes differ a hundredfold."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(series, length))
    for time in range(1, length):
        values[:, time] += 0.5 * values[:, time - 1]
    values = (values + 20) * np.geomspace(1, 100, series)[:, None]
    return long_frame({f"s{i:02}": row for i, row in enumerate(values)})


def naive_backtest(df, horizon=3, windows=None, *, bands=True):
    """Last-value forecasts named `m`, with a 10% band around them as the model's own quantiles."""
    by_series = df.groupby("unique_id", observed=True)
    left = by_series.cumcount(ascending=False)
    chosen = (left >= horizon) & (left < horizon + (windows or len(df)))
    parts = [
        pd.DataFrame({
            "unique_id": df["unique_id"], "ds": by_series["ds"].shift(-step), "cutoff": df["ds"],
            "y": by_series["y"].shift(-step), "m": df["y"],
        })[chosen]
        for step in range(1, horizon + 1)
    ]  # fmt: skip
    cv = pd.concat(parts).sort_values(["unique_id", "cutoff", "ds"], ignore_index=True)
    cv["ds"] = cv["ds"].astype(df["ds"].dtype)
    for level in (50, 80, 90) if bands else ():
        cv[f"m-lo-{level}"], cv[f"m-hi-{level}"] = (
            cv["m"] * (1 - level / 900),
            cv["m"] * (1 + level / 900),
        )
    return cv


def split_backtest(df, holdout, horizon=3, **options):
    """A backtest up to `holdout` dates before the end, and one of the origins from there on."""
    end = df["ds"].unique()[-holdout - 1]
    cv = naive_backtest(df, horizon, **options)
    return cv[cv["ds"] <= end].groupby(["unique_id", "cutoff"]).filter(
        lambda w: len(w) == horizon
    ), cv[cv["cutoff"] >= end]


def count_frames(series=30):
    """Slow and fast demand, with a backtest and a holdout of its recent mean, and a band around that."""
    rng = np.random.default_rng(0)
    rates = np.geomspace(0.1, 4, series)
    df = long_frame({f"s{i:03}": rng.poisson(rate, 60) for i, rate in enumerate(rates)})
    means = df.assign(y=df.groupby("unique_id")["y"].transform(lambda y: y.ewm(alpha=0.1).mean()))
    frames = split_backtest(means, 15)
    return df, *(frame.drop(columns="y").merge(df, how="left") for frame in frames)


def last_window(cv):
    """The newest window of each series, as a forecast frame without actuals."""
    newest = cv["cutoff"] == cv.groupby("unique_id", observed=True)["cutoff"].transform("max")
    return cv[newest].drop(columns="y")


def stream(fitted, holdout, df):
    """Issue each cutoff's forecast after observing that day's actuals."""
    issued = []
    for cutoff, window in holdout.groupby("cutoff"):
        fitted.observe(df[df["ds"] == cutoff])
        issued.append(fitted.conformalize(window.drop(columns="y")))
    return pd.concat(issued).loc[holdout.index].assign(y=holdout["y"])


def bounds_of(frame, level=90, model="m"):
    return np.column_stack([frame[f"{model}-{side}-{level}"] for side in ("lo", "hi")])


def as_input(method, point):
    """Point forecasts, or a band around them if the method reads quantiles."""
    if not method.CONSUMES_QUANTILES:
        return point
    return point[..., None] + np.array(method.quantile_levels) - 0.5


def scores(*values):
    """A forecast of 0, and these actuals, for one series and step."""
    truths = np.array(values, dtype=float).reshape(1, -1, 1)
    return np.zeros_like(truths), truths


def band_at(fitted, point=0.0, **columns):
    return fitted.interval(np.array(point)[None, None, None], **columns).ravel().tolist()


def retyped(frame, convert):
    return frame.assign(
        **{name: convert(frame[name]) for name in ("ds", "cutoff") if name in frame}
    )


def ramp_frames(df):
    """The history, a backtest and the next forecast of two ramps that are three dates longer."""
    past = df.groupby("unique_id").head(-3)
    return (
        past,
        naive_backtest(past, bands=False),
        last_window(naive_backtest(df, bands=False)).drop(columns="cutoff"),
    )


def radii(frame):
    return (np.diff(bounds_of(frame)) / 2).ravel().tolist()


def last_value(df, **options):
    return CallableAdapter(
        lambda h: np.repeat(h[:, -1:], 3, axis=1), horizon=3, train_df=df, model_name="m", **options
    )


def inside(intervals, truths):
    return (intervals[..., 0] <= truths) & (truths <= intervals[..., 1])


def flat(y, low=-1.0, high=1.0):
    dates = np.arange(len(y))
    return pd.DataFrame(
        {
            "unique_id": "a",
            "cutoff": dates,
            "ds": dates + 1,
            "y": y,
            "m": 0.0,
            "m-lo-90": low,
            "m-hi-90": high,
        }
    )


def rewrite(path, name, change, compression=zipfile.ZIP_STORED):
    """Change one member of a saved file, and keep the zip itself sound."""
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for member, content in members.items():
            archive.writestr(member, change(content) if member == name else content)
