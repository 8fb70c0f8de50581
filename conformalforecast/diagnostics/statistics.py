"""Error bars and tests for coverage, given that misses are not independent."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from conformalforecast.core.arrays import Array, ranges, ratio, run_starts
from conformalforecast.diagnostics.grouping import Groups
from conformalforecast.diagnostics.intervals import Intervals
from conformalforecast.frames.columns import compact

_Z = 1.959964
_FEWEST_CLUSTERS = 5
# Below this many expected misses, the chi-square laws of the tests do not hold.
_FEWEST_EXPECTED_MISSES = 3


@dataclass(frozen=True)
class _Clusters:
    """Entries gathered by group and by something that makes their misses move together."""

    codes: Array
    group: Array
    sizes: Array
    adjacent: Array
    """Whether each cluster is directly followed by the next."""

    @classmethod
    def of(cls, groups: Groups, key: Array) -> _Clusters:
        key = key - key.min()
        span = int(key.max()) + 2
        codes, distinct = compact(groups.codes * span + key if groups.count > 1 else key)
        return cls(codes, distinct // span, np.bincount(codes), np.diff(distinct) == 1)

    def variance(self, missed: Array, rate: Array, *, overlapping: bool) -> Array:
        """Of each group's miss count, widened for few clusters. NaN with too few to tell."""
        from scipy.special import stdtrit

        excess = (
            np.bincount(self.codes[missed], minlength=len(self.sizes))
            - self.sizes * rate[self.group]
        )
        variance = np.bincount(self.group, excess**2)
        count = np.bincount(self.group)
        freedom = count - 1.0
        if overlapping:
            shared = excess[:-1] * excess[1:] * self.adjacent
            variance += np.maximum(2 * np.bincount(self.group[1:], shared, len(count)), 0)
            freedom = freedom / 2
        distinct, position = np.unique(np.maximum(freedom, 1), return_inverse=True)
        widening = (1 + 1 / distinct) * (stdtrit(distinct, 0.975) / _Z) ** 2
        return np.where(count >= _FEWEST_CLUSTERS, variance * widening[position], np.nan)


class ErrorBars:
    """95% Wilson intervals for coverage, at an effective sample size.

    Misses are clustered by series, and by blocks of dates as long as the horizon, where neighbouring
    blocks may correlate too. The larger variance counts.
    """

    def __init__(self, intervals: Intervals, groups: Groups) -> None:
        series = intervals.series[intervals.scored]
        blocks = intervals.date[intervals.scored] // intervals.step.max()
        self._by_series, self._by_dates = _Clusters.of(groups, series), _Clusters.of(groups, blocks)

    def around(self, missed: Array, rate: Array, count: Array) -> tuple[Array, Array]:
        variance = np.fmax(
            self._by_series.variance(missed, rate, overlapping=False),
            self._by_dates.variance(missed, rate, overlapping=True),
        )
        effective = np.minimum(ratio(rate * (1 - rate) * count**2, variance), count)
        # Where no variance can be estimated, each cluster counts as one observation.
        clusters = np.maximum(np.bincount(self._by_series.group), np.bincount(self._by_dates.group))
        effective = np.where(effective > 0, effective, clusters)
        share, extra = 1 - rate, _Z**2 / effective
        margin = np.sqrt(extra * share * rate + extra**2 / 4)
        low, high = ((share + extra / 2 + sign * margin) / (1 + extra) for sign in (-1, 1))
        return low.clip(0, share), high.clip(share, 1)


def coverage_tests(
    intervals: Intervals, groups: Groups, missed: Array, alpha: float
) -> dict[str, Array]:
    """Kupiec's and Christoffersen's tests for groups of one series and step.

    Only forecasts that do not overlap are used, since both tests assume independent misses.
    """
    from scipy.special import chdtrc, xlogy

    origin, step = intervals.origin[intervals.scored], intervals.step[intervals.scored]
    order = np.lexsort((origin, groups.codes))
    starts = run_starts(groups.codes[order])
    sizes = np.diff(starts, append=len(order))
    gaps = np.diff(origin[order], append=0)
    gaps[starts + sizes - 1] = step.max()
    stride = -(-step[order[starts]] // np.maximum(np.minimum.reduceat(gaps, starts), 1))
    kept = order[ranges(np.zeros_like(sizes), sizes) % np.repeat(stride, sizes) == 0]
    group, miss = groups.codes[kept], missed[kept]

    count, misses = np.bincount(group), np.bincount(group, miss)
    fitted = xlogy(misses, misses / count) + xlogy(count - misses, 1 - misses / count)
    kupiec = 2 * (fitted - misses * np.log(alpha) - (count - misses) * np.log1p(-alpha))
    transition = (4 * group[1:] + 2 * miss[:-1] + miss[1:])[group[1:] == group[:-1]]
    table = np.bincount(transition, minlength=4 * groups.count).reshape(-1, 2, 2)
    expected = (
        table.sum(2, keepdims=True)
        * table.sum(1, keepdims=True)
        / np.maximum(count - 1, 1)[:, None, None]
    )
    independence = 2 * xlogy(table, table / np.where(expected > 0, expected, 1)).sum(axis=(1, 2))

    def p_value(freedom: int, statistic: Array) -> Array:
        applies = count * alpha >= _FEWEST_EXPECTED_MISSES - 1e-9
        return np.where(applies, chdtrc(freedom, np.maximum(statistic, 0)), np.nan)

    return {
        "n": count,
        "misses": misses.astype(np.int64),
        "kupiec_p": p_value(1, kupiec),
        "independence_p": p_value(1, independence),
        "christoffersen_p": p_value(2, kupiec + independence),
    }
