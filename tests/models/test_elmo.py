"""The encoder against the paper's equations in PyTorch, and what each state may depend on."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmjax
from lmjax.data.batching.packing import BatchShape, PackedBatch
from lmjax.models.sampled_softmax import WordSoftmax, log_uniform_strata
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.lstm_recurrence import CellConfig, scan_lstm
from lmjax.training.mesh import make_mesh
from tests.support import tensors

torch = pytest.importorskip("torch")

WORDS = st.lists(st.text(min_size=1, max_size=30), min_size=1, max_size=6)


@pytest.fixture(scope="module")
def model(elmo):
    return lmjax.load(elmo)


@pytest.mark.parametrize("mesh", [None, make_mesh()], ids=["by_jax", "hand_written"])
def test_a_clipped_and_projected_lstm_has_the_gradients_that_pytorch_derives(mesh):
    random = np.random.default_rng(0)
    shapes = [(6, 2, 20), (3, 20), (5, 3), (2, 3), (2, 5), (6, 2, 3)]
    *weights, hidden, cell, probe = (random.normal(size=shape).astype(np.float32) for shape in shapes)
    joined = np.arange(12).reshape(6, 2) % 5 > 0

    def ours(inputs, kernel, projection):
        states, last = scan_lstm(
            CellConfig(np.float32, 0.8, 0.5),
            inputs,
            (kernel, projection),
            joined,
            (hidden, cell),
            ExecutionConfig(mesh),
        )
        return (states * probe).sum(), (states, last)

    gradients, (states, last) = jax.jit(jax.grad(ours, (0, 1, 2), has_aux=True))(*weights)
    inputs, kernel, projection = leaves = [torch.tensor(x, requires_grad=True) for x in weights]
    h, c, expected = torch.tensor(hidden), torch.tensor(cell), []
    for x, kept in zip(inputs, torch.tensor(joined)[..., None], strict=True):
        i, f, g, o = (x + (h * kept) @ kernel).chunk(4, -1)
        c = ((f + 1).sigmoid() * c * kept + i.sigmoid() * g.tanh()).clamp(-0.8, 0.8)
        expected.append(h := ((o.sigmoid() * c.tanh()) @ projection).clamp(-0.5, 0.5))
    (torch.stack(expected) * torch.tensor(probe)).sum().backward()

    assert (abs(states) == 0.5).any() and (abs(last[1]) == np.float32(0.8)).any()
    np.testing.assert_allclose(states, torch.stack(expected).detach(), atol=1e-5)
    np.testing.assert_allclose(last[1], c.detach(), atol=1e-5)
    for gradient, leaf in zip(gradients, leaves, strict=True):
        np.testing.assert_allclose(gradient, leaf.grad, atol=1e-5)


def plain_cnn(params, word):
    """All 50 places, one convolution at a time."""
    p = {name: torch.tensor(x) for name, x in tensors(params["characters"]).items()}
    x = p["bytes"][[258, *word.encode()[:48], 259, *[260] * 50][:50]].T[None]
    maxima = [torch.conv1d(x, p[f"kernel_{n}"].permute(2, 1, 0), p[f"bias_{n}"])[0].amax(-1) for n in range(2)]
    x = torch.cat(maxima).relu()
    gate, transform = (x @ p[f"{name}_0/kernel"] + p[f"{name}_0/bias"] for name in ("gate", "transform"))
    x = gate.sigmoid() * transform.relu() + (1 - gate.sigmoid()) * x
    return x @ p["projection/kernel"] + p["projection/bias"]


def test_any_word_embeds_as_its_first_48_bytes(model):
    words = ["a", "हिन्दी", "東京", "😀", "b" * 45 + "xyz", "b" * 45 + "xy", "é" * 100_000]
    empty, encoded = model.encode(["", words])
    expected = np.stack([plain_cnn(model.params, word) for word in words])
    np.testing.assert_allclose(encoded.layers[0, 1:-1], np.tile(expected, 2), atol=1e-4)
    assert empty.tokens == ["[CLS]", "[SEP]"] and np.isfinite(model.embed(["", " ", "\0"])).all()


@given(WORDS, WORDS, WORDS)
def test_no_state_sees_what_it_is_to_predict(model, shared, one, other):
    layers = [x.layers for x in model.encode([shared + one, shared + other, one + shared, other + shared])]
    size, half = len(shared) + 1, model.config.projection
    np.testing.assert_allclose(layers[0][:, :size, :half], layers[1][:, :size, :half], atol=1e-5)
    np.testing.assert_allclose(layers[2][:, -size:, half:], layers[3][:, -size:, half:], atol=1e-5)


@given(WORDS, WORDS)
def test_a_text_embeds_the_same_whatever_came_before_or_shares_its_batch(model, text, other):
    (alone,), together = model.encode([text]), model.encode([other, text, other * 4, text])
    for encoded in together[1::2]:
        np.testing.assert_allclose(encoded.layers, alone.layers, atol=1e-5)


def test_a_word_has_one_vector_in_layer_0_and_others_above_it(model):
    verb, noun = model.encode(["the man saw the cut", "the saw cut the man"])
    differences = abs(verb.layers[:, 3] - noun.layers[:, 2]).reshape(3, 2, -1).max(-1)
    assert differences[0].max() < 1e-6 and differences[1:].min() > 1e-3


def test_the_texts_of_a_pair_are_read_as_two_sentences(model):
    texts, tokenizer = ["The goat", "A whale sank."], model.tokenizer
    inputs = PackedBatch(
        [tokenizer.prepare_for_model(*tokenizer.encode(texts), 16)], [[0]], BatchShape(1, 16, 1)
    ).inputs()
    pair = np.concatenate(jax.jit(model.module.apply)({"params": model.params}, inputs))
    first, second = model.encode(texts)
    np.testing.assert_allclose(pair[:, :3], first.layers[:, :-1], atol=1e-5)
    np.testing.assert_allclose(pair[:, 4:9], second.layers[:, 1:], atol=1e-5)


def test_a_config_that_cannot_be_built_is_refused(model):
    with pytest.raises(lmjax.UserError, match="equally many"):
        replace(model.config, filters=(8,))


def softmax_case(words):
    random = np.random.default_rng(0)
    params = {"table": random.normal(0, 0.3, (words, 4)), "bias": -np.log1p(np.arange(words))}
    x, targets = random.normal(size=(6, 4)), np.array([0, 1, 7, 20, words // 2, words - 1])
    logits = torch.tensor(x @ params["table"].T + params["bias"])
    exact = torch.nn.functional.cross_entropy(logits, torch.tensor(targets), reduction="none").numpy()
    return WordSoftmax(words, 4).bind({"params": params}), x, targets, exact


def test_the_softmax_in_chunks_and_a_sample_of_every_word_are_exact():
    softmax, x, targets, exact = softmax_case(9000)
    np.testing.assert_allclose(softmax(x, targets), exact, atol=1e-4)
    np.testing.assert_allclose(softmax.sampled(x, targets, 10**6, np.uint32(0)), exact, atol=1e-4)


def test_the_correction_makes_the_sampled_normaliser_unbiased():
    softmax, x, targets, exact = softmax_case(1000)
    losses = jax.jit(jax.vmap(lambda key: softmax.sampled(x, targets, 32, key)))(np.arange(4000, dtype=np.uint32))
    np.testing.assert_allclose(np.exp(losses[:, :2]).mean(0), np.exp(exact[:2]), rtol=0.005)


def test_strata_have_equal_log_uniform_mass():
    borders = log_uniform_strata(793_471, 8192)
    mass = np.diff(np.log(borders[-4000:]))
    assert (len(borders), borders[-1], np.diff(borders).min()) == (8193, 793_471, 1)
    np.testing.assert_allclose(mass, mass.mean(), rtol=0.08)
