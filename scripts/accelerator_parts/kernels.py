"""The GPU's fused attention kernel against the plain products. A CPU runs the kernel in Pallas's interpreter."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from benchmarks.settings import start_jax

import lmjax
from accelerator_parts.comparison import check_limits, relative_error
from lmjax.models.transformer import Transformer
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.training.mesh import make_mesh

_VOCAB_SIZE = 512
_HEADS = 2
# Rounding to bf16 gives errors near 0.01. A window that is off by one, or other dropout, gives far more.
_LIMITS = {"output_error": 0.02, "gradient_error": 0.05}


def check(
    device: str, length: int, head_size: int, causal: bool = False, window: int = 0, dropout: float = 0.0
) -> dict[str, Any]:
    """Compares a small transformer's outputs, and the gradient of each of its tensors, with and without the kernel."""
    start_jax(device)
    width = _HEADS * head_size
    config = lmjax.TransformerConfig(
        layers=2 if window else 1,  # the first layer is always global
        width=width,
        heads=_HEADS,
        feed_forward=width,
        max_length=length,
        token_types=0,
        bias=False,  # the keys' bias has no gradient but rounding
        causal=causal,
        local_window=window,
        dropout=0.0,
        attention_dropout=dropout,
        init_std=width**-0.5,  # so that attention is far from uniform
    )
    model = Transformer(config, jnp.bfloat16, _VOCAB_SIZE)
    random = np.random.default_rng(0)
    inputs = _packed_rows(length, random)
    params = jax.jit(model.init)(jax.random.key(0), inputs)["params"]
    dropout_keys = random.integers(2**32, size=len(inputs.ids), dtype=np.uint32)
    cotangent = random.standard_normal((*inputs.ids.shape, width), np.float32)

    def run(execution: ExecutionConfig) -> tuple[Any, Any]:
        def score(params: Any, inputs: lmjax.Inputs, dropout_keys: jax.Array) -> tuple[jax.Array, jax.Array]:
            layers: Any = with_execution(model, execution).apply({"params": params}, inputs, dropout_keys)
            outputs = jnp.where(inputs.segments[..., None] > 0, layers[-1], 0)
            return jnp.sum(outputs * cotangent), outputs

        return jax.jit(jax.grad(score, has_aux=True))(params, inputs, dropout_keys)

    pretend = "gpu" if device == "cpu" else None
    fused = ExecutionConfig(make_mesh(), fused_attention=True, simulated_platform=pretend)
    gradients, outputs = run(fused)
    plain_gradients, plain_outputs = run(
        ExecutionConfig(make_mesh(), fused_attention=False, simulated_platform=pretend)
    )
    gradient_errors = jax.tree.leaves(jax.tree.map(relative_error, gradients, plain_gradients))
    errors = {"output_error": relative_error(outputs, plain_outputs), "gradient_error": float(np.max(gradient_errors))}
    return check_limits(errors, _LIMITS) | require_fused(fused.chosen_kernels["attention"])


def require_fused(attention: str) -> dict[str, str]:
    """Returns the attention kernel's name as a result, with the key "error" unless it is the GPU's fused one."""
    if attention == "flash":
        return {"attention": attention}
    return {"attention": attention, "error": f"The fused kernel should apply, but attention ran as: {attention}."}


def _packed_rows(length: int, random: np.random.Generator) -> lmjax.Inputs:
    """Returns a row with one text, rows whose texts end at odd columns with and without padding, and an empty row."""
    third = length // 3
    rows = [[length], [third + 1, 1, length - third - 2], [5, third, third - 3], []]
    segments = np.zeros((len(rows), length), np.int32)
    positions = np.zeros_like(segments)
    for row, text_lengths in enumerate(rows):
        start = 0
        for segment, size in enumerate(text_lengths, 1):
            segments[row, start : start + size] = segment
            positions[row, start : start + size] = np.arange(size)
            start += size
    ids = random.integers(1, _VOCAB_SIZE, segments.shape, np.int32) * (segments > 0)
    return lmjax.Inputs(ids, segments, positions, np.zeros_like(ids))
