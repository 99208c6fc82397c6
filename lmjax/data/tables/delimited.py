"""Splits CSV, TSV and their kin into rows, working out the separator and whether cells are quoted."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.files import read_lines
from lmjax.data.tables.columns import HEAD_ROWS, Query, Record, count_matching_columns, select
from lmjax.io import limits

_SEPARATORS = "\t,;|"
_ONE_COLUMN = "\x1f"  # No text holds it, so splitting on it leaves a line whole.
_SAMPLED_CHARACTERS = 1 << 20  # of each line, in the search for the separator
# Short first and last cells are remembered as likely labels, by which `_are_rows` tells rows from lines of prose.
_MOST_LABELS = 1000
_LONGEST_LABEL = 50
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\n])"?[\s,;]*', re.IGNORECASE)
_CODE_FENCE = re.compile(r"```\w*\s*")  # around a table that was copied from Markdown
_QUOTED_CELL = re.compile(r'"(?:[^"]++|"")*+"')


class Dialect(NamedTuple):
    """How a file is written. What is None is worked out from the file."""

    separator: str | None
    encoding: str | None
    quoted: bool | None
    has_bom: bool = False
    """Whether the file starts with a byte-order mark. Spreadsheets and lmjax write one, and also quote their cells."""


def read_delimited(path: Path, query: Query, dialect: Dialect) -> Iterator[Record]:
    """Streams the wanted cells of each row."""
    separator, width = find_separator(path, query, dialect)

    def lines() -> Iterator[str]:
        is_fenced = False
        for index, line in enumerate(read_lines(path, dialect.encoding)):
            is_fence = _CODE_FENCE.fullmatch(line) and (index == 0 or is_fenced) and not query.reading.uses_v1_rules
            is_fenced = is_fenced or bool(is_fence)
            is_declaration = index == 0 and _SEPARATOR_LINE.fullmatch(line)
            yield "\n" if is_declaration or is_fence else line

    quoted = dialect.quoted
    if quoted is None:
        quoted = separator not in ("\t", _ONE_COLUMN) or _is_quoted(path, lines, separator, width, dialect.has_bom)
    if not quoted:
        rows = (line.rstrip("\n").split(separator) if line.strip(" \n") else [] for line in lines())
        return select(path, (Record(number, cells) for number, cells in enumerate(rows, 1)), query)
    checks_for_stray_quotes = dialect.quoted is None and not query.reading.uses_v1_rules
    if checks_for_stray_quotes:
        return select(path, _parse(path, lines(), separator, width), query)
    return select(path, _parse(path, lines(), separator), query)


def find_separator(path: Path, query: Query, dialect: Dialect) -> tuple[str, int]:
    """Gives the character between a file's cells, and the number of cells in a row."""
    csv.field_size_limit(2**31 - 1)
    head = list(islice(read_lines(path, dialect.encoding), HEAD_ROWS))
    separator = dialect.separator
    if separator is not None:
        if separator.lower() in ("tab", r"\t"):
            separator = "\t"
        require(
            len(separator) == 1 and separator not in '"\r\n',
            f"`separator={separator!r}` cannot separate cells. Give one character, or 'tab'.",
        )
    elif head and (declared := _SEPARATOR_LINE.fullmatch(head[0])):
        separator = declared[1]
    columns = () if query.is_by_number else query.columns
    return _layout(head, separator or _SEPARATORS + _ONE_COLUMN, columns, query.header, dialect.quoted)


def _layout(
    head: Sequence[str], separators: str, columns: Sequence[str], header: Sequence[str] | None, quoted: bool | None
) -> tuple[str, int]:
    """The separator that shows the wanted columns, or else splits the lines most evenly; and the cells in a row."""
    head = [line[:_SAMPLED_CHARACTERS] for line in head]
    tables = {
        separator: [line.split(separator) for line in head]
        if quoted is False
        else list(csv.reader(head, delimiter=separator, skipinitialspace=separator != " "))
        for separator in separators
    }
    headers = [
        (-named, not _heads(rows, position), position, -len(cells), separator)
        for separator, rows in tables.items()
        for position, cells in enumerate(rows)
        if (named := count_matching_columns(cells, columns)) >= (len(columns) if header else 1)
    ]
    if headers:
        *_, minus_width, separator = min(headers)
        return separators[-1] if minus_width == -1 else separator, -minus_width
    if header and len(header) == 1:
        return separators[-1], 1
    shapes = Counter((separator, len(cells)) for separator, rows in tables.items() for cells in rows if len(cells) > 1)
    fitting = [shape for shape in shapes if header and shape[1] == len(header)]
    return max(fitting or shapes, key=shapes.__getitem__, default=(separators[-1], 1))


def _heads(rows: Sequence[Sequence[str]], position: int) -> bool:
    """Whether most of the rows lie below this one and are split as it is, which is untrue of a title."""
    width = len(rows[position])
    return width > 1 and 2 * sum(len(cells) == width for cells in rows[position + 1 :]) >= sum(map(bool, rows))


def _is_quoted(path: Path, lines: Callable[[], Iterator[str]], separator: str, width: int, has_bom: bool) -> bool:
    """Whether quotes wrap cells, as spreadsheets write them, or are ordinary characters, as in GLUE."""
    stray = escaped = 0  # The first line with a quote that wraps no cell, and the first with a doubled quote in a cell.
    rows_are_whole = width > 1 and not has_bom
    for number, line in enumerate(lines(), 1):
        if '"' not in line:
            continue
        cells = [cell.strip() for cell in line.split(separator)]
        for cell in cells:
            if _QUOTED_CELL.fullmatch(cell):
                escaped = escaped or number * ('""' in cell[1:-1])
            elif '"' in cell:
                stray = stray or number
                rows_are_whole &= len(cells) == width
    if not stray:
        return True
    if rows_are_whole and not escaped:
        return False
    try:
        for _ in _parse(path, lines(), separator):
            pass
    except UserError:
        if escaped:
            raise
        return False
    return True


def _parse(path: Path, lines: Iterable[str], separator: str, width: int = 0) -> Iterator[Record]:
    """Streams the rows of a file with quoted cells.

    If `width`, the number of cells in a row, is given, it refuses a stray quote that joins several rows into one cell.
    """
    spanned: list[str] = []

    def remembered() -> Iterator[str]:
        further = 0
        for line in lines:
            if further := further + len(line) if spanned else 0:  # An unclosed quote would take the whole file.
                limits.check("field", further, f"{path}, line {start}", "the length of the text that a quote opens")
            spanned.append(line)
            yield line

    start = 1
    labels: set[str] = set()
    is_padded = None  # whether the first row has a space after its separators, which then belongs to no cell
    try:
        for cells in csv.reader(remembered(), delimiter=separator, strict=True, skipinitialspace=separator != " "):
            if cells and len(labels) < _MOST_LABELS:
                labels.update(cell for cell in (cells[0], cells[-1]) if 0 < len(cell) <= _LONGEST_LABEL)
            if len(spanned) > 1 and width > 1 and _are_rows(spanned, separator, width, labels):
                raise UserError(
                    f"{path}, line {start}: a quote opens a cell that runs over {len(spanned)} lines, each of which "
                    "looks like a row. If they are rows, close the quote or set `quoted=False`. If they are one cell, "
                    "set `quoted=True`."
                )
            if is_padded is None and len(cells) > 1:
                is_padded = f"{separator} " in spanned[0]
            if not is_padded:
                cells = _with_initial_spaces(cells, spanned, separator)
            yield Record(start, cells if spanned[0].strip(" \n") else [])
            start += len(spanned)
            spanned.clear()
    except csv.Error:
        raise UserError(
            f"{path}, line {start}: a quote opens a cell and does not close at the cell's end. Close it, and double "
            "the quotes inside it; if quotes are ordinary characters in this file, set `quoted=False`."
        ) from None


def _with_initial_spaces(cells: list[str], lines: Sequence[str], separator: str) -> list[str]:
    """Gives back the spaces at the start of unquoted cells, which the offsets of spans count."""
    if not any(line.startswith(" ") or f"{separator} " in line for line in lines):
        return cells
    exact = next(csv.reader(lines, delimiter=separator), [])
    is_same = [cell.lstrip(" ") for cell in exact] == [cell.lstrip(" ") for cell in cells]
    return exact if is_same else cells


def _are_rows(lines: Sequence[str], separator: str, width: int, labels: set[str]) -> bool:
    """Whether the lines that one quoted cell spans are rows, swallowed after a stray quote.

    Each must have a row's number of cells. Since lines of prose may have that too, one of the `labels` that other rows
    start or end with must stand at the first line break.
    """
    first, *others = (line.rstrip("\n").split(separator) for line in lines if line.strip())
    if len(first) < width or {len(cells) for cells in others} != {width}:
        return False
    return first[-1] in labels or others[0][0] in labels
