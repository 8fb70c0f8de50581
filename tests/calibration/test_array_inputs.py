import numpy as np
import pytest
from numpy.testing import assert_array_equal
from panels import band_at

import conformalforecast as cf
from conformalforecast import SplitConformal


def test_a_mask_means_nan_and_large_integers_keep_their_digits():
    truths = np.ma.masked_greater(2**40 + np.arange(1, 21).reshape(1, -1, 1), 2**40 + 10)
    fitted = SplitConformal().fit(np.full((1, 20, 1), 2**40), truths)
    assert_array_equal(band_at(fitted, 2**40), [2**40 - 10, 2**40 + 10])


@pytest.mark.parametrize(
    ("predictions", "truths", "message"),
    [
        (np.zeros((2, 20, 3)), np.zeros((1, 20, 3)), r"\(2, 20, 3\).*got \(1, 20, 3\)"),
        (np.zeros((20, 3)), np.zeros((20, 3)), r"series, window, step.*got \(20, 3\)"),
        (np.zeros((2, 0, 3)), np.zeros((2, 0, 3)), "no empty axis"),
        (np.full((1, 20, 1), "1"), np.zeros((1, 20, 1)), "numbers"),
        (np.zeros((1, 20, 1)), np.full((1, 20, 1), np.inf), r"infinite at \(0, 0, 0\)"),
        (np.zeros((1, 20, 1)), np.full((1, 20, 1), np.nan), "there are 0"),
    ],
)
def test_bad_arrays(predictions, truths, message):
    with pytest.raises(cf.InvalidInput, match=message):
        SplitConformal().fit(predictions, truths)
