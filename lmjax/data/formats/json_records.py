"""Takes typed values out of the JSON objects in a data file, with errors that say where an object is wrong."""

import re
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from lmjax.common.errors import UserError, require
from lmjax.data.json_files import read_json_values
from lmjax.data.tables.options import TableOptions
from lmjax.data.text_files import peek_text

T = TypeVar("T")

BOOLEAN_SPELLINGS = dict.fromkeys(["true", "yes", "1", "1.0"], True) | dict.fromkeys(["false", "no", "0", "0.0"], False)
"""The ways to write true and false, in lower case."""

_TYPE_NAMES = {
    str: "a text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,15}(\.0)?")


@dataclass(frozen=True)
class JsonRecord:
    """A JSON object from a data file. Its getters raise a `UserError` for a missing key or a wrong type.

    A null counts as a missing key. Unlike a config, data is read leniently: "12" and 12.0 count as whole numbers.
    """

    values: dict[str, Any]
    where: str
    """The object's place, such as "train.jsonl, line 7"."""
    remedy: str
    """A sentence that says what the format expects. It ends each error message."""

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def get(self, key: str, value_type: type[T]) -> T:
        """Returns the value of a key that must be present."""
        if key not in self:
            raise UserError(f"{self.where}: {key!r} is missing. {self.remedy}")
        return self._convert(self.values[key], value_type, key)

    def get_list(self, key: str, item_type: type[T]) -> list[T]:
        """Returns a list whose items must all be of one type."""
        return [self._convert(value, item_type, key) for value in self.get(key, list)]

    def get_one_or_more(self, key: str, item_type: type[T]) -> list[T]:
        """Returns the items of a list. A value that is no list is taken as a list of one."""
        if isinstance(self.values.get(key), list):
            return self.get_list(key, item_type)
        return [self.get(key, item_type)]

    def get_text_or_empty(self, key: str) -> str:
        """Returns a text, which is empty if the value is null or if the object has no keys at all."""
        is_null = key in self.values and self.values[key] is None
        if is_null or not self.values:
            return ""
        return self.get(key, str)

    def get_bool(self, key: str) -> bool:
        """Returns a boolean, which may also be written as a text, or as 1 or 0."""
        spelling = str(self.values.get(key)).lower()
        if spelling in BOOLEAN_SPELLINGS:
            return BOOLEAN_SPELLINGS[spelling]
        return self.get(key, bool)

    def get_int_or_text(self, key: str) -> int | str:
        """Returns a whole number or a text as it was written, such as an id."""
        if type(self.values.get(key)) is int:
            return self.values[key]
        return self.get(key, str)

    def child(self, key: str) -> "JsonRecord":
        """Returns a nested object."""
        return JsonRecord(self.get(key, dict), self.where, self.remedy)

    def children(self, key: str) -> list["JsonRecord"]:
        """Returns a list of nested objects."""
        return [JsonRecord(values, self.where, self.remedy) for values in self.get_list(key, dict)]

    def optional_children(self, key: str) -> list["JsonRecord"]:
        """Returns a list of nested objects, which is empty if the key is missing."""
        if key not in self:
            return []
        return self.children(key)

    def _convert(self, value: Any, value_type: type, key: str) -> Any:
        if type(value) is value_type:
            return value
        if value_type is int and isinstance(value, str | float) and _WHOLE_NUMBER.fullmatch(str(value)):
            return int(float(value))
        if value_type is float and type(value) is not bool and isinstance(value, int | float):
            return float(str(value))  # By way of text, a huge whole number becomes infinite and does not overflow.
        expected = _TYPE_NAMES[value_type]
        raise UserError(f"{self.where}: {key!r} has {reprlib.repr(value)} in place of {expected}. {self.remedy}")


def read_objects(path: Path, encoding: str | None, remedy: str) -> Iterator[JsonRecord]:
    """Streams the objects of a JSON or JSON Lines file, and refuses a file that has none."""
    is_empty = True
    for line, value in read_json_values(path, encoding):
        where = f"{path}, line {line}"
        if not isinstance(value, dict):
            raise UserError(f"{where}: this is not a JSON object. {remedy}")
        is_empty = False
        yield JsonRecord(value, where, remedy)
    require(not is_empty, f"{path} is empty. {remedy}")


def read_rows(path: Path, encoding: str | None, remedy: str) -> Iterator[JsonRecord]:
    """Streams a file that has an object for each example. Empty objects at its end are dropped."""
    empty_records: list[JsonRecord] = []
    for record in read_objects(path, encoding, remedy):
        if record.values:
            yield from empty_records
            empty_records.clear()
            yield record
        else:
            empty_records.append(record)


def is_read_as_json(path: Path, options: TableOptions, format_name: str) -> bool:
    """Returns whether `data_format` names JSON or the JSON-based `format_name`. If it is unset, the content decides."""
    if options.data_format:
        return options.data_format in (format_name, "json", "jsonl")
    return is_json(path, options.encoding)


def is_json(path: Path, encoding: str | None) -> bool:
    """Returns whether a file starts with a JSON object, or with an array of objects."""
    return bool(re.match(r'[\s\[]*\{\s*"[^"\n]*"\s*:', peek_text(path, encoding)))
