"""Questions whose answer is a span of a context: SQuAD's JSON, Hugging Face's flat rows, and tables."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.formats import Span
from lmjax.data.formats.json_records import JsonRecord, is_read_as_json, read_objects, read_rows
from lmjax.data.formats.question_answering.answer_fields import GivenAnswer, cell_answers, json_answers
from lmjax.data.formats.question_answering.answer_spans import find_answer
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.cells import parse_list
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import has_column, read_table

logger = logging.getLogger(__name__)

_EMPTY_QUESTION = SkipReason("empty_text", "questions whose text or context is empty")

_LAYOUT = "Give SQuAD's JSON, or rows with a question, a context and an answer (empty if there is none)."
_PREDICTIONS = 'Give one JSON object from ids to answers, such as {"q1": "Paris", "q2": ""}.'
_NESTING_KEYS = ("data", "paragraphs", "qas")
_COLUMNS = {
    "context": ("context", "passage", "paragraph"),
    "id": ("id",),
    "answer": ("answer", "answers", "answer_text", "answers.text"),
    "start": ("answer_start", "answer start", "answers.answer_start"),
}
"""The names that a table may have for each column but `question`."""


class Question(NamedTuple):
    id: str
    """The file's own, or else the question's number from 1. Several questions may have the same."""
    question: str
    context: str
    answers: tuple[str, ...] | None
    """The accepted answers. It is empty if the question is unanswerable, and None if it is unlabelled."""
    span: Span | None
    """The characters of the first answer that is in the context."""
    where: str

    @property
    def is_blank(self) -> bool:
        return not (self.question.strip() and self.context.strip())

    @property
    def lacks_its_answer(self) -> bool:
        """Whether it has answers, of which none is in its context."""
        return bool(self.answers) and self.span is None


_Entry = tuple[Question, Sequence[GivenAnswer]]
"""A question without its labels, and the answers that the file gives for it."""


def read_questions(
    path: Path, options: TableOptions, labelled: bool = True, reading: ReadingContext | None = None
) -> Iterator[Question]:
    """The questions in the file's order. Rows stream; SQuAD's own JSON is one value, and is read whole.

    Without labels, blank questions are given too.
    """
    reading = reading or ReadingContext()
    moved: list[str] = []
    count = 0
    for question, given in _entries(path, options, labelled, reading):
        count += 1
        if not labelled:
            yield question
        elif question.is_blank:
            reading.record_skip(_EMPTY_QUESTION, question.where)
        else:
            question = _with_answers(question, given, reading.uses_v1_rules)
            if question.span and given[0].start not in (None, question.span[0]):
                moved.append(question.id)
            yield question
    require(count, f"{path} has no questions. {_LAYOUT}")
    if moved:
        message = "%s: answer_start is off in %d of %d questions (first in %s); the nearest occurrence is taken."
        logger.warning(message, path, len(moved), count, moved[0])


def is_squad_json(path: Path, options: TableOptions) -> bool:
    """Whether a file is JSON, which may hold its questions as rows or inside paragraphs and articles."""
    return is_read_as_json(path, options, "squad")


def read_answers(path: Path, encoding: str | None = None) -> dict[str, str]:
    """The official predictions file: each question's id and its answer, which is empty for none."""
    record, *others = read_objects(path, encoding, _PREDICTIONS)
    if others:
        raise UserError(f"{others[0].where}: a second JSON value starts here. {_PREDICTIONS}")
    return {key: record.get(key, str) for key in record.values}


def _with_answers(question: Question, given: Sequence[GivenAnswer], exact_only: bool) -> Question:
    """Adds the answers and the first one's span. Each is respelled as in the context, which a model copies from."""
    texts = []
    spans = []
    for text, start in given:
        if not text.strip():
            continue
        if span := find_answer(question.context, text, start, exact_only):
            text = question.context[slice(*span)]
            spans.append(span)
        texts.append(text)
    return question._replace(answers=tuple(texts), span=next(iter(spans), None))


def _entries(path: Path, options: TableOptions, labelled: bool, reading: ReadingContext) -> Iterator[_Entry]:
    if is_squad_json(path, options):
        records = read_rows(path, options.encoding, _LAYOUT)
        first = next(records, JsonRecord({}, str(path), _LAYOUT))
        # A table's cells lose their outer white space, which would shift these rows' offsets.
        is_flat = "question" in first and "context" in first and ("answers" in first or not labelled)
        if is_flat or _is_nested(first) or options.data_format == "squad":
            return _from_json(path, chain([first], records), labelled)
    return _from_table(path, options, labelled, reading)


def _is_nested(record: JsonRecord) -> bool:
    return "question" not in record and any(key in record for key in _NESTING_KEYS)


def _flattened(record: JsonRecord) -> Iterator[JsonRecord]:
    """The questions of a whole set, an article, a paragraph or a row, each with its context."""
    if not _is_nested(record):
        yield record
    elif "qas" in record:
        context = record.get("context", str)
        for entry in record.children("qas"):
            yield replace(entry, values={**entry.values, "context": context})
    else:
        for child in record.children("paragraphs" if "paragraphs" in record else "data"):
            yield from _flattened(child)


def _from_json(path: Path, records: Iterator[JsonRecord], labelled: bool) -> Iterator[_Entry]:
    entries = ((entry, _is_nested(record)) for record in records for entry in _flattened(record))
    for number, (entry, is_nested) in enumerate(entries, 1):
        id = str(entry.get_int_or_text("id")) if "id" in entry else ""
        if is_nested:
            entry = replace(entry, where=f"{path}, question {number}" + (f" (id {id})" if id else ""))
        text = entry.get_text_or_empty("question")
        context = entry.get_text_or_empty("context")
        question = Question(id or str(number), text, context, None, None, entry.where)
        if labelled and not question.is_blank:
            yield question, json_answers(entry)
        else:
            yield question, ()


def _from_table(path: Path, options: TableOptions, labelled: bool, reading: ReadingContext) -> Iterator[_Entry]:
    columns = _choose_columns(path, options, labelled)
    rows = read_table(path, list(columns.values()), options, reading=reading, keep_empty=True)
    for number, row in enumerate(rows, 1):
        cells = dict(zip(columns, row.cells, strict=True))
        question = Question(cells.get("id") or str(number), cells["question"], cells["context"], None, None, row.where)
        if not cells.get("answer"):
            yield question, ()
            continue
        starts: Any = None
        if cells.get("start", "").startswith("["):
            starts = parse_list(cells["start"])
        elif cells.get("start"):
            start_index = list(cells).index("start")
            starts = [int(row.number(start_index))]
        yield question, cell_answers(cells["answer"], starts, question.context, row.where)


def _choose_columns(path: Path, options: TableOptions, labelled: bool) -> dict[str, str]:
    """Gives the table's name for each column. A needed one that is absent keeps its usual name, to be reported."""
    needed = ["context"]
    optional = ["id"]
    if labelled:
        needed.append("answer")
        optional.append("start")
    columns = {"question": "question"}
    for role in needed + optional:
        known = list(columns.values())
        if found := next((name for name in _COLUMNS[role] if has_column(path, options, known, name)), None):
            columns[role] = found
        elif role in needed:
            columns[role] = role
    return columns
