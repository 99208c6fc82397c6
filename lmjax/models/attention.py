"""Scaled dot-product attention within segments."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Float, Int, UInt32

from lmjax.arrays import AnyArray, Array
from lmjax.models.dropout import dropout, split
from lmjax.models.products import is_narrow, product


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
    allowed = query_segments[:, None, :, None] == key_segments[:, None, None, :]
    if (dropout_keys is None or not dropout_rate) and _suits_cudnn(query, key, dtype):
        query, key, value = (x.astype(dtype) for x in (query, key, value))
        return jax.nn.dot_product_attention(query, key, value, mask=allowed, implementation="cudnn")
    query, key, value = (x.swapaxes(1, 2) for x in (query * query.shape[-1] ** -0.5, key, value))
    weights = jax.nn.softmax(product(query, key, dtype, flipped=True) + jnp.where(allowed, 0.0, -1e30))
    if dropout_keys is not None:
        weights = dropout(weights, dropout_rate, split(dropout_keys, query.shape[1]).swapaxes(1, 2))
    return product(weights, value, dtype, narrow=True).swapaxes(1, 2)


def _suits_cudnn(query: Array, key: Array, dtype: DTypeLike) -> bool:
    """Its fused kernel needs bf16, an NVIDIA GPU from Ampere on, and sizes that it has tiles for."""
    capability = str(getattr(jax.devices()[0], "compute_capability", "0"))
    (_, length, _, size), recent = query.shape, capability[:1].isdigit() and float(capability) >= 8
    return recent and is_narrow(dtype) and query.shape == key.shape and length % 8 == size % 8 == 0 and size <= 128
