"""Prunes a transformer down to its lowest layers, and to the most useful neurons of each MLP."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import Inputs, Params
from lmjax.finetuning.distillation.student import Student, fit_linear
from lmjax.inference.jax_runner import JaxRunner
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.layers import ACTIVATIONS
from lmjax.nn.module import with_execution
from lmjax.tokenizers.encoding import TokenSequence

_MEASURED_TOKENS = 6000
_PRIOR_SAMPLES = 100


def prune(student: Student, shape: TransformerConfig, texts: Sequence[TokenSequence]) -> Student:
    """Prunes the student to the shape. The neurons are ranked by their activations on the first of the `texts`."""
    config = student.config
    assert isinstance(config, TransformerConfig)
    dropped = {f"layer_{index}" for index in range(shape.layers, config.layers)}
    encoder = {name: part for name, part in student.encoder.items() if name not in dropped}
    if shape.feed_forward < config.feed_forward:
        module = Transformer(replace(shape, feed_forward=config.feed_forward), jnp.float32, student.vocab_size)
        for name, activations in _mlp_activations(module, encoder, texts).items():
            encoder[name] = narrow_mlp(encoder[name], np.concatenate(activations, dtype=np.float32), shape.feed_forward)
    return replace(student, config=shape, encoder=encoder)


def narrow_mlp(block: Params, activations: Float[np.ndarray, "token neuron"], size: int) -> Params:
    """Returns a block whose MLP keeps only the `size` neurons that move its output most.

    The MLP's second layer is then refitted to the outputs of the whole MLP, to make up for the dropped neurons.
    """
    down = block["down"]["kernel"]
    importance = activations.std(axis=0) * np.linalg.norm(down, axis=1)
    kept = np.sort(np.argsort(-importance)[:size])
    fitted = fit_linear(activations[:, kept], activations @ down, down[kept], _PRIOR_SAMPLES)

    narrowed = dict(block)
    for name in block.keys() & {"up", "gate"}:
        narrowed[name] = {kind: np.ascontiguousarray(value[..., kept]) for kind, value in block[name].items()}
    narrowed["down"] = {"kernel": fitted["kernel"]}
    if "bias" in block["down"]:
        narrowed["down"]["bias"] = block["down"]["bias"] + fitted["bias"]
    return narrowed


def _mlp_activations(
    module: Transformer, encoder: Params, texts: Sequence[TokenSequence]
) -> dict[str, list[Float[np.ndarray, "token neuron"]]]:
    """Returns the hidden values of each block's MLP for some thousands of tokens, in several arrays."""
    activation = ACTIVATIONS[module.config.activation]

    def forward(params: Params, inputs: Inputs, execution: ExecutionConfig) -> dict[str, Any]:
        _, state = with_execution(module, execution).apply(
            {"params": params}, inputs, capture_intermediates=lambda layer, method: layer.name in ("up", "gate")
        )
        by_block = {}
        for name, layers in state["intermediates"].items():
            # A block that all layers share is called several times, of which the last stands for all.
            hidden = activation(layers["up"]["__call__"][-1])
            if "gate" in layers:
                hidden *= layers["gate"]["__call__"][-1]
            by_block[name] = hidden.astype(jnp.bfloat16)
        return by_block

    total_tokens = np.cumsum([len(text.ids) for text in texts[:_MEASURED_TOKENS]])
    sample = texts[: int(total_tokens.searchsorted(_MEASURED_TOKENS)) + 1]
    activations: dict[str, list[np.ndarray]] = defaultdict(list)
    for packed, by_block in JaxRunner(forward, module.config.max_length).run(jax.device_put(encoder), sample):
        for name, hidden in by_block.items():
            activations[name] += packed.per_token(hidden)
    return activations
