"""Packs whole texts into rows of a fixed shape, several to a row, and finds each text's results again.

A row is one fixed-length sequence of a batch. A text's slot is its index among the texts of its row. The text in slot
`s` is the row's segment `s + 1`, and its tokens attend only to each other.
"""

import bisect
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.tokenizers.encoding import OPTIONAL_FIELDS, TokenSequence


class BatchShape(NamedTuple):
    """The static shape of a batch."""

    rows: int
    length: int
    """The number of tokens in a row."""
    slots: int
    """The most texts in a row."""

    def blank_slots(self) -> np.ndarray:
        """Returns an array of `[row, slot]`, whose shape alone tells a compiled program the most texts in a row."""
        return np.zeros((self.rows, self.slots), bool)


class Layout(NamedTuple):
    """Where the texts of a batch lie. Each field has one entry for each text, row by row."""

    indices: list[int]
    """The text's index in `PackedBatch.texts`."""
    rows: np.ndarray
    slots: np.ndarray
    starts: np.ndarray
    """The column of the text's first token."""
    lengths: np.ndarray


def pack(text_lengths: Sequence[int] | np.ndarray, row_length: int, slots: int) -> list[list[int]]:
    """Returns the indices of the texts in each row. The longest text goes first, into the fullest row that it fits."""
    lengths = np.asarray(text_lengths).tolist()
    rows: list[list[int]] = []
    open_rows: list[tuple[int, int]] = []  # (free tokens, row), sorted
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        best_fit = bisect.bisect_left(open_rows, (lengths[index], 0))
        if best_fit < len(open_rows):
            free_tokens, row = open_rows.pop(best_fit)
        else:
            free_tokens = row_length
            row = len(rows)
            rows.append([])
        rows[row].append(index)
        if len(rows[row]) < slots:
            bisect.insort(open_rows, (free_tokens - lengths[index], row))
    return rows


@dataclass(frozen=True)
class PackedBatch:
    """An assignment of some of `texts` to the rows of one batch."""

    texts: Sequence[TokenSequence]
    rows: list[list[int]]
    """The indices of each row's texts. If `shape` has more rows, the rest are padding."""
    shape: BatchShape

    @property
    def indices(self) -> list[int]:
        """Each text's index in `texts`, row by row."""
        return [index for row in self.rows for index in row]

    @cached_property
    def layout(self) -> Layout:
        """Each text's row, slot and columns."""
        indices = self.indices
        lengths = np.array([len(self.texts[index].ids) for index in indices], int)
        texts_per_row = np.array([len(row) for row in self.rows], int)
        rows = np.repeat(np.arange(len(self.rows)), texts_per_row)
        first_text_in_row = (np.cumsum(texts_per_row) - texts_per_row)[rows]
        slots = np.arange(len(indices)) - first_text_in_row
        tokens_before = np.cumsum(lengths) - lengths
        starts = tokens_before - tokens_before[first_text_in_row]
        return Layout(indices, rows, slots, starts, lengths)

    def text_locations(self) -> Iterator[tuple[int, int, int, slice]]:
        """Yields each text's index, row, slot and columns."""
        indices, rows, slots, starts, lengths = self.layout
        columns = map(slice, starts.tolist(), (starts + lengths).tolist())
        return zip(indices, rows.tolist(), slots.tolist(), columns, strict=True)

    def inputs(self) -> Inputs:
        """Returns the encoder's inputs, each `[row, token]`. Positions start again at 0 in each text."""
        if not self.rows:
            return Inputs(*np.zeros((4, self.shape.rows, self.shape.length), np.int32))
        if self._has_one_text:
            return self._inputs_of_one_text(self.texts[self.rows[0][0]])
        texts = [self.texts[index] for index in self.layout.indices]
        lengths = self.layout.lengths
        positions = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)

        def pack_field(name: str, dtype: DTypeLike) -> np.ndarray:
            return self._pack_tokens(np.concatenate([getattr(text, name) for text in texts]), dtype)

        optional = {name: pack_field(name, np.uint8) for name in OPTIONAL_FIELDS if getattr(texts[0], name) is not None}
        return Inputs(
            ids=pack_field("ids", np.int32),
            segments=self._pack_tokens(np.repeat(self.layout.slots + 1, lengths), np.int32),
            positions=self._pack_tokens(positions, np.int32),
            token_types=pack_field("token_types", np.int32),
            **optional,
        )

    def pack_values(self, values: Sequence[NamedArrays], only: Collection[str] | None = None) -> NamedArrays:
        """Lays out the texts' labels or features as `[row, token, ...]` and `[row, slot, ...]`, with zeros as padding.

        `values` has an entry for each of `texts`. `only` names the arrays to keep, and by default all are kept.
        """
        batch_values = [values[index] for index in self.layout.indices]
        by_token = {}
        for name, first in batch_values[0].token.items():
            if only is None or name in only:
                tokens = np.concatenate([text.token[name] for text in batch_values])
                by_token[name] = self._pack_tokens(tokens, np.asarray(first).dtype)
        by_slot = {}
        for name, first in batch_values[0].segment.items():
            if only is None or name in only:
                first = np.asarray(first)
                by_slot[name] = np.zeros((self.shape.rows, self.shape.slots, *first.shape), first.dtype)
                by_slot[name][self.layout.rows, self.layout.slots] = [text.segment[name] for text in batch_values]
        return NamedArrays(by_token, by_slot)

    def per_text(self, array: np.ndarray) -> np.ndarray:
        """Turns `[row, slot, ...]` into `[text, ...]`, in the order of `layout`."""
        if self._has_one_text:
            return array[0, :1].copy()
        return array[self.layout.rows, self.layout.slots]

    def per_token(self, array: np.ndarray) -> list[np.ndarray]:
        """Turns `[row, token, ...]` into a copy of each text's `[token, ...]`, in the order of `layout`."""
        return [array[row, columns].copy() for _, row, _, columns in self.text_locations()]

    def unpack(self, batch: NamedArrays) -> Iterator[NamedArrays]:
        """Yields each text's part of a batch's values, in the order of `layout`."""
        by_token = {name: self.per_token(array) for name, array in batch.token.items()}
        by_text = {name: self.per_text(array) for name, array in batch.segment.items()}
        for number in range(len(self.layout.indices)):
            token_values = {name: arrays[number] for name, arrays in by_token.items()}
            text_values = {name: array[number] for name, array in by_text.items()}
            yield NamedArrays(token_values, text_values, batch.shared)

    def split(self, rows: int) -> Iterator["PackedBatch"]:
        """Yields the same rows in smaller batches of `rows` each."""
        for start in range(0, len(self.rows), rows):
            yield PackedBatch(self.texts, self.rows[start : start + rows], self.shape._replace(rows=rows))

    def trimmed(self) -> "PackedBatch":
        """Returns the same rows in the smallest shape that holds them."""
        longest_row = max(sum(len(self.texts[index].ids) for index in row) for row in self.rows)
        shape = BatchShape(len(self.rows), max(longest_row, 1), max(map(len, self.rows)))
        return PackedBatch(self.texts, self.rows, shape)

    @property
    def _has_one_text(self) -> bool:
        """One text needs no `layout`, which would be a noticeable part of the time that a short one takes."""
        return len(self.rows) == 1 and len(self.rows[0]) == 1

    def _inputs_of_one_text(self, text: TokenSequence) -> Inputs:
        length = len(text.ids)
        ids, segments, positions, token_types = np.zeros((4, self.shape.rows, self.shape.length), np.int32)
        ids[0, :length] = text.ids
        segments[0, :length] = 1
        positions[0, :length] = range(length)
        token_types[0, :length] = text.token_types
        optional = {
            name: self._pack_tokens(getattr(text, name), np.uint8)
            for name in OPTIONAL_FIELDS
            if getattr(text, name) is not None
        }
        return Inputs(ids, segments, positions, token_types, **optional)

    @cached_property
    def _is_token(self) -> np.ndarray:
        """`[row, token]`: false in the padding, which comes after all of a row's texts."""
        tokens_in_row = np.bincount(self.layout.rows, self.layout.lengths, self.shape.rows)
        return np.arange(self.shape.length) < tokens_in_row[:, None]

    def _pack_tokens(self, tokens: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """Turns a value for each of the texts' tokens, end to end, into `[row, token, ...]` with zeros as padding."""
        array = np.zeros((self.shape.rows, self.shape.length, *tokens.shape[1:]), dtype)
        array[self._is_token] = tokens
        return array


def one_per_row(
    texts: Sequence[TokenSequence], indices: Sequence[int], num_rows: int, piece_length: int
) -> PackedBatch:
    """Gives a row to each of some long documents, which the encoder reads in pieces of `piece_length` tokens.

    The number of pieces is rounded up to one of a few values, since each shape is compiled.
    """
    longest = max(len(texts[index].ids) for index in indices)
    num_pieces = -(-longest // piece_length)
    granularity = max(next_power_of_two(num_pieces) // 8, 1)
    num_pieces = round_up(num_pieces, granularity)
    return PackedBatch(texts, [[index] for index in indices], BatchShape(num_rows, num_pieces * piece_length, 1))


def round_up(number: int, multiple: int) -> int:
    """Returns the smallest multiple of `multiple` that is at least `number`."""
    return -(-number // multiple) * multiple


def next_power_of_two(number: int) -> int:
    """Returns the smallest power of two that is at least `number`."""
    return 1 << (number - 1).bit_length()
