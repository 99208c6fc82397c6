"""The transformer with the heads that pretrain it."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Float, Int

from lmjax.arrays import AnyArray, Array, Inputs, Role
from lmjax.models.layers import ACTIVATIONS, Dense, declare
from lmjax.models.products import product
from lmjax.models.transformer import Part, Transformer, gather


class TokenHead(Part):
    """Scores over the vocabulary, through the encoder's own token embeddings."""

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"], table: Float[Array, "vocab width"]) -> Array:
        c = self.config
        x = self.norm("norm")(ACTIVATIONS[c.activation](self.dense("transform", c.width, Role.TABLE)(x)))
        bias = declare(self, "bias", nn.initializers.zeros, table.shape[:1], Role.OFFSET)
        return product(x.reshape(-1, c.width), table, self.dtype, flipped=True, bias=bias).reshape(*x.shape[:-1], -1)


class MaskedLanguageModel(Part):
    vocab_size: int = 0
    repeats: bool = False

    @nn.compact
    def __call__(
        self,
        inputs: Inputs,
        masked: Int[AnyArray, "row prediction"],
        pairs: Int[AnyArray, "row pair"] | None = None,
        keys: Array | None = None,
    ) -> dict[str, Array]:
        """Logits: `masked_lm` at the columns `masked`, `next_sentence` at the columns `pairs`, `repeats` everywhere."""
        c, count = self.config, masked.shape[1]
        encoder = Transformer(c, self.dtype, self.vocab_size, name="encoder")
        needed = masked if pairs is None else jnp.concatenate([masked, pairs], axis=1)
        logits = {}
        if self.repeats:
            everywhere = encoder(inputs, keys)[-1]
            logits["repeats"] = Dense(1, self.dtype, name="repeats")(everywhere)[..., 0]
            vectors = gather(everywhere, needed)
        else:
            vectors = encoder(inputs, keys, at=needed)[-1]
        table = encoder.variables["params"]["embeddings"]["tokens"]
        logits["masked_lm"] = TokenHead(c, self.dtype, name="masked_lm")(vectors[:, :count], table)
        if pairs is not None:
            pooled = jnp.tanh(Dense(c.width, self.dtype, name="pooler")(vectors[:, count:]))
            logits["next_sentence"] = Dense(2, self.dtype, name="next_sentence")(pooled)
        return logits
