"""Losses as a sum and a weight."""

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from lmjax.arrays import AnyArray, Array


def weighted(losses: Float[Array, "*batch"], weights: Float[AnyArray, "*batch"]) -> tuple[Array, Array]:
    return jnp.sum(losses * weights), jnp.sum(weights, dtype=jnp.float32)


def cross_entropy(
    logits: Float[Array, "*batch classes"], targets: Int[AnyArray, "*batch"], smoothing: float = 0.0
) -> Float[Array, "*batch"]:
    """With `smoothing`, that share of the target is spread evenly over all classes."""
    chosen = jnp.where(jnp.arange(logits.shape[-1]) == targets[..., None], logits, 0).sum(-1)
    if smoothing:
        chosen = (1 - smoothing) * chosen + smoothing * logits.mean(-1)
    return jax.nn.logsumexp(logits, axis=-1) - chosen
