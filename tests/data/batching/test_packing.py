import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.common.arrays import NamedArrays
from lmjax.data.batching.epochs import EpochBatcher
from lmjax.data.batching.inference_batches import AcceleratorShapePolicy, CpuShapePolicy, packed_batches, prompt_batches
from lmjax.data.batching.packing import pack
from lmjax.tokenizers.tokenizer import TokenSequence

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
    st.sampled_from([CpuShapePolicy(), CpuShapePolicy(3), AcceleratorShapePolicy(90), AcceleratorShapePolicy(512, 2)]),
)
def test_each_text_gets_its_own_part_of_the_result(lengths, shapes):
    found = {}
    for packed in packed_batches(texts_of(lengths), shapes):
        inputs = packed.inputs()
        assert np.count_nonzero(inputs.ids) == np.count_nonzero(inputs.segments) == packed.layout.lengths.sum()
        sums = (inputs.segment_masks(packed.shape.slots) * inputs.ids[:, None]).sum(-1)
        parts = packed.unpack(NamedArrays({"code": inputs.ids * 1000 + inputs.positions}, {"sum": sums}))
        found.update(zip(packed.layout.indices, parts, strict=True))
    for index, length in enumerate(lengths):
        assert found[index].token["code"].tolist() == [1000 * (index + 1) + place for place in range(length)]
        assert found[index].segment["sum"] == (index + 1) * length


@given(LENGTHS, st.integers(1, 40), st.integers(0, 2))
def test_an_epoch_holds_each_example_once_in_batches_of_the_asked_size(lengths, size, epoch):
    epochs = EpochBatcher(texts_of(lengths), size, seed=0, width=128)
    batches = [epochs.batch(epoch * len(epochs) + step) for step in range(len(epochs))]
    values = [NamedArrays({}, {"number": number}) for number in range(1, len(lengths) + 1)]
    numbers = [batch.pack_values(values).segment["number"] for batch in batches]
    assert sorted(np.concatenate([found[found > 0] for found in numbers])) == list(range(1, len(lengths) + 1))
    assert all(np.count_nonzero(found) == size for found in numbers[:-1])
    for batch, found in zip(batches, numbers, strict=True):
        ids, segments, *_ = batch.inputs()
        assert (np.take_along_axis(found, np.maximum(segments - 1, 0), 1) == ids)[segments > 0].all()


def test_batches_share_one_shape_with_little_padding():
    lengths = np.random.default_rng(0).integers(10, 100, 3200)
    epochs = EpochBatcher(texts_of(lengths), 32, seed=0, width=768)
    (shape,) = {epochs.batch(step).shape for step in range(300)}
    assert lengths.mean() * 32 / (shape.rows * shape.length) > 0.9


def test_short_texts_get_short_rows_beside_a_long_one():
    texts = [TokenSequence.from_ids([5] * length) for length in [500, *[60] * 400]]
    found = list(packed_batches(texts, CpuShapePolicy()))
    assert [packed.shape.length for packed in found] == [512] + [128] * (len(found) - 1)
    assert sorted(index for packed in found for index, *_ in packed.text_locations()) == list(range(401))


@pytest.mark.parametrize("batches", [packed_batches, prompt_batches])
def test_an_accelerator_gets_two_full_shapes_for_many_texts_and_a_small_one_for_a_few(batches):
    lengths = np.random.default_rng(0).lognormal(3.5, 1, 6000).clip(2, 512).astype(int)
    found = list(batches(texts_of(lengths), AcceleratorShapePolicy(512)))
    assert {packed.shape[:2] for packed in found} == {(64, 512), (256, 128)}
    assert sorted(index for packed in found for index in packed.layout.indices) == list(range(6000))
    assert [packed.shape[:2] for packed in batches(texts_of([9, 20]), AcceleratorShapePolicy(512))] == [(4, 128)]


@given(st.integers(1, 3000), st.integers(0, 3000))
def test_an_accelerators_rows_hold_the_text_and_are_multiples_of_128(longest, spare):
    length = AcceleratorShapePolicy(longest + spare).length(longest, longest)
    assert length % 128 == 0 and longest <= length < longest + spare + 128


@pytest.mark.parametrize("multiple", [64, 128])
def test_reserved_rows_give_one_shape_to_a_run_whose_later_epochs_need_more(multiple):
    def shapes(epochs):
        return {epochs.batch(step).shape for step in range(60)}

    grown = 0
    for seed in range(10):
        texts = texts_of(np.random.default_rng(seed).integers(5, 120, 48))
        plain = EpochBatcher(texts, 16, seed, width=768, row_multiple=multiple)
        reserved = EpochBatcher(texts, 16, seed, width=768, row_multiple=multiple)
        reserved.reserve_rows(60)
        assert shapes(reserved) == {max(shapes(plain))} and reserved.shape.length % multiple == 0
        assert reserved.batch(59).rows == plain.batch(59).rows
        grown += len(shapes(plain)) > 1
    assert grown
