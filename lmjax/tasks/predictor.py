"""A task's head on an encoder: from examples to answers and scores."""

import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lmjax.arrays import Array, Batch, Inputs, Params, Values, chunks
from lmjax.data.packing import Packed, batches
from lmjax.models.baselines import ReadoutConfig
from lmjax.models.encoders import Encoder
from lmjax.models.readout import Pooling, TaskModel
from lmjax.models.vectors import StaticEncoder, VectorsConfig
from lmjax.models.weights import Blueprint
from lmjax.tasks.layer_cache import LayerCache
from lmjax.tasks.task import Answer, Loss, Task, Window
from lmjax.text.tokenizer import Framed, Tokenizer
from lmjax.training.inference import Forward

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Head:
    """What a fine-tuned model answers, and how it reads a text to do so."""

    task: Task
    pooling: Pooling | None
    max_length: int
    readout: ReadoutConfig | None = None
    mix: bool = False
    """Whether it reads a learned mix of the encoder's layers, and not the top one."""
    words: int = 0
    """The width of the word vectors that the readout gets beside ELMo's."""
    neck: bool = False
    """Whether a dense layer and a norm come before the head, as in ModernBERT."""
    prompt: str | None = None
    """If a decoder writes the answers in place of a head, the name of the task whose prompt it reads."""


@dataclass
class Tally:
    """What a pass over examples adds up."""

    examples: int = 0
    cut: int = 0
    loss: float = 0.0
    weight: float = 0.0

    def add(self, texts: Iterable[Framed]) -> None:
        self.examples, self.cut = self.examples + 1, self.cut + any(text.cut for text in texts)

    def add_loss(self, loss: Any) -> None:
        self.loss, self.weight = self.loss + float(loss[0]), self.weight + float(loss[1])

    def warn_if_cut(self, limit: int, task: Task | None = None, remedy: str = "") -> None:
        if self.cut and task and task.sees == "documents":
            logger.warning(f"{self.cut:,} documents are so long that they are read in parts, which no cluster crosses.")
        elif self.cut and task and task.name in ("squad", "nq"):
            logger.warning(f"{self.cut:,} of {self.examples:,} questions are too long, and were cut.")
        elif self.cut:
            remedy += " --windows reads them whole." if hasattr(task, "windows") else ""
            counted = f"{self.cut:,} of {self.examples:,} texts"
            logger.warning(f"{counted} are longer than {limit} tokens, and were cut.{remedy}")


class Scored(NamedTuple):
    task: Task
    examples: Sequence[Any]
    answers: Sequence[Answer]
    scores: dict[str, Any]

    @classmethod
    def of(cls, task: Task, examples: Sequence[Any], answers: Sequence[Answer], **more: float) -> "Scored":
        scores = task.score(examples, answers) | {"examples": sum(map(task.count, examples))}
        return cls(task, examples, answers, scores | more)


class Predictor(ABC):
    """The kinds differ in what the model outputs."""

    blueprint: Blueprint
    piece = 0
    """If set, a text is a document, which the encoder reads in pieces of this length."""

    def __init__(self, head: Head, encoder: Encoder, tokenizer: Tokenizer) -> None:
        self.head, self.task, self.max_length, self.tokenizer = head, head.task, head.max_length, tokenizer
        self.width = encoder.config.width

    @abstractmethod
    def featurize(self, examples: Sequence[Any], training: bool = False) -> list[list[Window]]: ...

    @abstractmethod
    def batch(self, packed: Packed, marks: Sequence[Values], only: Collection[str] | None = None) -> Batch: ...

    @abstractmethod
    def loss(self, params: Params, batch: Batch, keys: Array | None, frozen: bool, smoothing: float) -> Loss: ...

    @abstractmethod
    def _outputs(
        self, params: Params, windows: Sequence[Window], tally: Tally, labelled: bool
    ) -> Iterator[tuple[int, Any]]:
        """Each window's index and output, in any order."""

    @abstractmethod
    def _decode(self, example: Any, windows: Sequence[Window], outputs: Sequence[Any]) -> Answer: ...

    def windows(
        self, examples: Iterable[Any], training: bool = False
    ) -> Iterator[tuple[list[Any], list[list[Window]]]]:
        """A chunk of examples at a time, with the windows of each."""
        for chunk in chunks(examples, self.task.chunk):
            yield chunk, self.featurize(chunk, training)

    def answers(
        self, params: Params, examples: Iterable[Any], tally: Tally, labelled: bool = False
    ) -> Iterator[tuple[Any, Answer]]:
        """Streams each example with its answer, before any threshold."""
        for chunk, grouped in self.windows(examples):
            found = dict(self._outputs(params, [window for windows in grouped for window in windows], tally, labelled))
            numbers = itertools.count()
            for example, windows in zip(chunk, grouped, strict=True):
                tally.add(window.text for window in windows)
                yield example, self._decode(example, windows, [found.pop(next(numbers)) for _ in windows])

    def predict(self, params: Params, examples: Iterable[Any], tally: Tally) -> Iterator[tuple[Any, Answer]]:
        """Streams each example with its answer, and in the end warns of what was cut."""
        yield from ((example, self.task.decide(answer)) for example, answer in self.answers(params, examples, tally))
        tally.warn_if_cut(self.max_length, self.task)

    def score(self, params: Params, examples: Iterable[Any], tally: Tally, calibrate: bool = False) -> Scored:
        """With `calibrate`, at the thresholds that suit these examples best."""
        pairs = [(self.task.gold(x), answer) for x, answer in self.answers(params, examples, tally, labelled=True)]
        gold, answers = [x for x, _ in pairs], [answer for _, answer in pairs]
        task = self.task.calibrated(gold, answers) if calibrate else self.task
        return Scored.of(task, gold, list(map(task.decide, answers)), eval_loss=tally.loss / max(tally.weight, 1e-9))


class HeadPredictor(Predictor):
    def __init__(self, head: Head, encoder: Encoder, tokenizer: Tokenizer) -> None:
        super().__init__(head, encoder, tokenizer)
        self.piece = head.max_length if head.task.sees == "documents" else 0
        per_token = head.task.sees != "segments"
        words = (
            StaticEncoder(VectorsConfig(width=head.words), encoder.dtype, encoder.vocab_size) if head.words else None
        )
        self.module = TaskModel(
            encoder, head.task.head(), head.pooling, per_token, self.piece, head.readout, head.mix, words, head.neck
        )
        self.cache: LayerCache | None = None
        """If set, it holds the layers of every text that is to come."""
        blank = Inputs.blank(length=self.piece or 4)
        self.blueprint = Blueprint(self.module, blank, 1, dict.fromkeys(head.task.cues, blank.ids))
        self._forward = Forward(self._run)

    def featurize(self, examples: Sequence[Any], training: bool = False) -> list[list[Window]]:
        return self.task.featurize(examples, self.tokenizer, self.max_length, training)

    def batch(self, packed: Packed, marks: Sequence[Values], only: Collection[str] | None = None) -> Batch:
        return {
            "inputs": packed.inputs(),
            "marks": packed.marks(marks, only),
            "layers": self.cache.spread(packed) if self.cache else None,
            "slots": np.zeros((packed.shape.rows, packed.shape.slots), bool),  # only its shape is read
        }

    def loss(self, params: Params, batch: Batch, keys: Array | None, frozen: bool, smoothing: float) -> Loss:
        return self.task.loss(self._apply(params, batch, keys, frozen), batch["marks"], batch["inputs"], smoothing)

    def _outputs(
        self, params: Params, windows: Sequence[Window], tally: Tally, labelled: bool
    ) -> Iterator[tuple[int, Values]]:
        marks, needed = [window.marks for window in windows], None if labelled else self.task.cues
        for packed in batches([window.text for window in windows], self.piece):
            outputs, loss = self._forward(params, self.batch(packed, marks, needed), labelled)
            tally.add_loss(loss)
            yield from packed.unpack(outputs)

    def _decode(self, example: Any, windows: Sequence[Window], outputs: Sequence[Values]) -> Answer:
        return self.task.decode(example, windows, outputs)

    def _apply(self, params: Params, batch: Batch, keys: Array | None = None, frozen: bool = False) -> Any:
        cues, slots = {name: batch["marks"].token[name] for name in self.task.cues}, batch["slots"].shape[1]
        return self.module.apply({"params": params}, batch["inputs"], slots, cues, keys, frozen, batch["layers"])

    def _run(self, params: Params, batch: Batch, labelled: bool) -> tuple[Values, Any]:
        outputs = self._apply(params, batch)
        return outputs, self.task.loss(outputs, batch["marks"], batch["inputs"]) if labelled else np.zeros(2)
