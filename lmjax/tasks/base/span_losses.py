"""The loss of an answer that is a span of a passage. `answer_spans.py` describes the windows' features."""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from lmjax.common.arrays import Array, Inputs, NamedArrays


def span_losses(outputs: NamedArrays, features: NamedArrays, inputs: Inputs) -> Float[Array, "row window"]:
    """Returns each window's mean cross-entropy of the start and the end, over its passage and its first token."""
    windows_per_row = features.segment["weight"].shape[1]
    # Each row of a batch packs several windows, so these arrays are [row, window, token, start or end].
    logits = outputs.token["logits"][:, None]
    is_in_window = inputs.segment_masks(windows_per_row)[..., None]
    is_candidate = (features.token["passage"] | (inputs.positions == 0))[:, None, :, None]
    is_target = features.token["edges"][:, None]

    log_normalizer = jax.nn.logsumexp(jnp.where(is_in_window & is_candidate, logits, -1e9), axis=2)
    target_logits = jnp.where(is_in_window & is_target, logits, 0).sum(axis=2)
    return (log_normalizer - target_logits).mean(axis=-1)
