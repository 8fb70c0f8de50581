import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from panels import band_at, scores

from conformalforecast import SplitConformal
from conformalforecast.core.ranks import conformal_rank, scores_needed


@given(st.integers(1, 10**7), st.integers(11, 999))
def test_the_rank_is_exact(count, per_mille):
    alpha = 1 - per_mille / 1000
    assert conformal_rank(count, alpha) == math.ceil((count + 1) * Fraction(per_mille, 1000))
    assert scores_needed(alpha) == max(1, math.ceil(Fraction(per_mille, 1000 - per_mille)))


@given(
    arrays(float, (3, 14, 2), elements=st.floats(-1e6, 1e6) | st.just(np.nan), fill=st.nothing())
)
def test_each_cell_gets_its_own_order_statistic(truths):
    truths[:, :2] = 1
    upper = (
        SplitConformal(level=60).fit(np.zeros_like(truths), truths).interval(np.zeros((3, 1, 2)))
    )
    for series, step in np.ndindex(3, 2):
        cell = sorted(abs(y) for y in truths[series, :, step] if not math.isnan(y))
        assert upper[series, 0, step, 1] == cell[math.ceil((len(cell) + 1) * Fraction(3, 5)) - 1]


@pytest.mark.parametrize(
    ("count", "level", "expected"),
    [(10, 90, 10), (19, 90, 18), (9, 90, 9), (99, 55, 55), (9, 30, 3)],
)
def test_known_ranks(count, level, expected):
    assert band_at(SplitConformal(level=level).fit(*scores(*range(1, count + 1)))) == [
        -expected,
        expected,
    ]
