"""Tiny tokenizers of each of transformers' classes, with each of their settings changed in turn."""

import inspect
import io
import json
import shutil

import pytest
import sentencepiece
import tokenizers
import transformers

from lmjax.common.errors import UserError
from lmjax.inference.texts import tokenize_texts
from lmjax.interop.hf.tokenizer import read_model_tokenizer, read_tokenizer
from lmjax.tokenizers.loading import load_tokenizer
from lmjax.tokenizers.lowercasing import with_lowercasing
from tests.tokenizers.conftest import PARAGRAPHS

TEXTS = [
    "The Quick brown foxes, and the café's crème  brûlée!",
    " ``Paris'' 中文 ﬁne ☃ 1,234",
    "a [MASK] b <mask> c<extra_id_1> </s> <|endoftext|> <new> dog<E1>. Covid",
]
CLASSES = {
    "bert": "BertTokenizer",
    "roberta": "RobertaTokenizer",
    "gpt2": "GPT2Tokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
    "camembert": "CamembertTokenizer",
    "mpnet": "MPNetTokenizer",
    "albert": "AlbertTokenizer",
    "deberta-v2": "DebertaV2Tokenizer",
    "qwen3": "Qwen2Tokenizer",
    "t5": "T5Tokenizer",
}
SENTENCEPIECE = {
    "xlm-roberta": ("sentencepiece.bpe.model", {}),
    "camembert": ("sentencepiece.bpe.model", {}),
    "albert": (
        "spiece.model",
        {"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1, "control_symbols": "[CLS],[SEP],[MASK]"},
    ),
    "deberta-v2": (
        "spm.model",
        {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
        | {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"},
    ),
    "t5": ("spiece.model", {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}),
}
CHANGES = {
    "do_lower_case": False,
    "strip_accents": False,
    "tokenize_chinese_chars": False,
    "keep_accents": True,
    "split_by_punct": True,
    "unk_id": 2,
    "vocab_type": "spm",
    "trim_offsets": False,
    "errors": "ignore",
    "extra_ids": 100,
    "truncation_side": "left",
    "padding_side": "left",
    "split_special_tokens": True,
    "add_bos_token": True,
    "add_eos_token": True,
    "legacy": False,
    "do_basic_tokenize": False,
    "never_split": ["foxes,"],
    "additional_special_tokens": ["<E1>"],
    "extra_special_tokens": {"entity_token": "<E1>"},
    "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
    "tokenizer_class": "PreTrainedTokenizerFast",
    "mask_token": {"content": "<new>", "lstrip": True, "normalized": False, "__type": "AddedToken"},
    "splits_by_syllable": True,
} | dict.fromkeys(["bos_token", "eos_token", "cls_token", "sep_token", "pad_token"], "<new>")


def write_vocabulary(folder, family):
    """Only the files that the oldest published models have."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": family}))
    if family in SENTENCEPIECE:
        name, layout = SENTENCEPIECE[family]
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(PARAGRAPHS), model_writer=model, vocab_size=90, minloglevel=2, **layout
        )
        (folder / name).write_bytes(model.getvalue())
    elif family in ("bert", "mpnet"):
        trained = tokenizers.BertWordPieceTokenizer(lowercase=False)
        special = {"special_tokens": ["<s>", "<pad>", "</s>", "[UNK]", "<mask>"]} if family == "mpnet" else {}
        texts = PARAGRAPHS + [text.lower() for text in PARAGRAPHS]
        trained.train_from_iterator(texts, 300, show_progress=False, **special)
        trained.save_model(str(folder))
    else:
        special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"] if family == "roberta" else ["<|endoftext|>"]
        trained = tokenizers.ByteLevelBPETokenizer()
        trained.train_from_iterator(PARAGRAPHS, 320, show_progress=False, special_tokens=special)
        trained.save_model(str(folder))
    if family == "t5":
        change(folder / "tokenizer_config.json", extra_ids=100)


@pytest.fixture(scope="module")
def vocabularies(tmp_path_factory):
    root = tmp_path_factory.mktemp("vocabularies")
    for family in CLASSES:
        write_vocabulary(root / family, family)
    return lambda family, folder: shutil.copytree(root / family, folder, dirs_exist_ok=True)


def change(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def load(folder):
    return read_model_tokenizer(folder, json.loads((folder / "config.json").read_text()))


def assert_prepares_as_transformers(folder, note=None):
    found = load(folder)
    tokenizer = found.tokenizer
    reference = transformers.AutoTokenizer.from_pretrained(folder)
    assert tokenizer.vocab_size == len(reference), note
    encodings = tokenizer.encode(TEXTS)
    for length in (12, 200):
        expected = reference(TEXTS, truncation=True, max_length=length).input_ids
        sequences = [tokenizer.prepare_for_model(encoding, None, length) for encoding in encodings]
        assert [sequence.ids.tolist() for sequence in sequences] == expected, note
    if found.fits_pairs:
        pair = tokenizer.prepare_for_model(encodings[0], encodings[1], 21)
        expected = reference(TEXTS[0], TEXTS[1], truncation=True, max_length=21)
        assert pair.ids.tolist() == expected.input_ids, note
        types = pair.token_types * (found.has_token_types and found.passes_token_types)
        if tokenizer.template.between or not found.passes_token_types:  # A head on GPT-2 refuses them.
            assert types.tolist() == expected.get("token_type_ids", [0] * len(types)), note
    return tokenizer


@pytest.mark.parametrize("family", CLASSES)
def test_a_bare_vocabulary_with_added_tokens_gives_transformers_ids_also_once_saved(vocabularies, tmp_path, family):
    vocabularies(family, tmp_path)
    size = assert_prepares_as_transformers(tmp_path).vocab_size
    if family == "deberta-v2":  # Its SentencePiece model lacks the mask, so that is the first added token.
        change(tmp_path / "added_tokens.json", **{"[MASK]": size - 1})
        change(tmp_path / "special_tokens_map.json", mask_token="[MASK]")
    change(tmp_path / "added_tokens.json", **{"Covid": size, "<E1>": size + 1})
    change(tmp_path / "tokenizer_config.json", truncation_side="left", model_max_length=77)
    tokenizer = assert_prepares_as_transformers(tmp_path)
    assert tokenizer.encode(TEXTS)[2].ids[-1] == read_tokenizer(tmp_path).encode(TEXTS)[2].ids[-1] == size
    tokenizer.save(tmp_path / "saved")
    saved = load_tokenizer(tmp_path / "saved")
    assert (saved.fingerprint, saved.truncation_side, saved.model_max_length) == (tokenizer.fingerprint, "left", 77)


@pytest.mark.slow
@pytest.mark.parametrize("resaved", [False, True], ids=["vocabulary", "tokenizer.json"])
@pytest.mark.parametrize("family", CLASSES)
def test_each_setting_is_followed_as_in_transformers_or_refused_by_name(vocabularies, tmp_path, family, resaved):
    vocabularies(family, tmp_path)
    changes = CHANGES | {"add_prefix_space": family in ("roberta", "gpt2", "qwen3")}
    changes["do_lower_case"] = family == "deberta-v2"
    if family == "albert":  # Its class takes only tokens that the vocabulary has.
        changes |= {"cls_token": "[MASK]", "sep_token": "[MASK]"}
    parameters = inspect.signature(getattr(transformers, CLASSES[family])).parameters
    untested = {"vocab", "vocab_file", "merges", "kwargs", "unk_token", "_spm_precompiled_charsmap"}
    assert parameters.keys() - untested <= changes.keys()
    if resaved:
        transformers.AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    else:
        del changes["tokenizer_class"]  # which needs a tokenizer.json
    path = tmp_path / "tokenizer_config.json"
    change(path)
    original = json.loads(path.read_text())
    refused = set()
    for key, value in changes.items():
        path.write_text(json.dumps(original | {key: value}))
        try:
            assert_prepares_as_transformers(tmp_path, key)
        except UserError as error:
            assert key in str(error)
            refused.add(key)
    assert refused == {"split_special_tokens", "splits_by_syllable"}


@pytest.mark.parametrize("resaved", [False, True])
def test_camemberts_published_vocabulary_gains_no_token_that_its_model_lacks(vocabularies, tmp_path, resaved):
    """Its tokenizer.json has <unk> twice and no <unk>NOTUSED, which transformers appends after the model's last id."""
    vocabularies("camembert", tmp_path)
    pipeline = transformers.AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer
    (tmp_path / "tokenizer.json").write_text(pipeline.to_str().replace("<unk>NOTUSED", "<unk>"))
    reference = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert reference.convert_tokens_to_ids("<unk>NOTUSED") == pipeline.get_vocab_size()
    if resaved:
        reference.save_pretrained(tmp_path)
    tokenizer = load(tmp_path).tokenizer
    assert tokenizer.vocab_size == pipeline.get_vocab_size()
    assert [sequence.ids.tolist() for sequence in tokenize_texts(tokenizer, TEXTS, 200)] == reference(TEXTS).input_ids


def test_tokens_are_added_to_a_sentencepiece_model_that_belongs_to_no_family(vocabularies, tmp_path):
    vocabularies("xlm-roberta", tmp_path)
    (tmp_path / "config.json").unlink()
    change(tmp_path / "added_tokens.json", Covid=90)
    reference = sentencepiece.SentencePieceProcessor(str(tmp_path / "sentencepiece.bpe.model"))
    (encoding,) = read_tokenizer(tmp_path).encode(["The quick Covid dog"])
    assert encoding.ids.tolist() == [*reference.encode("The quick"), 90, *reference.encode("dog")]


@pytest.mark.parametrize("file", ["config.json", "tokenizer_config.json"])
@pytest.mark.parametrize("name", ["BertJapaneseTokenizer", "BertweetTokenizer", "RobertaTokenizerFast", "OwnTokenizer"])
def test_a_class_that_splits_otherwise_is_refused_by_name(vocabularies, tmp_path, file, name):
    vocabularies("bert", tmp_path)
    change(tmp_path / file, tokenizer_class=name)
    for read in (load, load_tokenizer):
        with pytest.raises(UserError, match=f"tokenizer_class '?{name}"):
            read(tmp_path)


def test_a_very_long_text_keeps_its_end_where_the_tokenizer_truncates_on_the_left(vocabularies, tmp_path):
    vocabularies("bert", tmp_path)
    change(tmp_path / "tokenizer_config.json", truncation_side="left")
    text = "the dog " * 500 + "quick brown fox"
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path)(text, truncation=True, max_length=8).input_ids
    (sequence,) = tokenize_texts(with_lowercasing(load(tmp_path).tokenizer), [text], 8)
    assert sequence.ids.tolist() == expected


def test_a_model_may_name_another_familys_class(vocabularies, tmp_path):
    vocabularies("xlm-roberta", tmp_path)
    change(tmp_path / "config.json", model_type="bert", tokenizer_class="XLMRobertaTokenizer")
    assert assert_prepares_as_transformers(tmp_path).template == (1, 2, 1)


def test_an_unknown_key_among_the_special_tokens_is_refused_by_name(vocabularies, tmp_path):
    vocabularies("bert", tmp_path)
    change(tmp_path / "special_tokens_map.json", marker="<E1>")
    with pytest.raises(UserError, match=r"special_tokens_map\.json.*'marker'"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("single", "pair", "fits_pairs"),
    [
        ("[MASK] $A [PAD]", "[MASK] $A [PAD] [PAD] $B:1 [PAD]:1", True),
        ("$A [SEP]", "$A [SEP] $B [SEP]", True),
        ("[CLS] $A [SEP]", "$A $B:1", False),
        ("[CLS] $A [SEP]", "[CLS] $A [MASK] $B [SEP]", False),
        ("[CLS] [MASK] $A", "$A $B", None),
    ],
)
def test_a_tokenizer_jsons_own_template_is_followed_or_refused(vocabularies, tmp_path, single, pair, fits_pairs):
    vocabularies("bert", tmp_path)
    pipeline = load_tokenizer(tmp_path / "vocab.txt").as_pipeline()
    special = [(name, pipeline.token_to_id(name)) for name in ("[CLS]", "[SEP]", "[MASK]", "[PAD]")]
    pipeline.post_processor = tokenizers.processors.TemplateProcessing(single=single, pair=pair, special_tokens=special)
    pipeline.enable_truncation(100, direction="left")
    pipeline.save(str(tmp_path / "tokenizer.json"))
    change(tmp_path / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    if fits_pairs is None:
        with pytest.raises(UserError, match="post_processor"):
            load(tmp_path)
    else:
        assert_prepares_as_transformers(tmp_path)
        assert load(tmp_path).fits_pairs == fits_pairs
