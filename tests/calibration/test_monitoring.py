import numpy as np
from panels import long_frame, naive_backtest

import conformalforecast as cf


def test_drifted_series_are_named_and_static_bands_stay():
    rng = np.random.default_rng(0)
    df = long_frame({f"s{i}": rng.normal(size=400) for i in range(10)})
    df.loc[(df["unique_id"] == "s3") & (df["ds"] > "2024-12-01"), "y"] *= 5
    cv = naive_backtest(df, bands=False).assign(m=0.0)
    fitted = cf.SplitConformal().calibrate_frame(cv[cv["ds"] < "2024-11-01"], "m")
    issued = fitted.conformalize(cv[cv["cutoff"] >= "2024-11-01"])
    fitted.observe(df)
    assert fitted.drifted()["unique_id"].tolist() == ["s3"]
    assert fitted.conformalize(issued)["m-hi-90"].equals(issued["m-hi-90"])
