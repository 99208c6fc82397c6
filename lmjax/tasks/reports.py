"""Files and pictures that show where a model fails."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.data.table_writers import csv_lines
from lmjax.storage import write_text
from lmjax.tasks.confusion import draw_confusions

_WORST = 500


def write_errors(folder: Path, header: Sequence[str], errors: Iterable[tuple[float, Sequence[Any]]]) -> None:
    """The worst rows first, each given with how bad it is."""
    worst = sorted(errors, key=lambda error: -error[0])[:_WORST]
    write_text(folder / "errors.csv", csv_lines([header, *(row for _, row in worst)]))


def draw_confusion(folder: Path, counts: np.ndarray, labels: Sequence[str]) -> None:
    pairs = [(labels[row], labels[column]) for (row, column), count in np.ndenumerate(counts) for _ in range(count)]
    draw_confusions(folder, pairs, labels)
