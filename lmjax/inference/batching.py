"""Running a model on many texts: in batches that fit the devices, several at a time, while more texts are tokenized."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh

from lmjax.common.arrays import Inputs, Params
from lmjax.data.batching.inference_batches import (
    AcceleratorShapePolicy,
    CpuShapePolicy,
    ShapePolicy,
    document_batches,
    packed_batches,
    prompt_batches,
)
from lmjax.data.batching.packing import PackedBatch, next_power_of_two, round_up
from lmjax.data.batching.prefetch import look_ahead, prefetch_on_thread
from lmjax.display.progress_bar import TextCounter
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.training.forward import ShardedForward, mesh_of
from lmjax.training.memory import free_bytes
from lmjax.training.peak_memory import array_bytes, peak_bytes

_BATCHES_IN_FLIGHT = 4
"""How many batches are queued on the devices behind the one whose result the host waits for."""
_FREE_MEMORY_SHARE = 0.25
"""The share of the devices' free memory to use. The rest is for copies of weights, fragmentation and autotuning."""
_MAX_TRANSFER_BYTES = 512 << 20
"""The limit on a batch together with its result, which the host holds too."""
_BATCHES_PER_CHUNK = 8
"""The last batch of a chunk is partly padding, so small chunks are joined until they fill this many batches."""
_MAX_CHUNK_TOKENS = 4 << 20
"""Chunks are not joined beyond this, however many devices there are, which bounds the host's memory."""


class TextChunk(NamedTuple):
    """Some tokenized texts out of a stream, and what the caller keeps with them."""

    texts: Sequence[TokenSequence]
    features: Sequence[Any] = ()
    """A task's extra inputs and targets for each text, if it has any."""
    examples: Sequence[Any] = ()
    """The examples that the texts were made from."""


MakeBatch = Callable[[PackedBatch, TextChunk], Any]
"""Returns the argument for the devices: a tree of arrays whose first axis is the row."""
Unpack = Callable[[PackedBatch, Any, TextChunk], Iterable[Any]]
"""Returns each text's part of a batch's result, in the order of `PackedBatch.layout`."""


class _PendingBatch(NamedTuple):
    """A batch that the devices have been given. One without `packed` marks the end of its chunk."""

    chunk: TextChunk
    packed: PackedBatch | None = None
    result: Any = None


def _encoder_inputs(packed: PackedBatch, chunk: TextChunk) -> Inputs:
    return packed.inputs()


def is_accelerator(mesh: Mesh) -> bool:
    """Returns whether the mesh's devices are GPUs or TPUs."""
    return mesh.devices.flat[0].platform != "cpu"


class BatchRunner:
    """Runs `function(params, batch, execution, *static)` over texts, on the devices that hold the weights.

    `static` stands for any hashable arguments that the function is compiled for. With several hosts, each gives all
    the texts and gets all the results.
    """

    def __init__(self, function: Callable[..., Any], max_length: int, piece_length: int = 0, pack: bool = True) -> None:
        """`max_length` is the most tokens in a text. With `pack=False`, each text gets a row of its own.

        With `piece_length`, the texts are documents, which the encoder reads in pieces of that length.
        """
        self._forward = ShardedForward(function)
        self._max_length = max_length
        self._piece_length = piece_length
        self._pack = pack
        self._fitting_rows: dict[Any, int] = {}
        """For each shape of batch that has been estimated, how many of its rows fit in memory."""
        self._row_limits: dict[Any, int] = {}
        """For each row length at which a batch has had to be split, the rows to split the next one into."""

    def run(
        self, params: Params, texts: Sequence[TokenSequence], *static: Any, make_batch: MakeBatch = _encoder_inputs
    ) -> Iterator[tuple[PackedBatch, Any]]:
        """Yields each batch of the texts with its result, in NumPy arrays. The texts come in no particular order."""
        pending = self._dispatch(params, [TextChunk(texts)], make_batch, static)
        for _, packed, result in look_ahead(pending, _BATCHES_IN_FLIGHT):
            if packed is not None:
                yield packed, jax.device_get(result)

    def stream(
        self,
        params: Params,
        chunks: Iterable[TextChunk],
        unpack: Unpack,
        *static: Any,
        make_batch: MakeBatch = _encoder_inputs,
    ) -> Iterator[tuple[TextChunk, list[Any]]]:
        """Yields the chunks in order, each with a result for each of its texts. Small chunks may be joined into one.

        `chunks` is advanced on another thread. An error in it is raised after the results of the chunks before it.
        """
        min_tokens = min(_BATCHES_PER_CHUNK * self._shape_policy(mesh_of(params)).tokens, _MAX_CHUNK_TOKENS)
        if self._piece_length:  # Documents are not packed, so nothing is gained by joining them.
            min_tokens = 0
        upcoming = prefetch_on_thread(_join_small_chunks(chunks, min_tokens))
        with closing(upcoming), closing(TextCounter()) as counter:
            result_by_text: dict[int, Any] = {}
            pending = self._dispatch(params, upcoming, make_batch, static)
            for chunk, packed, result in look_ahead(pending, _BATCHES_IN_FLIGHT):
                if packed is None:
                    yield chunk, [result_by_text.pop(index) for index in range(len(chunk.texts))]
                else:
                    parts = unpack(packed, jax.device_get(result), chunk)
                    result_by_text.update(zip(packed.layout.indices, parts, strict=True))
                    counter.add(len(packed.layout.indices))

    def _shape_policy(self, mesh: Mesh) -> ShapePolicy:
        if is_accelerator(mesh):
            return AcceleratorShapePolicy(self._max_length, mesh.size)
        return CpuShapePolicy(mesh.size)

    def _batches(self, texts: Sequence[TokenSequence], shapes: ShapePolicy) -> Iterator[PackedBatch]:
        if self._piece_length:
            return document_batches(texts, self._piece_length, shapes.devices)
        if self._pack:
            return packed_batches(texts, shapes)
        return prompt_batches(texts, shapes)

    def _dispatch(
        self, params: Params, chunks: Iterable[TextChunk], make_batch: MakeBatch, static: tuple
    ) -> Iterator[_PendingBatch]:
        """Gives the devices one more batch each time that it is advanced."""
        mesh = mesh_of(params)
        shapes = self._shape_policy(mesh)

        def dispatch_or_split(packed: PackedBatch, chunk: TextChunk) -> Iterator[_PendingBatch]:
            """Dispatches the batch if it fits in memory, and otherwise its parts."""
            limit_key = (packed.shape.length, static)
            rows = self._row_limits.get(limit_key, packed.shape.rows)
            if rows >= packed.shape.rows:
                batch = make_batch(packed, chunk)
                rows = self._rows_that_fit(params, batch, static, mesh)
                if rows >= packed.shape.rows:
                    yield _PendingBatch(chunk, packed, self._forward.dispatch(params, batch, *static))
                    return
                self._row_limits[limit_key] = rows
            for part in packed.split(rows):
                yield from dispatch_or_split(part, chunk)

        for chunk in chunks:
            for packed in self._batches(chunk.texts, shapes):
                yield from dispatch_or_split(packed, chunk)
            yield _PendingBatch(chunk)
            shapes = replace(shapes, always_full_size=True)  # A long stream then compiles no further small shapes.

    def _rows_that_fit(self, params: Params, batch: Any, static: tuple, mesh: Mesh) -> int:
        """Returns the batch's number of rows if they fit, or else a half, a quarter or fewer, down to one a device.

        The need is estimated from the traced program, so it follows the model, its attention and its outputs.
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
            needed = compute_bytes / mesh.size + (_BATCHES_IN_FLIGHT + 1) * transfer_bytes
            available = max(_FREE_MEMORY_SHARE * free_bytes(mesh), 1)
            share_of_limit = max(needed / available, transfer_bytes / _MAX_TRANSFER_BYTES)
            num_parts = next_power_of_two(int(share_of_limit) + 1)
            self._fitting_rows[key] = round_up(max(rows // num_parts, 1), mesh.size)
        return self._fitting_rows[key]


def _join_small_chunks(chunks: Iterable[TextChunk], min_tokens: int) -> Iterator[TextChunk]:
    """Joins neighbouring chunks until they hold `min_tokens`. The chunks before an error are yielded before it."""
    waiting: list[TextChunk] = []
    count = 0
    try:
        for chunk in chunks:
            waiting.append(chunk)
            count += len(chunk.examples) + sum(len(text.ids) for text in chunk.texts)  # An example may have no text.
            if count >= min_tokens:
                yield _concatenate(waiting)
                waiting = []
                count = 0
    except Exception:
        if waiting:
            yield _concatenate(waiting)
        raise
    if waiting:
        yield _concatenate(waiting)


def _concatenate(chunks: Sequence[TextChunk]) -> TextChunk:
    return TextChunk(
        texts=[text for chunk in chunks for text in chunk.texts],
        features=[features for chunk in chunks for features in chunk.features],
        examples=[example for chunk in chunks for example in chunk.examples],
    )
