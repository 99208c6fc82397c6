import numpy as np
import pytest
from numba import njit

from lmjax.word_vectors.simd import add, as_rows, dot, load, prefetch, store, zeros


@njit
def combine(table):
    prefetch(table, 2)
    store(table, 1, add(add(zeros(table), np.float32(2), load(table, 0)), np.float32(-3), load(table, 2)))
    return dot(load(table, 0), load(table, 2))


@pytest.mark.parametrize("width", [1, 31, 300])
def test_rows_of_any_width_compute_as_numpy_does_and_leave_their_neighbours(width):
    table = np.random.default_rng(0).normal(size=(3, width)).astype(np.float32)
    first, _, last = table.copy()
    assert combine(as_rows(table)) == pytest.approx(first @ last, abs=1e-4)
    np.testing.assert_allclose(table, [first, 2 * first - 3 * last, last], atol=1e-5)
