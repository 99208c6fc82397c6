"""What a fine-tuning plan knows of the starting model and of the data: plain values, without weights or examples."""

from dataclasses import dataclass
from typing import Literal

from lmjax.inference.saved_model import ModelDescription
from lmjax.tasks.base.task import Task

TargetRange = Literal["binary", "unit_interval", "any"]
"""Where a regression's targets lie: they are all 0 or 1, or all from 0 to 1, or neither."""


@dataclass(frozen=True)
class ModelSummary:
    """The model that fine-tuning starts from."""

    description: ModelDescription
    parts: frozenset[str]
    """The names of the top-level parts of the model's weights, such as "encoder", "pooler" and "head"."""
    vectors_width: int | None = None
    """The width of the word vectors that the `vectors` setting names, if it names any."""


@dataclass(frozen=True)
class DataSummary:
    """The training data."""

    task: Task
    """The task with what it has learned from the training examples, such as their labels."""
    target_range: TargetRange = "any"
    resumes_v1_run: bool = False
    """Whether the run resumes one that lmjax's first release began."""
    num_classified_rows: int | None = None
    """The rows that a classifier trains on. It is None for other tasks, and for a run that an earlier version began."""
