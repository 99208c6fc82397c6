import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lmjax.common.arrays import NamedArrays
from lmjax.data.batching.inference_batches import (
    AcceleratorShapePolicy,
    CpuShapePolicy,
    DynamicShapePolicy,
    packed_batches,
)
from lmjax.data.batching.packing import pack
from lmjax.tokenizers.encoding import TokenSequence

LENGTHS = st.lists(st.integers(2, 90), min_size=1, max_size=120)


def texts_of(lengths):
    """Text i is the id i + 1, repeated."""
    return [
        TokenSequence(np.full(n, i + 1), np.zeros(n), np.zeros((n, 2)), np.zeros(n), False)
        for i, n in enumerate(lengths)
    ]


@given(LENGTHS, st.integers(1, 9))
def test_packing_places_each_text_once_within_the_limits(lengths, slots):
    rows = pack(lengths, 90, slots)
    assert sorted(index for row in rows for index in row) == list(range(len(lengths)))
    assert all(len(row) <= slots and sum(lengths[index] for index in row) <= 90 for row in rows)


@given(
    LENGTHS,
    st.sampled_from(
        [
            CpuShapePolicy(),
            CpuShapePolicy(3),
            AcceleratorShapePolicy(90),
            AcceleratorShapePolicy(512, 2),
            DynamicShapePolicy(),
        ]
    ),
)
def test_each_text_gets_its_own_part_of_the_result(lengths, shapes):
    found = {}
    for packed in packed_batches(texts_of(lengths), shapes):
        if isinstance(shapes, DynamicShapePolicy):
            packed = packed.trimmed()
        inputs = packed.inputs()
        assert np.count_nonzero(inputs.ids) == np.count_nonzero(inputs.segments) == packed.layout.lengths.sum()
        sums = (inputs.segment_masks(packed.shape.slots) * inputs.ids[:, None]).sum(-1)
        parts = packed.unpack(NamedArrays({"code": inputs.ids * 1000 + inputs.positions}, {"sum": sums}))
        found.update(zip(packed.layout.indices, parts, strict=True))
    for index, length in enumerate(lengths):
        assert found[index].token["code"].tolist() == [1000 * (index + 1) + place for place in range(length)]
        assert found[index].segment["sum"] == (index + 1) * length
