"""The one transformer. BERT and ModernBERT's block are settings of it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Float, Int, UInt32

from lmjax.arrays import AnyArray, Array, Inputs, Role
from lmjax.errors import require
from lmjax.models.attention import attend
from lmjax.models.dropout import dropout, fork, split
from lmjax.models.layers import ACTIVATIONS, Dense, Norm, declare
from lmjax.models.positions import rotate, sinusoids


@dataclass(frozen=True)
class TransformerConfig:
    """The encoder's shape. The defaults are BERT-base's."""

    layers: int = 12
    """Residual blocks."""
    width: int = 768
    """Size of each token's vector."""
    heads: int = 12
    """Attention heads; they must divide the width."""
    feed_forward: int = 3072
    """Hidden size of the feed-forward layers."""
    max_length: int = 512
    """Most tokens in one text."""
    positions: Literal["learned", "sinusoidal", "rotary"] = "learned"
    """How the model knows word order."""
    rotary_base: float = 10_000.0
    """Longest wavelength of rotary positions, over 2 pi."""
    token_types: int = 2
    """Embeddings that tell the texts of a pair apart; 0 for none."""
    norm: Literal["post", "pre"] = "post"
    """Normalise after each residual sum, or before each branch and once at the end."""
    norm_epsilon: float = 1e-12
    """Added to the variance in each norm."""
    activation: Literal["gelu", "gelu_tanh", "relu", "silu"] = "gelu"
    """`gelu` is the exact form, with erf."""
    gated: bool = False
    """Multiply the activation by a second projection (GeGLU, with `gelu`)."""
    bias: bool = True
    """Give projections and norms a bias."""
    dropout: float = 0.1
    """Dropout on the embeddings and on each branch's output."""
    attention_dropout: float = 0.1
    """Dropout on attention weights."""
    init_std: float = 0.02
    """Standard deviation of fresh weights."""

    def __post_init__(self) -> None:
        for name in ("layers", "width", "heads", "feed_forward", "max_length", "rotary_base", "init_std"):
            require(getattr(self, name) > 0, f"--model.{name} must be positive, not {getattr(self, name)}.")
        for name in ("dropout", "attention_dropout"):
            require(0 <= getattr(self, name) < 1, f"--model.{name} must be from 0 to under 1.")
        require(self.token_types >= 0, "--model.token_types must be 0 or more.")
        require(
            self.width % self.heads == 0,
            f"--model.heads={self.heads} does not divide --model.width={self.width}. Change one of them.",
        )
        paired = {"rotary": self.width // self.heads, "sinusoidal": self.width}.get(self.positions, 0)
        require(paired % 2 == 0, f"{self.positions} positions need an even size, not {paired}. Change --model.width.")


def gather(x: Float[AnyArray, "row token ..."], at: Int[AnyArray, "row chosen"]) -> Float[Array, "row chosen ..."]:
    return jax.vmap(lambda row, columns: row[columns])(x, at)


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
        return Norm(self.config.norm_epsilon, self.config.bias, name=name)


class Embeddings(Part):
    vocab_size: int = 0

    @nn.compact
    def __call__(self, inputs: Inputs) -> Float[Array, "row token width"]:
        c = self.config

        def look_up(name: str, size: int, indices: AnyArray) -> Array:
            table = declare(self, name, nn.initializers.normal(c.init_std), (size, c.width), Role.TABLE)
            return jnp.asarray(table)[indices]

        x = look_up("tokens", self.vocab_size, inputs.ids)
        if c.token_types:
            x += look_up("token_types", c.token_types, jnp.minimum(inputs.token_types, c.token_types - 1))
        if c.positions == "learned":
            x += look_up("positions", c.max_length, inputs.positions)
        elif c.positions == "sinusoidal":  # scaled to the size of fresh embeddings, which they would drown
            x += sinusoids(inputs.positions, c.width, c.max_length) * (c.init_std * 2**0.5)
        return self.norm("norm")(x)


class Block(Part):
    """Attention and a feed-forward layer, each with a residual connection and a norm."""

    first: bool = False

    @nn.compact
    def __call__(self, x: Array, tokens: _Tokens, at: AnyArray | None) -> Array:
        c = self.config
        pre = c.norm == "pre"
        context = self.norm("attention_norm")(x) if pre and not self.first else x  # the embeddings end in a norm
        queries, asking = context, tokens
        if at is not None:
            x, queries, asking = jax.tree.map(lambda field: gather(field, at), (x, context, tokens))

        x += dropout(self.attention(queries, asking, context, tokens), c.dropout, fork(asking.keys, "attention"))
        if not pre:
            x = self.norm("attention_norm")(x)
        norm = self.norm("feed_forward_norm")
        x += dropout(self.feed_forward(norm(x) if pre else x), c.dropout, fork(asking.keys, "feed_forward"))
        return x if pre else norm(x)

    @nn.nowrap
    def attention(self, queries: Array, asking: _Tokens, context: Array, tokens: _Tokens) -> Array:
        c = self.config
        query, key, value = (
            self.dense(name, c.width)(x).reshape(*x.shape[:2], c.heads, -1)
            for name, x in (("query", queries), ("key", context), ("value", context))
        )
        if c.positions == "rotary":
            query = rotate(query, asking.positions, c.rotary_base, c.max_length)
            key = rotate(key, tokens.positions, c.rotary_base, c.max_length)
        keys = fork(asking.keys, "weights")
        mixed = attend(query, key, value, asking.segments, tokens.segments, self.dtype, c.attention_dropout, keys)
        return self.dense("output", c.width)(mixed.reshape(queries.shape))

    @nn.nowrap
    def feed_forward(self, x: Array) -> Array:
        c = self.config
        hidden = ACTIVATIONS[c.activation](self.dense("up", c.feed_forward)(x).astype(jnp.float32))
        if c.gated:
            hidden *= self.dense("gate", c.feed_forward)(x)
        return self.dense("down", c.width)(hidden)


class Transformer(Part):
    """An encoder: packed token ids to the vectors of each layer, the embeddings first."""

    vocab_size: int = 0

    @nn.compact
    def __call__(
        self,
        inputs: Inputs,
        keys: UInt32[Array, " row"] | None = None,
        at: Int[AnyArray, "row chosen"] | None = None,
    ) -> list[Float[Array, "row token width"]]:
        """`keys` turn dropout on. With `at`, the last layer is computed only at those columns of each row."""
        c = self.config
        keys = None if keys is None else split(keys, inputs.ids.shape[1])
        x = Embeddings(c, self.dtype, self.vocab_size, name="embeddings")(inputs)
        layers = [dropout(x, c.dropout, fork(keys, "embeddings"))]
        for index in range(c.layers):
            name = f"layer_{index}"
            tokens = _Tokens(inputs.segments, inputs.positions, fork(keys, name))
            block = Block(c, self.dtype, first=index == 0, name=name)
            layers.append(block(layers[-1], tokens, at if index == c.layers - 1 else None))
        if c.norm == "pre":
            layers[-1] = self.norm("final_norm")(layers[-1])
        return layers
