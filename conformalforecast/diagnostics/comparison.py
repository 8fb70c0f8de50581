"""Ranking methods on one backtest."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.adapters.origins import Windows
from conformalforecast.core.capabilities import SupportsQuantiles
from conformalforecast.core.checks import check_between
from conformalforecast.core.errors import InvalidInput
from conformalforecast.diagnostics.evaluation import replay_model
from conformalforecast.diagnostics.intervals import STEPS, read_intervals, what_is_bounded
from conformalforecast.diagnostics.ranking import Entry, ranked
from conformalforecast.diagnostics.scorecard import Scorecard
from conformalforecast.frames.columns import Frame, from_pandas, with_arrays
from conformalforecast.frames.models import Models, QuantileCols, choose_models, find_models
from conformalforecast.frames.naming import Names, interval_columns, rounded
from conformalforecast.frames.reader import read_forecast_rows
from conformalforecast.frames.rows import Rows
from conformalforecast.frames.schema import Schema
from conformalforecast.methods.assembly import from_dated
from conformalforecast.methods.base import Method

_OWN = "model's own"


def compare(
    methods: Sequence[Method] | Mapping[str, Method],
    cv_df: Any,
    model: Models = None,
    *,
    history: Any = None,
    quantile_cols: QuantileCols = None,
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
            own settings take the place of `history`, `freq` and `**columns`.
        model: The forecast column, or a list of them. By default all, as for `calibrate_frame`.
        history: Ids, dates and actuals. With it the ranking is by MSIS; without it, or where MSIS
            is NaN, by Winkler score.
        quantile_cols: As for `calibrate_frame`.
        season_length: The lag of MSIS's scale. By default it comes from the frequency.
        holdout: The share of the backtest, newest by the calendar, on which methods are scored.
        n_windows: For an adapter, the windows to backtest. By default 30 + 2 x horizon.
        freq: A pandas or polars frequency, or a whole number. Inferred if left out.
        **columns: `id_col`, `time_col`, `target_col` and `cutoff_col`.

    Returns:
        One row for each level and method, the best first: `method`, `level`, `rank` and the figures
        of `Report.to_frame`. Several models get a `model` column, and are ranked together.
        Methods that bound different things, such as steps and totals, are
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
    named, names = _named(methods), Names.from_keywords(columns)
    check_between(holdout, "holdout", 0, 1)
    entries = []
    if isinstance(cv_df, ForecasterAdapter):
        parts, panel = cv_df._by_model(), cv_df._training_panel()
        chosen = {name: parts[name] for name in choose_models(model, list(parts))}
        for part, method in product(chosen.values(), named.values()):
            method._check_forecaster(part)
        history, backend = panel.frame.to_native(), panel.frame.implementation.value
        for name, part in chosen.items():
            backtest = _backtest(part, list(named.values()), n_windows or 30 + 2 * part.horizon)
            rows, _ = _read(panel.names, backtest, history, panel.grid)
            trial = _Trial.of(rows, history, holdout, season_length)
            entries += trial.entries(named, name, {}, part.covariates)
    else:
        rows, past = _read(names, cv_df, history, freq)
        trial, backend = (
            _Trial.of(rows, history, holdout, season_length),
            rows.frame.implementation.value,
        )
        read = [*names.keys, *(name for m in named.values() for name in m.inputs._columns_read)]
        covariates = past.frame.columns if past else ()
        find = partial(find_models, model, rows.frame, read, quantile_cols, covariates=covariates)
        served = {
            label: find(need_quantiles=bool(method.inputs.quantiles))
            for label, method in named.items()
        }
        for name, own in ChainMap(*served.values()).items():
            its_methods = {label: named[label] for label in named if name in served[label]}
            entries += trial.entries(its_methods, name, own)
    table = ranked(entries)
    return from_pandas(
        table if table["model"].nunique() > 1 else table.drop(columns="model"), backend
    )


@dataclass(frozen=True)
class _Trial:
    """A backtest, cut at the first cutoff of its holdout."""

    earlier: Rows
    past: Rows | None
    later: Frame
    history: Any
    season_length: int | None

    @classmethod
    def of(cls, rows: Rows, history: Any, holdout: float, season_length: int | None) -> _Trial:
        assert rows.origins is not None
        names = rows.schema.names
        split = np.quantile(rows.origins, 1 - holdout, method="higher")
        if split == rows.origins.min():
            raise InvalidInput("cv_df has no cutoff before the holdout. Backtest more windows.")
        known = np.where(rows.dates <= split, rows.finite(names.target), np.nan)
        earlier = with_arrays(rows.frame, {names.target: known})[
            np.flatnonzero(rows.origins < split)
        ]
        later = rows.frame[np.flatnonzero(rows.origins >= split)]
        # Both parts keep the calendar that the whole backtest shows.
        return cls(
            *_read(names, earlier.to_native(), history, rows.grid), later, history, season_length
        )

    def entries(
        self,
        methods: Mapping[str, Method],
        model: str,
        quantile_cols: Mapping[float, str],
        read_by_model: Sequence[str] = (),
    ) -> list[Entry]:
        """Each method around one model, and the model's own intervals."""
        found, later = [], self.later.to_native()
        for label, method in methods.items():
            read = method._read_model(self.earlier, self.past, model, quantile_cols, read_by_model)
            issued = replay_model(from_dated(method, *read), later)
            card = self._card(issued, model, method.levels, side=method.side)
            found.append(Entry({"model": model, "method": label}, _what_it_bounds(method), card))
        asked = {n for m in methods.values() if _what_it_bounds(m) == STEPS for n in m.levels}
        own = interval_columns(self.later.columns, model, quantile_cols)
        if levels := sorted(asked & own.keys()):
            card = self._card(later, model, levels, quantile_cols=quantile_cols)
            found.append(Entry({"model": model, "method": _OWN}, STEPS, card))
        return found

    def _card(self, frame: Any, model: str, levels: list[float], **options: Any) -> Scorecard:
        schema, grid = Schema(self.earlier.schema.names), self.earlier.grid
        (intervals,) = read_intervals(
            schema, frame, model, history=self.history, freq=grid, **options
        )
        return Scorecard(intervals.at_levels(levels), self.season_length)


def _read(names: Names, cv_df: Any, history: Any, freq: Any) -> tuple[Rows, Rows | None]:
    required = names.cutoff, names.target
    return read_forecast_rows(
        Schema(names), cv_df, "cv_df", history=history, required=required, freq=freq
    )


def _what_it_bounds(method: Method) -> str:
    return what_is_bounded(method.side, is_total=method.cumulative, is_joint=method.joint)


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
        quantiles.update(method.quantile_levels)
        if forecaster.supports(SupportsQuantiles):
            own = {rounded(0.5 + sign * level / 200) for level in method.levels for sign in (-1, 1)}
            quantiles |= own & set(forecaster.available_quantiles or own)
    columns = [*forecaster.covariates, *(name for m in methods for name in m.inputs._columns_read)]
    return forecaster._backtest_frame(
        Windows(n_windows, 1), False, sorted(quantiles), False, columns
    ).to_native()
