"""Batches for a language model that carries its state: each row goes on where it stopped, in both directions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lmjax.common.arrays import Batch
from lmjax.tokenizers.word_tokenizer import SPECIALS

_SHORT = 13  # bytes of all but a few words in a hundred
_SAMPLE = 24  # steps from which the room for distinct words is judged


@dataclass(frozen=True)
class SpelledText:
    """A text as a ring of words, with [CLS] before each paragraph and [SEP] between its sentences."""

    ids: np.ndarray
    """Each word's place in the two tables."""
    spellings: np.ndarray
    """[word, byte]"""
    targets: np.ndarray
    """[word] Its id in the softmax's vocabulary."""

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class Lanes:
    """Row r begins at `starts[r]`, from where it reads onward in one direction and back in the other."""

    text: SpelledText
    starts: np.ndarray
    length: int
    parts: int = 1
    """Runs of rows, one for each micro-batch and device. Each lists its own distinct words."""

    def batch(self, step: int) -> Batch:
        """`words` `[row, way, token]` index a part's spellings: each row's `short` ones, and then its `long`."""
        read, predicted = self._ids(step, 0), self._ids(step, 1)
        parts = [self._distinct(part) for part in np.split(self._as_read(read), self.parts)]
        rows, tables, places = len(read) // self.parts, [], []
        most = np.max([list(map(len, groups)) for groups, _ in parts], axis=0)
        short, long = self._room * np.maximum(-(-most // (rows * self._room)), 1)
        for groups, order in parts:
            first, second = (np.arange(len(group)) for group in groups)
            place = np.concatenate([first + first // short * long, second + (second // long + 1) * short])
            table = np.zeros((rows * (short + long), self.text.spellings.shape[1]), np.uint8)
            table[place] = self.text.spellings[np.concatenate(groups)]
            tables.append(table)
            places.append(place[order])
        spellings = np.concatenate(tables).reshape(len(read), short + long, -1)
        ends = np.array([[SPECIALS.sep], [SPECIALS.cls]])
        return {
            "short": spellings[:, :short, :_SHORT],
            "long": spellings[:, short:],
            "words": np.concatenate(places).astype(np.int32),
            "joined": read != SPECIALS.cls,
            "targets": np.where(_is_border(predicted), ends, self.text.targets[predicted]).astype(np.int32),
            "weights": np.ones(read.shape, np.float32),
            "tokens": np.full(len(read), self.length, np.int32),
        }

    def _ids(self, step: int, ahead: int) -> np.ndarray:
        moves = np.array([[1], [-1]]) * (step * self.length + ahead + np.arange(self.length))
        return self.text.ids[(self.starts[:, None, None] + moves) % len(self.text)]

    def _as_read(self, ids: np.ndarray) -> np.ndarray:
        """A border opens a sentence for the forward direction, and closes one for the backward."""
        return np.where(_is_border(ids), np.array([[SPECIALS.cls], [SPECIALS.sep]]), ids)

    def _distinct(self, ids: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The short words and the long ones, and each token's place among those."""
        words, inverse = np.unique(ids, return_inverse=True)
        long = self.text.spellings[words, _SHORT:].any(1)
        ranks = np.where(long, (~long).sum() + long.cumsum(), (~long).cumsum()) - 1
        return [words[~long], words[long]], ranks[inverse].reshape(ids.shape)

    @cached_property
    def _room(self) -> np.ndarray:
        """The short and the long words that a row holds, so that nearly all batches have one shape."""
        stride = len(self.text) // (len(self.starts) * self.length * _SAMPLE) + 1
        parts = (part for step in range(_SAMPLE) for part in np.split(self._ids(step * stride, 0), self.parts))
        counts = np.array([list(map(len, self._distinct(part)[0])) for part in parts])
        return (counts.mean(0) + 5 * counts.std(0)).astype(int) // (len(self.starts) // self.parts) + 1


def _is_border(ids: np.ndarray) -> np.ndarray:
    return (ids == SPECIALS.cls) | (ids == SPECIALS.sep)
