import pandas as pd
import polars as pl
import pytest

import conformalforecast as cf
from conformalforecast.diagnostics import evaluate_frame

# From Saturday evening into the Sunday on which the clocks go back. In UTC it is Sunday throughout.
TIMES = pd.date_range("2020-10-31 23:00", periods=5, freq="h", tz="America/New_York")
FRAME = pd.DataFrame(
    {"unique_id": "a", "ds": TIMES, "y": [9, 1, 1, 9, 1], "m-lo-80": 0, "m-hi-80": 4}
)


@pytest.mark.parametrize("backend", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(
    ("by", "labels", "coverage"),
    [
        ("hour", [0, 1, 2, 23], [1, 0.5, 1, 0]),
        ("weekday", [5, 6], [0, 0.75]),
        ("month", [10, 11], [0, 0.75]),
    ],
)
def test_calendar_groups_follow_the_local_clock(backend, by, labels, coverage):
    report = evaluate_frame(backend(FRAME))
    table = report.to_frame(by)
    assert (list(table[by]), list(table["coverage"])) == (labels, coverage)
    assert list(report.scores(["series", by])[by]) == labels


def test_a_column_wins_over_the_calendar():
    assert evaluate_frame(FRAME.assign(month="P7")).to_frame("month")["month"].tolist() == ["P7"]


def test_whole_numbers_have_no_calendar():
    with pytest.raises(cf.InvalidInput, match="by='hour' needs calendar dates"):
        evaluate_frame(FRAME.assign(ds=range(5))).to_frame("hour")
