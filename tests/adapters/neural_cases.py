"""What the tests of the neuralforecast adapter share."""

import adapter_cases as cases
import pandas as pd
from neuralforecast import NeuralForecast
from neuralforecast.common._base_model import BaseModel

from conformalforecast.adapters import NeuralForecastAdapter

FLOAT32 = 1e-4
COVARIATES = {"futr_exog_list": ["price"], "hist_exog_list": ["visits"], "stat_exog_list": ["size"]}


def fit(df, *models, static_df=None, val_size=0, freq="D", **options):
    nf = NeuralForecast(list(models), freq=freq, **options)
    nf.fit(df, static_df=static_df, val_size=val_size)
    return nf


def adapt(nf, df, **options):
    return NeuralForecastAdapter(nf=nf, train_df=df, **options)


def retail():
    df = cases.panel((63, 63, 63)).assign(visits=lambda df: df.y + 1)
    static = df.groupby("unique_id", as_index=False)["size"].first()
    return *cases.split(df.drop(columns="size")), static


def record(monkeypatch, method):
    """The networks on which a method is called from now on."""
    seen, call = [], getattr(BaseModel, method)
    monkeypatch.setattr(BaseModel, method, lambda s, *a, **k: seen.append(s) or call(s, *a, **k))
    return seen


def by_cutoff(nf, df, cutoffs, static_df=None):
    """The library's own forecast from the data up to each cutoff."""
    forecasts = []
    for cutoff in sorted(set(cutoffs)):
        ahead = df[df.ds > cutoff].filter(["unique_id", "ds", "price", "promo"])
        forecasts.append(nf.predict(df[df.ds <= cutoff], static_df, ahead).assign(cutoff=cutoff))
    return pd.concat(forecasts)
