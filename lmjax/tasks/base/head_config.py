"""The description of a fine-tuned model's head, as `lmjax.json` stores it."""

from dataclasses import dataclass

from lmjax.models.embedder_config import Activation, EmbedderConfig
from lmjax.models.readout_config import ReadoutConfig
from lmjax.tasks.base.task import Task


@dataclass(frozen=True)
class HeadConfig:
    """A fine-tuned model's task, and the layers between its encoder and the task's own head.

    The names of the fields are keys of `lmjax.json`.
    """

    task: Task
    pooling: str | None
    """How the tokens' vectors become one vector, such as "mean". It is None for a head that reads only tokens."""
    max_length: int
    """The most tokens that the encoder reads at once."""
    readout: ReadoutConfig | None = None
    """A network on the encoder's outputs, such as a BiLSTM, which word vectors and ELMo usually have."""
    mix: bool = False
    """Whether the head reads a learned weighted sum of the encoder's layers, instead of the top layer."""
    words: int = 0
    """The width of the static word vectors that `readout` gets beside ELMo's vectors, or 0 for none."""
    neck: bool = False
    """Whether a dense layer and a norm come before the head, as in ModernBERT."""
    prompt: str | None = None
    """If a decoder writes the answers in place of a head, the name of the task whose prompt it reads."""
    embedding: EmbedderConfig | None = None
    """A sentence embedder's prompt, pooling and layers, if the head reads that embedder's vector."""
    activation: Activation | None = None
    """The function that a cross-encoder applies to its outputs. It is None for any other model."""
