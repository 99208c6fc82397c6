"""ELMo's pretraining batches, for truncated backpropagation through time.

Each row continues where the same row of the previous batch stopped: rightwards for the forward LSTM, and leftwards for
the backward LSTM. A batch holds the spelling (the bytes) of each distinct word once, so the character CNN runs once for
each.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lmjax.common.arrays import Batch
from lmjax.tokenizers.word_tokenizer import SPECIAL_TOKEN_IDS

_SHORT_WORD_BYTES = 13  # All but a few words in a hundred are this short, and the CNN reads them with less padding.
_SAMPLED_STEPS = 24  # The usual number of distinct words in a batch is estimated from this many batches.

# These broadcast over `[row, direction, token]`, where the forward direction comes first.
_STRIDE = np.array([[1], [-1]])
_SENTENCE_START = np.array([[SPECIAL_TOKEN_IDS.cls], [SPECIAL_TOKEN_IDS.sep]])
_SENTENCE_END = np.array([[SPECIAL_TOKEN_IDS.sep], [SPECIAL_TOKEN_IDS.cls]])


@dataclass(frozen=True)
class SpelledText:
    """A corpus as a circular sequence of words, with [CLS] before each paragraph and [SEP] between its sentences."""

    ids: np.ndarray
    """[token] The index of each token's word in `spellings` and `targets`."""
    spellings: np.ndarray
    """[word, byte] Each word's bytes, padded with zeros."""
    targets: np.ndarray
    """[word] Each word's id in the softmax's vocabulary."""

    def __len__(self) -> int:
        return len(self.ids)


class _DistinctWords(NamedTuple):
    short: np.ndarray
    long: np.ndarray
    token_indices: np.ndarray
    """The index of each token's word in `short` followed by `long`."""


@dataclass(frozen=True)
class ElmoBatcher:
    """Makes batches whose row `r` reads `length` more tokens in each step, in both directions from `starts[r]`."""

    text: SpelledText
    starts: np.ndarray
    length: int
    num_shards: int = 1
    """The rows are split into this many shards, one for each micro-batch and device. Each has its own spellings."""

    def batch(self, step: int) -> Batch:
        """Returns a step's batch.

        `short` and `long` are `[row, word, byte]`. A shard's table of spellings is its first row's short words, then
        that row's long words, then the second row's, and so on. `words` is `[row, direction, token]` and indexes the
        table. `joined` is false where a paragraph begins, at which the LSTM's state is reset.
        """
        input_ids = self._ids_at(step, lookahead=0)
        next_ids = self._ids_at(step, lookahead=1)
        directed_ids = np.where(_is_sentence_boundary(input_ids), _SENTENCE_START, input_ids)
        targets = np.where(_is_sentence_boundary(next_ids), _SENTENCE_END, self.text.targets[next_ids])

        shards = [self._distinct_words(ids) for ids in np.split(directed_ids, self.num_shards)]
        num_short, num_long = self._words_per_row(shards)
        tables, word_indices = zip(*(self._spelling_table(shard, num_short, num_long) for shard in shards), strict=True)
        spellings = np.concatenate(tables).reshape(len(self.starts), num_short + num_long, -1)
        return {
            "short": spellings[:, :num_short, :_SHORT_WORD_BYTES],
            "long": spellings[:, num_short:],
            "words": np.concatenate(word_indices).astype(np.int32),
            "joined": input_ids != SPECIAL_TOKEN_IDS.cls,
            "targets": targets.astype(np.int32),
            "weights": np.ones(input_ids.shape, np.float32),
            "tokens": np.full(len(self.starts), self.length, np.int32),
        }

    @property
    def _rows_per_shard(self) -> int:
        return len(self.starts) // self.num_shards

    def _ids_at(self, step: int, lookahead: int) -> np.ndarray:
        offsets = _STRIDE * (step * self.length + lookahead + np.arange(self.length))
        return self.text.ids[(self.starts[:, None, None] + offsets) % len(self.text)]

    def _distinct_words(self, ids: np.ndarray) -> _DistinctWords:
        words, inverse = np.unique(ids, return_inverse=True)
        is_long = self.text.spellings[words, _SHORT_WORD_BYTES:].any(axis=1)
        is_short = ~is_long
        indices = np.where(is_long, is_short.sum() + is_long.cumsum(), is_short.cumsum()) - 1
        return _DistinctWords(words[is_short], words[is_long], indices[inverse].reshape(ids.shape))

    def _spelling_table(self, words: _DistinctWords, num_short: int, num_long: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns a shard's spellings `[word, byte]`, and the index of each token's word among them."""
        words_per_row = num_short + num_long
        short_row, short_column = np.divmod(np.arange(len(words.short)), num_short)
        long_row, long_column = np.divmod(np.arange(len(words.long)), num_long)
        short_indices = short_row * words_per_row + short_column
        long_indices = long_row * words_per_row + num_short + long_column
        indices = np.concatenate([short_indices, long_indices])
        table = np.zeros((self._rows_per_shard * words_per_row, self.text.spellings.shape[1]), np.uint8)
        table[indices] = self.text.spellings[np.concatenate([words.short, words.long])]
        return table, indices[words.token_indices]

    def _words_per_row(self, shards: list[_DistinctWords]) -> np.ndarray:
        """Returns how many short and long spellings a row holds: the usual numbers, or multiples if more are needed."""
        needed = _word_counts(shards).max(axis=0)
        usual_capacity = self._rows_per_shard * self._usual_words_per_row
        return self._usual_words_per_row * np.maximum(-(-needed // usual_capacity), 1)

    @cached_property
    def _usual_words_per_row(self) -> np.ndarray:
        """The numbers of short and long spellings in a row that suffice for nearly all batches, which share a shape."""
        step_stride = len(self.text) // (len(self.starts) * self.length * _SAMPLED_STEPS) + 1
        shards = []
        for sample in range(_SAMPLED_STEPS):
            ids = self._ids_at(sample * step_stride, lookahead=0)
            shards += [self._distinct_words(shard_ids) for shard_ids in np.split(ids, self.num_shards)]
        counts = _word_counts(shards)
        words_per_shard = (counts.mean(axis=0) + 5 * counts.std(axis=0)).astype(int)
        return words_per_shard // self._rows_per_shard + 1


def _word_counts(shards: list[_DistinctWords]) -> np.ndarray:
    return np.array([(len(shard.short), len(shard.long)) for shard in shards])


def _is_sentence_boundary(ids: np.ndarray) -> np.ndarray:
    return (ids == SPECIAL_TOKEN_IDS.cls) | (ids == SPECIAL_TOKEN_IDS.sep)
