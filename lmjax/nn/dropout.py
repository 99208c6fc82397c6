"""Dropout and other noise from a counter hash.

A key is a uint32 for each vector. What is dropped depends on the key alone, so not on how rows are spread over devices
or micro-batches. The hash is also several times cheaper than JAX's threefry, which matters on a CPU.
"""

import zlib
from functools import partial
from typing import overload

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, UInt32

from lmjax.common.arrays import Array
from lmjax.nn.execution import target


def _hash(keys: Array, counter: Array | np.uint32) -> Array:
    """MurmurHash3's finalizer over a Weyl sequence."""
    x = keys + counter * jnp.uint32(0x9E3779B9)
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def split_keys(keys: UInt32[Array, "*batch"], count: int) -> UInt32[Array, "*batch count"]:
    return _hash(keys[..., None], jnp.arange(count, dtype=jnp.uint32))


def hash_name(name: str) -> np.uint32:
    return np.uint32(zlib.crc32(name.encode()))


@overload
def fold_in(keys: Array, name: str | Array | np.uint32) -> Array: ...
@overload
def fold_in(keys: None, name: str | Array | np.uint32) -> None: ...
def fold_in(keys: Array | None, name: str | Array | np.uint32) -> Array | None:
    """Independent keys for one named use. Inside a loop, the name is given by its `label`."""
    return None if keys is None else _hash(keys, hash_name(name) if isinstance(name, str) else name)


def gumbel(keys: UInt32[Array, "*batch"], count: int) -> Float[Array, "*batch count"]:
    """Added to logits, it makes their maximum a sample from their softmax."""
    return -jnp.log(-jnp.log(((split_keys(_hash(keys, np.uint32(0)), count) >> 9) + 0.5) * 2.0**-23))


def is_kept(keys: UInt32[Array, "..."], columns: UInt32[Array, "..."], rate: float) -> Bool[Array, "..."]:
    """Tells whether dropout keeps the element in this column of the vector that has this key."""
    return _hash(keys, columns) >= jnp.uint32(int(rate * 2**32))


def dropout(x: Float[Array, "*batch width"], rate: float, keys: UInt32[Array, "*batch"] | None) -> Array:
    """Zeroes a share of `x` and scales up the rest. Without keys, as in inference, it does nothing."""
    if keys is None or rate == 0:
        return x
    if target().platform == "cpu":
        return _drop(rate, x, keys)
    return _drop_without_saved_mask(rate, x, keys)


def _drop(rate: float, x: Array, keys: Array) -> Array:
    kept = is_kept(keys[..., None], jnp.arange(x.shape[-1], dtype=jnp.uint32), rate)
    # In bf16 the factor itself would be rounded, which would bias every element alike.
    scaled = x.astype(jnp.promote_types(x.dtype, jnp.float32)) * (1 / (1 - rate))
    return jnp.where(kept, scaled.astype(x.dtype), 0)


_drop_without_saved_mask = jax.custom_jvp(_drop, nondiff_argnums=(0,))


@_drop_without_saved_mask.defjvp
def _hash_again(rate: float, arguments: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """Has the backward pass make the mask again, since an accelerator hashes faster than it stores and loads one."""
    x, keys = arguments
    # The checkpoint keeps JAX from saving the mask, and the barrier keeps XLA from reusing the forward pass's.
    drop_again = jax.checkpoint(partial(_drop, rate), prevent_cse=False)
    return _drop(rate, x, keys), drop_again(tangents[0], jax.lax.optimization_barrier(keys))
