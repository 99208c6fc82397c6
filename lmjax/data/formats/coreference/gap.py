"""GAP: a pronoun and two names in a snippet of text, and the official system output."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.formats import Span
from lmjax.data.formats.ids import DistinctKeys
from lmjax.data.formats.json_records import BOOLEAN_SPELLINGS
from lmjax.data.reading import EMPTY_TEXT, ReadingContext
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import Row, has_column, read_table

COLUMNS = ("Text", "Pronoun", "Pronoun-offset", "A", "A-offset", "B", "B-offset")

_TRUTH_COLUMNS = ("A-coref", "B-coref")
_MOST_INDENT = 16


class GapExample(NamedTuple):
    """Spans are characters of `text`. `truths` says of each candidate whether the pronoun refers to it."""

    id: str
    text: str
    pronoun: Span
    candidates: tuple[Span, Span]
    truths: tuple[bool, bool] | None
    where: str


def read_gap_examples(
    path: Path, options: TableOptions, labelled: bool = True, reading: ReadingContext | None = None
) -> Iterator[GapExample]:
    """Streams the rows of a GAP file.

    A row that has no ID gets its number from 1. If `labelled` is false, rows whose text is empty are given too.
    """
    reading = reading or ReadingContext()
    columns = [*COLUMNS, *_TRUTH_COLUMNS] if labelled else [*COLUMNS]
    if has_column(path, options, COLUMNS, "ID"):
        columns.append("ID")
    number = 0
    for number, row in enumerate(read_table(path, columns, options, reading=reading, keep_empty=True), 1):
        cells = dict(zip(columns, row.cells, strict=True))
        id = " ".join(cells.get("ID", "").split()) or str(number)
        if cells["Text"]:
            pronoun, first, second = _spans(row)
            truths = _truths(cells, row.where) if labelled else None
            yield GapExample(id, cells["Text"], pronoun, (first, second), truths, row.where)
        elif labelled:
            reading.record_skip(EMPTY_TEXT, row.where)
        else:
            yield GapExample(id, "", (0, 0), ((0, 0), (0, 0)), None, row.where)
    require(number, f"{path} has no rows under its header. Add some, or leave the file out.")


def read_gap_predictions(path: Path, options: TableOptions) -> dict[str, tuple[bool | None, bool | None]]:
    """Reads the official system output: for each id, whether the pronoun refers to A, and whether to B.

    An id that repeats is numbered, as in `test-1#2`. An empty cell gives None.
    """
    columns = ("ID", *_TRUTH_COLUMNS)
    keys = DistinctKeys()
    verdicts = {}
    for row in read_table(path, columns, options, header=columns):
        id, first_cell, second_cell = row.cells
        first = _truth(first_cell, "A-coref", row.where) if first_cell else None
        second = _truth(second_cell, "B-coref", row.where) if second_cell else None
        verdicts[keys(" ".join(id.split()))] = (first, second)
    require(verdicts, f"{path} has no rows under its header. Give an id and two of TRUE or FALSE on each line.")
    return verdicts


def _spans(row: Row) -> list[Span]:
    """Gives the character spans of the pronoun, A and B.

    The table reader strips cells, but the offsets may count white space before the text, so each indent is tried.
    """
    text = row.cells[0]
    mentions = {column: _mention(row, column) for column in ("Pronoun", "A", "B")}
    for indent in range(_MOST_INDENT):
        if all(start >= indent and text.startswith(words, start - indent) for words, start in mentions.values()):
            return [(start - indent, start - indent + len(words)) for words, start in mentions.values()]
    column = next(column for column, (words, start) in mentions.items() if not text.startswith(words, start))
    words, start = mentions[column]
    raise UserError(
        f"{row.where}: Text has {text[start : start + len(words)]!r} at {column}-offset {start}, not {words!r}."
        " Count characters from 0."
    )


def _mention(row: Row, column: str) -> tuple[str, int]:
    """Gives the words and the offset of the pronoun or the name in a column."""
    index = COLUMNS.index(column)
    words, offset = row.cells[index : index + 2]
    require(words, f"{row.where}: {column} is empty. Complete or remove the row.")
    is_count = offset[:1].isdigit() and row.number(index + 1).is_integer()
    require(is_count, f"{row.where}: {column}-offset is {offset!r}. Give a count of characters.")
    return words, int(row.number(index + 1))


def _truths(cells: dict[str, str], where: str) -> tuple[bool, bool]:
    first, second = (_truth(cells[column], column, where) for column in _TRUTH_COLUMNS)
    return first, second


def _truth(cell: str, column: str, where: str) -> bool:
    require(cell.lower() in BOOLEAN_SPELLINGS, f"{where}: {column} is {cell!r}. Give TRUE or FALSE.")
    return BOOLEAN_SPELLINGS[cell.lower()]
