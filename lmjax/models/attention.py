"""Scaled dot-product attention."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, UInt32

from lmjax.arrays import AnyArray, Array
from lmjax.models.dropout import dropout, split
from lmjax.models.products import is_narrow, product


def attention_weights(
    query: Float[Array, "row query head size"],
    key: Float[Array, "row key head size"],
    allowed: Bool[AnyArray, "row query key"],
    dtype: DTypeLike,
    bias: Float[Array, "row head query key"] | None = None,
) -> Float[Array, "row head query key"]:
    query, key = (x.swapaxes(1, 2) for x in (query * query.shape[-1] ** -0.5, key))
    logits = product(query, key, dtype, flipped=True) + jnp.where(allowed[:, None], 0.0, -1e30)
    return jax.nn.softmax(logits if bias is None else logits + bias)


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
    if (dropout_keys is None or not dropout_rate) and bias is None and _suits_cudnn(query, key, dtype):
        query, key, value = (x.astype(dtype) for x in (query, key, value))
        return jax.nn.dot_product_attention(query, key, value, mask=allowed[:, None], implementation="cudnn")
    weights = attention_weights(query, key, allowed, dtype, bias)
    if dropout_keys is not None:
        weights = dropout(weights, dropout_rate, split(dropout_keys, query.shape[2]).swapaxes(1, 2))
    return product(weights, value.swapaxes(1, 2), dtype, narrow=True).swapaxes(1, 2)


def _suits_cudnn(query: Array, key: Array, dtype: DTypeLike) -> bool:
    """Its fused kernel needs bf16, an NVIDIA GPU from Ampere on, and sizes that it has tiles for."""
    capability = str(getattr(jax.devices()[0], "compute_capability", "0"))
    (_, length, _, size), recent = query.shape, capability[:1].isdigit() and float(capability) >= 8
    return recent and is_narrow(dtype) and query.shape == key.shape and length % 8 == size % 8 == 0 and size <= 128
