"""Decides whether the head of an already fine-tuned model can start a new run, and how it must be adapted."""

from dataclasses import dataclass, field

from lmjax.finetuning.summaries import TargetRange
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.task import Task


@dataclass(frozen=True)
class HeadReuse:
    """How a trained output layer is used for a new task. By default it is used as it is."""

    task: Task
    """The new task as the trained head answers it, for example with its labels in the order of the head's outputs."""
    pooling: str | None
    """The pooling that the head was trained on."""
    shared_labels: dict[int, int] = field(default_factory=dict)
    """If the label sets differ, this maps the index of each common label in the new task to its trained index."""
    rescales: bool = False
    """Whether a regressor's weights are rescaled to predict the new task's standardised targets."""
    ends_in_sigmoid: bool = False
    """Whether a cross-encoder's logits pass through a sigmoid before they are compared with the targets."""


def has_same_layers(head: HeadConfig, trained_head: HeadConfig) -> bool:
    """Returns whether the layers between the encoder and the output layer have the same shapes in both heads."""
    return _layer_settings(head) == _layer_settings(trained_head)


def find_head_reuse(task: Task, trained_head: HeadConfig, target_range: TargetRange) -> HeadReuse | None:
    """Returns how the trained head can start the task, or None if the task needs a new head.

    The head is kept whole if it has the task's labels, or targets of a similar scale. An imported regressor of any
    scale is rescaled. Of a head for other labels, the weights of the labels that both tasks have are kept.
    """
    ends_in_sigmoid = _ends_in_sigmoid(task, trained_head, target_range)
    if ends_in_sigmoid:
        task = task.unstandardized()  # A sigmoid cannot give standardised targets.
    matched_task = task.with_head_of(trained_head.task)
    if matched_task:
        return HeadReuse(matched_task, trained_head.pooling, ends_in_sigmoid=ends_in_sigmoid)
    if task.can_rescale_head_of(trained_head.task):
        return HeadReuse(task, trained_head.pooling, rescales=True)
    shared_labels = task.shared_labels(trained_head.task)
    if shared_labels:
        return HeadReuse(task, trained_head.pooling, shared_labels=shared_labels)
    return None


def _ends_in_sigmoid(task: Task, trained_head: HeadConfig, target_range: TargetRange) -> bool:
    """A cross-encoder keeps its sigmoid for targets from 0 to 1. One that gives logits gets one for binary targets."""
    if task.target_scale is None or trained_head.task.target_scale is None:
        return False
    if trained_head.activation == "sigmoid":
        return target_range in ("binary", "unit_interval")
    is_unstandardized = trained_head.task.target_scale == (0, 1)  # The scale is a mean and a standard deviation.
    gives_logits = trained_head.activation == "identity" and is_unstandardized
    return gives_logits and target_range == "binary"


def _layer_settings(head: HeadConfig) -> tuple[object, ...]:
    readout_shape = None
    if head.readout:
        readout_shape = (head.readout.kind, head.readout.hidden, head.readout.characters)
    return (head.prompt, head.neck, head.embedding, head.mix, head.words, readout_shape)
