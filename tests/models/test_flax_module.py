"""The encoders behave as any Flax module does."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import lmjax
from lmjax.models.encoders import make_encoder
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution

IDS = np.random.default_rng(0).integers(5, 20, (2, 6))
SPELLINGS = (IDS[..., None] + np.array([90, 95])).astype(np.uint8)
INPUTS = lmjax.Inputs(IDS, np.ones_like(IDS), np.indices(IDS.shape)[1], np.zeros_like(IDS), SPELLINGS)
TRANSFORMER = lmjax.TransformerConfig(layers=2, width=16, heads=2, feed_forward=24, init_std=0.3)
ELMO = lmjax.ElmoConfig(filters=(4,), filter_widths=(2,), highways=1, projection=4, cells=8, layers=1)
both_encoders = pytest.mark.parametrize("config", [TRANSFORMER, ELMO], ids=["transformer", "elmo"])


def build(config, dtype=jnp.float32):
    module = make_encoder(config, dtype, 20)
    return module, jax.jit(module.init)(jax.random.key(0), INPUTS)


@both_encoders
def test_dropout_follows_deterministic_and_the_dropout_stream(config):
    module, variables = build(config)
    assert list(variables) == ["params"]

    def apply(variables, seed, deterministic):
        return module.apply(variables, INPUTS, deterministic=deterministic, rngs={"dropout": jax.random.key(seed)})[-1]

    run = functools.partial(jax.jit(apply, static_argnums=2), variables)
    plain = jax.jit(lambda variables: module.apply(variables, INPUTS)[-1])(variables)
    np.testing.assert_allclose(run(0, True), plain, atol=1e-6)
    np.testing.assert_array_equal(run(0, False), run(0, False))
    assert np.abs(run(0, False) - plain).max() > 1e-3
    assert np.abs(run(0, False) - run(1, False)).max() > 1e-3
    with pytest.raises(Exception, match="dropout"):
        module.apply(variables, INPUTS, deterministic=False)


@pytest.mark.parametrize("execution", [ExecutionConfig(), ExecutionConfig(scan=True, remat=True)])
def test_capture_intermediates_reaches_each_block_and_its_parts(execution):
    module, variables = build(TRANSFORMER)
    module = with_execution(module, execution)
    layers, state = jax.jit(lambda: module.apply(variables, INPUTS, capture_intermediates=True))()
    for index in range(2):
        block = state["intermediates"][f"layer_{index}"]
        np.testing.assert_array_equal(*block["__call__"], layers[index + 1])
        np.testing.assert_array_equal(*block["mlp"]["__call__"], *block["down"]["__call__"])
        np.testing.assert_array_equal(*block["self_attention"]["__call__"], *block["output"]["__call__"])


@both_encoders
@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 0.01), (jnp.bfloat16, 0.05)])
def test_jvp_equals_a_finite_difference(config, dtype, tolerance):
    module, variables = build(config, dtype)
    random = np.random.default_rng(0)
    direction = jax.tree.map(lambda x: random.normal(0, 0.1, x.shape).astype(np.float32), variables)
    _, tangent = jax.jit(lambda: jax.jvp(lambda x: module.apply(x, INPUTS)[-1], (variables,), (direction,)))()

    @jax.jit
    def moved_by(step):
        moved = jax.tree.map(lambda x, change: x + step * change, variables, direction)
        return module.clone(dtype=jnp.float32).apply(moved, INPUTS)[-1]

    difference = (moved_by(1e-3) - moved_by(-1e-3)) / 2e-3
    assert np.linalg.norm(tangent - difference) < tolerance * np.linalg.norm(difference)


@both_encoders
def test_the_nnx_bridge_runs_the_module_with_given_parameters(config):
    module, variables = build(config)
    bridged = nnx.bridge.ToNNX(module, rngs=nnx.Rngs(0, dropout=1)).lazy_init(INPUTS)
    nnx.update(bridged, variables["params"])
    np.testing.assert_allclose(bridged(INPUTS)[-1], module.apply(variables, INPUTS)[-1], atol=1e-6)
    assert np.abs(bridged(INPUTS, deterministic=False)[-1] - bridged(INPUTS)[-1]).max() > 1e-3


def test_an_encoder_is_a_layer_of_a_users_own_module():
    class Classifier(nn.Module):
        encoder: nn.Module

        @nn.compact
        def __call__(self, inputs):
            return nn.Dense(3)(self.encoder(inputs)[-1][:, 0])

    encoder, variables = build(TRANSFORMER)
    head = {"kernel": np.ones((16, 3), np.float32), "bias": np.zeros(3, np.float32)}
    logits = jax.jit(Classifier(encoder).apply)({"params": {"encoder": variables["params"], "Dense_0": head}}, INPUTS)
    np.testing.assert_allclose(logits, jax.jit(encoder.apply)(variables, INPUTS)[-1][:, 0] @ head["kernel"], atol=1e-5)
