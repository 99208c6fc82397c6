"""A model with a linear head as the teacher."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lmjax.common.arrays import Array
from lmjax.data.reading import ReadingContext
from lmjax.finetuning.distillation.student import Student
from lmjax.finetuning.distillation.teachers.base import ExampleVectors, Teacher
from lmjax.inference.head_inputs import HeadInputReader
from lmjax.inference.head_predictor import HeadPredictor
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.model import Model
from lmjax.inference.saved_model import ModelDescription
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import EmptyInput, Task, Window
from lmjax.tasks.multilabel import MultiLabel
from lmjax.tasks.regress import Regress

_TEMPERATURE = 2.0
"""Logits are compared at this temperature, at which the less likely labels count too (Hinton et al. 2015)."""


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

    def inference_function(self, model: Model) -> Callable[[Sequence[Any]], Any]:
        predictor = self.predictor(model)
        return lambda examples: deque(predictor.predict(model.weights, examples, TruncationCounter()), maxlen=0)

    def compute_vectors(self, examples: Sequence[Any]) -> list[ExampleVectors]:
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
        if isinstance(self.task, MultiLabel):  # A sigmoid is a softmax over the logit and 0.
            logits = jnp.stack([logits, jnp.zeros_like(logits)], axis=-1)
            target_logits = jnp.stack([target_logits, jnp.zeros_like(target_logits)], axis=-1)
            return _kl_divergence(logits, target_logits).mean(-1)
        return _kl_divergence(logits, target_logits)

    def to_model(self, student: Student, trained_texts: bytes) -> Model:
        embedding, weights = self._as_embedder(student)
        length = self.student_length(student)
        head = HeadConfig(self._head.task, "mean", length, embedding=embedding, activation=self._head.activation)
        description = ModelDescription(student.config, student.vocab_size, head, embedding, trained_texts)
        return Model(description, student.tokenizer, weights | {"head": self._head_weights}, "float32")

    def _join_windows(self, windows: Sequence[Window], vectors: np.ndarray) -> ExampleVectors:
        """A long text's logits are the mean of its windows'. The head is linear, so the mean vector gives them too."""
        return ExampleVectors(vectors.mean(axis=0, keepdims=True), np.zeros(1, int))


def _kl_divergence(logits: Array, target_logits: Array) -> Array:
    """Returns the KL divergence of two softmaxes, scaled so that its gradient does not shrink with the temperature."""
    log_probabilities = jax.nn.log_softmax(logits / _TEMPERATURE)
    log_targets = jax.nn.log_softmax(target_logits / _TEMPERATURE)
    return _TEMPERATURE**2 * (jnp.exp(log_targets) * (log_targets - log_probabilities)).sum(-1)
