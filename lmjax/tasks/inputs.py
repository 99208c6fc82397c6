"""Checks and readers that the tasks share."""

import logging
from collections.abc import Iterator, Mapping, Sequence, Sized
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from lmjax.data.files import read_lines
from lmjax.data.reading import Reading
from lmjax.data.table_columns import count_named
from lmjax.data.tables import MissingColumn, Row, read_table, table_format
from lmjax.errors import UserError, require
from lmjax.tasks.task import TextOptions

logger = logging.getLogger(__name__)
T = TypeVar("T")

_LONGEST_HEADER = 1 << 16


def is_table(path: Path, options: TextOptions, columns: Sequence[str] = ()) -> bool:
    """Whether a file of inputs is a table, and not one input a line.

    A table is known by --data_format, --text or --separator, by its suffix, or by a first line that names the `columns`
    between tabs, as Excel's text files have.
    """
    if options.data_format:
        return table_format(path, options) is not None
    if options.text or options.separator or table_format(path, options):
        return True
    if not columns or path.is_fifo():
        return False
    first_line = "".join(islice(read_lines(path, options.encoding), 1))[:_LONGEST_HEADER]
    names = [name.strip('"\n') for name in first_line.split("\t")]
    return len(names) > 1 and count_named(names, columns) == len(columns)


def read_inputs(
    path: Path, columns: Sequence[str], options: TextOptions, reading: Reading, optional: int = 0
) -> Iterator[Row]:
    """Streams a table's rows or a file's lines, with the empty ones. A line may lack its last `optional` parts."""
    if not is_table(path, options, columns):
        yield from read_input_lines(path, columns, options, optional)
        return
    try:
        yield from read_table(path, columns, options, reading=reading, keep_empty=True)
    except MissingColumn as error:
        remedy = "Name the column with --text, or give --data_format=lines for a text on each line."
        raise UserError(f"{error} {remedy}") from None


def read_input_lines(path: Path, columns: Sequence[str], options: TextOptions, optional: int = 0) -> Iterator[Row]:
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
            0 <= len(columns) - len(parts) <= optional,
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
        f"{where}: the label {label!r} is not one of {known}. Correct it, or name the model's labels with --labels."
    )


def require_one_each(path: Path, found: Sized, wanted: Sized, unit: str) -> None:
    require(len(found) == len(wanted), f"{path} holds {len(found):,} {unit}, and --data holds {len(wanted):,}.")


def by_id(path: Path, found: Mapping[str, T], ids: Sequence[Any]) -> list[T | None]:
    """The prediction for each id. As in the official scorers, a missing one is allowed, and is wrong."""
    missing = [id for id in map(str, ids) if id not in found]
    require(len(missing) < len(ids), f"{path} answers none of the ids in --data, such as {missing and missing[0]}.")
    if missing:
        logger.warning(
            f"{path} has no prediction for {len(missing):,} examples (from {missing[0]}). They count as unanswered."
        )
    return [found.get(str(id)) for id in ids]
