"""The `Task` protocol: how files become examples, examples become a loss, and a head's outputs become answers.

A task knows nothing of the encoder beneath its head, so every task runs on every encoder.

An ONNX model answers a task without JAX. So the two methods that need JAX, `head` and `loss`, import what they use
themselves, and the top of a task's file imports none of it.
"""

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

from lmjax.common.arrays import Array, Inputs, NamedArrays
from lmjax.common.errors import require
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.registry import TABLE_FORMATS
from lmjax.tasks.base.model_support import ModelSupport
from lmjax.tasks.base.options import ReadOptions, task_settings
from lmjax.tasks.base.prediction_output import PredictionOutput
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:
    import flax.linen as nn

Head: TypeAlias = "nn.Module"
"""The Flax module that a task puts on top of an encoder."""
Answer = dict[str, Any]
"""What `predict` returns for one example, such as `{"label": "spam", "score": 0.98}`."""
Loss = tuple[Array, Array]
"""A batch's summed loss, and the summed weight by which the trainer divides it."""


class Window(NamedTuple):
    """One sequence that the encoder reads: a whole example, or a part of one that is too long."""

    text: TokenSequence
    """The token ids, with the special tokens."""
    features: NamedArrays
    """The targets, and what the head or `decode` needs, as named arrays.

    Those in `features.token` have an entry for each token, and those in `features.segment` one for the whole window.
    """


class EmptyInput(NamedTuple):
    """An input to `predict` that holds no text. The model never sees it, and it gets the task's `empty_answer`."""

    where: str = ""
    """The input's file and line, for messages."""


class FinetuneDefaults(NamedTuple):
    """The settings with which a task is fine-tuned unless the user gives others."""

    max_length: int = 128
    batch_size: int = 32
    epochs: int | None = None
    """With None, the number of epochs follows the encoder's size."""
    learning_rate_scale: float = 1.0
    """A factor on the default learning rate, which follows the encoder's size."""
    head_learning_rate: float | None = None
    """A separate, higher learning rate for a head that has much to learn."""
    readout: Literal["bilstm", "reader"] = "bilstm"
    """The network between the head and word vectors or ELMo. A "reader" also attends to a question."""


@dataclass(frozen=True)
class Task(PredictionOutput, ModelSupport):
    """Something that an encoder can be fine-tuned to do. For one answer to each row of a table, subclass `TableTask`.

    A task is a frozen dataclass. Its fields are plain values that a saved model stores, and the user sets a field by
    the setting of the same name, such as `labels`. An example is of whatever type the task likes.

    `PredictionOutput` has the members that write predictions to files. `ModelSupport` has optional members, for reusing
    a trained head, for exporting one, and for models that answer without a head.
    """

    name: str
    """The name that the user gives as `task`."""

    # What every task defines, in the order in which fine-tuning uses it.

    stored_name: ClassVar[str]
    """The name under which a saved model records the task's class. It must never change."""

    @abstractmethod
    def read(self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True) -> Iterator[Any]:
        """Streams a file's examples, and reports each row that it skips to `reading.record_skip`.

        If `labelled` is false, each row or line must give exactly one example, or an `EmptyInput` if it has no text.
        """

    @abstractmethod
    def parse_input(self, value: Any) -> Any:
        """Returns the unlabelled example for one of the values that a user passes to `Model.predict`."""

    @abstractmethod
    def texts_and_labels(self, example: Any) -> tuple[Sequence[str], Sequence[Any]]:
        """Returns an example's texts and its labels, for statistics, finding duplicates and stratified splits."""

    @abstractmethod
    def featurize(
        self, examples: Sequence[Any], tokenizer: Tokenizer, max_length: int, training: bool = False
    ) -> list[list[Window]]:
        """Tokenizes the examples, and returns the windows of each. A label that the head cannot give is an error."""

    @abstractmethod
    def head(self) -> Head:
        """Returns the Flax module that turns the encoder's vectors into named outputs.

        It is called with the `HeadInputs` of models/task_model.py. For example, `LinearHead(per_segment=n)` gives
        `outputs.segment["logits"]`, of shape `[row, segment, n]`.
        """

    @abstractmethod
    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        """Returns the loss of a batch, from the head's outputs and the windows' features, with label smoothing."""

    @abstractmethod
    def decode(self, example: Any, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        """Returns an example's best answer, from the head's NumPy outputs for each of its windows."""

    @abstractmethod
    def score(self, examples: Sequence[Any], answers: Sequence[Answer]) -> dict[str, Any]:
        """Returns a split's metrics by name. One entry may be a table of metrics by label, as a dict of dicts."""

    # Optional: training.

    uses_pooled_output: ClassVar[bool] = True
    """Whether the head reads one pooled vector for each sequence."""
    uses_token_outputs: ClassVar[bool] = False
    """Whether the head reads the vector of each token."""
    reads_documents: ClassVar[bool] = False
    """Whether a window is a whole document, which the encoder reads in pieces of `max_length` tokens."""
    head_inputs: ClassVar[tuple[str, ...]] = ()
    """The names of the integer features of each token that the head reads beside the vectors."""

    @property
    def main_scores(self) -> tuple[str, ...]:
        """The names of the metrics in `score` whose mean ranks models. Higher is better. Most tasks override it."""
        return ("f1",)

    @property
    def finetune_defaults(self) -> FinetuneDefaults:
        """The length, batch size and learning rates that suit the task."""
        return FinetuneDefaults()

    @property
    def supports_label_smoothing(self) -> bool:
        """Whether `loss` uses its `smoothing`. If it does not, the setting `label_smoothing` is refused."""
        return False

    def fit(self, examples: Iterable[Any]) -> "Task":
        """Returns a copy of the task with what it learns from the examples before training, such as their labels."""
        return self

    def fit_to_tokenizer(self, examples: Iterable[Any], tokenizer: Tokenizer) -> "Task":
        """Returns a copy of the task with what it learns from the examples' tokens, such as its answers' length."""
        return self

    def fit_for_scoring(self, examples: Sequence[Any]) -> "Task":
        """Returns a copy of the task that can score a file of predictions for the examples, without a model."""
        return self

    def calibrate(self, examples: Sequence[Any], answers: Sequence[Answer]) -> Self:
        """Returns a copy of the task with the temperature or decision thresholds that suit the held-out examples."""
        return self

    def apply_thresholds(self, answer: Answer) -> Answer:
        """Returns the final answer for one that `decode` gave. It may abstain if a score is under a threshold."""
        return answer

    # Optional: data.

    data_formats: ClassVar[tuple[str, ...]] = ()
    """The values of `data_format` that `read` accepts, beside those of tables and "lines"."""
    reads_class_folders: ClassVar[bool] = False
    """Whether the data may be a folder of text files for each label."""
    streams_examples: ClassVar[bool] = False
    """Whether the examples are too large to keep in memory, and are read again for each pass."""
    chunk_size: ClassVar[int] = 2048
    """The number of examples that are tokenized and answered at a time."""

    @property
    def truncates_texts(self) -> bool:
        """Whether the end of a text that is longer than `max_length` is dropped, and not read in further windows."""
        return False

    def with_options(self, options: ReadOptions) -> "Task":
        """Returns a copy of the task whose fields have the values that the user has set."""
        changes = task_settings(options)
        for name in changes:
            require(
                name in vars(self),
                f"`{name}` has no meaning for the task {self.name}. Leave it out, or the `config` that sets it.",
            )
        formats = [*TABLE_FORMATS, "lines", *self.data_formats]
        require(
            options.data_format in (None, *formats),
            f"`data_format={options.data_format}` is no format of {self.name}. Choose from: {', '.join(formats)}.",
        )
        require(changes.get("overlap", 0) >= 0, "`overlap` must be 0 or more.")
        if labels := changes.get("labels"):
            are_distinct = len(set(labels)) == len(labels)
            require(
                len(labels) > 1 and are_distinct, "`labels` takes two or more different labels, with spaces between."
            )
        return replace(self, **changes)

    def check_label_format(self, options: ReadOptions) -> None:
        """Raises an error if the labels could be read in two ways, as "a;b" could, and no setting says which."""

    def names_file_tags(self, path: Path, options: ReadOptions) -> bool:
        """Returns whether `labels` gives names to the file's integer tags, instead of renaming the model's outputs."""
        return False

    def holdout_group(self, example: Any) -> Hashable | None:
        """Returns a key such that examples with equal keys stay on the same side of a train/dev split, or None."""
        return None

    def reason_not_to_train(self, example: Any) -> SkipReason | None:
        """Returns the reason why a labelled example cannot be trained on, or None. It is scored all the same."""
        return None

    def strip_for_scoring(self, example: Any) -> Any:
        """Returns the example without the large parts that scoring and reports do not need, to save memory."""
        return example

    def count_examples(self, example: Any) -> int:
        """Returns what the example adds to "examples" in a result, which is more than 1 if it joins several."""
        return 1

    def truncation_warning(self, num_cut: int, num_examples: int, max_length: int, remedy: str = "") -> str:
        """Returns the message that tells the user how many examples were too long for the encoder."""
        return f"{num_cut:,} of {num_examples:,} texts are longer than {max_length} tokens, and were cut.{remedy}"
