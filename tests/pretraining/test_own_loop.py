"""`lmjax.setup`, `lmjax.new_model` and `Model.with_weights`, as a researcher's own training loop uses them."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import lmjax
from lmjax import UserError
from lmjax.pretraining.objectives.masked_lm import MaskedLM
from tests.support import assert_close, assert_same_bits, tiny_elmo, tiny_finetuning, tiny_pretraining

SHAPE = {"layers": 1, "width": 16, "heads": 2, "feed_forward": 32, "max_length": 32}


@pytest.fixture(scope="module")
def setup(corpus, tmp_path_factory):
    """Its weights have a head that only pretraining uses."""
    changes = {"objective.repeats": 0.5, "objective.next_sentence": 0.0}
    return lmjax.setup(tiny_pretraining(corpus, tmp_path_factory.mktemp("setup") / "run", changes))


def test_the_weights_batches_and_loss_are_the_trainers(corpus, tmp_path, monkeypatch):
    changes = {"model.dropout": 0.0, "model.attention_dropout": 0.0, "objective.next_sentence": 0.5}
    changes |= {"data.length": 16, "data.final_length": 32, "data.final_share": 0.5, "train.steps": 2}
    changes |= {"train.log_every": 1, "train.learning_rate": 1e-12}  # so that the weights stay the initial ones
    config = tiny_pretraining(corpus, tmp_path / "run", changes)
    setup = lmjax.setup(config)
    assert not (tmp_path / "run").exists()
    batches = [setup.batch(step) for step in range(2)]
    assert [batch["inputs"].ids.shape for batch in batches] == [(8, 16), (8, 32)]

    trainers_batches = {}
    make_batch = MaskedLM.batch
    monkeypatch.setattr(
        MaskedLM, "batch", lambda self, step, *rest: trainers_batches.setdefault(step, make_batch(self, step, *rest))
    )
    result = lmjax.run(config)
    jax.tree.map(np.testing.assert_array_equal, batches, [trainers_batches[0], trainers_batches[1]])
    assert_close(setup.model.weights, lmjax.load(result["model"]).weights, 1e-7)
    assert setup.evaluate(setup.model.weights)["eval_loss"] == pytest.approx(result["eval_loss"], rel=1e-5)

    records = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    logged = [record for record in records if "train_loss" in record][-1]
    loss, gradients = jax.jit(jax.value_and_grad(setup.loss))(setup.model.weights, batches[1])
    assert loss == pytest.approx(logged["train_loss"] + 0.5 * logged["next_sentence"], rel=1e-5)
    assert optax.tree.norm(gradients) == pytest.approx(logged["gradient_norm"], rel=1e-4)


def test_the_random_key_decides_the_dropout(setup):
    loss = jax.jit(setup.loss)
    first, again, other = (loss(setup.model.weights, setup.batch(0), jax.random.key(seed)) for seed in (0, 0, 1))
    assert first == again != other


def test_the_commands_load_what_an_own_loop_saved(setup, corpus, table, tmp_path, monkeypatch):
    optimizer = optax.adam(1e-2)

    @jax.jit
    def train_step(weights, state, batch, rng):
        updates, state = optimizer.update(jax.grad(setup.loss)(weights, batch, rng), state)
        return optax.apply_updates(weights, updates), state

    weights = setup.model.weights
    state = optimizer.init(weights)
    for step in range(30):
        weights, state = train_step(weights, state, setup.batch(step), jax.random.key(step))
    assert setup.evaluate(weights)["eval_loss"] < setup.evaluate(setup.model.weights)["eval_loss"] - 1

    monkeypatch.chdir(tmp_path)
    trained = setup.model.with_weights(weights)
    trained.save("own")
    model = lmjax.load("own")
    assert_same_bits(model.weights, weights)
    assert model.fill_mask("The [MASK] and the barn.") == trained.fill_mask("The [MASK] and the barn.")

    Path("texts.txt").write_text("The goat.\n")
    lmjax.run(lmjax.EmbedConfig(model="own", input="texts.txt", output="vectors.npy"))
    np.testing.assert_allclose(np.load("vectors.npy"), trained.embed(["The goat."]), atol=1e-6)
    lmjax.run(lmjax.ExportConfig(model="own", output="exported"))
    assert_same_bits(lmjax.load("exported").params, weights["encoder"])
    assert lmjax.run(lmjax.ProbeConfig(kind="heads", model="own", sentence="The goat."))["heads"] == 2
    assert lmjax.run(tiny_finetuning("own", table, "tuned", {"train.steps": 1}))["step"] == 1
    continued = lmjax.setup(tiny_pretraining(corpus, "more", {"init": "own", "objective.next_sentence": 0.0}))
    assert_same_bits(continued.model.params, weights["encoder"])


@pytest.mark.parametrize("preset", ["bert_tiny", "gpt_tiny", "t5_tiny"])
def test_a_new_model_is_saved_and_loaded_with_the_special_tokens_of_its_kind(setup, tmp_path, preset):
    model = lmjax.new_model(lmjax.override(lmjax.preset(preset).model, SHAPE), setup.model.tokenizer)
    model.save(tmp_path / "new")
    loaded = lmjax.load(tmp_path / "new")
    assert_same_bits(loaded.weights, model.weights)
    expected = {"bert_tiny": ["[CLS]", "the", "[SEP]"], "gpt_tiny": ["the"], "t5_tiny": ["the", "[SEP]"]}[preset]
    assert loaded.tokenizer.pieces(loaded.inputs(["the"]).ids[0]) == expected


def test_a_new_model_takes_a_folders_tokenizer_and_its_weights_follow_the_seed(pretrained):
    first, again, other = (lmjax.new_model(lmjax.TransformerConfig(**SHAPE), pretrained, seed) for seed in (0, 0, 1))
    assert first.tokenizer.fingerprint == lmjax.load(pretrained).tokenizer.fingerprint
    assert_same_bits(first.weights, again.weights)
    assert (first.params["embeddings"]["tokens"] != other.params["embeddings"]["tokens"]).any()


def test_new_weights_replace_only_their_parts_and_are_kept_in_float32(setup):
    model = setup.model
    changed = model.with_weights({"encoder": jax.tree.map(lambda x: jnp.ones(x.shape, jnp.bfloat16), model.params)})
    assert all(x.dtype == np.float32 and (x == 1).all() for x in jax.tree.leaves(changed.params))
    assert_same_bits(changed.weights["masked_lm"], model.weights["masked_lm"])
    assert not (model.params["embeddings"]["tokens"] == 1).any()


def test_a_mistake_is_named(setup, corpus, tmp_path):
    model = setup.model
    with pytest.raises(UserError, match=r"no part 'embeddings'.*keys of its weights are encoder, masked_lm"):
        model.with_weights(model.params)
    with pytest.raises(UserError, match="to_pure_dict"):
        model.with_weights({"encoder": nnx.State(model.params)})
    with pytest.raises(UserError, match=r"lack encoder.*not model\.params"):
        setup.loss(model.params, setup.batch(0))
    with pytest.raises(UserError, match=r"inputs\(texts\)"):
        model.module.apply({"params": model.params}, ["a text"])
    with pytest.raises(UserError, match=r"Did you mean TransformerConfig\.width"):
        lmjax.TransformerConfig(hidden_size=8)
    with pytest.raises(UserError, match="lacks the tensor encoder/layer_0"):
        model.with_weights({"encoder": {"embeddings": model.params["embeddings"]}})
    with pytest.raises(UserError, match="has shape"):
        model.with_weights(jax.tree.map(lambda x: np.asarray(x)[:1], model.weights))
    with pytest.raises(UserError, match="is for a transformer, and this config trains an ELMo encoder"):
        lmjax.setup(tiny_elmo(corpus, tmp_path))
    with pytest.raises(UserError, match="takes a pretraining config"):
        lmjax.setup("fast_tiny")
