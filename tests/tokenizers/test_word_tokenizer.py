import re
import unicodedata
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.common.errors import UserError
from lmjax.tokenizers.loading import load_tokenizer
from lmjax.tokenizers.word_tokenizer import VocabularyConfig, WordTokenizer, train_word_tokenizer


def pieces(tokenizer, text):
    return tokenizer.pieces(tokenizer.encode([text])[0].ids)


@given(st.lists(st.text("abAB_1 .-'\t", max_size=30), max_size=8), st.integers(1, 3))
def test_the_vocabulary_is_the_lower_cased_words_of_the_least_count(texts, least):
    counts = Counter(word for text in texts for word in re.findall(r"\w+", text.lower()))
    words = train_word_tokenizer(texts, VocabularyConfig(min_count=least)).words
    assert set(words) == {word for word, count in counts.items() if count >= least}
    assert [counts[word] for word in words] == sorted((counts[word] for word in words), reverse=True)


@given(st.text("aé\u0301É हि\u093f.,😀\u200b\u2028\ud800", max_size=20), st.booleans())
def test_the_fast_path_gives_the_ids_of_encode(text, lowercase):
    tokenizer = WordTokenizer(["a", "é", "É", "aé", ".", "😀", "हि"], lowercase, spelled=True)
    ((ids, _),) = tokenizer.encode_for_corpus([text])
    assert ids.tolist() == tokenizer.encode([text])[0].ids.tolist()


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_accents_and_vowel_signs_stay_in_their_word(form):
    text = unicodedata.normalize(form, "Café, हिन्दी!")
    tokenizer = WordTokenizer(["café", "हिन्दी"], lowercase=True)
    assert pieces(tokenizer, text) == ["café", "[UNK]", "हिन्दी", "[UNK]"]
    assert [text[a:b] for a, b in tokenizer.encode([text])[0].offsets] == text.replace(",", " ,").replace(
        "!", " !"
    ).split()


def test_cased_vectors_fall_back_to_lower_case():
    assert pieces(WordTokenizer(["Paris", "paris", "the"], False), "The Paris PARIS") == ["the", "Paris", "paris"]


def test_spellings_keep_case_through_framing():
    tokenizer = WordTokenizer([], True, spelled=True)
    first, second = tokenizer.encode_words([["Zoë", "\u200b"], ["abcdefghijklmnopqrstuvwxyz"]])
    spelled = [row.tobytes().rstrip(b"\0").decode() for row in tokenizer.prepare_for_model(first, second, 16).spellings]
    assert spelled == ["", "Zoë", "", "", "abcdefghijklmnopqrstuvwxyz", ""]


def test_counting_forgets_rare_words_to_stay_within_its_memory(monkeypatch):
    monkeypatch.setattr("lmjax.tokenizers.word_tokenizer._MAX_COUNTED_WORDS", 20)
    texts = [f"the the rare{number} and" for number in range(500)]
    assert train_word_tokenizer(texts, VocabularyConfig(min_count=1, vocab_size=2)).words == ["the", "and"]
    assert len(train_word_tokenizer(texts, VocabularyConfig(min_count=1)).words) <= 20


def test_a_saved_vocabulary_loads_and_a_newer_one_is_refused(tmp_path):
    WordTokenizer(["a\u2028b", "[UNK]", "B"], False, spelled=True).save(tmp_path)
    loaded = load_tokenizer(tmp_path)
    assert (loaded.words, loaded.lowercase, loaded.spelled) == (["a\u2028b", "[UNK]", "B"], False, True)
    np.testing.assert_array_equal(loaded.encode(["B b"])[0].ids, [7, 1])
    (tmp_path / "words.json").write_text('{"version": 2}')
    with pytest.raises(UserError, match="Upgrade lmjax"):
        load_tokenizer(tmp_path)


def test_treebank_words_split_off_clitics_and_stream_with_their_borders():
    text = "Mr. Lee didn't go. It's long-term."
    words = "Mr. Lee did n't go . It 's long-term .".split()
    tokenizer = WordTokenizer(list(dict.fromkeys(words)), False, treebank=True)
    assert pieces(tokenizer, text) == words
    ((ids, _),) = tokenizer.encode_for_corpus([text])
    assert tokenizer.pieces(ids) == ["[CLS]", *words[:6], "[SEP]", *words[6:]]


def test_a_long_word_in_segmented_text_gets_a_place_in_the_vocabulary():
    words = ["我们", "是", "中华人民共和国", "的", "公民", "นายกรัฐมนตรี", "ของ", "ไทย"]
    tokenizer = train_word_tokenizer([" ".join(words)] * 5, VocabularyConfig())
    assert tokenizer.split(" ".join(words)) == words and sorted(tokenizer.words) == sorted(words)
