import json
import random
import tracemalloc
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax import UserError
from lmjax.data.corpus import shards
from lmjax.data.corpus.documents import CorpusOptions
from lmjax.data.corpus.shards import CorpusSource, Shards
from lmjax.data.corpus.token_cache import CachedTokens, CorpusCache, cached_tokenizer
from lmjax.tokenizers.tokenizer import SENTENCE_START, WORD_START
from lmjax.tokenizers.training import TokenizerConfig, train_tokenizer
from tests.support import numbered_tokenizer

DOCUMENTS = ["w5 w6. W7 w8\nw9", "\u200b", "w7 w7"]


def write(folder, documents, name="corpus"):
    (path := folder / f"{name}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    return path


def tokens(files, tokenizer, key="key", workers=1, paragraphs=False):
    return CachedTokens(
        CorpusSource(files, CorpusOptions(), paragraphs), key, tokenizer, CorpusCache.at(files[0].parent), workers
    )


def unreadable(*_):
    raise AssertionError("the corpus was read again")


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(shards, "_SHARD_CHARACTERS", 100)
    monkeypatch.setattr(shards, "_GROUP_BYTES", 200)


def test_tokens_keep_their_documents_and_sentences(tmp_path):
    stream = tokens([write(tmp_path, DOCUMENTS)], numbered_tokenizer(tmp_path, 10)).open().stream
    assert stream.ids.tolist() == [5, 6, 1, 7, 8, 9, 7, 7]
    assert stream.starts.tolist() == [
        SENTENCE_START,
        WORD_START,
        WORD_START,
        SENTENCE_START,
        WORD_START,
        SENTENCE_START,
        SENTENCE_START,
        WORD_START,
    ]
    assert stream.documents.tolist() == [0, 6]
    assert isinstance(stream.ids.base, np.memmap) and not any((tmp_path / "shards").iterdir())


@pytest.mark.parametrize(("kind", "size"), [("wordpiece", 60), ("bpe", 270), ("sentencepiece", 52)])
def test_word_starts_come_from_the_tokenizers_words(tmp_path, corpus, kind, size):
    tokenizer = train_tokenizer([corpus.read_text()], TokenizerConfig(kind=kind, vocab_size=size))
    words = ["harbour", "tractor", "the", "planet"]
    stream = tokens([write(tmp_path, [" ".join(words)])], tokenizer).open().stream
    assert len(stream) > len(words)
    assert [tokenizer.decode(ids).strip() for ids in np.split(stream.ids, np.flatnonzero(stream.starts)[1:])] == words


PARAGRAPH = st.lists(st.integers(5, 9), max_size=12)


@given(
    st.lists(st.lists(st.lists(PARAGRAPH, max_size=9), max_size=4), min_size=1, max_size=4),
    st.integers(1, 5),
    st.booleans(),
)
def test_shards_from_any_number_of_machines_join_into_the_corpus(tmp_path_factory, corpus_ids, parts, paragraphs):
    folder = tmp_path_factory.mktemp("shards")
    texts = [["\n".join(" ".join(f"w{x}" for x in ids) or "\u200b" for ids in each) for each in x] for x in corpus_ids]
    files = [write(folder, documents, str(n)) for n, documents in enumerate(texts)]
    documents = [
        ids for file in corpus_ids for each in file for ids in (each if paragraphs else [[*chain(*each)]]) if ids
    ]
    cached = tokens(files, numbered_tokenizer(folder, 10), paragraphs=paragraphs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "_SHARD_CHARACTERS", 100)
        patch.setattr(shards, "_GROUP_BYTES", 200)
        assert [cached.prepare(part, parts) for part in reversed(range(parts))][-1]
        patch.setattr(shards, "read_passages", unreadable)
        stream = cached.open().stream
    assert [ids.tolist() for ids in np.split(stream.ids, stream.documents)[1:]] == documents


def test_workers_give_the_same_tokens_and_their_errors(tmp_path):
    ids = random.Random(0).choices(range(5, 10), k=60_000)
    documents = [" ".join(f"w{x}".ljust(80) for x in ids[n : n + 100]) for n in range(0, len(ids), 100)]
    tokenizer = numbered_tokenizer(tmp_path, 10)
    stream = tokens([path := write(tmp_path, documents)], tokenizer, workers=2).open().stream
    assert stream.ids.tolist() == ids and stream.documents.tolist() == list(range(0, len(ids), 100))
    path.write_text("{}\n" + path.read_text())
    with pytest.raises(UserError, match="line 1: there is no field 'text'"):
        tokens([path], tokenizer, "other", workers=2).open()


def test_the_cache_serves_only_the_same_corpus_and_tokenizer(tmp_path):
    tokenizer = numbered_tokenizer(tmp_path, 10)
    tokens([write(tmp_path, ["w9"])], tokenizer).open()
    assert tokens([tmp_path / "absent"], tokenizer).open().stream.ids.tolist() == [9]
    assert tokens([write(tmp_path, ["w8"])], tokenizer, "other").open().stream.ids.tolist() == [8]
    assert tokens([write(tmp_path, ["w9"])], numbered_tokenizer(tmp_path, 9)).open().stream.ids.tolist() == [1]


def test_a_trained_tokenizer_is_kept_for_its_corpus_and_settings(tmp_path, corpus):
    def train(read, size):
        return cached_tokenizer(read, "key", TokenizerConfig(vocab_size=size), CorpusCache.at(tmp_path))

    first = train(lambda: [corpus.read_text()], 60)
    assert train(unreadable, 60).fingerprint == first.fingerprint
    assert train(lambda: [corpus.read_text()], 70).vocab_size == 70


def test_only_what_is_missing_or_damaged_is_made_again(tmp_path, monkeypatch, small_shards):
    made, tokenize = [], Shards._tokenize

    def interrupted_once(self, passages):
        made.append(passages[0][0] - 1)
        if made == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return tokenize(self, passages)

    monkeypatch.setattr(Shards, "_tokenize", interrupted_once)
    cached = tokens([write(tmp_path, [f"w{id} " * 40 for id in range(5, 10)])], numbered_tokenizer(tmp_path, 10))
    with pytest.raises(KeyboardInterrupt):
        cached.open()
    (shard := next(tmp_path.rglob("0-1.npz"))).write_bytes(shard.read_bytes().replace(b"\6\0\6", b"\7\0\6", 1))
    assert cached.open().stream.ids.tolist() == np.repeat(range(5, 10), 40).tolist()
    assert made == [0, 1, 2, 3, 3, 4, 1]
    next(tmp_path.rglob("ids.bin")).write_bytes(b"\0\0")
    assert len(cached.open().stream) == 200


def test_tokenizing_streams(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_SHARD_CHARACTERS", 50_000)
    monkeypatch.setattr("lmjax.data.text_encoding._BLOCK_BYTES", 10_000)
    tokenizer = numbered_tokenizer(tmp_path, 10)

    def peak(count):
        path = write(tmp_path, ["w5 w6 " * 50] * count)
        tracemalloc.start()
        stream = tokens([path], tokenizer, str(count)).open().stream
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(stream) == 100 * count
        return used

    assert peak(3000) < 1.5 * peak(300)
