"""A task and an encoder, as an objective for the trainer."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from lmjax.common.arrays import Array, Batch, LossTerms, Params, Role
from lmjax.config.settings import settings
from lmjax.data.batching.epochs import ROW_MULTIPLES, EpochBatcher
from lmjax.inference.evaluation import Evaluation
from lmjax.inference.head_predictor import HeadPredictor
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.predictor import Predictor
from lmjax.models import lora, vocabulary_subset
from lmjax.models.encoders import merge_trained_weights
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.tasks.base.task import Task, Window
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID
from lmjax.training.config import TrainConfig
from lmjax.training.objective import Objective


@settings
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


def _make_epochs(predictor: Predictor, train: Sequence[Window], config: TrainConfig, platform: str) -> EpochBatcher:
    """On an accelerator a transformer's rows suit the fused attention kernel, and all batches have one shape."""
    texts = [window.text for window in train]
    row_multiple = ROW_MULTIPLES.get(platform, 8) if predictor.encoder.config.uses_attention else 8
    epochs = EpochBatcher(
        texts, config.batch, config.seed, predictor.encoder.config.width, predictor.piece_length, row_multiple
    )
    if platform == "cpu":
        return epochs
    if config.minutes is None:
        epochs.reserve_rows(config.steps or math.ceil((config.epochs or 1) * len(epochs)))
    else:
        epochs.reserve_rows(None)
    return epochs


class FinetuningObjective(Objective):
    def __init__(
        self,
        predictor: Predictor,
        train: Sequence[Window],
        held_out: Mapping[str, Iterable[Any]],
        given: Params,
        config: TrainConfig,
        tuning: Tuning,
        platform: str | None = None,
    ) -> None:
        """The keys of `held_out` are appended to the names of each split's scores.

        The batches are shaped for `platform`, which by default is that of JAX's devices.
        """
        self.predictor, self.held_out, self.given, self.tuning = predictor, held_out, given, tuning
        self.seed, self.features = config.seed, [window.features for window in train]
        self.epochs = _make_epochs(predictor, train, config, platform or jax.default_backend())
        self.steps_per_epoch = len(self.epochs)
        self.supports_remat = predictor.encoder.config.uses_attention
        self.loss_weights = {"task": 1.0}
        rate = config.learning_rate or 1.0
        self.learning_rate_scales = dict.fromkeys(
            ["head", "readout", "mix", "words"], (tuning.head_learning_rate or rate) / rate
        )
        self.shapes, self.roles = dict(predictor.parameter_spec.shapes), predictor.parameter_spec.roles
        if tuning.lora:
            self.shapes[lora.PART] = jax.eval_shape(self._adapters)
            self.roles[lora.PART] = jax.tree.map(lambda _: Role.TABLE, self.shapes[lora.PART])
        if tuning.freeze or tuning.lora:
            self.roles["encoder"] = jax.tree.map(lambda _: Role.FROZEN, self.roles["encoder"])
        if tuning.freeze and "embedding" in self.roles:  # A sentence embedder's own layers belong to its vector.
            self.roles["embedding"] = jax.tree.map(lambda _: Role.FROZEN, self.roles["embedding"])
        self.trained = predictor
        """What the steps run."""
        self.rows: np.ndarray | None = None
        """The ids that its vocabulary is narrowed to."""
        path = vocabulary_subset.table_path(self.roles)
        if isinstance(predictor, HeadPredictor) and path and flatten_dict(self.roles)[path] is not Role.FROZEN:
            self._narrow(predictor, train, path[0])
        self.scored: dict[str, Evaluation] = {}
        """The newest evaluation of each split."""

    def init(self) -> Params:
        params = self.predictor.parameter_spec.initialize(self.seed, self.given)
        params = params if self.rows is None else vocabulary_subset.extract_rows(params, self.rows)
        return params | {lora.PART: jax.jit(self._adapters)()} if self.tuning.lora else params

    def batch(self, step: int, progress: float) -> Batch:
        batch = self.predictor.make_batch(self.epochs.batch(step), self.features)
        if self.rows is not None:
            batch["inputs"] = batch["inputs"]._replace(ids=self.rows.searchsorted(batch["inputs"].ids).astype(np.int32))
        return batch | {"tokens": (batch["inputs"].segments > 0).sum(1, dtype=np.int32)}

    def loss(
        self, params: Params, batch: Batch, keys: Array | None, execution: ExecutionConfig = DEFAULT_EXECUTION
    ) -> LossTerms:
        frozen, smoothing = bool(self.tuning.freeze), self.tuning.label_smoothing
        params = (
            params
            if self.rows is None
            else vocabulary_subset.with_table(params, params[vocabulary_subset.PART]["table"])
        )
        return {"task": self.trained.loss(lora.merge_adapters(params), batch, keys, execution, smoothing, frozen)}

    def evaluate(self, params: Params) -> dict[str, float]:
        weights = merge_trained_weights(params)
        for suffix, examples in self.held_out.items():
            self.scored[suffix] = self.predictor.score(weights, examples, TruncationCounter(), tune_thresholds=True)
        return {name: value for name, value in self.scores.items() if not isinstance(value, dict)}

    @property
    def scores(self) -> dict[str, Any]:
        return {name + suffix: value for suffix, split in self.scored.items() for name, value in split.scores.items()}

    def selection_metric(self, scores: Mapping[str, float]) -> float:
        return main_score(self.predictor.task, scores)

    def _narrow(self, predictor: HeadPredictor, train: Sequence[Window], part: str) -> None:
        """The special ids of word vectors keep their places."""
        ids = np.concatenate([np.arange(FIRST_WORD_ID), *(window.text.ids for window in train)], dtype=np.int32)
        self.rows = rows = np.unique(ids)
        encoder = predictor.module.encoder.clone(vocab_size=len(rows))
        self.trained = HeadPredictor(predictor.head, encoder, predictor.tokenizer)
        self.shapes = jax.eval_shape(partial(vocabulary_subset.extract_rows, rows=rows), self.shapes)
        self.roles = vocabulary_subset.with_table(self.roles, Role.FROZEN)
        self.roles[vocabulary_subset.PART] = {"rows": Role.FROZEN, "table": Role.TABLE}
        self.learning_rate_scales[vocabulary_subset.PART] = self.learning_rate_scales.get(part, 1.0)

    def _adapters(self) -> Params:
        blueprint = self.predictor.parameter_spec
        return lora.init_adapters(
            blueprint.shapes["encoder"], blueprint.roles["encoder"], self.tuning.lora or 0, self.seed
        )
