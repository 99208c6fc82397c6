"""A task's answers from a head on an encoder."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from lmjax.common.arrays import Array, Batch, Inputs, NamedArrays, Params
from lmjax.data.batching.packing import PackedBatch
from lmjax.inference.batching import BatchRunner
from lmjax.inference.layer_cache import LayerCache
from lmjax.inference.predictor import Predictor
from lmjax.inference.prompts import featurize_with_prompt, prompt_length
from lmjax.models.encoders import Encoder
from lmjax.models.sentence_embedding import ACTIVATION_FUNCTIONS
from lmjax.models.static_encoder import StaticEncoder, VectorsConfig
from lmjax.models.task_model import TaskModel
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.table_task import TableTask
from lmjax.tasks.base.task import Answer, Loss, Window
from lmjax.tokenizers.tokenizer import Tokenizer


class HeadPredictor(Predictor):
    """Runs an encoder with a task's head on top, to train it or to answer examples."""

    def __init__(self, head: HeadConfig, encoder: Encoder, tokenizer: Tokenizer) -> None:
        super().__init__(head, encoder, tokenizer)
        self.piece = head.max_length if head.task.sees == "documents" else 0
        self._prompt = head.embedding.default_prompt if head.embedding else ""
        skipped_tokens = 0
        if head.embedding and not head.embedding.include_prompt:
            skipped_tokens = prompt_length(self._prompt, tokenizer)
        words = None
        if head.words:
            words = StaticEncoder(VectorsConfig(width=head.words), encoder.dtype, encoder.vocab_size)
        self.module = TaskModel(
            encoder,
            head.task.head(),
            head.pooling,
            reads_tokens=head.task.sees != "segments",
            piece_length=self.piece,
            readout_config=head.readout,
            mixes_layers=head.mix,
            words=words,
            has_head_transform=head.neck,
            embedder=head.embedding,
            skipped_tokens=skipped_tokens,
        )
        self.cache: LayerCache | None = None
        """If set, it holds the layers of every text that is to come."""
        blank = Inputs.blank(length=self.piece or 4)
        self.parameter_spec = ParameterSpec(self.module, blank, 1, dict.fromkeys(head.task.head_inputs, blank.ids))
        self._runner = BatchRunner(self._run, head.max_length, segment_length=self.piece)

    def featurize(self, examples: Sequence[Any], training: bool = False) -> list[list[Window]]:
        if self._prompt and isinstance(self.task, TableTask):
            return featurize_with_prompt(self.task, examples, self._prompt, self.tokenizer, self.max_length, training)
        return self.task.featurize(examples, self.tokenizer, self.max_length, training)

    def batch(self, packed: PackedBatch, marks: Sequence[NamedArrays], only: Collection[str] | None = None) -> Batch:
        return {
            "inputs": packed.inputs(),
            "marks": packed.pack_values(marks, only),
            "layers": self.cache.spread(packed) if self.cache else None,
            "slots": np.zeros((packed.shape.rows, packed.shape.slots), bool),  # only its shape is read
        }

    def loss(
        self,
        params: Params,
        batch: Batch,
        keys: Array | None,
        frozen: bool,
        smoothing: float,
        execution: ExecutionConfig,
    ) -> Loss:
        return self.task.loss(
            self._apply(params, batch, execution, keys, frozen), batch["marks"], batch["inputs"], smoothing
        )

    def _unpack(self, packed: PackedBatch, outputs: NamedArrays) -> Iterable[NamedArrays]:
        return packed.unpack(outputs)

    def _decode(self, example: Any, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        return self.task.decode(example, windows, outputs)

    def _apply(
        self, params: Params, batch: Batch, execution: ExecutionConfig, keys: Array | None = None, frozen: bool = False
    ) -> Any:
        cues = {name: batch["marks"].token[name] for name in self.task.head_inputs}
        slots = batch["slots"].shape[1]
        variables = {"params": params}
        outputs: Any = with_execution(self.module, execution).apply(
            variables, batch["inputs"], slots, cues, keys, frozen, batch["layers"]
        )
        if self.head.activation is None:
            return outputs
        activate = ACTIVATION_FUNCTIONS[self.head.activation]
        return outputs._replace(segment=jax.tree.map(activate, outputs.segment))

    def _run(self, params: Params, batch: Batch, execution: ExecutionConfig, labelled: bool) -> tuple[NamedArrays, Any]:
        outputs = self._apply(params, batch, execution)
        return outputs, self.task.loss(outputs, batch["marks"], batch["inputs"]) if labelled else np.zeros(2)
