"""Takes values out of JSON records, with errors that say where a record is wrong."""

import re
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from lmjax.data.files import read_text
from lmjax.data.table_formats import json_values
from lmjax.errors import UserError, require

T = TypeVar("T")

_KINDS = {
    str: "a text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


@dataclass(frozen=True)
class Fields:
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

    def child(self, key: str) -> "Fields":
        return Fields(self.get(key, dict), self.where, self.remedy)

    def children(self, key: str) -> list["Fields"]:
        return [Fields(values, self.where, self.remedy) for values in self.items(key, dict)]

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


def read_objects(path: Path, encoding: str | None, remedy: str) -> Iterator[Fields]:
    """The objects of a JSON or JSON Lines file, of which there must be one."""
    where = None
    for line, value in json_values(path, encoding):
        where = f"{path}, line {line}"
        require(isinstance(value, dict), f"{where}: this is not a JSON object. {remedy}")
        yield Fields(value, where, remedy)
    require(where, f"{path} is empty. {remedy}")


def text_start(path: Path, encoding: str | None) -> str:
    """A file's first block of text; empty if it cannot be read as text, which the reader that follows will report.

    It is empty for a pipe too, whose start can be read only once.
    """
    try:
        return "" if path.is_fifo() else next(read_text(path, encoding), "")
    except UserError:
        return ""


def is_json(path: Path, encoding: str | None) -> bool:
    return bool(re.match(r'[\s\[]*\{\s*"[^"\n]*"\s*:', text_start(path, encoding)))


def require_new(seen: set[str], id: str, where: str) -> None:
    """Adds an id to those seen. Scores are kept by id, so a repeat would hide an example."""
    require(id not in seen, f"{where}: the id {id!r} is used twice. Remove the repeat, or give it an id of its own.")
    seen.add(id)
