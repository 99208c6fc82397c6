"""The transformer with the heads that pretrain an encoder."""

from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Float, Int, UInt32

from lmjax.common.arrays import AnyArray, Array, Inputs, Role
from lmjax.models.sampled_softmax import SampledSoftmax
from lmjax.models.transformer import Part, Transformer, take_columns
from lmjax.models.transformer_config import TransformerConfig
from lmjax.nn.dropout import fold_in, gumbel, split_keys
from lmjax.nn.layers import ACTIVATIONS, Dense, declare_param
from lmjax.nn.matmul import matmul


class PredictionHeadTransform(Part):
    """A dense layer, the activation and a norm: before BERT's scores for tokens, and all of ModernBERT's heads."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return self.transformed(x)

    @nn.nowrap
    def transformed(self, x: Array) -> Array:
        activation = ACTIVATIONS[self.config.head_activation or self.config.activation]
        x = self.dense("transform", self.config.embedding_dim, Role.TABLE)(x)
        return self.norm("norm")(activation(x))


class MaskedLMHead(PredictionHeadTransform):
    """Scores over the vocabulary, if tied through the encoder's own token embeddings."""

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"], table: Array, sample: SampledSoftmax | None = None) -> Any:  # type: ignore[override]
        """With a sample, its `logits`."""
        bias = declare_param(self, "bias", nn.initializers.zeros, table.shape[:1], Role.OFFSET)
        table, x = table if self.config.tied else self.table("table", *table.shape), self.transformed(x)
        if sample:
            return sample.logits(x.reshape(-1, x.shape[-1]), table, bias, self.dtype)
        logits = matmul(x.reshape(-1, x.shape[-1]), table, self.dtype, flipped=True, bias=bias, narrow=True)
        return logits.reshape(*x.shape[:-1], -1)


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
        sample: SampledSoftmax | None = None,
    ) -> dict[str, Any]:
        """Logits: `masked_lm` at the columns `masked`, `next_sentence` at the columns `pairs`, `repeats` everywhere."""
        c, count = self.config, masked.shape[1]
        encoder = Transformer(c, self.dtype, self.vocab_size, name="encoder")
        needed = masked if pairs is None else jnp.concatenate([masked, pairs], axis=1)
        logits = {}
        if self.repeats:
            everywhere = encoder(inputs, keys)[-1]
            logits["repeats"] = Dense(1, self.dtype, name="repeats")(everywhere)[..., 0]
            vectors = take_columns(everywhere, needed)
        else:
            vectors = encoder(inputs, keys, at=needed)[-1]
        logits["masked_lm"] = MaskedLMHead(c, self.dtype, name="masked_lm")(
            vectors[:, :count], encoder.tokens(), sample
        )
        if pairs is not None:
            pooled = jnp.tanh(Dense(c.width, self.dtype, name="pooler")(vectors[:, count:]))
            logits["next_sentence"] = Dense(2, self.dtype, name="next_sentence")(pooled)
        return logits


class Discriminator(Part):
    """The logit of each token's having been replaced."""

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch"]:
        x = ACTIVATIONS[self.config.activation](self.dense("transform", self.config.width, Role.TABLE)(x))
        return Dense(1, self.dtype, name="score")(x)[..., 0]


def generator_config(c: TransformerConfig, share: float) -> TransformerConfig:
    """As deep, and that share as wide, over the same token embeddings."""
    heads = max(round(c.heads * share), 1)
    sizes = {"heads": heads, "width": heads * c.head_dim, "feed_forward": max(c.feed_forward * heads // c.heads, 1)}
    return replace(c, embedding_width=c.embedding_dim, tied=True, **sizes)  # type: ignore[arg-type]


class ReplacedTokenModel(Part):
    """ELECTRA (Clark et al. 2020): a small masked LM fills the masks, and the encoder finds what it got wrong."""

    vocab_size: int = 0
    share: float = 0.25

    @nn.compact
    def __call__(
        self,
        masked: Inputs,
        columns: Int[AnyArray, "row prediction"],
        weights: Float[AnyArray, "row prediction"],
        draws: UInt32[AnyArray, " row"],
        keys: Array | None = None,
    ) -> tuple[Array, Array, Array]:
        """The generator's logits at the columns, the ids with its samples there, and the discriminator's logits."""
        encoder = Transformer(self.config, self.dtype, self.vocab_size, name="encoder")
        small, table = generator_config(self.config, self.share), encoder.tokens()
        vectors = Transformer(small, self.dtype, name="generator")(masked, fold_in(keys, "generator"), columns, table)[
            -1
        ]
        logits = MaskedLMHead(small, self.dtype, name="generator_head")(vectors, table)
        samples = (logits + gumbel(split_keys(jnp.asarray(draws), columns.shape[1]), len(table))).argmax(-1)
        at = jnp.arange(len(columns))[:, None], jnp.where(weights > 0, columns, masked.ids.shape[1])
        ids = jnp.asarray(masked.ids).at[at].set(samples, mode="drop")
        detect = Discriminator(self.config, self.dtype, name="discriminator")
        return logits, ids, detect(encoder(masked._replace(ids=ids), keys)[-1])
