"""Reads a question's answers from a JSON record or from a table's cells."""

import re
from typing import Any, NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.formats.json_records import JsonRecord
from lmjax.data.tables.cells import parse_list, parse_nested

_REMEDY = 'Write the answers as {"text": ["Paris"], "answer_start": [12]}, or give one answer as plain text.'
_START_OF_OBJECT = re.compile(r"""\[?\s*\{\s*["']""")


class RawAnswer(NamedTuple):
    """An answer as the file gives it, with the offset of its first character in the context, if there is one."""

    text: str
    start: int | None


def json_answers(record: JsonRecord) -> list[RawAnswer]:
    """Reads a record's "answers": a list of objects as in SQuAD, an object of lists as in Hugging Face, or texts."""
    if "is_impossible" in record and record.get_bool("is_impossible"):
        return []
    value = record.values.get("answers")
    if isinstance(value, dict):
        return _object_answers(record.child("answers"))
    if isinstance(value, str):
        return cell_answers(value, None, record.get_text_or_empty("context"), record.where)
    if all(isinstance(item, str) for item in record.get("answers", list)):
        return [RawAnswer(text, None) for text in record.get_list("answers", str)]
    answers = []
    for child in record.children("answers"):
        answers += _object_answers(child)
    return answers


def cell_answers(cell: str, starts: list[Any] | None, context: str, where: str) -> list[RawAnswer]:
    """Reads a cell that holds one answer, a list of them, or SQuAD's whole "answers" value.

    `starts` holds the answers' offsets, if another column gives them.
    """
    texts = None
    is_plain_text = cell in context  # This holds also where it looks like a list, as the citation [1] does.
    if not is_plain_text:
        if _START_OF_OBJECT.match(cell):
            return _nested_cell_answers(cell, where)
        texts = parse_list(cell)
    if texts is None:
        texts = [cell]
    return _object_answers(JsonRecord({"text": texts, "answer_start": starts}, where, _REMEDY))


def _nested_cell_answers(cell: str, where: str) -> list[RawAnswer]:
    value = parse_nested(cell, where)
    if value is None:
        raise UserError(f"{where}: the answers {cell!r:.60} cannot be read. {_REMEDY}")
    return json_answers(JsonRecord({"answers": value}, where, _REMEDY))


def _object_answers(answers: JsonRecord) -> list[RawAnswer]:
    """Pairs an object's "text" with its "answer_start". Each is one value, or a list of them."""
    texts = answers.get_one_or_more("text", str)
    if "answer_start" not in answers:
        return [RawAnswer(text, None) for text in texts]
    starts = answers.get_one_or_more("answer_start", int)
    require(len(starts) == len(texts), f"{answers.where}: the answers and their starts have unequal lengths. {_REMEDY}")
    return list(map(RawAnswer, texts, starts))
