"""The figures of a report, for any grouping."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array, ratio
from conformalforecast.diagnostics.grouping import Groups, group_by
from conformalforecast.diagnostics.intervals import Intervals
from conformalforecast.diagnostics.statistics import ErrorBars, coverage_tests


def score_table(
    intervals: Intervals, scales: Array | None, by: str | Sequence[str] | None, bins: int
) -> Any:
    """A pandas frame with one row for each level and group."""
    groups = group_by(intervals, by, bins)
    count, bars = np.bincount(groups.codes), ErrorBars(intervals, groups)
    tables = []
    for level in range(len(intervals.levels)):
        loss = intervals.losses(level)
        missed, infinite = loss["below"] | loss["above"], np.isinf(loss["width"])
        mean = {name: groups.total(values) / count for name, values in loss.items()}
        rate, unbounded = groups.total(missed) / count, groups.total(infinite)
        low, high = bars.around(missed, rate, count)
        finite = {
            name: ratio(groups.total(np.where(infinite, 0, loss[name])), count - unbounded)
            if infinite.any()
            else mean[name]
            for name in ("width", "winkler")
        }
        scaled = (
            {} if scales is None else {"msis": _msis(intervals, groups, loss["winkler"], scales)}
        )
        tables.append({
            "n": count,
            "coverage": (count - groups.total(missed)) / count,
            "coverage_low": low,
            "coverage_high": high,
            **{name: mean[name] for name in ("below", "above", "width", "winkler")},
            **scaled,
            "pinball": mean["pinball"],
            "infinite_share": unbounded / count,
            "finite_width": finite["width"],
            "finite_winkler": finite["winkler"],
        })  # fmt: skip
    return _by_level(intervals, groups, tables)


def significance_table(intervals: Intervals) -> Any:
    groups = group_by(intervals, ["series", "step"], 1)
    tables = [
        coverage_tests(intervals, groups, _missed(intervals, position), 1 - level / 100)
        for position, level in enumerate(intervals.levels)
    ]
    return _by_level(intervals, groups, tables)


def path_coverage(intervals: Intervals) -> list[float]:
    """For each level, the share of forecasts with no miss at any scored step."""
    paths = group_by(intervals, ["series", "cutoff"], 1)
    return [
        float(np.mean(paths.total(_missed(intervals, i)) == 0))
        for i in range(len(intervals.levels))
    ]


def _missed(intervals: Intervals, level: int) -> Array:
    loss = intervals.losses(level)
    return loss["below"] | loss["above"]


def _msis(intervals: Intervals, groups: Groups, winkler: Array, scales: Array) -> Array:
    """The mean over series of each one's mean Winkler score, divided by its scale."""
    codes, group, member = groups.split(intervals.series[intervals.scored])
    scaled = np.bincount(codes, winkler) / np.bincount(codes) / scales[member]
    usable = ~np.isnan(scales[member])
    return ratio(np.bincount(group, np.where(usable, scaled, 0)), np.bincount(group, usable))


def _by_level(intervals: Intervals, groups: Groups, tables: list[dict[str, Array]]) -> Any:
    import pandas as pd

    labels = groups.labels_beside(["level", *tables[0]])
    frames = [
        pd.DataFrame({**labels, "level": level, **table})
        for level, table in zip(intervals.levels, tables, strict=True)
    ]
    return pd.concat(frames, ignore_index=True)
