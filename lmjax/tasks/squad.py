"""Extractive question answering, as in SQuAD 1.1 and 2.0."""

import json
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import flax.linen as nn

from lmjax.arrays import Inputs, Values
from lmjax.data.formats.squad import Question, read_answers, read_questions
from lmjax.data.reading import Reading
from lmjax.metrics.squad import answer_f1, answer_scores, best_threshold
from lmjax.models.losses import weighted
from lmjax.models.task_heads import LinearHead
from lmjax.tasks.inputs import by_id, is_table, read_fields, strings
from lmjax.tasks.reports import write_errors
from lmjax.tasks.spans import best_span, chance, covering, question_windows, span_losses
from lmjax.tasks.task import Answer, Loss, ReadOptions, Recipe, Task, Window
from lmjax.text.tokenizer import Tokenizer

_INPUTS = ("question", "context")
_MISSING = "\0"  # equals no answer, not even the empty one
_NO_ANSWER = {"answer": "", "start": None, "end": None}


@dataclass(frozen=True)
class Squad(Task):
    threshold: float | None = None
    """Without one, every question gets an answer."""
    overlap: int | None = None

    sees = "tokens"
    suffix = ".json"
    chunk = 1024

    @property
    def recipe(self) -> Recipe:
        return Recipe(max_length=384, batch_size=16, epochs=2)

    @property
    def smooths(self) -> bool:
        return False

    def read(self, path: Path, options: ReadOptions, reading: Reading, labelled: bool = True) -> Iterator[Question]:
        if labelled or is_table(path, options):
            return read_questions(path, options, labelled)
        lines = read_fields(path, options, _INPUTS)
        return (self.example(texts)._replace(id=str(number)) for number, texts in lines)

    def example(self, given: Any) -> Question:
        question, context = strings(given, _INPUTS)
        return Question("", question, context, None, None, "")

    def group(self, example: Question) -> Hashable:
        return example.context

    def census(self, example: Question) -> tuple[Sequence[str], Sequence[str]]:
        return [example.question, example.context], ["answerable" if example.answers else "unanswerable"]

    def fitted(self, examples: Iterable[Question]) -> Task:
        abstains = self.threshold is None and not all(example.answers for example in examples)
        return replace(self, threshold=0.0) if abstains else self

    def through(self, trained: Task) -> Task | None:
        if not isinstance(trained, Squad):
            return None
        return replace(self, threshold=trained.threshold) if self.threshold is None else self

    def head(self) -> nn.Module:
        return LinearHead(per_token=2)

    def featurize(
        self, examples: Sequence[Question], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        contexts = list(dict.fromkeys(example.context for example in examples))
        passages, windows = dict(zip(contexts, tokenizer.encode(contexts), strict=True)), []
        for example, question in zip(examples, tokenizer.encode([x.question for x in examples]), strict=True):
            passage = passages[example.context]
            answer = covering(passage.offsets, example.span)
            windows.append(list(question_windows(question, passage, answer, tokenizer, max_length, self.overlap)))
        return windows

    def loss(self, outputs: Values, marks: Values, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        return weighted(span_losses(outputs, marks, inputs), marks.segment["weight"])

    def decode(self, example: Question, windows: Sequence[Window], outputs: Sequence[Values]) -> Answer:
        """The no-answer score is that of the first token, in the window least sure of it, minus the best span's."""
        named = {"id": example.id} if example.id else {}
        spans = [(span, *pair) for pair in zip(windows, outputs, strict=True) if (span := best_span(*pair))]
        if not spans:
            return {**named, **_NO_ANSWER, "score": 0.0, "no_answer_score": 0.0}
        span, window, output = max(spans, key=lambda found: found[0].logit)
        start, end = int(window.text.offsets[span.first, 0]), int(window.text.offsets[span.last, 1])
        text = example.context[start:end]
        start, text = end - len(text.lstrip()), text.strip()
        nothing = min(float(output.token["logits"][0].sum()) for output in outputs)
        scores = {"score": chance(window, output, span), "no_answer_score": nothing - span.logit}
        return {**named, "answer": text, "start": start, "end": start + len(text), **scores}

    def calibrated(self, examples: Sequence[Question], answers: Sequence[Answer]) -> Self:
        if all(example.answers for example in examples):
            return self
        spans, scores = ([answer[key] for answer in answers] for key in ("answer", "no_answer_score"))
        return replace(self, threshold=best_threshold([example.answers or () for example in examples], spans, scores))

    def decide(self, answer: Answer) -> Answer:
        abstains = self.threshold is not None and answer["no_answer_score"] > self.threshold
        return answer | _NO_ANSWER if abstains else answer

    def score(self, examples: Sequence[Question], answers: Sequence[Answer]) -> dict[str, Any]:
        golds = [example.answers or () for example in examples]
        scores = answer_scores(golds, [answer["answer"] for answer in answers])
        return scores if self.threshold is None else scores | {"threshold": self.threshold}

    def write(self, answered: Iterable[tuple[Question, Answer]]) -> Iterator[str]:
        yield "{"
        for number, (example, answer) in enumerate(answered):
            yield f"{',' if number else ''}\n  {json.dumps(example.id)}: {json.dumps(answer['answer'])}"
        yield "\n}\n"

    def read_answers(self, path: Path, examples: Sequence[Question], options: ReadOptions) -> list[Answer]:
        texts = by_id(path, read_answers(path), [example.id for example in examples])
        return [{"answer": _MISSING if text is None else text} for text in texts]

    def report(self, folder: Path, examples: Sequence[Question], answers: Sequence[Answer]) -> None:
        errors = (
            (
                answer.get("score", 0) - f1,
                [x.question, " | ".join(x.answers or ()), answer["answer"], x.context, x.where],
            )
            for x, answer in zip(examples, answers, strict=True)
            if (f1 := answer_f1(x.answers or (), answer["answer"])) < 100
        )
        write_errors(folder, ["question", "true", "predicted", "context", "source"], errors)
