"""Writes the output file of `predict`: the user's rows with the answers beside them, or a task's official format."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.files import uncompressed_suffix
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.columns import distinct_names, unused_name
from lmjax.data.tables.json_format import json_parts
from lmjax.data.tables.reader import Row
from lmjax.data.tables.registry import FORMAT_BY_SUFFIX, table_format
from lmjax.data.tables.writers import write_table
from lmjax.data.text_files import write_text_parts
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import Answer, EmptyInput, Task

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl")
_OTHER_KNOWN_SUFFIXES = (".conll", ".conllu", ".xls", ".ods", ".npy")
"""An output with one of these is refused unless the task writes that format. Any other name gets the task's format."""


class _Column(NamedTuple):
    """A column of the user's table, which may have several of one name."""

    name: str
    occurrence: int
    """The number of earlier columns that have this name too."""


class PredictionFile:
    """Writes answers in the format that the output's suffix names, or else in the task's own format.

    `inputs` are the files that the answers are for. Tables among them are read again, to copy their columns.
    """

    def __init__(self, path: Path, task: Task, inputs: Sequence[Path], options: ReadOptions) -> None:
        self._path = path
        self._task = task
        self._inputs = inputs
        self._options = options
        suffix = uncompressed_suffix(path)
        if suffix not in FORMAT_BY_SUFFIX and suffix not in _OTHER_KNOWN_SUFFIXES:
            suffix = task.predictions_suffix
        self._official_writer = task.for_output(suffix)
        self._table_format = FORMAT_BY_SUFFIX.get(suffix, "")
        suffixes = ", ".join(dict.fromkeys([task.predictions_suffix, *_TABLE_SUFFIXES]))
        require(
            self._official_writer or self._table_format,
            f"`output` cannot be written as {suffix}. End its name in {suffixes}.",
        )

    def write(self, answered: Iterable[tuple[Any, Answer]]) -> None:
        """Writes the file from every input with its answer, in order. `answered` includes the empty inputs."""
        if self._official_writer:
            with_text = ((example, answer) for example, answer in answered if not isinstance(example, EmptyInput))
            write_text_parts(self._path, self._official_writer.format_predictions(with_text))
            return
        answers_by_row = self._task.answers_by_row(self._inputs, self._options, answered)
        if answers_by_row is not None:
            answered = answers_by_row
        columns = self._user_columns(has_answer_for_each_row=answers_by_row is not None)
        if self._table_format not in ("json", "jsonl"):
            self._write_table(columns, iter(answered))
            return
        records = self._json_records(columns, answered)
        write_text_parts(self._path, json_parts(records, as_array=self._table_format == "json"))

    def _user_columns(self, has_answer_for_each_row: bool) -> list[_Column]:
        """Returns all the columns of the inputs, or none unless they are tables with one answer for each row."""
        columns: dict[_Column, None] = {}
        non_tables = []
        for path in self._inputs:
            num_rows = 0
            file_columns: dict[_Column, None] = {}
            for row in self._task.input_rows(path, self._options):
                file_columns |= dict.fromkeys(_values_by_column(row))
                num_rows += 1
            if num_rows and (has_answer_for_each_row or self._has_example_for_each_row(path, num_rows)):
                columns |= file_columns
            elif num_rows or not table_format(path, self._options):
                non_tables.append(path)
        if columns and non_tables:
            raise UserError(
                f"`input` names tables, and also {non_tables[0]}, whose inputs are not rows of a table."
                " Answer the two kinds of file separately, so that the tables' columns are kept."
            )
        return list(columns)

    def _has_example_for_each_row(self, path: Path, num_rows: int) -> bool:
        """Compares a file's examples with its rows. A table of words has fewer examples, and SQuAD's JSON has more."""
        if self._task.target_columns:  # A task on a table always has one, so the file need not be read.
            return True
        examples = self._task.read(path, self._options, ReadingContext(), labelled=False)
        return sum(1 for _ in examples) == num_rows

    def _user_rows(self) -> Iterator[dict[_Column, Any]]:
        for path in self._inputs:
            yield from map(_values_by_column, self._task.input_rows(path, self._options))

    def _json_records(self, columns: list[_Column], answered: Iterable[tuple[Any, Answer]]) -> Iterator[dict[str, Any]]:
        """Streams the JSON objects: the user's columns, then the answer's keys, renamed where they are taken."""
        if not columns:
            yield from (answer for _, answer in answered)
            return
        names = distinct_names([column.name for column in columns])
        name_by_column = dict(zip(columns, names, strict=True))
        name_by_key: dict[str, str] = {}
        for (_, answer), row in zip(answered, self._user_rows(), strict=True):
            answer = {key: value for key, value in answer.items() if key != "id"}  # The user's row has the id.
            if not name_by_key:
                name_by_key = _rename_answer_keys(list(answer), names)
            record = {name_by_column[column]: value for column, value in row.items()}
            yield record | {name_by_key.get(key, key): value for key, value in answer.items()}

    def _write_table(self, columns: list[_Column], answered: Iterator[tuple[Any, Answer]]) -> None:
        """Writes the user's columns and then the answers. An input that is no table has its texts as columns."""
        task = self._task
        first = next(answered, None)
        if first is None:
            answer_keys = list(task.answer_columns(EmptyInput(), task.empty_answer))
        else:
            answer_keys = list(task.answer_columns(*first))
            answered = chain([first], answered)

        if columns:
            header = [column.name for column in columns]
            answer_keys = [key for key in answer_keys if key != "id"]  # The user's row has the id.
        else:
            header = list(task.input_columns)
        for key in answer_keys:
            header.append(unused_name(key, header))
        write_table(self._path, self._table_format, header, self._table_rows(columns, answer_keys, answered))

    def _table_rows(
        self, columns: list[_Column], answer_keys: Sequence[str], answered: Iterable[tuple[Any, Answer]]
    ) -> Iterator[list[Any]]:
        def answer_cells(example: Any, answer: Answer) -> list[Any]:
            values = self._task.answer_columns(example, answer)
            return [values.get(key) for key in answer_keys]

        if not columns:
            for example, answer in answered:
                yield _input_cells(self._task, example) + answer_cells(example, answer)
            return
        for (example, answer), row in zip(answered, self._user_rows(), strict=True):
            yield [row.get(column) for column in columns] + answer_cells(example, answer)


def _values_by_column(row: Row) -> dict[_Column, Any]:
    """Returns all of a row's values by their columns, so that columns of the same name stay apart."""
    occurrences: Counter[str] = Counter()
    values = {}
    for name, value in row.all_columns:
        values[_Column(name, occurrences[name])] = value
        occurrences[name] += 1
    return values


def _rename_answer_keys(keys: Sequence[str], user_names: Sequence[str]) -> dict[str, str]:
    """Returns for each key of an answer a name that the user's columns have not taken.

    The first key holds the prediction. If it is taken, it becomes "prediction", so as not to look like the true label.
    """
    prediction_key, *other_keys = keys
    prediction_name = unused_name("prediction", user_names)
    is_key_free = unused_name(prediction_key, user_names) == prediction_key
    if is_key_free and prediction_name == "prediction":
        prediction_name = prediction_key
    name_by_key = {prediction_key: prediction_name}
    for key in other_keys:
        name_by_key[key] = unused_name(key, [*user_names, *name_by_key.values()])
    return name_by_key


def _input_cells(task: Task, example: Any) -> list[str]:
    """Returns an example's texts as exactly one cell for each of the task's input columns."""
    num_columns = len(task.input_columns)
    if isinstance(example, EmptyInput):
        return [""] * num_columns
    cells = list(task.input_cells(example))[:num_columns]
    return cells + [""] * (num_columns - len(cells))
