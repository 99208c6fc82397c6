"""Computes batches with ONNX Runtime. Its shapes are dynamic, so a batch is no larger than its texts."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np

from lmjax.common.arrays import Inputs, NamedArrays, Params
from lmjax.data.batching.inference_batches import DynamicShapePolicy
from lmjax.data.batching.packing import BatchShape, PackedBatch
from lmjax.inference.batching import BatchRunner, MakeBatch, TextChunk
from lmjax.interop.onnx.runtime import OnnxGraph, Session
from lmjax.io.workers import core_count

GRAPH = "onnx"
"""The key under which an ONNX model's weights hold its `OnnxGraph`."""

RunGraph = Callable[[Inputs, NamedArrays, int], NamedArrays]
"""Returns the graph's outputs for a batch's inputs, its features, and the number of tokens that pooling skips."""

_MIN_BATCHES_PER_CORE = 3
"""From this many on, each core runs batches of its own. With fewer, cores would be idle, so they share each batch."""


class OnnxRunner(BatchRunner):
    """Runs `function(params, batch, run_graph, *static)` over texts. The function calls its `RunGraph` once."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function
        self._batches_in_flight = 2 * core_count()

    def _shape_policy(self, params: Params) -> DynamicShapePolicy:
        return DynamicShapePolicy(params[GRAPH].num_cores)

    def _start(
        self, params: Params, packed: PackedBatch, chunk: TextChunk, make_batch: MakeBatch, static: tuple
    ) -> Iterator[tuple[PackedBatch, Any]]:
        graph: OnnxGraph = params[GRAPH]
        packed = packed.trimmed()
        batch = make_batch(packed, chunk)
        num_batches = len(chunk.texts) / len(packed.indices)  # This is an estimate.
        if graph.num_cores > 1 and num_batches >= _MIN_BATCHES_PER_CORE * graph.num_cores:
            run_graph = partial(_run_graph, graph.single_thread_session, packed.shape)
            yield packed, graph.pool.submit(self._function, params, batch, run_graph, *static)
        else:
            run_graph = partial(_run_graph, graph.session, packed.shape)
            yield packed, self._function(params, batch, run_graph, *static)

    def _wait_for(self, pending_result: Any) -> Any:
        if isinstance(pending_result, Future):
            return pending_result.result()
        return pending_result


def _run_graph(
    session: Session, shape: BatchShape, inputs: Inputs, features: NamedArrays, skipped_tokens: int
) -> NamedArrays:
    arrays = inputs._asdict()
    if inputs.cases is not None:
        arrays["cases"] = inputs.cases.astype(np.int32)
    arrays["slots"] = shape.blank_slots()
    arrays["skipped_tokens"] = np.array(skipped_tokens, np.int32)
    for name, feature in features.token.items():
        arrays[f"features/{name}"] = feature.astype(np.int32)

    outputs: dict[str, dict[str, np.ndarray]] = {kind: {} for kind in NamedArrays._fields}
    for full_name, output in session.run(arrays).items():
        kind, _, name = full_name.partition("/")
        outputs[kind][name] = output
    return NamedArrays(**outputs)
