import gzip
import itertools
import unicodedata

import numpy as np
import pytest

from lmjax.common.errors import UserError
from lmjax.tokenizers.sampling import sample_stream
from lmjax.tokenizers.special_tokens import SpecialTokenIds
from lmjax.tokenizers.training import TokenizerConfig, train_tokenizer


def test_special_tokens_come_first(tokenizer):
    assert tokenizer.specials == SpecialTokenIds(pad=0, unk=1, cls=2, sep=3, mask=4)
    assert tokenizer.special_ids == set(range(5))
    assert tokenizer.pieces(range(5)) == ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


@pytest.mark.parametrize("lowercase", [True, False])
def test_case_is_folded_only_when_asked(trained, kind, lowercase):
    upper, lower = trained(kind, lowercase).encode(["The Fox", "the fox"])
    assert (upper.ids.tolist() == lower.ids.tolist()) == lowercase


def test_cased_bpe_loses_nothing(trained, awkward):
    tokenizer = trained("bpe", False)
    texts = awkward[:-1]
    composed = [unicodedata.normalize("NFC", text) for text in texts]
    assert [tokenizer.decode(encoding.ids) for encoding in tokenizer.encode(texts)] == composed


def test_the_same_text_gives_the_same_vocabulary_in_silence(kind, sst2, capfd):
    config = TokenizerConfig(kind=kind, vocab_size=1000)
    assert train_tokenizer(sst2[:300], config).fingerprint == train_tokenizer(sst2[:300], config).fingerprint
    assert capfd.readouterr() == ("", "")


def test_rare_characters_do_not_crowd_out_word_pieces(kind, shared):
    with gzip.open(shared / "wikipedia/AA/wiki_00.gz", "rt", encoding="utf-8") as file:
        paragraphs = list(itertools.islice(file, 400))
    rare = " ".join(map(chr, range(0x4E00, 0x4E00 + 40)))
    tokenizer = train_tokenizer([*paragraphs, rare], TokenizerConfig(kind=kind, vocab_size=1024))
    pieces = tokenizer.pieces(range(tokenizer.vocab_size))
    assert tokenizer.vocab_size == 1024
    assert sum(len(piece.removeprefix("##")) > 1 for piece in pieces) > 0.7 * 1024
    assert not set(pieces) & set(rare)


def test_an_alphabet_larger_than_the_vocabulary_is_cut(kind):
    size = 261 if kind == "bpe" else 16
    words = [chr(code) * 2 for code in range(0xA000, 0xA400)]
    assert train_tokenizer([" ".join(words)], TokenizerConfig(kind=kind, vocab_size=size)).vocab_size <= size


@pytest.mark.parametrize("text", ["a", "hello world " * 1000, "中文" * 3000], ids=["letter", "long", "unspaced"])
def test_one_paragraph_is_enough(kind, text):
    tokenizer = train_tokenizer([text], TokenizerConfig(kind=kind))
    assert tokenizer.vocab_size < 1000
    assert tokenizer.specials.unk not in tokenizer.encode([text])[0].ids


def test_a_corpus_larger_than_the_sample_is_sampled_to_its_end():
    paragraphs = [word.ljust(1000) for word in ("alpha", "βήτα", "гамма") for _ in range(1500)]
    tokenizer = train_tokenizer(paragraphs, TokenizerConfig(sample_mb=1))
    assert tokenizer.pieces(tokenizer.encode(["alpha βήτα гамма"])[0].ids) == ["alpha", "βήτα", "гамма"]


def test_a_sample_is_even_repeatable_and_within_its_budget():
    sample = list(sample_stream(range(100_000), lambda _: 1, 10_000))
    assert sample == sorted(sample) == list(sample_stream(range(100_000), lambda _: 1, 10_000))
    assert 9_900 < len(sample) <= 10_000
    assert all(700 < count < 1300 for count in np.bincount(np.array(sample) // 10_000))
    assert list(sample_stream(range(500), lambda _: 1, 500)) == list(range(500))


@pytest.mark.parametrize("texts", [[], ["", " \n"]])
def test_a_corpus_without_text_is_refused(kind, texts):
    with pytest.raises(UserError, match="no text"):
        train_tokenizer(texts, TokenizerConfig(kind=kind))


@pytest.mark.parametrize("error", [UserError("line 2 is damaged"), KeyboardInterrupt()])
def test_what_the_corpus_raises_comes_out_as_itself(kind, error):
    def paragraphs():
        yield "some text"
        raise error

    with pytest.raises(type(error)) as caught:
        train_tokenizer(paragraphs(), TokenizerConfig(kind=kind))
    assert caught.value is error


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"vocab_size": 5}, "vocab_size"),
        ({"kind": "bpe", "vocab_size": 260}, "vocab_size"),
        ({"path": ""}, "path"),
        ({"sample_mb": 0}, "sample_mb"),
    ],
)
def test_a_bad_setting_is_refused_by_its_field(settings, field):
    with pytest.raises(UserError, match=f"`tokenizer.{field}`"):
        TokenizerConfig(**settings)
