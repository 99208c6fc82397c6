"""From the texts that a program gives a model to their tokens."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from lmjax.common.arrays import batched
from lmjax.common.errors import UserError
from lmjax.inference.batching import TextChunk
from lmjax.inference.data_frames import input_rows
from lmjax.inference.max_length import TruncationCounter
from lmjax.tokenizers.tokenizer import Tokenizer, TokenSequence
from lmjax.tokenizers.truncation import leading_text

_CHUNK = 4096  # texts to tokenize at a time


def list_texts(texts: Iterable[Any], split: bool = False, column: str = "text") -> list[Any]:
    """Lists the texts. Each must be a string, or with `split` a list of words. A data frame gives `column`."""
    texts = input_rows(texts, [column])
    for index, text in enumerate(texts):
        if isinstance(text, str):
            continue
        if not (split and isinstance(text, list | tuple) and all(isinstance(word, str) for word in text)):
            raise UserError(f"Text {index} is {text!r:.80}, not a string.")
    return texts


def tokenize_chunks(
    tokenizer: Tokenizer, texts: Iterable[str | Sequence[str]], limit: int, needs_offsets: bool = True
) -> Iterator[TextChunk]:
    """Tokenizes a stream of texts or of lists of words, some thousands at a time. It ends by warning of cut texts."""
    encode = tokenizer.encode if needs_offsets else tokenizer.encode_without_offsets
    tally = TruncationCounter()
    for chunk in batched(texts, _CHUNK):
        starts = [leading_text(text, tokenizer, limit) if isinstance(text, str) else text for text in chunk]
        whole = iter(encode([start for start in starts if isinstance(start, str)]))
        encodings = [next(whole) if isinstance(text, str) else tokenizer.encode_words([text])[0] for text in chunk]
        framed = tokenizer.prepare_batch_for_model(encodings, limit)
        for index, (start, text) in enumerate(zip(starts, chunk, strict=True)):
            if len(start) < len(text):
                framed[index] = replace(framed[index], truncated=True)
        tally.examples += len(framed)
        tally.truncated += sum(text.truncated for text in framed)
        yield TextChunk(framed)
    tally.warn_if_cut(limit)


def tokenize_texts(tokenizer: Tokenizer, texts: Iterable[Any], limit: int, split: bool = False) -> list[TokenSequence]:
    """Checks and tokenizes all the texts at once. With `split`, a text may be a list of words."""
    return [text for chunk in tokenize_chunks(tokenizer, list_texts(texts, split), limit) for text in chunk.texts]
