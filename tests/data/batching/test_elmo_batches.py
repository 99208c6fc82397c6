import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lmjax.data.batching.elmo_batches import ElmoBatcher, SpelledText
from lmjax.tokenizers.word_tokenizer import WordTokenizer

WORDS = ["a", "b", "c", ".", "thirteenbytes", "fourteen_bytes", "é" * 20, *map(str, range(40))]
LEXICON = WordTokenizer(WORDS, lowercase=False, treebank=True)


def text_of(ids):
    return SpelledText(np.asarray(ids), LEXICON.spellings(), np.arange(LEXICON.vocab_size))


def spelled(batch, parts=1):
    """What the CNN gets: each micro-batch's table, and each token's word."""
    short = np.pad(batch["short"], ((0, 0), (0, 0), (0, 35)))
    tables = np.concatenate([short, batch["long"]], axis=1).reshape(parts, -1, 48).view("S48")[..., 0]
    return tables, np.concatenate([table[x] for table, x in zip(tables, np.split(batch["words"], parts), strict=True)])


def test_a_border_opens_and_closes_sentences_and_only_a_paragraph_resets():
    ids = np.concatenate([ids for ids, _ in LEXICON.encode_for_corpus(["a b. 1", "", "c"])])
    batch = ElmoBatcher(text_of(ids), np.array([0]), 8).batch(0)
    forward, backward = (b" ".join(way) for way in spelled(batch)[1][0])
    assert (forward, backward) == (b"\xfe a b . \xfe 1 \xfe c", b"\xff c \xff 1 \xff . b a")
    assert [LEXICON.decode(way) for way in batch["targets"][0]] == [
        "a b . [SEP] 1 [SEP] c [SEP]",
        "c [CLS] 1 [CLS] . b a [CLS]",
    ]
    assert [np.flatnonzero(~way).tolist() for way in batch["joined"][0]] == [[0, 6], [0, 2]]


@given(
    st.lists(st.integers(5, LEXICON.vocab_size - 1), min_size=2, max_size=300), st.integers(0, 99), st.integers(1, 2)
)
def test_rows_go_on_where_they_stopped_and_each_word_is_spelled_once(ids, step, parts):
    starts = [0, 3, 50, 51]
    batch = ElmoBatcher(text_of(ids), np.array(starts), 5, parts).batch(step)
    tables, words = spelled(batch, parts)
    for (row, way, token), word in np.ndenumerate(words):
        sign = 1 - 2 * way
        at = starts[row] + sign * (5 * step + token)
        assert word.decode() == WORDS[ids[at % len(ids)] - 5]
        assert batch["targets"][row, way, token] == ids[(at + sign) % len(ids)]
    assert all(len(set(table) - {b""}) == (table != b"").sum() for table in tables)


def test_a_batch_of_unusually_many_words_gets_more_room():
    lanes = ElmoBatcher(text_of([5] * 20 + list(range(9, 29)) + [5] * 100_000), np.array([0]), 20)
    assert lanes.batch(0)["short"].shape < lanes.batch(1)["short"].shape
    assert [word.decode() for word in spelled(lanes.batch(1))[1][0, 0]] == WORDS[4:24]
