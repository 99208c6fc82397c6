import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.data.batching.test_pretraining_rows import DOCUMENTS
from tests.support import stream_of


@given(DOCUMENTS.filter(lambda documents: sum(documents) > 1), st.data())
def test_a_split_stream_keeps_each_token_in_its_document(documents, data):
    at = data.draw(st.integers(1, sum(documents) - 1))
    before, after = stream_of(documents).split(at)
    assert (len(before), len(after)) == (at, sum(documents) - at)
    assert [*before.documents, *(after.documents + at)] == sorted({0, at, *np.cumsum(documents[:-1])})
