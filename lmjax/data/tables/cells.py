"""Converts between a table's cells and the values that they spell: numbers, lists and nested objects."""

import ast
import json
import math
import re
import warnings
from contextlib import suppress
from typing import Any

from lmjax.data.json_files import SpelledFloat
from lmjax.io.json_text import parse_json

_TO_ASCII_SIGNS = str.maketrans("−－＋．，", "--+.,")
_QUOTED_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
_NUMPY_INTEGERS = re.compile(r"\s*-?\d+(\s+-?\d+)+\s*")


def _number_pattern(decimal_mark: str, thousands_mark: str) -> re.Pattern[str]:
    """Returns the pattern of a number. A space or an apostrophe may also separate its thousands."""
    integer_part = rf"[1-9]\d{{0,2}}([{thousands_mark}\s'’]\d{{3}})+|\d+|(?=[{decimal_mark}]\d)"
    return re.compile(rf"[+-]?({integer_part})([{decimal_mark}]\d*)?([eE][+-]?\d+)?")


_NUMBER_BY_DECIMAL_MARK = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def cell_text(value: object) -> str:
    """Returns a typed value as a cell of a CSV file would spell it."""
    match value:
        case None:
            return ""
        case SpelledFloat():
            return value.text
        case bytes():
            return value.decode(errors="backslashreplace")
        case bool() | list() | dict():
            return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def parse_number(cell: str) -> dict[str, float]:
    """Returns the cell's value under each decimal mark, "." or ",", that makes it a finite number."""
    cell = cell.translate(_TO_ASCII_SIGNS)
    value_by_mark = {}
    for mark, pattern in _NUMBER_BY_DECIMAL_MARK.items():
        if not pattern.fullmatch(cell):
            continue
        without_thousands_marks = re.sub(rf"[^\d{mark}eE+-]", "", cell)
        value = float(without_thousands_marks.replace(mark, "."))
        if math.isfinite(value):
            value_by_mark[mark] = value
    return value_by_mark


def parse_list(cell: str) -> list[str] | None:
    """Returns the items of a flat list as strings, or None if the cell is no list.

    The list may be JSON, or printed by pandas or NumPy (which writes no commas), or bare items between brackets.
    """
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    with suppress(ValueError, RecursionError):
        return ["" if item is None else str(item) for item in json.loads(cell, parse_float=str)]
    content = cell[1:-1]
    if _NUMPY_INTEGERS.fullmatch(content):
        return content.split()
    has_bare_items = bool(_QUOTED_ITEM.sub("", content).replace(",", "").strip())
    if has_bare_items:
        return [item.strip() for item in content.split(",")]
    with suppress(ValueError, SyntaxError):
        return [ast.literal_eval(item) for item in _QUOTED_ITEM.findall(cell)]
    return None


def parse_nested(cell: str, where: str) -> list[Any] | dict[str, Any] | None:
    """Returns the nested lists and objects that a cell spells as JSON or as pandas prints them, or else None.

    No code is run. `where` is the cell's place, for the error about a value that is nested too deeply.
    """
    try:
        value = parse_json(cell, where)
    except json.JSONDecodeError:
        value = _parse_python_literal(cell)
    if isinstance(value, list | dict):
        return value
    return None


def _parse_python_literal(cell: str) -> Any:
    with_commas = re.sub(r"\}\r?\n *\{", "}, {", cell)  # NumPy prints an array of objects without commas.
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of a backslash that escapes nothing.
            tree = ast.parse(with_commas, mode="eval")
        if "(" in cell:
            tree = _UnwrapNumpyCalls().visit(tree)
        return ast.literal_eval(tree)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None


class _UnwrapNumpyCalls(ast.NodeTransformer):
    """Turns `array([12], dtype=int32)` into `[12]`, and `np.int64(12)` into `12`."""

    def visit_Call(self, node: ast.Call) -> Any:
        if not node.args:
            return node
        return self.visit(node.args[0])
