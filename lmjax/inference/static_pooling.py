"""Averaging a static embedder's token vectors on the host, which is quicker than packing the texts into batches."""

from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float

from lmjax.inference.max_length import TruncationCounter
from lmjax.tokenizers.static_tokenizer import StaticTokenizer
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
        starts = [leading_text(text[:max_characters], tokenizer, max_length) for text in chunk]
        kept_tokens = slice(-max_length, None) if tokenizer.truncation_side == "left" else slice(max_length)
        ids_by_text = []
        num_truncated = 0
        for text, start, encoding in zip(chunk, starts, tokenizer.encode_without_offsets(starts), strict=True):
            ids_by_text.append(encoding.ids[kept_tokens])
            num_truncated += len(encoding.ids) > max_length or len(start) < len(text)
        truncation.examples += len(chunk)
        truncation.truncated += num_truncated
        yield _mean_rows(table, ids_by_text, tokenizer.dropped_id), num_truncated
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


def _mean_rows(
    table: np.ndarray, ids_by_text: list[np.ndarray], dropped_id: int | None
) -> Float[np.ndarray, "text width"]:
    """Multiplies the table by a sparse matrix of each text's tokens, so that no token's vector is ever copied."""
    from scipy.sparse import csr_array

    all_ids = np.concatenate(ids_by_text)
    boundaries = np.cumsum([0, *map(len, ids_by_text)])
    is_counted = np.ones(len(all_ids), np.float32)
    if dropped_id is not None:
        is_counted[all_ids == dropped_id] = 0
    token_counts = csr_array((is_counted, all_ids, boundaries), shape=(len(ids_by_text), len(table)))
    return token_counts @ table / np.maximum(token_counts.sum(axis=1), 1)[:, None]
