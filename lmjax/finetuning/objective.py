"""Fine-tuning as the trainer sees it: the initial weights, a batch for each step, its loss, and the dev scores.

The trainer differentiates `FinetuningObjective.loss` and updates every parameter whose role is not frozen. The
predictor (`inference/head_predictor.py`) turns packed texts into arrays, and applies the model to them.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from lmjax.common.arrays import Array, Batch, LossTerms, Params, Role
from lmjax.data.batching.epochs import ROW_MULTIPLES, EpochBatcher
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.main_score import main_score
from lmjax.inference.evaluation import Evaluation
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.predictor import Predictor
from lmjax.models import lora, vocabulary_subset
from lmjax.models.encoders import merge_trained_weights
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.tasks.base.task import Window
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID
from lmjax.training.config import TrainConfig
from lmjax.training.objective import Objective

_HEAD_PARTS = ("head", "readout", "mix", "words")
"""The parts of the weights that learn at `head_learning_rate`."""


class FinetuningObjective(Objective):
    """A task's loss. It trains all weights, or the head alone (`freeze`), or the head and adapters (`lora`)."""

    def __init__(
        self,
        predictor: Predictor,
        train_windows: Sequence[Window],
        dev_splits: Mapping[str, Iterable[Any]],
        initial_weights: Params,
        config: FinetuneConfig,
        platform: str | None = None,
    ) -> None:
        """Each key of `dev_splits` is appended to the names of that split's scores.

        Parts that `initial_weights` lacks start at random. The batches are shaped for `platform`, which by default is
        that of JAX's devices.
        """
        self.predictor = predictor
        self.initial_weights = initial_weights
        self.evaluations: dict[str, Evaluation] = {}
        """The newest evaluation of each dev split."""
        self._dev_splits = dev_splits
        self._config = config
        self._features = [window.features for window in train_windows]
        self._batcher = _make_batcher(predictor, train_windows, config.train, platform or jax.default_backend())

        self.steps_per_epoch = len(self._batcher)
        self.supports_remat = predictor.encoder.config.uses_attention
        self.loss_weights = {"task": 1.0}
        self.learning_rate_scales: dict[str, float] = dict.fromkeys(_HEAD_PARTS, _head_learning_rate_scale(config))
        self.shapes = dict(predictor.parameter_spec.shapes)
        self.roles = predictor.parameter_spec.roles
        if config.freeze:
            self._freeze("encoder")
            self._freeze("embedding")  # A sentence embedder's dense layers count as a part of its encoder.
        if config.lora:
            self._freeze("encoder")
            self.shapes[lora.PART] = jax.eval_shape(self._init_adapters)
            # The adapters are optimised like an embedding table, with weight decay.
            self.roles[lora.PART] = jax.tree.map(lambda _: Role.TABLE, self.shapes[lora.PART])

        self._training_predictor = predictor
        self._subset_ids: np.ndarray | None = None
        """If only some token embeddings are trained, these are their ids, sorted."""
        if predictor.supports_vocabulary_subset:
            self._train_only_used_embeddings(train_windows)

    def init(self) -> Params:
        """Returns the parameters at the first step."""
        params = self.predictor.parameter_spec.initialize(self._config.train.seed, self.initial_weights)
        if self._subset_ids is not None:
            params = vocabulary_subset.extract_rows(params, self._subset_ids)
        if self._config.lora:
            params = params | {lora.PART: jax.jit(self._init_adapters)()}
        return params

    def batch(self, step: int, progress: float) -> Batch:
        """Returns the step's examples, packed into rows. It depends only on the seed and the step."""
        packed = self._batcher.batch(step)
        batch = self.predictor.make_batch(packed, self._features)
        inputs = batch["inputs"]
        if self._subset_ids is not None:
            ids_in_subset = self._subset_ids.searchsorted(inputs.ids).astype(np.int32)
            inputs = inputs._replace(ids=ids_in_subset)
        tokens_per_row = (inputs.segments > 0).sum(axis=1, dtype=np.int32)
        return batch | {"inputs": inputs, "tokens": tokens_per_row}

    def loss(
        self, params: Params, batch: Batch, dropout_keys: Array | None, execution: ExecutionConfig = DEFAULT_EXECUTION
    ) -> LossTerms:
        """Returns the task's loss on the batch, as its sum and the weight that divides it."""
        if self._subset_ids is not None:
            params = vocabulary_subset.with_table(params, params[vocabulary_subset.PART]["table"])
        params = lora.merge_adapters(params)
        task_loss = self._training_predictor.loss(
            params,
            batch,
            dropout_keys,
            execution,
            label_smoothing=self._config.label_smoothing,
            frozen_encoder=bool(self._config.freeze),
        )
        return {"task": task_loss}

    def evaluate(self, params: Params) -> dict[str, float]:
        """Scores every dev split, and returns the scores that are single numbers."""
        weights = merge_trained_weights(params)
        for suffix, examples in self._dev_splits.items():
            self.evaluations[suffix] = self.predictor.score(
                weights, examples, TruncationCounter(), tune_thresholds=True
            )
        return {name: value for name, value in self.scores.items() if not isinstance(value, dict)}

    @property
    def scores(self) -> dict[str, Any]:
        """All scores of the newest evaluation, each with its dev split's suffix on its name."""
        scores: dict[str, Any] = {}
        for suffix, evaluation in self.evaluations.items():
            scores |= {name + suffix: value for name, value in evaluation.scores.items()}
        return scores

    def selection_metric(self, scores: Mapping[str, float]) -> float:
        """Returns the number that early stopping maximises."""
        return main_score(self.predictor.task, scores)

    def _freeze(self, part: str) -> None:
        if part in self.roles:
            self.roles[part] = jax.tree.map(lambda _: Role.FROZEN, self.roles[part])

    def _init_adapters(self) -> Params:
        spec = self.predictor.parameter_spec
        assert self._config.lora
        return lora.init_adapters(
            spec.shapes["encoder"], spec.roles["encoder"], self._config.lora, self._config.train.seed
        )

    def _train_only_used_embeddings(self, train_windows: Sequence[Window]) -> None:
        """Freezes the table of token embeddings, and trains a copy of the rows that the training texts use.

        A step then spends no time on the other rows, which have no gradient.
        """
        table_path = vocabulary_subset.table_path(self.roles)
        if not table_path or flatten_dict(self.roles)[table_path] is Role.FROZEN:
            return
        special_ids = np.arange(FIRST_WORD_ID)  # Word vectors know their special tokens by id, so those must not move.
        used_ids = np.concatenate([special_ids, *(window.text.ids for window in train_windows)], dtype=np.int32)
        self._subset_ids = np.unique(used_ids)
        self._training_predictor = self.predictor.with_vocab_size(len(self._subset_ids))
        self.shapes = jax.eval_shape(partial(vocabulary_subset.extract_rows, rows=self._subset_ids), self.shapes)
        self.roles = vocabulary_subset.with_table(self.roles, Role.FROZEN)
        self.roles[vocabulary_subset.PART] = {"rows": Role.FROZEN, "table": Role.TABLE}
        table_part = table_path[0]
        self.learning_rate_scales[vocabulary_subset.PART] = self.learning_rate_scales.get(table_part, 1.0)


def _head_learning_rate_scale(config: FinetuneConfig) -> float:
    """Returns the head's learning rate as a multiple of the encoder's."""
    if not (config.head_learning_rate and config.train.learning_rate):
        return 1.0
    return config.head_learning_rate / config.train.learning_rate


def _make_batcher(predictor: Predictor, windows: Sequence[Window], train: TrainConfig, platform: str) -> EpochBatcher:
    """Returns the batcher that shuffles the windows in each epoch, and packs each batch into rows."""
    encoder = predictor.encoder.config
    row_multiple = 8
    if encoder.uses_attention:  # An accelerator's fused attention kernel wants rows of certain lengths.
        row_multiple = ROW_MULTIPLES.get(platform, row_multiple)
    texts = [window.text for window in windows]
    batcher = EpochBatcher(texts, train.batch, train.seed, encoder.width, predictor.piece_length, row_multiple)
    if platform == "cpu":
        return batcher

    # Compiling for an accelerator is slow, so all batches get one shape.
    num_steps = None
    if train.minutes is None:
        num_steps = train.steps or math.ceil((train.epochs or 1) * len(batcher))
    batcher.reserve_rows(num_steps)
    return batcher
