"""Detects whether a CSV file quotes its cells, and parses quoted cells without losing rows to a stray quote."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from lmjax.common.errors import UserError
from lmjax.data.tables.table_format import RawRow
from lmjax.io import limits

_QUOTED_CELL = re.compile(r'"(?:[^"]++|"")*+"')
# Short first and last cells are remembered as likely labels, by which rows can be told from lines of prose.
_MAX_LABELS = 1000
_MAX_LABEL_LENGTH = 50


def has_quoted_cells(
    path: Path, open_lines: Callable[[], Iterator[str]], separator: str, width: int, has_bom: bool
) -> bool:
    """Returns whether quotes wrap cells, as spreadsheets write them, or are ordinary characters, as in GLUE.

    `width` is the number of cells in a row. A byte-order mark is a sign of a spreadsheet.
    """
    has_stray_quote = False  # a quote that does not wrap a cell within its line
    has_doubled_quote = False
    stray_quotes_are_in_full_rows = width > 1 and not has_bom
    for line in open_lines():
        if '"' not in line:
            continue
        cells = [cell.strip() for cell in line.split(separator)]
        for cell in cells:
            if _QUOTED_CELL.fullmatch(cell):
                has_doubled_quote = has_doubled_quote or '""' in cell[1:-1]
            elif '"' in cell:
                has_stray_quote = True
                stray_quotes_are_in_full_rows = stray_quotes_are_in_full_rows and len(cells) == width
    if not has_stray_quote:
        return True
    if stray_quotes_are_in_full_rows and not has_doubled_quote:
        return False
    try:
        for _ in parse_quoted_rows(path, open_lines(), separator):
            pass
    except UserError:
        if has_doubled_quote:
            raise
        return False
    return True


def parse_quoted_rows(path: Path, lines: Iterable[str], separator: str, expected_width: int = 0) -> Iterator[RawRow]:
    """Streams the rows of a file with quoted cells.

    With an `expected_width`, the number of cells in a row, it refuses a stray quote that joins rows into one cell.
    """
    row_lines: list[str] = []  # the lines that the row being parsed has taken so far
    line_number = 1

    def recorded_lines() -> Iterator[str]:
        continuation_length = 0
        for line in lines:
            if row_lines:  # An unclosed quote would take the whole file into memory.
                continuation_length += len(line)
                where = f"{path}, line {line_number}"
                # "field" names the limit on the length of one cell.
                limits.check("field", continuation_length, where, "the length of the text that a quote opens")
            else:
                continuation_length = 0
            row_lines.append(line)
            yield line

    labels: set[str] = set()
    is_padded = None  # whether the first row has a space after its separators, which then belongs to no cell
    try:
        for cells in csv.reader(recorded_lines(), delimiter=separator, strict=True, skipinitialspace=separator != " "):
            if cells and len(labels) < _MAX_LABELS:
                labels.update(cell for cell in (cells[0], cells[-1]) if 0 < len(cell) <= _MAX_LABEL_LENGTH)
            if len(row_lines) > 1 and _look_like_rows(row_lines, separator, expected_width, labels):
                raise UserError(
                    f"{path}, line {line_number}: a quote opens a cell that runs over {len(row_lines)} lines, each of "
                    "which looks like a row. If they are rows, close the quote or set `quoted=False`. If they are one "
                    "cell, set `quoted=True`."
                )
            if is_padded is None and len(cells) > 1:
                is_padded = f"{separator} " in row_lines[0]
            if not row_lines[0].strip(" \n"):
                cells = []
            elif not is_padded:
                cells = _restore_initial_spaces(cells, row_lines, separator)
            yield RawRow(line_number, cells)
            line_number += len(row_lines)
            row_lines.clear()
    except csv.Error:
        raise UserError(
            f"{path}, line {line_number}: a quote opens a cell and does not close at the cell's end. Close it, and "
            "double the quotes inside it; if quotes are ordinary characters in this file, set `quoted=False`."
        ) from None


def _restore_initial_spaces(cells: list[str], lines: Sequence[str], separator: str) -> list[str]:
    """Returns the cells with the spaces at the start of the unquoted ones, since character offsets count them."""
    if not any(line.startswith(" ") or f"{separator} " in line for line in lines):
        return cells
    with_spaces = next(csv.reader(lines, delimiter=separator), [])
    if [cell.lstrip(" ") for cell in with_spaces] == [cell.lstrip(" ") for cell in cells]:
        return with_spaces
    return cells


def _look_like_rows(lines: Sequence[str], separator: str, width: int, labels: set[str]) -> bool:
    """Returns whether the lines that one quoted cell spans are rows, swallowed after a stray quote.

    Each must have `width` cells. Since lines of prose may have that too, one of the `labels` that other rows start or
    end with must stand at the first line break.
    """
    if width <= 1:
        return False
    first, *others = (line.rstrip("\n").split(separator) for line in lines if line.strip())
    if len(first) < width or {len(cells) for cells in others} != {width}:
        return False
    return first[-1] in labels or others[0][0] in labels
