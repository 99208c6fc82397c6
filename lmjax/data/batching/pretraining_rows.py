"""Pretraining rows cut from a token stream. A row is a pure function of the seed and its number.

The stream is laid out with a gap before each document, as wide as the special tokens that the document needs, and cut
into windows. So each window fits one row however many documents it touches, and an epoch holds every token once.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from lmjax.common import randomness
from lmjax.common.arrays import Inputs
from lmjax.data.corpus.token_stream import TokenStream
from lmjax.tokenizers.tokenizer import CASE, Frame, Specials

_SCAN = 64  # tokens searched for a sentence's start


class Rows(NamedTuple):
    inputs: Inputs
    word_starts: np.ndarray
    """[row, token] Whether a token begins a word."""
    random_next: np.ndarray
    """[row, token] At the [CLS] of each pair, 0 if its second text follows its first, and 1 if not; else -1."""
    ends: np.ndarray
    """[row, token] Whether a token is the last of a segment that ends its document."""


class _Spans(NamedTuple):
    """Runs of tokens, each from one document, in the order of their rows."""

    row: np.ndarray
    document: np.ndarray
    start: np.ndarray
    length: np.ndarray


def _ramps(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs of these lengths laid end to end, each element's run and its place in it."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - (np.cumsum(lengths) - lengths)[run]


@dataclass(frozen=True)
class RowSource:
    """Rows of `[CLS] text [SEP]` segments, or of pairs, in the given frame.

    Half the `next` pairs have a random second text, and half the `order` pairs have their two texts swapped.
    """

    stream: TokenStream
    specials: Specials
    length: int
    seed: int
    pairs: Literal["next", "order"] | None = None
    framing: Frame = Frame()  # noqa: RUF009
    cases: bool = False

    @property
    def _gap(self) -> int:
        return self.framing.added(bool(self.pairs))

    @property
    def _extent(self) -> int:
        return len(self.stream) + self._gap * (len(self.stream.documents) - 1)

    def __len__(self) -> int:
        """Rows in an epoch."""
        return -(-self._extent // (self.length - self._gap))

    def rows(self, numbers: np.ndarray) -> Rows:
        spans = self._spans(numbers)
        keys = randomness.bits(self.seed, "span", numbers[spans.row], spans.start)
        if not self.pairs:
            return self._assemble(len(numbers), spans, [(spans.start, spans.length)], np.full(len(keys), -1))
        first = self._cuts(spans, keys)
        start, length = spans.start + first, spans.length - first
        swap = randomness.uniform(keys, "swap") < 0.5
        true = np.array([(spans.start, first), (start, length)])
        false = true[::-1] if self.pairs == "order" else [true[0], self._elsewhere(spans.document, length, keys)]
        texts = np.where(swap & (length > 0), np.array(false), true)
        return self._assemble(len(numbers), spans, texts, np.where(length > 0, swap, -1))

    def _spans(self, numbers: np.ndarray) -> _Spans:
        """Each epoch shuffles the windows, and shifts them as far as its last row has room for."""
        stream, width = self.stream, self.length - self._gap
        epoch, index = np.divmod(numbers, len(self))
        keys = randomness.bits(self.seed, "epoch", epoch)
        shift = (randomness.uniform(keys) * (len(self) * width - self._extent + 1)).astype(int)
        begin = randomness.shuffled(index, len(self), keys) * width - shift
        first, last = self._document_at(np.stack([begin, begin + width - 1]), self._gap)
        row, nth = _ramps(last - first + 1)
        document = first[row] + nth
        begin = begin[row] - self._gap * document
        start = np.maximum(begin, stream.documents[document])
        length = np.minimum(begin + width, stream.document_ends(document)) - start
        return _Spans(*(field[length > 0] for field in (row, document, start, length)))

    def _document_at(self, places: np.ndarray, gap: int) -> np.ndarray:
        """A binary search that reads few pages of the mapped index."""
        documents = self.stream.documents
        found = np.zeros_like(places)
        for bit in reversed(range(len(documents).bit_length())):
            trial = np.minimum(found + (1 << bit), len(documents) - 1)
            found = np.where(documents[trial] + gap * trial <= places, trial, found)
        return found

    def _cuts(self, spans: _Spans, keys: np.ndarray) -> np.ndarray:
        """The length of each pair's first text: up to a random sentence, failing that a word, failing that a token."""
        columns = np.arange(1, self.length)
        rank = self.stream.starts.take(spans.start[:, None] + columns, mode="clip") % CASE
        rank = rank + randomness.uniform(keys[:, None], "cut", columns)
        return 1 + np.where(columns < spans.length[:, None], rank, -1).argmax(axis=1)

    def _elsewhere(self, document: np.ndarray, length: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A span of another document, or of the only one. Like a true next text, it begins with a sentence."""
        stream = self.stream
        begin = stream.documents[document]
        skipped = (stream.document_ends(document) - begin) * (len(stream.documents) > 1)
        place = (randomness.uniform(keys, "elsewhere") * (len(stream) - skipped)).astype(int)
        place += skipped * (place >= begin)
        other = self._document_at(place, 0)
        begin, end = stream.documents[other], stream.document_ends(other)
        candidates = np.maximum(np.minimum(place, end - length)[:, None] - np.arange(_SCAN), begin[:, None])
        start = candidates[np.arange(len(place)), (stream.starts.take(candidates, mode="clip") % CASE).argmax(axis=1)]
        return start, np.minimum(length, end - start)

    def _assemble(self, count: int, spans: _Spans, texts: Any, random_next: np.ndarray) -> Rows:
        """Writes segments one after another. Each of the `texts` is a start and a length for every segment."""
        row, (opening, between, closing) = spans.row, self.framing
        ids = np.full((count, self.length), self.specials.pad, np.int32)
        segments, positions, token_types = (np.zeros_like(ids) for _ in range(3))
        word_starts, labels, cases = np.ones(ids.shape, bool), np.full_like(ids, -1), np.zeros(ids.shape, np.uint8)
        size: Any = opening + closing - between + sum(np.where(length > 0, length + between, 0) for _, length in texts)
        first = np.searchsorted(row, row)
        before = np.cumsum(size) - size
        column = before - before[first]

        segment, nth = _ramps(size)
        at = row[segment], column[segment] + nth
        ids[at], segments[at], positions[at] = self.specials.sep, 1 + segment - first[segment], nth
        token_types[at] = (nth >= opening + texts[0][1][segment] + between) & (random_next >= 0)[segment]
        ids[row, column], labels[row, column] = self.specials.cls, random_next
        ends = np.zeros(ids.shape, bool)
        ends[row, column + size - 1] = spans.start + spans.length == self.stream.document_ends(spans.document)
        for start, length in texts:
            segment, nth = _ramps(length)
            at, source = (row[segment], column[segment] + opening + nth), start[segment] + nth
            starts = self.stream.starts[source]
            ids[at], word_starts[at] = self.stream.ids[source], (starts & (CASE - 1) > 0) | (nth == 0)
            if self.cases:
                cases[at] = starts // CASE
            column = column + length + between
        inputs = Inputs(ids, segments, positions, token_types, cases=cases if self.cases else None)
        return Rows(inputs, word_starts, labels, ends)
