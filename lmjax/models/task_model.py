"""From an encoder's layers to the vectors that a task's head sees."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Float

from lmjax.common.arrays import AnyArray, Array, Inputs, NamedArrays, Role
from lmjax.models.baselines import Baseline, ReadoutConfig
from lmjax.models.encoders import Encoder
from lmjax.models.pretraining_heads import PredictionHeadTransform
from lmjax.models.sentence_embedding import EmbedderConfig, EmbeddingLayers
from lmjax.models.static_encoder import StaticEncoder
from lmjax.models.transformer import take_columns
from lmjax.nn.dropout import dropout, fold_in, split_keys
from lmjax.nn.layers import ACTIVATIONS, Dense, declare_param
from lmjax.nn.matmul import matmul

Pooling = Literal["mean", "cls", "last", "pooler", "relu_pooler", "gelu_pooler", "max", "sum"]
"""The mean of a text's tokens; its first or its last token; or a dense layer over the first.

That has BERT's tanh, DistilBERT's ReLU or ELECTRA's GELU. A readout takes the mean, the maximum or the sum.
"""

POOLERS: dict[str | None, Any] = {"pooler": jnp.tanh, "relu_pooler": jax.nn.relu, "gelu_pooler": ACTIVATIONS["gelu"]}


class HeadInputs(NamedTuple):
    """All that a head sees."""

    tokens: Float[Array, "row token width"]
    """None unless the task asks for them, as are `segments`."""
    segments: Float[Array, "row slot width"]
    segment_masks: AnyArray
    """[row, slot, token] Which tokens each segment has."""
    cues: Mapping[str, AnyArray]
    """[row, token] The task's marks that are inputs. A head never sees a target."""


def mean_pool(tokens: Float[Array, "row token width"], members: AnyArray) -> Float[Array, "row slot width"]:
    return matmul(members, tokens, jnp.float32) / jnp.maximum(members.sum(-1, keepdims=True), 1)


def _chosen(members: AnyArray, pooling: str) -> AnyArray:
    """`[row, slot]`: each segment's first column, or for `last` its last."""
    return members.argmax(-1) + (members.sum(-1) - members.any(-1)) * (pooling == "last")


def pool_tokens(
    tokens: Array, members: AnyArray, pooling: str, skipped_tokens: int = 0
) -> Float[Array, "row slot width"]:
    """Gives one vector for each segment, which is zeros for an empty slot.

    Modes that are joined by `+` are concatenated. The first `skipped_tokens` of each segment, its prompt, are left out.
    """
    ranks = jnp.cumsum(members, axis=-1)
    if skipped_tokens:
        members = members & (ranks > skipped_tokens)
    vectors = [_pool_one_way(tokens, members, ranks, mode) for mode in pooling.split("+")]
    return jnp.concatenate(vectors, axis=-1)


def _pool_one_way(tokens: Array, members: AnyArray, ranks: Array, mode: str) -> Float[Array, "row slot width"]:
    """Pools by one mode. `members` marks each text's tokens in a packed row, and `ranks` counts them from 1."""
    if mode == "mean":
        return mean_pool(tokens, members)
    if mode == "sqrt_mean":
        return mean_pool(tokens, members) * jnp.sqrt(members.sum(-1, keepdims=True))
    if mode == "weighted_mean":
        return mean_pool(tokens, members * ranks)
    if mode == "max":
        vectors = jnp.where(members[..., None], tokens[:, None], -jnp.inf).max(2)
    else:
        vectors = take_columns(tokens, _chosen(members, mode))
    return jnp.where(members.any(-1, keepdims=True), vectors, 0)


def encode_and_pool(
    encoder: Encoder,
    inputs: Inputs,
    slots: int,
    pooling: str,
    layer: int = -1,
    keys: Array | None = None,
    skipped_tokens: int = 0,
) -> Float[Array, "row slot width"]:
    """Runs a bound encoder and pools one of its layers. It computes no more of the last layer than that needs."""
    members = inputs.segment_masks(slots)
    if layer == -1 and pooling in ("cls", "last", *POOLERS) and not skipped_tokens:
        return encoder(inputs, keys, at=_chosen(members, pooling))[-1]
    return pool_tokens(encoder(inputs, keys)[layer], members, pooling, skipped_tokens)


def encode_layers(
    encoder: Encoder, inputs: Inputs, piece: int, every: bool, keys: Array | None = None
) -> Float[Array, "row token layer width"]:
    """Every layer of a bound encoder, or the top one. With `piece`, it reads each row in pieces of that length."""
    rows, length = inputs.ids.shape
    if piece:
        inputs = jax.tree.map(lambda field: field.reshape(-1, piece, *field.shape[2:]), inputs)
        inputs = inputs._replace(positions=inputs.positions % piece)
        keys = None if keys is None else split_keys(keys, length // piece).reshape(-1)
    layers = encoder(inputs, keys)[0 if every else -1 :]
    return jnp.stack(layers, axis=2).reshape(rows, length, len(layers), -1)


class Mix(nn.Module):
    """ELMo's: the layers weighted by a learned softmax, times a learned scale."""

    @nn.compact
    def __call__(self, layers: Float[AnyArray, "row token layer width"]) -> Float[Array, "row token width"]:
        logits = declare_param(self, "logits", nn.initializers.zeros, layers.shape[2:3], Role.OFFSET)
        weights = declare_param(self, "gamma", nn.initializers.ones, (), Role.OFFSET) * jax.nn.softmax(logits)
        return reduce(jnp.add, (weights[number] * layers[:, :, number] for number in range(len(weights))))


class TaskModel(nn.Module):
    """An encoder, perhaps a mix of its layers and a readout, and a task's head."""

    encoder: Encoder
    head: nn.Module
    pooling: str | None
    per_token: bool = False
    piece: int = 0
    """If set, a row is one document, which the encoder reads in pieces of this length."""
    readout_config: ReadoutConfig | None = None
    mixes: bool = False
    words: StaticEncoder | None = None
    """Word vectors to set beside the encoder's, at the readout's input."""
    necked: bool = False
    embedding: EmbedderConfig | None = None
    """A sentence embedder's steps, through which the pooled vector reaches the head."""
    skipped_tokens: int = 0
    """The tokens at each segment's start that the pooling leaves out."""

    @nn.compact
    def __call__(
        self,
        inputs: Inputs,
        slots: int,
        cues: Mapping[str, AnyArray],
        keys: Array | None = None,
        frozen: bool = False,
        layers: AnyArray | None = None,
    ) -> NamedArrays:
        """A frozen encoder is a feature extractor, so it runs without dropout; and not at all, given its `layers`."""
        members, encoder_keys, tokens = inputs.segment_masks(slots), None if frozen else keys, None
        if layers is None and (self.per_token or self.readout_config or self.mixes):
            layers = encode_layers(self.encoder, inputs, self.piece, self.mixes, encoder_keys)
        if layers is not None:
            tokens = Mix(name="mix")(layers) if self.mixes else jnp.asarray(layers)[:, :, -1]
        if self.readout_config and tokens is not None:
            tokens = jnp.concatenate([tokens, *(self.words(inputs) if self.words else [])], axis=-1)
            contextual = self.encoder.config.width * (self.encoder.config.layers > 0)
            readout = Baseline(self.readout_config, self.encoder.dtype, contextual, name="readout")
            vectors: tuple[Any, Any] = readout(tokens, inputs, slots, self.pooling, keys)
        else:
            vectors = self.vectors(tokens, inputs, slots, encoder_keys)
        return self.head(HeadInputs(*vectors, members=members, cues=cues))

    @nn.nowrap
    def vectors(self, tokens: Any, inputs: Inputs, slots: int, keys: Array | None) -> tuple[Any, Any]:
        """Gives the encoder's vectors for each token and for each segment, or None where the head reads none."""
        token_vectors = None
        segment_vectors = None
        if self.per_token:
            token_vectors = self.head_input(tokens, keys, "tokens")
        if self.pooling:
            pooled = self.pooled(tokens, inputs, slots, self.pooling, keys)
            segment_vectors = self.head_input(pooled, keys, "head")
        return token_vectors, segment_vectors

    @nn.nowrap
    def pooled(self, tokens: Array | None, inputs: Inputs, slots: int, pooling: str, keys: Array | None) -> Array:
        """Gives each segment's vector. Without `tokens` it runs the encoder."""
        width = self.encoder.config.width
        if tokens is None:
            vectors = encode_and_pool(
                self.encoder, inputs, slots, pooling, keys=keys, skipped_tokens=self.skipped_tokens
            )
        else:
            vectors = pool_tokens(tokens, inputs.segment_masks(slots), pooling, self.skipped_tokens)
        if self.embedding:
            return EmbeddingLayers(self.embedding, name="embedding")(vectors) * self.embedding.head_scale(width)
        if pooling in POOLERS:
            return POOLERS[pooling](Dense(width, self.encoder.dtype, name="pooler")(vectors))
        return vectors

    @nn.nowrap
    def head_input(self, x: Array, keys: Array | None, name: str) -> Array:
        """Applies the neck, if there is one, and the head's dropout, whose keys are forked by `name`."""
        config: Any = self.encoder.config
        if self.necked:
            x = PredictionHeadTransform(config, self.encoder.dtype, name="neck")(x)
        if keys is None:
            return x
        rate = getattr(config, "head_dropout_rate", config.dropout)  # Only a transformer has a rate for its head.
        return dropout(x, rate, fold_in(split_keys(keys, x.shape[1]), name))
