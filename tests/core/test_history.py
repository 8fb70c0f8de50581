import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from conformalforecast.core.history import History

OBSERVATIONS = st.dictionaries(st.tuples(st.integers(0, 3), st.integers(-9, 9)), st.floats(-9, 9))


def history_of(observations):
    series, dates = np.array(list(observations), dtype=int).reshape(-1, 2).T
    return History.scatter(series, dates, np.array(list(observations.values()))).padded(4)


@given(OBSERVATIONS, OBSERVATIONS, st.integers(-9, 9))
def test_a_history_behaves_like_a_dict(older, newer, start):
    history = history_of(older).merged(history_of(newer)).between(np.full(4, start))
    kept = {key: value for key, value in (older | newer).items() if key[1] >= start}
    expected = [
        [kept.get((series, date), np.nan) for date in range(-12, 12)] for series in range(4)
    ]
    assert_array_equal(history.window(np.arange(4), np.full(4, -12), 24), expected)


@given(OBSERVATIONS, st.integers(-9, 9), st.integers(1, 3))
def test_the_mean_change_reads_nothing_after_its_date(observations, until, lag):
    means, _ = history_of(observations).mean_change(np.arange(4), np.full(4, until), 100, lag)
    for series in range(4):
        changes = [
            abs(value - observations[series, date - lag])
            for (owner, date), value in observations.items()
            if owner == series and date <= until and (series, date - lag) in observations
        ]
        assert_allclose(means[series], np.mean(changes) if changes else np.nan)
