"""Matches column names, ignoring their case and white space, and makes new names that clash with none."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from lmjax.common.errors import UserError, require


class MissingColumn(UserError):
    """The error for a table that lacks the wanted `column`."""

    def __init__(self, path: Path, column: str, names: Sequence[str]) -> None:
        self.column = column
        shown = ", ".join(repr(name[:60]) for name in visible_names(names))
        super().__init__(f"{path} has no column {column!r}. Its columns are {shown}.")


def visible_names(names: Iterable[str]) -> tuple[str, ...]:
    """Returns the names that are not blank, without their outer white space."""
    return tuple(name.strip() for name in names if name.strip())


def normalize_name(name: str) -> str:
    """Returns the form in which column names are compared: in lower case, with single spaces between words."""
    return " ".join(name.split()).casefold()


def count_matching_columns(names: Iterable[str], columns: Sequence[str]) -> int:
    """Counts the wanted `columns` that are among a table's `names`, whatever their case and white space."""
    normalized_names = {normalize_name(name) for name in names}
    return sum(normalize_name(column) in normalized_names for column in columns)


def find_column(table: object, names: Sequence[str], column: str) -> int | None:
    """Returns a column's index in `names`, or None. An exact match wins over one that ignores case and white space.

    `table` names the table in the error for a name that fits several columns.
    """
    loose = [index for index, name in enumerate(names) if normalize_name(name) == normalize_name(column)]
    if not loose:
        return None
    exact = [index for index in loose if names[index] == column]
    exact_once_stripped = [index for index in loose if names[index].strip() == column.strip()]
    matches = exact or exact_once_stripped or loose
    require(len(matches) == 1, f"{table} has {len(matches)} columns named {column!r}. Rename all but one.")
    return matches[0]


def column_indices(path: Path, names: Sequence[str], columns: Sequence[str]) -> list[int]:
    """Returns the index in `names` of each wanted column, and raises `MissingColumn` for the first that is absent."""
    indices = []
    for column in columns:
        index = find_column(path, names, column)
        if index is None:
            raise MissingColumn(path, column, names)
        indices.append(index)
    return indices


def unused_name(name: str, taken: Iterable[str]) -> str:
    """Returns the name, or if it is taken in any letter case, the first unused one of name_2, name_3 and so on."""
    folded_names = {other.strip().casefold() for other in taken}
    candidate = name
    number = 1
    while candidate.strip().casefold() in folded_names:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def distinct_names(names: Sequence[str]) -> list[str]:
    """Returns the names with their repeats numbered, for a format that cannot hold two columns of one name."""
    distinct: list[str] = []
    for name in names:
        if name in distinct:
            name = unused_name(name, [*names, *distinct])
        distinct.append(name)
    return distinct
