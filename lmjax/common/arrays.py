"""The few array and batch types that models, data and the trainer share."""

import enum
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

Array = jax.Array
AnyArray = jax.Array | np.ndarray
Params = dict[str, Any]
Batch = dict[str, Any]
"""Arrays whose first axis is the row. A row of zeros is padding, and must count for nothing."""
LossTerms = dict[str, tuple[Array, Array]]
"""Named losses, each a sum and the weight that divides it, so that parts of a batch add up exactly."""

MIN_ROW_LENGTH = 8
"""The fewest tokens that a row may be limited to."""


class Inputs(NamedTuple):
    """Rows of packed segments, each field `[row, token]`. Tokens attend within their segment; segment 0 is padding."""

    ids: AnyArray
    segments: AnyArray
    positions: AnyArray
    token_types: AnyArray
    spellings: AnyArray | None = None
    """[row, token, byte] For a model that reads characters."""
    cases: AnyArray | None = None
    """For a model that reads case. Without them, all is lower case."""

    @classmethod
    def blank(cls, rows: int = 1, length: int = 4) -> "Inputs":
        zeros = np.zeros((rows, length), np.int32)
        return cls(zeros, zeros, zeros, zeros, np.zeros((rows, length, 1), np.uint8))

    def shift_right(self, start: int) -> "Inputs":
        """What a decoder reads to write these: each segment one token later, after `start`."""
        return self._replace(ids=np.where(self.positions == 0, start, np.roll(self.ids, 1, axis=1)).astype(np.int32))

    def segment_masks(self, slots: int) -> AnyArray:
        """`[row, slot, token]`: whether the token belongs to the row's segment in that slot."""
        return self.segments[:, None, :] == np.arange(1, slots + 1)[:, None]


class NamedArrays(NamedTuple):
    """Named arrays that go with a text: a task's marks and targets, or a head's outputs.

    For one text `token` is `[token, ...]`; for a batch it is `[row, token, ...]`, and `segment` `[row, slot, ...]`.
    """

    token: Mapping[str, Any] = {}
    segment: Mapping[str, Any] = {}
    shared: Mapping[str, Any] = {}
    """The same for every text, as a CRF's transitions are."""


class Role(enum.Enum):
    """What a parameter is for, which decides how it is optimized."""

    MATRIX = "matrix"  # inside a block: decayed, and given to Muon
    TABLE = "table"  # an embedding or a head's matrix: decayed
    OFFSET = "offset"  # a bias or a norm's scale: never decayed
    FROZEN = "frozen"  # never changed


def batched(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk
