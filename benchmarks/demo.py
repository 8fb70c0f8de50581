"""Calibrate M3 monthly series, and check the intervals on the 18 months that were held out."""

import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import AutoETS

from benchmarks import data
from benchmarks.tools import ROOT
from conformalforecast import AutoConformal, SplitConformal
from conformalforecast.adapters import StatsForecastAdapter
from conformalforecast.diagnostics import evaluate_frame


def main():
    train, test = data.competition("M3", "monthly", every=6)
    df, actuals = data.long_frame(train), test.ravel()
    print(f"Backtesting AutoETS on {len(train)} M3 monthly series...")
    # Leaving the damped trends out of the search halves the time.
    sf = StatsForecast([AutoETS(season_length=12, damped=False)], freq=1, n_jobs=-1)
    forecaster = StatsForecastAdapter(sf=sf, train_df=df, horizon=18)
    auto = AutoConformal(level=[80, 95], season_length=12).calibrate_cv(forecaster, n_windows=12)
    split = SplitConformal(level=[80, 95]).calibrate_cv(forecaster, n_windows=12)
    own = forecaster.forecast(quantiles=[0.025, 0.1, 0.9, 0.975])

    frames = {
        "AutoConformal": auto.conformalize(own, quantiles=[0.5]),
        "SplitConformal": split.conformalize(own),
        "AutoETS's own": own,
    }
    reports = {
        name: evaluate_frame(frame.assign(y=actuals), "AutoETS", history=df, season_length=12)
        for name, frame in frames.items()
    }
    table = pd.concat(
        {name: report.to_frame().set_index("level") for name, report in reports.items()}
    )
    print(
        table[["coverage", "width", "msis"]]
        .swaplevel()
        .sort_index(level=0, sort_remaining=False)
        .round(3)
    )

    folder = ROOT / "out"
    folder.mkdir(exist_ok=True)
    report = reports["AutoConformal"]
    figure = report.plot_fan(series=80).figure
    figure.savefig(folder / "demo.png", dpi=110)
    report.to_html(folder / "demo.html")
    print(
        "MSIS is width plus a penalty for misses; lower is better. Wrote out/demo.png and out/demo.html."
    )


if __name__ == "__main__":
    main()
