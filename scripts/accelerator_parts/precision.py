"""A pretraining loss and its gradient in bf16, against the same in exact fp32."""

from typing import Any

import jax
import numpy as np
from benchmarks.settings import start_jax
from benchmarks.steps import random_batches

from accelerator_parts.comparison import check_limits, relative_error
from accelerator_parts.sizes import sized_preset

_LIMITS = {"loss_error": 0.005, "gradient_error": 0.05}


def check(device: str, preset: str) -> dict[str, Any]:
    """Returns the errors of bf16. Both passes have the same weights, batch and dropout."""
    start_jax(device)
    config = sized_preset(preset, device, {"model.vector_start": 0.0, "train.batch_size": 8})
    in_bf16, (batch,) = random_batches(config, "bfloat16", 1)
    in_fp32, _ = random_batches(config, "float32", 0)
    params = in_fp32.init()
    loss, gradient = _loss_and_gradient(in_bf16, params, batch)
    with jax.default_matmul_precision("highest"):  # a GPU otherwise rounds fp32 operands to TF32
        exact_loss, exact_gradient = _loss_and_gradient(in_fp32, params, batch)
    errors = {
        "loss_error": relative_error(loss, exact_loss),
        "gradient_error": relative_error(gradient, exact_gradient),
    }
    return check_limits(errors, _LIMITS)


def _loss_and_gradient(objective: Any, params: Any, batch: Any) -> tuple[Any, Any]:
    def loss(params: Any, batch: Any, dropout_keys: jax.Array) -> jax.Array:
        terms = objective.loss(params, batch, dropout_keys)
        return sum(scale * terms[name][0] / terms[name][1] for name, scale in objective.loss_weights.items())

    return jax.jit(jax.value_and_grad(loss))(params, batch, np.arange(len(batch["tokens"]), dtype=np.uint32))
