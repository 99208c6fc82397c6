"""A transformer's input layer."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Bool, Float, UInt32

from lmjax.common.arrays import Array, Inputs, Role
from lmjax.models.transformer_layers import TransformerModule
from lmjax.nn.dropout import dropout
from lmjax.nn.matmul import activation_dtype
from lmjax.nn.positions import sinusoids

NUM_CASES = 3  # lower case, capitalised, and all capitals


class Embeddings(TransformerModule):
    """Adds up the embeddings of each token's id, type and position, then applies the norm and dropout."""

    vocab_size: int = 0

    @nn.compact
    def __call__(
        self,
        inputs: Inputs,
        dropout_keys: UInt32[Array, "row token"] | None,
        token_table: Float[Array, "vocab width"] | None,
    ) -> Float[Array, "row token width"]:
        """With a `token_table`, the module has no token embeddings of its own."""
        config = self.config
        width = config.embedding_dim
        if token_table is None:
            token_table = self.embedding_table("tokens", self.vocab_size, width, self.token_init_scale())

        x = token_table[inputs.ids]
        if config.scaled_embeddings:
            x *= width**0.5
        if config.token_types:
            token_types = jnp.minimum(inputs.token_types, config.token_types - 1)
            x += self.embedding_table("token_types", config.token_types, width)[token_types]
        if config.case_feature:
            cases = 0 if inputs.cases is None else inputs.cases
            x += self.embedding_table("cases", NUM_CASES, width)[cases]
        if config.match_feature:
            x += self.embedding_table("matches", 2, width)[occurs_in_other_text(inputs).astype(jnp.int32)]
        if config.has_learned_positions:
            x += self.embedding_table("positions", config.max_length, width)[inputs.positions]
        elif config.positions == "sinusoidal":
            # Beside small token embeddings, sinusoids are scaled to their initial size, or they would dominate the sum.
            amplitude = 1.0 if config.scaled_embeddings else config.init_std * 2**0.5
            x += sinusoids(inputs.positions, width, config.max_length) * amplitude

        x = x.astype(activation_dtype(self.dtype, self.execution))
        if config.embedding_norm:
            x = self.norm("norm")(x)
        x = dropout(x, config.embedding_dropout_rate, dropout_keys, self.execution)
        if config.embedding_width:
            x = self.dense("projection", config.width, Role.TABLE)(x).astype(x.dtype)
        return x

    @nn.nowrap
    def token_init_scale(self) -> float:
        """Returns the initial size of the token embeddings, as a multiple of `init_std`."""
        config = self.config
        if config.scaled_embeddings:  # Once they are scaled up, their variance is 1.
            return config.embedding_dim**-0.5 / config.init_std
        if config.decoder_layers and config.tied:  # T5 divides its logits by this factor.
            return config.embedding_dim**0.5
        return 1.0


def occurs_in_other_text(inputs: Inputs) -> Bool[Array, "row token"]:
    """Tells for each token of a pair of texts whether the other text has the same token."""
    ids = jnp.asarray(inputs.ids)[:, :, None]
    segments = jnp.asarray(inputs.segments)[:, :, None]
    token_types = jnp.asarray(inputs.token_types)[:, :, None]
    return ((ids == ids.mT) & (segments == segments.mT) & (token_types != token_types.mT)).any(-1)
