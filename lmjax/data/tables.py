"""The table reader that every task uses: CSV, TSV, JSON Lines, XLSX and Parquet, as people save them."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

from lmjax import limits
from lmjax.data.delimited import read_delimited
from lmjax.data.files import open_binary, plain_suffix
from lmjax.data.reading import Reading
from lmjax.data.table_columns import MissingColumn, Record
from lmjax.data.table_formats import read_json_table, read_parquet, read_xlsx
from lmjax.errors import UserError, require
from lmjax.settings import settings

__all__ = ["MissingColumn", "Row", "TableOptions", "read_table"]

TABLE_FORMATS = ("csv", "tsv", "json", "jsonl", "xlsx", "parquet")

_PLAIN_SIGNS = str.maketrans("−－＋．，", "--+.,")
_NUMBERS = {
    mark: re.compile(rf"[+-]?([1-9]\d{{0,2}}([{other}\s'’]\d{{3}})+|\d+|(?=[{mark}]\d))([{mark}]\d*)?([eE][+-]?\d+)?")
    for mark, other in (".,", ",.")
}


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
    """The wanted cells of one row, and where it starts. `decimal_mark` gives a column's mark, where it is known."""

    path: Path
    line: int
    cells: tuple[str, ...]
    decimal_mark: Callable[[int], str | None] = field(default=lambda index: None, compare=False, repr=False)

    @property
    def where(self) -> str:
        return f"{self.path}, line {self.line}"

    def number(self, index: int) -> float:
        """A cell as a finite number, written with a decimal point or a decimal comma."""
        cell = self.cells[index]
        readings = _readings(cell)
        require(readings, f"{self.where}: {cell!r} is not a finite number.")
        if len(set(readings.values())) == 1:
            return readings.popitem()[1]
        mark = self.decimal_mark(index)
        require(
            mark or "." in cell,
            f"{self.where}: {cell!r} may be {readings[',']} or {readings['.']}. Set --decimal=comma|point.",
        )
        return readings[mark or "."]


def read_table(
    path: Path,
    columns: Sequence[str],
    options: TableOptions = TableOptions(),
    header: Sequence[str] | None = None,
    reading: Reading | None = None,
    keep_empty: bool = False,
) -> Iterator[Row]:
    """Streams the rows, with the `columns` in the order asked. `header` names the columns of a file without one."""

    @cache
    def decimal_mark(index: int) -> str | None:
        if options.decimal:
            return "," if options.decimal == "comma" else "."
        column = (_readings(cells[index].strip()) for _, cells in _records(path, columns, options, header))
        return next((readings.popitem()[0] for readings in column if len(readings) == 1), None)

    most = limits.current().field
    for line, cells in _records(path, columns, options, header):
        for cell in cells:
            if len(cell) > most:
                raise limits.refusal("field", f"{path}, line {line}", "a cell's length")
        yield Row(path, line, tuple(map(str.strip, cells)), decimal_mark)


def _records(
    path: Path, columns: Sequence[str], options: TableOptions, header: Sequence[str] | None
) -> Iterator[Record]:
    require(not path.is_fifo(), f"{path} is a pipe, but a table is read more than once. Save it to a file first.")
    with open_binary(path) as file:
        start = file.read(64)
    suffix = plain_suffix(path)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise UserError(f"{path} is an Excel 97-2003 workbook, or has a password. Save it as XLSX or CSV.")
    if start.startswith(b"PK\x03\x04"):
        return read_xlsx(path, columns, header, options.sheet)
    if suffix == ".parquet" or start.startswith(b"PAR1\x15"):
        return read_parquet(path, columns)
    if suffix in (".json", ".jsonl", ".jsonlines", ".ndjson") or re.match(rb'[\s\[]*\{\s*"', start):
        return read_json_table(path, columns, options.encoding)
    return read_delimited(path, columns, header, options.separator, options.encoding, options.quoted)


def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that makes it a finite number."""
    cell = cell.translate(_PLAIN_SIGNS)
    values = {
        mark: float(re.sub(rf"[^\d{mark}eE+-]", "", cell).replace(mark, "."))
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(cell)
    }
    return {mark: value for mark, value in values.items() if math.isfinite(value)}
