"""Held-out coverage on a synthetic retail panel with a future price and static features.

Run it with `python -m benchmarks.retail`.
"""

import logging
import warnings
from functools import partial

import numpy as np
import pandas as pd

from conformalforecast import ConformalizedQuantileRegression, SplitConformal
from conformalforecast.adapters import MLForecastAdapter, NeuralForecastAdapter

SERIES, DAYS, HORIZON = 200, 365, 7
WINDOWS, HELD_OUT_WEEKS = 60, 8
STATIC = ["size", "elasticity"]


def retail_panel(seed: int = 0) -> pd.DataFrame:
    """Daily sales with a weekly cycle, discounts, a drifting level and skewed noise."""
    rng, shape = np.random.default_rng(seed), (SERIES, DAYS)
    size, elasticity = rng.uniform(1, 5, (SERIES, 1)), rng.uniform(1, 2.5, (SERIES, 1))
    price = np.where(rng.random(shape) < 0.15, rng.uniform(0.6, 0.85, shape), 1.0)
    week = 1 + 0.25 * np.sin(2 * np.pi * np.arange(DAYS) / 7)
    drift = np.exp(np.cumsum(rng.normal(0, 0.01, shape), axis=1))
    demand = 10 * size * week * drift * price**-elasticity
    return pd.DataFrame(
        {
            "unique_id": np.repeat(np.arange(SERIES), DAYS),
            "ds": np.tile(pd.date_range("2024-01-01", periods=DAYS), SERIES),
            "y": rng.poisson(demand * rng.gamma(20, 1 / 20, shape)).ravel().astype(float),
            "price": price.ravel(),
            "size": np.repeat(size, DAYS),
            "elasticity": np.repeat(elasticity, DAYS),
        }
    )


def lightgbm_adapter(train: pd.DataFrame) -> MLForecastAdapter:
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast
    from mlforecast.lag_transforms import RollingMean

    options = {"n_estimators": 60, "num_leaves": 15, "n_jobs": 1, "verbose": -1}
    tails = {0.05: "lo", 0.95: "hi"}
    models = {"LightGBM": LGBMRegressor(**options)} | {
        name: LGBMRegressor(objective="quantile", alpha=q, **options) for q, name in tails.items()
    }
    mlf = MLForecast(
        models, "D", lags=[7], lag_transforms={1: [RollingMean(28)]}, date_features=["dayofweek"]
    )
    mlf.fit(train, static_features=STATIC, max_horizon=HORIZON)
    return MLForecastAdapter(mlf=mlf, train_df=train, quantile_models=tails)


def nhits_adapter(train: pd.DataFrame) -> NeuralForecastAdapter:
    from neuralforecast import NeuralForecast
    from neuralforecast.losses.pytorch import MQLoss
    from neuralforecast.models import NHITS

    model = NHITS(
        h=HORIZON,
        input_size=28,
        loss=MQLoss(quantiles=[0.02, 0.05, 0.5, 0.92, 0.95]),
        futr_exog_list=["price"],
        stat_exog_list=STATIC,
        scaler_type="standard",
        mlp_units=3 * [[64, 64]],
        n_pool_kernel_size=[2, 1, 1],
        windows_batch_size=256,
        max_steps=600,
    )
    # Left unfitted, so the adapter trains silent copies.
    nf = NeuralForecast([model], freq="D")
    static = train.groupby("unique_id", as_index=False)[STATIC].first()
    return NeuralForecastAdapter(nf=nf, train_df=train.drop(columns=STATIC), static_df=static)


def held_out(forecast, df: pd.DataFrame, cutoffs: pd.DatetimeIndex) -> pd.DataFrame:
    """A forecast from each cutoff, given the coming prices, beside what happened."""
    prices = df[["unique_id", "ds", "price"]]
    forecasts = pd.concat([forecast(df[df.ds <= cutoff], prices) for cutoff in cutoffs])
    return forecasts.merge(df[["unique_id", "ds", "y"]])


def table_row(model: str, interval: str, y: pd.Series, low: pd.Series, high: pd.Series) -> str:
    shares = [((low <= y) & (y <= high)).mean(), (y < low).mean(), (y > high).mean()]
    cells = [model, interval, *(f"{share:.1%}" for share in shares), f"{(high - low).mean():.1f}"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)
    logging.disable(logging.INFO)
    df = retail_panel()
    cutoffs = df.ds.max() - pd.to_timedelta(HORIZON * np.arange(HELD_OUT_WEEKS, 0, -1), "D")
    train = df[df.ds <= cutoffs[0]]
    cqr = ConformalizedQuantileRegression()
    off_centre = ConformalizedQuantileRegression(symmetric=False, alpha_lo=0.02, alpha_hi=0.92)
    runs = [
        (lightgbm_adapter, {"split": SplitConformal(), "CQR": cqr}),
        (nhits_adapter, {"CQR": cqr, "CQR on 0.02 and 0.92": off_centre}),
    ]
    print("| Model | 90% interval | Coverage | Below | Above | Mean width |")
    print("|---|---|---|---|---|---|")
    for build, methods in runs:
        adapter = build(train)
        model = adapter.model_name
        forecasters = {"its own 0.05 and 0.95": partial(adapter.forecast, quantiles=[0.05, 0.95])}
        for name, method in methods.items():
            forecasters[name] = method.calibrate_cv(adapter, n_windows=WINDOWS).forecast
        for name, forecast in forecasters.items():
            frame = held_out(forecast, df, cutoffs)
            print(table_row(model, name, frame.y, frame[f"{model}-lo-90"], frame[f"{model}-hi-90"]))


if __name__ == "__main__":
    main()
