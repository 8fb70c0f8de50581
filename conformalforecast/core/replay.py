"""Running a stream of forecasts through an engine, with each actual's true delay."""

import numpy as np

from conformalforecast.core.arrays import Array, find, ranges, run_starts, stable_order
from conformalforecast.core.distribution import Issued
from conformalforecast.core.domain import Domain
from conformalforecast.core.engine import Engine, Outcomes
from conformalforecast.core.forecasts import ScaledForecasts


def replay(
    engine: Engine,
    forecasts: ScaledForecasts,
    *,
    issuing: bool = True,
    domain: Domain | None = None,
) -> tuple[Array, Array]:
    """Issue each row at its origin, and let the engine learn each actual on its date.

    Returns the bounds and the medians, which are the forecasts unless the engine has others.
    Without `issuing`, only the scores are learned and the bounds stay blank.
    """
    medians = forecasts.point.copy()
    # In order of time, what one date needs lies close together in memory.
    order = stable_order(forecasts.origin)
    forecasts, scorer = forecasts.take(order), engine.scorer
    assert forecasts.actual is not None
    score = engine._scores(forecasts, forecasts.actual)
    known = ~np.isnan(score[:, :, 0, 0])
    has_gaps = not known.all()

    # The rows of each origin. `find` gives -1 for a date that is no origin: an empty run.
    starts = run_starts(forecasts.origin)
    origins = forecasts.origin[starts]
    sizes = np.append(np.diff(starts, append=len(order)), 0)
    starts = np.append(starts, 0)

    sample = engine._issue(forecasts.take(slice(1))).notes if issuing else {}
    notes = {name: np.empty((len(order), *v.shape[1:]), v.dtype) for name, v in sample.items()}
    record = Issued(forecasts, np.empty((*forecasts.point.shape, len(scorer.alphas), 2)), notes)
    missed = np.zeros((*known.shape, *scorer.alphas.shape), dtype=bool)

    lags = np.append(scorer.delays(forecasts.horizon), 0)
    for date in np.unique(origins[:, None] + lags):
        *due, today = find(origins, date - lags)
        rows = ranges(starts[due], sizes[due])
        step = np.repeat(np.arange(len(due)), sizes[due])
        if has_gaps:
            scored = known[rows, step]
            rows, step = rows[scored], step[scored]
        if len(rows):
            engine.learn(Outcomes._at(rows, step, scorer, record, score, missed))
        if issuing and today >= 0:
            made = slice(starts[today], starts[today] + sizes[today])
            issued = engine._issue(forecasts.take(made))
            issued = issued if domain is None else issued.within(domain)
            record.bounds[order[made]] = issued.bounds
            if issued.median is not None:
                medians[order[made]] = issued.median
            missed[made] = engine._missed(issued, forecasts.actual[made], score[made])
            for name, values in issued.notes.items():
                notes[name][made] = values
    return record.bounds, medians
