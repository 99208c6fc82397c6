"""What distillation needs of any teacher."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from lmjax.common.arrays import Array, Params
from lmjax.data.reading import ReadingContext
from lmjax.finetuning.distillation.student import Student
from lmjax.finetuning.duplicates import hash_texts
from lmjax.inference.model import Model
from lmjax.models.embedder_config import EmbedderConfig, EmbeddingLayer
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.base.task import Task, Window

_CHARACTERS_PER_TOKEN = 5


class ExampleVectors(NamedTuple):
    """The teacher's vectors for one example: one for a whole text or pair, or one for each word of a tagger's text."""

    vectors: Float[np.ndarray, "vector width"]
    starts: Int[np.ndarray, " vector"]
    """The character offset at which each vector's text or word starts."""


class Teacher(ABC):
    """A model to distil. By default its examples are rows of a table, each with one vector."""

    reads_tokens = False
    """Whether there is a vector for each word, and not one for each example."""
    task: Task | None = None
    """The task of the model's head. An embedder has none."""
    width: int
    """The size of the vectors."""
    norm: float | None = None
    """The length of every vector, if they are normalised."""
    max_length: int
    """The most tokens that a student reads at once, unless its own limit is lower."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @abstractmethod
    def read(self, path: Path, options: ReadOptions, reading: ReadingContext) -> Iterator[Any]:
        """Streams a file's examples, without labels and without the empty ones."""

    def texts(self, example: Any) -> Sequence[str]:
        """Returns an example's text, or its two texts."""
        return example.texts

    def count_characters(self, example: Any) -> int:
        """Returns about how much of an example the teacher reads, which decides how long that takes."""
        characters = sum(map(len, self.texts(example)))
        if self.task is None or self.task.truncates_texts:
            return min(characters, _CHARACTERS_PER_TOKEN * self.max_length)
        return characters

    def hashes(self, example: Any) -> set[bytes]:
        """Returns the example's hashes. Two examples count as duplicates if they share any."""
        return {hash_texts(self.texts(example))}

    def example_of(self, texts: Sequence[str]) -> Any:
        """Returns the example that has these texts."""
        return Example(tuple(texts))

    @abstractmethod
    def inference_function(self, model: Model) -> Callable[[Sequence[Any]], Any]:
        """Returns the function to time: the teacher's or a student's `predict` or `embed`, on a list of examples."""

    @abstractmethod
    def compute_vectors(self, examples: Sequence[Any]) -> list[ExampleVectors]:
        """Runs the teacher on the examples."""

    @abstractmethod
    def student_windows(self, student: Student, examples: Sequence[Any]) -> list[list[Window]]:
        """Tokenizes each example for a student."""

    def output_loss(self, vectors: Array, targets: Array) -> Array | None:
        """Returns how far the head's outputs for each vector are from those for its target, if there is a head."""
        return None

    @abstractmethod
    def to_model(self, student: Student, trained_texts: bytes) -> Model:
        """Returns a trained student as an ordinary model."""

    def student_length(self, student: Student) -> int:
        """Returns the most tokens that the student reads at once."""
        return min(self.max_length, student.config.max_length)

    def _as_embedder(self, student: Student) -> tuple[EmbedderConfig, Params]:
        """Returns the config and the weights of an embedder that is the student's encoder and its projection."""
        assert student.projection is not None
        embedding = EmbedderConfig(normalize=self.norm is not None, max_length=self.student_length(student))
        if student.is_static and student.config.width == self.width:
            # The projection of a mean is the mean of the projections, so the table needs no layer after it.
            table = student.encoder["tokens"] @ student.projection["kernel"] + student.projection["bias"]
            table[student.tokenizer.specials.pad] = 0
            return embedding, {"encoder": {"tokens": table}}
        embedding = replace(embedding, layers=(EmbeddingLayer("dense", self.width),))
        return embedding, {"encoder": student.encoder, "embedding": {"layer_0": student.projection}}
