"""Reads the texts of a corpus in JSON Lines, where each record is a document."""

import json
from collections.abc import Iterator
from typing import Any

from lmjax.common.errors import UserError, require
from lmjax.data.files import File
from lmjax.data.text_files import read_lines
from lmjax.io.json_text import parse_json

_REMEDY = "JSON Lines holds one whole object a line; `data.format=text` reads the file as plain text."


def read_record_texts(path: File, text_field: str, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Streams each record's line number and text. A null gives an empty text."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            location = f"{path}, line {number}"
            yield number, _text_of(_parse_record(line, location), text_field, location)


def _parse_record(line: str, location: str) -> dict[str, Any]:
    try:
        record = parse_json(line, location)
    except json.JSONDecodeError as error:
        raise UserError(f"{location} is not valid JSON ({error.msg}: column {error.pos + 1}). {_REMEDY}") from error
    require(isinstance(record, dict), f"{location} is not a JSON object. {_REMEDY}")
    return record


def _text_of(record: dict[str, Any], field: str, location: str) -> str:
    if field not in record:
        raise _text_field_error(record, f"{location}: there is no field {field!r}")
    text = record[field]
    if text is None:
        return ""
    if not isinstance(text, str):
        raise _text_field_error(record, f"{location}: the field {field!r} is not a string")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        surrogate = ascii(error.object[error.start])
        raise UserError(f"{location}: the escape {surrogate} is half of a character. Repair or remove it.") from error
    return text


def _text_field_error(record: dict[str, Any], problem: str) -> UserError:
    fields = ", ".join(map(repr, record)) or "none"
    return UserError(f"{problem}. Its fields: {fields}. Name the one with the text in `data.text_field`.")
