"""Divides texts into batches for inference. Under JAX they have few shapes, since each shape is compiled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lmjax.data.batching.packing import BatchShape, PackedBatch, next_power_of_two, one_per_row, pack, round_up
from lmjax.tokenizers.encoding import TokenSequence

_CPU_TOKENS = 1024  # A CPU is no faster with more, and the last batch would have more padding.
_CPU_PROMPT_TOKENS = 2048
_ACCELERATOR_TOKENS = (512, 4096, 32_768)  # These are for each device. The smaller ones serve small inputs.
_DYNAMIC_TOKENS = 384  # A core's activations then stay in its cache.
_DYNAMIC_ROW_TOKENS = 56  # Shorter rows have more padding, and longer ones more attention.
_DYNAMIC_ROW_SLACK = 8  # Whole texts never fill their rows exactly.
_KERNEL_ROW_MULTIPLE = 128  # The fused attention kernels of GPUs and TPUs take rows of any multiple of this.


def slots_in_row(length: int) -> int:
    """Returns the most texts that are packed into a row of that many tokens."""
    return length // 8


@dataclass(frozen=True)
class CpuShapePolicy:
    """Chooses small batches that fit their texts closely, since a CPU compiles quickly and computes slowly."""

    devices: int = 1
    always_full_size: bool = False
    """Whether even a few texts get a batch of the full size, because that shape is already compiled."""

    @property
    def tokens(self) -> int:
        """The tokens in a full batch."""
        return _CPU_TOKENS * self.devices

    def length(self, longest: int, total: int) -> int:
        """Returns the length of packed rows, given the tokens in the longest text and in all texts."""
        shortest_row = 128
        if not self.always_full_size:
            shortest_row = max(min(total, 128), 16)
        needed = max(longest, shortest_row)
        return min(next_power_of_two(needed), round_up(needed, 128))

    def rows(self, length: int, needed: int) -> int:
        """Returns the number of rows in each batch, where the texts fill `needed` rows of that length."""
        full_size = max(_CPU_TOKENS // length, 1) * self.devices
        if self.always_full_size:
            return full_size
        return min(full_size, next_power_of_two(needed))

    def prompt_shape(self, longest: int, count: int) -> BatchShape:
        """Returns the shape of a batch with one text in each row, out of `count` texts."""
        length = max(next_power_of_two(longest), 16)
        full_size = max(_CPU_PROMPT_TOKENS // length, 8) * self.devices
        return BatchShape(min(full_size, next_power_of_two(count)), length, 1)


@dataclass(frozen=True)
class AcceleratorShapePolicy:
    """Chooses among very few shapes, since a GPU or TPU runs hundreds of batches in the time that it compiles one.

    Rows have 128, 512, 1,024, 2,048 tokens and so on, up to the model's maximum. Batches come in three sizes. The
    members mean the same as those of `CpuShapePolicy`.
    """

    max_length: int
    devices: int = 1
    always_full_size: bool = False

    @property
    def tokens(self) -> int:
        return _ACCELERATOR_TOKENS[-1] * self.devices

    def length(self, longest: int, total: int) -> int:
        if longest <= _KERNEL_ROW_MULTIPLE:
            return _KERNEL_ROW_MULTIPLE
        length = max(next_power_of_two(longest), 512)
        return min(length, round_up(max(self.max_length, longest), _KERNEL_ROW_MULTIPLE))

    def rows(self, length: int, needed: int) -> int:
        sizes = [max(tokens // length, 1) * self.devices for tokens in _ACCELERATOR_TOKENS]
        if self.always_full_size:
            return sizes[-1]
        return next((size for size in sizes if needed <= 2 * size), sizes[-1])

    def prompt_shape(self, longest: int, count: int) -> BatchShape:
        length = self.length(longest, longest)
        return BatchShape(self.rows(length, count), length, 1)


@dataclass(frozen=True)
class DynamicShapePolicy:
    """Chooses the shapes for ONNX Runtime, where a new one costs nothing. Each core may compute a batch of its own.

    Rows are as short as their texts allow, since attention's cost per token grows with the row's length. The members
    mean the same as those of `CpuShapePolicy`.
    """

    devices: int = 1
    always_full_size: bool = False

    @property
    def tokens(self) -> int:
        return _DYNAMIC_TOKENS * self.devices

    def length(self, longest: int, total: int) -> int:
        num_rows = max(total // _DYNAMIC_ROW_TOKENS, 1)  # A few texts are spread evenly over their rows.
        return max(longest, total // num_rows + _DYNAMIC_ROW_SLACK)

    def rows(self, length: int, needed: int) -> int:
        return max(_DYNAMIC_TOKENS // length, 1)

    def prompt_shape(self, longest: int, count: int) -> BatchShape:
        return BatchShape(self.rows(longest, count), longest, 1)


ShapePolicy = CpuShapePolicy | AcceleratorShapePolicy | DynamicShapePolicy


def packed_batches(texts: Sequence[TokenSequence], shapes: ShapePolicy) -> Iterator[PackedBatch]:
    """Yields every text once, packed several to a row, starting with the longest.

    Attention's cost per token grows with the row's length. So once the long texts are done, the rest are packed again
    into shorter rows, unless they are too few to be worth another shape.
    """
    if len(texts) == 1:  # This only saves time, which counts for one short text.
        length = shapes.length(len(texts[0].ids), len(texts[0].ids))
        yield PackedBatch(texts, [[0]], BatchShape(shapes.rows(length, 1), length, slots_in_row(length)))
        return

    lengths = np.array([len(text.ids) for text in texts], int)
    total = int(lengths.sum())
    remaining = np.arange(len(texts))
    while len(remaining):
        remaining_lengths = lengths[remaining]
        length = shapes.length(int(remaining_lengths.max()), total)
        rows = pack(remaining_lengths, length, slots_in_row(length))
        shape = BatchShape(shapes.rows(length, len(rows)), length, slots_in_row(length))
        next_row = 0
        while next_row < len(rows):
            longest_left = int(remaining_lengths[rows[next_row][0]])
            is_worth_another_shape = len(rows) - next_row > 2 * shape.rows
            if is_worth_another_shape and shapes.length(longest_left, total) < length:
                break
            batch_rows = rows[next_row : next_row + shape.rows]
            yield PackedBatch(texts, [remaining[row].tolist() for row in batch_rows], shape)
            next_row += shape.rows
        remaining = remaining[[index for row in rows[next_row:] for index in row]]


def prompt_batches(texts: Sequence[TokenSequence], shapes: ShapePolicy) -> Iterator[PackedBatch]:
    """Yields every text once and in a row of its own, as generation needs. Texts of similar length go together."""
    order = sorted(range(len(texts)), key=lambda index: -len(texts[index].ids))
    while order:
        shape = shapes.prompt_shape(len(texts[order[0]].ids), len(texts))
        yield PackedBatch(texts, [[index] for index in order[: shape.rows]], shape)
        order = order[shape.rows :]


def document_batches(texts: Sequence[TokenSequence], piece: int, devices: int = 1) -> Iterator[PackedBatch]:
    """Yields batches of one document for each device. The encoder reads each in pieces of `piece` tokens."""
    order = sorted(range(len(texts)), key=lambda index: len(texts[index].ids))
    for start in range(0, len(order), devices):
        yield one_per_row(texts, order[start : start + devices], devices, piece)
