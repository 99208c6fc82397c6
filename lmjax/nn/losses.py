"""Losses as a sum and a weight."""

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from lmjax.common.arrays import AnyArray, Array


def weighted_sum(losses: Float[Array, "*batch"], weights: Float[AnyArray, "*batch"]) -> tuple[Array, Array]:
    return jnp.sum(losses * weights), jnp.sum(weights, dtype=jnp.float32)


def mask_by_weight(x: Float[Array, "..."], weights: Float[AnyArray, "*batch"]) -> Array:
    """Zero where the weight is, and so is the gradient, even if what comes back is NaN."""
    return jnp.where(jnp.expand_dims(weights != 0, tuple(range(weights.ndim, x.ndim))), x, 0)


def cross_entropy(
    logits: Float[Array, "*batch classes"], targets: Int[AnyArray, "*batch"], smoothing: float = 0.0
) -> Float[Array, "*batch"]:
    """With `smoothing`, that share of the target is spread evenly over all classes. The losses are in fp32."""
    losses = _cross_entropy(logits, jnp.asarray(targets))
    if not smoothing:
        return losses
    logits = logits.astype(jnp.float32)
    return (1 - smoothing) * losses + smoothing * (jax.nn.logsumexp(logits, -1) - logits.mean(-1))


@jax.custom_vjp
def _cross_entropy(logits: Array, targets: Array) -> Array:
    """JAX's own rule takes two more passes over the logits."""
    return _forward(logits, targets)[0]


def _forward(logits: Array, targets: Array) -> tuple[Array, tuple[Array, ...]]:
    top = logits.max(-1, keepdims=True).astype(jnp.float32)
    total = jnp.exp(logits - top).sum(-1, keepdims=True)
    chosen = jnp.take_along_axis(logits, targets[..., None], -1, mode="clip")
    return (jnp.log(total) + top - chosen)[..., 0], (logits, top, total, targets)


def _backward(saved: tuple[Array, ...], gradient: Array) -> tuple[Array, None]:
    """XLA sees that the exponentials are those of the forward pass, and keeps them or not as suits the device."""
    logits, top, total, targets = saved
    gradient = gradient[..., None]
    is_target = jnp.arange(logits.shape[-1]) == targets[..., None]
    to_logits = jnp.exp(logits - top) * (gradient / total) - jnp.where(is_target, gradient, 0)
    return to_logits.astype(logits.dtype), None


_cross_entropy.defvjp(_forward, _backward)
