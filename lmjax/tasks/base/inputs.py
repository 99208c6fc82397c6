"""Reads the texts that a user gives a model: from a table, from a file with one on each line, or from Python."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from lmjax.common.errors import UserError, require
from lmjax.data.formats.classification.class_folders import read_class_file
from lmjax.data.formats.classification.fasttext import is_fasttext, read_fasttext
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.columns import MissingColumn, count_matching_columns
from lmjax.data.tables.reader import Row, read_table
from lmjax.data.tables.registry import TABLE_FORMATS, table_format
from lmjax.data.text_files import read_lines
from lmjax.tasks.base.options import TextOptions

PLAIN_TEXT_FORMATS = ("fasttext", "folders")
"""The formats that hold labelled texts but not as tables: fastText's lines, and a folder of files for each class."""
_LINES_SEARCHED_FOR_HEADER = 4
_MAX_HEADER_LENGTH = 1 << 16
_MAX_COLUMN_NAME_LENGTH = 50


def read_inputs(
    path: Path, columns: Sequence[str], options: TextOptions, reading: ReadingContext, stray_cr_is_space: bool = False
) -> Iterator[Row]:
    """Streams the `columns` of a table's rows, or else a file's lines. Empty ones are kept."""
    formats = [*TABLE_FORMATS, "lines", *PLAIN_TEXT_FORMATS]
    require(options.data_format in (None, *formats), f"`data_format` takes one of {', '.join(formats)} here.")
    if len(columns) == 1 and (rows := plain_text_rows(path, options)):
        yield from (replace(row, cells=row.cells[:1]) for row in rows)
        return
    if not is_table(path, options, columns):
        yield from read_input_lines(path, columns, options, stray_cr_is_space)
        return
    try:
        yield from read_table(path, columns, options, reading=reading, keep_empty=True)
    except MissingColumn as error:
        remedy = "Name the column with `text`, or give `data_format=lines` for a text on each line."
        raise UserError(f"{error} {remedy}") from None


def read_input_lines(
    path: Path, columns: Sequence[str], options: TextOptions, stray_cr_is_space: bool = False
) -> Iterator[Row]:
    """Streams a file with one input a line, whose parts are between tabs if there are several `columns`."""
    for number, line in enumerate(read_lines(path, options.encoding, stray_cr_is_space), 1):
        line = line.removesuffix("\n")
        if len(columns) == 1:
            parts = [line]
        elif line.strip():
            parts = line.split("\t")
        else:
            parts = [""] * len(columns)
        require(
            len(parts) == len(columns),
            f"{path}, line {number}: the model takes {' and '.join(columns)}, with a tab between.",
        )
        yield Row(path, number, tuple(parts))


def plain_text_rows(path: Path, options: TextOptions) -> Iterator[Row] | None:
    """Streams the text and the label of each entry in a file of `PLAIN_TEXT_FORMATS`. Any other file gives None."""
    if options.data_format == "folders":
        return read_class_file(path, options.encoding)
    if options.data_format == "fasttext":
        return read_fasttext(path, options.encoding)
    is_format_known = options.data_format or options.text or table_format(path, options)
    if not is_format_known and is_fasttext(path, options.encoding):
        return read_fasttext(path, options.encoding)
    return None


def is_table(path: Path, options: TextOptions, columns: Sequence[str] = ()) -> bool:
    """Returns whether a file of inputs is a table, and not one input a line.

    A table is known by `data_format`, `text` or `separator`, by its suffix, or by a header that names the `columns`, as
    Excel's text files have.
    """
    if options.data_format:
        return table_format(path, options) is not None
    if options.text or options.separator or table_format(path, options):
        return True
    if not columns or path.is_fifo():
        return False
    first_lines = list(islice(read_lines(path, options.encoding), _LINES_SEARCHED_FOR_HEADER))
    return any(_is_header(line[:_MAX_HEADER_LENGTH].strip("\n"), columns) for line in first_lines)


def parse_texts(value: Any, names: Sequence[str]) -> tuple[str, ...]:
    """Returns the texts of one input to `Model.predict`, which is a string, a tuple of them, or a dict by `names`."""
    if isinstance(value, Mapping):
        texts = tuple(value.get(name) for name in names)
    elif isinstance(value, Sequence) and not isinstance(value, str):
        texts = tuple(value)
    else:
        texts = (value,)
    if len(texts) == len(names) and all(isinstance(text, str) for text in texts):
        return tuple(map(str, texts))
    expected = "one string" if len(names) == 1 else f"a pair of strings ({', '.join(names)})"
    raise UserError(f"This model takes {expected} for each example, not {value!r:.80}.")


def has_text(texts: Sequence[str]) -> bool:
    """Returns whether any of the texts holds more than white space."""
    return any(text and not text.isspace() for text in texts)


def _is_header(line: str, columns: Sequence[str]) -> bool:
    """Returns whether a line names the columns between separators. Prose would have a space after its commas."""
    for separator in "\t;,|":
        names = [name.strip('"') for name in line.split(separator)]
        are_names = all(len(name) <= _MAX_COLUMN_NAME_LENGTH and not name.startswith(" ") for name in names)
        if len(names) > 1 and are_names and count_matching_columns(names, columns) == len(columns):
            return True
    return False
