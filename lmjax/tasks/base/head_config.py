"""The description of a fine-tuned model's head, as `lmjax.json` stores it."""

from dataclasses import dataclass

from lmjax.models.baselines import ReadoutConfig
from lmjax.models.sentence_embedding import Activation, EmbedderConfig
from lmjax.tasks.base.task import Task


@dataclass(frozen=True)
class HeadConfig:
    """What a fine-tuned model answers, and how it reads a text to do so."""

    task: Task
    pooling: str | None
    """One of `Pooling`, or that of `embedding`. It is None for a head that reads only tokens."""
    max_length: int
    readout: ReadoutConfig | None = None
    mix: bool = False
    """Whether it reads a learned mix of the encoder's layers, and not the top one."""
    words: int = 0
    """The width of the word vectors that the readout gets beside ELMo's."""
    neck: bool = False
    """Whether a dense layer and a norm come before the head, as in ModernBERT."""
    prompt: str | None = None
    """If a decoder writes the answers in place of a head, the name of the task whose prompt it reads."""
    embedding: EmbedderConfig | None = None
    """A sentence embedder's prompt, pooling and layers, if the head reads that embedder's vector."""
    activation: Activation | None = None
    """The function that a cross-encoder applies to its outputs. It is None for any other model."""
