import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.search.nearest import queries_per_pass, similarities, similarities_in_blocks, top_k_indices

FORMULAS = {
    "dot": lambda a, b: a @ b,
    "cosine": lambda a, b: a @ b / np.linalg.norm(a) / np.linalg.norm(b),
    "euclidean": lambda a, b: -np.linalg.norm(a - b),
    "manhattan": lambda a, b: -np.abs(a - b).sum(),
}


@pytest.mark.parametrize("function", FORMULAS)
def test_blocks_of_any_size_give_the_similarity_of_each_pair(function):
    vectors = np.random.default_rng(0).normal(3, 1, (20, 6)).astype(np.float32)
    queries = vectors[:4] + np.float32(1e-3)
    scores = similarities_in_blocks(queries, np.split(vectors, [1, 8]), len(vectors), function)
    expected = [[FORMULAS[function](query, vector) for vector in vectors] for query in queries]
    np.testing.assert_allclose(scores, expected, rtol=1e-5)


def test_a_vector_of_zeros_has_the_cosine_zero():
    vectors = np.array([[0, 0], [3, 4]], np.float32)
    np.testing.assert_allclose(similarities(vectors, vectors, "cosine"), [[0, 0], [0, 1]], atol=1e-6)


@given(st.lists(st.sampled_from([0.0, 1.0, 2.0, -1.0, -np.inf, np.nan]), max_size=40), st.integers(1, 45))
def test_the_best_come_first_and_ties_in_their_own_order(scores, k):
    finite = [index for index, score in enumerate(scores) if np.isfinite(score)]
    assert top_k_indices(np.array(scores), k).tolist() == sorted(finite, key=lambda index: -scores[index])[:k]


def test_the_scores_for_a_million_vectors_take_little_memory():
    assert 0 < queries_per_pass(10**6) * 10**6 * 4 < 150e6
