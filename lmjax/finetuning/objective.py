"""Fine-tuning as the trainer sees it: the initial weights, a batch for each step, its loss, and the dev scores.

The trainer differentiates `FinetuningObjective.loss` and updates every parameter whose role is not frozen. The
predictor (`inference/head_predictor.py`) turns packed texts into arrays, and applies the model to them.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from lmjax.common.arrays import Array, Batch, LossTerms, Params
from lmjax.data.batching.epochs import ROW_MULTIPLES, EpochBatcher
from lmjax.finetuning.classifier.calibration import Calibrator
from lmjax.finetuning.classifier.recipe import PLAIN_RECIPE, ClassifierRecipe
from lmjax.finetuning.classifier.word_deletion import WordDeletion
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.main_score import main_score
from lmjax.finetuning.trained_weights import TrainedWeights
from lmjax.inference.evaluation import Evaluation
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.prompts import prompt_length
from lmjax.inference.trainable_predictor import TrainablePredictor
from lmjax.models.encoder_config import EncoderConfig
from lmjax.models.encoders import merge_trained_weights
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.tasks.base.task import Window
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.training.config import TrainConfig
from lmjax.training.objective import Objective

_MAX_TEXT_COPIES = 200_000


class FinetuningObjective(Objective):
    """A task's loss. It trains all weights, or the head alone (`freeze`), or the head and adapters (`lora`)."""

    def __init__(
        self,
        predictor: TrainablePredictor,
        train_windows: Sequence[Window],
        dev_splits: Mapping[str, Iterable[Any]],
        initial_weights: Params,
        config: FinetuneConfig,
        platform: str | None = None,
        calibrator: Calibrator | None = None,
        recipe: ClassifierRecipe = PLAIN_RECIPE,
        shape_like: Sequence[Window] = (),
    ) -> None:
        """Each key of `dev_splits` is appended to the names of that split's scores.

        Parts that `initial_weights` lacks start at random. The batches are shaped for `platform`, which by default is
        that of JAX's devices. A classifier's `calibrator` does its scoring. Without one, each dev split tunes the
        thresholds that score it. `recipe` says whether words are deleted, and whether dropout is used.
        Trainings that are given the same windows as `shape_like` get batches of one shape, and compile one step.
        """
        self.predictor = predictor
        self.initial_weights = initial_weights
        self.evaluations: dict[str, Evaluation] = {}
        """The newest evaluation of each dev split."""
        self.tuned_task = predictor.task
        """The task with the calibration and the thresholds of the newest evaluation."""
        self._dev_splits = dev_splits
        self._calibrator = calibrator
        self._config = config
        self._uses_dropout = recipe.uses_dropout
        platform = platform or jax.default_backend()
        texts = [window.text for window in train_windows]
        reference_texts = [window.text for window in shape_like]
        num_versions = 1
        if recipe.word_deletion:
            num_versions = _count_versions(config.train, len(texts))
            deletion = WordDeletion(recipe.word_deletion, config.train.seed, _prompt_length(predictor))
            texts = deletion.apply(texts * num_versions)
            reference_texts = deletion.apply(reference_texts)
        self._features = [window.features for window in train_windows] * num_versions
        self._batcher = make_batcher(
            texts,
            predictor.encoder.config,
            config.train,
            platform,
            predictor.piece_length,
            versions=num_versions,
            shape_like=reference_texts,
        )

        self.steps_per_epoch = len(self._batcher)
        self.supports_remat = predictor.encoder.config.uses_attention
        self.loss_weights = {"task": 1.0}
        text_ids = None
        if predictor.supports_vocabulary_subset:
            text_ids = (window.text.ids for window in train_windows)
        spec = predictor.parameter_spec
        self._weights = TrainedWeights(spec.shapes, spec.roles, config, text_ids)
        if recipe.layerwise_decay_floor != 1:
            self._weights.decay_rate_by_layer(recipe.layerwise_decay_floor)
        self.shapes = self._weights.shapes
        self.roles = self._weights.roles
        self.learning_rate_scales = self._weights.learning_rate_scales
        self._training_predictor = predictor
        if self._weights.subset_size:
            self._training_predictor = predictor.with_vocab_size(self._weights.subset_size)

    def init(self) -> Params:
        """Returns the parameters at the first step."""
        weights = self.predictor.parameter_spec.initialize(self._config.train.seed, self.initial_weights)
        return self._weights.from_model(weights)

    def batch(self, step: int, progress: float) -> Batch:
        """Returns the step's examples, packed into rows. It depends only on the seed and the step."""
        packed = self._batcher.batch(step)
        batch = self.predictor.make_batch(packed, self._features)
        inputs = self._weights.renumber_tokens(batch["inputs"])
        tokens_per_row = (inputs.segments > 0).sum(axis=1, dtype=np.int32)
        return batch | {"inputs": inputs, "tokens": tokens_per_row}

    def loss(
        self, params: Params, batch: Batch, dropout_keys: Array | None, execution: ExecutionConfig = DEFAULT_EXECUTION
    ) -> LossTerms:
        """Returns the task's loss on the batch, as its sum and the weight that divides it."""
        task_loss = self._training_predictor.loss(
            self._weights.for_forward_pass(params),
            batch,
            dropout_keys if self._uses_dropout else None,
            execution,
            label_smoothing=self._config.label_smoothing,
            frozen_encoder=bool(self._config.freeze),
        )
        return {"task": task_loss}

    def evaluate(self, params: Params) -> dict[str, float]:
        """Scores every dev split, and returns the scores that are single numbers."""
        weights = merge_trained_weights(params)
        if self._calibrator:
            self.tuned_task, self.evaluations = self._calibrator.evaluate(weights)
        else:
            for suffix, examples in self._dev_splits.items():
                answers = self.predictor.raw_answers(weights, examples, TruncationCounter())
                self.evaluations[suffix] = answers.tune_and_evaluate(self.predictor.task)
                self.tuned_task = self.evaluations[""].task
        scores = merged_scores(self.evaluations)
        return {name: value for name, value in scores.items() if not isinstance(value, dict | str)}

    def selection_metric(self, scores: Mapping[str, float]) -> float:
        """Returns the number that early stopping maximises."""
        return main_score(self.predictor.task.main_scores, scores)


def _prompt_length(predictor: TrainablePredictor) -> int:
    if not predictor.head.embedding:
        return 0
    return prompt_length(predictor.head.embedding.default_prompt.rstrip(), predictor.tokenizer)


def _count_versions(train: TrainConfig, num_texts: int) -> int:
    """Returns how many copies of the texts lose different words: one for each epoch, as far as memory allows."""
    most_versions = max(_MAX_TEXT_COPIES // num_texts, 1)
    if train.minutes:
        return min(most_versions, 20)
    steps_per_epoch = math.ceil(num_texts / train.batch)
    return min(most_versions, math.ceil(train.total_steps(steps_per_epoch) / steps_per_epoch))


def merged_scores(evaluations: Mapping[str, Evaluation]) -> dict[str, Any]:
    """Returns the scores of all dev splits, each with its split's suffix on its name."""
    scores: dict[str, Any] = {}
    for suffix, evaluation in evaluations.items():
        scores |= {name + suffix: value for name, value in evaluation.scores.items()}
    return scores


def make_batcher(
    texts: Sequence[TokenSequence],
    encoder: EncoderConfig,
    train: TrainConfig,
    platform: str,
    piece_length: int = 0,
    examples: Sequence[Sequence[int]] | None = None,
    versions: int = 1,
    shape_like: Sequence[TokenSequence] = (),
) -> EpochBatcher:
    """Returns the batcher that shuffles the examples in each epoch, and packs each batch's texts into rows.

    `examples` has the indices of each example's texts. By default each text is an example. They may be several
    `versions` of the data, end to end, of which each epoch takes the next. With `shape_like`, the batches get the shape
    that suits those texts.
    """
    row_multiple = 8
    if encoder.uses_attention:  # An accelerator's fused attention kernel wants rows of certain lengths.
        row_multiple = ROW_MULTIPLES.get(platform, row_multiple)
    batcher = EpochBatcher(
        texts,
        train.batch,
        train.seed,
        encoder.width,
        piece_length,
        row_multiple,
        examples,
        row_groups=False,
        versions=versions,
    )
    if shape_like:
        reference_batcher = EpochBatcher(shape_like, train.batch, train.seed, encoder.width, row_multiple=row_multiple)
        reference_batcher.use_steady_shape()
        batcher.use_steady_shape(reference_batcher.shape)
    if platform == "cpu":
        return batcher

    # Compiling for an accelerator is slow, so all batches get one shape.
    num_steps = None
    if train.minutes is None:
        num_steps = train.steps or math.ceil((train.epochs or 1) * len(batcher))
    batcher.reserve_rows(num_steps)
    return batcher
