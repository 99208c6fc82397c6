"""Writes `errors.csv`, the file of the examples on which a model fails worst."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.data.tables.csv_format import csv_lines
from lmjax.io.storage import write_text

_MAX_ROWS = 500


class ErrorRow(NamedTuple):
    """A wrong answer: how bad it is, and the cells that show it."""

    severity: float
    cells: Sequence[Any]


def write_errors(folder: Path, header: Sequence[str], errors: Iterable[ErrorRow]) -> None:
    """Writes the 500 most severe errors to `errors.csv` in the folder, with the worst first."""
    worst = sorted(errors, key=lambda error: -error.severity)[:_MAX_ROWS]
    rows = [error.cells for error in worst]
    write_text(folder / "errors.csv", csv_lines([header, *rows]))
