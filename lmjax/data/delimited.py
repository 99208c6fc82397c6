"""Splits CSV, TSV and their kin into rows, working out the separator and whether cells are quoted."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from lmjax import limits
from lmjax.data.files import read_lines
from lmjax.data.table_columns import HEAD_ROWS, Record, count_named, select, warn
from lmjax.errors import UserError, require

_SEPARATORS = "\t,;|"
_ONE_COLUMN = "\x1f"  # No text holds it, so splitting on it leaves a line whole.
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\n])"?[\s,;]*', re.IGNORECASE)
_QUOTED_CELL = re.compile(r'"(?:[^"]++|"")*+"')


def read_delimited(
    path: Path,
    columns: Sequence[str],
    header: Sequence[str] | None,
    separator: str | None,
    encoding: str | None,
    quoted: bool | None,
) -> Iterator[Record]:
    csv.field_size_limit(2**31 - 1)
    head = list(islice(read_lines(path, encoding), HEAD_ROWS))
    declared = _SEPARATOR_LINE.fullmatch(head[0]) if head else None

    def lines() -> Iterator[str]:
        for index, line in enumerate(read_lines(path, encoding)):
            yield "\n" if declared and index == 0 else line

    if separator is not None:
        separator = "\t" if separator.lower() in ("tab", r"\t") else separator
        require(
            len(separator) == 1 and separator not in '"\r\n',
            f"--separator={separator!r} cannot separate cells. Give one character, or 'tab'.",
        )
    separator = separator or (declared[1] if declared else None)
    separator, width = _layout(head, separator or _SEPARATORS + _ONE_COLUMN, columns, header, quoted)
    if quoted is False or (
        quoted is None and separator in ("\t", _ONE_COLUMN) and not _is_quoted(path, lines, separator, width)
    ):
        rows = (line.rstrip("\n").split(separator) if line.strip() else [] for line in lines())
        records: Iterable[Record] = enumerate(rows, 1)
    else:
        records = _parse(path, lines(), separator, width if quoted is None else 0)
    return select(path, records, columns, header)


def _layout(
    head: Sequence[str], separators: str, columns: Sequence[str], header: Sequence[str] | None, quoted: bool | None
) -> tuple[str, int]:
    """The separator that shows the wanted columns, or else splits the lines most evenly; and the cells in a row."""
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
        if (named := count_named(cells, columns)) >= (len(columns) if header else 1)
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


def _is_quoted(path: Path, lines: Callable[[], Iterator[str]], separator: str, width: int) -> bool:
    """Whether quotes wrap cells, as spreadsheets write them, or are ordinary characters, as in GLUE."""
    stray = escaped = 0  # The first line with a quote that wraps no cell, and the first with a doubled quote in a cell.
    rows_are_whole = width > 1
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
    """Rows with quoted cells. Warns of any that spans lines which would each be a row of `width` cells."""
    spanned: list[str] = []

    def remembered() -> Iterator[str]:
        further = 0
        for line in lines:
            if further := further + len(line) if spanned else 0:  # An unclosed quote would take the whole file.
                limits.check("field", further, f"{path}, line {start}", "the length of the text that a quote opens")
            spanned.append(line)
            yield line

    start, suspects = 1, []
    try:
        for cells in csv.reader(remembered(), delimiter=separator, strict=True, skipinitialspace=separator != " "):
            if len(spanned) > 1 and width:
                first, *others = (line.count(separator) + 1 for line in spanned if line.strip())
                if first >= width and set(others) == {width}:
                    suspects.append(start)
            yield start, cells if spanned[0].strip() else []
            start += len(spanned)
            spanned.clear()
    except csv.Error:
        raise UserError(
            f"{path}, line {start}: a quote opens a cell and does not close at the cell's end. Close it, and double "
            "the quotes inside it; if quotes are ordinary characters in this file, set --quoted=False."
        ) from None
    warn(
        path,
        suspects,
        "with a quoted cell that spans lines which look like rows; close the quote, or confirm with --quoted=True",
    )
