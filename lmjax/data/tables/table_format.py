"""The interface of a table format, such as CSV or Parquet, and the types that pass through it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

from lmjax.common.errors import UserError
from lmjax.data.files import open_seekable
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.options import TableOptions


class RawRow(NamedTuple):
    """One row as a format reads it, and the line on which it starts. Its cells still have their outer white space."""

    line: int
    cells: Sequence[str]
    all_columns: Sequence[tuple[str, Any]] = ()
    """Every column's name and value, with the type that the file gives it. It is empty unless the query asks for it."""


@dataclass(frozen=True)
class TableQuery:
    """Which columns and rows of a table are wanted, and how the table is to be read."""

    columns: Sequence[str]
    options: TableOptions
    header: Sequence[str] | None = None
    """The names of the columns, for a file that has no header."""
    reading: ReadingContext = field(default_factory=ReadingContext)
    keep_empty: bool = False
    """Whether the empty rows between filled ones are wanted too."""
    keep_all_columns: bool = False
    """Whether each row's `all_columns` is to be filled."""
    optional_columns: Sequence[str] = ()
    """Those of `columns` that a row may lack, in a format whose rows name their own columns. Their cells are empty."""

    @property
    def has_numbered_columns(self) -> bool:
        """Whether the columns are given by their numbers, as they are for a table without a header."""
        if not self.columns or self.header or self.reading.uses_v1_rules:
            return False
        return all(column.isdecimal() and 0 < int(column[:9]) < 1000 for column in self.columns)


class TableFormat(ABC):
    """A file format that holds rows and named columns."""

    name: str
    """The value of `data_format` that chooses this format."""
    suffixes: tuple[str, ...]
    """The file suffixes that stand for this format, in lower case and with their dot."""
    signature: bytes | None = None
    """A pattern that matches the first bytes of a file in this format, whatever the file is called."""
    trusts_suffix: bool = True
    """Whether the suffix alone selects this format's reader. If not, a file without the signature is read as CSV."""
    is_binary: bool = False
    stores_class_names: bool = False
    """Whether a file may store names for the integer classes in a column, which `read_class_names` then returns."""

    @abstractmethod
    def read_rows(self, path: Path, query: TableQuery) -> Iterator[RawRow]:
        """Streams the cells of `query.columns` in each row. It raises `MissingColumn` if the table lacks one."""

    @abstractmethod
    def read_column_names(self, path: Path, query: TableQuery) -> Sequence[str]:
        """Returns the names in the header. `query.columns` are likely names, which help to find it."""

    @abstractmethod
    def write(self, file: IO[bytes], names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Writes the rows under their columns' names. A text must be read back as the same text."""

    def read_class_names(self, path: Path, column: str) -> tuple[str, ...]:
        """Returns the names that the file stores for the integer classes in a column."""
        return ()

    def is_point_decimal(self, path: Path, query: TableQuery, has_integers: bool) -> bool:
        """Returns whether 1.200 means 1.2 in a column whose other numbers do not show it.

        `has_integers` says whether the column also has numbers without any point.
        """
        return True


@contextmanager
def open_binary_table(path: Path, description: str, remedy: str) -> Iterator[IO[bytes]]:
    """Opens a file for a library that parses it, and turns that library's errors into a `UserError`."""
    with open_seekable(path) as file:
        try:
            yield file
        except (UserError, MemoryError):
            raise
        except Exception as error:  # openpyxl and pyarrow raise errors of many classes.
            raise UserError(f"{path} is not a readable {description} ({str(error)[:200]}). {remedy}") from None
