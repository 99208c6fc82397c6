"""Averaging a static embedder's token vectors on the host, which is quicker than packing the texts into batches."""

from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float

from lmjax.inference.max_length import TruncationCounter
from lmjax.tokenizers.static_tokenizer import FlatIds, StaticTokenizer
from lmjax.tokenizers.truncation import leading_text

_CHUNK_TEXTS = 4096
_CHUNK_CHARACTERS = 2 << 20  # A tokenizer needs about a hundred bytes for each.


def mean_token_vectors(
    table: Float[np.ndarray, "token width"],
    tokenizer: StaticTokenizer,
    texts: Iterable[str],
    max_length: int,
    max_characters: int | None,
) -> Iterator[tuple[Float[np.ndarray, "text width"], int]]:
    """Yields the mean vectors of some thousands of texts at a time, with the number of those that were truncated.

    A text is cut to `max_characters` first, and its tokens then to `max_length`. A text without tokens gets zeros.
    """
    truncation = TruncationCounter()
    for chunk in _chunks(texts):
        prefixes = [leading_text(text[:max_characters], tokenizer, max_length) for text in chunk]
        tokens = tokenizer.encode_flat(prefixes)
        excess = np.maximum(tokens.lengths - max_length, 0)
        kept_starts = tokens.starts
        if tokenizer.truncation_side == "left":
            kept_starts += excess
        kept_tokens = tokens.select(kept_starts, tokens.lengths - excess)

        lost_characters = np.array([len(prefix) < len(text) for prefix, text in zip(prefixes, chunk, strict=True)])
        num_truncated = int(np.count_nonzero(lost_characters | (excess > 0)))
        truncation.examples += len(chunk)
        truncation.truncated += num_truncated
        yield _mean_rows(table, kept_tokens, tokenizer.dropped_id), num_truncated
    truncation.warn_if_cut(max_length)


def _chunks(texts: Iterable[str]) -> Iterator[list[str]]:
    chunk: list[str] = []
    num_characters = 0
    for text in texts:
        chunk.append(text)
        num_characters += len(text)
        if len(chunk) == _CHUNK_TEXTS or num_characters >= _CHUNK_CHARACTERS:
            yield chunk
            chunk = []
            num_characters = 0
    if chunk:
        yield chunk


def _mean_rows(table: np.ndarray, tokens: FlatIds, dropped_id: int | None) -> Float[np.ndarray, "text width"]:
    """Multiplies the table by a sparse matrix of each text's tokens, so that no token's vector is ever copied."""
    from scipy.sparse import csr_array

    boundaries = np.append(tokens.starts, len(tokens.ids))
    is_counted = np.ones(len(tokens.ids), np.float32)
    if dropped_id is not None:
        is_counted[tokens.ids == dropped_id] = 0
    token_counts = csr_array((is_counted, tokens.ids, boundaries), shape=(len(tokens.lengths), len(table)))
    return token_counts @ table / np.maximum(token_counts.sum(axis=1), 1)[:, None]
