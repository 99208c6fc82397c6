"""The test sets of word vectors: pairs of words rated for similarity, and analogies."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.files import read_lines
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.reader import MissingColumn, Row, TableOptions, read_table

Analogy = tuple[str, ...]
"""Four words: the first is to the second as the third is to the fourth."""

# No word of a language is among these, so a row of data is never taken for the header.
_WORD_COLUMNS = [[f"{stem}{n}" for stem in ("word", "word ", "word_", "# word ", "#word ", "w")] for n in (1, 2)]
_RATING_COLUMNS = ["simlex999", "human (mean)", "similarity", "score", "rating", "sim", "mean", "label"]
_COMMENT = SkipReason("comments", "rows that start with #")
_NUMBER = re.compile(r"[+-]?(\d++[.,]?\d*+|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)


class RatedPair(NamedTuple):
    first: str
    second: str
    rating: float


def read_pairs(
    path: Path,
    options: TableOptions,
    columns: Sequence[str | None] = (None, None, None),
    reading: ReadingContext | None = None,
) -> list[RatedPair]:
    """Lines of two words and a rating, or a table. `columns` names those of a table's three that are not usual."""
    reading = reading or ReadingContext()
    if options.data_format:
        is_list = options.data_format == "lines"
    else:
        is_list = not any(columns) and not options.separator and _is_list(path, options.encoding)
    rows = _listed_rows(path, options) if is_list else _table_rows(path, options, columns, reading)
    pairs = []
    for row in rows:
        if row.cells[0].startswith("#"):
            reading.record_skip(_COMMENT, row.where)
            continue
        require(all(row.cells), f"{row.where}: a word or the rating is missing. Complete or remove the row.")
        pairs.append(RatedPair(row.cells[0], row.cells[1], row.number(2)))
    require(pairs, f"{path} holds no pairs of words.")
    return pairs


def read_analogies(path: Path, encoding: str | None = None) -> dict[str, list[Analogy]]:
    """The questions by section. A line `: name` starts one, and questions above the first are under "questions"."""
    sections: dict[str, list[Analogy]] = {}
    name = "questions"
    for number, line in _lines(path, encoding):
        words = _fields(line)
        if line.startswith(":") and (words[0] == ":" or len(words) != 4):
            name = line[1:].strip() or name
            continue
        require(
            len(words) == 4,
            f"{path}, line {number}: {line[:60]!r} is neither the four words of an analogy nor a `: section` line."
            " Mend or remove it.",
        )
        sections.setdefault(name, []).append(tuple(words))
    require(sections, f"{path} holds no analogies.")
    return sections


def _lines(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Those that are neither blank nor comments."""
    lines = enumerate(map(str.strip, read_lines(path, encoding)), 1)
    return ((number, line) for number, line in lines if line and not line.startswith("#"))


def _fields(line: str) -> list[str]:
    """Tabs, where they separate all the fields, let a word hold spaces."""
    cells = [cell.strip() for cell in line.split("\t") if cell.strip()]
    return cells if len(cells) > 2 else line.split()


def _is_list(path: Path, encoding: str | None) -> bool:
    """Whether the file starts with bare words and ratings between tabs or spaces, as gensim's sets and MEN do."""
    with suppress(UserError):  # a workbook, say
        head = [_fields(line) for _, line in islice(_lines(path, encoding), 3)]
        return all(len(x) == 3 and _NUMBER.fullmatch(x[2]) and not re.search('[",;|]', x[0] + x[1]) for x in head)
    return False


def _listed_rows(path: Path, options: TableOptions) -> Iterator[Row]:
    mark = {"point": ".", "comma": ",", None: None}[options.decimal]
    for number, line in _lines(path, options.encoding):
        row = Row(path, number, tuple(_fields(line)), lambda _: mark)
        require(len(row.cells) == 3, f"{row.where}: {line[:60]!r} is not two words and a rating. Mend or remove it.")
        yield row


def _table_rows(
    path: Path, options: TableOptions, given: Sequence[str | None], reading: ReadingContext
) -> Iterator[Row]:
    names = _first_row(path, options, [name for name in given if name])
    if len(names) == 1 and not options.separator:
        return _table_rows(path, replace(options, separator=" "), given, reading)
    start = int(len(names) > 3 and names[0].isdecimal())  # after a column of row numbers
    numeric = [index for index, name in enumerate(names) if index > start + 1 and _NUMBER.fullmatch(name)]
    usual = [_named(names, choices) for choices in (*_WORD_COLUMNS, _RATING_COLUMNS)]
    if numeric and not usual[0] and not any(given):
        header = [f"column {index + 1}" for index in range(len(names))]
        return read_table(path, [*header[start : start + 2], header[numeric[0]]], options, header, reading)
    chosen = [name or found for name, found in zip(given, usual, strict=True)]
    others = [name for name in names if not any(column and _named([name], [column]) for column in chosen)]
    require(
        all(chosen) or len(others) == chosen.count(None),
        f"{path} starts with {', '.join(map(repr, names)):.200}, which do not show two words and a rating."
        " Name their columns with `text`, `text_pair` and `label`.",
    )
    return read_table(path, [name or others.pop(0) for name in chosen], options, reading=reading)


def _first_row(path: Path, options: TableOptions, expected: Sequence[str]) -> Sequence[str]:
    """The header, if there is one. The table reader lists it when asked for more columns than any table has."""
    try:
        next(read_table(path, [*expected, *_WORD_COLUMNS[0], *_WORD_COLUMNS[1]], options), None)
    except MissingColumn as error:
        return error.found
    return ()


def _named(names: Sequence[str], choices: Sequence[str]) -> str | None:
    return next((name for choice in choices for name in names if _key(name) == _key(choice)), None)


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
