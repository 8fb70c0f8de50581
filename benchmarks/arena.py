"""AutoConformal beside Chronos-2's own quantiles, on real panels with stored forecasts.

The folder holds:

- `panels.json`: for each panel its `freq`, the `season` of its scale, the `horizon`, the number of
  `tests` one horizon apart, and the backtest's full `windows` and their `step`. Optional: a `floor`,
  `counts` if covering too much is no fault, and `alone` if each series is calibrated by itself.
- `data/PANEL.parquet`: `unique_id`, `ds`, `y`, then any covariates.
- `forecasts/PANEL.MODEL.npz`, for the models `ets` and `chronos`: `quantiles`, which are (series,
  origin, step, `PROBABILITIES`), by sorted id and rising origin. The backtest's origins include the
  newest ones, whose windows are unfinished at the first test.
"""

import json
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.tools import print_table
from conformalforecast import AutoConformal
from conformalforecast.diagnostics import evaluate_frame, replay
from conformalforecast.frames.naming import model_quantile_column

LEVELS = [80, 90]
PROBABILITIES = [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95]
COLUMNS = [model_quantile_column("m", p).removesuffix("-median") for p in PROBABILITIES]


class Track(NamedTuple):
    model: str
    has_band: bool = True
    windows: int | None = None


TRACKS = {
    "Around AutoETS": Track("ets"),
    "The same, two windows": Track("ets", windows=2),
    "Around Chronos-2": Track("chronos"),
    "Around its median alone": Track("chronos", has_band=False),
}


@dataclass(frozen=True)
class Panel:
    folder: Path
    name: str
    freq: str
    season: int
    horizon: int
    tests: int
    windows: int
    step: int
    floor: float | None = None
    counts: bool = False
    alone: bool = False

    @cached_property
    def actuals(self):
        """Every date of every series from its first actual on. Covariates are carried over gaps."""
        df = pd.read_parquet(self.folder / "data" / f"{self.name}.parquet")
        dates = pd.date_range(df["ds"].min(), df["ds"].max(), freq=self.freq)
        index = pd.MultiIndex.from_product(
            [sorted(set(df["unique_id"])), dates], names=["unique_id", "ds"]
        )
        df = df.set_index(["unique_id", "ds"]).reindex(index).astype(float)
        covariates = df.drop(columns="y").groupby("unique_id").ffill().groupby("unique_id").bfill()
        has_begun = df["y"].notna().groupby("unique_id").cummax()
        return df[["y"]].join(covariates)[has_begun].reset_index()

    @cached_property
    def dates(self):
        return pd.DatetimeIndex(self.actuals["ds"].unique()).sort_values()

    @property
    def now(self):
        """The first test's origin."""
        return self.dates[-1 - self.tests * self.horizon]

    @cache  # noqa: B019
    def forecasts(self, model):
        quantiles = np.load(self.folder / "forecasts" / f"{self.name}.{model}.npz")["quantiles"]
        now, earlier = self.dates.get_loc(self.now), quantiles.shape[1] - self.tests
        origins = (
            now + np.r_[np.arange(-earlier, 0) * self.step, np.arange(self.tests) * self.horizon]
        )
        series, origin, step = np.indices(quantiles.shape[:3]).reshape(3, -1)
        frame = pd.DataFrame(
            quantiles.reshape(len(series), -1).astype(float), columns=COLUMNS
        ).assign(
            unique_id=self.actuals["unique_id"].unique()[series],
            cutoff=self.dates[origins[origin]],
            ds=self.dates[origins[origin] + step + 1],
        )
        return frame.merge(self.actuals, how="left")

    def issued(self, track, **options):
        """Calibrate on what is known now, then forecast and observe one horizon at a time."""
        frame = self.forecasts(track.model)
        if not track.has_band:
            frame = frame.drop(columns=[name for name in COLUMNS if name != "m"])
        if track.windows:
            unfinished = (self.horizon - 1) // self.step
            oldest = frame["cutoff"].unique()[-self.tests - unfinished - track.windows]
            frame = frame[frame["cutoff"] >= oldest]
        defaults = {"covariates": list(self.actuals.columns[3:]), "bounds": (self.floor, None)}
        method = AutoConformal(level=LEVELS, **defaults | options)
        history, results = self.actuals[self.actuals["ds"] <= self.now], []
        for _, part in frame.groupby("unique_id") if self.alone else [(None, frame)]:
            known = history[history["unique_id"].isin(part["unique_id"].unique())]
            fitted = method.calibrate_frame(
                part[part["ds"] <= self.now], "m", history=known, freq=self.freq
            )
            results.append(replay(fitted, part[part["cutoff"] >= self.now]))
        return pd.concat(results)

    def own(self, model):
        frame = self.forecasts(model)
        return frame[frame["cutoff"] >= self.now].assign(**frame[COLUMNS].clip(lower=self.floor))

    def score(self, frame):
        """MSIS averaged over the levels, and the coverage of the highest."""
        report = evaluate_frame(
            frame, "m", history=self.actuals, season_length=self.season, freq=self.freq
        )
        table = report.overall.set_index("level").loc[LEVELS]
        return table["msis"].mean(), table["coverage"].iloc[-1]


def read_panels(folder):
    settings = json.loads(Path(folder, "panels.json").read_text())
    return [Panel(Path(folder), name, **setting) for name, setting in settings.items()]


def results(panels, track, **options):
    rows = {}
    for panel in panels:
        msis, coverage = panel.score(panel.issued(track, **options))
        gap = LEVELS[-1] / 100 - coverage
        rows[panel.name] = {
            "over Chronos-2": msis / panel.score(panel.own("chronos"))[0],
            "over own": msis / panel.score(panel.own(track.model))[0],
            "coverage": coverage,
            "gap": 100 * (max(gap, 0) if panel.counts else abs(gap)),
        }
    return pd.DataFrame(rows).T


def geometric_mean(ratios):
    return f"{np.exp(np.log(ratios).mean()):.3f}"


def main(folder):
    panels = read_panels(folder)
    tables = {name: results(panels, track) for name, track in TRACKS.items()}

    def row(panel):
        reference = panel.score(panel.own("chronos"))[0]
        own = [panel.score(panel.own(model)) for model in ("chronos", "ets")]
        cells = [(msis / reference, coverage) for msis, coverage in own]
        cells += [
            table.loc[panel.name, ["over Chronos-2", "coverage"]] for table in tables.values()
        ]
        return f"`{panel.name}`", *(f"{ratio:.2f}, {coverage:.0%}" for ratio, coverage in cells)

    print_table(["Panel", "Chronos-2's own", "AutoETS's own", *TRACKS], map(row, panels))
    print_table(
        [
            "AutoConformal",
            "MSIS over Chronos-2's",
            "Worst panel, over the model's own band",
            "Mean coverage gap (points)",
            "Lowest coverage",
        ],
        (
            [
                name,
                geometric_mean(t["over Chronos-2"]),
                f"{t['over own'].max():.3f}",
                f"{t['gap'].mean():.1f}",
                f"{t['coverage'].min():.1%}",
            ]
            for name, t in tables.items()
        ),
    )
