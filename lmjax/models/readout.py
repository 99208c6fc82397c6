"""From an encoder's layers to the vectors that a task's head sees."""

from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Float

from lmjax.arrays import Array, Inputs
from lmjax.models.dropout import dropout, fork, split
from lmjax.models.layers import Dense
from lmjax.models.products import product
from lmjax.models.transformer import Transformer, gather

Pooling = Literal["mean", "cls", "pooler"]
"""The mean of a text's tokens, its first token, or BERT's dense layer and tanh over the first token."""


def pool(
    encoder: Transformer, inputs: Inputs, slots: int, mean: bool, layer: int = -1, keys: Array | None = None
) -> Float[Array, "row slot width"]:
    """One vector for each segment, from a bound encoder: the mean of its tokens, or its first."""
    members = jnp.asarray(inputs.segments)[:, None, :] == jnp.arange(1, slots + 1)[:, None]
    if mean:
        total = product(members, encoder(inputs, keys)[layer], jnp.float32)
        return total / jnp.maximum(members.sum(-1, keepdims=True), 1)
    first = members.argmax(-1)
    return encoder(inputs, keys, at=first)[-1] if layer == -1 else gather(encoder(inputs, keys)[layer], first)


class TaskModel(nn.Module):
    """An encoder, a pooling and a task's head."""

    encoder: Transformer
    pooling: Pooling
    head: nn.Module

    @nn.compact
    def __call__(self, inputs: Inputs, slots: int, keys: Array | None = None) -> Float[Array, "row slot ..."]:
        config = self.encoder.config
        vectors = pool(self.encoder, inputs, slots, self.pooling == "mean", keys=keys)
        if self.pooling == "pooler":
            vectors = jnp.tanh(Dense(config.width, self.encoder.dtype, name="pooler")(vectors))
        return self.head(dropout(vectors, config.dropout, fork(None if keys is None else split(keys, slots), "head")))
