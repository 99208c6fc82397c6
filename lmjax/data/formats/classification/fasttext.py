"""Reads fastText's format: a text on each line, with each of its labels written as __label__NAME."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from lmjax.data.tables.reader import Row
from lmjax.data.text_files import peek_text, read_lines

_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
_FIRST_LINE = re.compile(r"\s*(__label__[^\s,;]+[ \t]|[^\n]*[ \t]__label__[^\s,;\"]+[ \t]*(\n|$))")


def is_fasttext(path: Path, encoding: str | None) -> bool:
    """Returns whether a file's first line starts or ends with a label."""
    return bool(_FIRST_LINE.match(peek_text(path, encoding)))


def read_fasttext(path: Path, encoding: str | None) -> Iterator[Row]:
    """Streams each line as a text and a label. Several labels become a JSON list, and none an empty cell."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        labels = _LABEL.findall(line)
        text = _LABEL.sub("", line).strip()
        yield Row(path, number, (text, _label_cell(labels)))


def _label_cell(labels: list[str]) -> str:
    if len(labels) > 1:
        return json.dumps(labels, ensure_ascii=False)
    return "".join(labels)
