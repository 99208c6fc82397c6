"""Checks and readers that the tasks share."""

import logging
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from lmjax.common.errors import UserError, require
from lmjax.data.formats.classification.class_folders import read_class_file
from lmjax.data.formats.classification.fasttext import is_fasttext, read_fasttext
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.columns import MissingColumn, count_matching_columns
from lmjax.data.tables.reader import Row, read_table
from lmjax.data.tables.registry import TABLE_FORMATS, table_format
from lmjax.data.text_files import read_lines
from lmjax.tasks.base.options import TextOptions

logger = logging.getLogger(__name__)
T = TypeVar("T")

PLAIN_TEXT_FORMATS = ("fasttext", "folders")
_HEADER_LINES = 4
_LONGEST_HEADER = 1 << 16
_LONGEST_NAME = 50


def is_table(path: Path, options: TextOptions, columns: Sequence[str] = ()) -> bool:
    """Whether a file of inputs is a table, and not one input a line.

    A table is known by `data_format`, `text` or `separator`, by its suffix, or by a header that names the `columns`, as
    Excel's text files have.
    """
    if options.data_format:
        return table_format(path, options) is not None
    if options.text or options.separator or table_format(path, options):
        return True
    if not columns or path.is_fifo():
        return False
    lines = [line[:_LONGEST_HEADER].strip("\n") for line in islice(read_lines(path, options.encoding), _HEADER_LINES)]
    return any(_is_header(line, columns) for line in lines)


def _is_header(line: str, columns: Sequence[str]) -> bool:
    """Whether a line names the columns between separators. Prose would have a space after its commas."""
    for separator in "\t;,|":
        names = [name.strip('"') for name in line.split(separator)]
        are_names = all(len(name) <= _LONGEST_NAME and not name.startswith(" ") for name in names)
        if len(names) > 1 and are_names and count_matching_columns(names, columns) == len(columns):
            return True
    return False


def plain_text_rows(path: Path, options: TextOptions) -> Iterator[Row] | None:
    """Streams the texts and labels of fastText's file or of a class's file. A file of any other format gives None."""
    if options.data_format == "folders":
        return read_class_file(path, options.encoding)
    is_unnamed = not (options.data_format or options.text or table_format(path, options))
    if options.data_format == "fasttext" or (is_unnamed and is_fasttext(path, options.encoding)):
        return read_fasttext(path, options.encoding)
    return None


def read_inputs(path: Path, columns: Sequence[str], options: TextOptions, reading: ReadingContext) -> Iterator[Row]:
    """Streams a table's rows or a file's lines, with the empty ones."""
    formats = [*TABLE_FORMATS, "lines", *PLAIN_TEXT_FORMATS]
    require(options.data_format in (None, *formats), f"`data_format` takes one of {', '.join(formats)} here.")
    if len(columns) == 1 and (rows := plain_text_rows(path, options)):
        yield from (replace(row, cells=row.cells[:1]) for row in rows)
        return
    if not is_table(path, options, columns):
        yield from read_input_lines(path, columns, options)
        return
    try:
        yield from read_table(path, columns, options, reading=reading, keep_empty=True)
    except MissingColumn as error:
        remedy = "Name the column with `text`, or give `data_format=lines` for a text on each line."
        raise UserError(f"{error} {remedy}") from None


def read_input_lines(path: Path, columns: Sequence[str], options: TextOptions) -> Iterator[Row]:
    """Streams a file with one input a line, whose parts are between tabs if the model takes several."""
    for number, line in enumerate(read_lines(path, options.encoding), 1):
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


def strings(given: Any, names: Sequence[str]) -> tuple[str, ...]:
    """What a user passed for one example: a string, a tuple of them, or a dict by these names."""
    if isinstance(given, Mapping):
        texts = tuple(given.get(name) for name in names)
    else:
        texts = tuple(given) if isinstance(given, Sequence) and not isinstance(given, str) else (given,)
    wanted = "one string" if len(names) == 1 else f"a pair of strings ({', '.join(names)})"
    fits = len(texts) == len(names) and all(isinstance(text, str) for text in texts)
    require(fits, f"This model takes {wanted} for each example, not {given!r:.80}.")
    return tuple(map(str, texts))


def refuse_label(where: str, label: str, labels: Sequence[str]) -> NoReturn:
    known = ", ".join(map(repr, labels[:20])) + (", ..." if len(labels) > 20 else "")
    raise UserError(
        f"{where}: the label {label!r} is not one of {known}. Correct it, or name the model's labels with `labels`."
    )


def require_one_each(path: Path, found: Sized, wanted: Sized, unit: str) -> None:
    require(len(found) == len(wanted), f"{path} holds {len(found):,} {unit}, and `data` holds {len(wanted):,}.")


def by_id(path: Path, found: Mapping[str, T], ids: Sequence[Any]) -> list[T | None]:
    """The prediction for each id. As in the official scorers, a missing one is allowed, and is wrong."""
    missing = [id for id in map(str, ids) if id not in found]
    require(len(missing) < len(ids), f"{path} answers none of the ids in `data`, such as {missing and missing[0]}.")
    if missing:
        logger.warning(
            f"{path} has no prediction for {len(missing):,} examples (from {missing[0]}). They count as unanswered."
        )
    return [found.get(str(id)) for id in ids]
