"""A task from a user's own file: one answer for each text or pair in a table."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax.typing import ArrayLike

from lmjax.common.arrays import Array, Inputs, NamedArrays
from lmjax.common.errors import UserError, require
from lmjax.config.user_code import call_in_file
from lmjax.models.task_model import HeadInputs
from lmjax.nn.losses import mask_by_weight, weighted_sum
from lmjax.tasks.base.error_reports import write_errors
from lmjax.tasks.base.table_task import Example, TableTask, mean_logits
from lmjax.tasks.base.task import Answer, Loss, Task, Window


class CustomTask(ABC):
    """What `get_task()` returns in a file that is given as `task`. Each method is about one example."""

    main_score = "accuracy"
    """The score that ranks models, where higher is better. Give an error as its negative."""

    @abstractmethod
    def target(self, label: str) -> ArrayLike:
        """From the label's cell to a number, or an array of a fixed shape. A ValueError refuses the row."""

    @abstractmethod
    def head(self) -> nn.Module:
        """A module from texts' vectors, `[..., width]`, to an array of outputs for each."""

    @abstractmethod
    def loss(self, output: Array, target: Array) -> Array: ...

    @abstractmethod
    def answer(self, output: np.ndarray) -> str:
        """As it would stand in the label's cell."""

    def score(self, labels: Sequence[str], answers: Sequence[str]) -> Mapping[str, float]:
        """Of a whole split."""
        return {"accuracy": 100 * float(np.mean(np.array(labels) == np.array(answers)))}


class _Head(nn.Module):
    own: nn.Module

    def __call__(self, view: HeadInputs) -> NamedArrays:
        return NamedArrays({}, {"logits": self.own(view.segments)})


@dataclass(frozen=True)
class FileTask(TableTask):
    code: CustomTask | None = None
    """A saved model has none, since loading runs no code."""

    stored_name = "custom"
    is_user_defined = True
    answer_keys = ("label",)

    @property
    def own(self) -> CustomTask:
        if self.code is None:
            raise UserError(f"This model's task is in a file of its own. Give `task={self.name}.py`.")
        return self.code

    @property
    def main_scores(self) -> tuple[str, ...]:
        return (self.own.main_score,)

    @property
    def supports_label_smoothing(self) -> bool:
        return False

    def with_code_of(self, other: Task) -> Task:
        return replace(self, code=other.code) if isinstance(other, FileTask) else self

    def with_head_of(self, trained: Task) -> Task | None:
        same = isinstance(trained, FileTask) and trained.name == self.name and self.takes_texts_of(trained)
        return self if same else None

    def head(self) -> nn.Module:
        return _Head(self.own.head())

    def fit(self, examples: Iterable[Example]) -> Task:
        forms: dict[str, str] = {}
        for example in examples:
            target = self.target(example)[0]
            forms.setdefault(f"{target.dtype} of shape {target.shape}", example.where)
            found = " and ".join(f"{form} ({where})" for form, where in forms.items())
            require(len(forms) == 1, f"The task's targets must all be alike, and are {found}.")
        return self

    def target(self, example: Example) -> tuple[Any, float]:
        try:
            return np.asarray(self.own.target(example.label)), 1.0
        except ValueError as error:
            raise UserError(f"{example.where}: the task refuses the label {example.label!r} ({error}).") from None

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        """Empty slots have targets of zero, on which a loss may be NaN. Neither it nor its gradient gets through."""
        logits, weights = outputs.segment["logits"], features.segment["weight"]
        losses = jax.vmap(jax.vmap(self.own.loss))(mask_by_weight(logits, weights), features.segment["target"])
        require(losses.ndim == 2, f"The task's loss must be one number, and has the shape {losses.shape[2:]}.")
        return weighted_sum(mask_by_weight(losses, weights), weights)

    def decode(self, example: Example, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        return {"label": str(self.own.answer(mean_logits(outputs)))}

    def score(self, examples: Sequence[Example], answers: Sequence[Answer]) -> dict[str, Any]:
        scores = self.own.score([example.label for example in examples], [answer["label"] for answer in answers])
        require(self.own.main_score in scores, f"The task's main_score must be one of its scores: {', '.join(scores)}.")
        return {name: float(value) for name, value in scores.items()}

    def write_error_report(self, folder: Path, examples: Sequence[Example], answers: Sequence[Answer]) -> None:
        errors = (
            (0, [*example.texts, example.label, answer["label"], example.where])
            for example, answer in zip(examples, answers, strict=True)
            if answer["label"] != example.label
        )
        write_errors(folder, [*self.text_columns, "true", "predicted", "source"], errors)


def task_in_file(path: Path) -> FileTask:
    require(path.is_file(), f"`task={path}:` there is no such file.")
    return _task_in(path, path.read_bytes())


@cache
def _task_in(path: Path, content: bytes) -> FileTask:
    """A run asks for its task several times, and the file is run once."""
    code = call_in_file(path, "get_task")
    require(isinstance(code, CustomTask), f"get_task() in {path} returns {code!r:.60}, which is no lmjax.CustomTask.")
    return FileTask(path.stem, code=code)
