import shutil

import jax
import numpy as np
import pytest

import lmjax
from lmjax import UserError
from tests.support import assert_same_bits

TEXTS = ["The goat and the barn.", "", "The Whale, the harbour and the storm.", "The comet."]


@pytest.fixture(scope="module")
def model(pretrained):
    return lmjax.load(pretrained)


def test_embed_and_encode_agree_with_the_plain_flax_module(model):
    inputs = model.inputs(TEXTS)
    layers = np.array(jax.jit(model.module.apply)({"params": model.params}, inputs))
    alone = [layers[:, row, inputs.segments[row] > 0] for row in range(len(TEXTS))]
    for encoded, expected in zip(model.encode(TEXTS), alone, strict=True):
        np.testing.assert_allclose(encoded.layers, expected, atol=1e-5)
    alone[1] = 0 * alone[1]  # the empty text
    np.testing.assert_allclose(model.embed(TEXTS), [x[-1].mean(0) for x in alone], atol=1e-5)
    np.testing.assert_allclose(model.embed(TEXTS, pooling="cls"), [x[-1, 0] for x in alone], atol=1e-5)
    np.testing.assert_allclose(model.embed(TEXTS, layer=0), [x[0].mean(0) for x in alone], atol=1e-5)
    assert model.embed([]).shape == (0, 16)


def test_encode_gives_offsets_into_the_users_string(model):
    (encoded,) = model.encode(["The  Whale."])
    assert encoded.tokens == ["[CLS]", "the", "whale", ".", "[SEP]"]
    assert encoded.offsets.tolist() == [[0, 0], [0, 3], [5, 10], [10, 11], [0, 0]]


def test_a_text_is_cut_only_at_the_models_limit_and_with_a_warning(model, caplog):
    model.embed(["goat " * 30])
    assert not caplog.text
    np.testing.assert_array_equal(model.embed(["goat " * 31]), model.embed(["goat " * 30]))
    assert "1 of 1 texts are longer than 32 tokens" in caplog.text


def test_each_mask_gets_a_distribution(model):
    guesses = model.fill_mask("The [MASK] and the [MASK].", top_k=1000)
    assert [sum(guess["score"] for guess in guesses if guess["mask"] == n) for n in (0, 1)] == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.embed("one string"), "a list of texts"),
        (lambda model: model.embed(["a", None]), "Text 1 is None"),
        (lambda model: model.embed(["a"], layer=2), "layers, 0 to 1"),
        (lambda model: model.fill_mask("no mask"), r"no \[MASK\]"),
        (lambda model: model.predict(["a"]), "lmjax finetune"),
    ],
)
def test_misuse_is_named(model, call, message):
    with pytest.raises(UserError, match=message):
        call(model)


def test_a_workdir_gives_its_model_or_else_its_newest_whole_checkpoint(model, pretrained, tmp_path):
    assert_same_bits(lmjax.load(pretrained / "checkpoints" / "12").weights, model.weights)
    workdir = shutil.copytree(pretrained, tmp_path / "run", ignore=shutil.ignore_patterns("model"))
    assert_same_bits(lmjax.load(workdir).weights, model.weights)
    (workdir / "checkpoints" / "12").rename(workdir / "checkpoints" / "12.orbax-checkpoint-tmp")
    assert_same_bits(lmjax.load(workdir).weights, lmjax.load(pretrained / "checkpoints" / "8").weights)


def test_a_masks_probabilities_add_up_to_one_from_an_accelerators_bf16_logits(pretrained, monkeypatch):
    monkeypatch.setattr("lmjax.models.pretraining_heads.activation_dtype", lambda dtype, execution: dtype)
    model = lmjax.load(pretrained, "bfloat16")
    guesses = model.fill_mask("The [MASK] and the barn.", top_k=model.tokenizer.vocab_size)
    assert sum(guess["score"] for guess in guesses) == pytest.approx(1, abs=1e-5)
