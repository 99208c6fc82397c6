"""The key-value cache of generation, in which the beams of a prompt share one row.

A row's entries are those of its prompt, and then one for each beam at each step. An entry never moves. Where a beam
is replaced by a copy of another, it is only told to attend to that one's entries.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from lmjax.common.arrays import Array

KV_CACHE = "cache"
"""The Flax collection in which attention keeps its keys and values during generation."""
_FEWEST_STEPS_READ = 16


class CacheAccess(NamedTuple):
    """How one call of a decoder writes and reads the cache. Its tokens are a prompt, or the newest of each beam."""

    positions: Int[Array, "row entry"]
    """The position of each entry's token in its text."""
    first_entry: Int[Array, ""] | int = 0
    """Where the keys and values of the call's tokens are written."""
    is_visible: Bool[Array, "row beam entry"] | None = None
    """The entries that each beam attends to. It is None for a prompt, which attends only to itself."""
    read_sizes: tuple[int, ...] = ()
    """Attention reads the smallest of these numbers of entries that includes all the written ones."""


def read_sizes(prompt_length: int, max_steps: int, num_beams: int) -> tuple[int, ...]:
    """Returns numbers of entries that double up to the whole cache. Most texts end long before they fill it."""
    steps = [_FEWEST_STEPS_READ]
    while steps[-1] < max_steps:
        steps.append(2 * steps[-1])
    return tuple(prompt_length + min(count, max_steps) * num_beams for count in steps)


def write_entries(
    module: nn.Module, name: str, new: Float[Array, "row token head dim"], access: CacheAccess
) -> Float[Array, "row head entry dim"]:
    """Adds keys or values to the module's cache of that name, and returns the whole cache."""
    num_rows, _, num_heads, head_dim = new.shape
    shape = (num_rows, num_heads, access.positions.shape[1], head_dim)
    cache = module.variable(KV_CACHE, name, jnp.zeros, shape, new.dtype)
    cache.value = jax.lax.dynamic_update_slice_in_dim(cache.value, new.swapaxes(1, 2), access.first_entry, axis=2)
    return cache.value
