import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.common import randomness
from lmjax.data.batching.pretraining_rows import RowSampler
from lmjax.pretraining.objectives.masking import Masker
from tests.support import numbered_tokenizer, stream_of

VOCAB, MASK = 2005, 4


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return numbered_tokenizer(tmp_path_factory.mktemp("vocab"), VOCAB)


def chosen_by(masked):
    chosen = np.zeros(masked.ids.shape, bool)
    np.put_along_axis(chosen, masked.columns, masked.weights > 0, axis=1)
    return chosen


@pytest.mark.parametrize("whole_words", [False, True])
def test_fifteen_percent_of_ordinary_tokens_are_chosen_and_split_80_10_10(tokenizer, whole_words):
    rows = RowSampler(stream_of([25] * 80), tokenizer.specials, 128, seed=0, pairs="next").rows(np.arange(3000))
    ids = rows.inputs.ids
    masked = Masker(tokenizer, 0.15, whole_words).mask(ids, rows.word_starts, randomness.bits(np.arange(3000)))
    chosen, special = chosen_by(masked), ids < 5
    assert (ids == 0).any() and not chosen[special].any()
    assert (masked.ids == ids)[~chosen].all()
    assert chosen.sum() / (~special).sum() == pytest.approx(0.15, abs=0.002)
    shown, original = masked.ids[chosen], ids[chosen]
    assert (shown >= MASK).all()
    shares = [np.mean(shown == MASK), np.mean((shown != MASK) & (shown != original)), np.mean(shown == original)]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.006)
    np.testing.assert_array_equal(masked.targets, np.take_along_axis(ids, masked.columns, axis=1))


@given(st.lists(st.integers(1, 6), min_size=1, max_size=30), st.floats(0.05, 0.9), st.integers(0, 99))
def test_a_word_is_chosen_whole_or_not_at_all(tokenizer, sizes, rate, seed):
    words = np.repeat(np.arange(len(sizes) + 2), [1, *sizes, 1])
    ids = np.array([[2, *range(5, 5 + sum(sizes)), 3]] * 4)
    starts = np.tile(np.diff(words, prepend=-1) > 0, (4, 1))
    for chosen in chosen_by(
        Masker(tokenizer, rate, whole_words=True).mask(ids, starts, randomness.bits(seed, range(4)))
    ):
        assert all(len(set(chosen[words == word])) == 1 for word in set(words))
        assert chosen.sum() <= np.ceil(rate * sum(sizes))
        assert not chosen[0] and not chosen[-1]


def test_masks_are_drawn_afresh_for_each_key(tokenizer):
    ids = np.tile(np.arange(5, 105), (3, 1))
    first, second, again = chosen_by(Masker(tokenizer, 0.15).mask(ids, ids > 0, randomness.bits([0, 1, 0])))
    assert (first == again).all() and (first != second).any()


def test_a_listed_phrase_is_chosen_whole_but_only_at_word_borders(tokenizer):
    ids = np.array([[2, 9, 10, 11, 12, 9, 10, 11, 13, *range(20, 40), 3]] * 300)
    masker = Masker(tokenizer, 0.3, True, phrases=[[9, 10, 11], [21, 22], [39, 3], [7] * 40])
    masked = masker.mask(ids, ids != 13, randomness.bits(range(300)))
    chosen, hidden = chosen_by(masked), masked.ids == MASK
    for together in (slice(1, 4), slice(10, 12)):
        assert (chosen[:, together].std(1) == 0).all() and (hidden[:, together].std(1) == 0).all()
    assert chosen[:, 1].any() and (chosen[:, 5] != chosen[:, 6]).any() and not chosen[:, -1].any()


def test_spans_make_longer_runs_at_the_same_rate(tokenizer):
    ids, keys = np.tile(np.arange(5, 517), (200, 1)), randomness.bits(range(200))
    for span in (1, 4):
        chosen = chosen_by(Masker(tokenizer, 0.15, True, span).mask(ids, ids > 0, keys))
        runs = (np.diff(chosen.astype(int), prepend=0) == 1).sum()
        assert chosen.mean() == pytest.approx(0.15, abs=0.002)
        assert chosen.sum() / runs == pytest.approx(span / 0.85, rel=0.08)
