"""One layer of the transformer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
from jaxtyping import Float, Int

from lmjax.common.arrays import AnyArray, Array
from lmjax.models.transformer_layers import TransformerModule
from lmjax.nn.attention import CrossAttention, EncoderOutput, SelfAttention, Tokens
from lmjax.nn.convolution import TokenConvolution
from lmjax.nn.disentangled_attention import DisentangledAttention
from lmjax.nn.dot_product_attention import AttentionPattern
from lmjax.nn.dropout import dropout, fold_in
from lmjax.nn.generation_cache import CacheAccess
from lmjax.nn.grouped_query_attention import GroupedQueryAttention
from lmjax.nn.layers import ACTIVATIONS, take_columns
from lmjax.nn.mlp import MLP
from lmjax.nn.positions import RelativePositionBias, RotaryEmbedding


class BlockContext(NamedTuple):
    """What a block reads besides the hidden states."""

    layer_index: int
    tokens: Tokens
    position_bias: RelativePositionBias | None
    distance_embeddings: Float[Array, "distance width"] | None
    """If they are given, self-attention is disentangled."""
    encoder_output: EncoderOutput | None
    """If it is given, the block belongs to a decoder."""
    output_columns: Int[AnyArray, "row chosen"] | None
    """If they are given, the block computes its output only for these tokens of each row."""
    cache_access: CacheAccess | None
    """It is given during generation."""


class Block(TransformerModule):
    """Self-attention, in a decoder also cross-attention, and an MLP, each inside a residual connection.

    The block creates the linear layers and hands them to its attention and its MLP, because saved models keep their
    parameters directly under the block: `layer_0/query`, `layer_0/up` and so on.
    """

    @nn.compact
    def __call__(self, x: Float[Array, "row token width"], context: BlockContext) -> Float[Array, "row token width"]:
        output_tokens = context.tokens
        if context.output_columns is not None:
            output_tokens = output_tokens.take_columns(context.output_columns)

        def self_attention(x: Array) -> Array:
            attention = self.make_self_attention(context)
            return attention(x, context.tokens, context.output_columns, context.position_bias, context.cache_access)

        def cross_attention(x: Array) -> Array:
            assert context.encoder_output is not None
            attention = self.make_cross_attention(context)
            return attention(x, output_tokens, context.encoder_output, uses_cache=context.cache_access is not None)

        block_input = x
        is_normalized = context.layer_index == 0 and self.config.embedding_norm and not self.config.shared
        x = self.residual(
            "attention",
            self_attention,
            x,
            output_tokens,
            output_columns=context.output_columns,
            is_normalized=is_normalized,
        )
        if context.encoder_output is not None:
            x = self.residual("cross", cross_attention, x, output_tokens)
        x = self.residual("feed_forward", self.make_mlp(), x, output_tokens)
        if context.layer_index == 0 and self.config.convolution_size:
            x = self.add_convolution(x, block_input, context, output_tokens)
        return x

    @nn.nowrap
    def residual(
        self,
        name: str,
        sublayer: Callable[[Array], Array],
        x: Array,
        output_tokens: Tokens,
        output_columns: AnyArray | None = None,
        is_normalized: bool = False,
    ) -> Array:
        """Returns `x + dropout(sublayer(norm(x)))` with pre-norm, and `norm(x + dropout(sublayer(x)))` with post-norm.

        Pre-norm is left out for an input that `is_normalized` already, by the embeddings' norm.
        """
        sublayer_input = x
        if self.config.norm == "pre" and not is_normalized:
            sublayer_input = self.norm(f"{name}_norm")(x)
        if output_columns is not None:
            x = take_columns(x, output_columns)
        dropout_keys = fold_in(output_tokens.dropout_keys, name)
        x += dropout(sublayer(sublayer_input), self.config.dropout, dropout_keys, self.execution)
        if self.config.norm == "post":
            x = self.norm(f"{name}_norm")(x)
        return x

    @nn.nowrap
    def add_convolution(self, x: Array, block_input: Array, context: BlockContext, output_tokens: Tokens) -> Array:
        """Returns `norm(x + activation(dropout(convolution(block_input))))`, as DeBERTa-v2's first block does."""
        config = self.config
        convolution = TokenConvolution(
            config.convolution_size, self.dtype, config.init_std, execution=self.execution, name="convolution"
        )
        branch = convolution(block_input, context.tokens.segments)
        if context.output_columns is not None:
            branch = take_columns(branch, context.output_columns)
        branch = dropout(branch, config.dropout, fold_in(output_tokens.dropout_keys, "convolution"), self.execution)
        return self.norm("convolution_norm")(x + ACTIVATIONS[config.activation](branch))

    @nn.nowrap
    def make_self_attention(self, context: BlockContext) -> SelfAttention:
        """Returns plain multi-head attention, or the variant of it that the config asks for."""
        config = self.config
        fields = self.self_attention_fields(context)
        if context.distance_embeddings is not None:
            fields["distance_query"] = fields["query"]
            fields["distance_key"] = fields["key"]
            if config.distance_projections:
                fields["distance_query"] = self.dense("distance_query", config.attention_dim)
                fields["distance_key"] = self.dense("distance_key", config.attention_dim)
            return DisentangledAttention(**fields, distance_embeddings=context.distance_embeddings)
        if config.query_key_norm:
            return GroupedQueryAttention(**fields, query_norm=self.norm("query_norm"), key_norm=self.norm("key_norm"))
        if config.key_value_heads:
            return GroupedQueryAttention(**fields, query_norm=None, key_norm=None)
        return SelfAttention(**fields)

    @nn.nowrap
    def self_attention_fields(self, context: BlockContext) -> dict[str, Any]:
        """Returns the fields that every variant of self-attention has."""
        config = self.config
        dropout_rate = 0.0 if context.tokens.dropout_keys is None else config.attention_dropout
        rotary = None
        if config.positions == "rotary":
            rotary = RotaryEmbedding(config.rotary_base_of(context.layer_index), config.max_length)
        key_value_dim = config.num_key_value_heads * config.head_dim
        return {
            "query": self.dense("query", config.attention_dim),
            "key": self.dense("key", key_value_dim),
            "value": self.dense("value", key_value_dim),
            "output": self.dense("output", config.width),
            "num_heads": config.heads,
            "pattern": AttentionPattern(config.causal, config.window_of(context.layer_index), dropout_rate),
            "rotary": rotary,
            "dtype": self.dtype,
            "layer_index": context.layer_index,
            "execution": self.execution,
            "name": "self_attention",
        }

    @nn.nowrap
    def make_cross_attention(self, context: BlockContext) -> CrossAttention:
        config = self.config
        return CrossAttention(
            query=self.dense("cross_query", config.attention_dim),
            key=self.dense("cross_key", config.attention_dim),
            value=self.dense("cross_value", config.attention_dim),
            output=self.dense("cross_output", config.width),
            num_heads=config.heads,
            dropout_rate=config.attention_dropout,
            dtype=self.dtype,
            layer_index=context.layer_index,
            execution=self.execution,
            name="cross_attention",
        )

    @nn.nowrap
    def make_mlp(self) -> MLP:
        config = self.config
        return MLP(
            up=self.dense("up", config.feed_forward),
            gate=self.dense("gate", config.feed_forward) if config.gated else None,
            down=self.dense("down", config.width),
            activation=ACTIVATIONS[config.activation],
            name="mlp",
        )
