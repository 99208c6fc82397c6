from types import SimpleNamespace

import bm25s
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.io.temporary_lists import IdLists
from lmjax.search import bm25_index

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
    index = bm25_index.BlockwiseBM25()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bm25_index, "_PASSAGES_PER_BLOCK", 3)
        index.index(SimpleNamespace(ids=term_ids, vocab=dict(vocabulary)))
    for term in vocabulary:
        np.testing.assert_allclose(index.get_scores([term]), expected.get_scores([term]), rtol=1e-5)
