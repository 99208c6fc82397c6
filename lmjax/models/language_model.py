"""The transformer as a model that generates text: causal like GPT-2, or an encoder-decoder like T5."""

from dataclasses import replace

from jax.typing import DTypeLike
from jaxtyping import Float, Int, UInt32

from lmjax.common.arrays import AnyArray, Array, Inputs
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_layers import TransformerModule
from lmjax.nn.attention import EncoderOutput
from lmjax.nn.dropout import fold_in
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.generation_cache import CacheAccess
from lmjax.nn.layers import Dense
from lmjax.nn.matmul import matmul


class GenerativeLM(TransformerModule):
    """Gives the logits of each next token. A causal model's only transformer is stored under the name `encoder`."""

    vocab_size: int = 0

    def setup(self) -> None:
        config = self.config
        execution = self.execution
        self.encoder = Transformer(config, self.dtype, self.vocab_size, execution=execution)
        if config.decoder_layers:
            decoder_config = replace(config, layers=config.decoder_layers, decoder_layers=0, causal=True, token_types=0)
            self.decoder = Transformer(decoder_config, self.dtype, execution=execution)
        if not config.tied:
            self.output = Dense(
                self.vocab_size, self.dtype, use_bias=False, init_std=config.init_std, execution=execution
            )

    def __call__(
        self,
        decoder_inputs: Inputs,
        encoder_inputs: Inputs | None = None,
        dropout_keys: UInt32[Array, " row"] | None = None,
    ) -> Float[Array, "row token vocab"]:
        """Returns the logits of the token after each of the `decoder_inputs`. A causal model takes only those."""
        encoder_output = None
        if encoder_inputs is not None:
            encoder_output = self.encode(encoder_inputs, dropout_keys)
        return self.decode(decoder_inputs, encoder_output, dropout_keys)

    def encode(self, inputs: Inputs, dropout_keys: UInt32[Array, " row"] | None = None) -> EncoderOutput:
        """Runs the encoder of an encoder-decoder."""
        return EncoderOutput(self.encoder(inputs, dropout_keys)[-1], inputs.segments)

    def decode(
        self,
        inputs: Inputs,
        encoder_output: EncoderOutput | None = None,
        dropout_keys: UInt32[Array, " row"] | None = None,
        output_columns: Int[AnyArray, "row chosen"] | None = None,
        cache_access: CacheAccess | None = None,
    ) -> Float[Array, "row token vocab"]:
        """Returns the logits of the token after each input token, or only after those in `output_columns`."""
        config = self.config
        token_table = self.encoder.token_table()
        if config.decoder_layers:
            decoder_keys = fold_in(dropout_keys, "decoder")
            hidden_states = self.decoder(
                inputs,
                decoder_keys,
                output_columns,
                token_table=token_table,
                encoder_output=encoder_output,
                cache_access=cache_access,
            )
        else:
            hidden_states = self.encoder(inputs, dropout_keys, output_columns, cache_access=cache_access)
        x = hidden_states[-1]

        if not config.tied:
            return self.output(x)
        if config.decoder_layers and not config.scaled_embeddings:
            x *= config.width**-0.5
        return tied_logits(x, token_table, self.dtype, self.execution)


def tied_logits(
    x: Float[Array, "row token width"],
    token_table: Float[Array, "vocab width"],
    dtype: DTypeLike,
    execution: ExecutionConfig,
) -> Float[Array, "row token vocab"]:
    """Scores each token of the vocabulary by the product of a hidden state and that token's embedding."""
    logits = matmul(x.reshape(-1, x.shape[-1]), token_table, dtype, execution, transpose_rhs=True)
    return logits.reshape(*x.shape[:2], -1)
