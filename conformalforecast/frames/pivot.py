"""From the rows of a forecast frame to (origin, step) cells, and back."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from conformalforecast.core.arrays import Array, compact, offsets_of, run_starts
from conformalforecast.core.forecasts import MAX_HORIZON, check_size
from conformalforecast.core.history import NEVER, date_range
from conformalforecast.frames.keys import Rows


@dataclass(frozen=True)
class Pivot:
    """The cell of each row, in a table that is sorted by series and origin."""

    series: Array
    origin: Array
    horizon: int
    cells: Array | slice

    @classmethod
    def of(cls, rows: Rows, origins: Array, horizon: int | None = None) -> Pivot:
        """Steps come from the dates, so a missing row leaves a hole and moves nothing."""
        cells = rows.dates - origins
        longest, limit = int(cells.max()), horizon or MAX_HORIZON
        if cells.min() < 1 or longest > limit:
            rows.refuse(
                cells < 1, "a date that is not after its cutoff", "Check the dates and `freq`."
            )
            rows.refuse(
                cells > limit,
                f"a forecast more than {limit:,} steps ahead",
                "Calibrate on a horizon that long, add a cutoff column if the frame holds several "
                "origins, or check `freq`.",
            )
        horizon = horizon or longest

        # Origins count from each series' first, so that series of any era make dense keys.
        starts = run_starts(rows.series, origins)
        in_runs = 2 * len(starts) < len(cells)
        series, origins = (
            (rows.series[starts], origins[starts]) if in_runs else (rows.series, origins)
        )
        first, last = date_range(series, origins, len(rows.ids))
        spans = np.maximum(last - first + 1, 0)
        if spans.sum(dtype=float) > NEVER:
            check_size(NEVER, "The range of cutoffs")
        offsets = offsets_of(spans)
        codes, distinct = compact((offsets[:-1] - first)[series] + origins)
        size = len(distinct) * horizon
        check_size(size, f"{len(distinct):,} origins of {horizon:,} steps")
        codes = codes * horizon - 1
        cells += np.repeat(codes, np.diff(starts, append=len(cells))) if in_runs else codes

        series = np.searchsorted(offsets, distinct, side="right") - 1
        origin = distinct - (offsets[:-1] - first)[series]
        if len(cells) == size and (cells[1:] > cells[:-1]).all():
            return cls(series, origin, horizon, slice(None))
        rows.refuse_duplicates(cells, size)
        return cls(series, origin, horizon, cells)

    def spread(self, values: Array, fill: float = np.nan) -> Array:
        """One value for each row, as an (origin, step) table of its own memory."""
        table = np.empty(len(self.series) * self.horizon, dtype=values.dtype)
        if len(values) < len(table):
            table.fill(fill)
        table[self.cells] = values
        return table.reshape(-1, self.horizon)

    def gather(self, table: Array) -> Array:
        """An (origin, step) table as one value for each row."""
        return table.flatten()[self.cells]


def implied_origins(rows: Rows, last_known: Array, horizon: int) -> Array:
    """The origin of each row of a frame that has no cutoff column, and so one origin a series."""
    first, last = date_range(rows.series, rows.dates, len(last_known))
    # A short forecast that starts soon after the last actual, though not straight after, may be
    # a later forecast or one whose first rows were dropped. Its last step can settle which.
    in_reach = (first > last_known + 1) & (last <= last_known + horizon)
    rows.refuse(
        (in_reach & (last < last_known + horizon))[rows.series],
        "forecasts whose origin is ambiguous",
        "They do not start straight after the last known actual, so add a cutoff column.",
    )
    return np.where(in_reach, last_known, first - 1)[rows.series]
