"""The shape of ELMo's encoder."""

import math
from dataclasses import replace
from typing import ClassVar, Literal, Self

import numpy as np

from lmjax.common.arrays import AnyArray
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.tokenizers.word_tokenizer import SPELLING_BYTES

DIRECTIONS = ("forward", "backward")

Carry = dict[str, AnyArray]
"""The LSTMs' "hidden" and "cell" states, each `[row, direction, layer, size]`."""


@settings
class ElmoConfig:
    """The shape of an ELMo encoder; by default the paper's."""

    characters: int = 50
    """The most characters in a word: its UTF-8 bytes, and a marker at each end. A longer word is cut."""
    character_width: int = 16
    """Size of each byte's vector."""
    filters: tuple[int, ...] = (32, 32, 64, 128, 256, 512, 1024)
    """The number of convolution filters of each width."""
    filter_widths: tuple[int, ...] = (1, 2, 3, 4, 5, 6, 7)
    """The bytes that each group of filters spans."""
    activation: Literal["relu", "tanh"] = "relu"
    """Applied to the filters' maxima."""
    highways: int = 2
    """Highway layers after the convolutions."""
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

    # Every encoder's config has these members, so that no caller needs to test which config it holds.
    max_length: ClassVar[int] = 4096
    causal: ClassVar[bool] = False
    token_types: ClassVar[int] = 0
    family: ClassVar[None] = None
    noun: ClassVar[str] = "an ELMo encoder"
    is_contextual: ClassVar[bool] = True
    reads_words: ClassVar[bool] = True
    is_feature_extractor: ClassVar[bool] = True
    word_width: ClassVar[int] = 0
    supports_lora: ClassVar[bool] = False
    uses_attention: ClassVar[bool] = False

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
        fewest = max(3, *self.filter_widths)
        most = SPELLING_BYTES + 2
        require(fewest <= self.characters <= most, f"`model.characters` must be from {fewest} to {most}.")

    @property
    def width(self) -> int:
        """The size of each token's vector, which has both directions."""
        return 2 * self.projection

    @property
    def head_dropout_rate(self) -> float:
        """The dropout on what a task's head reads."""
        return self.dropout

    def with_dropout(self, rate: float) -> Self:
        """Returns the config with another dropout rate."""
        return replace(self, dropout=rate)

    def without_decoder(self) -> Self:
        """Returns the config unchanged, since there is no decoder."""
        return self

    def initial_carry(self, num_rows: int) -> Carry:
        """Returns the LSTMs' states before the first word, which are zeros."""
        shape = (num_rows, len(DIRECTIONS), self.layers)
        return {
            "hidden": np.zeros((*shape, self.projection), np.float32),
            "cell": np.zeros((*shape, self.cells), np.float32),
        }
