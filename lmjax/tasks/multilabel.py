"""Multi-label classification: any number of labels for a text, or for a pair of texts."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.common.errors import require
from lmjax.common.probabilities import sigmoid
from lmjax.data.tables.cells import parse_list
from lmjax.data.tables.reader import Row
from lmjax.tasks.base.error_reports import ErrorRow, write_errors
from lmjax.tasks.base.label_task import LabelTask
from lmjax.tasks.base.labels import distinct_labels, fold_case, same_labels, unknown_label_error
from lmjax.tasks.base.model_support import TransformersHead
from lmjax.tasks.base.options import AnswerOptions
from lmjax.tasks.base.table_task import Example, TableTask, Target
from lmjax.tasks.base.task import Answer, FinetuneDefaults, Loss, Task
from lmjax.tasks.confidence.label_thresholds import fit_sigmoid, fit_thresholds
from lmjax.tasks.confidence.scores import multi_label_scores

_YES = ("1", "1.0", "true", "yes", "x")
_NO = ("0", "0.0", "false", "no", "")
# A cell in brackets is taken for a list only if it is empty, starts with a quoted item, or has a comma.
_QUOTE_OR_COMMA = re.compile(r"""^\[\s*['"\]]|,""")


def holds_lists(cells: Iterable[str]) -> bool:
    """Returns whether any of a column's cells is a list of labels. A label such as "[bug]" is no list."""
    return any(_QUOTE_OR_COMMA.search(cell) and parse_list(cell) is not None for cell in set(cells))


@dataclass(frozen=True)
class MultiLabel(LabelTask):
    """Decides each label by a sigmoid of its own. The user reaches it as `task=classify` with such data."""

    label_separator: str | None = None
    """The text between the labels in a cell that is not written as a list."""
    label_columns: tuple[str, ...] = ()
    """The columns of 0 and 1, if the table has one for each label."""
    class_weights: bool = False
    """Whether the loss weighs the rows that have a label by how rare that label is."""
    weights: tuple[float, ...] = ()
    """For each label, how much more a row that has it counts than one that does not."""
    offset: float = 0.0
    """What is added to the logits after the temperature, so that the scores are calibrated."""
    thresholds: tuple[float, ...] = ()
    """For each label, the score above which it is given. Without them, that is one half for all."""

    stored_name = "multilabel"
    answer_keys = ("labels", "scores")
    is_multi_label = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.thresholds) in (0, len(self.labels)), "There must be one threshold for each label.")

    def target(self, example: Example) -> Target:
        true_labels = self._split_labels(example.label)
        for label in true_labels:
            if label not in self.labels:
                raise unknown_label_error(example.where, label, self.labels)
        return Target(np.array([label in true_labels for label in self.labels]))

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        """Returns the binary cross-entropy, as a mean over the labels."""
        import jax

        from lmjax.nn.losses import weighted_sum

        logits = outputs.segment["logits"]
        targets = features.segment["target"] * (1 - smoothing) + smoothing / 2
        positive_weights = np.array(self.weights or 1, np.float32)
        positive_losses = positive_weights * targets * jax.nn.softplus(-logits)
        negative_losses = (1 - targets) * jax.nn.softplus(logits)
        return weighted_sum((positive_losses + negative_losses).mean(-1), features.segment["weight"])

    def score(self, examples: Sequence[Example], answers: Sequence[Answer]) -> dict[str, Any]:
        return multi_label_scores([self._split_labels(example.label) for example in examples], answers, self.labels)

    @property
    def finetune_defaults(self) -> FinetuneDefaults:
        # Each label is rare, so at the encoder's learning rate the head would long predict none at all.
        return FinetuneDefaults(head_learning_rate=2e-3)

    def fit(self, examples: Iterable[Example]) -> Task:
        examples = list(examples)
        labels_in_data = []
        for example in examples:
            labels_in_data += self._split_labels(example.label)
        require(labels_in_data, f"No row has a label in {', '.join(map(repr, self.target_columns))}. Check `label`.")
        task = replace(self, labels=self.labels or self.label_columns or distinct_labels(labels_in_data))
        if not self.class_weights:
            return task
        num_positive = np.sum([task.target(example).value for example in examples], axis=0)
        num_negative = len(examples) - num_positive
        weights = np.maximum(num_negative, 1) / np.maximum(num_positive, 1)
        return replace(task, weights=tuple(weights.tolist()))

    def fit_for_scoring(self, examples: Sequence[Example]) -> Task:
        return self.fit(examples)

    # Calibrating and deciding.

    def calibrate(self, examples: Sequence[Example], answers: Sequence[Answer]) -> Self:
        """Calibrates the scores, and chooses each label's threshold for the best F1."""
        is_true = np.array([self.target(example).value for example in examples])
        if not is_true.any():
            return self
        logits = np.array([answer["logits"] for answer in answers], np.float64)
        temperature, offset = fit_sigmoid(logits, is_true)
        thresholds = fit_thresholds(logits / temperature + offset, is_true)
        return replace(self, temperature=temperature, offset=offset, thresholds=thresholds)

    def apply_thresholds(self, answer: Answer) -> Answer:
        probabilities = sigmoid(answer["logits"] / self.temperature + self.offset)
        is_given = probabilities > (self.thresholds or 0.5)
        chosen = [index for index in np.argsort(-probabilities) if is_given[index]]
        final = {"labels": [self.labels[index] for index in chosen], "scores": probabilities[chosen].tolist()}
        return final | self.top_labels(probabilities)

    def with_answer_options(self, options: AnswerOptions) -> Self:
        require(
            options.precision is None,
            "`precision` is for a model that gives one label a row. This one gives several, each by a threshold of its"
            " own. Leave it out; `top_k=0` gives every label's score.",
        )
        return replace(self, top_k=options.top_k)

    def with_calibration_of(self, trained: Task) -> Self:
        assert isinstance(trained, MultiLabel)
        return replace(self, temperature=trained.temperature, offset=trained.offset, thresholds=trained.thresholds)

    @property
    def logit_scaling(self) -> tuple[float, float]:
        return (1 / self.temperature, self.offset)

    # Labels and answers in tables.

    @property
    def target_columns(self) -> Sequence[str]:
        return self.label_columns or [self.label]

    @property
    def empty_answer(self) -> Answer:
        return super().empty_answer | {"labels": [], "scores": []}

    def parse_label(self, row: Row) -> str:
        """Returns the labels as one unsplit cell, since the examples that `Classify` hands over have that form too."""
        if not self.label_columns:
            return row.cells[-1]
        cells = dict(zip(self.label_columns, row.cells[len(self.input_columns) :], strict=True))
        for column, cell in cells.items():
            require(cell.lower() in _YES + _NO, f"{row.where}: the column {column!r} holds {cell!r}. Give 0 or 1.")
        return json.dumps([column for column, cell in cells.items() if cell.lower() in _YES])

    def parse_prediction(self, row: Row) -> list[str]:
        return self._split_labels(row.cells[-1])

    def texts_and_labels(self, example: Example) -> tuple[Sequence[str], Sequence[str]]:
        return example.texts, self._split_labels(example.label)

    def answer_cells(self, answer: Answer) -> list[Any]:
        return super().answer_cells(answer | {"scores": [round(score, 4) for score in answer["scores"]]})

    def write_error_report(self, folder: Path, examples: Sequence[Example], answers: Sequence[Answer]) -> None:
        errors = []
        for example, answer in zip(examples, answers, strict=True):
            true = set(self._split_labels(example.label))
            predicted = set(answer["labels"])
            if true != predicted:
                missed = "; ".join(sorted(true - predicted))
                wrongly_added = "; ".join(sorted(predicted - true))
                errors.append(ErrorRow(len(true ^ predicted), [*example.texts, missed, wrongly_added, example.where]))
        write_errors(folder, [*self.input_columns, "missed", "wrongly added", "source"], errors)

    # Other models' heads.

    @property
    def transformers_head(self) -> TransformersHead:
        return TransformersHead("multi_label_classification", self.labels)

    @property
    def steps_not_exported(self) -> list[str]:
        if any(threshold != 0.5 for threshold in self.thresholds):
            return [*super().steps_not_exported, "thresholds"]
        return super().steps_not_exported

    def with_head_of(self, trained: Task) -> Task | None:
        if not isinstance(trained, MultiLabel) or not self.takes_texts_of(trained):
            return None
        if self.labels and set(self.labels) != set(trained.labels):
            return None
        weights = self.weights
        if weights:
            weights = tuple(weights[self.labels.index(label)] for label in trained.labels)
        return replace(self, labels=trained.labels, weights=weights)

    def shared_labels(self, trained: Task) -> dict[int, int]:
        if not isinstance(trained, TableTask) or not self.takes_texts_of(trained):
            return {}
        return same_labels(self.labels, trained.output_labels)

    def _split_labels(self, cell: str) -> list[str]:
        """Returns the different labels in a cell, as the model spells them."""
        items = parse_list(cell)
        if items is None:
            items = cell.split(self.label_separator) if self.label_separator else [cell]
        labels = [self._respell(item.strip()) for item in items if item.strip()]
        return list(dict.fromkeys(labels))

    def _respell(self, label: str) -> str:
        return self._label_by_spelling.get(label) or self._label_by_spelling.get(fold_case(label), label)

    @cached_property
    def _label_by_spelling(self) -> dict[str, str]:
        """Each label, under its exact spelling and under its lower case."""
        return {fold_case(label): label for label in self.labels} | {label: label for label in self.labels}
