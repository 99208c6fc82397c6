"""A number for a text, or for a pair of texts."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.common.errors import require
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.reader import Row
from lmjax.metrics import classification as metrics
from lmjax.models.task_heads import LinearHead
from lmjax.nn.losses import weighted_sum
from lmjax.tasks.base.error_reports import write_errors
from lmjax.tasks.base.model_support import TransformersHead
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.table_task import Example, TableTask, mean_logits
from lmjax.tasks.base.task import Answer, EmptyInput, Loss, Task, Window

_TOTAL = SkipReason("total_rows", "last rows that hold the sum of the others")


@dataclass(frozen=True)
class Regress(TableTask):
    """The head predicts standardised values, so one learning rate suits prices and ratings alike."""

    mean: float = 0.0
    std: float = 1.0

    stored_name = "regress"
    reads_sentence_embedding = True
    answer_keys = ("value",)

    @property
    def main_scores(self) -> tuple[str, ...]:
        return ("pearson", "spearman")

    @property
    def supports_label_smoothing(self) -> bool:
        return False

    def read(
        self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True
    ) -> Iterator[Example | EmptyInput]:
        examples = super().read(path, options, reading, labelled)
        if labelled and not reading.uses_v1_rules:
            return _without_total(examples, reading)
        return examples

    def label_of(self, row: Row) -> float:
        self.require_label(row.cells[-1], row.where)
        return row.number(len(row.cells) - 1)

    def fit(self, examples: Iterable[Example]) -> Task:
        values = np.array([example.label for example in examples])
        require(np.ptp(values) > 0, f"The column {self.label!r} holds only the value {values[0]}. Check `label`.")
        return replace(self, mean=float(values.mean()), std=float(values.std()))

    def with_head_of(self, trained: Task) -> Task | None:
        if not isinstance(trained, Regress) or not self.takes_texts_of(trained):
            return None
        same_scale = (self.mean, self.std) == (0, 1) or (
            abs(self.mean - trained.mean) < trained.std and 0.5 < self.std / trained.std < 2
        )
        return replace(self, mean=trained.mean, std=trained.std) if same_scale else None

    @property
    def transformers_head(self) -> TransformersHead | None:
        return TransformersHead("number", (self.label,))

    @property
    def can_be_text(self) -> bool:
        return self.name == "stsb"

    @property
    def target_scale(self) -> tuple[float, float]:
        return self.mean, self.std

    def unstandardized(self) -> Task:
        return replace(self, mean=0.0, std=1.0)

    def can_rescale_head_of(self, trained: Task) -> bool:
        return isinstance(trained, Regress) and trained.any_texts

    def head(self) -> nn.Module:
        return LinearHead(per_segment=1)

    def target(self, example: Example) -> tuple[Any, float]:
        return np.float32((example.label - self.mean) / self.std), 1.0

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        errors = outputs.segment["logits"][..., 0] - features.segment["target"]
        return weighted_sum(jnp.square(errors), features.segment["weight"])

    def decode(self, example: Example, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        return {"value": float(mean_logits(outputs)[0]) * self.std + self.mean}

    def score(self, examples: Sequence[Example], answers: Sequence[Answer]) -> dict[str, Any]:
        gold, predicted = np.array([example.label for example in examples]), [answer["value"] for answer in answers]
        return {
            "pearson": metrics.pearson(gold, predicted),
            "spearman": metrics.spearman(gold, predicted),
            "rmse": float(np.sqrt(np.mean(np.square(predicted - gold)))),
        }

    def write_error_report(self, folder: Path, examples: Sequence[Example], answers: Sequence[Answer]) -> None:
        errors = (
            (abs(answer["value"] - example.label), [*example.texts, example.label, answer["value"], example.where])
            for example, answer in zip(examples, answers, strict=True)
        )
        write_errors(folder, [*self.text_columns, "true", "predicted", "source"], errors)


def _without_total(examples: Iterable[Any], reading: ReadingContext) -> Iterator[Example]:
    """Leaves out a spreadsheet's last row if it is called a total, and its number is the sum of those above."""
    previous = None
    total = 0.0
    for example in examples:
        if previous:
            total += previous.label
            yield previous
        previous = example
    if previous is None:
        return
    is_called_total = any(word in previous.texts[0][:20].casefold() for word in ("total", "sum"))
    if is_called_total and total and math.isclose(previous.label, total, rel_tol=1e-4):
        reading.record_skip(_TOTAL, previous.where)
    else:
        yield previous
