import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from conformalforecast.core.arrays import stable_order
from conformalforecast.frames.columns import compact

KEYS = st.sampled_from([3, 300, 10**6, 2**61]).flatmap(
    lambda n: st.lists(st.integers(-n, n), min_size=1)
)


@given(KEYS.map(lambda keys: np.array(keys + keys[:3])))
def test_sorting_and_coding_keys_agree_with_numpy(keys):
    assert_array_equal(stable_order(keys), np.argsort(keys, kind="stable"))
    for ours, theirs in zip(compact(keys)[::-1], np.unique(keys, return_inverse=True), strict=True):
        assert_array_equal(ours, theirs)
