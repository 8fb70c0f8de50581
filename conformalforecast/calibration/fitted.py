"""One model's part of a calibrator: its state, and the steps that read and change it."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.calibration import arrays, monitoring, own_columns
from conformalforecast.calibration.clock import confirmed, next_date
from conformalforecast.calibration.evidence import Evidence
from conformalforecast.calibration.ledger import Ledger, newest_errors, verdicts
from conformalforecast.calibration.options import Options
from conformalforecast.calibration.reading import Reading
from conformalforecast.calibration.request import Request
from conformalforecast.core.alignment import locate
from conformalforecast.core.arrays import Array, grown, take_or, take_steps
from conformalforecast.core.distribution import Distribution, Issued
from conformalforecast.core.domain import Domain
from conformalforecast.core.engine import Outcomes
from conformalforecast.core.errors import (
    InvalidInput,
    OverlapWarning,
    SeasonWarning,
    UnsupportedOperation,
)
from conformalforecast.core.forecasts import Forecasts, ScaledForecasts
from conformalforecast.core.history import NEVER, NO_HISTORY, History, Past, date_range, later_of
from conformalforecast.core.overrun import Overrun
from conformalforecast.core.paths import ErrorPaths
from conformalforecast.core.replay import replay
from conformalforecast.core.vintages import Vintages
from conformalforecast.frames.past import past_of
from conformalforecast.frames.past_totals import with_total_actuals
from conformalforecast.frames.reader import read_actuals
from conformalforecast.frames.schema import Schema

Change = Callable[[], None]
"""What a call leaves to be done to the state. It is put off, since another model may yet refuse."""


@dataclass(frozen=True)
class PredictionResult:
    """A forecast on arrays, as `Calibrator.predict` returns it.

    Args:
        point: (series, 1, step) forecasts, or their running totals with `cumulative=True`.
        interval: The bounds, shaped as by `Calibrator.interval`.
        levels: The levels of the bounds in percent, rising.

    Examples:
        >>> result = PredictionResult(np.zeros((1, 1, 1)), np.array([[[[-1.0, 1.0]]]]), [90.0])
        >>> lower, upper = np.moveaxis(result.interval, -1, 0)
        >>> (upper - lower).item()
        2.0
    """

    point: Array
    interval: Array
    levels: list[float]


@dataclass(repr=False, eq=False)
class FittedModel:
    method: Options
    schema: Schema
    engine: Vintages
    evidence: Evidence
    past: Past
    ledger: Ledger
    paths: ErrorPaths | None
    """None where the engine keeps the whole backtest, or where there are no dates."""
    domain: Domain

    @property
    def name(self) -> str:
        return self.schema.model

    @property
    def horizon(self) -> int:
        return self.ledger.horizon

    @property
    def series_scored(self) -> int:
        return len(self.evidence.counts)

    @property
    def borrowed_ids(self) -> list[Any]:
        return self.schema.ids[self._is_short_of_scores()].tolist()

    @property
    def borrowed_groups(self) -> list[Any]:
        if (labels := self.schema.groups) is None:
            return []
        return labels[~np.isin(np.arange(len(labels)) + 1, self.evidence.served_groups)].tolist()

    @property
    def error_paths(self) -> ErrorPaths | None:
        """The backtest's newest paths of signed errors."""
        backtest = self.engine._kept_backtest
        return self.paths if backtest is None else ErrorPaths.of(backtest)

    def dated_schema(self) -> Schema:
        if self.schema.grid is None:
            raise UnsupportedOperation(
                "This calibrator was fitted on arrays, so it knows no ids or dates. Use `interval` "
                "and `update`, or calibrate with `calibrate_frame` or `calibrate_cv`."
            )
        return self.schema

    def read_frame(self, forecast_df: Any, history: Any) -> Reading:
        return Reading.of_frame(self.dated_schema(), self.past, self.ledger, forecast_df, history)

    def read_forecast(self, forecaster: ForecasterAdapter, df: Any, X_df: Any) -> Reading:
        schema = self.dated_schema()
        return Reading.of_forecaster(schema, self.past, self.ledger, forecaster, df, X_df)

    def conformalize(self, reading: Reading, request: Request) -> tuple[Any, Change]:
        schema, distribution = reading.schema, self.distribution(reading.forecasts, reading.seen)
        bounds, values = request.answer(distribution, schema, self.series_scored)
        issued = distribution.issued
        columns = reading.columns(
            request.tables(schema.model, issued.forecasts.point, bounds, values)
        )
        if own_columns.stands_as_it_is(reading, self.method, self.ledger, issued, columns):
            return reading.result(reading.shown.clone(), {}), _nothing
        shown = own_columns.set_apart(reading, self.method, self.ledger, columns)
        result = reading.result(shown, columns)
        if reading.overrun.extra:
            issued = issued.take(slice(reading.overrun.count))
        self.warn_about(issued.forecasts, schema, request)

        now, past = reading.now, reading.past

        def change() -> None:
            first_origins = self._record(issued, len(schema.ids), now)
            if past is not None:
                self.remember(past, first_origins)
            self.schema = schema

        return result, change

    def explain(self, reading: Reading) -> Any:
        scaled, names = self._scaled(reading.forecasts, reading.seen), reading.schema.names
        tables = self.engine._explanation(scaled, reading.seen)
        if not self.domain.is_plain:
            widest = self.distribution(reading.forecasts, reading.seen).issued.bounds[:, :, -1]
            tables |= self.engine._interval_columns(widest, tables.get("median", scaled.point))
        explained = np.stack([tables["lower"], tables["upper"]], axis=-1)
        if own_columns.has_lost_inputs(reading, self.method, self.ledger, explained):
            raise InvalidInput(
                "forecast_df holds intervals that this calibrator issued, and no longer the inputs "
                "that they came from. Explain the frame that you gave to `conformalize`, or use "
                "`explain(df=, X_df=)` as you did `forecast`, before you observe more actuals."
            )
        if "reason" not in tables:
            is_short = take_or(self._is_short_of_scores(), scaled.series, True)
            tables["reason"] = monitoring.plain_reasons(self.method, is_short, self.horizon)
        kept = names.id, names.cutoff, names.time, reading.schema.model
        shown = reading.shown.select(name for name in kept if name in reading.shown.columns)
        return reading.result(shown, reading.columns(tables, ("lower", "upper", "median")))

    def observe(self, actuals_df: Any) -> Change:
        known = later_of(self.past.actuals.last, self.ledger.learned_until)
        rows, arrived = read_actuals(self.dated_schema(), actuals_df, "actuals_df", known)
        if rows is None or not len(arrived.values):
            return _nothing
        schema, engine, ledger = rows.schema, self.engine, self.ledger
        valued = rows.where(~np.isnan(rows.finite(schema.names.target)))
        now = next_date(ledger, valued, valued.dates, [self.past.actuals], are_actuals=True)
        arrived = with_total_actuals(schema, self.past.actuals, arrived, is_exact=True)
        past = self.past.merged(past_of(schema, rows, arrived))
        changes = list(ledger.changes(arrived, past.actuals))
        if changes and engine._reads_errors:
            past = past.merged(Past(errors=newest_errors(ledger.scorer, changes)))

        def change() -> None:
            if changes and engine.ADAPTS:
                ledger.teach(engine, changes, len(schema.ids), now)
            last_dates = confirmed(arrived.last, now)
            ledger.commit(changes, last_dates)
            self.remember(past, last_dates)
            self.schema = schema

        return change

    def interval(self, predictions: ArrayLike, columns: arrays.Columns) -> Array:
        forecasts, _, schema = arrays.read_arrays(
            self.schema, predictions, None, columns, self.horizon
        )
        return self._on_arrays(
            schema, self._from_now(forecasts), self.past, len(schema.ids)
        ).interval

    def update(self, prediction: ArrayLike, truth: ArrayLike, columns: arrays.Columns) -> None:
        if not self.method.IS_ONLINE:
            raise UnsupportedOperation(
                f"{type(self.method).__name__} is calibrated once and has no `update`. Calibrate "
                "again, or use an online method."
            )
        forecasts, _, schema = arrays.read_arrays(
            self.schema, prediction, truth, columns, self.horizon
        )
        self.method.scorer.targets(forecasts)  # Refuses a bad scale before any change.
        windows = len(forecasts) // len(schema.ids)
        for window in range(windows):
            self._update(self._from_now(forecasts.take(slice(window, None, windows))))
        self.schema = schema

    def predict(
        self, forecaster: ForecasterAdapter, history: ArrayLike, columns: arrays.Columns
    ) -> PredictionResult:
        matrix = forecaster._read_history(history)
        codes, schema = arrays.series_codes(self.schema, forecaster, len(matrix))
        origins = locate(forecaster._known_past(self.past.actuals.padded(len(schema.ids))), matrix)
        output = forecaster._forecast_array(matrix, arrays.wanted_quantiles(schema, forecaster))
        forecasts, schema = arrays.read_prediction(schema, output, codes, origins[:, None], columns)
        past = replace(self.past, actuals=History.from_matrix(matrix, origins).recoded(codes))
        return self._on_arrays(schema, forecasts, past, len(matrix))

    def replay(self, whole: Forecasts, past: Past) -> tuple[Issued, Overrun]:
        """What would have been issued, had the forecasts come one by one. Changes nothing."""
        engine, past = self.engine, past.merged(Past.of_covariates(whole))
        if engine._reads_errors:
            past = past.merged(Past(errors=History.of_errors(whole)))
        forecasts, overrun = Overrun.fold(whole, self.horizon, self.method.cumulative)
        if not engine.ADAPTS:
            return self.distribution(forecasts, past).issued, overrun
        prepared = engine._prepare(self._scaled(forecasts, past), past)
        bounds, medians = replay(copy.deepcopy(engine), prepared, domain=self.domain)
        return Issued(prepared, bounds, {}, medians), overrun

    def overlaps(self, forecasts: Forecasts) -> Array:
        """Which rows have an origin before actuals that the bounds already rest on."""
        return forecasts.origin < take_or(self.ledger.learned_until, forecasts.series, -NEVER)

    def remember(self, past: Past, now: Array) -> None:
        """Keep as much of the past as forecasts from each series' date `now` on can need."""
        now = later_of(now, self.evidence.last_date, self.ledger.observed_until)
        actuals = past.actuals.padded(len(now))
        now = grown(now, len(actuals.first), -NEVER)
        now = np.minimum(np.where(now == -NEVER, now.max(), now), actuals.last)
        # A late actual settles a total only together with the other parts of that sum.
        has_totals = self.method.cumulative or self.schema.hierarchy is not None
        late_totals = self.ledger.expiry + 1 if has_totals else 0
        memory = max(self.engine._memory, late_totals)
        errors = past.errors if self.engine._reads_errors else NO_HISTORY
        self.past = Past(actuals, errors, past.covariates).between(now - self.horizon - memory)

    def _is_short_of_scores(self) -> Array:
        count = len(self.schema.ids)
        scores = grown(self.evidence.counts, count)
        if self.engine.ADAPTS:
            scores = scores + grown(self.ledger.tally, count)[:, :, 0].min(axis=1)
        return scores < max([self.method.scorer.needed, *self.engine.newest.pooling.fewest_own])

    def _scaled(self, forecasts: Forecasts, past: Past) -> ScaledForecasts:
        return self.engine.scaled(self.method.scorer.targets(forecasts), past)

    def distribution(self, forecasts: Forecasts, past: Past) -> Distribution:
        """The distribution of each forecast. Nothing after a row's origin is read from `past`."""
        distribution = self.engine._distribution(self._scaled(forecasts, past), past)
        issued = distribution.issued.within(self.domain)
        # The engine's intervals stand for the method's levels, at whatever rates it worked them out.
        return replace(distribution, scorer=self.method.scorer, issued=issued, domain=self.domain)

    def warn_about(self, forecasts: Forecasts, schema: Schema, request: Request) -> None:
        if overlapping := int(self.overlaps(forecasts).sum()):
            warnings.warn(
                f"{overlapping:,} of {len(forecasts):,} forecasts overlap actuals that the "
                "calibrator has already learned from, so their intervals are not out of sample.",
                OverlapWarning,
                stacklevel=4,
            )
        if (is_early := self.engine.borrows_later(forecasts, request.rarest_rate)).any():
            early = np.unique(forecasts.series[is_early])
            warnings.warn(
                f"The intervals of {len(early):,} series, such as "
                f"{', '.join(map(schema.name_of, early[:3]))}, are not out of sample. They end before "
                "the others, and what was fitted up to their origin has too few scores for the widest "
                "level or quantile, so they borrow later ones. Calibrate at that level, backtest more "
                "windows, or leave those series out.",
                OverlapWarning,
                stacklevel=4,
            )
        rhythm = self.evidence.rhythm
        shifted = int(rhythm.is_broken(forecasts.series, forecasts.origin).sum())
        if shifted and not self.engine._knows_seasons:
            warnings.warn(
                f"{shifted:,} of {len(forecasts):,} forecasts start at a point of the season, such as a "
                f"time of day, that no backtest origin had: those were multiples of {rhythm.every} "
                "dates apart. Each step then has other errors, so the intervals may not cover. "
                "Calibrate on origins like these or with step_size=1, or use AutoConformal.",
                SeasonWarning,
                stacklevel=4,
            )

    def _record(self, issued: Issued, series: int, now: int) -> Array:
        """Keep intervals for `observe`. Returns each series' first origin among them, or `-NEVER`."""
        forecasts = issued.forecasts
        first_origins, _ = date_range(forecasts.series, forecasts.origin, series)
        first_origins = confirmed(first_origins, now)
        self.ledger.expire(first_origins)
        # The actuals of calibration windows were counted then.
        is_new = forecasts.origin > take_or(self.evidence.last_origin, forecasts.series, -NEVER)
        if is_new.any():
            kept = self.engine._to_keep(issued)
            kept = kept if is_new.all() else kept.take(np.flatnonzero(is_new))
            self.ledger.record(kept, now, to_teach=self.engine.ADAPTS)
        return first_origins

    def _from_now(self, forecasts: Forecasts) -> Forecasts:
        """Arrays have no dates, so their forecasts are taken to start where each history ends."""
        last = grown(self.past.actuals.last, len(self.schema.ids), -NEVER)
        return replace(forecasts, origin=np.where(last == -NEVER, 0, last)[forecasts.series])

    def _on_arrays(
        self, schema: Schema, forecasts: Forecasts, past: Past, series: int
    ) -> PredictionResult:
        distribution, request = self.distribution(forecasts, past), Request.read(self.method)
        bounds, _ = request.answer(distribution, schema, self.series_scored)
        bounds = bounds.astype(forecasts.point.dtype, copy=False)
        bounds = bounds.reshape(series, -1, *bounds.shape[1:])
        bounds = bounds if len(request.levels) > 1 else bounds[..., 0, :]
        point = distribution.issued.forecasts.point.reshape(series, -1, self.horizon)
        return PredictionResult(point, bounds, request.levels)

    def _update(self, forecasts: Forecasts) -> None:
        """Issue one forecast a series, and judge all its steps at once."""
        engine, issued = self.engine, self.distribution(forecasts, self.past).issued
        assert issued.forecasts.actual is not None
        actual = np.where(issued.forecasts.is_forecast, issued.forecasts.actual, np.nan)
        score = engine._scores(issued.forecasts, actual)
        rows, step = np.nonzero(~np.isnan(score[:, :, 0, 0]))
        if not len(rows):
            return
        missed = engine._missed(issued, actual, score)
        engine.learn(Outcomes._at(rows, step, engine.scorer, issued, score, missed))
        # These outcomes are not kept, so the engine can never be taken back to before them.
        self.ledger.journal.checkpoints.clear()
        counts = verdicts(engine.scorer, issued.bounds, actual)
        self.ledger.count(forecasts.series, slice(None), counts)
        first_step = take_steps(forecasts, slice(1))
        errors = History.of_errors(first_step) if engine._reads_errors else NO_HISTORY
        past = self.past.merged(Past(History.from_actuals(first_step), errors))
        self.remember(past, past.actuals.last)


def _nothing() -> None:
    """The change of a call that leaves the state as it is."""
