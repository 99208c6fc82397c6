"""The fused attention kernels: in Pallas's interpreter on a CPU, and as they are on an accelerator."""

import logging
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.common.arrays import Inputs
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.nn import flash_attention, fused_attention, splash_attention
from lmjax.nn.attention import AttentionPattern
from lmjax.nn.dot_product_attention import keys_for_heads
from lmjax.nn.dropout import dropout
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.fused_attention import choose_kernel
from lmjax.training.mesh import make_mesh

GROUPED_QUERIES = {"layers": 1, "heads": 4, "head_size": 16, "key_value_heads": 2, "query_key_norm": True}
GROUPED_QUERIES |= {"causal": True, "positions": "rotary", "rms_norm": True}


def execution_for(platform, **options):
    return ExecutionConfig(
        make_mesh(), simulated_platform=None if jax.default_backend() == platform else platform, **options
    )


def relative_error(found, expected):
    return optax.tree.norm(optax.tree.sub(found, expected)) / optax.tree.norm(expected)


def allowed_pairs(segments, pattern):
    ahead = np.arange(segments.shape[1]) - np.arange(segments.shape[1])[:, None]
    allowed = segments[:, :, None] == segments[:, None]
    return allowed & ~(pattern.causal & (ahead > 0)) & (abs(ahead) <= (pattern.window or np.inf))


@pytest.mark.parametrize(
    ("platform", "length", "pattern"),
    [
        ("gpu", 192, AttentionPattern()),
        ("gpu", 160, AttentionPattern(causal=True, dropout=0.3)),
        ("gpu", 160, AttentionPattern(window=33, dropout=0.1)),
        pytest.param("tpu", 384, AttentionPattern(), marks=pytest.mark.slow),
        pytest.param("tpu", 384, AttentionPattern(causal=True), marks=pytest.mark.slow),
        pytest.param("tpu", 384, AttentionPattern(window=20), marks=pytest.mark.slow),
    ],
)
def test_a_kernel_attends_within_segments_as_the_formula_does(platform, length, pattern):
    segments = np.repeat([1, 2, 3, 0, 1, 0], [50, 3, length - 94, 41, length - 1, 1]).reshape(2, length)
    random = np.random.default_rng(0)
    qkv, probe = (random.normal(size=(2, length, *shape)).astype(np.float32) for shape in ((3, 2, 64), (2, 64)))
    keys = random.integers(2**32, size=segments.shape, dtype=np.uint32)
    execution = execution_for(platform)

    def formula(qkv):
        scores = jnp.exp(jnp.einsum("rqhs,rkhs->rhqk", qkv[:, :, 0], qkv[:, :, 1]) / 8)
        scores *= allowed_pairs(segments, pattern)[:, None]
        weights = dropout(scores / scores.sum(-1, keepdims=True), pattern.dropout, keys_for_heads(keys, 2))
        return jnp.einsum("rhqk,rkhs->rqhs", weights, qkv[:, :, 2])

    def fused(qkv):
        kernel = choose_kernel(pattern, length, 64, jnp.bfloat16, execution, has_bias=False)
        return kernel(qkv.astype(jnp.bfloat16), segments, keys, execution).astype(jnp.float32)

    def with_gradients(function):
        result, backward = jax.vjp(function, qkv)
        return result, *jnp.unstack(backward(probe)[0], axis=2)

    found, expected = (jax.jit(with_gradients, static_argnums=0)(function) for function in (fused, formula))
    assert execution.chosen_kernels == {"attention": {"gpu": "flash", "tpu": "splash"}[platform]}
    for ours, theirs in zip(found, expected, strict=True):
        assert relative_error(ours, theirs) < 0.01


@given(st.lists(st.integers(1, 32), max_size=6), st.booleans(), st.sampled_from([0, 1, 4, 5]))
def test_flash_attention_visits_every_block_that_holds_a_visible_key(ends, causal, window):
    segments = (np.searchsorted(sorted(ends), np.arange(32), side="right")[None] + 1) % (len(ends) + 1)
    pattern = AttentionPattern(causal, window)
    needed = allowed_pairs(segments, pattern).reshape(8, 4, 8, 4).any((1, 3))
    visited = np.asarray(flash_attention._visible_blocks(jnp.asarray(segments), pattern, 4)[0])
    np.testing.assert_array_equal(visited, needed)


@pytest.mark.parametrize(
    ("changes", "at"),
    [
        ({}, np.array([[0, 40], [3, 7]])),
        ({"positions": "rotary", "norm": "pre", "bias": False, "gated": True, "local_window": 9}, None),
        pytest.param(GROUPED_QUERIES, None, marks=pytest.mark.slow),
    ],
)
def test_a_gpus_bf16_transformer_has_the_outputs_and_gradients_of_fp32_with_the_same_dropout(changes, at):
    random = np.random.default_rng(0)
    config = TransformerConfig(**{"layers": 2, "width": 32, "heads": 2, "feed_forward": 48, "init_std": 0.2, **changes})
    lengths = [20, 35, 9, 64]
    segments = np.repeat([1, 2, 0, 1], lengths).reshape(2, 64)
    positions = np.concatenate([np.arange(length) for length in lengths]).reshape(2, 64)
    ids = random.integers(50, size=segments.shape)
    inputs, keys = Inputs(ids, segments, positions, ids % 2), jnp.arange(2, dtype=jnp.uint32)
    shapes = jax.eval_shape(Transformer(config, vocab_size=50).init, jax.random.key(0), inputs)["params"]
    params = jax.tree.map(lambda x: random.normal(x.ndim == 1, 0.2, x.shape).astype(np.float32), shapes)
    probe = random.normal(size=(2, 64 if at is None else 2, 32)).astype(np.float32)

    def run(dtype, execution):
        def both(params):
            module = Transformer(config, dtype, 50, execution=execution)
            output, backward = jax.vjp(lambda x: module.apply({"params": x}, inputs, keys, at)[-1], params)
            return output, backward(probe)[0]

        return jax.jit(both)(params)

    gpu = execution_for("gpu")
    (output, gradient), (exact_output, exact_gradient) = run(jnp.bfloat16, gpu), run(jnp.float32, ExecutionConfig())
    assert gpu.chosen_kernels["attention"] == "flash" and output.dtype == jnp.float32
    assert relative_error(output, exact_output) < 0.02
    assert relative_error(gradient, exact_gradient) < 0.05


def refuses(*arguments):
    raise NotImplementedError("no such instruction")


def ignores_segments(qkv, segments, *arguments, kernel=flash_attention.flash_attention):
    return kernel(qkv, jnp.ones_like(segments), *arguments)


@pytest.mark.parametrize(
    ("kernel", "choice"),
    [
        (flash_attention.flash_attention, "flash"),
        (refuses, "einsum, since flash failed on a small batch (NotImplementedError: no such instruction)"),
        (ignores_segments, "einsum, since flash differs from plain attention by"),
    ],
)
def test_a_kernel_is_checked_once_and_plain_attention_replaces_a_faulty_one(monkeypatch, caplog, kernel, choice):
    monkeypatch.setattr(ExecutionConfig, "has_real_devices", True)
    monkeypatch.setattr(flash_attention, "flash_attention", kernel)
    module = Transformer(TransformerConfig(layers=2, width=16, heads=1, feed_forward=8), jnp.bfloat16, 9)
    inputs, gpu = Inputs.blank(1, 32), execution_for("gpu")
    params = jax.eval_shape(module.init, jax.random.key(0), inputs)
    fused_attention._check.cache_clear()
    with caplog.at_level(logging.WARNING, "lmjax"):
        program = str(jax.make_jaxpr(lambda params: module.clone(execution=gpu).apply(params, inputs))(params))
    fused_attention._check.cache_clear()
    assert gpu.chosen_kernels["attention"].startswith(choice)
    assert ("pallas_call" in program) == (choice == "flash")
    assert caplog.text.count("Plain attention is used") == (choice != "flash")


def test_a_gpu_gets_plain_attention_from_a_jax_without_the_kernels_backend(monkeypatch):
    monkeypatch.setattr(fused_attention, "find_spec", lambda name: None)
    monkeypatch.setattr(ExecutionConfig, "device", SimpleNamespace(platform="gpu", compute_capability="9.0"))
    gpu = ExecutionConfig(make_mesh())
    assert choose_kernel(AttentionPattern(), 64, 64, jnp.bfloat16, gpu, has_bias=False) is None
    assert gpu.chosen_kernels["attention"].startswith("einsum, since flash needs Pallas's triton backend")


@pytest.mark.parametrize(
    ("platform", "changes", "length", "choice"),
    [
        ("tpu", {}, 128, "splash"),
        ("tpu", {"attention_dropout": 0.1}, 128, "einsum, since splash has no attention dropout"),
        ("tpu", {"positions": "relative"}, 128, "einsum, since splash has no relative positions"),
        (
            "gpu",
            {"positions": "disentangled", "convolution_size": 3},
            64,
            "einsum, since flash has no relative positions",
        ),
        ("tpu", {}, 96, "einsum, since splash needs rows of a multiple of 128 tokens"),
        ("gpu", {}, 40, "einsum, since flash needs rows of a multiple of 32 tokens"),
        ("gpu", {"head_size": 24}, 64, "einsum, since flash takes no heads of size 24"),
    ],
)
def test_a_gradient_lowers_with_the_kernel_wherever_it_applies(monkeypatch, platform, changes, length, choice):
    interpreted = splash_attention.splash_attention
    monkeypatch.setattr(splash_attention, "splash_attention", lambda *given: interpreted(*given[:-1], False))
    config = TransformerConfig(**{"layers": 2, "width": 128, "heads": 2, "attention_dropout": 0.0, **changes})
    module, inputs = Transformer(config, jnp.bfloat16, 9), Inputs.blank(2, length)
    execution = execution_for(platform, remat=True, scan=True)
    params = jax.eval_shape(module.init, jax.random.key(0), inputs)["params"]
    module = module.clone(execution=execution)
    gradient = jax.grad(lambda x: module.apply({"params": x}, inputs, jnp.zeros(2, jnp.uint32))[-1].sum())
    text = jax.jit(gradient).trace(params).lower(lowering_platforms=("tpu",)).as_text()
    assert execution.chosen_kernels["attention"] == choice and ("tpu_custom_call" in text) == (choice == "splash")
