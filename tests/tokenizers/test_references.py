"""Ids from published files, against transformers and sentencepiece."""

import io
import itertools
import json
import shutil

import pytest
import sentencepiece
from transformers import AutoTokenizer, BertTokenizer

from lmjax.common.errors import UserError
from lmjax.interop.hf.tokenizer import read_tokenizer
from lmjax.tokenizers.loading import load_tokenizer
from lmjax.tokenizers.special_tokens import SpecialTokenIds

UNCASED, CASED, ROBERTA = "google-bert/bert-base-uncased", "google-bert/bert-base-cased", "FacebookAI/roberta-base"


def ids(tokenizer, texts):
    return [encoding.ids.tolist() for encoding in tokenizer.encode(texts)]


def expected_ids(reference, texts):
    return reference(texts, add_special_tokens=False)["input_ids"]


@pytest.fixture(scope="module")
def bert(hub):
    return read_tokenizer(hub(UNCASED)), AutoTokenizer.from_pretrained(hub(UNCASED))


@pytest.mark.parametrize("name", [UNCASED, CASED, "google/bert_uncased_L-2_H-128_A-2", ROBERTA])
def test_a_hub_folder_matches_transformers(hub, name, sst2, awkward, tmp_path):
    folder = hub(name, required=not name.startswith("google/"))
    tokenizer, reference = read_tokenizer(folder), AutoTokenizer.from_pretrained(folder)
    texts = sst2 + awkward
    expected = reference(texts, add_special_tokens=False)
    assert len(sst2) == 872
    assert ids(tokenizer, texts) == expected["input_ids"]
    assert [e.words.tolist() for e in tokenizer.encode(texts)] == [expected.word_ids(i) for i in range(len(texts))]
    assert tokenizer.vocab_size == len(reference)
    assert tokenizer.special_ids == set(reference.all_special_ids)
    assert vars(tokenizer.specials) == {
        role: getattr(reference, f"{role}_token_id") for role in vars(tokenizer.specials)
    }
    tokenizer.save(tmp_path)
    assert load_tokenizer(tmp_path).fingerprint == tokenizer.fingerprint


@pytest.mark.parametrize(("name", "file"), [(UNCASED, "vocab.txt"), (CASED, "vocab.txt"), (ROBERTA, "vocab.json")])
def test_a_bare_vocabulary_matches_transformers(hub, name, file, awkward):
    folder = hub(name)
    assert ids(load_tokenizer(folder / file), awkward) == expected_ids(AutoTokenizer.from_pretrained(folder), awkward)


@pytest.mark.parametrize(
    "settings",
    [
        {"do_lower_case": False},
        {"strip_accents": False},
        {"do_lower_case": False, "strip_accents": True, "tokenize_chinese_chars": False},
    ],
)
@pytest.mark.parametrize("file", ["vocab.txt", "tokenizer.json"])
def test_settings_beside_a_vocabulary_apply_as_in_transformers(hub, settings, file, awkward, tmp_path):
    shutil.copy(hub(CASED) / file, tmp_path)
    settings = {"do_lower_case": True} | settings
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert ids(load_tokenizer(tmp_path), awkward) == expected_ids(BertTokenizer.from_pretrained(tmp_path), awkward)


@pytest.mark.parametrize("layout", ["tokenizer_config.json", "added_tokens.json"])
def test_added_tokens_match_transformers(layout, tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\ne\n")
    extra = {"additional_special_tokens": ["[E1]"]}
    if layout == "added_tokens.json":
        (tmp_path / layout).write_text(json.dumps({"[E1]": 8, "covid": 7}))
        (tmp_path / "special_tokens_map.json").write_text(json.dumps(extra))
    else:
        added = {7: {"content": "covid", "special": False}, 8: {"content": "[E1]", "special": True}}
        (tmp_path / layout).write_text(json.dumps({"added_tokens_decoder": added, **extra}))
    tokenizer, texts = load_tokenizer(tmp_path), ["a COVID [E1] e"]
    assert ids(tokenizer, texts) == expected_ids(BertTokenizer.from_pretrained(tmp_path), texts) == [[5, 7, 8, 6]]
    assert (tokenizer.vocab_size, tokenizer.special_ids) == (9, {0, 1, 2, 3, 4, 8})


def test_offsets_match_transformers(bert, sst2):
    tokenizer, reference = bert
    expected = reference(sst2, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    assert [list(map(tuple, e.offsets.tolist())) for e in tokenizer.encode(sst2)] == expected


def test_given_words_match_transformers(bert, sst2):
    tokenizer, reference = bert
    sentences = [text.split() for text in sst2]
    expected = reference(sentences, is_split_into_words=True, add_special_tokens=False)
    for i, encoding in enumerate(tokenizer.encode_words(sentences)):
        assert (encoding.ids.tolist(), encoding.words.tolist()) == (expected["input_ids"][i], expected.word_ids(i))


@pytest.mark.parametrize("max_length", [4, 5, 8, 9, 30])
def test_special_tokens_and_truncation_match_transformers_at_every_length(bert, max_length):
    tokenizer, reference = bert
    firsts = [" ".join("abcdefghijkl"[:n]) for n in range(13)]
    seconds = [" ".join("mnopqrstuvwx"[:n]) for n in range(1, 13)]
    for a, b in itertools.product(firsts, [None, *seconds]):
        expected = reference(a, b, truncation="longest_first", max_length=max_length, return_offsets_mapping=True)
        sequence = tokenizer.prepare_for_model(tokenizer.encode([a])[0], b and tokenizer.encode([b])[0], max_length)
        assert sequence.ids.tolist() == expected["input_ids"], (a, b)
        assert sequence.token_types.tolist() == expected["token_type_ids"]
        assert list(map(tuple, sequence.offsets.tolist())) == expected["offset_mapping"]
        assert sequence.words.tolist() == [-1 if word is None else word for word in expected.word_ids()]
        assert sequence.truncated == (len(reference(a, b)["input_ids"]) > max_length)


@pytest.fixture(scope="module")
def plain_model(sst2):
    """A model with SentencePiece's own defaults: <unk>, <s> and </s>, but no padding or mask."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sst2[:200]), model_writer=model, vocab_size=500, minloglevel=2
    )
    return model.getvalue()


def test_a_sentencepiece_model_gives_its_own_ids_and_gains_the_specials_it_lacks(plain_model, sst2, awkward, tmp_path):
    (tmp_path / "spiece.model").write_bytes(plain_model)
    tokenizer, reference = load_tokenizer(tmp_path), sentencepiece.SentencePieceProcessor(model_proto=plain_model)
    texts = sst2 + awkward[:-1]
    assert ids(tokenizer, texts) == reference.encode(texts)
    assert (tokenizer.vocab_size, tokenizer.specials) == (502, SpecialTokenIds(pad=500, unk=0, cls=1, sep=2, mask=501))
    assert ids(tokenizer, ["a [MASK] film"]) == [[*reference.encode("a"), 501, *reference.encode("film")]]
    tokenizer.save(tmp_path / "saved")
    assert load_tokenizer(tmp_path / "saved").specials == tokenizer.specials


def test_a_cased_sentencepiece_model_is_refused_where_the_settings_ask_for_lower_case(plain_model, tmp_path):
    (tmp_path / "spiece.model").write_bytes(plain_model)
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    with pytest.raises(UserError, match=r"spiece\.model.*lower case"):
        load_tokenizer(tmp_path)
