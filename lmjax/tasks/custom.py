"""A task from a user's own Python file, with one answer for each text or pair in a table."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lmjax.common.arrays import Array, Inputs, NamedArrays
from lmjax.common.errors import UserError, require
from lmjax.config.user_code import call_in_file
from lmjax.tasks.base.error_reports import ErrorRow, write_errors
from lmjax.tasks.base.table_task import Example, TableTask, Target, mean_logits
from lmjax.tasks.base.task import Answer, Head, Loss, Task, Window


class CustomTask(ABC):
    """The class that a user subclasses, and that `get_task()` returns in the Python file that is given as `task`."""

    main_score = "accuracy"
    """The score that ranks models, where higher is better. To rank by an error, score its negative."""

    @abstractmethod
    def target(self, label: str) -> ArrayLike:
        """Returns a number, or an array of a fixed shape, for a label's cell. A ValueError refuses the row."""

    @abstractmethod
    def head(self) -> Head:
        """Returns a module that maps the texts' vectors, of shape `[..., width]`, to an array of outputs for each."""

    @abstractmethod
    def loss(self, output: Array, target: Array) -> Array:
        """Returns one example's loss, as a scalar."""

    @abstractmethod
    def answer(self, output: np.ndarray) -> str:
        """Returns the prediction for one example's output, as it would be written in the label's cell."""

    def score(self, labels: Sequence[str], answers: Sequence[str]) -> Mapping[str, float]:
        """Returns the metrics of a whole split, by name."""
        return {"accuracy": 100 * float(np.mean(np.array(labels) == np.array(answers)))}


@dataclass(frozen=True)
class FileTask(TableTask):
    """Adapts a user's `CustomTask` to the `Task` protocol. Its name is that of the user's file."""

    code: CustomTask | None = None
    """The user's object. A saved model has none, since loading a model runs no code."""

    stored_name = "custom"
    answer_keys = ("label",)
    is_user_defined = True

    def target(self, example: Example) -> Target:
        try:
            return Target(np.asarray(self._user_task.target(example.label)))
        except ValueError as error:
            raise UserError(f"{example.where}: the task refuses the label {example.label!r} ({error}).") from None

    @property
    def output_sizes(self) -> NamedArrays:
        return NamedArrays(segment={"logits": None})

    def head(self) -> Head:
        from lmjax.models.task_heads import UserHead

        return UserHead(self._user_task.head())

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        import jax

        from lmjax.nn.losses import mask_by_weight, weighted_sum

        # Padding has targets of zero, on which the user's loss may be NaN. The masks stop that and its gradient.
        weights = features.segment["weight"]
        logits = mask_by_weight(outputs.segment["logits"], weights)
        losses = jax.vmap(jax.vmap(self._user_task.loss))(logits, features.segment["target"])
        require(losses.ndim == 2, f"The task's loss must be one number, and has the shape {losses.shape[2:]}.")
        return weighted_sum(mask_by_weight(losses, weights), weights)

    def decode(self, example: Example, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        return {"label": str(self._user_task.answer(mean_logits(outputs)))}

    def score(self, examples: Sequence[Example], answers: Sequence[Answer]) -> dict[str, Any]:
        true = [example.label for example in examples]
        predicted = [answer["label"] for answer in answers]
        scores = self._user_task.score(true, predicted)
        require(
            self._user_task.main_score in scores,
            f"The task's main_score must be one of its scores: {', '.join(scores)}.",
        )
        return {name: float(value) for name, value in scores.items()}

    @property
    def main_scores(self) -> tuple[str, ...]:
        return (self._user_task.main_score,)

    def fit(self, examples: Iterable[Example]) -> Task:
        """Checks that all targets have one type and shape, and returns the task unchanged."""
        first_place_by_type: dict[str, str] = {}
        for example in examples:
            target = self.target(example).value
            first_place_by_type.setdefault(f"{target.dtype} of shape {target.shape}", example.where)
            if len(first_place_by_type) > 1:
                types = " and ".join(f"{name} ({where})" for name, where in first_place_by_type.items())
                raise UserError(f"The task's targets must all be alike, and are {types}.")
        return self

    def write_error_report(self, folder: Path, examples: Sequence[Example], answers: Sequence[Answer]) -> None:
        errors = []
        for example, answer in zip(examples, answers, strict=True):
            if answer["label"] != example.label:
                errors.append(ErrorRow(0, [*example.texts, example.label, answer["label"], example.where]))
        write_errors(folder, [*self.input_columns, "true", "predicted", "source"], errors)

    def with_head_of(self, trained: Task) -> Task | None:
        if isinstance(trained, FileTask) and trained.name == self.name and self.takes_texts_of(trained):
            return self
        return None

    def with_code_of(self, other: Task) -> Task:
        if isinstance(other, FileTask):
            return replace(self, code=other.code)
        return self

    @property
    def _user_task(self) -> CustomTask:
        if self.code is None:
            raise UserError(f"This model's task is in a file of its own. Give `task={self.name}.py`.")
        return self.code


def load_task_file(path: Path) -> FileTask:
    """Runs a user's Python file, and returns the task that its `get_task()` gives."""
    require(path.is_file(), f"`task={path}`: there is no such file.")
    return _run_task_file(path, path.read_bytes())


@cache
def _run_task_file(path: Path, content: bytes) -> FileTask:
    """Runs the file. `content` is only the cache's key, so that the file runs again only once it has changed."""
    code = call_in_file(path, "get_task")
    require(isinstance(code, CustomTask), f"get_task() in {path} returns {code!r:.60}, which is no lmjax.CustomTask.")
    return FileTask(path.stem, code=code)
