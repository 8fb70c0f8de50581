"""The tabular regressors beside MAPIE and crepes."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
from crepes import WrapRegressor
from mapie import regression as mapie
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, train_test_split

from benchmarks.tools import print_table, seconds
from conformalforecast import tabular


def boosted(quantile):
    return GradientBoostingRegressor(loss="quantile", alpha=quantile, random_state=0)


def concrete_split(X, y, seed):
    """For each regressor: coverage, width, and the largest gap to MAPIE's bounds from the same models."""
    X, X_new, y, y_new = train_test_split(X, y, test_size=0.2, random_state=seed)
    mean = GradientBoostingRegressor(random_state=0)
    split = tabular.SplitConformalRegressor(mean, random_state=seed).fit(X, y)
    cqr = tabular.ConformalizedQuantileRegressor(
        boosted(0.05), boosted(0.95), random_state=seed
    ).fit(X, y)
    folds = KFold(5, shuffle=True, random_state=seed)
    held = X[split.calibration_rows_], y[split.calibration_rows_]
    models = [cqr.lower_estimator_, cqr.upper_estimator_, split.estimator_]
    theirs = {
        "Split": mapie.SplitConformalRegressor(split.estimator_, 0.9, prefit=True)
        .conformalize(*held)
        .predict_interval(X_new),
        "CQR": mapie.ConformalizedQuantileRegressor(models, 0.9, prefit=True)
        .conformalize(*held)
        .predict_interval(X_new, symmetric_correction=True),
        "CV+": mapie.CrossConformalRegressor(mean, 0.9, cv=folds)
        .fit_conformalize(X, y)
        .predict_interval(X_new),
    }
    ours = {
        "Split": split,
        "Split, normalized": tabular.SplitConformalRegressor(
            mean, normalize=True, random_state=seed
        ).fit(X, y),
        "CQR": cqr,
        "CV+": tabular.CVPlusRegressor(mean, cv=folds).fit(X, y),
    }
    for name, model in ours.items():
        bounds = model.predict_interval(X_new)
        gap = np.abs(bounds - theirs[name][1][..., 0]).max() if name in theirs else np.nan
        yield name, tabular.coverage(y_new, bounds), tabular.interval_width(bounds), gap


def speed_rows(count=50_000):
    rng = np.random.default_rng(0)
    X, X_new = rng.normal(size=(2, count, 10))
    y = X @ np.arange(10) + rng.normal(size=count)

    def parts():
        X_fit, X_held, y_fit, y_held = train_test_split(X, y, test_size=0.25, random_state=0)
        return (X_fit, y_fit), (X_held, y_held)

    def mapie_split():
        train, held = parts()
        mapie.SplitConformalRegressor(Ridge(), 0.9, prefit=False).fit(*train).conformalize(
            *held
        ).predict_interval(X_new)

    def crepes_split():
        (train, held), model = parts(), WrapRegressor(Ridge())
        model.fit(*train)
        model.calibrate(*held)
        model.predict_int(X_new, confidence=0.9)

    def mapie_cqr():
        train, held = parts()
        low, high = Ridge(1).fit(*train), Ridge(50).fit(*train)
        mapie.ConformalizedQuantileRegressor([low, high, low], 0.9, prefit=True).conformalize(
            *held
        ).predict_interval(X_new)

    split, cqr = (
        tabular.SplitConformalRegressor(Ridge()),
        tabular.ConformalizedQuantileRegressor(Ridge(1), Ridge(50)),
    )
    our_plus, their_plus = (
        tabular.CVPlusRegressor(Ridge()),
        mapie.CrossConformalRegressor(Ridge(), 0.9).fit_conformalize(X, y),
    )
    # MAPIE holds a (new rows, training rows) matrix, so it gets only 2,000 new rows.
    cases = [
        (
            "Split: fit and predict",
            "MAPIE",
            lambda: split.fit(X, y).predict_interval(X_new),
            mapie_split,
        ),
        (
            "Split: fit and predict",
            "crepes",
            lambda: split.fit(X, y).predict_interval(X_new),
            crepes_split,
        ),
        ("CQR: fit and predict", "MAPIE", lambda: cqr.fit(X, y).predict_interval(X_new), mapie_cqr),
        (
            "CV+: fit",
            "MAPIE",
            lambda: our_plus.fit(X, y),
            lambda: mapie.CrossConformalRegressor(Ridge(), 0.9).fit_conformalize(X, y),
        ),
        (
            "CV+: predict 2,000 rows",
            "MAPIE",
            lambda: our_plus.predict_interval(X_new[:2000]),
            lambda: their_plus.predict_interval(X_new[:2000]),
        ),
    ]
    for label, peer, ours, theirs in cases:
        mine, other = seconds(ours, 15), seconds(theirs, 15)
        yield label, mine, other, peer, other / mine


def main(folder):
    logging.disable(logging.INFO)
    table = pd.read_csv(Path(folder, "concrete.csv")).to_numpy()
    runs = pd.DataFrame(
        [row for seed in range(20) for row in concrete_split(table[:, :-1], table[:, -1], seed)]
    )
    summary = runs.groupby(0, sort=False).agg({1: "mean", 2: "mean", 3: "max"})
    print_table(
        ["Regressor", "Coverage", "Width", "Largest gap to MAPIE's bounds"],
        ([name, f"{c:.1%}", w, g] for name, c, w, g in summary.itertuples()),
    )
    print_table(
        ["50,000 rows, ridge regression", "Ours (s)", "Peer (s)", "Peer", "Times faster"],
        speed_rows(),
    )
