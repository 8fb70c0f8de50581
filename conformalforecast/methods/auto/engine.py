"""A learned method's state: the sources, their weights, and the tracker that conformalizes the blend."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from conformalforecast.core.arrays import Array, Arrays, in_threads, sample_rows, stack_tables
from conformalforecast.core.distribution import Distribution, Issued
from conformalforecast.core.engine import THRESHOLD, Engine, LoadContext, Outcomes
from conformalforecast.core.errors import UnreadableFile
from conformalforecast.core.forecasts import ScaledForecasts
from conformalforecast.core.history import Past
from conformalforecast.core.paths import ErrorPaths
from conformalforecast.core.rhythm import Rhythm
from conformalforecast.core.saved import State
from conformalforecast.methods.auto import explanation
from conformalforecast.methods.auto.blend import Blend
from conformalforecast.methods.auto.errors import PastErrors
from conformalforecast.methods.auto.evidence import worth
from conformalforecast.methods.auto.network import model
from conformalforecast.methods.auto.notes import notes_of, trial_of
from conformalforecast.methods.auto.sources import (
    MATURITY,
    OFFSETS,
    UNIT,
    Sources,
    has_history,
    lacks_panel,
)
from conformalforecast.methods.auto.tracker import Tracker
from conformalforecast.methods.auto.weights import MEMORY, PANEL, Trial, Weights, reach_of

# A date counts as few independent outcomes, so a sample of its cells teaches as much as all of them.
_CELLS_PER_DATE = 4_000
_CELLS_AT_ONCE = 20_000

# The last axis of the scores.
ERROR, SCALED_ERROR, IS_ON_FLOOR = range(3)
_SAVED = "sources", "rhythm", "errors", "weights", "tracker", "held_out_scores", "blind_tracker"


@dataclass
class BlendEngine(Engine):
    """A score is an actual's rank in the blend of the sources."""

    TAG = "blend"
    ADAPTS: ClassVar[bool] = True
    _LEARNED = "errors", "weights", "tracker", "blind_tracker"

    sources: Sources
    rhythm: Rhythm
    errors: PastErrors
    weights: Weights
    tracker: Tracker
    held_out_scores: dict[str, float]
    blind_tracker: Tracker | None = None
    """For cells that lack a covariate. Their blend has other sources, and so other ranks."""
    rank_paths: ErrorPaths | None = None
    """The backtest's actuals as ranks in the blend. The calibrator takes them over, and saves them."""

    def __post_init__(self) -> None:
        self._memory = self.sources.historian.memory
        self._reads_errors = self.sources.historian.reads_errors
        self._knows_seasons = not self._reads_errors

    def thresholds(self, forecasts: ScaledForecasts) -> Arrays:
        return {THRESHOLD: self.thresholds_at(forecasts, self.scorer.alphas, 0)}

    def thresholds_at(self, forecasts: ScaledForecasts, rates: Array, level: int) -> Array:
        asked = self.scorer, forecasts.series, forecasts.group, rates
        found = self.tracker.thresholds(*asked)
        if self.blind_tracker is None or OFFSETS not in forecasts.columns:
            return found
        is_blind = self.scorer.worst_of_path(lacks_panel(forecasts) & forecasts.is_forecast)
        if is_blind.any():
            found = np.where(
                is_blind[..., None, None], self.blind_tracker.thresholds(*asked), found
            )
        return found

    def learn(self, outcomes: Outcomes) -> None:
        sample = outcomes.take(sample_rows(np.arange(len(outcomes.date)), _CELLS_PER_DATE))
        # The tracker goes first, so that it scores weights which have not seen these outcomes.
        self.track(sample if self.tracker.has_one_pool else outcomes)
        self.weights.learn(self.trial(sample), self.worth(sample))
        series, step, date = self._cells(outcomes)
        errors = outcomes.score[..., SCALED_ERROR].ravel()
        self.errors.add(
            series, step, np.where(self.rhythm.is_broken(series, date - step - 1), np.nan, errors)
        )

    def details(self, series: int) -> dict[str, Any]:
        return explanation.details(self)

    def track(self, outcomes: Outcomes) -> None:
        trial = self.trial(outcomes)
        ranks = self.ranks(trial).reshape(len(outcomes.date), -1, 1)
        scores = self.scorer.by_tail(-ranks, ranks)[:, 0, 0]
        is_blind = np.isnan(trial.opinions.widths[:, PANEL]).reshape(len(scores), -1).any(axis=1)
        is_blind &= self.blind_tracker is not None
        for tracker, is_its in ((self.tracker, ~is_blind), (self.blind_tracker, is_blind)):
            if tracker is not None and len(rows := np.flatnonzero(is_its)):
                group = None if outcomes.group is None else outcomes.group[rows]
                tracker.add(
                    scores[rows],
                    outcomes.series[rows],
                    group,
                    outcomes.step[rows],
                    outcomes.date[rows],
                )

    def ranks(self, trial: Trial) -> Array:
        mixed = self.weights.mix(trial.opinions)
        return trial.ranks(mixed.centre, mixed.width)

    def trial(self, outcomes: Outcomes) -> Trial:
        series, step, date = self._cells(outcomes)
        notes = {name: values.reshape(len(step), -1) for name, values in outcomes.notes.items()}
        score, reach = outcomes.score.reshape(len(step), -1), reach_of(self.tracker.horizon)[step]
        return trial_of(notes, score[:, ERROR], score[:, IS_ON_FLOOR] > 0, series, date, reach)

    def worth(self, outcomes: Outcomes) -> Array:
        """Of each cell of the outcomes' `trial`."""
        pool, cells = np.zeros_like(outcomes.series), outcomes.score.shape[1]
        each, _ = worth(outcomes.series, outcomes.date, pool, self.tracker.horizon, MEMORY)
        return np.repeat(each / cells, cells)

    def blend(self, asked: ScaledForecasts, error_sums: Array | None = None) -> Blend:
        """From the sources' answers. By default past errors are taken as they stand now."""
        sums = self.errors.of_series(asked.series) if error_sums is None else error_sums
        scale = self.error_scale(asked)
        unit = asked.columns[UNIT] / np.fmax.reduce(scale, axis=1, keepdims=True)
        errors = self.errors.band(sums, unit, asked.columns[MATURITY])
        # At another time of day a step has other errors. The history knows better, if there is one.
        is_shifted = self.rhythm.is_broken(asked.series, asked.origin)[:, None]
        is_unknown = is_shifted & has_history(asked) & self._knows_seasons
        scale = np.where(is_unknown, np.nan, scale)
        return Blend.of(self.scorer, asked, errors.times(scale), self.weights)

    def median(self, asked: ScaledForecasts, blend: Blend) -> Array:
        """The blend's centre, moved by calibration where that tells the tails apart."""
        scorer = self.scorer
        if scorer.tails == "both" or scorer.joint:
            return scorer.clip(blend.values(np.zeros((1, 1, 1))))[..., 0]
        half = np.full_like(scorer.alphas[:1], 0.5)
        bounds = blend.bounds(scorer, half, self.thresholds_at(asked, half, 0))
        return bounds[:, :, 0, 0 if scorer.tails == "lower" else 1]

    def notes(self, blend: Blend) -> Arrays:
        return {name: self._by_score(values) for name, values in notes_of(blend).items()}

    @staticmethod
    def error_scale(forecasts: ScaledForecasts) -> Array:
        """What past errors are measured in: the unit of the method's score, if it has one."""
        if forecasts.unit is None:
            return np.ones((len(forecasts), 1))
        return forecasts.unit[:, :, 0].mean(axis=-1)

    def _cells(self, outcomes: Outcomes) -> tuple[Array, Array, Array]:
        """The series, step and date of each cell. A joint outcome is a whole path of them."""
        within = np.arange(outcomes.score.shape[1])
        step, date = outcomes.step[:, None] + within, outcomes.date[:, None] + within - within[-1]
        return np.repeat(outcomes.series, len(within)), step.ravel(), date.ravel()

    def _by_score(self, table: Array) -> Array:
        """A (row, step, n) table as (row, score, cell of the score, n)."""
        return np.expand_dims(table, 1 if self.scorer.joint else 2)

    @property
    def _is_shared(self) -> bool:
        return True

    @property
    def _own_paths(self) -> ErrorPaths | None:
        return self.rank_paths

    def _prepare(self, forecasts: ScaledForecasts, past: Past) -> ScaledForecasts:
        return self.sources.ask(self.scorer, forecasts, past)

    def _distribution(self, forecasts: ScaledForecasts, past: Past) -> Distribution:
        asked, size = self._prepare(forecasts, past), 1 + _CELLS_AT_ONCE // forecasts.horizon
        blocks = [slice(start, start + size) for start in range(0, len(asked), size)]
        thresholds = self.thresholds(asked)[THRESHOLD]

        def issue(rows: slice) -> tuple[Issued, Blend]:
            blend = self.blend(part := asked.take(rows))
            return self._issued(part, blend, thresholds[rows]), blend

        issued, blends = zip(*in_threads(issue, blocks), strict=True)

        def edges_at(rates: Array, level: int) -> Array:
            found = self.thresholds_at(asked, rates, level)
            parts = zip(blends, blocks, strict=True)
            return np.concatenate([b.edges(self.scorer, rates, found[rows]) for b, rows in parts])

        return Distribution(self.scorer, stack_tables(issued), edges_at)

    def _issue(self, forecasts: ScaledForecasts) -> Issued:
        blend = self.blend(forecasts)
        issued = self._issued(forecasts, blend, self.thresholds(forecasts)[THRESHOLD])
        return replace(issued, median=self.median(forecasts, blend))

    def _issued(self, asked: ScaledForecasts, blend: Blend, thresholds: Array) -> Issued:
        bounds = blend.bounds(self.scorer, self.scorer.alphas, thresholds)
        return Issued(replace(asked, columns={}), bounds, self.notes(blend))

    def _explanation(self, forecasts: ScaledForecasts, past: Past) -> Arrays:
        return explanation.explain(self, self._prepare(forecasts, past))

    def _to_keep(self, issued: Issued) -> Issued:
        given = issued.forecasts
        kept = ScaledForecasts(
            given.series, given.origin, given.point, group=given.group, unit=given.unit
        )
        return Issued(kept, issued.bounds, issued.notes)

    def _scores(self, forecasts: ScaledForecasts, actual: Array | None) -> Array:
        """The errors. They become ranks when they are learned, under the weights of that time."""
        assert actual is not None
        actual = self.scorer.clip(actual.astype(float))
        error = actual - forecasts.point
        is_on_floor = actual == self.scorer.limits[0] * self.scorer.step_counts(actual.shape[1])
        is_on_floor |= (actual == 0) & self.sources.support.has_zero_floor
        scores = np.stack([error, error / self.error_scale(forecasts), is_on_floor], axis=-1)
        is_unknown = self.scorer.worst_of_path(np.isnan(error))
        scores = self._by_score(scores)
        scores[is_unknown] = np.nan
        return scores

    def _missed(self, issued: Issued, actual: Array, score: Array) -> Array:
        return self.scorer.outside(issued.bounds, actual)

    def _saved_state(self) -> State:
        return {"network": model.checksum()} | {key: getattr(self, key) for key in _SAVED}

    @classmethod
    def _from_saved_state(cls, state: State, context: LoadContext) -> Engine:
        if state["network"] != model.checksum():
            raise UnreadableFile(
                "The file was calibrated with another pretrained network than this release has. "
                "Open it with the release that wrote it, or a newer one."
            )
        return cls(context.scorer, **{key: state[key] for key in _SAVED})
