"""ELMo's encoder (Peters et al. 2018): a CNN over each word's bytes, under a forward and a backward LSTM."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.nn.initializers import normal, zeros
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int, UInt8, UInt32

from lmjax.common.arrays import AnyArray, Array, Inputs, Role
from lmjax.models.elmo_config import DIRECTIONS, Carry, ElmoConfig
from lmjax.nn.dropout import dropout, fold_in, row_dropout_keys, split_keys
from lmjax.nn.layers import Dense, declare_param, take_columns
from lmjax.nn.lstm import ProjectedLSTM, continues_segment
from lmjax.nn.lstm_recurrence import CellConfig
from lmjax.nn.matmul import matmul
from lmjax.nn.module import Module
from lmjax.tokenizers.word_tokenizer import BOS_BYTE, EOS_BYTE, SPECIAL_TOKEN_IDS

CHARACTERS = 261
"""The number of character ids: 256 bytes, the two ends of a sentence, the two ends of a word, and padding."""
_WORD_START = 258
_WORD_END = 259
_PADDING = 260


class CharacterCNN(Module):
    """Makes a word's vector from its bytes, by convolutions, max-pooling, highway layers and a projection."""

    config: ElmoConfig
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, *spellings: UInt8[AnyArray, "row _ _"]) -> Float[Array, "row word projection"]:
        """Returns each word's vector. The words may come in several arrays, so that short ones need less padding."""
        config = self.config
        table = declare_param(self, "bytes", normal(0.6), (CHARACTERS, config.character_width), Role.TABLE)
        kernel, bias = self.convolution_params()
        pooled = [self.convolve_and_pool(group, jnp.asarray(table), kernel) for group in spellings]
        activation = jax.nn.relu if config.activation == "relu" else jnp.tanh
        x = activation(jnp.concatenate(pooled, axis=1) + bias)

        for index in range(config.highways):
            gate = self.dense(f"gate_{index}", x.shape[-1], x, initial_bias=-2.0)
            gate = jax.nn.sigmoid(gate.astype(jnp.float32))
            x += gate * (jax.nn.relu(self.dense(f"transform_{index}", x.shape[-1], x)) - x)
        return self.dense("projection", config.projection, x).astype(jnp.float32)

    @nn.nowrap
    def convolution_params(self) -> tuple[Float[Array, "width character filter"], Float[Array, " filter"]]:
        """Returns the filters of all widths as one kernel, with zeros after the narrow ones, and their biases."""
        config = self.config
        kernels = []
        biases = []
        for index, (count, width) in enumerate(zip(config.filters, config.filter_widths, strict=True)):
            init = normal((width * config.character_width) ** -0.5)
            kernel = declare_param(self, f"kernel_{index}", init, (width, config.character_width, count), Role.TABLE)
            kernels.append(jnp.pad(kernel, ((0, max(config.filter_widths) - width), (0, 0), (0, 0))))
            biases.append(declare_param(self, f"bias_{index}", zeros, (count,), Role.OFFSET))
        return jnp.concatenate(kernels, -1), jnp.concatenate(biases)

    @nn.nowrap
    def convolve_and_pool(self, spellings: AnyArray, table: Array, kernel: Array) -> Float[Array, "row word filter"]:
        """Returns each filter's maximum over the word. Of the windows that hold only padding, one is computed."""
        config = self.config
        max_width = len(kernel)
        letters = jnp.asarray(spellings[..., : config.characters - 2], jnp.int32)
        num_windows = letters.shape[-1] + 3  # One starts at each byte, at each of the two markers, and in the padding.
        num_characters = num_windows + max_width - 1
        ids = _character_ids(letters.reshape(-1, letters.shape[-1]), num_characters)

        windows = jnp.concatenate([table[ids][:, shift : shift + num_windows] for shift in range(max_width)], axis=-1)
        window_size = windows.shape[-1]
        scores = matmul(windows.reshape(-1, window_size), kernel.reshape(window_size, -1), self.dtype, self.execution)
        scores = scores.reshape(ids.shape[0], num_windows, -1)
        if num_characters > config.characters:
            window_ends = jnp.arange(num_windows)[:, None] + np.repeat(config.filter_widths, config.filters)
            scores = jnp.where(window_ends <= config.characters, scores, -jnp.inf)
        return scores.max(1).reshape(*letters.shape[:-1], -1)

    @nn.nowrap
    def dense(self, name: str, size: int, x: Array, initial_bias: float = 0.0) -> Array:
        layer = Dense(
            size,
            self.dtype,
            init_std=x.shape[-1] ** -0.5,
            role=Role.MATRIX,
            initial_bias=initial_bias,
            execution=self.execution,
            name=name,
        )
        return layer(x)


def _character_ids(letters: Int[Array, "word byte"], size: int) -> Int[Array, "word size"]:
    """Returns each word's bytes between its start and end markers, padded to `size`."""
    columns = np.arange(size)
    length = jnp.where(letters > 0, columns[1 : letters.shape[1] + 1], 0).max(1, keepdims=True)
    # Two bytes that UTF-8 never uses spell the ends of a sentence. Their character ids come after those of the bytes.
    letters = jnp.where(letters >= BOS_BYTE, letters + 2, letters)
    letters = jnp.pad(letters, ((0, 0), (1, size - letters.shape[1] - 1)))
    conditions = [columns == 0, columns <= length, columns == length + 1]
    return jnp.select(conditions, [_WORD_START, letters, _WORD_END], _PADDING)


class Elmo(Module):
    """Returns each layer's vectors. Layer 0 is a word's own vector twice, and the others are both LSTMs' outputs."""

    config: ElmoConfig
    dtype: DTypeLike = jnp.float32
    vocab_size: int = 0
    """The size of the softmax or of the word vectors that go with the encoder, which itself reads only bytes."""

    def setup(self) -> None:
        config = self.config
        cell = CellConfig(self.dtype, config.cell_clip, config.projection_clip)
        self.characters = CharacterCNN(config, self.dtype, execution=self.execution)
        self.forward = [ProjectedLSTM(config.cells, cell, execution=self.execution) for _ in range(config.layers)]
        self.backward = [ProjectedLSTM(config.cells, cell, execution=self.execution) for _ in range(config.layers)]

    def __call__(
        self,
        inputs: Inputs,
        dropout_keys: UInt32[Array, " row"] | None = None,
        output_columns: Int[AnyArray, "row chosen"] | None = None,
        *,
        deterministic: bool | None = None,
    ) -> list[Float[Array, "row token width"]]:
        """Takes the same arguments as the transformer. Each text, and each half of a pair, starts from zero states."""
        assert inputs.spellings is not None
        num_rows = inputs.ids.shape[0]
        dropout_keys = row_dropout_keys(self, num_rows, dropout_keys, deterministic)
        # The LSTMs take their inputs time-major: [token, row, ...].
        ids = jnp.asarray(inputs.ids).T
        segments = jnp.asarray(inputs.segments).T

        # [CLS] and [SEP] get the vectors of ELMo's markers for the start and the end of a sentence.
        markers = jnp.broadcast_to(np.array([[BOS_BYTE], [EOS_BYTE]], np.uint8), (num_rows, 2, 1))
        vectors = self.characters(markers, inputs.spellings).swapaxes(0, 1)
        start_vector = vectors[0]
        end_vector = vectors[1]
        is_cls = ids == SPECIAL_TOKEN_IDS.cls
        is_sep = ids == SPECIAL_TOKEN_IDS.sep
        words = jnp.select([is_cls[..., None], is_sep[..., None]], [start_vector, end_vector], vectors[2:])

        # The [SEP] inside a pair starts the second text for the forward LSTM, and ends the first for the backward one.
        forward_continues = continues_segment(segments)
        backward_continues = continues_segment(segments[::-1])
        is_inner_sep = is_sep & backward_continues[::-1]
        forward_words = jnp.where(is_inner_sep[..., None], start_vector, words)
        continues = (forward_continues & ~is_inner_sep, backward_continues & ~is_inner_sep[::-1])
        layers, _ = self.run_lstms((forward_words, words[::-1]), continues, None, dropout_keys)

        outputs = [jnp.concatenate([forward, backward[::-1]], axis=-1).swapaxes(0, 1) for forward, backward in layers]
        if output_columns is None:
            return outputs
        return [take_columns(output, output_columns) for output in outputs]

    def run_lstms(
        self,
        words: tuple[Float[Array, "token row projection"], ...],
        continues: tuple[Bool[AnyArray, "token row"], ...],
        carry: Carry | None,
        dropout_keys: UInt32[Array, " row"] | None = None,
    ) -> tuple[list[tuple[Array, ...]], Carry]:
        """Returns every layer's vectors, the words' first, and the final states.

        Each tuple has the forward and then the backward direction, with the tokens in the order of that direction.
        A token that `continues` starts from the previous token's state, and any other from zeros.
        """
        config = self.config
        layers = [words]
        final_hidden = []
        final_cells = []
        for index in range(config.layers):
            outputs = []
            for direction, lstm in enumerate((self.forward[index], self.backward[index])):
                x = layers[-1][direction]
                if dropout_keys is not None:
                    token_keys = split_keys(fold_in(dropout_keys, f"{direction} {index}"), len(x)).T
                    x = dropout(x, config.dropout, token_keys, self.execution)
                output, (hidden, cell) = lstm(x, continues[direction], _state_of(carry, direction, index))
                if config.residual and index > 0:
                    output = x + output
                outputs.append(output)
                final_hidden.append(hidden)
                final_cells.append(cell)
            layers.append(tuple(outputs))
        return layers, {"hidden": _stack_states(final_hidden), "cell": _stack_states(final_cells)}


def _state_of(carry: Carry | None, direction: int, layer: int) -> tuple[Array, Array] | None:
    if not carry:
        return None
    return jnp.asarray(carry["hidden"][:, direction, layer]), jnp.asarray(carry["cell"][:, direction, layer])


def _stack_states(states: list[Float[Array, "row size"]]) -> Float[Array, "row direction layer size"]:
    """Stacks states that are listed by layer, and within each layer by direction."""
    num_rows, size = states[0].shape
    return jnp.stack(states, 1).reshape(num_rows, -1, len(DIRECTIONS), size).swapaxes(1, 2)
