"""Dropout and other noise from a counter hash.

A key is a uint32 for each vector. What is dropped depends on the key alone, so not on how rows are spread over devices
or micro-batches. The hash is also several times cheaper than JAX's threefry, which matters on a CPU.
"""

import zlib
from typing import overload

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, UInt32

from lmjax.arrays import Array


def _hash(keys: Array, counter: Array | np.uint32) -> Array:
    """MurmurHash3's finalizer over a Weyl sequence."""
    x = keys + counter * jnp.uint32(0x9E3779B9)
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def split(keys: UInt32[Array, "*batch"], count: int) -> UInt32[Array, "*batch count"]:
    return _hash(keys[..., None], jnp.arange(count, dtype=jnp.uint32))


def label(name: str) -> np.uint32:
    return np.uint32(zlib.crc32(name.encode()))


@overload
def fork(keys: Array, name: str | Array | np.uint32) -> Array: ...
@overload
def fork(keys: None, name: str | Array | np.uint32) -> None: ...
def fork(keys: Array | None, name: str | Array | np.uint32) -> Array | None:
    """Independent keys for one named use. Inside a loop, the name is given by its `label`."""
    return None if keys is None else _hash(keys, label(name) if isinstance(name, str) else name)


def gumbel(keys: UInt32[Array, "*batch"], count: int) -> Float[Array, "*batch count"]:
    """Added to logits, it makes their maximum a sample from their softmax."""
    return -jnp.log(-jnp.log(((split(_hash(keys, np.uint32(0)), count) >> 9) + 0.5) * 2.0**-23))


def dropout(x: Float[Array, "*batch width"], rate: float, keys: UInt32[Array, "*batch"] | None) -> Array:
    """Zeroes a share of `x` and scales up the rest. Without keys, as in inference, it does nothing."""
    if keys is None or rate == 0:
        return x
    return jnp.where(split(keys, x.shape[-1]) >= jnp.uint32(int(rate * 2**32)), x * (1 / (1 - rate)), 0)
