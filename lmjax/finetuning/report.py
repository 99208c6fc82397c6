"""What a person reads of a scored split."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lmjax.data.tables.writers import csv_lines
from lmjax.display.console import log_table
from lmjax.inference.predictor import Scored
from lmjax.io.storage import write_text

_SHOWN = 50


def _by_label(scores: Mapping[str, Any]) -> list[list[Any]]:
    """The header and the rows of each class's or type's scores, if there are any."""
    table = next((value for value in scores.values() if isinstance(value, dict)), None)
    return (
        [["label", *next(iter(table.values()))], *([label, *row.values()] for label, row in table.items())]
        if table
        else []
    )


def show_scores(scores: Mapping[str, Any]) -> None:
    if rows := _by_label(scores):
        log_table(rows[0], sorted(rows[1:], key=lambda row: -row[-1])[:_SHOWN])


def _rounded(cell: Any) -> Any:
    return round(cell, 4) if isinstance(cell, float) else cell


def write_report(folder: Path, scored: Scored) -> None:
    task, examples, answers, scores = scored
    write_text(folder / f"predictions{task.suffix}", task.write(zip(examples, answers, strict=True)))
    if rows := _by_label(scores):
        write_text(folder / "classes.csv", csv_lines([[_rounded(cell) for cell in row] for row in rows]))
    task.report(folder, examples, answers)
