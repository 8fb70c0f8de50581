"""The contract of a method's fitted state."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from conformalforecast.core.arrays import Array, Arrays, Table, split_by
from conformalforecast.core.distribution import Distribution, Issued
from conformalforecast.core.errors import UnsupportedOperation
from conformalforecast.core.forecasts import ScaledForecasts
from conformalforecast.core.history import Past
from conformalforecast.core.paths import ErrorPaths
from conformalforecast.core.pooling import Tier
from conformalforecast.core.saved import Saved, State
from conformalforecast.core.scores import Scorer

THRESHOLD = "threshold"

# The number of outcomes over which `Outcomes._next_unit` averages.
_UNIT_MEMORY = 50


@dataclass(frozen=True)
class CalibrationJob:
    """What `Method.fit_engine` fits an engine on.

    Args:
        scorer: The method's score and miss rates. `scorer.scores(backtest, backtest.actual)` gives
            the (row, step, band, tail) scores, and `scorer.alphas` is (level, tail).
        tiers: The ways of pooling scores that a forecast tries in turn.
        backtest: The `Forecasts` with their actuals, sorted by series and origin.
        past: The series' histories.
        season_length: The usual cycle at the data's frequency, or 1.
        from_arrays: Whether the rows came from `fit`. Then they need not be a time series, and the
            engine will only be asked about these series, at the calibrated levels.
        periods: The lengths in dates of the calendar's cycles, such as the week and the year. None
            where dates are whole numbers.
        band_levels: The probabilities of the model's own quantiles, if the method reads those.

    Examples:
        >>> from conformalforecast import Method
        >>> class Curious(Method):
        ...     def fit_engine(self, job):
        ...         print(job.scorer.scores(job.backtest, job.backtest.actual).shape)
        ...         return super().fit_engine(job)
        >>> fitted = Curious().fit(np.zeros((2, 10, 3)), np.ones((2, 10, 3)))
        (20, 3, 1, 1)
    """

    scorer: Scorer
    tiers: list[Tier]
    backtest: ScaledForecasts
    past: Past
    season_length: int = 1
    from_arrays: bool = False
    periods: tuple[float, ...] | None = None
    band_levels: tuple[float, ...] = ()


class LoadContext(NamedTuple):
    """What an engine is given back on loading, and so need not save."""

    method: Any
    scorer: Scorer
    tiers: list[Tier]


@dataclass(frozen=True)
class Outcomes(Table):
    """Scores that have just become known, one for each row. `OnlineMethod.adapt` receives them.

    Args:
        date: (row,) dates of the actuals.
        delay: (row,) dates from the origin to the actual.
        series: (row,) codes, which are positions in `Calibrator.ids`.
        step: (row,) steps, from 0.
        group: (row,) codes of the `by` column.
        scales: (row, kind) scales on which the scores join the pools.
        score: (row, band, tail) scores.
        missed: (row, level, tail): whether the actual fell outside what was issued.
        notes: The (row, level, tail, ...) arrays that `propose` returned for these forecasts.

    Examples:
        >>> from conformalforecast import AdaptiveConformalInference
        >>> class Talkative(AdaptiveConformalInference):
        ...     def adapt(self, state, outcomes):
        ...         if outcomes.missed.any():
        ...             print(outcomes.score.item(), ">", outcomes.notes["threshold"].item())
        ...         return super().adapt(state, outcomes)
        >>> fitted = Talkative().fit(np.zeros((1, 9, 1)), np.ones((1, 9, 1)))
        >>> fitted.update([[[0.0]]], [[[5.0]]])
        5.0 > 1.0
    """

    date: Array
    delay: Array
    series: Array
    step: Array
    group: Array | None
    scales: Array | None
    score: Array
    missed: Array
    notes: Arrays

    @property
    def damping(self) -> Array:
        """1 / sqrt(delay), for step sizes: misses keep arriving after they have been acted on."""
        return 1 / np.sqrt(self.delay[:, None, None])

    def _next_unit(self, unit: Array, count: Array, reference: Array) -> Array:
        """A running mean of |score - reference|, after `count` outcomes: a unit for step sizes."""
        return unit + (np.abs(self.score - reference) - unit) / np.minimum(count + 1, _UNIT_MEMORY)

    @classmethod
    def _at(
        cls, rows: Array, step: Array, scorer: Scorer, issued: Issued, score: Array, missed: Array
    ) -> Outcomes:
        """From positions in the (row, step) tables of scores and misses."""
        forecasts = issued.forecasts
        cells = rows * score.shape[1] + step
        delay = scorer.delays(forecasts.horizon)[step]

        def pick(table: Array) -> Array:
            return table.reshape(-1, *table.shape[2:]).take(cells, axis=0)

        return cls(
            date=forecasts.origin[rows] + delay,
            delay=delay,
            series=forecasts.series[rows],
            step=step,
            group=None if forecasts.group is None else forecasts.group[rows, step],
            scales=None if forecasts.scales is None else forecasts.scales[:, 0].take(rows, axis=0),
            score=pick(score),
            missed=pick(missed),
            notes={name: pick(values) for name, values in issued.notes.items()},
        )


@dataclass
class Engine(Saved, ABC):
    """The fitted state of a method. Subclass it as a dataclass, and write `thresholds`.

    Its fields are saved with the calibrator. They may hold arrays, numbers, text, and lists and
    dicts of those.

    Args:
        scorer: `job.scorer`, which turns the thresholds into bounds.

    Examples:
        >>> from conformalforecast import Method
        >>> @dataclass
        ... class LargestScore(Engine):
        ...     largest: np.ndarray
        ...     def thresholds(self, forecasts):
        ...         return {"threshold": np.repeat(self.largest[None], len(forecasts), axis=0)}
        >>> class WorstCase(Method):
        ...     def fit_engine(self, job):
        ...         scores = job.scorer.scores(job.backtest, job.backtest.actual)
        ...         return LargestScore(job.scorer, np.nanmax(scores, axis=0))
        >>> truths = np.arange(20.0).reshape(1, 20, 1)
        >>> WorstCase().fit(0 * truths, truths).interval([[[0.0]]]).ravel().tolist()
        [-19.0, 19.0]
    """

    TAG = "engine"
    ADAPTS: ClassVar[bool] = False
    """Whether `observe` and `update` pass their outcomes to `learn`."""

    scorer: Scorer

    @abstractmethod
    def thresholds(self, forecasts: ScaledForecasts) -> Arrays:
        """The thresholds at the calibrated levels. It must change nothing.

        Args:
            forecasts: The table of forecasts.

        Returns:
            `"threshold"`, (row, step, level, tail) and NaN where scores are too few, and any notes
            that `learn` should get back.

        Examples:
            >>> from conformalforecast import Forecasts
            >>> class Fixed(Engine):
            ...     def thresholds(self, forecasts):
            ...         return {"threshold": np.ones((*forecasts.point.shape, 1, 1))}
            >>> forecasts = Forecasts(np.arange(2), np.zeros(2), np.zeros((2, 3)))
            >>> Fixed(scorer=None).thresholds(forecasts)["threshold"].shape
            (2, 3, 1, 1)
        """

    def thresholds_at(self, forecasts: ScaledForecasts, rates: Array, level: int) -> Array:
        """The thresholds at other miss rates. Override it to serve `level=` and `quantiles=`.

        Args:
            forecasts: The table of forecasts, with the band of one calibrated level alone.
            rates: (rate, tail) miss rates, up to 1.
            level: The number of that level, for scores that have a band for each.

        Returns:
            (row, step, rate, tail) thresholds, which never fall as the rates do. NaN marks too few
            scores, and minus infinity the empty set.

        Raises:
            UnsupportedOperation: The engine serves its calibrated levels only, as by default.

        Examples:
            >>> from conformalforecast import Forecasts
            >>> class Exponential(Engine):
            ...     def thresholds(self, forecasts):
            ...         return {"threshold": self.thresholds_at(forecasts, self.scorer.alphas, 0)}
            ...     def thresholds_at(self, forecasts, rates, level):
            ...         return np.tile(np.log2(1 / rates), (*forecasts.point.shape, 1, 1))
            >>> forecasts = Forecasts(np.arange(1), np.zeros(1), np.zeros((1, 1)))
            >>> Exponential(scorer=None).thresholds_at(forecasts, np.array([[0.25]]), 0).item()
            2.0
        """
        raise UnsupportedOperation(
            "This method keeps no distribution of scores, so it serves only the levels that it was "
            "calibrated at, and the quantiles at their ends."
        )

    def learn(self, outcomes: Outcomes) -> None:
        """Take in the outcomes of one date. It is only called where `ADAPTS` is true.

        Args:
            outcomes: The scores and misses, with the notes of `thresholds`.

        Examples:
            >>> from conformalforecast import Method
            >>> @dataclass
            ... class Growing(Engine):
            ...     ADAPTS = True
            ...     radius: float = 1.0
            ...     def thresholds(self, forecasts):
            ...         return {"threshold": np.full((*forecasts.point.shape, 1, 1), self.radius)}
            ...     def learn(self, outcomes):
            ...         self.radius = max(self.radius, outcomes.score.max())
            >>> class Ratchet(Method):
            ...     IS_ONLINE = True
            ...     def fit_engine(self, job):
            ...         return Growing(job.scorer)
            >>> fitted = Ratchet().fit(np.zeros((1, 9, 1)), np.ones((1, 9, 1)))
            >>> fitted.update([[[0.0]]], [[[4.0]]])
            >>> fitted.interval([[[0.0]]]).ravel().tolist()
            [-4.0, 4.0]
        """

    def details(self, series: int) -> dict[str, Any]:
        """What `Calibrator.details` shows of the state.

        Args:
            series: The number of series that the calibrator has met.

        Returns:
            Anything, by name. By default nothing.

        Examples:
            >>> from conformalforecast import SplitConformal
            >>> SplitConformal().fit(np.zeros((1, 9, 1)), np.ones((1, 9, 1))).details
            {}
        """
        return {}

    # The rest is how the calibrator drives an engine. The library's own engines refine it.

    _LEARNED: ClassVar[tuple[str, ...]] = ()
    """The fields that `learn` changes, where that is known. Files hold them under these names."""
    _memory = 0
    """How many past dates of each series `_prepare` reads."""
    _reads_errors = False
    _knows_seasons = False
    """Whether its bands hold at points of the season that the backtest never started from."""

    @property
    def _own_paths(self) -> ErrorPaths | None:
        """Straight after fitting: paths that show the dependence better than the model's errors."""
        return None

    @property
    def _is_shared(self) -> bool:
        """Whether series borrow from each other, in a way that `Method._fit_part` can replace."""
        return False

    @property
    def _kept_backtest(self) -> ScaledForecasts | None:
        """The whole backtest, if the engine holds it."""
        return None

    def _distribution(self, forecasts: ScaledForecasts, past: Past) -> Distribution:
        issued = self._issue(forecasts)
        return Distribution(self.scorer, issued, partial(self._edges_at, issued))

    def _prepare(self, forecasts: ScaledForecasts, past: Past) -> ScaledForecasts:
        """Add whatever depends on the past but not on the state that `learn` changes."""
        return forecasts

    def _issue(self, forecasts: ScaledForecasts) -> Issued:
        notes = self.thresholds(forecasts)
        thresholds = notes[THRESHOLD]
        if self.ADAPTS and (unknown := np.isnan(thresholds)).any():
            thresholds = np.where(unknown, np.inf, thresholds)
        return Issued(forecasts, self.scorer.bounds(forecasts, thresholds), notes)

    def _edges_at(self, issued: Issued, rates: Array, level: int) -> Array:
        forecasts = issued.forecasts.with_band_of(level)
        return self.scorer.edges(forecasts, self.thresholds_at(forecasts, rates, level))

    def _explanation(self, forecasts: ScaledForecasts, past: Past) -> Arrays:
        """The (row, step) columns of `Calibrator.explain`."""
        widest = self._distribution(forecasts, past).issued.bounds[:, :, -1]
        return self._interval_columns(widest, forecasts.point)

    def _interval_columns(self, bounds: Array, centre: Array) -> Arrays:
        """From (row, step, 2) bounds. A one-sided bound's width is its distance from the centre."""
        lower, upper = bounds[..., 0], bounds[..., 1]
        start = centre if self.scorer.tails == "upper" else lower
        end = centre if self.scorer.tails == "lower" else upper
        return {"lower": lower, "upper": upper, "width": end - start}

    def _to_keep(self, issued: Issued) -> Issued:
        """As little of what was issued as `learn` will need. The ledger holds weeks of it."""
        forecasts = issued.forecasts
        if not self.ADAPTS:
            return issued.bare()
        columns = {name: forecasts.columns[name] for name in self.scorer.score.columns}
        kept = replace(forecasts, actual=None, columns=columns, constant=None, changes=None)
        return replace(issued, forecasts=kept)

    def _scores(self, forecasts: ScaledForecasts, actual: Array | None) -> Array:
        """The scores that `learn` takes."""
        return self.scorer.scores(forecasts, actual)

    def _missed(self, issued: Issued, actual: Array, score: Array) -> Array:
        """Whether each issued interval missed, for the update rule.

        The empty set always misses and the whole line never does, whatever bounds stood for them.
        """
        thresholds = issued.notes[THRESHOLD]
        outside = self.scorer.outside(issued.bounds, actual)
        return (score > thresholds) & (outside | (thresholds == -np.inf))

    def _learn_all(self, outcomes: Outcomes) -> None:
        """Take in outcomes of any dates, oldest first."""
        for _, rows in split_by(outcomes.date):
            self.learn(outcomes.take(rows))

    def _checkpoint(self) -> State:
        """A copy of what `learn` changes, which files can hold."""
        names = self._LEARNED or [field.name for field in fields(self)][1:] or list(vars(self))
        return copy.deepcopy({name: getattr(self, name) for name in names if name != "scorer"})

    def _rewind(self, checkpoint: State) -> None:
        """Go back to a checkpoint. All outcomes since are then learned again, in the same order."""
        vars(self).update(copy.deepcopy(checkpoint))

    def _revise(self, old: Outcomes, new: Outcomes) -> None:
        """Replace stored scores whose actuals were corrected too late for any checkpoint."""

    def _with_pools_of(self, sample: Any) -> Engine:
        """For one part of a panel: with the pools of this method's engine for a sample of it."""
        return self
