"""Chooses the tokens that are held out of a corpus, and measures how many of them were trained on all the same."""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from lmjax.data.token_stream import TokenStream, spread_spans
from lmjax.text.tokenizer import CASE, SENTENCE, Tokenizer

_BLOCK_TOKENS = 1 << 20
_PLACE_HASHES = np.random.default_rng(0).integers(2**64, size=1 << 12, dtype=np.uint64) | np.uint64(1)


def held_out_size(tokens: int) -> int:
    """How many of a corpus's tokens are held out where no other text is."""
    return min(max(tokens // 50, 10), 250_000, tokens)


def held_out_spans(stream: TokenStream) -> list[tuple[int, int]]:
    """Passages from all over a corpus. Its end alone may be one topic, one language, or a book's licence."""
    spans = []
    for start, end in spread_spans(len(stream), held_out_size(len(stream))):
        reach = (end - start) // 2
        spans.append((_next_sentence(stream, start, reach), _next_sentence(stream, end, reach)))
    return spans


def _next_sentence(stream: TokenStream, place: int, reach: int) -> int:
    """The place where the next sentence begins, or this place if none does within reach."""
    found = np.flatnonzero(stream.starts[place : place + reach] % CASE == SENTENCE)
    return place + int(found[0]) if found.size else place


def move_to_end(array: np.ndarray, spans: Sequence[tuple[int, int]]) -> None:
    """Moves the spans to the array's end, in place. Only they are held in memory, so the array may be a mapped file."""
    moved = np.concatenate([array[start:end] for start, end in spans])
    filled = 0
    for start, end in spans_between(spans, len(array)):
        array[filled : filled + end - start] = array[start:end]
        filled += end - start
    array[filled:] = moved


def spans_between(spans: Sequence[tuple[int, int]], length: int) -> list[tuple[int, int]]:
    """What the spans leave of the range from 0 to `length`."""
    starts = [0, *(end for _, end in spans)]
    ends = [*(start for start, _ in spans), length]
    return [(start, end) for start, end in zip(starts, ends, strict=True) if start < end]


def overlap(train: Sequence[tuple[TokenStream, Tokenizer]], held_out: Sequence[tuple[TokenStream, Tokenizer]]) -> float:
    """The share of held-out tokens, from 0 to 100, whose whole sentence is also in the training text."""
    parts = [part for stream, tokenizer in held_out for part in _sentence_hashes(stream, tokenizer)]
    sentences, inverse = np.unique(np.concatenate([hashes for hashes, _ in parts]), return_inverse=True)
    lengths = np.concatenate([lengths for _, lengths in parts])
    is_trained_on = np.zeros(len(sentences), bool)
    for stream, tokenizer in train:
        for hashes, _ in _sentence_hashes(stream, tokenizer):
            places = np.searchsorted(sentences, hashes).clip(max=len(sentences) - 1)
            is_trained_on[places[sentences[places] == hashes]] = True
    return float(100 * lengths[is_trained_on[inverse]].sum() / lengths.sum())


def _sentence_hashes(stream: TokenStream, tokenizer: Tokenizer) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the hashes and the lengths of a stream's sentences, a block at a time.

    Tokens are hashed by their spelling, since ELMo numbers the words of each text apart.
    """
    pieces = tokenizer.pieces(range(tokenizer.vocab_size))
    token_hashes = np.array([zlib.crc32(piece.encode(errors="replace")) for piece in pieces], np.uint64)
    start = 0
    while start < len(stream):
        end = _next_sentence(stream, min(start + _BLOCK_TOKENS, len(stream)), _BLOCK_TOKENS)
        opens = stream.starts[start:end] % CASE == SENTENCE
        opens[0] = True
        firsts = np.flatnonzero(opens)
        lengths = np.diff(firsts, append=end - start)
        places = np.arange(end - start) - np.repeat(firsts, lengths)
        terms = token_hashes[stream.ids[start:end]] * _PLACE_HASHES[places % len(_PLACE_HASHES)]
        yield np.add.reduceat(terms, firsts), lengths
        start = end
