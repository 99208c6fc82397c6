"""The file of the examples on which a model fails worst."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lmjax.data.tables.csv_format import csv_lines
from lmjax.io.storage import write_text

_WORST = 500


def write_errors(folder: Path, header: Sequence[str], errors: Iterable[tuple[float, Sequence[Any]]]) -> None:
    """The worst rows first, each given with how bad it is."""
    worst = sorted(errors, key=lambda error: -error[0])[:_WORST]
    write_text(folder / "errors.csv", csv_lines([header, *(row for _, row in worst)]))
