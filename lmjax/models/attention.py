"""Scaled dot-product attention within segments."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Float, Int, UInt32

from lmjax.arrays import AnyArray, Array
from lmjax.models.dropout import dropout, split
from lmjax.models.products import product


def attend(
    query: Float[Array, "row query head size"],
    key: Float[Array, "row key head size"],
    value: Float[Array, "row key head size"],
    query_segments: Int[AnyArray, "row query"],
    key_segments: Int[AnyArray, "row key"],
    dtype: DTypeLike,
    dropout_rate: float = 0.0,
    dropout_keys: UInt32[Array, "row query"] | None = None,
) -> Float[Array, "row query head size"]:
    """Each query averages the values of its own segment. Padding attends to padding, so no softmax is empty."""
    query, key, value = (x.swapaxes(1, 2) for x in (query * query.shape[-1] ** -0.5, key, value))
    allowed = query_segments[:, None, :, None] == key_segments[:, None, None, :]
    weights = jax.nn.softmax(product(query, key, dtype, flipped=True) + jnp.where(allowed, 0.0, -1e30))
    if dropout_keys is not None:
        weights = dropout(weights, dropout_rate, split(dropout_keys, query.shape[1]).swapaxes(1, 2))
    return product(weights, value, dtype).swapaxes(1, 2)
