"""The transformer with the heads that pretrain it: BERT's masked language model, and ELECTRA's two networks."""

from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Float, Int, UInt32

from lmjax.common.arrays import AnyArray, Array, Inputs, Role
from lmjax.models.sampled_softmax import SampledSoftmax
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.transformer_layers import TransformerModule
from lmjax.nn.dropout import fold_in, gumbel, split_keys
from lmjax.nn.layers import ACTIVATIONS, Dense, declare_param, take_columns
from lmjax.nn.matmul import activation_dtype, matmul


class PredictionHeadTransform(TransformerModule):
    """A dense layer, the activation and a norm. It begins BERT's masked-LM head, and all of ModernBERT's heads."""

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch embedding"]:
        return _transform(self, x)


def _transform(module: TransformerModule, x: Array) -> Array:
    """Applies a dense layer, the activation and a norm, whose parameters are created directly under `module`."""
    config = module.config
    activation = ACTIVATIONS[config.head_activation or config.activation]
    x = module.dense("transform", config.embedding_dim, Role.TABLE)(x)
    return module.norm("norm")(activation(x))


class MaskedLMHead(TransformerModule):
    """Scores every token of the vocabulary. With `config.tied`, its output matrix is the token embeddings."""

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "*batch width"],
        token_table: Float[Array, "vocab embedding"],
        sampled_softmax: SampledSoftmax | None = None,
    ) -> Any:
        """Returns the logits. With a `sampled_softmax`, it returns the logits and labels for the sampled words."""
        bias = declare_param(self, "bias", nn.initializers.zeros, token_table.shape[:1], Role.OFFSET)
        if not self.config.tied:
            token_table = self.embedding_table("table", *token_table.shape)
        x = _transform(self, x)
        vectors = x.reshape(-1, x.shape[-1])
        if sampled_softmax is not None:
            return sampled_softmax.logits_and_labels(vectors, token_table, bias, self.dtype, self.execution)
        output_dtype = activation_dtype(self.dtype, self.execution)
        logits = matmul(
            vectors, token_table, self.dtype, self.execution, transpose_rhs=True, bias=bias, output_dtype=output_dtype
        )
        return logits.reshape(*x.shape[:-1], -1)


class MaskedLanguageModel(TransformerModule):
    """BERT with its pretraining heads."""

    vocab_size: int = 0
    token_heads: tuple[str, ...] = ()
    """The names of the auxiliary heads for binary token classification."""

    @nn.compact
    def __call__(
        self,
        inputs: Inputs,
        masked_columns: Int[AnyArray, "row prediction"],
        pair_columns: Int[AnyArray, "row pair"] | None = None,
        dropout_keys: UInt32[Array, " row"] | None = None,
        sampled_softmax: SampledSoftmax | None = None,
    ) -> dict[str, Any]:
        """Returns each head's logits by its name.

        "masked_lm" is computed at the `masked_columns`, "next_sentence" at the `pair_columns`, which hold the [CLS]
        tokens of sentence pairs, and the `token_heads` at every token.
        """
        config = self.config
        execution = self.execution
        encoder = Transformer(config, self.dtype, self.vocab_size, execution=execution, name="encoder")
        columns = masked_columns
        if pair_columns is not None:
            columns = jnp.concatenate([masked_columns, pair_columns], axis=1)

        logits = {}
        if self.token_heads:
            hidden_states = encoder(inputs, dropout_keys)[-1]
            for name in self.token_heads:
                logits[name] = Dense(1, self.dtype, execution=execution, name=name)(hidden_states)[..., 0]
            vectors = take_columns(hidden_states, columns)
        else:
            vectors = encoder(inputs, dropout_keys, output_columns=columns)[-1]

        num_masked = masked_columns.shape[1]
        head = MaskedLMHead(config, self.dtype, execution=execution, name="masked_lm")
        logits["masked_lm"] = head(vectors[:, :num_masked], encoder.token_table(), sampled_softmax)
        if pair_columns is not None:
            pooler = Dense(config.width, self.dtype, execution=execution, name="pooler")
            pooled = jnp.tanh(pooler(vectors[:, num_masked:]))
            logits["next_sentence"] = Dense(2, self.dtype, execution=execution, name="next_sentence")(pooled)
        return logits


class Discriminator(TransformerModule):
    """ELECTRA's head, which gives for each token the logit that it has been replaced."""

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch"]:
        activation = ACTIVATIONS[self.config.activation]
        x = activation(self.dense("transform", self.config.width, Role.TABLE)(x))
        return Dense(1, self.dtype, execution=self.execution, name="score")(x)[..., 0]


def generator_config(config: TransformerConfig, width_share: float) -> TransformerConfig:
    """Returns the config of ELECTRA's generator: as deep as the encoder, narrower, and on the same token embeddings."""
    heads = max(round(config.heads * width_share), 1)
    return replace(
        config,
        heads=heads,
        key_value_heads=None,
        width=heads * config.head_dim,
        feed_forward=max(config.feed_forward * heads // config.heads, 1),
        embedding_width=config.embedding_dim,
        tied=True,
    )


class ReplacedTokenModel(TransformerModule):
    """ELECTRA (Clark et al. 2020): a small masked LM fills the masks, and the encoder finds the tokens that changed."""

    vocab_size: int = 0
    generator_share: float = 0.25
    """The generator's width as a share of the encoder's."""

    @nn.compact
    def __call__(
        self,
        masked_inputs: Inputs,
        masked_columns: Int[AnyArray, "row prediction"],
        column_weights: Float[AnyArray, "row prediction"],
        sampling_keys: UInt32[AnyArray, " row"],
        dropout_keys: UInt32[Array, " row"] | None = None,
    ) -> tuple[Float[Array, "row prediction vocab"], Int[Array, "row token"], Float[Array, "row token"]]:
        """Returns the generator's logits, the ids with its samples filled in, and the discriminator's logits.

        A column whose weight is 0 only pads `masked_columns`, and its token is not replaced.
        """
        execution = self.execution
        encoder = Transformer(self.config, self.dtype, self.vocab_size, execution=execution, name="encoder")
        token_table = encoder.token_table()

        small_config = generator_config(self.config, self.generator_share)
        generator = Transformer(small_config, self.dtype, execution=execution, name="generator")
        generator_head = MaskedLMHead(small_config, self.dtype, execution=execution, name="generator_head")
        vectors = generator(masked_inputs, fold_in(dropout_keys, "generator"), masked_columns, token_table=token_table)
        generator_logits = generator_head(vectors[-1], token_table)

        noise = gumbel(split_keys(jnp.asarray(sampling_keys), masked_columns.shape[1]), len(token_table))
        samples = (generator_logits + noise).argmax(-1)
        num_rows, length = masked_inputs.ids.shape
        columns = jnp.where(column_weights > 0, masked_columns, length)  # A write past the row's end is dropped.
        ids = jnp.asarray(masked_inputs.ids).at[jnp.arange(num_rows)[:, None], columns].set(samples, mode="drop")

        discriminator = Discriminator(self.config, self.dtype, execution=execution, name="discriminator")
        hidden_states = encoder(masked_inputs._replace(ids=ids), dropout_keys)[-1]
        return generator_logits, ids, discriminator(hidden_states)
