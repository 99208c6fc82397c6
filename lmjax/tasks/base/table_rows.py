"""Reads the rows of a `TableTask`'s files: labelled data, inputs to predict, and predictions to score."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from lmjax.common.errors import UserError, require
from lmjax.data.files import uncompressed_suffix
from lmjax.data.reading import EMPTY_TEXT, ReadingContext, SkipReason
from lmjax.data.tables.columns import MissingColumn, count_matching_columns
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import Row, column_names, read_table
from lmjax.tasks.base.inputs import has_text, is_table, plain_text_rows, read_input_lines
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.prediction_reading import last_added_column, require_same_count

if TYPE_CHECKING:
    from lmjax.tasks.base.table_task import Example, TableTask

_NO_LABEL = SkipReason("unlabelled", "rows without a label")
_NO_AGREED_LABEL = SkipReason("no_agreed_label", "rows that are marked as having no agreed label")


def read_labelled_rows(task: TableTask, path: Path, options: ReadOptions, reading: ReadingContext) -> Iterator[Row]:
    """Streams the rows that make examples. Their cells are the texts and then the task's `target_columns`."""
    require(options.data_format != "lines", "`data_format=lines` has no labels, so it is only for `predict`.")
    rows = _plain_text_rows(task, path, options)
    if rows is None:
        rows = _read_columns(task, path, [*task.input_columns, *task.target_columns], options, reading)

    num_texts = len(task.input_columns)
    skips_empty_texts = not reading.uses_v1_rules  # A run resumed from lmjax's first release keeps them.
    for row in rows:
        if skips_empty_texts and not any(row.cells):
            continue
        if row.cells[-1] == task.no_label:
            reading.record_skip(_NO_AGREED_LABEL, row.where)
        elif task.skip_unlabelled and not any(row.cells[num_texts:]):
            reading.record_skip(_NO_LABEL, row.where)
        elif skips_empty_texts and not has_text(row.cells[:num_texts]):
            reading.record_skip(EMPTY_TEXT, row.where)
        else:
            yield row


def read_unlabelled_rows(task: TableTask, path: Path, options: ReadOptions, reading: ReadingContext) -> Iterator[Row]:
    """Streams every row or line of a file of inputs, also the empty ones. A row's cells start with its texts."""
    if rows := _plain_text_rows(task, path, options):
        return rows
    if is_table(path, options, task.input_columns):
        return _read_columns(task, path, task.input_columns, options, reading, keep_empty=True)
    # Written texts are laid beside a file of references, so their lines are counted as those of parallel text are.
    return read_input_lines(path, task.input_columns, options, stray_cr_is_space=task.needs_decoder)


def read_rows_with_every_column(task: TableTask, path: Path, options: ReadOptions) -> Iterator[Row]:
    """Streams the rows of a table of inputs, with all of the user's columns. Any other file gives no rows."""
    if _plain_text_rows(task, path, options) is None and is_table(path, options, task.input_columns):
        yield from _read_columns(task, path, task.input_columns, options, keep_empty=True, every_column=True)


def read_prediction_rows(
    task: TableTask, path: Path, examples: Sequence[Example], options: ReadOptions, score_column: str | None = None
) -> list[Row]:
    """Returns a row for each example, with the prediction as its last cell, and any score as the cell before it.

    Rows are matched to examples by their order, which is checked if the file has the texts too.
    """
    names = column_names(path)
    answer_key = task.answer_keys[0]
    prediction_column = last_added_column(names, "prediction")
    require(
        prediction_column or count_matching_columns(names, [answer_key]),
        f"{path} has no column 'prediction' or {answer_key!r}. Give what `predict` writes.",
    )
    text_columns: Sequence[str] = []
    if count_matching_columns(names, task.input_columns) == len(task.input_columns):
        text_columns = task.input_columns
    columns = [*text_columns, prediction_column or answer_key]
    if score_column:
        columns.insert(-1, score_column)
    rows = list(read_table(path, columns, TableOptions(decimal=options.decimal or "point")))

    if len(rows) != len(examples):
        # An input without text is not an example. In a file without the texts, its empty answer identifies it.
        num_checked_cells = len(text_columns) or 1
        rows = [row for row in rows if has_text(row.cells[:num_checked_cells])]
    require_same_count(path, len(rows), len(examples), "rows")
    for row, example in zip(rows, examples, strict=True):
        for cell, text in zip(row.cells[: len(text_columns)], example.texts, strict=False):
            is_same = cell.lstrip("'") == text.lstrip("'")  # `predict` escapes a formula with an apostrophe.
            require(is_same, f"{row.where} has another text than {example.where}. Keep the rows in order.")
    return rows


def find_score_column(path: Path, answer_key: str) -> str | None:
    """Returns the name of the column of probabilities right after the predictions, if a file of them has one."""
    names = column_names(path)
    prediction_column = last_added_column(names, "prediction") or last_added_column(names, answer_key)
    score_column = last_added_column(names, "score")
    if not (prediction_column and score_column and (prediction_column, score_column) in pairwise(names)):
        return None
    for row in read_table(path, [score_column, prediction_column]):
        if any(row.cells) and not _is_probability(row.cells[0]):
            return None
    return score_column


def _is_probability(cell: str) -> bool:
    try:
        return 0 <= float(cell) <= 1
    except ValueError:
        return False


def _plain_text_rows(task: TableTask, path: Path, options: ReadOptions) -> Iterator[Row] | None:
    """Streams a file in fastText's format or in a class's folder. Any other file gives None."""
    if task.text_pair is None:
        return plain_text_rows(path, options)
    require(options.data_format not in task.data_formats, f"`data_format={options.data_format}` has no second text.")
    return None


def _read_columns(
    task: TableTask,
    path: Path,
    columns: Sequence[str],
    options: ReadOptions,
    reading: ReadingContext | None = None,
    keep_empty: bool = False,
    every_column: bool = False,
) -> Iterator[Row]:
    """Streams the columns of a table. If one is missing, the error names the setting that chooses it."""
    # Only a benchmark's task, such as GLUE's, sets `quoted`, since it knows how its official files are written.
    is_official_file = task.quoted is not None and uncompressed_suffix(path) in (".tsv", ".txt")
    if is_official_file:
        options = replace(options, decimal=options.decimal or "point")
    if is_official_file and options.quoted is None:
        options = replace(options, quoted=task.quoted)
    if task.text.isdecimal() and not options.text and count_matching_columns(column_names(path, options), ["text"]):
        # The model knows its columns by number, from a table without a header. This table has the usual names.
        usual_names = {task.text: "text", task.text_pair: "text_pair", task.label: options.label or "label"}
        columns = [usual_names.get(column, column) for column in columns]
    try:
        header = task.header or None
        yield from read_table(
            path, columns, options, header, reading, keep_empty=keep_empty, keep_all_columns=every_column
        )
    except MissingColumn as error:
        is_labelled = len(columns) > len(task.input_columns)
        raise UserError(f"{error} {_missing_column_remedy(task, error.column, is_labelled)}") from None


def _missing_column_remedy(task: TableTask, column: str, is_labelled: bool) -> str:
    field_by_column = {task.label: "label", task.text_pair: "text_pair", task.text: "text"}
    field = field_by_column.get(column, "label_columns")
    by_number = "`text=2`"
    if is_labelled:
        by_number += " `label=1`"
    remedy = f"Name the column with `{field}`. If the table has no header, give numbers, such as {by_number}."
    if field == "label":
        remedy += " Rows without labels are for `lmjax predict`."
    return remedy
