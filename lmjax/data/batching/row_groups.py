"""Packs examples of several texts, such as a query and its passages, so that a loss can compare an example's texts.

A row group is `rows_per_group` adjacent rows of a batch. All texts of an example lie in one group, which they
may share with other examples. An objective that sets its `rows_per_group` to the same number gets whole groups on each
device and in each micro-batch. Its batch holds `example_indices`, and its loss calls `gather_examples`.

A text's slot is its index among the texts of its row. An example's members are its texts, in their order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int, Shaped

from lmjax.common.arrays import Array
from lmjax.data.batching.packing import PackedBatch, pack

Example = Sequence[int]
"""The indices of an example's texts."""


@dataclass
class _RowGroup:
    texts: list[int] = field(default_factory=list)
    num_tokens: int = 0


def pack_examples(
    examples: Sequence[Example], text_lengths: np.ndarray, row_length: int, slots: int, rows_per_group: int
) -> list[list[int]]:
    """Returns the indices of the texts in each row. The longest example goes first, into the first group that it fits.

    No example may have more texts than `rows_per_group`. A group's unused rows are empty.
    """

    def fits(group: _RowGroup, example: Example, num_tokens: int) -> bool:
        if group.num_tokens + num_tokens > rows_per_group * row_length:
            return False
        return len(pack(text_lengths[[*group.texts, *example]], row_length, slots)) <= rows_per_group

    example_tokens = [int(text_lengths[list(example)].sum()) for example in examples]
    groups: list[_RowGroup] = []
    for index in sorted(range(len(examples)), key=example_tokens.__getitem__, reverse=True):
        group = next((group for group in groups if fits(group, examples[index], example_tokens[index])), None)
        if group is None:
            group = _RowGroup()
            groups.append(group)
        group.texts.extend(examples[index])
        group.num_tokens += example_tokens[index]

    rows: list[list[int]] = []
    for group in groups:
        texts = np.array(group.texts)
        group_rows = [texts[row].tolist() for row in pack(text_lengths[texts], row_length, slots)]
        rows += group_rows + [[] for _ in range(rows_per_group - len(group_rows))]
    return rows


def example_indices(
    batch: PackedBatch, examples: Sequence[Example], rows_per_group: int
) -> Int[np.ndarray, "row slot member"]:
    """Records, at the slot of each example's first text, where all the example's texts lie.

    Each entry is an index into the slots of the row group, counted from 1. So 0 means no text, as in a row of padding.
    """
    slots = batch.shape.slots
    locations = {index: (row, slot) for index, row, slot, _ in batch.text_locations()}
    indices = np.zeros((batch.shape.rows, slots, rows_per_group), np.int32)
    for example in examples:
        first_row, first_slot = locations[example[0]]
        for member, text in enumerate(example):
            row, slot = locations[text]
            indices[first_row, first_slot, member] = (row % rows_per_group) * slots + slot + 1
    return indices


def gather_examples(
    per_text: Shaped[Array, "row slot *features"], indices: Int[Array, "row slot member"]
) -> tuple[Shaped[Array, "row slot member *features"], Bool[Array, "row slot member"]]:
    """Collects the values of each example's texts at the slot of its first text, by the batch's `example_indices`.

    Returns the values, and a mask that is true where there is a text. Nothing is read across row groups.
    """
    num_rows, slots, rows_per_group = indices.shape
    num_groups = num_rows // rows_per_group
    features = per_text.shape[2:]
    by_group = per_text.reshape(num_groups, rows_per_group * slots, -1)
    positions = jnp.maximum(indices - 1, 0).reshape(num_groups, -1, 1)
    gathered = jnp.take_along_axis(by_group, positions, axis=1)
    return gathered.reshape(*indices.shape, *features), indices > 0
