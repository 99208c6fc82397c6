"""Questions whose answer is a span of a context: SQuAD's JSON, Hugging Face's flat rows, and tables."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from lmjax.data.formats import Span
from lmjax.data.formats.fields import Fields, is_json, read_objects, require_new
from lmjax.data.tables import MissingColumn, Row, TableOptions, read_table
from lmjax.errors import UserError, require
from lmjax.json_text import parse_json

logger = logging.getLogger(__name__)

_LAYOUT = "Give SQuAD's JSON, or rows with a question, a context and an answer (empty if there is none)."
_ANSWERS = 'Write it as {"text": ["Paris"], "answer_start": [12]}, or give plain text in a column named answer.'
_PREDICTIONS = 'Give one JSON object from ids to answers, such as {"q1": "Paris", "q2": ""}.'


class Question(NamedTuple):
    """`answers` is empty if the context holds none, and None if unlabelled. `span` is the first one's characters."""

    id: str
    question: str
    context: str
    answers: tuple[str, ...] | None
    span: Span | None
    where: str


class _Answer(NamedTuple):
    text: str
    start: int | None


_Entry = tuple[Question, Sequence[_Answer]]
"""A question without its labels, and the answers that the file gives for it."""


def read_questions(path: Path, options: TableOptions, labelled: bool = True) -> Iterator[Question]:
    """The questions in the file's order. Rows stream; SQuAD's own JSON is one value, and is read whole."""
    seen: set[str] = set()
    moved: list[str] = []
    question = None
    for question, answers in _entries(path, options, labelled):
        for name, text in (("question", question.question), ("context", question.context)):
            require(text.strip(), f"{question.where}: the {name} is empty. Complete or remove it.")
        if not labelled:
            yield question
            continue
        require_new(seen, question.id, question.where)
        answers = [answer for answer in answers if answer.text.strip()]
        spans = [_locate(question, answer) for answer in answers]
        if spans and answers[0].start not in (None, spans[0][0]):
            moved.append(question.id)
        yield question._replace(answers=tuple(answer.text for answer in answers), span=spans[0] if spans else None)
    require(question, f"{path} has no questions. {_LAYOUT}")
    if moved:
        message = "%s: answer_start is off in %d of %d questions (first in %s); the nearest occurrence is taken."
        logger.warning(message, path, len(moved), len(seen), moved[0])


def read_answers(path: Path, encoding: str | None = None) -> dict[str, str]:
    """The official predictions file: each question's id and its answer, which is empty for none."""
    record, *others = read_objects(path, encoding, _PREDICTIONS)
    if others:
        raise UserError(f"{others[0].where}: a second JSON value starts here. {_PREDICTIONS}")
    return {key: record.get(key, str) for key in record.values}


def _locate(question: Question, answer: _Answer) -> Span:
    text, start = answer
    if start is None or start < 0 or not question.context.startswith(text, start):
        starts = [match.start() for match in re.finditer(f"(?={re.escape(text)})", question.context)]
        require(starts, f"{question.where}: the answer {text!r} is not in the context. Copy it from there exactly.")
        if start is None:
            whole_words = re.search(rf"(?<!\w){re.escape(text)}(?!\w)", question.context)
            start = whole_words.start() if whole_words else starts[0]
        else:
            start = min((abs(found - start), found) for found in starts)[1]
    return start, start + len(text)


def _entries(path: Path, options: TableOptions, labelled: bool) -> Iterator[_Entry]:
    if is_json(path, options.encoding):
        records = read_objects(path, options.encoding, _LAYOUT)
        first = next(records)
        is_flat = "question" in first and "context" in first and ("answers" in first or not labelled)
        if is_flat or "data" in first or "paragraphs" in first:
            return _from_json(path, chain([first], records), labelled)
    return _from_table(path, options, labelled)


def _from_json(path: Path, records: Iterator[Fields], labelled: bool) -> Iterator[_Entry]:
    def questions(record: Fields) -> Iterator[Fields]:
        for article in [record] if "paragraphs" in record else record.children("data"):
            if "question" in article:
                yield article
                continue
            for paragraph in article.children("paragraphs"):
                for entry in paragraph.children("qas"):
                    yield replace(entry, values={**entry.values, "context": paragraph.values.get("context")})

    numbers = count(1)
    for record in records:
        is_nested = "data" in record or "paragraphs" in record
        for entry in questions(record) if is_nested else [record]:
            number = next(numbers)
            id = str(entry.id("id") if "id" in entry else number)
            if is_nested:
                entry = replace(entry, where=f"{path}, question {id}")
            question = Question(id, entry.get("question", str), entry.get("context", str), None, None, entry.where)
            yield question, _json_answers(entry) if labelled else ()


def _json_answers(entry: Fields) -> list[_Answer]:
    if "is_impossible" in entry and entry.get("is_impossible", bool):
        return []
    if not isinstance(entry.values.get("answers"), dict):
        return [
            _Answer(answer.get("text", str), answer.get("answer_start", int) if "answer_start" in answer else None)
            for answer in entry.children("answers")
        ]
    answers = entry.child("answers")
    texts = answers.items("text", str)
    if "answer_start" not in answers:
        return [_Answer(text, None) for text in texts]
    starts = answers.items("answer_start", int)
    require(len(starts) == len(texts), f"{entry.where}: 'answers' has lists of unequal length. {_ANSWERS}")
    return list(map(_Answer, texts, starts))


def _from_table(path: Path, options: TableOptions, labelled: bool) -> Iterator[_Entry]:
    columns = ["question", "context"]

    def add_if_present(column: str) -> bool:
        with suppress(MissingColumn):
            next(read_table(path, [*columns, column], options), None)
            columns.append(column)
        return column in columns

    add_if_present("id")
    if labelled and add_if_present("answer"):
        any(map(add_if_present, ("answer_start", "answer start")))
    elif labelled and not add_if_present("answers"):
        columns.append("answer")  # So that the reader reports it as missing.
    for number, row in enumerate(read_table(path, columns, options), 1):
        cells = dict(zip(columns, row.cells, strict=True))
        question = Question(cells.get("id") or str(number), cells["question"], cells["context"], None, None, row.where)
        yield question, _table_answers(row, cells) if labelled else ()


def _table_answers(row: Row, cells: dict[str, str]) -> list[_Answer]:
    if "answer" in cells:
        start = int(row.number(-1)) if cells.get("answer_start") or cells.get("answer start") else None
        return [_Answer(cells["answer"], start)]
    try:
        return _json_answers(Fields({"answers": parse_json(cells["answers"] or "[]", row.where)}, row.where, _ANSWERS))
    except json.JSONDecodeError:
        raise UserError(f"{row.where}: 'answers' is not JSON. {_ANSWERS}") from None
