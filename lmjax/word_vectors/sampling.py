"""word2vec's random choices: which words survive subsampling, each word's window size, and its negative samples.

A row is `ROW_LENGTH` consecutive tokens of the corpus. Everything drawn for a row is a function of the row's key.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, UInt32
from numba import njit

from lmjax.data.corpus.token_stream import TokenStream

ROW_LENGTH = 256
"""Tokens in a row."""
_PROBABILITY_ONE = 2**32
"""Probabilities are stored as multiples of 2^-32, so that they compare directly with 32 random bits."""


class Examples(NamedTuple):
    """The words of each row that survived subsampling, moved to the left. Id 0 is padding."""

    targets: Int[np.ndarray, "row word 1+negative"]
    """Each word, and then its negative samples. A negative that equals the word is replaced by padding."""
    context_sizes: Int[np.ndarray, "row word 2"]
    """How many words each word's context window covers to the left, and to the right."""


class Sampler(NamedTuple):
    """A corpus and the tables that word2vec's examples are drawn from."""

    ids: Int[np.ndarray, " token"]
    paragraph_starts: Int[np.ndarray, " paragraph"]
    keep_thresholds: UInt32[np.ndarray, " vocab"]
    """Each id's probability of surviving subsampling, in multiples of 2^-32."""
    alias_table: UInt32[np.ndarray, "vocab 2"]
    """For Walker's alias method: the probability that a uniformly drawn id stands, and the id that else replaces it."""
    window: int
    num_negatives: int

    @property
    def keep_probabilities(self) -> np.ndarray:
        """Each id's probability of surviving subsampling, as a float."""
        return self.keep_thresholds / _PROBABILITY_ONE

    def count_rows(self, max_tokens: float = math.inf) -> int:
        """Returns the number of rows in the text, or in its first `max_tokens` tokens."""
        return math.ceil(min(len(self.ids), max_tokens) / ROW_LENGTH)

    def count_words(self, rows: np.ndarray) -> np.ndarray:
        """Returns the number of vocabulary words in each of these rows of the text, before subsampling."""
        return _count_words(self, ROW_LENGTH * rows)

    def draw(self, rows: np.ndarray, keys: np.ndarray) -> Examples:
        """Draws the examples of these rows of the text, with one random key for each."""
        return _draw_examples(self, ROW_LENGTH * rows, keys)


def make_sampler(
    stream: TokenStream, counts: np.ndarray, window: int, negatives: int, subsample: float, power: float
) -> Sampler:
    """Builds the sampler for a text, given the word counts of the training text. Ids that count 0 are always dropped.

    As in word2vec.c, a word of frequency f is kept with probability sqrt(t/f) + t/f, where t is `subsample`.
    Negatives are drawn in proportion to `counts ** power`.
    """
    safe_counts = np.maximum(counts, 1)
    keep_probabilities = np.ones(len(counts))
    if subsample:
        ratio = subsample * counts.sum() / safe_counts
        keep_probabilities = np.minimum(np.sqrt(ratio) + ratio, 1)
    keep_probabilities[counts == 0] = 0

    negative_weights = np.where(counts > 0, safe_counts.astype(float) ** power, 0)
    alias_table = _alias_table(negative_weights * (len(counts) / negative_weights.sum()))
    return Sampler(stream.ids, stream.documents, _fixed_point(keep_probabilities), alias_table, window, negatives)


def _fixed_point(probabilities: np.ndarray) -> np.ndarray:
    return np.minimum(probabilities * _PROBABILITY_ONE, _PROBABILITY_ONE - 1).astype(np.uint32)


def _alias_table(weights: np.ndarray) -> np.ndarray:
    """Builds the alias table by Vose's method, from weights whose mean is 1."""
    remaining = weights.tolist()
    aliases = np.full(len(weights), weights.argmax())
    underfull = np.flatnonzero(weights < 1).tolist()
    overfull = np.flatnonzero(weights >= 1).tolist()
    while underfull and overfull:
        receiver = underfull.pop()
        donor = overfull[-1]
        aliases[receiver] = donor
        remaining[donor] -= 1 - remaining[receiver]
        if remaining[donor] < 1:
            underfull.append(overfull.pop())
    return np.stack([_fixed_point(np.array(remaining)), aliases.astype(np.uint32)], axis=1)


@njit(nogil=True, cache=True)
def _count_words(sampler: Sampler, starts: np.ndarray) -> np.ndarray:
    counts = np.zeros(len(starts), np.int32)
    for row, start in enumerate(starts):
        for word in sampler.ids[start : start + ROW_LENGTH]:
            counts[row] += sampler.keep_thresholds[word] > 0
    return counts


@njit(nogil=True, cache=True)
def _draw_examples(sampler: Sampler, starts: np.ndarray, keys: np.ndarray) -> Examples:
    """Draws the examples of the rows that begin at the token positions `starts`, with one random key for each row."""
    ids, paragraph_starts, keep_thresholds, alias_table, window, num_negatives = sampler
    targets = np.zeros((len(starts), ROW_LENGTH, 1 + num_negatives), np.int32)
    context_sizes = np.zeros((len(starts), ROW_LENGTH, 2), np.int32)
    for row, start in enumerate(starts):
        key = keys[row]
        row_end = min(start + ROW_LENGTH, len(ids))
        next_paragraph = np.searchsorted(paragraph_starts, start, side="right")
        num_kept = 0
        while start < row_end:  # once for each paragraph in the row
            end = row_end
            if next_paragraph < len(paragraph_starts):
                end = min(paragraph_starts[next_paragraph], row_end)

            # Each word is written, and a dropped one is overwritten by the next. A branch would be mispredicted.
            first_kept = num_kept
            for position in range(start, end):
                targets[row, num_kept, 0] = ids[position]
                num_kept += _random_bits(key, -1 - position)[0] < keep_thresholds[ids[position]]

            for index in range(first_kept, num_kept):
                word = targets[row, index, 0]
                counter = index * (1 + num_negatives)
                size = 1 + _random_below(_random_bits(key, counter)[0], window)
                context_sizes[row, index, 0] = min(size, index - first_kept)
                context_sizes[row, index, 1] = min(size, num_kept - 1 - index)
                for slot in range(1, 1 + num_negatives):
                    id_bits, alias_bits = _random_bits(key, counter + slot)
                    candidate = _random_below(id_bits, len(alias_table))
                    alias = alias_table[candidate, 1]
                    # This selects the candidate or its alias, again without a branch.
                    negative = alias + (candidate - alias) * (alias_bits < alias_table[candidate, 0])
                    targets[row, index, slot] = negative if negative != word else 0

            start = end
            next_paragraph += 1
        targets[row, num_kept:, 0] = 0
    return Examples(targets, context_sizes)


@njit(inline="always")
def _random_bits(key: np.uint64, counter: int) -> tuple[np.uint64, np.uint64]:
    """Returns two random numbers under 2^32, by SplitMix64."""
    x = key + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x >> np.uint64(32), x & np.uint64(_PROBABILITY_ONE - 1)


@njit(inline="always")
def _random_below(bits: np.uint64, limit: int) -> Any:
    """Maps 32 random bits to an integer from 0 to under `limit`."""
    return np.int64((bits * np.uint64(limit)) >> np.uint64(32))
