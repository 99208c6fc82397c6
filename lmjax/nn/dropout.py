"""Dropout and other noise, whose random bits are a hash of a key and a counter.

A dropout key is one uint32 for each row, or for each vector in a row. What is dropped depends on the key alone, so
training gives the same result however its rows are divided among devices and micro-batches. The hash is also several
times cheaper than JAX's threefry, which matters on a CPU. Keys of None mean that dropout is off.
"""

import zlib
from functools import partial
from typing import overload

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, UInt32

from lmjax.common.arrays import Array
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig


def row_dropout_keys(
    module: nn.Module, num_rows: int, dropout_keys: UInt32[Array, " row"] | None, deterministic: bool | None
) -> UInt32[Array, " row"] | None:
    """Returns the dropout keys for a call of an encoder, or None if dropout is off.

    With `deterministic=False` and no keys given, they are drawn from the module's "dropout" stream, as usual in Flax.
    """
    if deterministic:
        return None
    if deterministic is None or dropout_keys is not None:
        return dropout_keys
    return jax.random.bits(module.make_rng("dropout"), (num_rows,), jnp.uint32)


@overload
def split_keys(keys: Array, count: int) -> Array: ...
@overload
def split_keys(keys: None, count: int) -> None: ...
def split_keys(keys: UInt32[Array, "*batch"] | None, count: int) -> UInt32[Array, "*batch count"] | None:
    """Derives `count` independent keys from each key, such as one for each token of a row."""
    if keys is None:
        return None
    return _hash(keys[..., None], jnp.arange(count, dtype=jnp.uint32))


@overload
def fold_in(keys: Array, name: str | Array | np.uint32) -> Array: ...
@overload
def fold_in(keys: None, name: str | Array | np.uint32) -> None: ...
def fold_in(keys: Array | None, name: str | Array | np.uint32) -> Array | None:
    """Derives independent keys for one named use. Inside a `jax.lax.scan`, pass the name's `hash_name` instead."""
    if keys is None:
        return None
    if isinstance(name, str):
        name = hash_name(name)
    return _hash(keys, name)


def hash_name(name: str) -> np.uint32:
    """Returns the number that stands for a name in `fold_in`."""
    return np.uint32(zlib.crc32(name.encode()))


def dropout(
    x: Float[Array, "*batch width"],
    rate: float,
    keys: UInt32[Array, "*batch"] | None,
    execution: ExecutionConfig = DEFAULT_EXECUTION,
) -> Float[Array, "*batch width"]:
    """Zeroes a share of `x` and scales up the rest. Without keys, as in inference, it returns `x`."""
    if keys is None or rate == 0:
        return x
    if execution.platform == "cpu":
        return _drop(rate, x, keys)
    return _drop_without_saved_mask(rate, x, keys)


def is_kept(keys: UInt32[Array, "..."], columns: UInt32[Array, "..."], rate: float) -> Bool[Array, "..."]:
    """Tells whether dropout keeps the element in this column of the vector that has this key."""
    return _hash(keys, columns) >= jnp.uint32(int(rate * 2**32))


def gumbel(keys: UInt32[Array, "*batch"], count: int) -> Float[Array, "*batch count"]:
    """Returns Gumbel noise. The largest of some logits plus this noise is a sample from their softmax."""
    bits = split_keys(_hash(keys, np.uint32(0)), count)
    uniform = ((bits >> 9) + 0.5) * 2.0**-23
    return -jnp.log(-jnp.log(uniform))


def _hash(keys: Array, counter: Array | np.uint32) -> Array:
    """Applies MurmurHash3's finalizer to the key plus a multiple of the counter."""
    x = keys + counter * jnp.uint32(0x9E3779B9)
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def _drop(rate: float, x: Array, keys: Array) -> Array:
    kept = is_kept(keys[..., None], jnp.arange(x.shape[-1], dtype=jnp.uint32), rate)
    # In bf16 the factor itself would be rounded, which would bias every element alike.
    scaled = x.astype(jnp.promote_types(x.dtype, jnp.float32)) * (1 / (1 - rate))
    return jnp.where(kept, scaled.astype(x.dtype), 0)


_drop_without_saved_mask = jax.custom_jvp(_drop, nondiff_argnums=(0,))


@_drop_without_saved_mask.defjvp
def _drop_jvp(rate: float, arguments: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """Recomputes the mask in the backward pass, which on an accelerator is faster than storing and loading it."""
    x, keys = arguments
    # The checkpoint keeps JAX from saving the mask, and the barrier keeps XLA from reusing the forward pass's.
    drop_again = jax.checkpoint(partial(_drop, rate), prevent_cse=False)
    return _drop(rate, x, keys), drop_again(tangents[0], jax.lax.optimization_barrier(keys))
