"""Finds a table's header, and picks the wanted columns from the rows under it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, dropwhile, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.reading import ReadingContext, SkipReason

HEAD_ROWS = 100
"""How far down a header is looked for."""

_MOST_TITLE_ROWS = 5
_USUAL_NAMES = {"text", "label", "labels", "sentence", "body", "category", "class", "target", "score", "question"}
_ABOVE_HEADER = SkipReason("rows_above_header", "rows above the table, taken for its title")
_REPEATED_HEADER = SkipReason("repeated_headers", "rows that repeat the table's header")
_UNNAMED_CELLS = SkipReason("unnamed_cells", "the cells of rows that go on past the last named column")


class Record(NamedTuple):
    """One row of a table, and the line on which it starts."""

    line: int
    cells: Sequence[str]
    all_columns: Sequence[tuple[str, Any]] = ()
    """Every column's name and value, with the type that the file gives it."""


@dataclass(frozen=True)
class Query:
    """What is wanted of a table."""

    columns: Sequence[str]
    header: Sequence[str] | None = None
    """The names of the columns, for a file that has no header."""
    reading: ReadingContext = field(default_factory=ReadingContext)
    keep_empty: bool = False
    """Whether the empty rows between filled ones are given too."""
    keep_all_columns: bool = False
    """Whether each row comes with all its columns."""

    @property
    def is_by_number(self) -> bool:
        """Whether the columns are given by their numbers, as they are for a table without a header."""
        is_numeric = all(column.isdecimal() and 0 < int(column[:9]) < 1000 for column in self.columns)
        return bool(self.columns) and is_numeric and not (self.header or self.reading.uses_v1_rules)


class MissingColumn(UserError):
    """A table lacks `column`; `found` holds the names that it has."""

    def __init__(self, path: Path, column: str, found: Sequence[str]) -> None:
        self.column = column
        self.found = tuple(name.strip() for name in found if name.strip())
        shown = ", ".join(repr(name[:60]) for name in self.found)
        super().__init__(f"{path} has no column {column!r}. Its columns are {shown}.")


def _key(name: str) -> str:
    return " ".join(name.split()).casefold()


def count_matching_columns(names: Iterable[str], columns: Sequence[str]) -> int:
    """Counts the wanted columns that are among the names, whatever their case and white space."""
    keys = {_key(name) for name in names}
    return sum(_key(column) in keys for column in columns)


def locate(path: Path, names: Sequence[str], column: str) -> int:
    """Gives the index of a column that the table must have."""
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


def select(path: Path, records: Iterable[Record], query: Query, is_sheet: bool = False) -> Iterator[Record]:
    """Gives the wanted cells of each row under the header.

    A sheet's rows may be shorter or longer than its header. In a text file that is a sign of a wrong split.
    """
    records = dropwhile(_is_empty, records)
    head = _head(records)
    require(head, f"{path} is empty.")
    header = _find_header(path, [record for record in head if not _is_empty(record)], query)
    width = _filled_width(header.names)
    for record in head:
        is_full_row_above = record.line < header.line and _filled_width(record.cells) >= max(width, 2)
        may_be_row = record.line <= header.line and not header.is_in_file and not _is_empty(record)
        if is_full_row_above or may_be_row:
            query.reading.record_skip(_ABOVE_HEADER, f"{path}, line {record.line}")
    below = (record for record in chain(head, records) if record.line > header.line)
    for record in _rows(below, width, query.keep_empty, is_sheet):
        cells = record.cells
        if width > 1 and header.is_in_file and cells == header.names:
            query.reading.record_skip(_REPEATED_HEADER, f"{path}, line {record.line}")
            continue
        if not (is_sheet or _is_empty(record)):
            _check_split(path, record, header, query.reading)
        if _filled_width(cells) > width and not query.keep_empty:
            query.reading.record_skip(_UNNAMED_CELLS, f"{path}, line {record.line}")
        wanted = [cells[index] if index < len(cells) else "" for index in header.indices]
        yield Record(record.line, wanted, _whole(record, header.names) if query.keep_all_columns else ())


class _Header(NamedTuple):
    line: int
    """The rows come after this line. In a file without a header it is that of the title, or 0."""
    names: Sequence[str]
    indices: Sequence[int]
    """The places of the wanted columns."""
    is_in_file: bool = True


def _is_empty(record: Record) -> bool:
    return not any(map(str.strip, record.cells))


def _filled_width(cells: Sequence[str]) -> int:
    """The number of cells up to the last that is filled."""
    extent = len(cells)
    while extent and not cells[extent - 1].strip():
        extent -= 1
    return extent


def _head(records: Iterator[Record]) -> list[Record]:
    """Takes the first rows, among which the header stands."""
    head: list[Record] = []
    filled = 0
    while filled < HEAD_ROWS and (more := list(islice(records, HEAD_ROWS - filled))):
        head += more
        filled += sum(not _is_empty(record) for record in more)
    return head


def _rows(records: Iterable[Record], width: int, keep_empty: bool, is_sheet: bool) -> Iterator[Record]:
    """Passes over what is no row: empty rows at the end, and a blank line in a text file of several columns."""
    gap: list[int] = []
    for record in records:
        is_empty_text = width == 1 and record.cells == [""] and not is_sheet  # One column holds it as `""`.
        if is_empty_text or not _is_empty(record):
            yield from (Record(line, []) for line in gap)
            gap.clear()
            yield record
        elif keep_empty and (is_sheet or width == 1 or len(record.cells) > 1):
            gap.append(record.line)


def _check_split(path: Path, record: Record, header: _Header, reading: ReadingContext) -> None:
    """Refuses a line whose cells may stand under the wrong names."""
    count = len(record.cells)
    last_wanted = max(header.indices, default=-1)
    if count <= last_wanted:
        raise UserError(
            f"{path}, line {record.line}: the row has {count} of {_filled_width(header.names)} cells, and so no "
            f"{header.names[last_wanted]!r}. Complete or remove it; if the file is split wrongly, set `separator` or "
            "`quoted=True|False`."
        )
    if count > len(header.names) and _filled_width(record.cells) > len(header.names) and not reading.uses_v1_rules:
        raise UserError(
            f"{path}, line {record.line}: the row has {_filled_width(record.cells)} cells, and the table has "
            f"{len(header.names)} columns. Put quotes around a text that holds the separator, or name the further "
            "column in the header; if the file is split wrongly, set `separator` or `quoted=True|False`."
        )


def _whole(record: Record, names: Sequence[str]) -> list[tuple[str, Any]]:
    """Pairs each of a row's values with its column's name. A missing name is empty, and a missing value is None."""
    values = [value for _, value in record.all_columns] or record.cells
    count = max(_filled_width(names), _filled_width(record.cells))
    padded_names = chain(names, [""] * count)
    padded_values = chain(values, [None] * count)
    return list(islice(zip(padded_names, padded_values, strict=False), count))


def _find_header(path: Path, head: Sequence[Record], query: Query) -> _Header:
    """Finds the likeliest header among a table's first filled rows."""
    if query.is_by_number and (numbered := _numbered_header(head, query.columns)):
        return numbered
    named = [count_matching_columns(record.cells, query.columns) for record in head]
    fits_given_header = query.header and any(len(record.cells) >= len(query.header) for record in head)
    if query.header and fits_given_header and max(named) < len(query.columns):
        indices = [locate(path, query.header, column) for column in query.columns]
        return _Header(_title_line(head, len(query.header)), query.header, indices, is_in_file=False)
    usual_width = Counter(_filled_width(record.cells) for record in head).most_common(1)[0][0]
    wider_than_title = min(usual_width, 2) if max(named) else usual_width // 2 + 1
    position = max(
        range(len(head)), key=lambda index: (named[index], _filled_width(head[index].cells) >= wider_than_title)
    )
    full_rows_above = [record for record in head[:position] if _filled_width(record.cells) >= max(usual_width, 2)]
    is_among_rows = len(full_rows_above) > max(1, min(len(head) - position - 1, _MOST_TITLE_ROWS))
    if is_among_rows and usual_width > 2 and not query.reading.uses_v1_rules:  # A cell happens to spell a name.
        position = head.index(full_rows_above[0])
    line, names, _ = head[position]
    return _Header(line, names, [locate(path, names, column) for column in query.columns])


def _title_line(head: Sequence[Record], width: int) -> int:
    """Gives the last line of the title above a table without a header, or 0. A title's rows have one cell each."""
    titles = list(takewhile(lambda record: _filled_width(record.cells) == 1, head[:-1]))
    return titles[-1].line if titles and width > 2 else 0


def _numbered_header(head: Sequence[Record], columns: Sequence[str]) -> _Header | None:
    """Names the columns 1, 2, 3 and so on. Gives None where the numbers must be names, as in pandas' header 0, 1, 2."""
    width = Counter(len(record.cells) for record in head).most_common(1)[0][0]
    first = next(record for record in head if len(record.cells) == width)
    filled = [cell.strip() for cell in first.cells if cell.strip()]
    indices = [int(column) - 1 for column in columns]
    if max(indices) >= width or (width > 1 and filled == [str(number) for number in range(len(filled))]):
        return None
    below = {cell for record in head if record is not first for cell in record.cells}
    if any(_key(cell) in _USUAL_NAMES and cell not in below for cell in first.cells):  # A label would stand again.
        return _Header(first.line, first.cells, indices)
    names = [str(number) for number in range(1, width + 1)]
    return _Header(_title_line(head, width), names, indices, is_in_file=False)
