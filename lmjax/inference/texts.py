"""Checking and tokenizing the texts that are given to a `Model`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from lmjax.common.arrays import batched
from lmjax.common.errors import UserError
from lmjax.inference.batching import TextChunk
from lmjax.inference.data_frames import input_rows
from lmjax.inference.max_length import TruncationCounter
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.truncation import leading_text

_CHUNK = 4096  # texts to tokenize at a time

Text = str | Sequence[str]
"""A text, or the list of its words."""


def list_texts(texts: Iterable[Any], allow_word_lists: bool = False, column: str = "text") -> list[Any]:
    """Returns the texts as a list, and refuses any that is not a string. Of a data frame it takes `column`."""
    texts = input_rows(texts, [column])
    for index, text in enumerate(texts):
        if isinstance(text, str):
            continue
        is_word_list = isinstance(text, list | tuple) and all(isinstance(word, str) for word in text)
        if not (allow_word_lists and is_word_list):
            raise UserError(f"Text {index} is {text!r:.80}, not a string.")
    return texts


def tokenize_texts(tokenizer: Tokenizer, texts: Iterable[Any], max_length: int) -> list[TokenSequence]:
    """Checks and tokenizes all the texts at once."""
    chunks = tokenize_chunks(tokenizer, list_texts(texts), max_length)
    return [sequence for chunk in chunks for sequence in chunk.texts]


def tokenize_chunks(
    tokenizer: Tokenizer,
    texts: Iterable[Text],
    max_length: int,
    max_characters: int | None = None,
    needs_offsets: bool = True,
) -> Iterator[TextChunk]:
    """Tokenizes a stream of texts, some thousands at a time. At the end it warns if any were truncated."""
    truncation = TruncationCounter()
    for chunk in batched(texts, _CHUNK):
        sequences = _tokenize(tokenizer, chunk, max_length, max_characters, needs_offsets)
        truncation.examples += len(sequences)
        truncation.truncated += sum(sequence.truncated for sequence in sequences)
        yield TextChunk(sequences)
    truncation.warn_if_cut(max_length)


def _tokenize(
    tokenizer: Tokenizer, texts: Sequence[Text], max_length: int, max_characters: int | None, needs_offsets: bool
) -> list[TokenSequence]:
    # Of a long string, only as much is tokenized as can fit.
    prefixes = {
        index: leading_text(text[:max_characters], tokenizer, max_length)
        for index, text in enumerate(texts)
        if isinstance(text, str)
    }
    encode = tokenizer.encode if needs_offsets else tokenizer.encode_without_offsets
    prefix_encodings = iter(encode(list(prefixes.values())))
    encodings = []
    for text in texts:
        if isinstance(text, str):
            encodings.append(next(prefix_encodings))
        else:
            encodings += tokenizer.encode_words([text])
    sequences = [tokenizer.prepare_for_model(encoding, None, max_length) for encoding in encodings]
    for index, prefix in prefixes.items():
        if len(prefix) < len(texts[index]):
            sequences[index] = replace(sequences[index], truncated=True)
    return sequences
