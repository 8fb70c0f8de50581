"""Forecasting from all origins of a panel with statsforecast models, a series at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from conformalforecast.adapters.isolation import isolated
from conformalforecast.adapters.origins import Origins, Prediction, progress
from conformalforecast.adapters.stats_data import StoredFit, StoredFits
from conformalforecast.adapters.stats_fallbacks import Fallback
from conformalforecast.adapters.stats_fit import agree
from conformalforecast.adapters.stats_models import repeated_cycle
from conformalforecast.adapters.stats_runner import Runner, SeriesTask
from conformalforecast.core.arrays import Array, run_starts
from conformalforecast.core.errors import InvalidInput

# Fitted models are kept for later backtests of the same windows, up to this many series.
_MAX_KEPT_FITS = 10_000


@dataclass(frozen=True)
class PanelRun:
    """Origins, with their values as the library would hand them over."""

    origins: Origins
    past: Array
    """For each row of the panel, the target and then the exogenous columns."""
    ahead: Array | None
    """(origin, step, column) exogenous values."""
    workers: int
    stored: StoredFits | None = None
    """The user's fits, which no backtest is given."""
    is_training: bool = False
    """Whether the panel is `train_df`, which may be longer or shorter than the data of the fits."""

    def of_all(
        self, runners: Sequence[Runner], fits: dict[Any, Any] | None
    ) -> tuple[Prediction, list[Fallback]]:
        """The forecasts of an ensemble's members. `fits` is read, and gains those worth keeping."""
        members, fallbacks = [], []
        kept = fits if len(self.origins.panel) <= _MAX_KEPT_FITS else None
        for runner in runners:
            with isolated(quiet=runner.is_backtest):
                values = self._by_repeating(runner)
                if values is None:
                    values, errors = self._by_series(runner, kept)
                    fallbacks += self._fallbacks(runner, errors)
            # The library's forecasts have the precision of its data.
            members.append(values.astype(self.past.dtype, copy=False))
        values = np.stack(members, axis=-1, dtype=np.float64)
        quantiles = values[:, :, 1:].mean(axis=-1)
        # A variance may be infinite on a handful of values.
        quantiles[np.isinf(quantiles)] = np.nan
        return Prediction(values[:, :, 0], quantiles), fallbacks

    def _by_repeating(self, runner: Runner) -> Array | None:
        """A naive model's points, if the library gives the same from the shortest and longest history."""
        origins, cycle = self.origins, repeated_cycle(runner.fitter.model)
        if not cycle or runner.fitter.quantiles:
            return None
        history = replace(origins.panel.by_row, values=self.past[:, 0])
        last = history.window(origins.series, origins.length - cycle, min(cycle, origins.horizon))
        values = last[:, np.arange(origins.horizon) % cycle, None]
        for origin in {origins.length.argmin(), origins.length.argmax()}:
            try:
                result = runner(self._task(runner, slice(origin, origin + 1), None))
            except InvalidInput:
                return None
            if result.failure or result.fallbacks or not agree(result.values[0], values[origin]):
                return None
        return values

    def _by_series(
        self, runner: Runner, fits: dict[Any, Any] | None
    ) -> tuple[Array, dict[int, str]]:
        """(origin, step, output) values, and by origin the errors that the fallback made up for."""
        origins, starts = self.origins, run_starts(self.origins.series).tolist()
        spans = list(map(slice, starts, [*starts[1:], len(origins)]))
        tasks = (self._task(runner, span, fits) for span in spans)
        results = progress(runner.map(tasks, len(spans), self.workers), len(spans))
        values = np.empty((len(origins), origins.horizon, 1 + len(runner.fitter.quantiles)))
        errors: dict[int, str] = {}
        failures = []
        for span, result in zip(spans, results, strict=True):
            values[span] = result.values
            errors |= {span.start + number: error for number, error in result.fallbacks.items()}
            if result.failure:
                length = 0 if result.is_excused else origins.length[span.stop - 1]
                failures.append((length, result.failure))
            if fits is not None and result.fits:
                fits[self._key(runner, span)] = result.fits
        if failures:
            # Shortness excuses a series too, but one as long as those that worked is not short.
            length, failure = max(failures, key=lambda pair: pair[0])
            worked = origins.length[~np.isnan(values).all(axis=(1, 2))]
            if not len(worked) or length >= np.median(worked):
                raise failure
        return values, errors

    def _task(self, runner: Runner, span: slice, fits: dict[Any, Any] | None) -> SeriesTask:
        origins, panel = self.origins, self.origins.panel
        series = origins.series[span.start]
        # Copies, since a model may edit what it is given.
        rows = self.past[slice(*panel.by_row.offsets[series : series + 2])].copy(order="K")
        return SeriesTask(
            name=panel.schema.name_of(series),
            rows=rows,
            X_future=None if self.ahead is None else self.ahead[span].copy(),
            lengths=origins.length[span].tolist(),
            is_short=bool(origins.window[span.start] > 0),
            fits=dict(fits.get(self._key(runner, span), {})) if fits else {},
            stored=self._stored_fit(runner, span.start, rows),
        )

    def _key(self, runner: Runner, span: slice) -> tuple[str, int]:
        return repr(runner.fitter.model), self.origins.series[span.start]

    def _stored_fit(self, runner: Runner, origin: int, rows: Array) -> StoredFit | None:
        if self.stored is None:
            return None
        end = self._last_times[origin] if self.is_training else None
        return self.stored.find(repr(runner.fitter.model), self._ids[origin], rows, end)

    def _fallbacks(self, runner: Runner, errors: dict[int, str]) -> list[Fallback]:
        if not errors:
            return []
        names = repr(runner.fitter.model), repr(runner.fitter.fallback)
        cutoffs = self.origins.times[list(errors)]
        return [
            Fallback(self._ids[origin], cutoff, *names, errors[origin])
            for origin, cutoff in zip(errors, cutoffs, strict=True)
        ]

    @cached_property
    def _ids(self) -> list[Any]:
        return self.origins.panel.schema.ids[self.origins.series].tolist()

    @cached_property
    def _last_times(self) -> Array:
        panel = self.origins.panel
        return panel.frame[panel.names.time][self.origins.last_rows].to_numpy()
