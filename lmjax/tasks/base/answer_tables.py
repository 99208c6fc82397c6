"""The tables that `predict` writes in place of a task's official format: the user's rows, with the answers added."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import require
from lmjax.data.tables.columns import count_matching_columns
from lmjax.data.tables.reader import Row, column_names, read_table
from lmjax.data.tables.registry import table_format
from lmjax.tasks.base.inputs import require_one_each


class AnswerTable(NamedTuple):
    """Names the columns by which a task's answers are read back from a table that `predict` wrote."""

    text: str
    """An input's column. Every table of the task's inputs has it."""
    answer: str
    """The key of an answer that is scored."""
    marker: str
    """The key of an answer that is empty only where the input was."""

    def read(self, path: Path, texts: Sequence[str]) -> list[Row] | None:
        """Reads one row for each of the texts, with the answer as its first cell. Other files give None."""
        names = column_names(path) if table_format(path) else ()
        answer = _last_named(names, f"{self.answer}|prediction")
        marker = _last_named(names, self.marker)
        if not (answer and marker):
            return None
        columns = [answer, marker]
        if count_matching_columns(names, [self.text]):
            columns.append(self.text)
        rows = [row for row in read_table(path, columns) if row.cells[1]]
        require_one_each(path, rows, texts, "rows")
        for row, text in zip(rows, texts, strict=True):
            is_in_place = len(row.cells) == 2 or row.cells[2].split() == text.split()
            require(is_in_place, f"{row.where} has another {self.text} than `data` has there. Keep the rows in order.")
        return rows


def _last_named(names: Sequence[str], pattern: str) -> str | None:
    """Finds the last name that fits, since `predict` adds its columns last and numbers them, as in `answer_2`."""
    return next((name for name in reversed(names) if re.fullmatch(rf"({pattern})(_\d+)?", name)), None)
