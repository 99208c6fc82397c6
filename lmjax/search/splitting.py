"""Splits a long document into overlapping passages that fit a model, between sentences where it can."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Int

from lmjax.common.errors import require
from lmjax.search.cache_keys import open_cache, text_key, tokenizer_key
from lmjax.tokenizers.tokenizer import Tokenizer

Span = tuple[int, int]
"""The start and the end of a passage, in characters of its document."""

_VERSION = 1
"""Part of the cache's key. Raise it when a document would be split at other places."""
_MIN_TOKENS = 4
_PASSAGES_PER_BATCH = 256
_SECTION_CHARACTERS = 1 << 16
"""The most text that is tokenized in one piece, since a tokenizer needs a hundred bytes for each character."""
_BOUNDARIES = (
    re.compile(r"""[.!?…؟।]["'”’)\]]*+\s++(?![a-z])|[。！？][」』”’）]*+\s*+|\n[^\S\n]*+\n\s*+"""),
    re.compile(r"\s+"),
)
"""Each pattern ends where a passage may begin: the first at a sentence or a paragraph, the second at a word."""


def trimmed_span(text: str, start: int, end: int) -> Span:
    """Returns the span without the white space at its ends."""
    from_first_letter = text[start:end].lstrip()
    start = end - len(from_first_letter)
    return start, start + len(from_first_letter.rstrip())


class PassageSplitter:
    """Finds passages that have at most `max_length` tokens, with the prompt before them and the special tokens.

    Every character of a document but white space is in some passage. Neighbours share up to a quarter of their tokens.
    With `cache`, the spans are kept on disk, so that no document is tokenized twice.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        max_length: int,
        prompt: str = "",
        cache: bool = True,
        max_characters: int | None = None,
    ) -> None:
        """`max_characters` is for a model that also limits a text's characters, with those of the prompt."""
        self._tokenizer = tokenizer
        self._prompt = prompt
        self._max_characters = min(max_characters or _SECTION_CHARACTERS, _SECTION_CHARACTERS) - len(prompt)
        self._max_tokens = tokenizer.max_text_tokens(max_length)
        (prompt_encoding,) = tokenizer.encode([prompt])
        self._size = self._max_tokens - len(prompt_encoding.ids)
        require(
            self._size >= _MIN_TOKENS,
            f"The model's {max_length} tokens leave no room for a passage after its prompt. Use another model.",
        )
        key = [_VERSION, tokenizer_key(tokenizer), max_length, self._max_characters, prompt]
        self._cache = open_cache("passages", key, cache)

    def fewest_passages(self, text: str) -> int:
        """Returns a lower bound on a text's passages without tokenizing it, since each word has at least one token."""
        if len(text) <= self._size:
            return 1
        num_words = sum(len(text[start:end].split()) for start, end in _sections(text))
        return math.ceil(num_words / self._size)

    def split(self, texts: Sequence[str]) -> list[list[Span]]:
        """Returns the spans of each text's passages, in order. No text may be blank."""
        spans = [[trimmed_span(text, 0, len(text))] for text in texts]
        key_by_index = {index: text_key(text) for index, text in enumerate(texts) if not self._surely_fits(text)}
        stored = self._cache.get(list(key_by_index.values()))

        new_texts = {key: texts[index] for index, key in key_by_index.items() if key not in stored}
        new_spans = self._split_anew(list(new_texts.values()))
        computed = {key: np.array(each, "<i8").tobytes() for key, each in zip(new_texts, new_spans, strict=True)}
        self._cache.put(computed)

        stored |= computed
        for index, key in key_by_index.items():
            spans[index] = [(start, end) for start, end in np.frombuffer(stored[key], "<i8").reshape(-1, 2).tolist()]
        return spans

    def _surely_fits(self, text: str) -> bool:
        """No tokenizer makes more than one token of an ASCII character, but some put one more at the start."""
        return len(text) < min(self._size, self._max_characters) and text.isascii()

    def _split_anew(self, texts: Sequence[str]) -> list[list[Span]]:
        """Cuts the texts until all their parts fit.

        A passage may have more tokens by itself than it had within its document, such as one that begins in the middle
        of a word. So each is counted again, and cut into smaller ones if it is too long.
        """
        finished: list[set[Span]] = [set() for _ in texts]
        pending = [(index, trimmed_span(text, 0, len(text))) for index, text in enumerate(texts)]
        size = self._size
        while pending:
            too_long = []
            for index, span, passage, fits in self._check_lengths(texts, pending):
                if fits or size < 2:  # What is left by then, such as one endless word, cannot be cut further.
                    finished[index].add(span)
                    continue
                offset = span[0]
                for start, end in _cut(passage, self._token_starts(passage), size):
                    too_long.append((index, (offset + start, offset + end)))
            pending = too_long
            size = size * 3 // 4
        return [sorted(spans) for spans in finished]

    def _check_lengths(
        self, texts: Sequence[str], pending: Sequence[tuple[int, Span]]
    ) -> Iterator[tuple[int, Span, str, bool]]:
        """Yields each pending text's index and span again, with the span's text and whether that fits the model."""
        for first in range(0, len(pending), _PASSAGES_PER_BATCH):
            batch = pending[first : first + _PASSAGES_PER_BATCH]
            passages = [texts[index][start:end] for index, (start, end) in batch]
            prompted = [self._prompt + passage[: self._max_characters] for passage in passages]
            encodings = self._tokenizer.encode_without_offsets(prompted)
            for (index, span), passage, encoding in zip(batch, passages, encodings, strict=True):
                fits = len(encoding.ids) <= self._max_tokens and len(passage) <= self._max_characters
                yield index, span, passage, fits

    def _token_starts(self, text: str) -> Int[np.ndarray, " token"]:
        """Returns the offset at which each of a text's tokens starts."""
        starts = []
        for start, end in _sections(text):
            (encoding,) = self._tokenizer.encode([text[start:end]])
            starts.append(start + encoding.offsets[:, 0].astype(np.int64))
        return np.maximum.accumulate(np.concatenate(starts))


def _sections(text: str) -> Iterator[Span]:
    """Yields spans of bounded length that cover the text. They end before a space, if there is one in reach."""
    start = 0
    while len(text) - start > _SECTION_CHARACTERS:
        limit = start + _SECTION_CHARACTERS
        end = text.rfind(" ", start + 1, limit)
        if end < 0:
            end = limit
        yield start, end
        start = end
    yield start, len(text)


def _cut(text: str, token_starts: Int[np.ndarray, " token"], size: int) -> list[Span]:
    """Returns overlapping spans that cover the text. Each has `size / 2` to `size` tokens, or the last fewer."""
    spans = []
    start = 0
    first_token = 0
    while len(token_starts) - first_token > size:
        earliest_end = int(token_starts[first_token + size // 2])
        latest_end = int(token_starts[first_token + size])
        end = max(_boundaries(text, earliest_end, latest_end), default=latest_end)
        spans.append(trimmed_span(text, start, end))

        end_token = int(np.searchsorted(token_starts, end))
        first_shared_token = max(end_token - size // 4, first_token + 1)
        earliest_start = min(int(token_starts[first_shared_token]), end)
        start = min(_boundaries(text, earliest_start, end - 1), default=earliest_start)
        first_token = max(int(np.searchsorted(token_starts, start)), first_token + 1)
    spans.append(trimmed_span(text, start, len(text)))
    return [(start, end) for start, end in spans if start < end]


def _boundaries(text: str, low: int, high: int) -> list[int]:
    """Returns the offsets above `low` and up to `high` at which a sentence starts, or if there are none, a word."""
    for pattern in _BOUNDARIES:
        offsets = [match.end() for match in pattern.finditer(text, low, high + 1) if match.end() <= high]
        if offsets:
            return offsets
    return []
