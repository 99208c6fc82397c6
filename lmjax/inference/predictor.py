"""A task's head on an encoder: from examples to answers and scores."""

import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lmjax.common.arrays import Array, Batch, NamedArrays, Params, batched
from lmjax.data.batching.packing import PackedBatch
from lmjax.inference.batching import BatchRunner, TextChunk
from lmjax.models.encoders import Encoder
from lmjax.models.transformer import Transformer
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import ExecutionConfig
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.task import Answer, Loss, Task, Window
from lmjax.tokenizers.tokenizer import Tokenizer, TokenSequence

logger = logging.getLogger(__name__)

_FOLDS = 5


@dataclass
class TruncationCounter:
    """What a pass over examples adds up."""

    examples: int = 0
    truncated: int = 0
    loss: float = 0.0
    weight: float = 0.0

    def add(self, texts: Iterable[TokenSequence]) -> None:
        self.examples, self.truncated = self.examples + 1, self.truncated + any(text.truncated for text in texts)

    def add_loss(self, loss: Any) -> None:
        self.loss, self.weight = self.loss + float(loss[0]), self.weight + float(loss[1])

    def warn_if_cut(self, limit: int, task: Task | None = None, remedy: str = "") -> None:
        if self.truncated and task and task.sees == "documents":
            logger.warning(
                f"{self.truncated:,} documents are so long that they are read in parts, which no cluster crosses."
            )
        elif self.truncated and task and task.name in ("squad", "nq"):
            logger.warning(f"{self.truncated:,} of {self.examples:,} questions are too long, and were cut.")
        elif self.truncated:
            remedy += " `windows` reads them whole." if hasattr(task, "windows") else ""
            counted = f"{self.truncated:,} of {self.examples:,} texts"
            logger.warning(f"{counted} are longer than {limit} tokens, and were cut.{remedy}")


class Evaluation(NamedTuple):
    task: Task
    examples: Sequence[Any]
    answers: Sequence[Answer]
    scores: dict[str, Any]

    @classmethod
    def of(cls, task: Task, examples: Sequence[Any], answers: Sequence[Answer], **more: float) -> "Evaluation":
        scores = task.score(examples, answers) | {"examples": sum(map(task.count_examples, examples))}
        return cls(task, examples, answers, scores | more)

    def duplicates(self, were_trained_on: Sequence[bool]) -> dict[str, Any]:
        """Counts the examples that were trained on, and if there are any, scores the others alone."""
        count = sum(map(self.task.count_examples, itertools.compress(self.examples, were_trained_on)))
        if not count:
            return {"duplicates": 0}
        are_new = [not is_duplicate for is_duplicate in were_trained_on]
        if not any(are_new):
            return {"duplicates": count, "without_duplicates": None}
        examples = list(itertools.compress(self.examples, are_new))
        answers = list(itertools.compress(self.answers, are_new))
        scores = Evaluation.of(self.task, examples, answers).scores
        numbers = {name: value for name, value in scores.items() if not isinstance(value, dict)}
        return {"duplicates": count, "without_duplicates": numbers}


class Predictor(ABC):
    """The kinds differ in what the model outputs."""

    parameter_spec: ParameterSpec
    _runner: BatchRunner
    """It runs a function of the weights, a batch and whether that is labelled, which gives outputs and a loss."""
    piece = 0
    """If set, a text is a document, which the encoder reads in pieces of this length."""

    def __init__(self, head: HeadConfig, encoder: Encoder, tokenizer: Tokenizer) -> None:
        self.head, self.task, self.max_length, self.tokenizer = head, head.task, head.max_length, tokenizer
        self.width = encoder.config.width
        self.is_transformer = isinstance(encoder, Transformer)

    @abstractmethod
    def featurize(self, examples: Sequence[Any], training: bool = False) -> list[list[Window]]: ...

    @abstractmethod
    def batch(
        self, packed: PackedBatch, marks: Sequence[NamedArrays], only: Collection[str] | None = None
    ) -> Batch: ...

    @abstractmethod
    def loss(
        self,
        params: Params,
        batch: Batch,
        keys: Array | None,
        frozen: bool,
        smoothing: float,
        execution: ExecutionConfig,
    ) -> Loss: ...

    @abstractmethod
    def _unpack(self, packed: PackedBatch, outputs: Any) -> Iterable[Any]:
        """Each window's part of a batch's outputs, in the order of the batch's layout."""

    @abstractmethod
    def _decode(self, example: Any, windows: Sequence[Window], outputs: Sequence[Any]) -> Answer: ...

    def windows(
        self, examples: Iterable[Any], training: bool = False
    ) -> Iterator[tuple[list[Any], list[list[Window]]]]:
        """A chunk of examples at a time, with the windows of each."""
        for chunk in batched(examples, self.task.chunk_size):
            yield chunk, self.featurize(chunk, training)

    def answers(
        self, params: Params, examples: Iterable[Any], tally: TruncationCounter, labelled: bool = False
    ) -> Iterator[tuple[Any, Answer]]:
        """Streams each example with its answer, before any threshold."""
        needed_marks = None if labelled else self.task.head_inputs

        def make_batch(packed: PackedBatch, chunk: TextChunk) -> Batch:
            return self.batch(packed, chunk.features, needed_marks)

        def unpack(packed: PackedBatch, result: tuple[Any, Loss], chunk: TextChunk) -> Iterable[Any]:
            outputs, loss = result
            tally.add_loss(loss)
            return self._unpack(packed, outputs)

        featurized = itertools.starmap(_as_chunk, self.windows(examples))
        for chunk, outputs in self._runner.stream(params, featurized, unpack, labelled, make_batch=make_batch):
            start = 0
            for example, windows in chunk.examples:
                tally.add(window.text for window in windows)
                yield example, self._decode(example, windows, outputs[start : start + len(windows)])
                start += len(windows)

    def predict(
        self, params: Params, examples: Iterable[Any], tally: TruncationCounter
    ) -> Iterator[tuple[Any, Answer]]:
        """Streams each example with its answer, and in the end warns of what was cut."""
        yield from (
            (example, self.task.apply_thresholds(answer)) for example, answer in self.answers(params, examples, tally)
        )
        tally.warn_if_cut(self.max_length, self.task)

    def score(
        self, params: Params, examples: Iterable[Any], tally: TruncationCounter, calibrate: bool = False
    ) -> Evaluation:
        """With `calibrate`, the task that comes back has the thresholds that suit these examples best.

        The scores are then those of thresholds that were chosen on other folds of the examples.
        """
        pairs = [
            (self.task.strip_for_scoring(x), answer)
            for x, answer in self.answers(params, examples, tally, labelled=True)
        ]
        gold = [example for example, _ in pairs]
        answers = [answer for _, answer in pairs]
        task = self.task.tune_thresholds(gold, answers) if calibrate else self.task
        decided = (
            list(map(task.apply_thresholds, answers)) if task is self.task else _cross_fitted(self.task, gold, answers)
        )
        return Evaluation.of(task, gold, decided, eval_loss=tally.loss / max(tally.weight, 1e-9))


def _cross_fitted(task: Task, examples: Sequence[Any], answers: Sequence[Answer]) -> list[Answer]:
    """Decides each answer by the thresholds that suit the examples outside its fold."""
    deciders = []
    for fold in range(_FOLDS):
        others = [index for index in range(len(examples)) if index % _FOLDS != fold]
        chosen_on = [examples[index] for index in others], [answers[index] for index in others]
        deciders.append(task.tune_thresholds(*chosen_on) if others else task)
    return [deciders[index % _FOLDS].apply_thresholds(answer) for index, answer in enumerate(answers)]


def _as_chunk(examples: Sequence[Any], grouped: Sequence[list[Window]]) -> TextChunk:
    windows = [window for group in grouped for window in group]
    texts = [window.text for window in windows]
    marks = [window.features for window in windows]
    return TextChunk(texts, marks, list(zip(examples, grouped, strict=True)))
