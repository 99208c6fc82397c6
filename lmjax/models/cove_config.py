"""The shape of CoVe's encoder."""

from dataclasses import replace
from typing import ClassVar, Self

from lmjax.common.errors import require
from lmjax.config.settings import settings


@settings
class CoveConfig:
    """The shape of a CoVe encoder; by default the paper's."""

    word_width: int = 300
    """Size of each word's vector. Vectors that are given as `init` bring their own."""
    hidden: int = 300
    """Size of each direction of an LSTM."""
    layers: int = 2
    """Bidirectional LSTMs, one on top of the other."""
    dropout: float = 0.2
    """On the input of each LSTM."""

    # Every encoder's config has these members, so that no caller needs to test which config it holds.
    max_length: ClassVar[int] = 4096
    causal: ClassVar[bool] = False
    token_types: ClassVar[int] = 0
    family: ClassVar[None] = None
    noun: ClassVar[str] = "a CoVe encoder"
    is_contextual: ClassVar[bool] = True
    reads_words: ClassVar[bool] = True
    is_feature_extractor: ClassVar[bool] = True
    supports_lora: ClassVar[bool] = False
    uses_attention: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name in ("word_width", "hidden", "layers"):
            require(getattr(self, name) > 0, f"`model.{name}` must be positive, not {getattr(self, name)}.")
        require(0 <= self.dropout < 1, "`model.dropout` must be from 0 to under 1.")

    @property
    def width(self) -> int:
        """The size of each token's vector: both directions' states, and then the word's own vector."""
        return 2 * self.hidden + self.word_width

    @property
    def head_dropout_rate(self) -> float:
        """The dropout on what a task's head reads."""
        return self.dropout

    def with_dropout(self, rate: float) -> Self:
        """Returns the config with another dropout rate."""
        return replace(self, dropout=rate)

    def without_decoder(self) -> Self:
        """Returns the config unchanged, since the decoder serves only in pretraining."""
        return self
