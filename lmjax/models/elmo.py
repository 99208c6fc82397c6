"""ELMo's encoder (Peters et al. 2018): a CNN over each word's bytes, under a forward and a backward LSTM."""

import math
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, UInt8

from lmjax.common.arrays import AnyArray, Array, Inputs, Role
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.models.transformer import take_columns
from lmjax.nn.dropout import dropout, fold_in, split_keys
from lmjax.nn.layers import Dense, declare_param
from lmjax.nn.lstm import CellConfig, ProjectedLSTM, joined_runs
from lmjax.nn.matmul import matmul
from lmjax.tokenizers.word_tokenizer import BOS_BYTE, EOS_BYTE, SPECIAL_TOKEN_IDS, SPELLING_BYTES

DIRECTIONS = ("forward", "backward")
CHARACTERS = 261
"""The bytes, the two ends of a sentence and of a word, and the filler. AllenNLP counts its id for no word as well."""
_WORD_START, _WORD_END, _FILLER = 258, 259, 260

Carry = dict[str, AnyArray]
"""The LSTMs' `hidden` and `cell` states, each `[row, way, layer, size]`."""


@settings
class ElmoConfig:
    """The shape of an ELMo encoder; by default the paper's."""

    characters: int = 50
    """Places in a word: its UTF-8 bytes, and a mark at each end. A longer word is cut."""
    character_width: int = 16
    """Size of each byte's vector."""
    filters: tuple[int, ...] = (32, 32, 64, 128, 256, 512, 1024)
    """The number of convolution filters of each width."""
    filter_widths: tuple[int, ...] = (1, 2, 3, 4, 5, 6, 7)
    """The bytes that each group of filters spans."""
    activation: Literal["relu", "tanh"] = "relu"
    """Applied to the filters' maxima."""
    highways: int = 2
    """Highway layers over those."""
    projection: int = 512
    """Size of a word's vector in each direction. A layer is twice as wide."""
    cells: int = 4096
    """Cells of each LSTM."""
    layers: int = 2
    """LSTMs in each direction."""
    cell_clip: float = 3.0
    """The largest value of a cell; 0 for no limit."""
    projection_clip: float = 3.0
    """The largest value of an LSTM's output; 0 for no limit."""
    residual: bool = True
    """Add each LSTM's input to its output, from the second on."""
    dropout: float = 0.1
    """On the input of each LSTM, and of the softmax."""

    max_length: ClassVar[int] = 4096

    def __post_init__(self) -> None:
        for name in ("filters", "filter_widths"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        for name in ("character_width", "projection", "cells", "layers"):
            require(getattr(self, name) > 0, f"`model.{name}` must be positive, not {getattr(self, name)}.")
        for name in ("highways", "cell_clip", "projection_clip"):
            require(0 <= getattr(self, name) < math.inf, f"`model.{name}` must be 0 or more.")
        require(0 <= self.dropout < 1, "`model.dropout` must be from 0 to under 1.")
        require(self.activation in ("relu", "tanh"), f"`model.activation` is relu or tanh, not {self.activation}.")
        require(
            len(self.filters) == len(self.filter_widths) and min(self.filters + self.filter_widths, default=0) > 0,
            "`model.filters` and `model.filter_widths` take equally many positive numbers.",
        )
        fewest, most = max(3, *self.filter_widths), SPELLING_BYTES + 2
        require(fewest <= self.characters <= most, f"`model.characters` must be from {fewest} to {most}.")

    @property
    def width(self) -> int:
        return 2 * self.projection

    def initial_carry(self, rows: int) -> Carry:
        sizes = {"hidden": self.projection, "cell": self.cells}
        return {name: np.zeros((rows, 2, self.layers, size), np.float32) for name, size in sizes.items()}


class CharacterCNN(nn.Module):
    config: ElmoConfig
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, *groups: UInt8[AnyArray, "row _ _"]) -> Float[Array, "row word projection"]:
        """The words of each group in turn. A group of short words can have fewer bytes, and then costs less."""
        c, normal = self.config, nn.initializers.normal
        table = jnp.asarray(declare_param(self, "bytes", normal(0.6), (CHARACTERS, c.character_width), Role.TABLE))
        kernels, biases = [], []
        for number, (count, width) in enumerate(zip(c.filters, c.filter_widths, strict=True)):
            init, shape = normal((width * c.character_width) ** -0.5), (width, c.character_width, count)
            kernel = declare_param(self, f"kernel_{number}", init, shape, Role.TABLE)
            kernels.append(jnp.pad(kernel, ((0, max(c.filter_widths) - width), (0, 0), (0, 0))))
            biases.append(declare_param(self, f"bias_{number}", nn.initializers.zeros, (count,), Role.OFFSET))
        x = jnp.concatenate([self.maxima(group, table, jnp.concatenate(kernels, -1)) for group in groups], axis=1)
        x = (jax.nn.relu if c.activation == "relu" else jnp.tanh)(x + jnp.concatenate(biases))

        def dense(name: str, size: int, x: Array, bias: float = 0.0) -> Array:
            return Dense(size, self.dtype, True, x.shape[-1] ** -0.5, Role.MATRIX, bias, name=name)(x)

        for number in range(c.highways):
            gate = jax.nn.sigmoid(dense(f"gate_{number}", x.shape[-1], x, -2.0).astype(jnp.float32))
            x += gate * (jax.nn.relu(dense(f"transform_{number}", x.shape[-1], x)) - x)
        return dense("projection", c.projection, x).astype(jnp.float32)

    @nn.nowrap
    def maxima(self, spellings: AnyArray, table: Array, kernel: Array) -> Float[Array, "row word filter"]:
        """Each filter's best window. Those past a word's end are all alike, so one of them stands for the rest."""
        c, widest = self.config, len(kernel)
        letters = jnp.asarray(spellings[..., : c.characters - 2], jnp.int32)
        starts = np.arange(letters.shape[-1] + 3)
        ids = _character_ids(letters.reshape(-1, letters.shape[-1]), len(starts) + widest - 1)
        windows = jnp.concatenate([table[ids][:, shift : shift + len(starts)] for shift in range(widest)], axis=-1)
        scores = matmul(windows.reshape(-1, windows.shape[-1]), kernel.reshape(windows.shape[-1], -1), self.dtype)
        scores = scores.reshape(len(ids), len(starts), -1)
        if len(starts) + widest - 1 > c.characters:
            ends = jnp.asarray(starts)[:, None] + np.repeat(c.filter_widths, c.filters)
            scores = jnp.where(ends <= c.characters, scores, -jnp.inf)
        return scores.max(1).reshape(*letters.shape[:-1], -1)


def _character_ids(letters: Array, size: int) -> Array:
    places = np.arange(size)
    length = jnp.where(letters > 0, places[1 : letters.shape[1] + 1], 0).max(1, keepdims=True)
    letters = jnp.pad(letters + 2 * (letters >= BOS_BYTE), ((0, 0), (1, size - letters.shape[1] - 1)))
    return jnp.select([places == 0, places <= length, places == length + 1], [_WORD_START, letters, _WORD_END], _FILLER)


class Elmo(nn.Module):
    """Layer 0 is a word's own vector twice, and the others are the forward and then the backward state."""

    config: ElmoConfig
    dtype: DTypeLike = jnp.float32
    vocab_size: int = 0
    """That of the softmax or the word vectors that go with it. It reads no ids of words itself."""

    def setup(self) -> None:
        c = self.config
        self.characters = CharacterCNN(c, self.dtype)
        cell = CellConfig(self.dtype, c.cell_clip, c.projection_clip)
        self.forward, self.backward = ([ProjectedLSTM(c.cells, cell) for _ in range(c.layers)] for _ in DIRECTIONS)

    def __call__(
        self, inputs: Inputs, keys: Array | None = None, at: AnyArray | None = None
    ) -> list[Float[Array, "row token width"]]:
        """Each text starts from zeros. The [SEP] inside a pair closes the first text and opens the second."""
        ids, segments = jnp.asarray(inputs.ids).T, jnp.asarray(inputs.segments).T
        assert inputs.spellings is not None
        marks = jnp.broadcast_to(np.array([[BOS_BYTE], [EOS_BYTE]], np.uint8), (ids.shape[1], 2, 1))
        x = self.characters(marks, inputs.spellings).swapaxes(0, 1)
        opening, closing, x = x[0], x[1], x[2:]
        x = jnp.select(
            [(ids == mark)[..., None] for mark in (SPECIAL_TOKEN_IDS.cls, SPECIAL_TOKEN_IDS.sep)], [opening, closing], x
        )
        onward, back = joined_runs(segments), joined_runs(segments[::-1])
        inner = (ids == SPECIAL_TOKEN_IDS.sep) & back[::-1]
        ways = jnp.where(inner[..., None], opening, x), x[::-1]
        layers, _ = self.read(ways, (onward & ~inner, back & ~inner[::-1]), None, keys)
        both = [jnp.concatenate([forward, backward[::-1]], axis=-1).swapaxes(0, 1) for forward, backward in layers]
        return both if at is None else [take_columns(layer, at) for layer in both]

    def read(
        self,
        words: tuple[Float[Array, "token row projection"], ...],
        joined: tuple[Bool[AnyArray, "token row"], ...],
        carry: Carry | None,
        keys: Array | None = None,
    ) -> tuple[list[tuple[Array, ...]], Carry]:
        """Every layer and the last states. Each pair is by direction, with the tokens in that direction's order."""
        c, layers, last = self.config, [words], []
        for number in range(c.layers):
            outputs = []
            for way, lstm in enumerate((self.forward[number], self.backward[number])):
                x = layers[-1][way]
                x = dropout(
                    x, c.dropout, None if keys is None else split_keys(fold_in(keys, f"{way} {number}"), len(x)).T
                )
                start: Any = carry and tuple(jnp.asarray(carry[name][:, way, number]) for name in ("hidden", "cell"))
                y, state = lstm(x, joined[way], start)
                outputs.append(x + y if number and c.residual else y)
                last.append(state)
            layers.append(tuple(outputs))
        stacked = (jnp.stack(parts, 1) for parts in zip(*last, strict=True))
        hidden, cell = (x.reshape(len(x), c.layers, 2, -1).swapaxes(1, 2) for x in stacked)
        return layers, {"hidden": hidden, "cell": cell}
