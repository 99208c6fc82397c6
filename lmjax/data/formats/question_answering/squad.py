"""Reads questions whose answer is a span of a context: SQuAD's JSON, Hugging Face's flat rows, and tables."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.formats import Span
from lmjax.data.formats.json_records import JsonRecord, is_read_as_json, read_objects, read_rows
from lmjax.data.formats.question_answering.answer_fields import RawAnswer, cell_answers, json_answers
from lmjax.data.formats.question_answering.answer_spans import find_answer
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.cells import parse_list
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import Row, has_column, read_table

logger = logging.getLogger(__name__)

_EMPTY_QUESTION = SkipReason("empty_text", "questions whose text or context is empty")

_QUESTIONS_REMEDY = "Give SQuAD's JSON, or rows with a question, a context and an answer (empty if there is none)."
_PREDICTIONS_REMEDY = 'Give one JSON object from ids to answers, such as {"q1": "Paris", "q2": ""}.'
_NESTING_KEYS = ("data", "paragraphs", "qas")
_COLUMN_NAMES = {
    "context": ("context", "passage", "paragraph"),
    "id": ("id",),
    "answer": ("answer", "answers", "answer_text", "answers.text"),
    "start": ("answer_start", "answer start", "answers.answer_start"),
}
"""The names that a table may have for each column but "question"."""


class Question(NamedTuple):
    """A question, the context in which to find its answer, and the accepted answers if they were read."""

    id: str
    """The id in the file, or else the question's number from 1. Several questions may have the same."""
    question: str
    context: str
    answers: tuple[str, ...] | None
    """The accepted answers. It is empty if the question is unanswerable, and None if it is unlabelled."""
    span: Span | None
    """The character offsets, in the context, of the first answer that occurs there."""
    where: str

    @property
    def is_blank(self) -> bool:
        """Whether the question or its context is empty."""
        return not (self.question.strip() and self.context.strip())

    @property
    def lacks_its_answer(self) -> bool:
        """Whether the question has answers, of which none is in its context."""
        return bool(self.answers) and self.span is None


_RawQuestion = tuple[Question, Sequence[RawAnswer]]
"""A question without its labels, and the answers that the file gives for it."""


def read_questions(
    path: Path, options: TableOptions, labelled: bool = True, reading: ReadingContext | None = None
) -> Iterator[Question]:
    """Yields the questions in the file's order. Blank ones are skipped if `labelled` is set.

    Rows are streamed. SQuAD's own JSON is one value, and is read into memory at once.
    """
    reading = reading or ReadingContext()
    ids_with_wrong_start: list[str] = []
    num_questions = 0
    for question, answers in _read_raw_questions(path, options, labelled, reading):
        num_questions += 1
        if not labelled:
            yield question
        elif question.is_blank:
            reading.record_skip(_EMPTY_QUESTION, question.where)
        else:
            # A run resumed from lmjax's first release finds answers only by their exact spelling, as it did then.
            question = _with_answers(question, answers, exact_only=reading.uses_v1_rules)
            if question.span and answers[0].start not in (None, question.span[0]):
                ids_with_wrong_start.append(question.id)
            yield question
    require(num_questions, f"{path} has no questions. {_QUESTIONS_REMEDY}")
    if ids_with_wrong_start:
        logger.warning(
            f"{path}: answer_start is off in {len(ids_with_wrong_start)} of {num_questions} questions"
            f" (first in {ids_with_wrong_start[0]}); the nearest occurrence is taken."
        )


def is_squad_json(path: Path, options: TableOptions) -> bool:
    """Returns whether a file is JSON, which may hold its questions as rows or inside paragraphs and articles."""
    return is_read_as_json(path, options, "squad")


def read_answers(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Reads the official predictions file: each question's id and its answer, which is empty for none."""
    record, *others = read_objects(path, encoding, _PREDICTIONS_REMEDY)
    if others:
        raise UserError(f"{others[0].where}: a second JSON value starts here. {_PREDICTIONS_REMEDY}")
    return {key: record.get(key, str) for key in record.values}


def _with_answers(question: Question, answers: Sequence[RawAnswer], exact_only: bool) -> Question:
    """Adds the answers and the first one's span. Each is respelled as in the context, which a model copies from."""
    texts = []
    first_span = None
    for text, start in answers:
        if not text.strip():
            continue
        span = find_answer(question.context, text, start, exact_only)
        if span:
            text = question.context[slice(*span)]
            first_span = first_span or span
        texts.append(text)
    return question._replace(answers=tuple(texts), span=first_span)


def _read_raw_questions(
    path: Path, options: TableOptions, labelled: bool, reading: ReadingContext
) -> Iterator[_RawQuestion]:
    if is_squad_json(path, options):
        records = read_rows(path, options.encoding, _QUESTIONS_REMEDY)
        first = next(records, JsonRecord({}, str(path), _QUESTIONS_REMEDY))
        # Flat rows are not read as a table, whose cells lose the outer white space that their offsets count.
        is_flat = "question" in first and "context" in first and ("answers" in first or not labelled)
        if is_flat or _is_nested(first) or options.data_format == "squad":
            return _read_json_questions(path, chain([first], records), labelled)
    return _read_table_questions(path, options, labelled, reading)


def _is_nested(record: JsonRecord) -> bool:
    return "question" not in record and any(key in record for key in _NESTING_KEYS)


def _flatten(record: JsonRecord) -> Iterator[JsonRecord]:
    """Yields the questions of a whole data set, an article, a paragraph or a row, each with its context."""
    if not _is_nested(record):
        yield record
    elif "qas" in record:
        context = record.get("context", str)
        for question in record.children("qas"):
            yield replace(question, values={**question.values, "context": context})
    else:
        for child in record.children("paragraphs" if "paragraphs" in record else "data"):
            yield from _flatten(child)


def _read_json_questions(path: Path, records: Iterator[JsonRecord], labelled: bool) -> Iterator[_RawQuestion]:
    number = 0
    for outer_record in records:
        is_nested = _is_nested(outer_record)
        for record in _flatten(outer_record):
            number += 1
            question_id = ""
            if "id" in record:
                question_id = str(record.get_int_or_text("id"))
            if is_nested:  # The whole file may be one line, so a line number would not locate the question.
                record = replace(record, where=_nested_place(path, number, question_id))
            question = Question(
                id=question_id or str(number),
                question=record.get_text_or_empty("question"),
                context=record.get_text_or_empty("context"),
                answers=None,
                span=None,
                where=record.where,
            )
            if labelled and not question.is_blank:
                yield question, json_answers(record)
            else:
                yield question, ()


def _nested_place(path: Path, number: int, question_id: str) -> str:
    if question_id:
        return f"{path}, question {number} (id {question_id})"
    return f"{path}, question {number}"


def _read_table_questions(
    path: Path, options: TableOptions, labelled: bool, reading: ReadingContext
) -> Iterator[_RawQuestion]:
    column_by_role = _choose_columns(path, options, labelled)
    roles = list(column_by_role)
    rows = read_table(path, list(column_by_role.values()), options, reading=reading, keep_empty=True)
    for number, row in enumerate(rows, 1):
        cells = dict(zip(roles, row.cells, strict=True))
        question_id = cells.get("id") or str(number)
        question = Question(question_id, cells["question"], cells["context"], answers=None, span=None, where=row.where)
        if not cells.get("answer"):
            yield question, ()
            continue
        starts = None
        if cells.get("start"):
            starts = _parse_starts(row, roles.index("start"))
        yield question, cell_answers(cells["answer"], starts, question.context, row.where)


def _parse_starts(row: Row, index: int) -> list[Any] | None:
    """Returns the answers' offsets in a cell that holds one number or a list of them."""
    if row.cells[index].startswith("["):
        return parse_list(row.cells[index])
    return [int(row.number(index))]


def _choose_columns(path: Path, options: TableOptions, labelled: bool) -> dict[str, str]:
    """Returns the table's name for each column. An absent required one keeps its usual name, for the error."""
    needed_roles = ["context"]
    optional_roles = ["id"]
    if labelled:
        needed_roles.append("answer")
        optional_roles.append("start")
    column_by_role = {"question": "question"}
    for role in needed_roles + optional_roles:
        known = list(column_by_role.values())
        column = next((name for name in _COLUMN_NAMES[role] if has_column(path, options, known, name)), None)
        if column:
            column_by_role[role] = column
        elif role in needed_roles:
            column_by_role[role] = role
    return column_by_role
