from types import SimpleNamespace

import bm25s
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.io.temporary_lists import IdLists
from lmjax.search import bm25, bm25_index

PASSAGES = st.lists(st.lists(st.integers(0, 6), max_size=9), max_size=12)


@given(PASSAGES)
def test_an_index_that_is_built_in_blocks_equals_that_of_bm25s(passages):
    passages = [*passages, [0, 3, 3]]
    vocabulary = {f"term{number}": number for number in range(8)}
    expected = bm25s.BM25()
    expected.index(SimpleNamespace(ids=passages, vocab=dict(vocabulary)), show_progress=False)

    term_ids = IdLists()
    for ids in passages:
        term_ids.append(np.array(ids))
    hashes = [5, -3, 8, 0, 2, -9, 7, 1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bm25_index, "_PASSAGES_PER_BLOCK", 3)
        index = bm25_index.build_index(hashes, term_ids)
    for term, term_hash in zip(vocabulary, hashes, strict=True):
        found = index.passage_scores([term_hash, 4, 99], len(passages))  # No passage has the last two.
        np.testing.assert_allclose(found, expected.get_scores([term]), rtol=1e-5)


def test_the_stop_words_are_those_of_bm25s():
    assert sorted(bm25._STOP_WORDS) == sorted(bm25s.stopwords.STOPWORDS_EN)
