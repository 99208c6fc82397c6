"""The settings of a readout, which is a classic network between word vectors or ELMo and a task's head."""

from typing import Literal

from lmjax.common.errors import require
from lmjax.config.settings import settings


@settings
class ReadoutConfig:
    """The network between the encoder and the task's head."""

    kind: Literal["bag", "mean", "bilstm", "reader", "none"] | None = None
    """By default none on a transformer; on ELMo and word vectors `reader` for questions, and else `bilstm`."""
    hidden: int | None = None
    """Size of the hidden layer, and of each direction of an LSTM; by default 100."""
    characters: int | None = None
    """Size of each direction of a BiLSTM over a word's bytes; 0 for none. By default 25 for `bilstm` on words' tags."""
    dropout: float | None = None
    """Dropout on each layer's input; by default the kind's own."""
    word_dropout: float | None = None
    """The share of word vectors that training drops, as if unknown; by default 0.1, or 0.35 for a tagger on ELMo."""

    def __post_init__(self) -> None:
        require(self.hidden is None or self.hidden > 0, f"`readout.hidden` must be positive, not {self.hidden}.")
        require((self.characters or 0) >= 0, "`readout.characters` must be 0 or more.")
        for name in ("dropout", "word_dropout"):
            require(0 <= (getattr(self, name) or 0) < 1, f"`readout.{name}` must be from 0 to under 1.")

    @property
    def spells(self) -> bool:
        """Whether the network reads the bytes of each word."""
        return bool(self.characters) or self.kind == "reader"
