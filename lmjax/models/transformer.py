"""The one transformer: an encoder, a causal model or a decoder, as its config says."""

from dataclasses import replace
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Float, Int, UInt32

from lmjax.common.arrays import AnyArray, Array, Inputs, Role
from lmjax.models.transformer_config import TransformerConfig
from lmjax.nn.attention import AttentionPattern, attend, attention_weights
from lmjax.nn.dropout import dropout, fold_in, hash_name, split_keys
from lmjax.nn.execution import spread, target, whole
from lmjax.nn.fused_attention import FusedAttention, choose_kernel
from lmjax.nn.layer_stack import run_layers
from lmjax.nn.layers import ACTIVATIONS, Dense, Norm, declare_param, joint_projection
from lmjax.nn.matmul import activation_dtype, matmul
from lmjax.nn.positions import distance_buckets, rotate, rotate_qkv, sinusoids

CACHE, ATTENTION = "cache", "attention"
"""Flax collections. Where one is mutable, blocks keep their keys and values in it, or their attention weights."""


def take_columns(
    x: Float[AnyArray, "row token ..."], at: Int[AnyArray, "row chosen"]
) -> Float[Array, "row chosen ..."]:
    return jax.vmap(lambda row, columns: row[columns])(x, at)


def _in_other_text(inputs: Inputs) -> Array:
    ids, segments, types = (jnp.asarray(x)[:, :, None] for x in (inputs.ids, inputs.segments, inputs.token_types))
    return ((ids == ids.mT) & (segments == segments.mT) & (types != types.mT)).any(-1)


class EncoderOutput(NamedTuple):
    """What a decoder attends to: each of its segments sees the encoder's segment of that number."""

    vectors: Float[Array, "row token width"]
    segments: Int[AnyArray, "row token"]


class _Tokens(NamedTuple):
    """What a block must know about each token, besides its vector."""

    segments: AnyArray
    positions: AnyArray
    keys: Array | None


class Part(nn.Module):
    """A module whose layers follow the transformer's config."""

    config: TransformerConfig
    dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def dense(self, name: str, features: int, role: Role = Role.MATRIX) -> Dense:
        return Dense(features, self.dtype, self.config.bias, self.config.init_std, role, name=name)

    @nn.nowrap
    def norm(self, name: str) -> Norm:
        return Norm(self.config.norm_epsilon, self.config.bias, self.config.rms_norm, name=name)

    @nn.nowrap
    def table(self, name: str, rows: int, width: int, scale: float = 1.0) -> Array:
        init = nn.initializers.normal(self.config.init_std * scale)
        return whole(jnp.asarray(declare_param(self, name, init, (rows, width), Role.TABLE)))


class Embeddings(Part):
    vocab_size: int = 0

    @nn.compact
    def __call__(self, inputs: Inputs, keys: Array | None, table: Array | None) -> Float[Array, "row token width"]:
        c, width = self.config, self.config.embedding_dim
        scale = width**0.5 if c.decoder_layers and c.tied else 1.0  # such a model divides its logits by that
        x = (self.table("tokens", self.vocab_size, width, scale) if table is None else table)[inputs.ids]
        if c.token_types:
            x += self.table("token_types", c.token_types, width)[jnp.minimum(inputs.token_types, c.token_types - 1)]
        if c.case_feature:
            x += self.table("cases", 3, width)[0 if inputs.cases is None else inputs.cases]
        if c.match_feature:
            x += self.table("matches", 2, width)[_in_other_text(inputs).astype(jnp.int32)]
        if c.positions == "learned":
            x += self.table("positions", c.max_length, width)[inputs.positions]
        elif c.positions == "sinusoidal":  # scaled to the size of fresh embeddings, which they would drown
            x += sinusoids(inputs.positions, width, c.max_length) * (c.init_std * 2**0.5)
        x = x.astype(activation_dtype(self.dtype))
        if c.embedding_norm:
            x = self.norm("norm")(x)
        x = dropout(x, c.embedding_dropout_rate, keys)
        return self.dense("projection", c.width, Role.TABLE)(x).astype(x.dtype) if c.embedding_width else x


class Block(Part):
    """Attention, in a decoder also to the encoder, and a feed-forward layer; each with a residual and a norm."""

    room: int = 0

    @nn.compact
    def __call__(
        self,
        x: Array,
        tokens: _Tokens,
        layer: int,
        at: AnyArray | None,
        distances: Array | None,
        memory: EncoderOutput | None,
    ) -> Array:
        c = self.config
        pre = c.norm == "pre"
        normed = layer == 0 and c.embedding_norm and not c.shared  # by the embeddings' own norm
        context = self.norm("attention_norm")(x) if pre and not normed else x
        asking = tokens
        if at is not None:
            x, asking = jax.tree.map(lambda field: take_columns(field, at), (x, tokens))
        mixed = self.attention(context, tokens, layer, at, distances)
        x += dropout(mixed, c.dropout, fold_in(asking.keys, "attention"))
        if not pre:
            x = self.norm("attention_norm")(x)

        def residual(name: str, x: Array) -> Array:
            norm = self.norm(f"{name}_norm")
            y = norm(x) if pre else x
            y = self.cross_attention(y, asking, memory, layer) if memory and name == "cross" else self.feed_forward(y)
            x += dropout(y, c.dropout, fold_in(asking.keys, name))
            return x if pre else norm(x)

        return residual("feed_forward", residual("cross", x) if memory else x)

    @nn.nowrap
    def attention(self, x: Array, tokens: _Tokens, layer: int, at: AnyArray | None, distances: Array | None) -> Array:
        """Self-attention, by a fused kernel if one applies. With `at`, it gives only those columns of each row."""
        c = self.config
        window = c.local_window if c.is_local(layer) else 0
        pattern = AttentionPattern(c.causal, window, 0.0 if tokens.keys is None else c.attention_dropout)
        kernel = None
        if not (self.is_initializing() or self.room or self.is_mutable_collection(ATTENTION)):
            kernel = choose_kernel(pattern, x.shape[1], c.head_dim, self.dtype, has_bias=distances is not None)
        if kernel:
            mixed = self.fused_attention(kernel, x, tokens, layer, at)
        else:
            mixed = self.plain_attention(pattern, x, tokens, layer, at, distances)
        return self.dense("output", c.width)(mixed.reshape(*mixed.shape[:2], -1))

    @nn.nowrap
    def fused_attention(
        self, kernel: FusedAttention, x: Array, tokens: _Tokens, layer: int, at: AnyArray | None
    ) -> Float[Array, "row query head size"]:
        c = self.config
        projections = [self.dense(name, c.heads * c.head_dim) for name in ("query", "key", "value")]
        qkv = joint_projection(projections, x).reshape(*x.shape[:2], 3, c.heads, c.head_dim)
        if c.positions == "rotary":
            qkv = rotate_qkv(qkv, tokens.positions, c.rotary_base_of(layer), c.max_length)
        mixed = kernel(qkv, tokens.segments, fold_in(tokens.keys, "weights"))
        return mixed if at is None else take_columns(mixed, at)

    @nn.nowrap
    def plain_attention(
        self,
        pattern: AttentionPattern,
        x: Array,
        tokens: _Tokens,
        layer: int,
        at: AnyArray | None,
        distances: Array | None,
    ) -> Float[Array, "row query head size"]:
        c = self.config
        queries, asking = x, tokens
        if at is not None:
            queries, asking = jax.tree.map(lambda field: take_columns(field, at), (x, tokens))
        query = self.heads("query", queries)
        key = self.heads("key", x)
        value = self.heads("value", x)
        if c.positions == "rotary":
            query = rotate(query, asking.positions, c.rotary_base_of(layer), c.max_length)
            key = rotate(key, tokens.positions, c.rotary_base_of(layer), c.max_length)
        if self.room:
            key, value, tokens = self.remembered(key, value, tokens, layer)
        relative_positions = tokens.positions[:, None] - asking.positions[:, :, None]
        allowed = pattern.allows(asking.segments[:, :, None], tokens.segments[:, None], relative_positions)
        bias = None
        if distances is not None:
            kinds = distance_buckets(relative_positions, c.relative_buckets, c.relative_distance, c.causal)
            # A product, since the gradient of a look-up is a scatter of every pair of tokens.
            bias = matmul(jax.nn.one_hot(kinds.reshape(-1), len(distances)), distances, jnp.float32)
            bias = bias.reshape(*kinds.shape, -1).transpose(0, 3, 1, 2)
        if self.is_mutable_collection(ATTENTION) and not self.is_initializing():
            self.sow(ATTENTION, "weights", attention_weights(query, key, allowed, self.dtype, bias))
        return attend(query, key, value, allowed, self.dtype, bias, pattern.dropout, fold_in(asking.keys, "weights"))

    @nn.nowrap
    def remembered(self, key: Array, value: Array, tokens: _Tokens, layer: int) -> tuple[Array, Array, _Tokens]:
        """Adds to the cache, which has one text a row and a place for each position."""
        shape = (len(key), self.room)
        cache = self.variable(CACHE, f"own_{layer}", lambda: (jnp.zeros(shape + key.shape[2:], key.dtype),) * 2)
        at = jnp.arange(len(key))[:, None], tokens.positions
        key, value = cache.value = cache.value[0].at[at].set(key), cache.value[1].at[at].set(value)
        return key, value, _Tokens(jnp.ones(shape, int), jnp.broadcast_to(jnp.arange(self.room), shape), None)

    @nn.nowrap
    def cross_attention(self, x: Array, asking: _Tokens, memory: EncoderOutput, layer: int) -> Array:
        def project() -> tuple[Array, Array]:
            return self.heads("cross_key", memory.vectors), self.heads("cross_value", memory.vectors)

        key, value = self.variable(CACHE, f"cross_{layer}", project).value if self.room else project()
        own, c = asking.segments[:, :, None], self.config
        allowed, keys = (own == memory.segments[:, None]) | (own == 0), fold_in(asking.keys, "cross_weights")
        mixed = attend(self.heads("cross_query", x), key, value, allowed, self.dtype, None, c.attention_dropout, keys)
        return self.dense("cross_output", c.width)(mixed.reshape(*x.shape[:2], -1))

    @nn.nowrap
    def heads(self, name: str, x: Array) -> Float[Array, "row token head size"]:
        c = self.config
        return self.dense(name, c.heads * c.head_dim)(x).reshape(*x.shape[:2], c.heads, c.head_dim)

    @nn.nowrap
    def feed_forward(self, x: Array) -> Array:
        c = self.config
        hidden = ACTIVATIONS[c.activation](self.dense("up", c.feed_forward)(x).astype(jnp.float32))
        if c.gated:
            hidden *= self.dense("gate", c.feed_forward)(x)
        return self.dense("down", c.width)(hidden)


class Transformer(Part):
    """Packed token ids to the vectors of each layer, the embeddings first."""

    vocab_size: int = 0
    room: int = 0
    """For generation, the positions that the cache has."""

    @nn.compact
    def __call__(
        self,
        inputs: Inputs,
        keys: UInt32[Array, " row"] | None = None,
        at: Int[AnyArray, "row chosen"] | None = None,
        table: Float[Array, "vocab width"] | None = None,
        memory: EncoderOutput | None = None,
    ) -> list[Float[Array, "row token width"]]:
        """`keys` turn dropout on. With `at`, the last layer is computed only at those columns of each row.

        With `table`, it has no token embeddings of its own. With `memory`, it is a decoder.
        """
        c = self.config
        keys = None if keys is None else split_keys(keys, inputs.ids.shape[1])
        embeddings = Embeddings(c, self.dtype, self.vocab_size, name="embeddings")
        layers = [embeddings(inputs, fold_in(keys, "embeddings"), table)]
        distances = self.table("distances", c.relative_buckets, c.heads) if c.positions == "relative" else None
        blocks = [Block(c, self.dtype, self.room, name=f"layer_{n}") for n in range(1 if c.shared else c.layers)]
        pure = not (self.is_initializing() or any(map(self.is_mutable_collection, (CACHE, ATTENTION))))
        params = [block.variables["params"] if pure else None for block in blocks]

        def layer(n: int, own: Any, x: Array) -> Array:
            tokens = _Tokens(inputs.segments, inputs.positions, fold_in(keys, own["label"]))
            arguments = spread(x), tokens, n, at if n == c.layers - 1 else None, distances, memory
            if not pure:
                return blocks[n % len(blocks)](*arguments)
            weights = {"params": params[0] if c.shared else own["params"]}
            return spread(Block(c, self.dtype, parent=None).apply(weights, *arguments))  # type: ignore[arg-type]

        if target().scan and not c.shared:  # The scan stacks a copy of the weights. Casting first halves that copy.
            params = jax.tree.map(lambda x: x.astype(activation_dtype(self.dtype)) if x.ndim == 2 else x, params)
        own = [{"label": hash_name(f"layer_{n}"), "params": None if c.shared else params[n]} for n in range(c.layers)]
        first = int(c.norm == "pre" and c.embedding_norm)  # which has one norm fewer
        alike = range(first, c.layers - (at is not None), c.global_every if c.local_window else 1)
        with (target() if pure else replace(target(), remat=False, scan=False)).active():
            layers += run_layers(layer, own, layers[0], alike)
        if c.norm == "pre":
            layers[-1] = self.norm("final_norm")(layers[-1])
        return [layer.astype(jnp.float32) for layer in layers]

    @nn.nowrap
    def tokens(self) -> Float[Array, "vocab width"]:
        """Its token embeddings, for what shares them."""
        if self.is_initializing() and "embeddings" not in self.variables.get("params", {}):
            self(Inputs.blank())
        return whole(jnp.asarray(self.variables["params"]["embeddings"]["tokens"]))
