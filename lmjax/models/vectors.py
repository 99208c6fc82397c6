"""Word vectors as an encoder: one layer, which is a look-up."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float

from lmjax.arrays import AnyArray, Array, Inputs, Params, Role
from lmjax.errors import require
from lmjax.models.layers import declare
from lmjax.models.transformer import gather
from lmjax.text.word_tokenizer import UNKNOWN


@dataclass(frozen=True)
class VectorsConfig:
    """The shape of word vectors."""

    width: int = 100
    """Size of each word's vector."""

    layers: ClassVar[int] = 0
    max_length: ClassVar[int] = 4096
    dropout: ClassVar[float] = 0.0

    def __post_init__(self) -> None:
        require(self.width > 0, f"The vectors' width must be positive, not {self.width}.")


class StaticEncoder(nn.Module):
    """An unknown word's vector is zeros."""

    config: VectorsConfig
    dtype: DTypeLike = jnp.float32
    vocab_size: int = 0
    tuned: int = 0
    """If set, this many rows are trained in a table of their own, so that a step does not pass over the rest."""

    @nn.compact
    def __call__(
        self, inputs: Inputs, keys: Array | None = None, at: AnyArray | None = None
    ) -> list[Float[Array, "row token width"]]:
        def table(name: str, rows: int, role: Role) -> Array:
            return jnp.asarray(declare(self, name, nn.initializers.normal(0.1), (rows, self.config.width), role))

        ids = inputs.ids if at is None else gather(inputs.ids, at)
        vectors = table("tokens", self.vocab_size, Role.FROZEN if self.tuned else Role.TABLE)[ids]
        if self.tuned:
            start = partial(nn.initializers.zeros, dtype=jnp.int32)
            places = jnp.asarray(declare(self, "places", start, (self.vocab_size,), Role.FROZEN))[ids]
            vectors = jnp.where(places[..., None] < 0, vectors, table("tuned", self.tuned, Role.TABLE)[places])
        return [jnp.where(ids[..., None] == UNKNOWN, 0, vectors)]


def parted(weights: Params, part: str, rows: np.ndarray) -> Params:
    """The weights for word vectors of which only these rows, given in rising order, are trained."""
    table = np.asarray(weights[part]["tokens"])
    places = np.full(len(table), -1, np.int32)
    places[rows] = np.arange(len(rows))
    return weights | {part: {"tokens": table, "tuned": table[rows], "places": places}}


def joined(weights: Params) -> Params:
    """The weights with the tuned rows back in their places."""

    def whole(part: Params) -> Params:
        table = np.array(part["tokens"])
        table[np.asarray(part["places"]) >= 0] = part["tuned"]
        return {"tokens": table}

    return {name: whole(part) if "tuned" in part else part for name, part in weights.items()}
