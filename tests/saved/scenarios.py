"""Calibrators caught in mid-use, and how each goes on. Only documented calls are made."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
from panels import METHODS, bounds_of, long_frame, noisy_panel, split_backtest, stream

import conformalforecast as cf
from conformalforecast.adapters import CallableAdapter
from conformalforecast.core.scores import Score

Split, CQR, Auto = cf.SplitConformal, cf.ConformalizedQuantileRegression, cf.AutoConformal
ACI, AgACI = cf.AdaptiveConformalInference, cf.AggregatedAdaptiveConformalInference
PID, NexCP = cf.ConformalPID, cf.NonexchangeableConformalPrediction
SPCI = cf.SequentialPredictiveConformalInference


@dataclass(frozen=True, kw_only=True)
class Cautious(cf.OnlineMethod):
    fade: float = 0.8

    def initial_state(self):
        return {"margin": np.zeros_like(self.scorer.alphas)}

    def propose(self, state, recent):
        return {"threshold": recent.quantile(self.scorer.alphas) * (1 + state["margin"])}

    def adapt(self, state, outcomes):
        return {"margin": self.fade * state["margin"] + 0.1 * outcomes.missed}


@dataclass(frozen=True, kw_only=True)
class Relative(Score):
    power: float = 1.0

    def unit(self, forecasts):
        return (np.abs(forecasts.point) ** self.power)[..., None, None]


@dataclass
class LargestScore(cf.Engine):
    largest: np.ndarray

    def thresholds(self, forecasts):
        return {"threshold": np.repeat(self.largest[None], len(forecasts), axis=0)}


@dataclass(frozen=True, kw_only=True)
class WorstCase(cf.Method):
    def fit_engine(self, job):
        scores = job.scorer.scores(job.backtest, job.backtest.actual)
        return LargestScore(job.scorer, np.nanmax(scores, axis=0))


@dataclass(frozen=True)
class Scenario:
    start: Callable
    """Returns the calibrator to save."""
    resume: Callable
    """Takes that calibrator further, and returns what a user would see, as plain data."""


def with_columns(frame):
    """Covariates, groups, scales and weights that depend on the id and the date alone."""
    day, size = frame["ds"].dt.day, frame["unique_id"].str[1:].astype(int)
    return frame.assign(
        promo=np.where((day + size) % 4 == 0, "on", "off"),
        price=1 + (day * size % 5) / 4,
        region=np.where(size % 2, "north", "south"),
        weights=1.0 + day % 3,
    )


def ragged_panel():
    """Eight series, of which s05 is flat, s06 is short and s07 starts after the backtest."""
    df = with_columns(noisy_panel(series=8, length=64))
    df["y"] *= np.where(df["promo"] == "on", 1.15, 1)
    df.loc[df["unique_id"] == "s05", "y"] = 7.0
    age = df.groupby("unique_id").cumcount(ascending=False)
    return df[age < df["unique_id"].map({"s06": 21, "s07": 10}).fillna(99)].reset_index(drop=True)


def seen_by_user(fitted, bounds):
    seen = {
        "method": repr(fitted.method),
        "ids": fitted.ids.tolist(),
        "borrowed": [fitted.borrowed_ids, fitted.borrowed_groups],
        "ledger": [fitted.pending, fitted.expired],
        "bounds": np.asarray(bounds).ravel().tolist(),
    }
    for by in ("series", "step"):
        table = fitted.coverage(by)
        seen[by] = [list(map(int, table[name])) for name in ("n", "misses")]
    return seen


def daily_loop(method, *, windows=None, retype=lambda frame: frame, extras=()):
    """Saved after eight days, with actuals that are late, corrected or never came."""
    df = ragged_panel()
    cv, holdout = (
        with_columns(frame)[[*frame.columns, *extras]]
        for frame in split_backtest(df, 14, windows=windows and windows + 14)
    )
    days = sorted(holdout["cutoff"].unique())
    is_late = df["unique_id"] == "s02"
    prompt = df[~is_late & (df["unique_id"] != "s03")]

    def run(fitted, days):
        issued = []
        for day in days:
            fitted.observe(retype(prompt[prompt["ds"] == day]))
            fitted.observe(retype(df[is_late & (df["ds"] == day - pd.Timedelta(days=2))]))
            window = holdout[holdout["cutoff"] == day].drop(columns="y")
            frame = fitted.conformalize(retype(window))
            issued += [bounds_of(frame, f"{level:g}") for level in method.levels]
        return np.concatenate(issued)

    def start():
        history = retype(df[df["ds"] <= days[0]])
        fitted = method.calibrate_frame(retype(cv), "m", history=history)
        run(fitted, days[:8])
        return fitted

    def resume(fitted):
        fitted.observe(retype(prompt[prompt["ds"] == days[6]].head(1).assign(y=21.5)))
        return seen_by_user(fitted, run(fitted, days[8:]))

    return Scenario(start, resume)


def arrays(method, windows):
    rng, size = np.random.default_rng(0), np.geomspace(1, 50, 30)[:, None, None]
    truths = size * rng.uniform(2, 12, size=(30, windows + 3, 2))
    point = size * np.full_like(truths, 7)
    given = point[..., None] * [0.4, 1.5] if method.CONSUMES_QUANTILES else point

    def resume(fitted):
        if method.IS_ONLINE:
            fitted.update(given[:, windows:-1], truths[:, windows:-1])
        return seen_by_user(fitted, fitted.interval(given[:, -1:]))

    return Scenario(lambda: method.fit(given[:, :windows], truths[:, :windows]), resume)


def monthly_adapter(method):
    values = np.random.default_rng(0).normal(size=(3, 40)).cumsum(axis=1)
    df = long_frame(dict(enumerate(values)), freq="ME", start="2020-01-31", tz="Europe/Berlin")
    forecaster = CallableAdapter(lambda h: h[:, [-1, -1]], horizon=2, train_df=df, model_name="m")

    def resume(fitted):
        return seen_by_user(fitted, bounds_of(fitted.using(forecaster).forecast()))

    return Scenario(lambda: method.calibrate_cv(forecaster, 20), resume)


def plain_run(method):
    df = noisy_panel(series=6, length=70)
    cv, holdout = split_backtest(df, 6, horizon=2)
    is_early = holdout["cutoff"] < holdout["cutoff"].unique()[2]

    def start():
        fitted = method.calibrate_frame(cv, "m")
        stream(fitted, holdout[is_early], df)
        return fitted

    def resume(fitted):
        return seen_by_user(fitted, bounds_of(stream(fitted, holdout[~is_early], df), 80))

    return Scenario(start, resume)


def resumed(name, fitted):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cf.OverlapWarning)
        return SCENARIOS[name].resume(fitted)


SCENARIOS = {
    **{method.__name__: plain_run(method(level=80)) for method in METHODS},
    "joint-split": daily_loop(Split(level=80, joint=True)),
    "joint-pid": daily_loop(PID(level=80, joint=True, pooling="global")),
    "joint-auto": daily_loop(Auto(level=80, joint=True)),
    "cumulative-split": daily_loop(Split(cumulative=True, side="upper", bounds=(0, None))),
    "cumulative-aci": daily_loop(ACI(level=80, cumulative=True, gamma=0.02)),
    "cumulative-auto": daily_loop(Auto(level=80, cumulative=True)),
    "by-split": daily_loop(Split(level=80, by="promo"), extras=["promo"]),
    "by-static-split": daily_loop(Split(by="region", pooling="global")),
    "by-nexcp": daily_loop(NexCP(level=80, by="promo", window=20), extras=["promo"]),
    "signed-split": daily_loop(Split(symmetric=False, alpha_lo=0.04, alpha_hi=0.16)),
    "signed-agaci": daily_loop(AgACI(level=80, symmetric=False, gammas=(0.01, 0.1))),
    "signed-spci": daily_loop(SPCI(level=80, score=cf.SignedResidual())),
    "levels-cqr": daily_loop(CQR(level=[50, 90], score=cf.QuantileScore(scaled=True))),
    "levels-aci": daily_loop(ACI(level=[50, 80], score=cf.QuantileScore(per_tail=True))),
    "scale-column": daily_loop(Split(score=cf.AbsoluteResidual(scale="price")), extras=["price"]),
    "weights": daily_loop(cf.WeightedSplit(level=[50, 80]), extras=["weights"]),
    "covariates-auto": daily_loop(Auto(level=[50, 80]), extras=["promo", "price"]),
    "few-windows-split": daily_loop(Split(level=80), windows=2),
    "few-windows-auto": daily_loop(Auto(level=90), windows=1),
    "expiry-polars-aci": daily_loop(ACI(level=80, expiry=2), retype=pl.from_pandas),
    "custom-rule": daily_loop(Cautious(level=80, fade=0.5)),
    "custom-score": daily_loop(Split(level=80, score=Relative(power=0.5))),
    "custom-engine": daily_loop(WorstCase(level=80)),
    "arrays-split": arrays(Split(), 12),
    "arrays-pooled-cqr": arrays(CQR(), 1),
    "arrays-aci": arrays(ACI(level=80), 3),
    "arrays-auto": arrays(Auto(level=80), 12),
    "adapter-monthly": monthly_adapter(Split()),
}
