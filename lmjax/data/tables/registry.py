"""The list of table formats, and the choice of one for a file."""

import re
from pathlib import Path

from lmjax.common.errors import UserError, require
from lmjax.data.files import open_binary, uncompressed_suffix
from lmjax.data.tables.csv_format import CsvFormat, TsvFormat
from lmjax.data.tables.json_format import JsonFormat, JsonLinesFormat
from lmjax.data.tables.options import DEFAULT_OPTIONS, TableOptions
from lmjax.data.tables.parquet_format import ParquetFormat
from lmjax.data.tables.table_format import TableFormat
from lmjax.data.tables.xlsx_format import XlsxFormat
from lmjax.io.memory_tables import MemoryFile

_FORMATS = (
    CsvFormat(),
    TsvFormat(),
    JsonFormat(),
    JsonLinesFormat(),
    XlsxFormat(),
    ParquetFormat(),
)
TABLE_FORMATS: dict[str, TableFormat] = {each.name: each for each in _FORMATS}
"""Every table format, by its name."""
FORMAT_BY_SUFFIX = {suffix: each.name for each in _FORMATS for suffix in each.suffixes}
"""The name of the format that each file suffix stands for."""

_SIGNATURE_BYTES = 64
_OLD_EXCEL_SIGNATURE = b"\xd0\xcf\x11\xe0"


def table_format(path: Path, options: TableOptions = DEFAULT_OPTIONS) -> str | None:
    """Returns the name of the table format that `data_format` or the file's suffix stands for, or else None.

    The file is not opened.
    """
    if isinstance(path, MemoryFile):  # `data_format` is then meant for another setting's files.
        return ParquetFormat.name
    if options.data_format in TABLE_FORMATS:
        return options.data_format
    if options.data_format:
        return None
    suffix = uncompressed_suffix(path)
    if suffix == ".xls":  # It is often a misnamed XLSX or CSV file, and is refused with advice where it is not.
        return XlsxFormat.name
    return FORMAT_BY_SUFFIX.get(suffix)


def detect_table_format(path: Path, options: TableOptions) -> TableFormat:
    """Returns the format in which to read a table: by `data_format`, or its content, or its suffix, or else CSV."""
    if isinstance(path, MemoryFile):
        return TABLE_FORMATS[ParquetFormat.name]
    start = _read_start(path)
    if start.startswith(_OLD_EXCEL_SIGNATURE):
        raise UserError(f"{path} is an Excel 97-2003 workbook, or has a password. Save it as XLSX or CSV.")
    if options.data_format in TABLE_FORMATS:
        return TABLE_FORMATS[options.data_format]
    for candidate in _FORMATS:
        if candidate.signature and re.match(candidate.signature, start):
            return candidate
    suffix = uncompressed_suffix(path)
    for candidate in _FORMATS:
        if candidate.trusts_suffix and suffix in candidate.suffixes:
            return candidate
    return TABLE_FORMATS[CsvFormat.name]


def is_binary_table(path: Path) -> bool:
    """Returns whether a file is a table that is not text, such as a workbook, and so has no encoding to detect."""
    if _read_start(path).startswith(_OLD_EXCEL_SIGNATURE):
        return True
    return detect_table_format(path, DEFAULT_OPTIONS).is_binary


def _read_start(path: Path) -> bytes:
    require(not path.is_fifo(), f"{path} is a pipe, but a table is read more than once. Save it to a file first.")
    with open_binary(path) as file:
        return file.read(_SIGNATURE_BYTES)
