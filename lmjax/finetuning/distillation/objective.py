"""Trains one student: its projection by least squares first, and then all its weights on the teacher's vectors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lmjax.common.arrays import Array, Batch, DTypeName, Inputs, LossTerms, Params
from lmjax.data.batching.packing import round_up
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.distillation.student import Student, fit_linear
from lmjax.finetuning.distillation.targets import Targets
from lmjax.finetuning.distillation.teachers.base import Teacher
from lmjax.finetuning.objective import make_batcher
from lmjax.finetuning.trained_weights import TrainedWeights
from lmjax.inference.head_inputs import HeadInputReader
from lmjax.models.encoders import merge_trained_weights
from lmjax.models.sentence_embedding import l2_normalize
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.losses import weighted_sum
from lmjax.nn.module import with_execution
from lmjax.tasks.base.task import Window
from lmjax.training.batch_layout import row_multiple
from lmjax.training.config import TrainConfig
from lmjax.training.objective import Objective
from lmjax.training.unsaved import fit_without_saving

_CPU_BATCH_TOKENS = 512
_LARGE_BATCH_TOKENS = 4096
"""This is for an accelerator, and for a table, whose update costs the same however few tokens a batch has."""
_RATE_TIMES_WIDTH = 0.2
"""A transformer's default learning rate is this divided by its width."""
_STATIC_RATE = 0.05
_PROJECTION_RATE = 1e-3
_MAX_EPOCHS = 12
"""A training whose budget is in minutes ends after so many epochs, since more would teach it little."""
_FITTED_TOKENS = 32_768
_FITTED_VECTORS_PER_DIMENSION = 8
"""The least-squares fit reads so many vectors for each of the student's dimensions, or `_FITTED_TOKENS` tokens."""
_PRIOR_SAMPLES = 20


class DistillationObjective(Objective):
    """The squared error of a student's vectors, and the divergence of the logits that the teacher's head gives them.

    The projection is trained in units of `Targets.scale`, so that one learning rate suits vectors of any length.
    """

    def __init__(
        self,
        teacher: Teacher,
        student: Student,
        targets: Targets,
        windows: Sequence[Window],
        train: TrainConfig,
        dtype: DTypeName,
    ) -> None:
        """`windows` come from `targets.windows` for this student, whose projection must have been fitted."""
        self._teacher = teacher
        self._student = student
        self._targets = targets
        self._layer = "token" if teacher.reads_tokens else "segment"
        self._features = [window.features for window in windows]
        texts = [window.text for window in windows]
        self._batcher = make_batcher(texts, student.config, train, jax.default_backend())

        spec = ParameterSpec(student.module(teacher.width, teacher.reads_tokens, dtype), Inputs.blank(), 1, {})
        rates = FinetuneConfig(train=train, head_learning_rate=_PROJECTION_RATE)
        self._weights = TrainedWeights(spec.shapes, spec.roles, rates, (text.ids for text in texts))
        self._module = student.module(teacher.width, teacher.reads_tokens, dtype, self._weights.subset_size)
        self.shapes = self._weights.shapes
        self.roles = self._weights.roles
        self.learning_rate_scales = self._weights.learning_rate_scales
        self.steps_per_epoch = len(self._batcher)
        self.supports_remat = student.config.uses_attention
        self.loss_weights = {"vectors": 1.0}
        if teacher.task:
            self.loss_weights = {"outputs": 1.0, "vectors": 1.0}

    def init(self) -> Params:
        projection = jax.tree.map(lambda x: x / np.float32(self._targets.scale), self._student.projection)
        return self._weights.from_model({"encoder": self._student.encoder, "head": {self._layer: projection}})

    def trained_student(self, params: Params) -> Student:
        """Returns the student with the trainer's parameters."""
        weights = jax.device_get(merge_trained_weights(params))
        projection = jax.tree.map(lambda x: x * np.float32(self._targets.scale), weights["head"][self._layer])
        return replace(self._student, encoder=weights["encoder"], projection=projection)

    def batch(self, step: int, progress: float) -> Batch:
        packed = self._batcher.batch(step)
        features = getattr(packed.pack_values(self._features), self._layer)
        inputs = self._weights.renumber_tokens(packed.inputs())
        return {
            "inputs": inputs,
            "targets": self._targets.vectors[features["target"]],
            "scored": features["scored"],
            "slots": packed.shape.blank_slots(),
            "tokens": (inputs.segments > 0).sum(axis=1, dtype=np.int32),
        }

    def loss(self, params: Params, batch: Batch, dropout_keys: Array | None, execution: ExecutionConfig) -> LossTerms:
        """A student has too little time to overfit whole vectors, so it trains without dropout."""
        variables = {"params": self._weights.for_forward_pass(params)}
        module = with_execution(self._module, execution)
        outputs: Any = module.apply(variables, batch["inputs"], batch["slots"].shape[1], {})
        vectors = getattr(outputs, self._layer)["logits"] * self._targets.scale
        if self._teacher.norm:
            vectors = l2_normalize(vectors) * self._teacher.norm
        targets = batch["targets"].astype(jnp.float32)
        errors = jnp.square(vectors - targets).mean(-1) / self._targets.variance
        losses = {"vectors": weighted_sum(errors, batch["scored"])}
        output_losses = self._teacher.output_loss(vectors, targets)
        if output_losses is not None:
            losses["outputs"] = weighted_sum(output_losses, batch["scored"])
        return losses

    def evaluate(self, params: Params) -> dict[str, float]:
        """Returns nothing, since a student is scored once it is an ordinary model."""
        return {}


def make_objective(
    teacher: Teacher,
    student: Student,
    targets: Targets,
    windows: Sequence[Window],
    train: TrainConfig,
    dtype: DTypeName,
) -> tuple[DistillationObjective, TrainConfig]:
    """Fits the student's projection, and returns its objective, and `train` with the defaults that suit it."""
    train = replace(
        train,
        batch_size=train.batch_size or _batch_size(student, windows, train.accumulation),
        learning_rate=_learning_rate(student, train),
    )
    student = _with_fitted_projection(teacher, student, targets, windows, dtype)
    return DistillationObjective(teacher, student, targets, windows, train, dtype), train


def train_student(objective: DistillationObjective, train: TrainConfig) -> Student:
    """Trains for the budget in `train`, or until the student has seen every text often enough."""
    max_steps = math.ceil(_MAX_EPOCHS * objective.steps_per_epoch)
    return objective.trained_student(fit_without_saving(objective, train, max_steps))


def _batch_size(student: Student, windows: Sequence[Window], accumulation: int) -> int:
    """Returns the texts in a batch. They fill at least four packed rows, each as long as the longest text."""
    lengths = np.array([len(window.text.ids) for window in windows])
    tokens = _LARGE_BATCH_TOKENS
    if jax.default_backend() == "cpu" and not student.is_static:
        tokens = _CPU_BATCH_TOKENS
    size = math.ceil(max(tokens, 4 * lengths.max()) / lengths.mean())
    size = min(size, math.ceil(len(windows) / 16))  # Even a few texts make an epoch of several steps.
    return round_up(size, row_multiple(jax.device_count(), accumulation))


def _learning_rate(student: Student, train: TrainConfig) -> float:
    if train.learning_rate:
        return train.learning_rate
    if student.is_static:
        return _STATIC_RATE
    return _RATE_TIMES_WIDTH / student.config.width


def _with_fitted_projection(
    teacher: Teacher, student: Student, targets: Targets, windows: Sequence[Window], dtype: DTypeName
) -> Student:
    """Regresses the teacher's vectors on the student's, on the first windows. Any earlier fit is the prior."""
    sample = []
    target_indices: list[int] = []
    num_tokens = 0
    max_vectors = _FITTED_VECTORS_PER_DIMENSION * student.config.width
    for window in windows:
        features = window.features.token or window.features.segment
        sample.append(window)
        target_indices += np.extract(features["scored"], features["target"]).tolist()
        num_tokens += len(window.text.ids)
        if num_tokens >= _FITTED_TOKENS or len(target_indices) >= max_vectors:
            break
    reader = HeadInputReader(student.module(teacher.width, teacher.reads_tokens, dtype), teacher.max_length)
    inputs = np.concatenate(reader({"encoder": jax.device_put(student.encoder)}, sample))
    prior = np.zeros((student.config.width, teacher.width), np.float32)
    if student.projection:
        prior = student.projection["kernel"]
    projection = fit_linear(inputs, targets.vectors[target_indices].astype(np.float32), prior, _PRIOR_SAMPLES)
    return replace(student, projection=projection)
