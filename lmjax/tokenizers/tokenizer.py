"""The interface that every tokenizer has, whether its tokens are subwords or words."""

import copy
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import tokenizers

from lmjax.common.errors import UserError, require
from lmjax.config.generation_settings import GenerationSettings
from lmjax.tokenizers.encoding import Encoding, TokenSequence, align_to_words
from lmjax.tokenizers.offsets import letter_cases
from lmjax.tokenizers.special_tokens import SENTINELS, SpecialTokenIds, Template, add_special_tokens

SETTINGS_FILE = "tokenizer_config.json"

# `encode_for_corpus` gives each token one byte: `WORD_START`, `SENTENCE_START` or 0, plus `CASE_FACTOR` times its
# letter case (see `has_case_feature`).
WORD_START = 1
SENTENCE_START = 2
CASE_FACTOR = 4

_SENTENCE_END = re.compile(r"""[.!?]["'”’)\]]*\s+(?=[^\sa-z])|[。！？]""")


class Tokenizer(ABC):
    """Turns text into token ids. Get one from `load_tokenizer` or `train_tokenizer`."""

    vocab_size: int
    specials: SpecialTokenIds
    special_ids: frozenset[int]
    """The ids of all special tokens, also those with no role in `specials`."""
    fingerprint: str
    """A SHA-256 hash of everything that affects the ids that `encode` returns."""
    template: Template = Template()
    """The special tokens that `prepare_for_model` puts around a text."""
    has_case_feature: bool = False
    """Whether the encodings have `cases`: 1 for a token that begins with a capital, 2 if it also ends with one."""
    truncation_side: Literal["right", "left"] = "right"
    """The end at which a text that is too long loses tokens."""
    model_max_length: int | None = None
    """The length at which a published model's tokenizer truncates texts, if that is less than the model takes."""
    generation: GenerationSettings = GenerationSettings()
    """How a published model generates text. These settings name token ids, so they are saved with the tokenizer."""

    def encode(self, texts: Iterable[str]) -> list[Encoding]:
        """Tokenizes the texts, and adds, pads and truncates nothing. A special token written in one becomes its id."""
        return self._encode_texts(to_text_list(texts))

    def encode_without_offsets(self, texts: Iterable[str]) -> list[Encoding]:
        """Tokenizes as `encode` does, but may save time by leaving `offsets` and `words` at 0."""
        return self.encode(texts)

    def encode_words(self, sentences: Sequence[Sequence[str]]) -> list[Encoding]:
        """Encodes `" ".join(words)`, with indices of the given words. Each word gets at least one token."""
        require(not any(isinstance(words, str) for words in sentences), "Give each sentence as a list of its words.")
        return self._encode_words(sentences)

    def encode_for_corpus(self, texts: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields each text's ids, and for each token a byte that says whether it starts a word or a sentence.

        The byte is `WORD_START`, `SENTENCE_START` or 0. With the case feature, the token's case times `CASE_FACTOR`
        is added to it.
        """
        for text, encoding in zip(texts, self.encode(texts), strict=True):
            starts = np.empty(len(encoding.ids), np.uint8)
            starts[1:] = encoding.words[1:] != encoding.words[:-1]  # True is stored as 1, which is `WORD_START`.
            sentence_ends = [match.end() for match in _SENTENCE_END.finditer(text)]
            next_tokens = np.searchsorted(encoding.offsets[:, 1], sentence_ends, "right")
            # A token inside a word stays at 0, and so starts no sentence.
            starts[next_tokens[next_tokens < len(starts)]] *= SENTENCE_START
            starts[:1] = SENTENCE_START
            if encoding.cases is not None:
                starts += CASE_FACTOR * encoding.cases
            yield encoding.ids, starts

    def prepare_for_model(self, first: Encoding, second: Encoding | None, max_length: int) -> TokenSequence:
        """Adds the special tokens to a text or a pair, and truncates it to `max_length`, the longer text first."""
        is_pair = second is not None
        max_text_tokens = self.max_text_tokens(max_length, is_pair)
        if max_text_tokens < 0:
            num_special = self.template.num_special_tokens(is_pair)
            raise UserError(f"A maximum length of {max_length} leaves no room for the {num_special} special tokens.")
        if second is None:
            truncated = len(first.ids) > max_text_tokens
            first = self._truncate(first, max_text_tokens)
        else:
            truncated = len(first.ids) + len(second.ids) > max_text_tokens
            first_length, second_length = _truncate_longest_first(len(first.ids), len(second.ids), max_text_tokens)
            first = self._truncate(first, first_length)
            second = self._truncate(second, second_length)
        return add_special_tokens(first, second, self.template, self.specials, truncated)

    def max_text_tokens(self, max_length: int, pair: bool = False) -> int:
        """Returns how many tokens of text fit in `max_length` beside the special tokens."""
        return max_length - self.template.num_special_tokens(pair)

    @abstractmethod
    def pieces(self, ids: Sequence[int] | np.ndarray) -> list[str]:
        """Returns the vocabulary's entries. An id beyond it, from a padded embedding, reads as the unknown token."""

    @abstractmethod
    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        """Returns the normalized text of the ids, with special tokens written out."""

    @cached_property
    def sentinels(self) -> list[int]:
        """The ids of T5's sentinel tokens, from <extra_id_0> on. The list is empty for other vocabularies."""
        ids = sorted(self.special_ids)
        id_by_name = dict(zip(self.pieces(ids), ids, strict=True))
        return [id_by_name[name] for name in takewhile(lambda name: name in id_by_name, SENTINELS)]

    @property
    def decoder_start_id(self) -> int:
        """The token with which the decoder of an encoder-decoder model begins."""
        if self.generation.decoder_start_token_id is None:
            return self.specials.pad
        return self.generation.decoder_start_token_id

    def special_tokens_map(self) -> dict[str, str]:
        """Returns the special tokens under transformers' names for their roles, such as "pad_token"."""
        return {f"{role}_token": self.pieces([token_id])[0] for role, token_id in asdict(self.specials).items()}

    def with_sentinels(self) -> "Tokenizer":
        """Returns a copy with T5's sentinel tokens after its last entry. <extra_id_0> gets the highest id."""
        raise UserError("Span corruption needs a tokenizer of subwords, not of words.")

    def as_pipeline(self) -> tokenizers.Tokenizer:
        """Returns the same steps from text to ids as an object of Hugging Face's `tokenizers`."""
        raise UserError("A vocabulary of words has no form in Hugging Face's tokenizers.")

    def with_template(self, template: Template) -> Self:
        """Returns a copy that puts other numbers of special tokens around a text."""
        return self.with_settings(template=template)

    def with_case_feature(self, has_case_feature: bool) -> Self:
        """Returns a copy whose encodings do or do not have `cases`."""
        return self.with_settings(has_case_feature=has_case_feature)

    def with_settings(self, **settings: Any) -> Self:
        """Returns a copy with new values for these attributes, which must not affect the ids that `encode` returns."""
        tokenizer = copy.copy(self)
        vars(tokenizer).update(settings)
        return tokenizer

    def with_settings_of(self, other: "Tokenizer") -> Self:
        """Returns a copy that adds special tokens, truncates and generates as the other tokenizer does."""
        return self.with_settings(
            template=other.template,
            has_case_feature=other.has_case_feature,
            truncation_side=other.truncation_side,
            model_max_length=other.model_max_length,
            generation=other.generation,
        )

    def save(self, folder: Path) -> None:
        """Writes the vocabulary's file and tokenizer_config.json into the folder, for `load_tokenizer` to read."""
        file_name, content = self._model_file()
        settings = {
            "lmjax_file": file_name,
            **self.special_tokens_map(),
            "frame": self.template,
            "extra_ids": len(self.sentinels),
            "marks_case": self.has_case_feature,
            "truncation_side": self.truncation_side,
            "model_max_length": self.model_max_length,
            "generation": self.generation.non_default_values(),
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / file_name).write_bytes(content)
        (folder / SETTINGS_FILE).write_text(json.dumps(settings, indent=2), encoding="utf-8")

    @abstractmethod
    def _encode_texts(self, texts: Sequence[str]) -> list[Encoding]:
        """Does the work of `encode`."""

    @abstractmethod
    def _model_file(self) -> tuple[str, bytes]:
        """Returns the name and the content of the file that holds the vocabulary."""

    def _encode_words(self, sentences: Sequence[Sequence[str]]) -> list[Encoding]:
        encodings = self.encode([" ".join(words) for words in sentences])
        return [
            align_to_words(encoding, words, self.specials.unk)
            for encoding, words in zip(encodings, sentences, strict=True)
        ]

    def _make_encoding(self, text: str, ids: np.ndarray, offsets: np.ndarray, words: np.ndarray) -> Encoding:
        if self.has_case_feature:
            return Encoding(ids, offsets, words, cases=letter_cases(text, offsets))
        return Encoding(ids, offsets, words)

    def _truncate(self, encoding: Encoding, length: int) -> Encoding:
        excess = len(encoding.ids) - length
        if excess <= 0:
            return encoding
        if self.truncation_side == "left":
            return encoding[excess:]
        return encoding[:length]


def to_text_list(texts: Iterable[Any]) -> list[Any]:
    """Returns the texts as a list, and refuses one string, which would be taken for a list of its letters."""
    require(not isinstance(texts, str | dict), "Give a list of texts, not one string or dict.")
    return list(texts)


def _truncate_longest_first(first_length: int, second_length: int, max_total: int) -> tuple[int, int]:
    """Returns the lengths to which a pair's texts are cut, by transformers' strategy "longest_first"."""
    if first_length + second_length <= max_total:
        return first_length, second_length
    shorter = min(first_length, second_length, max_total // 2)
    if first_length > second_length:
        return max_total - shorter, shorter
    return shorter, max_total - shorter
