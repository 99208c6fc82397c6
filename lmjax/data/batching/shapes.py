"""Dividing texts into batches for inference. The batches have few shapes, since each shape is compiled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lmjax.data.batching.packing import Packed, Shape, one_per_row, pack, power_of_two, round_up
from lmjax.tokenizers.tokenizer import Framed

_CPU_TOKENS = 1024  # a CPU is no busier with more, and the last batch would waste more
_CPU_PROMPT_TOKENS = 2048
_ACCELERATOR_TOKENS = (512, 4096, 32_768)  # on each device; the smaller sizes are for small inputs
_KERNEL_ROW = 128  # the fused attention kernels of both GPUs and TPUs take rows of any multiple of this


def slots_in_row(length: int) -> int:
    """The most texts that are packed into a row of that many tokens."""
    return length // 8


@dataclass(frozen=True)
class CpuShapes:
    """A CPU compiles quickly and computes slowly, so its batches are small and fit their texts closely."""

    devices: int = 1
    always_full_size: bool = False
    """Whether even a few texts get a batch of the full size, because earlier texts have had that compiled."""

    @property
    def tokens(self) -> int:
        """The tokens in a full batch."""
        return _CPU_TOKENS * self.devices

    def length(self, longest: int, total: int) -> int:
        """The length of packed rows, given the tokens in the longest text and in all texts."""
        shortest = 128 if self.always_full_size else max(min(total, 128), 32)
        longest = max(longest, shortest)
        return min(power_of_two(longest), round_up(longest, 128))

    def rows(self, length: int, needed: int) -> int:
        """The rows in each batch, where the texts fill `needed` rows of that length."""
        most = max(_CPU_TOKENS // length, 1) * self.devices
        return most if self.always_full_size else min(most, power_of_two(needed))

    def prompt_shape(self, longest: int, count: int) -> Shape:
        """The shape of a batch with one text in each row, out of `count` texts."""
        length = max(power_of_two(longest), 16)
        return Shape(min(max(_CPU_PROMPT_TOKENS // length, 8) * self.devices, power_of_two(count)), length, 1)


@dataclass(frozen=True)
class AcceleratorShapes:
    """On a GPU or TPU, compiling a shape takes as long as running hundreds of batches, so padding costs less.

    Rows have 128, 512, 1,024, 2,048 tokens and so on, up to the model's maximum. Batches come in three sizes. The
    members mean the same as those of `CpuShapes`.
    """

    max_length: int
    devices: int = 1
    always_full_size: bool = False

    @property
    def tokens(self) -> int:
        return _ACCELERATOR_TOKENS[-1] * self.devices

    def length(self, longest: int, total: int) -> int:
        if longest <= _KERNEL_ROW:
            return _KERNEL_ROW
        length = max(power_of_two(longest), 512)
        return min(length, round_up(max(self.max_length, longest), _KERNEL_ROW))

    def rows(self, length: int, needed: int) -> int:
        sizes = [max(tokens // length, 1) * self.devices for tokens in _ACCELERATOR_TOKENS]
        if self.always_full_size:
            return sizes[-1]
        return next((size for size in sizes if needed <= 2 * size), sizes[-1])

    def prompt_shape(self, longest: int, count: int) -> Shape:
        length = self.length(longest, longest)
        return Shape(self.rows(length, count), length, 1)


Shapes = CpuShapes | AcceleratorShapes


def packed_batches(texts: Sequence[Framed], shapes: Shapes) -> Iterator[Packed]:
    """Every text once, several to a row, starting with the longest.

    A token's attention costs as much as its row is long. So once the long texts are done, the rest are packed again
    into shorter rows, unless they are too few to be worth another shape.
    """
    lengths = np.array([len(text.ids) for text in texts], int)
    total = int(lengths.sum())
    waiting = np.arange(len(texts))
    while len(waiting):
        sizes = lengths[waiting]
        length = shapes.length(int(sizes.max()), total)
        rows = pack(sizes, length, slots_in_row(length))
        shape = Shape(shapes.rows(length, len(rows)), length, slots_in_row(length))
        taken = 0
        while taken < len(rows):
            longest_left = int(sizes[rows[taken][0]])
            if len(rows) - taken > 2 * shape.rows and shapes.length(longest_left, total) < length:
                break
            yield Packed(texts, [waiting[row].tolist() for row in rows[taken : taken + shape.rows]], shape)
            taken += shape.rows
        waiting = waiting[[index for row in rows[taken:] for index in row]]


def prompt_batches(texts: Sequence[Framed], shapes: Shapes) -> Iterator[Packed]:
    """Every text once and in a row of its own, as generation needs. Texts of a like length go together."""
    order = sorted(range(len(texts)), key=lambda index: -len(texts[index].ids))
    while order:
        shape = shapes.prompt_shape(len(texts[order[0]].ids), len(texts))
        yield Packed(texts, [[index] for index in order[: shape.rows]], shape)
        order = order[shape.rows :]


def document_batches(texts: Sequence[Framed], piece: int, devices: int = 1) -> Iterator[Packed]:
    """One document for each device at a time. The encoder reads each in pieces of `piece` tokens."""
    order = sorted(range(len(texts)), key=lambda index: len(texts[index].ids))
    for start in range(0, len(order), devices):
        yield one_per_row(texts, order[start : start + devices], devices, piece)
