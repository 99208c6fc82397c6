"""Reads the test sets of word vectors: pairs of words rated for similarity, and analogies."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import Row, column_names, read_table
from lmjax.data.text_files import read_lines

Analogy = tuple[str, ...]
"""Four words: the first is to the second as the third is to the fourth."""

# Each of these names ends in a digit, unlike a real word, so a row of data is never taken for the header.
_WORD_COLUMN_STEMS = ("word", "word ", "word_", "# word ", "#word ", "w")
_FIRST_WORD_COLUMNS = [f"{stem}1" for stem in _WORD_COLUMN_STEMS]
_SECOND_WORD_COLUMNS = [f"{stem}2" for stem in _WORD_COLUMN_STEMS]
_RATING_COLUMNS = ["simlex999", "human (mean)", "similarity", "score", "rating", "sim", "mean", "label"]
_COMMENT = SkipReason("comments", "rows that start with #")
_NUMBER = re.compile(r"[+-]?(\d++[.,]?\d*+|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)


class RatedPair(NamedTuple):
    """Two words, and how similar people judged them."""

    first: str
    second: str
    rating: float


def read_pairs(
    path: Path,
    options: TableOptions,
    columns: Sequence[str | None] = (None, None, None),
    reading: ReadingContext | None = None,
) -> list[RatedPair]:
    """Reads lines of two words and a rating, or a table of them.

    `columns` names a table's columns of the first word, the second word and the rating. A None is detected instead.
    """
    reading = reading or ReadingContext()
    pairs = []
    for row in _read_pair_rows(path, options, columns, reading):
        if row.cells[0].startswith("#"):
            reading.record_skip(_COMMENT, row.where)
            continue
        require(all(row.cells), f"{row.where}: a word or the rating is missing. Complete or remove the row.")
        pairs.append(RatedPair(row.cells[0], row.cells[1], row.number(2)))
    require(pairs, f"{path} holds no pairs of words.")
    return pairs


def read_analogies(path: Path, encoding: str | None = None) -> dict[str, list[Analogy]]:
    """Reads analogies by section. A line ": name" starts one, and those above the first are under "questions"."""
    sections: dict[str, list[Analogy]] = {}
    section = "questions"
    for number, line in _content_lines(path, encoding):
        words = _split_line(line)
        if line.startswith(":") and (words[0] == ":" or len(words) != 4):
            section = line[1:].strip() or section
            continue
        require(
            len(words) == 4,
            f"{path}, line {number}: {line[:60]!r} is neither the four words of an analogy nor a ': section' line."
            " Mend or remove it.",
        )
        sections.setdefault(section, []).append(tuple(words))
    require(sections, f"{path} holds no analogies.")
    return sections


def _read_pair_rows(
    path: Path, options: TableOptions, columns: Sequence[str | None], reading: ReadingContext
) -> Iterator[Row]:
    if options.data_format == "lines":
        return _read_plain_list(path, options)
    is_said_to_be_table = options.data_format or options.separator or any(columns)
    if not is_said_to_be_table and _is_plain_list(path, options.encoding):
        return _read_plain_list(path, options)
    return _read_table_rows(path, options, columns, reading)


def _content_lines(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Streams the lines that are neither blank nor comments, each with its number."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        line = line.strip()
        if line and not line.startswith("#"):
            yield number, line


def _split_line(line: str) -> list[str]:
    """Splits a line at white space. Where tabs separate all the fields, a word may hold spaces."""
    cells = [cell.strip() for cell in line.split("\t") if cell.strip()]
    if len(cells) > 2:
        return cells
    return line.split()


def _is_plain_list(path: Path, encoding: str | None) -> bool:
    """Returns whether the file starts with bare words and ratings between tabs or spaces, as gensim's sets do."""
    try:
        head = [_split_line(line) for _, line in islice(_content_lines(path, encoding), 3)]
    except UserError:  # The file is not text, and may be a workbook.
        return False
    return all(map(_is_bare_pair, head))


def _is_bare_pair(fields: Sequence[str]) -> bool:
    if len(fields) != 3:
        return False
    first, second, rating = fields
    return bool(_NUMBER.fullmatch(rating)) and not re.search('[",;|]', first + second)


def _read_plain_list(path: Path, options: TableOptions) -> Iterator[Row]:
    for number, line in _content_lines(path, options.encoding):
        row = Row(path, number, tuple(_split_line(line)), decimal_mark=lambda _: options.decimal_mark)
        require(len(row.cells) == 3, f"{row.where}: {line[:60]!r} is not two words and a rating. Mend or remove it.")
        yield row


def _read_table_rows(
    path: Path, options: TableOptions, columns: Sequence[str | None], reading: ReadingContext
) -> Iterator[Row]:
    """Streams rows of two words and a rating from a table, which may lack a header."""
    likely = [*filter(None, columns), *_FIRST_WORD_COLUMNS, *_SECOND_WORD_COLUMNS]
    names = column_names(path, options, likely)
    if len(names) == 1 and not options.separator:
        return _read_table_rows(path, replace(options, separator=" "), columns, reading)

    indices = _indices_without_header(names)
    if indices and not any(columns) and not _find_name(names, _FIRST_WORD_COLUMNS):
        header = [f"column {index + 1}" for index in range(len(names))]
        return read_table(path, [header[index] for index in indices], options, header=header, reading=reading)
    return read_table(path, _choose_columns(path, names, columns), options, reading=reading)


def _indices_without_header(first_row: Sequence[str]) -> list[int]:
    """Returns where the two words and the rating stand if the first row is data, and else an empty list."""
    first_word = 0
    if len(first_row) > 3 and first_row[0].isdecimal():  # The first column numbers the rows.
        first_word = 1
    for index in range(first_word + 2, len(first_row)):
        if _NUMBER.fullmatch(first_row[index]):
            return [first_word, first_word + 1, index]
    return []


def _choose_columns(path: Path, names: Sequence[str], columns: Sequence[str | None]) -> list[str]:
    """Returns the columns of the two words and the rating: the user's, or usual ones, or the only ones left."""
    all_usual_names = (_FIRST_WORD_COLUMNS, _SECOND_WORD_COLUMNS, _RATING_COLUMNS)
    chosen = [column or _find_name(names, usual) for column, usual in zip(columns, all_usual_names, strict=True)]
    chosen_keys = {_letters_and_digits(column) for column in chosen if column}
    remaining = [name for name in names if _letters_and_digits(name) not in chosen_keys]
    require(
        all(chosen) or len(remaining) == chosen.count(None),
        f"{path} starts with {', '.join(map(repr, names)):.200}, which do not show two words and a rating."
        " Name their columns with `text`, `text_pair` and `label`.",
    )
    return [column or remaining.pop(0) for column in chosen]


def _find_name(names: Sequence[str], choices: Sequence[str]) -> str | None:
    """Returns the name that matches the earliest of the choices, ignoring case and punctuation."""
    for choice, name in product(choices, names):
        if _letters_and_digits(name) == _letters_and_digits(choice):
            return name
    return None


def _letters_and_digits(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
