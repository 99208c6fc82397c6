"""Rows of parallel text. Each has a source side and a target side, which hold several pairs in the same order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from lmjax.common import randomness
from lmjax.common.arrays import Inputs
from lmjax.data.batching.packing import BatchShape, PackedBatch, pack
from lmjax.tokenizers.encoding import TokenSequence

_MAX_PAIRS_IN_ROW = 255  # A segment's number is stored in one byte.


class PairRows(NamedTuple):
    """Packed pairs. Side 0 is the sources and side 1 the targets, and a pair has the same segment number in both."""

    ids: Int[np.ndarray, "row side token"]
    segments: Int[np.ndarray, "row side token"]

    @property
    def num_rows(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray) -> tuple[Inputs, Inputs]:
        """Returns the sources and the targets of these rows."""
        ids = self.ids[rows].astype(np.int32)
        segments = self.segments[rows].astype(np.int32)
        return Inputs.from_segments(ids[:, 0], segments[:, 0]), Inputs.from_segments(ids[:, 1], segments[:, 1])

    def shuffled(self, row_numbers: np.ndarray, seed: int) -> tuple[Inputs, Inputs]:
        """Returns the rows with these numbers, counted from a run's start. Each epoch has all rows, in a new order."""
        epochs, places = np.divmod(row_numbers, self.num_rows)
        return self.take(randomness.permute_indices(places, self.num_rows, randomness.bits(seed, "pairs", epochs)))


def pack_pairs(sources: Sequence[TokenSequence], targets: Sequence[TokenSequence], length: int) -> PairRows:
    """Packs pairs, none of whose texts may have more than `length` tokens. A pair takes the room of its longer text."""
    sizes = [max(len(source.ids), len(target.ids)) for source, target in zip(sources, targets, strict=True)]
    rows = pack(sizes, length, _MAX_PAIRS_IN_ROW)
    shape = BatchShape(len(rows), length, _MAX_PAIRS_IN_ROW)
    sides = [PackedBatch(texts, rows, shape).inputs() for texts in (sources, targets)]
    ids = np.stack([side.ids for side in sides], axis=1)
    segments = np.stack([side.segments for side in sides], axis=1)
    return PairRows(ids.astype(np.int32), segments.astype(np.uint8))
