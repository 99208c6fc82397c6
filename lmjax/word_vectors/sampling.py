"""word2vec's random choices: the words that are kept, each one's window, and its negatives.

A row is a stretch of the corpus, and all that is drawn for it follows from its key.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from lmjax.data.corpus.token_stream import TokenStream

ROW_LENGTH = 256
"""Tokens in a row."""
_ONE = 2**32  # a chance of 1


class Sampler(NamedTuple):
    ids: np.ndarray
    paragraphs: np.ndarray
    """The index of each one's first token."""
    keep: np.ndarray
    """Each id's chance to survive subsampling, in 2^-32."""
    aliases: np.ndarray
    """[id, 2] Walker's table: the chance that a draw of this id stands, and the id that it otherwise becomes."""
    window: int
    negatives: int


class Examples(NamedTuple):
    """The kept words of rows, from the left. Id 0 is padding."""

    targets: np.ndarray
    """[row, word, 1 + negative] Each word, and then its negatives. One that equals the word is padding."""
    reach: np.ndarray
    """[row, word, 2] The words that its window covers to the left and to the right."""


def make_sampler(
    stream: TokenStream, counts: np.ndarray, window: int, negatives: int, subsample: float, power: float
) -> Sampler:
    """A word of frequency f is kept with chance sqrt(t/f) + t/f, as in word2vec.c. Ids that count 0 are dropped."""
    rarity = subsample * counts.sum() / np.maximum(counts, 1) if subsample else np.ones(len(counts))
    keep = np.minimum(np.sqrt(rarity) + rarity, 1) * (counts > 0)
    weights = np.maximum(counts, 1).astype(float) ** power * (counts > 0)
    aliases = _alias_table(weights * (len(weights) / weights.sum()))
    return Sampler(stream.ids, stream.documents, _fixed_point(keep), aliases, window, negatives)


def _fixed_point(chances: np.ndarray) -> np.ndarray:
    return np.minimum(chances * _ONE, _ONE - 1).astype(np.uint32)


def _alias_table(shares: np.ndarray) -> np.ndarray:
    """Vose's method, for shares whose mean is 1."""
    left, aliases = shares.tolist(), np.full(len(shares), shares.argmax())
    small, large = np.flatnonzero(shares < 1).tolist(), np.flatnonzero(shares >= 1).tolist()
    while small and large:
        low, high = small.pop(), large[-1]
        aliases[low] = high
        left[high] -= 1 - left[low]
        if left[high] < 1:
            small.append(large.pop())
    return np.stack([_fixed_point(np.array(left)), aliases.astype(np.uint32)], axis=1)


@njit(inline="always")
def _random(key: np.uint64, counter: int) -> tuple[np.uint64, np.uint64]:
    """Two numbers under 2^32, by SplitMix64."""
    x = key + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x >> np.uint64(32), x & np.uint64(_ONE - 1)


@njit(inline="always")
def _below(bits: np.uint64, limit: int) -> Any:
    return np.int64((bits * np.uint64(limit)) >> np.uint64(32))


@njit(nogil=True, cache=True)
def count_row_words(sampler: Sampler, starts: np.ndarray) -> np.ndarray:
    """Each row's words before subsampling."""
    counts = np.zeros(len(starts), np.int32)
    for row, start in enumerate(starts):
        for word in sampler.ids[start : start + ROW_LENGTH]:
            counts[row] += sampler.keep[word] > 0
    return counts


@njit(nogil=True, cache=True)
def draw_examples(sampler: Sampler, starts: np.ndarray, keys: np.ndarray) -> Examples:
    ids, paragraphs, keep, aliases, window, negatives = sampler
    targets, reach = (
        np.zeros((len(starts), ROW_LENGTH, 1 + negatives), np.int32),
        np.zeros((len(starts), ROW_LENGTH, 2), np.int32),
    )
    for row, start in enumerate(starts):
        end, following = min(start + ROW_LENGTH, len(ids)), np.searchsorted(paragraphs, start, side="right")
        first = count = 0
        while start < end:
            stop = min(paragraphs[following], end) if following < len(paragraphs) else end
            for place in range(start, stop):
                targets[row, count, 0] = ids[place]
                count += _random(keys[row], -1 - place)[0] < keep[ids[place]]
            for index in range(first, count):
                counter, word = index * (1 + negatives), targets[row, index, 0]
                size = 1 + _below(_random(keys[row], counter)[0], window)
                reach[row, index, 0], reach[row, index, 1] = min(size, index - first), min(size, count - 1 - index)
                for number in range(1, 1 + negatives):
                    which, chance = _random(keys[row], counter + number)
                    slot = _below(which, len(aliases))
                    other = aliases[slot, 1]
                    drawn = other + (slot - other) * (chance < aliases[slot, 0])  # a branch would be mispredicted
                    targets[row, index, number] = drawn if drawn != word else 0
            start, first, following = stop, count, following + 1
        targets[row, count:, 0] = 0
    return Examples(targets, reach)
