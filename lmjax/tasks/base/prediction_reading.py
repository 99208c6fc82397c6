"""Matches the entries in a file of predictions to the examples, so that they can be scored."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from lmjax.common.errors import UserError, require
from lmjax.data.tables.columns import count_matching_columns
from lmjax.data.tables.reader import Row, column_names, read_table
from lmjax.data.tables.registry import table_format

logger = logging.getLogger(__name__)
T = TypeVar("T")


def last_added_column(names: Sequence[str], pattern: str) -> str | None:
    """Returns the last of a table's column names that matches the regular expression, in any case, or None.

    `predict` adds its columns after the user's, and numbers a name that is taken, so "answer_2" matches "answer" too.
    """
    for name in reversed(names):
        if re.fullmatch(rf"({pattern})(_\d+)?", name, re.IGNORECASE):
            return name
    return None


def read_answer_rows(
    path: Path, texts: Sequence[str], *, text_column: str, answer_key: str, always_filled_key: str
) -> list[Row] | None:
    """Reads a table that `predict` wrote, and returns a row for each of the texts, with the answer as its first cell.

    The table's `text_column`, if it has one, must hold the `texts` in order. `answer_key` names the answer's column.
    `always_filled_key` names a column that is empty only where the input was empty, and such rows are skipped. A file
    that is not such a table gives None.
    """
    if not table_format(path):
        return None
    names = column_names(path)
    answer_column = last_added_column(names, f"{answer_key}|prediction")
    filled_column = last_added_column(names, always_filled_key)
    if not (answer_column and filled_column):
        return None

    columns = [answer_column, filled_column]
    has_texts = count_matching_columns(names, [text_column]) > 0
    if has_texts:
        columns.append(text_column)
    rows = [row for row in read_table(path, columns) if row.cells[1]]
    require_same_count(path, len(rows), len(texts), "rows")
    if has_texts:
        for row, text in zip(rows, texts, strict=True):
            require(
                row.cells[2].split() == text.split(),
                f"{row.where}: its {text_column!r} differs from the same row's in `data`. Keep the rows in order.",
            )
    return rows


def require_same_count(path: Path, num_predictions: int, num_examples: int, unit: str) -> None:
    """Raises an error unless the file has a prediction for each example. `unit` names them, such as "rows"."""
    require(
        num_predictions == num_examples,
        f"{path} holds {num_predictions:,} {unit}, and `data` holds {num_examples:,}.",
    )


def match_by_id(path: Path, predictions: Mapping[str, T], ids: Sequence[Any]) -> list[T | None]:
    """Returns the prediction for each id, or None. As in the official scorers, a missing one counts as wrong."""
    keys = [str(example_id) for example_id in ids]
    missing = [key for key in keys if key not in predictions]
    if missing and len(missing) == len(keys):
        raise UserError(f"{path} answers none of the ids in `data`, such as {missing[0]}.")
    if missing:
        logger.warning(
            f"{path} has no prediction for {len(missing):,} examples (from {missing[0]}). They count as unanswered."
        )
    return [predictions.get(key) for key in keys]
