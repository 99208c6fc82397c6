import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.common.arrays import NamedArrays
from lmjax.data.batching.epochs import EpochBatcher
from lmjax.data.batching.steady_shapes import steady_shapes
from tests.data.batching.test_packing import LENGTHS, texts_of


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


@given(LENGTHS, st.integers(1, 40), st.integers(0, 2), st.sampled_from([8, 64, 128]))
def test_an_epoch_in_a_steady_shape_still_holds_each_example_once(lengths, size, epoch, multiple):
    epochs = EpochBatcher(texts_of(lengths), size, seed=0, width=128, row_multiple=multiple)
    epochs.use_steady_shape()
    batches = [epochs.batch(epoch * len(epochs) + step).layout.indices for step in range(len(epochs))]
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    assert all(len(batch) == size for batch in batches[:-1])
    assert epochs.shape.length % multiple == 0


def test_folds_share_a_steady_shape_with_little_padding():
    lengths = np.minimum(np.random.default_rng(0).lognormal(2.5, 0.5, 800).astype(int) + 3, 90)
    folds = [np.delete(lengths, np.s_[fold::5]) for fold in range(5)]
    shapes = set()
    for fold in [lengths, *folds]:
        epochs = EpochBatcher(texts_of(fold), 32, seed=0, width=384)
        epochs.use_steady_shape()
        shapes |= {epochs.batch(step).shape for step in range(100)}
    (shape,) = shapes
    assert lengths.mean() * 32 / (shape.rows * shape.length) > 0.85

    few = EpochBatcher(texts_of(lengths[:9]), 32, seed=0, width=384)
    few.use_steady_shape(shape)
    assert few.batch(0).shape == shape


def test_texts_that_all_fill_an_accelerators_rows_have_a_steady_shape():
    shape = next(steady_shapes(np.full(100, 128), batch_size=32, row_multiple=64))
    assert (shape.rows, shape.length) == (32, 128)
