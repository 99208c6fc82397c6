"""Regression: a number for a text, or for a pair of texts."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.common.errors import require
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.reader import Row
from lmjax.metrics import classification as metrics
from lmjax.tasks.base.error_reports import ErrorRow, write_errors
from lmjax.tasks.base.model_support import TransformersHead
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.table_task import Example, TableTask, Target, mean_logits
from lmjax.tasks.base.task import Answer, EmptyInput, Head, Loss, Task, Window
from lmjax.tasks.base.text_format import ChoiceFormat

_TOTAL_ROW = SkipReason("total_rows", "last rows that hold the sum of the others")
_RATINGS_PER_POINT = 5  # T5 rounds STS-B's similarities to steps of 0.2.
_STSB_RATINGS = [f"{step / _RATINGS_PER_POINT:.1f}" for step in range(26)]
"""The similarities that T5 may write for STS-B: "0.0", "0.2" and so on, up to "5.0"."""


@dataclass(frozen=True)
class Regress(TableTask):
    """Predicts a number. The head's targets are standardised, so one learning rate suits prices and ratings alike."""

    mean: float = 0.0
    """The mean of the training targets."""
    std: float = 1.0
    """The standard deviation of the training targets."""

    stored_name = "regress"
    answer_keys = ("value",)

    # What every task on a table defines.

    def target(self, example: Example) -> Target:
        return Target(np.float32((example.label - self.mean) / self.std))

    @property
    def output_sizes(self) -> NamedArrays:
        return NamedArrays(segment={"logits": 1})

    def head(self) -> Head:
        from lmjax.models.task_heads import LinearHead

        return LinearHead(per_segment=1)

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        import jax.numpy as jnp

        from lmjax.nn.losses import weighted_sum

        errors = outputs.segment["logits"][..., 0] - features.segment["target"]
        return weighted_sum(jnp.square(errors), features.segment["weight"])

    def decode(self, example: Example, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        return {"value": float(mean_logits(outputs)[0]) * self.std + self.mean}

    def score(self, examples: Sequence[Example], answers: Sequence[Answer]) -> dict[str, Any]:
        true = np.array([example.label for example in examples])
        predicted = [answer["value"] for answer in answers]
        return {
            "pearson": metrics.pearson(true, predicted),
            "spearman": metrics.spearman(true, predicted),
            "rmse": float(np.sqrt(np.mean(np.square(predicted - true)))),
        }

    @property
    def main_scores(self) -> tuple[str, ...]:
        return ("pearson", "spearman")

    # Optional: reading numbers, learning their scale, and reporting errors.

    def parse_label(self, row: Row) -> float:
        self.require_label(row.cells[-1], row.where)
        return row.number(len(row.cells) - 1)

    def read(
        self, path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool = True
    ) -> Iterator[Example | EmptyInput]:
        examples = super().read(path, options, reading, labelled)
        if labelled and not reading.uses_v1_rules:
            return _skip_total_row(examples, reading)
        return examples

    def fit(self, examples: Iterable[Example]) -> Task:
        values = np.array([example.label for example in examples])
        require(np.ptp(values) > 0, f"The column {self.label!r} holds only the value {values[0]}. Check `label`.")
        return replace(self, mean=float(values.mean()), std=float(values.std()))

    def write_error_report(self, folder: Path, examples: Sequence[Example], answers: Sequence[Answer]) -> None:
        errors = []
        for example, answer in zip(examples, answers, strict=True):
            cells = [*example.texts, example.label, answer["value"], example.where]
            errors.append(ErrorRow(abs(answer["value"] - example.label), cells))
        write_errors(folder, [*self.input_columns, "true", "predicted", "source"], errors)

    # Optional: other models' heads.

    reads_sentence_embedding = True

    @property
    def target_scale(self) -> tuple[float, float]:
        return self.mean, self.std

    @property
    def transformers_head(self) -> TransformersHead:
        return TransformersHead("regression", (self.label,))

    @property
    def text_format(self) -> ChoiceFormat | None:
        if self.name != "stsb":
            return None
        return ChoiceFormat(_STSB_RATINGS, _nearest_rating, _rating_answer, self.windows)

    def with_head_of(self, trained: Task) -> Task | None:
        if not isinstance(trained, Regress) or not self.takes_texts_of(trained):
            return None
        has_no_scale = (self.mean, self.std) == (0, 1)
        if has_no_scale or self._has_similar_scale(trained):
            return replace(self, mean=trained.mean, std=trained.std)
        return None

    def can_rescale_head_of(self, trained: Task) -> bool:
        # Only a head imported from transformers has `any_texts`. A head that lmjax trained is not rescaled: if its
        # scale is too different for `with_head_of`, it has learned another quantity.
        return isinstance(trained, Regress) and trained.any_texts

    def unstandardized(self) -> Task:
        return replace(self, mean=0.0, std=1.0)

    def _has_similar_scale(self, trained: "Regress") -> bool:
        return abs(self.mean - trained.mean) < trained.std and 0.5 < self.std / trained.std < 2


def _nearest_rating(example: Example) -> int:
    return int(np.clip(round(example.label * _RATINGS_PER_POINT), 0, len(_STSB_RATINGS) - 1))


def _rating_answer(index: int, probability: float) -> Answer:
    return {"value": index / _RATINGS_PER_POINT}


def _skip_total_row(examples: Iterable[Any], reading: ReadingContext) -> Iterator[Example]:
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
        reading.record_skip(_TOTAL_ROW, previous.where)
    else:
        yield previous
