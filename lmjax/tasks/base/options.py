"""The settings by which a user says where a task finds its data, and how the task treats it."""

from typing import Any, Literal

from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.tables.options import TableOptions


@settings
class TextOptions(TableOptions):
    """The settings for reading a table, and the name of its column of texts."""

    text: str | None = None
    """The column that holds the text; by default the task's or the model's own, else "text"."""


@settings
class ReadOptions(TextOptions):
    """The settings for reading a task's data. One that is left unset keeps the task's or the model's own value."""

    text_pair: str | None = None
    """The column that holds a second text, for tasks on pairs."""
    label: str | None = None
    """The column that holds the label or the number, else "label". In a CoNLL file, its number or CoNLL-U name."""
    label_separator: str | None = None
    """With several labels in a row, the text between them, or "none" if each cell is one label."""
    label_columns: tuple[str, ...] = ()
    """With several labels in a row, the names of the columns of 0 and 1, one for each label."""
    labels: tuple[str, ...] = ()
    """The labels, in the order of the head's outputs; by default those in the training file, or the model's."""
    skip_unlabelled: bool | None = None
    """In a table: skip the rows whose label is empty, and count them."""
    windows: bool | None = None
    """classify, regress: read a long text in windows and average their outputs, instead of truncating it."""
    overlap: int | None = None
    """The tokens that neighbouring windows share; by default a third of a window, up to 128."""
    context: bool | None = None
    """ner, tag: let each sentence see the document around it."""
    threshold: float | None = None
    """squad: give no answer where the no-answer score is above this; by default as chosen on dev."""


@settings
class TaskOptions(ReadOptions):
    """The settings for reading a task's data, and those of the task that only training can change."""

    class_weights: bool | None = None
    """classify: weigh each label inversely to its frequency."""
    crf: bool | None = None
    """ner, tag: a CRF in place of a softmax for each word; by default on ELMo, or if the model has one."""
    scheme: Literal["iob1", "iob2", "bioes"] | None = None
    """ner, tag: the tags that the model learns, whichever the files use; by default its own, or iob2 (ELMo: bioes)."""


@settings
class AnswerOptions:
    """The settings that say what a trained classifier's answers hold."""

    top_k: int | None = None
    """classify: also list this many of the likeliest labels with their scores, or all with 0."""
    precision: float | None = None
    """classify: abstain under the score at which this percentage of the held-out answers were right, such as 95."""

    def __post_init__(self) -> None:
        require((self.top_k or 0) >= 0, f"`top_k={self.top_k}` is negative. Give a number of labels, or 0 for all.")
        if self.precision is None:
            return
        example = 95.0
        if 0.01 < self.precision <= 1:  # Hardly anyone means 0.95%, so it is not taken at its word.
            example = 100 * self.precision
        require(
            1 < self.precision <= 100,
            f"`precision={self.precision:g}` must be a percentage, above 1 and up to 100."
            f" For {example:g}%, give `precision={example:g}`.",
        )


def task_settings(options: ReadOptions) -> dict[str, Any]:
    """Returns the settings that the user has set, except those about a file's format, such as `encoding`."""
    format_settings = vars(TableOptions())
    values = {name: getattr(options, name, None) for name in vars(TaskOptions()) if name not in format_settings}
    return {name: value for name, value in values.items() if value not in (None, ())}
