"""What only an accelerator computes: bf16 results inside the blocks, and cuDNN's attention."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from lmjax.arrays import Inputs
from lmjax.models.attention import attend
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig

pytestmark = pytest.mark.gpu

SEGMENTS = np.array([[1] * 20 + [2] * 15 + [0] * 5, [1] * 40, [0] * 40])


def relative_error(found, expected):
    return optax.tree.norm(optax.tree.sub(found, expected)) / optax.tree.norm(expected)


def test_cudnn_attends_within_segments_as_float64_numpy_does():
    query, key, value = np.random.default_rng(0).normal(size=(3, *SEGMENTS.shape, 2, 32))
    scores = np.exp(np.einsum("rqhs,rkhs->rhqk", query, key) / 32**0.5)
    scores *= SEGMENTS[:, None, :, None] == SEGMENTS[:, None, None, :]
    expected = np.einsum("rhqk,rkhs->rqhs", scores / scores.sum(-1, keepdims=True), value)

    fused = jax.jit(lambda *parts: attend(*parts, SEGMENTS[:, :, None] == SEGMENTS[:, None], jnp.bfloat16))
    assert "cudnn" in fused.lower(query, key, value).as_text()
    assert relative_error(fused(query, key, value).astype(jnp.float32), expected) < 0.01


@pytest.mark.parametrize("changes", [{}, {"attention_dropout": 0.0}, {"attention_dropout": 0.0, "positions": "rotary"}])
def test_bf16_gradients_are_those_of_fp32_to_bf16s_precision(changes):
    random = np.random.default_rng(0)
    config = TransformerConfig(layers=2, width=64, heads=2, feed_forward=128, init_std=0.1, **changes)
    ids = random.integers(50, size=SEGMENTS.shape)
    inputs, keys = Inputs(ids, SEGMENTS, np.indices(ids.shape)[1], ids % 2), jnp.arange(3, dtype=jnp.uint32)
    params, probe = Transformer(config, vocab_size=50).init(jax.random.key(0), inputs), random.normal(size=(40, 64))

    def gradient(dtype):
        module = Transformer(config, dtype, 50)
        return jax.jit(jax.grad(lambda p: (module.apply({"params": p}, inputs, keys)[-1] * probe).sum()))(
            params["params"]
        )

    assert relative_error(gradient(jnp.bfloat16), gradient(jnp.float32)) < 0.03
