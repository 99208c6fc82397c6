"""The model that fine-tuning trains: an encoder, the layers that pool its output, and a task's head."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, UInt32

from lmjax.common.arrays import AnyArray, Array, Inputs, NamedArrays, Role
from lmjax.models.baselines import Readout
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.models.encoders import Encoder
from lmjax.models.pooling import POOLERS, encode_and_pool, pool_tokens
from lmjax.models.pretraining_heads import PredictionHeadTransform
from lmjax.models.readout_config import ReadoutConfig
from lmjax.models.sentence_embedding import EmbeddingLayers
from lmjax.models.static_encoder import StaticEncoder
from lmjax.nn.dropout import dropout, fold_in, split_keys
from lmjax.nn.layers import Dense, declare_param
from lmjax.nn.module import Module


class HeadInputs(NamedTuple):
    """All that a task's head sees. A row may hold several texts, called segments."""

    tokens: Float[Array, "row token width"]
    """A vector for each token. It is None unless the task asks for it."""
    segments: Float[Array, "row segment width"]
    """A pooled vector for each text. It is None unless the task asks for it."""
    segment_masks: Bool[AnyArray, "row segment token"]
    """Which tokens each text has."""
    features: Mapping[str, Int[AnyArray, "row token"]]
    """The task's own inputs for each token, such as where a pronoun is. A head never sees the labels."""


def encode_layers(
    encoder: Encoder,
    inputs: Inputs,
    piece_length: int,
    all_layers: bool,
    dropout_keys: UInt32[Array, " row"] | None = None,
) -> Float[Array, "row token layer width"]:
    """Returns the hidden states of a bound encoder: all of them, or only the last.

    With a `piece_length`, each row is a long document, which the encoder reads in separate pieces of that length.
    """
    num_rows, length = inputs.ids.shape
    if piece_length:
        inputs = jax.tree.map(lambda field: field.reshape(-1, piece_length, *field.shape[2:]), inputs)
        inputs = inputs._replace(positions=inputs.positions % piece_length)
        if dropout_keys is not None:
            dropout_keys = split_keys(dropout_keys, length // piece_length).reshape(-1)
    layers = encoder(inputs, dropout_keys)
    if not all_layers:
        layers = layers[-1:]
    return jnp.stack(layers, axis=2).reshape(num_rows, length, len(layers), -1)


class ScalarMix(nn.Module):
    """ELMo's mix of layers: their sum, weighted by a learned softmax and multiplied by a learned scale."""

    @nn.compact
    def __call__(self, layers: Float[AnyArray, "row token layer width"]) -> Float[Array, "row token width"]:
        num_layers = layers.shape[2]
        logits = declare_param(self, "logits", nn.initializers.zeros, (num_layers,), Role.OFFSET)
        gamma = declare_param(self, "gamma", nn.initializers.ones, (), Role.OFFSET)
        weights = gamma * jax.nn.softmax(logits)
        return reduce(jnp.add, (weights[index] * layers[:, :, index] for index in range(num_layers)))


class TaskModel(Module):
    """An encoder under a task's head. The other fields choose the layers that lie between the two."""

    encoder: Encoder
    head: nn.Module
    """It takes `HeadInputs`, and returns its outputs as `NamedArrays`."""
    pooling: str | None
    """How each text's vector is made, or None if the head reads no such vector."""
    reads_tokens: bool = False
    """Whether the head reads a vector for each token."""
    piece_length: int = 0
    """If it is set, a row is one document, which the encoder reads in pieces of this length."""
    mixes_layers: bool = False
    """Whether the head reads a learned mix of all the encoder's layers, and not the last one."""
    readout_config: ReadoutConfig | None = None
    """The readout: a small network, such as a BiLSTM, that reads the encoder's vectors and pools them."""
    words: StaticEncoder | None = None
    """Word vectors that are concatenated with the encoder's vectors at the input of the readout network."""
    has_head_transform: bool = False
    """Whether ModernBERT's dense layer and norm come before the head. They are stored as "neck"."""
    embedder: EmbedderConfig | None = None
    """A sentence embedder's layers, through which the pooled vector reaches the head."""
    skipped_tokens: int = 0
    """How many tokens at the start of each text, its prompt, the pooling leaves out."""

    @nn.compact
    def __call__(
        self,
        inputs: Inputs,
        max_segments: int,
        features: Mapping[str, AnyArray],
        dropout_keys: UInt32[Array, " row"] | None = None,
        frozen: bool = False,
        cached_layers: Float[AnyArray, "row token layer width"] | None = None,
    ) -> NamedArrays:
        """A `frozen` encoder runs without dropout. Given its output as `cached_layers`, it does not run at all."""
        segment_masks = inputs.segment_masks(max_segments)
        encoder_keys = None if frozen else dropout_keys
        tokens = self.encode_tokens(inputs, encoder_keys, cached_layers)

        token_vectors: Any = None
        segment_vectors: Any = None
        if self.readout_config:
            token_vectors, segment_vectors = self.run_readout(tokens, inputs, max_segments, dropout_keys)
        else:
            if self.reads_tokens:
                token_vectors = self.prepare_for_head(tokens, encoder_keys, "tokens")
            if self.pooling:
                pooled = self.pool(tokens, inputs, max_segments, self.pooling, encoder_keys)
                segment_vectors = self.prepare_for_head(pooled, encoder_keys, "head")
        return self.head(HeadInputs(token_vectors, segment_vectors, segment_masks, features))

    @nn.nowrap
    def encode_tokens(self, inputs: Inputs, dropout_keys: Array | None, layers: AnyArray | None) -> Any:
        """Returns each token's vector, or None if only pooled ones are needed, which `pool` computes faster."""
        if layers is None:
            if not (self.reads_tokens or self.readout_config or self.mixes_layers):
                return None
            layers = encode_layers(self.encoder, inputs, self.piece_length, self.mixes_layers, dropout_keys)
        if self.mixes_layers:
            return ScalarMix(name="mix")(layers)
        return jnp.asarray(layers)[:, :, -1]

    @nn.nowrap
    def run_readout(
        self, tokens: Array, inputs: Inputs, max_segments: int, dropout_keys: Array | None
    ) -> tuple[Array, Array | None]:
        """Returns the readout network's vectors for each token and for each text."""
        assert self.readout_config is not None
        if self.words:
            tokens = jnp.concatenate([tokens, self.words(inputs)[-1]], axis=-1)
        config = self.encoder.config
        contextual_width = config.width - config.word_width
        readout = Readout(
            self.readout_config, self.encoder.dtype, contextual_width, execution=self.execution, name="readout"
        )
        return readout(tokens, inputs, max_segments, self.pooling, dropout_keys)

    @nn.nowrap
    def pool(
        self, tokens: Array | None, inputs: Inputs, max_segments: int, pooling: str, dropout_keys: Array | None
    ) -> Float[Array, "row segment width"]:
        """Returns each text's vector. Without `tokens` it runs the encoder."""
        if tokens is None:
            vectors = encode_and_pool(
                self.encoder, inputs, max_segments, pooling, -1, dropout_keys, self.skipped_tokens
            )
        else:
            vectors = pool_tokens(tokens, inputs.segment_masks(max_segments), pooling, self.skipped_tokens)

        width = self.encoder.config.width
        if self.embedder:
            return EmbeddingLayers(self.embedder, name="embedding")(vectors) * self.embedder.head_scale(width)
        if pooling in POOLERS:
            pooler = Dense(width, self.encoder.dtype, execution=self.execution, name="pooler")
            return POOLERS[pooling](pooler(vectors))
        return vectors

    @nn.nowrap
    def prepare_for_head(self, x: Array, dropout_keys: Array | None, dropout_name: str) -> Array:
        """Applies ModernBERT's head transform, if there is one, and the head's dropout."""
        config: Any = self.encoder.config
        if self.has_head_transform:
            x = PredictionHeadTransform(config, self.encoder.dtype, execution=self.execution, name="neck")(x)
        vector_keys = fold_in(split_keys(dropout_keys, x.shape[1]), dropout_name)
        return dropout(x, config.head_dropout_rate, vector_keys, self.execution)
