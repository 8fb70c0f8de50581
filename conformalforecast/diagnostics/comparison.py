"""Ranking methods on one backtest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.adapters.origins import Windows
from conformalforecast.core.capabilities import SupportsQuantiles
from conformalforecast.core.checks import check_between
from conformalforecast.core.errors import InvalidInput
from conformalforecast.diagnostics.evaluation import evaluate_frame, replay
from conformalforecast.frames.columns import from_pandas, with_arrays
from conformalforecast.frames.naming import Names, find_model, interval_columns, rounded
from conformalforecast.frames.reader import read_forecast_rows
from conformalforecast.frames.schema import Schema
from conformalforecast.methods.base import Method

_OWN, _STEPS = "model's own", "steps"


def compare(
    methods: Sequence[Method] | Mapping[str, Method],
    cv_df: Any,
    model: str | None = None,
    *,
    history: Any = None,
    season_length: int | None = None,
    holdout: float = 1 / 3,
    n_windows: int | None = None,
    freq: Any = None,
    **columns: str,
) -> Any:
    """Rank methods on the later part of one backtest, using only what was known at each cutoff.

    Each method is calibrated on the actuals known at the first holdout cutoff, then replayed.
    The model's own intervals get a row where it has them.

    Args:
        methods: A list, or a dict that names them.
        cv_df: A backtest frame as for `calibrate_frame`, or an adapter to backtest. An adapter's
            own settings take the place of `model`, `history`, `freq` and `**columns`.
        model: The forecast column. Optional if there is only one.
        history: Ids, dates and actuals. With it the ranking is by MSIS; without it, or where MSIS
            is NaN, by Winkler score.
        season_length: The lag of MSIS's scale. By default it comes from the frequency.
        holdout: The share of the backtest, newest by the calendar, on which methods are scored.
        n_windows: For an adapter, the windows to backtest. By default 30 + 2 x horizon.
        freq: A pandas or polars frequency, or a whole number. Inferred if left out.
        **columns: `id_col`, `time_col`, `target_col` and `cutoff_col`.

    Returns:
        One row for each level and method, the best first: `method`, `level`, `rank` and the figures
        of `Report.to_frame`. Methods that bound different things, such as steps and totals, are
        ranked apart, and told apart by a column `bounds`.

    Raises:
        InsufficientCalibrationSamples: The windows before the holdout are too few for a level.
        InvalidInput: `methods`, `holdout` or a frame is malformed, or no cutoff comes before the
            holdout.
        UnsupportedCapability: The frame or the adapter cannot serve a method.

    Examples:
        The model always forecasts 4 to 6 too low, which only a signed score can correct:

        >>> import pandas as pd
        >>> from conformalforecast import SignedResidual, SplitConformal
        >>> cv_df = pd.DataFrame({"unique_id": "a", "cutoff": range(60), "ds": range(1, 61)})
        >>> methods = {"absolute": SplitConformal(), "signed": SplitConformal(score=SignedResidual())}
        >>> table = compare(methods, cv_df.assign(y=[4.0, 6.0] * 30, m=0.0))
        >>> table[["method", "rank", "coverage", "width"]]
             method  rank  coverage  width
        0    signed     1       1.0    2.0
        1  absolute     2       1.0   12.0
    """
    import pandas as pd

    named = _named(methods)
    check_between(holdout, "holdout", 0, 1)
    key_names, read_by_model = Names.from_keywords(columns), []
    if isinstance(forecaster := cv_df, ForecasterAdapter):
        cv_df = _backtest(
            forecaster, list(named.values()), n_windows or 30 + 2 * forecaster.horizon
        )
        model, key_names = forecaster.model_name, forecaster._names
        history = forecaster._training_panel().frame.to_native()
        read_by_model, freq = forecaster.covariates, forecaster._training_panel().grid
    required = key_names.cutoff, key_names.target
    rows, _ = read_forecast_rows(
        Schema(key_names), cv_df, "cv_df", history=history, required=required, freq=freq
    )
    assert rows.origins is not None
    model = find_model(
        model,
        rows.frame,
        [*key_names.keys, *(name for m in named.values() for name in m.inputs._columns_read)],
    )
    split = np.quantile(rows.origins, 1 - holdout, method="higher")
    if split == rows.origins.min():
        raise InvalidInput("cv_df has no cutoff before the holdout. Backtest more windows.")
    known = np.where(rows.dates <= split, rows.finite(key_names.target), np.nan)
    earlier = with_arrays(rows.frame, {key_names.target: known})[
        np.flatnonzero(rows.origins < split)
    ]
    later = rows.frame[np.flatnonzero(rows.origins >= split)]

    shared = {f"{name}_col": value for name, value in vars(key_names).items()}
    # Both parts keep the calendar that the whole backtest shows.
    shared |= {"history": history, "freq": rows.grid}

    def scores(name: str, frame: Any, levels: Sequence[float], side: str | None = None) -> Any:
        table = evaluate_frame(
            frame, model, season_length=season_length, side=side, **shared
        ).overall
        return table[table["level"].isin(levels)].assign(method=name)

    tables = []
    for name, method in named.items():
        fitted = method._calibrate_frames(
            key_names, earlier.to_native(), model, history, rows.grid, read_by_model
        )
        table = scores(name, replay(fitted, later.to_native()), method.levels, method.side)
        tables.append(table.assign(bounds=_what_it_bounds(method)))
    if interval_columns(later.columns, model):
        plain = [m for m in named.values() if _what_it_bounds(m) == _STEPS]
        table = scores(_OWN, later.to_native(), [level for m in plain for level in m.levels])
        tables.append(table.assign(bounds=_STEPS))

    table = pd.concat([table for table in tables if len(table)])
    score = "msis" if "msis" in table and table["msis"].notna().all() else "winkler"
    table = table.sort_values(["level", "bounds", score], kind="stable", ignore_index=True)
    table.insert(0, "method", table.pop("method"))
    table.insert(2, "rank", table.groupby(["level", "bounds"]).cumcount() + 1)
    if table["bounds"].nunique() == 1:
        del table["bounds"]
    return from_pandas(table, rows.frame.implementation.value)


def _what_it_bounds(method: Method) -> str:
    what = "totals" if method.cumulative else _STEPS
    what = f"paths of {what}" if method.joint else what
    return what if method.side == "both" else f"{what}, {method.side}"


def _named(methods: Sequence[Method] | Mapping[str, Method]) -> dict[str, Method]:
    listed = list(methods.values() if isinstance(methods, Mapping) else methods)
    if not listed or not all(isinstance(method, Method) for method in listed):
        raise InvalidInput(
            f"methods must hold method objects such as SplitConformal(); got {methods!r}."
        )
    if isinstance(methods, Mapping):
        return dict(methods)
    classes = [type(method).__name__ for method in listed]
    return {
        name if classes.count(name) == 1 else repr(m): m
        for name, m in zip(classes, listed, strict=True)
    }


def _backtest(forecaster: ForecasterAdapter, methods: list[Method], n_windows: int) -> Any:
    """One backtest with the quantiles that any method needs, and those of the model's own row."""
    quantiles = set()
    for method in methods:
        method._check_forecaster(forecaster)
        quantiles.update(method.quantile_levels)
        if forecaster.supports(SupportsQuantiles):
            own = {rounded(0.5 + sign * level / 200) for level in method.levels for sign in (-1, 1)}
            quantiles |= own & set(forecaster.available_quantiles or own)
    columns = [*forecaster.covariates, *(name for m in methods for name in m.inputs._columns_read)]
    return forecaster._backtest_frame(
        Windows(n_windows, 1), False, sorted(quantiles), False, columns
    ).to_native()
