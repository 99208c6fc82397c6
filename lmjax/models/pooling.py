"""Pools an encoder's hidden states into one vector for each text.

A row may hold several texts, called segments. `segment_masks[row, segment, token]` tells which tokens each one has.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, UInt32

from lmjax.common.arrays import AnyArray, Array, Inputs
from lmjax.models.encoders import Encoder
from lmjax.nn.layers import ACTIVATIONS, take_columns
from lmjax.nn.matmul import matmul

POOLERS: dict[str | None, Callable[[Array], Array]] = {
    "pooler": jnp.tanh,
    "relu_pooler": jax.nn.relu,
    "gelu_pooler": ACTIVATIONS["gelu"],
}
"""A pooler is a dense layer over the first token. These are the activations of BERT's, DistilBERT's and ELECTRA's."""

SegmentMasks = Bool[AnyArray, "row segment token"]


def encode_and_pool(
    encoder: Encoder,
    inputs: Inputs,
    max_segments: int,
    pooling: str,
    layer: int = -1,
    dropout_keys: UInt32[Array, " row"] | None = None,
    skipped_tokens: int | Array = 0,
) -> Float[Array, "row segment width"]:
    """Runs a bound encoder and pools one of its layers. It computes no more of the last layer than pooling reads."""
    segment_masks = inputs.segment_masks(max_segments)
    reads_one_token = pooling in ("cls", "last", *POOLERS)
    if layer == -1 and reads_one_token and not _may_skip(skipped_tokens):
        return encoder(inputs, dropout_keys, output_columns=_pooled_columns(segment_masks, pooling))[-1]
    return pool_tokens(encoder(inputs, dropout_keys)[layer], segment_masks, pooling, skipped_tokens)


def pool_tokens(
    tokens: Float[Array, "row token width"], segment_masks: SegmentMasks, pooling: str, skipped_tokens: int | Array = 0
) -> Float[Array, "row segment width"]:
    """Returns one vector for each segment, which is zeros where a row has fewer segments.

    Modes that are joined by "+" are concatenated. The first `skipped_tokens` of each segment, its prompt, are left out.
    """
    ranks = jnp.cumsum(segment_masks, axis=-1)
    if _may_skip(skipped_tokens):
        segment_masks = segment_masks & (ranks > skipped_tokens)
    vectors = [_pool_by_mode(tokens, segment_masks, ranks, mode) for mode in pooling.split("+")]
    return jnp.concatenate(vectors, axis=-1)


def mean_pool(
    tokens: Float[Array, "row token width"], weights: Float[AnyArray, "row segment token"]
) -> Float[Array, "row segment width"]:
    """Returns the weighted mean of the tokens for each segment. The weights may be a boolean mask."""
    return matmul(weights, tokens, jnp.float32) / jnp.maximum(weights.sum(-1, keepdims=True), 1)


def _may_skip(skipped_tokens: int | Array) -> bool:
    """An exported model gets the number as an input, so it is not known while the model is traced."""
    return isinstance(skipped_tokens, jax.Array) or skipped_tokens > 0


def _pool_by_mode(
    tokens: Array, segment_masks: SegmentMasks, ranks: Array, mode: str
) -> Float[Array, "row segment width"]:
    """Pools in one way. `ranks` is each token's position in its segment, counted from 1."""
    if mode == "mean":
        return mean_pool(tokens, segment_masks)
    if mode == "sqrt_mean":
        return mean_pool(tokens, segment_masks) * jnp.sqrt(segment_masks.sum(-1, keepdims=True))
    if mode == "weighted_mean":
        return mean_pool(tokens, segment_masks * ranks)
    if mode == "max":
        vectors = jnp.where(segment_masks[..., None], tokens[:, None], -jnp.inf).max(2)
    else:
        vectors = take_columns(tokens, _pooled_columns(segment_masks, mode))
    return jnp.where(segment_masks.any(-1, keepdims=True), vectors, 0)


def _pooled_columns(segment_masks: SegmentMasks, pooling: str) -> Int[AnyArray, "row segment"]:
    """Returns the column of each segment's first token, or for "last" that of its last token."""
    first_columns = segment_masks.argmax(-1)
    if pooling != "last":
        return first_columns
    lengths = segment_masks.sum(-1)
    return first_columns + jnp.maximum(lengths - 1, 0)
