"""Cross-entropy, and helpers for losses that are kept as `(sum, weight)`, whose quotient is the mean loss."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from lmjax.common.arrays import AnyArray, Array


def weighted_sum(losses: Float[Array, "*batch"], weights: Float[AnyArray, "*batch"]) -> tuple[Array, Array]:
    """Returns the sum of the weighted losses and the sum of the weights, whose quotient is the mean loss."""
    return jnp.sum(losses * weights), jnp.sum(weights, dtype=jnp.float32)


def mask_by_weight(x: Float[Array, "..."], weights: Float[AnyArray, "*batch"]) -> Array:
    """Zeroes `x` where the weight is zero. The gradient is zero there too, even if a NaN flows back."""
    trailing_axes = tuple(range(weights.ndim, x.ndim))
    return jnp.where(jnp.expand_dims(weights != 0, trailing_axes), x, 0)


def cross_entropy(
    logits: Float[Array, "*batch classes"], labels: Int[AnyArray, "*batch"], smoothing: float = 0.0
) -> Float[Array, "*batch"]:
    """Returns each label's loss in fp32. With `smoothing`, that share of the label is spread over all classes."""
    return _cross_entropy(smoothing, logits, jnp.asarray(labels))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _cross_entropy(smoothing: float, logits: Array, labels: Array) -> Array:
    """Computes the loss with a custom VJP, since JAX's autodiff takes two more passes over the logits."""
    losses, _ = _forward(smoothing, logits, labels)
    return losses


def _forward(smoothing: float, logits: Array, labels: Array) -> tuple[Array, tuple[Array, ...]]:
    max_logit = logits.max(-1, keepdims=True).astype(jnp.float32)
    normalizer = jnp.exp(logits - max_logit).sum(-1, keepdims=True)
    target_logit = jnp.take_along_axis(logits, labels[..., None], -1, mode="clip")
    if smoothing:
        mean_logit = logits.mean(-1, keepdims=True, dtype=jnp.float32)
        target_logit = (1 - smoothing) * target_logit.astype(jnp.float32) + smoothing * mean_logit
    losses = jnp.log(normalizer) + max_logit - target_logit
    return losses[..., 0], (logits, max_logit, normalizer, labels)


def _backward(smoothing: float, residuals: tuple[Array, ...], gradient: Array) -> tuple[Array, None]:
    logits, max_logit, normalizer, labels = residuals
    gradient = gradient[..., None]
    is_label = jnp.arange(logits.shape[-1]) == labels[..., None]
    target_gradient = jnp.where(is_label, gradient, 0)
    if smoothing:
        target_gradient = (1 - smoothing) * target_gradient + smoothing / logits.shape[-1] * gradient
    # XLA sees that these exponentials are those of the forward pass, and keeps them or not as suits the device.
    logits_gradient = jnp.exp(logits - max_logit) * (gradient / normalizer) - target_gradient
    return logits_gradient.astype(logits.dtype), None


_cross_entropy.defvjp(_forward, _backward)
