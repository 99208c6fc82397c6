"""Tables in JSON: an object for each row, on its own line or in one array, or pandas' one object of columns."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from lmjax.common.errors import UserError, require
from lmjax.data.files import uncompressed_suffix
from lmjax.data.json_files import read_json_values
from lmjax.data.tables.cells import cell_text
from lmjax.data.tables.columns import column_indices, count_matching_columns, distinct_names
from lmjax.data.tables.table_format import RawRow, TableFormat, TableQuery
from lmjax.data.text_files import write_utf8


class JsonFormat(TableFormat):
    """JSON, which is written as one array of objects. Any of the layouts is read."""

    name = "json"
    suffixes: tuple[str, ...] = (".json",)
    signature = rb'[\s\[]*\{\s*"'
    writes_array = True

    def read_rows(self, path: Path, query: TableQuery) -> Iterator[RawRow]:
        names: list[str] = []
        empty_lines: list[int] = []  # An object without any key is an empty row.
        required_columns = [column for column in query.columns if column not in query.optional_columns]
        for line, row in _read_objects(path, query):
            if not row:
                empty_lines.append(line)
                continue
            if query.keep_empty:
                yield from (RawRow(empty_line, [""] * len(query.columns)) for empty_line in empty_lines)
            empty_lines.clear()
            if list(row) != names:
                if names:
                    _check_later_row(row, required_columns, f"{path}, line {line}")
                names = list(row)
                keys = _keys_of_columns(path, names, query)
            cells = [cell_text(row.get(key)) for key in keys]
            yield RawRow(line, cells, list(row.items()) if query.keep_all_columns else ())
        require(names, f"{path} is empty.")

    def read_column_names(self, path: Path, query: TableQuery) -> Sequence[str]:
        for _, row in _read_objects(path, query):
            if row:
                return list(row)
        raise UserError(f"{path} is empty.")

    def write(self, file: IO[bytes], names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        keys = distinct_names(names)
        objects = (dict(zip(keys, row, strict=True)) for row in rows)
        write_utf8(file, json_parts(objects, as_array=self.writes_array))


class JsonLinesFormat(JsonFormat):
    """JSON Lines, which is written with an object on each line. Any of the layouts is read."""

    name = "jsonl"
    suffixes = (".jsonl", ".jsonlines", ".ndjson")
    writes_array = False


def json_parts(objects: Iterable[dict[str, Any]], as_array: bool = False) -> Iterator[str]:
    """Streams the text of JSON Lines, or of one array with an object on each line."""
    lines = (json.dumps(_replace_nans(each), default=cell_text) for each in objects)
    if not as_array:
        yield from (line + "\n" for line in lines)
        return
    yield "["
    separator = "\n"
    for line in lines:
        yield separator + line
        separator = ",\n"
    yield "\n]\n"


def _read_objects(path: Path, query: TableQuery) -> Iterator[tuple[int, dict[str, Any]]]:
    """Streams each row as an object, with its line. The rows of one object of columns are numbered from 1 instead."""
    values = read_json_values(path, query.options.encoding)
    head = list(islice(values, 2))
    if len(head) == 1 and not query.reading.uses_v1_rules:
        _, only_value = head[0]
        if _holds_columns(path, only_value):
            yield from enumerate(_columns_to_rows(only_value), 1)
            return
    for line, value in chain(head, values):
        if not isinstance(value, dict):
            raise UserError(f'{path}, line {line}: a row must be a JSON object, such as {{"text": "…"}}.')
        yield line, value


def _holds_columns(path: Path, value: Any) -> bool:
    """Returns whether a value is an object of columns, as pandas writes a table by default.

    Each column is an object with the same row labels or, in a file named .json, a list of the same length.
    """
    if not isinstance(value, dict) or not value:
        return False
    columns = list(value.values())
    if all(isinstance(column, dict) for column in columns):
        return len({tuple(column) for column in columns}) == 1
    if not all(isinstance(column, list) for column in columns):
        return False
    has_nested_rows = any(column and isinstance(column[0], dict) for column in columns)
    has_one_length = len({len(column) for column in columns}) == 1
    return has_one_length and not has_nested_rows and uncompressed_suffix(path) == ".json"


def _columns_to_rows(columns: dict[str, Any]) -> Iterator[dict[str, Any]]:
    cell_lists = [column.values() if isinstance(column, dict) else column for column in columns.values()]
    for cells in zip(*cell_lists, strict=True):
        yield dict(zip(columns, cells, strict=True))


def _keys_of_columns(path: Path, names: Sequence[str], query: TableQuery) -> list[str]:
    """Returns the key of each wanted column among a row's `names`. An absent optional column keeps its own name."""
    absent = [column for column in query.optional_columns if not count_matching_columns(names, [column])]
    names = [*names, *absent]
    return [names[index] for index in column_indices(path, names, query.columns)]


def _check_later_row(row: dict[str, Any], columns: Sequence[str], where: str) -> None:
    """Refuses a row that lacks a wanted column which the rows before it have."""
    for column in columns:
        if not count_matching_columns(row, [column]):
            raise UserError(f"{where}: the row has no {column!r}. Complete or remove it.")


def _replace_nans(row: dict[str, Any]) -> dict[str, Any]:
    """Returns the row with null for each NaN, which JSON lacks and other formats use for a missing value."""
    return {key: None if isinstance(value, float) and math.isnan(value) else value for key, value in row.items()}
