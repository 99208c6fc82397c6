"""The members of a `Task` that write its predictions to files, and read them back to be scored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from lmjax.common.errors import require
from lmjax.data.tables.columns import MissingColumn
from lmjax.data.tables.reader import Row, read_table
from lmjax.tasks.base.inputs import is_table
from lmjax.tasks.base.options import AnswerOptions, ReadOptions

if TYPE_CHECKING:
    from lmjax.tasks.base.task import Answer


class PredictionOutput(ABC):
    """The part of `Task` that deals with files of predictions. `TableTask` implements all of it.

    Predictions are written in one of two ways: in the task's own format, such as SQuAD's JSON, or as a table that has
    the user's input rows with the answers added.
    """

    # What every task defines.

    @property
    @abstractmethod
    def predictions_suffix(self) -> str:
        """The suffix of a file in the task's own format, such as ".json"."""

    @abstractmethod
    def format_predictions(self, answered: Iterable[tuple[Any, Answer]]) -> Iterator[str]:
        """Streams the text of a file in the task's own format, from pairs of an example and its answer."""

    @abstractmethod
    def read_predictions(self, path: Path, examples: Sequence[Any], options: ReadOptions) -> list[Answer]:
        """Reads each example's answer from a file of predictions. An answer needs only the keys that are scored."""

    @property
    @abstractmethod
    def empty_answer(self) -> Answer:
        """What `predict` returns for an input that holds no text. It has the keys of any other answer."""

    @property
    @abstractmethod
    def input_columns(self) -> Sequence[str]:
        """The columns of a table that hold the parts of an input, in the order in which `parse_input` takes them."""

    @abstractmethod
    def input_cells(self, example: Any) -> Sequence[str]:
        """Returns the cells that an unlabelled example has in the `input_columns`."""

    # Optional.

    @property
    def target_columns(self) -> Sequence[str]:
        """The columns that hold the labels, if each labelled example is one row of a table. Otherwise it is empty."""
        return ()

    def with_answer_options(self, options: AnswerOptions) -> Self:
        """Returns the task that lists runners-up or abstains, as the options say. Only classifiers take them."""
        for name in ("top_k", "precision"):
            require(getattr(options, name) is None, f"`{name}` is only for classifiers. Leave it out.")
        return self

    def write_error_report(self, folder: Path, examples: Sequence[Any], answers: Sequence[Answer]) -> None:  # noqa: B027
        """Writes files that show a person where the model fails, such as `errors.csv`."""

    def for_output(self, suffix: str) -> PredictionOutput | None:
        """Returns the task whose own format has this suffix, or None if such a file is to be written as a table."""
        if suffix == self.predictions_suffix:
            return self
        return None

    def input_rows(self, path: Path, options: ReadOptions) -> Iterator[Row]:
        """Streams the rows of a table of inputs, with all of the user's columns. Any other file gives no rows."""
        first_column = self.input_columns[:1]
        if is_table(path, options, first_column):
            with suppress(MissingColumn):
                yield from read_table(path, first_column, options, keep_empty=True, keep_all_columns=True)

    def answer_columns(self, example: Any, answer: Answer) -> Answer:
        """Returns the cells that an answer adds to its row of a table, by column, with the prediction first."""
        return answer

    def answers_by_row(
        self, paths: Sequence[Path], options: ReadOptions, answered: Iterable[tuple[Any, Answer]]
    ) -> Iterator[tuple[Any, Answer]] | None:
        """Streams an answer for each of the `input_rows` if an example spans several rows, and else returns None."""
        return None
