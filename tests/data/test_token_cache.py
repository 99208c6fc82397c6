import tracemalloc

import numpy as np
import pytest

from lmjax.data import token_cache
from lmjax.data.token_cache import cached_tokenizer, cached_tokens
from lmjax.text.tokenizer import SENTENCE, WORD
from lmjax.text.training import TokenizerConfig, train_tokenizer
from tests.support import numbered_tokenizer

PARAGRAPHS = [(0, "w5 w6. W7 w8"), (0, "w9"), (1, "\u200b"), (2, "w7 w7")]


def unreadable():
    raise AssertionError("the corpus was read again")


def test_tokens_keep_their_documents_and_sentences(tmp_path):
    stream = cached_tokens(lambda: PARAGRAPHS, "key", numbered_tokenizer(tmp_path, 10), tmp_path)
    assert stream.ids.tolist() == [5, 6, 1, 7, 8, 9, 7, 7]
    assert stream.starts.tolist() == [SENTENCE, WORD, WORD, SENTENCE, WORD, SENTENCE, SENTENCE, WORD]
    assert stream.documents.tolist() == [0, 6]
    assert isinstance(stream.ids.base, np.memmap)


@pytest.mark.parametrize(("kind", "size"), [("wordpiece", 60), ("bpe", 270), ("sentencepiece", 52)])
def test_word_starts_come_from_the_tokenizers_words(tmp_path, corpus, kind, size):
    tokenizer = train_tokenizer([corpus.read_text()], TokenizerConfig(kind, size))
    words = ["harbour", "tractor", "the", "planet"]
    stream = cached_tokens(lambda: [(0, " ".join(words))], "key", tokenizer, tmp_path)
    assert len(stream) > len(words)
    assert [tokenizer.decode(ids).strip() for ids in np.split(stream.ids, np.flatnonzero(stream.starts)[1:])] == words


def test_the_cache_serves_only_the_same_corpus_and_tokenizer(tmp_path):
    tokenizer = numbered_tokenizer(tmp_path, 10)
    cached_tokens(lambda: [(0, "w9")], "key", tokenizer, tmp_path)
    assert cached_tokens(unreadable, "key", tokenizer, tmp_path).ids.tolist() == [9]
    assert cached_tokens(lambda: [(0, "w8")], "other", tokenizer, tmp_path).ids.tolist() == [8]
    assert cached_tokens(lambda: [(0, "w9")], "key", numbered_tokenizer(tmp_path, 9), tmp_path).ids.tolist() == [1]


def test_a_trained_tokenizer_is_kept_for_its_corpus_and_settings(tmp_path, corpus):
    def train(read, size):
        return cached_tokenizer(read, "key", TokenizerConfig(vocab_size=size), tmp_path)

    first = train(lambda: [(0, corpus.read_text())], 60)
    assert train(unreadable, 60).fingerprint == first.fingerprint
    assert train(lambda: [(0, corpus.read_text())], 70).vocab_size == 70


def test_a_damaged_or_interrupted_cache_is_built_again(tmp_path):
    def interrupted():
        yield 0, "w5"
        raise KeyboardInterrupt

    tokenizer = numbered_tokenizer(tmp_path, 10)
    with pytest.raises(KeyboardInterrupt):
        cached_tokens(interrupted, "key", tokenizer, tmp_path)
    expected = cached_tokens(lambda: PARAGRAPHS, "key", tokenizer, tmp_path).ids.tolist()
    next(tmp_path.rglob("ids.bin")).write_bytes(b"\0\0")
    assert cached_tokens(lambda: PARAGRAPHS, "key", tokenizer, tmp_path).ids.tolist() == expected
    assert len(expected) == 8


def test_tokenizing_streams(tmp_path, monkeypatch):
    monkeypatch.setattr(token_cache, "_CHUNK_CHARACTERS", 10_000)
    tokenizer = numbered_tokenizer(tmp_path, 10)

    def peak(count):
        tracemalloc.start()
        stream = cached_tokens(lambda: ((n, "w5 w6 " * 50) for n in range(count)), str(count), tokenizer, tmp_path)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(stream) == 100 * count
        return used

    assert peak(2000) < 1.5 * peak(200)
