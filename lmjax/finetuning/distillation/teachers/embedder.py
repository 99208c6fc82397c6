"""A sentence embedder as the teacher."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.common.arrays import NamedArrays
from lmjax.data.reading import ReadingContext
from lmjax.finetuning.distillation.student import Student
from lmjax.finetuning.distillation.teachers.base import ExampleVectors, Teacher
from lmjax.inference.model import Model
from lmjax.inference.saved_model import ModelDescription
from lmjax.inference.texts import tokenize_texts
from lmjax.tasks.base.inputs import has_text, read_inputs
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.base.task import Window


class EmbedderTeacher(Teacher):
    """A student learns the embedder's own vectors, so that either model can search what the other has embedded."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        assert model.description.embedding is not None
        embedding = model.description.embedding
        self._embedding = embedding
        self.width = embedding.widths(model.config.width)[-1]
        if embedding.truncate_dim and embedding.truncate_dim < self.width:
            self.width = embedding.truncate_dim
        elif embedding.normalize:
            self.norm = 1.0
        self.max_length = min(embedding.max_length or model.config.max_length, model.config.max_length)
        name_by_prompt: dict[str, str | None] = {prompt.text: prompt.name for prompt in embedding.prompts}
        name_by_prompt[embedding.default_prompt] = None
        self._prompts = list(name_by_prompt.items())

    def read(self, path: Path, options: ReadOptions, reading: ReadingContext) -> Iterator[Example]:
        for row in read_inputs(path, [options.text or "text"], options, reading):
            if has_text(row.cells):
                yield Example(row.cells, where=row.where)

    def inference_function(self, model: Model) -> Callable[[Sequence[Example]], Any]:
        return lambda examples: model.embed([example.texts[0] for example in examples])

    def compute_vectors(self, examples: Sequence[Example]) -> list[ExampleVectors]:
        texts = [example.texts[0] for example in examples]
        vectors = np.empty((len(texts), 1, self.width), np.float32)
        for prompt, name in self._prompts:
            indices = [index for index, text in enumerate(texts) if self._prompt_of(text) == prompt]
            vectors[indices, 0] = self.model.embed([texts[index] for index in indices], prompt_name=name)
        return [ExampleVectors(vector, np.zeros(1, int)) for vector in vectors]

    def student_windows(self, student: Student, examples: Sequence[Example]) -> list[list[Window]]:
        texts = [self._prompt_of(example.texts[0]) + example.texts[0] for example in examples]
        sequences = tokenize_texts(student.tokenizer, texts, self.student_length(student))
        return [[Window(sequence, NamedArrays())] for sequence in sequences]

    def to_model(self, student: Student, trained_texts: bytes) -> Model:
        embedding, weights = self._as_embedder(student)
        embedding = replace(
            embedding,
            prompts=self._embedding.prompts,
            default_prompt_name=self._embedding.default_prompt_name,
            similarity=self._embedding.similarity,
        )
        description = ModelDescription(student.config, student.vocab_size, None, embedding, trained_texts)
        return Model(description, student.tokenizer, weights, "float32")

    def _prompt_of(self, text: str) -> str:
        """Picks one of the model's prompts by the text's length, so that the student learns them all."""
        prompt, _ = self._prompts[len(text) % len(self._prompts)]
        return prompt
