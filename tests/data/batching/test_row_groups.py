import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lmjax.data.batching.epochs import EpochBatcher
from lmjax.data.batching.row_groups import example_indices
from tests.data.batching.test_packing import texts_of

EXAMPLE_LENGTHS = st.lists(st.lists(st.integers(2, 90), min_size=1, max_size=4), min_size=1, max_size=20)


@given(EXAMPLE_LENGTHS, st.integers(1, 8))
def test_an_epoch_holds_each_example_once_with_its_texts_in_one_group_and_in_order(example_lengths, batch_size):
    lengths = np.concatenate(example_lengths)
    ends = np.cumsum([len(example) for example in example_lengths])
    examples = [indices.tolist() for indices in np.split(np.arange(len(lengths)), ends[:-1])]
    batcher = EpochBatcher(texts_of(lengths), batch_size, seed=0, width=64, examples=examples)
    group_rows = batcher.rows_per_group
    recovered = []
    for step in range(len(batcher)):
        packed = batcher.batch(step)
        inputs = packed.inputs()
        assert packed.shape.rows % group_rows == 0
        # The tokens of text i are all i + 1.
        text_in_slot = (inputs.segment_masks(packed.shape.slots) * inputs.ids[:, None]).max(-1) - 1
        texts_by_group = text_in_slot.reshape(packed.shape.rows // group_rows, -1)
        indices = example_indices(packed, [examples[number] for number in batcher.example_numbers(step)], group_rows)
        for row, slot in zip(*np.nonzero(indices[..., 0]), strict=True):
            members = indices[row, slot]
            recovered.append(texts_by_group[row // group_rows, members[members > 0] - 1].tolist())
            assert text_in_slot[row, slot] == recovered[-1][0]
    assert sorted(recovered) == examples


def test_short_examples_share_a_group():
    examples = np.arange(96).reshape(32, 3).tolist()
    batcher = EpochBatcher(texts_of([8, 20, 20] * 32), 32, seed=0, width=768, row_multiple=128, examples=examples)
    assert batcher.shape.rows * batcher.shape.length <= 1.5 * 32 * 48
