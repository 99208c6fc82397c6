"""A question's answers, as a JSON record or a table's cells give them."""

import ast
import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.formats.json_records import JsonRecord
from lmjax.data.tables.cells import parse_list
from lmjax.io.json_text import parse_json

_REMEDY = 'Write the answers as {"text": ["Paris"], "answer_start": [12]}, or give one answer as plain text.'
_OPENS_AN_OBJECT = re.compile(r"""\[?\s*\{\s*["']""")


class GivenAnswer(NamedTuple):
    """An answer as the file gives it, with the offset of its first character in the context, if there is one."""

    text: str
    start: int | None


def json_answers(entry: JsonRecord) -> list[GivenAnswer]:
    """Reads a record's `answers`: a list of objects as in SQuAD, an object of lists as in Hugging Face, or texts."""
    if "is_impossible" in entry and entry.get_bool("is_impossible"):
        return []
    answers = entry.values.get("answers")
    if isinstance(answers, dict):
        return _paired(entry.child("answers"))
    if isinstance(answers, str):
        return cell_answers(answers, None, entry.get_text_or_empty("context"), entry.where)
    if all(isinstance(answer, str) for answer in entry.get("answers", list)):
        return [GivenAnswer(text, None) for text in entry.get_list("answers", str)]
    return [answer for child in entry.children("answers") for answer in _paired(child)]


def cell_answers(answer: str, starts: list[Any] | None, context: str, where: str) -> list[GivenAnswer]:
    """Reads a cell that holds one answer, a list of them, or SQuAD's whole `answers` value.

    `starts` holds the answers' offsets, if another column gives them.
    """
    is_plain_text = answer in context  # also where it looks like a list, as the citation [1] does
    if not is_plain_text and _OPENS_AN_OBJECT.match(answer):
        return json_answers(JsonRecord({"answers": _parse_objects(answer, where)}, where, _REMEDY))
    texts = None if is_plain_text else parse_list(answer)
    if texts is None:
        texts = [answer]
    return _paired(JsonRecord({"text": [str(text) for text in texts], "answer_start": starts}, where, _REMEDY))


def _paired(answers: JsonRecord) -> list[GivenAnswer]:
    """Pairs an object's `text` with its `answer_start`. Each is one value, or a list of them."""
    texts = answers.get_one_or_more("text", str)
    if "answer_start" not in answers:
        return [GivenAnswer(text, None) for text in texts]
    starts = answers.get_one_or_more("answer_start", int)
    require(len(starts) == len(texts), f"{answers.where}: the answers and their starts have unequal lengths. {_REMEDY}")
    return list(map(GivenAnswer, texts, starts))


class _WithoutNumpy(ast.NodeTransformer):
    """Turns `array([12], dtype=int32)` into `[12]`, and `np.int64(12)` into `12`."""

    def visit_Call(self, node: ast.Call) -> Any:
        return self.visit(node.args[0]) if node.args else node


def _parse_objects(cell: str, where: str) -> Any:
    """Parses an object or a list of them, written as JSON or as pandas prints it. No code is run."""
    with suppress(json.JSONDecodeError):
        return parse_json(cell, where)
    with_commas = re.sub(r"\}\r?\n *\{", "}, {", cell)  # NumPy prints an array of objects without them
    try:
        return ast.literal_eval(_WithoutNumpy().visit(ast.parse(with_commas, mode="eval")))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise UserError(f"{where}: the answers {cell!r:.60} cannot be read. {_REMEDY}") from None
