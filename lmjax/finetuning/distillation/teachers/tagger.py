"""A tagger as the teacher."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.data.reading import ReadingContext
from lmjax.finetuning.distillation.student import Student
from lmjax.finetuning.distillation.teachers.base import ExampleVectors
from lmjax.finetuning.distillation.teachers.head import HeadTeacher
from lmjax.finetuning.duplicates import hash_texts
from lmjax.inference.model import Model
from lmjax.inference.saved_model import ModelDescription
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import Window
from lmjax.tasks.tagging.passages import Passage
from lmjax.tasks.tagging.tag import Tag


class TaggerTeacher(HeadTeacher):
    """A student learns the vector that the tagger's head reads for each word."""

    task: Tag
    reads_tokens = True
    _head_layer = "token"

    def __init__(self, model: Model, task: Tag) -> None:
        super().__init__(model, task)
        # A long text is read in windows, so students can take shorter ones, which are quicker, and lose no words.
        if not (task.context or task.overlap):
            self.max_length = min(self.max_length, task.finetune_defaults.max_length)

    def read(self, path: Path, options: ReadOptions, reading: ReadingContext) -> Iterator[Passage]:
        for passage in super().read(path, options, reading):
            if not passage.document:
                yield passage._replace(tags=None)
            elif passage.first_word == 0:  # With `context`, a document is one example, and not one for each sentence.
                yield Passage(passage.document, (0, len(passage.document.spans)), where=passage.where)

    def texts(self, example: Passage) -> Sequence[str]:
        return [example.words.text]

    def hashes(self, example: Passage) -> set[bytes]:
        """The text and each sentence are also hashed without spaces, so that `Oslo .` is a duplicate of `Oslo.`."""
        words = example.words.strings
        sentences = ["".join(words[start:end]) for start, end in pairwise(example.borders)]
        return {hash_texts([text]) for text in [example.words.text, "".join(words), *sentences]}

    def example_of(self, texts: Sequence[str]) -> Any:
        return self.task.parse_input(texts[0])

    def to_model(self, student: Student, trained_texts: bytes) -> Model:
        assert student.projection is not None
        layer = self._head_weights["token"]
        projected_layer = {
            "kernel": student.projection["kernel"] @ layer["kernel"],
            "bias": student.projection["bias"] @ layer["kernel"] + layer["bias"],
        }
        weights = {"encoder": student.encoder, "head": self._head_weights | {"token": projected_layer}}
        head = HeadConfig(self._head.task, None, self.student_length(student))
        description = ModelDescription(student.config, student.vocab_size, head, None, trained_texts)
        return Model(description, student.tokenizer, weights, "float32")

    def _join_windows(self, windows: Sequence[Window], vectors: np.ndarray) -> ExampleVectors:
        starts = [window.text.offsets[window.features.token["scored"], 0] for window in windows]
        return ExampleVectors(vectors, np.concatenate(starts))
