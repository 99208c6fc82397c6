"""The settings by which a user says where a task finds its data, and how the task treats it."""

from typing import Any, Literal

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


def task_settings(options: ReadOptions) -> dict[str, Any]:
    """Returns the settings that the user has set, except those about a file's format, such as `encoding`."""
    format_settings = vars(TableOptions())
    values = {name: getattr(options, name, None) for name in vars(TaskOptions()) if name not in format_settings}
    return {name: value for name, value in values.items() if value not in (None, ())}
