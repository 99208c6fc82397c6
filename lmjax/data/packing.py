"""Packing whole texts into rows of a fixed shape, and finding them again."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from lmjax.arrays import Inputs
from lmjax.text.tokenizer import Framed

_INFERENCE_TOKENS = 2048


class Shape(NamedTuple):
    rows: int
    length: int
    slots: int
    """The most segments in a row."""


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

    def places(self) -> Iterator[tuple[int, int, int, slice]]:
        """Each text's index, row, slot and columns."""
        for row, indices in enumerate(self.rows):
            start = 0
            for slot, index in enumerate(indices):
                end = start + len(self.texts[index].ids)
                yield index, row, slot, slice(start, end)
                start = end

    def inputs(self) -> Inputs:
        ids, segments, positions, token_types = np.zeros((4, *self.shape[:2]), np.int32)
        for index, row, slot, columns in self.places():
            text = self.texts[index]
            ids[row, columns], token_types[row, columns] = text.ids, text.token_types
            segments[row, columns], positions[row, columns] = slot + 1, np.arange(len(text.ids))
        return Inputs(ids, segments, positions, token_types)

    def per_segment(self, values: np.ndarray) -> np.ndarray:
        """A value for each text as `[row, slot, ...]`, with zeros in the empty slots."""
        spread = np.zeros((self.shape.rows, self.shape.slots, *values.shape[1:]), values.dtype)
        for row, indices in enumerate(self.rows):
            spread[row, : len(indices)] = values[indices]
        return spread


def _power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


def map_texts(
    function: Callable[[Inputs, int], np.ndarray], texts: Sequence[Framed], per_token: bool = False
) -> list[np.ndarray]:
    """Each text's part of `function(inputs, slots)`, whose result is `[row, slot, ...]` or `[row, token, ...]`.

    Every text is run once, in batches of few different shapes, so that little is compiled.
    """
    lengths = [len(text.ids) for text in texts]
    length = _power_of_two(max([*lengths, min(sum(lengths), 128), 32]))
    slots = length // 8
    rows = pack(lengths, length, slots)
    size = min(max(_INFERENCE_TOKENS // length, 1) * jax.device_count(), _power_of_two(len(rows) or 1))
    parts = {}
    for start in range(0, len(rows), size):
        packed = Packed(texts, rows[start : start + size], Shape(size, length, slots))
        result = function(packed.inputs(), slots)
        for index, row, slot, columns in packed.places():
            parts[index] = result[row, columns if per_token else slot].copy()
    return [parts[index] for index in range(len(texts))]
