"""The fitted object that every method returns."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from numpy.typing import ArrayLike

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.calibration import monitoring, saving
from conformalforecast.calibration.fitted import Change, FittedModel, PredictionResult
from conformalforecast.calibration.options import Options
from conformalforecast.calibration.reading import Reading
from conformalforecast.calibration.reorder import reorder_points
from conformalforecast.calibration.request import Request
from conformalforecast.calibration.simulation import simulate
from conformalforecast.core.arrays import Array
from conformalforecast.core.checks import check_between, check_count
from conformalforecast.core.errors import InvalidInput, SaveConflict, UnsupportedOperation
from conformalforecast.frames.columns import by_model, from_pandas, one_below_another, side_by_side
from conformalforecast.frames.models import require_models
from conformalforecast.frames.naming import choose_model

Levels = float | Sequence[float] | None


@dataclass(repr=False, eq=False)
class Calibrator:
    """A calibrated method, made by a method's `fit` and `calibrate` calls or by `load`.

    It gives each forecast a distribution, and reads intervals and quantiles from it. `forecast`,
    `conformalize`, `observe` and `update` change it, but not if they raise.

    It may hold several models, each calibrated as if it were alone. Its calls then serve them all, and
    its tables have a `model` column. `fitted["AutoETS"]` is the calibrator of one, which shares its state.

    Attributes:
        method: The method that was calibrated.
        forecaster: The adapter that `forecast` and `predict` call, or None.

    Examples:
        >>> from conformalforecast import SplitConformal
        >>> SplitConformal(level=80).fit(np.zeros((2, 9, 3)), np.ones((2, 9, 3)))
        <Calibrator of SplitConformal(level=80): 2 series, 3 steps>
    """

    method: Options
    _models: dict[str, FittedModel]
    forecaster: ForecasterAdapter | None = field(default=None, init=False)
    _editions: dict[Path, str] = field(default_factory=dict, init=False)
    """Of the files that it has loaded or saved, as they then were."""
    _whole: Calibrator | None = field(default=None, init=False)
    """The calibrator of several models that this one was picked from."""

    def __repr__(self) -> str:
        models = f"{len(self._models)} models, " if len(self._models) > 1 else ""
        size = f"{models}{len(self._first.schema.ids):,} series, {self.horizon} steps"
        return f"<Calibrator of {self.method!r}: {size}>"

    def __getitem__(self, model: str) -> Calibrator:
        """The calibrator of one model. It shares that model's state with this one."""
        name = choose_model(model, self.models, "model")
        if len(self._models) == 1:
            return self
        part = Calibrator(self.method, {name: self._models[name]})
        part._whole = self
        return part.using(self.forecaster)

    @property
    def models(self) -> list[str]:
        """The forecast columns that were calibrated."""
        return list(self._models)

    @property
    def horizon(self) -> int:
        """The number of steps that were calibrated."""
        return self._first.horizon

    @property
    def ids(self) -> Array:
        """Every series met so far, in the order of the rows of `interval` and `update`."""
        return self._first.schema.ids.copy()

    @property
    def borrowed_ids(self) -> list[Any]:
        """The series whose own scores say too little at some step, which borrow the pool."""
        return _union(model.borrowed_ids for model in self._models.values())

    @property
    def borrowed_groups(self) -> list[Any]:
        """The values of `by` that calibration saw too rarely or never, which borrow the pool."""
        return _union(model.borrowed_groups for model in self._models.values())

    @property
    def details(self) -> dict[str, Any]:
        """What is particular to the method, such as ACI's working `alpha` or a learner's `strategy`.

        With several models, that for each by its name.
        """
        found = {
            name: model.engine.details(len(model.schema.ids))
            for name, model in self._models.items()
        }
        return found if len(found) > 1 else found[self.models[0]]

    @property
    def pending(self) -> int:
        """How many issued intervals await their actual."""
        return sum(b.pending for model in self._models.values() for b in model.ledger.batches)

    @property
    def expired(self) -> int:
        """How many issued intervals were dropped without an actual."""
        return sum(model.ledger.expired for model in self._models.values())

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
            forecast_df: Ids, dates and each model's forecasts. Without a cutoff column, it holds one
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
        require_models(forecast_df, self.models)
        request, result, changes = Request.read(self.method, level, quantiles), forecast_df, []
        for model in self._models.values():
            result, change = model.conformalize(model.read_frame(result, history), request)
            changes.append(change)
        _make(changes)
        return result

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
        request, results, changes = Request.read(self.method, level, quantiles), [], []
        for name, model in self._models.items():
            reading = model.read_forecast(self._forecaster_of(name), df, X_df)
            result, change = model.conformalize(reading, request)
            results.append(result)
            changes.append(change)
        _make(changes)
        return side_by_side(results)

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
            were `missing`. Several models come one below another, as `model` and `forecast`.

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
        readings = self._readings(forecast_df, history, df, X_df)
        return one_below_another({model.name: model.explain(it) for model, it in readings})

    def simulate(
        self,
        forecast_df: Any = None,
        n_paths: int = 100,
        *,
        seed: int = 0,
        history: Any = None,
        df: Any = None,
        X_df: Any = None,
    ) -> Any:
        """Draw scenarios of the future. It changes nothing.

        Each step's values follow its calibrated distribution. Paths with one `sample_id` move
        together, across steps and series, as the backtest's errors did.

        Args:
            forecast_df: As for `explain`.
            n_paths: The number of paths for each series.
            seed: The same seed and forecasts give the same paths.
            history: As for `conformalize`.
            df: As for `forecast`.
            X_df: As for `forecast`.

        Returns:
            Ids, dates, `sample_id` and a column for each model, sorted by id, path and date. A series
            with several cutoffs has those too. The values are of single steps, even with
            `cumulative=True`.

        Raises:
            InsufficientCalibrationSamples: A series has too few scores for a distribution.
            InvalidInput: A frame, `n_paths` or `seed` is malformed, or the result would be too large.
            UnsupportedOperation: The calibrator is joint, or was fitted on arrays.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast import SplitConformal
            >>> cv_df = pd.DataFrame({"unique_id": "a", "cutoff": range(99), "ds": range(1, 100)})
            >>> fitted = SplitConformal().calibrate_frame(cv_df.assign(y=range(1, 100), m=0.0))
            >>> forecast_df = pd.DataFrame({"unique_id": ["a"], "ds": 100, "m": 500.0})
            >>> paths = fitted.simulate(forecast_df, n_paths=10_000)
            >>> list(paths.columns), round(float(paths["m"].between(410, 590).mean()), 1)
            (['unique_id', 'ds', 'sample_id', 'm'], 0.9)
        """
        count, seed = check_count(n_paths, "n_paths"), check_count(seed, "seed", least=0)
        readings = self._readings(forecast_df, history, df, X_df)
        return side_by_side([simulate(model, it, count, seed) for model, it in readings])

    def reorder_points(
        self,
        policy_df: Any,
        forecast_df: Any = None,
        *,
        history: Any = None,
        df: Any = None,
        X_df: Any = None,
    ) -> Any:
        """The stock at which to reorder each item, after `cumulative=True`. It changes nothing.

        It is the quantile of total demand over the item's lead time, at its service level. Where demand
        is never negative, a longer lead time or a higher service level never gives less.

        Args:
            policy_df: Ids, `lead_time` in steps, and `service_level`: the chance in percent that stock
                lasts. An item may have several rows.
            forecast_df: As for `explain`, with one forecast for each item.
            history: As for `conformalize`.
            df: As for `forecast`.
            X_df: As for `forecast`.

        Returns:
            The rows of `policy_df`, with `expected_demand`, which is the total of the forecasts, the
            `reorder_point`, and their difference, `safety_stock`. Several models come one below another.

        Raises:
            InsufficientCalibrationSamples: The scores are too few for a service level.
            InvalidInput: A frame is malformed, an item has no forecast, or a lead time is longer than
                the horizon.
            UnsupportedOperation: The calibrator is not cumulative, is joint, or was fitted on arrays.

        Examples:
            >>> import pandas as pd
            >>> from conformalforecast import SplitConformal
            >>> cv_df = pd.DataFrame({"unique_id": "a", "cutoff": range(19), "ds": range(1, 20)})
            >>> method = SplitConformal(cumulative=True, side="upper")
            >>> fitted = method.calibrate_frame(cv_df.assign(y=range(1, 20), m=10.0))
            >>> policy_df = pd.DataFrame({"unique_id": ["a"], "lead_time": 1, "service_level": 95})
            >>> forecast_df = pd.DataFrame({"unique_id": ["a"], "ds": 20, "m": 12.0})
            >>> fitted.reorder_points(policy_df, forecast_df).iloc[:, 3:]
               expected_demand  reorder_point  safety_stock
            0             12.0           21.0           9.0
        """
        if not self.method.cumulative:
            raise UnsupportedOperation(
                "A reorder point bounds total demand over a lead time. Calibrate with cumulative=True."
            )
        readings = self._readings(forecast_df, history, df, X_df)
        found = {model.name: reorder_points(model, it, policy_df) for model, it in readings}
        return one_below_another(found)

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
        request = Request.read(self.method, level, quantiles)
        return [column for name in self._models for column in request.columns(name)]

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
        _make([model.observe(actuals_df) for model in self._models.values()])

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
        return self._only.interval(predictions, columns)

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
        self._only.update(prediction, truth, columns)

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
        return self._only.predict(self._forecaster_of(self.models[0]), history, columns)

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
        return self._table(
            lambda it: monitoring.coverage(self.method.levels, it.schema, it.ledger, by)
        )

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
        levels, threshold = self.method.levels, check_between(p_value, "p_value", 0, 1)
        return self._table(lambda it: monitoring.drifted(levels, it.schema, it.ledger, threshold))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the whole state, but not the forecaster, to one file. See `load`.

        Args:
            path: The file. One that exists is replaced only once the new one is whole.
            overwrite: Replace the file even if that drops another writer's work.

        Raises:
            SaveConflict: Another writer has saved to the file since this calibrator loaded or
                saved it, or the file holds the other models of the calibrator that this one is part of.
            InvalidInput: An id or an option has a type that files cannot hold.
            OSError: The file cannot be written.

        Examples:
            >>> from conformalforecast import SplitConformal
            >>> SplitConformal().fit(np.zeros((1, 9, 1)), np.ones((1, 9, 1))).save("state.cf")
            >>> load("state.cf").method
            SplitConformal(alpha=0.1)
        """
        target, models = Path(path).resolve(), list(self._models.values())
        if self._whole is not None and target in self._whole._editions and not overwrite:
            raise SaveConflict(
                f"{path} holds the models {self._whole.models}, and this would keep only {self.models}. "
                "Save the whole calibrator, which shares this one's state, or choose another file."
            )
        replacing = None if overwrite else self._editions.get(target)
        self._editions[target] = saving.save(path, self.method, models, replacing)

    def using(self, forecaster: ForecasterAdapter | None) -> Calibrator:
        """Attach the forecaster that `forecast` and `predict` call.

        Args:
            forecaster: An adapter with the calibrated models and horizon, or None to detach.

        Returns:
            This calibrator.

        Raises:
            InvalidInput: The forecaster lacks a model, or has another horizon.
            UnsupportedCapability: It cannot serve the method.

        Examples:
            >>> from conformalforecast import SplitConformal
            >>> from conformalforecast.adapters import CallableAdapter
            >>> fitted = SplitConformal().fit(np.zeros((1, 9, 1)), np.ones((1, 9, 1)))
            >>> fitted.using(CallableAdapter(lambda y: y[:, -1:], horizon=1)) is fitted
            True
        """
        if forecaster is not None:
            parts = self.method._parts_of(forecaster)
            if forecaster.horizon != self.horizon or not self._models.keys() <= parts.keys():
                raise InvalidInput(
                    f"Calibrated for the models {self.models} and the horizon {self.horizon}; the "
                    f"forecaster has {list(parts)} and {forecaster.horizon}."
                )
            for name in self._models:
                self.method._check_forecaster(parts[name])
        self.forecaster = forecaster
        return self

    @property
    def _first(self) -> FittedModel:
        """For what all models have in common: the columns, the series and the horizon."""
        return next(iter(self._models.values()))

    @property
    def _only(self) -> FittedModel:
        if len(self._models) > 1:
            raise UnsupportedOperation(
                f"An array holds one model, and this calibrator has {self.models}. Pick one, as in "
                f"fitted[{self.models[0]!r}]."
            )
        return self._first

    def _readings(
        self, forecast_df: Any, history: Any, df: Any, X_df: Any
    ) -> Iterator[tuple[FittedModel, Reading]]:
        """Each model's forecasts: those of the frame, or without one the forecaster's."""
        is_forecast = forecast_df is None and history is None
        if not is_forecast and (forecast_df is None or df is not None or X_df is not None):
            raise InvalidInput("`history` goes with `forecast_df`, and `df` and `X_df` without it.")
        require_models(forecast_df, self.models)
        for name, model in self._models.items():
            if is_forecast:
                yield model, model.read_forecast(self._forecaster_of(name), df, X_df)
            else:
                yield model, model.read_frame(forecast_df, history)

    def _forecaster_of(self, model: str) -> ForecasterAdapter:
        if self.forecaster is None:
            raise UnsupportedOperation(
                "This calibrator has no forecaster. Attach one with `using`, or give your own forecasts: "
                "as `forecast_df`, such as to `conformalize` or `explain`, or as arrays to `interval`."
            )
        return self.forecaster._by_model()[model]

    def _table(self, table_of: Callable[[FittedModel], Any]) -> Any:
        tables = {name: table_of(model) for name, model in self._models.items()}
        return from_pandas(by_model(tables), self._first.schema.backend)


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
    method, models, edition = saving.load(path)
    fitted = Calibrator(method, {model.name: model for model in models})
    fitted._editions[Path(path).resolve()] = edition
    return fitted.using(forecaster)


def _make(changes: Iterable[Change]) -> None:
    """Only once the call has succeeded for every model."""
    for change in changes:
        change()


def _union(lists: Iterable[list[Any]]) -> list[Any]:
    return list(dict.fromkeys(value for values in lists for value in values))
