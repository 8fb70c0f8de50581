"""A method's state as of several dates, so that a series which ends early borrows nothing later."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from conformalforecast.core.arrays import (
    Array,
    Arrays,
    map_arrays,
    split_by,
    take_or,
)
from conformalforecast.core.distribution import Distribution, Issued
from conformalforecast.core.engine import Engine, Outcomes
from conformalforecast.core.forecasts import Forecasts, ScaledForecasts
from conformalforecast.core.history import NEVER, Past
from conformalforecast.core.pooling import Pooling
from conformalforecast.core.ranks import ROUNDING
from conformalforecast.core.saved import State
from conformalforecast.core.scales import SCALE_SPAN


class Vintage(NamedTuple):
    """What series share, such as pools and learners, fitted on nothing after a date."""

    date: int
    rarest_rate: float
    """The lowest miss rate that its scores are enough for."""
    pooling: Pooling
    engine: Engine
    """With the whole own state of each series that ends before the next vintage."""


@dataclass
class Vintages(Engine):
    """Passes each forecast to the newest vintage that its origin allows."""

    members: list[Vintage]
    """Oldest first. Where all series end together there is one."""
    last_dates: Array
    """Of each series' backtest."""

    def __post_init__(self) -> None:
        self.newest = self.members[-1]
        engine = self.newest.engine
        self.ADAPTS = engine.ADAPTS  # type: ignore[misc]
        self._reads_errors = engine._reads_errors
        self._knows_seasons = engine._knows_seasons
        self._memory = max(max(m.engine._memory, SCALE_SPAN + m.pooling.lag) for m in self.members)

    def borrows_later(self, forecasts: Forecasts, rate: float) -> Array:
        """Which rows have no vintage with enough scores for a miss rate. The newest serves those."""
        dates = [member.date for member in self.members]
        rarest = np.array([np.inf, *(member.rarest_rate for member in self.members)])
        origins = self._dates(forecasts.series, forecasts.origin)
        return rarest[np.searchsorted(dates, origins, side="right")] > rate + ROUNDING

    def scaled(self, forecasts: ScaledForecasts, past: Past) -> ScaledForecasts:
        return self._each(forecasts, lambda it, part: it.pooling.scaled(part, past.actuals))

    def thresholds(self, forecasts: ScaledForecasts) -> Arrays:
        return self._each(forecasts, lambda it, part: it.engine.thresholds(part))

    def learn(self, outcomes: Outcomes) -> None:
        for engine, rows in self._learners(outcomes):
            engine.learn(outcomes.take(rows))

    def details(self, series: int) -> dict[str, Any]:
        return self.newest.engine.details(series)

    @property
    def _kept_backtest(self) -> ScaledForecasts | None:
        return self.newest.engine._kept_backtest

    def _distribution(self, forecasts: ScaledForecasts, past: Past) -> Distribution:
        if len(self.members) == 1:
            return self.newest.engine._distribution(forecasts, past)
        members, rows = self._split(forecasts)
        parts = [
            self._distribution_of(member, forecasts.take(its_rows), past)
            for member, its_rows in zip(members, rows, strict=True)
        ]

        def edges_at(rates: Array, level: int) -> Array:
            return _in_order([part.edges_at(rates, level) for part in parts], rows)

        return Distribution(self.scorer, _joined([part.issued for part in parts], rows), edges_at)

    def _distribution_of(
        self, member: Vintage, forecasts: ScaledForecasts, past: Past
    ) -> Distribution:
        """The newest vintage stands in at levels that this one has too few scores for."""
        own = member.engine._distribution(forecasts, past)

        def edges_at(rates: Array, level: int) -> Array:
            edges = own.edges_at(np.maximum(rates, member.rarest_rate), level)
            is_beyond = rates + ROUNDING < member.rarest_rate
            if not is_beyond.any():
                return edges
            later = self.newest.engine._distribution(forecasts, past).edges_at(rates, level)
            # A higher level must never be narrower.
            is_inside = (later - edges) * [-1, 1] < 0
            return np.where(is_beyond & ~is_inside, later, edges)

        return replace(own, edges_at=edges_at)

    def _prepare(self, forecasts: ScaledForecasts, past: Past) -> ScaledForecasts:
        return self._each(forecasts, lambda it, part: it.engine._prepare(part, past))

    def _issue(self, forecasts: ScaledForecasts) -> Issued:
        return self._each(forecasts, lambda it, part: it.engine._issue(part))

    def _explanation(self, forecasts: ScaledForecasts, past: Past) -> Arrays:
        return self._each(forecasts, lambda it, part: it.engine._explanation(part, past))

    def _to_keep(self, issued: Issued) -> Issued:
        return self.newest.engine._to_keep(issued)

    def _scores(self, forecasts: ScaledForecasts, actual: Array | None) -> Array:
        return self.newest.engine._scores(forecasts, actual)

    def _missed(self, issued: Issued, actual: Array, score: Array) -> Array:
        return self.newest.engine._missed(issued, actual, score)

    def _learn_all(self, outcomes: Outcomes) -> None:
        for engine, rows in self._learners(outcomes):
            engine._learn_all(outcomes.take(rows))

    def _revise(self, old: Outcomes, new: Outcomes) -> None:
        for engine, rows in self._learners(old):
            engine._revise(old.take(rows), new.take(rows))

    def _checkpoint(self) -> State:
        return {"vintages": [member.engine._checkpoint() for member in self.members]}

    def _rewind(self, checkpoint: State) -> None:
        for member, state in zip(self.members, checkpoint["vintages"], strict=True):
            member.engine._rewind(state)

    def _dates(self, series: Array, origin: Array) -> Array:
        """A forecast from inside its series' own backtest is served as one from the end of it."""
        return np.maximum(origin, take_or(self.last_dates, series, -NEVER))

    def _numbers(self, series: Array, origin: Array) -> Array:
        dates = [member.date for member in self.members]
        return (np.searchsorted(dates, self._dates(series, origin), side="right") - 1) % len(dates)

    def _split(self, forecasts: Forecasts) -> tuple[list[Vintage], list[Array]]:
        served = dict(split_by(self._numbers(forecasts.series, forecasts.origin)))
        return [self.members[number] for number in served], list(served.values())

    def _each(
        self, forecasts: ScaledForecasts, ask: Callable[[Vintage, ScaledForecasts], Any]
    ) -> Any:
        """One table of what each row's vintage answers."""
        if len(self.members) == 1:
            return ask(self.newest, forecasts)
        members, rows = self._split(forecasts)
        parts = [forecasts.take(its_rows) for its_rows in rows]
        return _joined(list(map(ask, members, parts)), rows)

    def _learners(self, outcomes: Outcomes) -> Iterator[tuple[Engine, Array | slice]]:
        """Each engine with the outcomes of the series that it serves, or will as they move on."""
        # It takes them all, so a user's rule that raises does so before any other has changed.
        yield self.newest.engine, slice(None)
        for number, member in enumerate(self.members[:-1]):
            numbers = self._numbers(outcomes.series, outcomes.date - outcomes.delay)
            if len(rows := np.flatnonzero(numbers <= number)):
                yield member.engine, rows


def _in_order(arrays: Sequence[Array], rows: Sequence[Array]) -> Array:
    joined = np.concatenate(arrays)
    joined[np.concatenate(rows)] = joined.copy()
    return joined


def _joined(tables: Sequence[Any], rows: Sequence[Array]) -> Any:
    """The table of which these are the given rows."""
    return map_arrays(lambda *arrays: _in_order(arrays, rows), *tables)
