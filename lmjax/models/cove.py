"""CoVe's encoder (McCann et al. 2017): bidirectional LSTMs on word vectors, which learn by translating."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Float, Int, UInt32

from lmjax.common.arrays import AnyArray, Array, Inputs
from lmjax.models.cove_config import CoveConfig
from lmjax.models.static_encoder import look_up_vectors
from lmjax.nn.dropout import dropout, fold_in, row_dropout_keys, split_keys
from lmjax.nn.layers import take_columns
from lmjax.nn.lstm import BiLSTM
from lmjax.nn.module import Module


class Cove(Module):
    """Returns each LSTM's states with the word's own vector after them. Layer 0 has zeros in place of the states."""

    config: CoveConfig
    dtype: DTypeLike = jnp.float32
    vocab_size: int = 0

    @nn.compact
    def __call__(
        self,
        inputs: Inputs,
        dropout_keys: UInt32[Array, " row"] | None = None,
        output_columns: Int[AnyArray, "row chosen"] | None = None,
        *,
        deterministic: bool | None = None,
    ) -> list[Float[Array, "row token width"]]:
        """Takes the same arguments as the transformer. Each text, and each half of a pair, starts from zero states."""
        config = self.config
        num_rows, length = inputs.ids.shape
        token_keys = split_keys(row_dropout_keys(self, num_rows, dropout_keys, deterministic), length)
        words = look_up_vectors(self, inputs.ids, self.vocab_size, config.word_width, unknown_is_zeros=True)
        text_numbers = 2 * inputs.segments + inputs.token_types

        x = words
        states = [jnp.zeros((num_rows, length, 2 * config.hidden))]
        for index in range(config.layers):
            name = f"lstm_{index}"
            x = dropout(x, config.dropout, fold_in(token_keys, name), self.execution)
            x = BiLSTM(config.hidden, self.dtype, execution=self.execution, name=name)(x, text_numbers)
            states.append(x)

        layers = [jnp.concatenate([layer_states, words], axis=-1) for layer_states in states]
        if output_columns is None:
            return layers
        return [take_columns(layer, output_columns) for layer in layers]
