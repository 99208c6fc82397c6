"""A task and an encoder, as an objective for the trainer."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import jax
import numpy as np

from lmjax.arrays import Array, Batch, Params, Role, Terms
from lmjax.data.epochs import Epochs
from lmjax.models import lora
from lmjax.tasks.predictor import Predictor, Scored, Tally
from lmjax.tasks.task import Task, Window
from lmjax.training.config import TrainConfig


@dataclass(frozen=True)
class Tuning:
    """What is trained, and how."""

    freeze: bool | None = None
    """Train only what sits on top of the encoder; by default only for ELMo."""
    lora: int | None = None
    """Train changes of this rank to the encoder's matrices, in place of the matrices. They are merged on saving."""
    head_learning_rate: float | None = None
    """The head's own peak rate; by default the encoder's, or higher where the head has much to learn."""
    label_smoothing: float = 0.0
    """The share of each class target that is spread over all labels."""


def main_scores(task: Task, scores: Mapping[str, Any]) -> dict[str, float]:
    """The task's main scores, on each of its dev sets."""
    return {key: scores[key] for name in task.main_scores for key in (name, f"{name}_mismatched") if key in scores}


def main_score(task: Task, scores: Mapping[str, Any]) -> float:
    return fmean(main_scores(task, scores).values())


class FineTuning:
    def __init__(
        self,
        predictor: Predictor,
        train: Sequence[Window],
        held_out: Mapping[str, Iterable[Any]],
        given: Params,
        config: TrainConfig,
        tuning: Tuning,
    ) -> None:
        """The keys of `held_out` are appended to the names of each split's scores."""
        self.predictor, self.held_out, self.given, self.tuning = predictor, held_out, given, tuning
        self.seed, self.marks = config.seed, [window.marks for window in train]
        self.epochs = Epochs(
            [window.text for window in train], config.batch, config.seed, predictor.width, predictor.piece
        )
        self.steps_per_epoch = len(self.epochs)
        self.coefficients = {"task": 1.0}
        rate = config.learning_rate or 1.0
        self.paces = dict.fromkeys(["head", "readout", "mix", "words"], (tuning.head_learning_rate or rate) / rate)
        self.shapes, self.roles = dict(predictor.blueprint.shapes), predictor.blueprint.roles
        if tuning.lora:
            self.shapes[lora.PART] = jax.eval_shape(self._adapters)
            self.roles[lora.PART] = jax.tree.map(lambda _: Role.TABLE, self.shapes[lora.PART])
        if tuning.freeze or tuning.lora:
            self.roles["encoder"] = jax.tree.map(lambda _: Role.FROZEN, self.roles["encoder"])
        self.scored: dict[str, Scored] = {}
        """The newest evaluation of each split."""

    def init(self) -> Params:
        params = self.predictor.blueprint.start(self.seed, self.given)
        return params | {lora.PART: jax.jit(self._adapters)()} if self.tuning.lora else params

    def batch(self, step: int, progress: float) -> Batch:
        batch = self.predictor.batch(self.epochs.batch(step), self.marks)
        return batch | {"tokens": (batch["inputs"].segments > 0).sum(1, dtype=np.int32)}

    def loss(self, params: Params, batch: Batch, keys: Array | None) -> Terms:
        frozen, smoothing = bool(self.tuning.freeze), self.tuning.label_smoothing
        return {"task": self.predictor.loss(lora.merged(params), batch, keys, frozen, smoothing)}

    def evaluate(self, params: Params) -> dict[str, float]:
        weights = lora.merged(params)
        for suffix, examples in self.held_out.items():
            self.scored[suffix] = self.predictor.score(weights, examples, Tally(), calibrate=True)
        return {name: value for name, value in self.scores.items() if not isinstance(value, dict)}

    @property
    def scores(self) -> dict[str, Any]:
        return {name + suffix: value for suffix, split in self.scored.items() for name, value in split.scores.items()}

    def merit(self, scores: Mapping[str, float]) -> float:
        return main_score(self.predictor.task, scores)

    def _adapters(self) -> Params:
        blueprint = self.predictor.blueprint
        return lora.adapters(blueprint.shapes["encoder"], blueprint.roles["encoder"], self.tuning.lora or 0, self.seed)
