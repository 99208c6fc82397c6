"""What holds for every kind of tokenizer."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lmjax.common.errors import UserError
from lmjax.tokenizers.special_tokens import Template
from lmjax.tokenizers.word_tokenizer import WordTokenizer

VISIBLE = [
    "café",
    "cafe\u0301",
    "Fox",
    "한국어",
    "\u1112\u1161\u11ab",
    "中文",
    "😀",
    "don't",
    "ﬁne",
    "İ",
    "[MASK]",
    ".",
]
INVISIBLE = ["\u200b", "", "\u00ad", "\u00a0", "\x00"]
texts = st.lists(st.sampled_from([*VISIBLE, *INVISIBLE, " ", " ", "\n"]), max_size=12).map("".join) | st.text()
sentences = st.lists(st.sampled_from([*VISIBLE, *INVISIBLE, "New York"]) | st.text(max_size=4), max_size=8)


@given(text=texts)
@example(text="lone \ud83d surrogate")
def test_offsets_lie_in_the_text_and_words_never_go_back(tokenizer, text):
    (encoding,) = tokenizer.encode([text])
    starts, ends = encoding.offsets.T
    assert encoding.ids.dtype == encoding.offsets.dtype == encoding.words.dtype == np.int32
    assert encoding.ids.shape == starts.shape == encoding.words.shape
    assert np.all((starts >= 0) & (starts <= ends) & (ends <= len(text)))
    assert np.all(np.diff(starts) >= 0) and np.all(np.diff(encoding.words, prepend=0) >= 0)
    assert np.all(encoding.ids < tokenizer.vocab_size)


@given(words=st.lists(st.sampled_from(VISIBLE), max_size=8), gap=st.sampled_from([" ", "  ", "\n", " \u200b "]))
def test_offsets_cover_exactly_the_visible_characters(tokenizer, words, gap):
    text = gap + gap.join(words) + gap
    covered = {i for start, end in tokenizer.encode([text])[0].offsets for i in range(start, end)}
    assert covered == {i for i, character in enumerate(text) if character not in gap}


@given(words=sentences)
@example(words=["\u200b", "cafe\u0301", "\u200b", "", "😀", "\u200b"])
def test_each_given_word_has_tokens_and_they_lie_inside_it(tokenizer, words):
    (encoding,) = tokenizer.encode_words([words])
    assert encoding.ids.dtype == encoding.offsets.dtype == encoding.words.dtype == np.int32
    assert set(encoding.words) == set(range(len(words)))
    assert np.all(np.diff(encoding.words) >= 0)
    for word, (start, end) in zip(encoding.words, encoding.offsets, strict=True):
        stop = len(" ".join(words[: word + 1]))
        assert stop - len(words[word]) <= start <= end <= stop


@pytest.mark.parametrize("name", ["wordpiece", "sentencepiece"])
def test_a_word_that_normalisation_erases_becomes_the_unknown_token(trained, name):
    tokenizer = trained(name)
    (encoding,) = tokenizer.encode_words([["the", "\u200b", "dog"]])
    assert encoding.ids[encoding.words == 1].tolist() == [tokenizer.specials.unk]
    assert encoding.offsets[encoding.words == 1].tolist() == [[4, 5]]


def test_the_pieces_of_a_word_share_its_index(tokenizer):
    text = "the dogfox riverbrown [MASK] jumps"
    (encoding,) = tokenizer.encode([text])
    spans = [encoding.offsets[encoding.words == word] for word in np.unique(encoding.words)]
    assert len(encoding.ids) > len(spans)
    assert [text[span.min() : span.max()] for span in spans] == text.split()


def test_a_written_mask_takes_the_place_of_a_word(tokenizer):
    masked, before, plain = tokenizer.encode(["over the [MASK].", "over the", "over the dog."])
    assert masked.ids.tolist() == [*before.ids, tokenizer.specials.mask, plain.ids[-1]]
    assert masked.offsets[-2:].tolist() == [[9, 15], [15, 16]]


def test_a_batch_gives_what_each_text_gives_alone(tokenizer, awkward):
    assert tokenizer.encode([]) == tokenizer.encode_words([]) == []
    for text, together in zip(awkward, tokenizer.encode(awkward), strict=True):
        np.testing.assert_equal(vars(together), vars(tokenizer.encode([text])[0]))


@pytest.mark.parametrize("text", ["the quick fox jumps over the river.", "the [MASK] is lazy", "[MASK] over [MASK]."])
def test_decoding_gives_back_plain_text(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode([text])[0].ids) == text


def test_an_id_beyond_the_vocabulary_reads_as_unknown(tokenizer):
    assert tokenizer.pieces([tokenizer.vocab_size]) == [tokenizer.decode([tokenizer.vocab_size])] == ["[UNK]"]


def test_a_length_too_short_for_the_special_tokens_is_refused(trained):
    tokenizer = trained("wordpiece")
    with pytest.raises(UserError, match="length of 2"):
        tokenizer.prepare_for_model(*tokenizer.encode(["a", "b"]), 2)


def test_one_string_is_not_taken_for_a_list_of_its_letters():
    tokenizer = WordTokenizer(["the", "goat"], lowercase=True)
    with pytest.raises(UserError, match="Give a list of texts"):
        tokenizer.encode("the goat")
    with pytest.raises(UserError, match="list of its words"):
        tokenizer.encode_words(["the", "goat"])


@given(
    st.lists(texts, max_size=6), st.sampled_from([Template(), Template(0, 0, 0), Template(0, 1, 1)]), st.integers(2, 9)
)
def test_every_field_of_a_prepared_text_has_fillers_at_its_special_tokens(given_texts, template, limit):
    tokenizer = WordTokenizer(["fox", "café"], True, spelled=True).with_template(template)
    for encoding in tokenizer.encode(given_texts):
        encoding = replace(encoding, cases=np.ones(len(encoding.ids), np.uint8))
        kept = min(len(encoding.ids), limit - template.opening - template.closing)
        closing = template.closing if kept or any(template) else 1
        sequence = tokenizer.prepare_for_model(encoding, None, limit)
        fillers = {"ids": (2, 3), "offsets": (0, 0), "words": (-1, -1), "spellings": (0, 0), "cases": (0, 0)}
        for name, filler in fillers.items():
            field = getattr(encoding, name)[:kept]
            widths = [(template.opening, closing)] + [(0, 0)] * (field.ndim - 1)
            expected = np.pad(field, widths, constant_values=filler)
            np.testing.assert_array_equal(getattr(sequence, name), expected, strict=True)
        np.testing.assert_array_equal(sequence.token_types, np.zeros_like(sequence.ids), strict=True)
        assert sequence.truncated == (kept < len(encoding.ids))


@given(given_texts=st.lists(texts, max_size=4), has_case_feature=st.booleans())
@example(given_texts=["lone \ud83d surrogate"], has_case_feature=False)
def test_leaving_out_the_offsets_changes_neither_ids_nor_cases(tokenizer, given_texts, has_case_feature):
    tokenizer = tokenizer.with_case_feature(has_case_feature)
    quick, full = tokenizer.encode_without_offsets(given_texts), tokenizer.encode(given_texts)
    for pair in zip(quick, full, strict=True):
        found, expected = (tokenizer.prepare_for_model(encoding, None, 9) for encoding in pair)
        np.testing.assert_array_equal(found.ids, expected.ids, strict=True)
        np.testing.assert_array_equal(found.cases, expected.cases, strict=True)
