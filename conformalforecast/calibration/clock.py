"""The panel's newest date. Pending intervals expire by it, so one mistyped date must not move it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from conformalforecast.calibration.ledger import Ledger
from conformalforecast.core.arrays import Array, grown
from conformalforecast.core.history import NEVER, History, date_range, later_of
from conformalforecast.frames.rows import Rows
from conformalforecast.frames.time import YEAR

# A leap of most of a year may be a mistyped year. Dates that are only numbers count as days.
_FAR_DAYS, _FAR_DATES = 300, 3
_TYPO_MARGIN_DAYS = 7
# One date of the whole panel that lies further ahead may have its day and month swapped.
_DOUBTFUL_DAYS = 60


def next_date(
    ledger: Ledger, rows: Rows, dates: Array, histories: Sequence[History], *, are_actuals: bool
) -> int:
    """The date that these actuals, or the origins of these forecasts, move the clock to.

    Dates that leap ahead are refused if they look mistyped. Otherwise they move it once most series
    or a second date confirm them. The actuals in the `histories` can bridge a leap.
    """
    year = rows.grid.dates_in(YEAR) or YEAR
    far, lifetime = max(year * _FAR_DAYS / YEAR, _FAR_DATES), ledger.horizon + ledger.expiry
    reach = min(lifetime, max(ledger.horizon, far))
    now = max(ledger.now, int(ledger.learned_until.max()))
    if (newest := int(dates.max(initial=-NEVER))) - now <= reach:
        return newest

    reached = _reached(ledger, len(rows.schema.ids))
    # A series that leapt before, and now goes on from there, was not mistyped.
    own = reached[rows.series]
    start = dates[(own - now > reach) & (dates > own) & (dates - own < far)].max(initial=now)
    before, beyond = _split_at_leap(start, dates, histories, reach)
    if newest <= before:
        return newest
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
        "series and with the actuals before it, to `observe` or as `history`.",
    )
    is_doubtful = len(beyond) == 1 and leap > max(2 * lifetime, year * _DOUBTFUL_DAYS / YEAR)
    is_confirmed = is_majority and not (is_doubtful and is_pending)
    return newest if is_confirmed else int(dates[~leaps].max(initial=-NEVER))


def confirmed(dates: Array, now: int) -> Array:
    """Each series' date, or `-NEVER` where it is a leap that did not move the clock."""
    return np.where(dates <= now, dates, -NEVER)


def _reached(ledger: Ledger, count: int) -> Array:
    """Each series' newest actual or origin."""
    issued = [batch.issued.forecasts for batch in ledger.batches]
    origins = [date_range(forecasts.series, forecasts.origin, count)[1] for forecasts in issued]
    return grown(later_of(ledger.learned_until, ledger.observed_until, *origins), count, -NEVER)


def _split_at_leap(
    start: int, dates: Array, histories: Sequence[History], reach: float
) -> tuple[int, Array]:
    """The last date that steps within `reach` lead to from the start, and the distinct ones beyond."""
    known = [history.coordinates()[1][~np.isnan(history.values)] for history in histories]
    chain = np.unique(np.concatenate([[start], dates, *known]).clip(min=start))
    last = np.append(np.diff(chain) > reach, True).argmax()
    return int(chain[last]), chain[last + 1 :]
