"""Running a model on many texts: in batches that fit the devices, several at a time, while more texts are tokenized."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from lmjax.common.arrays import Inputs, Params
from lmjax.data.batching.inference_batches import (
    ShapePolicy,
    document_batches,
    packed_batches,
    prompt_batches,
)
from lmjax.data.batching.packing import PackedBatch
from lmjax.data.batching.prefetch import look_ahead, prefetch_on_thread
from lmjax.display.progress_bar import TextCounter
from lmjax.tokenizers.encoding import TokenSequence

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


class BatchRunner(ABC):
    """Packs texts into batches, and streams their results. `JaxRunner` or `OnnxRunner` computes each batch.

    `static` stands for any hashable arguments that the computation takes beside the weights and the batch.
    """

    _batches_in_flight = 4
    """How many batches are queued behind the one whose result the host waits for."""

    def __init__(self, piece_length: int = 0, pack: bool = True) -> None:
        """With `pack=False`, each text gets a row of its own.

        With `piece_length`, the texts are documents, which the encoder reads in pieces of that length.
        """
        self._piece_length = piece_length
        self._pack = pack

    def run(
        self, params: Params, texts: Sequence[TokenSequence], *static: Any, make_batch: MakeBatch = _encoder_inputs
    ) -> Iterator[tuple[PackedBatch, Any]]:
        """Yields each batch of the texts with its result, in NumPy arrays. The texts come in no particular order."""
        pending = self._dispatch(params, [TextChunk(texts)], make_batch, static)
        for _, packed, result in look_ahead(pending, self._batches_in_flight):
            if packed is not None:
                yield packed, self._wait_for(result)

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
        min_tokens = min(_BATCHES_PER_CHUNK * self._shape_policy(params).tokens, _MAX_CHUNK_TOKENS)
        if self._piece_length:  # Documents are not packed, so nothing is gained by joining them.
            min_tokens = 0
        # A chunk that is too small is the last, so a small input starts no thread.
        upcoming = prefetch_on_thread(
            _join_small_chunks(chunks, min_tokens), is_last=lambda chunk: _size(chunk) < min_tokens
        )
        with closing(upcoming), closing(TextCounter()) as counter:
            result_by_text: dict[int, Any] = {}
            pending = self._dispatch(params, upcoming, make_batch, static)
            for chunk, packed, result in look_ahead(pending, self._batches_in_flight):
                if packed is None:
                    yield chunk, [result_by_text.pop(index) for index in range(len(chunk.texts))]
                else:
                    parts = unpack(packed, self._wait_for(result), chunk)
                    result_by_text.update(zip(packed.indices, parts, strict=True))
                    share_of_chunk = len(packed.indices) / len(chunk.texts)
                    counter.add(share_of_chunk * len(chunk.examples or chunk.texts))

    @abstractmethod
    def _shape_policy(self, params: Params) -> ShapePolicy:
        """Returns what chooses the batches' shapes."""

    @abstractmethod
    def _start(
        self, params: Params, packed: PackedBatch, chunk: TextChunk, make_batch: MakeBatch, static: tuple
    ) -> Iterator[tuple[PackedBatch, Any]]:
        """Starts to compute a batch. It yields the batch as it is run, or its parts, each with its pending result."""

    @abstractmethod
    def _wait_for(self, pending_result: Any) -> Any:
        """Returns a result in NumPy arrays, once it has been computed."""

    def _batches(self, texts: Sequence[TokenSequence], shapes: ShapePolicy) -> Iterator[PackedBatch]:
        if self._piece_length:
            return document_batches(texts, self._piece_length, shapes.devices)
        if self._pack:
            return packed_batches(texts, shapes)
        return prompt_batches(texts, shapes)

    def _dispatch(
        self, params: Params, chunks: Iterable[TextChunk], make_batch: MakeBatch, static: tuple
    ) -> Iterator[_PendingBatch]:
        """Starts one more batch each time that it is advanced."""
        shapes = self._shape_policy(params)
        for chunk in chunks:
            for packed in self._batches(chunk.texts, shapes):
                for part, pending_result in self._start(params, packed, chunk, make_batch, static):
                    yield _PendingBatch(chunk, part, pending_result)
            yield _PendingBatch(chunk)
            shapes = replace(shapes, always_full_size=True)  # A long stream then compiles no further small shapes.


def _join_small_chunks(chunks: Iterable[TextChunk], min_tokens: int) -> Iterator[TextChunk]:
    """Joins neighbouring chunks until they hold `min_tokens`. The chunks before an error are yielded before it."""
    waiting: list[TextChunk] = []
    count = 0
    try:
        for chunk in chunks:
            waiting.append(chunk)
            count += _size(chunk)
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


def _size(chunk: TextChunk) -> int:
    """Counts a chunk's tokens, and one more for each example, since an example may have no text."""
    return len(chunk.examples) + sum(len(text.ids) for text in chunk.texts)


def _concatenate(chunks: Sequence[TextChunk]) -> TextChunk:
    return TextChunk(
        texts=[text for chunk in chunks for text in chunk.texts],
        features=[features for chunk in chunks for features in chunk.features],
        examples=[example for chunk in chunks for example in chunk.examples],
    )
