"""Extractive question answering, as in SQuAD 1.1 and 2.0."""

import json
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.common.errors import UserError, require
from lmjax.data.formats.ids import DistinctKeys, distinct_keys
from lmjax.data.formats.question_answering.squad import Question, read_answers, read_questions
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.metrics.squad import answer_f1, answer_scores, best_threshold
from lmjax.tasks.base.answer_spans import best_span, span_probability, tokens_in_span
from lmjax.tasks.base.error_reports import ErrorRow, write_errors
from lmjax.tasks.base.model_support import TransformersHead
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.prediction_reading import match_by_id, read_answer_rows
from lmjax.tasks.base.question_task import QuestionTask, parse_question, read_unlabelled_questions
from lmjax.tasks.base.question_windows import answer_character_limit, question_windows
from lmjax.tasks.base.task import Answer, EmptyInput, FinetuneDefaults, Head, Loss, Task, Window
from lmjax.tasks.squad.generated_answers import QuestionFormat
from lmjax.tokenizers.tokenizer import Tokenizer

_MISSING_PREDICTION = "\0"  # It equals no true answer, not even the empty one.
_NO_ANSWER = {"answer": "", "start": None, "end": None}
_ANSWER_NOT_IN_CONTEXT = SkipReason("answer_not_in_context", "training questions whose answer is not in their context")


@dataclass(frozen=True)
class Squad(QuestionTask):
    """Answers a question with the span of its context whose start and end logits are highest, or abstains."""

    threshold: float | None = None
    """The model abstains where the no-answer score is above this. With None, every question gets an answer."""
    keeps_threshold: bool = False
    """Whether the user gave the threshold, so that none is chosen on the dev split."""
    has_one_context: bool = False
    """Whether all training questions are on one context, so that a train/dev split must go by question."""

    stored_name = "squad"
    uses_pooled_output = False
    chunk_size = 1024
    data_formats = ("squad",)

    def read(
        self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True
    ) -> Iterator[Question | EmptyInput]:
        if labelled:
            return read_questions(path, options, reading=reading)
        return read_unlabelled_questions(path, options, reading)

    def parse_input(self, value: Any) -> Question | EmptyInput:
        return parse_question(value)

    def texts_and_labels(self, example: Question) -> tuple[Sequence[str], Sequence[str]]:
        label = "answerable" if example.answers else "unanswerable"
        return [example.question, example.context], [label]

    def featurize(
        self, examples: Sequence[Question], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        contexts = list(dict.fromkeys(example.context for example in examples))
        encoding_by_context = dict(zip(contexts, tokenizer.encode(contexts), strict=True))
        questions = tokenizer.encode([example.question for example in examples])
        limits = self.window_limits(max_length)
        all_windows = []
        for example, question in zip(examples, questions, strict=True):
            passage = encoding_by_context[example.context]
            answer = tokens_in_span(passage.offsets, example.span)
            windows = list(question_windows(question, passage, answer, tokenizer, limits))
            if example.lacks_its_answer:  # Such a question is scored, but has no loss.
                windows = list(map(_with_zero_weight, windows))
            all_windows.append(windows)
        return all_windows

    @property
    def output_sizes(self) -> NamedArrays:
        return NamedArrays(token={"logits": 2})

    def head(self) -> Head:
        from lmjax.models.task_heads import LinearHead

        return LinearHead(per_token=2)

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        from lmjax.nn.losses import weighted_sum
        from lmjax.tasks.base.span_losses import span_losses

        return weighted_sum(span_losses(outputs, features, inputs), features.segment["weight"])

    def decode(self, example: Question, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        answer: Answer = {}
        if example.id:
            answer["id"] = example.id
        candidates = []
        for window, output in zip(windows, outputs, strict=True):
            if span := best_span(window, output):
                candidates.append((span, window, output))
        if not candidates:
            return answer | _NO_ANSWER | {"score": 0.0, "no_answer_score": 0.0}

        span, window, output = max(candidates, key=lambda candidate: candidate[0].logit)
        start = int(window.text.offsets[span.first, 0])
        end = int(window.text.offsets[span.last, 1])
        text_with_spaces = example.context[start:end]
        start = end - len(text_with_spaces.lstrip())
        text = text_with_spaces.strip()
        # The first token's logits stand for no answer. As in BERT's script, the lowest over the windows is used.
        no_answer_logit = min(float(output.token["logits"][0].sum()) for output in outputs)
        return answer | {
            "answer": text,
            "start": start,
            "end": start + len(text),
            "score": span_probability(window, output, span),
            "no_answer_score": no_answer_logit - span.logit,
        }

    def score(self, examples: Sequence[Question], answers: Sequence[Answer]) -> dict[str, Any]:
        true = [example.answers or () for example in examples]
        scores = answer_scores(true, [answer["answer"] for answer in answers])
        if self.threshold is None:
            return scores
        return scores | {"threshold": self.threshold}

    # Training.

    @property
    def finetune_defaults(self) -> FinetuneDefaults:
        return FinetuneDefaults(max_length=384, batch_size=16, epochs=2, readout="reader")

    def holdout_group(self, example: Question) -> Hashable:
        if self.has_one_context:
            return example.question
        return example.context

    def reason_not_to_train(self, example: Question) -> SkipReason | None:
        if example.lacks_its_answer:
            return _ANSWER_NOT_IN_CONTEXT
        return None

    def fit(self, examples: Iterable[Question]) -> Task:
        questions = list(examples)
        _require_extractive(questions)
        lengths = [question.span[1] - question.span[0] for question in questions if question.span]
        contexts = {question.context for question in questions}
        task = replace(
            self,
            max_question_tokens=None,
            max_answer_characters=answer_character_limit(lengths),
            has_one_context=len(contexts) == 1,
        )
        if self.threshold is not None:
            return replace(task, keeps_threshold=True)
        if all(question.answers for question in questions):
            return task
        return replace(task, threshold=0.0)

    def calibrate(self, examples: Sequence[Question], answers: Sequence[Answer]) -> Self:
        if self.keeps_threshold or all(example.answers for example in examples):
            return self
        true = [example.answers or () for example in examples]
        predicted = [answer["answer"] for answer in answers]
        no_answer_scores = [answer["no_answer_score"] for answer in answers]
        return replace(self, threshold=best_threshold(true, predicted, no_answer_scores))

    def apply_thresholds(self, answer: Answer) -> Answer:
        if self.threshold is not None and answer["no_answer_score"] > self.threshold:
            return answer | _NO_ANSWER
        return answer

    # Files of predictions.

    @property
    def empty_answer(self) -> Answer:
        return {"id": None, **_NO_ANSWER, "score": None, "no_answer_score": None}

    def format_predictions(self, answered: Iterable[tuple[Question, Answer]]) -> Iterator[str]:
        """Streams one JSON object from ids to answers. A labelled question's repeated id is numbered, as in "q1#2"."""
        distinct_key = DistinctKeys()
        separator = ""
        yield "{"
        for example, answer in answered:
            key = distinct_key(example.id)
            require(
                key == example.id or example.answers is not None,
                f"{example.where}: the id {example.id!r} is used twice, and a .json output has one answer for each id."
                " Give each question an id of its own, or name `output` with .jsonl.",
            )
            yield f"{separator}\n  {json.dumps(key)}: {json.dumps(answer['answer'])}"
            separator = ","
        yield "\n}\n"

    def read_predictions(self, path: Path, examples: Sequence[Question], options: ReadOptions) -> list[Answer]:
        questions = [example.question for example in examples]
        rows = read_answer_rows(path, questions, text_column="question", answer_key="answer", always_filled_key="score")
        if rows:
            return [{"answer": row.cells[0]} for row in rows]
        text_by_id = read_answers(path)
        keys = distinct_keys(example.id for example in examples)
        for key, example in zip(keys, examples, strict=True):
            require(
                key in text_by_id or example.id not in text_by_id,
                f"{example.where}: the id {example.id!r} is used twice, and {path} has one answer for it."
                " Give each question an id of its own.",
            )
        texts = match_by_id(path, text_by_id, keys)
        return [{"answer": _MISSING_PREDICTION if text is None else text} for text in texts]

    def write_error_report(self, folder: Path, examples: Sequence[Question], answers: Sequence[Answer]) -> None:
        errors = []
        for example, answer in zip(examples, answers, strict=True):
            true = example.answers or ()
            f1 = answer_f1(true, answer["answer"])
            if f1 < 100:
                cells = [example.question, " | ".join(true), answer["answer"], example.context, example.where]
                errors.append(ErrorRow(answer.get("score", 0) - f1, cells))
        write_errors(folder, ["question", "true", "predicted", "context", "source"], errors)

    # Other models' heads.

    @property
    def text_format(self) -> QuestionFormat:
        return QuestionFormat(self, may_abstain=self.threshold is not None)

    @property
    def transformers_head(self) -> TransformersHead:
        return TransformersHead("question_answering", ("start", "end"))

    @property
    def exported_settings(self) -> dict[str, Any]:
        return {"threshold": self.threshold, "max_answer_characters": self.max_answer_characters}

    @property
    def steps_not_exported(self) -> list[str]:
        if self.threshold is None:
            return []
        return ["threshold"]

    def with_head_of(self, trained: Task) -> Task | None:
        if not isinstance(trained, Squad):
            return None
        task = replace(self, max_answer_characters=max(self.max_answer_characters, trained.max_answer_characters))
        if self.threshold is None:
            return replace(task, threshold=trained.threshold)
        return task


def _with_zero_weight(window: Window) -> Window:
    window_features = {**window.features.segment, "weight": np.float32(0)}
    return Window(window.text, NamedArrays(window.features.token, window_features))


def _require_extractive(questions: Sequence[Question]) -> None:
    """Refuses the data if over a third of its answers are not in their contexts. Fewer are taken for typos."""
    answerable = [question for question in questions if question.answers]
    lacking = [question for question in answerable if question.lacks_its_answer]
    if len(lacking) > max(len(answerable) / 3, 1) or 0 < len(lacking) == len(answerable):
        first = lacking[0]
        assert first.answers
        raise UserError(
            f"{first.where}: the answer {first.answers[0]!r:.80} is not in the context. That is so for"
            f" {len(lacking):,} of {len(answerable):,} answers, too many to leave out. Copy them from their contexts."
        )
