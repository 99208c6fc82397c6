import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.common import randomness
from lmjax.data.corpus.token_stream import TokenStream
from lmjax.word_vectors.sampling import ROW_LENGTH, make_sampler

COUNTS = np.array([0, 0, 0, 0, 0, 5000, 900, 90, 9, 1])


def drawn(ids, paragraphs=(0,), rows=1, window=3, negatives=4, subsample=0.0, power=0.75):
    stream = TokenStream(np.array(ids, np.uint16), np.zeros(0), np.array(paragraphs))
    sampler = make_sampler(stream, COUNTS, window, negatives, subsample, power)
    first_row = np.zeros(rows, np.int64)
    return *sampler.draw(first_row, randomness.bits(np.arange(rows))), sampler.count_words(first_row)


@pytest.mark.parametrize("power", [0.0, 0.75, 1.0])
def test_negatives_follow_the_counts_to_the_power_and_never_equal_the_word(power):
    targets, _, _ = drawn([9] * ROW_LENGTH, rows=200, power=power)
    shares = np.bincount(targets[..., 1:].ravel(), minlength=10) / targets[..., 1:].size
    expected = COUNTS[5:] ** power / (COUNTS[5:] ** power).sum()
    np.testing.assert_allclose(shares[[5, 6, 7, 8, 0]], expected, atol=0.004)
    assert not shares[[1, 2, 3, 4, 9]].any()


def test_subsampling_keeps_each_word_as_often_as_word2vec_c():
    targets, _, words = drawn([5, 6, 7, 8] * (ROW_LENGTH // 4), rows=400, subsample=0.01)
    threshold = 0.01 * COUNTS.sum()
    expected = np.minimum((np.sqrt(COUNTS[5:9] / threshold) + 1) * threshold / COUNTS[5:9], 1)
    np.testing.assert_allclose(np.bincount(targets[..., 0].ravel())[5:] / (100 * ROW_LENGTH), expected, atol=0.01)
    assert set(words) == {ROW_LENGTH}


def test_the_window_shrinks_evenly_and_alike_to_both_sides():
    _, reach, _ = drawn([5] * ROW_LENGTH, rows=100, window=4)
    inner = reach[:, 4:-4]
    np.testing.assert_array_equal(inner[..., 0], inner[..., 1])
    np.testing.assert_allclose(np.bincount(inner[..., 0].ravel()) / inner[..., 0].size, [0] + [0.25] * 4, atol=0.01)


@given(st.lists(st.lists(st.sampled_from([1, 5, 6, 7]), min_size=1, max_size=9), min_size=1, max_size=9))
def test_unknown_words_are_closed_up_and_no_window_leaves_its_paragraph(paragraphs):
    starts = np.cumsum([0, *map(len, paragraphs[:-1])])
    (targets,), (reach,), (count,) = drawn(np.concatenate(paragraphs), starts, window=1)
    kept = [[word for word in paragraph if word != 1] for paragraph in paragraphs]
    words = [word for paragraph in kept for word in paragraph]
    sides = [[int(i > 0), int(i < len(paragraph) - 1)] for paragraph in kept for i in range(len(paragraph))]
    assert (count, targets[:, 0].tolist()) == (len(words), words + [0] * (ROW_LENGTH - len(words)))
    assert reach.tolist() == sides + [[0, 0]] * (ROW_LENGTH - len(words))
