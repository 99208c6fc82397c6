"""What a task provides. It knows nothing of the encoder beneath its head."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

import flax.linen as nn

from lmjax.common.arrays import Array, Inputs, NamedArrays
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.reading import Omission, Reading
from lmjax.data.tables.reader import TABLE_FORMATS, MissingColumn, Row, TableOptions, read_table, table_format
from lmjax.tokenizers.tokenizer import Framed, Tokenizer

Answer = dict[str, Any]
"""What `predict` gives for one example."""
Loss = tuple[Array, Array]


@settings
class TextOptions(TableOptions):
    text: str | None = None
    """The column that holds the text; by default the task's or the model's own, else `text`."""


@settings
class ReadOptions(TextOptions):
    """Where a task finds its inputs, and how it reads them. What is not given is the task's or the model's own."""

    text_pair: str | None = None
    """The column that holds a second text, for tasks on pairs."""
    label: str | None = None
    """The column that holds the label or the number, else `label`. In a CoNLL file, its number or CoNLL-U name."""
    label_separator: str | None = None
    """Several labels to a row: the text between them in the column; `none` if each cell is one label."""
    label_columns: tuple[str, ...] = ()
    """Several labels to a row: one column of 0 and 1 for each."""
    labels: tuple[str, ...] = ()
    """The labels, in the order of the head's outputs; by default those in the training file, or the model's."""
    skip_unlabelled: bool | None = None
    """In a table: pass over the rows whose label is empty, and count them."""
    windows: bool | None = None
    """classify, regress: read a long text in windows and average their outputs, in place of cutting it."""
    overlap: int | None = None
    """The tokens that neighbouring windows share; by default a third of a window, up to 128."""
    context: bool | None = None
    """ner, tag: let each sentence see the document around it."""
    threshold: float | None = None
    """squad: give no answer where the no-answer score is above this; by default as chosen on dev."""


@settings
class TaskOptions(ReadOptions):
    """With the settings of a task that only training can change."""

    class_weights: bool | None = None
    """classify: weigh each label inversely to its frequency."""
    crf: bool | None = None
    """ner, tag: a CRF in place of a softmax for each word; by default on ELMo, or if the model has one."""
    scheme: Literal["iob1", "iob2", "bioes"] | None = None
    """ner, tag: the tags that the model learns, whichever the files use; by default its own, or iob2 (ELMo: bioes)."""


class Recipe(NamedTuple):
    """A task's defaults for fine-tuning."""

    max_length: int = 128
    batch_size: int = 32
    epochs: int | None = None
    """By default they follow the encoder's size, as the rate does."""
    pace: float = 1.0
    """A multiple of that rate."""
    head_rate: float | None = None
    """A higher rate for a head that has much to learn."""


class Blank(NamedTuple):
    """An input that holds no text. The model never sees it, and it gets the task's `empty_answer`."""

    where: str = ""


class Window(NamedTuple):
    """What the encoder reads at once: an example, or a part of a long one."""

    text: Framed
    marks: NamedArrays
    """The head's cues, what decoding needs, and for a labelled example the targets."""


@dataclass(frozen=True)
class Task(ABC):
    """Its fields are plain values, which a saved model stores. Each is set by the option of the same name, if any."""

    name: str

    sees: ClassVar[Literal["segments", "tokens", "both", "documents"]] = "segments"
    """The vectors that its head needs. A document is one window, framed in pieces of the maximum length."""
    cues: ClassVar[tuple[str, ...]] = ()
    """The integer marks of each token that its head reads."""
    streamed: ClassVar[bool] = False
    """Whether its examples are too large to keep, and are read again for each pass."""
    chunk: ClassVar[int] = 2048
    """Examples to answer at a time."""
    suffix: ClassVar[str]
    """That of the file which `write` writes."""
    formats: ClassVar[tuple[str, ...]] = ()
    """The values of `data_format` that `read` knows, beside those of tables and `lines`."""

    @property
    def recipe(self) -> Recipe:
        return Recipe()

    @property
    def main_scores(self) -> tuple[str, ...]:
        """The scores whose mean ranks models."""
        return ("f1",)

    @property
    def smooths(self) -> bool:
        """Whether its loss takes label smoothing."""
        return True

    @property
    def empty_answer(self) -> Answer:
        """What `predict` gives for an input that holds no text. It has the keys of any other answer."""
        return {"label": None, "score": None}

    @property
    def input_columns(self) -> Sequence[str]:
        """The columns of a table that hold an input's parts, in the order that `example` takes them."""
        return [getattr(self, "text", "text")]

    def input_texts(self, example: Any) -> Sequence[str]:
        """Gives the cells that an unlabelled example has in the `input_columns`."""
        texts, _ = self.census(example)
        return texts

    def whole_rows(self, path: Path, options: ReadOptions) -> Iterator[Row]:
        """Streams a table of inputs with all of the user's columns. A file of any other kind gives no rows."""
        if table_format(path, options) or options.text:
            with suppress(MissingColumn):
                yield from read_table(path, self.input_columns, options, keep_empty=True, keep_whole=True)

    def answers_by_row(
        self, paths: Sequence[Path], options: ReadOptions, answered: Iterable[tuple[Any, Answer]]
    ) -> Iterator[tuple[Any, Answer]] | None:
        """Deals the answers out over `whole_rows`, for tables in which an example spans rows. Others give None."""
        return None

    def answer_columns(self, example: Any, answer: Answer) -> Answer:
        """The columns that an answer adds to a table, the prediction itself first."""
        return answer

    def for_output(self, suffix: str) -> "Task | None":
        """The task whose `write` gives a file with this suffix, or None if the task has no such format of its own."""
        return self if suffix == self.suffix else None

    def training_omission(self, example: Any) -> Omission | None:
        """Gives the reason why a labelled example cannot be trained on, or None. It is scored all the same."""
        return None

    def with_options(self, options: ReadOptions) -> "Task":
        """The task with the settings that the user gave."""
        names = [name for name in vars(TaskOptions()) if name not in vars(TableOptions())]
        given = {name: value for name in names if (value := getattr(options, name, None)) not in (None, ())}
        for name in given:
            require(
                name in vars(self),
                f"`{name}` has no meaning for the task {self.name}. Leave it out, or the `config` that sets it.",
            )
        formats = [*TABLE_FORMATS, "lines", *self.formats]
        require(
            options.data_format in (None, *formats),
            f"`data_format={options.data_format}` is no format of {self.name}. Choose from: {', '.join(formats)}.",
        )
        require(given.get("overlap", 0) >= 0, "`overlap` must be 0 or more.")
        labels = given.get("labels", ("a", "b"))
        require(
            1 < len(labels) == len(set(labels)), "`labels` takes two or more different labels, with spaces between."
        )
        return replace(self, **given)

    @abstractmethod
    def read(self, path: Path, options: ReadOptions, reading: Reading, labelled: bool = True) -> Iterator[Any]:
        """Streams a file's examples, and tells `reading` of whatever it passes over.

        Without labels, a file of raw text will do. Each of its rows or lines then gives exactly one example, or a
        `Blank` if it holds no text.
        """

    @abstractmethod
    def example(self, given: Any) -> Any:
        """An unlabelled example from what a user passes to `predict`."""

    def group(self, example: Any) -> Hashable | None:
        """Examples of one group are held out together."""
        return None

    def gold(self, example: Any) -> Any:
        """As much of an example as `score`, `write` and `report` need."""
        return example

    @abstractmethod
    def census(self, example: Any) -> tuple[Sequence[str], Sequence[Any]]:
        """An example's texts, and each label or number in it."""

    def count(self, example: Any) -> int:
        """What it adds to `examples` in a result."""
        return 1

    def fitted(self, examples: Iterable[Any]) -> "Task":
        """The task with what it learns before training, such as the set of labels."""
        return self

    def check_unambiguous(self, options: ReadOptions) -> None:  # noqa: B027
        """Raises an error if the labels could be read in two ways, as `a;b` could, and no option says which."""

    def as_scorer(self, examples: Sequence[Any]) -> "Task":
        """The task with what it needs to score a file of predictions on these examples, without a model."""
        return self

    def through(self, trained: "Task") -> "Task | None":
        """This task as the head of an already trained one answers it, or None if that head cannot."""
        return self if type(trained) is type(self) else None

    @abstractmethod
    def head(self) -> nn.Module:
        """From a `View` to `Values`."""

    @abstractmethod
    def featurize(
        self, examples: Sequence[Any], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        """Each example's windows. Refuses a label that the head cannot give."""

    @abstractmethod
    def loss(self, outputs: NamedArrays, marks: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        """A batch's summed loss, and the weight that divides it."""

    @abstractmethod
    def decode(self, example: Any, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        """The best answer, before any threshold."""

    def calibrated(self, examples: Sequence[Any], answers: Sequence[Answer]) -> Self:
        """The task with the thresholds that suit these held-out examples best."""
        return self

    def decide(self, answer: Answer) -> Answer:
        """The answer after the thresholds."""
        return answer

    @abstractmethod
    def score(self, examples: Sequence[Any], answers: Sequence[Answer]) -> dict[str, Any]:
        """Numbers by name; and at most one table, as a dict of such dicts."""

    @abstractmethod
    def write(self, answered: Iterable[tuple[Any, Answer]]) -> Iterator[str]:
        """The text of a predictions file, in the task's official format where it has one."""

    @abstractmethod
    def read_answers(self, path: Path, examples: Sequence[Any], options: ReadOptions) -> list[Answer]:
        """As much of each example's answer as `score` needs, from such a file."""

    def report(self, folder: Path, examples: Sequence[Any], answers: Sequence[Answer]) -> None:  # noqa: B027
        """Writes what shows a person where the model fails."""
