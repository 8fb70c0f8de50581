"""Drawing. The figures are computed elsewhere."""

from __future__ import annotations

from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, PercentFormatter

from conformalforecast.core.arrays import Array
from conformalforecast.core.checks import check_count
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.metrics import misses
from conformalforecast.diagnostics.intervals import Intervals

_BAND, _MISS, _INK = "#2b6cb0", "#d9480f", "#22252a"
_CENTRE = "#2f855a"
_MARKERS = "os^Dv"
# A longer legend would cover the lines, so it goes beside them.
_MOST_LABELS_INSIDE = 3
_MOST_WINDOWS = 12
_LONGEST_TITLE = 60


def overview_size(report: Any) -> tuple[int, int]:
    """In inches."""
    return 11, 3 * len(_overview_rows(report))


def _overview_rows(report: Any) -> list[list[str]]:
    rows = [["fan", "fan"], ["coverage", "width"], ["levels", "rolling"]] if report.levels else []
    return [*rows, ["pit", "pit"]] if report._shows_scores else rows


def overview(report: Any, figure: Any) -> Any:
    figure = figure or plt.figure(figsize=overview_size(report), layout="constrained")
    axes = figure.subplot_mosaic(_overview_rows(report))
    if "pit" in axes:
        report.plot_pit(ax=axes["pit"])
    if not report.levels:
        return figure
    report.plot_fan(ax=axes["fan"])
    steps = report.table("step")
    for name in ("coverage", "width"):
        by_step(steps, name, axes[name])
    report.plot_calibration(axes["levels"])
    report.plot_rolling(ax=axes["rolling"])
    return figure


def fan(intervals: Intervals, series: Any, ax: Any) -> Any:
    code = np.flatnonzero(intervals.schema.ids == series)
    entries = np.flatnonzero(np.isin(intervals.series, code))
    if not len(entries):
        raise InvalidInput(f"There are no intervals for series {series!r}.")
    name = str(series)
    name = name if len(name) <= _LONGEST_TITLE else name[:_LONGEST_TITLE] + "…"
    ax = _axes(ax, f"{name}: {intervals.model[:_LONGEST_TITLE]}")
    windows = _separate_windows(
        intervals, entries[np.argsort(intervals.date[entries], kind="stable")]
    )
    shown = np.concatenate(windows)
    past_times, past = _history(
        intervals, code[0], intervals.origin[shown[0]], max(3 * len(shown), 36)
    )
    times, actual = _plain(intervals.times(shown)), intervals.actual[shown]
    label = "actual" if np.isfinite(actual).any() else "history"
    ax.plot([*past_times, *times], [*past, *actual], color=_INK, linewidth=1.2, label=label)

    # Infinite bounds run to the edge of the plot.
    values = np.concatenate(
        [
            past,
            actual,
            intervals.point[shown],
            intervals.lower[-1][shown],
            intervals.upper[-1][shown],
        ]
    )
    finite = values[np.isfinite(values)]
    margin = 0.08 * (np.ptp(finite) or 1)
    edges = finite.min() - margin, finite.max() + margin
    centre, centre_name = _other_centre(intervals, shown)
    for window in windows:
        when, prefix = _plain(intervals.times(window)), "" if window is windows[0] else "_"
        for position, level in enumerate(intervals.levels):
            low, high = (
                bound[position][window].clip(*edges) for bound in (intervals.lower, intervals.upper)
            )
            style = {"color": _BAND, "alpha": 0.3 / (1 + position), "label": f"{prefix}{level:g}%"}
            if len(window) > 1:
                ax.fill_between(when, low, high, linewidth=0, **style)
            else:
                ax.vlines(when, low, high, linewidth=6, **style)
        ax.plot(when, intervals.point[window], color=_BAND, label=f"{prefix}forecast")
        if centre is not None:
            ax.plot(when, centre[window], color=_CENTRE, linestyle="--", label=prefix + centre_name)
    missed = np.logical_or(*misses(actual, intervals.lower[-1][shown], intervals.upper[-1][shown]))
    if missed.any():
        ax.scatter(
            times[missed],
            actual[missed],
            color=_MISS,
            zorder=3,
            label=f"outside {intervals.levels[-1]:g}%",
        )
    ax.set_ylim(*edges)
    _time_axis(ax, times)
    ax.legend(frameon=False, ncols=6, fontsize="small")
    return ax


def _other_centre(intervals: Intervals, shown: Array) -> tuple[Array | None, str]:
    """Where the band is centred, and what that is called, if it is visibly not on the forecast."""
    low, high, point = intervals.lower[0], intervals.upper[0], intervals.point[shown]
    with np.errstate(invalid="ignore"):
        centre, name, share = intervals.median, "calibrated median", 0.1
        if centre is None:
            # A band can be lopsided about its median, so its middle must be further off to count.
            centre, name, share = (low + high) / 2, f"middle of {intervals.levels[0]:g}%", 0.25
        reach = high[shown] - low[shown]
        if intervals.side != "both":
            reach = 2 * np.abs((high if intervals.side == "upper" else low)[shown] - centre[shown])
        is_off = np.abs(centre[shown] - point) > share * reach
    is_known = intervals.median is not None or intervals.side == "both"
    return centre if is_known and is_off.any() else None, name


def calibration(overall: Any, ax: Any) -> Any:
    ax = _axes(ax, "Promised against achieved coverage")
    lowest = max(0, min(overall["level"].min() / 100, overall["coverage_low"].min()) - 0.05)
    ax.plot([lowest, 1], [lowest, 1], color="grey", linestyle="--", linewidth=1)
    by_model = dict(list(overall.groupby("model"))) if "model" in overall else {"": overall}
    bars = []
    for number, rows in enumerate(by_model.values()):
        achieved = rows["coverage"].to_numpy()
        spread = np.abs(rows[["coverage_low", "coverage_high"]].to_numpy().T - achieved)
        marker = {"fmt": _MARKERS[number % len(_MARKERS)], "fillstyle": "none", "markersize": 8}
        bars.append(ax.errorbar(rows["level"] / 100, achieved, spread, capsize=3, **marker))
    if len(bars) > 1:
        _legend(ax, dict(zip(by_model, bars, strict=True)))
    ax.set(xlabel="promised", ylabel="achieved")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return ax


def pit(table: Any, ax: Any) -> Any:
    ax = _axes(ax, "Where actuals fall in their forecasts (PIT)")
    by_model = dict(list(table.groupby("model"))) if "model" in table else {"": table}
    style = {"fill": True, "color": _BAND, "alpha": 0.6} if len(by_model) == 1 else {"linewidth": 2}
    outlines = {
        model[:_LONGEST_TITLE]: ax.stairs(rows["density"], [0, *rows["high"]], **style)
        for model, rows in by_model.items()
    }
    ax.axhline(1, color=_INK, linestyle="--", linewidth=1)
    if len(outlines) > 1:
        _legend(ax, outlines)
    ax.set(xlabel="forecast probability of a lower value", ylabel="density", xlim=(0, 1))
    ax.set_ylim(0, max(1.5, 1.1 * table["density"].max()))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax


def by_step(table: Any, figure_name: str, ax: Any) -> Any:
    if figure_name not in ("coverage", "width"):
        raise InvalidInput(f"Plot 'coverage' or 'width' by step; got {figure_name!r}.")
    is_width = figure_name == "width"
    note = " (finite intervals only)" if is_width and table["infinite_share"].any() else ""
    ax = _axes(ax, f"{figure_name.capitalize()} by step{note}")
    lines = {}
    for level, rows, style in _curves(table):
        values = rows["finite_width" if is_width else "coverage"]
        (line,) = ax.plot(rows["step"], values, marker="." if len(rows) < 60 else "", **style)
        lines[style["label"]] = line
        if not is_width:
            ax.fill_between(
                rows["step"],
                rows["coverage_low"],
                rows["coverage_high"],
                color=line.get_color(),
                alpha=0.15,
                linewidth=0,
            )
            _promise(ax, level, line)
    ax.set(xlabel="step")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _legend(ax, lines)
    return ax


def rolling(by_date: Any, window: int | None, ax: Any) -> Any:
    curves, lines = _curves(by_date), {}
    dates = min(len(rows) for _, rows, _ in curves)
    window = max(1, dates // 5) if window is None else check_count(window, "window")
    ax = _axes(ax, f"Coverage over the last {window} dates" if window > 1 else "Coverage by date")
    for level, rows, style in curves:
        covered, count = (
            v.rolling(min(window, dates)).sum() for v in (rows["coverage"] * rows["n"], rows["n"])
        )
        times = _plain(rows.set_index(rows.columns[0]).index)
        (line,) = ax.plot(times, covered / count, marker="." if dates < 60 else "", **style)
        lines[style["label"]] = line
        _promise(ax, level, line)
    _time_axis(ax, times)
    _legend(ax, lines)
    return ax


def _curves(table: Any) -> list[tuple[float, Any, dict[str, Any]]]:
    """The level, rows and style of each line. Several models each keep one colour in every plot."""
    if "model" not in table:
        return [(level, rows, {"label": f"{level:g}%"}) for level, rows in table.groupby("level")]
    curves = []
    for number, (model, own) in enumerate(table.groupby("model")):
        for dashes, (level, rows) in zip(cycle(["-", ":", "-."]), own.groupby("level")):
            label = f"{model[:_LONGEST_TITLE]} {level:g}%"
            style = {"label": label, "color": f"C{number}", "linestyle": dashes}
            curves.append((level, rows.drop(columns="model"), style))
    return curves


def _legend(ax: Any, handles: dict[str, Any]) -> None:
    """Labels may hold a model's name, which is neither a formula nor hidden by an underscore."""
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    place = beside if len(handles) > _MOST_LABELS_INSIDE else {}
    legend = ax.legend(
        handles.values(), [""] * len(handles), frameon=False, fontsize="small", **place
    )
    for text, label in zip(legend.get_texts(), handles, strict=True):
        text.set(text=label, parse_math=False, usetex=False)


def _axes(ax: Any, title: str) -> Any:
    ax = ax or plt.subplots(figsize=(9, 4), layout="constrained")[1]
    ax.set_title(title, loc="left", parse_math=False, usetex=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _promise(ax: Any, level: float, line: Any) -> None:
    ax.axhline(level / 100, color=line.get_color(), linestyle="--", linewidth=1)
    ax.yaxis.set_major_formatter(PercentFormatter(1))


def _plain(times: Any) -> Array:
    """Local clock times, which matplotlib would otherwise show in UTC."""
    return np.asarray(times.tz_localize(None) if getattr(times, "tz", None) else times)


def _time_axis(ax: Any, times: Array) -> None:
    if times.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def _separate_windows(intervals: Intervals, entries: Array) -> list[Array]:
    """The newest forecasts that do not overlap, oldest first. One-step forecasts form one band."""
    if intervals.step[entries].max() == 1:
        return [entries]
    windows: list[Array] = []
    while len(entries) and len(windows) < _MOST_WINDOWS:
        origins = intervals.origin[entries]
        windows.insert(0, entries[origins == origins.max()])
        overlapping = np.unique(origins[intervals.date[entries] >= intervals.date[windows[0][0]]])
        entries = entries[~np.isin(origins, overlapping)]
    return windows


def _history(intervals: Intervals, code: int, until: int, length: int) -> tuple[Array, Array]:
    history, rows = intervals.history, intervals.history_rows
    if history is None:
        return np.empty(0), np.empty(0)
    dates = np.arange(
        max(history.first[code], until - length + 1), min(history.last[code], until) + 1
    )
    values = history.values[history.positions(np.full(len(dates), code), dates)]
    if rows is None:
        return dates, values
    chosen = np.flatnonzero(rows.series == code)
    chosen = chosen[np.isin(rows.dates[chosen], dates)]
    times = np.sort(_plain(rows.times.distinct[rows.times.codes[chosen]]))
    return times, values[np.isin(dates, rows.dates[chosen])]
