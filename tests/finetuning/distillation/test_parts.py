"""The parts of distillation that need no training."""

from dataclasses import replace
from itertools import count, pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import lmjax
from lmjax.data.reading import ReadingContext
from lmjax.finetuning.distillation import sampling, targets
from lmjax.finetuning.distillation.augmentation import variants
from lmjax.finetuning.distillation.held_out import hold_out_texts
from lmjax.finetuning.distillation.pruning import narrow_mlp, prune
from lmjax.finetuning.distillation.scoring import _sample_labels
from lmjax.finetuning.distillation.shape_search import Attempt, cost, first_shape, next_shape, student_shapes
from lmjax.finetuning.distillation.student import fit_linear, student_of
from lmjax.finetuning.distillation.targets import Targets, compute_targets
from lmjax.finetuning.distillation.teachers.base import ExampleVectors
from lmjax.finetuning.distillation.teachers.embedder import EmbedderTeacher
from lmjax.finetuning.distillation.teachers.tagger import TaggerTeacher
from lmjax.finetuning.duplicates import hash_texts
from lmjax.inference.saved_model import ModelDescription
from lmjax.inference.texts import tokenize_texts
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.tagging.passages import raw_passage
from lmjax.tasks.tagging.tag import Tag
from lmjax.tokenizers.loading import load_tokenizer
from tests.search.tiny_models import random_texts, word_model
from tests.support import numbered_tokenizer

BERT = lmjax.TransformerConfig()
MINILM = lmjax.TransformerConfig(layers=6, width=384, feed_forward=1536)


@given(st.integers(1, 48), st.integers(4, 4096))
def test_each_shape_is_cheaper_than_the_teacher_and_can_be_cut_from_the_one_above(layers, feed_forward):
    base = replace(BERT, layers=layers, feed_forward=feed_forward)
    for larger, smaller in pairwise([base, *student_shapes(base, base)]):
        assert smaller.layers <= larger.layers and smaller.feed_forward <= larger.feed_forward
        assert cost(smaller) < cost(larger)


def test_the_search_starts_well_below_the_teacher():
    assert cost(BERT) == 12 * 12 * 768**2
    for base, expected in [(BERT, (6, 768)), (MINILM, (4, 768))]:
        shapes = student_shapes(base, BERT)
        first = shapes[first_shape(shapes, base, BERT)]
        assert (first.layers, first.feed_forward) == expected
    assert student_shapes(MINILM, BERT)[0] == MINILM
    assert first_shape(student_shapes(MINILM, BERT), MINILM, BERT, is_tagger=True) == 0
    assert student_shapes(BERT, replace(MINILM, layers=1)) == []


@pytest.mark.parametrize(
    ("attempts", "expected"),
    [
        ([(3, 0.0)], 4),  # A student that passes is cut further.
        ([(3, -2.0)], 5),
        ([(3, -2.0), (5, 1.0)], 4),
        ([(3, 20.0), (1, -2.0)], 2),
        ([(3, -0.5), (4, 9.0)], 4),  # No larger shape could win any more.
        ([(5, -1.0)], None),
        ([(3, 2.0)], 3),
        ([(3, 20.0)], 1),
        ([(3, 3.0), (3, 1.0)], 3),
        ([(3, 3.0), (3, 2.8)], 2),
        ([(0, 30.0), (0, 30.0)], 0),
    ],
)
def test_the_next_round_goes_to_a_shape_that_can_still_win(attempts, expected):
    assert next_shape([Attempt(*attempt) for attempt in attempts], num_shapes=6, rounds_left=2) == expected


def test_fit_linear_is_ridge_regression():
    rng = np.random.default_rng(0)
    inputs = rng.normal(2, 3, (40, 6)).astype(np.float32)
    outputs = rng.normal(1, 1, (40, 2)).astype(np.float32)
    fitted = fit_linear(inputs, outputs, np.zeros((6, 2), np.float32), prior_samples=5)
    reference = Ridge(alpha=5 * inputs.var(axis=0).mean()).fit(inputs, outputs)
    np.testing.assert_allclose(fitted["kernel"], reference.coef_.T, atol=1e-5)
    np.testing.assert_allclose(fitted["bias"], reference.intercept_, atol=1e-5)


def test_a_narrowed_mlp_makes_up_for_the_neurons_that_it_loses():
    rng = np.random.default_rng(0)
    useful = rng.normal(size=(20_000, 2))
    activations = np.column_stack([0.1 * useful[:, 0], useful[:, 0], np.full(len(useful), 7), useful[:, 1]])
    down = {"kernel": np.array([[1.0, 2], [3, -1], [5, 5], [-2, 1]]), "bias": np.array([0.5, 0])}
    up = {"kernel": np.arange(8.0).reshape(2, 4), "bias": np.arange(4.0)}
    narrowed = narrow_mlp({"up": up, "down": down}, activations, size=2)

    assert narrowed["up"]["bias"].tolist() == [1, 3] and narrowed["up"]["kernel"].tolist() == [[1, 3], [5, 7]]
    outputs = activations[:, [1, 3]] @ narrowed["down"]["kernel"] + narrowed["down"]["bias"]
    np.testing.assert_allclose(outputs, activations @ down["kernel"] + down["bias"], atol=0.01)


@pytest.mark.parametrize(
    "changes",
    [
        {"gated": True, "bias": False, "norm": "pre", "positions": "rotary", "local_window": 2},
        pytest.param({"shared": True, "embedding_width": 8}, marks=pytest.mark.slow),
    ],
)
def test_pruning_drops_the_top_layers_and_the_neurons_that_do_nothing(tmp_path, changes):
    shape = lmjax.TransformerConfig(layers=1, width=16, heads=2, feed_forward=4, max_length=32, init_std=0.3, **changes)
    model = lmjax.new_model(replace(shape, layers=2, feed_forward=8), numbered_tokenizer(tmp_path, 45))
    student = student_of(model)
    down = student.encoder["layer_0"]["down"]
    down["kernel"] = down["kernel"] * np.float32([[0], [1], [1], [0], [0], [1], [0], [1]])
    inputs = model.inputs(random_texts(2))
    pruned = prune(student, shape, tokenize_texts(model.tokenizer, random_texts(4), 32))

    def last_layer(config, encoder):
        return ModelDescription(config, 45).build_encoder("float32").apply({"params": encoder}, inputs)[-1]

    assert "layer_1" not in pruned.encoder
    expected = last_layer(replace(shape, feed_forward=8), student.encoder)
    np.testing.assert_allclose(last_layer(shape, pruned.encoder), expected, atol=1e-4)


def test_a_students_words_get_the_teachers_vectors_whatever_its_tokens(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join("[PAD] [UNK] [CLS] [SEP] [MASK] a ##n saw o ##s ##l ##o".split()))
    tokenizer = load_tokenizer(tmp_path / "vocab.txt")
    passages = [raw_passage("saw"), raw_passage("ann saw oslo saw ann")]
    task = Tag("tag", labels=("O", "B-X"))
    teacher = SimpleNamespace(
        reads_tokens=True, student_windows=lambda _, examples: task.featurize(examples, tokenizer, 8, training=True)
    )
    starts = np.array([0, 0, 4, 8, 10, 13, 17])  # This teacher has two words in "oslo".
    windows = Targets(passages, np.zeros((7, 1)), starts, np.array([0, 1, 7])).windows(teacher, None)

    indices = [window.features.token["target"][window.features.token["scored"]].tolist() for window in windows]
    assert indices == [[0], [1, 2, 3], [5, 6]]


def test_the_teachers_pass_stops_at_its_time_and_at_its_memory(monkeypatch):
    teacher = SimpleNamespace(
        width=4, compute_vectors=lambda chunk: [ExampleVectors(np.full((2, 4), n), np.arange(2)) for n in chunk]
    )
    assert compute_targets(teacher, count(), 1000, chunk_size=10, seconds=0).examples == list(range(10))
    monkeypatch.setattr(targets, "_MAX_BYTES", 25 * 2 * 4 * 2)
    bounded = compute_targets(teacher, count(), 1000, chunk_size=10, seconds=np.inf)
    assert bounded.vectors[:, 0].tolist() == np.repeat(range(25), 2).tolist()


def test_a_large_sorted_file_gives_a_sample_from_all_of_it(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(sampling, "_MAX_EXAMPLES", 100)
    path = tmp_path / "sorted.txt"
    path.write_text("".join(f"text {number}\nTEXT {number}\n\n" for number in range(2000)))
    arguments = (EmbedderTeacher(word_model()), [path], ReadOptions(), ReadingContext())

    numbers = [int(example.texts[0].split()[1]) for example in sampling.read_sample(*arguments, seconds=60, seed=0)]
    assert len(set(numbers)) == 100 and 800 < np.mean(numbers) < 1200 and numbers != sorted(numbers)
    assert not caplog.text
    assert len(sampling.read_sample(*arguments, seconds=0.001, seed=0)) < 10
    assert "only the start" in caplog.text


def test_variants_are_new_repeatable_and_never_held_out():
    teacher = EmbedderTeacher(word_model())
    examples = [Example((text,)) for text in random_texts(30, length=3)]
    first = list(variants(teacher, examples, set(), seed=0))
    held_out = {hash_texts(example.texts) for example in first[::2]}

    assert len(first) > 60 and len({*first, *examples}) == len(first) + len(examples)
    assert list(variants(teacher, examples, held_out, seed=0)) == first[1::2]


def bare_tagger():
    """Returns a tagger's teacher that can hash and parse texts, and has no weights."""
    teacher = object.__new__(TaggerTeacher)
    teacher.task = Tag("tag", labels=("O", "B-X"))
    teacher.max_length = 32
    teacher.model = SimpleNamespace(description=SimpleNamespace(trained_texts=b""))
    return teacher


def test_a_taggers_held_out_texts_are_recognised_however_they_are_spaced():
    teacher = bare_tagger()
    held_out = hold_out_texts(teacher, [raw_passage(f"Ann saw {number}.") for number in range(200)])

    assert len(held_out.groups) == 30
    respaced = [raw_passage(f"Ann saw {number} .") for number in range(200)]
    is_held_out = [not teacher.hashes(example).isdisjoint(held_out.hashes) for example in respaced]
    assert is_held_out == [True] * 30 + [False] * 170


def test_a_taggers_variants_do_not_respace_a_held_out_text():
    teacher = bare_tagger()
    examples = [raw_passage("Ann saw Oslo today ."), raw_passage("Bob left Oslo today .")] * 30

    def variant_texts(held_out):
        return {example.words.text for example in variants(teacher, examples, held_out, seed=0)}

    assert variant_texts(set()) - variant_texts(teacher.hashes(raw_passage("Ann saw Oslo."))) == {"Ann saw Oslo ."}


def test_labels_for_calibrating_are_as_often_wrong_as_the_teacher_expects():
    labels = _sample_labels([{"top": [{"label": "a", "score": 0.7}, {"label": "b", "score": 0.3}]}] * 2000)
    assert labels.count("a") / 2000 == pytest.approx(0.7, abs=0.03)
