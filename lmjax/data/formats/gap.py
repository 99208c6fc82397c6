"""GAP: a pronoun and two names in a snippet of text, and the official system output."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lmjax.data.formats import Span
from lmjax.data.formats.fields import require_new
from lmjax.data.tables import Row, TableOptions, read_table
from lmjax.errors import require

_COLUMNS = ("ID", "Text", "Pronoun", "Pronoun-offset", "A", "A-offset", "B", "B-offset")
_TRUTH_COLUMNS = ("A-coref", "B-coref")
_TRUTHS = {"true": True, "false": False, "1": True, "0": False, "yes": True, "no": False}


class Snippet(NamedTuple):
    """Spans are characters of `text`. `truths` says of each candidate whether the pronoun refers to it."""

    id: str
    text: str
    pronoun: Span
    candidates: tuple[Span, Span]
    truths: tuple[bool, bool] | None
    where: str


def read_snippets(path: Path, options: TableOptions, labelled: bool = True) -> Iterator[Snippet]:
    seen: set[str] = set()
    row = None
    for row in read_table(path, _COLUMNS + _TRUTH_COLUMNS if labelled else _COLUMNS, options):
        id, text = row.cells[:2]
        if labelled:
            require_new(seen, id, row.where)
        pronoun, first, second = (_span(row, text, column) for column in ("Pronoun", "A", "B"))
        yield Snippet(id, text, pronoun, (first, second), _truths(row) if labelled else None, row.where)
    require(row, f"{path} has no rows under its header. Add some, or leave the file out.")


def read_verdicts(path: Path, options: TableOptions) -> dict[str, tuple[bool, bool]]:
    """The official system output: for each id, whether the pronoun refers to A, and to B."""
    columns = ("ID", *_TRUTH_COLUMNS)
    verdicts: dict[str, tuple[bool, bool]] = {}
    seen: set[str] = set()
    for row in read_table(path, columns, options, header=columns):
        require_new(seen, row.cells[0], row.where)
        verdicts[row.cells[0]] = _truths(row)
    require(verdicts, f"{path} has no rows under its header. Give an id and two of TRUE or FALSE on each line.")
    return verdicts


def _span(row: Row, text: str, column: str) -> Span:
    index = _COLUMNS.index(column)
    mention, written = row.cells[index : index + 2]
    require(mention, f"{row.where}: {column} is empty. Complete or remove the row.")
    require(written[:1].isdigit(), f"{row.where}: {column}-offset is {written!r}. Give a count of characters.")
    offset = row.number(index + 1)
    start, end = int(offset), int(offset) + len(mention)
    require(
        start == offset and text[start:end] == mention,
        f"{row.where}: Text has {text[start:end]!r} at {column}-offset {written}, not {mention!r}. "
        "Count characters from 0, starting at the first that is not white space.",
    )
    return start, end


def _truths(row: Row) -> tuple[bool, bool]:
    first, second = row.cells[-2:]
    for column, cell in zip(_TRUTH_COLUMNS, (first, second), strict=True):
        require(cell.lower() in _TRUTHS, f"{row.where}: {column} is {cell!r}. Give TRUE or FALSE.")
    return _TRUTHS[first.lower()], _TRUTHS[second.lower()]
