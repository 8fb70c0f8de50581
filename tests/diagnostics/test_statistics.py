import numpy as np
import pandas as pd
import pytest
from panels import flat, long_frame, naive_backtest, noisy_panel
from scipy.stats import chi2, chi2_contingency

from conformalforecast.diagnostics import evaluate_frame

DF = noisy_panel()


CV = naive_backtest(DF, windows=40)


@pytest.mark.parametrize(("series", "shared"), [(1, 0), (30, 0), (30, 1)])
def test_error_bars_hold_under_overlap_and_common_shocks(series, shared):
    rng, held = np.random.default_rng(0), []
    cv = naive_backtest(
        long_frame({i: np.zeros(150) for i in range(series)}), horizon=6, bands=False
    )
    radius = np.tile(1.2816 * np.sqrt(np.arange(1, 7) * (1 + 4 * shared)), len(cv) // 6)
    for _ in range(100):
        walks = (rng.normal(size=(series, 150)) + 2 * shared * rng.normal(size=150)).cumsum(axis=1)
        errors = (
            np.lib.stride_tricks.sliding_window_view(walks, 6, axis=1)[:, 1:] - walks[:, :-6, None]
        )
        row = evaluate_frame(
            cv.assign(y=errors.ravel(), **{"m-lo-80": -radius, "m-hi-80": radius})
        ).overall.iloc[0]
        held.append(
            (
                row["coverage_low"] <= 0.8 <= row["coverage_high"],
                row["coverage_high"] - row["coverage_low"],
            )
        )
    share, width = np.mean(held, axis=0)
    assert share >= 0.9
    assert width < (0.05 if (series, shared) == (30, 0) else 0.25)


def test_kupiec_and_christoffersen():
    missed = np.zeros(100, dtype=int)
    missed[[10, 11, 12, 13, 40, 41, 70, 71, 72, 90, 91, 92, 93, 94, 95]] = 1
    row = evaluate_frame(flat(5.0 * missed)).coverage_tests().iloc[0]
    kupiec = 2 * (15 * np.log(0.15 / 0.1) + 85 * np.log(0.85 / 0.9))
    runs = chi2_contingency(
        pd.crosstab(missed[:-1], missed[1:]), correction=False, lambda_="log-likelihood"
    )
    expected = [chi2.sf(kupiec, 1), runs.pvalue, chi2.sf(kupiec + runs.statistic, 2)]
    assert row[["kupiec_p", "independence_p", "christoffersen_p"]].tolist() == pytest.approx(
        expected
    )
    table = evaluate_frame(CV, "m").coverage_tests().query("level == 90 and unique_id == 's00'")
    assert table["n"].tolist() == [40, 20, 14]
    assert table["kupiec_p"].isna().tolist() == [False, True, True]
