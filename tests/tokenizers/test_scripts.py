"""Text in any script survives a tokenizer that is trained with default settings."""

import json
import random
import unicodedata
from pathlib import Path

import pytest

import lmjax
from lmjax.tokenizers.loading import load_tokenizer
from lmjax.tokenizers.training import TokenizerConfig, train_tokenizer
from lmjax.tokenizers.word_tokenizer import VocabularyConfig, WordTokenizer, train_word_tokenizer
from tests.support import ROOT

LOOKALIKES = [
    *"resume résumé resumé año ano masse maße kir kır ıi i\u0307i ii ma má mà mả mã mạ".split(),
    *"мой мои все всё ποτε πότε ποτέ كتب كَتَبَ كُتُب שלום שָׁלוֹם 간 감 가 ㄱㅏ はは ばば ぱぱ カ ｶ".split(),
    *"x2 x² x₂ ﬁn fin ａb ab ª a ǆ dž µm μm".split(),
    *["می\u200cخواهم", "میخواهم", "क्\u200dष", "क्\u200cष", "क्ष", "𑄇𑄨", "𑄇𑄪", "𑄇"],
]
SCRIPTS = [
    ("aeinou", "\u0300\u0301\u0303\u0308\u0323"),
    ("कखगतबम", "\u093e\u093f\u0941\u0947\u0902\u094d"),
    ("কতবম", "\u09be\u09bf\u09cb\u09cc"),
    ("கதபம", "\u0bbe\u0bbf\u0bca\u0bcd"),
    ("กขคมว", "\u0e31\u0e34\u0e48\u0e49\u0e33"),
    ("ကခမလ", "\u102c\u102d\u102f\u103a"),
    ("بتكلم", "\u064e\u064f\u0650\u0651\u200c"),
    ("かきはひ", "\u3099"),
    ("\u1100\u1102\u1103", "\u1161\u1165\u1169"),
    ("иеу", "\u0306\u0308"),
]
THAI = "วันนี้อากาศดีมากเราจะไปเที่ยวทะเลกับครอบครัว"


def default_configs():
    """The tokenizer settings of every preset and of each kind. Those that differ only in size count once."""
    presets = (lmjax.preset(path) for path in sorted(Path(ROOT, "configs").glob("*.py")))
    configs = [preset.tokenizer for preset in presets if isinstance(preset, lmjax.PretrainConfig)]
    configs += [TokenizerConfig(kind=kind) for kind in ("wordpiece", "bpe", "sentencepiece")]
    return list(dict.fromkeys(lmjax.override(config, {"vocab_size": 2000}) for config in configs))


def train(texts, config):
    return (
        train_word_tokenizer(texts, config) if isinstance(config, VocabularyConfig) else train_tokenizer(texts, config)
    )


def ids_of(tokenizer, texts):
    return [tuple(encoding.ids.tolist()) for encoding in tokenizer.encode(texts)]


def random_words(seed):
    rng = random.Random(seed)
    words = []
    for letters, marks in SCRIPTS * 12:
        syllables = (rng.choice(letters) + rng.choice(["", *marks]) for _ in range(rng.randint(1, 3)))
        words.append(unicodedata.normalize("NFC", "".join(syllables)))
    return words


@pytest.mark.parametrize("seed", range(2))
def test_different_words_stay_different_and_equivalent_spellings_are_one_word(cases, seed):
    nine = (cases / "corpora/vowel_signs.txt").read_text().split()
    assert len(set(nine)) == 9
    words = list(dict.fromkeys([*nine, *LOOKALIKES, *random_words(seed)]))
    corpus = [unicodedata.normalize(["NFC", "NFD"][seed], " ".join(words))] * 5
    for config in default_configs():
        tokenizer = train(corpus, config)
        ids = ids_of(tokenizer, words)
        assert len(set(ids)) == len(words), config
        assert not any(tokenizer.specials.unk in each for each in ids), config
        assert ids_of(tokenizer, [unicodedata.normalize("NFD", word) for word in words]) == ids, config


def test_accents_are_stripped_only_when_asked(kind):
    tokenizer = train_tokenizer(["café cafe 한국"] * 5, TokenizerConfig(kind=kind, strip_accents=True))
    assert [tokenizer.decode(ids) for ids in ids_of(tokenizer, ["Café", "한국"])] == ["cafe", "한국"]


def test_a_long_run_without_spaces_keeps_all_but_its_unknown_character(kind):
    tokenizer = train_tokenizer([THAI * 3] * 5, TokenizerConfig(kind=kind))
    (ids,) = ids_of(tokenizer, [f"{THAI * 9}ฬ{THAI}"])
    assert tokenizer.decode(ids).replace(" ", "").replace("[UNK]", "ฬ") == f"{THAI * 9}ฬ{THAI}"


def test_a_tokens_span_covers_all_of_a_decomposed_syllable(kind):
    tokenizer = train_tokenizer(["한국 কো"] * 5, TokenizerConfig(kind=kind))
    for word in ("한국", "কো"):
        text = unicodedata.normalize("NFD", word)
        assert tokenizer.encode([text])[0].offsets[-1, 1] == len(text)


def test_a_saved_tokenizer_is_the_same_here_and_in_transformers(kind, awkward, tmp_path):
    from transformers import PreTrainedTokenizerFast

    words = [*LOOKALIKES, *random_words(0), THAI * 4]
    tokenizer = train_tokenizer([" ".join(words)] * 5, TokenizerConfig(kind=kind, vocab_size=600))
    tokenizer.save(tmp_path)
    assert load_tokenizer(tmp_path).fingerprint == tokenizer.fingerprint
    theirs = PreTrainedTokenizerFast(tokenizer_file=str(tmp_path / "tokenizer.json"))
    texts = [*awkward, *words, *(unicodedata.normalize("NFD", word.upper()) for word in words)]
    assert list(map(tuple, theirs(texts, add_special_tokens=False)["input_ids"])) == ids_of(tokenizer, texts)


@pytest.mark.parametrize("treebank", [False, True])
@pytest.mark.parametrize("clause", ["今天天气很好我们去公园", "今日は天気がいいので散歩します", THAI])
def test_a_clause_without_spaces_is_not_one_word(clause, treebank):
    tokenizer = train_word_tokenizer([clause] * 5, VocabularyConfig(treebank=treebank))
    (encoding,) = tokenizer.encode([clause])
    assert "".join(tokenizer.pieces(encoding.ids)) == clause
    assert [clause[start:end] for start, end in encoding.offsets] == tokenizer.split(clause)
    assert max(map(len, tokenizer.words)) <= 4


def test_text_that_was_split_beforehand_keeps_its_words():
    words = ["今天", "天气", "公园", "อากาศ", "ครอบครัว"]
    assert train_word_tokenizer([" ".join(words)] * 5, VocabularyConfig()).words == words


def test_a_clause_is_split_into_the_longest_words_that_the_vectors_have():
    tokenizer = WordTokenizer(["北京", "北京大学", "大学", "在", "iphone", "อากาศ", "ดี"], lowercase=True)
    chinese, thai = ids_of(tokenizer, ["我在北京大学用iPhone", "อากาศดี"])
    assert tokenizer.pieces(chinese) == ["[UNK]", "在", "北京大学", "[UNK]", "iphone"]
    assert tokenizer.pieces(thai) == ["อากาศ", "ดี"]


def test_a_vocabulary_that_the_first_release_saved_splits_as_it_did():
    stored = {"version": 1, "lowercase": True, "spelled": False, "treebank": False, "words": ["北京"]}
    tokenizer = WordTokenizer.from_json(json.dumps(stored).encode())
    assert tokenizer.split("我在北京大学学习") == ["我在北京大学学习"]
    assert tokenizer.fingerprint != WordTokenizer(["北京"], lowercase=True).fingerprint
