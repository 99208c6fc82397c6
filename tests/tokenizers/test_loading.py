import json
import re

import numpy as np
import pytest
import tokenizers

from lmjax.common.errors import UserError
from lmjax.tokenizers.loading import load_tokenizer

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
VOCAB = "\n".join([*SPECIALS, "a"]).encode()


def write_vocab(folder, entries, newline="\n", encoding="utf-8"):
    (folder / "vocab.txt").write_bytes("".join(entry + newline for entry in entries).encode(encoding))
    return folder / "vocab.txt"


def test_a_saved_tokenizer_is_the_same_after_a_move(tokenizer, awkward, tmp_path):
    tokenizer.save(tmp_path / "a")
    folder = (tmp_path / "a").rename(tmp_path / "b")
    loaded = load_tokenizer(folder)
    assert all(file.name.startswith("tokenizer") for file in folder.iterdir())
    for field in ("fingerprint", "vocab_size", "specials", "special_ids"):
        assert getattr(loaded, field) == getattr(tokenizer, field)
    np.testing.assert_equal(list(map(vars, loaded.encode(awkward))), list(map(vars, tokenizer.encode(awkward))))


def test_the_last_tokenizer_saved_in_a_folder_is_the_one_loaded(trained, tmp_path):
    for kind in ("wordpiece", "sentencepiece", "bpe"):
        trained(kind).save(tmp_path)
        assert load_tokenizer(tmp_path).fingerprint == trained(kind).fingerprint


def test_the_fingerprint_changes_with_the_entries_their_order_and_the_case(tmp_path):
    variants = [("ab", True), ("ac", True), ("ba", True), ("ab", False)]
    prints = {load_tokenizer(write_vocab(tmp_path, [*SPECIALS, *e]), lower).fingerprint for e, lower in variants}
    assert len(prints) == len(variants)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_only_line_ends_separate_entries(tmp_path, newline, encoding):
    entries = [*SPECIALS, "\u2028", "##\u2028", "a\x85b", "dog"]
    tokenizer = load_tokenizer(write_vocab(tmp_path, entries, newline, encoding))
    assert tokenizer.pieces(range(tokenizer.vocab_size)) == entries
    assert tokenizer.encode(["dog"])[0].ids.tolist() == [8]


def test_a_repeated_entry_does_not_shift_the_ids_after_it(tmp_path):
    load_tokenizer(write_vocab(tmp_path, [*SPECIALS, "a", "a", "b"])).save(tmp_path / "saved")
    tokenizer = load_tokenizer(tmp_path / "saved")
    assert (tokenizer.vocab_size, tokenizer.encode(["a b"])[0].ids.tolist()) == (8, [6, 7])


@pytest.mark.parametrize(
    ("other", "lowercase", "expected"), [("cat", None, 5), ("Dog", None, 6), ("Dog", True, 5), ("cat", False, 1)]
)
def test_a_bare_vocabulary_is_lower_cased_as_told_or_as_its_entries_suggest(tmp_path, other, lowercase, expected):
    tokenizer = load_tokenizer(write_vocab(tmp_path, [*SPECIALS, "dog", other]), lowercase)
    assert tokenizer.encode(["Dog"])[0].ids.tolist() == [expected]


def test_padding_truncation_and_dropout_in_a_file_are_ignored(trained, tmp_path):
    trained("bpe").save(tmp_path)
    file = str(tmp_path / "tokenizer.json")
    pipeline = tokenizers.Tokenizer.from_file(file)
    pipeline.enable_truncation(3)
    pipeline.enable_padding(length=64)
    pipeline.model.dropout = 0.9
    pipeline.save(file)
    texts = ["the quick brown fox jumps over the lazy dog"]
    assert load_tokenizer(tmp_path).encode(texts)[0].ids.tolist() == trained("bpe").encode(texts)[0].ids.tolist()


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({}, "vocab.txt"),
        ({"tokenizer.json": b'{"model": {"type": "WordP'}, "tokenizer.json"),
        ({"tokenizer.json": b'{"model": {}}'}, "tokenizer.json"),
        ({"tokenizer.json": b"[]"}, "tokenizer.json"),
        ({"vocab.txt": b""}, "vocab.txt"),
        ({"vocab.txt": b"some\nwords\n"}, "vocab.txt: its vocabulary has no [UNK]"),
        ({"vocab.txt": b"[UNK]\n\xff\xfe"}, "vocab.txt"),
        ({"vocab.txt": VOCAB, "tokenizer_config.json": b"{"}, "tokenizer_config.json"),
        ({"vocab.txt": VOCAB, "added_tokens.json": b'{"new": 99}'}, "'new' has id 99"),
        ({"vocab.json": b'{"a": 0}'}, "merges.txt"),
        ({"vocab.json": b'{"a": 0}', "merges.txt": b"x y\n"}, "merges.txt"),
        ({"vocab.json": b'{"a": 0}', "merges.txt": b""}, "not a byte-level"),
        ({"spiece.model": b"not a model"}, "spiece.model"),
        ({"spiece.model": b""}, "spiece.model"),
        ({"a.model": b"", "b.model": b""}, "a.model, b.model"),
        ({"tokenizer_config.json": json.dumps({"lmjax_file": "tokenizer.model"}).encode()}, "tokenizer.model"),
    ],
)
def test_a_bad_folder_is_refused_with_the_file_named(tmp_path, files, named):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=re.escape(named)) as caught:
        load_tokenizer(tmp_path)
    assert str(tmp_path) in str(caught.value)


@pytest.mark.parametrize("name", ["absent.txt", "weights.bin", "config.json"])
def test_a_file_that_is_no_tokenizer_is_refused_by_name(tmp_path, name):
    (tmp_path / "weights.bin").write_bytes(b"\0")
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(UserError, match=re.escape(name)):
        load_tokenizer(tmp_path / name)
