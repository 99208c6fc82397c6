"""Computes the vectors that a model's head reads: one for each text, or for a tagger one for each word."""

from collections.abc import Iterable, Sequence
from typing import Any

import flax.linen as nn
import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import Array, Batch, Params
from lmjax.data.batching.packing import PackedBatch
from lmjax.inference.batching import TextChunk
from lmjax.inference.jax_runner import JaxRunner
from lmjax.inference.layer_cache import LayerCache
from lmjax.models.task_model import HeadInputs, TaskModel
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.tasks.base.task import Window


class _NoHead(nn.Module):
    """Stands in for a head, and outputs what it is given."""

    reads_tokens: bool

    def __call__(self, inputs: HeadInputs) -> Array:
        return inputs.tokens if self.reads_tokens else inputs.segments


class HeadInputReader:
    """Runs a `TaskModel` up to its head."""

    def __init__(self, module: TaskModel, max_length: int, layer_cache: LayerCache | None = None) -> None:
        """With a `layer_cache`, the encoder does not run, and every text must be in the cache."""
        self._layer_cache = layer_cache
        self._module = module.clone(head=_NoHead(module.reads_tokens))
        self._runner = JaxRunner(self._forward, max_length)

    def __call__(self, weights: Params, windows: Sequence[Window]) -> list[Float[np.ndarray, "vector width"]]:
        """Returns each window's pooled vector as one row, or a row for each of its tokens that a tagger scores."""
        by_window: dict[int, np.ndarray] = {}
        texts = [window.text for window in windows]
        for packed, outputs in self._runner.run(weights, texts, make_batch=self._make_batch):
            by_window.update(zip(packed.layout.indices, self._unpack(packed, outputs, windows), strict=True))
        return [by_window[index] for index in range(len(windows))]

    def _make_batch(self, packed: PackedBatch, chunk: TextChunk) -> Batch:
        return {
            "inputs": packed.inputs(),
            "slots": packed.shape.blank_slots(),
            "layers": self._layer_cache.batch_layers(packed) if self._layer_cache else None,
        }

    def _forward(self, weights: Params, batch: Batch, execution: ExecutionConfig) -> Any:
        max_segments = batch["slots"].shape[1]
        module = with_execution(self._module, execution)
        return module.apply({"params": weights}, batch["inputs"], max_segments, {}, cached_layers=batch["layers"])

    def _unpack(self, packed: PackedBatch, outputs: np.ndarray, windows: Sequence[Window]) -> Iterable[np.ndarray]:
        if not self._module.reads_tokens:
            return packed.per_text(outputs)[:, None]
        masks = (windows[index].features.token["scored"] for index in packed.layout.indices)
        return [vectors[mask] for vectors, mask in zip(packed.per_token(outputs), masks, strict=True)]
