"""Takes values out of JSON records, with errors that say where a record is wrong."""

import re
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from lmjax.common.errors import UserError, require
from lmjax.data.files import read_text_blocks
from lmjax.data.tables.reader import MissingColumn, TableOptions, read_table
from lmjax.data.tables.typed_formats import read_json_values

T = TypeVar("T")

BOOLEAN_SPELLINGS = {
    "true": True,
    "false": False,
    "yes": True,
    "no": False,
    "1": True,
    "0": False,
    "1.0": True,
    "0.0": False,
}
"""The ways to write true and false, in lower case."""

_KINDS = {
    str: "a text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


@dataclass(frozen=True)
class JsonRecord:
    """A JSON object, where it stands, and a sentence that says what its format expects. A null counts as absent."""

    values: dict[str, Any]
    where: str
    remedy: str

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def get(self, key: str, kind: type[T]) -> T:
        if key not in self:
            raise UserError(f"{self.where}: {key!r} is missing. {self.remedy}")
        return self._checked(self.values[key], kind, key)

    def items(self, key: str, kind: type[T]) -> list[T]:
        return [self._checked(value, kind, key) for value in self.get(key, list)]

    def one_or_more(self, key: str, kind: type[T]) -> list[T]:
        """Gives the items of a list. A value that is no list is taken as a list of one."""
        if isinstance(self.values.get(key), list):
            return self.items(key, kind)
        return [self.get(key, kind)]

    def text_or_empty(self, key: str) -> str:
        """Gives a text. It is empty if the value is null, or if the record has no keys at all."""
        is_null = key in self.values and key not in self
        if is_null or not self.values:
            return ""
        return self.get(key, str)

    def flag(self, key: str) -> bool:
        """Gives a boolean, which may also be written as a text, or as 1 or 0."""
        spelling = str(self.values.get(key)).lower()
        if spelling in BOOLEAN_SPELLINGS:
            return BOOLEAN_SPELLINGS[spelling]
        return self.get(key, bool)

    def child(self, key: str) -> "JsonRecord":
        return JsonRecord(self.get(key, dict), self.where, self.remedy)

    def children(self, key: str) -> list["JsonRecord"]:
        return [JsonRecord(values, self.where, self.remedy) for values in self.items(key, dict)]

    def id(self, key: str) -> int | str:
        """A whole number or a text, as it was written."""
        return self.values[key] if type(self.values.get(key)) is int else self.get(key, str)

    def _checked(self, value: Any, kind: type, key: str) -> Any:
        if kind is int and isinstance(value, str | float) and re.fullmatch(r"-?[0-9]{1,15}(\.0)?", str(value)):
            return int(float(value))
        if kind is float and type(value) is not bool and isinstance(value, int | float):
            return float(str(value))  # as text, too long a whole number is infinite and does not overflow
        if type(value) is kind:
            return value
        raise UserError(f"{self.where}: {key!r} has {reprlib.repr(value)} in place of {_KINDS[kind]}. {self.remedy}")


def read_objects(path: Path, encoding: str | None, remedy: str) -> Iterator[JsonRecord]:
    """The objects of a JSON or JSON Lines file, of which there must be one."""
    where = None
    for line, value in read_json_values(path, encoding):
        where = f"{path}, line {line}"
        require(isinstance(value, dict), f"{where}: this is not a JSON object. {remedy}")
        yield JsonRecord(value, where, remedy)
    require(where, f"{path} is empty. {remedy}")


def read_rows(path: Path, encoding: str | None, remedy: str) -> Iterator[JsonRecord]:
    """The objects of a file that has one for each example. As in a table, empty ones at its end are no rows."""
    empty: list[JsonRecord] = []
    for record in read_objects(path, encoding, remedy):
        if record.values:
            yield from empty
            empty.clear()
            yield record
        else:
            empty.append(record)


def has_column(path: Path, options: TableOptions, known: Sequence[str], name: str) -> bool:
    """Whether a table has an optional column. The `known` ones show which sheet and row its header is in."""
    try:
        next(read_table(path, [name, *known], options), None)
    except MissingColumn as missing:
        return missing.column != name
    return True


def text_start(path: Path, encoding: str | None) -> str:
    """A file's first block of text; empty if it cannot be read as text, which the reader that follows will report.

    It is empty for a pipe too, whose start can be read only once.
    """
    try:
        return "" if path.is_fifo() else next(read_text_blocks(path, encoding), "")
    except UserError:
        return ""


def is_read_as_json(path: Path, options: TableOptions, own_format: str) -> bool:
    """Whether `data_format` names JSON or a task's `own_format` of JSON. Without that flag, the content decides."""
    if options.data_format:
        return options.data_format in (own_format, "json", "jsonl")
    return is_json(path, options.encoding)


def is_json(path: Path, encoding: str | None) -> bool:
    return bool(re.match(r'[\s\[]*\{\s*"[^"\n]*"\s*:', text_start(path, encoding)))
