"""Picks the wanted columns from a grid of cells, such as a CSV file or a sheet, whose header is one of its rows."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from lmjax.common.errors import UserError
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.header import Header, filled_width, find_header, is_empty, take_head
from lmjax.data.tables.table_format import RawRow, TableQuery

_ABOVE_HEADER = SkipReason("rows_above_header", "rows above the table, taken for its title")
_REPEATED_HEADER = SkipReason("repeated_headers", "rows that repeat the table's header")
_UNNAMED_CELLS = SkipReason("unnamed_cells", "the cells of rows that go on past the last named column")


def select_columns(path: Path, rows: Iterator[RawRow], query: TableQuery, is_sheet: bool = False) -> Iterator[RawRow]:
    """Streams the wanted cells of each row under the header.

    A sheet's rows may be shorter or longer than its header. In a text file that is a sign of a wrong split.
    """
    head = take_head(path, rows)
    header = find_header(path, head, query)
    _record_title_rows(path, head, header, query.reading)

    width = filled_width(header.names)
    rows_below = (row for row in chain(head, rows) if row.line > header.line)
    for row in _data_rows(rows_below, width, query.keep_empty, is_sheet):
        cells = row.cells
        if width > 1 and header.is_in_file and cells == header.names:
            query.reading.record_skip(_REPEATED_HEADER, f"{path}, line {row.line}")
            continue
        if not (is_sheet or is_empty(row)):
            _check_cell_count(path, row, header, query.reading)
        if filled_width(cells) > width and not query.keep_empty:
            query.reading.record_skip(_UNNAMED_CELLS, f"{path}, line {row.line}")
        wanted_cells = [cells[index] if index < len(cells) else "" for index in header.indices]
        if query.keep_all_columns:
            yield RawRow(row.line, wanted_cells, _name_values(row, header.names))
        else:
            yield RawRow(row.line, wanted_cells)


def _record_title_rows(path: Path, head: Sequence[RawRow], header: Header, reading: ReadingContext) -> None:
    """Records as skipped the rows that are taken for a title, but might have been data."""
    full_width = max(filled_width(header.names), 2)
    for row in head:
        is_full_row_above = row.line < header.line and filled_width(row.cells) >= full_width
        is_title_without_header = row.line <= header.line and not header.is_in_file and not is_empty(row)
        if is_full_row_above or is_title_without_header:
            reading.record_skip(_ABOVE_HEADER, f"{path}, line {row.line}")


def _data_rows(rows: Iterable[RawRow], width: int, keep_empty: bool, is_sheet: bool) -> Iterator[RawRow]:
    """Yields the filled rows, and with `keep_empty` the empty ones between them.

    A blank line in a text file of several columns is never a row.
    """
    empty_lines: list[int] = []
    for row in rows:
        is_empty_text = width == 1 and row.cells == [""] and not is_sheet  # A file of one column writes it as `""`.
        if is_empty_text or not is_empty(row):
            yield from (RawRow(line, []) for line in empty_lines)
            empty_lines.clear()
            yield row
        elif keep_empty and (is_sheet or width == 1 or len(row.cells) > 1):
            empty_lines.append(row.line)


def _check_cell_count(path: Path, row: RawRow, header: Header, reading: ReadingContext) -> None:
    """Refuses a line with too few or too many cells, which may stand under the wrong names."""
    num_cells = len(row.cells)
    last_wanted = max(header.indices, default=-1)
    if num_cells <= last_wanted:
        raise UserError(
            f"{path}, line {row.line}: the row has {num_cells} of {filled_width(header.names)} cells, and so no "
            f"{header.names[last_wanted]!r}. Complete or remove it; if the file is split wrongly, set `separator` or "
            "`quoted=True|False`."
        )
    num_columns = len(header.names)
    if num_cells > num_columns and filled_width(row.cells) > num_columns and not reading.uses_v1_rules:
        raise UserError(
            f"{path}, line {row.line}: the row has {filled_width(row.cells)} cells, and the table has "
            f"{num_columns} columns. Put quotes around a text that holds the separator, or name the further "
            "column in the header; if the file is split wrongly, set `separator` or `quoted=True|False`."
        )


def _name_values(row: RawRow, names: Sequence[str]) -> list[tuple[str, Any]]:
    """Pairs each of a row's values with its column's name. A missing name is empty, and a missing value is None."""
    typed_values = [value for _, value in row.all_columns]
    values = typed_values or row.cells
    width = max(filled_width(names), filled_width(row.cells))
    return [(name or "", value) for name, value in zip_longest(names[:width], values[:width])]
