"""Excel's XLSX workbooks, read and written with openpyxl."""

import datetime
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

from lmjax.common.errors import require
from lmjax.data.files import stored_size
from lmjax.data.reading import SkipReason
from lmjax.data.tables.cells import cell_text
from lmjax.data.tables.columns import MissingColumn, count_matching_columns
from lmjax.data.tables.grid import select_columns
from lmjax.data.tables.header import HEAD_ROWS, read_header_names
from lmjax.data.tables.table_format import RawRow, TableFormat, TableQuery, open_binary_table
from lmjax.io import limits

_OTHER_SHEETS = SkipReason("other_sheets", "sheets that have only some of the columns")
_FORMULA_ERRORS = {"#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#N/A"}
# What XLSX must escape as _xHHHH_: the characters that XML forbids, and an underscore that looks like such an escape.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_MAX_ROWS = 1_048_576
_MAX_CELL_LENGTH = 32_767
_MAX_DIGITS = 15  # Excel rounds a number that has more.
_OTHER_OUTPUTS = "Name the output .csv, .jsonl or .parquet."


class XlsxFormat(TableFormat):
    """A workbook. The sheet that is read is the one that the user names, or else the one that has the columns."""

    name = "xlsx"
    suffixes = (".xlsx",)
    signature = rb"PK\x03\x04"  # A workbook is a ZIP file.
    trusts_suffix = False  # Some programs export CSV under this suffix.
    is_binary = True

    def read_rows(self, path: Path, query: TableQuery) -> Iterator[RawRow]:
        with _open_workbook(path) as workbook:
            sheet = _choose_sheet(path, workbook, query)
            if query.options.sheet is None:
                _check_other_sheets(path, workbook, sheet, query)
            try:
                yield from select_columns(path, _read_sheet(path, workbook[sheet], query), query, is_sheet=True)
            except MissingColumn as error:
                sheets = _sheet_names(workbook)
                if len(sheets) > 1:
                    error.args = (f"{error} That is the sheet {sheet!r}, of {sheets}.",)
                raise

    def read_column_names(self, path: Path, query: TableQuery) -> Sequence[str]:
        with _open_workbook(path) as workbook:
            sheet = _choose_sheet(path, workbook, query)
            return read_header_names(path, _read_sheet(path, workbook[sheet], query), query)

    def write(self, file: IO[bytes], names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        import openpyxl

        workbook = openpyxl.Workbook(write_only=True)
        worksheet = workbook.create_sheet("Sheet1")
        content = io.BytesIO()
        try:
            for number, row in enumerate(chain([names], rows), 1):
                require(number <= _MAX_ROWS, f"XLSX holds {_MAX_ROWS:,} rows at most. {_OTHER_OUTPUTS}")
                worksheet.append([_to_cell(worksheet, value, number) for value in row])
        finally:
            workbook.save(content)  # This also deletes openpyxl's temporary file.
        file.write(content.getbuffer())


class _SheetScore(NamedTuple):
    """How well a sheet suits a query. The higher tuple is the better."""

    num_matching_columns: int
    num_cells_in_head: int


@contextmanager
def _open_workbook(path: Path) -> Iterator[Any]:
    import openpyxl

    with open_binary_table(path, "XLSX workbook", "Save it again as XLSX or CSV.") as file:
        unpacked_size = sum(part.file_size for part in ZipFile(file).infolist())
        limits.check_unpacked(unpacked_size, stored_size(path), path)
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as workbook:
            yield workbook


def _sheet_names(workbook: Any) -> list[str]:
    return [worksheet.title for worksheet in workbook.worksheets]


def _choose_sheet(path: Path, workbook: Any, query: TableQuery) -> str:
    sheets = _sheet_names(workbook)
    chosen = query.options.sheet
    if chosen is None:
        return max(sheets, key=lambda sheet: _score_sheet(path, workbook[sheet], query))
    require(chosen in sheets, f"{path} has no sheet {chosen!r}. Set `sheet` to one of {sheets}.")
    return chosen


def _check_other_sheets(path: Path, workbook: Any, chosen: str, query: TableQuery) -> None:
    """Refuses a workbook in which several sheets have all the columns, and records those that have some."""
    num_matches = {
        sheet: _score_sheet(path, workbook[sheet], query).num_matching_columns for sheet in _sheet_names(workbook)
    }
    complete = [sheet for sheet, count in num_matches.items() if count == len(query.columns)]
    require(len(complete) < 2, f"{path} has the columns in the sheets {complete}. Choose one with `sheet`.")
    for sheet, count in num_matches.items():
        if sheet != chosen and count > 0:
            query.reading.record_skip(_OTHER_SHEETS, f"{path}, sheet {sheet!r}")


def _score_sheet(path: Path, worksheet: Any, query: TableQuery) -> _SheetScore:
    filled_rows = (row.cells for row in _read_sheet(path, worksheet, query) if any(row.cells))
    head = list(islice(filled_rows, HEAD_ROWS))
    num_matches = max((count_matching_columns(cells, query.columns) for cells in head), default=-1)
    return _SheetScore(num_matches, sum(map(len, head)))


def _read_sheet(path: Path, worksheet: Any, query: TableQuery) -> Iterator[RawRow]:
    """Streams all of a sheet's rows. Their `all_columns` have the typed values, under empty names."""
    from openpyxl.utils.escape import unescape

    max_rows = limits.current().dimension
    worksheet.reset_dimensions()  # Some writers state a smaller size than the sheet has.
    for line, values in enumerate(worksheet.values, 1):
        if line > max_rows:
            raise limits.limit_error("dimension", path, "a row's number")
        values = [unescape(value) if isinstance(value, str) else value for value in values]
        cells = [_sheet_cell_text(value, query) for value in values]
        if query.keep_all_columns:
            yield RawRow(line, cells, [("", value) for value in values])
        else:
            yield RawRow(line, cells)


def _sheet_cell_text(value: Any, query: TableQuery) -> str:
    """Returns a value's text. A formula's error, such as #N/A, stands for a missing value."""
    text = cell_text(value)
    if text in _FORMULA_ERRORS and not query.reading.uses_v1_rules:
        return ""
    return text


def _to_cell(worksheet: Any, value: Any, row_number: int) -> Any:
    """Returns the value itself if a sheet can hold it, and else a cell of text."""
    from openpyxl.cell import WriteOnlyCell

    if _is_native_value(value):
        return value
    text = _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", cell_text(value))
    require(
        len(text) <= _MAX_CELL_LENGTH,
        f"Row {row_number:,} has a text of over {_MAX_CELL_LENGTH:,} characters, which XLSX cannot hold."
        f" {_OTHER_OUTPUTS}",
    )
    cell = WriteOnlyCell(worksheet, text.encode(errors="backslashreplace").decode())
    cell.data_type = "s"  # openpyxl takes a text that starts with "=" for a formula.
    return cell


def _is_native_value(value: Any) -> bool:
    """Returns whether a sheet holds the value as a number, a time or an empty cell, without a loss."""
    match value:
        case int():
            return abs(value) < 10**_MAX_DIGITS
        case float():
            return math.isfinite(value)
        case datetime.datetime() | datetime.time():
            return value.tzinfo is None
        case datetime.date() | datetime.timedelta() | None:
            return True
    return False
