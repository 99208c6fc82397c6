"""A task and an encoder, as an objective for the trainer and as a predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from lmjax.arrays import Array, Batch, Inputs, Params, Role, Terms
from lmjax.data.epochs import Epochs
from lmjax.data.packing import map_texts
from lmjax.models.losses import weighted
from lmjax.models.readout import Pooling, TaskModel
from lmjax.models.transformer import Transformer
from lmjax.models.weights import Blueprint
from lmjax.tasks.task import Task
from lmjax.text.tokenizer import Framed
from lmjax.training.config import TrainConfig
from lmjax.training.inference import Forward


@dataclass(frozen=True)
class Split:
    """Labelled examples, ready for the model."""

    texts: Sequence[Framed]
    targets: np.ndarray


class Predictor:
    """A task's head on an encoder."""

    def __init__(self, task: Task, encoder: Transformer, pooling: Pooling) -> None:
        self.task, self.module = task, TaskModel(encoder, pooling, task.head())
        self.blueprint = Blueprint(self.module, Inputs.blank(), 1)
        self._forward = Forward(lambda params, inputs, slots: self.module.apply({"params": params}, inputs, slots))

    def outputs(self, params: Params, texts: Sequence[Framed]) -> np.ndarray:
        """The head's output for each text."""
        return np.stack(map_texts(partial(self._forward, params), texts))

    def score(self, params: Params, split: Split) -> dict[str, float]:
        outputs = self.outputs(params, split.texts)
        loss = float(np.mean(jax.jit(self.task.loss)(outputs, split.targets)))
        return self.task.score(outputs, split.targets) | {"examples": len(split.targets), "eval_loss": loss}


class FineTuning:
    def __init__(
        self,
        predictor: Predictor,
        train: Split,
        held_out: Mapping[str, Split],
        given: Params,
        config: TrainConfig,
        freeze: bool = False,
        label_smoothing: float = 0.0,
    ) -> None:
        """The keys of `held_out` are appended to the names of each split's scores."""
        self.predictor, self.train, self.held_out, self.given = predictor, train, held_out, given
        self.seed, self.freeze, self.label_smoothing = config.seed, freeze, label_smoothing
        self.epochs = Epochs(train.texts, config.batch_size, config.seed, predictor.module.encoder.config.width)
        self.steps_per_epoch = len(self.epochs)
        self.coefficients = {"task": 1.0}
        self.shapes, self.roles = predictor.blueprint.shapes, predictor.blueprint.roles
        if freeze:
            self.roles["encoder"] = jax.tree.map(lambda _: Role.FROZEN, self.roles["encoder"])
        self._ones = np.ones(len(train.texts), np.float32)

    def init(self) -> Params:
        return self.predictor.blueprint.start(self.seed, self.given)

    def batch(self, step: int, progress: float) -> Batch:
        packed = self.epochs.batch(step)
        inputs = packed.inputs()
        return {
            "inputs": inputs,
            "targets": packed.per_segment(self.train.targets),
            "weights": packed.per_segment(self._ones),
            "tokens": (inputs.segments > 0).sum(1, dtype=np.int32),
        }

    def loss(self, params: Params, batch: Batch, keys: Array | None) -> Terms:
        """A frozen encoder is a feature extractor, so it runs without dropout."""
        slots, keys = batch["weights"].shape[1], None if self.freeze else keys
        outputs: Any = self.predictor.module.apply({"params": params}, batch["inputs"], slots, keys)
        losses = self.predictor.task.loss(outputs, batch["targets"], self.label_smoothing)
        return {"task": weighted(losses, batch["weights"])}

    def evaluate(self, params: Params) -> dict[str, float]:
        return {
            name + suffix: value
            for suffix, split in self.held_out.items()
            for name, value in self.predictor.score(params, split).items()
        }
