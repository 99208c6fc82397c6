"""The kinds of teacher. Each says how its texts are read, what a student learns of them, and how that is saved.

A unit is what the teacher gives one vector: a whole text or pair, or one word of a tagger's text.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from lmjax.common.arrays import Array, NamedArrays, Params
from lmjax.common.errors import UserError, require
from lmjax.data.reading import ReadingContext
from lmjax.finetuning.distillation.head_inputs import HeadInputReader
from lmjax.finetuning.distillation.student import Student
from lmjax.finetuning.duplicates import hash_texts
from lmjax.inference.head_predictor import HeadPredictor
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.model import Model
from lmjax.inference.saved_model import ModelDescription
from lmjax.inference.texts import tokenize_texts
from lmjax.models.embedder_config import EmbedderConfig, EmbeddingLayer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.inputs import has_text, read_inputs
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.base.task import EmptyInput, Task, Window
from lmjax.tasks.classify import Classify
from lmjax.tasks.multilabel import MultiLabel
from lmjax.tasks.regress import Regress
from lmjax.tasks.tagging.passages import Passage
from lmjax.tasks.tagging.tag import Tag

_CHARACTERS_PER_TOKEN = 5
_TEMPERATURE = 2.0
"""Logits are compared at this temperature, at which the less likely labels count too (Hinton et al. 2015)."""


class Units(NamedTuple):
    """The teacher's vectors for one example."""

    vectors: Float[np.ndarray, "unit width"]
    starts: Int[np.ndarray, " unit"]
    """The character at which each unit starts."""


class Teacher(ABC):
    """A model to distil. By default its examples are rows of a table, each with one vector."""

    reads_tokens = False
    """Whether the units are words."""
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
        """Returns the hashes by which an example is known to repeat a held-out one."""
        return {hash_texts(self.texts(example))}

    def example_of(self, texts: Sequence[str]) -> Any:
        """Returns the example that has these texts."""
        return Example(tuple(texts))

    @abstractmethod
    def answerer(self, model: Model) -> Callable[[Sequence[Any]], Any]:
        """Returns a function that does with examples what users do with the teacher or a student, to be timed."""

    @abstractmethod
    def units(self, examples: Sequence[Any]) -> list[Units]:
        """Runs the teacher on the examples."""

    @abstractmethod
    def student_windows(self, student: Student, examples: Sequence[Any]) -> list[list[Window]]:
        """Tokenizes each example for a student."""

    def output_loss(self, vectors: Array, targets: Array) -> Array | None:
        """Returns how far the head's outputs for each vector are from those for its target, if there is a head."""
        return None

    @abstractmethod
    def finish(self, student: Student, trained_texts: bytes) -> Model:
        """Returns a trained student as an ordinary model."""

    def student_length(self, student: Student) -> int:
        """Returns the most tokens that the student reads at once."""
        return min(self.max_length, student.config.max_length)

    def _as_embedder(self, student: Student) -> tuple[EmbedderConfig, Params]:
        """Returns the steps and the weights with which the student gives a text the teacher's vector."""
        assert student.projection is not None
        embedding = EmbedderConfig(normalize=self.norm is not None, max_length=self.student_length(student))
        if student.is_static and student.config.width == self.width:
            # The projection of a mean is the mean of the projections, so the table needs no layer after it.
            table = student.encoder["tokens"] @ student.projection["kernel"] + student.projection["bias"]
            table[student.tokenizer.specials.pad] = 0
            return embedding, {"encoder": {"tokens": table}}
        embedding = replace(embedding, layers=(EmbeddingLayer("dense", self.width),))
        return embedding, {"encoder": student.encoder, "embedding": {"layer_0": student.projection}}


class EmbedderTeacher(Teacher):
    """A student learns the embedder's own vectors, so that either model can search what the other has embedded."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        assert model.description.embedding is not None
        embedding = self._embedding = model.description.embedding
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

    def answerer(self, model: Model) -> Callable[[Sequence[Example]], Any]:
        return lambda examples: model.embed([example.texts[0] for example in examples])

    def units(self, examples: Sequence[Example]) -> list[Units]:
        texts = [example.texts[0] for example in examples]
        vectors = np.empty((len(texts), 1, self.width), np.float32)
        for prompt, name in self._prompts:
            indices = [index for index, text in enumerate(texts) if self._prompt_of(text) == prompt]
            vectors[indices, 0] = self.model.embed([texts[index] for index in indices], prompt_name=name)
        return [Units(vector, np.zeros(1, int)) for vector in vectors]

    def student_windows(self, student: Student, examples: Sequence[Example]) -> list[list[Window]]:
        texts = [self._prompt_of(example.texts[0]) + example.texts[0] for example in examples]
        sequences = tokenize_texts(student.tokenizer, texts, self.student_length(student))
        return [[Window(sequence, NamedArrays())] for sequence in sequences]

    def finish(self, student: Student, trained_texts: bytes) -> Model:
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
        """Gives each of the model's prompts a share of the texts, so that the student learns them all."""
        prompt, _ = self._prompts[len(text) % len(self._prompts)]
        return prompt


class HeadTeacher(Teacher):
    """A classifier or a regressor. A student learns the vector that its head reads, and is saved under that head."""

    task: Task
    _head_layer = "segment"

    def __init__(self, model: Model, task: Task) -> None:
        """`task` is the model's own, with the columns that the user names."""
        super().__init__(model)
        self.task = task
        self._head = model.description.task_head
        self._head_weights = jax.device_get(model.weights["head"])
        self.width = len(self._head_weights[self._head_layer]["kernel"])
        if self._head.embedding and self._head.embedding.normalize:
            self.norm = self.width**0.5
        self.max_length = self._head.max_length
        self._predictor = self.predictor(model)
        self._reader = HeadInputReader(self._predictor.module, self.max_length)

    def predictor(self, model: Model) -> HeadPredictor:
        """Returns the predictor of the teacher or of a student."""
        return HeadPredictor(model.description.task_head, model.module, model.tokenizer)

    def read(self, path: Path, options: ReadOptions, reading: ReadingContext) -> Iterator[Any]:
        examples = self.task.read(path, options, reading, labelled=False)
        return (example for example in examples if not isinstance(example, EmptyInput))

    def answerer(self, model: Model) -> Callable[[Sequence[Any]], Any]:
        predictor = self.predictor(model)
        return lambda examples: deque(predictor.predict(model.weights, examples, TruncationCounter()), maxlen=0)

    def units(self, examples: Sequence[Any]) -> list[Units]:
        windows_by_example = self._predictor.featurize(examples)
        outputs = iter(self._reader(self.model.weights, list(chain.from_iterable(windows_by_example))))
        return [
            self._join_windows(windows, np.concatenate(list(islice(outputs, len(windows)))))
            for windows in windows_by_example
        ]

    def student_windows(self, student: Student, examples: Sequence[Any]) -> list[list[Window]]:
        return self.task.featurize(examples, student.tokenizer, self.student_length(student), training=True)

    def output_loss(self, vectors: Array, targets: Array) -> Array:
        layer = self._head_weights[self._head_layer]
        logits = vectors @ layer["kernel"] + layer["bias"]
        target_logits = targets @ layer["kernel"] + layer["bias"]
        if isinstance(self.task, Regress):
            return jnp.square(logits - target_logits).sum(-1)
        if isinstance(self.task, MultiLabel):  # Each label is a choice between itself and a logit of 0.
            logits = jnp.stack([logits, jnp.zeros_like(logits)], axis=-1)
            target_logits = jnp.stack([target_logits, jnp.zeros_like(target_logits)], axis=-1)
            return _divergence(logits, target_logits).mean(-1)
        return _divergence(logits, target_logits)

    def finish(self, student: Student, trained_texts: bytes) -> Model:
        embedding, weights = self._as_embedder(student)
        length = self.student_length(student)
        head = HeadConfig(self._head.task, "mean", length, embedding=embedding, activation=self._head.activation)
        description = ModelDescription(student.config, student.vocab_size, head, embedding, trained_texts)
        return Model(description, student.tokenizer, weights | {"head": self._head_weights}, "float32")

    def _join_windows(self, windows: Sequence[Window], vectors: np.ndarray) -> Units:
        """A long text's logits are the mean of its windows', and so are those of the mean vector."""
        return Units(vectors.mean(axis=0, keepdims=True), np.zeros(1, int))


class TaggerTeacher(HeadTeacher):
    """A student learns the vector that the tagger's head reads for each word."""

    task: Tag
    reads_tokens = True
    _head_layer = "token"

    def __init__(self, model: Model, task: Tag) -> None:
        super().__init__(model, task)
        if not (task.context or task.overlap):  # A tagger reads a long text in windows, and short ones are quicker.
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
        """A sentence is also known without its spaces, since one file may split its words and another not."""
        words = example.words.strings
        sentences = ["".join(words[start:end]) for start, end in pairwise(example.borders)]
        return {hash_texts([text]) for text in [example.words.text, "".join(words), *sentences]}

    def example_of(self, texts: Sequence[str]) -> Any:
        return self.task.parse_input(texts[0])

    def finish(self, student: Student, trained_texts: bytes) -> Model:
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

    def _join_windows(self, windows: Sequence[Window], vectors: np.ndarray) -> Units:
        starts = [window.text.offsets[window.features.token["scored"], 0] for window in windows]
        return Units(vectors, np.concatenate(starts))


def make_teacher(model: Model, name: str, options: ReadOptions) -> Teacher:
    """Returns the teacher that the model is, and refuses a model that cannot be one."""
    require(
        isinstance(model.config, TransformerConfig),
        f"`model={name}` is {model.config.noun}, and only a transformer can be distilled. Give one.",
    )
    head = model.description.head
    if head is None:
        require(
            model.description.embedding,
            f"`model={name}` is no classifier, tagger or embedder. Train it into one with `lmjax finetune` first.",
        )
        return EmbedderTeacher(model)
    require(not head.prompt, f"`model={name}` writes its answers. Fine-tune it with `as_text=false` to distil it.")
    if not isinstance(head.task, Classify | MultiLabel | Regress | Tag):
        raise UserError(
            f"`model={name}` was trained for {head.task.name}, which cannot be distilled."
            " Give a classifier, a regressor, a tagger or an embedder."
        )
    task = head.task.with_options(options)
    if isinstance(task, Tag):
        return TaggerTeacher(model, task)
    require(
        task.with_head_of(head.task),
        f"`model={name}` was trained on single texts, and not on pairs. Leave out `text_pair`.",
    )
    return HeadTeacher(model, task)


def _divergence(logits: Array, target_logits: Array) -> Array:
    """Returns the KL divergence of two softmaxes. It is scaled so that the temperature leaves its gradient's size."""
    log_probabilities = jax.nn.log_softmax(logits / _TEMPERATURE)
    log_targets = jax.nn.log_softmax(target_logits / _TEMPERATURE)
    return _TEMPERATURE**2 * (jnp.exp(log_targets) * (log_targets - log_probabilities)).sum(-1)
