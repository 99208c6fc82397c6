"""Finds the header in a grid of cells, such as a CSV file or a sheet. It may be below a title, or absent."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice, takewhile
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import require
from lmjax.data.tables.columns import column_indices, count_matching_columns, normalize_name
from lmjax.data.tables.table_format import RawRow, TableQuery

HEAD_ROWS = 100
"""The number of filled rows among which a header is looked for."""

_MAX_TITLE_ROWS = 5
_USUAL_NAMES = {"text", "label", "labels", "sentence", "body", "category", "class", "target", "score", "question"}


class Header(NamedTuple):
    """The names of a table's columns, and where its rows and the wanted columns are."""

    line: int
    """The rows come after this line. In a file without a header it is the title's last line, or 0."""
    names: Sequence[str]
    indices: Sequence[int]
    """The index of each wanted column."""
    is_in_file: bool = True
    """Whether the names are a row of the file, and not the caller's or made-up numbers."""


def is_empty(row: RawRow) -> bool:
    """Returns whether all of a row's cells are blank."""
    return not any(map(str.strip, row.cells))


def filled_width(cells: Sequence[str]) -> int:
    """Returns the number of cells up to the last that is not blank."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def take_head(path: Path, rows: Iterator[RawRow]) -> list[RawRow]:
    """Takes from the iterator the rows among which the header stands, starting at the first that is not empty."""
    from_first_filled = dropwhile(is_empty, rows)
    head: list[RawRow] = []
    num_filled = 0
    while num_filled < HEAD_ROWS:
        more = list(islice(from_first_filled, HEAD_ROWS - num_filled))
        if not more:
            break
        head += more
        num_filled += sum(not is_empty(row) for row in more)
    require(head, f"{path} is empty.")
    return head


def read_header_names(path: Path, rows: Iterator[RawRow], query: TableQuery) -> Sequence[str]:
    """Returns the cells of the row that is likeliest to be the header, even if it lacks the wanted columns."""
    filled_rows = [row for row in take_head(path, rows) if not is_empty(row)]
    return _likeliest_header_row(filled_rows, query).cells


def find_header(path: Path, head: Sequence[RawRow], query: TableQuery) -> Header:
    """Returns the header that a table's first rows show. It raises `MissingColumn` if that lacks a wanted column."""
    rows = [row for row in head if not is_empty(row)]
    if query.has_numbered_columns:
        header = _header_for_numbers(rows, query.columns)
        if header:
            return header
    if query.header and _needs_given_header(rows, query.header, query.columns):
        indices = column_indices(path, query.header, query.columns)
        return Header(_last_title_line(rows, len(query.header)), query.header, indices, is_in_file=False)
    row = _likeliest_header_row(rows, query)
    return Header(row.line, row.cells, column_indices(path, row.cells, query.columns))


def _needs_given_header(rows: Sequence[RawRow], header: Sequence[str], columns: Sequence[str]) -> bool:
    """Returns whether the caller's header fits the rows, and none of the rows names all the wanted columns."""
    fits = any(len(row.cells) >= len(header) for row in rows)
    return fits and all(count_matching_columns(row.cells, columns) < len(columns) for row in rows)


def _likeliest_header_row(rows: Sequence[RawRow], query: TableQuery) -> RawRow:
    """Returns the row that names the most wanted columns. Among equals, it is the first that is wider than a title."""
    num_matches = [count_matching_columns(row.cells, query.columns) for row in rows]
    widths = [filled_width(row.cells) for row in rows]
    usual_width = _commonest(widths)
    min_header_width = usual_width // 2 + 1
    if max(num_matches):
        min_header_width = min(usual_width, 2)
    position = max(range(len(rows)), key=lambda index: (num_matches[index], widths[index] >= min_header_width))

    # Below many full rows, a match is a cell of data that happens to spell a column's name.
    full_rows_above = [rows[index] for index in range(position) if widths[index] >= max(usual_width, 2)]
    num_rows_below = len(rows) - position - 1
    is_among_data = len(full_rows_above) > max(1, min(num_rows_below, _MAX_TITLE_ROWS))
    if is_among_data and usual_width > 2 and not query.reading.uses_v1_rules:
        return full_rows_above[0]
    return rows[position]


def _last_title_line(rows: Sequence[RawRow], width: int) -> int:
    """Returns the last line of the title above a table without a header, or 0. A title's rows have one cell each."""
    title_rows = list(takewhile(lambda row: filled_width(row.cells) == 1, rows[:-1]))
    if title_rows and width > 2:
        return title_rows[-1].line
    return 0


def _header_for_numbers(rows: Sequence[RawRow], columns: Sequence[str]) -> Header | None:
    """Returns the header for columns that are chosen by their numbers from 1.

    The result is None where the numbers must be names, as in the header 0, 1, 2 that pandas writes.
    """
    width = _commonest([len(row.cells) for row in rows])
    first_row = next(row for row in rows if len(row.cells) == width)
    first_cells = [cell.strip() for cell in first_row.cells if cell.strip()]
    is_pandas_header = width > 1 and first_cells == [str(number) for number in range(len(first_cells))]
    indices = [int(column) - 1 for column in columns]
    if max(indices) >= width or is_pandas_header:
        return None

    # A cell such as "label" marks the first row as a header, unless it recurs in other rows, as a class would.
    other_cells: set[str] = set()
    for row in rows:
        if row is not first_row:
            other_cells.update(row.cells)
    if any(normalize_name(cell) in _USUAL_NAMES and cell not in other_cells for cell in first_row.cells):
        return Header(first_row.line, first_row.cells, indices)
    names = [str(number) for number in range(1, width + 1)]
    return Header(_last_title_line(rows, width), names, indices, is_in_file=False)


def _commonest(widths: Sequence[int]) -> int:
    return Counter(widths).most_common(1)[0][0]
