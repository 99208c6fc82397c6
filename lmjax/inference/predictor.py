"""The base class of the objects that join a task to a model, to answer examples and to train it.

An example passes through these steps:

1. `featurize` tokenizes it into one or more windows. A window is as much of the example as the encoder reads at once,
   with its features, such as its labels.
2. The caller packs many windows into the rows of a batch, and `make_batch` turns those into arrays.
3. The model's outputs are split up by window again, and decoded into one answer for each example.

`HeadPredictor` puts the task's head on a Flax encoder, and `OnnxPredictor` runs an exported graph of the two.
`TextPredictor` has an encoder-decoder write the answer, and so replaces all three steps.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, starmap
from typing import Any

from lmjax.common.arrays import Batch, NamedArrays, Params, batched
from lmjax.data.batching.packing import PackedBatch
from lmjax.inference.batching import BatchRunner, TextChunk
from lmjax.inference.evaluation import Evaluation, RawAnswers
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.prompts import featurize_with_prompt, prompt_length
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.task import Answer, Loss, Window
from lmjax.tokenizers.tokenizer import Tokenizer


@dataclass
class _RunningLoss:
    """The sums over batches of a loss and of the weight that divides it."""

    total: float = 0.0
    weight: float = 0.0
    is_known: bool = True

    def add(self, loss: Loss | None) -> None:
        if loss is None:
            self.is_known = False
            return
        total, weight = loss
        self.total += float(total)
        self.weight += float(weight)

    @property
    def mean(self) -> float | None:
        if not self.is_known:
            return None
        return self.total / max(self.weight, 1e-9)


class Predictor:
    """A task on a model. It holds no weights: each method that needs them takes them as `params`."""

    _runner: BatchRunner
    """Given `labelled` as its static argument, it returns a batch's outputs, and its loss or None."""

    def __init__(self, head: HeadConfig, tokenizer: Tokenizer) -> None:
        self.head = head
        self.task = head.task
        self.max_length = head.max_length
        self.tokenizer = tokenizer
        self.piece_length = head.max_length if head.task.reads_documents else 0
        """If it is not 0, each text is a whole document, which the encoder reads in pieces of this many tokens."""
        self._prompt = ""
        self._skipped_tokens = 0
        """The tokens at each text's start that the pooling leaves out."""
        if head.embedding:
            self._prompt = head.embedding.default_prompt
            if not head.embedding.include_prompt:
                self._skipped_tokens = prompt_length(self._prompt, tokenizer)

    def featurize(self, examples: Sequence[Any], training: bool = False) -> list[list[Window]]:
        """Returns each example's windows, after a sentence embedder's prompt if the model has one."""
        if self._prompt:
            return featurize_with_prompt(self.task, examples, self._prompt, self.tokenizer, self.max_length, training)
        return self.task.featurize(examples, self.tokenizer, self.max_length, training)

    def make_batch(
        self, packed: PackedBatch, features: Sequence[NamedArrays], feature_names: Collection[str] | None = None
    ) -> Batch:
        """Returns the arrays of a batch of packed windows: the encoder's "inputs", and the task's "features".

        `features` holds the features of all the windows that `packed` draws from. With `feature_names`, only the
        named ones are needed.
        """
        return {
            "inputs": packed.inputs(),
            "features": packed.pack_values(features, feature_names),
            "slots": packed.shape.blank_slots(),
        }

    def featurize_chunks(
        self, examples: Iterable[Any], training: bool = False
    ) -> Iterator[tuple[list[Any], list[list[Window]]]]:
        """Streams a chunk of examples at a time, with the windows of each."""
        for chunk in batched(examples, self.task.chunk_size):
            yield chunk, self.featurize(chunk, training)

    def predict(
        self, params: Params, examples: Iterable[Any], truncation: TruncationCounter
    ) -> Iterator[tuple[Any, Answer]]:
        """Streams each example with its answer. The texts that are cut are counted, and warned of at the end."""
        for example, answer in self._stream_answers(params, examples, truncation):
            yield example, self.task.apply_thresholds(answer)
        truncation.warn_if_cut(self.max_length, self.task)

    def score(self, params: Params, examples: Iterable[Any], truncation: TruncationCounter) -> Evaluation:
        """Answers labelled examples, and returns the task's scores, with `eval_loss` if the model computes one."""
        return self.raw_answers(params, examples, truncation).evaluate(self.task)

    def raw_answers(self, params: Params, examples: Iterable[Any], truncation: TruncationCounter) -> RawAnswers:
        """Returns the answers to labelled examples, before any calibration or threshold."""
        loss = _RunningLoss()
        scored_examples = []
        answers = []
        for example, answer in self._stream_answers(params, examples, truncation, loss):
            scored_examples.append(self.task.strip_for_scoring(example))
            answers.append(answer)
        return RawAnswers(scored_examples, answers, loss.mean)

    def _stream_answers(
        self, params: Params, examples: Iterable[Any], truncation: TruncationCounter, loss: _RunningLoss | None = None
    ) -> Iterator[tuple[Any, Answer]]:
        """Streams each example with its answer, before any threshold. Labelled examples add their loss to `loss`."""
        for example, windows, outputs in self.stream_outputs(params, examples, loss):
            truncation.add(window.text for window in windows)
            yield example, self._decode(example, windows, outputs)

    def stream_outputs(
        self, params: Params, examples: Iterable[Any], loss: _RunningLoss | None = None
    ) -> Iterator[tuple[Any, list[Window], list[Any]]]:
        """Streams each example with its windows, and the model's outputs for each of those."""
        labelled = loss is not None

        def make_batch(packed: PackedBatch, chunk: TextChunk) -> Batch:
            if labelled:
                return self.make_batch(packed, chunk.features)
            return self.make_batch(packed, chunk.features, self.task.head_inputs)

        def split_result(packed: PackedBatch, result: tuple[Any, Loss | None], chunk: TextChunk) -> Iterable[Any]:
            outputs, batch_loss = result
            if loss is not None:
                loss.add(batch_loss)
            return self._split_outputs(packed, outputs)

        chunks = starmap(_to_text_chunk, self.featurize_chunks(examples))
        for chunk, outputs in self._runner.stream(params, chunks, split_result, labelled, make_batch=make_batch):
            start = 0
            for example, windows in chunk.examples:
                end = start + len(windows)
                yield example, windows, outputs[start:end]
                start = end

    def _split_outputs(self, packed: PackedBatch, outputs: Any) -> Iterable[Any]:
        """Returns each window's part of a batch's outputs, row by row."""
        return packed.unpack(outputs)

    def _decode(self, example: Any, windows: Sequence[Window], outputs: Sequence[Any]) -> Answer:
        """Returns an example's answer, before any threshold, from the outputs for each of its windows."""
        return self.task.decode(example, windows, outputs)


def _to_text_chunk(examples: Sequence[Any], windows_by_example: Sequence[list[Window]]) -> TextChunk:
    windows = list(chain.from_iterable(windows_by_example))
    return TextChunk(
        texts=[window.text for window in windows],
        features=[window.features for window in windows],
        examples=list(zip(examples, windows_by_example, strict=True)),
    )
