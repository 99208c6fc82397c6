import string
from itertools import pairwise

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from lmjax.common.errors import UserError
from lmjax.search import splitting
from lmjax.search.splitting import PassageSplitter
from lmjax.tokenizers.pipeline_tokenizer import PipelineTokenizer
from lmjax.tokenizers.word_tokenizer import WordTokenizer


def word_pieces():
    pieces = ["[UNK]", "the", "goat", "barn", ".", *string.ascii_lowercase]
    pieces += [f"##{letter}" for letter in string.ascii_lowercase]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    pipeline = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="[UNK]"))
    pipeline.normalizer = tokenizers.normalizers.BertNormalizer()
    pipeline.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    return PipelineTokenizer(pipeline, {})


def byte_pairs():
    """Its words are one token after a space, and several at a text's start."""
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator([" the goat barn"] * 9, vocab_size=300, show_progress=False)
    return PipelineTokenizer(tokenizers.Tokenizer.from_str(trained.to_str()), {})


WORDS = WordTokenizer([], lowercase=False)
TOKENIZERS = {"words": WORDS, "word pieces": word_pieces(), "byte pairs": byte_pairs()}
PARTS = [
    " the",
    " goat",
    " barn",
    ". The",
    "\n\n",
    "  ",
    "abcdefghijklmnopqrstuvwxyz",
    "山羊。",
    "🙂",
    "e\u0301",
    "\ud800",
]


def passages_of(text, tokenizer=WORDS, max_length=22, prompt=""):
    (spans,) = PassageSplitter(tokenizer, max_length, prompt, cache=False).split([text])
    return spans


@pytest.mark.parametrize("name", TOKENIZERS)
@given(parts=st.lists(st.sampled_from(PARTS), min_size=20, max_size=80), prompt=st.sampled_from(["", "a: "]))
def test_every_character_is_in_a_passage_that_the_model_reads_whole(name, parts, prompt):
    tokenizer = TOKENIZERS[name]
    text = "".join(parts) + "a "
    spans = passages_of(text, tokenizer, 16, prompt)

    covered = {index for start, end in spans for index in range(start, end)}
    assert all(index in covered or character.isspace() for index, character in enumerate(text))
    for start, end in spans:
        assert text[start:end] == text[start:end].strip() != ""
        (encoding,) = tokenizer.encode([prompt + text[start:end]])
        assert not tokenizer.prepare_for_model(encoding, None, 16).truncated
    assert PassageSplitter(tokenizer, 16, prompt, cache=False).fewest_passages(text) <= len(spans)


def test_passages_are_whole_sentences_and_share_one():
    sentences = [f"Goat {number} ate." for number in range(9)]
    text = " ".join(sentences)
    assert [text[start:end] for start, end in passages_of(text)] == [" ".join(sentences[:5]), " ".join(sentences[4:])]


def test_without_sentences_passages_overlap_by_whole_words_even_across_sections(monkeypatch):
    monkeypatch.setattr(splitting, "_SECTION_CHARACTERS", 100)
    text = " ".join(["goats"] * 200)
    spans = passages_of(text, TOKENIZERS["word pieces"])
    assert all(set(text[start:end].split()) == {"goats"} for start, end in spans)
    assert all(start < next_start < end for (start, end), (next_start, _) in pairwise(spans))
    assert (spans[0][0], spans[-1][1]) == (0, len(text))


def test_a_text_that_fits_is_one_passage_without_its_outer_white_space():
    assert passages_of("\n " + "goat " * 20) == [(2, 101)]


def test_passages_keep_to_a_models_limit_on_characters():
    text = " ".join(f"harvesting{number}" for number in range(40))
    (spans,) = PassageSplitter(WORDS, 22, cache=False, max_characters=100).split([text])
    assert max(end - start for start, end in spans) <= 100
    assert {word for start, end in spans for word in text[start:end].split()} == set(text.split())


def test_a_prompt_that_fills_the_model_is_refused():
    with pytest.raises(UserError, match="no room for a passage"):
        PassageSplitter(WORDS, 8, "one two three four five ")


def test_no_document_is_tokenized_twice(tmp_path, monkeypatch):
    monkeypatch.setenv("LMJAX_CACHE", str(tmp_path))
    texts = ["goat " * 50, "a", "barn " * 10]
    spans = PassageSplitter(WORDS, 22).split(texts)
    assert PassageSplitter(WORDS, 12).split(texts) != spans

    second = PassageSplitter(WORDS, 22)
    monkeypatch.setattr(WORDS, "_encode_texts", None)
    assert second.split(texts[::-1]) == spans[::-1]
