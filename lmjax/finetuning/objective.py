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
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.main_score import main_score
from lmjax.finetuning.trained_weights import TrainedWeights
from lmjax.inference.evaluation import Evaluation
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.predictor import Predictor
from lmjax.models.encoders import EncoderConfig, merge_trained_weights
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.tasks.base.task import Window
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.training.config import TrainConfig
from lmjax.training.objective import Objective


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
        texts = [window.text for window in train_windows]
        platform = platform or jax.default_backend()
        self._batcher = make_batcher(texts, predictor.encoder.config, config.train, platform, predictor.piece_length)

        self.steps_per_epoch = len(self._batcher)
        self.supports_remat = predictor.encoder.config.uses_attention
        self.loss_weights = {"task": 1.0}
        text_ids = None
        if predictor.supports_vocabulary_subset:
            text_ids = (window.text.ids for window in train_windows)
        spec = predictor.parameter_spec
        self._weights = TrainedWeights(spec.shapes, spec.roles, config, text_ids)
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
        return main_score(self.predictor.task.main_scores, scores)


def make_batcher(
    texts: Sequence[TokenSequence],
    encoder: EncoderConfig,
    train: TrainConfig,
    platform: str,
    piece_length: int = 0,
    examples: Sequence[Sequence[int]] | None = None,
    versions: int = 1,
) -> EpochBatcher:
    """Returns the batcher that shuffles the examples in each epoch, and packs each batch's texts into rows.

    `examples` has the indices of each example's texts. By default each text is an example. They may be several
    `versions` of the data, end to end, of which each epoch takes the next.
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
    if platform == "cpu":
        return batcher

    # Compiling for an accelerator is slow, so all batches get one shape.
    num_steps = None
    if train.minutes is None:
        num_steps = train.steps or math.ceil((train.epochs or 1) * len(batcher))
    batcher.reserve_rows(num_steps)
    return batcher
