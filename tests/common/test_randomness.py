import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lmjax.common import randomness


@given(st.integers(1, 3000), st.integers(0, 2**32))
def test_shuffled_is_a_permutation(size, key):
    assert sorted(randomness.permute_indices(np.arange(size), size, randomness.bits(key))) == list(range(size))
