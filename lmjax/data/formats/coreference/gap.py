"""Reads GAP (Webster et al., 2018), whose examples have a pronoun and two names, and its official system output."""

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

_LABEL_COLUMNS = ("A-coref", "B-coref")
_MAX_INDENT = 16  # This bounds the white space before a text that its offsets may count.


class GapExample(NamedTuple):
    """A text, with the character spans of a pronoun and of two names that it may refer to."""

    id: str
    text: str
    pronoun: Span
    candidates: tuple[Span, Span]
    truths: tuple[bool, bool] | None
    """Whether the pronoun refers to each candidate, or None if the example is unlabelled."""
    where: str


class _Mention(NamedTuple):
    """A pronoun or a name as a row gives it."""

    column: str
    words: str
    start: int


def read_gap_examples(
    path: Path, options: TableOptions, labelled: bool = True, reading: ReadingContext | None = None
) -> Iterator[GapExample]:
    """Streams the rows of a GAP file.

    A row that has no ID gets its number from 1. Rows whose text is empty are skipped if `labelled` is set.
    """
    reading = reading or ReadingContext()
    columns = list(COLUMNS)
    if labelled:
        columns += _LABEL_COLUMNS
    if has_column(path, options, COLUMNS, "ID"):
        columns.append("ID")
    number = 0
    for number, row in enumerate(read_table(path, columns, options, reading=reading, keep_empty=True), 1):
        cells = dict(zip(columns, row.cells, strict=True))
        example_id = _normalize_id(cells.get("ID", "")) or str(number)
        if cells["Text"]:
            pronoun, first, second = _mention_spans(row)
            labels = _parse_labels(cells, row.where) if labelled else None
            yield GapExample(example_id, cells["Text"], pronoun, (first, second), labels, row.where)
        elif labelled:
            reading.record_skip(EMPTY_TEXT, row.where)
        else:
            nowhere = (0, 0)
            yield GapExample(example_id, "", nowhere, (nowhere, nowhere), None, row.where)
    require(number, f"{path} has no rows under its header. Add some, or leave the file out.")


def read_gap_predictions(path: Path, options: TableOptions) -> dict[str, tuple[bool | None, bool | None]]:
    """Reads the official system output: for each id, whether the pronoun refers to A, and whether to B.

    An id that repeats is numbered, as in "test-1#2". An empty cell gives None.
    """
    columns = ("ID", *_LABEL_COLUMNS)
    distinct_key = DistinctKeys()
    predictions = {}
    for row in read_table(path, columns, options, header=columns):
        example_id, first_cell, second_cell = row.cells
        first = _parse_optional_bool(first_cell, "A-coref", row.where)
        second = _parse_optional_bool(second_cell, "B-coref", row.where)
        predictions[distinct_key(_normalize_id(example_id))] = (first, second)
    require(predictions, f"{path} has no rows under its header. Give an id and two of TRUE or FALSE on each line.")
    return predictions


def _normalize_id(cell: str) -> str:
    return " ".join(cell.split())


def _mention_spans(row: Row) -> list[Span]:
    """Returns the character spans of the pronoun, A and B.

    The table reader strips cells, but the offsets may count white space before the text, so each indent is tried.
    """
    text = row.cells[0]
    mentions = [_parse_mention(row, column) for column in ("Pronoun", "A", "B")]
    for indent in range(_MAX_INDENT):
        if all(start >= indent and text.startswith(words, start - indent) for _, words, start in mentions):
            return [(start - indent, start - indent + len(words)) for _, words, start in mentions]
    column, words, start = next(mention for mention in mentions if not text.startswith(mention.words, mention.start))
    raise UserError(
        f"{row.where}: Text has {text[start : start + len(words)]!r} at {column}-offset {start}, not {words!r}."
        " Count characters from 0."
    )


def _parse_mention(row: Row, column: str) -> _Mention:
    words = row.cells[COLUMNS.index(column)]
    require(words, f"{row.where}: {column} is empty. Complete or remove the row.")
    offset_index = COLUMNS.index(f"{column}-offset")
    offset = row.cells[offset_index]
    is_count = offset[:1].isdigit() and row.number(offset_index).is_integer()
    require(is_count, f"{row.where}: {column}-offset is {offset!r}. Give a count of characters.")
    return _Mention(column, words, int(row.number(offset_index)))


def _parse_labels(cells: dict[str, str], where: str) -> tuple[bool, bool]:
    first, second = (_parse_bool(cells[column], column, where) for column in _LABEL_COLUMNS)
    return first, second


def _parse_optional_bool(cell: str, column: str, where: str) -> bool | None:
    if not cell:
        return None
    return _parse_bool(cell, column, where)


def _parse_bool(cell: str, column: str, where: str) -> bool:
    require(cell.lower() in BOOLEAN_SPELLINGS, f"{where}: {column} is {cell!r}. Give TRUE or FALSE.")
    return BOOLEAN_SPELLINGS[cell.lower()]
