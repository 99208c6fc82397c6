"""Streams the values in a JSON or JSON Lines file, each with the number of its line."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from lmjax.common.errors import UserError, require
from lmjax.data.text_files import read_lines, read_whole_text
from lmjax.io.json_text import json_value


class SpelledFloat(float):
    """A JSON number that remembers its spelling, so that the label 1.10 does not become 1.1."""

    def __init__(self, text: str) -> None:
        self.text = text


_DECODER = json.JSONDecoder(parse_float=SpelledFloat, strict=False)
_BETWEEN_VALUES = re.compile(r"[\s,]*")


def read_json_values(path: Path, encoding: str | None) -> Iterator[tuple[int, Any]]:
    """Yields each value with its line number. The items of a top-level array count as the file's values.

    JSON Lines are streamed. An array, or objects that are spread over several lines, are read into memory at once.
    """
    lines = ((number, line) for number, line in enumerate(read_lines(path, encoding), 1) if line.strip())
    first = next(lines, None)
    if first is None:
        return
    first_number, first_line = first
    is_json_lines = first_line.lstrip().startswith("{") and first_line.rstrip().endswith("}")
    if is_json_lines:
        for number, line in chain([first], lines):
            yield from _parse_values(path, line, number)
        return

    text = read_whole_text(path, encoding)
    if text.lstrip().startswith("["):
        require(text.rstrip().endswith("]"), f"{path}: the JSON array that opens on line {first_number} is not closed.")
        text = text.rstrip()[:-1].replace("[", " ", 1)
        if "\n" not in text.strip():  # The items of an array on one line are numbered, to tell them apart.
            values = (value for _, value in _parse_values(path, text, 1))
            yield from enumerate(values, 1)
            return
    yield from _parse_values(path, text, 1)


def _parse_values(path: Path, text: str, line: int) -> Iterator[tuple[int, Any]]:
    """Yields the JSON values that follow one another in a text which starts on `line`, each with its own line."""
    start = end = 0
    while True:
        gap = _BETWEEN_VALUES.match(text, end)
        if not gap or gap.end() == len(text):
            return
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = json_value(text, start, f"{path}, line {line}", _DECODER)
        except json.JSONDecodeError as error:
            cause = error.msg
            error_line = line + text.count("\n", start, min(error.pos, len(text.rstrip())))
            if error_line != line:
                cause += f", on line {error_line}"
            raise UserError(f"{path}, line {line}: the row is not valid JSON ({cause}). Mend or remove it.") from None
        yield line, value
