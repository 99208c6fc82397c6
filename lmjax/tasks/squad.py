"""Extractive question answering, as in SQuAD 1.1 and 2.0."""

import json
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import flax.linen as nn
import numpy as np

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.common.errors import UserError, require
from lmjax.data.formats.ids import DistinctKeys, distinct_keys
from lmjax.data.formats.question_answering.squad import Question, is_squad_json, read_answers, read_questions
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.metrics.squad import answer_f1, answer_scores, best_threshold
from lmjax.models.task_heads import LinearHead
from lmjax.nn.losses import weighted_sum
from lmjax.tasks.base.answer_spans import (
    BERT_QUESTION_TOKENS,
    WindowRules,
    answer_length_limit,
    best_span,
    chance,
    covering,
    question_windows,
    span_losses,
)
from lmjax.tasks.base.answer_tables import AnswerTable
from lmjax.tasks.base.error_reports import write_errors
from lmjax.tasks.base.inputs import by_id, is_table, read_input_lines, strings
from lmjax.tasks.base.model_support import TransformersHead
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import Answer, EmptyInput, FinetuneDefaults, Loss, Task, Window
from lmjax.tokenizers.tokenizer import Tokenizer

_INPUTS = ("question", "context")
_TABLE = AnswerTable(text="question", answer="answer", marker="score")
_MISSING = "\0"  # equals no answer, not even the empty one
_NO_ANSWER = {"answer": "", "start": None, "end": None}
_ANSWER_NOT_IN_CONTEXT = SkipReason("answer_not_in_context", "training questions whose answer is not in their context")


def read_unlabelled_questions(
    path: Path, options: ReadOptions, reading: ReadingContext
) -> Iterator[Question | EmptyInput]:
    """Streams the questions of SQuAD's JSON, of a table, or of lines with a question, a tab and a context."""
    if is_squad_json(path, options) or is_table(path, options, _INPUTS):
        questions = read_questions(path, options, labelled=False, reading=reading)
    else:
        rows = enumerate(read_input_lines(path, _INPUTS, options), 1)
        questions = (Question(str(number), row.cells[0], row.cells[1], None, None, row.where) for number, row in rows)
    return (EmptyInput(question.where) if question.is_blank else question for question in questions)


@dataclass(frozen=True)
class Squad(Task):
    threshold: float | None = None
    """Without one, every question gets an answer."""
    overlap: int | None = None
    max_question_tokens: int | None = BERT_QUESTION_TOKENS
    """Where a question is cut. Training sets it to None, which lets a question fill half of a window."""
    max_answer_characters: int = 0
    """An answer of more than 30 tokens may have about this many characters. Training sets it from its answers."""
    keeps_threshold: bool = False
    """Whether the user gave the threshold, so that none is chosen on dev."""
    has_one_context: bool = False
    """Whether all training questions are on one context, which then cannot be held out whole."""

    stored_name = "squad"
    can_be_text = True
    uses_pooled_output = False
    uses_token_outputs = True
    predictions_suffix = ".json"
    chunk_size = 1024
    data_formats = ("squad",)

    @property
    def finetune_defaults(self) -> FinetuneDefaults:
        return FinetuneDefaults(max_length=384, batch_size=16, epochs=2, readout="reader")

    @property
    def supports_label_smoothing(self) -> bool:
        return False

    @property
    def empty_answer(self) -> Answer:
        return {"id": None, **_NO_ANSWER, "score": None, "no_answer_score": None}

    @property
    def input_columns(self) -> Sequence[str]:
        return _INPUTS

    def window_rules(self, max_length: int) -> WindowRules:
        return WindowRules(max_length, self.overlap, self.max_question_tokens, self.max_answer_characters)

    def read(
        self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True
    ) -> Iterator[Question | EmptyInput]:
        if labelled:
            return read_questions(path, options, reading=reading)
        return read_unlabelled_questions(path, options, reading)

    def parse_input(self, given: Any) -> Question | EmptyInput:
        text, context = strings(given, _INPUTS)
        question = Question("", text, context, None, None, "")
        return EmptyInput() if question.is_blank else question

    def holdout_group(self, example: Question) -> Hashable:
        return example.question if self.has_one_context else example.context

    def texts_and_labels(self, example: Question) -> tuple[Sequence[str], Sequence[str]]:
        return [example.question, example.context], ["answerable" if example.answers else "unanswerable"]

    def reason_not_to_train(self, example: Question) -> SkipReason | None:
        return _ANSWER_NOT_IN_CONTEXT if example.lacks_its_answer else None

    def fit(self, examples: Iterable[Question]) -> Task:
        questions = list(examples)
        _require_extractive(questions)
        lengths = [question.span[1] - question.span[0] for question in questions if question.span]
        contexts = {question.context for question in questions}
        task = replace(
            self,
            max_question_tokens=None,
            max_answer_characters=answer_length_limit(lengths),
            has_one_context=len(contexts) == 1,
        )
        if self.threshold is not None:
            return replace(task, keeps_threshold=True)
        if all(question.answers for question in questions):
            return task
        return replace(task, threshold=0.0)

    def with_head_of(self, trained: Task) -> Task | None:
        if not isinstance(trained, Squad):
            return None
        threshold = trained.threshold if self.threshold is None else self.threshold
        characters = max(self.max_answer_characters, trained.max_answer_characters)
        return replace(self, threshold=threshold, max_answer_characters=characters)

    def input_cells(self, example: Any) -> Sequence[str]:
        return self.texts_and_labels(example)[0]

    def truncation_warning(self, num_cut: int, num_examples: int, max_length: int, remedy: str = "") -> str:
        return f"{num_cut:,} of {num_examples:,} questions are too long, and were cut."

    @property
    def transformers_head(self) -> TransformersHead | None:
        return TransformersHead("span", ("start", "end"))

    @property
    def exported_settings(self) -> dict[str, Any]:
        return {"threshold": self.threshold, "max_answer_characters": self.max_answer_characters}

    @property
    def steps_not_exported(self) -> list[str]:
        return [] if self.threshold is None else ["threshold"]

    def head(self) -> nn.Module:
        return LinearHead(per_token=2)

    def featurize(
        self, examples: Sequence[Question], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        contexts = list(dict.fromkeys(example.context for example in examples))
        passages = dict(zip(contexts, tokenizer.encode(contexts), strict=True))
        questions = tokenizer.encode([example.question for example in examples])
        rules = self.window_rules(max_length)
        grouped = []
        for example, question in zip(examples, questions, strict=True):
            passage = passages[example.context]
            answer = covering(passage.offsets, example.span)
            windows = list(question_windows(question, passage, answer, tokenizer, rules))
            if example.lacks_its_answer:  # it is scored, but has no loss
                windows = list(map(_without_weight, windows))
            grouped.append(windows)
        return grouped

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        return weighted_sum(span_losses(outputs, features, inputs), features.segment["weight"])

    def decode(self, example: Question, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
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

    def tune_thresholds(self, examples: Sequence[Question], answers: Sequence[Answer]) -> Self:
        if self.keeps_threshold or all(example.answers for example in examples):
            return self
        spans = [answer["answer"] for answer in answers]
        scores = [answer["no_answer_score"] for answer in answers]
        return replace(self, threshold=best_threshold([example.answers or () for example in examples], spans, scores))

    def apply_thresholds(self, answer: Answer) -> Answer:
        abstains = self.threshold is not None and answer["no_answer_score"] > self.threshold
        return answer | _NO_ANSWER if abstains else answer

    def score(self, examples: Sequence[Question], answers: Sequence[Answer]) -> dict[str, Any]:
        golds = [example.answers or () for example in examples]
        scores = answer_scores(golds, [answer["answer"] for answer in answers])
        return scores if self.threshold is None else scores | {"threshold": self.threshold}

    def format_predictions(self, answered: Iterable[tuple[Question, Answer]]) -> Iterator[str]:
        """One object from ids to answers. A report on labelled questions numbers a repeated id, as in `q1#2`."""
        keys = DistinctKeys()
        yield "{"
        for number, (example, answer) in enumerate(answered):
            key = keys(example.id)
            require(
                key == example.id or example.answers is not None,
                f"{example.where}: the id {example.id!r} is used twice, and a .json output has one answer for each id."
                " Give each question an id of its own, or name `output` with .jsonl.",
            )
            separator = "," if number else ""
            yield f"{separator}\n  {json.dumps(key)}: {json.dumps(answer['answer'])}"
        yield "\n}\n"

    def read_predictions(self, path: Path, examples: Sequence[Question], options: ReadOptions) -> list[Answer]:
        if rows := _TABLE.read(path, [example.question for example in examples]):
            return [{"answer": row.cells[0]} for row in rows]
        found = read_answers(path)
        keys = distinct_keys(example.id for example in examples)
        for key, example in zip(keys, examples, strict=True):
            require(
                key in found or example.id not in found,
                f"{example.where}: the id {example.id!r} is used twice, and {path} has one answer for it."
                " Give each question an id of its own.",
            )
        return [{"answer": _MISSING if text is None else text} for text in by_id(path, found, keys)]

    def write_error_report(self, folder: Path, examples: Sequence[Question], answers: Sequence[Answer]) -> None:
        errors = (
            (
                answer.get("score", 0) - f1,
                [x.question, " | ".join(x.answers or ()), answer["answer"], x.context, x.where],
            )
            for x, answer in zip(examples, answers, strict=True)
            if (f1 := answer_f1(x.answers or (), answer["answer"])) < 100
        )
        write_errors(folder, ["question", "true", "predicted", "context", "source"], errors)


def _without_weight(window: Window) -> Window:
    return Window(window.text, NamedArrays(window.features.token, {**window.features.segment, "weight": np.float32(0)}))


def _require_extractive(questions: Sequence[Question]) -> None:
    """Refuses the data if over a third of its answers are not in their contexts. Fewer are taken for slips."""
    answerable = [question for question in questions if question.answers]
    lacking = [question for question in answerable if question.lacks_its_answer]
    if len(lacking) > max(len(answerable) / 3, 1) or 0 < len(lacking) == len(answerable):
        first = lacking[0]
        raise UserError(
            f"{first.where}: the answer {(first.answers or ('',))[0]!r:.80} is not in the context. That is so for"
            f" {len(lacking):,} of {len(answerable):,} answers, too many to leave out. Copy them from their contexts."
        )
