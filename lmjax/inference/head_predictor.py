"""Trains and applies an encoder with a task's head on top."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import Array, Batch, Inputs, NamedArrays, Params
from lmjax.data.batching.packing import PackedBatch
from lmjax.inference.head_inputs import HeadInputReader
from lmjax.inference.jax_runner import JaxRunner
from lmjax.inference.layer_cache import LayerCache, cache_layers
from lmjax.inference.trainable_predictor import TrainablePredictor
from lmjax.models.encoders import Encoder
from lmjax.models.sentence_embedding import ACTIVATION_FUNCTIONS
from lmjax.models.static_config import VectorsConfig
from lmjax.models.static_encoder import StaticEncoder
from lmjax.models.task_model import TaskModel
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.task import Loss, Window
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.tokenizers.tokenizer import Tokenizer


class HeadPredictor(TrainablePredictor):
    """Runs a `TaskModel`, which is an encoder, its pooling and the task's head. The task gives the loss."""

    supports_vocabulary_subset = True

    def __init__(self, head: HeadConfig, encoder: Encoder, tokenizer: Tokenizer) -> None:
        super().__init__(head, encoder, tokenizer)
        word_vectors = None
        if head.words:
            word_vectors = StaticEncoder(VectorsConfig(width=head.words), encoder.dtype, encoder.vocab_size)

        self.module = TaskModel(
            encoder,
            head.task.head(),
            head.pooling,
            reads_tokens=head.task.uses_token_outputs,
            piece_length=self.piece_length,
            readout_config=head.readout,
            mixes_layers=head.mix,
            words=word_vectors,
            has_head_transform=head.neck,
            embedder=head.embedding,
            skipped_tokens=self._skipped_tokens,
        )
        dummy_inputs = Inputs.blank(length=self.piece_length or 4)
        dummy_head_inputs = dict.fromkeys(head.task.head_inputs, dummy_inputs.ids)
        self.parameter_spec = ParameterSpec(self.module, dummy_inputs, 1, dummy_head_inputs)
        self._runner = JaxRunner(self._outputs_and_loss, head.max_length, piece_length=self.piece_length)
        self._layer_cache: LayerCache | None = None

    def make_batch(
        self, packed: PackedBatch, features: Sequence[NamedArrays], feature_names: Collection[str] | None = None
    ) -> Batch:
        """Returns the encoder's inputs, the task's features such as labels, and any cached layers of the encoder."""
        layers = None
        if self._layer_cache:
            layers = self._layer_cache.batch_layers(packed)
        return super().make_batch(packed, features, feature_names) | {"layers": layers}

    def loss(
        self,
        params: Params,
        batch: Batch,
        dropout_keys: Array | None,
        execution: ExecutionConfig,
        label_smoothing: float = 0.0,
        frozen_encoder: bool = False,
    ) -> Loss:
        """Applies the model to the batch, and returns the task's loss on its outputs."""
        outputs = self._apply(params, batch, execution, dropout_keys, frozen_encoder)
        return self.task.loss(outputs, batch["features"], batch["inputs"], label_smoothing)

    def cache_encoder_layers(
        self, encoder_params: Params, texts: Iterable[TokenSequence], max_gigabytes: float
    ) -> None:
        """Keeps the frozen encoder's layers on disk, if they fit. Every later batch must consist of these texts."""
        self._layer_cache = cache_layers(self.module, encoder_params, texts, max_gigabytes)

    def pooled_vectors(self, params: Params, texts: Sequence[TokenSequence]) -> Float[np.ndarray, "text width"]:
        """Returns the vector that the head reads for each text. `params` needs no head."""
        reader = HeadInputReader(self.module, self.max_length, self._layer_cache)
        return np.concatenate(reader(params, [Window(text, NamedArrays()) for text in texts]), dtype=np.float32)

    def _apply(
        self,
        params: Params,
        batch: Batch,
        execution: ExecutionConfig,
        dropout_keys: Array | None = None,
        frozen_encoder: bool = False,
    ) -> NamedArrays:
        """Returns the head's outputs, such as logits, for each token or each text of the batch."""
        head_inputs = {name: batch["features"].token[name] for name in self.task.head_inputs}
        max_segments = batch["slots"].shape[1]
        module = with_execution(self.module, execution)
        outputs: Any = module.apply(
            {"params": params},
            batch["inputs"],
            max_segments,
            head_inputs,
            dropout_keys,
            frozen_encoder,
            batch["layers"],
        )
        if self.head.activation is None:
            return outputs
        activation = ACTIVATION_FUNCTIONS[self.head.activation]  # Only a cross-encoder has one.
        return outputs._replace(segment=jax.tree.map(activation, outputs.segment))

    def _outputs_and_loss(
        self, params: Params, batch: Batch, execution: ExecutionConfig, labelled: bool
    ) -> tuple[NamedArrays, Any]:
        outputs = self._apply(params, batch, execution)
        if not labelled:
            return outputs, np.zeros(2)  # The zeros stand for a loss's sum and its weight.
        return outputs, self.task.loss(outputs, batch["features"], batch["inputs"])
