"""Packing whole texts into rows of a fixed shape, and finding them again."""

import bisect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from lmjax.arrays import Inputs, Values
from lmjax.text.tokenizer import OPTIONAL_FIELDS, Framed

_INFERENCE_TOKENS, _CPU_TOKENS = 2048, 1024  # a CPU is as busy with fewer, and the last batch then wastes less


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
        likes = {name: getattr(self.texts[self.rows[0][0]], name) for name in OPTIONAL_FIELDS if self.rows}
        extras = {name: np.zeros(ids.shape + x.shape[1:], np.uint8) for name, x in likes.items() if x is not None}
        for index, row, slot, columns in self.places():
            text = self.texts[index]
            for name, field in extras.items():
                field[row, columns] = getattr(text, name)
            ids[row, columns], token_types[row, columns] = text.ids, text.token_types
            segments[row, columns], positions[row, columns] = slot + 1, np.arange(len(text.ids))
        return Inputs(ids, segments, positions, token_types, **extras)

    def marks(self, values: Sequence[Values], only: Collection[str] | None = None) -> Values:
        """Each text's values, laid out as the texts are, with zeros in the padding and the empty slots."""

        def blank(like: Mapping[str, Any], size: int) -> dict[str, np.ndarray]:
            arrays = {name: np.asarray(value) for name, value in like.items() if only is None or name in only}
            return {name: np.zeros((self.shape.rows, size, *x.shape), x.dtype) for name, x in arrays.items()}

        first = values[self.rows[0][0]]
        token = blank({name: value[0] for name, value in first.token.items()}, self.shape.length)
        segment = blank(first.segment, self.shape.slots)
        for index, row, slot, columns in self.places():
            for name, spread in token.items():
                spread[row, columns] = values[index].token[name]
            for name, spread in segment.items():
                spread[row, slot] = values[index].segment[name]
        return Values(token, segment)

    def unpack(self, batch: Values) -> Iterator[tuple[int, Values]]:
        """Each text's index, and its part of a batch's values."""
        for index, row, slot, columns in self.places():
            token = {name: value[row, columns].copy() for name, value in batch.token.items()}
            segment = {name: value[row, slot].copy() for name, value in batch.segment.items()}
            yield index, Values(token, segment, batch.shared)


def _power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


def one_per_row(texts: Sequence[Framed], chosen: Sequence[int], rows: int, piece: int) -> Packed:
    """Documents that the encoder reads in pieces. Rows have one of few lengths, each a whole number of pieces."""
    pieces = -(-max(len(texts[index].ids) for index in chosen) // piece)
    step = max(_power_of_two(pieces) // 8, 1)
    return Packed(texts, [[index] for index in chosen], Shape(rows, -(-pieces // step) * step * piece, 1))


def batches(texts: Sequence[Framed], piece: int = 0) -> Iterator[Packed]:
    """Every text once, in batches of few different shapes, so that little is compiled."""
    lengths, devices = [len(text.ids) for text in texts], jax.device_count()
    if piece:
        order = sorted(range(len(texts)), key=lengths.__getitem__)
        yield from (one_per_row(texts, order[i : i + devices], devices, piece) for i in range(0, len(order), devices))
        return
    least, waiting = max(min(sum(lengths), 128), 32), np.arange(len(texts))
    tokens = _CPU_TOKENS if jax.default_backend() == "cpu" else _INFERENCE_TOKENS
    while len(waiting):
        # A token's attention costs as much as its row is long, so rows are as short as their longest texts allow.
        sizes = np.take(lengths, waiting)
        length = _row_length(max(int(sizes.max()), least))
        rows = pack(sizes, length, length // 8)
        size = min(max(tokens // length, 1) * devices, _power_of_two(len(rows)))
        taken = 0
        while taken < len(rows) and (
            len(rows) - taken <= 2 * size or _row_length(max(int(sizes[rows[taken][0]]), least)) == length
        ):
            yield Packed(
                texts, [waiting[row].tolist() for row in rows[taken : taken + size]], Shape(size, length, length // 8)
            )
            taken += size
        waiting = waiting[[index for row in rows[taken:] for index in row]]


def _row_length(longest: int) -> int:
    return min(_power_of_two(longest), -(-longest // 128) * 128)


def one_to_a_row(texts: Sequence[Framed]) -> Iterator[Packed]:
    """Every text once and unpacked, as generation needs, with those of a like length together."""
    order = sorted(range(len(texts)), key=lambda index: -len(texts[index].ids))
    while order:
        length = max(_power_of_two(len(texts[order[0]].ids)), 16)
        rows = min(max(_INFERENCE_TOKENS // length, 8) * jax.device_count(), _power_of_two(len(texts)))
        yield Packed(texts, [[index] for index in order[:rows]], Shape(rows, length, 1))
        order = order[rows:]


def map_texts(
    function: Callable[[Inputs, int], np.ndarray], texts: Sequence[Framed], per_token: bool = False
) -> list[np.ndarray]:
    """Each text's part of `function(inputs, slots)`, whose result is `[row, slot, ...]` or `[row, token, ...]`."""
    parts = {}
    for packed in batches(texts):
        result = function(packed.inputs(), packed.shape.slots)
        for index, row, slot, columns in packed.places():
            parts[index] = result[row, columns if per_token else slot].copy()
    return [parts[index] for index in range(len(texts))]
