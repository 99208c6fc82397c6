"""Flash attention (Dao 2023) on packed rows for NVIDIA GPUs, as two Pallas kernels: forward and backward.

Each instance of a kernel takes one block of one head's tokens, and loops over the blocks that those tokens can see.
No array of all queries by all keys is written. The backward kernel computes the weights and their dropout again.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Bool, Float, Int, UInt32

from lmjax.common.arrays import Array
from lmjax.nn.dot_product_attention import AttentionPattern
from lmjax.nn.dropout import is_kept

_QUERY, _KEY, _VALUE = range(3)
_MASKED = -1e30  # It is finite, so that a block which a query cannot see at all gives no NaN.
_LOG2_E = math.log2(math.e)  # Logits are in base 2, since a GPU has an instruction for exp2.

Ref = Any
"""A kernel's view of one row and one head of an array in the GPU's memory."""


class _StaticArgs(NamedTuple):
    """What a kernel is compiled for, besides its arrays' shapes."""

    pattern: AttentionPattern
    block_size: int
    interpret: bool


class _RowInfo(NamedTuple):
    """The kernels' inputs for each row of the batch, besides the queries, keys and values."""

    segments: Int[Array, "row token"]
    dropout_keys: UInt32[Array, "row head token"]
    visible_keys: Int[Array, "row block 2"]
    """For each block of queries, the start and the end of the range of blocks whose keys it can see."""
    visible_queries: Int[Array, "row block 2"]
    """For each block of keys, the same for the queries that can see it."""


class _Tokens(NamedTuple):
    """A block of tokens, laid along one axis of a tile of attention weights."""

    columns: Array
    segments: Array
    dropout_keys: Array


def flash_attention(
    qkv: Float[Array, "row token 3 head dim"],
    segments: Int[Array, "row token"],
    dropout_keys: UInt32[Array, "row head token"],
    pattern: AttentionPattern,
    block_size: int,
    interpret: bool,
) -> Float[Array, "row token head dim"]:
    """Each token attends to those of its own segment. With `interpret`, the kernels run as plain JAX."""
    visible = _visible_blocks(segments, pattern, block_size)
    rows = _RowInfo(segments, dropout_keys, _ranges(visible), _ranges(visible.mT))
    return _attention(_StaticArgs(pattern, block_size, interpret), qkv, rows)


def _visible_blocks(segments: Array, pattern: AttentionPattern, block_size: int) -> Bool[Array, "row queries keys"]:
    """Tells for each pair of blocks whether any of the first's queries may see any of the second's keys."""
    # Padding is segment 0 and comes last in a row. It gets the largest number, so each block's range stays narrow.
    numbers = jnp.where(segments == 0, jnp.iinfo(segments.dtype).max, segments)
    blocks = numbers.reshape(len(segments), -1, block_size)
    lowest = blocks.min(-1)
    highest = blocks.max(-1)
    visible = (lowest[:, :, None] <= highest[:, None]) & (highest[:, :, None] >= lowest[:, None])
    indices = jnp.arange(blocks.shape[1])
    blocks_ahead = indices - indices[:, None]
    if pattern.causal:
        visible &= blocks_ahead <= 0
    if pattern.window:
        blocks_in_window = math.ceil(pattern.window / block_size)
        visible &= jnp.abs(blocks_ahead) <= blocks_in_window
    return visible


def _ranges(visible: Bool[Array, "row block other"]) -> Int[Array, "row block 2"]:
    """Returns, for each block, the first visible block and the one after the last."""
    start = visible.argmax(-1)
    end = visible.shape[-1] - visible[..., ::-1].argmax(-1)
    return jnp.stack([start, end], axis=-1).astype(jnp.int32)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attention(static: _StaticArgs, qkv: Array, rows: _RowInfo) -> Array:
    return _forward(static, qkv, rows)[0]


def _forward(static: _StaticArgs, qkv: Array, rows: _RowInfo) -> tuple[Array, tuple]:
    row_count, length, _, heads, size = qkv.shape
    specs = _BlockSpecs.of(qkv)
    output, logsumexp = pl.pallas_call(
        partial(_forward_kernel, static),
        out_shape=[
            jax.ShapeDtypeStruct((row_count, length, heads, size), qkv.dtype),
            jax.ShapeDtypeStruct((row_count, heads, length), jnp.float32),
        ],
        in_specs=[specs.qkv, specs.rows],
        out_specs=[specs.token_vectors, specs.token_scalars],
        name="flash_attention_forward",
        **_launch_arguments(static, qkv),
    )(qkv, rows)
    return output, (qkv, rows, output, logsumexp)


def _backward(static: _StaticArgs, saved: tuple, output_gradient: Array) -> tuple[Array, None]:
    qkv, rows, output, logsumexp = saved
    # The softmax's gradient needs the weighted mean of each query's weight gradients, which the paper calls D.
    # That mean equals the dot product of the query's output and the output's gradient.
    mean_gradients = (output.astype(jnp.float32) * output_gradient).sum(-1).mT
    specs = _BlockSpecs.of(qkv)
    qkv_gradient = pl.pallas_call(
        partial(_backward_kernel, static),
        out_shape=jax.ShapeDtypeStruct(qkv.shape, qkv.dtype),
        in_specs=[specs.qkv, specs.rows, specs.token_vectors, specs.token_scalars, specs.token_scalars],
        out_specs=specs.qkv,
        name="flash_attention_backward",
        **_launch_arguments(static, qkv),
    )(qkv, rows, output_gradient, logsumexp, mean_gradients)
    return qkv_gradient, None


_attention.defvjp(_forward, _backward)


class _BlockSpecs(NamedTuple):
    """For each kind of array, the `BlockSpec` that selects the row and the head of one kernel instance."""

    qkv: pl.BlockSpec
    token_vectors: pl.BlockSpec
    """For an array `[row, token, head, size]`."""
    token_scalars: pl.BlockSpec
    """For an array `[row, head, token]`."""
    rows: Any
    """A `_RowInfo` that holds a spec in each field."""

    @classmethod
    def of(cls, qkv: Array) -> "_BlockSpecs":
        _, length, _, _, size = qkv.shape
        scalars = pl.BlockSpec((None, None, length), lambda block, head, row: (row, head, 0))
        segments = pl.BlockSpec((None, length), lambda block, head, row: (row, 0))
        ranges = pl.BlockSpec((None, None, 2), lambda block, head, row: (row, block, 0))
        return cls(
            qkv=pl.BlockSpec((None, length, 3, None, size), lambda block, head, row: (row, 0, 0, head, 0)),
            token_vectors=pl.BlockSpec((None, length, None, size), lambda block, head, row: (row, 0, head, 0)),
            token_scalars=scalars,
            rows=_RowInfo(segments, scalars, ranges, ranges),  # type: ignore[arg-type]
        )


def _launch_arguments(static: _StaticArgs, qkv: Array) -> dict[str, Any]:
    """Gives the arguments of `pallas_call` that both kernels share.

    The blocks of one head come first in the grid, so they run side by side and find their keys in the cache.
    """
    row_count, length, _, heads, _ = qkv.shape
    grid = (length // static.block_size, heads, row_count)
    if static.interpret:
        return {"grid": grid, "interpret": True}
    from jax.experimental.pallas import triton  # JAX 0.12.2 has dropped it, but still interprets the kernels.

    return {"grid": grid, "compiler_params": triton.CompilerParams(num_warps=4, num_stages=2)}


def _forward_kernel(static: _StaticArgs, qkv: Ref, rows: Any, output: Ref, logsumexp: Ref) -> None:
    """Computes the online softmax: a running maximum, total and weighted sum for each query, over the key blocks."""
    own_block = pl.program_id(0)
    own = _slice(static, own_block)
    query = qkv[own, _QUERY, :]
    queries = _tokens(static, rows, own_block, axis=0)

    def add_keys(block: Array, running: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        old_max, total, accumulator = running
        other = _slice(static, block)
        keys = _tokens(static, rows, block, axis=1)
        logits = _logits(static, query, qkv[other, _KEY, :], queries, keys)
        row_max = jnp.maximum(old_max, logits.max(1))
        rescaling = jnp.exp2(old_max - row_max)
        weights = jnp.exp2(logits - row_max[:, None])
        total = rescaling * total + weights.sum(1)
        accumulator = rescaling[:, None] * accumulator
        kept_weights = _dropout(static, weights, queries, keys)
        accumulator += _dot(kept_weights, qkv[other, _VALUE, :])
        return row_max, total, accumulator

    zeros = jnp.zeros(static.block_size, jnp.float32)
    start = (zeros + _MASKED, zeros, jnp.zeros(query.shape, jnp.float32))
    row_max, total, accumulator = jax.lax.fori_loop(rows.visible_keys[0], rows.visible_keys[1], add_keys, start)
    output[own, :] = (accumulator / total[:, None]).astype(output.dtype)
    logsumexp[own] = row_max + jnp.log2(total)


def _backward_kernel(
    static: _StaticArgs,
    qkv: Ref,
    rows: Any,
    output_gradient: Ref,
    logsumexp: Ref,
    mean_gradients: Ref,
    qkv_gradient: Ref,
) -> None:
    """Takes its block first as queries and then as keys, so that no two instances add to the same gradient."""
    own_block = pl.program_id(0)
    own = _slice(static, own_block)
    zeros = jnp.zeros((static.block_size, qkv.shape[-1]), jnp.float32)
    scale = qkv.shape[-1] ** -0.5

    query = qkv[own, _QUERY, :]
    own_gradient = output_gradient[own, :]
    own_logsumexp = logsumexp[own][:, None]
    own_mean_gradients = mean_gradients[own][:, None]
    own_queries = _tokens(static, rows, own_block, axis=0)

    def add_keys(block: Array, query_gradient: Array) -> Array:
        """Adds one key block's part of the gradient of this instance's queries, in tiles `[query, key]`."""
        other = _slice(static, block)
        keys = _tokens(static, rows, block, axis=1)
        other_key = qkv[other, _KEY, :]
        logits = _logits(static, query, other_key, own_queries, keys)
        weights = jnp.exp2(logits - own_logsumexp)
        weight_gradients = _dot(own_gradient, qkv[other, _VALUE, :], transpose_rhs=True)
        logit_gradients = weights * (_dropout(static, weight_gradients, own_queries, keys) - own_mean_gradients)
        return query_gradient + _dot(logit_gradients, other_key)

    query_gradient = jax.lax.fori_loop(rows.visible_keys[0], rows.visible_keys[1], add_keys, zeros)
    qkv_gradient[own, _QUERY, :] = (scale * query_gradient).astype(qkv_gradient.dtype)

    key = qkv[own, _KEY, :]
    value = qkv[own, _VALUE, :]
    own_keys = _tokens(static, rows, own_block, axis=0)

    def add_queries(block: Array, gradients: tuple[Array, Array]) -> tuple[Array, Array]:
        """Adds one query block's part of the gradients of this instance's keys and values, in tiles `[key, query]`."""
        key_gradient, value_gradient = gradients
        other = _slice(static, block)
        queries = _tokens(static, rows, block, axis=1)
        other_query = qkv[other, _QUERY, :]
        other_gradient = output_gradient[other, :]
        logits = _logits(static, key, other_query, queries, own_keys)
        weights = jnp.exp2(logits - logsumexp[other][None])
        weight_gradients = _dot(value, other_gradient, transpose_rhs=True)
        weight_gradients = _dropout(static, weight_gradients, queries, own_keys)
        logit_gradients = weights * (weight_gradients - mean_gradients[other][None])
        key_gradient += _dot(logit_gradients, other_query)
        value_gradient += _dot(_dropout(static, weights, queries, own_keys), other_gradient)
        return key_gradient, value_gradient

    key_gradient, value_gradient = jax.lax.fori_loop(
        rows.visible_queries[0], rows.visible_queries[1], add_queries, (zeros, zeros)
    )
    qkv_gradient[own, _KEY, :] = (scale * key_gradient).astype(qkv_gradient.dtype)
    qkv_gradient[own, _VALUE, :] = value_gradient.astype(qkv_gradient.dtype)


def _slice(static: _StaticArgs, block: Array) -> pl.Slice:
    return pl.Slice(block * static.block_size, static.block_size)


def _tokens(static: _StaticArgs, rows: Any, block: Array, axis: int) -> _Tokens:
    """Loads a block's tokens, to run down a tile (axis 0) or across it (axis 1)."""
    place = _slice(static, block)
    columns = block * static.block_size + jnp.arange(static.block_size, dtype=jnp.int32)
    fields = (columns, rows.segments[place], rows.dropout_keys[place])
    return _Tokens(*(jnp.expand_dims(field, 1 - axis) for field in fields))


def _logits(static: _StaticArgs, down: Array, across: Array, queries: _Tokens, keys: _Tokens) -> Array:
    """Returns the scaled tile `down @ across.T`, masked where the query may not see the key."""
    logits = _dot(down, across, transpose_rhs=True) * (_LOG2_E * down.shape[-1] ** -0.5)
    allowed = static.pattern.mask(queries.segments, keys.segments, keys.columns - queries.columns)
    return jnp.where(allowed, logits, _MASKED)


def _dropout(static: _StaticArgs, tile: Array, queries: _Tokens, keys: _Tokens) -> Array:
    rate = static.pattern.dropout
    if rate == 0:
        return tile
    kept = is_kept(queries.dropout_keys, keys.columns.astype(jnp.uint32), rate)
    return jnp.where(kept, tile * (1 / (1 - rate)), 0.0)


def _dot(left: Array, right: Array, transpose_rhs: bool = False) -> Array:
    """Multiplies in the type of `right`, and sums in fp32."""
    summed_axes = ((1,), (1 if transpose_rhs else 0,))
    return jax.lax.dot_general(
        left.astype(right.dtype), right, (summed_axes, ((), ())), preferred_element_type=jnp.float32
    )
