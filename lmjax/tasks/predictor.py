"""A task's head on an encoder: from examples to answers and scores."""

import itertools
import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lmjax.arrays import Array, Batch, Inputs, Params, Values
from lmjax.data.packing import Packed, batches
from lmjax.models.baselines import ReadoutConfig
from lmjax.models.encoders import Encoder
from lmjax.models.readout import Pooling, TaskModel
from lmjax.models.vectors import StaticEncoder, VectorsConfig
from lmjax.models.weights import Blueprint
from lmjax.tasks.layer_cache import LayerCache
from lmjax.tasks.task import Answer, Task, Window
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

    def featurize(
        self, examples: Iterable[Any], tokenizer: Tokenizer, training: bool = False
    ) -> Iterator[tuple[list[Any], list[list[Window]]]]:
        """A chunk of examples at a time, with the windows of each."""
        for chunk in chunks(examples, self.task.chunk):
            yield chunk, self.task.featurize(chunk, tokenizer, self.max_length, training)


def chunks(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


@dataclass
class Tally:
    """What a pass over examples adds up."""

    examples: int = 0
    cut: int = 0
    loss: float = 0.0
    weight: float = 0.0

    def add(self, texts: Iterable[Framed]) -> None:
        self.examples, self.cut = self.examples + 1, self.cut + any(text.cut for text in texts)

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


class Predictor:
    def __init__(self, head: Head, encoder: Encoder, tokenizer: Tokenizer, tuned: int = 0) -> None:
        """`tuned` counts the word vectors that are trained apart from the rest."""
        self.head, self.task, self.max_length, self.tokenizer = head, head.task, head.max_length, tokenizer
        self.piece = head.max_length if head.task.sees == "documents" else 0
        per_token = head.task.sees != "segments"
        words = (
            StaticEncoder(VectorsConfig(head.words), encoder.dtype, encoder.vocab_size, tuned) if head.words else None
        )
        encoder = encoder.clone(tuned=tuned) if isinstance(encoder, StaticEncoder) else encoder
        self.module = TaskModel(
            encoder, head.task.head(), head.pooling, per_token, self.piece, head.readout, head.mix, words
        )
        self.cache: LayerCache | None = None
        """If set, it holds the layers of every text that is to come."""
        blank = Inputs.blank(length=self.piece or 4)
        self.blueprint = Blueprint(self.module, blank, 1, dict.fromkeys(head.task.cues, blank.ids))
        self._forward = Forward(self._run)

    def batch(self, packed: Packed, marks: Sequence[Values], only: Collection[str] | None = None) -> Batch:
        layers = self.cache.spread(packed) if self.cache else None
        return {"inputs": packed.inputs(), "marks": packed.marks(marks, only), "layers": layers}

    def outputs(
        self, params: Params, batch: Batch, slots: int, keys: Array | None = None, frozen: bool = False
    ) -> Values:
        cues = {name: batch["marks"].token[name] for name in self.task.cues}
        outputs: Any = self.module.apply(
            {"params": params}, batch["inputs"], slots, cues, keys, frozen, batch["layers"]
        )
        return outputs

    def answers(
        self, params: Params, examples: Iterable[Any], tally: Tally, labelled: bool = False
    ) -> Iterator[tuple[Any, Answer]]:
        """Streams each example with its answer, before any threshold."""
        for chunk, grouped in self.head.featurize(examples, self.tokenizer):
            flat = [window for windows in grouped for window in windows]
            marks, needed = [window.marks for window in flat], None if labelled else self.task.cues
            found: dict[int, Values] = {}
            for packed in batches([window.text for window in flat], self.piece):
                batch = self.batch(packed, marks, needed)
                outputs, (loss, weight) = self._forward(params, batch, packed.shape.slots, labelled)
                tally.loss, tally.weight = tally.loss + float(loss), tally.weight + float(weight)
                found.update(packed.unpack(outputs))
            numbers = itertools.count()
            for example, windows in zip(chunk, grouped, strict=True):
                tally.add(window.text for window in windows)
                yield example, self.task.decode(example, windows, [found.pop(next(numbers)) for _ in windows])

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

    def _run(self, params: Params, batch: Batch, slots: int, labelled: bool) -> tuple[Values, Any]:
        outputs = self.outputs(params, batch, slots)
        return outputs, self.task.loss(outputs, batch["marks"], batch["inputs"]) if labelled else np.zeros(2)
