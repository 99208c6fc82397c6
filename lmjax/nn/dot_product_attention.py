"""Scaled dot-product attention by plain matmuls, which works on every device and for every model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, UInt32

from lmjax.common.arrays import AnyArray, Array
from lmjax.nn.dropout import dropout, split_keys
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.nn.matmul import activation_dtype, matmul
from lmjax.nn.operators import operator

MASKED_LOGIT = -1e30


class AttentionPattern(NamedTuple):
    """Which tokens of its own text a query attends to, and the dropout rate of the attention weights."""

    causal: bool = False
    window: int = 0
    """How many tokens a query sees to either side, or 0 for all."""
    dropout: float = 0.0

    def mask(self, query_segments: AnyArray, key_segments: AnyArray, relative_positions: AnyArray) -> Array:
        """Tells which queries may attend to which keys. A relative position is the key's minus the query's.

        Padding counts as a segment too, so that every query has a key to attend to.
        """
        mask = jnp.equal(query_segments, key_segments)
        if self.causal:
            mask &= relative_positions <= 0
        if self.window:
            mask &= jnp.abs(relative_positions) <= self.window
        return mask


@operator
def dot_product_attention(
    query: Float[Array, "row query head dim"],
    key: Float[Array, "row key head dim"],
    value: Float[Array, "row key head dim"],
    mask: Bool[AnyArray, "row query key"],
    dtype: DTypeLike,
    execution: ExecutionConfig = DEFAULT_EXECUTION,
    *,
    bias: Float[Array, "row head query key"] | None = None,
    dropout_rate: float = 0.0,
    dropout_keys: UInt32[Array, "row query"] | None = None,
) -> Float[Array, "row query head dim"]:
    """Returns `softmax(query @ key.T / sqrt(dim) + bias) @ value`. The mask must allow each query at least one key."""
    logits = attention_logits(query, key, mask, dtype, execution, bias)
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    totals = weights.sum(-1, keepdims=True)
    if dropout_keys is not None:
        weights = dropout(weights, dropout_rate, keys_for_heads(dropout_keys, query.shape[2]), execution)
    output = matmul(weights, value.swapaxes(1, 2), dtype, execution, output_dtype=activation_dtype(dtype, execution))
    # The softmax's division comes last, where there are fewer numbers to divide.
    return (output / totals).swapaxes(1, 2)


def attention_logits(
    query: Float[Array, "row query head dim"],
    key: Float[Array, "row key head dim"],
    mask: Bool[AnyArray, "row query key"],
    dtype: DTypeLike,
    execution: ExecutionConfig,
    bias: Float[Array, "row head query key"] | None,
) -> Float[Array, "row head query key"]:
    """Returns the scores whose softmax is the attention weights."""
    query = query * query.shape[-1] ** -0.5
    logits = matmul(query.swapaxes(1, 2), key.swapaxes(1, 2), dtype, execution, transpose_rhs=True)
    logits += jnp.where(mask[:, None], 0.0, MASKED_LOGIT)
    if bias is not None:
        logits += bias
    return logits


def keys_for_heads(dropout_keys: UInt32[Array, "row query"], num_heads: int) -> UInt32[Array, "row head query"]:
    """Gives each head of each query a dropout key of its own."""
    return split_keys(dropout_keys, num_heads).swapaxes(1, 2)
