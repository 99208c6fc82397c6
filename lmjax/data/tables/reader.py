"""The table reader that every task uses: CSV, TSV, JSON Lines, XLSX and Parquet, as people save them."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from lmjax.common.errors import UserError, require
from lmjax.config.settings import settings
from lmjax.data.files import open_binary, uncompressed_suffix
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.cells import FORMULA_START, number_readings
from lmjax.data.tables.columns import MissingColumn, Query, Record
from lmjax.data.tables.delimited import Dialect, find_separator, read_delimited
from lmjax.data.tables.typed_formats import read_json_table, read_parquet, read_xlsx
from lmjax.io import limits

__all__ = ["MissingColumn", "Row", "TableOptions", "column_names", "read_table", "table_format"]

TABLE_FORMATS = ("csv", "tsv", "json", "jsonl", "xlsx", "parquet")
FORMAT_BY_SUFFIX = {f".{name}": name for name in TABLE_FORMATS} | {
    ".tab": "tsv",
    ".jsonlines": "jsonl",
    ".ndjson": "jsonl",
}
_FORMULA_GUARD = re.compile(f"'(?={FORMULA_START})")
_NO_SUCH_COLUMN = "\0"  # Asking for it raises `MissingColumn`, which lists the header.
_ZIP_SIGNATURE = b"PK\x03\x04"  # An XLSX workbook is a ZIP file.
_OLD_EXCEL_SIGNATURE = b"\xd0\xcf\x11\xe0"


@settings
class TableOptions:
    """How a table is read. Whatever is None is worked out from the file."""

    data_format: str | None = None
    """The file's format, such as csv, jsonl, lines, fasttext or conll; recognised by default."""
    separator: str | None = None
    """The character between cells, or 'tab'; detected by default."""
    encoding: str | None = None
    """The file's encoding, such as utf-8 or cp1252; detected by default."""
    quoted: bool | None = None
    """Whether double quotes wrap cells (True) or are ordinary characters (False); detected by default."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, which settles a number such as 1,234; detected by default."""
    sheet: str | None = None
    """The sheet of a workbook to read; by default the one that has the columns."""


@dataclass(frozen=True)
class Row:
    """The wanted cells of one row, and the line on which it starts."""

    path: Path
    line: int
    cells: tuple[str, ...]
    decimal_mark: Callable[[int], str | None] = field(default=lambda index: ".", compare=False, repr=False)
    """It gives the decimal mark of a wanted column, or None if nothing shows it."""
    all_columns: Sequence[tuple[str, Any]] = ()
    """Every column's name and value, if they were asked for."""

    @property
    def where(self) -> str:
        return f"{self.path}, line {self.line}"

    def number(self, index: int) -> float:
        """A cell as a finite number, written with a decimal point or a decimal comma."""
        cell = self.cells[index]
        readings = number_readings(cell)
        require(readings, f"{self.where}: {cell!r} is not a finite number.")
        if len(set(readings.values())) == 1:
            return readings.popitem()[1]
        mark = self.decimal_mark(index)
        if mark is None:
            raise UserError(
                f"{self.where}: {cell!r} may be {readings[',']:g} or {readings['.']:g}."
                " Set `decimal=comma` for the first, or `decimal=point` for the second."
            )
        return readings[mark]


def read_table(
    path: Path,
    columns: Sequence[str],
    options: TableOptions = TableOptions(),
    header: Sequence[str] | None = None,
    reading: ReadingContext | None = None,
    keep_empty: bool = False,
    keep_all_columns: bool = False,
) -> Iterator[Row]:
    """Streams the rows, with the `columns` in the order asked.

    `header` names the columns of a file that has no header row, and `reading` counts what is left out. `keep_empty`
    also gives the empty rows between filled ones. `keep_all_columns` puts all of a row's columns in `Row.whole`.
    """
    query = Query(columns, header, reading or ReadingContext(), keep_empty, keep_all_columns)
    form = _content_format(path, options)

    @cache
    def decimal_mark(index: int) -> str | None:
        return _decimal_mark(path, form, query, options, index)

    may_be_written_by_lmjax = form in ("csv", "tsv") and options.quoted is not False
    has_formula_guards = may_be_written_by_lmjax and _dialect(path, form, query, options).has_bom
    most = limits.current().field
    for line, cells, whole in _records(path, form, query, options):
        if any(len(cell) > most for cell in cells):
            raise limits.limit_error("field", f"{path}, line {line}", "a cell's length")
        if has_formula_guards:
            cells = [_unguarded(cell) for cell in cells]
            whole = [(_unguarded(name), value and _unguarded(value)) for name, value in whole]
        yield Row(path, line, tuple(map(str.strip, cells)), decimal_mark, whole)


def column_names(path: Path, options: TableOptions = TableOptions(), likely: Sequence[str] = ()) -> tuple[str, ...]:
    """Gives the names in a table's header: the row with most of the `likely` names, or the first that is no title."""
    try:
        next(read_table(path, [_NO_SUCH_COLUMN, *likely], options), None)
    except MissingColumn as missing:
        return missing.found
    return ()


def table_format(path: Path, options: TableOptions = TableOptions()) -> str | None:
    """The table format that `data_format` or a file's name stands for, or None if neither names one."""
    if options.data_format:
        return options.data_format if options.data_format in TABLE_FORMATS else None
    suffix = uncompressed_suffix(path)
    return "xlsx" if suffix == ".xls" else FORMAT_BY_SUFFIX.get(suffix)


def is_binary_table(path: Path) -> bool:
    """Whether a file is a workbook or a Parquet file, which have no encoding to find."""
    return _start(path).startswith((_ZIP_SIGNATURE, b"PAR1", _OLD_EXCEL_SIGNATURE))


def _start(path: Path) -> bytes:
    require(not path.is_fifo(), f"{path} is a pipe, but a table is read more than once. Save it to a file first.")
    with open_binary(path) as file:
        return file.read(64)


def _content_format(path: Path, options: TableOptions) -> str:
    """The format of a file that is read as a table, whatever its name."""
    start = _start(path)
    if start.startswith(_OLD_EXCEL_SIGNATURE):
        raise UserError(f"{path} is an Excel 97-2003 workbook, or has a password. Save it as XLSX or CSV.")
    if options.data_format in TABLE_FORMATS:
        return str(options.data_format)
    named = FORMAT_BY_SUFFIX.get(uncompressed_suffix(path))
    if start.startswith(_ZIP_SIGNATURE):
        return "xlsx"
    if named == "parquet" or start.startswith(b"PAR1\x15"):
        return "parquet"
    if named in ("json", "jsonl") or re.match(rb'[\s\[]*\{\s*"', start):
        return "json"
    return "csv"


def _dialect(path: Path, form: str, query: Query, options: TableOptions) -> Dialect:
    separator = options.separator or ("\t" if form == "tsv" else None)
    has_bom = _start(path).startswith(codecs.BOM_UTF8) and not query.reading.uses_v1_rules
    return Dialect(separator, options.encoding, options.quoted, has_bom)


def _records(path: Path, form: str, query: Query, options: TableOptions) -> Iterator[Record]:
    if form == "xlsx":
        return read_xlsx(path, query, options.sheet)
    if form == "parquet":
        return read_parquet(path, query)
    if form in ("json", "jsonl"):
        return read_json_table(path, query, options.encoding)
    return read_delimited(path, query, _dialect(path, form, query, options))


def _unguarded(cell: str) -> str:
    """Takes off the apostrophe that lmjax's CSV files put before a text that a spreadsheet would run as a formula."""
    return cell[1:] if _FORMULA_GUARD.match(cell) else cell


def _decimal_mark(path: Path, form: str, query: Query, options: TableOptions, index: int) -> str | None:
    """Settles numbers such as 1.200 and 1,200 in one column, by the first of its numbers that has only one reading."""
    if options.decimal:
        return "," if options.decimal == "comma" else "."
    has_whole_numbers = has_commas = False
    for record in _records(path, form, replace(query, keep_all_columns=False), options):
        cell = record.cells[index].strip()
        readings = number_readings(cell)
        if len(readings) == 1:
            return readings.popitem()[0]
        has_whole_numbers |= cell.lstrip("+-").isdecimal()
        has_commas |= "," in cell
    if has_commas:
        return None
    if form not in ("csv", "tsv") or query.reading.uses_v1_rules:
        return "."
    # Where commas part the cells, a point is decimal; but 950 beside 1.200 would then have been written as 950.000.
    separator, _ = find_separator(path, query, _dialect(path, form, query, options))
    return "." if separator == "," and not has_whole_numbers else None
