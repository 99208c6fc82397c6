"""Reads chosen columns from a table in any format: CSV, TSV, JSON, JSON Lines, XLSX or Parquet."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from lmjax.common.errors import UserError, require
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.cells import parse_number
from lmjax.data.tables.columns import count_matching_columns, visible_names
from lmjax.data.tables.options import DEFAULT_OPTIONS, TableOptions
from lmjax.data.tables.registry import detect_table_format
from lmjax.data.tables.table_format import TableFormat, TableQuery
from lmjax.io import limits
from lmjax.io.memory_tables import MemoryFile


@dataclass(frozen=True)
class Row:
    """The wanted cells of one row, and the line on which it starts."""

    path: Path
    line: int
    cells: tuple[str, ...]
    decimal_mark: Callable[[int], str | None] = field(default=lambda index: ".", compare=False, repr=False)
    """A function from an index in `cells` to that column's decimal mark, or to None if nothing shows the mark."""
    all_columns: Sequence[tuple[str, Any]] = ()
    """Every column's name and value, if they were asked for."""

    @property
    def where(self) -> str:
        """The row's place, for messages."""
        return _place(self.path, self.line)

    def number(self, index: int) -> float:
        """Returns a cell as a finite number. It may be written with a decimal point or a decimal comma."""
        cell = self.cells[index]
        value_by_mark = parse_number(cell)
        values = set(value_by_mark.values())
        require(values, f"{self.where}: {cell!r} is not a finite number.")
        if len(values) == 1:
            return values.pop()
        mark = self.decimal_mark(index)
        if mark is None:
            raise UserError(
                f"{self.where}: {cell!r} may be {value_by_mark[',']:g} or {value_by_mark['.']:g}."
                " Set `decimal=comma` for the first, or `decimal=point` for the second."
            )
        return value_by_mark[mark]


def read_table(
    path: Path,
    columns: Sequence[str],
    options: TableOptions = DEFAULT_OPTIONS,
    header: Sequence[str] | None = None,
    reading: ReadingContext | None = None,
    keep_empty: bool = False,
    keep_all_columns: bool = False,
    keep_spaces: bool = False,
    optional_columns: Sequence[str] = (),
) -> Iterator[Row]:
    """Streams the rows, with the `columns` in the order asked. It raises `MissingColumn` if the table lacks one.

    `header` names the columns of a file that has no header row, and `reading` records what is skipped. `keep_empty`
    also yields the empty rows between filled ones. `keep_all_columns` fills each row's `all_columns`.
    `keep_spaces` leaves the white space around the cells. A JSON row may lack the `optional_columns`.
    """
    query = TableQuery(
        columns,
        options,
        header=header,
        reading=reading or ReadingContext(),
        keep_empty=keep_empty,
        keep_all_columns=keep_all_columns,
        optional_columns=optional_columns,
    )
    file_format = detect_table_format(path, options)
    decimal_mark = cache(partial(_find_decimal_mark, path, file_format, query))
    max_length = limits.current().field
    for line, cells, all_columns in file_format.read_rows(path, query):
        if any(len(cell) > max_length for cell in cells):
            raise limits.limit_error("field", _place(path, line), "a cell's length")
        if not keep_spaces:
            cells = [cell.strip() for cell in cells]
        yield Row(path, line, tuple(cells), decimal_mark, all_columns)


def column_names(path: Path, options: TableOptions = DEFAULT_OPTIONS, likely: Sequence[str] = ()) -> tuple[str, ...]:
    """Returns the names in a table's header: the row with most of the `likely` names, or the first that is no title."""
    file_format = detect_table_format(path, options)
    return visible_names(file_format.read_column_names(path, TableQuery(likely, options)))


def has_column(path: Path, options: TableOptions, known: Sequence[str], name: str) -> bool:
    """Returns whether a table has an optional column. The `known` columns show which sheet and row hold its header."""
    names = column_names(path, options, likely=[name, *known])
    return count_matching_columns(names, [name]) > 0


def _place(path: Path, line: int) -> str:
    if isinstance(path, MemoryFile):  # Python counts rows from 0.
        return f"{path}, row {line - 1}"
    return f"{path}, line {line}"


def _find_decimal_mark(path: Path, file_format: TableFormat, query: TableQuery, index: int) -> str | None:
    """Returns the decimal mark of a column, which settles numbers such as 1.200 and 1,200, or None if it is unclear.

    The first of the column's numbers that can be read in only one way decides.
    """
    if query.options.decimal_mark:
        return query.options.decimal_mark
    has_integers = False
    has_commas = False
    for row in file_format.read_rows(path, replace(query, keep_all_columns=False)):
        cell = row.cells[index].strip()
        possible_marks = list(parse_number(cell))
        if len(possible_marks) == 1:
            return possible_marks[0]
        has_integers = has_integers or cell.lstrip("+-").isdecimal()
        has_commas = has_commas or "," in cell
    if has_commas:
        return None
    if query.reading.uses_v1_rules or file_format.is_point_decimal(path, query, has_integers):
        return "."
    return None
