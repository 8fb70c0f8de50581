"""Refusing mistyped ids and dates, before tables are made that would span them."""

from __future__ import annotations

import numpy as np

from conformalforecast.core.arrays import Array, take_or
from conformalforecast.core.history import NEVER, date_range, is_too_sparse
from conformalforecast.frames.columns import compact
from conformalforecast.frames.rows import Rows
from conformalforecast.frames.skips import is_rare

# No series goes on after a hole this long, in which the whole panel has nothing.
_HOLE_DAYS, _HOLE_DATES = 3650, 50
_SPARSEST_TABLE, _SMALL_TABLE = 500, 5_000_000


def refuse_padded_ids(rows: Rows, known: int) -> None:
    """Refuse a new id that is another but for spaces, unless the frame shows them to be two series."""
    ids = rows.schema.ids
    if len(ids) == known or not isinstance(ids[0], str):
        return
    stripped = [name.strip() for name in ids]
    if len(set(stripped)) == len(ids):
        return
    twins = np.unique(stripped, return_inverse=True)[1]
    cells = compact(twins[rows.series] * len(rows.times.distinct) + rows.times.codes)[0]
    if rows.cutoffs is not None:
        cells = compact(cells * len(rows.cutoffs.distinct) + rows.cutoffs.codes)[0]
    is_suspect = (np.bincount(twins)[twins] > 1) & (np.arange(len(ids)) >= known)
    is_suspect[rows.series[np.bincount(cells)[cells] > 1]] = False
    rows.refuse(
        is_suspect[rows.series],
        "an id that differs from another only by the spaces around it",
        "Strip them in every frame, as with str.strip.",
    )


def refuse_strays(rows: Rows, known: Array | None = None) -> None:
    """Refuse rows that lie decades from the rest of their series, or from its `known` date."""
    if (dates_in_hole := rows.grid.dates_in(_HOLE_DAYS)) is None:
        return
    hole, dates = max(dates_in_hole, _HOLE_DATES), rows.dates
    known = np.empty(0, dtype=np.int64) if known is None else known
    landmarks = known[np.abs(known) < NEVER]
    if np.ptp(np.append(landmarks, [dates.min(), dates.max()])) <= hole:
        return
    seen = np.unique(np.append(landmarks, dates))
    era_starts = seen[1:][np.diff(seen) > hole]
    if not len(era_starts):
        return
    eras = np.searchsorted(era_starts, dates, side="right")
    # A series belongs where it is known, or else to the fullest of its eras.
    by_size = np.argsort(-np.bincount(eras), kind="stable")
    home = by_size[
        date_range(rows.series, by_size.argsort()[eras], len(rows.schema.ids))[0][rows.series]
    ]
    own = take_or(known, rows.series, NEVER)
    home = np.where(np.abs(own) < NEVER, np.searchsorted(era_starts, own, side="right"), home)
    rows.refuse(
        eras != home,
        "a date that lies more than ten years from the rest of its series",
        "Correct it, or drop the row.",
    )


def refuse_sparse(rows: Rows, first: Array, last: Array, count: int) -> None:
    """Refuse actuals that fill next to none of the dates between each series' `first` and `last`."""
    spans = np.maximum(last.astype(float) - first + 1, 0)
    if is_too_sparse(spans.sum(), count):
        is_widest = rows.series == spans.argmax()
        distance = np.abs(rows.dates - np.median(rows.dates[is_widest])) * is_widest
        rows.refuse(
            distance == distance.max(),
            f"{count:,} rows that span {spans.sum():,.0f} dates, with the furthest",
            "Check the dates and `freq`. If an absent row means zero, add those rows.",
        )


def usual_horizon(rows: Rows, steps: Array, windows: Array) -> int:
    """The horizon of a backtest that has holes, from each row's step and the number of its window.

    Steps that only a clock change adds do not count. Other rare last steps may be mistakes.
    """
    counts = np.bincount(steps)
    longest = len(counts) - 1
    for usual in range(max(longest - rows.grid.overrun(longest), 1), longest):
        if longest - usual <= rows.grid.overrun(usual) and 2 * counts[usual + 1] < counts[usual]:
            return usual

    common = np.flatnonzero(~is_rare(counts))
    if (is_beyond := steps > common[-1]).any():
        all_skip_dates = (np.bincount(windows)[windows[is_beyond]] <= len(common)).all()
        is_alone = counts[longest] == 1 and not counts[longest // 2 : longest].any()
        is_beyond &= rows.series == np.bincount(rows.series[is_beyond]).argmax()
        rows.refuse(
            is_beyond & (all_skip_dates | is_alone),
            f"a forecast past the usual {common[-1]:,} steps, after dates that other rows have,",
            "Correct its date or cutoff. If series are closed on different dates, calibrate each "
            "calendar apart, or number each series' dates 1, 2, 3 and so on.",
        )
    rows.refuse(
        (steps == longest)
        & ((windows.max() + 1) * longest > max(_SPARSEST_TABLE * len(steps), _SMALL_TABLE)),
        f"a forecast {longest:,} steps ahead, and hardly any of the steps before,",
        "Check the dates, and give `freq`.",
    )
    return longest
