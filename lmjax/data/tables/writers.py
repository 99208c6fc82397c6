"""Writes a table in the format that its file's name says. Text stays text in each of them."""

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Any

from lmjax.common.errors import require
from lmjax.data.tables.cells import FORMULA_START
from lmjax.data.tables.typed_formats import cell_text
from lmjax.io.storage import atomic_write

Rows = Iterable[Sequence[Any]]

_FORMULA = re.compile(rf"(?![+-][\d.,]+([eE][+-]?\d+)?\Z){FORMULA_START}")  # A signed number is no formula.
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# What XLSX must escape as _xHHHH_: the characters that XML forbids, and an underscore that looks like such an escape.
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_MOST_SHEET_ROWS = 1_048_576
_LONGEST_SHEET_CELL = 32_767
_MOST_SHEET_DIGITS = 15


def write_table(path: Path, form: str, names: Sequence[str], rows: Rows) -> None:
    """Writes rows under their columns' names. `form` is csv, tsv, json, jsonl, xlsx or parquet."""
    if form in ("csv", "tsv"):
        write_text_parts(path, csv_lines(chain([names], rows), "," if form == "csv" else "\t"))
    elif form in ("json", "jsonl"):
        keys = distinct_names(names)
        write_text_parts(path, json_parts((dict(zip(keys, row, strict=True)) for row in rows), as_array=form == "json"))
    else:
        write = {"xlsx": _write_xlsx, "parquet": _write_parquet}[form]
        with atomic_write(path) as draft, _open(path, draft) as file:
            write(file, names, rows)


def write_text_parts(path: Path, parts: Iterable[str]) -> None:
    """Writes text as UTF-8, compressed if the name ends in .gz, .bz2 or .xz."""
    with atomic_write(path) as draft, _open(path, draft) as file:
        for part in parts:
            file.write(part.encode(errors="backslashreplace"))


def csv_lines(rows: Rows, separator: str = ",") -> Iterator[str]:
    """Streams CSV that spreadsheets open as UTF-8. A text that they would run as a formula gets an apostrophe."""
    yield "\ufeff"
    for row in rows:
        line = io.StringIO()
        csv.writer(line, delimiter=separator).writerow(map(_csv_cell, row))
        yield line.getvalue()


def json_parts(records: Iterable[dict[str, Any]], as_array: bool = False) -> Iterator[str]:
    """Streams the text of JSON Lines, or of one array with an object on each line."""
    lines = (json.dumps(_without_nans(record), default=cell_text) for record in records)
    if not as_array:
        yield from (line + "\n" for line in lines)
        return
    yield "["
    for number, line in enumerate(lines):
        yield (",\n" if number else "\n") + line
    yield "\n]\n"


def unused_name(name: str, taken: Iterable[str]) -> str:
    """Gives the name, or if it is taken in any letter case, the first free one of `name_2`, `name_3` and so on."""
    folded = {other.strip().casefold() for other in taken}
    candidates = chain([name], (f"{name}_{number}" for number in range(2, len(folded) + 3)))
    return next(candidate for candidate in candidates if candidate.strip().casefold() not in folded)


def distinct_names(names: Sequence[str]) -> list[str]:
    """Numbers the repeats among columns' names, for a format that cannot hold them."""
    distinct: list[str] = []
    for name in names:
        distinct.append(unused_name(name, [*names, *distinct]) if name in distinct else name)
    return distinct


def _open(path: Path, draft: Path) -> IO[bytes]:
    """Opens the temporary file `draft` for writing, with the compression that the final `path` asks for."""
    return _OPENERS.get(path.suffix.lower(), open)(draft, "wb")


def _without_nans(record: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN, which stands for a missing value in other formats."""
    return {key: None if isinstance(value, float) and math.isnan(value) else value for key, value in record.items()}


def _csv_cell(value: Any) -> str:
    text = cell_text(value)
    return f"'{text}" if _FORMULA.match(text) else text


def _write_xlsx(file: IO[bytes], names: Sequence[str], rows: Rows) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")
    remedy = "Name the output .csv, .jsonl or .parquet."

    def cell(value: Any, number: int) -> Any:
        if _fits_sheet(value):
            return value
        text = _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", cell_text(value))
        require(
            len(text) <= _LONGEST_SHEET_CELL,
            f"Row {number:,} has a text of over {_LONGEST_SHEET_CELL:,} characters, which XLSX cannot hold. {remedy}",
        )
        written = WriteOnlyCell(sheet, text.encode(errors="backslashreplace").decode())
        written.data_type = "s"  # openpyxl takes a text that starts with "=" for a formula.
        return written

    try:
        for number, row in enumerate(chain([names], rows), 1):
            require(number <= _MOST_SHEET_ROWS, f"XLSX holds {_MOST_SHEET_ROWS:,} rows at most. {remedy}")
            sheet.append([cell(value, number) for value in row])
    finally:
        whole = io.BytesIO()
        book.save(whole)  # This also deletes openpyxl's temporary file.
    file.write(whole.getbuffer())


def _fits_sheet(value: Any) -> bool:
    """Whether a sheet holds the value as it is, without a loss."""
    if isinstance(value, int):
        return abs(value) < 10**_MOST_SHEET_DIGITS
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return getattr(value, "tzinfo", None) is None
    return value is None


def _write_parquet(file: IO[bytes], names: Sequence[str], rows: Rows) -> None:
    """A column's type follows from all of its values, so the table is held in memory."""
    import pyarrow
    import pyarrow.parquet

    def column(values: Sequence[Any]) -> Any:
        try:
            return pyarrow.array(values)
        except (pyarrow.ArrowException, OverflowError, UnicodeError):
            texts = [cell_text(value).encode(errors="backslashreplace") for value in values]
            return pyarrow.array(texts, pyarrow.string())

    columns = list(zip(*rows, strict=True)) or [()] * len(names)
    pyarrow.parquet.write_table(pyarrow.table(list(map(column, columns)), names=distinct_names(names)), file)
