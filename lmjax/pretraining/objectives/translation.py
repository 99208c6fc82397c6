"""The objective of translation: the encoder reads a source, and the decoder writes its target."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import UInt32

from lmjax.common.arrays import Array, Batch, Inputs, LossTerms, Params
from lmjax.common.errors import require
from lmjax.config.generation_settings import SearchOptions
from lmjax.config.settings import settings
from lmjax.data.batching.pair_rows import PairRows
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.nn.losses import cross_entropy, weighted_sum
from lmjax.nn.module import with_execution
from lmjax.pretraining.data_config import ParallelDataConfig
from lmjax.pretraining.objectives.objective_config import ObjectiveConfig
from lmjax.tokenizers.training import TokenizerConfig
from lmjax.training.batch_layout import take_rows
from lmjax.training.config import TrainConfig
from lmjax.training.forward import ShardedForward, mean_losses
from lmjax.training.objective import Objective

_EVAL_ROWS_PER_DEVICE = 16


@settings
class TranslationConfig(ObjectiveConfig):
    """How an encoder-decoder is trained to translate, and how it searches for a translation by default."""

    SECTION_TYPES: ClassVar[dict[str, type]] = {
        "data": ParallelDataConfig,
        "tokenizer": TokenizerConfig,
        "model": TransformerConfig,
    }

    label_smoothing: float = 0.1
    """The share of each target that is spread over the vocabulary."""
    beams: int = 4
    """The number of texts that the saved model's beam search keeps."""
    length_penalty: float = 1.0
    """That search divides a text's log-probability by its length to this power."""

    def __post_init__(self) -> None:
        require(0 <= self.label_smoothing < 1, "`objective.label_smoothing` must be from 0 to under 1.")
        SearchOptions(beams=self.beams, length_penalty=self.length_penalty).check_search(prefix="objective.")

    def check_model(self, model: TransformerConfig, model_name: str) -> None:
        """Raises a `UserError` if the objective cannot train this transformer, which messages call `model_name`."""
        require(model.decoder_layers, f"Translation trains an encoder with a decoder, and {model_name} has no decoder.")
        require(not (model.case_feature or model.match_feature), "Only a masked LM has case and match features.")


class Translation(Objective):
    """Trains a model on parallel text by teacher forcing.

    Args:
        module: It takes the decoder's inputs, the encoder's inputs and the dropout keys, and returns the logits.
        train_rows: The pairs to train on.
        held_out: The pairs to score.
        start_id: The token that the decoder begins with.
        label_smoothing: The share of each training target that is spread over the vocabulary.
        train: The run's settings, of which the batch size and the seed are read.
        init_weights: The parts of the weights that do not start at random.
    """

    supports_remat = True
    supports_partial_batches = True

    def __init__(
        self,
        module: nn.Module,
        *,
        train_rows: PairRows,
        held_out: PairRows,
        start_id: int,
        label_smoothing: float,
        train: TrainConfig,
        init_weights: Params,
    ) -> None:
        self.module = module
        self.batch_size = train.batch
        self.steps_per_epoch = train_rows.num_rows / self.batch_size
        self.loss_weights = {"translation": 1.0}
        self.parameter_spec = ParameterSpec(module, Inputs.blank(), Inputs.blank())
        self.shapes = self.parameter_spec.shapes
        self.roles = self.parameter_spec.roles
        self._train_rows = train_rows
        self._held_out = held_out
        self._start_id = start_id
        self._label_smoothing = label_smoothing
        self._seed = train.seed
        self._init_weights = init_weights
        self._compiled_eval_losses = ShardedForward(self._eval_losses)

    def init(self) -> Params:
        return self.parameter_spec.initialize(self._seed, self._init_weights)

    def final_weights(self, params: Params) -> Params:
        """Returns the weights that the saved model keeps."""
        return params

    def batch(self, step: int, progress: float, rows: np.ndarray | None = None) -> Batch:
        """Returns the batch of a step, or only its given `rows`. It depends on nothing but these and the seed."""
        if rows is None:
            rows = np.arange(self.batch_size)
        return self._make_batch(*self._train_rows.shuffled(step * self.batch_size + rows, self._seed))

    def loss(
        self,
        params: Params,
        batch: Batch,
        dropout_keys: UInt32[Array, " row"] | None,
        execution: ExecutionConfig = DEFAULT_EXECUTION,
    ) -> LossTerms:
        return {"translation": self._cross_entropy(params, batch, dropout_keys, execution, self._label_smoothing)}

    def evaluate(self, params: Params) -> dict[str, float]:
        """Returns the held-out targets' cross-entropy, without smoothing."""
        num_rows = self._held_out.num_rows
        if num_rows == 0:
            return {}
        all_rows = self._make_batch(*self._held_out.take(np.arange(num_rows)))
        batch_size = min(_EVAL_ROWS_PER_DEVICE * jax.device_count(), num_rows)

        def batch_from(start: int) -> Batch:
            # An index past the end gives a row of zeros, which counts for nothing.
            return jax.tree.map(lambda array: take_rows(array, start + np.arange(batch_size)), all_rows)

        batches = map(batch_from, range(0, num_rows, batch_size))
        return mean_losses([self._compiled_eval_losses(params, batch) for batch in batches])

    def _make_batch(self, sources: Inputs, targets: Inputs) -> Batch:
        num_tokens = np.count_nonzero(sources.segments, axis=1) + np.count_nonzero(targets.segments, axis=1)
        return {
            "inputs": sources,
            "decoder_inputs": targets.shift_right(self._start_id),
            "targets": targets.ids,
            "tokens": num_tokens.astype(np.int32),
        }

    def _eval_losses(self, params: Params, batch: Batch, execution: ExecutionConfig) -> LossTerms:
        return {"eval_loss": self._cross_entropy(params, batch, None, execution, smoothing=0.0)}

    def _cross_entropy(
        self, params: Params, batch: Batch, dropout_keys: Array | None, execution: ExecutionConfig, smoothing: float
    ) -> tuple[Array, Array]:
        module = with_execution(self.module, execution)
        logits: Any = module.apply({"params": params}, batch["decoder_inputs"], batch["inputs"], dropout_keys)
        is_token = batch["decoder_inputs"].segments > 0
        return weighted_sum(cross_entropy(logits, batch["targets"], smoothing), is_token)
