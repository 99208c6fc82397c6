import re
from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lmjax.data.batching.pretraining_rows import RowSampler
from lmjax.tokenizers.special_tokens import SpecialTokenIds, Template
from tests.support import stream_of

SPECIALS = SpecialTokenIds(pad=0, unk=1, cls=2, sep=3, mask=4)
DOCUMENTS = st.lists(st.integers(1, 70), min_size=1, max_size=20)


def segments_of(rows):
    """Each segment's texts and its next-sentence label, after checking its frame."""
    for ids, segments, positions, types, labels in zip(*rows.inputs[:4], rows.pair_labels, strict=True):
        assert (ids[segments == 0] == SPECIALS.pad).all()
        for number in range(1, segments.max() + 1):
            inside = segments == number
            tokens = ids[inside].tolist()
            middle = tokens.index(SPECIALS.sep)
            assert (tokens[0], tokens[-1]) == (SPECIALS.cls, SPECIALS.sep)
            assert positions[inside].tolist() == list(range(len(tokens)))
            assert types[inside].tolist() == [int(place > middle) for place in range(len(tokens))]
            yield tokens[1:middle], tokens[middle + 1 : -1], labels[inside][0]


def owner(documents):
    return dict(enumerate(np.repeat(np.arange(len(documents)), documents), 5))


@given(DOCUMENTS, st.integers(8, 40), st.integers(0, 3))
def test_an_epoch_holds_every_token_once_and_no_segment_spans_documents(documents, length, epoch):
    source, document = RowSampler(stream_of(documents), SPECIALS, length, seed=1), owner(documents)
    texts = [first for first, _, _ in segments_of(source.rows(np.arange(len(source)) + epoch * len(source)))]
    assert sorted(token for text in texts for token in text) == list(document)
    for text in texts:
        assert text == list(range(text[0], text[-1] + 1))
        assert document[text[0]] == document[text[-1]]


@given(DOCUMENTS, st.integers(8, 40))
def test_a_second_text_follows_the_first_or_comes_from_another_document(documents, length):
    source, document = RowSampler(stream_of(documents), SPECIALS, length, seed=1, pairs="next"), owner(documents)
    for first, second, label in segments_of(source.rows(np.arange(2 * len(source)))):
        assert first and (label >= 0) == bool(second)
        if second:
            assert document[second[0]] == document[second[-1]]
        if label == 0:
            assert (second[0], document[second[0]]) == (first[-1] + 1, document[first[0]])
        if label == 1 and len(documents) > 1:
            assert document[second[0]] != document[first[0]]


def test_half_the_pairs_are_random_and_both_kinds_start_with_a_sentence():
    stream = stream_of([600] * 100)
    rows = RowSampler(stream, SPECIALS, 32, seed=0, pairs="next").rows(np.arange(4000))
    pairs = [(second, label) for first, second, label in segments_of(rows) if len(first) + len(second) > 12]
    assert abs(np.mean([label for _, label in pairs]) - 0.5) < 0.025
    assert Counter(stream.starts[second[0] - 5] for second, _ in pairs).keys() == {2}


@given(DOCUMENTS, st.sampled_from([None, "next", "order"]))
def test_a_row_does_not_depend_on_the_rows_made_with_it(documents, pairs):
    source = RowSampler(stream_of(documents), SPECIALS, 16, seed=3, pairs=pairs)
    together = source.rows(np.arange(6))
    for number in range(6):
        np.testing.assert_array_equal(
            np.array(source.rows(np.array([number])).inputs[:4])[:, 0], np.array(together.inputs[:4])[:, number]
        )


def test_each_epoch_and_each_seed_has_its_own_order():
    def first_tokens(seed, epoch):
        source = RowSampler(stream_of([3000]), SPECIALS, 32, seed)
        return tuple(source.rows(np.arange(100) + 100 * epoch).inputs.ids[:, 1])

    orders = {first_tokens(0, 0), first_tokens(0, 1), first_tokens(1, 0)}
    assert len(orders) == 3
    assert all(abs(np.corrcoef(order, np.arange(100))[0, 1]) < 0.35 for order in orders)


def test_sentence_order_swaps_half_the_pairs_of_neighbouring_texts():
    rows = RowSampler(stream_of([400, 90]), SPECIALS, 32, seed=0, pairs="order").rows(np.arange(2000))
    pairs = [(first, second, label) for first, second, label in segments_of(rows) if label >= 0]
    assert all(
        (second[-1] + 1 == first[0]) if label else (first[-1] + 1 == second[0]) for first, second, label in pairs
    )
    assert abs(np.mean([label for _, _, label in pairs]) - 0.5) < 0.03


def test_rows_take_robertas_frame():
    inputs = RowSampler(stream_of([5]), SPECIALS, 10, 0, "order", Template(1, 2, 1)).rows(np.arange(1)).inputs
    assert re.fullmatch("2x+33x+30", "".join("x" if id > 4 else str(id) for id in inputs.ids[0]))
