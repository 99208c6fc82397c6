import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lmjax.arrays import Values
from lmjax.data.epochs import Epochs
from lmjax.data.packing import batches, map_texts, pack
from lmjax.text.tokenizer import Framed

LENGTHS = st.lists(st.integers(2, 90), min_size=1, max_size=120)


def texts_of(lengths):
    """Text i is the id i + 1, repeated."""
    return [Framed(np.full(n, i + 1), np.zeros(n), np.zeros((n, 2)), np.zeros(n), False) for i, n in enumerate(lengths)]


@given(LENGTHS, st.integers(1, 9))
def test_packing_places_each_text_once_within_the_limits(lengths, slots):
    rows = pack(lengths, 90, slots)
    assert sorted(index for row in rows for index in row) == list(range(len(lengths)))
    assert all(len(row) <= slots and sum(lengths[index] for index in row) <= 90 for row in rows)


@given(LENGTHS)
def test_each_text_gets_its_own_part_of_the_result(lengths):
    parts = map_texts(lambda inputs, _: inputs.ids * 1000 + inputs.positions, texts_of(lengths), per_token=True)
    assert [part.tolist() for part in parts] == [[1000 * i + p for p in range(n)] for i, n in enumerate(lengths, 1)]


@given(LENGTHS, st.integers(1, 40), st.integers(0, 2))
def test_an_epoch_holds_each_example_once_in_batches_of_the_asked_size(lengths, size, epoch):
    epochs = Epochs(texts_of(lengths), size, seed=0, width=128)
    batches = [epochs.batch(epoch * len(epochs) + step) for step in range(len(epochs))]
    values = [Values({}, {"number": number}) for number in range(1, len(lengths) + 1)]
    numbers = [batch.marks(values).segment["number"] for batch in batches]
    assert sorted(np.concatenate([found[found > 0] for found in numbers])) == list(range(1, len(lengths) + 1))
    assert all(np.count_nonzero(found) == size for found in numbers[:-1])
    for batch, found in zip(batches, numbers, strict=True):
        ids, segments, *_ = batch.inputs()
        assert (np.take_along_axis(found, np.maximum(segments - 1, 0), 1) == ids)[segments > 0].all()


def test_batches_share_one_shape_with_little_padding():
    lengths = np.random.default_rng(0).integers(10, 100, 3200)
    epochs = Epochs(texts_of(lengths), 32, seed=0, width=768)
    (shape,) = {epochs.batch(step).shape for step in range(300)}
    assert lengths.mean() * 32 / (shape.rows * shape.length) > 0.9


def test_short_texts_get_short_rows_beside_a_long_one():
    texts = [Framed.of([5] * length) for length in [500, *[60] * 400]]
    found = list(batches(texts))
    assert [packed.shape.length for packed in found] == [512] + [128] * (len(found) - 1)
    assert sorted(index for packed in found for index, *_ in packed.places()) == list(range(401))
