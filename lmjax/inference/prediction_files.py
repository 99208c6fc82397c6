"""What `predict --output` writes: the user's rows with the answers beside them, or a task's official format."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from lmjax.common.errors import UserError, require
from lmjax.data.files import uncompressed_suffix
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.columns import distinct_names, unused_name
from lmjax.data.tables.json_format import json_parts
from lmjax.data.tables.registry import FORMAT_BY_SUFFIX, table_format
from lmjax.data.tables.writers import write_table
from lmjax.data.text_files import write_text_parts
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import Answer, EmptyInput, Task

Column = tuple[str, int]
"""A column's name, and how many columns before it in its row have that name too."""

_OTHER_FORMATS = (".conll", ".conllu", ".xls", ".ods", ".npy")


class PredictionFile:
    """Writes answers in the format that the output's suffix names, or else in the task's own format."""

    def __init__(self, path: Path, task: Task, inputs: Sequence[Path], options: ReadOptions) -> None:
        self._path = path
        self._task = task
        self._inputs = inputs
        self._options = options
        suffix = uncompressed_suffix(path)
        if suffix not in FORMAT_BY_SUFFIX and suffix not in _OTHER_FORMATS:
            suffix = task.predictions_suffix
        self._official = task.for_output(suffix)
        self._format = FORMAT_BY_SUFFIX.get(suffix, "")
        names = ", ".join(
            dict.fromkeys([task.predictions_suffix, ".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl"])
        )
        require(self._official or self._format, f"`output` cannot be written as {suffix}. End its name in {names}.")

    def write(self, answered: Iterable[tuple[Any, Answer]]) -> None:
        if self._official:
            examples = (pair for pair in answered if not isinstance(pair[0], EmptyInput))
            write_text_parts(self._path, self._official.format_predictions(examples))
            return
        by_row = self._task.answers_by_row(self._inputs, self._options, answered)
        answered = by_row or answered
        columns = self._user_columns(is_by_row=by_row is not None)
        if self._format in ("json", "jsonl"):
            write_text_parts(self._path, json_parts(self._records(columns, answered), as_array=self._format == "json"))
        else:
            self._write_table(columns, iter(answered))

    def _user_columns(self, is_by_row: bool) -> list[Column]:
        """Gives all the columns of the inputs, or none unless they are tables with one answer for each row."""
        columns: dict[Column, None] = {}
        others = []
        for path in self._inputs:
            rows = 0
            own: dict[Column, None] = {}
            for row in self._task.input_rows(path, self._options):
                own |= dict.fromkeys(_by_column(row.all_columns))
                rows += 1
            if rows and (is_by_row or rows == self._count_examples(path, rows)):
                columns |= own
            elif rows or not table_format(path, self._options):
                others.append(path)
        if columns and others:
            raise UserError(
                f"`input` names tables, and {others[0]}, whose inputs are no rows with columns."
                " Answer the two kinds of file apart, so that the tables' columns are kept."
            )
        return list(columns)

    def _count_examples(self, path: Path, rows: int) -> int:
        """Counts a file's examples. A table of words has fewer than its `rows`, and SQuAD's JSON has more."""
        if self._task.target_columns:
            return rows
        return sum(1 for _ in self._task.read(path, self._options, ReadingContext(), labelled=False))

    def _user_rows(self) -> Iterator[dict[Column, Any]]:
        for path in self._inputs:
            yield from (_by_column(row.all_columns) for row in self._task.input_rows(path, self._options))

    def _records(self, columns: list[Column], answered: Iterable[tuple[Any, Answer]]) -> Iterator[dict[str, Any]]:
        """Streams the JSON objects: the user's columns, then the answer's keys, renamed where they are taken."""
        names = distinct_names([name for name, _ in columns])
        keys = dict(zip(columns, names, strict=True))
        rows = self._user_rows() if columns else repeat({})
        added: dict[str, str] = {}
        for (_, answer), row in zip(answered, rows, strict=bool(columns)):
            if columns:
                answer = {key: value for key, value in answer.items() if key != "id"}
                added = added or _added_keys(list(answer), names)
            own = {keys[column]: value for column, value in row.items()}
            yield own | {added.get(key, key): value for key, value in answer.items()}

    def _write_table(self, columns: list[Column], answered: Iterator[tuple[Any, Answer]]) -> None:
        """Writes the user's columns and then the answers. An input that is no table has its texts as columns."""
        task = self._task
        names = [name for name, _ in columns] or list(task.input_columns)
        if first := next(answered, None):
            answered = chain([first], answered)
        else:
            first = (EmptyInput(), task.empty_answer)
        keys = list(task.answer_columns(*first))
        if columns:
            keys = [key for key in keys if key != "id"]
        text_count = len(names)
        for key in keys:
            names.append(unused_name(key, names))

        def rows() -> Iterator[list[Any]]:
            user_rows = self._user_rows() if columns else repeat({})
            for (example, answer), row in zip(answered, user_rows, strict=bool(columns)):
                own = [row.get(column) for column in columns] or _texts(task, example, text_count)
                added = task.answer_columns(example, answer)
                yield [*own, *map(added.get, keys)]

        write_table(self._path, self._format, names, rows())


def _by_column(whole: Sequence[tuple[str, Any]]) -> dict[Column, Any]:
    """Keys a row's values by their columns, so that columns of the same name stay apart."""
    seen: Counter[str] = Counter()
    values = {}
    for name, value in whole:
        values[name, seen[name]] = value
        seen[name] += 1
    return values


def _added_keys(keys: Sequence[str], taken: Sequence[str]) -> dict[str, str]:
    """Gives each key of an answer a name that the user's columns have not taken.

    The first key holds the prediction. If it is taken, it becomes `prediction`, so as not to look like the true label.
    """
    first = keys[0]
    is_ambiguous = unused_name(first, taken) != first or unused_name("prediction", taken) != "prediction"
    added = {first: unused_name("prediction", taken) if is_ambiguous else first}
    for key in keys[1:]:
        added[key] = unused_name(key, [*taken, *added.values()])
    return added


def _texts(task: Task, example: Any, count: int) -> list[str]:
    """Gives an example's texts as exactly `count` cells."""
    texts = [] if isinstance(example, EmptyInput) else task.input_cells(example)
    return [*texts, *[""] * count][:count]
