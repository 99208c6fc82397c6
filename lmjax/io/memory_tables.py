"""Lets a table in memory stand wherever a setting names a file.

The setting holds a `MemoryTable`, which is a string such as "<data in memory>". The readers get a `MemoryFile` for it,
which is a Parquet file that lies on no disk. So every command reads, checks and records it as it does a file.
"""

import hashlib
import io
import os
import stat
from pathlib import Path, PosixPath
from typing import Any, Self


class MemoryTable(str):
    """The name of a table in messages and in run.json, which carries a copy of the table."""

    parquet: bytes
    is_bare_texts: bool
    """Whether the table was given as texts alone, so that its one column answers to any name."""
    digest: bytes
    """A hash of the columns' names and values."""

    @classmethod
    def from_data(cls, data: Any, field: str) -> Self:
        """Copies the data that the setting `field` is given."""
        import pyarrow.parquet

        from lmjax.io.arrow_tables import to_arrow

        table, is_bare_texts = to_arrow(data, field)
        file = io.BytesIO()
        pyarrow.parquet.write_table(table, file, compression="none", use_dictionary=False, write_statistics=False)
        named = cls(f"<{field} in memory>")
        named.parquet = file.getvalue()
        named.is_bare_texts = is_bare_texts
        digest = hashlib.sha256(_without_footer(named.parquet))
        digest.update(repr(table.column_names).encode())
        named.digest = digest.digest()
        return named

    def __str__(self) -> str:
        return self  # A plain copy of the name would lose the table.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MemoryTable) and self.digest == other.digest

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.digest)


class MemoryFile(PosixPath):
    """The path of a `MemoryTable`, which can be opened to read its bytes."""

    table: MemoryTable

    @classmethod
    def of(cls, table: MemoryTable) -> Self:
        """Returns the table as a file."""
        file = cls(str.__str__(table))
        file.table = table
        return file

    def open(self, *mode: Any, **options: Any) -> Any:
        return io.BufferedReader(io.BytesIO(self.table.parquet))

    def stat(self, **options: Any) -> os.stat_result:
        return os.stat_result((stat.S_IFREG, 0, 0, 1, 0, 0, len(self.table.parquet), 0, 0, 0))

    def exists(self, **options: Any) -> bool:
        return True

    def is_file(self, **options: Any) -> bool:
        return True

    @property
    def parent(self) -> Any:
        return Path()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MemoryFile) and self.name == other.name and self.table == other.table

    def __hash__(self) -> int:
        return hash(self.table)

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryFile.of, (self.table,)


def _without_footer(parquet: bytes) -> memoryview:
    """Cuts off a Parquet file's footer, which names the version of pyarrow. Its length precedes the last PAR1."""
    footer_length = int.from_bytes(parquet[-8:-4], "little")
    return memoryview(parquet)[: -8 - footer_length]
