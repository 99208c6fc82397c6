import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.data.batching.inference_batches import (
    AcceleratorShapePolicy,
    CpuShapePolicy,
    DynamicShapePolicy,
    packed_batches,
    prompt_batches,
)
from lmjax.tokenizers.encoding import TokenSequence
from tests.data.batching.test_packing import texts_of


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


@pytest.mark.parametrize(("count", "most_padding"), [(1, 0), (5, 0), (30, 0.15), (3000, 0.05)])
def test_dynamic_shapes_have_little_padding_however_few_the_texts(count, most_padding):
    lengths = np.random.default_rng(0).integers(8, 24, count)
    shapes = [packed.trimmed().shape for packed in packed_batches(texts_of(lengths), DynamicShapePolicy())]
    assert sum(shape.rows * shape.length for shape in shapes) <= (1 + most_padding) * lengths.sum()


def test_a_cpu_compiles_few_shapes_for_single_texts_of_any_length():
    batches = [packed for length in range(1, 513) for packed in packed_batches(texts_of([length]), CpuShapePolicy())]
    assert {packed.shape[:2] for packed in batches} == {(1, length) for length in (16, 32, 64, 128, 256, 384, 512)}
