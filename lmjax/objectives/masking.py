"""Choosing and corrupting the tokens that a masked LM predicts."""

import math
from typing import NamedTuple

import numpy as np

from lmjax import randomness
from lmjax.text.tokenizer import Tokenizer


class Masked(NamedTuple):
    ids: np.ndarray
    """[row, token] The corrupted input."""
    columns: np.ndarray
    """[row, prediction] Where to predict."""
    targets: np.ndarray
    """[row, prediction] The ids that stood there."""
    weights: np.ndarray
    """[row, prediction] 1, or 0 where a row has fewer predictions than the array has room for."""


class Masker:
    def __init__(self, tokenizer: Tokenizer, rate: float, whole_words: bool = False) -> None:
        self.rate, self.whole_words, self.mask_id = rate, whole_words, tokenizer.specials.mask
        self.ordinary = np.ones(tokenizer.vocab_size, bool)
        self.ordinary[list(tokenizer.special_ids)] = False
        self.replacements = np.flatnonzero(self.ordinary)

    def __call__(self, ids: np.ndarray, word_starts: np.ndarray, keys: np.ndarray) -> Masked:
        """Of the chosen tokens 80% become [MASK], 10% a random token, and 10% stay. `keys` has one for each row."""
        free = self.ordinary[ids]
        count = free.sum(axis=1)
        # Rounding at random keeps the rate exact on average.
        quota = np.clip((self.rate * count + randomness.uniform(keys, "quota")).astype(int), count > 0, count)
        words = np.cumsum(word_starts, axis=1) if self.whole_words else np.arange(ids.shape[1]) + np.zeros_like(ids)
        order = np.argsort(randomness.uniform(keys[:, None], "order", words) + ~free, axis=1, kind="stable")
        if self.whole_words:
            order, quota = _whole_words_first(order, words, count, quota)

        columns = order[:, : math.ceil(self.rate * ids.shape[1])]
        weights = np.arange(columns.shape[1]) < quota[:, None]
        targets = np.take_along_axis(ids, columns, axis=1)
        fate = randomness.uniform(keys[:, None], "fate", columns)
        others = self.replacements[randomness.bits(keys[:, None], "other", columns) % len(self.replacements)]
        corrupted = ids.copy()
        shown = np.select([~weights, fate < 0.8, fate < 0.9], [targets, self.mask_id, others], targets)
        np.put_along_axis(corrupted, columns, shown, axis=1)
        return Masked(corrupted, columns.astype(np.int32), targets, weights.astype(np.float32))


def _whole_words_first(
    order: np.ndarray, words: np.ndarray, count: np.ndarray, quota: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Takes words in the drawn order, passing over any that would exceed the quota. Gives their columns first."""
    words = np.take_along_axis(words, order, axis=1)
    rows, columns = np.arange(len(words))[:, None], np.arange(words.shape[1])
    open_ = columns < count[:, None]
    sizes = np.zeros((len(words), words.shape[1] + 1), int)
    np.add.at(sizes, (rows, words), open_)
    sizes = sizes[rows, words]
    taken = np.zeros_like(open_)
    while (open_ := open_ & ~taken & (sizes <= (left := (quota - taken.sum(axis=1))[:, None]))).any():
        rank = np.cumsum(open_, axis=1)
        first_over = np.where((rank > left).any(axis=1), words[rows[:, 0], (rank > left).argmax(axis=1)], -1)
        taken |= open_ & (rank <= left) & (words != first_over[:, None])
    return np.take_along_axis(order, np.argsort(~taken, axis=1, kind="stable"), axis=1), taken.sum(axis=1)
