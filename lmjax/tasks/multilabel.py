"""Any number of labels for a text, or for a pair of texts."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import scipy

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.common.errors import require
from lmjax.data.tables.cells import parse_list
from lmjax.data.tables.reader import Row
from lmjax.metrics import classification as metrics
from lmjax.models.task_heads import LinearHead
from lmjax.nn.losses import weighted_sum
from lmjax.tasks.base.error_reports import write_errors
from lmjax.tasks.base.inputs import refuse_label
from lmjax.tasks.base.label_spellings import distinct_labels, folded, same_labels
from lmjax.tasks.base.model_support import TransformersHead
from lmjax.tasks.base.table_task import Example, TableTask, mean_logits
from lmjax.tasks.base.task import Answer, FinetuneDefaults, Loss, Task, Window

_YES, _NO = ("1", "1.0", "true", "yes", "x"), ("0", "0.0", "false", "no", "")


def are_lists(cells: Iterable[str]) -> bool:
    """Whether a column holds lists, among which a plain cell is one label. A class such as `[bug]` is no list."""
    return any(re.search(r"""^\[\s*['"\]]|,""", cell) and parse_list(cell) is not None for cell in set(cells))


@dataclass(frozen=True)
class MultiLabel(TableTask):
    labels: tuple[str, ...] = ()
    label_separator: str | None = None
    label_columns: tuple[str, ...] = ()
    class_weights: bool = False
    weights: tuple[float, ...] = ()
    """For each label, how much more a row that has it counts than one that does not."""

    stored_name = "multilabel"
    is_multi_label = True
    reads_sentence_embedding = True
    answer_keys = ("labels", "scores")

    @property
    def finetune_defaults(self) -> FinetuneDefaults:
        return FinetuneDefaults(
            head_learning_rate=2e-3
        )  # each label is rare, and at the encoder's rate the head long answers "none"

    @property
    def target_columns(self) -> Sequence[str]:
        return self.label_columns or [self.label]

    @property
    def empty_answer(self) -> Answer:
        return {"labels": [], "scores": []}

    def label_of(self, row: Row) -> str:
        """The labels as one cell, which is also how `Classify` reads them before it finds that they are lists."""
        if not self.label_columns:
            return row.cells[-1]
        cells = dict(zip(self.label_columns, row.cells[len(self.text_columns) :], strict=True))
        for column, cell in cells.items():
            require(cell.lower() in _YES + _NO, f"{row.where}: the column {column!r} holds {cell!r}. Give 0 or 1.")
        return json.dumps([column for column, cell in cells.items() if cell.lower() in _YES])

    def answer_of(self, row: Row) -> list[str]:
        return self._split(row.cells[-1])

    def texts_and_labels(self, example: Example) -> tuple[Sequence[str], Sequence[str]]:
        return example.texts, self._split(example.label)

    def fit(self, examples: Iterable[Example]) -> Task:
        examples = list(examples)
        found = self.labels or self.label_columns
        found = found or distinct_labels(label for example in examples for label in self._split(example.label))
        is_labelled = any(self._split(example.label) for example in examples)
        require(is_labelled, f"No row has a label in {', '.join(map(repr, self.target_columns))}. Check `label`.")
        task = replace(self, labels=found)
        if self.class_weights:
            counts = np.sum([task.target(example)[0] for example in examples], axis=0)
            task = replace(task, weights=tuple((np.maximum(len(examples) - counts, 1) / counts.clip(1)).tolist()))
        return task

    def fit_for_scoring(self, examples: Sequence[Example]) -> Task:
        return self.fit(examples)

    def with_head_of(self, trained: Task) -> Task | None:
        if not isinstance(trained, MultiLabel) or not self.takes_texts_of(trained):
            return None
        if set(self.labels) not in (set(), set(trained.labels)):
            return None
        weights = self.weights and tuple(self.weights[self.labels.index(label)] for label in trained.labels)
        return replace(self, labels=trained.labels, weights=weights)

    @property
    def output_labels(self) -> tuple[str, ...]:
        return self.labels

    @property
    def transformers_head(self) -> TransformersHead | None:
        return TransformersHead("labels", self.labels)

    def shared_labels(self, trained: Task) -> dict[int, int]:
        if not isinstance(trained, TableTask) or not self.takes_texts_of(trained):
            return {}
        return same_labels(self.labels, trained.output_labels)

    def head(self) -> nn.Module:
        return LinearHead(per_segment=len(self.labels))

    def target(self, example: Example) -> tuple[Any, float]:
        given = self._split(example.label)
        for label in given:
            if label not in self.labels:
                refuse_label(example.where, label, self.labels)
        return np.array([label in given for label in self.labels]), 1.0

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        logits, targets = outputs.segment["logits"], features.segment["target"] * (1 - smoothing) + smoothing / 2
        present = np.array(self.weights or 1, np.float32) * targets * jax.nn.softplus(-logits)
        return weighted_sum((present + (1 - targets) * jax.nn.softplus(logits)).mean(-1), features.segment["weight"])

    def decode(self, example: Example, windows: Sequence[Window], outputs: Sequence[NamedArrays]) -> Answer:
        chances = scipy.special.expit(mean_logits(outputs))
        chosen = [number for number in np.argsort(-chances) if chances[number] > 0.5]
        return {"labels": [self.labels[number] for number in chosen], "scores": chances[chosen].tolist()}

    def cells(self, answer: Answer) -> list[Any]:
        return [answer["labels"], [round(score, 4) for score in answer["scores"]]]

    def score(self, examples: Sequence[Example], answers: Sequence[Answer]) -> dict[str, Any]:
        sets = [self._split(example.label) for example in examples], [answer["labels"] for answer in answers]
        return {**metrics.multilabel(*sets, self.labels), "classes": metrics.per_class(*sets, self.labels)}

    def write_error_report(self, folder: Path, examples: Sequence[Example], answers: Sequence[Answer]) -> None:
        errors = []
        for example, answer in zip(examples, answers, strict=True):
            gold, predicted = set(self._split(example.label)), set(answer["labels"])
            if wrong := len(gold ^ predicted):
                missed, added = ("; ".join(sorted(labels)) for labels in (gold - predicted, predicted - gold))
                errors.append((wrong, [*example.texts, missed, added, example.where]))
        write_errors(folder, [*self.text_columns, "missed", "wrongly added", "source"], errors)

    def _split(self, cell: str) -> list[str]:
        items = parse_list(cell)
        if items is None:
            items = cell.split(self.label_separator) if self.label_separator else [cell]
        labels = filter(None, map(str.strip, items))
        return list(dict.fromkeys(self._spellings.get(x) or self._spellings.get(folded(x), x) for x in labels))

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """Each label, under its own spelling and under its folded one."""
        return {folded(label): label for label in self.labels} | {label: label for label in self.labels}
