"""Writes a table in any of the table formats."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lmjax.data.files import create_file
from lmjax.data.tables.registry import TABLE_FORMATS


def write_table(path: Path, format_name: str, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Writes the rows under their columns' names, in a format such as "csv". Text stays text in every format."""
    with create_file(path) as file:
        TABLE_FORMATS[format_name].write(file, names, rows)
