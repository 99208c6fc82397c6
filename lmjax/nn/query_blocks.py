"""Plain attention on very long rows, for one block of queries at a time, so that its logits fit in memory."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
from jaxtyping import Float

from lmjax.common.arrays import Array

Queries = TypeVar("Queries")

_MAX_LOGITS_PER_ROW = 1 << 30  # These take 4 GiB, and are what 16 heads have for 8,192 tokens.
_BLOCK_SIZE = 256


def needs_query_blocks(num_heads: int, num_queries: int, num_keys: int) -> bool:
    """Tells whether one row's logits are too many to hold at once. Those of an exported model are always held whole."""
    if jax.export.is_symbolic_dim(num_keys):
        return False
    return num_heads * num_queries * num_keys > _MAX_LOGITS_PER_ROW


def map_query_blocks(attend: Callable[[Queries], Array], queries: Queries) -> Float[Array, "row query head dim"]:
    """Returns `attend(queries)`, where each of the arrays in `queries` is `[row, query, ...]`.

    The backward pass computes each block's logits again, so it too holds only one block's.
    """
    num_rows, num_queries = jax.tree.leaves(queries)[0].shape[:2]
    block_size = math.gcd(num_queries, _BLOCK_SIZE)
    blocks = jax.tree.map(lambda x: x.reshape(num_rows, -1, block_size, *x.shape[2:]).swapaxes(0, 1), queries)
    outputs = jax.lax.map(jax.checkpoint(attend, prevent_cse=False), blocks)
    return outputs.swapaxes(0, 1).reshape(num_rows, num_queries, *outputs.shape[3:])
