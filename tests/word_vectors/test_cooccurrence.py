import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID
from lmjax.word_vectors.cooccurrence import Cooccurrence, row_totals
from tests.word_vectors.counting import counted_by_hand, random_documents, word_corpus

SIZE = FIRST_WORD_ID + 7
DOCUMENTS = st.lists(st.lists(st.integers(FIRST_WORD_ID - 2, SIZE - 1), min_size=1, max_size=25), max_size=6)


@given(DOCUMENTS, st.integers(1, 6), st.booleans(), st.sampled_from([1, 7, 40, 10_000]))
def test_counts_are_those_made_by_hand_however_small_the_buffer(tmp_path_factory, documents, window, harmonic, buffer):
    counter = Cooccurrence(word_corpus(documents, SIZE, tmp_path_factory.mktemp("cache")), window, harmonic, buffer)
    expected, pairs = counted_by_hand(documents, SIZE, window, harmonic), counter.pairs()
    cells = np.nonzero(np.triu(expected))
    np.testing.assert_array_equal((pairs["first"], pairs["second"]), cells)
    np.testing.assert_allclose(pairs["count"], expected[cells], rtol=1e-6)
    np.testing.assert_allclose(row_totals(pairs, SIZE), expected.sum(1), rtol=1e-6)
    assert sorted(counter.shuffled_pairs().tolist()) == pairs.tolist()


def test_a_window_skips_what_is_no_word_and_stops_at_the_documents_end(tmp_path):
    a, b, c = range(FIRST_WORD_ID, FIRST_WORD_ID + 3)
    corpus = word_corpus([[a, 1, 1, b, a], [c, 1], [b]], SIZE, tmp_path)
    assert Cooccurrence(corpus, 2, harmonic=True).pairs().tolist() == [(a, a, 1.0), (a, b, 2.0)]


def test_cached_counts_with_a_stretch_of_zeros_are_made_again(tmp_path):
    counter = Cooccurrence(word_corpus(random_documents(50, 10), 50, tmp_path), 2, harmonic=False)
    expected = counter.pairs().tolist()
    (file,) = tmp_path.rglob("pairs.bin")
    with file.open("r+b") as stream:
        stream.seek(120)
        stream.write(bytes(120))
    assert counter.pairs().tolist() == expected


def test_ids_past_sixteen_bits_keep_their_identity(tmp_path):
    corpus = word_corpus([[300_000, 70_000, 299_999]], 300_001, tmp_path)
    assert Cooccurrence(corpus, 1, False).pairs().tolist() == [(70_000, 299_999, 1.0), (70_000, 300_000, 1.0)]


def test_every_slice_of_the_shuffled_pairs_is_a_sample_of_the_whole(tmp_path):
    corpus = word_corpus(random_documents(200, 100), 200, tmp_path)
    first = Cooccurrence(corpus, 5, False, buffer=500).shuffled_pairs()["first"]
    assert len(first) > 5000
    for part in np.array_split(first, 25):
        assert part.mean() == pytest.approx(first.mean(), abs=4 * first.std() / len(part) ** 0.5)
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.05


def test_counts_are_kept_by_the_corpus_key_and_the_settings(tmp_path):
    corpus, other = (word_corpus(random_documents(SIZE, 3, seed), SIZE, tmp_path) for seed in range(2))
    pairs = Cooccurrence(corpus, 2, False).pairs().tolist()
    assert Cooccurrence(replace(other, key=corpus.key), 2, False).pairs().tolist() == pairs
    for changed in (Cooccurrence(other, 2, False), Cooccurrence(corpus, 3, False), Cooccurrence(corpus, 2, True)):
        assert changed.pairs().tolist() != pairs
    assert {file.name for file in tmp_path.glob("pairs/*/*")} == {"pairs.bin", "index.json"}


def test_a_truncated_entry_is_counted_again(tmp_path):
    counter = Cooccurrence(word_corpus(random_documents(SIZE, 3), SIZE, tmp_path), 2, False)
    pairs = counter.pairs().tolist()
    (file,) = tmp_path.glob("pairs/*/pairs.bin")
    file.write_bytes(file.read_bytes()[:-12])
    assert counter.pairs().tolist() == pairs


def test_ten_times_the_text_takes_no_more_memory(tmp_path):
    def peak_and_pairs(documents):
        counter = Cooccurrence(word_corpus(random_documents(3000, documents), 3000, tmp_path), 5, True, buffer=20_000)
        tracemalloc.start()
        try:
            pairs = counter.shuffled_pairs()
            return tracemalloc.get_traced_memory()[1], len(pairs)
        finally:
            tracemalloc.stop()

    peak_and_pairs(1)  # loads the compiled code
    (small, few), (large, many) = peak_and_pairs(400), peak_and_pairs(4000)
    assert many > 5 * few and large < 1.3 * small
