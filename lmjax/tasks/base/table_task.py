"""`TableTask`, the base class of the tasks that give one answer for each row of a table, from one text or a pair."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import NamedArrays
from lmjax.common.errors import require
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.csv_format import csv_lines
from lmjax.data.tables.reader import Row
from lmjax.tasks.base import table_rows
from lmjax.tasks.base.inputs import PLAIN_TEXT_FORMATS, has_text, parse_texts
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import Answer, EmptyInput, Task, Window
from lmjax.tasks.base.text_windows import tokenize_in_windows, tokenize_with_truncation
from lmjax.tokenizers.tokenizer import Tokenizer


class Example(NamedTuple):
    """One row of a table."""

    texts: tuple[str, ...]
    label: Any = None
    """What `parse_label` made of the row. It is None if the example is unlabelled."""
    where: str = ""
    """The row's file and line, for messages."""


class Target(NamedTuple):
    """What the head should predict for an example, and how much the example counts in the loss."""

    value: Any
    """A NumPy scalar or array, of the same shape and type for every example."""
    weight: float = 1.0


def mean_logits(outputs: Sequence[NamedArrays]) -> Float[np.ndarray, "..."]:
    """Returns an example's logits, as the mean of the head's "logits" for each of its windows."""
    logits = np.array([output.segment["logits"] for output in outputs], np.float64)
    return logits.sum(axis=0) / len(outputs)


@dataclass(frozen=True)
class TableTask(Task):
    """A task on the rows of a table. It reads the files, tokenizes the texts and writes the predictions.

    A subclass sets `stored_name` and `answer_keys`, and defines `target` and these members of `Task`: `head`, `loss`,
    `decode`, `score` and `main_scores`. Its `loss` finds the targets in `features.segment["target"]` and their weights
    in `features.segment["weight"]`. Several texts, called segments, are packed into each row of a batch, so these
    arrays and the head's outputs have the leading axes `[row, segment]`. An unused segment has the weight 0.
    """

    text: str = "text"
    """The name of the column that holds the text."""
    text_pair: str | None = None
    """The name of the column that holds the second text, if the task takes pairs."""
    label: str = "label"
    """The name of the column that holds the label."""
    header: tuple[str, ...] = ()
    """The column names of a file that has no header."""
    quoted: bool | None = None
    """Whether double quotes wrap the cells of the task's official files. With None, that is detected."""
    no_label: str | None = None
    """The label by which the task's official files mark a row that is to be skipped, as MNLI does with "-"."""
    skip_unlabelled: bool = False
    """Whether a row with an empty label is skipped, instead of being an error."""
    any_texts: bool = False
    """Whether the model takes both single texts and pairs, as a head imported from transformers does."""
    windows: bool = False
    """Whether a long text is read in overlapping windows, instead of being truncated."""
    overlap: int | None = None
    """The number of tokens that neighbouring windows share."""

    data_formats = PLAIN_TEXT_FORMATS

    # What a subclass defines.

    answer_keys: ClassVar[tuple[str, ...]]
    """The keys of a final answer, with that of the prediction itself first, such as ("label", "score")."""

    @abstractmethod
    def target(self, example: Example) -> Target:
        """Returns what the head should predict for a labelled example."""

    # What a subclass may override.

    def parse_label(self, row: Row) -> Any:
        """Returns an example's label from its row, whose cells are the texts and then the `target_columns`."""
        return row.cells[-1]

    def parse_prediction(self, row: Row) -> Any:
        """Returns the prediction in the last cell of a row, from a file of predictions that is to be scored."""
        require(row.cells[-1], f"{row.where}: the prediction is empty. Fill it in.")
        return self.parse_label(row)

    def answer_cells(self, answer: Answer) -> list[Any]:
        """Returns the cells that stand for an answer in a table, one for each of `answer_column_names`."""
        return [answer[key] for key in self.answer_keys]

    @property
    def answer_column_names(self) -> list[str]:
        """The names of the columns that hold the `answer_cells`."""
        return ["prediction", *self.answer_keys[1:]]

    # Helpers for subclasses.

    @property
    def place_column(self) -> str:
        """The name of a report's column that has each row's file and line. The user's texts may have the usual one."""
        return "source_2" if "source" in self.input_columns else "source"

    def require_label(self, cell: str, where: str) -> None:
        """Raises an error that names the file and line `where`, if a label's cell is empty."""
        require(cell, f"{where}: the column {self.label!r} is empty. Fill it in, or give `skip_unlabelled`.")

    def takes_texts_of(self, trained: "TableTask") -> bool:
        """Returns whether a trained task's head takes as many texts as an example of this task has."""
        return trained.any_texts or len(self.input_columns) == len(trained.input_columns)

    # The members of `Task` that make examples and windows.

    def read(
        self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True
    ) -> Iterator[Example | EmptyInput]:
        num_texts = len(self.input_columns)
        if labelled:
            for row in table_rows.read_labelled_rows(self, path, options, reading):
                yield Example(row.cells[:num_texts], self.parse_label(row), row.where)
            return
        for row in table_rows.read_unlabelled_rows(self, path, options, reading):
            yield _unlabelled_example(row.cells[:num_texts], row.where)

    def parse_input(self, value: Any) -> Example | EmptyInput:
        names = self.input_columns
        if self.any_texts and isinstance(value, tuple | list) and len(value) == 2:
            names = ["text", "text_pair"]
        return _unlabelled_example(parse_texts(value, names), where="")

    def texts_and_labels(self, example: Example) -> tuple[Sequence[str], Sequence[Any]]:
        return example.texts, [example.label]

    def featurize(
        self, examples: Sequence[Example], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        texts = [example.texts for example in examples]
        if self.windows:
            tokenized = tokenize_in_windows(texts, tokenizer, max_length, self.overlap)
        else:
            tokenized = [[sequence] for sequence in tokenize_with_truncation(texts, tokenizer, max_length)]

        windows = []
        for example, sequences in zip(examples, tokenized, strict=True):
            features = NamedArrays()
            if example.label is not None:
                target, weight = self.target(example)
                features = NamedArrays(segment={"target": target, "weight": np.float32(weight / len(sequences))})
            windows.append([Window(sequence, features) for sequence in sequences])
        return windows

    @property
    def truncates_texts(self) -> bool:
        return not self.windows

    def truncation_warning(self, num_cut: int, num_examples: int, max_length: int, remedy: str = "") -> str:
        return super().truncation_warning(num_cut, num_examples, max_length, f"{remedy} `windows` reads them whole.")

    @property
    def steps_not_exported(self) -> list[str]:
        if self.windows:
            return ["windows"]
        return []

    # The members of `Task` that write and read predictions.

    @property
    def predictions_suffix(self) -> str:
        return ".csv"

    @property
    def empty_answer(self) -> Answer:
        return dict.fromkeys(self.answer_keys)

    @property
    def input_columns(self) -> Sequence[str]:
        if self.text_pair is None:
            return [self.text]
        return [self.text, self.text_pair]

    @property
    def target_columns(self) -> Sequence[str]:
        return [self.label]

    def input_cells(self, example: Example) -> Sequence[str]:
        return example.texts

    def input_rows(self, path: Path, options: ReadOptions) -> Iterator[Row]:
        return table_rows.read_rows_with_every_column(self, path, options)

    def for_output(self, suffix: str) -> None:
        """Returns None, since `predict` adds the answers to the user's own rows in every format."""
        return None

    def answer_columns(self, example: Example | EmptyInput, answer: Answer) -> Answer:
        return dict(zip(self.answer_column_names, self.answer_cells(answer), strict=True)) | {"source": example.where}

    def format_predictions(self, answered: Iterable[tuple[Example, Answer]]) -> Iterator[str]:
        header = [*self.input_columns, *self.answer_column_names, self.place_column]
        rows = ([*example.texts, *self.answer_cells(answer), example.where] for example, answer in answered)
        return csv_lines(chain([header], rows))

    def read_predictions(self, path: Path, examples: Sequence[Example], options: ReadOptions) -> list[Answer]:
        rows = table_rows.read_prediction_rows(self, path, examples, options)
        return [{self.answer_keys[0]: self.parse_prediction(row)} for row in rows]


def _unlabelled_example(texts: tuple[str, ...], where: str) -> Example | EmptyInput:
    if has_text(texts):
        return Example(texts, None, where)
    return EmptyInput(where)
