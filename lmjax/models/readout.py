"""From an encoder's layers to the vectors that a task's head sees."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Float

from lmjax.arrays import AnyArray, Array, Inputs, Role, Values
from lmjax.models.baselines import Baseline, ReadoutConfig
from lmjax.models.dropout import dropout, fork, split
from lmjax.models.encoders import Encoder
from lmjax.models.heads import Neck
from lmjax.models.layers import ACTIVATIONS, Dense, declare
from lmjax.models.products import product
from lmjax.models.transformer import gather
from lmjax.models.vectors import StaticEncoder

Pooling = Literal["mean", "cls", "last", "pooler", "relu_pooler", "gelu_pooler", "max", "sum"]
"""The mean of a text's tokens; its first or its last token; or a dense layer over the first.

That has BERT's tanh, DistilBERT's ReLU or ELECTRA's GELU. A readout takes the mean, the maximum or the sum.
"""

POOLERS: dict[str | None, Any] = {"pooler": jnp.tanh, "relu_pooler": jax.nn.relu, "gelu_pooler": ACTIVATIONS["gelu"]}


class View(NamedTuple):
    """All that a head sees."""

    tokens: Float[Array, "row token width"]
    """None unless the task asks for them, as are `segments`."""
    segments: Float[Array, "row slot width"]
    members: AnyArray
    """[row, slot, token] Which tokens each segment has."""
    cues: Mapping[str, AnyArray]
    """[row, token] The task's marks that are inputs. A head never sees a target."""


def average(tokens: Float[Array, "row token width"], members: AnyArray) -> Float[Array, "row slot width"]:
    return product(members, tokens, jnp.float32) / jnp.maximum(members.sum(-1, keepdims=True), 1)


def _chosen(members: AnyArray, pooling: str) -> AnyArray:
    """`[row, slot]`: each segment's first column, or for `last` its last."""
    return members.argmax(-1) + (members.sum(-1) - members.any(-1)) * (pooling == "last")


def pool_tokens(tokens: Array, members: AnyArray, pooling: str) -> Float[Array, "row slot width"]:
    if pooling == "max":
        return jnp.where(members[..., None], tokens[:, None], -jnp.inf).max(2)
    return average(tokens, members) if pooling == "mean" else gather(tokens, _chosen(members, pooling))


def pool(
    encoder: Encoder, inputs: Inputs, slots: int, pooling: str, layer: int = -1, keys: Array | None = None
) -> Float[Array, "row slot width"]:
    """One vector for each segment, from a bound encoder, which computes no more of its last layer than that needs."""
    members = inputs.members(slots)
    if layer == -1 and pooling not in ("mean", "max"):
        return encoder(inputs, keys, at=_chosen(members, pooling))[-1]
    return pool_tokens(encoder(inputs, keys)[layer], members, pooling)


def read_layers(
    encoder: Encoder, inputs: Inputs, piece: int, every: bool, keys: Array | None = None
) -> Float[Array, "row token layer width"]:
    """Every layer of a bound encoder, or the top one. With `piece`, it reads each row in pieces of that length."""
    rows, length = inputs.ids.shape
    if piece:
        inputs = jax.tree.map(lambda field: field.reshape(-1, piece, *field.shape[2:]), inputs)
        inputs = inputs._replace(positions=inputs.positions % piece)
        keys = None if keys is None else split(keys, length // piece).reshape(-1)
    layers = encoder(inputs, keys)[0 if every else -1 :]
    return jnp.stack(layers, axis=2).reshape(rows, length, len(layers), -1)


class Mix(nn.Module):
    """ELMo's: the layers weighted by a learned softmax, times a learned scale."""

    @nn.compact
    def __call__(self, layers: Float[AnyArray, "row token layer width"]) -> Float[Array, "row token width"]:
        logits = declare(self, "logits", nn.initializers.zeros, layers.shape[2:3], Role.OFFSET)
        weights = declare(self, "gamma", nn.initializers.ones, (), Role.OFFSET) * jax.nn.softmax(logits)
        return reduce(jnp.add, (weights[number] * layers[:, :, number] for number in range(len(weights))))


class TaskModel(nn.Module):
    """An encoder, perhaps a mix of its layers and a readout, and a task's head."""

    encoder: Encoder
    head: nn.Module
    pooling: Pooling | None
    per_token: bool = False
    piece: int = 0
    """If set, a row is one document, which the encoder reads in pieces of this length."""
    readout_config: ReadoutConfig | None = None
    mixes: bool = False
    words: StaticEncoder | None = None
    """Word vectors to set beside the encoder's, at the readout's input."""
    necked: bool = False

    @nn.compact
    def __call__(
        self,
        inputs: Inputs,
        slots: int,
        cues: Mapping[str, AnyArray],
        keys: Array | None = None,
        frozen: bool = False,
        layers: AnyArray | None = None,
    ) -> Values:
        """A frozen encoder is a feature extractor, so it runs without dropout; and not at all, given its `layers`."""
        members, encoder_keys, tokens = inputs.members(slots), None if frozen else keys, None
        if layers is None and (self.per_token or self.readout_config or self.mixes):
            layers = read_layers(self.encoder, inputs, self.piece, self.mixes, encoder_keys)
        if layers is not None:
            tokens = Mix(name="mix")(layers) if self.mixes else jnp.asarray(layers)[:, :, -1]
        if self.readout_config and tokens is not None:
            tokens = jnp.concatenate([tokens, *(self.words(inputs) if self.words else [])], axis=-1)
            contextual = self.encoder.config.width * (self.encoder.config.layers > 0)
            readout = Baseline(self.readout_config, self.encoder.dtype, contextual, name="readout")
            vectors: tuple[Any, Any] = readout(tokens, inputs, slots, self.pooling, keys)
        else:
            vectors = self.vectors(tokens, inputs, slots, encoder_keys)
        return self.head(View(*vectors, members=members, cues=cues))

    @nn.nowrap
    def vectors(self, tokens: Any, inputs: Inputs, slots: int, keys: Array | None) -> tuple[Any, Any]:
        """The encoder's own, for each token and for each segment. Without `tokens` it computes only what it pools."""
        config: Any = self.encoder.config

        def dropped(x: Array, name: str) -> Array:
            x = Neck(config, self.encoder.dtype, name="neck")(x) if self.necked else x
            return dropout(x, config.dropout, fork(None if keys is None else split(keys, x.shape[1]), name))

        view: dict = {"tokens": None, "segments": None}
        if self.per_token:
            view["tokens"] = dropped(tokens, "tokens")
        if self.pooling:
            if tokens is not None:
                vectors = pool_tokens(tokens, inputs.members(slots), self.pooling)
            else:
                vectors = pool(self.encoder, inputs, slots, self.pooling, keys=keys)
            if self.pooling in POOLERS:
                vectors = POOLERS[self.pooling](Dense(config.width, self.encoder.dtype, name="pooler")(vectors))
            view["segments"] = dropped(vectors, "head")
        return view["tokens"], view["segments"]
