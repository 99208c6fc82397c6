"""The settings of a distillation run."""

import math
from dataclasses import field

from lmjax.common.arrays import DTypeName
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.tasks.base.options import TextOptions
from lmjax.training.config import TrainConfig

STATIC = "static"
"""The value of `student` that asks for a table of token vectors alone."""
_DEFAULT_MINUTES = 15.0


@settings
class DistillConfig(TextOptions):
    """Finds the fastest student of a model that loses at most `max_loss` points, in 15 minutes or `train.minutes`."""

    model: str = ""
    """The teacher: a classifier, regressor, tagger or embedder, as a workdir, a folder or a hub name."""
    data: str = ""
    """Texts like those that the student will meet: lines, a table, or the task's own file. Labels are ignored."""
    eval_data: str | None = None
    """Labelled examples, scored pairs or a BEIR folder. Without them, the score is agreement with the teacher."""
    max_loss: float = 1.0
    """The most points, out of 100, by which the student may score under the teacher."""
    student: str | None = None
    """A smaller model to prune the students from, in place of the teacher; or `static` for a table of token vectors."""
    text_pair: str | None = None
    """The column that holds a second text: for a model of pairs, or in an embedder's `eval_data`."""
    label: str | None = None
    """The column of `eval_data` that holds the label, the tags or the score; by default the model's own."""
    train: TrainConfig = field(default_factory=TrainConfig)
    dtype: DTypeName | None = None
    """The type of the matrix products in training; by default bfloat16 where the hardware is faster with it."""
    workdir: str = "runs/distill"
    """The run's folder."""

    def __post_init__(self) -> None:
        require(0 <= self.max_loss < math.inf, f"`max_loss` must be 0 or more points, not {self.max_loss}.")
        require(self.workdir, "`workdir` is empty. Give a folder.")
        require(not self.train.patience, "`train.patience` is not for distillation, which shares out its own budget.")

    @property
    def seconds(self) -> float:
        """The wall time for the whole run. It has no limit if the budget is in steps or epochs for each training."""
        if self.train.steps or self.train.epochs:
            return math.inf
        return 60 * (self.train.minutes or _DEFAULT_MINUTES)

    @property
    def is_static_only(self) -> bool:
        """Whether the only student is a table of token vectors."""
        return self.student == STATIC
