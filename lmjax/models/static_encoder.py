"""Word vectors, or a static embedder's subword vectors, as an encoder: one layer, which is a look-up."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Float

from lmjax.common.arrays import AnyArray, Array, Inputs, Role
from lmjax.models.static_config import VectorsConfig
from lmjax.nn.layers import declare_param, take_columns
from lmjax.tokenizers.word_tokenizer import UNKNOWN_ID


class StaticEncoder(nn.Module):
    """Looks up each token's vector, and returns them as a single layer. An unknown whole word's vector is zeros."""

    config: VectorsConfig
    dtype: DTypeLike = jnp.float32
    vocab_size: int = 0

    @nn.compact
    def __call__(
        self,
        inputs: Inputs,
        dropout_keys: Array | None = None,
        output_columns: AnyArray | None = None,
        *,
        deterministic: bool | None = None,
    ) -> list[Float[Array, "row token width"]]:
        """Takes the same arguments as the transformer, though it has no dropout."""
        ids = inputs.ids
        if output_columns is not None:
            ids = take_columns(ids, output_columns)
        return [look_up_vectors(self, ids, self.vocab_size, self.config.width, self.config.reads_words)]


def look_up_vectors(
    module: nn.Module, ids: AnyArray, vocab_size: int, width: int, unknown_is_zeros: bool
) -> Float[Array, "row token width"]:
    """Returns the tokens' vectors from the module's table "tokens", which this declares."""
    table = declare_param(module, "tokens", nn.initializers.normal(0.1), (vocab_size, width), Role.TABLE)
    vectors = jnp.asarray(table)[ids]
    if unknown_is_zeros:
        return jnp.where(ids[..., None] == UNKNOWN_ID, 0, vectors)
    return vectors
