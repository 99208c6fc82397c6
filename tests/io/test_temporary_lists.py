import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lmjax.io import temporary_lists
from lmjax.io.temporary_lists import TextList, VectorList


@given(st.lists(st.text(st.sampled_from("a é\r\n\0🙂\ud83d\ude42"))))
def test_texts_come_back_as_they_were_even_between_appends(texts):
    stored = TextList()
    for text in texts:
        stored.append(text)
        assert stored[0] == texts[0]
    assert list(stored) == texts


def test_vectors_written_in_any_order_are_read_in_order_and_in_bounded_blocks(monkeypatch):
    monkeypatch.setattr(temporary_lists, "_BLOCK_BYTES", 50)
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(10, 3)).astype(np.float32)
    stored = VectorList(10, 3)
    for index in rng.permutation(10):
        stored[index] = vectors[index]
    assert [len(block) for block in stored.blocks()] == [4, 4, 2]
    np.testing.assert_array_equal(np.concatenate(list(stored.blocks())), vectors)
