"""Checks and readers that the tasks share."""

import logging
from collections.abc import Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from lmjax.data.files import plain_suffix, read_lines
from lmjax.data.tables import MissingColumn, read_table
from lmjax.errors import UserError, require
from lmjax.tasks.task import TextOptions

logger = logging.getLogger(__name__)
T = TypeVar("T")

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".json", ".jsonl", ".jsonlines", ".ndjson", ".xlsx", ".xls", ".parquet")


def is_table(path: Path, options: TextOptions) -> bool:
    """Whether an unlabelled file is a table, and not one input a line."""
    return bool(options.text) or plain_suffix(path) in _TABLE_SUFFIXES


def read_fields(
    path: Path, options: TextOptions, names: Sequence[str], optional: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and its texts, which tabs part if there are several. The last `optional` may be left out."""
    for number, line in enumerate(read_lines(path, options.encoding), 1):
        texts = line.rstrip("\n").split("\t") if len(names) > 1 else [line.rstrip("\n")]
        require(
            0 <= len(names) - len(texts) <= optional,
            f"{path}, line {number}: the model takes {' and '.join(names)}, with a tab between.",
        )
        yield number, texts


def read_texts(path: Path, column: str, options: TextOptions) -> Iterator[str]:
    """A table's column, or each line of another file."""
    if not is_table(path, options):
        yield from (text for _, (text,) in read_fields(path, options, [column]))
        return
    try:
        yield from (row.cells[0] for row in read_table(path, [column], options))
    except MissingColumn as error:
        raise UserError(f"{error} Name the column with --text.") from None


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
        logger.warning(f"{path} has no prediction for {len(missing):,} examples (from {missing[0]}). They score 0.")
    return [found.get(str(id)) for id in ids]
