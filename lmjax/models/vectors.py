"""Word vectors as an encoder: one layer, which is a look-up."""

from dataclasses import dataclass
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
    tuned: int | None = None
    """If set, only this many first rows are trained, so that an optimizer step does not pass over the rest."""

    @nn.compact
    def __call__(
        self, inputs: Inputs, keys: Array | None = None, at: AnyArray | None = None
    ) -> list[Float[Array, "row token width"]]:
        def table(name: str, rows: int, role: Role) -> Array:
            return jnp.asarray(declare(self, name, nn.initializers.normal(0.1), (rows, self.config.width), role))

        ids, tuned = inputs.ids if at is None else gather(inputs.ids, at), self.tuned or self.vocab_size
        vectors = table("tokens", tuned, Role.TABLE)[jnp.minimum(ids, tuned - 1)]
        if tuned < self.vocab_size:
            fixed = table("fixed", self.vocab_size - tuned, Role.FROZEN)[jnp.maximum(ids - tuned, 0)]
            vectors = jnp.where(ids[..., None] < tuned, vectors, fixed)
        return [jnp.where(ids[..., None] == UNKNOWN, 0, vectors)]


def parted(weights: Params, tuned: int) -> Params:
    """The weights for an encoder that trains only its first rows."""
    table = weights["encoder"]["tokens"]
    return weights | {"encoder": {"tokens": table[:tuned], "fixed": table[tuned:]}} if tuned < len(table) else weights


def joined(weights: Params) -> Params:
    """The weights with the tuned and the fixed rows as one table."""
    if "fixed" not in (encoder := weights.get("encoder", {})):
        return weights
    return weights | {"encoder": {"tokens": np.concatenate([encoder["tokens"], encoder["fixed"]])}}
