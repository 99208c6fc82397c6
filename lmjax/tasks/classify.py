"""Classification: one label for a text, or for a pair of texts."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from lmjax.common.arrays import Inputs, NamedArrays
from lmjax.common.errors import require
from lmjax.common.probabilities import softmax
from lmjax.data.tables.reader import Row
from lmjax.metrics.calibration import precision_curve
from lmjax.tasks.base import table_rows
from lmjax.tasks.base.confusion import draw_confusions
from lmjax.tasks.base.error_reports import ErrorRow, write_errors
from lmjax.tasks.base.label_task import LabelTask
from lmjax.tasks.base.labels import (
    distinct_labels,
    fold_case,
    normalize_label,
    same_labels,
    unknown_label_error,
    warn_of_lookalikes,
)
from lmjax.tasks.base.model_support import TransformersHead
from lmjax.tasks.base.options import AnswerOptions, ReadOptions
from lmjax.tasks.base.table_task import Example, TableTask, Target
from lmjax.tasks.base.task import Answer, Loss, Task
from lmjax.tasks.base.text_format import ChoiceFormat
from lmjax.tasks.confidence.abstention import threshold_for_precision
from lmjax.tasks.confidence.plots import draw_confidence
from lmjax.tasks.confidence.scores import scored_answers, single_label_scores
from lmjax.tasks.confidence.temperature import fit_temperature, logits_of_choice, top_scores
from lmjax.tasks.multilabel import MultiLabel, holds_lists

logger = logging.getLogger(__name__)

_NO_SEPARATOR = "none"  # With this `label_separator`, each cell is one label.


@dataclass(frozen=True)
class Classify(LabelTask):
    """Chooses one of the labels by a softmax. It turns into `MultiLabel` if the data has several labels in a row."""

    meanings: tuple[str, ...] = ()
    """Another name for each label, such as "positive" for "1", by which a published head may know it."""
    positive: str | None = None
    """The label whose F1 is reported. Without one, F1 is the mean over the labels."""
    ranked_by: tuple[str, ...] = ("accuracy",)
    """The metrics whose mean ranks models."""
    class_weights: bool = False
    """Whether the loss weighs each label inversely to its frequency."""
    weights: tuple[float, ...] = ()
    """The weight of each label in the loss, which `fit` computes if `class_weights` is set."""
    held_out_curve: tuple[tuple[float, int, int], ...] = ()
    """For each of some falling scores: the score, how many held-out answers reached it, and how many were right."""
    min_score: float | None = None
    """The score under which the model abstains, which `precision` sets. With None, it always answers."""

    stored_name = "classify"
    answer_keys = ("label", "score")
    reads_class_folders = True

    def target(self, example: Example) -> Target:
        index = self._true_index(example)
        if self.weights:
            return Target(np.int32(index), self.weights[index])
        return Target(np.int32(index))

    def loss(self, outputs: NamedArrays, features: NamedArrays, inputs: Inputs, smoothing: float = 0.0) -> Loss:
        from lmjax.nn.losses import cross_entropy, weighted_sum

        losses = cross_entropy(outputs.segment["logits"], features.segment["target"], smoothing)
        return weighted_sum(losses, features.segment["weight"])

    def score(self, examples: Sequence[Example], answers: Sequence[Answer]) -> dict[str, Any]:
        may_abstain = self.min_score is not None
        return single_label_scores(self._true_labels(examples), answers, self.labels, self.positive, may_abstain)

    @property
    def main_scores(self) -> tuple[str, ...]:
        if self.class_weights and self._is_for_user_data:
            return ("f1",)
        return self.ranked_by

    def write_error_report(self, folder: Path, examples: Sequence[Example], answers: Sequence[Answer]) -> None:
        true = self._true_labels(examples)
        draw_confidence(folder, *scored_answers(true, answers), num_rows=len(examples))
        pairs = []
        errors = []
        for example, label, answer in zip(examples, true, answers, strict=True):
            if answer["label"] is None:
                continue
            pairs.append((label, answer["label"]))
            if label != answer["label"]:
                cells = [*example.texts, label, answer["label"], answer["score"], example.where]
                errors.append(ErrorRow(answer["score"], cells))
        draw_confusions(folder, pairs, self.labels)
        write_errors(folder, [*self.input_columns, "true", "predicted", "score", "source"], errors)

    # Calibrating and abstaining.

    def calibrate(self, examples: Sequence[Example], answers: Sequence[Answer]) -> Self:
        """Fits the temperature, and records how precise the answers are at each calibrated score."""
        if not examples:
            return self
        logits = np.array([answer["logits"] for answer in answers], np.float64)
        is_right = logits.argmax(axis=1) == [self._true_index(example) for example in examples]
        temperature = fit_temperature(logits, is_right)
        curve = precision_curve(top_scores(logits, temperature), is_right)
        return replace(self, temperature=temperature, held_out_curve=tuple(curve))

    def apply_thresholds(self, answer: Answer) -> Answer:
        probabilities = softmax(answer["logits"] / self.temperature)
        best = answer["logits"].argmax()
        final = {"label": self.labels[best], "score": float(probabilities[best])}
        if self.min_score is not None and probabilities[best] < self.min_score:
            final["label"] = None
        return final | self.top_labels(probabilities)

    def with_answer_options(self, options: AnswerOptions) -> Self:
        min_score = None
        if options.precision is not None:
            min_score = threshold_for_precision(self.held_out_curve, options.precision)
        return replace(self, top_k=options.top_k, min_score=min_score)

    def with_calibration_of(self, trained: Task) -> Self:
        assert isinstance(trained, Classify)
        return replace(self, temperature=trained.temperature, held_out_curve=trained.held_out_curve)

    @property
    def logit_scaling(self) -> tuple[float, float]:
        return (1 / self.temperature, 0.0)

    # Finding the labels.

    def with_options(self, options: ReadOptions) -> Task:
        if options.label_separator == _NO_SEPARATOR:
            options = replace(options, label_separator=None)
        if (options.label_separator or options.label_columns) and not self.labels:
            return self._as_multi_label().with_options(options)
        return super().with_options(options)

    def fit(self, examples: Iterable[Example]) -> Task:
        examples = list(examples)
        cells = [example.label for example in examples]
        if self._is_for_user_data and holds_lists(cells):
            return self._as_multi_label().fit(examples)
        for example in examples:
            self.require_label(example.label, example.where)

        labels = self.labels or distinct_labels(cells)
        require(len(labels) > 1, f"The column {self.label!r} holds only the label {labels[0]!r}. Check `label`.")
        if not self.labels:
            warn_of_lookalikes(labels)
            require(
                # If nearly every row has a label of its own, the column holds ids, texts or numbers.
                len(labels) <= max(len(examples) * 0.8, 20),
                f"The column {self.label!r} holds {len(labels):,} different labels in {len(examples):,} rows."
                " Check `label`, or use `task=regress` for numbers.",
            )
        task = replace(self, labels=labels)
        if not self.class_weights:
            return task
        counts = np.bincount([task._true_index(example) for example in examples], minlength=len(labels))
        weights = len(examples) / len(labels) / np.maximum(counts, 1)
        return replace(task, weights=tuple(weights.tolist()))

    def fit_for_scoring(self, examples: Sequence[Example]) -> Task:
        cells = [example.label for example in examples]
        if holds_lists(cells):
            return self._as_multi_label().fit(examples)
        return replace(self, labels=self.labels or distinct_labels(cells))

    def check_label_format(self, options: ReadOptions) -> None:
        if options.labels or options.label_separator == _NO_SEPARATOR:
            return
        for separator in ";|,":
            for label in self.labels:
                parts = [part.strip() for part in label.split(separator)]
                require(
                    len(parts) == 1 or not all(part in self._index_by_spelling for part in parts),
                    f"The label {label!r} is made of other labels. If a row may have several, give"
                    f" `label_separator='{separator}'`. If it is one label, give `label_separator={_NO_SEPARATOR}`.",
                )

    def find_label(self, label: str) -> int | None:
        """Returns the index of the head's output that has this label, or one that plainly means the same, or None."""
        for spelling in (label, fold_case(label), normalize_label(label)):
            if spelling in self._index_by_spelling:
                return self._index_by_spelling[spelling]
        return None

    def texts_and_labels(self, example: Example) -> tuple[Sequence[str], Sequence[str]]:
        return example.texts, [self._respell(example.label)]

    def parse_prediction(self, row: Row) -> str:
        return self._respell(super().parse_prediction(row))

    def read_predictions(self, path: Path, examples: Sequence[Example], options: ReadOptions) -> list[Answer]:
        score_column = table_rows.find_score_column(path, "label")
        answers: list[Answer] = []
        for row in table_rows.read_prediction_rows(self, path, examples, options, score_column):
            if not (score_column and row.cells[-2]):
                answers.append({"label": self.parse_prediction(row)})
                continue
            # An empty prediction beside a score is an abstention.
            answers.append({"label": self._respell(row.cells[-1]) or None, "score": float(row.cells[-2])})
        unknown = [answer["label"] for answer in answers if answer["label"] not in (*self.labels, None)]
        if unknown:
            logger.warning(
                f"{path} has {len(unknown):,} labels that `data` lacks, such as {unknown[0]!r}. They count as errors."
            )
        return answers

    # Other models' heads.

    @property
    def transformers_head(self) -> TransformersHead:
        return TransformersHead("single_label_classification", self.labels)

    @property
    def text_format(self) -> ChoiceFormat:
        return ChoiceFormat(self.meanings or self.labels, self._true_index, self._choice_answer, self.windows)

    def with_head_of(self, trained: Task) -> Task | None:
        if trained.is_multi_label and not self.labels:
            return self._as_multi_label().with_head_of(trained)
        if not isinstance(trained, Classify) or not self.takes_texts_of(trained):
            return None
        if not self.labels:
            return replace(self, labels=trained.labels, meanings=trained.meanings)

        indices = [self.find_label(label) for label in trained.labels]
        if None in indices and trained.meanings:
            indices = [self.find_label(label) for label in trained.meanings]
        order = [index for index in indices if index is not None]
        is_one_to_one = len(indices) == len(self.labels) == len(set(order))
        if not is_one_to_one:
            return None
        return replace(
            self,
            labels=_reorder(self.labels, order),
            meanings=_reorder(self.meanings, order),
            weights=_reorder(self.weights, order),
        )

    def shared_labels(self, trained: Task) -> dict[int, int]:
        if not isinstance(trained, Classify | MultiLabel) or not self.takes_texts_of(trained):
            return {}
        trained_names = list(enumerate(trained.labels))
        if isinstance(trained, Classify):
            trained_names += enumerate(trained.meanings)
        shared = same_labels(self.labels, trained.labels)
        for trained_index, name in trained_names:  # This finds other spellings, such as "Not-Spam" for "not_spam".
            index = self.find_label(name)
            if index is not None and trained_index not in shared.values():
                shared.setdefault(index, trained_index)
        return shared

    @property
    def _is_for_user_data(self) -> bool:
        """Whether this is the task for a user's own data, and not one of GLUE's, whose labels and metrics are fixed."""
        return self.name == "classify"

    @cached_property
    def _index_by_spelling(self) -> dict[str, int]:
        """Each label's index under all of its spellings. Where two labels share one, the more exact spelling wins."""
        loosest_first = [
            map(normalize_label, self.meanings),
            map(normalize_label, self.labels),
            map(fold_case, self.labels),
            self.labels,
        ]
        indices = {}
        for spellings in loosest_first:
            for index, spelling in enumerate(spellings):
                indices[spelling] = index
        return indices

    def _respell(self, label: str) -> str:
        """Returns a label as the model spells it, or unchanged if the model lacks it."""
        index = self.find_label(label)
        if index is None:
            return label
        return self.labels[index]

    def _true_index(self, example: Example) -> int:
        self.require_label(example.label, example.where)
        index = self.find_label(example.label)
        if index is None:
            raise unknown_label_error(example.where, example.label, self.labels)
        return index

    def _true_labels(self, examples: Sequence[Example]) -> list[str]:
        return [self.labels[self._true_index(example)] for example in examples]

    def _choice_answer(self, index: int, probability: float) -> Answer:
        return {"logits": logits_of_choice(index, probability, len(self.labels))}

    def _as_multi_label(self) -> MultiLabel:
        shared_fields = [field.name for field in fields(TableTask)] + ["labels", "class_weights"]
        return MultiLabel(**{name: getattr(self, name) for name in shared_fields})


def _reorder(values: tuple[Any, ...], order: Sequence[int]) -> tuple[Any, ...]:
    if not values:
        return ()
    return tuple(values[index] for index in order)
