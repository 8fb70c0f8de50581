"""The fitted object that every method returns."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.calibration import arrays, monitoring, own_columns, saving
from conformalforecast.calibration.clock import confirmed, next_date
from conformalforecast.calibration.evidence import Evidence
from conformalforecast.calibration.ledger import Ledger, newest_errors, verdicts
from conformalforecast.calibration.options import Options
from conformalforecast.calibration.reading import Reading
from conformalforecast.calibration.request import Request
from conformalforecast.core.alignment import locate
from conformalforecast.core.arrays import Array, grown, take_or, take_steps
from conformalforecast.core.checks import check_between
from conformalforecast.core.distribution import Distribution, Issued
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
from conformalforecast.frames.reader import read_actuals
from conformalforecast.frames.schema import Schema

Levels = float | Sequence[float] | None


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
class Calibrator:
    """A calibrated method, made by a method's `fit` and `calibrate` calls or by `load`.

    It gives each forecast a distribution, and reads intervals and quantiles from it. `forecast`,
    `conformalize`, `observe` and `update` change it, but not if they raise.

    Attributes:
        method: The method that was calibrated.
        forecaster: The adapter that `forecast` and `predict` call, or None.

    Examples:
        >>> from conformalforecast import SplitConformal
        >>> SplitConformal(level=80).fit(np.zeros((2, 9, 3)), np.ones((2, 9, 3)))
        <Calibrator of SplitConformal(level=80): 2 series, 3 steps>
    """

    method: Options
    _schema: Schema
    _engine: Vintages
    _evidence: Evidence
    _past: Past
    _ledger: Ledger
    _paths: ErrorPaths | None
    """None where the engine keeps the whole backtest, or where there are no dates."""
    forecaster: ForecasterAdapter | None = field(default=None, init=False)
    _editions: dict[Path, str] = field(default_factory=dict, init=False)
    """Of the files that it has loaded or saved, as they then were."""

    def __repr__(self) -> str:
        size = f"{len(self._schema.ids):,} series, {self.horizon} steps"
        return f"<Calibrator of {self.method!r}: {size}>"

    @property
    def horizon(self) -> int:
        """The number of steps that were calibrated."""
        return self._ledger.horizon

    @property
    def ids(self) -> Array:
        """Every series met so far, in the order of the rows of `interval` and `update`."""
        return self._schema.ids.copy()

    @property
    def borrowed_ids(self) -> list[Any]:
        """The series whose own scores say too little at some step, which borrow the pool."""
        return self._schema.ids[self._is_short_of_scores()].tolist()

    @property
    def borrowed_groups(self) -> list[Any]:
        """The values of `by` that calibration saw too rarely or never, which borrow the pool."""
        if (labels := self._schema.groups) is None:
            return []
        return labels[~np.isin(np.arange(len(labels)) + 1, self._evidence.served_groups)].tolist()

    @property
    def details(self) -> dict[str, Any]:
        """What is particular to the method, such as ACI's working `alpha` or a learner's `strategy`."""
        return self._engine.details(len(self._schema.ids))

    @property
    def pending(self) -> int:
        """How many issued intervals await their actual."""
        return sum(batch.pending for batch in self._ledger.batches)

    @property
    def expired(self) -> int:
        """How many issued intervals were dropped without an actual."""
        return self._ledger.expired

    def conformalize(
        self,
        forecast_df: Any,
        *,
        history: Any = None,
        level: Levels = None,
        quantiles: Sequence[float] = (),
    ) -> Any:
        """Add intervals and quantiles to a frame of forecasts, and remember what was issued.

        Both are read from one distribution, so with equal tails `m-lo-80` equals `m-q-10`. No column
        depends on which others are asked for. `observe` judges the calibrated levels, shown or not.

        Args:
            forecast_df: Ids, dates and the forecast column. Without a cutoff column, it holds one
                forecast a series.
            history: Ids, dates and actuals, for new series or where `observe` is not used.
            level: The coverage in percent, or a list of them. By default the calibrated levels.
            quantiles: Probabilities for calibrated quantile columns, such as `{model}-q-10`.

        Returns:
            The same rows in the same kind of frame, with the `added_columns`. The model's own
            interval columns are renamed, as in `{model}-raw-lo-95`.

        Raises:
            InsufficientCalibrationSamples: The scores are too few for a level or a quantile. The
                message says how many windows would do.
            InvalidInput: A frame, a level or a probability is malformed, a named covariate is absent,
                or a date looks mistyped.
            UnsupportedOperation: The calibrator was fitted on arrays, or is joint and was asked
                for quantiles.

        Warns:
            OverlapWarning: An origin comes before actuals that the calibrator has learned from.
            SeasonWarning: An origin falls at a point of the season that the backtest's never did.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast import SplitConformal
            >>> cv_df = pd.DataFrame({"unique_id": "a", "cutoff": range(19), "ds": range(1, 20)})
            >>> fitted = SplitConformal().calibrate_frame(cv_df.assign(y=range(1, 20), m=0.0))
            >>> forecast_df = pd.DataFrame({"unique_id": ["a"], "ds": 20, "m": 100.0})
            >>> fitted.conformalize(forecast_df, level=80, quantiles=[0.1])
              unique_id  ds      m  m-lo-80  m-hi-80  m-q-10
            0         a  20  100.0     84.0    116.0    84.0
        """
        request = Request.read(self.method, level, quantiles)
        return self._conformalize(self._read_frame(forecast_df, history), request)

    def forecast(
        self,
        df: Any = None,
        X_df: Any = None,
        *,
        level: Levels = None,
        quantiles: Sequence[float] = (),
    ) -> Any:
        """Forecast with intervals and quantiles, and remember what was issued.

        Args:
            df: The history to forecast from; by default the forecaster's `train_df`. It may be
                newer, shorter, a subset of the series or hold new ones.
            X_df: Future covariates, by id and date.
            level: As for `conformalize`.
            quantiles: As for `conformalize`.

        Returns:
            A long frame of ids, dates, the model's own forecast and the `added_columns`.

        Raises:
            InsufficientCalibrationSamples: The scores are too few for a level or a quantile.
            InvalidInput: A frame is malformed, or lacks a covariate that the model reads.
            UnsupportedOperation: The calibrator has no forecaster.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast import SplitConformal
            >>> from conformalforecast.adapters import CallableAdapter
            >>> df = pd.DataFrame({"unique_id": "a", "ds": range(30), "y": range(30)})
            >>> last_value = CallableAdapter(lambda y: y[:, [-1, -1]], horizon=2, train_df=df)
            >>> SplitConformal().calibrate_cv(last_value).forecast(level=50)
              unique_id  ds  model  model-lo-50  model-hi-50
            0         a  30   29.0         28.0         30.0
            1         a  31   29.0         27.0         31.0
        """
        request = Request.read(self.method, level, quantiles)
        return self._conformalize(self._read_forecast(df, X_df), request)

    def explain(
        self, forecast_df: Any = None, *, history: Any = None, df: Any = None, X_df: Any = None
    ) -> Any:
        """Say why each forecast's band is what it is. It changes nothing.

        Args:
            forecast_df: As for `conformalize`. Left out, the forecaster is asked, as in `forecast`.
            history: As for `conformalize`.
            df: As for `forecast`.
            X_df: As for `forecast`.

        Returns:
            The ids, dates and forecasts, with the `lower` and `upper` bound and the `width` of the
            highest calibrated level, and the `reason` for them in words. A learned method adds its
            `median`, each source's weights and width, the tracker's `stretch`, and the inputs that
            were `missing`.

        Raises:
            InvalidInput: A frame is malformed, `forecast_df` comes with `df` or `X_df`, or it is
                a result that has lost the inputs of its intervals.
            UnsupportedOperation: The calibrator was fitted on arrays, or is given no forecasts
                and has no forecaster.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast import SplitConformal
            >>> cv_df = pd.DataFrame({"unique_id": "a", "cutoff": range(19), "ds": range(1, 20)})
            >>> fitted = SplitConformal().calibrate_frame(cv_df.assign(y=2.0, m=0.0))
            >>> why = fitted.explain(pd.DataFrame({"unique_id": ["a"], "ds": 20, "m": 100.0}))
            >>> print(why["width"].item(), why["reason"].item())
            4.0 SplitConformal set the band from this series' own past errors.
        """
        if forecast_df is None and history is None:
            reading = self._read_forecast(df, X_df)
        elif forecast_df is not None and df is None and X_df is None:
            reading = self._read_frame(forecast_df, history)
        else:
            raise InvalidInput("`history` goes with `forecast_df`, and `df` and `X_df` without it.")
        scaled, names = self._scaled(reading.forecasts, reading.seen), reading.schema.names
        tables = self._engine._explanation(scaled, reading.seen)
        explained = np.stack([tables["lower"], tables["upper"]], axis=-1)
        if own_columns.has_lost_inputs(reading, self.method, self._ledger, explained):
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

    def added_columns(self, quantiles: Sequence[float] = (), *, level: Levels = None) -> list[str]:
        """The names of the columns that `conformalize` and `forecast` add.

        Args:
            quantiles: As for `conformalize`.
            level: As for `conformalize`.

        Returns:
            Any running total, then the bounds from lowest to highest, then the quantiles.

        Raises:
            InvalidInput: A level or a probability is malformed.

        Examples:
            >>> from conformalforecast import SplitConformal
            >>> SplitConformal().fit(np.zeros((1, 9, 1)), np.ones((1, 9, 1))).added_columns([0.5])
            ['model-lo-90', 'model-hi-90', 'model-q-50']
        """
        return Request.read(self.method, level, quantiles).columns(self._schema.model)

    def observe(self, actuals_df: Any) -> None:
        """Judge actuals against the intervals issued for them, and adapt if the method is online.

        Args:
            actuals_df: Ids, dates and actuals. Any may come, in any order. A repeated actual counts
                once, and NaN changes nothing. A changed one leaves the calibrator as if that value
                had come first.

        Raises:
            InvalidInput: The frame is malformed, has two values for one id and date, or has a
                date that looks mistyped.
            UnsupportedOperation: The calibrator was fitted on arrays.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast import SplitConformal
            >>> cv_df = pd.DataFrame({"unique_id": "a", "cutoff": range(9), "ds": range(1, 10)})
            >>> fitted = SplitConformal().calibrate_frame(cv_df.assign(y=1.0, m=0.0))
            >>> issued = fitted.conformalize(pd.DataFrame({"unique_id": ["a"], "ds": 10, "m": 0.0}))
            >>> fitted.observe(issued.assign(y=5.0))
            >>> fitted.pending, fitted.coverage()["misses"].item()
            (0, 1)
        """
        known = later_of(self._past.actuals.last, self._ledger.learned_until)
        rows, arrived = read_actuals(self._dated_schema(), actuals_df, "actuals_df", known)
        if rows is None or not len(arrived.values):
            return
        schema, engine, ledger = rows.schema, self._engine, self._ledger
        valued = rows.where(~np.isnan(rows.finite(schema.names.target)))
        now = next_date(ledger, valued, valued.dates, [self._past.actuals], are_actuals=True)
        past = self._past.merged(past_of(schema, rows, arrived))
        changes = list(ledger.changes(arrived, past.actuals))
        if changes and engine._reads_errors:
            past = past.merged(Past(errors=newest_errors(ledger.scorer, changes)))
        if changes and engine.ADAPTS:
            ledger.teach(engine, changes, len(schema.ids), now)
        last_dates = confirmed(arrived.last, now)
        ledger.commit(changes, last_dates)
        self._remember(past, last_dates)
        self._schema = schema

    def interval(self, predictions: ArrayLike, **columns: ArrayLike) -> Array:
        """Intervals around arrays of forecasts. Every window gets the thresholds as they stand now.

        Args:
            predictions: (series, window, step), with a last axis of quantiles for a quantile score.
            **columns: Arrays for the columns that `by`, a score's `scale` or weights name.

        Returns:
            (series, window, step, 2) bounds. With several levels, (series, window, step, level, 2).

        Raises:
            InsufficientCalibrationSamples: A series or a step has too few scores.
            InvalidInput: An array has the wrong shape, or an infinite value.

        Examples:
            >>> from conformalforecast import SplitConformal
            >>> fitted = SplitConformal().fit(np.zeros((1, 9, 2)), np.ones((1, 9, 2)))
            >>> fitted.interval([[[10.0, 20.0]]]).tolist()
            [[[[9.0, 11.0], [19.0, 21.0]]]]
        """
        forecasts, _, schema = arrays.read_arrays(
            self._schema, predictions, None, columns, self.horizon
        )
        return self._on_arrays(
            schema, self._from_now(forecasts), self._past, len(schema.ids)
        ).interval

    def update(self, prediction: ArrayLike, truth: ArrayLike, **columns: ArrayLike) -> None:
        """Adapt to arrays of outcomes, window by window.

        Each window is judged against the interval that `interval` gives just before it. Where
        actuals come with a delay, `conformalize` and `observe` keep track of what was issued.

        Args:
            prediction: As for `interval`.
            truth: (series, window, step). NaN changes nothing.
            **columns: As for `interval`.

        Raises:
            InvalidInput: An array has the wrong shape, or an infinite value.
            UnsupportedOperation: The method is not online.

        Examples:
            >>> from conformalforecast import AdaptiveConformalInference
            >>> method = AdaptiveConformalInference(gamma=0.05)
            >>> fitted = method.fit(np.zeros((1, 9, 1)), np.arange(9.0).reshape(1, 9, 1))
            >>> fitted.update([[[0.0]]], [[[50.0]]])
            >>> round(fitted.details["alpha"].item(), 3)
            0.055
        """
        if not self.method.IS_ONLINE:
            raise UnsupportedOperation(
                f"{type(self.method).__name__} is calibrated once and has no `update`. Calibrate "
                "again, or use an online method."
            )
        forecasts, _, schema = arrays.read_arrays(
            self._schema, prediction, truth, columns, self.horizon
        )
        self.method.scorer.targets(forecasts)  # Refuses a bad scale before any change.
        windows = len(forecasts) // len(schema.ids)
        for window in range(windows):
            self._update(self._from_now(forecasts.take(slice(window, None, windows))))
        self._schema = schema

    def predict(self, history: ArrayLike, **columns: ArrayLike) -> PredictionResult:
        """Forecast with intervals from an array of histories. It changes nothing.

        Args:
            history: (series, time), with rows that follow `forecaster.ids`. NaN pads on the left.
            **columns: As for `interval`.

        Returns:
            The point forecasts and their bounds.

        Raises:
            InvalidInput: The history has the wrong shape.
            UnsupportedOperation: The calibrator has no forecaster.

        Examples:
            >>> from conformalforecast import SplitConformal
            >>> from conformalforecast.adapters import CallableAdapter
            >>> fitted = SplitConformal().fit(np.zeros((1, 9, 1)), np.ones((1, 9, 1)))
            >>> fitted = fitted.using(CallableAdapter(lambda y: y[:, -1:], horizon=1))
            >>> fitted.predict([[3.0, 5.0]]).interval.ravel().tolist()
            [4.0, 6.0]
        """
        forecaster = self._require_forecaster()
        matrix = forecaster._read_history(history)
        codes, schema = arrays.series_codes(self._schema, forecaster, len(matrix))
        origins = locate(forecaster._known_past(self._past.actuals.padded(len(schema.ids))), matrix)
        output = forecaster._forecast_array(matrix, arrays.wanted_quantiles(schema, forecaster))
        forecasts, schema = arrays.read_prediction(schema, output, codes, origins[:, None], columns)
        past = replace(self._past, actuals=History.from_matrix(matrix, origins).recoded(codes))
        return self._on_arrays(schema, forecasts, past, len(matrix))

    def coverage(self, by: Literal["series", "step"] | None = None) -> Any:
        """The running coverage of the intervals issued since calibration.

        Args:
            by: Give each series or each step rows of its own.

        Returns:
            A frame of `level`, `n`, `misses` and `coverage`, for the calibrated levels.

        Raises:
            InvalidInput: `by` is something else.

        Examples:
            >>> from conformalforecast import ConformalPID
            >>> fitted = ConformalPID().fit(np.zeros((1, 9, 1)), np.ones((1, 9, 1)))
            >>> fitted.update(np.zeros((1, 2, 1)), [[[0.5], [5.0]]])
            >>> fitted.coverage()
               level  n  misses  coverage
            0   90.0  2       1       0.5
        """
        return monitoring.coverage(self.method.levels, self._schema, self._ledger, by)

    def drifted(self, p_value: float = 0.001) -> Any:
        """The series whose coverage is off the level, lately or since calibration.

        Args:
            p_value: How unlikely a series' misses must be under the level, by a binomial test.

        Returns:
            The rows of `coverage(by="series")` that fail the test, clearest first, with the
            `period` that shows it and the `p_value`.

        Raises:
            InvalidInput: `p_value` is not between 0 and 1.

        Examples:
            >>> from conformalforecast import NonexchangeableConformalPrediction as NexCP
            >>> fitted = NexCP().fit(np.zeros((1, 20, 1)), np.ones((1, 20, 1)))
            >>> fitted.update(np.zeros((1, 8, 1)), np.arange(2.0, 10.0).reshape(1, 8, 1))
            >>> fitted.drifted()[["unique_id", "n", "misses"]]
               unique_id  n  misses
            0          0  8       8
        """
        threshold = check_between(p_value, "p_value", 0, 1)
        return monitoring.drifted(self.method.levels, self._schema, self._ledger, threshold)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the whole state, but not the forecaster, to one file. See `load`.

        Args:
            path: The file. One that exists is replaced only once the new one is whole.
            overwrite: Replace the file even if that drops another writer's work.

        Raises:
            SaveConflict: Another writer has saved to the file since this calibrator loaded or
                saved it.
            InvalidInput: An id or an option has a type that files cannot hold.
            OSError: The file cannot be written.

        Examples:
            >>> from conformalforecast import SplitConformal
            >>> SplitConformal().fit(np.zeros((1, 9, 1)), np.ones((1, 9, 1))).save("state.cf")
            >>> load("state.cf").method
            SplitConformal(alpha=0.1)
        """
        parts = self._schema, self._engine, self._evidence, self._past, self._ledger
        target = Path(path).resolve()
        replacing = None if overwrite else self._editions.get(target)
        self._editions[target] = saving.save(path, (self.method, *parts, self._paths), replacing)

    def using(self, forecaster: ForecasterAdapter | None) -> Calibrator:
        """Attach the forecaster that `forecast` and `predict` call.

        Args:
            forecaster: An adapter with the calibrated model name and horizon, or None to detach.

        Returns:
            This calibrator.

        Raises:
            InvalidInput: The forecaster has another model name or horizon.
            UnsupportedCapability: It cannot serve the method.

        Examples:
            >>> from conformalforecast import SplitConformal
            >>> from conformalforecast.adapters import CallableAdapter
            >>> fitted = SplitConformal().fit(np.zeros((1, 9, 1)), np.ones((1, 9, 1)))
            >>> fitted.using(CallableAdapter(lambda y: y[:, -1:], horizon=1)) is fitted
            True
        """
        if forecaster is not None:
            self.method._check_forecaster(forecaster)
            expected = self._schema.model, self.horizon
            given = forecaster.model_name, forecaster.horizon
            if given != expected:
                raise InvalidInput(
                    f"Calibrated for (model, horizon) {expected}; the forecaster has {given}."
                )
        self.forecaster = forecaster
        return self

    @property
    def _error_paths(self) -> ErrorPaths | None:
        """The backtest's newest paths of signed errors."""
        backtest = self._engine._kept_backtest
        return self._paths if backtest is None else ErrorPaths.of(backtest)

    def _require_forecaster(self) -> ForecasterAdapter:
        if self.forecaster is None:
            raise UnsupportedOperation(
                "This calibrator has no forecaster. Pass one to `load`, or give your own forecasts "
                "to `conformalize` or `interval`."
            )
        return self.forecaster

    def _dated_schema(self) -> Schema:
        if self._schema.grid is None:
            raise UnsupportedOperation(
                "This calibrator was fitted on arrays, so it knows no ids or dates. Use `interval` "
                "and `update`, or calibrate with `calibrate_frame` or `calibrate_cv`."
            )
        return self._schema

    def _is_short_of_scores(self) -> Array:
        count = len(self._schema.ids)
        scores = grown(self._evidence.counts, count)
        if self._engine.ADAPTS:
            scores = scores + grown(self._ledger.tally, count)[:, :, 0].min(axis=1)
        return scores < max([self.method.scorer.needed, *self._engine.newest.pooling.fewest_own])

    def _read_frame(self, forecast_df: Any, history: Any) -> Reading:
        return Reading.of_frame(
            self._dated_schema(), self._past, self._ledger, forecast_df, history
        )

    def _read_forecast(self, df: Any, X_df: Any) -> Reading:
        forecaster, schema = self._require_forecaster(), self._dated_schema()
        return Reading.of_forecaster(schema, self._past, self._ledger, forecaster, df, X_df)

    def _scaled(self, forecasts: Forecasts, past: Past) -> ScaledForecasts:
        return self._engine.scaled(self.method.scorer.targets(forecasts), past)

    def _distribution(self, forecasts: Forecasts, past: Past) -> Distribution:
        """The distribution of each forecast. Nothing after a row's origin is read from `past`."""
        distribution = self._engine._distribution(self._scaled(forecasts, past), past)
        # The engine's intervals stand for the method's levels, at whatever rates it worked them out.
        return replace(distribution, scorer=self.method.scorer)

    def _conformalize(self, reading: Reading, request: Request) -> Any:
        schema, distribution = reading.schema, self._distribution(reading.forecasts, reading.seen)
        bounds, values = request.answer(distribution, schema, len(self._evidence.counts))
        issued = distribution.issued
        columns = reading.columns(
            request.tables(schema.model, issued.forecasts.point, bounds, values)
        )
        if own_columns.stands_as_it_is(reading, self.method, self._ledger, issued, columns):
            return reading.result(reading.shown.clone(), {})
        shown = own_columns.set_apart(reading, self.method, self._ledger, columns)
        result = reading.result(shown, columns)
        if reading.overrun.extra:
            issued = issued.take(slice(reading.overrun.count))
        self._warn_about(issued.forecasts, schema, request)

        # Nothing has changed up to here, and nothing below can fail.
        first_origins = self._record(issued, len(schema.ids), reading.now)
        if reading.past is not None:
            self._remember(reading.past, first_origins)
        self._schema = schema
        return result

    def _warn_about(self, forecasts: Forecasts, schema: Schema, request: Request) -> None:
        if overlapping := int(self._overlaps(forecasts).sum()):
            warnings.warn(
                f"{overlapping:,} of {len(forecasts):,} forecasts overlap actuals that the "
                "calibrator has already learned from, so their intervals are not out of sample.",
                OverlapWarning,
                stacklevel=4,
            )
        if (is_early := self._engine.borrows_later(forecasts, request.rarest_rate)).any():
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
        rhythm = self._evidence.rhythm
        shifted = int(rhythm.is_broken(forecasts.series, forecasts.origin).sum())
        if shifted and not self._engine._knows_seasons:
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
        self._ledger.expire(first_origins)
        # The actuals of calibration windows were counted then.
        is_new = forecasts.origin > take_or(self._evidence.last_origin, forecasts.series, -NEVER)
        if is_new.any():
            kept = self._engine._to_keep(issued)
            kept = kept if is_new.all() else kept.take(np.flatnonzero(is_new))
            self._ledger.record(kept, now, to_teach=self._engine.ADAPTS)
        return first_origins

    def _overlaps(self, forecasts: Forecasts) -> Array:
        """Which rows have an origin before actuals that the bounds already rest on."""
        return forecasts.origin < take_or(self._ledger.learned_until, forecasts.series, -NEVER)

    def _remember(self, past: Past, now: Array) -> None:
        """Keep as much of the past as forecasts from each series' date `now` on can need."""
        now = later_of(now, self._evidence.last_date, self._ledger.observed_until)
        actuals = past.actuals.padded(len(now))
        now = grown(now, len(actuals.first), -NEVER)
        now = np.minimum(np.where(now == -NEVER, now.max(), now), actuals.last)
        # A late actual settles a total only together with the earlier ones of its path.
        late_totals = self._ledger.expiry + 1 if self.method.cumulative else 0
        memory = max(self._engine._memory, late_totals)
        errors = past.errors if self._engine._reads_errors else NO_HISTORY
        self._past = Past(actuals, errors, past.covariates).between(now - self.horizon - memory)

    def _from_now(self, forecasts: Forecasts) -> Forecasts:
        """Arrays have no dates, so their forecasts are taken to start where each history ends."""
        last = grown(self._past.actuals.last, len(self._schema.ids), -NEVER)
        return replace(forecasts, origin=np.where(last == -NEVER, 0, last)[forecasts.series])

    def _on_arrays(
        self, schema: Schema, forecasts: Forecasts, past: Past, series: int
    ) -> PredictionResult:
        distribution, request = self._distribution(forecasts, past), Request.read(self.method)
        bounds, _ = request.answer(distribution, schema, len(self._evidence.counts))
        bounds = bounds.astype(forecasts.point.dtype, copy=False)
        bounds = bounds.reshape(series, -1, *bounds.shape[1:])
        bounds = bounds if len(request.levels) > 1 else bounds[..., 0, :]
        point = distribution.issued.forecasts.point.reshape(series, -1, self.horizon)
        return PredictionResult(point, bounds, request.levels)

    def _update(self, forecasts: Forecasts) -> None:
        """Issue one forecast a series, and judge all its steps at once."""
        engine, issued = self._engine, self._distribution(forecasts, self._past).issued
        assert issued.forecasts.actual is not None
        actual = np.where(issued.forecasts.is_forecast, issued.forecasts.actual, np.nan)
        score = engine._scores(issued.forecasts, actual)
        rows, step = np.nonzero(~np.isnan(score[:, :, 0, 0]))
        if not len(rows):
            return
        missed = engine._missed(issued, actual, score)
        engine.learn(Outcomes._at(rows, step, engine.scorer, issued, score, missed))
        # These outcomes are not kept, so the engine can never be taken back to before them.
        self._ledger.journal.checkpoints.clear()
        counts = verdicts(engine.scorer, issued.bounds, actual)
        self._ledger.count(forecasts.series, slice(None), counts)
        first_step = take_steps(forecasts, slice(1))
        errors = History.of_errors(first_step) if engine._reads_errors else NO_HISTORY
        past = self._past.merged(Past(History.from_actuals(first_step), errors))
        self._remember(past, past.actuals.last)

    def _replay(self, whole: Forecasts, past: Past) -> tuple[Issued, Overrun]:
        """What would have been issued, had the forecasts come one by one. Changes nothing."""
        engine, past = self._engine, past.merged(Past.of_covariates(whole))
        if engine._reads_errors:
            past = past.merged(Past(errors=History.of_errors(whole)))
        forecasts, overrun = Overrun.fold(whole, self.horizon, self.method.cumulative)
        if not engine.ADAPTS:
            return self._distribution(forecasts, past).issued, overrun
        prepared = engine._prepare(self._scaled(forecasts, past), past)
        bounds, medians = replay(copy.deepcopy(engine), prepared)
        return Issued(prepared, bounds, {}, medians), overrun


def load(path: str | os.PathLike[str], forecaster: ForecasterAdapter | None = None) -> Calibrator:
    """Read a file that `Calibrator.save` wrote, in this or any earlier release. It runs no code.

    Args:
        path: The file.
        forecaster: The adapter for `forecast` and `predict`. Files never hold the model.

    Returns:
        The calibrator, ready to go on where it stopped.

    Raises:
        UnreadableFile: The file is truncated, damaged, edited, foreign or from a newer release, or
            holds a class of yours that is not imported or has changed.
        OSError: The file cannot be opened.

    Examples:
        >>> from conformalforecast import SplitConformal
        >>> SplitConformal().fit(np.zeros((1, 9, 1)), np.ones((1, 9, 1))).save("state.cf")
        >>> load("state.cf").interval([[[10.0]]]).ravel().tolist()
        [9.0, 11.0]
    """
    parts, edition = saving.load(path)
    fitted = Calibrator(*parts)
    fitted._editions[Path(path).resolve()] = edition
    return fitted.using(forecaster)
