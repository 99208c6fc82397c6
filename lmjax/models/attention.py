"""Scaled dot-product attention: by plain products, or by cuDNN's or the TPU's fused kernel where one applies."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int, UInt32

from lmjax.arrays import AnyArray, Array
from lmjax.models.dropout import dropout, split
from lmjax.models.products import is_narrow, product
from lmjax.target import on_each_device, target

_SPLASH_BLOCKS = (512, 256, 128)


class Packing(NamedTuple):
    """Rows that attend to themselves. A segment's tokens stand together and in order, so columns serve as positions."""

    segments: Int[AnyArray, "row token"]
    causal: bool = False
    window: int = 0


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
    logits = product(query, key, dtype, flipped=True) + jnp.where(allowed[:, None], 0.0, -1e30)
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
    packing: Packing | None = None,
) -> Float[Array, "row query head size"]:
    """Each query averages the values that it is allowed, of which there must be one.

    `packing` says the same as `allowed`, in the form that a fused kernel needs.
    """
    target().notes.setdefault("attention", "einsum")
    if packing:
        kernel = _choose_kernel(query, dtype, bias is not None, dropout_keys is not None and dropout_rate > 0)
        target().notes["attention"] = kernel
        if kernel == "splash":
            return _splash(packing, *(x.astype(dtype) for x in (query * query.shape[-1] ** -0.5, key, value)))
        if kernel == "cuDNN":
            return on_each_device(_cudnn)(*(x.astype(dtype) for x in (query, key, value)), allowed)
    # The softmax's division comes last, where there are fewer numbers to divide.
    logits = _logits(query, key, allowed, dtype, bias)
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    totals = weights.sum(-1, keepdims=True)
    if dropout_keys is not None:
        weights = dropout(weights, dropout_rate, split(dropout_keys, query.shape[2]).swapaxes(1, 2))
    return (product(weights, value.swapaxes(1, 2), dtype, narrow=True) / totals).swapaxes(1, 2)


def _choose_kernel(query: Array, dtype: DTypeLike, biased: bool, drops: bool) -> str:
    """Its name; for the plain products, with what rules the fused one out."""
    now, (_, length, _, size) = target(), query.shape
    capability = str(getattr(now.device, "compute_capability", "0"))
    if now.platform == "tpu" and (now.mesh is not None or jax.device_count() == 1):
        name, unit = "splash", _SPLASH_BLOCKS[-1]
    elif capability[:1].isdigit() and float(capability) >= 8:  # NVIDIA's, from Ampere on
        name, unit = "cuDNN", 8
    else:
        return "einsum"
    faults = {
        "is switched off": not now.fused,
        "has no attention dropout": drops,
        "has no relative positions": biased,
        "needs bfloat16": not is_narrow(dtype),
        f"needs rows of a multiple of {unit} tokens": length % unit,
        "needs heads whose size is a multiple of 8, up to 128": size % 8 or size > 128,
    }
    return next((f"einsum, since {name} {fault}" for fault, found in faults.items() if found), name)


def _cudnn(query: Array, key: Array, value: Array, allowed: Array) -> Array:
    return jax.nn.dot_product_attention(query, key, value, mask=allowed[:, None], implementation="cudnn")


def _splash(packing: Packing, query: Array, key: Array, value: Array) -> Array:
    """It does not scale the queries."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    (_, length, heads, _), window = query.shape, packing.window or None
    reach, shape = (window, 0 if packing.causal else window), (length, length)
    mask = splash.FullMask(shape) if reach == (None, None) else splash.LocalMask(shape, reach, 0)
    size = next(size for size in _SPLASH_BLOCKS if length % size == 0)
    names = "q kv kv_compute q_dkv kv_dkv kv_dkv_compute".split()
    blocks = splash.BlockSizes(**{f"block_{name}": size for name in names}, use_fused_bwd_kernel=True)  # type: ignore[arg-type]
    interpret = target().device.platform != "tpu"

    def row(query: Array, key: Array, value: Array, segments: Array) -> Array:
        kernel = splash.make_splash_mha_single_device(
            splash.MultiHeadMask([mask] * heads), block_sizes=blocks, interpret=interpret
        )
        return kernel(*(x.swapaxes(0, 1) for x in (query, key, value)), splash.SegmentIds(segments, segments))

    return on_each_device(jax.vmap(row))(query, key, value, jnp.asarray(packing.segments, jnp.int32)).swapaxes(1, 2)
