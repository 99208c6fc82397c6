"""Scaled dot-product attention by plain matrix products, which serve every device and every model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, UInt32

from lmjax.common.arrays import AnyArray, Array
from lmjax.nn.dropout import dropout, split_keys
from lmjax.nn.matmul import matmul


class AttentionPattern(NamedTuple):
    """Which of its own segment's tokens a query sees, and the share of its weights that dropout zeroes."""

    causal: bool = False
    window: int = 0
    """The tokens that it sees to either side, or 0 for all."""
    dropout: float = 0.0

    def allows(self, query_segments: AnyArray, key_segments: AnyArray, relative_positions: AnyArray) -> Array:
        """A relative position is the key's minus the query's. Padding is a segment too, so each query sees a key."""
        allowed = jnp.equal(query_segments, key_segments)
        if self.causal:
            allowed &= relative_positions <= 0
        if self.window:
            allowed &= jnp.abs(relative_positions) <= self.window
        return allowed


def keys_for_heads(keys: UInt32[Array, "row query"], heads: int) -> UInt32[Array, "row head query"]:
    """Gives each head of each query a dropout key of its own."""
    return split_keys(keys, heads).swapaxes(1, 2)


def attention_weights(
    query: Float[Array, "row query head size"],
    key: Float[Array, "row key head size"],
    allowed: Bool[AnyArray, "row query key"],
    dtype: DTypeLike,
    bias: Float[Array, "row head query key"] | None = None,
) -> Float[Array, "row head query key"]:
    return jax.nn.softmax(_logits(query, key, allowed, dtype, bias))


def _logits(query: Array, key: Array, allowed: AnyArray, dtype: DTypeLike, bias: Array | None) -> Array:
    query, key = (x.swapaxes(1, 2) for x in (query * query.shape[-1] ** -0.5, key))
    logits = matmul(query, key, dtype, flipped=True) + jnp.where(allowed[:, None], 0.0, -1e30)
    return logits if bias is None else logits + bias


def attend(
    query: Float[Array, "row query head size"],
    key: Float[Array, "row key head size"],
    value: Float[Array, "row key head size"],
    allowed: Bool[AnyArray, "row query key"],
    dtype: DTypeLike,
    bias: Float[Array, "row head query key"] | None = None,
    dropout_rate: float = 0.0,
    dropout_keys: UInt32[Array, "row query"] | None = None,
) -> Float[Array, "row query head size"]:
    """Each query averages the values that it is allowed, of which there must be one."""
    # The softmax's division comes last, where there are fewer numbers to divide.
    logits = _logits(query, key, allowed, dtype, bias)
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    totals = weights.sum(-1, keepdims=True)
    if dropout_keys is not None:
        weights = dropout(weights, dropout_rate, keys_for_heads(dropout_keys, query.shape[2]))
    return (matmul(weights, value.swapaxes(1, 2), dtype, narrow=True) / totals).swapaxes(1, 2)
