"""Chooses the tokens that are held out of a corpus, and measures how many of them also occur in the training text."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lmjax.data.corpus.token_stream import TokenStream, spread_spans
from lmjax.tokenizers.tokenizer import CASE_FACTOR, SENTENCE_START, Tokenizer

_BLOCK_TOKENS = 1 << 20
_WINDOW_TOKENS = 32
_TRAIN_STRIDE = 8
# A run of tokens is hashed as the sum of each token's hash times the random odd number for its position in the run.
_POSITION_HASHES = np.random.default_rng(0).integers(2**64, size=1 << 12, dtype=np.uint64) | np.uint64(1)


def held_out_size(tokens: int) -> int:
    """Returns how many of a corpus's tokens are held out when the user gives no text to evaluate on."""
    return min(max(tokens // 50, 10), 250_000, tokens)


def held_out_spans(stream: TokenStream) -> list[tuple[int, int]]:
    """Chooses passages from all over a corpus, since its end alone may be one topic, language or licence."""
    spans = []
    for start, end in spread_spans(len(stream), held_out_size(len(stream))):
        max_distance = (end - start) // 2
        spans.append((_next_sentence(stream, start, max_distance), _next_sentence(stream, end, max_distance)))
    return spans


def _opens_sentence(stream: TokenStream, start: int, end: int) -> np.ndarray:
    """Marks the tokens that begin a sentence. The remainder drops the letter case, which `starts` may hold too."""
    return stream.starts[start:end] % CASE_FACTOR == SENTENCE_START


def _next_sentence(stream: TokenStream, position: int, max_distance: int) -> int:
    """Returns where the next sentence begins, or `position` if none does within `max_distance` tokens."""
    offsets = np.flatnonzero(_opens_sentence(stream, position, position + max_distance))
    if offsets.size == 0:
        return position
    return position + int(offsets[0])


def move_to_end(array: np.ndarray, spans: Sequence[tuple[int, int]]) -> None:
    """Moves the spans to the array's end, in place. Only they are held in memory, so the array may be a mapped file."""
    moved = np.concatenate([array[start:end] for start, end in spans])
    filled = 0
    for start, end in spans_between(spans, len(array)):
        array[filled : filled + end - start] = array[start:end]
        filled += end - start
    array[filled:] = moved


def spans_between(spans: Sequence[tuple[int, int]], length: int) -> list[tuple[int, int]]:
    """Returns the parts of the range from 0 to `length` that the sorted spans do not cover."""
    starts = [0, *(end for _, end in spans)]
    ends = [*(start for start, _ in spans), length]
    return [(start, end) for start, end in zip(starts, ends, strict=True) if start < end]


def overlap_percent(
    train: Sequence[tuple[TokenStream, Tokenizer]], held_out: Sequence[tuple[TokenStream, Tokenizer]]
) -> float:
    """Returns the percentage of held-out tokens that lie in a sentence or a long run that the training text has too.

    Of a very long held-out text, a sample is measured.
    """
    held_out_blocks: list[_HashedBlock] = []
    for stream, tokenizer in held_out:
        held_out_blocks += _hash_blocks(stream.sample(_BLOCK_TOKENS), tokenizer, stride=1)
    held_out_hashes = np.unique(np.concatenate([block.hashes for block in held_out_blocks]))
    is_trained_on = np.zeros(len(held_out_hashes), bool)
    for stream, tokenizer in train:
        for block in _hash_blocks(stream, tokenizer, _TRAIN_STRIDE):
            indices = np.searchsorted(held_out_hashes, block.hashes).clip(max=len(held_out_hashes) - 1)
            is_trained_on[indices[held_out_hashes[indices] == block.hashes]] = True

    repeated = 0
    for block in held_out_blocks:
        is_repeated = is_trained_on[np.searchsorted(held_out_hashes, block.hashes)]
        # A token is repeated if more repeated spans have opened than closed by its position.
        opened = np.bincount(block.starts[is_repeated], minlength=block.tokens + 1)
        closed = np.bincount(block.ends[is_repeated], minlength=block.tokens + 1)
        repeated += int(np.count_nonzero(np.cumsum(opened - closed)))
    return 100 * repeated / sum(block.tokens for block in held_out_blocks)


class _HashedBlock(NamedTuple):
    """A stretch of a stream, with the hash, the start and the end of each of its sentences and windows."""

    tokens: int
    hashes: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


def _hash_blocks(stream: TokenStream, tokenizer: Tokenizer, stride: int) -> Iterator[_HashedBlock]:
    """Streams the hashes of a corpus, block by block.

    Tokens are hashed by their spelling and not by their id, since ELMo gives each text a numbering of its own.
    """
    pieces = tokenizer.pieces(range(tokenizer.vocab_size))
    token_hashes = np.array([zlib.crc32(piece.encode(errors="replace")) for piece in pieces], np.uint64)
    start = 0
    while start < len(stream):
        end = _next_sentence(stream, min(start + _BLOCK_TOKENS, len(stream)), _BLOCK_TOKENS)
        yield _hash_block(token_hashes[stream.ids[start:end]], _opens_sentence(stream, start, end), stride)
        start = end


def _hash_block(tokens: np.ndarray, opens_sentence: np.ndarray, stride: int) -> _HashedBlock:
    """Hashes each sentence, and a window every `stride` tokens, which finds repeats in text without sentences."""
    starts = np.union1d([0], np.flatnonzero(opens_sentence))
    ends = np.append(starts[1:], len(tokens))
    positions = np.arange(len(tokens)) - np.repeat(starts, ends - starts)
    hashes = np.add.reduceat(tokens * _POSITION_HASHES[positions % len(_POSITION_HASHES)], starts)
    if len(tokens) >= _WINDOW_TOKENS:
        window_starts = np.arange(0, len(tokens) - _WINDOW_TOKENS + 1, stride)
        windows = sliding_window_view(tokens, _WINDOW_TOKENS)[::stride]
        hashes = np.append(hashes, windows @ _POSITION_HASHES[:_WINDOW_TOKENS])
        starts = np.append(starts, window_starts)
        ends = np.append(ends, window_starts + _WINDOW_TOKENS)
    return _HashedBlock(len(tokens), hashes, starts, ends)
