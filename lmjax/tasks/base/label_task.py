"""`LabelTask`, the base class of the tasks on a table that give each of a fixed list of labels a probability."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import NamedArrays
from lmjax.common.errors import require
from lmjax.tasks.base.table_task import Example, TableTask, mean_logits
from lmjax.tasks.base.task import Answer, Head, Window


@dataclass(frozen=True)
class LabelTask(TableTask):
    """`decode` gives only the "logits". `apply_thresholds` calibrates them, and makes the answer that users see."""

    labels: tuple[str, ...] = ()
    """The labels, in the order of the head's outputs."""
    temperature: float = 1.0
    """The number that divides the logits, so that the scores are calibrated."""
    top_k: int | None = None
    """How many of the likeliest labels an answer lists as "top". With 0 it lists all, and with None it has no list."""

    reads_sentence_embedding = True

    def __post_init__(self) -> None:
        require(0 < self.temperature < np.inf, f"The temperature must be above 0, not {self.temperature}.")

    @property
    def output_sizes(self) -> NamedArrays:
        return NamedArrays(segment={"logits": len(self.labels)})

    def head(self) -> Head:
        from lmjax.models.task_heads import LinearHead

        return LinearHead(per_segment=len(self.labels))

    @property
    def supports_label_smoothing(self) -> bool:
        return True

    def decode(self, example: Example, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        return {"logits": mean_logits(outputs)}

    def top_labels(self, probabilities: Float[np.ndarray, " label"]) -> Answer:
        """Returns the part of an answer that `top_k` adds, which is empty without that setting."""
        if self.top_k is None:
            return {}
        best_first = np.argsort(-probabilities, kind="stable")[: self._num_top_labels]
        return {"top": [{"label": self.labels[index], "score": float(probabilities[index])} for index in best_first]}

    @property
    def empty_answer(self) -> Answer:
        if self.top_k is None:
            return super().empty_answer
        return super().empty_answer | {"top": []}

    @property
    def answer_column_names(self) -> list[str]:
        names = super().answer_column_names
        for rank in range(1, self._num_top_labels + 1):
            names += [f"top{rank}_label", f"top{rank}_score"]
        return names

    def answer_cells(self, answer: Answer) -> list[Any]:
        cells = super().answer_cells(answer)
        blank_entries = [{"label": None, "score": None}] * self._num_top_labels  # They are for an empty input.
        for entry in answer.get("top") or blank_entries:
            cells += [entry["label"], entry["score"]]
        return cells

    @property
    def output_labels(self) -> tuple[str, ...]:
        return self.labels

    @property
    def _num_top_labels(self) -> int:
        if self.top_k is None:
            return 0
        return min(self.top_k or len(self.labels), len(self.labels))
