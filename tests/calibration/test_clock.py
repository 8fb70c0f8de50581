"""One mistyped date must not move the panel's clock."""

import pandas as pd
import pytest
from panels import last_value, last_window, long_frame, naive_backtest

import conformalforecast as cf


def running(freq="D", ids="abc"):
    """A calibrator with pending intervals, its history, and the frames of its next date."""
    df = long_frame({name: range(44) for name in ids}, freq=freq, start="2015-01-01").astype(
        {"y": float}
    )
    past = df.groupby("unique_id").head(40)
    fitted = cf.AdaptiveConformalInference().calibrate_cv(last_value(past), 20)
    fitted.forecast()
    return fitted, df, df.groupby("unique_id").nth(40), last_window(naive_backtest(df, bands=False))


def moved(frame, rows=slice(None), **offset):
    frame = frame.copy()
    for name in {"ds", "cutoff"} & set(frame):
        frame.loc[frame.index[rows], name] += pd.DateOffset(**offset)
    return frame


@pytest.mark.parametrize("freq", ["D", "h", "MS"])
@pytest.mark.parametrize("years", [1, 84])
@pytest.mark.parametrize("ids", ["a", "ab", "abc"])
def test_a_date_years_ahead_is_refused_and_changes_nothing(freq, years, ids, tmp_path):
    fitted, df, actuals, forecasts = running(freq, ids)
    fitted.save(tmp_path / "before")
    calls = [
        lambda: fitted.observe(moved(actuals, slice(1), years=years)),
        lambda: fitted.observe(moved(actuals[:1], years=years)),
        lambda: fitted.observe(moved(actuals, years=years)),
        lambda: fitted.conformalize(moved(forecasts, slice(3), years=years)),
        lambda: fitted.conformalize(moved(forecasts[:3], years=years)),
        lambda: fitted.conformalize(moved(forecasts, slice(1), years=years).drop(columns="cutoff")),
        lambda: fitted.forecast(
            moved(df.groupby("unique_id").head(41), slice(40, 41), years=years)
        ),
    ]
    for call in calls:
        with pytest.raises(
            cf.InvalidInput, match=f"series 'a' at {2015 + years + 3 * (freq == 'MS')}"
        ):
            call()
    fitted.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


def test_a_mistyped_month_is_refused_or_harmless():
    fitted, _, actuals, forecasts = running()
    with pytest.raises(cf.InvalidInput, match="looks mistyped"):
        fitted.observe(moved(actuals[:1], months=3))
    fitted.conformalize(moved(forecasts[:3], months=3))
    fitted.observe(actuals)
    assert fitted.coverage("series")["n"].tolist()[1:] == [1, 1]


@pytest.mark.parametrize("days", [60, 400])
def test_a_whole_panel_resumes_after_a_pause(days):
    observing, _, actuals, forecasts = running()
    forecasting, *_ = running()
    for later in (days, days + 1):
        observing.observe(moved(actuals, days=later))
        forecasting.conformalize(moved(forecasts, days=later))
    assert (observing.expired, forecasting.expired, forecasting.pending) == (9, 9, 18)


@pytest.mark.parametrize("ids", ["a", "abc"])
def test_a_swapped_day_and_month_for_the_whole_panel_costs_nothing(ids):
    (clean, df, actuals, forecasts), (fitted, *_) = running(ids=ids), running(ids=ids)
    fitted.observe(moved(actuals, days=234))
    fitted.conformalize(moved(forecasts, days=234))
    for calibrator in (clean, fitted):
        calibrator.observe(df[df["ds"] <= actuals["ds"].max()])
    pd.testing.assert_frame_equal(fitted.conformalize(forecasts), clean.conformalize(forecasts))
    assert (fitted.expired, fitted.coverage()["n"].item()) == (0, len(ids))


def test_series_resume_one_at_a_time_or_with_their_history():
    fitted, df, _, forecasts = running()
    for months in (3, 6, 9, 12, 15):
        for _, one in forecasts.groupby("unique_id"):
            fitted.conformalize(moved(one, months=months))
    assert fitted.pending <= 18
    fitted, df, _, forecasts = running(ids="a")
    fitted.conformalize(moved(forecasts, years=1), history=moved(df[:41], years=1))
    assert (fitted.pending, fitted.expired) == (3, 3)


def test_a_history_with_the_same_mistake_does_not_make_it_right():
    fitted, df, actuals, forecasts = running()
    mistyped = moved(actuals[:1], years=1)
    fitted.conformalize(
        forecasts, history=pd.concat([df[df["ds"] < actuals["ds"].min()], mistyped])
    )
    with pytest.raises(cf.InvalidInput, match="looks mistyped"):
        fitted.observe(mistyped)


def test_rows_without_a_value_do_not_move_it():
    fitted, _, actuals, _ = running()
    fitted.observe(pd.concat([actuals, moved(actuals, days=200).assign(y=float("nan"))]))
    assert (fitted.pending, fitted.expired) == (6, 0)
