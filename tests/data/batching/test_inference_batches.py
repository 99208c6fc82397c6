import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.data.batching.inference_batches import AcceleratorShapePolicy, CpuShapePolicy, packed_batches, prompt_batches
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
