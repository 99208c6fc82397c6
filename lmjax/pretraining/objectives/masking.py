"""Choosing and corrupting the tokens that a masked LM predicts."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lmjax.common import randomness
from lmjax.common.arrays import Batch
from lmjax.data.batching.pretraining_rows import Rows
from lmjax.tokenizers.tokenizer import Tokenizer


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
    def __init__(
        self,
        tokenizer: Tokenizer,
        rate: float,
        whole_words: bool = False,
        span: float = 1.0,
        phrases: Sequence[Sequence[int]] = (),
        shares: tuple[float, float] = (0.8, 0.1),
    ) -> None:
        """`span` is the mean number of tokens, or of whole words, that are chosen together; and so is each phrase.

        Of the chosen tokens, the `shares` become [MASK] and a random token, and the rest stay.
        """
        self.rate, self.whole_words, self.span, self.shares = rate, whole_words, span, shares
        self.mask_id, self.ordinary = tokenizer.specials.mask, np.ones(tokenizer.vocab_size, bool)
        self.ordinary[list(tokenizer.special_ids)] = False
        self.replacements = np.flatnonzero(self.ordinary)
        self._marks = np.zeros(tokenizer.vocab_size, bool)
        if phrases:
            self._marks[:] = [not any(map(str.isalnum, x)) for x in tokenizer.pieces(range(tokenizer.vocab_size))]
        self.phrases = {
            size: np.sort(randomness.bits(*np.array(list(alike)).T))
            for size, alike in groupby(sorted(phrases, key=len), len)
            if size > 1
        }

    def batch(self, rows: Rows, keys: np.ndarray) -> Batch:
        masked = self(np.asarray(rows.inputs.ids), rows.word_starts, keys)._asdict()
        ids, cases = masked.pop("ids"), rows.inputs.cases
        inputs = rows.inputs._replace(ids=ids, cases=None if cases is None else cases * (ids != self.mask_id))
        return {"inputs": inputs} | masked

    def __call__(self, ids: np.ndarray, word_starts: np.ndarray, keys: np.ndarray) -> Masked:
        """`keys` has one for each row. A span or a phrase shares one fate."""
        columns, weights = self.choose(ids, word_starts, keys)
        targets, units = np.take_along_axis(ids, columns, axis=1), columns
        if self.span > 1 or self.phrases:
            units = np.take_along_axis(self._units(ids, word_starts, keys), columns, axis=1)
        fate = randomness.uniform(keys[:, None], "fate", units)
        others = self.replacements[randomness.bits(keys[:, None], "other", columns) % len(self.replacements)]
        corrupted, cases = ids.copy(), [~weights, fate < self.shares[0], fate < sum(self.shares)]
        np.put_along_axis(corrupted, columns, np.select(cases, [targets, self.mask_id, others], targets), axis=1)
        return Masked(corrupted, columns.astype(np.int32), targets, weights.astype(np.float32))

    def choose(self, ids: np.ndarray, word_starts: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`[row, prediction]`: columns, and whether each is chosen."""
        free, units = self.ordinary[ids], self._units(ids, word_starts, keys)
        count = free.sum(axis=1)
        # Rounding at random keeps the rate exact on average.
        quota = np.clip((self.rate * count + randomness.uniform(keys, "quota")).astype(int), count > 0, count)
        order = np.argsort(randomness.uniform(keys[:, None], "order", units) + ~free, axis=1, kind="stable")
        if self.whole_words or self.span > 1:
            order, quota = _whole_units_first(order, units, count, quota)
        columns = order[:, : math.ceil(self.rate * ids.shape[1])]
        return columns, np.arange(columns.shape[1]) < quota[:, None]

    def _units(self, ids: np.ndarray, word_starts: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """A number for each token, which those share that are chosen together. No unit crosses a special token."""
        columns, free = np.arange(ids.shape[1]), self.ordinary[ids]
        starts = word_starts.copy() if self.whole_words else np.ones(ids.shape, bool)
        if self.span > 1:
            starts &= randomness.uniform(keys[:, None], "span", columns) < 1 / self.span
        marks = self._marks[ids]  # SentencePiece's words hold their punctuation
        borders = np.pad(word_starts | marks | np.roll(marks, 1, axis=1), ((0, 0), (0, 1)), constant_values=True)
        for size, known in self.phrases.items():
            if size <= len(columns):
                hashes = randomness.bits(*np.moveaxis(sliding_window_view(ids, size, axis=1), -1, 0))
                found = known.take(np.searchsorted(known, hashes), mode="clip") == hashes
                row, column = np.nonzero(found & borders[:, :-size] & borders[:, size:])
                starts[row[:, None], column[:, None] + np.arange(1, size)] = False
        return np.cumsum(starts | ~free | ~np.roll(free, 1, axis=1), axis=1) - starts[:, :1]


def _whole_units_first(
    order: np.ndarray, units: np.ndarray, count: np.ndarray, quota: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Takes units in the drawn order, passing over any that would exceed the quota. Gives their columns first."""
    units = np.take_along_axis(units, order, axis=1)
    rows, columns = np.arange(len(units))[:, None], np.arange(units.shape[1])
    open_ = columns < count[:, None]
    sizes = np.zeros((len(units), units.shape[1] + 1), int)
    np.add.at(sizes, (rows, units), open_)
    sizes = sizes[rows, units]
    taken = np.zeros_like(open_)
    while (open_ := open_ & ~taken & (sizes <= (left := (quota - taken.sum(axis=1))[:, None]))).any():
        rank = np.cumsum(open_, axis=1)
        first_over = np.where((rank > left).any(axis=1), units[rows[:, 0], (rank > left).argmax(axis=1)], -1)
        taken |= open_ & (rank <= left) & (units != first_over[:, None])
    return np.take_along_axis(order, np.argsort(~taken, axis=1, kind="stable"), axis=1), taken.sum(axis=1)
