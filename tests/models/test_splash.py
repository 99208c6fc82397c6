"""The TPU's attention kernel: interpreted on a CPU, and lowered for a TPU."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental.pallas.ops.tpu import splash_attention

from lmjax.arrays import Inputs
from lmjax.models.attention import Packing, attend
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.target import Target
from lmjax.training.devices import make_mesh

SEGMENTS = np.repeat([1, 2, 3, 0, 1, 0], [100, 3, 200, 81, 383, 1]).reshape(2, 384)


@pytest.mark.slow
@pytest.mark.parametrize(("causal", "window"), [(False, 0), (True, 0), (False, 20)])
def test_it_attends_within_segments_as_the_formula_does(causal, window):
    *parts, probe = np.random.default_rng(0).normal(size=(4, *SEGMENTS.shape, 2, 64)).astype(np.float32)
    ahead = np.arange(384) - np.arange(384)[:, None]
    allowed = (
        (SEGMENTS[:, :, None] == SEGMENTS[:, None]) & (ahead <= 384 * (not causal)) & (abs(ahead) <= (window or 384))
    )
    tpu = Target(make_mesh(), pretend="tpu")

    def formula(query, key, value):
        scores = jnp.exp(jnp.einsum("rqhs,rkhs->rhqk", query, key) / 8) * allowed[:, None]
        return jnp.einsum("rhqk,rkhs->rqhs", scores / scores.sum(-1, keepdims=True), value)

    def fused(*parts):
        with tpu.active():
            return attend(*parts, None, jnp.bfloat16, packing=Packing(SEGMENTS, causal, window)).astype(jnp.float32)

    def with_gradients(function):
        result, pull = jax.vjp(function, *parts)
        return result, *pull(probe)

    found, expected = (jax.jit(with_gradients, static_argnums=0)(function) for function in (fused, formula))
    assert tpu.notes == {"attention": "splash"}
    for ours, theirs in zip(found, expected, strict=True):
        assert optax.tree.norm(ours - theirs) < 0.01 * optax.tree.norm(theirs)


@pytest.mark.parametrize(
    ("changes", "length", "choice"),
    [
        ({}, 128, "splash"),
        ({"attention_dropout": 0.1}, 128, "einsum, since splash has no attention dropout"),
        ({"positions": "relative"}, 128, "einsum, since splash has no relative positions"),
        ({}, 96, "einsum, since splash needs rows of a multiple of 128 tokens"),
    ],
)
def test_a_gradient_lowers_for_a_tpu_with_the_kernel_wherever_it_applies(monkeypatch, changes, length, choice):
    make = splash_attention.make_splash_mha_single_device
    monkeypatch.setattr(
        splash_attention, "make_splash_mha_single_device", lambda mask, **x: make(mask, **x | {"interpret": False})
    )
    config = TransformerConfig(**{"layers": 2, "width": 128, "heads": 2, "attention_dropout": 0.0, **changes})
    module, inputs = Transformer(config, jnp.bfloat16, 9), Inputs.blank(2, length)
    tpu = Target(make_mesh(), remat=True, scan=True, pretend="tpu")
    params = jax.eval_shape(module.init, jax.random.key(0), inputs)["params"]
    with tpu.active():
        gradient = jax.grad(lambda x: module.apply({"params": x}, inputs, jnp.zeros(2, jnp.uint32))[-1].sum())
        text = jax.jit(gradient).trace(params).lower(lowering_platforms=("tpu",)).as_text()
    assert tpu.notes["attention"] == choice and ("tpu_custom_call" in text) == (choice == "splash")
