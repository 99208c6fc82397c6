"""Multi-head attention (Vaswani et al. 2017) over rows that each hold one or more packed texts."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Float, Int, UInt32

from lmjax.common.arrays import AnyArray, Array
from lmjax.nn.dot_product_attention import AttentionPattern, attention_logits, dot_product_attention
from lmjax.nn.dropout import fold_in
from lmjax.nn.fused_attention import FusedAttention, choose_kernel
from lmjax.nn.layers import Dense, joint_projection, take_columns
from lmjax.nn.module import Module
from lmjax.nn.positions import RelativePositionBias, RotaryEmbedding
from lmjax.nn.query_blocks import map_query_blocks, needs_query_blocks

KV_CACHE = "cache"
"""The Flax collection in which attention keeps its keys and values during generation."""
ATTENTION_WEIGHTS = "attention"
"""If this Flax collection is mutable, self-attention stores its weights there."""


class Tokens(NamedTuple):
    """What attention needs to know of each token, besides its vector."""

    segments: Int[AnyArray, "row token"]
    """The number of the token's text within its row. A token attends only within its own text."""
    positions: Int[AnyArray, "row token"]
    dropout_keys: UInt32[Array, "row token"] | None

    def take_columns(self, columns: Int[AnyArray, "row chosen"]) -> "Tokens":
        """Returns the same fields for only these tokens of each row."""
        return jax.tree.map(lambda field: take_columns(field, columns), self)

    def distances_to(self, keys: "Tokens") -> Int[AnyArray, "row token key"]:
        """Returns each key's position minus that of each of these tokens."""
        return keys.positions[:, None] - self.positions[:, :, None]


class EncoderOutput(NamedTuple):
    """What a decoder attends to. Each of the decoder's texts sees the encoder's text of the same segment number."""

    hidden_states: Float[Array, "row token width"]
    segments: Int[AnyArray, "row token"]


class _MultiHeadAttention(Module):
    """The fields that self-attention and cross-attention share."""

    query: Dense
    key: Dense
    value: Dense
    output: Dense
    num_heads: int
    dtype: DTypeLike
    cache_length: int
    """The number of positions in the key-value cache, or 0 for no cache."""
    layer_index: int
    """The key of this layer's entry in the cache. Layers that share their weights are one module, with one path."""

    @property
    def head_dim(self) -> int:
        return self.query.features // self.num_heads

    @nn.nowrap
    def split_heads(self, x: Float[Array, "row token _"]) -> Float[Array, "row token head dim"]:
        return x.reshape(*x.shape[:2], x.shape[2] // self.head_dim, self.head_dim)

    @nn.nowrap
    def merge_heads(self, x: Float[Array, "row token head dim"]) -> Float[Array, "row token _"]:
        return x.reshape(*x.shape[:2], -1)


class SelfAttention(_MultiHeadAttention):
    """Each token attends to the tokens of its own text. An accelerator's fused kernel is used where one applies."""

    pattern: AttentionPattern
    rotary: RotaryEmbedding | None

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "row token width"],
        tokens: Tokens,
        query_columns: Int[AnyArray, "row query"] | None = None,
        position_bias: RelativePositionBias | None = None,
    ) -> Float[Array, "row query width"]:
        """With `query_columns`, the output is computed only for the tokens at those indices of each row."""
        kernel = self.choose_fused_kernel(x.shape[1], has_bias=position_bias is not None)
        if kernel is None:
            heads = self.plain_attention(x, tokens, query_columns, position_bias)
        else:
            heads = self.fused_attention(kernel, x, tokens, query_columns)
        return self.output(self.merge_heads(heads))

    @nn.nowrap
    def plain_attention(
        self, x: Array, tokens: Tokens, query_columns: AnyArray | None, position_bias: RelativePositionBias | None
    ) -> Float[Array, "row query head dim"]:
        query_inputs = x
        query_tokens = tokens
        if query_columns is not None:
            query_inputs = take_columns(x, query_columns)
            query_tokens = tokens.take_columns(query_columns)

        query, key, value = self.project(query_inputs, x)
        if self.rotary is not None:
            query = self.rotary.rotate(query, query_tokens.positions)
            key = self.rotary.rotate(key, tokens.positions)
        if self.cache_length:
            key, value, tokens = self.update_kv_cache(key, value, tokens)

        def attend(queries: tuple[Array, Tokens]) -> Array:
            query, query_tokens = queries
            bias = None
            if position_bias is not None:
                bias = position_bias.at(query_tokens.distances_to(tokens), self.execution)
            return self.attend(query, key, value, query_tokens, tokens, bias)

        if needs_query_blocks(self.num_heads, query.shape[1], key.shape[1]) and not self.stores_weights():
            return map_query_blocks(attend, (query, query_tokens))
        return attend((query, query_tokens))

    @nn.nowrap
    def project(self, query_inputs: Array, x: Array) -> tuple[Array, Array, Array]:
        """Returns the queries of `query_inputs` and the keys and values of `x`, each as `[row, token, head, dim]`."""
        query = self.split_heads(self.query(query_inputs))
        key = self.split_heads(self.key(x))
        value = self.split_heads(self.value(x))
        return query, key, value

    @nn.nowrap
    def attend(
        self, query: Array, key: Array, value: Array, query_tokens: Tokens, key_tokens: Tokens, bias: Array | None
    ) -> Float[Array, "row query head dim"]:
        """Applies dot-product attention, with each query masked to the keys that the pattern lets it see."""
        distances = query_tokens.distances_to(key_tokens)
        mask = self.pattern.mask(query_tokens.segments[:, :, None], key_tokens.segments[:, None], distances)
        if self.stores_weights():
            logits = attention_logits(query, key, mask, self.dtype, self.execution, bias)
            self.sow(ATTENTION_WEIGHTS, "weights", jax.nn.softmax(logits))

        return dot_product_attention(
            query,
            key,
            value,
            mask,
            self.dtype,
            self.execution,
            bias=bias,
            dropout_rate=self.pattern.dropout,
            dropout_keys=fold_in(query_tokens.dropout_keys, "weights"),
        )

    @nn.nowrap
    def update_kv_cache(self, key: Array, value: Array, tokens: Tokens) -> tuple[Array, Array, Tokens]:
        """Writes the new keys and values at their positions, and returns the whole cache. A row holds one text."""
        num_rows = len(key)
        shape = (num_rows, self.cache_length)
        empty = jnp.zeros(shape + key.shape[2:], key.dtype)
        cache = self.variable(KV_CACHE, f"layer_{self.layer_index}", lambda: (empty, empty))
        cached_keys, cached_values = cache.value

        new_entries = (jnp.arange(num_rows)[:, None], tokens.positions)
        cached_keys = cached_keys.at[new_entries].set(key)
        cached_values = cached_values.at[new_entries].set(value)
        cache.value = (cached_keys, cached_values)

        positions = jnp.broadcast_to(jnp.arange(self.cache_length), shape)
        return cached_keys, cached_values, Tokens(jnp.ones(shape, int), positions, dropout_keys=None)

    @nn.nowrap
    def fused_attention(
        self, kernel: FusedAttention, x: Array, tokens: Tokens, query_columns: AnyArray | None
    ) -> Float[Array, "row query head dim"]:
        """Computes what `plain_attention` does, with one kernel after the projections."""
        qkv = self.project_jointly(x)
        if self.rotary is not None:
            qkv = self.rotary.rotate_qkv(qkv, tokens.positions)
        heads = kernel(qkv, tokens.segments, fold_in(tokens.dropout_keys, "weights"), self.execution)
        if query_columns is None:
            return heads
        return take_columns(heads, query_columns)

    @nn.nowrap
    def project_jointly(self, x: Array) -> Float[Array, "row token 3 head dim"]:
        """Returns the queries, keys and values as the one array that a fused kernel takes."""
        qkv = joint_projection([self.query, self.key, self.value], x)
        return qkv.reshape(*x.shape[:2], 3, self.num_heads, -1)

    @nn.nowrap
    def choose_fused_kernel(self, length: int, has_bias: bool) -> FusedAttention | None:
        if self.is_initializing() or self.cache_length or self.stores_weights():
            return None
        return choose_kernel(self.pattern, length, self.head_dim, self.dtype, self.execution, has_bias=has_bias)

    @nn.nowrap
    def stores_weights(self) -> bool:
        return self.is_mutable_collection(ATTENTION_WEIGHTS) and not self.is_initializing()


class CrossAttention(_MultiHeadAttention):
    """Each of a decoder's tokens attends to the encoder's output for its text."""

    dropout_rate: float

    @nn.compact
    def __call__(
        self, x: Float[Array, "row token width"], tokens: Tokens, encoder_output: EncoderOutput
    ) -> Float[Array, "row token width"]:
        def keys_and_values() -> tuple[Array, Array]:
            key = self.split_heads(self.key(encoder_output.hidden_states))
            value = self.split_heads(self.value(encoder_output.hidden_states))
            return key, value

        if self.cache_length:
            key, value = self.variable(KV_CACHE, f"layer_{self.layer_index}", keys_and_values).value
        else:
            key, value = keys_and_values()
        query = self.split_heads(self.query(x))

        query_segments = tokens.segments[:, :, None]
        is_padding = query_segments == 0  # Padding may see everything, since a softmax needs at least one key.
        mask = (query_segments == encoder_output.segments[:, None]) | is_padding
        heads = dot_product_attention(
            query,
            key,
            value,
            mask,
            self.dtype,
            self.execution,
            dropout_rate=self.dropout_rate,
            dropout_keys=fold_in(tokens.dropout_keys, "cross_weights"),
        )
        return self.output(self.merge_heads(heads))
