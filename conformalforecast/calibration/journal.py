"""What an engine was taught and in which order, so that a corrected actual can be taught again.

A lesson is the outcomes of one call of `observe`. To correct one, the engine goes back to a
checkpoint from before it, and takes every later lesson again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from conformalforecast.calibration.batches import Batch, append
from conformalforecast.core.arrays import Array, split_by, stable_order, stack_tables
from conformalforecast.core.engine import Engine, Outcomes
from conformalforecast.core.history import NEVER
from conformalforecast.core.saved import State

# Old checkpoints lie at most this share of the expiry apart. Expired intervals stay for that long.
_WIDEST_GAP = 1 / 4
_SPARE_CELLS = 100_000


@dataclass
class Checkpoint:
    lesson: int
    """The first that the engine had not yet taken."""
    date: int
    """The newest date of any actual, with that lesson's."""
    state: State


@dataclass
class Journal:
    lessons: int = 0
    checkpoints: list[Checkpoint] = field(default_factory=list)
    """Oldest first, and sparser the older they are."""
    retired: list[Batch] = field(default_factory=list)
    """Expired intervals that are part of a lesson since the oldest checkpoint."""

    @property
    def oldest_lesson(self) -> int:
        """The oldest that can be taught again."""
        return self.checkpoints[0].lesson if self.checkpoints else self.lessons + 1

    def teach(self, engine: Engine, outcomes: Outcomes, today: int) -> int:
        """Give the engine a new lesson, and return its number."""
        is_new_day = not self.checkpoints or today > self.checkpoints[-1].date
        taken = [Checkpoint(self.lessons + 1, today, engine._checkpoint())] if is_new_day else []
        _learn(engine, outcomes)
        self.checkpoints += taken
        self.lessons += 1
        return self.lessons

    def teach_again(self, engine: Engine, batches: Sequence[Batch], lesson: int) -> None:
        """From this lesson on at least, with the actuals that the batches now hold."""
        first = sum(checkpoint.lesson <= lesson for checkpoint in self.checkpoints) - 1
        checkpoints = self.checkpoints[first:]
        stops = [checkpoint.lesson for checkpoint in checkpoints[1:]] + [self.lessons + 1]
        engine._rewind(checkpoints[0].state)
        for checkpoint, stop in zip(checkpoints, stops, strict=True):
            checkpoint.state = engine._checkpoint()
            parts = [_taught(engine, b, checkpoint.lesson, stop) for b in (*self.retired, *batches)]
            outcomes, lessons = zip(*filter(None, parts), strict=True)
            joined = stack_tables(outcomes)
            for _, rows in split_by(np.concatenate(lessons)):
                _learn(engine, joined.take(rows))

    def retire(self, batch: Batch) -> None:
        """Take over expired intervals, as far as they may have to be taught again."""
        if batch.lesson is not None:
            rows = np.flatnonzero((batch.lesson >= self.oldest_lesson).any(axis=1))
            if len(rows):
                append(self.retired, batch if len(rows) == len(batch.lesson) else batch.take(rows))

    def forget(self, expiry: int, batches: Sequence[Batch]) -> None:
        """Keep what it takes to correct the lessons of the last `expiry` dates, and little more."""
        kept = self.checkpoints
        today = kept[-1].date if kept else NEVER
        while len(kept) > 1 and kept[1].date <= today - expiry:
            del kept[0]
        for number in range(len(kept) - 2, 0, -1):
            before, after = kept[number - 1].date, kept[number + 1].date
            if after - before <= min(today - after, _WIDEST_GAP * expiry):
                del kept[number]
        # Series of an earlier era never move the newest date, so their lessons would pile up.
        if _cells(self.retired) > _cells(batches) + _SPARE_CELLS:
            del kept[:1]
        retired, self.retired = self.retired, []
        for batch in retired:
            self.retire(batch)


def _learn(engine: Engine, outcomes: Outcomes) -> None:
    # The order of the batches must not matter.
    keys = outcomes.step * (outcomes.series.max() + 1) + outcomes.series
    engine._learn_all(outcomes.take(stable_order(keys)))


def _taught(engine: Engine, batch: Batch, start: int, stop: int) -> tuple[Outcomes, Array] | None:
    """A batch's outcomes in a range of lessons, with the lesson of each. None if it has none."""
    assert batch.lesson is not None
    rows, step = np.nonzero((batch.lesson >= start) & (batch.lesson < stop))
    if not len(rows):
        return None
    score = engine._scores(batch.issued.forecasts, batch.actual)
    missed = engine._missed(batch.issued, batch.actual, score)
    outcomes = Outcomes._at(rows, step, engine.scorer, batch.issued, score, missed)
    return outcomes, batch.lesson[rows, step]


def _cells(batches: Sequence[Batch]) -> int:
    return sum(batch.actual.size for batch in batches)
