"""The tokenizer of a static embedder, which adds no special tokens and may leave out unknown ones."""

import json
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import tokenizers
from jaxtyping import Int

from lmjax.common.arrays import batched
from lmjax.tokenizers.encoding import Encoding, TokenSequence
from lmjax.tokenizers.pipeline_tokenizer import PipelineTokenizer
from lmjax.tokenizers.special_tokens import SPECIAL_NAMES, Template

NO_TOKEN = "<|lmjax:no_token|>"
"""The vocabulary's last entry, whose vector is zeros. It pads rows, and stands for a text that has no tokens.

A static embedder's own vocabulary need not have a special token, and marking one would change how texts are split.
"""
_ASCII_WITHOUT_SPACES = re.compile("[!-~]+")
_WORDS_PER_JOINED_TEXT = 256  # Threads work on separate texts, so the words are joined into many texts, not one.


class FlatIds(NamedTuple):
    """The token ids of several texts, end to end, and the number of tokens in each text."""

    ids: Int[np.ndarray, " token"]
    lengths: Int[np.ndarray, " text"]

    @property
    def starts(self) -> Int[np.ndarray, " text"]:
        """The index in `ids` of each text's first token."""
        return np.cumsum(self.lengths) - self.lengths

    def select(self, starts: Int[np.ndarray, " span"], lengths: Int[np.ndarray, " span"]) -> "FlatIds":
        """Returns these spans of `ids`, each as a text."""
        new_starts = np.cumsum(lengths) - lengths
        indices = np.arange(lengths.sum()) + np.repeat(starts - new_starts, lengths)
        return FlatIds(self.ids[indices], lengths)


class StaticTokenizer(PipelineTokenizer):
    """A tokenizer.json as its own library runs it. With `drops_unknown`, the model never reads the unknown token."""

    template = Template(opening=0, between=0, closing=0)

    def __init__(self, pipeline: tokenizers.Tokenizer, drops_unknown: bool) -> None:
        super().__init__(pipeline, dict.fromkeys(SPECIAL_NAMES, NO_TOKEN))
        self.dropped_id: int | None = None
        """The id of the token that is left out, if any is."""
        if drops_unknown:
            self.dropped_id = _unknown_id(pipeline, json.loads(self._json)["model"])
        self._tokenizes_words_apart = _tokenizes_words_apart(pipeline)

    def encode_flat(self, texts: Sequence[str]) -> FlatIds:
        """Returns the ids that `encode` gives. Each distinct word is tokenized only once, if that gives the same ids.

        Tokenizing takes most of a static embedder's time, and most words of a few thousand texts are repeats.
        """
        joined = " ".join(texts)
        if not self._tokenizes_words_apart or NO_TOKEN in joined:
            return self._encode_each(texts)
        words = joined.split(" ")
        index_by_word = {word: index for index, word in enumerate(dict.fromkeys(words))}
        distinct_words = self._encode_joined(index_by_word)
        indices = np.fromiter(map(index_by_word.__getitem__, words), int, len(words))
        all_words = distinct_words.select(distinct_words.starts[indices], distinct_words.lengths[indices])

        words_per_text = np.array([text.count(" ") + 1 for text in texts])
        first_words = np.cumsum(words_per_text) - words_per_text
        return FlatIds(all_words.ids, np.add.reduceat(all_words.lengths, first_words))

    def prepare_for_model(self, first: Encoding, second: Encoding | None, max_length: int) -> TokenSequence:
        """Truncates a text or a pair, and only then leaves out its unknown tokens, as model2vec does."""
        sequence = super().prepare_for_model(first, second, max_length)
        if self.dropped_id is None:
            return sequence
        is_known = sequence.ids != self.dropped_id
        if not is_known.any():
            return replace(TokenSequence.from_ids([self.specials.pad]), truncated=sequence.truncated)
        fields = {name: getattr(sequence, name)[is_known] for name in ("ids", "token_types", "offsets", "words")}
        return replace(sequence, **fields)

    def published_pipeline(self) -> tokenizers.Tokenizer:
        """Returns the pipeline as other libraries have it, without `NO_TOKEN`."""
        steps = json.loads(self._json)
        steps["added_tokens"] = [token for token in steps["added_tokens"] if token["content"] != NO_TOKEN]
        return tokenizers.Tokenizer.from_str(json.dumps(steps))

    def median_token_length(self) -> int:
        """Returns the median number of characters in the vocabulary's entries, rounded down."""
        return int(statistics.median(len(token) for token in self._pipeline.get_vocab() if token != NO_TOKEN))

    def _encode_each(self, texts: Sequence[str]) -> FlatIds:
        ids_by_text = self._token_ids(texts)
        ids = np.fromiter(chain.from_iterable(ids_by_text), np.int32)
        lengths = np.fromiter(map(len, ids_by_text), int)
        return FlatIds(ids, lengths)

    def _encode_joined(self, words: Iterable[str]) -> FlatIds:
        """Returns each word's ids. The words are joined, with `NO_TOKEN` after each, to save the overhead per text."""
        separator = f" {NO_TOKEN} "
        texts = [separator.join(group) + separator for group in batched(words, _WORDS_PER_JOINED_TEXT)]
        ids = self._encode_each(texts).ids
        is_separator = ids == self.specials.pad  # That is the id of `NO_TOKEN`.
        lengths = np.diff(np.flatnonzero(is_separator), prepend=-1) - 1
        return FlatIds(ids[~is_separator], lengths)


def _tokenizes_words_apart(pipeline: tokenizers.Tokenizer) -> bool:
    """Returns whether tokenizing each space-separated word alone surely gives the whole text's ids.

    It does with BERT's normalizer and pre-tokenizer, unless an added token spans a space. The normalizer puts spaces
    around Chinese characters, so only an added token in ASCII is sure not to.
    """
    added_tokens = pipeline.get_added_tokens_decoder().values()
    return (
        isinstance(pipeline.normalizer, tokenizers.normalizers.BertNormalizer)
        and isinstance(pipeline.pre_tokenizer, tokenizers.pre_tokenizers.BertPreTokenizer)
        and all(_ASCII_WITHOUT_SPACES.fullmatch(token.content) for token in added_tokens)
    )


def _unknown_id(pipeline: tokenizers.Tokenizer, model: dict) -> int | None:
    """Returns the unknown token's id. A unigram model states that, and other models state its name or have none."""
    if model.get("unk_token"):
        return pipeline.token_to_id(model["unk_token"])
    return model.get("unk_id")
