"""Natural Questions: which part of a page answers a question (the long answer), and in which few words (the short)."""

import json
import re
import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.common.errors import UserError
from lmjax.data.formats import Span
from lmjax.data.formats.ids import distinct_keys
from lmjax.data.formats.question_answering.natural_questions import (
    Page,
    Prediction,
    is_natural_questions,
    prediction_to_json,
    read_pages,
    read_predictions,
)
from lmjax.data.formats.question_answering.squad import Question
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.reader import Row
from lmjax.io.json_text import parse_json
from lmjax.metrics.natural_questions import nq_scores
from lmjax.tasks.base.answer_spans import best_span, span_probability
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.prediction_reading import match_by_id, read_answer_rows
from lmjax.tasks.base.question_task import QuestionTask, parse_question, read_unlabelled_questions
from lmjax.tasks.base.question_windows import answer_character_limit
from lmjax.tasks.base.task import Answer, EmptyInput, FinetuneDefaults, Head, Loss, Task, Window
from lmjax.tasks.natural_questions.page_windows import (
    ANSWER_TYPES,
    answer_type,
    page_windows,
    short_answer_span,
    training_annotation,
)
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.words import Words

_NO_PREDICTION = Prediction(long=None, long_score=-1e9, shorts=(), yes_no=None, short_score=-1e9)
_NO_SHORT_ANSWER = {"answer": "", "start": None, "end": None}


@dataclass(frozen=True)
class NaturalQuestions(QuestionTask):
    """Classifies each window of a page by the type of answer that it holds, and finds a span in the best one.

    An answer's key "guess" holds the best prediction before any threshold, as the official scorer takes it.
    """

    long_threshold: float = 0.0
    """The least log-odds at which a long answer is given."""
    short_threshold: float = -2.0
    """The least log-probability at which a short answer is given."""

    stored_name = "nq"
    # The feature "asked" tells the head which of the question's words occur in the window's passage.
    head_inputs = ("asked",)
    streams_examples = True
    chunk_size = 64
    data_formats = ("nq", "squad")

    def read(
        self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True
    ) -> Iterator[Page | EmptyInput]:
        if labelled:
            pages = read_pages(path, options.encoding, reading=reading)
            # Questions on one page stay on one side of a train/dev split, except in a run of lmjax's first release.
            if reading.uses_v1_rules:
                return pages
            return (replace(page, group=zlib.crc32(page.text.encode(errors="replace"))) for page in pages)
        if is_natural_questions(path, options):
            pages = read_pages(path, options.encoding, labelled=False)
            return (EmptyInput(page.where) if page.is_blank else page for page in pages)
        return map(_question_as_page, read_unlabelled_questions(path, options, reading))

    def parse_input(self, value: Any) -> Page | EmptyInput:
        return _question_as_page(parse_question(value))

    def texts_and_labels(self, example: Page) -> tuple[Sequence[str], Sequence[str]]:
        return [example.question, example.text], [answer_type(training_annotation(example))]

    def featurize(
        self, examples: Sequence[Page], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        limits = self.window_limits(max_length)
        return [list(page_windows(page, tokenizer, limits, training)) for page in examples]

    @property
    def output_sizes(self) -> NamedArrays:
        return NamedArrays(token={"logits": 2}, segment={"logits": len(ANSWER_TYPES)})

    def head(self) -> Head:
        from lmjax.models.task_heads import PassageHead

        return PassageHead(len(ANSWER_TYPES))

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        from lmjax.nn.losses import cross_entropy, weighted_sum
        from lmjax.tasks.base.span_losses import span_losses

        # The answer type says whether there is a span, so the start and the end are trained only where there is one.
        true_types = features.segment["kind"]
        has_span = true_types == ANSWER_TYPES.index("short")
        start_and_end_losses = span_losses(outputs, features, inputs) * has_span
        type_losses = cross_entropy(outputs.segment["logits"], true_types, smoothing)
        return weighted_sum(type_losses + start_and_end_losses, features.segment["weight"])

    @property
    def supports_label_smoothing(self) -> bool:
        return True

    def decode(self, example: Page, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        prediction = _best_prediction(example, windows, outputs)
        words = Words(example.text, example.offsets)
        answer: Answer = {**_NO_SHORT_ANSWER, "score": float(np.exp(prediction.short_score))}
        answer |= {"long_answer": None, "guess": prediction._asdict()}
        if prediction.long:
            long_probability = float(scipy.special.expit(prediction.long_score))
            answer["long_answer"] = words.mention(*prediction.long) | {"score": long_probability}
        if prediction.shorts:
            mention = words.mention(*prediction.shorts[0])
            answer |= {"answer": mention["text"], "start": mention["start"], "end": mention["end"]}
        elif prediction.yes_no:
            answer["answer"] = prediction.yes_no.lower()
        return answer

    def score(self, examples: Sequence[Page], answers: Sequence[Answer]) -> dict[str, Any]:
        annotations = [page.annotations or () for page in examples]
        return nq_scores(annotations, [Prediction(**answer["guess"]) for answer in answers])

    # Training.

    @property
    def main_scores(self) -> tuple[str, ...]:
        return ("long_f1", "short_f1")

    @property
    def finetune_defaults(self) -> FinetuneDefaults:
        return FinetuneDefaults(max_length=384, batch_size=16, epochs=2, head_learning_rate=2e-3, readout="reader")

    def holdout_group(self, example: Page) -> Hashable | None:
        return example.group

    def strip_for_scoring(self, example: Page) -> Page:
        return replace(example, text="", offsets=np.zeros((0, 2), int), markup=np.zeros(0, bool), candidates=())

    def fit(self, examples: Iterable[Page]) -> Task:
        lengths = []
        for page in examples:
            if span := short_answer_span(training_annotation(page)):
                start, end = span
                lengths.append(int(page.offsets[end - 1, 1] - page.offsets[start, 0]))
        return replace(self, max_question_tokens=None, max_answer_characters=answer_character_limit(lengths))

    def calibrate(self, examples: Sequence[Page], answers: Sequence[Answer]) -> Self:
        scores = self.score(examples, answers)
        thresholds = {}
        if scores["long_f1"]:
            thresholds["long_threshold"] = scores["long_threshold"]
        if scores["short_f1"]:
            thresholds["short_threshold"] = scores["short_threshold"]
        return replace(self, **thresholds)

    def apply_thresholds(self, answer: Answer) -> Answer:
        if answer["guess"]["long_score"] < self.long_threshold:
            answer = answer | {"long_answer": None}
        if answer["long_answer"] is None or answer["guess"]["short_score"] < self.short_threshold:
            answer = answer | _NO_SHORT_ANSWER
        return answer

    # Files of predictions.

    @property
    def empty_answer(self) -> Answer:
        return {**_NO_SHORT_ANSWER, "score": None, "long_answer": None, "guess": None}

    def format_predictions(self, answered: Iterable[tuple[Page, Answer]]) -> Iterator[str]:
        separator = ""
        yield '{"predictions": ['
        for page, answer in answered:
            record = prediction_to_json(page.id, Prediction(**answer["guess"]))
            yield f"{separator}\n  {json.dumps(record)}"
            separator = ","
        yield "\n]}\n"

    def read_predictions(self, path: Path, examples: Sequence[Page], options: ReadOptions) -> list[Answer]:
        questions = [page.question for page in examples]
        rows = read_answer_rows(path, questions, text_column="question", answer_key="guess", always_filled_key="guess")
        if rows:
            return [{"guess": _parse_prediction(row)._asdict()} for row in rows]
        keys = distinct_keys(page.id for page in examples)
        predictions = match_by_id(path, read_predictions(path), keys)
        return [{"guess": (prediction or _NO_PREDICTION)._asdict()} for prediction in predictions]


class _ShortAnswer(NamedTuple):
    log_probability: float
    spans: tuple[Span, ...] = ()
    yes_no: str | None = None


def _best_prediction(page: Page, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Prediction:
    """Returns the candidate whose window is likeliest to hold an answer, with the likeliest short answer in it."""
    if not windows:
        return _NO_PREDICTION
    type_logits = np.array([output.segment["logits"] for output in outputs], np.float64)
    type_log_probs = scipy.special.log_softmax(type_logits, axis=1)
    # The first answer type is "none", so these are the log-odds of any answer against none.
    answer_log_odds = scipy.special.logsumexp(type_log_probs[:, 1:], axis=1) - type_log_probs[:, 0]
    candidate = windows[answer_log_odds.argmax()].features.segment["candidate"]

    short_answers = []
    for window, output, log_probs in zip(windows, outputs, type_log_probs, strict=True):
        if window.features.segment["candidate"] != candidate:
            continue
        log_prob_by_type = dict(zip(ANSWER_TYPES, log_probs, strict=True))
        short_answers.append(_ShortAnswer(log_prob_by_type["yes"], yes_no="YES"))
        short_answers.append(_ShortAnswer(log_prob_by_type["no"], yes_no="NO"))
        if span := best_span(window, output):
            first_word, last_word = window.text.words[[span.first, span.last]].tolist()
            log_probability = log_prob_by_type["short"] + np.log(span_probability(window, output, span) + 1e-30)
            short_answers.append(_ShortAnswer(log_probability, spans=((first_word, last_word + 1),)))
    best = max(short_answers, key=lambda short_answer: short_answer.log_probability)
    return Prediction(
        long=page.candidates[candidate],
        long_score=float(answer_log_odds.max()),
        shorts=best.spans,
        yes_no=best.yes_no,
        short_score=float(best.log_probability),
    )


def _question_as_page(question: Question | EmptyInput) -> Page | EmptyInput:
    """Makes a page whose candidates are the context's paragraphs, which blank lines or else line ends separate."""
    if isinstance(question, EmptyInput):
        return question
    text = question.context
    offsets = Words.split(text).spans
    has_blank_lines = re.search(r"\S\s*\n\s*\n\s*\S", text)
    separator = r"\n\s*\n" if has_blank_lines else "\n"
    breaks = [match.start() for match in re.finditer(separator, text)]
    borders = sorted({0, *np.searchsorted(offsets[:, 0], breaks).tolist(), len(offsets)})
    return Page(
        id=question.id,
        question=question.question,
        text=text,
        offsets=offsets,
        markup=np.zeros(len(offsets), bool),
        candidates=tuple(pairwise(borders)),
        annotations=None,
        where=question.where,
    )


def _parse_prediction(row: Row) -> Prediction:
    """Parses the JSON that `predict` writes in the column "guess"."""
    try:
        stored = Prediction(**parse_json(row.cells[0], row.where))
        long = None
        if stored.long:
            start, end = stored.long
            long = (int(start), int(end))
        return Prediction(
            long=long,
            long_score=float(stored.long_score),
            shorts=tuple((int(start), int(end)) for start, end in stored.shorts),
            yes_no=str(stored.yes_no or "") or None,
            short_score=float(stored.short_score),
        )
    except UserError:
        raise
    except (TypeError, ValueError, OverflowError):
        raise UserError(f"{row.where}: 'guess' is not as `predict` writes it.") from None
