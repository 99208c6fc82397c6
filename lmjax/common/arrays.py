"""The array and batch types that models, data and the trainer share.

A batch is made of rows of equal length. To waste little on padding, a row may hold several texts one after another.
This is called packing, and each text in a row is a segment.
"""

import enum
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jax import Array as Array
else:
    Array = Any  # It serves only in annotations, which must not import JAX for an ONNX model.

AnyArray = Array | np.ndarray
DTypeName = Literal["float32", "bfloat16"]
Params = dict[str, Any]
"""A nested dict of arrays, as Flax keeps parameters."""
Batch = dict[str, Any]
"""Arrays whose first axis is the row. A row of zeros is padding, and must add nothing to a loss."""
LossTerms = dict[str, tuple[Array, Array]]
"""Losses by name, each as `(sum, weight)` with the mean `sum / weight`. Micro-batches then add up exactly."""

MIN_ROW_LENGTH = 8
"""The smallest maximum length, in tokens, that a user may ask for."""


class Inputs(NamedTuple):
    """What an encoder reads. Each field is `[row, token]`."""

    ids: AnyArray
    segments: AnyArray
    """The number of each token's text within its row, from 1, or 0 for padding. A token sees only its own text."""
    positions: AnyArray
    """Each token's position within its own text."""
    token_types: AnyArray
    """0 for the first text of a pair, and 1 for the second."""
    spellings: AnyArray | None = None
    """Each word's bytes as `[row, token, byte]`, for a model that reads characters."""
    cases: AnyArray | None = None
    """Each token's capitalisation, for a model that embeds it. None means all lower case."""

    @classmethod
    def blank(cls, rows: int = 1, length: int = 4) -> "Inputs":
        """Returns inputs of padding alone, with which a module can be initialised."""
        zeros = np.zeros((rows, length), np.int32)
        return cls(zeros, zeros, zeros, zeros, np.zeros((rows, length, 1), np.uint8))

    @classmethod
    def from_segments(cls, ids: np.ndarray, segments: np.ndarray) -> "Inputs":
        """Returns the inputs of rows of single texts, whose positions follow from where each segment starts."""
        columns = np.arange(ids.shape[1], dtype=np.int32)
        starts_segment = np.diff(segments, prepend=0) != 0
        segment_starts = np.maximum.accumulate(np.where(starts_segment, columns, 0), axis=1)
        return cls(ids, segments, positions=columns - segment_starts, token_types=np.zeros_like(ids))

    def shift_right(self, start_id: int) -> "Inputs":
        """Returns a decoder's inputs for these labels: each text moved by one token, with `start_id` in front."""
        ids = np.where(self.positions == 0, start_id, np.roll(self.ids, 1, axis=1))
        return self._replace(ids=ids.astype(np.int32))

    def segment_masks(self, max_segments: int) -> AnyArray:
        """Returns `[row, segment, token]`: whether the token belongs to the row's first text, its second, and so on."""
        return self.segments[:, None, :] == np.arange(1, max_segments + 1)[:, None]


class NamedArrays(NamedTuple):
    """The arrays that go with a text or a batch, such as a task's features and labels, or a head's outputs."""

    token: Mapping[str, Any] = {}
    """Arrays with an entry for each token: `[token, ...]` for one text, and `[row, token, ...]` for a batch."""
    segment: Mapping[str, Any] = {}
    """Arrays with one entry for the whole text, which are `[row, segment, ...]` for a batch."""
    shared: Mapping[str, Any] = {}
    """Arrays that are the same for every text, such as a CRF's transitions."""


class Role(enum.Enum):
    """The kind of a parameter, which decides its weight decay and its optimizer."""

    MATRIX = "matrix"
    """A hidden layer's matrix. It has weight decay, and it is what Muon optimizes."""
    TABLE = "table"
    """An embedding table or a head's matrix. It has weight decay."""
    OFFSET = "offset"
    """A bias or a norm's scale. It has no weight decay."""
    FROZEN = "frozen"
    """A parameter that is not trained."""


def batched(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    """Yields the items in lists of this size. The last may be shorter."""
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield batch
