"""The base class of methods: configuration, and the three ways to calibrate it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.calibration import reading
from conformalforecast.calibration.calibrator import Calibrator
from conformalforecast.calibration.engines.base import Engine, Job
from conformalforecast.calibration.engines.fixed import FixedEngine
from conformalforecast.calibration.options import Options
from conformalforecast.calibration.pipeline import Pipeline
from conformalforecast.calibration.support import Support, too_few
from conformalforecast.core.arrays import check_count
from conformalforecast.core.errors import InvalidInput, UnsupportedCapability
from conformalforecast.core.forecasts import SPREAD, Forecasts
from conformalforecast.core.history import History, Past
from conformalforecast.frames.columns import read_frame
from conformalforecast.frames.keys import Keys, Rows
from conformalforecast.frames.labels import Labels
from conformalforecast.frames.layout import Layout
from conformalforecast.frames.names import Names, find_model, model_quantile_column


@dataclass(frozen=True, kw_only=True)
class Method(Options):
    """Immutable configuration. Calibrating it returns a separate `Calibrator`."""

    def fit_engine(self, job: Job) -> Engine:
        """The fitted state. By default, the conformal order statistic of each cell's scores."""
        return FixedEngine.fit(job, keep=job.season_length is not None)

    def fit(self, predictions: ArrayLike, truths: ArrayLike, **columns: ArrayLike) -> Calibrator:
        """Calibrate on arrays. Windows are taken to be oldest first and one date apart.

        Args:
            predictions: (series, window, step). With a quantile score, a last axis holds
                `quantile_levels`.
            truths: (series, window, step). NaN means not observed.
            **columns: Arrays for the columns that `by`, a score's `scale` or weights name.
        """
        layout = self._layout(Keys(), "model", list(columns))
        backtest, gapless = reading.read_arrays(layout, predictions, truths, columns)
        layout.keys.ids = Labels(np.arange(backtest.series[-1] + 1))
        return self._calibrator(layout, backtest, None, gapless=gapless)

    def calibrate(
        self,
        forecaster: ForecasterAdapter,
        histories: Sequence[ArrayLike],
        truths: ArrayLike,
        **columns: ArrayLike,
    ) -> Calibrator:
        """Calibrate on windows of your choosing.

        Args:
            forecaster: An adapter.
            histories: One (series, time) array for each window, oldest first.
            truths: (series, window, step): what followed each history.
            **columns: As for `fit`.
        """
        layout = self._adapter_layout(forecaster, list(columns))
        if forecaster.panel is None and len(histories):
            layout.keys.ids = Labels(np.arange(len(forecaster.read_history(histories[0]))))
        self._check_windows(len(histories), len(layout.keys.ids), forecaster.horizon)
        if self.LEARNS_FROM_PAST:
            layout.band = tuple(
                model_quantile_column(layout.model, q) for q in forecaster.own_band()
            )
        backtest, history = reading.read_windows(
            layout, forecaster, histories, truths, columns, History.empty(), held_out=True
        )
        backtest = backtest.take(np.lexsort((backtest.origin, backtest.series)))
        return self._calibrator(layout, backtest, history).using(forecaster)

    def calibrate_cv(
        self,
        forecaster: ForecasterAdapter,
        n_windows: int = 24,
        *,
        step_size: int = 1,
        refit: bool | int = False,
    ) -> Calibrator:
        """Backtest a forecaster on the end of its `train_df`, and calibrate on the errors.

        Args:
            forecaster: An adapter with a `train_df`.
            n_windows: Windows per series. A short series keeps as many as it has.
            step_size: Dates between one origin and the next.
            refit: Fit the model once (False), at every window (True), or every so many windows.
        """
        layout = self._adapter_layout(forecaster, None)
        panel = forecaster.training_panel()
        for name in (self.by, *layout.columns):
            if name is not None and name not in forecaster.available_columns():
                raise InvalidInput(f"train_df has no column {name!r} that is known in advance.")
        self._check_windows(check_count(n_windows, "n_windows"), len(panel), forecaster.horizon)
        cv_df = forecaster.backtest(
            n_windows,
            step_size=step_size,
            refit=refit,
            quantiles=layout.quantiles or (forecaster.own_band() if self.LEARNS_FROM_PAST else ()),
            partial=self.LEARNS_FROM_PAST,
        )
        rows = self._read_rows(layout, cv_df, None, forecaster.covariates)
        backtest, _ = reading.read_backtest(layout, rows, None, forecaster.horizon)
        return self._calibrator(layout, backtest, panel.history).using(forecaster)

    def calibrate_frame(
        self,
        cv_df: Any,
        model: str | None = None,
        *,
        history: Any = None,
        freq: Any = None,
        id_col: str = "unique_id",
        time_col: str = "ds",
        target_col: str = "y",
        cutoff_col: str = "cutoff",
    ) -> Calibrator:
        """Calibrate on a backtest from any library.

        Args:
            cv_df: Ids, dates, cutoffs, actuals and the forecast column. A quantile score also
                reads columns such as `{model}-lo-90`.
            model: The forecast column. Optional if there is only one.
            history: Ids, dates and actuals. It gives better scales to pooled and learned methods
                than the actuals of `cv_df` alone, and serves series that are not in `cv_df`.
            freq: A pandas or polars frequency, or a whole number. Inferred if left out.
        """
        names = Names(id_col, time_col, target_col, cutoff_col)
        present = read_frame(cv_df, "cv_df", names.keys, time_col).columns
        layout = self._layout(Keys(names), find_model(model, present, names), present)
        rows = self._read_rows(layout, cv_df, freq, None)
        history_rows, known = reading.read_history(layout, history)
        backtest, _ = reading.read_backtest(layout, rows, history_rows)
        del rows, history_rows  # Their codes take as much memory as the frame.
        return self._calibrator(layout, backtest, known)

    def calibrate_part(self, sample: Calibrator, cv_df: Any, history: Any = None) -> Calibrator:
        """Calibrate some series of a panel, with the pools and learner fitted on a sample of it."""
        layout = sample.layout.for_other_series()
        rows = layout.keys.read(cv_df, "cv_df", [], cutoffs=True)
        history_rows, known = reading.read_history(layout, history)
        backtest, _ = reading.read_backtest(layout, rows, history_rows, sample.horizon)
        return self._calibrator(layout, backtest, known, shared=sample.pipeline)

    def numeric_columns(self, available: Sequence[str]) -> tuple[str, ...]:
        """The numeric columns that every forecast must come with."""
        return self.active_score.columns

    def choose_covariates(self, known_ahead: Sequence[str] | None) -> Sequence[str] | None:
        """For learned methods: the columns to learn from, or None for all of the frame's."""
        return known_ahead

    def _layout(self, keys: Keys, model: str, available: Sequence[str]) -> Layout:
        quantiles, columns = tuple(self.quantile_levels), self.numeric_columns(available)
        return Layout(
            keys,
            model,
            quantiles=quantiles,
            by=self.by,
            learns=self.LEARNS_FROM_PAST,
            columns=columns,
        )

    def _adapter_layout(self, forecaster: ForecasterAdapter, arrays: list[str] | None) -> Layout:
        """Further columns come from `arrays`, or if that is None from the forecaster's frame."""
        self.check_forecaster(forecaster)
        available = forecaster.available_columns() if arrays is None else arrays
        offered = [*available, *forecaster.available_columns()]
        if SPREAD in self.active_score.columns and SPREAD not in offered:
            raise UnsupportedCapability("Only an ensemble has a spread. Pass a list as model_name.")
        panel = forecaster.panel
        keys = Keys() if panel is None else replace(panel.keys)
        layout = self._layout(keys, forecaster.model_name, available)
        if panel is not None:
            layout.backend = panel.frame.implementation.value
        return layout

    def _read_rows(
        self, layout: Layout, cv_df: Any, freq: Any, known_ahead: Sequence[str] | None
    ) -> Rows:
        rows = layout.keys.read(cv_df, "cv_df", [], cutoffs=True, freq=freq)
        layout.backend = rows.frame.implementation.value
        if self.LEARNS_FROM_PAST:
            layout.choose_extras(rows, self.choose_covariates(known_ahead))
        return rows

    def _scores_needed(self, horizon: int) -> int:
        """For each step. A learned method can pool its steps as a last resort."""
        pools_steps = self.LEARNS_FROM_PAST and not self.joint
        return -(-self.scorer.needed // horizon) if pools_steps else self.scorer.needed

    def _check_windows(self, windows: int, series: int, horizon: int) -> None:
        """Refuse, before any forecasting, a backtest that is certain to be too small."""
        most = windows * (1 if self.pooling == "series" else series)
        if 0 < most < (needed := self._scores_needed(horizon)):
            raise too_few(self, needed, f"these windows give {most}")

    def _calibrator(
        self,
        layout: Layout,
        backtest: Forecasts,
        history: History | None,
        *,
        gapless: bool = False,
        shared: Pipeline | None = None,
    ) -> Calibrator:
        """`history` is None for plain arrays."""
        ids, grid = layout.keys.ids, layout.keys.grid
        support = Support.of(self, backtest, len(ids), gapless=gapless)
        if shared is None or self.pooling == "series":
            support.check(self, self._scores_needed(backtest.horizon), ids)
        season_length = None if history is None else 1 if grid is None else grid.season_length()
        past = Past.empty().merged(history)
        fitted = Pipeline.fit(self, self.fit_engine, backtest, support, past, season_length, shared)
        return Calibrator(self, layout, fitted)
