"""The panel's newest date. Pending intervals expire by it, so one mistyped date must not move it."""

from __future__ import annotations

import numpy as np

from conformalforecast.calibration.ledger import Ledger
from conformalforecast.core.arrays import Array, grown
from conformalforecast.core.history import NEVER, NO_HISTORY, History, date_range, later_of
from conformalforecast.frames.rows import Rows
from conformalforecast.frames.time import YEAR

# A leap of most of a year may be a mistyped year. Dates that are only numbers count as days.
_FAR_DAYS, _FAR_DATES = 300, 3
_TYPO_MARGIN_DAYS = 7


def next_date(
    ledger: Ledger,
    known: History,
    rows: Rows,
    dates: Array,
    *,
    are_actuals: bool,
    brought: History = NO_HISTORY,
) -> int:
    """The date that these actuals, or the origins of these forecasts, move the clock to.

    Dates that leap ahead move it only if most series leap. Those that look mistyped are refused.
    `known` is the calibrator's history, and `brought` one that came with the rows.
    """
    year = rows.grid.dates_in(YEAR) or YEAR
    far, lifetime = max(year * _FAR_DAYS / YEAR, _FAR_DATES), ledger.horizon + ledger.expiry
    reach = min(lifetime, max(ledger.horizon, far))
    now = max(ledger.now, int(ledger.learned_until.max()))
    if (newest := int(dates.max(initial=-NEVER))) - now <= reach:
        return newest

    reached = _reached(ledger, known, len(rows.schema.ids))
    bridges = brought.coordinates()[1][~np.isnan(brought.values)]
    # A series that leapt before, and now goes on from there, was not mistyped.
    start = dates[dates - reached[rows.series] <= reach].max(initial=now)
    chain = np.unique(np.concatenate([[start], dates, bridges]).clip(min=start))
    gaps = np.flatnonzero(np.diff(chain) > reach)
    if not len(gaps) or newest <= chain[gaps[0]]:
        return newest
    before, beyond = int(chain[gaps[0]]), chain[gaps[0] + 1 :]
    leaps = dates > before
    leap = int(beyond[0] - max(before, reached[rows.series[leaps]].min()))

    is_active = reached >= now - lifetime
    is_leaping = np.bincount(rows.series[leaps], minlength=len(reached)) > 0
    is_majority = 2 * np.count_nonzero(is_active & is_leaping) > np.count_nonzero(is_active)
    is_mixed = not leaps.all() and (is_leaping & (reached > -NEVER)).any()
    is_pending = any(batch.pending for batch in ledger.batches)
    if is_majority:
        margin = max(ledger.horizon, year * _TYPO_MARGIN_DAYS / YEAR)
        is_years_on = abs(leap - year * round(leap / year)) <= margin
        is_lone = len(beyond) == 1 and (is_years_on or np.count_nonzero(is_leaping) == 1)
        is_mistyped = is_lone and leap >= far and (is_mixed or is_pending)
    else:
        is_mistyped = is_mixed or (is_pending and (are_actuals or leap >= far))
    rows.refuse(
        leaps & is_mistyped,
        f"a date that is {leap:,} dates later than all that came before",
        "It looks mistyped, so nothing was changed. If it is right, send it with those of the other "
        "series and with earlier actuals, to `observe` or as `history`.",
    )
    return newest if is_majority else int(dates[~leaps].max(initial=-NEVER))


def _reached(ledger: Ledger, known: History, count: int) -> Array:
    """Each series' newest actual or origin."""
    issued = [batch.issued.forecasts for batch in ledger.batches]
    origins = [date_range(forecasts.series, forecasts.origin, count)[1] for forecasts in issued]
    return grown(later_of(known.last, ledger.learned_until, *origins), count, -NEVER)
