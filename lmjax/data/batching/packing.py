"""Packing whole texts into rows of a fixed shape, and finding them again."""

import bisect
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.tokenizers.tokenizer import OPTIONAL_FIELDS, Framed


class Shape(NamedTuple):
    rows: int
    length: int
    slots: int
    """The most segments in a row."""


class Layout(NamedTuple):
    """Where the texts of a batch lie, row by row. Each field has one entry for each text."""

    indices: list[int]
    rows: np.ndarray
    slots: np.ndarray
    starts: np.ndarray
    """The column of the text's first token."""
    lengths: np.ndarray


def pack(lengths: Sequence[int] | np.ndarray, length: int, slots: int) -> list[list[int]]:
    """The indices in each row: longest first, each into the fullest row that has room."""
    rows: list[list[int]] = []
    room: list[tuple[int, int]] = []
    sizes = np.asarray(lengths).tolist()
    for index in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        place = bisect.bisect_left(room, (sizes[index], 0))
        if place < len(room):
            free, row = room.pop(place)
        else:
            free, row = length, len(rows)
            rows.append([])
        rows[row].append(index)
        if len(rows[row]) < slots:
            bisect.insort(room, (free - sizes[index], row))
    return rows


@dataclass(frozen=True)
class Packed:
    """Some texts in one batch: `rows` lists their indices."""

    texts: Sequence[Framed]
    rows: list[list[int]]
    shape: Shape

    @cached_property
    def layout(self) -> Layout:
        indices = [index for row in self.rows for index in row]
        lengths = np.array([len(self.texts[index].ids) for index in indices], int)
        counts = np.array([len(row) for row in self.rows], int)
        rows = np.repeat(np.arange(len(counts)), counts)
        first_in_row = (np.cumsum(counts) - counts)[rows]
        tokens_before = np.cumsum(lengths) - lengths
        slots = np.arange(len(indices)) - first_in_row
        return Layout(indices, rows, slots, tokens_before - tokens_before[first_in_row], lengths)

    def places(self) -> Iterator[tuple[int, int, int, slice]]:
        """Each text's index, row, slot and columns."""
        indices, rows, slots, starts, lengths = self.layout
        columns = map(slice, starts.tolist(), (starts + lengths).tolist())
        return zip(indices, rows.tolist(), slots.tolist(), columns, strict=True)

    def inputs(self) -> Inputs:
        if not self.rows:
            return Inputs(*np.zeros((4, *self.shape[:2]), np.int32))
        texts = [self.texts[index] for index in self.layout.indices]
        lengths = self.layout.lengths
        positions = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)

        def field(name: str, dtype: type) -> np.ndarray:
            return self._lay_out(np.concatenate([getattr(text, name) for text in texts]), dtype)

        return Inputs(
            ids=field("ids", np.int32),
            segments=self._lay_out(np.repeat(self.layout.slots + 1, lengths), np.int32),
            positions=self._lay_out(positions, np.int32),
            token_types=field("token_types", np.int32),
            **{name: field(name, np.uint8) for name in OPTIONAL_FIELDS if getattr(texts[0], name) is not None},
        )

    def marks(self, values: Sequence[NamedArrays], only: Collection[str] | None = None) -> NamedArrays:
        """Each text's values, laid out as the texts are, with zeros in the padding and the empty slots."""
        chosen = [values[index] for index in self.layout.indices]
        token = {}
        for name, first in chosen[0].token.items():
            if only is None or name in only:
                joined = np.concatenate([marks.token[name] for marks in chosen])
                token[name] = self._lay_out(joined, np.asarray(first).dtype)
        segment = {}
        for name, first in chosen[0].segment.items():
            if only is None or name in only:
                like = np.asarray(first)
                segment[name] = np.zeros((self.shape.rows, self.shape.slots, *like.shape), like.dtype)
                segment[name][self.layout.rows, self.layout.slots] = [marks.segment[name] for marks in chosen]
        return NamedArrays(token, segment)

    def per_text(self, array: np.ndarray) -> np.ndarray:
        """From `[row, slot, ...]` to `[text, ...]`, in the order of `layout`."""
        return array[self.layout.rows, self.layout.slots]

    def per_token(self, array: np.ndarray) -> list[np.ndarray]:
        """From `[row, token, ...]` to a copy of each text's `[token, ...]`, in the order of `layout`."""
        return [array[row, columns].copy() for _, row, _, columns in self.places()]

    def unpack(self, batch: NamedArrays) -> Iterator[NamedArrays]:
        """Each text's part of a batch's values, in the order of `layout`."""
        token = {name: self.per_token(array) for name, array in batch.token.items()}
        segment = {name: self.per_text(array) for name, array in batch.segment.items()}
        for number in range(len(self.layout.indices)):
            own_tokens = {name: parts[number] for name, parts in token.items()}
            own_segment = {name: parts[number] for name, parts in segment.items()}
            yield NamedArrays(own_tokens, own_segment, batch.shared)

    def split(self, rows: int) -> Iterator["Packed"]:
        """The same rows in batches of fewer."""
        for start in range(0, len(self.rows), rows):
            yield Packed(self.texts, self.rows[start : start + rows], self.shape._replace(rows=rows))

    @cached_property
    def _filled(self) -> np.ndarray:
        """`[row, token]`: whether a text's token lies there. A row's padding comes after all its texts."""
        tokens_in_row = np.bincount(self.layout.rows, self.layout.lengths, self.shape.rows)
        return np.arange(self.shape.length) < tokens_in_row[:, None]

    def _lay_out(self, tokens: np.ndarray, dtype: Any) -> np.ndarray:
        """From a value for each of the texts' tokens, end to end, to `[row, token, ...]` with zeros in the padding."""
        array = np.zeros((self.shape.rows, self.shape.length, *tokens.shape[1:]), dtype)
        array[self._filled] = tokens
        return array


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def power_of_two(number: int) -> int:
    """The smallest power of two that is at least the number."""
    return 1 << (number - 1).bit_length()


def one_per_row(texts: Sequence[Framed], chosen: Sequence[int], rows: int, piece: int) -> Packed:
    """Documents that the encoder reads in pieces. Rows have one of few lengths, each a whole number of pieces."""
    pieces = -(-max(len(texts[index].ids) for index in chosen) // piece)
    step = max(power_of_two(pieces) // 8, 1)
    return Packed(texts, [[index] for index in chosen], Shape(rows, -(-pieces // step) * step * piece, 1))
