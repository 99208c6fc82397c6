"""The report on an evaluated split: the predictions, each label's scores, and the task's own error analysis."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lmjax.data.tables.csv_format import csv_lines
from lmjax.display.console import log_table
from lmjax.inference.evaluation import Evaluation
from lmjax.io.storage import write_text

_MAX_LOGGED_LABELS = 50


def log_label_scores(scores: Mapping[str, Any]) -> None:
    """Logs a table of the commonest labels' scores, and one of the overall scores' intervals, if the task has them."""
    if table := _label_table(scores):
        header, *rows = table
        rows.sort(key=lambda row: row[-1], reverse=True)  # The last column is the label's support.
        log_table(header, rows, max_rows=_MAX_LOGGED_LABELS)
    if "intervals" in scores:
        rows = [[name, scores[name], f"{low:.1f} to {high:.1f}"] for name, (low, high) in scores["intervals"].items()]
        log_table(["score", "value", "95% interval"], rows)


def write_report(folder: Path, evaluation: Evaluation) -> None:
    """Writes the predictions, `classes.csv` and the task's own files, such as a confusion matrix, into the folder."""
    task, examples, answers, scores = evaluation
    write_text(
        folder / f"predictions{task.predictions_suffix}", task.format_predictions(zip(examples, answers, strict=True))
    )
    table = _label_table(scores)
    if table:
        write_text(folder / "classes.csv", csv_lines([list(map(_round_cell, row)) for row in table]))
    task.write_error_report(folder, examples, answers)


def _label_table(scores: Mapping[str, Any]) -> list[list[Any]]:
    """Returns a header and then a row of scores for each label. It is empty if the task has no such scores."""
    tables = (value for name, value in scores.items() if isinstance(value, dict) and name != "intervals")
    by_label = next(tables, None)
    if not by_label:
        return []
    score_names = next(iter(by_label.values())).keys()
    rows = [[label, *label_scores.values()] for label, label_scores in by_label.items()]
    return [["label", *score_names], *rows]


def _round_cell(cell: Any) -> Any:
    if isinstance(cell, float):
        return round(cell, 4)
    return cell
