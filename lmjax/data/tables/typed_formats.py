"""Reads the table formats whose cells have types (JSON, XLSX and Parquet) as text."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

from lmjax.common.errors import UserError, require
from lmjax.data.files import open_seekable, read_lines, read_whole_text, stored_size, uncompressed_suffix
from lmjax.data.reading import SkipReason
from lmjax.data.tables.columns import HEAD_ROWS, MissingColumn, Query, Record, count_matching_columns, locate, select
from lmjax.io import limits
from lmjax.io.json_text import json_value

_BATCH_ROWS, _BATCH_BYTES = 1024, 1 << 28
_SHEET_ERRORS = {"#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#N/A"}
_OTHER_SHEETS = SkipReason("other_sheets", "sheets that have only some of the columns")
_BETWEEN_VALUES = re.compile(r"[\s,]*")


class _WrittenFloat(float):
    """A JSON number that keeps its spelling, so that the label 1.10 does not become 1.1."""

    def __init__(self, text: str) -> None:
        self.text = text


_DECODER = json.JSONDecoder(parse_float=_WrittenFloat, strict=False)


def read_json_table(path: Path, query: Query, encoding: str | None) -> Iterator[Record]:
    """Streams the wanted values of each object. An object without any key is an empty row."""
    names: list[str] = []
    empty_lines: list[int] = []
    for line, record in _json_rows(path, query, encoding):
        require(isinstance(record, dict), f'{path}, line {line}: a row must be a JSON object, such as {{"text": "…"}}.')
        if not record:
            empty_lines.append(line)
            continue
        if query.keep_empty:
            yield from (Record(empty_line, [""] * len(query.columns)) for empty_line in empty_lines)
        empty_lines.clear()
        if list(record) != names:
            if names and (
                missing := [column for column in query.columns if not count_matching_columns(record, [column])]
            ):
                raise UserError(f"{path}, line {line}: the row has no {missing[0]!r}. Complete or remove it.")
            names = list(record)
            keys = [names[locate(path, names, column)] for column in query.columns]
        yield _record(line, record, keys, query)
    require(names, f"{path} is empty.")


def _json_rows(path: Path, query: Query, encoding: str | None) -> Iterator[tuple[int, Any]]:
    """Streams a file's values; or the rows of its one object of columns, as pandas writes a table by default."""
    values = read_json_values(path, encoding)
    head = list(islice(values, 2))
    if len(head) > 1 or not head or query.reading.uses_v1_rules or not _holds_columns(path, head[0][1]):
        yield from chain(head, values)
        return
    columns = {name: list(cells.values() if isinstance(cells, dict) else cells) for name, cells in head[0][1].items()}
    for number, cells in enumerate(zip(*columns.values(), strict=True), 1):
        yield number, dict(zip(columns, cells, strict=True))


def _holds_columns(path: Path, value: Any) -> bool:
    """Whether each of an object's values has the same row labels, or in a `.json` file is a list of the same length."""
    if not isinstance(value, dict) or not value:
        return False
    if all(isinstance(cells, dict) for cells in value.values()):
        return len({tuple(cells) for cells in value.values()}) == 1
    are_lists = all(isinstance(cells, list) for cells in value.values())
    has_rows = are_lists and not any(isinstance(cell, dict) for cells in value.values() for cell in cells[:1])
    return has_rows and uncompressed_suffix(path) == ".json" and len(set(map(len, value.values()))) == 1


def _record(line: int, values: dict[str, Any], keys: Sequence[str], query: Query) -> Record:
    cells = [cell_text(values[key]) for key in keys]
    return Record(line, cells, list(values.items()) if query.keep_all_columns else ())


def read_xlsx(path: Path, query: Query, sheet: str | None) -> Iterator[Record]:
    """Streams the wanted cells of the named sheet, or else of the one that has the columns."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    def records(name: str) -> Iterator[Record]:
        book[name].reset_dimensions()  # Some writers state a smaller size than the sheet has.
        for line, values in enumerate(book[name].values, 1):
            if line > most:
                raise limits.limit_error("dimension", path, "a row's number")
            values = [unescape(value) if isinstance(value, str) else value for value in values]
            unnamed = [("", value) for value in values] if query.keep_all_columns else ()
            yield Record(line, [_sheet_text(value, query) for value in values], unnamed)

    def fit(name: str) -> tuple[int, int]:
        """The wanted columns that a sheet names, and then how full its top is."""
        head = list(islice((record.cells for record in records(name) if any(record.cells)), HEAD_ROWS))
        return max((count_matching_columns(cells, query.columns) for cells in head), default=-1), sum(map(len, head))

    most, remedy = limits.current().dimension, "Save it again as XLSX or CSV."
    with _opened(path, "XLSX workbook", remedy) as file:
        limits.check_unpacked(sum(part.file_size for part in ZipFile(file).infolist()), stored_size(path), path)
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            names = [worksheet.title for worksheet in book.worksheets]
            if sheet is None:
                sheet = max(names, key=fit)
                rivals = [name for name in names if fit(name)[0] == len(query.columns)]
                require(len(rivals) < 2, f"{path} has the columns in the sheets {rivals}. Choose one with `sheet`.")
                for name in names:
                    if name != sheet and fit(name)[0] > 0:
                        query.reading.record_skip(_OTHER_SHEETS, f"{path}, sheet {name!r}")
            require(sheet in names, f"{path} has no sheet {sheet!r}. Set `sheet` to one of {names}.")
            try:
                yield from select(path, records(sheet), query, is_sheet=True)
            except MissingColumn as error:
                error.args = (f"{error} That is the sheet {sheet!r}, of {names}.",) if len(names) > 1 else error.args
                raise


def _sheet_text(value: Any, query: Query) -> str:
    """A formula's error, such as #N/A, stands for a missing value."""
    text = cell_text(value)
    return "" if text in _SHEET_ERRORS and not query.reading.uses_v1_rules else text


def read_parquet(path: Path, query: Query) -> Iterator[Record]:
    """Streams the wanted cells. A row's "line" is its number, from 1."""
    import pyarrow.parquet

    def records() -> Iterator[dict[str, Any]]:
        unpacked = 0
        wanted = None if query.keep_all_columns else list(dict.fromkeys(keys))
        for batch in table.iter_batches(_batch_rows(chunks), columns=wanted):
            limits.check_unpacked(unpacked := unpacked + batch.nbytes, stored, path)
            yield from batch.to_pylist()

    with _opened(path, "Parquet file", "Write it again.") as file:
        table, stored = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False), stored_size(path)
        names, groups = table.schema_arrow.names, map(table.metadata.row_group, range(table.num_row_groups))
        keys = [names[locate(path, names, column)] for column in query.columns]
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        limits.check_unpacked(sum(x.total_uncompressed_size + 4 * x.num_values for x in chunks), stored, path)
        for line, record in enumerate(records(), 1):
            yield _record(line, record, keys, query)


def _batch_rows(chunks: Sequence[Any]) -> int:
    """Each row may repeat one text that fills its column's dictionary."""
    dictionaries = (
        (x.data_page_offset - x.dictionary_page_offset) * x.total_uncompressed_size // max(x.total_compressed_size, 1)
        for x in chunks
        if x.has_dictionary_page
    )
    return max(1, _BATCH_BYTES // max([_BATCH_BYTES // _BATCH_ROWS, *dictionaries]))


def read_json_values(path: Path, encoding: str | None) -> Iterator[tuple[int, Any]]:
    """Each value with its line. JSON Lines stream; an array, or objects spread over lines, are read whole."""
    lines = ((number, line) for number, line in enumerate(read_lines(path, encoding), 1) if line.strip())
    first = next(lines, None)
    if first is None:
        return
    if first[1].lstrip().startswith("{") and first[1].rstrip().endswith("}"):
        for number, line in chain([first], lines):
            yield from _scan(path, line, number)
        return
    text = read_whole_text(path, encoding)
    if text.lstrip().startswith("["):
        require(text.rstrip().endswith("]"), f"{path}: the JSON array that opens on line {first[0]} is not closed.")
        text = text.rstrip()[:-1].replace("[", " ", 1)
        if "\n" not in text.strip():  # The rows of an array on one line are told apart by their numbers.
            yield from enumerate((value for _, value in _scan(path, text, 1)), 1)
            return
    yield from _scan(path, text, 1)


def _scan(path: Path, text: str, line: int) -> Iterator[tuple[int, Any]]:
    """The JSON values that follow one another in a text which starts on `line`."""
    start = end = 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = json_value(text, start, f"{path}, line {line}", _DECODER)
        except json.JSONDecodeError as error:
            fault = line + text.count("\n", start, min(error.pos, len(text.rstrip())))
            cause = error.msg if fault == line else f"{error.msg}, on line {fault}"
            raise UserError(f"{path}, line {line}: the row is not valid JSON ({cause}). Mend or remove it.") from None
        yield line, value


def cell_text(value: object) -> str:
    """Spells a typed value as a cell of a CSV file would hold it."""
    match value:
        case None:
            return ""
        case _WrittenFloat():
            return value.text
        case bytes():
            return value.decode(errors="backslashreplace")
        case bool() | list() | dict():
            return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


@contextmanager
def _opened(path: Path, kind: str, remedy: str) -> Iterator[IO[bytes]]:
    with open_seekable(path) as file:
        try:
            yield file
        except (UserError, MemoryError):
            raise
        except Exception as error:  # openpyxl and pyarrow raise many kinds
            raise UserError(f"{path} is not a readable {kind} ({str(error)[:200]}). {remedy}") from None
