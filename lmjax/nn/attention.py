"""Multi-head attention (Vaswani et al. 2017) over rows that each hold one or more packed texts."""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Float, Int, UInt32

from lmjax.common.arrays import AnyArray, Array
from lmjax.nn.dot_product_attention import MASKED_LOGIT, AttentionPattern, attention_logits, dot_product_attention
from lmjax.nn.dropout import fold_in
from lmjax.nn.fused_attention import FusedAttention, choose_kernel
from lmjax.nn.generation_cache import KV_CACHE, CacheAccess, write_entries
from lmjax.nn.layers import Dense, joint_projection, take_columns
from lmjax.nn.module import Module
from lmjax.nn.positions import RelativePositionBias, RotaryEmbedding
from lmjax.nn.query_blocks import map_query_blocks, needs_query_blocks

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
        cache_access: CacheAccess | None = None,
    ) -> Float[Array, "row query width"]:
        """With `query_columns`, the output is computed only for the tokens at those indices of each row."""
        kernel = None
        if cache_access is None:
            kernel = self.choose_fused_kernel(x.shape[1], has_bias=position_bias is not None)
        if kernel is None:
            heads = self.plain_attention(x, tokens, query_columns, position_bias, cache_access)
        else:
            heads = self.fused_attention(kernel, x, tokens, query_columns)
        return self.output(self.merge_heads(heads))

    @nn.nowrap
    def plain_attention(
        self,
        x: Array,
        tokens: Tokens,
        query_columns: AnyArray | None,
        position_bias: RelativePositionBias | None,
        cache_access: CacheAccess | None,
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
        if cache_access is not None:
            cached_keys = write_entries(self, f"keys_{self.layer_index}", key, cache_access)
            cached_values = write_entries(self, f"values_{self.layer_index}", value, cache_access)
            if cache_access.is_visible is not None:
                return self.attend_to_cache(query, cached_keys, cached_values, tokens, position_bias, cache_access)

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
    def attend_to_cache(
        self,
        query: Float[Array, "row beam head dim"],
        keys: Float[Array, "row head entry dim"],
        values: Float[Array, "row head entry dim"],
        query_tokens: Tokens,
        position_bias: RelativePositionBias | None,
        access: CacheAccess,
    ) -> Float[Array, "row beam head dim"]:
        """Has the newest token of each beam attend to the entries of its own text."""

        def attend_to_first(size: int) -> Array:
            assert access.is_visible is not None
            positions = access.positions[:, :size]
            key_tokens = Tokens(jnp.ones_like(positions), positions, dropout_keys=None)
            bias = jnp.where(access.is_visible[:, None, :, :size], 0.0, MASKED_LOGIT)
            if position_bias is not None:
                bias += position_bias.at(query_tokens.distances_to(key_tokens), self.execution)
            key = keys[:, :, :size].swapaxes(1, 2)
            value = values[:, :, :size].swapaxes(1, 2)
            return self.attend(query, key, value, query_tokens, key_tokens, bias)

        num_written = access.first_entry + query.shape[1]
        num_too_small = (jnp.asarray(access.read_sizes) < num_written).sum()
        return jax.lax.switch(num_too_small, [partial(attend_to_first, size) for size in access.read_sizes])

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
        if self.is_initializing() or self.stores_weights():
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
        self, x: Float[Array, "row token width"], tokens: Tokens, encoder_output: EncoderOutput, uses_cache: bool
    ) -> Float[Array, "row token width"]:
        def project(layer: Dense) -> Float[Array, "row key head dim"]:
            return self.split_heads(layer(encoder_output.hidden_states))

        def project_once(name: str, layer: Dense) -> Float[Array, "row key head dim"]:
            # The cache has the heads before the tokens, as the matmuls do, so that no step has to transpose it.
            cache = self.variable(KV_CACHE, f"{name}_{self.layer_index}", lambda: project(layer).swapaxes(1, 2))
            return cache.value.swapaxes(1, 2)

        key = project_once("keys", self.key) if uses_cache else project(self.key)
        value = project_once("values", self.value) if uses_cache else project(self.value)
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
