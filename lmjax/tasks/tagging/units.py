"""Splits a text into the units that a tagger gives one tag each, and tokenizes them.

The units are words, unless the model learned from spans that start or end inside words. How a text is split never
depends on its true spans, except in training.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from lmjax.tasks.tagging.passages import Passage, entity_edges
from lmjax.tokenizers.encoding import Encoding
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.words import Words, is_unspaced

logger = logging.getLogger(__name__)

Unit = Literal["word", "part", "token"]
"""What gets one tag: a word as treebanks split them, a smaller part of such a word, or a subword token."""


class Units(NamedTuple):
    """A text's units, and its tokens. Each token's entry in `encoding.words` is the index of its unit."""

    words: Words
    encoding: Encoding


def choose_unit(passages: Iterable[Passage]) -> Unit:
    """Chooses the largest unit that no span of these passages starts or ends inside."""
    unit: Unit = "word"
    for passage in passages:
        if not passage.is_raw:
            continue
        edges = entity_edges(passage.character_entities())
        if edges and Words.split_finely(passage.words.text).cuts_among(edges).size:
            return "token"
        if edges and Words.split(passage.words.text).cuts_among(edges).size:
            unit = "part"
    return unit


def split_text(text: str, unit: Unit) -> Words:
    """Returns the words that a tagger with this unit gives its tokenizer."""
    if unit == "word":
        return Words.split(text)
    return Words.split_finely(text)


def encode_units(passages: Sequence[Passage], tokenizer: Tokenizer, unit: Unit, training: bool) -> list[Units]:
    """Tokenizes each passage and finds its units. A sentence read in its document gets the document's units."""
    all_words = [_words_to_encode(passage, unit) for passage in passages]
    distinct = {id(words): words for words in all_words}  # A document is tokenized once for all its sentences.
    encodings = tokenizer.encode_words([words.strings for words in distinct.values()])
    encoding_by_id = dict(zip(distinct, encodings, strict=True))

    all_units = []
    with_cut_tokens = []
    for passage, words in zip(passages, all_words, strict=True):
        units = Units(words, encoding_by_id[id(words)])
        if passage.is_raw:
            units = _with_tokens_as_units(units, unit)
        if passage.is_raw and training:
            cuts = units.words.cuts_among(entity_edges(passage.character_entities()))
            if len(cuts):
                with_cut_tokens.append(passage.where)
                words = words.cut_at(cuts)
                (encoding,) = tokenizer.encode_words([words.strings])
                units = _with_tokens_as_units(Units(words, encoding), unit)
        all_units.append(units)
    if with_cut_tokens:
        logger.warning(
            f"{len(with_cut_tokens):,} texts (from {with_cut_tokens[0]}) have a span that starts or ends inside one of "
            "the model's tokens. Training splits the word there, but a prediction holds whole tokens."
        )
    return all_units


def _words_to_encode(passage: Passage, unit: Unit) -> Words:
    if passage.document:
        return passage.document
    if passage.is_raw and (passage.tags or unit != "word"):
        return split_text(passage.words.text, unit)
    return passage.words


def _with_tokens_as_units(units: Units, unit: Unit) -> Units:
    """Makes each token a unit: everywhere if `unit` is "token", and else in scripts written without spaces."""
    words, encoding = units
    if unit == "token":
        is_divided = np.ones(len(words.spans), bool)
    elif any(map(is_unspaced, set(words.text))):
        is_divided = np.array([any(map(is_unspaced, word)) for word in words.strings])
    else:
        return units

    # The tokens' offsets are those in the words as joined by spaces.
    shifts = words.spans[:, 0] - Words.join(words.strings).spans[:, 0]
    starts, ends = (encoding.offsets + shifts[encoding.words, None]).T
    word_starts, word_ends = words.spans[encoding.words].T
    begins_word = np.diff(encoding.words, prepend=-1) > 0
    # The tokens of one character's bytes share its offsets, and a token for the space before a word has none.
    previous_ends = np.concatenate([[0], np.maximum.accumulate(ends)[:-1]])
    has_new_text = (starts >= previous_ends) & (starts > word_starts) & (starts < np.minimum(ends, word_ends))
    begins_inside = ~begins_word & is_divided[encoding.words] & has_new_text
    unit_indices = np.cumsum(begins_word | begins_inside, dtype=np.int32) - 1
    return Units(words.cut_at(starts[begins_inside]), replace(encoding, words=unit_indices))
