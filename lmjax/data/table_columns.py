"""Finds a table's header, and picks the wanted columns from the rows under it."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, dropwhile, islice, takewhile
from pathlib import Path

from lmjax.errors import UserError, require

logger = logging.getLogger(__name__)

Record = tuple[int, Sequence[str]]
"""The line on which a row starts, and its cells."""

HEAD_ROWS = 100
"""How far down a header is looked for."""


class MissingColumn(UserError):
    """A table lacks `column`; `found` holds the names that it has."""

    def __init__(self, path: Path, column: str, found: Sequence[str]) -> None:
        self.column = column
        self.found = tuple(name.strip() for name in found if name.strip())
        shown = ", ".join(repr(name[:60]) for name in self.found)
        super().__init__(f"{path} has no column {column!r}. Its columns are {shown}.")


def _key(name: str) -> str:
    return " ".join(name.split()).casefold()


def count_named(names: Iterable[str], columns: Sequence[str]) -> int:
    """How many of the wanted columns are among the names."""
    keys = {_key(name) for name in names}
    return sum(_key(column) in keys for column in columns)


def locate(path: Path, names: Sequence[str], column: str) -> int:
    """The index of a column that the table must have."""
    index = find_column(path, names, column)
    if index is None:
        raise MissingColumn(path, column, names)
    return index


def find_column(table: object, names: Sequence[str], column: str) -> int | None:
    """The column's index among the names. An exact match wins over one that ignores case and white space."""
    loose = [index for index, name in enumerate(names) if _key(name) == _key(column)]
    if not loose:
        return None
    exact = [index for index in loose if names[index] == column]
    matches = exact or [index for index in loose if names[index].strip() == column.strip()] or loose
    require(len(matches) == 1, f"{table} has {len(matches)} columns named {column!r}. Rename all but one.")
    return matches[0]


def select(
    path: Path, records: Iterable[Record], columns: Sequence[str], header: Sequence[str] | None, padded: bool = False
) -> Iterator[Record]:
    """The wanted cells of each row under the header. With `padded`, a short row ends in empty cells."""
    # A lone `""` is how a table of one column holds an empty text.
    records = (x for x in records if any(map(str.strip, x[1])) or (x[1] == [""] and not padded))
    head = list(islice(dropwhile(lambda record: record[1] == [""], records), HEAD_ROWS))
    require(head, f"{path} is empty.")
    position, names = _find_header([cells for _, cells in head], columns, header)
    indices = [locate(path, names, column) for column in columns]
    needed, named = max(indices, default=-1) + 1, _extent(names)
    above = [line for line, cells in head[: max(position, 0)] if _extent(cells) >= max(named, 2)]
    if position < 0 and named > 2:  # With no header to stand above, a title is told by its one cell.
        titles = list(takewhile(lambda record: _extent(record[1]) == 1, head[:-1]))
        warn(path, [line for line, _ in titles], "of one cell at the top, passed over as a title")
        position += len(titles)
    spilled, repeated = [], []
    for line, cells in chain(head[position + 1 :], records):
        if cells == [""] and named > 1:
            continue
        if cells == names and named > 1:
            repeated.append(line)
            continue
        if len(cells) < needed and not padded:
            raise UserError(
                f"{path}, line {line}: the row has {len(cells)} of {named} cells, and so no {names[needed - 1]!r}. "
                "Complete or remove it; if the file is split wrongly, set --separator or --quoted=True|False."
            )
        if any(map(str.strip, cells[named:])):
            spilled.append(line)
        yield line, [cells[index] if index < len(cells) else "" for index in indices]
    warn(path, above, "above the header, passed over")
    warn(path, repeated, "repeating the header, passed over")
    warn(path, spilled, "spilling into unnamed columns, read without those cells; quote a text that holds a separator")


def warn(path: Path, lines: Sequence[int], what: str) -> None:
    """One warning for all the rows that have the same fault."""
    if lines:
        rows = "1 row" if len(lines) == 1 else f"{len(lines)} rows"
        logger.warning("%s has %s (from line %d) %s.", path, rows, lines[0], what)


def _extent(cells: Sequence[str]) -> int:
    """The number of cells up to the last that is filled."""
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)


def _find_header(
    head: Sequence[Sequence[str]], columns: Sequence[str], header: Sequence[str] | None
) -> tuple[int, Sequence[str]]:
    """The position and names of the likeliest header; the position is -1 where `header` stands in for it."""
    named = [count_named(cells, columns) for cells in head]
    if max(named) < len(columns) and header and any(len(cells) >= len(header) for cells in head):
        return -1, header
    usual = Counter(map(_extent, head)).most_common(1)[0][0]
    wider_than_title = min(usual, 2) if max(named) else usual // 2 + 1
    position = max(range(len(head)), key=lambda index: (named[index], _extent(head[index]) >= wider_than_title))
    return position, head[position]
