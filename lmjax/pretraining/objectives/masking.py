"""Choosing the tokens that a masked language model predicts, and corrupting them in its input.

Every random number here is a hash of a row's key and a label, such as `randomness.uniform(keys, "order", ...)`. So a
row is masked the same way on any host and after a resume. Changing a label changes the masks of every run.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64
from numpy.lib.stride_tricks import sliding_window_view

from lmjax.common import randomness
from lmjax.common.arrays import Batch
from lmjax.data.batching.pretraining_rows import Rows
from lmjax.tokenizers.tokenizer import Tokenizer


class MaskedTokens(NamedTuple):
    """Corrupted rows, and what to predict in them. Every row has the same number of prediction slots."""

    ids: Int[np.ndarray, "row token"]
    """The corrupted input."""
    columns: Int[np.ndarray, "row prediction"]
    """The index in its row of each token to predict."""
    targets: Int[np.ndarray, "row prediction"]
    """The original ids at those indices."""
    weights: Float[np.ndarray, "row prediction"]
    """1 for a prediction, and 0 for a slot that the row does not need."""


class Masker:
    """Masks rows of tokens as BERT does, or by whole words, spans or phrases. Special tokens are never chosen.

    Args:
        tokenizer: The tokenizer of the rows.
        rate: The share of the tokens to predict.
        whole_words: Whether all the pieces of a word are chosen together.
        span: The mean number of consecutive tokens, or of whole words, that are chosen together.
        phrases: Sequences of ids that are chosen together wherever they occur as whole words.
        mask_probability: The probability that a chosen token becomes [MASK].
        random_probability: The probability that it becomes a random token. Otherwise it stays as it is.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        rate: float,
        whole_words: bool = False,
        span: float = 1.0,
        phrases: Sequence[Sequence[int]] = (),
        mask_probability: float = 0.8,
        random_probability: float = 0.1,
    ) -> None:
        self.rate = rate
        self.whole_words = whole_words
        self.span = span
        self.mask_probability = mask_probability
        self.random_probability = random_probability
        self.mask_id = tokenizer.specials.mask

        self.is_maskable = np.ones(tokenizer.vocab_size, bool)
        """For each id, whether it is an ordinary token and not a special one."""
        self.is_maskable[list(tokenizer.special_ids)] = False
        self._maskable_ids = np.flatnonzero(self.is_maskable)
        self._phrases = _PhraseMatcher(phrases, tokenizer)

    def make_batch(self, rows: Rows, keys: UInt64[np.ndarray, " row"]) -> Batch:
        """Returns the encoder's corrupted "inputs", with the "columns", "targets" and "weights" of `MaskedTokens`."""
        masked = self.mask(np.asarray(rows.inputs.ids), rows.word_starts, keys)
        inputs = rows.inputs._replace(ids=masked.ids)
        if inputs.cases is not None:  # A token's upper or lower case would be a hint to it.
            inputs = inputs._replace(cases=np.where(masked.ids == self.mask_id, 0, inputs.cases))
        return {"inputs": inputs, "columns": masked.columns, "targets": masked.targets, "weights": masked.weights}

    def mask(
        self,
        ids: Int[np.ndarray, "row token"],
        word_starts: Bool[np.ndarray, "row token"],
        keys: UInt64[np.ndarray, " row"],
    ) -> MaskedTokens:
        """Chooses tokens in each row, and replaces each by [MASK], by a random token or by itself."""
        columns, is_chosen = self.choose(ids, word_starts, keys)
        targets = np.take_along_axis(ids, columns, axis=1)

        # The tokens of a span or a phrase share one random number, and so are all corrupted in the same way.
        draw_ids = columns
        if self.span > 1 or self._phrases.has_phrases:
            draw_ids = np.take_along_axis(self._group_tokens(ids, word_starts, keys), columns, axis=1)
        draws = randomness.uniform(keys[:, None], "fate", draw_ids)
        becomes_mask = is_chosen & (draws < self.mask_probability)
        becomes_random = is_chosen & ~becomes_mask & (draws < self.mask_probability + self.random_probability)
        random_ids = self._maskable_ids[randomness.bits(keys[:, None], "other", columns) % len(self._maskable_ids)]
        replacements = np.select([becomes_mask, becomes_random], [self.mask_id, random_ids], default=targets)

        corrupted = ids.copy()
        np.put_along_axis(corrupted, columns, replacements, axis=1)
        return MaskedTokens(corrupted, columns.astype(np.int32), targets, is_chosen.astype(np.float32))

    def choose(
        self,
        ids: Int[np.ndarray, "row token"],
        word_starts: Bool[np.ndarray, "row token"],
        keys: UInt64[np.ndarray, " row"],
    ) -> tuple[Int[np.ndarray, "row prediction"], Bool[np.ndarray, "row prediction"]]:
        """Returns the index in its row of the token in each prediction slot, and whether that slot is used."""
        is_maskable = self.is_maskable[ids]
        num_maskable = is_maskable.sum(axis=1)
        # Rounding at random keeps the rate exact on average.
        num_chosen = (self.rate * num_maskable + randomness.uniform(keys, "quota")).astype(int)
        num_chosen = np.minimum(np.maximum(num_chosen, 1), num_maskable)

        # Shuffle each row's groups of tokens, with the special tokens last, and take tokens from the front.
        groups = self._group_tokens(ids, word_starts, keys)
        priorities = randomness.uniform(keys[:, None], "order", groups) + np.where(is_maskable, 0, 1)
        order = np.argsort(priorities, axis=1, kind="stable")
        if self.whole_words or self.span > 1:
            order, num_chosen = _take_whole_groups(order, groups, num_maskable, num_chosen)

        num_slots = math.ceil(self.rate * ids.shape[1])
        return order[:, :num_slots], np.arange(num_slots) < num_chosen[:, None]

    def _group_tokens(self, ids: np.ndarray, word_starts: np.ndarray, keys: np.ndarray) -> Int[np.ndarray, "row token"]:
        """Numbers the groups of consecutive tokens that are chosen together: tokens, words, spans or phrases."""
        starts_group = np.ones(ids.shape, bool)
        if self.whole_words:
            starts_group &= word_starts
        if self.span > 1:  # This makes the spans' lengths geometric, with the mean `span`.
            starts_group &= randomness.uniform(keys[:, None], "span", np.arange(ids.shape[1])) < 1 / self.span
        if self._phrases.has_phrases:
            starts_group &= ~self._phrases.continues_phrase(ids, word_starts)

        is_special = ~self.is_maskable[ids]
        follows_special = np.roll(is_special, 1, axis=1)
        return np.cumsum(starts_group | is_special | follows_special, axis=1) - starts_group[:, :1]


def _take_whole_groups(
    order: Int[np.ndarray, "row token"],
    groups: Int[np.ndarray, "row token"],
    num_maskable: Int[np.ndarray, " row"],
    max_chosen: Int[np.ndarray, " row"],
) -> tuple[Int[np.ndarray, "row token"], Int[np.ndarray, " row"]]:
    """Takes groups of tokens in the given order, passing over any that would bring a row above `max_chosen` tokens.

    Returns `order` with the taken tokens moved to the front, and their number in each row.
    """
    groups = np.take_along_axis(groups, order, axis=1)  # From here on, all arrays are in the shuffled order.
    num_rows, length = groups.shape
    rows = np.arange(num_rows)[:, None]
    is_candidate = np.arange(length) < num_maskable[:, None]
    sizes_by_group = np.zeros((num_rows, length + 1), int)
    np.add.at(sizes_by_group, (rows, groups), is_candidate)
    group_sizes = sizes_by_group[rows, groups]

    # Each pass takes the candidates before the first group that overflows, so all rows advance together.
    is_taken = np.zeros_like(is_candidate)
    while True:
        remaining = (max_chosen - is_taken.sum(axis=1))[:, None]
        is_candidate &= ~is_taken & (group_sizes <= remaining)
        if not is_candidate.any():
            break
        overflows = np.cumsum(is_candidate, axis=1) > remaining
        first_overflowing_group = groups[rows, overflows.argmax(axis=1, keepdims=True)]
        is_cut = overflows.any(axis=1, keepdims=True) & (groups == first_overflowing_group)
        is_taken |= is_candidate & ~overflows & ~is_cut

    taken_first = np.argsort(~is_taken, axis=1, kind="stable")
    return np.take_along_axis(order, taken_first, axis=1), is_taken.sum(axis=1)


def tokenize_phrases(phrases: Sequence[str], tokenizer: Tokenizer) -> list[list[int]]:
    """Returns the ids of each phrase at the start of a text, after a space and after punctuation, which may differ."""
    if not phrases:
        return []
    sequences = []
    for prefix in ("", " ", "("):
        for encoding in tokenizer.encode([prefix + phrase for phrase in phrases]):
            ends_after_prefix = encoding.offsets[:, 1] > len(prefix)
            sequences.append(encoding.ids[ends_after_prefix].tolist())
    return sequences


class _PhraseMatcher:
    """Finds listed sequences of ids in rows, by comparing their hashes."""

    def __init__(self, phrases: Sequence[Sequence[int]], tokenizer: Tokenizer) -> None:
        phrases_by_length = defaultdict(list)
        for phrase in phrases:
            if len(phrase) > 1:
                phrases_by_length[len(phrase)].append(phrase)
        self._sorted_hashes = {length: np.sort(_hash(np.array(group))) for length, group in phrases_by_length.items()}
        self.has_phrases = bool(phrases_by_length)
        if self.has_phrases:
            pieces = tokenizer.pieces(range(tokenizer.vocab_size))
            self._is_punctuation = np.array([not any(map(str.isalnum, piece)) for piece in pieces])

    def continues_phrase(self, ids: np.ndarray, word_starts: np.ndarray) -> Bool[np.ndarray, "row token"]:
        """Returns whether each token is in a phrase, other than as its first. A phrase must consist of whole words."""
        # SentencePiece counts punctuation as a part of the word, but a phrase may begin or end beside it.
        is_punctuation = self._is_punctuation[ids]
        is_boundary = word_starts | is_punctuation | np.roll(is_punctuation, 1, axis=1)
        is_boundary = np.pad(is_boundary, ((0, 0), (0, 1)), constant_values=True)  # the row's end

        continues = np.zeros(ids.shape, bool)
        for length, known_hashes in self._sorted_hashes.items():
            if length > ids.shape[1]:
                continue
            hashes = _hash(sliding_window_view(ids, length, axis=1))
            is_listed = known_hashes.take(np.searchsorted(known_hashes, hashes), mode="clip") == hashes
            rows, starts = np.nonzero(is_listed & is_boundary[:, :-length] & is_boundary[:, length:])
            continues[rows[:, None], starts[:, None] + np.arange(1, length)] = True
        return continues


def _hash(sequences: Int[np.ndarray, "*batch token"]) -> UInt64[np.ndarray, "*batch"]:
    return randomness.bits(*np.moveaxis(sequences, -1, 0))
