"""The values that a table's cells spell: numbers, lists and formulas."""

import ast
import json
import math
import re
from contextlib import suppress

FORMULA_START = r"'*(\s*[=+@-]|[\t\r])"
"""The pattern of how a text starts that a spreadsheet would run as a formula, also after apostrophes."""

_PLAIN_SIGNS = str.maketrans("−－＋．，", "--+.,")
# For each decimal mark, the pattern of a number. The other mark, a space or an apostrophe may separate thousands.
_NUMBERS = {
    mark: re.compile(rf"[+-]?([1-9]\d{{0,2}}([{other}\s'’]\d{{3}})+|\d+|(?=[{mark}]\d))([{mark}]\d*)?([eE][+-]?\d+)?")
    for mark, other in ((".", ","), (",", "."))
}
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
_NUMPY_INTEGERS = re.compile(r"\s*-?\d+(\s+-?\d+)+\s*")


def number_readings(cell: str) -> dict[str, float]:
    """Gives the cell's value under each decimal mark, "." or ",", that makes it a finite number."""
    cell = cell.translate(_PLAIN_SIGNS)
    values = {
        mark: float(re.sub(rf"[^\d{mark}eE+-]", "", cell).replace(mark, "."))
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(cell)
    }
    return {mark: value for mark, value in values.items() if math.isfinite(value)}


def parse_list(cell: str) -> list[str] | None:
    """Gives the items of a list as JSON, pandas or NumPy writes it, or bare between brackets. Other cells give None."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    with suppress(ValueError, RecursionError):
        return ["" if item is None else str(item) for item in json.loads(cell, parse_float=str)]
    inside = cell[1:-1]
    if _NUMPY_INTEGERS.fullmatch(inside):
        return inside.split()
    has_bare_items = bool(_QUOTED.sub("", inside).replace(",", "").strip())
    if has_bare_items:
        return [item.strip() for item in inside.split(",")]
    with suppress(ValueError, SyntaxError):
        return [ast.literal_eval(item) for item in _QUOTED.findall(cell)]
    return None
