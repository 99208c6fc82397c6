"""Computes batches with JAX, in sizes that fit the devices' memory."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.sharding import Mesh

from lmjax.common.arrays import Params
from lmjax.data.batching.inference_batches import (
    AcceleratorShapePolicy,
    CpuShapePolicy,
    ShapePolicy,
)
from lmjax.data.batching.packing import PackedBatch, next_power_of_two, round_up
from lmjax.inference.batching import BatchRunner, MakeBatch, TextChunk
from lmjax.training.forward import ShardedForward, mesh_of
from lmjax.training.memory import free_bytes
from lmjax.training.peak_memory import array_bytes, peak_bytes

_FREE_MEMORY_SHARE = 0.25
"""The share of the devices' free memory to use. The rest is for copies of weights, fragmentation and autotuning."""
_MAX_TRANSFER_BYTES = 512 << 20
"""The limit on a batch together with its result, which the host holds too."""


def is_accelerator(mesh: Mesh) -> bool:
    """Returns whether the mesh's devices are GPUs or TPUs."""
    return mesh.devices.flat[0].platform != "cpu"


class JaxRunner(BatchRunner):
    """Runs `function(params, batch, execution, *static)` over texts, on the devices that hold the weights.

    The function is compiled for each value of `static`. With several hosts, each gives all the texts and gets all the
    results.
    """

    def __init__(self, function: Callable[..., Any], max_length: int, piece_length: int = 0, pack: bool = True) -> None:
        """`max_length` is the most tokens in a text."""
        super().__init__(piece_length, pack)
        self._forward = ShardedForward(function)
        self._max_length = max_length
        self._fitting_rows: dict[Any, int] = {}
        """For each shape of batch that has been estimated, how many of its rows fit in memory."""
        self._row_limits: dict[Any, int] = {}
        """For each row length at which a batch has had to be split, the most rows in a part of the next batch."""

    def _shape_policy(self, params: Params) -> ShapePolicy:
        mesh = mesh_of(params)
        if is_accelerator(mesh):
            return AcceleratorShapePolicy(self._max_length, mesh.size)
        return CpuShapePolicy(mesh.size)

    def _start(
        self, params: Params, packed: PackedBatch, chunk: TextChunk, make_batch: MakeBatch, static: tuple
    ) -> Iterator[tuple[PackedBatch, Any]]:
        """Dispatches the batch if it fits in memory, and otherwise its parts."""
        limit_key = (packed.shape.length, static)
        rows = self._row_limits.get(limit_key, packed.shape.rows)
        if rows >= packed.shape.rows:
            batch = make_batch(packed, chunk)
            rows = self._rows_that_fit(params, batch, static, mesh_of(params))
            if rows >= packed.shape.rows:
                yield packed, self._forward.dispatch(params, batch, *static)
                return
            self._row_limits[limit_key] = rows
        for part in packed.split(rows):
            yield from self._start(params, part, chunk, make_batch, static)

    def _wait_for(self, pending_result: Any) -> Any:
        return jax.device_get(pending_result)

    def _rows_that_fit(self, params: Params, batch: Any, static: tuple, mesh: Mesh) -> int:
        """Returns the batch's number of rows if they fit, or else that number halved until they do.

        Each device gets at least one row. The memory that a batch needs is estimated from its traced program.
        """
        arrays = jax.tree.leaves(batch)
        rows = len(arrays[0])
        if rows <= mesh.size or not is_accelerator(mesh):
            return rows
        key = (tuple(array.shape for array in arrays), static)
        if key not in self._fitting_rows:
            program = self._forward.trace(params, batch, *static).jaxpr
            compute_bytes = peak_bytes(program.jaxpr, weight_count=len(jax.tree.leaves(params)))
            transfer_bytes = array_bytes(arrays) + array_bytes(program.out_avals)
            # The rows are spread over the devices, but with several hosts every device gets the whole result.
            needed = compute_bytes / mesh.size + (self._batches_in_flight + 1) * transfer_bytes
            available = max(_FREE_MEMORY_SHARE * free_bytes(mesh), 1)
            share_of_limit = max(needed / available, transfer_bytes / _MAX_TRANSFER_BYTES)
            num_parts = next_power_of_two(int(share_of_limit) + 1)
            self._fitting_rows[key] = round_up(max(rows // num_parts, 1), mesh.size)
        return self._fitting_rows[key]
